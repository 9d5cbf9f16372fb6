//! Turns the planner's state into a report.

use super::{
    Planner, causes,
    lab::State,
    ledger::History,
    needs::{awaits_isolation, is_elusive, need},
    pictures,
};
use crate::{
    investigate::{Case, Conclusion},
    outcome::{Side, Status},
    report::{
        Basis, Cause, DeeperJob, JobState, Kind, Measured, Report, Reproduce, StopCode, Stopped, TestReport, Verdict,
        counted, percent,
    },
    run::{Incident, RunSpec, StoppedWrite},
    suite::TestIx,
};

const ONLY_MEASURES: &str = "This job only measured the tests' features, and gives no verdict.";

/// What ended a job, or would if it ended now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Nothing: every question was answered as far as it can be.
    None,
    StillRunning,
    MaxRuns,
    Budget,
    Interrupted,
    Error(String),
}

impl Cut {
    pub fn job_state(&self) -> JobState {
        match self {
            Self::None | Self::MaxRuns | Self::Budget => JobState::Finished,
            Self::StillRunning => JobState::Running,
            Self::Interrupted => JobState::Interrupted,
            Self::Error(_) => JobState::Failed,
        }
    }

    fn stopped(&self, when: &str) -> Stopped {
        let (code, what) = match self {
            Self::MaxRuns => (StopCode::MaxRuns, "The job reached --max-runs"),
            Self::Budget => (StopCode::Budget, "The job reached its --budget"),
            Self::Interrupted => (StopCode::Interrupted, "The job was interrupted"),
            Self::Error(_) => (StopCode::Error, "The job failed"),
            Self::None | Self::StillRunning => (StopCode::Pending, "This report was made"),
        };
        Stopped::new(code, format!("{what} {when}."))
    }
}

/// Gives the shell command that repeats a run which the runner's own command cannot, and the file that it reads.
pub type ReplayCommand<'a> = &'a mut dyn FnMut(TestIx, &RunSpec) -> (String, String);

impl Planner {
    /// `uncollected` has the modules that could not be loaded when the suite was listed.
    pub fn report(&self, job_id: &str, cut: &Cut, uncollected: &[Incident], replay: ReplayCommand) -> Report {
        let mut report = self.report_without_tests(job_id, cut, uncollected);
        report.tests = self.judged().into_iter().map(|test| self.test_report(test, cut, replay)).collect();
        if *cut == Cut::None
            && !self.lab.job.has_bystanders
            && self.lab.job.policy.repeats.is_none()
            && report.with_verdict(Verdict::NonFlaky).next().is_some()
        {
            report.cost.deeper = self.deeper_job(report.cost.wall_seconds);
        }
        report
    }

    pub fn report_without_tests(&self, job_id: &str, cut: &Cut, uncollected: &[Incident]) -> Report {
        let job = &self.lab.job;
        let mut report = Report::empty(job_id.to_owned(), cut.job_state(), Some(job.seed), &job.policy);
        if let Cut::Error(error) = cut {
            report.errors.push(error.clone());
        }
        let unloadable =
            |incident: &Incident| format!("{} could not be collected: {}", incident.subject, incident.message);
        report.errors.extend(uncollected.iter().map(unloadable));
        report.notes.clone_from(&self.lab.state().notes);
        report.notes.extend(self.lab.state().stopped_write.as_ref().map(StoppedWrite::advice));
        report.notes.extend(self.expenses.notes(|module| uncollected.iter().any(|known| known.subject == module)));
        if self.lab.state().board.is_hunting && *cut != Cut::StillRunning {
            report.notes.push("The job ended before its provoked runs did, so more tests may be sensitive.".into());
        }
        report.cost = self.expenses.cost();
        if self.schedule.focused() > 0 && !matches!(cut, Cut::None | Cut::StillRunning) {
            report.notes.push(format!(
                "Rounds of just the riskiest {} went first. The whole suite has had {}, so a victim among them can \
                 still be missed.",
                counted(self.schedule.focused(), "test"),
                counted(report.cost.rounds, "round"),
            ));
        }
        report.notes.extend(job.policy.only_measures.then(|| ONLY_MEASURES.into()));
        // Runs that the budget stopped are not recorded, but they took their time.
        if let Some(budget) = job.policy.limits.budget.filter(|_| *cut == Cut::Budget) {
            report.cost.wall_seconds = report.cost.wall_seconds.max(budget.as_secs_f64());
        }
        let coverage = self.schedule.coverage();
        report.cost.pair_coverage = Some(coverage.share());
        if coverage.was_sharded && coverage.share() < 1.0 {
            let met = percent(coverage.share());
            report.notes.push(format!(
                "Rounds were split into shards, and {met} of the ordered pairs of tests met in a process."
            ));
        }
        report
    }

    pub fn test_report(&self, test: TestIx, cut: &Cut, replay: ReplayCommand) -> TestReport {
        let (job, state) = (&self.lab.job, self.lab.state());
        let (history, case) = (&state.ledger[test], state.cases.get(&test));
        let counts = history.counts();
        let measured =
            Measured::new(job.policy.prior, |mode| counts.tallies[mode], counts.trailing_failures, &history.failures());
        let (verdict, stopped) = self.verdict(&state, test, cut);
        let mut report = TestReport::new(job.suite.id(test), verdict, Basis::Confirmed, stopped, measured);
        // Until the baseline has vouched for the sandbox, a failure may be our own doing.
        let is_trusted = state.setting.is_some() && state.ledger.stopped_write(test).is_none();
        report.flaky = is_trusted && counts.everywhere().is_mixed();
        report.notes = notes(history);
        if let Some(case) = case.filter(|_| report.stopped.code != StopCode::WriteStopped) {
            report.experiments.clone_from(&case.experiments);
            report.notes.extend(case.notes.iter().cloned());
            self.describe_conclusion(&mut report, case, &mut |spec| replay(test, spec));
            causes::describe(&mut report, case, &job.suite, counts.everywhere().failed, &mut |spec| replay(test, spec));
            let (culprit, effect) = match &case.conclusion {
                Some(Conclusion::OrderDependent(od)) if od.kind == Kind::Brittle => (&od.culprit[..], Side::Pass),
                Some(Conclusion::OrderDependent(od)) => (&od.culprit[..], Side::Fail),
                _ => (&[][..], Side::Fail),
            };
            report.orders = pictures::orders(&state.ledger, &job.suite, test, culprit, effect).map(Box::new);
        }
        report
    }

    pub(super) fn verdict(&self, state: &State, test: TestIx, cut: &Cut) -> (Verdict, Stopped) {
        let job = &self.lab.job;
        let (history, case) = (&state.ledger[test], state.cases.get(&test));
        let scored = history.counts().scored();
        let undecided = |code, message: String| (Verdict::Undecided, Stopped::new(code, message));
        if let Some(write) = state.ledger.stopped_write(test) {
            return undecided(
                StopCode::WriteStopped,
                format!("Its failures may be flakesift's own doing. {}", write.advice()),
            );
        }
        if let Some(conclusion) = case.and_then(|case| case.conclusion.as_ref()) {
            return concluded(conclusion, history, job.suite.has_fixed_order());
        }
        if case.is_some_and(Case::is_open) {
            return (Verdict::Undecided, cut.stopped("before its failures were explained"));
        }
        if need(job, state, test).is_some() || state.setting.is_none() {
            let when = format!("after {} of the {} that it needs", scored.total(), counted(job.passes_needed, "run"));
            return (Verdict::Undecided, cut.stopped(&when));
        }
        if awaits_isolation(state, test) {
            return (Verdict::Undecided, cut.stopped("before it was run alone"));
        }
        let is_settled = !history.has_failed() && scored.passed >= job.passes_needed;
        if is_settled && *cut != Cut::None && self.schedule.owes_rounds() {
            (Verdict::Undecided, cut.stopped("before it had met the tests of other shards"))
        } else if is_settled {
            (Verdict::NonFlaky, Stopped::settled(job.policy.prior, scored))
        } else if is_elusive(history) || (history.absences > 0 && history.skips == 0) {
            let message = "Its id is missing from other collections of the suite, so it cannot be rerun. \
                           Give it an id that does not change.";
            undecided(StopCode::Unaddressable, message.into())
        } else if job.policy.repeats.is_some() && scored.failed >= job.passes_needed {
            let message = format!("It failed all {}, and no other order was tried.", counted(scored.failed, "run"));
            undecided(StopCode::AlwaysFails, message)
        } else if scored.total() > 0 || history.has_failed() {
            let message = format!(
                "Only {} of its runs gave a pass or a failure, and it needs {}.",
                scored.total(),
                job.passes_needed
            );
            undecided(StopCode::TooFewOutcomes, message)
        } else if history.skips > 0 {
            (Verdict::Skipped, Stopped::new(StopCode::AlwaysSkipped, "It was skipped in every run."))
        } else {
            undecided(StopCode::Unaddressable, "Every run ended before it was reached.".into())
        }
    }

    fn describe_conclusion(
        &self,
        report: &mut TestReport,
        case: &Case,
        replay: &mut dyn FnMut(&RunSpec) -> (String, String),
    ) {
        let suite = self.lab.suite();
        let (failing, passing) = match &case.conclusion {
            Some(Conclusion::OrderDependent(od)) => {
                report.kind = Some(od.kind);
                report.deterministic = Some(od.deterministic);
                report.imports = od.imports.iter().map(|&module| suite.module_name(module).to_owned()).collect();
                report.cause = (!od.imports.is_empty()).then_some(Cause::Import);
                let ids: Vec<String> = od.culprit.iter().map(|&test| suite.id(test).to_owned()).collect();
                let culprit = if ids.is_empty() { report.imports.clone() } else { ids };
                report.culprits.extend(Some(culprit).filter(|culprit| !culprit.is_empty()));
                (&od.failing, od.passing.as_ref())
            }
            Some(Conclusion::NotOrderDependent(nod)) => {
                report.order_effect = Some(nod.order_effect);
                report.reproduced = Some(nod.reproduced);
                report.cause = nod.cause;
                if let Some(blame) = &nod.blame {
                    (report.workers, report.environment) = (blame.workers.clone(), blame.environment.clone());
                }
                (&nod.failing, None)
            }
            Some(Conclusion::Broken) | None => return,
        };
        report.flaky = true;
        let passing_command = passing.and_then(|passing| passing.command.clone());
        report.reproduce = Some(Reproduce { passing_command, ..failing.describe(replay) });
    }

    /// Ruling out a fifth of the rate takes five times the rounds, and the rest of the job stays as it is.
    fn deeper_job(&self, wall_seconds: f64) -> Option<DeeperJob> {
        let job = &self.lab.job;
        let confidence = ((1.0 - (1.0 - job.policy.confidence) / 5.0) * 1e6).round() / 1e6;
        crate::policy::Policy { confidence, ..job.policy.clone() }.check().ok()?;
        let passes_needed = job.policy.prior.passes_needed(confidence);
        let more_rounds = self.lab.state().timing.round_seconds()? * f64::from(passes_needed - job.passes_needed);
        let wall_seconds = wall_seconds * (1.0 + more_rounds / self.expenses.process_seconds().max(f64::EPSILON));
        Some(DeeperJob { confidence, passes_needed, wall_seconds })
    }
}

fn concluded(conclusion: &Conclusion, history: &History, has_fixed_order: bool) -> (Verdict, Stopped) {
    match conclusion {
        Conclusion::OrderDependent(od) => {
            let message = match od.kind {
                Kind::Victim => "Fresh replays show that its context makes it fail.",
                Kind::Brittle => "Fresh replays show that it needs its context to pass.",
            };
            (Verdict::Od, Stopped::new(StopCode::Confirmed, message))
        }
        Conclusion::NotOrderDependent(nod) if nod.blame.is_some() => {
            (Verdict::Nod, Stopped::new(StopCode::Confirmed, "Its failures follow the worker."))
        }
        Conclusion::NotOrderDependent(_) => {
            let message = "It both passed and failed, and no order was shown to explain that.";
            (Verdict::Nod, Stopped::new(StopCode::Exhausted, message))
        }
        Conclusion::Broken => {
            let orders = match history.alone {
                _ if has_fixed_order => "",
                Some(Status::Skipped | Status::NotRun) => ", in every order tried,",
                _ => ", in every order tried and alone,",
            };
            let failures = history.counts().scored().failed;
            let message = format!("It failed {}{orders} and never passed.", counted(failures, "time"));
            (Verdict::Broken, Stopped::new(StopCode::AlwaysFails, message))
        }
    }
}

fn notes(history: &History) -> Vec<String> {
    let ran = history.counts().scored().total();
    let mut notes = Vec::new();
    if history.skips > 0 && ran > 0 {
        notes.push(format!(
            "Skipped in some orders only: {} of its {}.",
            history.skips,
            counted(history.skips + ran, "run")
        ));
    }
    if history.absences > 0 && ran > 0 {
        notes.push(format!("Its id was missing from {} of the suite.", counted(history.absences, "collection")));
    }
    if history.alone == Some(Status::NotRun) && ran > 0 {
        notes.push("It could not be run alone: it is found only when other modules are loaded too.".into());
    }
    if history.failed_in_fork && history.alone == Some(Status::Passed) && !history.has_failed() {
        notes.push("It failed once in a forked process, and passed when that run was repeated in a fresh one.".into());
    }
    if history.needs_declared && history.alone == Some(Status::Passed) {
        notes.push("It fails without the tests that the project orders before it, so those ran with it.".into());
    }
    if history.apart && history.crowded_failures() > 0 {
        notes.push(format!(
            "Parallel runs were shown to make it fail, so it is judged on runs made apart. Set aside: {}.",
            counted(history.crowded_failures(), "failure")
        ));
    }
    if history.uncharged_crashes > 0 {
        notes.push(format!(
            "The test framework itself crashed during it in {}. That was not shown to be this test's doing.",
            counted(history.uncharged_crashes, "run")
        ));
    }
    notes
}
