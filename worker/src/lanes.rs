//! Turns the times at which tests ran into intervals and lanes.

use std::collections::HashMap;

use flakesift_core::overlap::{Interval, TICK_MICROS, each_overlap};

/// A host that runs more tests at once has them share its last lane.
const MOST_LANES: usize = 1024;

/// When a test ran, in seconds since 1970, and in which process.
pub struct Span {
    pub start: f64,
    pub end: f64,
    pub host: String,
}

/// Few frameworks name a test's thread. So a test gets the lane of its host that was last to come free, or else a new one.
///
/// It gives nothing unless some tests overlapped.
pub fn intervals(spans: &[Option<Span>]) -> Vec<Option<Interval>> {
    let mut timed: Vec<_> = spans.iter().enumerate().filter_map(|(at, span)| Some((at, span.as_ref()?))).collect();
    timed.sort_by(|(_, a), (_, b)| a.start.total_cmp(&b.start).then(a.end.total_cmp(&b.end)));
    let first = timed.first().map_or(0.0, |(_, span)| span.start);
    let ticks = |seconds: f64| ((seconds - first) * 1e6 / f64::from(TICK_MICROS)).round() as u32;
    // For each host: its lanes, and when each comes free.
    let (mut hosts, mut lanes) = (HashMap::<&str, Vec<(u32, u32)>>::new(), 0);
    let mut intervals = vec![None; spans.len()];
    for (position, span) in timed {
        let (start, end, own) =
            (ticks(span.start), ticks(span.end.max(span.start)), hosts.entry(&span.host).or_default());
        let free = (0..own.len()).filter(|&at| own[at].1 <= start).max_by_key(|&at| own[at].1);
        if free.is_none() && own.len() < MOST_LANES {
            own.push((lanes, 0));
            lanes += 1;
        }
        let at = free.unwrap_or(own.len() - 1);
        own[at].1 = end;
        intervals[position] = Some(Interval { start, end, lane: own[at].0 });
    }
    let mut has_overlap = false;
    each_overlap(&intervals, |_, _| has_overlap = true);
    if has_overlap { intervals } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lanes(spans: &[(f64, f64, &str)]) -> Vec<u32> {
        let spans: Vec<_> =
            spans.iter().map(|&(start, end, host)| Some(Span { start, end, host: host.into() })).collect();
        intervals(&spans).into_iter().flatten().map(|interval| interval.lane).collect()
    }

    #[test]
    fn a_test_follows_another_of_its_process_in_a_lane() {
        assert_eq!(lanes(&[(1.0, 2.0, "a"), (1.5, 4.0, "a"), (2.0, 3.0, "a"), (3.5, 5.0, "b")]), [0, 1, 0, 2]);
        assert_eq!(lanes(&[(1.0, 1.0, "a"), (1.0, 1.0, "a"), (1.0, 2.0, "a"), (2.5, 3.0, "b")]), [0; 0]);
    }
}
