//! Makes single runs on this machine, outside any job.

use std::time::Duration;

use anyhow::Result;
use flakesift_coordinator::replay::Replay;
use flakesift_core::{
    outcome::{Failure, Status},
    overlap::Arrangement,
    policy::FIRST_TIMEOUT,
    random::Seeds,
    report::Change,
    run::{Isolation, Launch, RunResult, Variation},
    suite::TestIx,
};
use flakesift_worker::{Executor, Request, TaskError};

/// A run, by the names of its tests.
#[derive(Clone)]
pub struct NamedRun {
    pub order: Vec<String>,
    /// `None` for the whole suite.
    pub load: Option<Vec<String>>,
    pub launch: Launch,
    pub variation: Option<Variation>,
    pub isolation: Isolation,
    /// It has every test of the suite, in an order for which another would do.
    pub is_whole: bool,
    pub test_timeout: Duration,
}

/// What became of each test of a run, in the order that they ran.
pub struct Outcomes {
    pub tests: Vec<(String, Status, Failure)>,
    /// What went wrong outside any test.
    pub incidents: Vec<String>,
    /// For an inspection.
    pub changes: Vec<Change>,
}

pub fn cause(error: TaskError) -> anyhow::Error {
    let (TaskError::Fault(error) | TaskError::Refusal(error)) = error;
    error
}

impl From<&Replay> for NamedRun {
    fn from(replay: &Replay) -> Self {
        let together = replay.pairing.map(|pairing| Variation::Arranged(Arrangement::Together(pairing)));
        Self {
            order: replay.order.clone(),
            load: replay.load.clone(),
            launch: if together.is_some() { Launch::Native } else { Launch::Fresh },
            variation: (together.or(replay.delay.clone().map(Variation::Delayed)))
                .or(replay.condition.map(Variation::Provoked)),
            isolation: Isolation { overlay: replay.overlay, private_network: replay.private_network },
            is_whole: false,
            test_timeout: replay.test_timeout_millis.map_or(FIRST_TIMEOUT, Duration::from_millis),
        }
    }
}

impl NamedRun {
    /// `serial` must be new to the executor, and `hints` are those of its listing.
    pub async fn make(&self, executor: &Executor, hints: &str, seeds: Seeds, serial: u64) -> Result<Outcomes> {
        let request = Request {
            tests: (0..).map(TestIx).zip(self.order.iter().map(String::as_str)).collect(),
            modules: self.load.as_ref().map(|modules| modules.iter().map(String::as_str).collect()),
            seeds,
            launch: self.launch,
            variation: self.variation.as_ref(),
            is_drawn: self.is_whole,
            wants_snapshots: false,
            isolation: self.isolation,
            slots: vec![0],
            run: serial,
            test_timeout: self.test_timeout.saturating_mul(self.variation.as_ref().map_or(1, Variation::slowdown)),
            silence: FIRST_TIMEOUT,
            is_whole: self.is_whole,
            hints,
            shared_progress: Default::default(),
        };
        let RunResult { reordered, reached, non_passes, incidents, changes, .. } =
            executor.run(&request).await.map_err(cause)?;
        let ran = reordered.unwrap_or_else(|| request.tests.iter().map(|(test, _)| *test).collect());
        let ids = ran.iter().take(reached as usize).filter_map(|test| self.order.get(test.index()));
        let mut tests = Vec::from_iter(ids.map(|id| (id.clone(), Status::Passed, Failure::default())));
        for own in non_passes {
            if let Some(test) = tests.get_mut(own.position as usize) {
                (test.1, test.2) = (own.status, own.failure);
            }
        }
        Ok(Outcomes {
            tests,
            changes,
            incidents: incidents.iter().map(|own| format!("{} {}", own.subject, own.message)).collect(),
        })
    }
}

impl Outcomes {
    pub fn of(&self, test: &str) -> (Status, Failure) {
        let found = self.tests.iter().find(|(id, ..)| id == test);
        found.map_or((Status::NotRun, Failure::default()), |(_, status, failure)| (*status, failure.clone()))
    }

    pub fn failures(&self) -> impl Iterator<Item = (&String, &Failure)> {
        self.tests.iter().filter(|(_, status, _)| status.is_failure()).map(|(id, _, failure)| (id, failure))
    }
}
