//! Sets the failures of a CI run's reports against their project's history.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    rc::Rc,
};

use flakesift_core::{
    history::{
        Entry, Fault, History, RunInfo, Source,
        presence::Shortfall,
        timeline::{Revision, RevisionTime},
        triage::{Case, Turn},
    },
    outcome::{Failure, Mode, Status},
};
use flakesift_proto::v1;
use flakesift_reports::Outcome;

use super::{
    Pager, Sink,
    files::Files,
    provenance,
    shortfall::{self, Ran},
    standings::add_owners,
};
use crate::{
    error::{Error, invalid},
    store::{Name, ReportKey, Store, now_unix_millis},
};

const MOST_FAILURES: usize = 100_000;
const MOST_ATTEMPTS: usize = 10_000_000;

/// A test of the reports.
#[derive(Default)]
struct Tested {
    file: String,
    part_of: Option<String>,
    outcomes: Vec<Outcome>,
    /// Its first report, and its position there.
    place: (usize, usize),
}

#[derive(Default)]
struct ReportedRun {
    tests: BTreeMap<String, Tested>,
    keys: Vec<ReportKey>,
    unix_millis: Option<u64>,
    /// The last test that ran in some report has failed.
    ends_with_failure: bool,
    is_heard: bool,
}

impl ReportedRun {
    fn read(
        files: &mut Files<impl Iterator<Item = Result<v1::ReportChunk, Error>>>,
        provenance: &v1::Provenance,
    ) -> Result<Self, Error> {
        let (mut run, mut digests, mut attempts, mut failures) = (Self::default(), HashSet::new(), 0, 0);
        while let Some(report) = files.next_report()? {
            if !digests.insert(report.digest) {
                continue;
            }
            run.keys.push(ReportKey::of(&report, provenance));
            run.is_heard = report.is_heard;
            run.unix_millis = run.unix_millis.or(report.unix_millis);
            let wholes: Vec<_> =
                report.tests.iter().map(|test| test.part_of.map(|at| report.tests[at].id.clone())).collect();
            let mut outcomes = report.tests.iter().filter_map(|test| Some(&test.attempts.last()?.outcome));
            run.ends_with_failure |=
                outcomes.rfind(|outcome| **outcome != Outcome::Skipped).is_some_and(Outcome::is_failure);
            for (position, (test, part_of)) in report.tests.into_iter().zip(wholes).enumerate() {
                let place = (run.keys.len(), position);
                attempts += test.attempts.len();
                failures += usize::from(test.attempts.iter().any(|attempt| attempt.outcome.is_failure()));
                let tested = run.tests.entry(test.id).or_insert(Tested {
                    file: test.file,
                    part_of,
                    outcomes: Vec::new(),
                    place,
                });
                tested.outcomes.extend(test.attempts.into_iter().map(|attempt| attempt.outcome));
            }
            if attempts > MOST_ATTEMPTS || failures > MOST_FAILURES {
                return Err(invalid(format!(
                    "the reports have more than {MOST_ATTEMPTS} results or {MOST_FAILURES} failed tests. Give those of one run"
                )));
            }
        }
        Ok(run)
    }
}

pub fn triage(
    store: &Store,
    request: v1::TriageRequest,
    chunks: impl Iterator<Item = Result<v1::ReportChunk, Error>>,
    send: Sink<v1::TriageResponse>,
) -> Result<(), Error> {
    let (provenance, mut files) = (provenance(request.provenance, "")?, Files::new(chunks));
    let run = ReportedRun::read(&mut files, &provenance)?;
    let mut reader = store.history(&provenance.project)?;
    let mut stored = HashMap::new();
    for key in &run.keys {
        stored.extend(reader.source_of(key)?);
    }

    let (head, base) =
        (Rc::new(Revision::from(provenance.revision.unwrap_or_default())), request.base.map(Revision::from));
    let (now, batch) = (now_unix_millis(), stored.values().copied().min().unwrap_or(u64::MAX));
    // The run is the latest at its commit, whatever the clocks say.
    let revisions = [(&*head, u64::MAX)].into_iter().chain(base.iter().map(|base| (base, now)));
    let times: Vec<_> =
        revisions.map(|(revision, unix_millis)| RevisionTime { revision, unix_millis, batch }).collect();
    let ranks = reader.rank(&times);
    let (source, base) = (Source::Import { recording: 0, report: 0 }, ranks.get(1).copied());
    let run_info = |unix_millis| {
        Rc::new(RunInfo {
            revision: head.clone(),
            rank: ranks[0],
            source,
            unix_millis,
            worker: String::new(),
            mode: Mode::Original,
            is_outage: false,
        })
    };

    // With all their names, since a passing namesake may fit a runner's test better.
    let names = run.tests.iter().map(|(id, tested)| Name::of_result(id, &tested.file, run.is_heard));
    let numbered: Vec<_> = reader.names.number(&names.collect::<Vec<_>>()).into_iter().zip(&run.tests).collect();
    let entries: Vec<&str> = request.quarantined.iter().map(String::as_str).collect();
    let quarantined: HashMap<u32, usize> = reader.names.known_as(&entries).into_iter().collect();
    let failed: BTreeMap<u32, _> =
        numbered.iter().copied().filter(|(_, (_, tested))| tested.outcomes.iter().any(Outcome::is_failure)).collect();
    let ran = || numbered.iter().filter(|(_, (_, tested))| tested.outcomes.iter().any(|own| *own != Outcome::Skipped));
    let places: HashMap<&str, _> =
        ran().map(|(test, (_, tested))| (reader.names.get(*test).id, tested.place)).collect();
    let reruns: Vec<Source> = request.rerun_jobs.iter().filter_map(|job| job.parse().ok()).map(Source::Job).collect();
    let (new_tests, mut judged) = (HashSet::<String>::from_iter(request.new_tests), BTreeMap::new());
    reader.each(&failed.keys().copied().collect::<Vec<_>>(), None, |test, mut history: History| {
        let (reported, tested) = failed[&test];
        let own: Vec<Entry> =
            history.entries.extract_if(.., |entry| stored.contains_key(&entry.run_info.source)).collect();
        let run_info = run_info(own.first().map(|entry| entry.run_info.unix_millis).or(run.unix_millis).unwrap_or(now));
        let attempts: Vec<Entry> = tested.outcomes.iter().map(|outcome| entry(&run_info, outcome)).collect();
        let turn_of = &|id: &str| match places.get(id) {
            Some(&(report, _)) if report != tested.place.0 => Turn::Elsewhere,
            Some(&place) if place < tested.place => Turn::Before,
            _ => Turn::AfterOrNever,
        };
        let mut triage = Case {
            history: &history,
            attempts: &attempts,
            base,
            reruns: &reruns,
            is_new: new_tests.contains(&history.id),
            turn_of,
            criteria: reader.criteria(),
        }
        .judge();
        triage.iter_mut().try_for_each(|triage| add_owners(&reader, &mut triage.standing))?;
        let quarantined_as = quarantined.get(&test).map(|&at| entries[at].to_owned()).unwrap_or_default();
        judged.extend(triage.map(|triage| {
            (reported, v1::TriagedFailure { quarantined_as, ..v1::TriagedFailure::of(&history.id, triage) })
        }));
        Ok::<_, Error>(())
    })?;

    let mut failures: Vec<_> = judged
        .iter()
        .map(|(reported, own)| match run.tests[*reported].part_of.as_ref().and_then(|whole| judged.get(whole)) {
            Some(whole) => as_part_of(whole, own.clone()),
            None => own.clone(),
        })
        .collect();
    let order = [v1::Judgement::Regression, v1::Judgement::Unknown, v1::Judgement::KnownFlake];
    failures.sort_by_key(|failure| {
        (!failure.quarantined_as.is_empty(), order.iter().position(|&judgement| judgement == failure.judgement()))
    });
    // A pass on a retry stops nothing.
    let may_have_stopped = failed.values().any(|(_, tested)| tested.outcomes.last().is_some_and(Outcome::is_failure));
    let ran = (may_have_stopped && !request.partial).then(|| Ran {
        tests: ran().map(|(test, _)| *test).collect(),
        rank: ranks[0],
        is_one_report: run.keys.len() == 1,
        ends_with_failure: run.ends_with_failure,
        own_imports: stored.values().copied().collect(),
    });
    let lack = ran
        .map(|ran| shortfall::of(&reader, &ran))
        .transpose()?
        .filter(Shortfall::has_stopped_early)
        .unwrap_or_default();
    let first = |files| v1::TriageResponse {
        files,
        failures: Vec::new(),
        missing_tests: lack.missing,
        usual_tests: lack.usual,
    };
    Pager::new(&mut { first }, send).send_all(files.described)?;
    Pager::new(&mut |failures| v1::TriageResponse { failures, ..v1::TriageResponse::default() }, send)
        .send_all(failures)
}

fn entry(run_info: &Rc<RunInfo>, outcome: &Outcome) -> Entry {
    let (status, fault) = match outcome.clone() {
        Outcome::Passed => (Status::Passed, None),
        Outcome::Skipped => (Status::Skipped, None),
        Outcome::Failed { error_type, message } => (Status::Failed, Some(Fault::new(Failure { error_type, message }))),
    };
    Entry { run_info: run_info.clone(), status, fault, count: 1 }
}

/// A runner knows only the whole test, whose message has those of its subtests.
fn as_part_of(whole: &v1::TriagedFailure, part: v1::TriagedFailure) -> v1::TriagedFailure {
    let v1::TriagedFailure { id, r#type, message, signature, quarantined_as, .. } = part;
    let quarantined_as = if quarantined_as.is_empty() { whole.quarantined_as.clone() } else { quarantined_as };
    v1::TriagedFailure { id, quarantined_as, r#type, message, signature, part_of: whole.id.clone(), ..whole.clone() }
}
