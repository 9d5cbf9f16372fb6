//! Tests that run at once. In such a run a test has an interval and a lane, and its position says nothing.

use serde::{Deserialize, Serialize};

/// An interval counts in these, so it can reach eleven hours.
pub const TICK_MICROS: u32 = 10;

/// When a test ran, in ticks from the start of the run's first test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub start: u32,
    pub end: u32,
    /// The thread, process or worker. It runs one test at a time.
    pub lane: u32,
}

impl Interval {
    /// Intervals that only touch count too, since a framework's clock may be too coarse for a quick test.
    pub fn overlaps(self, other: Self) -> bool {
        self.lane != other.lane && self.start <= other.end && other.start <= self.end
    }

    pub fn micros(self) -> i64 {
        i64::from(self.end.saturating_sub(self.start)) * i64::from(TICK_MICROS)
    }
}

/// Gives `meet` the positions of each pair that overlaps. Of more than `MOST_AT_ONCE`, the oldest are left out.
pub fn each_overlap(intervals: &[Option<Interval>], mut meet: impl FnMut(usize, usize)) {
    const MOST_AT_ONCE: usize = 256;
    let mut timed: Vec<_> = intervals.iter().enumerate().filter_map(|(at, own)| Some((at, (*own)?))).collect();
    timed.sort_by_key(|(_, interval)| interval.start);
    let mut running: Vec<(usize, Interval)> = Vec::new();
    for (position, interval) in timed {
        running.retain(|(_, other)| other.end >= interval.start);
        running.drain(..running.len().saturating_sub(MOST_AT_ONCE));
        running.iter().filter(|(_, other)| other.overlaps(interval)).for_each(|&(other, _)| meet(other, position));
        running.push((position, interval));
    }
}

/// Which tests the project's own command would run at once, on a machine with enough cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concurrency {
    #[default]
    Serial,
    WithinModules,
    AcrossModules,
}

/// How the project's own command is changed for an experiment. The framework still decides which tests may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Arrangement {
    /// The tests start in another order. A wide run is made as if the machine had [`WIDE_CORES`].
    Shuffled { is_wide: bool },
    /// Just the run's one or two tests run, at once. The last one is the subject.
    Together(Pairing),
    /// Each of the two tests runs by itself, and the result says what both have used.
    Traced,
}

impl Arrangement {
    pub fn pairing(self) -> Option<Pairing> {
        if let Self::Together(pairing) = self { Some(pairing) } else { None }
    }
}

pub const WIDE_CORES: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pairing {
    /// The subject starts this long after the other test. Unset, each starts when the framework gets to it, so the run
    /// has a command that a user can type.
    pub offset_micros: Option<i32>,
    /// The subject fails if it does in any of these.
    pub repeats: u32,
    /// A test pauses after it has changed its process, where it would in a wide run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pauses: bool,
}

impl Pairing {
    /// As the framework's own command runs it.
    pub fn typed(repeats: u32) -> Self {
        Self { offset_micros: None, repeats, pauses: false }
    }

    /// No offset is exact to the microseconds that a brief race needs, so the repeats try those around it.
    pub fn at_repeat(self, repeat: u32) -> Self {
        const STEPS: u32 = 32;
        let (step, sign) = ((repeat / 2 % STEPS) as i32, if repeat.is_multiple_of(2) { 1 } else { -1 });
        Self { offset_micros: self.offset_micros.map(|micros| micros.saturating_add(sign * step * step / 2)), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tests_of_different_lanes_overlap() {
        let timed = |start, end, lane| Some(Interval { start, end, lane });
        let mut pairs = Vec::new();
        each_overlap(&[timed(5, 9, 0), None, timed(0, 5, 0), timed(4, 5, 1), timed(10, 10, 1)], |a, b| {
            pairs.push((a, b))
        });
        assert_eq!(pairs, [(2, 3), (3, 0)]);
    }
}
