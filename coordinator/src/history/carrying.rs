//! Compares a job's inputs with those of earlier jobs, and gives it what they have shown that still holds.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use flakesift_core::{
    carried::{Carried, CarriedTest, Coverage, FEWEST_PASSES_TO_CARRY, meetings_with},
    history::{
        carrying::{self, EarlierJob, LIFETIME_MILLIS},
        inputs::{BUILT, Difference, IF_READ, Input, Inputs, MENTIONED, PRESENCE, SETTING, VARIABLE},
    },
    report::{Cause, Row, counted},
    suite::{ModuleIx, Suite, TestIx},
};
use flakesift_proto::{
    v1::JobSpec,
    worker::{Listing, PresentInputs},
};
use flakesift_snapshot::digest_of;

use super::{numbered, provenance_of};
use crate::{
    error::{Error, invalid},
    store::{JobId, JobInputs, Reader, Store, now_unix_millis},
};

/// A job in 16 parts each day, for as long as a pass counts.
const MOST_EARLIER_JOBS: usize = 512;
/// Of those jobs together, which bounds the memory.
const MOST_EARLIER_INPUTS: usize = 1_000_000;

/// Only a job about the whole suite does. Whoever names a test or an order wants to see it run.
pub fn keeps_inputs(spec: &JobSpec) -> bool {
    let is_whole = spec.selection.as_ref().is_none_or(|own| own.targets.is_empty() && own.order.is_empty());
    let is_long = spec.stopping_policy().is_ok_and(|policy| {
        policy.repeats.is_none() && !policy.only_measures && policy.passes_needed() >= FEWEST_PASSES_TO_CARRY
    });
    is_whole && is_long && spec.change.is_none()
}

/// The jobs of `reader` whose inputs are kept, the latest first.
pub(super) fn earlier_jobs(store: &Store, reader: &Reader) -> Result<Vec<(JobId, JobInputs)>, Error> {
    let since = now_unix_millis().saturating_sub(LIFETIME_MILLIS);
    let recent = reader.recordings.iter().filter(|recorded| recorded.unix_millis >= since);
    let jobs: BTreeSet<u64> = recent.filter_map(|recorded| recorded.job).collect();
    let load = |job| store.inputs(JobId(job)).map(|inputs| Some((JobId(job), inputs?))).transpose();
    let (mut earlier, mut inputs) = (Vec::new(), 0);
    for job in jobs.into_iter().rev().filter_map(load).take(MOST_EARLIER_JOBS) {
        let (id, job): (JobId, JobInputs) = job?;
        inputs += job.inputs.all().len();
        earlier.push((id, job));
        if inputs > MOST_EARLIER_INPUTS {
            break;
        }
    }
    Ok(earlier)
}

/// What the worker that lists the suite is to take the digests of, besides the project. Nothing if no digest is wanted.
pub fn wanted_inputs(store: &Store, spec: &JobSpec) -> Result<Option<Vec<String>>, Error> {
    let reader = match super::change::at_base(store, spec)? {
        Some(reader) => reader,
        None if keeps_inputs(spec) => store.history(&provenance_of(spec)?.project)?,
        None => return Ok(None),
    };
    let earlier = earlier_jobs(store, &reader)?;
    let read = earlier.iter().flat_map(|(_, job)| job.inputs.all()).filter(|input| !input.is_general);
    let names: BTreeSet<&String> = read.map(|input| &input.name).collect();
    Ok((keeps_inputs(spec) || !earlier.is_empty()).then(|| names.into_iter().cloned().collect()))
}

/// `digests` are as the worker gives them. No module is traced yet.
pub(super) fn inputs_of<'a>(
    spec: &JobSpec,
    listing: &Listing,
    digests: impl Iterator<Item = (&'a String, &'a u64)>,
) -> Inputs {
    let (policy, pins) = (spec.policy.clone().unwrap_or_default(), spec.selection.as_ref().map(|own| &own.pins));
    let modes: BTreeSet<_> = policy.modes.iter().collect();
    let chosen = short_digest((modes, policy.test_timeout_millis, pins, &spec.require));
    let chosen = Input::new(&format!("{SETTING}choice of runs"), chosen);
    let mut inputs: Inputs = digests.map(|(name, digest)| Input::new(name, *digest)).chain([chosen]).collect();
    inputs.modules = listing.modules.iter().map(|module| (module.clone(), None)).collect();
    inputs
}

fn short_digest(value: impl std::fmt::Debug) -> u64 {
    u64::from_str_radix(&digest_of(format!("{value:?}").as_bytes()).sha256[..16], 16).unwrap_or(1)
}

/// With the digests of what earlier jobs have read.
pub(super) fn present_of(spec: &JobSpec, listing: &Listing, sent: &PresentInputs) -> Inputs {
    let read: BTreeMap<_, _> = sent.wanted.iter().map(|(name, digest)| (format!("{IF_READ}{name}"), *digest)).collect();
    inputs_of(spec, listing, sent.own.iter().chain(&read))
}

/// An earlier job, against the present.
struct Compared<'a> {
    id: JobId,
    job: &'a JobInputs,
    difference: Difference<'a>,
    is_repeated: bool,
}

impl Compared<'_> {
    fn kind(&self, module: &str) -> EarlierJob {
        match (self.difference.unchanged_modules.contains(module), self.is_repeated) {
            (false, _) => EarlierJob::Outdated,
            (true, true) => EarlierJob::Repeated,
            (true, false) => EarlierJob::Unchanged,
        }
    }
}

/// Stores the job's own inputs, and adds what it carries to its listing.
pub fn begin(
    store: &Store,
    id: JobId,
    spec: &JobSpec,
    listing: &mut Listing,
    sent: &PresentInputs,
) -> Result<(), Error> {
    let mut reader = store.history(&provenance_of(spec)?.project)?;
    let expired =
        reader.recordings.iter().filter(|own| own.unix_millis < now_unix_millis().saturating_sub(LIFETIME_MILLIS));
    store.remove_inputs(expired.filter_map(|own| own.job))?;
    let is_fresh = spec.policy.as_ref().is_some_and(|policy| policy.fresh);
    let earlier = if is_fresh { Vec::new() } else { earlier_jobs(store, &reader)? };
    let (present, mut seeds) = (present_of(spec, listing, sent), HashSet::from([spec.seed]));
    let compared: Vec<_> = (earlier.iter())
        .map(|(id, job)| {
            let difference = job.inputs.difference(&present, &sent.compiled_endings, |_| false);
            Compared { id: *id, job, difference, is_repeated: !seeds.insert(job.seed) }
        })
        .collect();

    let (mut own, mut carried) = (inputs_of(spec, listing, sent.own.iter()), Carried::default());
    for (number, module) in (0..).zip(&listing.modules) {
        let mut unchanged = compared.iter().filter(|earlier| earlier.kind(module) != EarlierJob::Outdated);
        match unchanged.find_map(|earlier| earlier.job.inputs.reads(module)) {
            Some(reads) => own.set_reads(module, reads),
            None => carried.untraced.extend(sent.can_trace.then_some(ModuleIx(number))),
        }
    }
    let origin = short_digest((BTreeMap::from_iter(&sent.own), Vec::from_iter(earlier.iter().map(|own| own.1.seed))));
    store.set_inputs(id, &JobInputs { inputs: own, seed: spec.seed, origin, coverage: None })?;
    if !compared.is_empty() {
        let suite = listing.suite().map_err(invalid)?;
        (carried.tests, carried.coverage) = carry(&mut reader, &suite, &compared)?;
        carry_conditions(store, &suite, &compared, &mut carried.tests)?;
        listing.notes.extend(note(&carried, &compared));
    }
    listing.carried = Some(carried.into());
    Ok(())
}

/// `compared` is never empty.
fn carry(reader: &mut Reader, suite: &Suite, compared: &[Compared]) -> Result<(Vec<CarriedTest>, Coverage), Error> {
    let module_of = |test: usize| suite.module_name(suite.tests()[test].module);
    let coverage_of = |earlier: &Compared| {
        let own = earlier.job.coverage.unwrap_or(Coverage { meetings: u32::MAX, ..Coverage::default() });
        let is_part = |other: &&Compared| other.job.origin == earlier.job.origin && other.job.seed != earlier.job.seed;
        let parts = compared.iter().filter(is_part).filter(|other| !other.is_repeated);
        parts.filter_map(|other| other.job.coverage).fold(own, Coverage::with_part)
    };
    let mut modules = HashMap::<&str, (usize, HashMap<u64, EarlierJob>)>::new();
    for module in (0..suite.len()).map(module_of) {
        let kinds = || compared.iter().map(|earlier| (earlier.id.0, earlier.kind(module))).collect();
        modules.entry(module).or_insert_with(|| (0, kinds())).0 += 1;
    }
    let left_by = |earlier: &&Compared| {
        let changed = modules.values().filter(|(_, kinds)| kinds[&earlier.id.0] == EarlierJob::Outdated);
        let changed = changed.map(|(tests, _)| tests).sum::<usize>();
        (coverage_of(earlier).meetings.max(meetings_with(changed, suite.abilities().hosting)), changed)
    };
    let closest = compared.iter().min_by_key(left_by).unwrap_or(&compared[0]);
    let owed = coverage_of(closest).meetings;

    let since = now_unix_millis().saturating_sub(LIFETIME_MILLIS);
    reader.recordings.retain(|recorded| recorded.unix_millis >= since);
    let (numbers, positions) = numbered(reader, suite.tests().iter().map(|test| &*test.id));
    let mut tests = vec![CarriedTest { is_new: true, ..CarriedTest::default() }; suite.len()];
    reader.each(&numbers, None, |number, history| {
        let test = positions[&number];
        let (_, kinds) = &modules[module_of(test)];
        let kind = |job| kinds.get(&job).copied().unwrap_or(EarlierJob::Outdated);
        tests[test] = carrying::of_test(&history, kind, Some(closest.id.0), since);
        Ok::<_, Error>(())
    })?;
    let meetings = owed.max(meetings_with(tests.iter().filter(|test| test.is_new).count(), suite.abilities().hosting));
    // Which pairs that job left unmet is not known.
    tests.iter_mut().for_each(|test| test.is_new |= owed > 0);

    let same = compared.iter().filter(|earlier| !earlier.is_repeated && earlier.difference.example.is_none());
    let same = same.filter(|earlier| earlier.difference.unchanged_modules.len() == earlier.job.inputs.modules.len());
    let has_native_findings = [closest, &compared[0]].into_iter().any(|own| coverage_of(own).has_native_findings);
    if !tests.iter().any(CarriedTest::has_passes) {
        return Ok((tests, Coverage { has_native_findings, ..Coverage::default() }));
    }
    let coverage = Coverage {
        meetings,
        native_runs: same.map(|earlier| coverage_of(earlier).native_runs).fold(0, u32::saturating_add),
        native_differs: coverage_of(closest).native_differs,
        has_native_findings,
        shared_meetings: 0,
    };
    Ok((tests, coverage))
}

/// Gives each test the conditions of the latest job that showed any with its present inputs.
fn carry_conditions(
    store: &Store,
    suite: &Suite,
    compared: &[Compared],
    tests: &mut [CarriedTest],
) -> Result<(), Error> {
    let positions: HashMap<&str, TestIx> = suite.indices().map(|test| (suite.id(test), test)).collect();
    for earlier in compared.iter().filter(|earlier| !earlier.difference.unchanged_modules.is_empty()) {
        for Row { test: mut report, .. } in store.overview(earlier.id)?.into_iter().flat_map(|overview| overview.rows) {
            let Some(&test) = positions.get(&*report.id) else { continue };
            let is_explained = report.conditions.first().is_some_and(|first| Some(first.cause) == report.cause);
            let is_unchanged = earlier.kind(suite.module_name(suite.module_of(test))) != EarlierJob::Outdated;
            if is_explained && is_unchanged && tests[test.index()].conditions.is_empty() {
                // Races are run again.
                report.conditions.retain(|own| own.cause != Cause::Concurrency);
                // What that job only carried expires with the one that showed it.
                report.conditions.retain_mut(|own| own.earlier_job.replace(earlier.id.to_string()).is_none());
                tests[test.index()].conditions = report.conditions;
            }
        }
    }
    Ok(())
}

fn note(carried: &Carried, compared: &[Compared]) -> Option<String> {
    let (tests, latest) = (carried.tests.iter().filter(|test| test.has_passes()).count(), &compared[0]);
    let change = latest.difference.example.map(|name| {
        let what = [
            (VARIABLE, "the variable "),
            (SETTING, "the "),
            (BUILT, "the test binary of "),
            (PRESENCE, "the presence of "),
            (MENTIONED, ""),
        ];
        let described = what.iter().find_map(|(start, words)| Some(format!("{words}{}", name.strip_prefix(start)?)));
        format!("{} has changed since job {}", described.unwrap_or(name.into()), latest.id)
    });
    if tests == 0 {
        return change.map(|change| format!("No pass is carried over, because {change}."));
    }
    let counting = compared.iter().filter(|own| !own.is_repeated && !own.difference.unchanged_modules.is_empty());
    Some(format!(
        "Passes of {} of {} are carried over from {}, as their inputs are unchanged. --fresh starts afresh.",
        tests,
        counted(carried.tests.len(), "test"),
        counted(counting.count(), "earlier job"),
    ))
}
