//! What a job's report is made from, and how its planner is rebuilt from the store.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use flakesift_core::{
    cluster::Allotment,
    features::{self, TestFeatures},
    plan::{Chronicler, Cut, Planner},
    policy::Policy,
    report::{JobState, Overview, Report, TestReport, with_commas},
    run::{Incident, RunSpec},
    select::Selection,
    suite::{MAX_TESTS, Suite, TestIx},
};
use flakesift_proto::{
    compress, decode_state,
    v1::{self, JobSpec},
    worker::Listing,
};
use prost::bytes::Bytes;

use crate::{
    Error,
    history::change,
    invalid,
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
    /// The ids of the tests of its change.
    changed: HashSet<String>,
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
    Ok(evidence.report(store, planner.as_ref(), &cut_of(state)))
}

/// The overview that a job ended with, or that of its runs so far.
pub fn overview_of(store: &Store, id: JobId, program: &str) -> Result<Overview, Error> {
    Ok(glance_at(store, id, program)?.overview)
}

pub fn features_of(store: &Store, id: JobId) -> Result<Vec<TestFeatures>, Error> {
    let spec = store.spec(id)?;
    if !spec.only_measures() {
        return Err(invalid(format!("job {id} judges tests, and measures no features. Submit one with `measuring`")));
    }
    let Some(listing) = store.listing(id)? else { return Ok(Vec::new()) };
    let (suite, mut runs) = (listing.suite().map_err(invalid)?, Vec::new());
    let suite = Selection::from(spec.selection.unwrap_or_default()).apply(suite).map_err(invalid)?.suite;
    store.each_run(id, |run| run.check(&suite, spec.seed).map(|()| runs.push(run)).map_err(invalid))?;
    Ok(features::of_runs(&suite, spec.seed, &runs))
}

/// All of a job but the results of its tests.
pub struct Glance {
    pub summary: v1::Summary,
    pub overview: Overview,
    /// For a job that has not ended, as if it had one slot.
    pub progress: Option<v1::Progress>,
}

pub fn glance_at(store: &Store, id: JobId, program: &str) -> Result<Glance, Error> {
    if let Some(summary) = store.summary(id)? {
        let overview =
            store.overview(id)?.map_or_else(|| report_of(store, id, program).map(|all| Overview::of(&all)), Ok)?;
        return Ok(Glance { summary, overview, progress: None });
    }
    let cut = cut_of(decode_state(store.job(id)?.state).map_err(invalid)?);
    let (evidence, mut planner) = Evidence::load(store, id, store.spec(id)?, program)?;
    Ok(Glance {
        summary: (&evidence.report_without_tests(planner.as_ref(), &cut)).into(),
        overview: evidence.overview(store, planner.as_ref(), &cut),
        progress: Some(evidence.progress(planner.as_mut(), Allotment::default())),
    })
}

/// Of a job that has no stored end.
fn cut_of(state: JobState) -> Cut {
    if state == JobState::Running { Cut::StillRunning } else { Cut::Interrupted }
}

impl Evidence {
    /// There is no planner until the suite is listed.
    pub fn load(store: &Store, id: JobId, spec: JobSpec, program: &str) -> Result<(Self, Option<Planner>), Error> {
        let (policy, program) = (spec.stopping_policy().map_err(invalid)?, program.to_owned());
        let (listing, description, elapsed, uncollected, changed) = Default::default();
        let mut evidence = Self { id, spec, listing, description, elapsed, policy, uncollected, changed, program };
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
        if self.spec.change.is_some() {
            let is_changed = |test: &TestIx| listing.changed.binary_search(&test.0).is_ok();
            let changed: Vec<TestIx> = question.suite.indices().filter(is_changed).collect();
            self.changed = changed.iter().map(|&test| question.suite.id(test).to_owned()).collect();
            question.narrow_to(&changed);
        }
        question.notes.extend(listing.notes.iter().cloned());
        self.description.clone_from(&listing.description);
        // Workers draw the same orders only if they know of the user's pins.
        self.listing = compress(&listing.with_suite(&question.suite)).map_err(invalid)?.into();
        Ok(Planner::new(question, self.policy.clone(), self.spec.seed))
    }

    pub fn report(&self, store: &Store, planner: Option<&Planner>, cut: &Cut) -> Report {
        let Some(planner) = planner else { return self.report_without_tests(None, cut) };
        let replay = &mut |test, run: &_| self.replay(store, planner.suite(), test, run);
        let mut report = planner.report(&self.id.to_string(), cut, &self.uncollected, replay);
        let is_traced = planner.suite().abilities().takes_snapshots;
        for (test, own) in
            planner.judged().into_iter().zip(&mut report.tests).filter(|(_, own)| is_traced && own.has_failed())
        {
            own.trace =
                Some(self.trace_file(store, test)).filter(|file| file.exists()).map(|file| self.for_user(&file));
        }
        report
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

    pub fn progress(
        &self,
        planner: Option<&mut Planner>,
        Allotment { slots, running, queued }: Allotment,
    ) -> v1::Progress {
        let planned = planner.map(Planner::progress).unwrap_or_default();
        let useful_slots = if planned.serial { 1 } else { slots.max(1) };
        v1::Progress {
            description: self.description.clone(),
            slots,
            tests: planned.targets,
            runs: planned.runs,
            runs_going: running,
            runs_waiting: planned.runs_waiting.saturating_add(queued),
            rounds: planned.rounds,
            rounds_left: planned.rounds_left,
            isolated_left: planned.isolated_left,
            investigating: planned.investigating,
            concluded: planned.concluded,
            seconds_left: planned.seconds_left.map(|seconds| seconds / f64::from(useful_slots)),
        }
    }

    pub fn overview(&self, store: &Store, planner: Option<&Planner>, cut: &Cut) -> Overview {
        let Some(planner) = planner else { return Overview::default() };
        planner.overview(cut, &mut |test, run| self.replay(store, planner.suite(), test, run))
    }

    /// Marks the findings that the job's change is not to answer for.
    pub fn excuse(&self, store: &Store, report: &mut Report) -> Result<(), Error> {
        change::excuse(store, &self.spec, &self.changed, &mut report.tests)
    }

    /// Its runs must be stored first.
    pub fn chronicle<'a>(&self, store: &Store, planner: &'a Planner, report: &Report) -> Result<Chronicle<'a>, Error> {
        let mut chronicler = Chronicler::new(planner, store.job(self.id)?.create_unix_millis);
        store.each_run(self.id, |record| {
            chronicler.add(record);
            Ok::<_, StoreError>(())
        })?;
        let provenance = crate::history::provenance_of(&self.spec)?;
        Ok(Chronicle { provenance, suite: planner.suite(), recording: chronicler.finish(&report.tests) })
    }

    /// What is known of a test while the job runs.
    pub fn test_report(&self, store: &Store, planner: &Planner, test: TestIx) -> TestReport {
        planner.test_report(test, &Cut::StillRunning, &mut |test, run| self.replay(store, planner.suite(), test, run))
    }

    /// Writes a replay file, and gives its command and its path.
    fn replay(&self, store: &Store, suite: &Suite, test: TestIx, run: &RunSpec) -> (String, String) {
        let condition = run.provocation().map(|provocation| format!("-{}", provocation.name())).unwrap_or_default();
        let path = self.file(store, test, &condition, "json");
        if let Err(error) = Replay::of(&self.spec, suite, test, run).write(&path) {
            tracing::warn!(path = %path.display(), %error, "cannot write a replay file");
        }
        let (program, file) =
            (if self.snapshot().is_some() { "flakesift" } else { &self.program }, self.for_user(&path));
        (shlex::try_join([program, "replay", &file]).unwrap_or_default(), file)
    }

    pub fn trace_file(&self, store: &Store, test: TestIx) -> PathBuf {
        self.file(store, test, "-trace", "zip")
    }

    fn snapshot(&self) -> Option<&v1::Digest> {
        self.spec.execution.as_ref()?.snapshot.as_ref()
    }

    fn file(&self, store: &Store, test: TestIx, kind: &str, ending: &str) -> PathBuf {
        // The project may have a local job of the same number.
        let mark = self.snapshot().map(|snapshot| format!("-{:.8}", snapshot.sha256)).unwrap_or_default();
        store.replay_folder().join(format!("{}-{}{kind}{mark}.{ending}", self.id, test.0))
    }

    /// From the project's folder. A client puts the files of a job on a snapshot there.
    fn for_user(&self, file: &Path) -> String {
        let project = self.spec.execution.as_ref().map_or("", |execution| &execution.project_dir);
        match self.snapshot() {
            Some(_) => format!("{}/{}", crate::replay::DOWNLOADS, file.file_name().unwrap_or_default().display()),
            None => file.strip_prefix(project).unwrap_or(file).to_string_lossy().into_owned(),
        }
    }
}
