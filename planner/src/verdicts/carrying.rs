//! What earlier jobs add to a report, and what this job leaves for later ones.

use flakesift_core::{
    carried::Coverage,
    comparison::exact_p_value,
    outcome::{Mode, Tally},
    policy::Part,
    report::{OrderEffect, Report, Score, StopCode, Stopped, TestReport, Verdict, counted},
    suite::TestIx,
};

use super::{JobEnd, Verdicts};
use crate::{
    evidence::{job::BASELINE_ROUNDS, native::Seen},
    rounds::needs::need,
};

/// Passes that are this unlikely at a test's earlier rate show that something outside its inputs has changed.
const CHANGE_LEVEL: f64 = 0.001;

/// The verdict of a test that has passed all its runs in a part of a job.
pub(super) fn of_part(Part { number, count }: Part) -> (Verdict, Stopped) {
    let message = format!(
        "This job is part {number} of {count}. After `flakesift merge` of their stores, `flakesift run` gives the verdict."
    );
    (Verdict::Undecided, Stopped::new(StopCode::Part, message))
}

impl Verdicts<'_> {
    /// A failure shows that something has changed after all, so no earlier pass counts then.
    pub(super) fn carried(&self, test: TestIx, mode: Mode) -> Tally {
        Tally { passed: if self.view.has_failed(test) { 0 } else { self.view.job.carried_in(test, mode) }, failed: 0 }
    }

    /// The outcomes for which earlier jobs called it NOD, if it has not failed here and they still speak for it.
    pub(super) fn earlier_flakiness(&self, test: TestIx) -> Option<Tally> {
        let (view, own) = (&self.view, self.view.job.carried.of(test)?);
        let earlier = Tally { passed: own.passes_among_failures, failed: own.failures };
        let since = view.ledger[test].counts().scored() + Tally { passed: own.recent_passes, failed: 0 };
        Some(earlier)
            .filter(|_| earlier.is_mixed() && !view.has_failed(test) && exact_p_value(earlier, since) > CHANGE_LEVEL)
    }

    /// For what has only native runs to be judged on.
    pub(super) fn carried_natively(&self, seen: &Seen) -> Tally {
        let is_healthy = seen.tally.passed > 0 && seen.tally.failed == 0;
        Tally { passed: if is_healthy { self.view.native.carried_runs(self.view.job) } else { 0 }, failed: 0 }
    }

    pub(super) fn describe_carried(&self, test: TestIx, report: &mut TestReport) {
        let job = self.view.job;
        let passes: Tally = Mode::SCORED.iter().map(|&mode| self.carried(test, mode)).sum();
        report.carried_passes = Some(passes.passed).filter(|&passes| passes > 0);
        let recent =
            job.carried.of(test).map(|own| own.recent_passes).filter(|&own| own > 0 && !self.view.has_failed(test));
        let failures =
            job.carried.of(test).map(|own| own.failures).filter(|&own| own > 0 && !self.view.has_failed(test));
        report.notes.extend(failures.map(|failures| {
            format!(
                "It has not failed here, but did {} in earlier jobs with the same inputs.",
                counted(failures, "time")
            )
        }));
        let own = report.outcomes.total();
        if let Some(earlier) = self.earlier_flakiness(test).filter(|_| report.verdict == Verdict::Nod) {
            (report.flaky, report.reproduced) = (true, Some(false));
            report.order_effect = Some(OrderEffect::Inconclusive);
            report.score = Score::new(job.policy.prior, own + earlier, 0, report.score.upper_by_mode);
            return;
        }
        report.recent_upper = recent.map(|passed| job.policy.prior.posterior(own + Tally { passed, failed: 0 }).upper);
    }

    /// `report` is that of the job.
    pub fn coverage(&self, report: &Report, reason: &JobEnd) -> Coverage {
        let (view, job) = (&self.view, self.view.job);
        let healthy = job.targets.iter().filter(|&&test| !view.has_failed(test));
        let needs = healthy.filter_map(|&test| need(view, test)).filter(|need| need.mode != Mode::Isolated);
        // The runs in which pairs overlap come last, so a job that was cut short may lack just those.
        let is_whole = *reason == JobEnd::Finished || self.schedule.has_deepened;
        let meetings = needs.map(|need| need.outcomes).max().unwrap_or(u32::from(!is_whole));
        let is_only_native = |test: &TestReport| {
            let Tally { failed, .. } = test.outcomes.native;
            test.race.is_some() || (failed > 0 && failed == test.outcomes.total().failed && test.verdict != Verdict::Od)
        };
        let is_unchecked = job.carried.coverage.has_native_findings && !is_whole;
        let unlisted = view.native.unlisted.values().map(|seen| seen.tally.passed).filter(|&passes| passes > 1);
        let meetings = if self.schedule.owes_rounds() { meetings.max(self.schedule.rounds_left()) } else { meetings };
        let is_sharing = job.policy.part.is_some() && meetings == 0;
        Coverage {
            meetings: meetings.saturating_add(job.meetings_of_all_parts() - job.meetings()),
            shared_meetings: if is_sharing { job.meetings().saturating_sub(BASELINE_ROUNDS) } else { 0 },
            native_runs: if view.native.is_usable() { unlisted.fold(view.native.runs, u32::min) } else { 0 },
            native_differs: view.native.differs,
            has_native_findings: is_unchecked || report.entries().any(is_only_native),
        }
    }
}
