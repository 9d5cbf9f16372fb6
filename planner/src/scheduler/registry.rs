//! The workers that have joined.

use std::{collections::BTreeMap, time::Duration};

use flakesift_core::worker::Profile;

const MOST_WORKERS: usize = 10_000;

/// One process. Its name may be another's too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u64);

#[derive(Clone, Debug)]
pub struct WorkerStatus {
    pub profile: Profile,
    pub stopping: bool,
    pub running: u32,
    pub runs: u64,
    pub silent_for: Duration,
}

pub(super) struct Member {
    pub profile: Profile,
    pub last_heard: Duration,
    pub stopping: bool,
    pub runs: u64,
    /// The latest attempt of each slot.
    pub last_granted: Vec<u64>,
}

impl Member {
    pub fn takes_work(&self) -> bool {
        !self.stopping && !self.profile.drained
    }

    pub fn status(&self, running: u32, now: Duration) -> WorkerStatus {
        let Self { stopping, runs, .. } = *self;
        WorkerStatus {
            profile: self.profile.clone(),
            stopping,
            running,
            runs,
            silent_for: now.saturating_sub(self.last_heard),
        }
    }
}

#[derive(Default)]
pub(super) struct WorkerRegistry(BTreeMap<WorkerId, Member>);

impl WorkerRegistry {
    pub fn join(&mut self, id: WorkerId, mut profile: Profile, now: Duration) -> bool {
        if !self.0.contains_key(&id) && self.0.len() < MOST_WORKERS {
            profile.slots = profile.slots.min(Profile::MOST_SLOTS);
            profile.first_slot = self.free_numbers(profile.first_slot, profile.slots);
            let last_granted = vec![0; profile.slots as usize];
            self.0.insert(id, Member { profile, last_heard: now, stopping: false, runs: 0, last_granted });
        }
        self.0.contains_key(&id)
    }

    /// The start of `count` slot numbers that no member has: `wanted`, or else the lowest.
    fn free_numbers(&self, wanted: u32, count: u32) -> u32 {
        let mut taken: Vec<(u32, u32)> = self
            .0
            .values()
            .map(|Member { profile, .. }| (profile.first_slot, profile.first_slot + profile.slots))
            .collect();
        taken.sort_unstable();
        let first_fit = |from: u32| {
            taken
                .iter()
                .fold(from, |first, &(start, end)| if first < end && start < first + count { end } else { first })
        };
        let is_free = wanted < MOST_WORKERS as u32 * Profile::MOST_SLOTS && first_fit(wanted) == wanted;
        if is_free { wanted } else { first_fit(0) }
    }

    pub fn drain(&mut self, name: &str, drained: bool) -> usize {
        self.iter_mut()
            .filter(|member| member.profile.name == name)
            .map(|member| member.profile.drained = drained)
            .count()
    }

    pub fn get(&self, id: WorkerId) -> Option<&Member> {
        self.0.get(&id)
    }

    pub fn get_mut(&mut self, id: WorkerId) -> Option<&mut Member> {
        self.0.get_mut(&id)
    }

    pub fn remove(&mut self, id: WorkerId) -> Option<Member> {
        self.0.remove(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &Member)> {
        self.0.iter().map(|(id, member)| (*id, member))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.0.values_mut()
    }
}
