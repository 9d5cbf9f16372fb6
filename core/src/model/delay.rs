//! Delays of single threads and timers, and what a test is seen to do that could make it flaky.

use serde::{Deserialize, Serialize};

/// By default, a test that takes more to break is not called sensitive: any test with a deadline fails under enough.
pub const MOST_TELLING_MILLIS: u32 = 100;

/// Makes one place of each test late. A place is where its threads, timers and readings of a clock meet.
///
/// Injected code names one by its kind, its line and how often the test has come by, with spaces between: for example
/// `start shop/events.py:41 2`. The line is empty where the runner cannot tell it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delay {
    /// With 0, the places are only watched.
    pub millis: u32,
    /// If it is empty, the place is the one of this `number`, from 0, among the test's starts or among its others.
    pub place: String,
    pub is_of_starts: bool,
    pub number: u32,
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
    /// The one that was late, or without a delay the first that it came by, in that order.
    pub places: Vec<String>,
    /// How many of those are starts, and how many are not. These are kept even where the places are not.
    #[serde(skip)]
    pub starts: u32,
    #[serde(skip)]
    pub others: u32,
}

impl Activity {
    /// Of a thread, a task or a timer. A test has few of those, and most races are between them.
    pub fn is_start(place: &str) -> bool {
        place.starts_with("start ") || place.starts_with("timer ")
    }

    /// Whether the test has a place of that number.
    pub fn is_reached_by(&self, delay: &Delay) -> bool {
        delay.number < if delay.is_of_starts { self.starts } else { self.others }
    }
}

impl Delay {
    pub fn at(place: &str, millis: u32) -> Self {
        Self { millis, place: place.into(), ..Self::default() }
    }

    fn parts(&self) -> Option<(&str, &str, &str)> {
        let (kind, rest) = self.place.split_once(' ')?;
        rest.rsplit_once(' ').map(|(line, time)| (kind, line, time))
    }

    /// Such as "shop/events.py:41".
    pub fn line(&self) -> Option<&str> {
        self.parts().map(|(_, line, _)| line).filter(|line| !line.is_empty())
    }

    /// It fits after "It fails".
    pub fn description(&self) -> String {
        let what = match self.parts() {
            None if self.is_of_starts => format!("its thread or timer number {}", self.number + 1),
            None => format!("what follows its wait or reading of the clock number {}", self.number + 1),
            Some(("timer", "", time)) => format!("its timer number {time}"),
            Some((_, "", time)) => format!("what follows its reading of the clock number {time}"),
            Some(("start", line, _)) => format!("the work that {line} starts"),
            Some(("timer", line, _)) => format!("the timer of {line}"),
            Some(("after", line, _)) => format!("what follows {line}"),
            Some((_, line, _)) => line.to_owned(),
        };
        let again = self.parts().filter(|(_, line, time)| !line.is_empty() && *time != "1");
        let again = again.map(|(.., time)| format!(", on its turn {time}")).unwrap_or_default();
        format!("when {what} is {} ms late{again}", self.millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_told_by_its_line_whatever_the_path_has() {
        let delay = Delay::at("start my shop/events.py:41 2", 20);
        assert_eq!(delay.line(), Some("my shop/events.py:41"));
        assert_eq!(delay.description(), "when the work that my shop/events.py:41 starts is 20 ms late, on its turn 2");
    }
}
