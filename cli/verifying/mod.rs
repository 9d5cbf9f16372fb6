//! Tests the claim that an edit ends some flakes, be it a patch of ours or anyone's work.
//!
//! Two versions of a project go in, and a [`Verification`] comes out. The runs are made on this machine, one at a time.

pub mod earlier;
pub mod files;
pub mod findings;
pub mod flake;
mod others;
pub mod patching;
pub mod version;

use std::{
    cell::Cell,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use flakesift_core::{
    delay::MOST_TELLING_MILLIS,
    outcome::{Side, Status},
    random::{Generator, Seeds, Stream},
    report::{FailureCount, Sensitivity, counted, percent},
    run::Variation,
    score::Prior,
    verification::{FixState, Next, Trial, Verification, VerifiedTest},
};
use flakesift_fixes::review::{EditedFile, moved_line, review};

use self::{
    flake::{FailingRun, Flake},
    version::{Search, Setup, Version},
};
use crate::{
    exit::Interruption,
    output::{self, text::clean},
    session::{replaying::NamedRun, runtime},
    signals::interruption,
};

/// A trial that needs more runs than this says so.
const MANY_RUNS: u32 = 50;

/// Holds the two versions, and the time that is left.
pub struct Verifier<'a> {
    pub setup: &'a Setup,
    pub before: &'a Version,
    pub after: &'a Version,
    pub after_folder: &'a Path,
    pub edited: &'a [EditedFile],
    pub limits: &'a Limits,
}

/// For all the work of one command.
pub struct Limits {
    deadline: Instant,
    /// The user has named the budget, so a slow suite is run whole if it fits.
    is_chosen: bool,
    seed: u64,
    drawn: Cell<u64>,
}

type Judgement = (FixState, String);

impl Limits {
    pub fn new(chosen: Option<Duration>, usual: Duration, seed: u64) -> Self {
        let deadline = Instant::now() + chosen.unwrap_or(usual).min(Duration::from_secs(u32::MAX.into()));
        Self { deadline, is_chosen: chosen.is_some(), seed, drawn: Cell::new(0) }
    }

    pub fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub fn new_seeds(&self) -> Seeds {
        Generator::new(self.seed, Stream::ProbeSeeds, u64::MAX, self.drawn.replace(self.drawn.get() + 1)).seeds()
    }
}

/// An interruption drops the work, which ends its processes and removes its copies.
pub fn until_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(async {
        let interrupted = interruption()?;
        tokio::select! {
            done = work => done,
            () = interrupted => Err(Interruption.into()),
        }
    })
}

fn judge(test: &mut VerifiedTest, (state, reason): Judgement) {
    if state < test.state {
        (test.state, test.reason) = (state, reason);
    }
}

pub fn unexamined(id: &str, (state, reason): Judgement) -> VerifiedTest {
    let (trials, failure, other_order, warnings) = Default::default();
    VerifiedTest { id: id.to_owned(), state, reason, trials, failure, other_order, warnings }
}

impl Verifier<'_> {
    /// `known` are the tests that were flaky whatever their order, of which one failure says nothing.
    pub async fn verify(&self, flakes: &[Flake], known: &[String]) -> Result<Verification> {
        let mut tests = Vec::new();
        for flake in flakes {
            tests.push(self.own_runs(flake).await?);
        }
        let is_hopeless = tests.iter().all(|test| test.state == FixState::NotFixed);
        let other_tests =
            if is_hopeless { Default::default() } else { self.run_the_suite(flakes, &mut tests, known).await? };
        for test in &mut tests {
            if let Some(harm) = other_tests.harmed.first() {
                judge(test, (FixState::NotFixed, format!("The edit makes {} fail.", harm.id)));
            } else if other_tests.runs == 0 || !other_tests.unsettled.is_empty() {
                let reason = "The budget ended before the rest of the suite was checked. Raise --budget.";
                judge(test, (FixState::Unknown, reason.into()));
            }
        }
        Ok(Verification { tests, other_tests })
    }

    async fn own_runs(&self, flake: &Flake) -> Result<VerifiedTest> {
        let mut test = unexamined(&flake.id, (FixState::Fixed, "What made it fail no longer does.".into()));
        let (ids, read) = (flake.tests(), review(self.edited, &flake.tests()));
        test.warnings = read.warnings;
        if let Some(gone) = ids.iter().find(|id| !self.after.has(id)) {
            let reason = match self.after.uncollected.first() {
                Some((module, error)) => format!("{gone} is missing, and {module} cannot be loaded: {error}"),
                None => format!("The suite no longer has {gone}. A test that is deleted or renamed is not fixed."),
            };
            judge(&mut test, (if self.before.has(gone) { FixState::NotFixed } else { FixState::Unknown }, reason));
            return Ok(test);
        }
        if let Some(evasion) = read.evasions.first() {
            judge(&mut test, (FixState::NotFixed, format!("The test or its culprit {evasion}")));
        }
        if flake.causes.iter().all(Vec::is_empty) && test.state == FixState::Fixed {
            self.without_a_failing_run(flake, &mut test).await?;
        }
        for alternatives in &flake.causes {
            let mut ending = (FixState::Fixed, String::new());
            for failing in alternatives.iter().filter(|_| test.state != FixState::NotFixed).collect::<Vec<_>>() {
                ending = self.trial(flake, failing, &mut test).await?;
                if let (FixState::Fixed, Some(moving)) = (ending.0, &failing.moving) {
                    ending = self.search_again(flake, moving, &mut test).await?;
                }
                if ending.0 != FixState::Unknown || self.limits.left().is_zero() {
                    break;
                }
            }
            judge(&mut test, ending);
        }
        Ok(test)
    }

    async fn trial(&self, flake: &Flake, failing: &FailingRun, test: &mut VerifiedTest) -> Result<Judgement> {
        let description = &failing.description;
        let mut trial = Trial { description: description.clone(), found: failing.found, ..Trial::default() };
        if let needed @ MANY_RUNS.. = trial.passes_needed() {
            output::say(&format!(
                "{} needs about {} {}.",
                clean(&flake.id),
                counted(needed, "run"),
                clean(description)
            ));
        }
        let ending = loop {
            let (version, tally) = match trial.next() {
                Next::Fixed => break (FixState::Fixed, String::new()),
                Next::StillFails => break (FixState::NotFixed, format!("It still fails {description}.")),
                Next::NoLongerFails => {
                    let reason = "The code before the edit no longer fails here either, so the passes show nothing.";
                    break (FixState::Unknown, reason.into());
                }
                _ if self.limits.left().is_zero() => {
                    let (made, needed) = (trial.after.passed, counted(trial.passes_needed(), "run"));
                    break (
                        FixState::Unknown,
                        format!("The budget ended after {made} of about {needed}. Raise --budget."),
                    );
                }
                Next::RunBefore => (self.before, &mut trial.before),
                Next::RunAfter => (self.after, &mut trial.after),
            };
            let is_after = std::ptr::eq(version, self.after);
            let run = match failing.mode {
                Some(mode) => version.whole(mode, tally.total(), self.limits.seed),
                None if is_after => self.moved(failing.run.clone()),
                None => failing.run.clone(),
            };
            let outcomes = version.make(&run, failing.held.unwrap_or_else(|| self.limits.new_seeds())).await?;
            let (status, failure) = outcomes.of(&flake.id);
            let is_left_out = |id: &&str| run.order.iter().any(|own| own == id) && outcomes.of(id).0.side().is_none();
            match flake.tests().into_iter().find(is_left_out) {
                Some(id) if is_after && outcomes.of(id).0 == Status::Skipped => {
                    break (FixState::NotFixed, format!("{id} is now skipped, which is no fix."));
                }
                _ if status.side().is_none() => {
                    let side = if is_after { "with" } else { "without" };
                    let why = outcomes.incidents.first().map(|own| format!(": {own}")).unwrap_or(".".into());
                    break (FixState::Unknown, format!("It did not run {side} the edit{why}"));
                }
                _ if status.is_failure() && (is_after || flake.is_its_failure(&failure)) => tally.record(Side::Fail),
                _ => tally.record(Side::Pass),
            }
            if is_after && status.is_failure() {
                test.failure = Some(FailureCount::new(failure, 1));
            }
        };
        test.trials.push(trial);
        Ok(ending)
    }

    /// A delay names its line, which the edit may have moved.
    fn moved(&self, mut run: NamedRun) -> NamedRun {
        if let Some(Variation::Delayed(delay)) = &mut run.variation
            && let Some((path, line)) = delay.line().and_then(|line| line.rsplit_once(':'))
            && let Some(file) = self.edited.iter().find(|file| file.path == path)
            && let Some(moved) = line.parse().ok().and_then(|line| moved_line(file, line))
        {
            delay.place = delay.place.replace(&format!("{path}:{line} "), &format!("{path}:{moved} "));
        }
        run
    }

    /// With the edit, another seed or another line may do what the known one did.
    async fn search_again(&self, flake: &Flake, old: &Sensitivity, test: &mut VerifiedTest) -> Result<Judgement> {
        output::say(&format!("Provoking {} in other ways.", clean(&flake.id)));
        let found = self.setup.search(self.after_folder, &flake.id, Search::Conditions, self.limits.left()).await?;
        let Some(found) = found.and_then(|found| found.report) else {
            return Ok((FixState::Unknown, "A job could not run it.".into()));
        };
        let is_alike = |new: &&Sensitivity| {
            let is_as_easy = |millis| millis <= old.delay_millis.unwrap_or(0).max(MOST_TELLING_MILLIS);
            new.cause == old.cause && new.delay_millis.map_or(new.condition == old.condition, is_as_easy)
        };
        let alike = found.conditions.iter().find(is_alike);
        test.failure = alike.and_then(|alike| alike.failure.clone()).or(found.failures.first().cloned());
        let (after, elsewhere) = (found.outcomes.total(), format!("It no longer fails {}, but", old.description));
        test.trials.push(Trial { description: "alone, with new seeds".into(), after, ..Trial::default() });
        Ok(match alike {
            Some(alike) => (FixState::NotFixed, format!("{elsewhere} it does {}.", alike.description)),
            None if found.has_failed() => (FixState::NotFixed, format!("{elsewhere} it does in other runs.")),
            None if self.limits.left().is_zero() => {
                (FixState::Unknown, "The budget ended while it was provoked in other ways. Raise --budget.".into())
            }
            None => (FixState::Fixed, String::new()),
        })
    }

    /// Its passes give a bound, and cannot show a fix.
    async fn without_a_failing_run(&self, flake: &Flake, test: &mut VerifiedTest) -> Result<()> {
        output::say(&format!("Running and provoking {} with the edit.", clean(&flake.id)));
        let found = self.setup.search(self.after_folder, &flake.id, Search::Anything, self.limits.left() / 2).await?;
        let found = found.and_then(|found| found.report);
        let provoked = found.iter().flat_map(|found| &found.conditions).filter_map(|own| own.failure.clone());
        let mut provoked = provoked.filter(|own| flake.is_its_failure(&own.failure()));
        test.failure = found.as_ref().and_then(|found| found.failures.first().cloned()).or(provoked.next());
        let after = found.map(|found| found.outcomes.total()).unwrap_or_default();
        let bound = percent(Prior::UNIFORM.posterior(after).upper);
        let reason = format!(
            "Nothing made it fail here, with or without the edit. Its {} with the edit rule out a rate above {bound}.",
            counted(after.passed, "plain run"),
        );
        let has_failed = test.failure.is_some();
        judge(
            test,
            if has_failed { (FixState::NotFixed, "It still fails.".into()) } else { (FixState::Unknown, reason) },
        );
        Ok(())
    }
}
