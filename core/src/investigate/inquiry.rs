//! The course of one test's investigation, from its first failure to its conclusion.

use std::collections::HashSet;

use super::{
    Conclusion, Reproduction, Unexplained, context, crowding, diagnose::diagnose, infrastructure, leads, seeds,
    subject::Subject,
};
use crate::{
    order::{Draw, Order},
    outcome::{Mode, Side},
    plan::{Finding, finished::Sighting, lab::Lab, needs::need},
    report::OrderEffect,
    run::{Company, Isolation, Load, RunSpec},
    suite::TestIx,
};

/// Leads that are followed while the rounds go on. After that many false ones, the test is likely NOD.
const EARLY_LEADS: usize = 3;

pub(super) async fn investigate(lab: Lab, test: TestIx) {
    let mut conclusion = None;
    while lab.state().ledger[test].has_failed() {
        let reached = match lab.job.policy.repeats {
            Some(_) => only_count(&lab, test).await,
            None => Inquiry::new(Subject::prepare(&lab, test).await).conclude().await,
        };
        if let Ok(reached) = reached {
            conclusion = reached;
            break;
        }
    }
    lab.publish(|state| {
        state.findings.extend(conclusion.is_some().then_some(Finding::Concluded(test)));
        state.board.unexamined.extend(matches!(conclusion, Some(Conclusion::OrderDependent(_))).then_some(test));
        let case = state.case(test);
        case.investigating = false;
        case.conclusion = conclusion;
    });
}

/// For a job that only repeats. A test that both passed and failed is still checked for failing by our own doing.
async fn only_count(lab: &Lab, test: TestIx) -> Result<Option<Conclusion>, EvidenceSetAside> {
    let seen =
        lab.until(|state| need(&lab.job, state, test).is_none().then(|| state.ledger[test].counts().in_rounds())).await;
    if !seen.is_mixed() {
        return Ok(None);
    }
    Inquiry::new(Subject::prepare(lab, test).await).check_crowding().await?;
    let Some(failure) = lab.state().ledger.sightings(test, Side::Fail).into_iter().next() else { return Ok(None) };
    let spec = RunSpec { order: failure.run.slice(0, failure.position + 1), ..failure.run.spec.clone() };
    let failing = Reproduction { spec, command: None, outcomes: seen };
    let (order_effect, reproduced) = (OrderEffect::Untested, seen.failed > 1);
    Ok(Some(Conclusion::NotOrderDependent(
        Unexplained { order_effect, reproduced, cause: None, failing, blame: None }.into(),
    )))
}

/// Outcomes that the inquiry rested on were our own doing, so it must start again.
struct EvidenceSetAside;

struct Inquiry {
    subject: Subject,
    /// The runs whose lead has been followed.
    followed: HashSet<u64>,
    crowding_checked: bool,
    was_apart: bool,
}

impl Inquiry {
    fn new(subject: Subject) -> Self {
        let was_apart = subject.lab.state().ledger[subject.test].apart;
        Self { subject, followed: HashSet::new(), crowding_checked: false, was_apart }
    }

    /// Gives no conclusion for a test that never passed but ran too seldom to be called broken.
    async fn conclude(mut self) -> Result<Option<Conclusion>, EvidenceSetAside> {
        let job = self.subject.lab.job.clone();
        let examines_order = job.policy.allows(Mode::Shuffled)
            || !job.given_order.is_empty()
            || (job.policy.allows(Mode::Isolated) && job.has_rounds());
        while examines_order && self.followed.len() < EARLY_LEADS && !self.subject.control_outcomes().is_mixed() {
            let Some(lead) = self.next_lead().await else { break };
            if let Some(found) = infrastructure::by_experiment(&self.subject, &self.subject.control).await {
                return Ok(Some(Conclusion::NotOrderDependent(found.into())));
            }
            if let Some(found) = self.follow(&lead).await {
                return Ok(Some(found));
            }
            if self.subject.seen().failed >= 2 {
                self.check_crowding().await?;
            }
        }
        self.subject
            .lab
            .until(|state| {
                (self.subject.rounds_are_over(state) || self.subject.seen_in(state).failed >= 2).then_some(())
            })
            .await;
        if self.subject.seen().is_mixed() {
            self.check_crowding().await?;
        }
        self.subject.lab.until(|state| self.subject.rounds_are_over(state).then_some(())).await;

        if self.subject.seen().failed == 0 {
            return Err(EvidenceSetAside);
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
                    let failures = self.subject.lab.state().ledger[self.subject.test].counts().scored().failed;
                    return Ok((failures >= job.passes_needed).then_some(Conclusion::Broken));
                }
            }
        }
        self.check_crowding().await?;
        let shortest = self.subject.lab.state().ledger.sightings(self.subject.test, Side::Fail).into_iter().next();
        let steps = shortest.map(|failure| context::before(&failure, self.subject.suite())).unwrap_or_default();
        if let Some(found) = infrastructure::by_experiment(&self.subject, &steps).await {
            return Ok(Some(Conclusion::NotOrderDependent(found.into())));
        }
        // A test that always fails in one order and passes alone has an order effect, whatever modes were asked for.
        let scored = self.subject.lab.state().ledger[self.subject.test].counts().scored();
        let examines_order = examines_order || !(scored.is_mixed() || job.suite.has_fixed_order());
        if examines_order && let Some(found) = leads::look_closely(&self.subject, &self.followed).await {
            return Ok(Some(Conclusion::OrderDependent(found.into())));
        }
        if let Some(found) = infrastructure::in_rounds(&self.subject).await {
            return Ok(Some(Conclusion::NotOrderDependent(found.into())));
        }
        let order_effect = if examines_order { OrderEffect::Inconclusive } else { OrderEffect::Untested };
        let (cause, failing) = seeds::explain(&self.subject).await;
        if cause.is_none() {
            diagnose(&self.subject).await;
        }
        self.check_crowding().await?;
        let reproduced = self.subject.seen().failed > 1 || failing.outcomes.failed > 0;
        Ok(Some(Conclusion::NotOrderDependent(
            Unexplained { order_effect, reproduced, cause, failing, blame: None }.into(),
        )))
    }

    /// The shortest context not yet followed in which the test did the opposite of what it does alone.
    async fn next_lead(&self) -> Option<Sighting> {
        let subject = &self.subject;
        subject
            .lab
            .until(|state| {
                let mut leads = subject.leads(state, subject.wanted()).into_iter();
                let lead = leads.find(|lead| !self.followed.contains(&lead.run.number));
                (lead.is_some() || subject.rounds_are_over(state)).then_some(lead)
            })
            .await
    }

    async fn follow(&mut self, lead: &Sighting) -> Option<Conclusion> {
        self.followed.insert(lead.run.number);
        leads::follow(&self.subject, lead, self.subject.wanted())
            .await
            .map(|found| Conclusion::OrderDependent(found.into()))
    }

    async fn check_crowding(&mut self) -> Result<(), EvidenceSetAside> {
        if !std::mem::replace(&mut self.crowding_checked, true) {
            crowding::examine(&self.subject).await;
        }
        // Another test's examination can also set this one's outcomes aside.
        let is_apart = self.subject.lab.state().ledger[self.subject.test].apart;
        if is_apart == self.was_apart { Ok(()) } else { Err(EvidenceSetAside) }
    }

    /// Our own runs may have starved it every time.
    async fn passes_solo(&self) -> bool {
        let subject = &self.subject;
        let is_in_doubt = !subject.lab.state().ledger[subject.test].failed_uncrowded();
        let solo = || RunSpec { company: Company::Solo, ..subject.spec(&subject.control, subject.fresh_seeds()) };
        is_in_doubt && subject.side_of(solo()).await == Some(Side::Pass)
    }

    /// Before a test is called broken, it gets every chance that the job's own runs did not give it.
    async fn look_for_a_pass(&mut self) -> Option<Sighting> {
        let (lab, test) = (self.subject.lab.clone(), self.subject.test);
        for draw in [Draw::ORIGINAL, Draw::REVERSED].into_iter().filter(|_| !lab.suite().has_fixed_order()) {
            let was_drawn = |lead: &Sighting| matches!(lead.run.spec.order, Order::Drawn { draw: drawn, from: 0, .. } if drawn == draw);
            if lab.state().ledger.in_rounds(test).any(|(sighting, _)| was_drawn(&sighting)) {
                continue;
            }
            let position = draw.tests(lab.suite(), lab.job.seed).iter().position(|&other| other == test)?;
            let order = Order::Drawn { draw, from: 0, to: position as u32 + 1 };
            let run = lab
                .run(RunSpec { order, load: Load::Suite, ..self.subject.spec(&[], self.subject.fresh_seeds()) })
                .await;
            if self.subject.side_in(&run) == Some(Side::Pass) {
                return Some(Sighting { position: run.position_of(test)?, run });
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
