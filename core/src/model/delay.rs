//! Delays of single threads and timers, and what a test is seen to do that could make it flaky.

use serde::{Deserialize, Serialize};

/// By default, a test that takes more to break is not called sensitive: any test with a deadline fails under enough.
pub const MOST_TELLING_MILLIS: u32 = 100;

/// Makes a few of each test's places late. A place is where its threads, timers and readings of a clock meet.
///
/// Injected code names one by its kind, its line and how often the test has come by, with spaces between: for example
/// `start shop/events.py:41 2`. The line is empty where the runner cannot tell it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delay {
    /// With 0, the places are only watched.
    pub millis: u32,
    /// Without any, every `one_in`th place is late, unless another is just then. Each `turn` has the next ones.
    pub places: Vec<String>,
    pub one_in: u32,
    pub turn: u32,
}

/// Something that a test does, which some condition could upset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Use {
    /// It has places.
    Timing,
    Clock,
    Random,
    Listing,
}

/// What one test did in a run with a [`Delay`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    pub uses: Vec<Use>,
    /// Those that were late, or without a delay the first that it came by. They are in that order.
    pub places: Vec<String>,
}

fn parts(place: &str) -> Option<(&str, &str, &str)> {
    let (kind, rest) = place.split_once(' ')?;
    rest.rsplit_once(' ').map(|(line, time)| (kind, line, time))
}

fn words(place: &str) -> Option<String> {
    let (kind, line, time) = parts(place)?;
    let again = if time == "1" { String::new() } else { format!(" (time {time})") };
    Some(match (kind, line) {
        ("timer", "") => format!("setting its timer number {time}"),
        (_, "") => format!("the code after its reading number {time} of the clock"),
        ("start", _) => format!("the work that {line} starts{again}"),
        ("timer", _) => format!("the timer of {line}{again}"),
        ("after", _) => format!("what follows {line}{again}"),
        _ => format!("{line}{again}"),
    })
}

impl Delay {
    /// All that a test is made to wait, as far as that is known.
    pub fn total_millis(&self) -> u32 {
        self.millis.saturating_mul(self.places.len().max(1) as u32)
    }

    /// Such as "shop/events.py:41".
    pub fn lines(&self) -> Vec<String> {
        let lines = self.places.iter().filter_map(|place| Some(parts(place)?.1.to_owned()));
        let mut lines: Vec<String> = lines.filter(|line| !line.is_empty()).collect();
        lines.dedup();
        lines
    }

    /// It fits after "It fails".
    pub fn description(&self) -> String {
        let (places, millis) = (Vec::from_iter(self.places.iter().filter_map(|place| words(place))), self.millis);
        match &places[..] {
            [] => format!("when single threads or timers are {millis} ms late"),
            [place] => format!("when {place} is {millis} ms late"),
            _ => format!("when {} are each {millis} ms late", places.join(" and ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_told_by_its_line_whatever_the_path_has() {
        let delay = Delay { millis: 20, places: vec!["start my shop/events.py:41 2".into()], ..Delay::default() };
        assert_eq!(delay.lines(), ["my shop/events.py:41"]);
        assert_eq!(delay.description(), "when the work that my shop/events.py:41 starts (time 2) is 20 ms late");
    }
}
