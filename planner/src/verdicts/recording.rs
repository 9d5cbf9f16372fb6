//! What a job adds to its project's history: the outcomes that its verdicts rest on, and no others.

use std::collections::{BTreeMap, HashMap};

use flakesift_core::{
    history::recording::{Failures, Judged, Layer, Recording},
    outcome::{Failure, Mode, Status},
    report::{Report, StopCode, TestReport, Verdict},
    run::{IncidentKind, RunRecord, RunResult},
    suite::TestIx,
};

use super::{Verdicts, native::suite_failure_id};
use crate::evidence::native::failure_of;

/// Beyond this, a failure keeps only its type.
const MOST_MESSAGE_BYTES: usize = 64 << 20;

/// Takes the job's records again, in their order, since the planner keeps no messages. A test's number is its position.
pub struct RecordingBuilder<'a> {
    verdicts: Verdicts<'a>,
    report: &'a Report,
    /// The numbers of the report's entries, unless their failures may be our own doing.
    numbers: HashMap<&'a str, u32>,
    began_unix_millis: u64,
    next_run: u64,
    recording: Recording,
    /// Outside the original order, outcomes are only counted.
    failures: HashMap<(Mode, TestIx, Status, u32), u32>,
}

impl<'a> RecordingBuilder<'a> {
    /// `report` is that of the verdicts.
    pub fn new(verdicts: Verdicts<'a>, report: &'a Report, began_unix_millis: u64) -> Self {
        let (listed, suite) = (verdicts.judged(), &verdicts.view.job.suite);
        let further_ids = report.entries().skip(listed.len()).map(|entry| entry.id.clone()).collect();
        let numbered = report.entries().zip(listed.iter().map(|test| test.0).chain(suite.len() as u32..));
        let trusted =
            numbered.filter(|(entry, _)| report.native.is_some() && entry.stopped.code != StopCode::WriteStopped);
        let numbers = trusted.map(|(entry, number)| (&*entry.id, number)).collect();
        let recording = Recording { further_ids, ..Recording::default() };
        Self { verdicts, report, numbers, began_unix_millis, next_run: 0, recording, failures: HashMap::new() }
    }

    pub fn add(&mut self, RunRecord { spec, result, worker, finished_at, .. }: RunRecord) {
        let (job, view, number) = (self.verdicts.view.job, &self.verdicts.view, self.next_run);
        self.next_run += 1;
        let mut layer =
            Layer::new(self.began_unix_millis.saturating_add(finished_at.as_millis() as u64), &worker, spec.mode);
        if spec.mode == Mode::Native {
            let order = result.reordered.clone().unwrap_or_else(|| job.tests(&spec.order));
            return self.add_native(layer, &order, result, job.has_other_tests(&spec));
        }
        let is_original = spec.mode == Mode::Original;
        let Some(had_other_runs) = view.ledger.entered(number).filter(|_| is_original || !result.non_passes.is_empty())
        else {
            return;
        };
        let order = result.reordered.unwrap_or_else(|| job.tests(&spec.order));
        let mut non_passes = result.non_passes.into_iter().peekable();
        for (position, &test) in (0..result.reached).zip(&order) {
            let (entry, non_pass) = (&view.ledger[test], non_passes.next_if(|next| next.position == position));
            // Only a target's failures are checked for being our own doing.
            let status = non_pass.as_ref().map_or(Status::Passed, |non_pass| non_pass.status);
            if !job.is_target(test) || !entry.stands(number, had_other_runs, status) {
                continue;
            }
            match non_pass {
                None => layer.passed.push(test.0),
                Some(skip) if skip.status == Status::Skipped => layer.others.push((test.0, skip.status, None)),
                Some(failed) if failed.status.is_failure() && view.ledger.stopped_write(test).is_none() => {
                    let failure = position_of(&mut self.recording.failures, failed.failure);
                    layer.others.push((test.0, failed.status, Some(failure)));
                    if !is_original {
                        *self.failures.entry((spec.mode, test, failed.status, failure)).or_default() += 1;
                    }
                }
                Some(_) => {}
            }
        }
        self.recording.layers.extend(is_original.then_some(layer));
    }

    /// Of a run with other tests than the job's, only the outcomes of the job's own tests count.
    fn add_native(&mut self, layer: Layer, order: &[TestIx], result: RunResult, has_other_tests: bool) {
        let (suite, native) = (&self.verdicts.view.job.suite, result.native.unwrap_or_default());
        let is_whole = !has_other_tests && !self.verdicts.view.job.is_narrow();
        if result.incidents.is_empty() && !native.is_red && result.reached > 0 && is_whole {
            self.recording.runs_without_suite_failures.push(layer.unix_millis);
        }
        let number = |id: &str| self.numbers.get(id).copied();
        let mut outcomes: Vec<_> = order
            .iter()
            .take(result.reached as usize)
            .map(|&test| (number(suite.id(test)), Status::Passed, Failure::default()))
            .collect();
        for own in result.non_passes {
            let outcome = &mut outcomes[own.position as usize];
            (outcome.1, outcome.2) = (own.status, own.failure);
        }
        let retried = native.retried.iter().filter_map(|&position| order.get(position as usize));
        outcomes.extend(retried.map(|&test| (number(suite.id(test)), Status::Passed, Failure::default())));
        outcomes.extend(
            native
                .unlisted
                .into_iter()
                .filter(|_| !has_other_tests)
                .map(|(id, status, failure)| (number(&id), status, failure)),
        );
        for (subject, kind, _) in self.verdicts.view.native.suite_failures().filter(|_| !has_other_tests) {
            let own = number(&suite_failure_id(subject));
            match result.incidents.iter().find(|incident| incident.subject == subject) {
                Some(incident) => outcomes.push((own, Status::Failed, failure_of(incident))),
                None if kind == IncidentKind::ExitStatus && native.is_red => {}
                None => outcomes.push((own, Status::Passed, Failure::default())),
            }
        }
        // A pass on a retry comes after its failure.
        let mut passes = Layer::new(layer.unix_millis, &layer.worker, layer.mode);
        let mut others = layer;
        for (test, status, failure) in
            outcomes.into_iter().filter_map(|(test, status, failure)| Some((test?, status, failure)))
        {
            let failure = status.is_failure().then(|| position_of(&mut self.recording.failures, failure));
            match status {
                Status::Passed => passes.passed.push(test),
                _ => others.others.push((test, status, failure)),
            }
        }
        self.recording.layers.extend([others, passes]);
    }

    pub fn finish(mut self) -> Recording {
        let view = &self.verdicts.view;
        // Until the baseline has vouched for the sandbox, a failure may be our own doing.
        if view.setup.is_none() {
            return Recording::default();
        }
        let mut layers = BTreeMap::new();
        let new = |&(mode, count): &(Mode, u32)| Layer { count, ..Layer::new(self.began_unix_millis, "", mode) };
        let listed = self.verdicts.judged();
        for test in &listed {
            for mode in [Mode::Shuffled, Mode::Isolated, Mode::Probe] {
                if let passes @ 1.. = view.ledger[*test].counts().tallies[mode].passed {
                    layers.entry((mode, passes)).or_insert_with_key(new).passed.push(test.0);
                }
            }
        }
        let numbers = listed.iter().map(|test| test.0).chain(view.job.suite.len() as u32..);
        for ((position, number), report) in (0..).zip(numbers).zip(self.report.entries()) {
            // A verdict that is only carried over must expire with the job that found it.
            let is_carried =
                listed.get(position as usize).is_some_and(|&test| self.verdicts.earlier_flakiness(test).is_some());
            if matches!(report.verdict, Verdict::Od | Verdict::Nod | Verdict::Broken) && !is_carried {
                let (&TestReport { verdict, kind, cause, .. }, is_deterministic) =
                    (report, report.deterministic == Some(true));
                let culprit = report.blamed_tests().to_vec();
                self.recording
                    .findings
                    .push((number, Judged { verdict, kind, is_deterministic, cause, culprit, position }));
            }
        }
        for known in
            view.job.known_orders.iter().filter(|known| !known.is_heard && !view.ledger[known.test].has_failed())
        {
            let passes = view.findings.of(known.test).passes_of_known_order;
            self.recording.rechecks.extend((passes > 0 || known.replays == 0).then_some((known.test.0, passes)));
        }
        let mut failures: Vec<_> = self.failures.into_iter().collect();
        failures.sort_unstable_by_key(|&((mode, test, _, failure), _)| (mode, test, failure));
        for ((mode, test, status, failure), count) in failures {
            layers.entry((mode, count)).or_insert_with_key(new).others.push((test.0, status, Some(failure)));
        }
        self.recording.layers.extend(layers.into_values());
        self.recording
    }
}

fn position_of(failures: &mut Failures, failure: Failure) -> u32 {
    let message = if failures.bytes() < MOST_MESSAGE_BYTES { failure.message } else { String::new() };
    failures.position_of(Failure { message, ..failure })
}
