//! The parts of the matrix that are worth looking at: an overview, and the orders in which a test failed and passed.

use std::{collections::BTreeMap, rc::Rc};

use flakesift_core::{
    outcome::{Mode, Side, Status},
    report::{Column, Landmark, Orders, Overview, Row, Sketch, TestReport},
    run::Incident,
    suite::{Suite, TestIx},
};

use super::{JobEnd, ReplayCommand, Verdicts};
use crate::evidence::{
    ledger::{Ledger, TestLedger},
    run::{Occurrence, Run},
};

/// The tests just before a test that its sketch names.
const NEIGHBOURS: usize = 3;
/// For the findings that only native runs have.
const MOST_NATIVE_ROWS: usize = 20;

impl Verdicts<'_> {
    pub fn overview(&self, reason: &JobEnd, uncollected: &[Incident], replay: ReplayCommand) -> Overview {
        let view = &self.view;
        let is_carried = |test| view.job.carried.of(test).is_some_and(|own| !own.conditions.is_empty());
        let is_sensitive = |test| {
            !view.findings.of(test).triggers.is_empty() || view.findings.of(test).race.is_some() || is_carried(test)
        };
        let has_failed = |test| view.ledger[test].has_failed() || view.native.of(test).tally.failed > 0;
        let judged = |test| (test, self.verdict(test, reason).0, has_failed(test) || is_sensitive(test));
        let (mut overview, chosen) = Overview::choose(self.judged().into_iter().map(judged));
        let native = view.native.kept.iter().filter(|_| view.native.is_usable());
        let mut runs: BTreeMap<u64, _> =
            view.ledger.rounds().iter().chain(native).map(|run| (run.number, run.clone())).collect();
        for &test in &chosen {
            let failures = view.ledger.occurrences(test, Side::Fail).into_iter().map(|failure| failure.run);
            let in_rounds = failures.filter(|run| matches!(run.spec.mode, Mode::Original | Mode::Shuffled));
            runs.extend(in_rounds.min_by_key(|run| run.number).map(|run| (run.number, run)));
        }
        let marks = marks(&view.ledger, &view.job.suite, &chosen, runs.values());
        let row = |(test, marks)| Row { test: self.test_report(test, reason, replay), marks };
        let unlisted: Vec<_> = self.unlisted_reports(reason).collect();
        unlisted.iter().for_each(|test| *overview.verdicts.entry(test.verdict).or_default() += 1);
        let failing: Vec<_> = unlisted.into_iter().filter(TestReport::has_failed).collect();
        overview.failing += failing.len() as u64;
        let only_native = self.suite_failures(reason, uncollected).into_iter().chain(failing).take(MOST_NATIVE_ROWS);
        let native_row = |test: TestReport| {
            let failed_in = self.native_failures_of(&test.id);
            let mark = |run: &Rc<Run>| match run.spec.mode {
                _ if failed_in.contains(&run.number) => 'F',
                Mode::Native if test.outcomes.native.passed > 0 => 'P',
                _ => '-',
            };
            Row { marks: runs.values().map(mark).collect(), test }
        };
        let only_native: Vec<_> = only_native.map(native_row).collect();
        Overview {
            columns: runs.values().map(|run| Column { run: run.number + 1, mode: run.spec.mode }).collect(),
            rows: only_native.into_iter().chain(chosen.into_iter().zip(marks).map(row)).collect(),
            ..overview
        }
    }
}

/// For each of `tests`. Asking each run for their positions would have it keep an index of the whole suite.
fn marks<'a>(ledger: &Ledger, suite: &Suite, tests: &[TestIx], runs: impl Iterator<Item = &'a Rc<Run>>) -> Vec<String> {
    let (mut rows, mut row_of) = (vec![String::new(); tests.len()], vec![None; suite.len()]);
    (0_u16..).zip(tests).for_each(|(row, test)| row_of[test.index()] = Some(row));
    for run in runs {
        let mut column = vec!['-'; tests.len()];
        for (test, status) in run.outcomes() {
            if let Some(row) = row_of[test.index()] {
                column[usize::from(row)] = mark(run, status, &ledger[test]);
            }
        }
        rows.iter_mut().zip(column).for_each(|(row, mark)| row.push(mark));
    }
    rows
}

fn mark(run: &Run, status: Status, entry: &TestLedger) -> char {
    match status {
        _ if run.spec.mode != Mode::Native && !entry.stands(run.number, run.had_other_runs(), status) => '-',
        Status::Passed => 'P',
        Status::Skipped => 'S',
        _ if status.is_failure() => 'F',
        _ => '-',
    }
}

/// `culprit` gives the outcome `effect`. Runs that bear that out are preferred, and then rounds.
pub(super) fn orders(ledger: &Ledger, suite: &Suite, test: TestIx, culprit: &[TestIx], effect: Side) -> Option<Orders> {
    let on = |side| {
        let rank = |occurrence: &Occurrence| {
            let bears_out = culprit.iter().all(|&other| occurrence.follows(other)) == (side == effect);
            (!bears_out, !matches!(occurrence.run.spec.mode, Mode::Original | Mode::Shuffled), occurrence.run.number)
        };
        Some(sketch(&ledger.occurrences(test, side).into_iter().min_by_key(rank)?, culprit, suite))
    };
    Some(Orders { failing: on(Side::Fail)?, passing: on(Side::Pass)? })
}

fn sketch(Occurrence { run, position }: &Occurrence, culprit: &[TestIx], suite: &Suite) -> Sketch {
    let mut positions: Vec<usize> = culprit.iter().filter_map(|&other| run.position_of(other)).collect();
    positions.extend(position.saturating_sub(NEIGHBOURS)..=*position);
    positions.sort_unstable();
    positions.dedup();
    let landmark =
        |position: usize| Landmark { position: position as u32, id: suite.id(run.order[position]).to_owned() };
    Sketch {
        mode: run.spec.mode,
        tests: run.order.len() as u32,
        landmarks: positions.into_iter().map(landmark).collect(),
    }
}
