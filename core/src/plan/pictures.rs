//! The parts of the matrix that are worth looking at: an overview, and the orders in which a test failed and passed.

use std::collections::BTreeMap;

use super::{
    Cut, Planner, ReplayCommand,
    finished::{Run, Sighting},
    ledger::{History, Ledger},
};
use crate::{
    outcome::{Mode, Side, Status},
    report::{Column, Landmark, Orders, Overview, Row, Sketch},
    suite::{Suite, TestIx},
};

/// The tests just before a test that its sketch names.
const NEIGHBOURS: usize = 3;

impl Planner {
    pub fn overview(&self, cut: &Cut, replay: ReplayCommand) -> Overview {
        let state = self.lab.state();
        let is_sensitive = |test| state.cases.get(&test).is_some_and(|case| !case.reactions.shown.is_empty());
        let judged =
            |test| (test, self.verdict(&state, test, cut).0, state.ledger[test].has_failed() || is_sensitive(test));
        let (overview, chosen) = Overview::choose(self.judged().into_iter().map(judged));
        let mut runs: BTreeMap<u64, _> = state.ledger.rounds().iter().map(|run| (run.number, run.clone())).collect();
        for &test in &chosen {
            let failures = state.ledger.sightings(test, Side::Fail).into_iter().map(|failure| failure.run);
            let in_rounds = failures.filter(|run| matches!(run.spec.mode, Mode::Original | Mode::Shuffled));
            runs.extend(in_rounds.min_by_key(|run| run.number).map(|run| (run.number, run)));
        }
        let row = |test| Row {
            test: self.test_report(test, cut, replay),
            marks: runs.values().map(|run| mark(run, test, &state.ledger[test], self.suite())).collect(),
        };
        Overview {
            columns: runs.values().map(|run| Column { run: run.number + 1, mode: run.spec.mode }).collect(),
            rows: chosen.into_iter().map(row).collect(),
            ..overview
        }
    }
}

fn mark(run: &Run, test: TestIx, history: &History, suite: &Suite) -> char {
    let position = run.position_of(test).filter(|&position| history.admits(run) && run.kept_pin_at(position, suite));
    match position.map(|position| run.status_at(position)) {
        Some(Status::Passed) => 'P',
        Some(Status::Skipped) => 'S',
        Some(_) if history.failed_in(run.number) => 'F',
        _ => '-',
    }
}

/// `culprit` gives the outcome `effect`. Runs that bear that out are preferred, and then rounds.
pub(super) fn orders(ledger: &Ledger, suite: &Suite, test: TestIx, culprit: &[TestIx], effect: Side) -> Option<Orders> {
    let on = |side| {
        let rank = |sighting: &Sighting| {
            let bears_out = culprit.iter().all(|&other| sighting.follows(other)) == (side == effect);
            (!bears_out, !matches!(sighting.run.spec.mode, Mode::Original | Mode::Shuffled), sighting.run.number)
        };
        Some(sketch(&ledger.sightings(test, side).into_iter().min_by_key(rank)?, culprit, suite))
    };
    Some(Orders { failing: on(Side::Fail)?, passing: on(Side::Pass)? })
}

fn sketch(Sighting { run, position }: &Sighting, culprit: &[TestIx], suite: &Suite) -> Sketch {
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
