//! One job against a model, on simulated slots.

use std::time::Duration;

use anyhow::{Context, Result};
use flakesift_core::{
    carried::{Carried, Coverage},
    policy::Policy,
    report::Report,
    run::{Parallelism, RunRecord},
    select::Selection,
    suite::TestIx,
};
use flakesift_planner::{JobEnd, JobEvent, Planner};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::model::Model;

#[derive(Clone, Debug)]
pub struct Job {
    pub seed: u64,
    pub slots: usize,
    pub policy: Policy,
    pub selection: Selection,
    /// Makes it a job about a change to these tests.
    pub changed: Option<Vec<TestIx>>,
    /// The other tests that the change can affect.
    pub affected: Vec<TestIx>,
    pub carried: Carried,
    /// Kills the job after this many records, losing the runs that are going.
    pub killed_after: Option<usize>,
}

pub struct Ended {
    pub report: Report,
    pub matrix: Vec<RunRecord>,
    pub coverage: Coverage,
    /// When each finding was made.
    pub findings: Vec<(Duration, JobEvent)>,
}

impl Job {
    pub fn with_seed(seed: u64) -> Self {
        Self {
            seed,
            slots: 4,
            policy: Policy::default(),
            selection: Selection::default(),
            changed: None,
            affected: Vec::new(),
            carried: Carried::default(),
            killed_after: None,
        }
    }

    pub fn run(&self, model: &Model) -> Result<Ended> {
        self.resume(model, Vec::new())
    }

    pub fn resume(&self, model: &Model, mut matrix: Vec<RunRecord>) -> Result<Ended> {
        let mut selected = self.selection.apply(model.suite()?)?;
        self.changed.iter().for_each(|changed| selected.narrow_to(changed, &self.affected));
        selected.carried = self.carried.clone();
        let mut planner = Planner::new(selected, self.policy.clone(), self.seed);
        planner.set_slots(self.slots as u32);
        matrix.iter().try_for_each(|record| planner.record(record))?;
        let mut chance = ChaCha8Rng::seed_from_u64(self.seed ^ (matrix.len() as u64) << 32);
        let mut now = matrix.last().map_or(Duration::ZERO, |last| last.finished_at);
        let (mut running, mut findings) = (Vec::<RunRecord>::new(), Vec::new());
        let reason = loop {
            if self.killed_after == Some(matrix.len()) {
                break JobEnd::Interrupted;
            }
            if let Some(reason) = planner.ending(now) {
                break reason;
            }
            let starting: Vec<_> = std::iter::from_fn(|| planner.next(now)).take(self.slots - running.len()).collect();
            let together = running.len() + starting.len();
            for dispatch in starting {
                let spec = dispatch.spec;
                let beside = together as u32 + spec.parallelism.processes() - 2;
                let asked = spec.order.tests(planner.suite(), self.seed);
                let mut execute = || model.execute(planner.suite(), &spec, &asked, beside > 0, &mut chance);
                let mut result = execute();
                if let Parallelism::Copies(copies) = spec.parallelism {
                    let others: Vec<_> = (1..copies).map(|_| execute()).collect();
                    result = others.into_iter().fold(result, |worst, other| {
                        std::cmp::max_by_key(worst, other, |result| result.non_passes.len())
                    });
                }
                result.beside = beside;
                let finished_at = now + result.wall;
                running.push(RunRecord {
                    spec,
                    result,
                    worker: "model".into(),
                    fingerprint: String::new(),
                    finished_at,
                });
            }
            let first_to_end =
                (0..running.len()).min_by_key(|&at| running[at].finished_at).context("the planner is stuck")?;
            let record = running.remove(first_to_end);
            now = record.finished_at;
            planner.record(&record)?;
            matrix.push(record);
            findings.extend(planner.take_events().into_iter().map(|finding| (now, finding)));
        };
        let report = planner.verdicts().report("simulated", &reason, &[], &mut |_, _| ("replay".into(), String::new()));
        Ok(Ended { coverage: planner.verdicts().coverage(&report, &reason), report, matrix, findings })
    }
}
