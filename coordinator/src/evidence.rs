//! What a job's report is made from, and how its planner is rebuilt from the store.

use std::time::Duration;

use flakesift_core::{
    plan::{Chronicler, Cut, Planner},
    policy::Policy,
    report::{JobState, Report, TestReport, with_commas},
    run::{Incident, RunSpec},
    select::Selection,
    suite::{MAX_TESTS, Suite, TestIx},
};
use flakesift_proto::{compress, decode_state, v1::JobSpec, worker::Listing};
use prost::bytes::Bytes;

use crate::{
    Error, invalid,
    replay::Replay,
    store::{Chronicle, JobId, Store, StoreError},
};

pub struct Evidence {
    pub id: JobId,
    pub spec: JobSpec,
    /// Compressed, and empty until the suite is listed.
    pub listing: Bytes,
    pub description: String,
    /// The job's wall time at its latest stored run.
    pub elapsed: Duration,
    policy: Policy,
    uncollected: Vec<Incident>,
    program: String,
}

/// The report that a job ended with, or what its runs show so far. `program` is how a shell calls flakesift.
pub fn report_of(store: &Store, id: JobId, program: &str) -> Result<Report, Error> {
    let state = decode_state(store.job(id)?.state).map_err(invalid)?;
    if let Some(summary) = store.summary(id)? {
        let mut report = summary.into_report(id.to_string(), state).map_err(invalid)?;
        let tests = store.results(id, 0..usize::MAX)?.into_iter().map(TryInto::try_into);
        report.tests = tests.collect::<Result<_, _>>().map_err(invalid)?;
        return Ok(report);
    }
    let (evidence, planner) = Evidence::load(store, id, store.spec(id)?, program)?;
    let cut = if state == JobState::Running { Cut::StillRunning } else { Cut::Interrupted };
    Ok(evidence.report(store, planner.as_ref(), &cut))
}

impl Evidence {
    /// There is no planner until the suite is listed.
    pub fn load(store: &Store, id: JobId, spec: JobSpec, program: &str) -> Result<(Self, Option<Planner>), Error> {
        let (policy, program) = (spec.stopping_policy().map_err(invalid)?, program.to_owned());
        let (listing, description, elapsed, uncollected) = Default::default();
        let mut evidence = Self { id, spec, listing, description, elapsed, policy, uncollected, program };
        let Some(listing) = store.listing(id)? else { return Ok((evidence, None)) };
        let mut planner = evidence.plan(listing, MAX_TESTS)?;
        store.each_run(id, |record| {
            evidence.elapsed = record.finished_at;
            planner.record(&record).map_err(invalid)
        })?;
        Ok((evidence, Some(planner)))
    }

    pub fn plan(&mut self, listing: Listing, most_tests: usize) -> Result<Planner, Error> {
        if listing.tests.len() > most_tests {
            let [tests, most] = [listing.tests.len(), most_tests].map(|count| with_commas(count as u64));
            return Err(invalid(format!(
                "the suite has {tests} tests, and the coordinator's limit is {most}. Select a part of it, or raise --max-tests"
            )));
        }
        self.uncollected =
            listing.uncollected.iter().cloned().map(TryInto::try_into).collect::<Result<_, _>>().map_err(invalid)?;
        let selection = Selection::from(self.spec.selection.clone().unwrap_or_default());
        let mut question = selection.apply(listing.suite().map_err(invalid)?).map_err(|error| {
            let unloaded = self
                .uncollected
                .iter()
                .map(|module| format!("\n{} could not be collected: {}", module.subject, module.message));
            invalid(format_args!("{error}{}", unloaded.collect::<String>()))
        })?;
        question.notes.extend(listing.notes.iter().cloned());
        self.description.clone_from(&listing.description);
        // Workers draw the same orders only if they know of the user's pins.
        self.listing = compress(&listing.with_suite(&question.suite)).map_err(invalid)?.into();
        Ok(Planner::new(question, self.policy.clone(), self.spec.seed))
    }

    pub fn report(&self, store: &Store, planner: Option<&Planner>, cut: &Cut) -> Report {
        let Some(planner) = planner else { return self.report_without_tests(None, cut) };
        planner.report(&self.id.to_string(), cut, &self.uncollected, &mut |test, run| {
            self.replay(store, planner.suite(), test, run)
        })
    }

    pub fn report_without_tests(&self, planner: Option<&Planner>, cut: &Cut) -> Report {
        let id = self.id.to_string();
        if let Some(planner) = planner {
            return planner.report_without_tests(&id, cut, &self.uncollected);
        }
        let mut report = Report::empty(id, cut.job_state(), Some(self.spec.seed), &self.policy);
        report.errors.extend(if let Cut::Error(error) = cut { Some(error.clone()) } else { None });
        report
    }

    /// Its runs must be stored first.
    pub fn chronicle<'a>(&self, store: &Store, planner: &'a Planner, report: &Report) -> Result<Chronicle<'a>, Error> {
        let mut chronicler = Chronicler::new(planner, store.job(self.id)?.create_unix_millis);
        store.each_run(self.id, |record| {
            chronicler.add(record);
            Ok::<_, StoreError>(())
        })?;
        let folder = self.spec.execution.as_ref().map_or("", |execution| &execution.project_dir);
        let provenance = crate::history::provenance(self.spec.provenance.clone(), folder)?;
        Ok(Chronicle { provenance, suite: planner.suite(), recording: chronicler.finish(&report.tests) })
    }

    /// What is known of a test while the job runs.
    pub fn test_report(&self, store: &Store, planner: &Planner, test: TestIx) -> TestReport {
        planner.test_report(test, &Cut::StillRunning, &mut |test, run| self.replay(store, planner.suite(), test, run))
    }

    /// Writes a replay file, and gives its command and its path. A client puts that of a snapshot in its project.
    fn replay(&self, store: &Store, suite: &Suite, test: TestIx, run: &RunSpec) -> (String, String) {
        let replay = Replay::of(&self.spec, suite, test, run);
        let snapshot = self.spec.execution.as_ref().and_then(|execution| execution.snapshot.as_ref());
        // The project may have a local job of the same number.
        let mark = snapshot.map(|snapshot| format!("-{:.8}", snapshot.sha256)).unwrap_or_default();
        let name = format!("{}-{}{mark}.json", self.id, test.0);
        let path = store.replay_folder().join(&name);
        if let Err(error) = replay.write(&path) {
            tracing::warn!(path = %path.display(), %error, "cannot write a replay file");
        }
        let (program, file) = match snapshot {
            Some(_) => ("flakesift", format!("{}/{name}", crate::replay::DOWNLOADS)),
            None => {
                (&*self.program, path.strip_prefix(&replay.project_dir).unwrap_or(&path).to_string_lossy().into_owned())
            }
        };
        (shlex::try_join([program, "replay", &file]).unwrap_or_default(), file)
    }
}
