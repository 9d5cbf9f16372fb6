//! When each test of a concurrent run elsewhere ran: from `go test -json`, from xdist's `-v`, or from timestamps.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use crate::Case;

/// Each failure is a search of its own, which takes the machine to itself.
const MOST_FAILURES: usize = 50;
const MOST_BESIDE: usize = 500;

/// One test's turn. Its times are in any unit.
#[derive(Debug, PartialEq)]
struct Turn {
    name: String,
    start: f64,
    end: f64,
    /// Its worker, package or class.
    lane: String,
    has_failed: bool,
}

/// The turns of one run, by their starts.
#[derive(Debug)]
pub struct Timeline(Vec<Turn>);

impl Timeline {
    fn new(mut turns: Vec<Turn>) -> Option<Self> {
        turns.sort_by(|a, b| a.start.total_cmp(&b.start));
        (!turns.is_empty()).then_some(Self(turns))
    }

    /// Nothing for a log of another kind.
    pub fn of_log(text: &str) -> Option<Self> {
        Self::new(of_go(text)).or_else(|| Self::new(of_xdist(text)))
    }

    /// Nothing unless the timestamps show that some tests overlapped.
    pub fn of_cases(cases: &[Case]) -> Option<Self> {
        let turn = |case: &Case| {
            let (start, name, has_failed) = (case.start?, case.dotted_name(), case.outcome.is_failure());
            Some(Turn { name, start, end: start + case.seconds.unwrap_or(0.0), lane: case.class.clone(), has_failed })
        };
        let Self(mut turns) = Self::new(cases.iter().map(turn).collect::<Option<_>>()?)?;
        // Many tools give only whole seconds, so a test may have started up to one later.
        let error = if turns[0].start.fract() == 0.0 { 1.0 } else { 0.01 };
        let (mut latest_end, mut overlaps) = (f64::MIN, false);
        for turn in &mut turns {
            overlaps |= turn.start + error < latest_end;
            latest_end = latest_end.max(turn.end);
            turn.end += error;
        }
        overlaps.then_some(Self(turns))
    }

    /// The lanes with a failure come last, each in one piece. So a failed test follows what it followed there.
    pub fn order(&self) -> Vec<String> {
        let failing: HashSet<&str> = self.0.iter().filter(|turn| turn.has_failed).map(|turn| &*turn.lane).collect();
        let mut turns: Vec<&Turn> = self.0.iter().collect();
        turns.sort_by_key(|turn| failing.get(&*turn.lane));
        turns.into_iter().map(|turn| turn.name.clone()).collect()
    }

    /// Each test that failed while others ran, with those.
    pub fn overlaps(&self) -> Vec<(String, Vec<String>)> {
        let with_others = |failed: &Turn| {
            let meets =
                |other: &&Turn| other.name != failed.name && other.start < failed.end && failed.start < other.end;
            let beside: Vec<_> =
                self.0.iter().filter(meets).take(MOST_BESIDE).map(|other| other.name.clone()).collect();
            (!beside.is_empty()).then(|| (failed.name.clone(), beside))
        };
        self.0.iter().filter(|turn| turn.has_failed).take(MOST_FAILURES).filter_map(with_others).collect()
    }
}

/// Go prints its events as they happen, so the number of a line serves where there is no time.
fn of_go(text: &str) -> Vec<Turn> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Event {
        time: Option<String>,
        action: String,
        package: String,
        test: String,
    }
    let (mut starts, mut turns) = (HashMap::new(), Vec::new());
    for (number, line) in text.lines().enumerate() {
        // A CI service may put its own time before each line.
        let event = line.find('{').and_then(|at| serde_json::from_str::<Event>(&line[at..]).ok());
        let Some(Event { time, action, package, test }) = event.filter(|event| !event.test.contains('/')) else {
            continue;
        };
        let time = time.and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let (name, time) =
            (format!("{package}.{test}"), time.map_or(number as f64, |time| time.as_duration().as_secs_f64()));
        match &*action {
            "run" | "cont" => drop(starts.insert(name, time)),
            "pass" | "fail" => {
                let start = starts.remove(&name).unwrap_or(time);
                turns.push(Turn { name, start, end: time, lane: package, has_failed: action == "fail" });
            }
            _ => {}
        }
    }
    turns
}

/// Takes lines such as "[gw1] [ 50%] FAILED tests/test_a.py::test_b". A test starts when its worker's last one ends.
fn of_xdist(text: &str) -> Vec<Turn> {
    let mut free_since = HashMap::new();
    let turn = |(number, line): (usize, &str)| {
        let (worker, rest) = line.split_once("[gw")?.1.split_once("] ")?;
        let (result, name) = rest
            .strip_prefix('[')
            .and_then(|rest| rest.split_once("] "))
            .map_or(rest, |(_, rest)| rest)
            .split_once(' ')?;
        let has_failed = ["FAILED", "ERROR", "RERUN"].contains(&result);
        (has_failed || ["PASSED", "XFAIL", "XPASS"].contains(&result)).then_some(())?;
        let start = free_since.insert(worker.to_owned(), number as f64).unwrap_or(-1.0);
        Some(Turn { name: name.trim().to_owned(), start, end: number as f64, lane: worker.to_owned(), has_failed })
    };
    text.lines().enumerate().filter_map(turn).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{junit, text::Text};

    fn shown(timeline: Option<Timeline>) -> Option<String> {
        timeline.map(|timeline| format!("{} {:?}", timeline.order().join(" "), timeline.overlaps()))
    }

    #[test]
    fn a_failed_test_follows_its_own_worker_and_is_paired_with_the_others() {
        let log = "[gw0] linux -- Python 3\nt::a\n[gw0] [ 20%] PASSED t::a \r\n[gw1] [ 40%] PASSED t::b\n[gw1] [ 60%] PASSED t::c\n\
                   [gw0] FAILED t::d\n[gw1] [ 90%] PASSED t::e\n[gw1] [100%] PASSED t::f\n";
        let expected = r#"t::b t::c t::e t::f t::a t::d [("t::d", ["t::b", "t::c", "t::e"])]"#;
        assert_eq!(shown(Timeline::of_log(log)).as_deref(), Some(expected));
        assert_eq!(shown(Timeline::of_log("t::a PASSED\nt::b")), None);
    }

    #[test]
    fn a_parallel_go_test_starts_when_it_goes_on() {
        let events = [
            "run A", "pause A", "run S", "pass S", "run B", "pause B", "cont A", "cont B", "pass B/x", "fail A",
            "pass B",
        ];
        let line = |event: &str| {
            event
                .split_once(' ')
                .map(|(action, test)| format!(r#"{{"Action":"{action}","Package":"p","Test":"{test}"}}"#))
        };
        let log = events.into_iter().filter_map(line).collect::<Vec<_>>().join("\n");
        assert_eq!(shown(Timeline::of_log(&log)).as_deref(), Some(r#"p.S p.A p.B [("p.A", ["p.B"])]"#));
    }

    #[test]
    fn timestamps_of_whole_seconds_show_only_a_longer_overlap() {
        let of = |seconds: f64| {
            let suite = |name, inner| {
                format!(
                    r#"<testsuite timestamp="2026-01-01T10:00:00"><testcase classname="{name}" name="t" time="{seconds}">{inner}</testcase></testsuite>"#
                )
            };
            let xml = format!("<testsuites>{}{}</testsuites>", suite("a", "<failure/>"), suite("b", ""));
            shown(Timeline::of_cases(&junit::parse(Text::new(xml.as_bytes())).unwrap().0))
        };
        assert_eq!([of(0.4), of(2.0)], [None, Some(r#"b.t a.t [("a.t", ["b.t"])]"#.into())]);
    }
}
