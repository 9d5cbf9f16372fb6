//! Gathers what a listener says of the tests in a run of the project's own command, and matches that to the suite.

use std::collections::{BTreeSet, HashMap};

use flakesift_core::{
    outcome::{Failure, Status},
    overlap::Concurrency,
    report::Resource,
    run::{NativeResult, NonPass, RunResult},
    suite::{MAX_TESTS, TestIx},
};

use crate::{
    event::Ending,
    lanes::{self, Span},
};

/// Later failures keep only their type.
const MOST_MESSAGE_BYTES: usize = 32 << 20;

/// All the attempts of one test.
#[derive(Default)]
struct Attempts {
    /// Among the tests, by when it was first heard of.
    place: usize,
    first_failure: Option<(Status, Failure)>,
    has_passed: bool,
    was_skipped: bool,
    /// Of its first failure, or else of an attempt during another test's failure, or else of its latest one.
    span: Option<Span>,
}

/// Tests may overlap and be retried, so they go by their ids here, and not by positions.
#[derive(Default)]
pub struct NativeOutcomes {
    /// Tests, or files where a framework does not say reliably which test it is in.
    pub running: BTreeSet<String>,
    pub differs: bool,
    pub concurrency: Concurrency,
    /// With the advice that goes with it.
    pub shared: (Vec<Resource>, String),
    tests: HashMap<String, Attempts>,
    /// The start and end of the latest test to fail.
    failure_time: Option<(f64, f64)>,
    message_bytes: usize,
    repeats: u64,
}

impl NativeOutcomes {
    fn attempts_of(&mut self, id: String) -> Option<&mut Attempts> {
        let place = self.tests.len();
        (place < MAX_TESTS).then(|| self.tests.entry(id).or_insert_with(|| Attempts { place, ..Attempts::default() }))
    }

    pub fn began(&mut self, id: String) {
        if self.attempts_of(id.clone()).is_some() {
            self.running.insert(id);
            self.differs |= self.running.len() > 1;
        }
    }

    pub fn ran(&mut self, id: String, span: Span) {
        let failure_time = self.failure_time;
        let Some(attempts) = self.attempts_of(id) else { return };
        let meets_failure = |own: &Span| failure_time.is_some_and(|(start, end)| own.start <= end && start <= own.end);
        if !attempts.span.as_ref().is_some_and(|own| attempts.first_failure.is_some() || meets_failure(own)) {
            attempts.span = Some(span);
        }
    }

    pub fn ended(&mut self, id: String, ending: Ending) {
        let (status, failure) = ending.into_outcome();
        self.add(id, status, failure);
    }

    pub fn add(&mut self, id: String, status: Status, mut failure: Failure) {
        self.running.remove(&id);
        self.message_bytes += failure.message.len();
        if self.message_bytes > MOST_MESSAGE_BYTES {
            failure.message = String::new();
        }
        let Some(attempts) = self.attempts_of(id) else { return };
        let is_repeat = attempts.has_passed && status.side().is_some();
        attempts.has_passed |= status == Status::Passed;
        attempts.was_skipped |= status == Status::Skipped;
        if status.is_failure() {
            attempts.first_failure.get_or_insert((status, failure));
            self.failure_time = attempts.span.as_ref().map(|span| (span.start, span.end));
        }
        self.repeats += u64::from(is_repeat);
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    /// Whether a test has failed that no retry has saved.
    pub fn has_failure(&self) -> bool {
        self.tests.values().any(|attempts| attempts.first_failure.is_some() && !attempts.has_passed)
    }

    /// Unless the whole suite was asked for, a test that was not may be one of the suite's others.
    pub fn into_result(self, asked: &[(TestIx, &str)], is_whole: bool, mut native: NativeResult) -> RunResult {
        let mut unheard: HashMap<&str, TestIx> = asked.iter().map(|&(test, id)| (id, test)).collect();
        let mut heard: Vec<_> = self.tests.into_iter().collect();
        heard.sort_by_key(|(_, attempts)| attempts.place);
        let (mut order, mut non_passes, mut spans) = (Vec::new(), Vec::new(), Vec::new());
        // These were running when their process ended, and may be what made it end.
        let mut unfinished = HashMap::new();
        for (id, Attempts { first_failure, has_passed, was_skipped, span, .. }) in heard {
            let position = order.len() as u32;
            let has_outcome = first_failure.is_some() || has_passed || was_skipped;
            let Some(test) = has_outcome.then(|| unheard.remove(&*id)).flatten() else {
                unfinished.extend(unheard.get(&*id).copied().zip(span));
                let outcomes =
                    first_failure.into_iter().chain(has_passed.then(|| (Status::Passed, Failure::default())));
                native
                    .unlisted
                    .extend(outcomes.filter(|_| is_whole).map(|(status, failure)| (id.clone(), status, failure)));
                continue;
            };
            order.push(test);
            spans.push(span.filter(|_| has_passed || first_failure.is_some()));
            native.retried.extend((first_failure.is_some() && has_passed).then_some(position));
            let non_pass = first_failure.or((!has_passed).then(|| (Status::Skipped, Failure::default())));
            non_passes.extend(non_pass.map(|(status, failure)| NonPass {
                position,
                status,
                failure,
                in_framework: false,
            }));
        }
        let reached = order.len() as u32;
        order.extend(asked.iter().filter(|(_, id)| unheard.contains_key(id)).map(|(test, _)| test));
        spans.extend(order[spans.len()..].iter().map(|test| unfinished.remove(test)).collect::<Vec<_>>());
        (native.intervals, (native.shared, native.advice)) = (lanes::intervals(&spans), self.shared);
        let seen = if native.intervals.is_empty() { Concurrency::Serial } else { Concurrency::WithinModules };
        native.concurrency = self.concurrency.max(seen);
        native.repeats = self.repeats;
        native.differs |= seen != Concurrency::Serial;
        let is_as_asked = order.iter().eq(asked.iter().map(|(test, _)| test));
        let reordered = (!is_as_asked).then_some(order);
        RunResult { reordered, reached, non_passes, native: Some(native), ..RunResult::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Reported::*;

    #[test]
    fn a_test_that_another_took_down_keeps_its_interval() {
        let mut outcomes = NativeOutcomes::default();
        ["a", "b"]
            .map(String::from)
            .into_iter()
            .for_each(|id| outcomes.ran(id, Span { start: 1.0, end: 2.0, host: "".into() }));
        outcomes.ended("b".into(), Panicked.into());
        let result = outcomes.into_result(&[(TestIx(0), "a"), (TestIx(1), "b")], true, NativeResult::default());
        assert_eq!((result.reached, result.native.unwrap_or_default().intervals.iter().flatten().count()), (1, 2));
    }

    #[test]
    fn a_repeated_test_keeps_the_attempt_that_overlapped_a_failure() {
        let mut outcomes = NativeOutcomes::default();
        for (id, start, status) in [("a", 0.0, Passed), ("b", 2.5, Failed), ("a", 2.0, Passed), ("a", 4.0, Passed)] {
            outcomes.ran(id.into(), Span { start, end: start + 1.0, host: id.into() });
            outcomes.ended(id.into(), status.into());
        }
        let result = outcomes.into_result(&[(TestIx(0), "a"), (TestIx(1), "b")], true, NativeResult::default());
        assert!(matches!(result.native.unwrap_or_default().intervals[..], [Some(a), Some(b)] if a.overlaps(b)));
    }

    #[test]
    fn a_retry_is_a_failure_and_a_pass_and_no_test_is_lost() {
        let mut outcomes = NativeOutcomes::default();
        for (id, status) in [("c", Failed), ("new", Passed), ("c", Passed), ("filtered", Skipped), ("a", Skipped)] {
            outcomes.ended(id.into(), status.into());
        }
        assert!(!outcomes.has_failure() && !outcomes.differs);
        let asked = [(TestIx(0), "a"), (TestIx(1), "b"), (TestIx(2), "c")];
        let result = outcomes.into_result(&asked, true, NativeResult::default());
        assert_eq!((result.reordered, result.reached), (Some([2, 0, 1].map(TestIx).into()), 2));
        assert!(result.non_passes.iter().map(|own| own.status).eq([Status::Failed, Status::Skipped]));
        let NativeResult { retried, unlisted, .. } = result.native.unwrap_or_default();
        assert_eq!((retried, unlisted), (vec![0], vec![("new".into(), Status::Passed, Failure::default())]));
    }
}
