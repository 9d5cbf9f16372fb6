//! Which free slot gets which task.

use std::{collections::BTreeSet, time::Duration};

use super::{
    JobId, Scheduler, Task, WorkerId, end_lease,
    registry::Member,
    scheduled::ScheduledJob,
    work::{Lease, Work},
};

/// A job with this many tasks that wait for certain workers is not asked for more.
const MOST_QUEUED: usize = 256;

impl<T> Scheduler<T> {
    /// Fills the free slots. Each goes to the job that holds the fewest, and among those to the one served longest ago.
    pub fn assign(&mut self, now: Duration) -> Vec<(T, Task)> {
        self.share_out();
        let rank = |(&job, scheduled): (&JobId, &ScheduledJob)| (scheduled.running, scheduled.last_attempt, job);
        let mut wanting: BTreeSet<_> =
            self.jobs.iter().filter(|(_, scheduled)| scheduled.reason.is_none()).map(rank).collect();
        let mut assigned = Vec::new();
        while let Some((.., job)) = wanting.pop_first() {
            let found = self.queued(job).or_else(|| self.planned(job, now)).or_else(|| self.straggler(job));
            if let Some((at, work)) = found {
                assigned.push(self.grant(job, at, work, now));
                wanting.extend(self.jobs.get_key_value(&job).map(rank));
            }
        }
        assigned
    }

    fn share_out(&mut self) {
        if !std::mem::take(&mut self.shares_are_stale) {
            return;
        }
        let mut slots = vec![0.0; self.jobs.len()];
        for (id, member) in self.registry.iter() {
            let takers = self.jobs.values().filter(|scheduled| scheduled.accepts(id, member)).count();
            for (slots, _) in
                slots.iter_mut().zip(self.jobs.values()).filter(|(_, scheduled)| scheduled.accepts(id, member))
            {
                *slots += f64::from(member.profile.slots) / takers as f64;
            }
        }
        self.jobs.values_mut().zip(slots).for_each(|(scheduled, slots)| scheduled.slots = slots.ceil() as u32);
    }

    /// The newest free slot that can run the job: one that has just ended a probe is likeliest to have a fork for the next.
    fn free_slot(&self, scheduled: &ScheduledJob, suits: impl Fn(WorkerId, &Member) -> bool) -> Option<usize> {
        self.waiting.iter().rposition(|waiting| {
            let id = waiting.slot.worker;
            !self.leases.contains_key(&waiting.slot.after_attempt)
                && self.registry.get(id).is_some_and(|member| scheduled.accepts(id, member) && suits(id, member))
        })
    }

    /// A free slot on a worker that the work prefers, or on any if the pool has no such worker.
    fn slot_for(&self, scheduled: &ScheduledJob, work: &Work) -> Option<usize> {
        // Only by keeping suspects apart can the one that kills workers be told from those that ran beside it.
        let has_room =
            |id| !work.is_suspect() || !self.leases.values().any(|lease| lease.worker == id && lease.work.is_suspect());
        self.free_slot(scheduled, |id, member| work.prefers(id, member) && has_room(id)).or_else(|| {
            let can_wait =
                self.registry.iter().any(|(id, member)| scheduled.accepts(id, member) && work.prefers(id, member));
            if can_wait { None } else { self.free_slot(scheduled, |id, _| has_room(id)) }
        })
    }

    fn queued(&mut self, job: JobId) -> Option<(usize, Work)> {
        let scheduled = self.jobs.get(&job)?;
        self.free_slot(scheduled, |_, _| true)?;
        let (place, at) = scheduled
            .queue
            .iter()
            .enumerate()
            .find_map(|(place, work)| Some((place, self.slot_for(scheduled, work)?)))?;
        Some((at, self.jobs.get_mut(&job)?.queue.remove(place)?))
    }

    fn planned(&mut self, job: JobId, now: Duration) -> Option<(usize, Work)> {
        self.free_slot(self.jobs.get(&job)?, |_, _| true)?;
        loop {
            let work =
                self.jobs.get_mut(&job).filter(|scheduled| scheduled.queue.len() < MOST_QUEUED)?.next_work(now)?;
            match self.slot_for(self.jobs.get(&job)?, &work) {
                Some(at) => return Some((at, work)),
                None => self.jobs.get_mut(&job)?.queue.push_back(work),
            }
        }
    }

    /// Takes a lagging run from its worker, for one that has run the job before.
    ///
    /// It is moved rather than duplicated, since the first of two copies to end would seldom be the one that hangs.
    fn straggler(&mut self, job: JobId) -> Option<(usize, Work)> {
        let scheduled = self.jobs.get(&job)?;
        self.free_slot(scheduled, |_, _| true)?;
        let mut lagging = self.leases.iter().filter(|(_, lease)| lease.is_lagging && lease.job == job);
        let (attempt, at) = lagging.find_map(|(&attempt, lease)| {
            Some((attempt, self.free_slot(scheduled, |id, _| id != lease.worker && scheduled.has_run_on(id))?))
        })?;
        let (_, lease) = end_lease(&mut self.leases, &mut self.jobs, attempt)?;
        self.totals.moved_runs += 1;
        Some((at, Work { was_moved: true, ..lease.work }))
    }

    fn grant(&mut self, job: JobId, at: usize, work: Work, now: Duration) -> (T, Task) {
        let waiting = self.waiting.remove(at);
        self.last_attempt += 1;
        let (attempt, worker) = (self.last_attempt, waiting.slot.worker);
        let mut task = Task { attempt, job, run: work.run.clone(), first_slot: 0 };
        if let Some((member, scheduled)) = self.registry.get_mut(worker).zip(self.jobs.get_mut(&job)) {
            member.last_granted[waiting.slot.slot as usize] = attempt;
            task.first_slot = member.profile.first_slot;
            self.leases.insert(attempt, Lease::new(job, worker, work, scheduled.running > 0, now));
            (scheduled.running, scheduled.last_attempt) = (scheduled.running + 1, attempt);
        }
        (waiting.reply, task)
    }
}
