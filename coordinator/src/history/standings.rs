//! Where a project's tests stand today.

use std::collections::BTreeSet;

use flakesift_core::{
    history::{
        History, Source,
        ranking::Search,
        standing::{Condition, Standing},
    },
    report::Cause,
};
use flakesift_proto::v1;

use super::{LIVE_COMMITS, scoped};
use crate::{
    error::Error,
    store::{JobId, Reader, Store},
};

/// Older imports say nothing of today. A job's finding stands until it is overturned.
const TELLING_COMMITS: usize = 500;
const MOST_BRANCHES: usize = 100;

/// The tests that are not healthy.
pub struct Standings {
    pub tests: Vec<Standing>,
    /// Healthy or not.
    pub all_tests: u32,
    /// The latest that have results.
    pub branches: BTreeSet<String>,
}

fn keep_what_tells(reader: &mut Reader) {
    let start = reader.start_of_latest(TELLING_COMMITS);
    reader.recordings.retain(|recorded| recorded.rank >= start || recorded.job.is_some());
}

/// With the finding on its locators, if it needs attention.
pub fn standing(reader: &Reader, test: u32, history: &History) -> Result<Standing, Error> {
    let (standing, has_just_failed) =
        (Standing::of(history, reader.criteria()), history.entries.last().is_some_and(|last| last.status.is_failure()));
    let locators =
        if standing.condition < Condition::Recovered || has_just_failed { reader.locators(test)? } else { None };
    let is_flagged = locators.as_ref().is_some_and(|found| found.unstable);
    let cause = standing.cause.or((is_flagged && standing.found_by.is_none()).then_some(Cause::Locator));
    Ok(Standing { locators: locators.map(Box::new), cause, ..standing })
}

/// The ids of the tests that have the flag for an unstable locator.
pub fn flagged(store: &Store, project: &str) -> Result<Vec<String>, Error> {
    let (mut reader, mut ids) = (store.history(project)?, Vec::new());
    keep_what_tells(&mut reader);
    reader.each(&reader.with_locators()?, None, |test, history| {
        ids.extend(standing(&reader, test, &history)?.locators.filter(|found| found.unstable).map(|_| history.id));
        Ok::<_, Error>(())
    })?;
    Ok(ids)
}

pub fn of_project(store: &Store, v1::Scope { project, branch, .. }: &v1::Scope) -> Result<Standings, Error> {
    let (mut reader, mut branches, mut tests) = (store.history(project)?, BTreeSet::new(), Vec::new());
    for recorded in reader.recordings.iter().rev().filter(|recorded| !recorded.revision.branch.is_empty()) {
        branches.extend((branches.len() < MOST_BRANCHES).then(|| recorded.revision.branch.clone()));
    }
    reader.recordings.retain(|recorded| branch.is_empty() || recorded.revision.branch == *branch);
    keep_what_tells(&mut reader);
    let oldest_live = reader.start_of_latest(LIVE_COMMITS);
    reader.each_that_failed(|test, history| {
        if history.entries.last().is_some_and(|last| last.run_info.rank >= oldest_live) {
            tests.extend(Some(standing(&reader, test, &history)?).filter(|test| test.condition != Condition::Healthy));
        }
        Ok::<_, Error>(())
    })?;
    Ok(Standings { tests, all_tests: reader.names.count(), branches })
}

pub struct TestDetails {
    pub standing: Standing,
    pub record: v1::TestRecord,
    pub last_job: Option<JobId>,
}

/// With its latest commits. Nothing if no test has that very id.
pub fn of_test(store: &Store, scope: &v1::Scope, id: &str, commits: u32) -> Result<Option<TestDetails>, Error> {
    let mut reader = scoped(store, &Some(scope.clone()), id)?;
    keep_what_tells(&mut reader);
    let (criteria, mut found) = (reader.criteria(), None);
    reader.each(&reader.names.exactly(id), None, |test, history| {
        let last_job = history.entries.iter().rev().find_map(|entry| match entry.run_info.source {
            Source::Job(job) => Some(JobId(job)),
            _ => None,
        });
        let (standing, record) = (standing(&reader, test, &history)?, v1::TestRecord::of(&history, criteria, commits));
        let record = v1::TestRecord { locators: standing.locators.clone().map(|found| (*found).into()), ..record };
        found = Some(TestDetails { standing, record, last_job });
        Ok::<_, Error>(())
    })?;
    Ok(found)
}

/// The first ids that `search` finds, of those that are not `listed`.
pub fn others(
    store: &Store,
    project: &str,
    search: &str,
    listed: &[Standing],
    most: usize,
) -> Result<Vec<String>, Error> {
    let (reader, search) = (store.history(project)?, Search::new(search));
    let listed: foldhash::HashSet<&str> = listed.iter().map(|test| &*test.id).collect();
    let ids = (0..reader.names.count()).map(|number| reader.names.get(number).shown());
    Ok(ids.filter(|&id| search.finds([id].into_iter()) && !listed.contains(id)).take(most).map(str::to_owned).collect())
}
