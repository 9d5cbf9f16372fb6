//! What can go wrong in a cluster.

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{LEASE, World, machine::Worker};

/// More could strike one run so often that its job rightly gives up.
const MOST_WORKER_FAULTS: usize = 2;
const MOST_CRASHES: usize = 3;

/// Workers are named by their place in the cluster.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// A new process takes its place.
    KillWorker(usize),
    FreezeWorker(usize, Duration),
    /// Its runs go on.
    CutConnection(usize, Duration),
    /// It cannot execute its next task.
    Hiccup(usize),
    /// For this long.
    KillCoordinator(Duration),
}

impl Fault {
    /// At least one fault of a worker and one of the coordinator, within `span`.
    pub fn schedule(seed: u64, workers: usize, span: Duration) -> Vec<(Duration, Self)> {
        let mut chance = ChaCha8Rng::seed_from_u64(!seed);
        let (of_workers, crashes) =
            (chance.random_range(1..=MOST_WORKER_FAULTS + 1), chance.random_range(1..=MOST_CRASHES));
        let fault = |number| {
            let (worker, length) = (chance.random_range(0..workers), LEASE.mul_f64(chance.random_range(0.0..2.5)));
            let fault = match chance.random_range(0..3 + u8::from(number < MOST_WORKER_FAULTS)) {
                _ if number >= of_workers => Self::KillCoordinator(length / 2),
                0 => Self::KillWorker(worker),
                1 => Self::FreezeWorker(worker, length),
                2 => Self::CutConnection(worker, length),
                _ => Self::Hiccup(worker),
            };
            (span.mul_f64(chance.random()), fault)
        };
        let mut faults: Vec<_> = (0..of_workers + crashes).map(fault).collect();
        faults.sort_by_key(|(at, _)| *at);
        faults
    }
}

impl World<'_> {
    pub(super) fn suffer(&mut self, fault: Fault) {
        match fault {
            Fault::KillWorker(worker) => {
                self.workers[worker] = Worker::start(&self.cluster.machines[worker], &mut self.chance)
            }
            Fault::FreezeWorker(worker, length) => self.workers[worker].frozen_until = self.now + length,
            Fault::CutConnection(worker, length) => self.workers[worker].cut_until = self.now + length,
            Fault::Hiccup(worker) => self.workers[worker].has_hiccup = true,
            Fault::KillCoordinator(length) => {
                self.crash();
                self.restart_at = self.now + length;
            }
        }
    }
}
