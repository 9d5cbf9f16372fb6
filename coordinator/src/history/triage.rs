//! Sets the failures of a CI run's reports against their project's history.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    rc::Rc,
};

use flakesift_core::{
    history::{
        Entry, Fault, History, RunInfo, Source,
        timeline::{Revision, RevisionTime},
        triage::Case,
    },
    outcome::{Failure, Mode, Status},
};
use flakesift_proto::v1;
use flakesift_reports::Outcome;

use super::{Pager, Sink, files::Files, provenance};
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
}

#[derive(Default)]
struct ReportedRun {
    tests: BTreeMap<String, Tested>,
    keys: Vec<ReportKey>,
    unix_millis: Option<u64>,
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
            run.unix_millis = run.unix_millis.or(report.unix_millis);
            let wholes: Vec<_> =
                report.tests.iter().map(|test| test.part_of.map(|at| report.tests[at].id.clone())).collect();
            for (test, part_of) in report.tests.into_iter().zip(wholes) {
                attempts += test.attempts.len();
                failures += usize::from(test.attempts.iter().any(|attempt| attempt.outcome.is_failure()));
                let tested =
                    run.tests.entry(test.id).or_insert(Tested { file: test.file, part_of, outcomes: Vec::new() });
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
    let times: Vec<_> =
        [&*head].into_iter().chain(&base).map(|revision| RevisionTime { revision, unix_millis: now, batch }).collect();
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
        })
    };

    // With all their names, since a passing namesake may fit a runner's test better.
    let names = run.tests.iter().map(|(id, tested)| Name { id: "", reported: id, file: &tested.file });
    let numbers = reader.names.number(&names.collect::<Vec<_>>()).into_iter().zip(&run.tests);
    let quarantined = reader.names.known_as(&request.quarantined);
    let failed: BTreeMap<u32, _> =
        numbers.filter(|(_, (_, tested))| tested.outcomes.iter().any(Outcome::is_failure)).collect();
    let reruns: Vec<Source> = request.rerun_jobs.iter().filter_map(|job| job.parse().ok()).map(Source::Job).collect();
    let (new_tests, mut judged) = (HashSet::<String>::from_iter(request.new_tests), BTreeMap::new());
    reader.each(&failed.keys().copied().collect::<Vec<_>>(), None, |test, mut history: History| {
        let (reported, tested) = failed[&test];
        let own: Vec<Entry> =
            history.entries.extract_if(.., |entry| stored.contains_key(&entry.run_info.source)).collect();
        let run_info = run_info(own.first().map(|entry| entry.run_info.unix_millis).or(run.unix_millis).unwrap_or(now));
        let attempts: Vec<Entry> = tested.outcomes.iter().map(|outcome| entry(&run_info, outcome)).collect();
        let triage = Case {
            history: &history,
            attempts: &attempts,
            base,
            reruns: &reruns,
            is_new: new_tests.contains(&history.id),
        }
        .judge();
        let quarantined_as = quarantined.get(&test).map(|&id| id.to_owned()).unwrap_or_default();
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
    Pager::new(&mut |files| v1::TriageResponse { files, failures: Vec::new() }, send).send_all(files.described)?;
    Pager::new(&mut |failures| v1::TriageResponse { files: Vec::new(), failures }, send).send_all(failures)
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
