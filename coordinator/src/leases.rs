//! Which worker holds which task. Takes the time as an argument, and does no I/O.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use flakesift_core::plan::Dispatch;

use crate::store::JobId;

pub const RENEW_INTERVAL: Duration = Duration::from_secs(5);
const LEASE: Duration = Duration::from_secs(60);
/// Attempts at one task, after which its job fails.
const MOST_TRIES: u32 = 3;

#[derive(Clone, Debug)]
pub struct Work {
    pub job: JobId,
    /// `None` for listing the suite.
    pub run: Option<Dispatch>,
    tries: u32,
}

impl Work {
    pub fn new(job: JobId, run: Option<Dispatch>) -> Self {
        Self { job, run, tries: 0 }
    }
}

pub struct Lease {
    pub work: Work,
    pub worker: String,
    expires: Duration,
}

/// A task that has had all its tries.
#[derive(Debug, PartialEq, Eq)]
pub struct GivenUp {
    pub job: JobId,
    pub reason: String,
}

#[derive(Default)]
pub struct Leases {
    last_attempt: u64,
    held: BTreeMap<u64, Lease>,
    /// Never longer than the most leases that were held at once.
    to_retry: VecDeque<Work>,
}

impl Leases {
    /// Gives the attempt's id.
    pub fn grant(&mut self, work: Work, worker: String, now: Duration) -> u64 {
        self.last_attempt += 1;
        self.held.insert(self.last_attempt, Lease { work, worker, expires: now + LEASE });
        self.last_attempt
    }

    /// Says whether the attempt is still wanted.
    pub fn renew(&mut self, attempt: u64, now: Duration) -> bool {
        self.held.get_mut(&attempt).map(|lease| lease.expires = now + LEASE).is_some()
    }

    /// Nothing for an attempt that has ended or expired, which is what makes a run count exactly once.
    pub fn end(&mut self, attempt: u64) -> Option<Lease> {
        self.held.remove(&attempt)
    }

    pub fn is_held(&self, attempt: u64) -> bool {
        self.held.contains_key(&attempt)
    }

    pub fn count(&self) -> usize {
        self.held.len()
    }

    /// Takes back a task that never reached its worker.
    pub fn take_back(&mut self, attempt: u64) {
        self.to_retry.extend(self.held.remove(&attempt).map(|lease| lease.work));
    }

    pub fn retry(&mut self, mut work: Work, fault: &str) -> Result<(), GivenUp> {
        work.tries += 1;
        if work.tries >= MOST_TRIES {
            return Err(GivenUp {
                job: work.job,
                reason: format!("a run failed {MOST_TRIES} times for a reason outside the tests: {fault}"),
            });
        }
        self.to_retry.push_back(work);
        Ok(())
    }

    pub fn next_retry(&mut self) -> Option<Work> {
        self.to_retry.pop_front()
    }

    pub fn expire(&mut self, now: Duration) -> Vec<GivenUp> {
        let expired: Vec<Lease> =
            self.held.extract_if(.., |_, lease| lease.expires <= now).map(|(_, lease)| lease).collect();
        let retry =
            |lease: Lease| self.retry(lease.work, &format!("the worker {} stopped answering", lease.worker)).err();
        expired.into_iter().filter_map(retry).collect()
    }

    pub fn forget(&mut self, job: JobId) {
        self.held.retain(|_, lease| lease.work.job != job);
        self.to_retry.retain(|work| work.job != job);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: JobId = JobId(1);

    #[test]
    fn a_task_whose_lease_ran_out_is_retried_and_its_late_result_dropped() {
        let mut leases = Leases::default();
        let first = leases.grant(Work::new(JOB, None), "a".into(), Duration::ZERO);
        assert!(leases.renew(first, LEASE / 2));
        assert!(leases.expire(LEASE).is_empty() && leases.next_retry().is_none());

        assert!(leases.expire(LEASE * 2).is_empty());
        let retried = leases.next_retry().unwrap();
        let second = leases.grant(retried, "b".into(), LEASE * 2);
        assert!(!leases.renew(first, LEASE * 2) && leases.end(first).is_none());
        assert_eq!(leases.end(second).unwrap().worker, "b");
        assert!(leases.end(second).is_none());
    }

    #[test]
    fn a_task_that_keeps_faulting_fails_its_job() {
        let mut leases = Leases::default();
        let mut work = Work::new(JOB, None);
        for _ in 1..MOST_TRIES {
            leases.retry(work, "disk full").unwrap();
            work = leases.next_retry().unwrap();
        }
        assert!(leases.retry(work, "disk full").unwrap_err().reason.ends_with("disk full"));
    }
}
