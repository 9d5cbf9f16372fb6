//! Reruns a test with its unstable locators replaced, until it is shown to be healthy or the healer gives up.

use std::rc::Rc;

use flakesift_core::{
    browser::{Replacement, Snapshot},
    locators::{
        diagnosis::{Diagnosis, LocatorEvidence, WaitEffect, counterpart, follow},
        likeness::Certainty,
    },
    outcome::{Side, Tally},
    report::{Edit, ElementState, Heal, HealState, LocatorFinding, counted, percent},
    run::Variation,
    verification::passes_to_rule_out,
};

use super::FailingContext;
use crate::{
    evidence::{pages::PageSamples, run::Run},
    experiments::toolkit::findings::Observation,
};

/// A repair can bring the test to a further locator that has changed.
const MOST_ATTEMPTS: usize = 8;
const LARGEST_WAVE: u32 = 16;
const MOST_RUNS_AGAINST_LUCK: u32 = 100;

struct Healer<'a> {
    context: &'a FailingContext,
    pages: &'a PageSamples,
    /// Each has an option, and the first of those is being tried.
    repairs: Vec<Diagnosis>,
    outcomes: Tally,
}

type Refusal = (HealState, String);

pub(super) async fn heal(context: &FailingContext, pages: &PageSamples, mut repairs: Vec<Diagnosis>) {
    repairs.retain(|diagnosis| diagnosis.finding.element.raises_flag());
    let mut healer = Healer { context, pages, repairs, outcomes: Tally::default() };
    healer.publish(HealState::Unfinished, "The job ended before the proposal was verified.".into(), Vec::new());
    match healer.repair().await {
        Ok(edits) => healer.publish(HealState::Verified, healer.success(), edits),
        Err((state, message)) => {
            // A proposal stands only if all that is lacking is its place in the source.
            if healer.outcomes.total() > 0 {
                healer.repairs.iter_mut().for_each(|repair| repair.options.clear());
            }
            healer.publish(state, message, Vec::new());
        }
    }
}

fn abstention(LocatorFinding { locator, element, after, .. }: &LocatorFinding) -> Refusal {
    let why = match (element, after) {
        (ElementState::Removed, _) => format!("the element of {locator} is gone"),
        (_, None) => format!("it is not sure which element {locator} meant"),
        (_, Some(_)) => format!("no sturdy locator gives just the element of {locator}. Give that a test id"),
    };
    (HealState::Abstained, format!("It abstains, since {why}."))
}

impl Healer<'_> {
    async fn repair(&mut self) -> Result<Vec<Edit>, Refusal> {
        for _ in 0..MOST_ATTEMPTS {
            if let Some(hopeless) = self.repairs.iter().find(|repair| repair.options.is_empty()) {
                return Err(abstention(&hopeless.finding));
            }
            match self.verify().await? {
                Ok(edits) => return Ok(edits),
                Err(failed) => self.adapt(&failed).ok_or_else(|| self.failure(&failed))?,
            }
        }
        Err((HealState::Failed, format!("The test still fails after {MOST_ATTEMPTS} attempts to repair it.")))
    }

    fn runs_needed(&self) -> u32 {
        let (subject, rate) = (&self.context.subject, self.context.subject.seen().share(Side::Fail));
        let against_luck = if rate > 0.0 { passes_to_rule_out(rate).min(MOST_RUNS_AGAINST_LUCK) } else { 0 };
        subject.handle.job.passes_needed.max(against_luck)
    }

    /// Gives the edits if every run passes, and otherwise the first that does not.
    async fn verify(&mut self) -> Result<Result<Vec<Edit>, Rc<Run>>, Refusal> {
        let replacements: Vec<Replacement> =
            self.repairs.iter().filter_map(|repair| repair.options.first().cloned()).collect();
        let (variation, needed, mut edits) = (Variation::Repaired(replacements), self.runs_needed(), Vec::new());
        self.outcomes = Tally::default();
        while self.outcomes.passed < needed {
            let wave = self.outcomes.passed.clamp(1, LARGEST_WAVE).min(needed - self.outcomes.passed);
            for run in self.context.runs(&variation, wave).await {
                if run.edits.is_empty() {
                    let message =
                        "It abstains, since it finds no one place in the source to edit. Make the change by hand.";
                    return Err((HealState::Abstained, message.into()));
                }
                let side =
                    run.position_of(self.context.subject.test).and_then(|position| run.status_at(position).side());
                self.outcomes.record(side.unwrap_or(Side::Fail));
                if side != Some(Side::Pass) {
                    return Ok(Err(run));
                }
                if run.snapshots_of(self.context.subject.test).iter().any(|met| self.is_astray(met)) {
                    return Err((HealState::Abstained, "It abstains, since its locator met another element.".into()));
                }
                edits.clone_from(&run.edits);
            }
        }
        Ok(Ok(edits))
    }

    /// Whether it is of a replacement, and matched what no old locator did.
    fn is_astray(&self, met: &Snapshot) -> bool {
        let is_replacement =
            self.repairs.iter().flat_map(|repair| repair.options.first()).any(|option| option.wrote(&met.locator));
        let is_repaired = |old: &&Snapshot| self.repairs.iter().any(|repair| repair.finding.locator == old.locator);
        let is_same =
            |old| follow(old, &met.page).is_some_and(|(at, how)| how != Certainty::Gone && met.target() == Some(at));
        is_replacement && met.target().is_some() && !self.pages.stable.iter().filter(is_repaired).any(is_same)
    }

    /// Changes the repair for what a run with it failed of. Nothing if that is no locator, or there is nothing to try.
    fn adapt(&mut self, run: &Run) -> Option<()> {
        let failing = run.snapshots_of(self.context.subject.test).iter().find(|snapshot| snapshot.error.is_some())?;
        let wrote_it =
            |repair: &&mut Diagnosis| repair.options.first().is_some_and(|option| option.wrote(&failing.locator));
        if let Some(repair) = self.repairs.iter_mut().find(wrote_it) {
            repair.options.remove(0);
            return (!repair.options.is_empty()).then_some(());
        }
        if let Some(repair) = self.repairs.iter_mut().find(|repair| repair.finding.locator == failing.locator) {
            let is_new = repair.options.iter().all(|option| !option.stacks.contains(&failing.stack));
            repair.options.iter_mut().for_each(|option| option.stacks.push(failing.stack.clone()));
            return is_new.then_some(());
        }
        counterpart(&self.pages.stable, failing)?;
        let still_passes = self.context.subject.seen().passed > 0;
        let evidence = LocatorEvidence {
            stable: &self.pages.stable,
            failing: &[failing],
            patience: WaitEffect::Untried,
            still_passes,
        };
        self.repairs.push(evidence.diagnose().filter(|found| found.finding.element.raises_flag())?);
        Some(())
    }

    fn failure(&self, run: &Run) -> Refusal {
        let said = run.failure_of(self.context.subject.test).and_then(|failure| failure.message.lines().next());
        (
            HealState::Failed,
            format!("With its replacement, the test still failed: {}", said.unwrap_or("it was not run")),
        )
    }

    fn success(&self) -> String {
        let subject = &self.context.subject;
        let upper = percent(subject.handle.job.policy.prior.posterior(self.outcomes).upper);
        let caveat = if subject.seen().failed == 0 { " The failure does not show here without it either." } else { "" };
        let runs = counted(self.outcomes.passed, "run");
        format!("Verified: with the change, it passed all {runs}, which rules out a rate above {upper}.{caveat}")
    }

    fn publish(&self, state: HealState, message: String, edits: Vec<Edit>) {
        let subject = &self.context.subject;
        let Some(mut found) = subject.handle.view().findings.of(subject.test).locators.clone() else { return };
        for Diagnosis { finding, options } in &self.repairs {
            let repaired =
                LocatorFinding { replacement: options.first().map(|option| option.code.clone()), ..finding.clone() };
            match found.findings.iter_mut().find(|known| known.locator == finding.locator) {
                Some(known) => *known = repaired,
                None => found.findings.push(repaired),
            }
        }
        let Tally { passed, failed } = self.outcomes;
        found.heal = Some(Heal { state, message, passed, failed, edits });
        subject.report(Observation::Locators(found));
    }
}
