//! How far a run has got, for whoever reports that while it goes on.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use flakesift_core::{outcome::Status, worker::RunProgress};

#[derive(Clone, Default)]
pub struct SharedProgress(Arc<Mutex<(RunProgress, Option<Instant>)>>);

impl SharedProgress {
    pub(crate) fn test_began(&self) {
        self.lock().1 = Some(Instant::now());
    }

    pub(crate) fn test_ended(&self, status: Status) {
        let (progress, began) = &mut *self.lock();
        (progress.tests_ended, *began) = (progress.tests_ended + 1, None);
        progress.has_failure |= status.is_failure();
    }

    pub(crate) fn read(&self) -> RunProgress {
        let (progress, began) = *self.lock();
        RunProgress { in_test: began.map(|began| began.elapsed()).unwrap_or_default(), ..progress }
    }

    fn lock(&self) -> MutexGuard<'_, (RunProgress, Option<Instant>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
