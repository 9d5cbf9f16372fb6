//! Decides what a failed test command comes to: which failures are excused, and what is to run again.
//!
//! A failure is excused if its test is quarantined, or if the history knows that flake and the test then passes. Even
//! so, the command passes only once it has ended with 0 without the tests that are done, since the failure may have
//! kept tests or further steps from running.

use std::collections::{BTreeMap, HashSet};

use flakesift_pages::reports::test_run::JudgedFailure;
use flakesift_proto::v1::{Judgement, OdKind, RanTest, TriagedFailure};
use flakesift_worker::{Again, Heard};

const MOST_RUNS: u32 = 12;
/// A known flake gets as many reruns as it would all fail by this chance, within these bounds.
const CHANCE_OF_A_FALSE_ALARM: f64 = 0.01;
const RERUNS: (f64, f64) = (2.0, 8.0);

#[derive(Debug, PartialEq)]
pub enum Step {
    Pass,
    Fail,
    /// These tests, and all that has not run yet.
    Run(Again),
}

/// The runs of one `flakesift test` so far.
#[derive(Default)]
pub struct Attempts {
    /// Each with its first failure or else its first outcome, which is all that is recorded. A pass by itself is no pass of the suite.
    pub tests: Vec<RanTest>,
    pub problems: Vec<String>,
    pub runs: u32,
    /// For each test that has failed: its reruns, and whether it has passed since.
    failed: BTreeMap<String, (u32, bool)>,
    last_status: i32,
    last_had_a_failure: bool,
}

/// Whether the history has this flake, whatever a rerun will show.
fn is_known(failure: &TriagedFailure) -> bool {
    let was_alike = failure.before.is_some_and(|before| before.failed > 0);
    let is_flaky = failure.standing.as_ref().is_some_and(|standing| standing.is_flaky());
    match failure.judgement() {
        Judgement::KnownFlake => true,
        Judgement::Unknown => is_flaky && was_alike,
        _ => false,
    }
}

fn reruns_allowed(failure: &TriagedFailure) -> u32 {
    let before = failure.before.unwrap_or_default();
    let rate = (f64::from(before.failed) + 1.0) / (f64::from(before.failed) + f64::from(before.passed) + 2.0);
    CHANCE_OF_A_FALSE_ALARM.log(rate).ceil().clamp(RERUNS.0, RERUNS.1) as u32
}

impl Attempts {
    pub fn add(&mut self, Heard { status, tests, problems, has_failed_repeat, .. }: Heard) {
        let has_run = |test: &RanTest| test.passed || test.failure.is_some();
        self.last_had_a_failure = has_failed_repeat || tests.iter().any(|test| test.failure.is_some() && !test.passed);
        let (ran, now): (HashSet<_>, HashSet<_>) = (
            self.tests.iter().filter(|test| has_run(test)).map(|test| test.id.clone()).collect(),
            tests.iter().map(|test| &test.id).collect(),
        );
        // A test that was skipped before may only have been kept from running.
        self.tests.retain(|test| has_run(test) || !now.contains(&test.id));
        for test in tests {
            if let Some((reruns, has_passed)) = self.failed.get_mut(&test.id) {
                if has_run(&test) {
                    (*reruns, *has_passed) = (*reruns + 1, test.passed && (test.failure.is_none() || status == 0));
                }
            } else if test.failure.is_some() {
                // It may have passed in an earlier start of the test tool, with other settings.
                if ran.contains(&test.id) {
                    self.tests.retain(|earlier| earlier.id != test.id);
                }
                self.failed.insert(test.id.clone(), (0, test.passed));
                self.tests.push(test);
            } else if !ran.contains(&test.id) {
                self.tests.push(test);
            }
        }
        self.problems.extend(problems);
        (self.runs, self.last_status) = (self.runs + 1, status);
    }

    pub fn failures(&self) -> usize {
        self.failed.len()
    }

    /// Those that count come first. A known flake counts only once it has failed all its reruns.
    pub fn judged(&self, triaged: &[TriagedFailure]) -> Vec<JudgedFailure> {
        let judge = |triaged: &TriagedFailure| {
            let (reruns, passed_again) = self.failed.get(&triaged.id).copied().unwrap_or_default();
            let may_pass = is_known(triaged) && reruns < reruns_allowed(triaged);
            let excused = passed_again || may_pass || !triaged.quarantined_as.is_empty();
            JudgedFailure { triaged: triaged.clone(), reruns, passed_again, excused }
        };
        let mut judged = Vec::from_iter(triaged.iter().map(judge));
        judged.sort_by_key(|failure| failure.excused);
        judged
    }

    /// `triaged` has every test that has failed. Nothing is rerun beside a real failure, as the command would then go
    /// on to its further steps.
    pub fn next(&self, triaged: &[TriagedFailure]) -> Step {
        let judged = self.judged(triaged);
        let counting = || judged.iter().filter(|failure| failure.triaged.quarantined_as.is_empty());
        let is_wrong =
            !self.problems.is_empty() || judged.len() < self.failures() || judged.iter().any(|own| !own.excused);
        match self.last_status {
            0 if self.runs == 1 => return Step::Pass,
            0 if !is_wrong && counting().all(|failure| failure.passed_again) => return Step::Pass,
            1..128 if !is_wrong && self.last_had_a_failure && self.runs < MOST_RUNS => {}
            _ => return Step::Fail,
        }
        // What looked like the project's own retry may have been a repeat whose failure the command counts.
        let open = counting().filter(|own| !own.passed_again || own.reruns == 0).map(|own| &own.triaged);
        let culprits = |kind| {
            let standings = open.clone().filter_map(|own| own.standing.as_ref());
            standings.filter(move |own| own.kind() == kind).flat_map(|own| own.culprit.clone())
        };
        let tests = open.clone().map(|own| own.id.clone()).chain(culprits(OdKind::Brittle)).collect();
        Step::Run(Again { tests, polluters: culprits(OdKind::Victim).collect() })
    }
}

#[cfg(test)]
mod tests {
    use flakesift_proto::v1::{Standing, Tally};

    use super::*;

    /// A name in capitals has failed.
    fn heard(status: i32, names: &str) -> Heard {
        let test = |name: char| RanTest {
            id: name.to_lowercase().to_string(),
            passed: name.is_lowercase(),
            failure: name.is_uppercase().then(Default::default),
            ..RanTest::default()
        };
        Heard { status, tests: names.chars().map(test).collect(), ..Heard::default() }
    }

    /// `k` is a known flake, `b` a brittle test that needs `a`, `q` is quarantined, and any other failure is new.
    fn after(runs: Vec<Heard>) -> Step {
        let mut attempts = Attempts::default();
        runs.into_iter().for_each(|run| attempts.add(run));
        let triaged = |id: &String| TriagedFailure {
            id: id.clone(),
            judgement: if "kb".contains(id) { Judgement::KnownFlake } else { Judgement::Unknown }.into(),
            before: Some(Tally { passed: 80, failed: 20 }),
            quarantined_as: if id == "q" { id.clone() } else { String::new() },
            standing: (id == "b").then(|| Standing {
                kind: OdKind::Brittle.into(),
                culprit: vec!["a".into()],
                ..Default::default()
            }),
            ..TriagedFailure::default()
        };
        attempts.next(&Vec::from_iter(attempts.failed.keys().map(triaged)))
    }

    fn run(names: &str) -> Step {
        Step::Run(Again { tests: names.chars().map(String::from).collect(), ..Again::default() })
    }

    #[test]
    fn a_known_flake_must_pass_and_the_command_must_end_well() {
        assert_eq!(after(vec![heard(1, "aKQ")]), run("k"));
        assert_eq!(after(vec![heard(1, "aB")]), run("ab"));
        assert_eq!(after(vec![heard(1, "aK"), heard(0, "kc")]), Step::Pass);
        assert_eq!(after(vec![heard(1, "aK"), heard(1, "kQ")]), run(""));
        assert_eq!(after(vec![heard(1, "aK"), heard(1, "K"), heard(1, "K")]), run("k"));
        for last in [heard(0, ""), heard(1, "k"), heard(1, "kC"), heard(1, "kA")] {
            assert_eq!(after(vec![heard(1, "aK"), last]), Step::Fail);
        }
        assert_eq!(after(vec![heard(1, "aK"), heard(1, "kQ"), heard(1, "K")]), run("k"));
        assert_eq!(after((0..4).map(|_| heard(1, "K")).collect()), Step::Fail);
    }

    #[test]
    fn nothing_is_rerun_beside_a_new_failure_or_a_crash() {
        let crash = Heard { problems: vec!["It crashed.".into()], ..heard(1, "K") };
        for first in [heard(1, "KN"), heard(2, ""), heard(137, "K"), crash] {
            assert_eq!(after(vec![first]), Step::Fail);
        }
    }
}
