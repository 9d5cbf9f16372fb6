//! Explains a test's failures by experiment.
//!
//! A failure is a lead. Leads are followed at once on the guess that an order causes them every time, which is cheap
//! to check and usually true. What that leaves unexplained waits for the rounds to end, and gets a slower look.

mod board;
mod breakdown;
mod check;
mod cleaners;
mod compare;
mod context;
mod crowding;
mod diagnose;
mod healer;
mod hunt;
mod infrastructure;
mod inquiry;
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

pub(crate) use board::Board;
pub(crate) use locators::{Album, collect as collect_snapshots};
pub(crate) use reactions::Reaction;
pub(crate) use reproduce::Reproduction;

use self::{context::Step, infrastructure::Blame, reactions::Reactions};
use crate::{
    plan::{finished::Origin, lab::Lab, ledger::History},
    report::{Cause, Experiment, Kind, Leak, Locators, OrderEffect},
    suite::{ModuleIx, TestIx},
};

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
            lab.spawn(inquiry::investigate(lab.clone(), test));
            opened = true;
        }
    }
    opened
}
