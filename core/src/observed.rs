//! Verdicts for a matrix that came from outside and cannot be replayed.
//!
//! A test is OD only if its outcomes differ by mode, or by whether one other test came before it, at the odds that an
//! experiment would need. The odds are multiplied by the number of such comparisons that the matrix offers.

use std::collections::HashMap;

use rustc_hash::FxHashMap;

use crate::{
    comparison::{BASE_ODDS, ln_bayes_factor},
    outcome::{Failure, Mode, PerMode, Side, Status, Tally},
    policy::Policy,
    report::{
        Arm, Basis, Cost, Experiment, FailureLog, JobState, Kind, Measured, OrderEffect, Report, StopCode, Stopped,
        TestReport, Verdict, counted,
    },
    suite::MAX_TESTS,
};

pub(crate) const MAX_RUNS: usize = 1_000_000;
/// Positions are kept for this many runs, and this many outcomes in all. The rest still count by mode.
const POSITIONED_RUNS: usize = 400;
const POSITIONED_OUTCOMES: usize = 20_000_000;
const MOST_SUSPECTS: usize = 5;
const MOST_MESSAGE_CHARACTERS: usize = 2000;
/// Of the ids, the names of runs and the distinct messages that are kept.
const MOST_TEXT_BYTES: usize = 1 << 30;

/// One outcome.
pub struct Row<'a> {
    pub test: &'a str,
    pub run: &'a str,
    pub mode: Mode,
    pub status: Status,
    pub position: Option<u32>,
    pub message: &'a str,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum TooLarge {
    #[error("the matrix has more than {MAX_TESTS} tests; split it by suite")]
    Tests,
    #[error("the matrix has more than {MAX_RUNS} runs; leave out the oldest")]
    Runs,
    #[error("the matrix has more than 1 GiB of names and distinct messages; leave out the messages")]
    Text,
}

/// A test that a [`Matrix`] knows.
#[derive(Clone, Copy, Debug)]
pub struct TestNumber(u32);

/// A run that a [`Matrix`] knows.
#[derive(Clone, Copy, Debug)]
pub struct RunNumber(Mode, u32);

/// An outcome in a shuffled run whose order is known.
#[derive(Clone, Copy)]
struct Turn {
    position: u32,
    test: u32,
    side: Side,
}

#[derive(Default)]
struct ObservedTest {
    id: String,
    tallies: PerMode<Tally>,
    trailing_failures: u32,
    skips: u32,
    failures: FailureLog,
    /// For a flaky test: its turns, each as a run and a place among that run's.
    turns: Vec<(usize, usize)>,
}

#[derive(Default)]
pub struct Matrix {
    tests: Vec<ObservedTest>,
    test_numbers: HashMap<String, TestNumber>,
    run_numbers: PerMode<HashMap<String, u32>>,
    ordered_runs: u32,
    /// By the number of a shuffled run.
    turns: Vec<Vec<Turn>>,
    positioned: usize,
    executions: u64,
    text_bytes: usize,
}

impl Matrix {
    pub fn add(&mut self, row: &Row) -> Result<(), TooLarge> {
        let (run, test) = (self.run(row.run, row.mode)?, self.test(row.test)?);
        self.record(test, run, row.status, row.position, row.message)
    }

    pub fn test(&mut self, id: &str) -> Result<TestNumber, TooLarge> {
        if let Some(&known) = self.test_numbers.get(id) {
            return Ok(known);
        }
        if self.tests.len() == MAX_TESTS {
            return Err(TooLarge::Tests);
        }
        self.keep(id)?;
        let number = TestNumber(self.tests.len() as u32);
        self.test_numbers.insert(id.to_owned(), number);
        self.tests.push(ObservedTest { id: id.to_owned(), ..ObservedTest::default() });
        Ok(number)
    }

    pub fn run(&mut self, name: &str, mode: Mode) -> Result<RunNumber, TooLarge> {
        if let Some(&known) = self.run_numbers[mode].get(name) {
            return Ok(RunNumber(mode, known));
        }
        let number = self.run_numbers[mode].len();
        if number == MAX_RUNS {
            return Err(TooLarge::Runs);
        }
        self.keep(name)?;
        self.run_numbers[mode].insert(name.to_owned(), number as u32);
        self.ordered_runs += u32::from(matches!(mode, Mode::Original | Mode::Shuffled));
        self.turns.extend((mode == Mode::Shuffled && number < POSITIONED_RUNS).then(Vec::new));
        Ok(RunNumber(mode, number as u32))
    }

    /// As [`Self::add`], without looking up names. The numbers must be from this matrix.
    #[inline]
    pub fn record(
        &mut self,
        TestNumber(test): TestNumber,
        RunNumber(mode, run): RunNumber,
        status: Status,
        position: Option<u32>,
        message: &str,
    ) -> Result<(), TooLarge> {
        let seen = &mut self.tests[test as usize];
        self.executions += u64::from(status != Status::NotRun);
        let Some(side) = status.side() else {
            seen.skips = seen.skips.saturating_add((status == Status::Skipped).into());
            return Ok(());
        };
        seen.tallies[mode].record(side);
        if mode != Mode::Probe {
            seen.trailing_failures = if side == Side::Fail { seen.trailing_failures.saturating_add(1) } else { 0 };
        }
        if let (Mode::Shuffled, Some(position), Some(turns)) = (mode, position, self.turns.get_mut(run as usize))
            && self.positioned < POSITIONED_OUTCOMES
        {
            turns.push(Turn { position, test, side });
            self.positioned += 1;
        }
        if side == Side::Fail {
            let message: String = message.chars().take(MOST_MESSAGE_CHARACTERS).collect();
            let failure = Failure { error_type: String::new(), message };
            if seen.failures.record(&failure) {
                return self.keep(&failure.message);
            }
        }
        Ok(())
    }

    fn keep(&mut self, text: &str) -> Result<(), TooLarge> {
        self.text_bytes += text.len();
        if self.text_bytes > MOST_TEXT_BYTES { Err(TooLarge::Text) } else { Ok(()) }
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    pub fn classify(mut self, policy: &Policy) -> Report {
        self.index_turns();
        let flaky = self.tests.iter().filter(|seen| seen.scored().is_mixed()).count();
        let odds = BASE_ODDS * flaky.max(1) as f64;
        let mut report = Report::empty("classify".into(), JobState::Finished, None, policy);
        let needed = report.policy.passes_needed;
        report.tests = self.tests.iter().map(|seen| self.judge(seen, policy, needed, odds)).collect();
        let modes = Mode::SCORED.into_iter().chain([Mode::Probe]);
        let runs_by_mode = modes.map(|mode| (mode, self.run_numbers[mode].len() as u64)).filter(|(_, runs)| *runs > 0);
        report.cost = Cost {
            test_executions: self.executions,
            rounds: self.ordered_runs,
            runs_by_mode: runs_by_mode.collect(),
            ..Cost::default()
        };
        report.cost.runs = report.cost.runs_by_mode.values().sum();
        report
    }

    /// Puts each run in its order. Of a test that was retried in a run, the first turn is kept.
    fn index_turns(&mut self) {
        let mut last_run = vec![usize::MAX; self.tests.len()];
        let is_flaky: Vec<bool> = self.tests.iter().map(|seen| seen.tallies[Mode::Shuffled].is_mixed()).collect();
        for (run, turns) in self.turns.iter_mut().enumerate() {
            turns.retain(|turn| std::mem::replace(&mut last_run[turn.test as usize], run) != run);
            turns.sort_by_key(|turn| turn.position);
            for (place, turn) in turns.iter().enumerate().filter(|(_, turn)| is_flaky[turn.test as usize]) {
                self.tests[turn.test as usize].turns.push((run, place));
            }
        }
    }

    fn judge(&self, seen: &ObservedTest, policy: &Policy, needed: u32, odds: f64) -> TestReport {
        let scored = seen.scored();
        let everywhere = scored + seen.tallies[Mode::Probe];
        let (verdict, code, message) = if everywhere.is_mixed() {
            (
                Verdict::Nod,
                StopCode::Observed,
                "It both passed and failed, and the matrix shows no order that explains that.".into(),
            )
        } else if everywhere.total() == 0 {
            (Verdict::Skipped, StopCode::AlwaysSkipped, "It has no pass and no failure.".into())
        } else if scored.total() < needed {
            (
                Verdict::Undecided,
                StopCode::TooFewOutcomes,
                format!("It has {} of the {} that it needs.", scored.total(), counted(needed, "run")),
            )
        } else if scored.failed == 0 {
            let Stopped { code, message } = Stopped::settled(policy.prior, scored);
            (Verdict::NonFlaky, code, message)
        } else {
            (
                Verdict::Broken,
                StopCode::AlwaysFails,
                format!("It failed {} and never passed.", counted(scored.failed, "time")),
            )
        };
        let measured = Measured::new(policy.prior, |mode| seen.tallies[mode], seen.trailing_failures, &seen.failures);
        let mut report = TestReport::new(&seen.id, verdict, Basis::Observed, Stopped::new(code, message), measured);
        report.flaky = everywhere.is_mixed();
        if seen.skips > 0 && scored.total() > 0 {
            report.notes.push(format!("Skipped in {}.", counted(seen.skips, "run")));
        }
        if verdict == Verdict::Broken && seen.tallies[Mode::Isolated].total() == 0 {
            report.notes.push(
                "It was never run alone, so it could still be a victim of a test that always precedes it.".into(),
            );
        }
        if report.flaky {
            self.look_for_order(seen, odds, &mut report);
        }
        report
    }

    fn look_for_order(&self, seen: &ObservedTest, odds: f64, report: &mut TestReport) {
        let [original, shuffled, alone, _] = Mode::SCORED.map(|mode| seen.tallies[mode]);
        let by_mode = [
            (("in shuffled orders", shuffled), ("in the original order", original)),
            (("in shuffled orders", shuffled), ("alone", alone)),
            (("in the original order", original), ("alone", alone)),
        ];
        let by_mode: Vec<_> = by_mode.into_iter().filter(|(a, b)| a.1.total() > 0 && b.1.total() > 0).collect();
        let mode_odds = odds * by_mode.len() as f64;
        report.experiments = by_mode.into_iter().map(|(a, b)| experiment(a, b, mode_odds)).collect();

        let suspects = self.suspects(seen, odds);
        report.suspects = suspects.iter().map(|(id, _)| (*id).to_owned()).collect();
        let best_suspect = suspects.into_iter().next().map(|(_, split)| split);
        report.experiments.extend(best_suspect.clone());

        if !report.experiments.iter().any(|experiment| experiment.shown) {
            let varied = shuffled.total() > 0 || !report.experiments.is_empty();
            report.order_effect = Some(if varied { OrderEffect::Inconclusive } else { OrderEffect::Untested });
            report.reproduced = Some(seen.scored().failed > 1);
            return;
        }
        report.verdict = Verdict::Od;
        report.stopped.message = "The matrix shows that its outcome depends on the order.".into();
        let fails_more = |a: Tally, b: Tally| a.share(Side::Fail) > b.share(Side::Fail);
        let is_victim = match &best_suspect {
            _ if alone.total() > 0 => Some(fails_more(original + shuffled, alone)),
            Some(split) => Some(fails_more(split.treatment.outcomes, split.control.outcomes)),
            None => None,
        };
        report.kind = is_victim.map(|is_victim| if is_victim { Kind::Victim } else { Kind::Brittle });
        let one_order_varies = original.is_mixed() || alone.is_mixed();
        let clean_split = best_suspect
            .is_some_and(|split| !split.treatment.outcomes.is_mixed() && !split.control.outcomes.is_mixed());
        report.deterministic = (one_order_varies || clean_split).then_some(!one_order_varies);
    }

    /// The tests whose coming before `seen` goes with its outcome, strongest first.
    fn suspects<'a>(&'a self, seen: &ObservedTest, odds: f64) -> Vec<(&'a str, Experiment)> {
        let all: Tally = seen.turns.iter().map(|&(run, place)| self.turns[run][place].side).collect();
        let odds = odds * self.tests.len() as f64;
        let rest = |after: Tally| Tally { passed: all.passed - after.passed, failed: all.failed - after.failed };
        let perfect = Tally { passed: 0, failed: all.failed };
        if ln_bayes_factor(perfect, rest(perfect)) < odds.ln() {
            return Vec::new();
        }
        let mut after = vec![Tally::default(); self.tests.len()];
        for &(run, place) in &seen.turns {
            let (turns, own) = (&self.turns[run], self.turns[run][place]);
            let earlier = &turns[..turns.partition_point(|turn| turn.position < own.position)];
            earlier.iter().for_each(|turn| after[turn.test as usize].record(own.side));
        }
        // Many tests split the outcomes alike.
        let mut is_shown = FxHashMap::default();
        let mut shows = |after: Tally| {
            *is_shown
                .entry((after.passed, after.failed))
                .or_insert_with(|| ln_bayes_factor(after, rest(after)) >= odds.ln())
        };
        let split = |(other, after): (&'a ObservedTest, Tally)| {
            (
                other.id.as_str(),
                experiment((&format!("after {}", other.id), after), ("not after it", rest(after)), odds),
            )
        };
        let mut found: Vec<_> = self.tests.iter().zip(after).filter(|(_, after)| shows(*after)).map(split).collect();
        found.sort_by(|a, b| b.1.odds.total_cmp(&a.1.odds));
        found.truncate(MOST_SUSPECTS);
        found
    }
}

impl ObservedTest {
    fn scored(&self) -> Tally {
        Mode::SCORED.iter().map(|&mode| self.tallies[mode]).sum()
    }
}

fn experiment(treatment: (&str, Tally), control: (&str, Tally), odds_needed: f64) -> Experiment {
    let arm = |(description, outcomes): (&str, Tally)| Arm { description: description.to_owned(), outcomes };
    // JSON has no infinity.
    let odds = ln_bayes_factor(treatment.1, control.1).exp().min(f64::MAX);
    Experiment { treatment: arm(treatment), control: arm(control), odds, odds_needed, shown: odds >= odds_needed }
}
