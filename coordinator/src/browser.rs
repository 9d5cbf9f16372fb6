//! What becomes of a run's snapshots and traces before the run joins its job's matrix.
//!
//! Stable snapshots go to the history, and come back from there in a run that needs them. So the matrix stays small,
//! and is still all that the planner knows.

use std::{
    collections::{HashMap, HashSet},
    fs,
};

use flakesift_core::{
    browser::{MOST_FAILING, Snapshot, TestSnapshots},
    run::{RunResult, RunSpec, Variation},
    suite::{Suite, TestIx},
};

use crate::{
    error::Error,
    history::{provenance_of, standings},
    store::Store,
    stored_job::StoredJob,
};

/// Of a test's runs that pass under a variation, so many of each kind keep their pages.
const MOST_PASSING: usize = 3;

#[derive(Default)]
pub struct BrowserRecorder {
    has_recalled_flags: bool,
    recalled: HashSet<TestIx>,
    /// It counts the runs so far by test, variation and whether the test failed.
    counts: HashMap<(TestIx, Option<Variation>, bool), usize>,
}

fn has_failed(snapshots: &[Snapshot]) -> bool {
    snapshots.iter().any(|snapshot| snapshot.error.is_some())
}

impl BrowserRecorder {
    pub fn take(
        &mut self,
        store: &Store,
        job: &StoredJob,
        suite: &Suite,
        spec: &RunSpec,
        result: &mut RunResult,
    ) -> Result<(), Error> {
        let traces = std::mem::take(&mut result.traces);
        // A sweep's commits are not today's.
        let is_ordinary_job = job.spec.policy.as_ref().is_none_or(|policy| policy.repeats.is_none());
        result.snapshots.retain(|own| is_ordinary_job && own.test.index() < suite.len());
        if !suite.abilities().takes_snapshots {
            return Ok(());
        }
        let is_stable = |own: &&TestSnapshots| {
            !has_failed(&own.snapshots) && !matches!(spec.variation, Some(Variation::Repaired(_)))
        };
        let stable: Vec<_> =
            result.snapshots.iter().filter(is_stable).map(|own| (own.test.index(), own.snapshots.clone())).collect();
        self.trim(spec, result);
        let provenance = provenance_of(&job.spec)?;
        // This also joins the suite's ids with the names that imported reports have for them.
        if !stable.is_empty() || (is_ordinary_job && !self.has_recalled_flags) {
            store.keep_stable(&provenance, suite, stable)?;
        }
        if spec.variation.is_none() && is_ordinary_job {
            self.recall(store, &provenance.project, suite, result)?;
        }
        for (path, zip) in
            traces.into_iter().map(|(test, zip)| (job.trace_file(store, test), zip)).filter(|(path, _)| !path.exists())
        {
            if let Err(error) = fs::create_dir_all(store.replay_folder()).and_then(|()| fs::write(&path, zip)) {
                tracing::warn!(path = %path.display(), %error, "cannot write a trace");
            }
        }
        Ok(())
    }

    fn trim(&mut self, spec: &RunSpec, result: &mut RunResult) {
        result.snapshots.retain(|own| spec.variation.is_some() || has_failed(&own.snapshots));
        for TestSnapshots { test, snapshots, .. } in &mut result.snapshots {
            let count = self.counts.entry((*test, spec.variation.clone(), has_failed(snapshots))).or_default();
            *count += 1;
            if *count > if has_failed(snapshots) { MOST_FAILING } else { MOST_PASSING } {
                snapshots.iter_mut().for_each(|snapshot| snapshot.page = Default::default());
            }
        }
    }

    /// Adds the stable snapshots of tests that have just failed. The first run also gets all those of flagged tests.
    fn recall(&mut self, store: &Store, project: &str, suite: &Suite, result: &mut RunResult) -> Result<(), Error> {
        let mut wanted: Vec<(TestIx, bool)> = Vec::new();
        if !std::mem::replace(&mut self.has_recalled_flags, true) {
            let flagged: HashSet<String> = standings::flagged(store, project)?.into_iter().collect();
            wanted.extend(suite.indices().filter(|&test| flagged.contains(suite.id(test))).map(|test| (test, true)));
        }
        wanted.extend(result.snapshots.iter().map(|own| (own.test, false)));
        for (test, is_flagged) in wanted {
            if self.recalled.contains(&test) {
                continue;
            }
            let snapshot_history = store.snapshot_history(project, suite.id(test))?;
            let snapshots = if is_flagged {
                snapshot_history.0.into_iter().map(|(_, snapshot)| snapshot).collect()
            } else {
                snapshot_history.stable()
            };
            if !snapshots.is_empty() {
                self.recalled.insert(test);
                result.snapshots.push(TestSnapshots { test, is_recalled: true, snapshots });
            }
        }
        Ok(())
    }
}
