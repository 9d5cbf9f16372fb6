//! What the runs of the project's own command add to a report: they correct the verdicts of our runs, judge the tests
//! that only they have, and give the failures outside any test.

use std::collections::BTreeSet;

use flakesift_core::{
    outcome::{Mode, Tally},
    report::{
        Basis, Measured, NativeRuns, OrderEffect, Reproduce, SUITE_FAILURE, StopCode, Stopped, TestReport, Verdict,
        counted,
    },
    run::{Incident, IncidentKind},
    suite::TestIx,
};

use super::{JobEnd, Verdicts};
use crate::evidence::native::Seen;

pub(super) fn suite_failure_id(subject: &str) -> String {
    format!("{SUITE_FAILURE} {subject}").trim_end().to_owned()
}

impl Verdicts<'_> {
    pub(super) fn native_runs(&self) -> Option<NativeRuns> {
        let native = &self.view.native;
        let (command, runs, differs) = (native.command.clone(), native.runs, native.differs);
        let overlaps = &self.view.overlaps;
        let (concurrent_runs, overlap_coverage) = (overlaps.concurrent_runs, overlaps.coverage(&self.view.job.suite));
        native.is_usable().then_some(NativeRuns { command, runs, differs, concurrent_runs, overlap_coverage })
    }

    /// For a command that ran no test.
    pub(super) fn native_note(&self) -> Option<String> {
        let native = &self.view.native;
        let error = native.first_error().map(|error| format!(" It ended with: {error}")).unwrap_or_default();
        (native.runs > 0 && !native.is_usable() && !native.is_pending(self.view.job)).then(|| {
            format!(
                "`{}` ran no test, so no verdict was checked against the project's own command. Name another with \
                 --native-command.{error}",
                native.command
            )
        })
    }

    /// Takes the verdict of our own runs.
    pub(super) fn with_native(&self, test: TestIx, own: (Verdict, Stopped), reason: &JobEnd) -> (Verdict, Stopped) {
        let (job, native) = (self.view.job, &self.view.native);
        let (entry, seen) = (&self.view.ledger[test], native.of(test));
        let has_no_own =
            entry.is_set_aside || job.is_only_native() || entry.was_only_left_out() && seen.tally.total() > 0;
        let nod = |message: &str| (Verdict::Nod, Stopped::new(StopCode::Exhausted, message));
        let has_race = self.view.findings.of(test).race.is_some() && seen.tally.failed > 0;
        let is_owed =
            *reason != JobEnd::Finished && native.owed(test, job) > seen.tally.total().saturating_sub(native.runs);
        match own.0 {
            Verdict::NonFlaky | Verdict::Nod | Verdict::Undecided if has_race => {
                (Verdict::Nod, Stopped::new(StopCode::Confirmed, "Fresh runs show that it fails beside another test."))
            }
            _ if has_no_own => self.native_verdict(seen, reason),
            // The command does what our runs do, so a failure every time is no matter of chance.
            Verdict::NonFlaky if seen.tally.failed > 0 && seen.tally.passed == 0 && !native.differs => {
                self.native_verdict(seen, reason)
            }
            Verdict::NonFlaky if seen.tally.failed > 0 => self.stopped_by_write(seen).unwrap_or_else(|| {
                nod("It fails under the project's own command, and never when flakesift runs one test at a time.")
            }),
            Verdict::NonFlaky if native.is_pending(job) || is_owed => (Verdict::Undecided, self.cut_short(reason)),
            Verdict::Broken if seen.tally.passed > 0 => {
                nod("It has passed under the project's own command, and never in flakesift's runs.")
            }
            Verdict::Broken
                if native.green_runs > 0 && native.is_usable() && seen.tally.failed == 0 && self.is_asked(test) =>
            {
                let message = format!(
                    "It fails in flakesift's runs, but `{}` passes, and gives no outcome for it.",
                    native.command
                );
                (Verdict::Skipped, Stopped::new(StopCode::AlwaysSkipped, message))
            }
            _ => own,
        }
    }

    fn is_asked(&self, test: TestIx) -> bool {
        self.view.job.watched.binary_search(&test).is_err()
    }

    fn cut_short(&self, reason: &JobEnd) -> Stopped {
        let wanted = counted(self.view.native.wanted(self.view.job), "run");
        reason.stopped(&format!("after {} of the {wanted} of the project's own command", self.view.native.runs))
    }

    fn stopped_by_write(&self, seen: &Seen) -> Option<(Verdict, Stopped)> {
        let write =
            self.view.native.stopped_write.as_ref().filter(|_| seen.tally.failed > 0 && seen.tally.passed == 0)?;
        let message = format!("Its failures may be flakesift's own doing. {}", write.advice());
        Some((Verdict::Undecided, Stopped::new(StopCode::WriteStopped, message)))
    }

    /// For what has only native runs to be judged on.
    fn native_verdict(&self, seen: &Seen, reason: &JobEnd) -> (Verdict, Stopped) {
        let (job, Tally { passed, failed }) = (self.view.job, seen.tally);
        let carried = self.carried_natively(seen);
        let (verdict, code, message) = match self.stopped_by_write(seen) {
            Some(stopped) => return stopped,
            None if seen.tally.is_mixed() => {
                (Verdict::Nod, StopCode::Exhausted, "It both passed and failed under the project's own command.".into())
            }
            None if passed > 0 && passed + carried.passed >= job.passes_wanted_natively() => {
                return (Verdict::NonFlaky, Stopped::settled(job.policy.prior, seen.tally + carried));
            }
            None if self.view.native.is_pending(job) => return (Verdict::Undecided, self.cut_short(reason)),
            None if let Some(part) = job.policy.part.filter(|_| passed > 0) => return super::carrying::of_part(part),
            None if failed > 1 => {
                let message = format!("It failed all {} of the project's own command.", counted(failed, "run"));
                (Verdict::Broken, StopCode::AlwaysFails, message)
            }
            None if seen.skips > 0 && seen.tally.total() == 0 => {
                (Verdict::Skipped, StopCode::AlwaysSkipped, "It was skipped in every run.".into())
            }
            None => {
                let (outcomes, needed) = (seen.tally.total(), job.passes_wanted_natively());
                let message = format!("Only {outcomes} of its runs gave a pass or a failure, and it needs {needed}.");
                (Verdict::Undecided, StopCode::TooFewOutcomes, message)
            }
        };
        (verdict, Stopped::new(code, message))
    }

    /// For a report whose verdict rests on native runs, and has no command of its own.
    pub(super) fn describe_native(&self, report: &mut TestReport, seen: &Seen) {
        let Tally { passed, failed } = report.outcomes.native;
        match report.verdict {
            Verdict::Nod if report.order_effect.is_none() => {
                (report.order_effect, report.reproduced) = (Some(OrderEffect::Inconclusive), Some(failed > 1));
                report.flaky = true;
            }
            Verdict::Broken | Verdict::Skipped => report.flaky = false,
            _ if report.stopped.code == StopCode::WriteStopped => report.flaky = false,
            _ => report.flaky |= passed + failed > 0 && report.outcomes.total().is_mixed(),
        }
        let is_finding = report.verdict == Verdict::Nod || report.is_suite_failure();
        if failed > 0 && is_finding && report.reproduce.as_ref().is_none_or(|own| own.failures == 0) {
            let command = seen.command.clone().unwrap_or_default();
            let attempts = if command == self.view.native.command { self.view.native.runs } else { passed + failed };
            let (passing_command, replay_file, failures) = (None, None, failed.min(attempts));
            report.reproduce = Some(Reproduce { command, attempts, failures, passing_command, replay_file });
        }
    }

    fn native_report(&self, id: &str, seen: &Seen, (verdict, stopped): (Verdict, Stopped)) -> TestReport {
        let tally = |mode| if mode == Mode::Native { seen.tally } else { Tally::default() };
        let measured = Measured::new(self.view.job.policy.prior, tally, seen.trailing_failures, &seen.failures);
        let carried = self.carried_natively(seen);
        let with_carried = |mode| if mode == Mode::Native { seen.tally + carried } else { Tally::default() };
        let scored = Measured::new(self.view.job.policy.prior, with_carried, seen.trailing_failures, &seen.failures);
        let mut report = TestReport::new(id, verdict, Basis::Confirmed, stopped, measured.scored_as(scored));
        report.carried_passes = Some(carried.passed).filter(|&passes| passes > 0);
        self.describe_native(&mut report, seen);
        report
    }

    /// The tests that the project's own command runs, and that the listing lacks.
    pub(super) fn unlisted_reports(&self, reason: &JobEnd) -> impl Iterator<Item = TestReport> {
        // An id that is new in each run is a listed test's, which has its own report.
        let is_real = |seen: &Seen| seen.tally.total() > 1 || seen.tally.failed > 0;
        self.view.native.unlisted.iter().filter(move |(_, seen)| is_real(seen)).map(|(id, seen)| {
            let mut report = self.native_report(id, seen, self.native_verdict(seen, reason));
            report.order_effect = report.order_effect.map(|_| OrderEffect::Untested);
            report
        })
    }

    /// The numbers of the runs with the suite failure, or the unlisted test's failure, of this id.
    pub(super) fn native_failures_of(&self, id: &str) -> BTreeSet<u64> {
        let native = &self.view.native;
        let outside = native.suite_failures().find(|(subject, ..)| suite_failure_id(subject) == id);
        outside.map(|(.., seen)| seen).or_else(|| native.unlisted.get(id).cloned()).unwrap_or_default().failed_in
    }

    pub(super) fn unlisted_note(&self, reason: &JobEnd) -> Option<String> {
        let mut reports = self.unlisted_reports(reason);
        let example = reports.next()?.id;
        Some(format!(
            "Only the project's own command runs {}, such as {example}. Those are judged on its runs, and other \
             orders are not covered.",
            counted(reports.count() + 1, "test")
        ))
    }

    /// `uncollected` has the modules that the report's errors tell of.
    pub(super) fn suite_failures(&self, reason: &JobEnd, uncollected: &[Incident]) -> Vec<TestReport> {
        let job = self.view.job;
        let is_news = |(_, kind, seen): &(&str, IncidentKind, Seen)| match kind {
            _ if seen.tally.passed > 0 => true,
            IncidentKind::Collection => uncollected.is_empty(),
            // A part of the suite cannot meet a threshold of coverage.
            IncidentKind::ExitStatus => !job.is_narrow(),
            _ => true,
        };
        let report = |(subject, _, seen): (&str, IncidentKind, Seen)| {
            let mut report = self.native_report(&suite_failure_id(subject), &seen, self.native_verdict(&seen, reason));
            report.order_effect = None;
            if let Some((suspect, comparison)) = self.view.findings.suite_suspects.get(subject) {
                report.culprits.extend(comparison.shown.then(|| vec![job.suite.id(*suspect).to_owned()]));
                report.experiments.push(comparison.clone());
            }
            report
        };
        self.view.native.suite_failures().filter(is_news).map(report).collect()
    }
}
