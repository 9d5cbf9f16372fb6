//! Finds the test to charge with a hang or a crash, for a runner whose outcomes come only when its process ends.
//!
//! It runs shorter and shorter starts of the order, each in a new sandbox.

use std::{
    collections::HashSet,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;

use crate::{
    event::Event,
    transcript::{Phase, Termination, Transcript},
};

/// How often a test that survives alone must make the difference. Chance does that once in 1,000 at worst.
const REPEATS: usize = 5;

pub struct FinishedProcess {
    pub transcript: Transcript,
    pub termination: Termination,
    pub wall: Duration,
}

impl FinishedProcess {
    fn is_complete(&self) -> bool {
        matches!(self.transcript.phase(), Phase::Done { .. })
    }
}

#[derive(Default)]
struct Known {
    longest_run: Duration,
    /// Tests that have been charged before.
    fatal: HashSet<String>,
    /// Those of them that did it alone, and have not survived since.
    always_fatal: HashSet<String>,
}

#[derive(Default)]
pub struct LateReports(Mutex<Known>);

impl LateReports {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a whole process. One that was only slow is found out by the search, which raises this as it goes.
    pub fn timeout(&self, test_timeout: Duration) -> Duration {
        test_timeout.saturating_add(self.known().longest_run.saturating_mul(2))
    }

    /// Runs `tests`, by parts of them. If that dies, this gives a run as far as the test that is to blame, if one is.
    pub async fn settle<F: Future<Output = Result<FinishedProcess>>>(
        &self,
        tests: &[&str],
        run: impl Fn(Range<usize>) -> F,
    ) -> Result<FinishedProcess> {
        // Ending at a test that will hang saves waiting for it twice.
        let doomed = tests.iter().position(|&test| self.known().always_fatal.contains(test));
        let mut died = doomed.map_or(tests.len(), |at| at + 1);
        let mut first = run(0..died).await?;
        if let Some(at) = doomed.filter(|_| first.is_complete()) {
            self.known().always_fatal.remove(tests[at]);
            (died, first) = (tests.len(), run(0..tests.len()).await?);
        }
        if self.note(&first) {
            return Ok(first);
        }
        let known: Vec<usize> = (0..tests.len()).filter(|&at| self.known().fatal.contains(tests[at])).take(2).collect();
        let guesses = known.iter().copied().chain([first.transcript.reached()]);
        let guesses: Vec<usize> = guesses.flat_map(|at| [at, at + 1]).collect();

        let mut nothing = Transcript::new(tests.len());
        nothing.hear(Event::Ready, Duration::ZERO);
        let (mut survived, mut transcript, mut wall) = (0, nothing, Duration::ZERO);
        let mut termination = first.termination;
        while died - survived > 1 {
            let guess = guesses.iter().copied().find(|&length| survived < length && length < died);
            let length = guess.unwrap_or(survived.midpoint(died));
            let attempt = run(0..length).await?;
            if self.note(&attempt) {
                (survived, transcript, wall) = (length, attempt.transcript, attempt.wall);
            } else {
                (died, termination) = (length, attempt.termination);
            }
        }

        let is_known = known.contains(&survived);
        let dies_alone = survived == 0 || (!is_known && !self.note(&run(survived..died).await?));
        for _ in 0..if is_known || dies_alone { 0 } else { REPEATS } {
            let again = run(0..died).await?;
            if self.note(&again) || !self.note(&run(0..survived).await?) {
                // The run then ends outside any test, and the rest of its tests get another.
                transcript.hear(Event::Loading { extra_seconds: 0 }, wall);
                return Ok(FinishedProcess { transcript, termination, wall });
            }
        }
        let culprit = tests.get(survived).map(|&test| test.to_owned());
        self.known().always_fatal.extend(culprit.clone().filter(|_| dies_alone));
        self.known().fatal.extend(culprit);
        transcript.hear(Event::Start { test: Some(survived) }, wall);
        Ok(FinishedProcess { transcript, termination, wall })
    }

    /// Says whether the attempt was complete.
    fn note(&self, attempt: &FinishedProcess) -> bool {
        if attempt.is_complete() {
            let longest = &mut self.known().longest_run;
            *longest = attempt.wall.max(*longest);
        }
        attempt.is_complete()
    }
}
