//! Lists a job's suite, and says what this machine can do with it.

use anyhow::anyhow;
use flakesift_core::{
    provocation::Provocation,
    run::Isolation,
    suite::{Abilities, TestIx},
};
use flakesift_proto::worker::{Listing, PresentInputs};

use super::Executor;
use crate::{
    error::TaskError,
    masking::mask_listing,
    runners::Changes,
    sandbox::SandboxRequest,
    transcript::{Termination, Transcript},
};

const MOST_LISTINGS: u32 = 4;

impl Executor {
    /// `changed_files` are those of the change that the job is about. No other run has the number `spare_run`.
    pub(crate) async fn list(&self, slot: u32, spare_run: u64, changed_files: &[String]) -> Result<Listing, TaskError> {
        let list = || self.until_current(|| self.list_once(slot, spare_run, changed_files));
        let mut listing = list().await?;
        // A module that loads only sometimes still has its tests judged.
        for _ in 1..MOST_LISTINGS {
            if listing.uncollected.is_empty() {
                break;
            }
            let again = list().await.ok().filter(|again| again.uncollected.len() < listing.uncollected.len());
            listing = again.unwrap_or(listing);
        }
        listing.source_digests = self.sandbox.sources.digests();
        mask_listing(&mut listing, &self.secrets);
        Ok(listing)
    }

    /// After the listing, which finds the code outside the project. `wanted` is what earlier jobs have read.
    pub(crate) async fn present_inputs(&self, wanted: Vec<String>) -> Result<PresentInputs, TaskError> {
        let can_trace = self.sandbox.can_trace();
        self.with_inputs(move |inputs, sources| inputs.present(sources, wanted, can_trace)).await
    }

    /// For runs that are made outside any job.
    pub async fn listing(&self) -> Result<Listing, TaskError> {
        self.list(0, u64::MAX, &[]).await
    }

    async fn list_once(&self, slot: u32, spare_run: u64, changed_files: &[String]) -> Result<Listing, TaskError> {
        let Isolation { overlay, private_network } = self.isolation();
        let sandbox_request = SandboxRequest {
            slot,
            run: 0,
            isolation: Isolation { overlay, private_network: false },
            loads_everything: true,
        };
        let mut transcript = Transcript::new(0);
        let (termination, wall) =
            self.execute(sandbox_request, None, None, None, &mut transcript).await.map_err(TaskError::Refusal)?;
        self.sandbox.sources.add_imports(&transcript.imports);
        let (hints, advice) = (std::mem::take(&mut transcript.hints), transcript.advice());
        let mut notes = [self.notes.clone(), std::mem::take(&mut transcript.notes), self.sandbox.notes()].concat();
        let name = self.runner.describe();
        let trial = self.sandbox.hooks_need_network(SandboxRequest { run: spare_run, ..sandbox_request }, wall);
        let needs_network = trial.await.map_err(TaskError::Fault)?;
        notes.extend(needs_network.then(|| {
            "Runs share this machine's network, because --before-run or --after-run fails without it.".into()
        }));
        let offered = self.conditions.offered().iter();
        let abilities = Abilities {
            overlay,
            private_network: private_network && !needs_network,
            forks: self.forks.is_some(),
            provocations: offered.filter(|&one| !(needs_network && one == Provocation::Offline)).collect(),
            inspects_files: true,
            runs_natively: true,
            ..self.runner.abilities()
        };
        let Some(listed) = transcript.into_suite(abilities) else {
            let Termination { description, output, .. } = termination;
            return Err(TaskError::Refusal(anyhow!(
                "the tests could not be listed: {name} {description}.\n{output}{advice}\n\
                 Check that the suite starts without flakesift, with the same arguments."
            )));
        };
        let (suite, mut uncollected) = listed.map_err(|error| TaskError::Refusal(error.into()))?;
        for module in &mut uncollected {
            self.as_in_work_tree(&mut module.message);
            module.message += &advice;
        }
        if suite.is_empty() && uncollected.is_empty() {
            return Err(TaskError::Refusal(anyhow!(
                "no tests were collected in {} by {name}. Give the project's folder, the path of its tests after \
                 `--`, or another --runner.",
                self.project.display()
            )));
        }
        let uncollected = uncollected.into_iter().map(Into::into).collect();
        let changes = Changes { project: &self.project, files: changed_files.iter().map(String::as_str).collect() };
        let is_changed =
            |&test: &TestIx| !changed_files.is_empty() && (self.naming.is_changed)(suite.id(test), &changes);
        let changed = suite.indices().filter(is_changed).map(|test| test.0).collect();
        Ok(Listing { uncollected, changed, notes, description: name, hints, ..Listing::default() }.with_suite(&suite))
    }
}
