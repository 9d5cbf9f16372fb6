//! How tests get into the quarantine, and out of it. Their standing in the history decides both.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use flakesift_client::Client;
use flakesift_coordinator::store::{JobId, StoreError};
use flakesift_core::{
    history::quarantine::{Entry, covering},
    outcome::Tally,
    report::{SUITE_FAILURE, Verdict, clean, counted},
    score::Prior,
    select::{matching, named, too_many},
};
use flakesift_proto::v1::{self, CountedRuns, TestState};
use futures::TryStreamExt;
use jiff::{civil::Date, tz::Offset};

use super::Asking;
use crate::{
    output,
    quarantine::{FILE_NAME, QuarantineFile, text_of, today},
    session::{backend::IfMissing, history::CurrentProject, runtime, source::Source},
};

/// More is likelier a slip than a plan.
const MOST_AT_ONCE: usize = 100;

impl Asking {
    /// Puts a question about the project's history, or about what one job has added to it.
    fn ask<T>(&self, job: Option<JobId>, question: impl AsyncFnOnce(&Client, v1::Scope) -> Result<T>) -> Result<T> {
        let CurrentProject { backend, provenance, .. } =
            CurrentProject::find(&self.location, &self.project, IfMissing::Refuse)?;
        runtime()?.block_on(backend.with_client(None, async |client| {
            let mut scope = v1::Scope { project: provenance.project, ..v1::Scope::default() };
            if let Some(job) = job.map(|job| job.to_string()) {
                (scope.project, scope.jobs) = (client.job(&job).await?.project, vec![job]);
            }
            question(client, scope).await
        }))
    }

    fn standings(&self, job: Option<JobId>, request: v1::GetStandingsRequest) -> Result<Vec<v1::NamedStanding>> {
        self.ask(job, async |client, scope| {
            let pages = client.get_standings(v1::GetStandingsRequest { scope: Some(scope), ..request }).await?;
            Ok(pages.map_ok(|page| page.tests).try_concat().await?)
        })
    }

    /// What the latest job found of a test that fails only when it is provoked, which no history has.
    fn provoked_finding(&self, id: &str) -> Option<String> {
        let source = Source::find(&self.location).ok()?;
        let job = *source.own_jobs().ok()?.first()?;
        let test = source.report(job).ok()?.tests.into_iter().find(|test| test.id == id && test.is_finding())?;
        Some(format!("{}, found by job {job}", test.finding()))
    }
}

fn entry_of(id: &str, standing: &v1::Standing, expires: Date) -> Entry {
    let verdict = match standing.state() {
        TestState::Od => Some(Verdict::Od),
        TestState::Nod => Some(Verdict::Nod),
        TestState::Broken => Some(Verdict::Broken),
        _ => None,
    };
    let min_rate = standing.recovery.map(|recovery| (recovery.old_rate * 1000.0).floor() / 1000.0);
    Entry { id: id.to_owned(), reason: standing.reason.clone(), added: today(), expires, verdict, min_rate }
}

/// Several tests must have been asked for as such, and not just share a part of their names.
fn check_breadth(pattern: &str, ids: &[&str]) -> Result<()> {
    let is_meant = ids.len() <= 1 || matching(ids.iter().copied(), pattern).len() == ids.len();
    ensure!(is_meant && ids.len() <= MOST_AT_ONCE, too_many(pattern, ids.len(), ids[0]));
    Ok(())
}

pub fn add(project: &Path, pattern: &str, reason: Option<String>, expires: Date, asking: &Asking) -> Result<()> {
    ensure!(!pattern.trim().is_empty(), "the test's id is empty");
    let mut tests =
        match asking.standings(None, v1::GetStandingsRequest { pattern: pattern.into(), ..Default::default() }) {
            Err(error)
                if asking.location.store.is_none() && matches!(error.downcast_ref(), Some(StoreError::Missing(_))) =>
            {
                Vec::new()
            }
            found => found?,
        };
    check_breadth(pattern, &tests.iter().map(|test| &*test.id).collect::<Vec<_>>())?;
    let (reason, is_unknown) = (reason.filter(|reason| !reason.trim().is_empty()), tests.is_empty());
    tests.extend(is_unknown.then(|| v1::NamedStanding { id: pattern.into(), ..Default::default() }));
    QuarantineFile::edit(project, |file| {
        for v1::NamedStanding { id, standing, has_failed, .. } in &tests {
            let known = file.entry_of(id).cloned();
            let found = entry_of(id, &standing.clone().unwrap_or_default(), expires);
            let reason = (reason.clone().or(known.as_ref().map(|known| known.reason.clone())))
                .or(has_failed.then(|| found.reason.clone()))
                .or_else(|| asking.provoked_finding(id))
                .with_context(|| format!("nothing has seen {id:?} fail. Say why it is quarantined with --reason"))?;
            file.put(match known {
                Some(known) => {
                    let (verdict, min_rate) = (found.verdict.or(known.verdict), found.min_rate.or(known.min_rate));
                    Entry { reason, expires, verdict, min_rate, ..known }
                }
                None => Entry { reason, ..found },
            });
        }
        Ok(())
    })?;
    if is_unknown {
        output::remark("The history lacks this test, so its id is taken as it is written. It must be the whole id.");
    }
    tests.iter().for_each(|test| output::say(&format!("Quarantined until {expires}: {}", clean(&test.id))));
    output::say(&format!("Commit {FILE_NAME} for it to hold in CI."));
    Ok(())
}

pub fn remove(project: &Path, pattern: &str) -> Result<()> {
    let removed = QuarantineFile::edit(project, |file| {
        let ids = file.entries.iter().map(|entry| &*entry.id);
        let mut found: Vec<&str> = named(ids, pattern).into_iter().map(|at| &*file.entries[at].id).collect();
        found.extend(file.entry_of(pattern).filter(|_| found.is_empty()).map(|entry| &*entry.id));
        ensure!(!found.is_empty(), "no quarantined test matches {pattern:?}. `flakesift quarantine list` shows them");
        check_breadth(pattern, &found)?;
        let found: Vec<String> = found.into_iter().map(str::to_owned).collect();
        found.iter().for_each(|id| file.remove(id));
        Ok(found)
    })?;
    removed.iter().for_each(|id| output::say(&format!("Removed {}", clean(id))));
    Ok(())
}

pub fn propose(project: &Path, job: Option<JobId>, apply: bool, expires: Date, asking: &Asking) -> Result<()> {
    let listed: Vec<v1::UnstableTest> = asking.ask(job, async |client, scope| {
        let pages =
            client.list_unstable_tests(v1::ListUnstableTestsRequest { scope: Some(scope), ..Default::default() });
        Ok(pages.await?.map_ok(|page| page.tests).try_concat().await?)
    })?;
    let flaky =
        listed.iter().filter_map(|test| Some((&*test.id, test.standing.as_ref().filter(|own| own.is_flaky())?)));
    let mut proposals: Vec<Entry> = flaky.map(|(id, standing)| entry_of(id, standing, expires)).collect();
    QuarantineFile::edit(project, |file| {
        let mut known =
            covering(&file.entries, &proposals.iter().map(|entry| &*entry.id).collect::<Vec<_>>()).into_iter();
        proposals.retain(|_| known.next().flatten().is_none());
        proposals.iter().filter(|_| apply).for_each(|entry| file.put(entry.clone()));
        Ok(())
    })?;
    let text = proposals.iter().map(text_of).collect::<Vec<_>>().join("\n");
    output::print(&text.lines().map(|line| clean(line) + "\n").collect::<String>())?;
    let source = job.map_or("the history".into(), |job| format!("job {job}"));
    output::say(&match (proposals.len(), apply) {
        (0, _) => format!("No flaky test of {source} lacks an entry."),
        (tests, true) => format!("\nAdded {} to {FILE_NAME}.", counted(tests, "test")),
        (tests, false) => {
            format!("\nThat is {} of {source}. --apply adds them to {FILE_NAME}.", counted(tests, "flaky test"))
        }
    });
    Ok(())
}

/// A job that would show the test to be healthy, if it is.
fn command_for(id: &str, standing: Option<&v1::Standing>) -> String {
    let mut words = vec!["flakesift".to_owned(), "run".to_owned()];
    let is_of_suite = id.starts_with(SUITE_FAILURE);
    words.extend((!is_of_suite).then(|| format!("--target={id}")));
    if let Some(recovery) = standing.filter(|own| own.state() != TestState::Od).and_then(|own| own.recovery) {
        let modes = match recovery.counted_runs() {
            counted if is_of_suite || counted == CountedRuns::Native => Some("native"),
            CountedRuns::Ordinary => Some("original"),
            CountedRuns::Reordered => Some("shuffled"),
            _ => None,
        };
        let passed = recovery.passes_needed.saturating_sub(recovery.passes).max(2);
        let confidence = Prior::UNIFORM.posterior(Tally { passed, failed: 0 }).confidence();
        words.extend(modes.map(|modes| format!("--modes={modes}")));
        words.push(format!("--confidence={}", (confidence * 1e4).ceil() / 1e4));
    }
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

const AFTER_VERIFYING: &str = "Or `flakesift verify` it, and commit the files just as they were verified.";

pub fn release(project: &Path, job: Option<JobId>, is_dry_run: bool, asking: &Asking) -> Result<()> {
    let text = QuarantineFile::edit(project, |file| {
        let (entries, mut text) = (file.entries.clone(), String::new());
        if entries.is_empty() {
            return Ok("No test is quarantined.\n".into());
        }
        let claim = |entry: &Entry| v1::QuarantinedTest {
            id: entry.id.clone(),
            unix_millis: Offset::UTC
                .to_timestamp(entry.added.into())
                .map_or(0, |day| day.as_millisecond().max(0) as u64),
            depends_on_order: entry.verdict == Some(Verdict::Od),
            min_rate: entry.min_rate,
        };
        let request =
            v1::GetStandingsRequest { quarantined: entries.iter().map(claim).collect(), ..Default::default() };
        let found = asking.standings(job, request)?;
        for Entry { id, .. } in &entries {
            let standing = found.iter().find(|test| test.quarantined_as == *id).and_then(|test| test.standing.as_ref());
            let reason = clean(&standing.map_or("The history has no result of it.".into(), v1::Standing::sentences));
            if standing.is_some_and(|own| matches!(own.state(), TestState::Recovered | TestState::Healthy)) {
                text +=
                    &format!("{}  {}\n  {reason}\n", if is_dry_run { "would release" } else { "released" }, clean(id));
                if !is_dry_run {
                    file.remove(id);
                }
            } else {
                text += &format!(
                    "kept  {}\n  {reason}\n  Once it is fixed: {}\n  {AFTER_VERIFYING}\n",
                    clean(id),
                    clean(&command_for(id, standing))
                );
            }
        }
        if file.entries.len() < entries.len() {
            text += "Commit flakesift-quarantine.toml for that to hold in CI.\n";
        }
        Ok(text)
    })?;
    output::print(&text)
}
