//! Turns the evidence and the experiments' findings into a report, and into what the history keeps.
//!
//! It only reads, and cannot ask for a run. So the same stored runs always give the same report.

mod carrying;
mod causes;
mod native;
mod overview;
mod races;
mod recording;

use flakesift_core::{
    outcome::{Failure, Mode, Side, Status, Tally},
    policy::Policy,
    report::{
        Basis, Cause, DeeperJob, JobState, Kind, Measured, Report, Reproduce, StopCode, Stopped, TestReport, Verdict,
        counted, percent,
    },
    run::{Incident, IncidentKind, RunSpec, StoppedWrite},
    suite::TestIx,
};

use crate::{
    evidence::{ledger::TestLedger, run::Occurrence},
    experiments::toolkit::{conclusion::Conclusion, findings::TestFindings, view::View},
    rounds::{
        needs::{awaits_isolation, is_mostly_uncollected, need, own_passes_needed},
        schedule::Schedule,
    },
};

pub use self::recording::RecordingBuilder;

const ONLY_MEASURES: &str = "This job only measured the tests' features, and gives no verdict.";

/// What ended a job, or would if it ended now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobEnd {
    /// Every question was answered as far as it can be.
    Finished,
    StillRunning,
    MaxRuns,
    Budget,
    Interrupted,
    Error(String),
}

impl JobEnd {
    pub fn job_state(&self) -> JobState {
        match self {
            Self::Finished | Self::MaxRuns | Self::Budget => JobState::Finished,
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
            Self::Finished | Self::StillRunning => (StopCode::Pending, "This report was made"),
        };
        Stopped::new(code, format!("{what} {when}."))
    }
}

/// Gives the shell command that repeats a run which the runner's own command cannot, and the file that it reads.
pub type ReplayCommand<'a> = &'a mut dyn FnMut(TestIx, &RunSpec) -> (String, String);

/// What a job's runs show at one moment.
pub struct Verdicts<'a> {
    pub(crate) view: View<'a>,
    pub(crate) schedule: &'a Schedule,
}

impl Verdicts<'_> {
    /// The tests of the report, in their original order.
    pub fn judged(&self) -> Vec<TestIx> {
        let job = self.view.job;
        job.targets
            .iter()
            .copied()
            .filter(|&test| !(job.policy.only_measures || self.view.only_watches(test)))
            .collect()
    }

    /// `uncollected` has the modules that could not be loaded when the suite was listed.
    pub fn report(&self, job_id: &str, reason: &JobEnd, uncollected: &[Incident], replay: ReplayCommand) -> Report {
        let mut report = self.report_without_tests(job_id, reason, uncollected);
        report.tests = self.judged().into_iter().map(|test| self.test_report(test, reason, replay)).collect();
        report.tests.extend(self.unlisted_reports(reason));
        if *reason == JobEnd::Finished
            && !self.view.job.has_partial_rounds()
            && self.view.job.policy.repeats.is_none()
            && report.with_verdict(Verdict::NonFlaky).next().is_some()
        {
            report.cost.deeper = self.deeper_job(report.cost.wall_seconds);
        }
        report
    }

    pub fn report_without_tests(&self, job_id: &str, reason: &JobEnd, uncollected: &[Incident]) -> Report {
        let job = self.view.job;
        let mut report = Report::empty(job_id.to_owned(), reason.job_state(), Some(job.seed), &job.policy);
        if let JobEnd::Error(error) = reason {
            report.errors.push(error.clone());
        }
        let unloadable =
            |incident: &Incident| format!("{} could not be collected: {}", incident.subject, incident.message);
        report.errors.extend(uncollected.iter().map(unloadable));
        report.notes.clone_from(&self.view.findings.notes);
        report.notes.extend(self.view.stopped_write.as_ref().map(StoppedWrite::advice));
        (report.native, report.suite_failures) = (self.native_runs(), self.suite_failures(reason, uncollected));
        report.notes.extend(self.native_note().into_iter().chain(self.unlisted_note(reason)));
        let is_known = |kind, subject: &str| {
            (kind == IncidentKind::Collection && uncollected.iter().any(|known| known.subject == subject))
                || report.suite_failures.iter().any(|known| known.id == native::suite_failure_id(subject))
        };
        report.notes.extend(self.view.spending.notes(is_known));
        let unfinished = self.view.findings.unfinished.iter().filter(|_| *reason != JobEnd::StillRunning);
        report.notes.extend(unfinished.map(|&note| note.to_owned()));
        report.cost = self.view.spending.cost();
        if self.schedule.focused() > 0 && !matches!(reason, JobEnd::Finished | JobEnd::StillRunning) {
            report.notes.push(format!(
                "Rounds of just the riskiest {} went first. The whole suite has had {}, so a victim among them can \
                 still be missed.",
                counted(self.schedule.focused(), "test"),
                counted(report.cost.rounds, "round"),
            ));
        }
        report.notes.extend(job.policy.only_measures.then(|| ONLY_MEASURES.into()));
        // Runs that the budget stopped are not recorded, but they took their time.
        if let Some(budget) = job.policy.limits.budget.filter(|_| *reason == JobEnd::Budget) {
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

    pub fn test_report(&self, test: TestIx, reason: &JobEnd, replay: ReplayCommand) -> TestReport {
        let (job, view) = (self.view.job, &self.view);
        let (entry, findings) = (&view.ledger[test], view.findings.by_test.get(&test));
        let counts = entry.counts();
        let (native, mut failures) = (view.native.of(test), entry.failures());
        for seen in native.failures.most_common_first() {
            let failure = Failure { error_type: seen.error_type, message: seen.message };
            for _ in 0..seen.count {
                failures.record(&failure);
            }
        }
        let tally = |mode| if mode == Mode::Native { native.tally } else { counts.tallies[mode] };
        let measured = Measured::new(job.policy.prior, tally, counts.trailing_failures, &failures);
        let with_carried = |mode| tally(mode) + self.carried(test, mode);
        let measured = match Mode::SCORED.iter().any(|&mode| self.carried(test, mode).passed > 0) {
            true => measured.scored_as(Measured::new(job.policy.prior, with_carried, 0, &failures)),
            false => measured,
        };
        let (verdict, stopped) = self.verdict(test, reason);
        let mut report = TestReport::new(job.suite.id(test), verdict, Basis::Confirmed, stopped, measured);
        // Until the baseline has vouched for the sandbox, a failure may be our own doing.
        let is_trusted = view.setup.is_some() && view.ledger.stopped_write(test).is_none();
        report.flaky = is_trusted && counts.everywhere().is_mixed();
        report.notes = notes(entry);
        self.describe_carried(test, &mut report);
        let carried = job.carried.of(test).map_or(&[][..], |own| &own.conditions);
        let known = findings.or((!carried.is_empty()).then(|| view.findings.of(test)));
        if let Some(findings) = known.filter(|_| report.stopped.code != StopCode::WriteStopped) {
            report.experiments.clone_from(&findings.comparisons);
            report.notes.extend(findings.notes.iter().cloned());
            self.describe_conclusion(&mut report, findings, &mut |spec| replay(test, spec));
            causes::describe(&mut report, findings, &job.suite, carried, counts.everywhere().failed, &mut |spec| {
                replay(test, spec)
            });
            let (culprit, effect) = match &findings.conclusion {
                Some(Conclusion::OrderDependent(od)) if od.kind == Kind::Brittle => (&od.culprit[..], Side::Pass),
                Some(Conclusion::OrderDependent(od)) => (&od.culprit[..], Side::Fail),
                _ => (&[][..], Side::Fail),
            };
            report.orders = overview::orders(&view.ledger, &job.suite, test, culprit, effect).map(Box::new);
        }
        report.notes.extend(self.mutual_pollution(test));
        self.describe_native(&mut report, native);
        if let Some(race) = findings.and_then(|findings| findings.race.as_deref()) {
            races::describe(&mut report, (test, race), job, native, &mut |spec| replay(test, spec));
        }
        let at_once = view.overlaps.of(test);
        if at_once.failed > 0 && !report.is_finding() && !report.has_failed() {
            report.notes.push(format!(
                "It failed {} of {} in which tests were shuffled and ran at once. No other test was shown to be why.",
                at_once.failed,
                counted(at_once.total(), "run")
            ));
        }
        report
    }

    /// A note for a victim whose one polluter is its own victim too.
    fn mutual_pollution(&self, test: TestIx) -> Option<String> {
        let polluter_of = |test| match &self.view.findings.of(test).conclusion {
            Some(Conclusion::OrderDependent(od)) if od.kind == Kind::Victim && od.culprit.len() == 1 => {
                Some((od.culprit[0], od.deterministic && self.view.findings.of(test).cleaners.is_empty()))
            }
            _ => None,
        };
        let (other, always) = polluter_of(test)?;
        let (_, other_always) = polluter_of(other).filter(|(polluter, _)| *polluter == test)?;
        let both_pass = |(turn, side): (Occurrence, Side)| {
            side == Side::Pass && turn.run.position_of(other).is_some_and(|at| turn.run.status_at(at) == Status::Passed)
        };
        let is_hopeless = always && other_always && !self.view.ledger.in_rounds(test).any(both_pass);
        let ending = if is_hopeless { " Whichever comes second fails, so no order that was tried passes." } else { "" };
        Some(format!("It and {} pollute each other.{ending}", self.view.job.suite.id(other)))
    }

    pub(super) fn verdict(&self, test: TestIx, reason: &JobEnd) -> (Verdict, Stopped) {
        match self.with_native(test, self.own_verdict(test, reason), reason) {
            (Verdict::NonFlaky, _) if self.earlier_flakiness(test).is_some() => {
                let message = "It both passed and failed in an earlier job, and its inputs are unchanged.";
                (Verdict::Nod, Stopped::new(StopCode::Exhausted, message))
            }
            (Verdict::NonFlaky, _) if let Some(part) = self.view.job.policy.part => carrying::of_part(part),
            verdict => verdict,
        }
    }

    /// What the runs in orders of our own show.
    fn own_verdict(&self, test: TestIx, reason: &JobEnd) -> (Verdict, Stopped) {
        let (job, view) = (self.view.job, &self.view);
        let (entry, findings) = (&view.ledger[test], view.findings.by_test.get(&test));
        let scored = entry.counts().scored();
        let undecided = |code, message: String| (Verdict::Undecided, Stopped::new(code, message));
        if let Some(write) = view.ledger.stopped_write(test) {
            return undecided(
                StopCode::WriteStopped,
                format!("Its failures may be flakesift's own doing. {}", write.advice()),
            );
        }
        if let Some(conclusion) = findings.and_then(|findings| findings.conclusion.as_ref()) {
            return concluded(conclusion, entry, job.suite.has_fixed_order());
        }
        if view.is_known_and_passing(test) {
            return undecided(
                StopCode::KnownFlake,
                "It was flaky before, and can still pass, so it was not examined.".into(),
            );
        }
        if findings.is_some_and(TestFindings::is_open) {
            return (Verdict::Undecided, reason.stopped("before its failures were explained"));
        }
        if need(view, test).is_some() || view.setup.is_none() {
            let carried = if view.has_failed(test) { 0 } else { job.carried_passes(test) };
            let needed = if view.has_failed(test) { job.passes_needed } else { job.passes_wanted(test) };
            let when = match need(view, test) {
                Some(need) if need.is_of_meetings => "before it had met the new tests".into(),
                _ => format!("after {} of the {} that it needs", scored.total() + carried, counted(needed, "run")),
            };
            return (Verdict::Undecided, reason.stopped(&when));
        }
        if awaits_isolation(view, test) {
            return (Verdict::Undecided, reason.stopped("before it was run alone"));
        }
        let is_settled = !entry.has_failed() && scored.passed >= own_passes_needed(view, test);
        if is_settled && *reason != JobEnd::Finished && self.schedule.owes_rounds() {
            (Verdict::Undecided, reason.stopped("before it had met the tests of other shards"))
        } else if is_settled {
            (Verdict::NonFlaky, self.settled(test))
        } else if is_mostly_uncollected(entry) || (entry.absences > 0 && entry.skips == 0) {
            let message = "Its id is missing from other collections of the suite, so it cannot be rerun. \
                           Give it an id that does not change.";
            undecided(StopCode::Unaddressable, message.into())
        } else if job.policy.repeats.is_some() && scored.failed >= job.passes_needed {
            let message = format!("It failed all {}, and no other order was tried.", counted(scored.failed, "run"));
            undecided(StopCode::AlwaysFails, message)
        } else if scored.total() > 0 || entry.has_failed() {
            let message = format!(
                "Only {} of its runs gave a pass or a failure, and it needs {}.",
                scored.total(),
                job.passes_needed
            );
            undecided(StopCode::TooFewOutcomes, message)
        } else if entry.skips > 0 {
            (Verdict::Skipped, Stopped::new(StopCode::AlwaysSkipped, "It was skipped in every run."))
        } else {
            undecided(StopCode::Unaddressable, "Every run ended before it was reached.".into())
        }
    }

    fn settled(&self, test: TestIx) -> Stopped {
        let view = &self.view;
        let carried: Tally = Mode::SCORED.iter().map(|&mode| self.carried(test, mode)).sum();
        let outcomes = view.ledger[test].counts().scored() + view.native.of(test).tally + carried;
        let mut stopped = Stopped::settled(view.job.policy.prior, outcomes);
        if carried.passed > 0 {
            stopped.message += &format!(" Of those, {} are from earlier jobs.", carried.passed);
        }
        if let passes @ 1.. = view.overlaps.of(test).passed {
            stopped.message += &format!(" It has passed {} in which tests ran at once.", counted(passes, "run"));
        }
        stopped
    }

    fn describe_conclusion(
        &self,
        report: &mut TestReport,
        findings: &TestFindings,
        replay: &mut dyn FnMut(&RunSpec) -> (String, String),
    ) {
        let suite = &self.view.job.suite;
        let (failing, passing) = match &findings.conclusion {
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
        let job = self.view.job;
        let confidence = ((1.0 - (1.0 - job.policy.confidence) / 5.0) * 1e6).round() / 1e6;
        Policy { confidence, ..job.policy.clone() }.check().ok()?;
        let passes_needed = job.policy.prior.passes_needed(confidence);
        let more_rounds = self.view.timing.round_seconds()? * f64::from(passes_needed - job.passes_needed);
        let wall_seconds = wall_seconds * (1.0 + more_rounds / self.view.spending.process_seconds().max(f64::EPSILON));
        Some(DeeperJob { confidence, passes_needed, wall_seconds })
    }
}

fn concluded(conclusion: &Conclusion, entry: &TestLedger, has_fixed_order: bool) -> (Verdict, Stopped) {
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
            let orders = match entry.alone {
                _ if has_fixed_order => "",
                Some(Status::Skipped | Status::NotRun) => ", in every order tried,",
                _ => ", in every order tried and alone,",
            };
            let failures = entry.counts().scored().failed;
            let message = format!("It failed {}{orders} and never passed.", counted(failures, "time"));
            (Verdict::Broken, Stopped::new(StopCode::AlwaysFails, message))
        }
    }
}

fn notes(entry: &TestLedger) -> Vec<String> {
    let ran = entry.counts().scored().total();
    let mut notes = Vec::new();
    if entry.skips > 0 && ran > 0 {
        notes.push(format!(
            "Skipped in some orders only: {} of its {}.",
            entry.skips,
            counted(entry.skips + ran, "run")
        ));
    }
    if entry.absences > 0 && ran > 0 {
        notes.push(format!("Its id was missing from {} of the suite.", counted(entry.absences, "collection")));
    }
    if entry.alone == Some(Status::NotRun) && ran > 0 {
        notes.push("It could not be run alone: it is found only when other modules are loaded too.".into());
    }
    if entry.failed_in_fork && entry.alone == Some(Status::Passed) && !entry.has_failed() {
        notes.push("It failed once in a forked process, and passed when that run was repeated in a fresh one.".into());
    }
    if entry.needs_declared && entry.alone == Some(Status::Passed) {
        notes.push("It fails without the tests that the project orders before it, so those ran with it.".into());
    }
    if entry.solo_only && entry.parallel_failures() > 0 {
        notes.push(format!(
            "Parallel runs were shown to make it fail, so it is judged on runs made apart. Set aside: {}.",
            counted(entry.parallel_failures(), "failure")
        ));
    }
    if entry.disputed_crashes > 0 {
        notes.push(format!(
            "The test framework itself crashed during it in {}. That was not shown to be this test's doing.",
            counted(entry.disputed_crashes, "run")
        ));
    }
    notes
}
