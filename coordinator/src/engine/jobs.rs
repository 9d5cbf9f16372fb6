//! How jobs enter the engine and leave it.

use std::ops::Range;

use flakesift_core::{
    policy::Limits,
    report::{JobState, Overview, Report},
};
use flakesift_planner::{JobEnd, Planner, scheduler::Ended};
use flakesift_proto::{
    v1::{self, JobSpec},
    worker::Listing,
};

use super::Engine;
use crate::{
    config::Workers,
    error::{Error, invalid},
    history::{carrying, change, known_failures, known_orders, provenance_of},
    job::Job,
    secrets::{self, SecretValues},
    store::{Claim, JobId},
    stored_job::StoredJob,
};

const MOST_UNSTORED: usize = 8;

/// The stored spec may have its project's `auto_heal`, which can have changed since, and its digests have other salts.
fn is_repeat(asked: &JobSpec, values: SecretValues, mut stored: JobSpec) -> bool {
    secrets::take_from(&mut stored);
    let has_same_secrets = secrets::select_for(&stored, values.clone()).is_ok_and(|needed| needed == values);
    if let Some((stored, asked)) = stored.execution.as_mut().zip(asked.execution.as_ref()) {
        stored.secret_digests.clone_from(&asked.secret_digests);
    }
    let (asked_policy, mut policy) =
        (asked.policy.clone().unwrap_or_default(), stored.policy.clone().unwrap_or_default());
    policy.heal = asked_policy.heal.and(policy.heal);
    let JobSpec { seed, provenance, policy: own, .. } = asked.clone();
    has_same_secrets && policy == asked_policy && JobSpec { seed, provenance, policy: own, ..stored } == *asked
}

impl Engine {
    pub fn submit(&mut self, mut spec: JobSpec, idempotency_key: &str) -> Result<v1::Job, Error> {
        let (name, values) = (provenance_of(&spec)?.project, secrets::take_from(&mut spec));
        if let Some(id) = self.store.job_with_key(idempotency_key)? {
            let is_same = is_repeat(&spec, values, self.store.spec(id)?);
            return if is_same { Ok(self.store.job(id)?) } else { Err(Error::KeyTaken(id)) };
        }
        if self.store.projects()?.iter().any(|project| project.name == name && !project.auto_heal) {
            spec.policy.get_or_insert_default().heal.get_or_insert(false);
        }
        self.check_room()?;
        let (id, claim) = self.store.create_job(&spec, &name, idempotency_key)?;
        self.admit(self.load(id, spec)?, values, claim)
    }

    /// `limits` replace the job's own, and a job that a limit ended keeps none of those.
    ///
    /// A job that cannot go on stays as it was.
    pub fn resume(&mut self, id: JobId, limits: Limits, offered: SecretValues) -> Result<v1::Job, Error> {
        if let Some(running) = self.jobs.get(&id) {
            return Ok(running.describe());
        }
        self.check_room()?;
        let mut spec = self.store.spec(id)?;
        let claim = self.store.claim(id)?;
        let values = self.secrets_for(id, &mut spec, offered)?;
        let mut policy = spec.stopping_policy().map_err(invalid)?;
        let kept =
            if self.store.job(id)?.state() == v1::JobState::Finished { Limits::default() } else { policy.limits };
        policy.limits = Limits { max_runs: limits.max_runs.or(kept.max_runs), budget: limits.budget.or(kept.budget) };
        policy.check().map_err(invalid)?;
        spec.policy = Some((&policy).into());
        let loaded = self.load(id, spec)?;
        self.store.reopen_job(id, &loaded.0.spec)?;
        self.admit(loaded, values, claim)
    }

    /// Goes on with the jobs that an earlier coordinator was running.
    pub(super) fn recover(&mut self) {
        let unended =
            self.store.unended_snapshot_jobs().inspect_err(|error| tracing::error!(%error, "cannot read the jobs"));
        for (id, mut spec) in unended.unwrap_or_default() {
            let recovered = self.store.claim(id).map_err(Error::from).and_then(|claim| {
                let values = self.secrets_for(id, &mut spec, SecretValues::new())?;
                self.admit(self.load(id, spec)?, values, claim)
            });
            if let Err(error) = recovered {
                tracing::error!(job = %id, %error, "cannot go on with a job");
            }
        }
    }

    /// The store still has the secrets of a coordinator's job that has not ended.
    fn secrets_for(&self, id: JobId, spec: &mut JobSpec, mut offered: SecretValues) -> Result<SecretValues, Error> {
        offered.extend(self.store.secrets(id)?.into_iter().chain(secrets::take_from(spec)));
        secrets::select_for(spec, offered).map_err(invalid)
    }

    fn check_room(&self) -> Result<(), Error> {
        if self.jobs.len() < self.config.most_jobs { Ok(()) } else { Err(Error::TooManyJobs(self.jobs.len())) }
    }

    fn load(&self, id: JobId, spec: JobSpec) -> Result<(StoredJob, Option<Planner>), Error> {
        StoredJob::load(&self.store, id, spec, self.config.program())
    }

    fn admit(
        &mut self,
        (stored, planner): (StoredJob, Option<Planner>),
        values: SecretValues,
        claim: Claim,
    ) -> Result<v1::Job, Error> {
        let id = stored.id;
        // A coordinator goes on with its jobs after a restart, with nobody there to give the values again.
        if matches!(self.config.workers, Workers::Remote) {
            self.store.keep_secrets(id, &values)?;
        }
        let described = self.store.job(id)?;
        tracing::info!(job = %id, project = described.project_dir, "a job is running");
        self.unstored.retain(|(job, _)| job.id != described.id);
        self.scheduler.admit(id, stored.spec.require.clone(), planner, stored.elapsed);
        self.jobs.insert(id, Job::new(stored, values, described.clone(), claim));
        Ok(described)
    }

    pub(super) fn take_listing(&mut self, id: JobId, mut listing: Listing) {
        let Some(Job { stored, .. }) = self.jobs.get_mut(&id) else { return };
        let planned = change::add_new_tests(&self.store, &stored.spec, &mut listing).and_then(|()| {
            let inputs = listing.inputs.take();
            listing.affected = change::affected(&self.store, &stored.spec, &listing, inputs.as_ref())?;
            listing.known_flakes = change::known_flakes(&self.store, &stored.spec, &listing)?;
            if let Some(inputs) = inputs.filter(|_| carrying::keeps_inputs(&stored.spec)) {
                carrying::begin(&self.store, id, &stored.spec, &mut listing, &inputs)?;
            }
            listing.known_orders = known_orders::of(&self.store, &stored.spec, &listing)?;
            listing.known_failures = known_failures::of(&self.store, &stored.spec, &listing)?;
            let planner = stored.plan(listing, self.config.most_tests)?;
            self.store.set_listing(id, &stored.listing)?;
            Ok(planner)
        });
        match planned {
            Ok(planner) => self.scheduler.plan(id, planner),
            Err(error) => self.scheduler.end_job(id, JobEnd::Error(error.to_string())),
        }
    }

    pub fn cancel(&mut self, id: JobId) {
        self.scheduler.end_job(id, JobEnd::Interrupted);
        self.end_jobs();
    }

    pub(super) fn end_jobs(&mut self) {
        for Ended { job: id, reason, mut planner, notes } in self.scheduler.take_ended(self.now()) {
            self.commit();
            let Some(mut job) = self.jobs.remove(&id) else { continue };
            let slots = job.describe().progress.map_or(0, |progress| progress.slots);
            job.publish(
                &self.store,
                planner.as_mut(),
                flakesift_planner::scheduler::SlotShare { slots, ..Default::default() },
            );
            let reason = job.store_failure.take().map_or(reason, JobEnd::Error);
            let mut report = job.stored.report(&self.store, planner.as_ref(), &reason).write_replays();
            report.notes.extend(notes);
            job.stored.add_owners(&mut report);
            // A resumption that fails before its first run has nothing to add to the report that the job had.
            let has_nothing_new = report.state == JobState::Failed && !job.has_run;
            let has_earlier_end = has_nothing_new && self.store.restore_end(id).unwrap_or(false);
            let mut store = || {
                let job_recording =
                    planner.as_ref().map(|planner| job.stored.job_recording(&self.store, planner, &report));
                let job_recording = job_recording.transpose()?;
                if let Some(planner) = planner.as_ref().filter(|_| carrying::keeps_inputs(&job.stored.spec)) {
                    job.traces.store(&self.store, id, &report, planner.verdicts().coverage(&report, &reason))?;
                }
                job.stored.excuse(&self.store, &mut report)?;
                let overview = job
                    .stored
                    .overview(&self.store, planner.as_ref(), &reason)
                    .write_replays()
                    .with_excuses_of(&report);
                Ok::<_, Error>(self.store.end_job(id, &report, overview, job_recording)?)
            };
            let stored = if has_earlier_end { Ok(()) } else { store() };
            drop(planner);
            if let Err(error) = &stored {
                self.store_failures += 1;
                report.errors.extend((report.state != JobState::Failed).then(|| error.to_string()));
                report.state = JobState::Failed;
            }
            tracing::info!(job = %id, state = ?report.state, runs = report.cost.runs, errors = ?report.errors, "a job has ended");
            let described = job.end(&report);
            if stored.is_err() || has_earlier_end {
                self.unstored.truncate(MOST_UNSTORED - 1);
                self.unstored.push_front((described, report));
            }
        }
    }

    fn unstored(&self, id: JobId) -> Option<&(v1::Job, Report)> {
        self.unstored.iter().find(|(job, _)| job.id == id.to_string())
    }

    /// For a job of which the engine knows more than the store does.
    pub fn describe(&self, id: JobId) -> Option<v1::Job> {
        self.jobs.get(&id).map(Job::describe).or_else(|| Some(self.unstored(id)?.0.clone()))
    }

    /// For the same jobs as [`Self::describe`].
    pub fn summary(&mut self, id: JobId) -> Option<v1::Summary> {
        let Some(job) = self.jobs.get(&id) else { return Some((&self.unstored(id)?.1).into()) };
        Some((&job.stored.report_without_tests(self.scheduler.planner(id).as_deref(), &JobEnd::StillRunning)).into())
    }

    /// For the same jobs as [`Self::describe`].
    pub fn overview(&mut self, id: JobId) -> Option<Overview> {
        let Some(job) = self.jobs.get(&id) else { return Some(Overview::of(&self.unstored(id)?.1)) };
        Some(
            job.stored
                .overview(&self.store, self.scheduler.planner(id).as_deref(), &JobEnd::StillRunning)
                .write_replays(),
        )
    }

    /// For the same jobs as [`Self::describe`].
    pub fn results(&mut self, id: JobId, wanted: Range<usize>) -> Option<Vec<v1::TestResult>> {
        let Some(job) = self.jobs.get(&id) else {
            return Some(
                self.unstored(id)?
                    .1
                    .tests
                    .iter()
                    .skip(wanted.start)
                    .take(wanted.len())
                    .cloned()
                    .map(Into::into)
                    .collect(),
            );
        };
        let Some(planner) = self.scheduler.planner(id) else { return Some(Vec::new()) };
        let tests = planner.verdicts().judged().into_iter().skip(wanted.start).take(wanted.len());
        Some(tests.map(|test| job.stored.test_report(&self.store, planner, test).write_replays().into()).collect())
    }
}
