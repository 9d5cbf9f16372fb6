//! The kinds of value that flags and `flakesift.toml` take.

use std::{net::SocketAddr, str::FromStr, time::Duration};

use anyhow::Result;
use flakesift_core::policy::Part;
use serde::{Deserialize, Deserializer};

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub struct PriorWeights(pub f64, pub f64);

impl FromStr for PriorWeights {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let weights = text
            .split_once(',')
            .and_then(|(alpha, beta)| Some(Self(alpha.trim().parse().ok()?, beta.trim().parse().ok()?)));
        weights.ok_or("give two numbers, such as 1,1")
    }
}

/// A length of time. A bare number is seconds.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        seconds
            .or_else(|| humantime::parse_duration(text.trim()).ok())
            .map(Self)
            .ok_or("give a length of time, such as 90s, 10m or 1h30m")
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

impl TryFrom<toml::Value> for Span {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

pub fn part(text: &str) -> Result<Part, &'static str> {
    let numbers = text.split_once('/').and_then(|(own, all)| own.trim().parse().ok().zip(all.trim().parse().ok()));
    numbers.map(|(number, count)| Part { number, count }).ok_or("give its number and that of all parts, such as 2/4")
}

/// `NAME=VALUE`, or a name alone.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Label(pub String, pub Option<String>);

impl FromStr for Label {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
        if name.trim().is_empty() { Err("give NAME or NAME=VALUE") } else { Ok(Self(name.trim().to_owned(), value)) }
    }
}

impl TryFrom<String> for Label {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Label> for (String, String) {
    fn from(Label(name, value): Label) -> Self {
        (name, value.unwrap_or_default())
    }
}

pub fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let values = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(values) => values,
        value => vec![value],
    };
    values
        .into_iter()
        .map(|value| value.try_into().map_err(|error: toml::de::Error| serde::de::Error::custom(error.message())))
        .collect()
}

/// A list, or one string that is split as a shell would.
pub fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(line) => {
            shlex::split(&line).ok_or_else(|| serde::de::Error::custom("a quote is not closed"))
        }
        list => one_or_many(list).map_err(|error| serde::de::Error::custom(error.message())),
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let resolved = std::net::ToSocketAddrs::to_socket_addrs(text).ok().and_then(|mut found| found.next());
    resolved.ok_or("give a host and a port, such as 127.0.0.1:7433 or 0.0.0.0:7433")
}

/// Days or months that are taken for seconds or minutes would remove nearly everything.
pub fn age(text: &str) -> Result<Span, &'static str> {
    let unit = text.trim().trim_start_matches(|letter: char| !letter.is_alphabetic());
    if ["", "m"].contains(&unit) {
        Err("give a unit that leaves no doubt, as in 90d, 6months or 30min")
    } else {
        text.parse()
    }
}

/// A date in UTC, a time with its offset, or a length of time before now. It gives milliseconds since 1970.
pub fn moment(text: &str) -> Result<u64, &'static str> {
    let date =
        || text.parse::<jiff::civil::DateTime>().ok().and_then(|own| jiff::tz::Offset::UTC.to_timestamp(own).ok());
    let ago = || jiff::Timestamp::now().checked_sub(age(text).ok()?.0).ok();
    let moment = text.parse().ok().or_else(date).or_else(ago);
    moment.map(|own| own.as_millisecond().max(0) as u64).ok_or("give a date such as 2030-01-31, or an age such as 7d")
}
