//! Finds the tests that have become flaky, or have ceased to be, between two points of a project's history.

use flakesift_core::history::{
    phase::Phase,
    standing::{Condition, Standing},
};
use flakesift_proto::v1;

use super::{
    Pager, Sink, provenance_of, scoped,
    standings::{keep_what_tells, standing},
};
use crate::{
    error::{Error, invalid},
    store::{JobId, Reader, Recorded, Store},
};

const OWN_START: &str = "this job began";

/// A test that is flaky or has recovered, with its number.
pub struct Flake {
    test: u32,
    pub phase: Phase,
    pub standing: Standing,
}

/// One that is broken or gone is left out, until it is neither.
pub fn flakes(reader: &mut Reader) -> Result<Vec<Flake>, Error> {
    let mut flakes = Vec::new();
    keep_what_tells(reader);
    reader.each_that_failed(&reader.all_tests(), |test, mut history| {
        let standing = standing(reader, test, &mut history, reader.criteria())?;
        let is_one = standing.condition.is_flaky() || standing.condition == Condition::Recovered;
        flakes.extend(is_one.then(|| Flake { test, phase: Phase::of(&history), standing }));
        Ok::<_, Error>(())
    })?;
    Ok(flakes)
}

/// Keeps only what was known before the job that `own` is the recording of, and says in words when that was.
fn go_back_before(reader: &mut Reader, own: u64) -> String {
    let is_whole_job = |recorded: &&Recorded| recorded.job.is_some() && !recorded.is_partial;
    let is_whole = reader.recordings.iter().filter(is_whole_job).any(|recorded| recorded.id == own);
    reader.recordings.retain(|recorded| recorded.id < own);
    let last_job = reader.recordings.iter().rfind(is_whole_job).filter(|_| is_whole);
    match last_job.and_then(|recorded| Some((recorded.id, recorded.job?))) {
        Some((last, job)) => {
            reader.recordings.retain(|recorded| recorded.id <= last);
            format!("job {job}")
        }
        None if reader.recordings.is_empty() => String::new(),
        None => OWN_START.into(),
    }
}

pub fn list(
    store: &Store,
    v1::ListStandingChangesRequest { mut scope, since_unix_millis, job }: v1::ListStandingChangesRequest,
    send: Sink<v1::ListStandingChangesResponse>,
) -> Result<(), Error> {
    if let (None, Some(job)) = (&scope, job) {
        scope = Some(v1::Scope { project: provenance_of(&store.spec(JobId(job))?)?.project, ..Default::default() });
    }
    let (mut now, mut before) = (scoped(store, &scope, "")?, scoped(store, &scope, "")?);
    let own = now.recordings.iter().find(|recorded| job.is_some() && recorded.job == job).map(|recorded| recorded.id);
    let since = match (since_unix_millis, own, job) {
        (Some(time), ..) => {
            before.recordings.retain(|recorded| recorded.unix_millis < time);
            jiff::Timestamp::from_millisecond(time.try_into().unwrap_or(i64::MAX))
                .map_err(|_| invalid("the time is beyond the year 9999"))?
                .strftime("%Y-%m-%d %H:%M UTC")
                .to_string()
        }
        (None, Some(own), _) => go_back_before(&mut before, own),
        // The job has added nothing to the history.
        (None, None, Some(_)) => return Ok(()),
        (None, None, None) => return Err(invalid("give a time or a job")),
    };
    now.recordings.retain(|recorded| own.is_none_or(|own| recorded.id <= own));
    let (flakes, mut earlier) = (flakes(&mut now)?, std::collections::HashMap::new());
    keep_what_tells(&mut before);
    before.each_that_failed(&Vec::from_iter(flakes.iter().map(|flake| flake.test)), |test, history| {
        earlier.insert(test, Phase::of(&history));
        Ok::<_, Error>(())
    })?;
    let change = |Flake { test, phase, standing }| {
        Some(v1::StandingChange::of(earlier.get(&test).copied().unwrap_or_default().change_to(phase)?, standing))
    };
    let mut changes = Vec::from_iter(flakes.into_iter().filter_map(change));
    if changes.is_empty() && since == OWN_START {
        return Ok(());
    }
    changes.sort_by(|a, b| (a.kind, &a.id).cmp(&(b.kind, &b.id)));
    Pager::new(&mut |tests| v1::ListStandingChangesResponse { since: since.clone(), tests }, send).send_all(changes)
}
