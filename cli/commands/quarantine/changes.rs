//! How tests get into the quarantine, and out of it.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result, ensure};
use flakesift_coordinator::store::JobId;
use flakesift_core::{
    history::quarantine::{Entry, Health},
    report::{TestReport, clean, counted},
    select::{named, too_many},
};
use jiff::{Timestamp, civil::Date};

use crate::{
    flags::StoreLocation,
    output,
    quarantine::{FILE_NAME, QuarantineFile, day_of, text_of, today},
    session::source::Source,
};

const SEARCHED_JOBS: usize = 20;
/// More is likelier a slip than a plan.
const MOST_AT_ONCE: usize = 100;

fn reason_from(test: &TestReport, job: JobId) -> String {
    format!("{}, found by job {job}", test.finding())
}

/// The tests that `pattern` names in the latest job that has any.
fn judged(pattern: &str, location: &StoreLocation) -> Result<Option<(JobId, Vec<TestReport>)>> {
    let Some(source) = Source::if_any(location)? else { return Ok(None) };
    for job in source.own_jobs()?.into_iter().take(SEARCHED_JOBS) {
        let tests = source.report(job)?.into_entries();
        let found = named(tests.iter().map(|test| &*test.id), pattern);
        if !found.is_empty() {
            check_breadth(pattern, &found.iter().map(|&at| &*tests[at].id).collect::<Vec<_>>())?;
            return Ok(Some((job, found.into_iter().map(|at| tests[at].clone()).collect())));
        }
    }
    Ok(None)
}

/// Several tests must have been asked for as such, and not just share a part of their names.
fn check_breadth(pattern: &str, ids: &[&str]) -> Result<()> {
    let is_meant = ids.len() == 1 || flakesift_core::select::matching(ids.iter().copied(), pattern).len() == ids.len();
    ensure!(is_meant && ids.len() <= MOST_AT_ONCE, too_many(pattern, ids.len(), ids[0]));
    Ok(())
}

pub fn add(
    project: &Path,
    pattern: &str,
    reason: Option<String>,
    expires: Date,
    location: &StoreLocation,
) -> Result<()> {
    ensure!(!pattern.trim().is_empty(), "the test's id is empty");
    let (reason, found) = (reason.filter(|reason| !reason.trim().is_empty()), judged(pattern, location)?);
    let tests: Vec<(&str, Option<(&TestReport, JobId)>)> = match &found {
        Some((job, tests)) => {
            tests.iter().map(|test| (&*test.id, Some((test, *job)).filter(|_| test.is_finding()))).collect()
        }
        None => vec![(pattern, None)],
    };
    QuarantineFile::edit(project, |file| {
        for &(id, finding) in &tests {
            let known = file.get(id);
            let reason = reason
                .clone()
                .or(known.map(|known| known.reason.clone()))
                .or(finding.map(|(test, job)| reason_from(test, job)));
            let reason = reason
                .with_context(|| format!("no job has seen {id:?} fail. Say why it is quarantined with --reason"))?;
            let mut entry = Entry::new(
                id,
                reason,
                known.map_or(today(), |known| known.added),
                expires,
                finding.map(|(test, _)| test),
            );
            if let Some(known) = known.filter(|_| finding.is_none()) {
                (entry.verdict, entry.min_rate) = (known.verdict, known.min_rate);
            }
            file.put(entry);
        }
        Ok(())
    })?;
    if found.is_none() {
        output::remark("No recent job has this test, so its id is taken as it is written. It must be the whole id.");
    }
    tests.iter().for_each(|(id, _)| output::say(&format!("Quarantined until {expires}: {}", clean(id))));
    output::say(&format!("Commit {FILE_NAME} for it to hold in CI."));
    Ok(())
}

pub fn remove(project: &Path, pattern: &str) -> Result<()> {
    let removed = QuarantineFile::edit(project, |file| {
        let ids = file.entries.iter().map(|entry| &*entry.id);
        let found: Vec<&str> = named(ids, pattern).into_iter().map(|at| &*file.entries[at].id).collect();
        ensure!(!found.is_empty(), "no quarantined test matches {pattern:?}. `flakesift quarantine list` shows them");
        check_breadth(pattern, &found)?;
        let found: Vec<String> = found.into_iter().map(str::to_owned).collect();
        found.iter().for_each(|id| file.remove(id));
        Ok(found)
    })?;
    removed.iter().for_each(|id| output::say(&format!("Removed {}", clean(id))));
    Ok(())
}

pub fn propose(project: &Path, job: Option<JobId>, apply: bool, expires: Date, location: &StoreLocation) -> Result<()> {
    let source = Source::find(location)?;
    let job = source.own_newest_first(job)?[0];
    let report = source.report(job)?;
    let proposals = QuarantineFile::edit(project, |file| {
        let new = report.entries().filter(|test| test.flaky && file.get(&test.id).is_none());
        let proposals: Vec<Entry> =
            new.map(|test| Entry::new(&test.id, reason_from(test, job), today(), expires, Some(test))).collect();
        proposals.iter().filter(|_| apply).for_each(|entry| file.put(entry.clone()));
        Ok(proposals)
    })?;
    let text = proposals.iter().map(text_of).collect::<Vec<_>>().join("\n");
    output::print(&text.lines().map(|line| clean(line) + "\n").collect::<String>())?;
    output::say(&match (proposals.len(), apply) {
        (0, _) => format!("Job {job} has no flaky test that lacks an entry."),
        (tests, true) => format!("\nAdded {} to {FILE_NAME}.", counted(tests, "test")),
        (tests, false) => {
            format!("\nThat is {} of job {job}. --apply adds them to {FILE_NAME}.", counted(tests, "flaky test"))
        }
    });
    Ok(())
}

/// For each entry that a job has judged: the latest such job, and what it shows.
fn examine(
    entries: &[Entry],
    only: Option<JobId>,
    location: &StoreLocation,
) -> Result<HashMap<String, (JobId, Health)>> {
    let (source, mut found) = (Source::find(location)?, HashMap::new());
    let mut open: HashMap<&str, &Entry> = entries.iter().map(|entry| (&*entry.id, entry)).collect();
    for job in source.own_newest_first(only)?.into_iter().take(SEARCHED_JOBS) {
        if open.is_empty() {
            break;
        }
        let day = day_of(Timestamp::from_millisecond(source.job(job)?.create_unix_millis.try_into()?)?);
        for test in source.report(job)?.into_entries() {
            found.extend(open.remove(&*test.id).map(|entry| (entry.id.clone(), (job, entry.health(&test, day)))));
        }
    }
    Ok(found)
}

pub fn release(project: &Path, job: Option<JobId>, is_dry_run: bool, location: &StoreLocation) -> Result<()> {
    let text = QuarantineFile::edit(project, |file| {
        let (entries, mut text) = (file.entries.clone(), String::new());
        if entries.is_empty() {
            return Ok("No test is quarantined.\n".into());
        }
        let examined = examine(&entries, job, location)?;
        for entry in &entries {
            let (id, found) = (clean(&entry.id), examined.get(&entry.id));
            let obstacle = match found {
                Some((job, Health::Shown)) => {
                    text += &format!(
                        "{}  {id}\n  job {job} shows it to be healthy\n",
                        if is_dry_run { "would release" } else { "released" }
                    );
                    if !is_dry_run {
                        file.remove(&entry.id);
                    }
                    continue;
                }
                Some((job, Health::StillFails)) => format!("it failed in job {job}"),
                Some((job, Health::Outdated)) => format!("job {job} is older than its quarantine"),
                Some((job, Health::NeedsShuffles)) => {
                    format!("it depended on its order, and job {job} tried too few others")
                }
                Some((job, Health::NeedsMorePasses)) => {
                    format!("job {job} has too few passes to rule out its former rate")
                }
                None => "no recent job has judged it".into(),
            };
            let (target, confidence) = (format!("--target={}", entry.id), entry.confidence_needed().to_string());
            let command =
                shlex::try_join(["flakesift", "run", &target, "--confidence", &confidence]).unwrap_or_default();
            text += &format!("kept  {id}\n  {obstacle}. Once it is fixed: {}\n", clean(&command));
        }
        Ok(text)
    })?;
    output::print(&text)
}
