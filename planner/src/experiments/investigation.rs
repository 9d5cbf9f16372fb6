//! The course of one test's investigation, from its first failure to its conclusion.
//!
//! A failure is a lead. Leads are followed at once on the guess that an order causes them every time, which is cheap
//! to check and usually true. What that leaves unexplained waits for the rounds to end, and gets a slower look.

use std::collections::HashSet;

use flakesift_core::{
    order::{Draw, Order},
    outcome::{Mode, Side},
    report::OrderEffect,
    run::{Isolation, Load, Parallelism, RunSpec},
    suite::TestIx,
};

use super::{
    condition, native, order, parallel,
    toolkit::{
        conclusion::{Conclusion, Reproduction, Unexplained},
        findings::Observation,
        handle::Handle,
        subject::Subject,
        view::View,
    },
    worker,
};
use crate::evidence::{Lead, run::Occurrence};

/// Leads that are followed while the rounds go on. After that many false ones, the test is likely NOD.
const EARLY_LEADS: usize = 3;
/// No comparison with the project's own command could show that a rarer failure is our doing.
const COMPARABLE_RATE: f64 = 0.2;
/// Enough for a rough rate.
const OUTCOMES_OF_A_KNOWN_FLAKE: u32 = 14;

/// The tests that are under investigation.
#[derive(Default)]
struct Open(HashSet<TestIx>);

/// Begins an investigation of a target that has failed, unless it has one, or a conclusion that still holds.
pub(super) fn on_lead(handle: &Handle, lead: &Lead) {
    let &Lead::Outcome(test) = lead else { return };
    let view = handle.view();
    if !handle.job.is_target(test) || !view.ledger[test].has_failed() {
        return;
    }
    let is_outdated = view.findings.of(test).conclusion.as_ref().map(|known| known.is_outdated(&view.ledger[test]));
    drop(view);
    if is_outdated == Some(true) {
        handle.report(test, Observation::Conclusion(None));
    }
    if is_outdated != Some(false) && handle.with_state(|Open(open)| open.insert(test)) {
        handle.report(test, Observation::Opened);
        handle.spawn(investigate(handle.clone(), test));
    }
}

async fn investigate(handle: Handle, test: TestIx) {
    let mut conclusion = None;
    if handle.job.is_known_flake(test) {
        handle.until(|view| (!view.needs_outcomes(test)).then_some(())).await;
    }
    while handle.view().ledger[test].has_failed() && !handle.view().is_known_and_passing(test) {
        let reached = match handle.job.policy.repeats {
            Some(_) => only_count(&handle, test).await,
            None => Investigation::begin(&handle, test).await.conclude().await,
        };
        if let Ok(reached) = reached {
            conclusion = reached;
            break;
        }
    }
    handle.with_state(|Open(open)| open.remove(&test));
    handle.report(test, Observation::Conclusion(conclusion));
    handle.report(test, Observation::Closed);
}

/// For a job that only repeats. A test that both passed and failed is still checked for failing by our own doing.
async fn only_count(handle: &Handle, test: TestIx) -> Result<Option<Conclusion>, EvidenceSetAside> {
    let seen = handle.until(|view| (!view.needs_outcomes(test)).then(|| view.ledger[test].counts().in_rounds())).await;
    if !seen.is_mixed() {
        return Ok(None);
    }
    Investigation::begin(handle, test).await.check_parallelism().await?;
    let Some(failure) = handle.view().ledger.occurrences(test, Side::Fail).into_iter().next() else { return Ok(None) };
    let spec = RunSpec { order: failure.run.slice(0, failure.position + 1), ..failure.run.spec.clone() };
    let failing = Reproduction { spec, command: None, outcomes: seen };
    let (order_effect, reproduced) = (OrderEffect::Untested, seen.failed > 1);
    Ok(Some(Conclusion::NotOrderDependent(
        Unexplained { order_effect, reproduced, cause: None, failing, blame: None }.into(),
    )))
}

/// Outcomes that the investigation rested on were our own doing, so it must start again.
struct EvidenceSetAside;

pub(super) struct Investigation {
    pub subject: Subject,
    /// The runs whose lead has been followed.
    followed: HashSet<u64>,
    parallelism_checked: bool,
    native_checked: bool,
    was_solo_only: bool,
}

impl Investigation {
    /// It starts by finding out what the test does alone.
    async fn begin(handle: &Handle, test: TestIx) -> Self {
        while handle.view().ledger[test].alone.is_none() {
            let alone = handle.view().alone_spec(test, 0);
            order::before_joining(handle, handle.run(alone)).await;
        }
        let subject = Subject::prepare(handle, test).await;
        let was_solo_only = handle.view().ledger[test].solo_only;
        Self { subject, followed: HashSet::new(), parallelism_checked: false, native_checked: false, was_solo_only }
    }

    fn follows_leads(&self) -> bool {
        let job = &self.subject.handle.job;
        job.policy.allows(Mode::Shuffled)
            || !job.given_order.is_empty()
            || (job.policy.allows(Mode::Isolated) && job.has_rounds())
    }

    /// A test that always fails in one order and passes alone has an order effect, whatever modes were asked for.
    fn examines_order(&self) -> bool {
        let scored = self.subject.handle.view().ledger[self.subject.test].counts().scored();
        self.follows_leads() || !(scored.is_mixed() || self.subject.suite().has_fixed_order())
    }

    pub async fn look_closely_at_orders(&self) -> Option<Conclusion> {
        if self.examines_order() {
            order::look_closely(&self.subject, &self.followed).await.map(Into::into)
        } else {
            None
        }
    }

    /// Gives no conclusion for a test that never passed but ran too seldom to be called broken.
    async fn conclude(mut self) -> Result<Option<Conclusion>, EvidenceSetAside> {
        let job = self.subject.handle.job.clone();
        if job.is_known_nod(self.subject.test) && self.is_still_flaky().await {
            self.subject
                .note("An earlier job with the same inputs has examined its orders, so this one did not.".into());
            self.parallelism_checked = true;
            return self.conclude_as_nod().await;
        }
        if self.subject.handle.view().ledger[self.subject.test].counts().tallies[Mode::Original].passed == 0 {
            self.check_against_native().await?;
        }
        while self.follows_leads() && self.followed.len() < EARLY_LEADS && !self.subject.control_outcomes().is_mixed() {
            let Some(lead) = self.next_lead().await else { break };
            if let Some(found) = worker::by_experiment(&self.subject, &self.subject.control).await {
                return Ok(Some(found));
            }
            if let Some(found) = self.follow(&lead).await {
                return Ok(Some(found));
            }
            if self.subject.seen().failed >= 2 {
                self.check_parallelism().await?;
            }
        }
        self.subject
            .handle
            .until(|view| (self.subject.rounds_are_over(view) || self.subject.seen_in(view).failed >= 2).then_some(()))
            .await;
        if self.subject.seen().is_mixed() {
            self.check_parallelism().await?;
        }
        self.subject.handle.until(|view| self.subject.rounds_are_over(view).then_some(())).await;

        if self.subject.seen().failed == 0 {
            return Err(EvidenceSetAside);
        }
        if self.subject.seen().share(Side::Fail) >= COMPARABLE_RATE {
            self.check_against_native().await?;
        }
        if self.subject.seen().passed == 0 {
            match self.look_for_a_pass().await {
                Some(lead) => {
                    if let Some(found) = self.follow(&lead).await {
                        return Ok(Some(found));
                    }
                }
                None if self.subject.control_outcomes().passed > 0 => {}
                None if self.passes_solo().await => {}
                None => {
                    let failures = self.subject.handle.view().ledger[self.subject.test].counts().scored().failed;
                    return Ok((failures >= job.passes_needed).then_some(Conclusion::Broken));
                }
            }
        }
        self.check_parallelism().await?;
        if let Some(found) = super::explain(&self).await {
            return Ok(Some(found));
        }
        self.conclude_as_nod().await
    }

    async fn is_still_flaky(&self) -> bool {
        let has_shown = |view: &View| {
            let scored = view.ledger[self.subject.test].counts().scored();
            let is_flaky = scored.is_mixed() && scored.total() >= OUTCOMES_OF_A_KNOWN_FLAKE;
            (is_flaky || self.subject.rounds_are_over(view)).then_some(is_flaky)
        };
        self.subject.handle.until(has_shown).await
    }

    async fn conclude_as_nod(mut self) -> Result<Option<Conclusion>, EvidenceSetAside> {
        let order_effect = if self.examines_order() { OrderEffect::Inconclusive } else { OrderEffect::Untested };
        let (cause, failing) = condition::explain(&self.subject).await;
        self.check_parallelism().await?;
        let reproduced = self.subject.seen().failed > 1 || failing.outcomes.failed > 0;
        Ok(Some(Conclusion::NotOrderDependent(
            Unexplained { order_effect, reproduced, cause, failing, blame: None }.into(),
        )))
    }

    /// The shortest context not yet followed in which the test did the opposite of what it does alone.
    async fn next_lead(&self) -> Option<Occurrence> {
        let subject = &self.subject;
        subject
            .handle
            .until(|view| {
                let mut leads = subject.leads(view, subject.wanted()).into_iter();
                let lead = leads.find(|lead| !self.followed.contains(&lead.run.number));
                (lead.is_some() || subject.rounds_are_over(view)).then_some(lead)
            })
            .await
    }

    async fn follow(&mut self, lead: &Occurrence) -> Option<Conclusion> {
        self.followed.insert(lead.run.number);
        order::follow(&self.subject, lead, self.subject.wanted()).await.map(Into::into)
    }

    async fn check_parallelism(&mut self) -> Result<(), EvidenceSetAside> {
        if !std::mem::replace(&mut self.parallelism_checked, true) {
            order::before_joining(&self.subject.handle, parallel::examine(&self.subject)).await;
        }
        // Another test's examination can also set this one's outcomes aside.
        let is_apart = self.subject.handle.view().ledger[self.subject.test].solo_only;
        if is_apart == self.was_solo_only { Ok(()) } else { Err(EvidenceSetAside) }
    }

    async fn check_against_native(&mut self) -> Result<(), EvidenceSetAside> {
        if !std::mem::replace(&mut self.native_checked, true) {
            native::examine(&self.subject).await;
        }
        if self.subject.handle.view().ledger[self.subject.test].is_set_aside { Err(EvidenceSetAside) } else { Ok(()) }
    }

    /// Our own runs may have starved it every time.
    async fn passes_solo(&self) -> bool {
        let subject = &self.subject;
        let is_in_doubt = !subject.handle.view().ledger[subject.test].failed_solo();
        let solo =
            || RunSpec { parallelism: Parallelism::Solo, ..subject.spec(&subject.control, subject.fresh_seeds()) };
        is_in_doubt && subject.side_of(solo()).await == Some(Side::Pass)
    }

    /// Before a test is called broken, it gets every chance that the job's own runs did not give it.
    async fn look_for_a_pass(&mut self) -> Option<Occurrence> {
        let (handle, test) = (self.subject.handle.clone(), self.subject.test);
        for draw in [Draw::ORIGINAL, Draw::REVERSED].into_iter().filter(|_| !handle.suite().has_fixed_order()) {
            let was_drawn = |lead: &Occurrence| matches!(lead.run.spec.order, Order::Drawn { draw: drawn, from: 0, .. } if drawn == draw);
            if handle.view().ledger.in_rounds(test).any(|(occurrence, _)| was_drawn(&occurrence)) {
                continue;
            }
            let position = draw.tests(handle.suite(), handle.job.seed).iter().position(|&other| other == test)?;
            let order = Order::Drawn { draw, from: 0, to: position as u32 + 1 };
            let run = handle
                .run(RunSpec { order, load: Load::Suite, ..self.subject.spec(&[], self.subject.fresh_seeds()) })
                .await;
            if self.subject.side_in(&run) == Some(Side::Pass) {
                return Some(Occurrence { position: run.position_of(test)?, run });
            }
        }
        // The baseline could not show that a test needs the network if the test failed there for another reason.
        if self.subject.isolation.private_network {
            self.subject.isolation = Isolation { private_network: false, ..self.subject.isolation };
            self.subject.forget_control();
            self.subject.distrust_forks();
            self.subject.sample_control(1).await;
        }
        None
    }
}
