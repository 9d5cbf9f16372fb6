//! What a job adds to its project's history: the outcomes that its verdicts rest on, and no others.

use std::collections::{BTreeMap, HashMap};

use flakesift_core::{
    history::recording::{Judged, Layer, Recording},
    outcome::{Failure, Mode, Status},
    report::{TestReport, Verdict},
    run::RunRecord,
    suite::TestIx,
};

use super::Verdicts;

/// Beyond this, a failure keeps only its type.
const MOST_MESSAGE_BYTES: usize = 64 << 20;

/// Takes the job's records again, in their order, since the planner keeps no messages. A test's number is its position.
pub struct RecordingBuilder<'a> {
    verdicts: Verdicts<'a>,
    began_unix_millis: u64,
    next_run: u64,
    recording: Recording,
    /// Outside the original order, outcomes are only counted.
    failures: HashMap<(Mode, TestIx, Status, u32), u32>,
}

impl<'a> RecordingBuilder<'a> {
    pub fn new(verdicts: Verdicts<'a>, began_unix_millis: u64) -> Self {
        Self { verdicts, began_unix_millis, next_run: 0, recording: Recording::default(), failures: HashMap::new() }
    }

    pub fn add(&mut self, RunRecord { spec, result, worker, finished_at, .. }: RunRecord) {
        let (job, view, number) = (self.verdicts.view.job, &self.verdicts.view, self.next_run);
        self.next_run += 1;
        let is_original = spec.mode == Mode::Original;
        let Some(had_other_runs) = view.ledger.entered(number).filter(|_| is_original || !result.non_passes.is_empty())
        else {
            return;
        };
        let order = result.reordered.unwrap_or_else(|| job.tests(&spec.order));
        let mut layer =
            Layer::new(self.began_unix_millis.saturating_add(finished_at.as_millis() as u64), &worker, spec.mode);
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
                    let failures = &mut self.recording.failures;
                    let message =
                        if failures.bytes() < MOST_MESSAGE_BYTES { failed.failure.message } else { String::new() };
                    let failure = failures.position_of(Failure { message, ..failed.failure });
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

    /// `reports` are those of [`Verdicts::judged`].
    pub fn finish(mut self, reports: &[TestReport]) -> Recording {
        let view = &self.verdicts.view;
        // Until the baseline has vouched for the sandbox, a failure may be our own doing.
        if view.setup.is_none() {
            return Recording::default();
        }
        let mut layers = BTreeMap::new();
        let new = |&(mode, count): &(Mode, u32)| Layer { count, ..Layer::new(self.began_unix_millis, "", mode) };
        for ((position, test), report) in (0..).zip(self.verdicts.judged()).zip(reports) {
            for mode in [Mode::Shuffled, Mode::Isolated, Mode::Probe] {
                if let passes @ 1.. = view.ledger[test].counts().tallies[mode].passed {
                    layers.entry((mode, passes)).or_insert_with_key(new).passed.push(test.0);
                }
            }
            if matches!(report.verdict, Verdict::Od | Verdict::Nod | Verdict::Broken) {
                let (&TestReport { verdict, kind, cause, .. }, is_deterministic) =
                    (report, report.deterministic == Some(true));
                let culprit = report.culprits.first().cloned().unwrap_or_default();
                self.recording
                    .findings
                    .push((test.0, Judged { verdict, kind, is_deterministic, cause, culprit, position }));
            }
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
