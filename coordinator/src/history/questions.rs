//! The questions that only read.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use flakesift_core::{
    history::{
        History, Level,
        bisect::{BisectStep, Bisection, CERTAINTY, CommitResult},
        sample::{MOST_HISTORIES, SampleRequest, Sampler},
        sweep::{RunsByCommit, Totals},
    },
    outcome::Tally,
    select::matching,
};
use flakesift_proto::{decode_level, v1};

use super::{Pager, Sink, criteria, existing, scoped, standings::details};
use crate::{
    error::{Error, invalid},
    store::{Reader, Store},
};

const MOST_MATCHES: usize = 10;
const MOST_BISECTED: usize = 100_000;
const LEAST_PROBABILITY: f64 = 1e-4;

fn too_many(reader: &Reader, pattern: &str, found: &[u32]) -> Error {
    invalid(flakesift_core::select::too_many(pattern, found.len(), reader.names.get(found[0]).shown()))
}

pub fn history(
    store: &Store,
    request: &v1::GetHistoryRequest,
    send: Sink<v1::GetHistoryResponse>,
) -> Result<(), Error> {
    let mut reader = scoped(store, &request.scope, &request.test)?;
    let mut found = reader.names.exactly(&request.test);
    if found.is_empty() {
        reader = existing(store, &request.scope)?;
        found = reader.names.find(&request.test);
    }
    let (criteria, project) = criteria(&reader, request.criteria)?;
    match found.len() {
        0 => Err(Error::NotFound(format!(
            "no test in the history matches {:.200?}. Try a part of its name",
            request.test
        ))),
        1..=MOST_MATCHES => reader.each(&found, None, |number, history| {
            let test = Some(details(&reader, number, history, criteria, request.latest_commits)?.record);
            send(v1::GetHistoryResponse { project: project.clone(), test })
        }),
        _ => Err(too_many(&reader, &request.test, &found)),
    }
}

pub fn compare(
    store: &Store,
    request: &v1::CompareCommitsRequest,
    send: Sink<v1::CompareCommitsResponse>,
) -> Result<(), Error> {
    let mut reader = existing(store, &request.scope)?;
    if !request.commits.is_empty() {
        reader.along(&request.commits);
    }
    let (tests, mut totals) = (reader.all_tests(), Totals::default());
    reader.each(&tests, None, |_, history| {
        totals.add(&history.tested_commits());
        Ok::<_, Error>(())
    })?;
    let mut summary = Some(v1::SweepSummary { runs_by_commit: runs_by_commit(store, request)?, ..(&totals).into() });
    let page = &mut |tests| v1::CompareCommitsResponse { summary: summary.take(), tests };
    let mut pages = Pager::new(page, send);
    reader.each(&tests, None, |_, history| {
        v1::SweptTest::of(&history, &totals, request.seed).map_or(Ok(()), |test| pages.add(test))
    })?;
    pages.flush()
}

/// A job on one test says nothing of how often the others have run.
fn runs_by_commit(store: &Store, request: &v1::CompareCommitsRequest) -> Result<BTreeMap<String, u32>, Error> {
    let (mut reader, mut runs) = (existing(store, &request.scope)?, RunsByCommit::default());
    reader.recordings.retain(|recorded| !recorded.is_partial || !request.targets.is_empty());
    if !request.commits.is_empty() {
        reader.along(&request.commits);
    }
    let mut tests = reader.all_tests();
    if !request.targets.is_empty() {
        let ids: Vec<_> = tests.iter().map(|&test| reader.names.get(test).shown()).collect();
        let found = request.targets.iter().flat_map(|target| matching(ids.iter().map(|id| &**id), target));
        tests = found.collect::<BTreeSet<_>>().into_iter().map(|at| tests[at]).collect();
    }
    reader.each(&tests, None, |_, history| {
        runs.add(&history.tested_commits());
        Ok::<_, Error>(())
    })?;
    Ok(runs.means())
}

pub fn bisect(store: &Store, request: &v1::BisectRequest) -> Result<v1::BisectResponse, Error> {
    let (commits, certainty) = (&request.commits, request.certainty.unwrap_or(CERTAINTY));
    if !(2..=MOST_BISECTED).contains(&commits.len()) {
        return Err(invalid(format!("a search needs from 2 to {MOST_BISECTED} commits, the good one included")));
    }
    if !(0.5..1.0).contains(&certainty) {
        return Err(invalid(format!(
            "the certainty must be from 0.5 to below 1, such as {CERTAINTY}, but it is {certainty}"
        )));
    }
    let mut reader = scoped(store, &request.scope, "")?;
    reader.along(commits);
    let (mut tested, mut tallies) = (Vec::new(), vec![Tally::default(); commits.len()]);
    let mut response = v1::BisectResponse::default();
    reader.each(&reader.names.find(&request.test), None, |test, history: History| {
        let commits = history.tested_commits();
        commits.iter().for_each(|commit| tallies[commit.rank() as usize] = commit.tally());
        if !commits.is_empty() {
            tested.push(test);
            response.test.clone_from(&history.id);
        }
        Ok::<_, Error>(())
    })?;
    if tested.len() > 1 {
        return Err(too_many(&reader, &request.test, &tested));
    }
    let [untestable, absent] = [&request.untestable, &request.absent].map(HashSet::<_>::from_iter);
    let result_of = |(commit, &tally): (&String, &Tally)| match (untestable.contains(commit), absent.contains(commit)) {
        (true, _) => CommitResult::Untestable,
        (_, true) => CommitResult::Absent,
        _ => CommitResult::Runs(tally),
    };
    let Bisection { posterior, rate, likeliest, step } =
        Bisection::of(&commits.iter().zip(&tallies).map(result_of).collect::<Vec<_>>(), certainty);
    response.set_state(match step {
        BisectStep::Searching { .. } => v1::BisectState::Searching,
        BisectStep::Found => v1::BisectState::Found,
        BisectStep::AlreadyFlaky => v1::BisectState::AlreadyFlaky,
        BisectStep::NeverFails => v1::BisectState::NeverFails,
    });
    if let BisectStep::Searching { commit, runs } = step {
        (response.next_commit, response.next_runs) = (commits[commit].clone(), runs);
    }
    let probability = posterior[likeliest.clone()].iter().sum();
    let weighed = commits
        .iter()
        .zip(posterior)
        .zip(tallies)
        .filter(|((_, chance), tally)| *chance >= LEAST_PROBABILITY || tally.total() > 0);
    let posterior = weighed.map(|((commit, probability), tally)| v1::BisectedCommit {
        commit: commit.clone(),
        probability,
        ordinary: Some(tally.into()),
    });
    Ok(v1::BisectResponse {
        likeliest: commits[likeliest].to_vec(),
        probability,
        failure_rate: rate,
        posterior: posterior.collect(),
        ..response
    })
}

pub fn export(
    store: &Store,
    request: &v1::ExportResultsRequest,
    send: Sink<v1::ExportResultsResponse>,
) -> Result<(), Error> {
    let (reader, page) = (existing(store, &request.scope)?, &mut |results| v1::ExportResultsResponse { results });
    let mut pages = Pager::new(page, send);
    reader.each(&reader.all_tests(), None, |_, history| {
        history.entries.iter().try_for_each(|entry| pages.add(v1::RecordedResult::of(&history.id, entry)))
    })?;
    pages.flush()
}

pub fn sample(
    store: &Store,
    request: &v1::SampleHistoriesRequest,
    send: Sink<v1::SampleHistoriesResponse>,
) -> Result<(), Error> {
    let v1::SampleHistoriesRequest { histories, flaky_results, failures, min_commits, seed, .. } = *request;
    if histories > MOST_HISTORIES {
        return Err(invalid(format!("a sample has at most {MOST_HISTORIES} histories")));
    }
    let (reader, level) = (existing(store, &request.scope)?, decode_level(request.level).unwrap_or(Level::Outcome));
    let mut sampler = Sampler::new(SampleRequest { histories, flaky_results, failures, min_commits, level, seed });
    reader.each(&reader.all_tests(), None, |_, history| {
        sampler.add(&history);
        Ok::<_, Error>(())
    })?;
    let results = (1..).zip(sampler.finish()).flat_map(|(history, sampled)| {
        let result = move |(entry, flaky)| v1::RecordedResult {
            history,
            flaky,
            ..v1::RecordedResult::of(&sampled.test, &entry)
        };
        sampled.results.into_iter().map(result)
    });
    Pager::new(&mut |results| v1::SampleHistoriesResponse { results }, send).send_all(results)
}

pub fn flaky(
    store: &Store,
    request: &v1::ListFlakyTestsRequest,
    send: Sink<v1::ListFlakyTestsResponse>,
) -> Result<(), Error> {
    let reader = existing(store, &request.scope)?;
    let (_, mut project) = criteria(&reader, None)?;
    let page = &mut |tests| v1::ListFlakyTestsResponse { project: project.take(), tests };
    let mut pages = Pager::new(page, send);
    reader.each_that_failed(&reader.all_tests(), |_, history| {
        let Some((revision, category)) = history.flakiness() else { return Ok(()) };
        pages.add(v1::FlakyTest { id: history.id.clone(), revision: Some(revision.into()), category: category.into() })
    })?;
    pages.flush()
}
