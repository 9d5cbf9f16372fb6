//! Does an order make the test fail, and which tests in it?
//!
//! A run in which the test did the opposite of what it does alone goes in. A culprit comes out only once it is minimal
//! and a comparison on new runs has confirmed it. The victims of one polluter share their replays, searches and comparisons.

pub(super) mod after_victims;
mod cascade;
mod joint;

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use flakesift_core::{
    outcome::{Mode, Side, Tally},
    run::{Load, Parallelism, Purpose, RunSpec},
    suite::TestIx,
};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, Shared},
};

use crate::{
    evidence::run::{Occurrence, Run},
    experiments::toolkit::{
        compare::{InContext, compare},
        conclusion::OrderDependence,
        context::{self, Step},
        findings::JobEvent,
        minimise::{Oracle, holding, ranked, without_spares},
        reproduce,
        shrink::{OneTrial, Repeated, Shrunk, shrink},
        subject::Subject,
        suspects::Likelihoods,
        view::View,
    },
};

pub(super) use self::joint::before_joining;

/// Known culprits that one lead tries before it searches for itself.
const KNOWN_CULPRITS: usize = 3;
/// From this many wanted outcomes on, the rounds say something about who is to blame.
const TELLING: u32 = 3;
const CONTROL_SAMPLES: u32 = 8;
/// Leads that get a replay after the rounds.
const LATE_LEADS: usize = 4;
/// A noisy search can take a wrong turn, which the comparison after it reveals.
const NOISY_SEARCHES: usize = 2;

/// A minimal context that some test's search ended with.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Culprit {
    steps: Vec<Step>,
    effect: Side,
    /// It is one test, which has the effect only when it fails itself.
    must_fail: bool,
}

/// What the searches of different tests share.
#[derive(Default)]
struct Searches {
    culprits: Vec<Culprit>,
    /// The tests whose culprit is being searched for.
    searching: Vec<TestIx>,
    ended: u32,
    /// Replays of failing runs, by the run's number and the attempt.
    replays: HashMap<(u64, u32), Shared<LocalBoxFuture<'static, Rc<Run>>>>,
}

/// Follows a lead on the guess that its context has the effect every time.
pub(crate) async fn follow(subject: &Subject, lead: &Occurrence, wanted: Side) -> Option<OrderDependence> {
    let handle = &subject.handle;
    let steps = context::before(lead, subject.suite());
    let mut tried = Vec::new();
    if let Some(found) = try_known_culprits(subject, &steps, wanted, &mut tried).await {
        return Some(found);
    }
    if !has_recurred(subject, lead, wanted) && replay(subject, lead, wanted, 0).await != Some(wanted) {
        return None;
    }
    // A search for a test that did the same in this run will probably find our culprit too. Each time that it does
    // not, one more search may go on side by side.
    for patience in 0.. {
        if let Some(found) = try_known_culprits(subject, &steps, wanted, &mut tried).await {
            return Some(found);
        }
        let did_the_same = |other: &&TestIx| {
            lead.run.position_of(**other).is_some_and(|at| lead.run.status_at(at).side() == Some(wanted))
        };
        let (similar, ended) =
            handle.with_state(|all: &mut Searches| (all.searching.iter().filter(did_the_same).count(), all.ended));
        if similar <= patience {
            break;
        }
        handle.until(|_| handle.with_state(|all: &mut Searches| all.ended > ended).then_some(())).await;
    }

    handle.with_state(|all: &mut Searches| all.searching.push(subject.test));
    let culprit = search(subject, &steps, wanted).await;
    handle.with_state(|all: &mut Searches| {
        all.searching.retain(|&other| other != subject.test);
        all.ended += 1;
        all.culprits.extend(culprit.clone().filter(|culprit| !all.culprits.contains(culprit)));
    });
    handle.wake();
    let mut found = None;
    if let Some(culprit) = culprit {
        let context = context::describe(&culprit.steps, subject.suite());
        let effect = if wanted == Side::Fail { "fails" } else { "passes" };
        handle.tell(JobEvent::Suspected { test: subject.test, context: format!("{effect} {context}") });
        found = confirm_jointly(subject, &culprit).await;
        if found.is_none() {
            found = confirm(subject, culprit.steps, wanted, true).await;
        }
    }
    if found.is_none() {
        subject.distrust_forks();
    }
    found
}

async fn search(subject: &Subject, steps: &[Step], wanted: Side) -> Option<Culprit> {
    // Searching in fresh processes costs enough to check once more that the test does not do it alone.
    let before = subject.control_outcomes().count(wanted);
    subject.sample_control(u32::from(!subject.forks())).await;
    if subject.control_outcomes().count(wanted) > before {
        return None;
    }
    match shrink(subject, wanted, steps, &OneTrial(subject, wanted)).await {
        Shrunk::Minimal(steps) => Some(Culprit { steps, effect: wanted, must_fail: false }),
        Shrunk::Partly(_) => None,
    }
}

/// Whether the lead's order has already been run twice with the same result, which is as good as a replay.
fn has_recurred(subject: &Subject, lead: &Occurrence, wanted: Side) -> bool {
    let view = subject.handle.view();
    let counts = view.ledger[subject.test].counts();
    match (lead.run.spec.mode, lead.run.spec.purpose) {
        (Mode::Original, _) => {
            counts.tallies[Mode::Original].count(wanted) >= 2 && !counts.tallies[Mode::Original].is_mixed()
        }
        (_, Purpose::Baseline { .. }) => true,
        _ => false,
    }
}

/// Runs the lead's context again with fresh seeds. One replay serves all the tests that failed in the same run.
async fn replay(subject: &Subject, lead: &Occurrence, wanted: Side, attempt: u32) -> Option<Side> {
    let (handle, run) = (&subject.handle, &lead.run);
    let spec = subject.spec(&[], subject.fresh_seeds());
    if wanted == Side::Pass || spec.parallelism != Parallelism::Any || spec.isolation != run.spec.isolation {
        return subject.trial(&context::before(lead, subject.suite())).await;
    }
    let shared = {
        let view = handle.view();
        let unexplained = |view: &View, test| {
            handle.job.is_target(test) && !view.is_concluded(test) && view.ledger[test].counts().everywhere().passed > 0
        };
        let last = run.outcomes().rposition(|(test, status)| status.is_failure() && unexplained(&view, test));
        let load = match run.spec.load {
            Load::Suite => Load::Suite,
            Load::Modules(_) => Load::Modules(run.spec.load.modules(handle.suite(), &run.order)),
        };
        // A runner that chose this order itself does so again only for the same request.
        let end = last.unwrap_or(0).max(lead.position) + 1;
        let order = if run.as_asked { run.slice(0, end) } else { run.spec.order.clone() };
        let spec = RunSpec { order, load, ..spec };
        let ask = || handle.run(spec).boxed_local().shared();
        handle.with_state(|all: &mut Searches| all.replays.entry((run.number, attempt)).or_insert_with(ask).clone())
    };
    let replayed = shared.await;
    match replayed.position_of(subject.test) {
        Some(position) if position == lead.position => subject.side_in(&replayed),
        _ => subject.trial(&context::before(lead, subject.suite())).await,
    }
}

async fn try_known_culprits(
    subject: &Subject,
    steps: &[Step],
    wanted: Side,
    tried: &mut Vec<Culprit>,
) -> Option<OrderDependence> {
    while let Some(mut culprit) = best_known_culprit(subject, steps, wanted, tried) {
        tried.push(culprit.clone());
        let oracle = OneTrial(subject, wanted);
        let single = culprit.steps.len() == 1;
        if !single {
            let fitted = async {
                let shows = oracle.shows(&culprit.steps).await;
                if shows { Some(without_spares(culprit.steps, &oracle).await) } else { None }
            };
            let Some(steps) = before_joining(&subject.handle, fitted).await else { continue };
            culprit.steps = steps;
        }
        if let Some(found) = confirm_jointly(subject, &culprit).await {
            return Some(found);
        }
        if (!single || oracle.shows(&culprit.steps).await)
            && let Some(found) = confirm(subject, culprit.steps, wanted, true).await
        {
            return Some(found);
        }
    }
    None
}

/// The untried culprit in `steps` that the rounds speak for the most.
fn best_known_culprit(subject: &Subject, steps: &[Step], wanted: Side, tried: &[Culprit]) -> Option<Culprit> {
    if tried.len() >= KNOWN_CULPRITS {
        return None;
    }
    let view = subject.handle.view();
    let usable = |culprit: &&Culprit| {
        culprit.effect == wanted
            && !tried.contains(culprit)
            && context::contains(steps, &culprit.steps, subject.suite())
    };
    let support = |culprit: &&Culprit| -> i32 {
        let came_before = |seen: &Occurrence| {
            let mut tests = culprit.steps.iter().filter_map(|step| step.test());
            tests.all(|test| seen.follows(test))
        };
        let rounds = view.ledger.in_rounds(subject.test).filter(|(seen, _)| came_before(seen));
        rounds.map(|(_, side)| if side == wanted { 2 } else { -1 }).sum()
    };
    subject.handle.with_state(|all: &mut Searches| all.culprits.iter().filter(usable).max_by_key(support).cloned())
}

async fn confirm_jointly(subject: &Subject, culprit: &Culprit) -> Option<OrderDependence> {
    let proof = joint::compare(subject, culprit).await?;
    reproduce::order_dependence(subject, &culprit.steps, &proof, reproduce::Confirmation::Joint).await
}

/// Compares a context with the control. If that shows an effect, cuts the context down and confirms what is left.
async fn confirm(subject: &Subject, mut steps: Vec<Step>, wanted: Side, cut_down: bool) -> Option<OrderDependence> {
    let mut proof = compare(subject, wanted, &InContext { subject, steps: &steps }).await?;
    // Single trials cannot have shown that a step is needed for an effect that comes only sometimes.
    let mut minimal = cut_down && (proof.is_deterministic() || steps.len() == 1);
    for attempt in 0..NOISY_SEARCHES {
        if minimal {
            break;
        }
        let shrunk = if proof.is_deterministic() && attempt == 0 {
            shrink(subject, wanted, &steps, &OneTrial(subject, wanted)).await
        } else {
            shrink(subject, wanted, &steps, &Repeated(subject, proof)).await
        };
        let (Shrunk::Minimal(shorter) | Shrunk::Partly(shorter)) = &shrunk;
        if *shorter != steps {
            let Some(again) = compare(subject, wanted, &InContext { subject, steps: shorter }).await else { continue };
            (steps, proof) = (shorter.clone(), again);
        }
        minimal = matches!(shrunk, Shrunk::Minimal(_));
    }
    let kind = if minimal { reproduce::Confirmation::Own } else { reproduce::Confirmation::NotMinimal };
    reproduce::order_dependence(subject, &steps, &proof, kind).await
}

/// With all the rounds in: looks for an effect that comes only sometimes, or that other failures hide.
pub(crate) async fn look_closely(subject: &Subject, followed: &HashSet<u64>) -> Option<OrderDependence> {
    subject.distrust_forks();
    if let Some(found) = cascade::examine(subject).await {
        return Some(found);
    }
    let rounds = subject.handle.view().ledger[subject.test].counts().in_rounds();
    if rounds.failed >= TELLING || subject.control_outcomes().failed > 0 {
        subject.sample_control(CONTROL_SAMPLES.saturating_sub(subject.control_outcomes().total())).await;
    }
    let control = subject.control_outcomes();
    let wanted = direction(subject, control, rounds)?;
    let leads = subject.leads(&subject.handle.view(), wanted);
    let shortest = leads.first()?;
    // A test that does the same alone, about as often, needs no order to explain it.
    let does_it_alone = control.count(wanted) >= 2 && control.share(wanted) + 0.25 > rounds.share(wanted);

    if rounds.count(wanted) >= TELLING {
        let suspects = prime_suspects(subject, wanted, &leads);
        if !suspects.is_empty()
            && let Some(found) = confirm(subject, suspects, wanted, false).await
        {
            return Some(found);
        }
        if does_it_alone {
            return None;
        }
        if let Some(found) = confirm(subject, context::before(shortest, subject.suite()), wanted, false).await {
            return Some(found);
        }
    }
    for lead in leads.iter().take(LATE_LEADS) {
        let attempt = u32::from(followed.contains(&lead.run.number));
        if replay(subject, lead, wanted, attempt).await != Some(wanted) {
            continue;
        }
        let found = if replay(subject, lead, wanted, attempt + 1).await == Some(wanted) && attempt == 0 {
            follow(subject, lead, wanted).await
        } else {
            None
        };
        if found.is_some() || rounds.count(wanted) >= TELLING {
            return found;
        }
        return confirm(subject, context::before(lead, subject.suite()), wanted, false).await;
    }
    None
}

/// The outcome that an order would have to bring about, if the evidence leaves room for one.
fn direction(subject: &Subject, control: Tally, rounds: Tally) -> Option<Side> {
    if !control.is_mixed() {
        return Some(subject.wanted());
    }
    // A few noisy runs alone can point the wrong way. A suspect that stands out in the rounds is better evidence.
    let [fails, passes] = [Side::Fail, Side::Pass].map(|side| Likelihoods::of(subject, side).strength(subject, side));
    if fails.max(passes) >= (subject.suite().len() as f64).ln() {
        Some(if fails >= passes { Side::Fail } else { Side::Pass })
    } else if control.share(Side::Fail) <= rounds.share(Side::Fail) {
        Some(Side::Fail)
    } else {
        (control.failed >= control.passed).then_some(Side::Pass)
    }
}

/// The few steps that the rounds point to, in the order of a run that had the effect.
fn prime_suspects(subject: &Subject, wanted: Side, leads: &[Occurrence]) -> Vec<Step> {
    let fit = Likelihoods::of(subject, wanted);
    let Some(lead) = fit.best().and_then(|best| leads.iter().find(|lead| lead.follows(best))) else {
        return Vec::new();
    };
    let steps = context::before(lead, subject.suite());
    let weights = fit.weights(subject, &steps);
    let mut chosen = ranked(&weights);
    chosen.truncate(holding(&chosen, &weights, 0.9).min((subject.suite().len() / 50).max(8)));
    chosen.sort_unstable();
    chosen.into_iter().map(|at| steps[at]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::{FakeSuite, Turn};
    use flakesift_core::report::Kind;

    fn culprit(fails: fn(&Turn) -> bool) -> Option<(Kind, Vec<u32>)> {
        let mut suite = FakeSuite::new(8, fails);
        let lead = suite.round("a", &[7, 6, 5, 4, 3, 2, 1, 0]);
        let found = suite.run(0, async move |subject| follow(&subject, &lead, subject.wanted()).await)?;
        Some((found.kind, found.culprit.iter().map(|test| test.0).collect()))
    }

    #[test]
    fn a_lead_is_cut_down_to_the_tests_that_matter() {
        assert_eq!(culprit(|turn| turn.test == 0 && turn.before.contains(&5)), Some((Kind::Victim, vec![5])));
        assert_eq!(culprit(|turn| turn.test == 0 && !turn.before.contains(&3)), Some((Kind::Brittle, vec![3])));
        let needs_two = |turn: &Turn| turn.test == 0 && turn.before.contains(&6) && turn.before.contains(&2);
        assert_eq!(culprit(needs_two), Some((Kind::Victim, vec![6, 2])));
    }

    #[test]
    fn a_failure_that_does_not_recur_has_no_culprit() {
        assert_eq!(culprit(|turn| turn.test == 0 && turn.spec.mode == Mode::Shuffled), None);
    }
}
