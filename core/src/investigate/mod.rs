//! Explains a test's failures by experiment.
//!
//! A failure is a lead. Leads are followed at once on the guess that an order causes them every time, which is cheap
//! to check and usually true. What that leaves unexplained waits for the rounds to end, and gets a slower look.

mod board;
mod breakdown;
mod cleaners;
mod compare;
mod context;
mod crowding;
mod healer;
mod hunt;
mod infrastructure;
mod leads;
mod leaks;
mod locators;
mod reactions;
mod reproduce;
mod seeds;
mod shrink;
mod subject;
mod suspects;
mod together;

use std::collections::HashSet;

pub(crate) use board::Board;
pub(crate) use locators::{Album, collect as collect_snapshots};
pub(crate) use reactions::Reaction;
pub(crate) use reproduce::Reproduction;

use self::{context::Step, infrastructure::Blame, reactions::Reactions, subject::Subject};
use crate::{
    order::{Draw, Order},
    outcome::{Mode, Side},
    plan::{
        Finding,
        finished::{Origin, Sighting},
        lab::Lab,
        ledger::History,
        needs::need,
    },
    report::{Cause, Experiment, Kind, Leak, Locators, OrderEffect},
    run::{Isolation, Load, RunSpec},
    suite::{ModuleIx, TestIx},
};

/// Leads that are followed while the rounds go on. After that many false ones, the test is likely NOD.
const EARLY_LEADS: usize = 3;

/// Everything that experiments have done and found for one test.
#[derive(Default)]
pub(crate) struct Case {
    investigating: bool,
    in_dispute: bool,
    serial: u32,
    pub experiments: Vec<Experiment>,
    pub notes: Vec<String>,
    pub conclusion: Option<Conclusion>,
    pub reactions: Reactions,
    pub leak: Option<Leak>,
    pub cleaners: Vec<TestIx>,
    pub locators: Option<Locators>,
}

impl Case {
    pub fn is_open(&self) -> bool {
        self.investigating || self.in_dispute
    }
}

pub(crate) enum Conclusion {
    OrderDependent(Box<OrderDependence>),
    NotOrderDependent(Box<Unexplained>),
    Broken,
}

pub(crate) struct OrderDependence {
    pub kind: Kind,
    pub deterministic: bool,
    /// Empty if no short context was confirmed.
    pub culprit: Vec<TestIx>,
    pub imports: Vec<ModuleIx>,
    pub failing: Reproduction,
    pub passing: Option<Reproduction>,
    /// How to run the culprit, and whether single runs can tell if its effect is there.
    base: Vec<Step>,
    steps: Vec<Step>,
    is_reliable: bool,
}

pub(crate) struct Unexplained {
    pub order_effect: OrderEffect,
    pub reproduced: bool,
    pub cause: Option<Cause>,
    pub failing: Reproduction,
    pub blame: Option<Blame>,
}

impl Conclusion {
    /// Whether later outcomes have shown it to be wrong, or not the whole story.
    fn is_outdated(&self, history: &History) -> bool {
        match self {
            Self::Broken => history.counts().everywhere().passed > 0,
            Self::NotOrderDependent(nod) => nod.blame.as_ref().is_some_and(|blame| {
                let is_blamed = |origin: &std::rc::Rc<Origin>| blame.workers.contains(&origin.worker);
                blame.is_exclusive && !history.failed_on().is_some_and(|origins| origins.iter().all(is_blamed))
            }),
            Self::OrderDependent(_) => false,
        }
    }
}

/// Starts the experiments that are about no one test.
pub(crate) fn look_for_causes(lab: &Lab) {
    let policy = &lab.job.policy;
    if policy.provoke || policy.twice {
        lab.state_mut().board.is_hunting = true;
        lab.spawn(hunt::hunt(lab.clone()));
    }
    if !policy.no_leaks && lab.suite().abilities().inspects_files {
        lab.spawn(leaks::examine_culprits(lab.clone()));
    }
}

/// Starts an investigation for each target with unexplained news, and says whether there was one.
pub(crate) fn open_cases(lab: &Lab) -> bool {
    let mut state = lab.state_mut();
    if state.setting.is_none() {
        return false;
    }
    let mut opened = false;
    for (sighting, failure) in std::mem::take(&mut state.disputes) {
        let test = sighting.run.order[sighting.position];
        if lab.job.is_target(test) && !state.ledger[test].charged && !state.case(test).in_dispute {
            state.case(test).in_dispute = true;
            lab.spawn(breakdown::settle(lab.clone(), sighting, failure));
            opened = true;
        }
    }
    for test in std::mem::take(&mut state.notable) {
        if !lab.job.is_target(test) || !state.ledger[test].has_failed() {
            continue;
        }
        let concluded = state.cases.get(&test).and_then(|case| case.conclusion.as_ref());
        let is_outdated = concluded.is_some_and(|conclusion| conclusion.is_outdated(&state.ledger[test]));
        let case = state.case(test);
        if is_outdated {
            case.conclusion = None;
            state.needs_changed = true;
        }
        let case = state.case(test);
        if !case.investigating && case.conclusion.is_none() {
            case.investigating = true;
            lab.spawn(investigate(lab.clone(), test));
            opened = true;
        }
    }
    opened
}

async fn investigate(lab: Lab, test: TestIx) {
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
            reactions::diagnose(&self.subject).await;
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
