//! What a job's report is made from, and how its planner is rebuilt from the store.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use flakesift_core::{
    features::{self, TestFeatures},
    policy::Policy,
    random::Seeds,
    report::{JobState, Overview, Report, TestReport, with_commas},
    run::Incident,
    select::{KnownOrder, Selection},
    suite::{MAX_TESTS, TestIx},
};
use flakesift_planner::{JobEnd, Planner, RecordingBuilder, ReplayCommand, scheduler::SlotShare};
use flakesift_proto::{
    compress, decode_state,
    v1::{self, JobSpec},
    worker::Listing,
};
use prost::bytes::Bytes;

use crate::replay::WithReplays;
use crate::{
    error::{Error, invalid},
    history::change,
    replay::Replay,
    store::{JobId, JobRecording, Store, StoreError},
};

/// The parts of a stored job that its planner does not have.
pub struct StoredJob {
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
    if let Some(report) = store.report(id)? {
        return Ok(report);
    }
    let state = decode_state(store.job(id)?.state).map_err(invalid)?;
    let (stored, planner) = StoredJob::load(store, id, store.spec(id)?, program)?;
    Ok(stored.report(store, planner.as_ref(), &end_of(state)).write_replays())
}

/// The overview that a job ended with, or that of its runs so far.
pub fn overview_of(store: &Store, id: JobId, program: &str) -> Result<Overview, Error> {
    Ok(Overview { origin: store.job(id)?.origin(), ..status_of(store, id, program)?.overview })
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
pub struct JobStatus {
    pub summary: v1::Summary,
    pub overview: Overview,
    /// For a job that has not ended, as if it had one slot.
    pub progress: Option<v1::Progress>,
}

pub fn status_of(store: &Store, id: JobId, program: &str) -> Result<JobStatus, Error> {
    if let Some(summary) = store.summary(id)? {
        let overview =
            store.overview(id)?.map_or_else(|| report_of(store, id, program).map(|all| Overview::of(&all)), Ok)?;
        return Ok(JobStatus { summary, overview, progress: None });
    }
    let reason = end_of(decode_state(store.job(id)?.state).map_err(invalid)?);
    let (stored, mut planner) = StoredJob::load(store, id, store.spec(id)?, program)?;
    Ok(JobStatus {
        summary: (&stored.report_without_tests(planner.as_ref(), &reason)).into(),
        overview: stored.overview(store, planner.as_ref(), &reason).write_replays(),
        progress: Some(stored.progress(planner.as_mut(), SlotShare::default())),
    })
}

/// Of a job that has no stored end.
fn end_of(state: JobState) -> JobEnd {
    if state == JobState::Running { JobEnd::StillRunning } else { JobEnd::Interrupted }
}

impl StoredJob {
    /// There is no planner until the suite is listed.
    pub fn load(store: &Store, id: JobId, spec: JobSpec, program: &str) -> Result<(Self, Option<Planner>), Error> {
        let (policy, program) = (spec.stopping_policy().map_err(invalid)?, program.to_owned());
        let (listing, description, elapsed, uncollected, changed) = Default::default();
        let mut stored = Self { id, spec, listing, description, elapsed, policy, uncollected, changed, program };
        let Some(listing) = store.listing(id)? else { return Ok((stored, None)) };
        let mut planner = stored.plan(listing, MAX_TESTS)?;
        store.each_run(id, |record| {
            stored.elapsed = record.finished_at;
            planner.record(&record).map_err(invalid)
        })?;
        Ok((stored, Some(planner)))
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
        let mut selected = selection.apply(listing.suite().map_err(invalid)?).map_err(|error| {
            let unloaded = self
                .uncollected
                .iter()
                .map(|module| format!("\n{} could not be collected: {}", module.subject, module.message));
            invalid(format_args!("{error}{}", unloaded.collect::<String>()))
        })?;
        if self.spec.change.is_some() {
            let among = |tests: &[u32]| -> Vec<TestIx> {
                selected.suite.indices().filter(|test| tests.binary_search(&test.0).is_ok()).collect()
            };
            let (edited, affected) = (among(&listing.changed), among(&listing.affected));
            self.changed = edited.iter().chain(&affected).map(|&test| selected.suite.id(test).to_owned()).collect();
            selected.known_flakes = among(&listing.known_flakes);
            selected.narrow_to(&edited, &affected);
        }
        selected.carried = listing.carried.clone().unwrap_or_default().into();
        for known in &listing.known_orders {
            let [before, beside] =
                [&known.before, &known.beside].map(|all| Vec::from_iter(all.iter().copied().map(TestIx)));
            let (test, replays, is_heard) = (TestIx(known.test), known.replays, known.is_heard);
            let seeds = known.seeds.first_chunk().map(|&[hash, generator]| Seeds { hash, generator });
            selected.known_orders.push(KnownOrder { test, before, replays, is_heard, seeds });
            let is_given = selected.overlaps.iter().any(|(failed, _)| *failed == test);
            selected.overlaps.extend((!beside.is_empty() && !is_given).then_some((test, beside)));
        }
        for known in &listing.known_failures {
            selected
                .known_failures
                .insert(TestIx(known.test), known.failures.iter().cloned().map(Into::into).collect());
        }
        selected.notes.extend(listing.notes.iter().cloned());
        self.description.clone_from(&listing.description);
        // Workers draw the same orders only if they know of the user's pins.
        self.listing = compress(&listing.with_suite(&selected.suite)).map_err(invalid)?.into();
        Ok(Planner::new(selected, self.policy.clone(), self.spec.seed))
    }

    pub fn report(&self, store: &Store, planner: Option<&Planner>, reason: &JobEnd) -> WithReplays<Report> {
        let Some(planner) = planner else {
            return WithReplays { value: self.report_without_tests(None, reason), replays: Vec::new() };
        };
        let id = self.id.to_string();
        let mut report = self
            .with_replays(store, planner, |replay| planner.verdicts().report(&id, reason, &self.uncollected, replay));
        let is_traced = planner.suite().abilities().takes_snapshots;
        for (test, own) in planner
            .verdicts()
            .judged()
            .into_iter()
            .zip(&mut report.value.tests)
            .filter(|(_, own)| is_traced && own.has_failed())
        {
            own.trace =
                Some(self.trace_file(store, test)).filter(|file| file.exists()).map(|file| self.for_user(&file));
        }
        report
    }

    pub fn report_without_tests(&self, planner: Option<&Planner>, reason: &JobEnd) -> Report {
        let id = self.id.to_string();
        if let Some(planner) = planner {
            return planner.verdicts().report_without_tests(&id, reason, &self.uncollected);
        }
        let mut report = Report::empty(id, reason.job_state(), Some(self.spec.seed), &self.policy);
        report.errors.extend(if let JobEnd::Error(error) = reason { Some(error.clone()) } else { None });
        report
    }

    pub fn progress(
        &self,
        planner: Option<&mut Planner>,
        SlotShare { slots, running, queued }: SlotShare,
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

    pub fn overview(&self, store: &Store, planner: Option<&Planner>, reason: &JobEnd) -> WithReplays<Overview> {
        let Some(planner) = planner else { return WithReplays { value: Overview::default(), replays: Vec::new() } };
        self.with_replays(store, planner, |replay| planner.verdicts().overview(reason, &self.uncollected, replay))
    }

    /// Marks the findings that the job's change is not to answer for.
    pub fn excuse(&self, store: &Store, report: &mut Report) -> Result<(), Error> {
        change::excuse(store, &self.spec, &self.changed, &mut report.tests)?;
        change::excuse(store, &self.spec, &self.changed, &mut report.suite_failures)
    }

    pub fn add_owners(&self, report: &mut Report) {
        let Some(given) = self.spec.provenance.as_ref().and_then(|own| own.code_owners.as_ref()) else { return };
        let owners = std::cell::LazyCell::new(|| crate::store::Owners::from(given.clone()));
        let entries = report.tests.iter_mut().chain(&mut report.suite_failures);
        entries.filter(|test| test.is_finding()).for_each(|test| owners.add_to(test));
    }

    /// Its runs must be stored first.
    pub fn job_recording<'a>(
        &self,
        store: &Store,
        planner: &'a Planner,
        report: &Report,
    ) -> Result<JobRecording<'a>, Error> {
        let mut recording_builder =
            RecordingBuilder::new(planner.verdicts(), report, store.job(self.id)?.create_unix_millis);
        store.each_run(self.id, |record| {
            recording_builder.add(record);
            Ok::<_, StoreError>(())
        })?;
        let provenance = crate::history::provenance_of(&self.spec)?;
        Ok(JobRecording { provenance, suite: planner.suite(), recording: recording_builder.finish() })
    }

    /// What is known of a test while the job runs.
    pub fn test_report(&self, store: &Store, planner: &Planner, test: TestIx) -> WithReplays<TestReport> {
        self.with_replays(store, planner, |replay| planner.verdicts().test_report(test, &JobEnd::StillRunning, replay))
    }

    fn with_replays<T>(
        &self,
        store: &Store,
        planner: &Planner,
        build: impl FnOnce(ReplayCommand) -> T,
    ) -> WithReplays<T> {
        let (program, mut replays) = (if self.snapshot().is_some() { "flakesift" } else { &self.program }, Vec::new());
        let value = build(&mut |test, run| {
            let condition = run.provocation().map(|provocation| format!("-{}", provocation.name())).unwrap_or_default();
            let path = self.file(store, test, if run.arrangement().is_some() { "-race" } else { &condition }, "json");
            let file = self.for_user(&path);
            replays.push((path, Replay::of(&self.spec, planner.suite(), test, run)));
            (shlex::try_join([program, "replay", &file]).unwrap_or_default(), file)
        });
        WithReplays { value, replays }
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
