//! How far a run has got, for whoever reports that while it goes on.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use flakesift_core::{cluster::Headway, outcome::Status};

#[derive(Clone, Default)]
pub struct Pulse(Arc<Mutex<(Headway, Option<Instant>)>>);

impl Pulse {
    pub(crate) fn test_began(&self) {
        self.lock().1 = Some(Instant::now());
    }

    pub(crate) fn test_ended(&self, status: Status) {
        let (headway, began) = &mut *self.lock();
        (headway.tests_ended, *began) = (headway.tests_ended + 1, None);
        headway.has_failure |= status.is_failure();
    }

    pub(crate) fn read(&self) -> Headway {
        let (headway, began) = *self.lock();
        Headway { in_test: began.map(|began| began.elapsed()).unwrap_or_default(), ..headway }
    }

    fn lock(&self) -> MutexGuard<'_, (Headway, Option<Instant>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
