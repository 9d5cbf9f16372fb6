//! Verdicts for a matrix that came from outside and cannot be replayed.
//!
//! A test is OD only if its outcomes differ by mode, or by whether one other test came before it, at the odds that an
//! experiment would need. The odds are multiplied by the number of such comparisons that the matrix offers.

use std::collections::HashMap;

use crate::{
    evidence::{BASE_ODDS, ln_bayes_factor},
    outcome::{Failure, Mode, PerMode, Side, Status, Tally},
    policy::Policy,
    report::{
        Arm, Basis, Cost, Experiment, FailureLog, JobState, Kind, Measured, OrderEffect, Report, StopCode, Stopped,
        TestReport, Verdict, counted, percent,
    },
    suite::MAX_TESTS,
};

pub const MAX_RUNS: usize = 1_000_000;
/// Positions are kept for this many runs, and this many outcomes in all. The rest still count by mode.
const POSITIONED_RUNS: usize = 400;
const POSITIONED_OUTCOMES: usize = 20_000_000;
const MOST_SUSPECTS: usize = 5;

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
}

#[derive(Default)]
struct Seen {
    id: String,
    tallies: PerMode<Tally>,
    trailing_failures: u32,
    skips: u32,
    failures: FailureLog,
    /// By run: where it stood, and how it ended.
    turns: Vec<(u32, u32, Side)>,
}

#[derive(Default)]
pub struct Matrix {
    tests: Vec<Seen>,
    test_numbers: HashMap<String, usize>,
    run_numbers: PerMode<HashMap<String, u32>>,
    ordered_runs: u32,
    positioned: usize,
    executions: u64,
}

impl Matrix {
    pub fn add(&mut self, row: &Row) -> Result<(), TooLarge> {
        let run = self.run_number(row)?;
        let test = match self.test_numbers.get(row.test) {
            Some(&known) => known,
            None if self.tests.len() == MAX_TESTS => return Err(TooLarge::Tests),
            None => {
                self.test_numbers.insert(row.test.to_owned(), self.tests.len());
                self.tests.push(Seen { id: row.test.to_owned(), ..Seen::default() });
                self.tests.len() - 1
            }
        };
        let seen = &mut self.tests[test];
        self.executions += u64::from(row.status != Status::NotRun);
        seen.skips = seen.skips.saturating_add((row.status == Status::Skipped).into());
        let Some(side) = row.status.side() else { return Ok(()) };
        seen.tallies[row.mode].record(side);
        if side == Side::Fail {
            seen.failures.record(&Failure { error_type: String::new(), message: row.message.to_owned() });
        }
        if row.mode == Mode::Probe {
            return Ok(());
        }
        seen.trailing_failures = if side == Side::Fail { seen.trailing_failures.saturating_add(1) } else { 0 };
        if let Some(position) = row.position.filter(|_| row.mode == Mode::Shuffled)
            && (run as usize) < POSITIONED_RUNS
            && self.positioned < POSITIONED_OUTCOMES
        {
            seen.turns.push((run, position, side));
            self.positioned += 1;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    fn run_number(&mut self, row: &Row) -> Result<u32, TooLarge> {
        let runs = &mut self.run_numbers[row.mode];
        if let Some(&known) = runs.get(row.run) {
            return Ok(known);
        }
        if runs.len() == MAX_RUNS {
            return Err(TooLarge::Runs);
        }
        let number = runs.len() as u32;
        runs.insert(row.run.to_owned(), number);
        self.ordered_runs += u32::from(matches!(row.mode, Mode::Original | Mode::Shuffled));
        Ok(number)
    }

    pub fn classify(&self, policy: &Policy) -> Report {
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

    fn judge(&self, seen: &Seen, policy: &Policy, needed: u32, odds: f64) -> TestReport {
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
            let upper = percent(policy.prior.posterior(scored).upper);
            (
                Verdict::NonFlaky,
                StopCode::Settled,
                format!("{} without a failure rule out a rate above {upper}.", counted(scored.passed, "run")),
            )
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

    fn look_for_order(&self, seen: &Seen, odds: f64, report: &mut TestReport) {
        let [original, shuffled, alone] = Mode::SCORED.map(|mode| seen.tallies[mode]);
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
    fn suspects<'a>(&'a self, seen: &Seen, odds: f64) -> Vec<(&'a str, Experiment)> {
        let all: Tally = seen.turns.iter().map(|&(_, _, side)| side).collect();
        if !all.is_mixed() {
            return Vec::new();
        }
        let mut own = vec![None; POSITIONED_RUNS];
        seen.turns.iter().for_each(|&(run, position, side)| own[run as usize] = Some((position, side)));
        let all: Tally = own.iter().flatten().map(|&(_, side)| side).collect();
        let odds = odds * self.tests.len() as f64;
        let split = |other: &'a Seen| {
            let mut counted = [false; POSITIONED_RUNS];
            let earlier = other.turns.iter().filter(|turn| !std::mem::replace(&mut counted[turn.0 as usize], true));
            let earlier = earlier.filter_map(|&(run, position, _)| own[run as usize].filter(|own| position < own.0));
            let after: Tally = earlier.map(|(_, side)| side).collect();
            let otherwise = Tally { passed: all.passed - after.passed, failed: all.failed - after.failed };
            (ln_bayes_factor(after, otherwise) >= odds.ln()).then(|| {
                (
                    other.id.as_str(),
                    experiment((&format!("after {}", other.id), after), ("not after it", otherwise), odds),
                )
            })
        };
        let mut found: Vec<_> = self.tests.iter().filter_map(split).collect();
        found.sort_by(|a, b| b.1.odds.total_cmp(&a.1.odds));
        found.truncate(MOST_SUSPECTS);
        found
    }
}

impl Seen {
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
