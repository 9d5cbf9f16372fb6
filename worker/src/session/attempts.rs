//! The attempts that this worker holds, and whether what happened around one spoils its result.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use flakesift_proto::{
    millis, v1,
    worker::{self, Task, complete_request::Ending},
};
use tokio_util::sync::CancellationToken;

use super::locked;
use crate::{error::TaskError, shared_progress::SharedProgress};

const STALL_CHECK: Duration = Duration::from_millis(250);
/// A worker that stood still for half a test's timeout, within these bounds, cannot vouch for the run.
const SHORTEST_STALL: Duration = Duration::from_secs(2);
const LONGEST_TOLERATED_STALL: Duration = Duration::from_secs(5);

struct Attempt {
    unwanted: CancellationToken,
    shared_progress: SharedProgress,
    /// It is still being executed, and not only delivered.
    is_running: bool,
    most_beside: u32,
    last_awake: Instant,
    longest_stall: Duration,
}

impl Attempt {
    fn wake(&mut self) {
        self.longest_stall = self.longest_stall.max(std::mem::replace(&mut self.last_awake, Instant::now()).elapsed());
    }
}

#[derive(Default)]
pub(super) struct Attempts(Mutex<HashMap<u64, Attempt>>);

impl Attempts {
    /// Gives what is cancelled if the attempt is no longer wanted, and where to report its progress.
    pub fn begin(&self, id: u64) -> (CancellationToken, SharedProgress) {
        let (unwanted, shared_progress) = (CancellationToken::new(), SharedProgress::default());
        let mut attempts = locked(&self.0);
        let beside = attempts.values().filter(|attempt| attempt.is_running).count() as u32;
        let attempt = Attempt {
            unwanted: unwanted.clone(),
            shared_progress: shared_progress.clone(),
            is_running: true,
            most_beside: 0,
            last_awake: Instant::now(),
            longest_stall: Duration::ZERO,
        };
        attempts.insert(id, attempt);
        attempts.values_mut().for_each(|attempt| attempt.most_beside = attempt.most_beside.max(beside));
        (unwanted, shared_progress)
    }

    /// The attempt is held until it is forgotten.
    pub fn end(
        &self,
        task: &Task,
        executed: Result<Ending, TaskError>,
        is_stopping: bool,
    ) -> Result<Ending, TaskError> {
        let mut attempts = locked(&self.0);
        let Some(attempt) = attempts.get_mut(&task.attempt) else { return executed };
        attempt.is_running = false;
        attempt.wake();
        let Ok(Ending::Result(mut result)) = executed else { return executed };
        // Whatever its outcomes, so that which runs count does not depend on them.
        if attempt.longest_stall
            > (Duration::from_millis(task.timeout_millis) / 2).clamp(SHORTEST_STALL, LONGEST_TOLERATED_STALL)
        {
            return Err(TaskError::Fault(anyhow!(
                "the worker stood still for {} s during the run",
                attempt.longest_stall.as_secs()
            )));
        }
        // A service manager stops a worker by signalling all its processes.
        if is_stopping && result.exceptions.iter().any(|non_pass| non_pass.status() == v1::Status::Crashed) {
            return Err(TaskError::Fault(anyhow!("a test process died while its worker was being stopped")));
        }
        result.beside += attempt.most_beside;
        Ok(Ending::Result(result))
    }

    pub fn forget(&self, id: u64) {
        locked(&self.0).remove(&id);
    }

    pub fn abandon(&self, ids: &[u64]) {
        let attempts = locked(&self.0);
        ids.iter().filter_map(|id| attempts.get(id)).for_each(|attempt| attempt.unwanted.cancel());
    }

    pub fn abandon_all(&self) {
        locked(&self.0).values().for_each(|attempt| attempt.unwanted.cancel());
    }

    pub fn held(&self) -> Vec<worker::Attempt> {
        let describe = |(&id, attempt): (&u64, &Attempt)| {
            let progress = attempt.shared_progress.read();
            worker::Attempt {
                id,
                tests_ended: progress.tests_ended,
                has_failure: progress.has_failure,
                in_test_millis: millis(progress.in_test),
            }
        };
        locked(&self.0).iter().map(describe).collect()
    }

    /// Notices when this process, or its whole machine, was frozen. It never ends.
    pub async fn watch_for_stalls(&self) {
        loop {
            tokio::time::sleep(STALL_CHECK).await;
            locked(&self.0).values_mut().for_each(Attempt::wake);
        }
    }
}
