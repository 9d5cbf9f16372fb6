//! Where a project's tests stand today.

use std::{collections::BTreeSet, num::NonZero, panic::resume_unwind, thread};

use flakesift_core::{
    history::{
        History, Source,
        evidence::TELLING_COMMITS,
        presence::LIVE_COMMITS,
        ranking::Search,
        stability::{Criteria, Stability},
        standing::{Claim, Condition, Standing},
    },
    outcome::Side,
    report::Cause,
    select::too_many,
};
use flakesift_proto::v1;

use super::{Pager, Sink, criteria, existing, scoped};
use crate::{
    error::{Error, invalid},
    store::{JobId, Reader, Store},
};

const MOST_BRANCHES: usize = 100;
const MOST_MATCHES: usize = 100;
/// Fewer tests do not repay a thread's own reading of the project.
const TESTS_OF_A_THREAD: usize = 20_000;

/// The tests that are not healthy.
pub struct Standings {
    pub tests: Vec<Standing>,
    /// Healthy or not.
    pub all_tests: u32,
    /// The latest that have results.
    pub branches: BTreeSet<String>,
}

/// Leaves out the imports that are too old for any standing, which saves reading them.
pub(super) fn keep_what_tells(reader: &mut Reader) {
    let start = reader.start_of_latest((TELLING_COMMITS + LIVE_COMMITS) as usize + 1);
    reader.recordings.retain(|recorded| recorded.rank >= start || recorded.job.is_some());
}

/// With the finding on its locators, if it needs attention.
pub fn standing(reader: &Reader, test: u32, history: &mut History, criteria: Criteria) -> Result<Standing, Error> {
    reader.add_later(history)?;
    let (standing, has_just_failed) =
        (Standing::of(history, criteria), history.entries.last().is_some_and(|last| last.status.is_failure()));
    let locators = if standing.condition.needs_attention() || has_just_failed { reader.locators(test)? } else { None };
    let is_flagged = locators.as_ref().is_some_and(|found| found.unstable);
    let cause = standing.cause.or((is_flagged && standing.found_by.is_none()).then_some(Cause::Locator));
    let mut standing = Standing { locators: locators.map(Box::new), cause, ..standing };
    add_owners(reader, &mut standing).map(|()| standing)
}

pub(super) fn add_owners(reader: &Reader, standing: &mut Standing) -> Result<(), Error> {
    (standing.owners, standing.culprit_owners) =
        reader.owners()?.of_finding(&standing.id, standing.kind, &standing.culprit);
    Ok(())
}

/// The ids of the tests that have the flag for an unstable locator.
pub fn flagged(store: &Store, project: &str) -> Result<Vec<String>, Error> {
    let (mut reader, mut ids) = (store.history(project)?, Vec::new());
    keep_what_tells(&mut reader);
    reader.each(&reader.with_locators()?, None, |test, mut history| {
        let locators = standing(&reader, test, &mut history, reader.criteria())?.locators;
        ids.extend(locators.filter(|found| found.unstable).map(|_| history.id));
        Ok::<_, Error>(())
    })?;
    Ok(ids)
}

/// What `keep` makes of each test that has ever failed. A reader stays on its thread, so the others `open` their own.
fn of_all_that_failed<'a, T: Send>(
    reader: &mut Reader<'a>,
    open: impl Fn() -> Result<Reader<'a>, Error> + Sync,
    criteria: Criteria,
    keep: impl Fn(Standing, &History) -> Option<T> + Sync,
) -> Result<Vec<T>, Error> {
    let of_share = |reader: &mut Reader, tests: &[u32]| {
        let mut kept = Vec::new();
        keep_what_tells(reader);
        reader.each_that_failed(tests, |test, mut history| {
            kept.extend(keep(standing(reader, test, &mut history, criteria)?, &history));
            Ok::<_, Error>(())
        })?;
        Ok::<_, Error>(kept)
    };
    let (tests, cores) = (reader.all_tests(), thread::available_parallelism().map_or(1, NonZero::get));
    let mut shares = tests.chunks(tests.len().div_ceil(cores).max(TESTS_OF_A_THREAD));
    thread::scope(|threads| {
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|tests| threads.spawn(|| of_share(&mut open()?, tests))).collect();
        others.into_iter().try_fold(of_share(reader, own)?, |mut kept, other| {
            kept.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic))?);
            Ok(kept)
        })
    })
}

pub fn of_project(store: &Store, v1::Scope { project, branch, .. }: &v1::Scope) -> Result<Standings, Error> {
    let (mut reader, mut branches) = (store.history(project)?, BTreeSet::new());
    for recorded in reader.recordings.iter().rev().filter(|recorded| !recorded.revision.branch.is_empty()) {
        let is_kept = branches.len() < MOST_BRANCHES || recorded.revision.branch == *branch;
        branches.extend(is_kept.then(|| recorded.revision.branch.clone()));
    }
    let (all_tests, criteria) = (reader.names.shown().count() as u32, reader.criteria());
    let on_branch = |reader: &mut Reader| {
        reader.recordings.retain(|recorded| branch.is_empty() || recorded.revision.branch == *branch);
    };
    let open = || {
        let mut reader = store.history(project)?;
        on_branch(&mut reader);
        Ok(reader)
    };
    on_branch(&mut reader);
    let keep = |standing: Standing, _: &History| (standing.condition != Condition::Healthy).then_some(standing);
    Ok(Standings { tests: of_all_that_failed(&mut reader, open, criteria, keep)?, all_tests, branches })
}

pub fn needing_attention(
    store: &Store,
    request: &v1::ListUnstableTestsRequest,
    send: Sink<v1::ListUnstableTestsResponse>,
) -> Result<(), Error> {
    let open = || existing(store, &request.scope);
    let mut reader = open()?;
    let (criteria, mut project) = criteria(&reader, request.criteria)?;
    let mut tests = of_all_that_failed(&mut reader, open, criteria, |standing, history| {
        let stability = Stability::of(history, criteria);
        let has_failed = stability.as_ref().is_some_and(|own| own.recent.contains(&Side::Fail));
        (standing.condition.needs_attention() || (request.all_failing && has_failed)).then_some((standing, stability))
    })?;
    tests.sort_by(|(a, _), (b, _)| {
        b.harm.total_cmp(&a.harm).then(a.condition.cmp(&b.condition)).then_with(|| a.id.cmp(&b.id))
    });
    let listed = |(standing, stability): (Standing, Option<Stability>)| v1::UnstableTest {
        id: standing.id.clone(),
        stability: stability.map(Into::into),
        standing: Some(standing.into()),
    };
    Pager::new(&mut |tests| v1::ListUnstableTestsResponse { project: project.take(), tests }, send)
        .send_all(tests.into_iter().map(listed))
}

pub fn of_named(
    store: &Store,
    request: &v1::GetStandingsRequest,
    send: Sink<v1::GetStandingsResponse>,
) -> Result<(), Error> {
    let mut reader = scoped(store, &request.scope, "")?;
    keep_what_tells(&mut reader);
    let matched = reader.names.find(&request.pattern);
    if matched.len() > MOST_MATCHES {
        return Err(invalid(too_many(&request.pattern, matched.len(), reader.names.get(matched[0]).shown())));
    }
    let ids: Vec<&str> = request.quarantined.iter().map(|test| &*test.id).collect();
    let quarantined = reader.names.known_as(&ids).into_iter().map(|(test, at)| (test, Some(&request.quarantined[at])));
    let mut wanted: Vec<_> = matched.into_iter().map(|test| (test, None)).chain(quarantined).collect();
    wanted.sort_by_key(|(test, _)| *test);
    let page = &mut |tests| v1::GetStandingsResponse { tests };
    let (mut pages, mut entries) = (Pager::new(page, send), wanted.iter().map(|(_, entry)| entry));
    reader.each(&wanted.iter().map(|(test, _)| *test).collect::<Vec<_>>(), None, |test, mut history| {
        let entry = entries.next().copied().flatten();
        history.claim = entry.map(|own| Claim {
            unix_millis: own.unix_millis,
            depends_on_order: own.depends_on_order,
            min_rate: own.min_rate,
        });
        let standing = standing(&reader, test, &mut history, reader.criteria())?;
        pages.add(v1::NamedStanding {
            id: history.id,
            quarantined_as: entry.map(|own| own.id.clone()).unwrap_or_default(),
            has_failed: standing.last_failed_unix_millis.is_some(),
            standing: Some(standing.into()),
        })
    })?;
    pages.flush()
}

pub struct TestDetails {
    pub standing: Standing,
    pub record: v1::TestRecord,
    pub last_job: Option<JobId>,
}

pub fn details(
    reader: &Reader,
    test: u32,
    mut history: History,
    criteria: Criteria,
    commits: u32,
) -> Result<TestDetails, Error> {
    let last_job = history.entries.iter().rev().find_map(|entry| match entry.run_info.source {
        Source::Job(job) => Some(JobId(job)),
        Source::Import { .. } => None,
    });
    let standing = standing(reader, test, &mut history, criteria)?;
    Ok(TestDetails { record: v1::TestRecord::of(&history, &standing, criteria, commits), standing, last_job })
}

/// With its latest commits. Nothing if no test has that very id.
pub fn of_test(store: &Store, scope: &v1::Scope, id: &str, commits: u32) -> Result<Option<TestDetails>, Error> {
    let (mut reader, mut found) = (scoped(store, &Some(scope.clone()), id)?, None);
    keep_what_tells(&mut reader);
    reader.each(&reader.names.exactly(id), None, |test, history| {
        found = Some(details(&reader, test, history, reader.criteria(), commits)?);
        Ok::<_, Error>(())
    })?;
    Ok(found)
}

/// The first ids that `search` finds, of those that are not `listed`, and how many there are.
pub fn others(
    store: &Store,
    project: &str,
    search: &str,
    listed: &[Standing],
    most: usize,
) -> Result<(Vec<String>, usize), Error> {
    let (reader, search) = (store.history(project)?, Search::new(search));
    let listed: foldhash::HashSet<&str> = listed.iter().map(|test| &*test.id).collect();
    let ids: Vec<_> =
        reader.names.shown().filter(|&id| search.finds([id].into_iter()) && !listed.contains(id)).collect();
    Ok((ids.iter().take(most).map(|&id| id.to_owned()).collect(), ids.len()))
}
