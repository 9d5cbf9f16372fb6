//! Gathers what a job's modules read, and stores it for later jobs when the job ends.

use std::collections::{BTreeSet, HashMap, HashSet};

use flakesift_core::{
    carried::Coverage,
    outcome::Status,
    report::Report,
    run::{RunResult, RunSpec},
    suite::Suite,
};

use crate::store::{JobId, JobInputs, Store, StoreError};

/// The lists are long, so they stay out of the matrix. A job that is killed leaves its modules for the next to trace.
#[derive(Default)]
pub struct Traces {
    /// They are read from the store for the first trace.
    inputs: Option<JobInputs>,
    /// By module: the tests that failed while it was traced.
    failed: HashMap<String, Vec<String>>,
}

impl Traces {
    /// Takes the reads out of a result.
    pub fn take(
        &mut self,
        store: &Store,
        id: JobId,
        suite: &Suite,
        spec: &RunSpec,
        result: &mut RunResult,
    ) -> Result<(), StoreError> {
        let Some(reads) = result.reads.take() else { return Ok(()) };
        self.inputs = self.inputs.take().map_or_else(|| store.inputs(id), |known| Ok(Some(known)))?;
        let Some(JobInputs { inputs, seed, .. }) = &mut self.inputs else { return Ok(()) };
        let order = spec.order.tests(suite, *seed);
        let is_whole = result.reached as usize == order.len()
            && result.non_passes.iter().all(|non_pass| non_pass.status != Status::NotRun);
        let failures = result.non_passes.iter().filter(|non_pass| non_pass.status.is_failure());
        let ran = result.reordered.as_ref().unwrap_or(&order);
        let failed = failures.filter_map(|own| suite.tests().get(ran.get(own.position as usize)?.index()));
        let failed: Vec<String> = failed.map(|test| test.id.clone()).collect();
        let modules: BTreeSet<_> = order.iter().map(|&test| suite.module_name(suite.module_of(test))).collect();
        for module in modules.into_iter().filter(|_| is_whole) {
            inputs.set_reads(module, reads.iter().map(|(name, digest)| (&**name, *digest)));
            self.failed.insert(module.into(), failed.clone());
        }
        Ok(())
    }

    pub fn store(&mut self, store: &Store, id: JobId, report: &Report, coverage: Coverage) -> Result<(), StoreError> {
        let Some(mut own) = self.inputs.take().map_or_else(|| store.inputs(id), |known| Ok(Some(known)))? else {
            return Ok(());
        };
        // A test that failed only while it was traced has read less than it usually does.
        let failing: HashSet<&str> =
            report.tests.iter().filter(|test| test.has_failed()).map(|test| &*test.id).collect();
        for (module, _) in self.failed.drain().filter(|(_, tests)| tests.iter().any(|test| !failing.contains(&**test)))
        {
            own.inputs.modules.insert(module, None);
        }
        store.set_inputs(id, &JobInputs { coverage: Some(coverage), ..own })
    }
}
