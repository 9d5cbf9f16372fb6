//! Finds a command that shows a finding, by running it.

use flakesift_core::{
    comparison::Comparison,
    outcome::{Side, Tally},
    random::Seeds,
    report::Kind,
    run::{Launch, RunSpec},
    suite::TestIx,
};
use futures::future::join_all;

use super::{
    conclusion::{MOST_ATTEMPTS, OrderDependence, Reproduction},
    context::{self, Step},
    subject::Subject,
};

/// More ids than this make a command that nobody can read.
const LONGEST_PLAIN_COMMAND: usize = 40;
/// The least difference of rates at which a few runs tell whether an effect is there.
const RELIABLE: f64 = 0.85;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Confirmation {
    /// The culprit and the test by themselves were compared with the control.
    Own,
    /// They were compared among other tests, so the attempts here are the first to run them by themselves.
    Joint,
    NotMinimal,
}

/// How to try a command.
#[derive(Clone, Copy)]
pub(crate) struct Attempts {
    pub wanted: Side,
    pub at_least: u32,
    /// Goes on up to this many, until the wanted outcome comes.
    pub at_most: u32,
    /// Seeds that every attempt gets, in place of fresh ones.
    pub held: Option<Seeds>,
}

impl Attempts {
    pub fn exactly(wanted: Side, times: u32) -> Self {
        Self { wanted, at_least: times, at_most: times, held: None }
    }

    pub fn until_seen(wanted: Side) -> Self {
        Self { wanted, at_least: 3, at_most: MOST_ATTEMPTS, held: None }
    }
}

pub(crate) async fn order_dependence(
    subject: &Subject,
    steps: &[Step],
    comparison: &Comparison,
    proof: Confirmation,
) -> Option<OrderDependence> {
    let deterministic = comparison.is_deterministic();
    let attempts = |wanted| match (deterministic, proof) {
        (true, Confirmation::Joint) => Attempts::exactly(wanted, 1),
        (true, _) => Attempts::exactly(wanted, 3),
        (false, _) => Attempts::until_seen(wanted),
    };
    let in_context = plain_or_replay(subject, steps, attempts(comparison.wanted)).await;
    let seen = in_context.outcomes.count(comparison.wanted);
    if proof == Confirmation::Joint && seen == 0 {
        return None;
    }
    let deterministic = deterministic && seen == in_context.outcomes.total();
    let (kind, failing, passing) = match comparison.wanted {
        Side::Fail => (Kind::Victim, in_context, None),
        Side::Pass => {
            (Kind::Brittle, plain_or_replay(subject, &subject.control, attempts(Side::Fail)).await, Some(in_context))
        }
    };
    if !subject.control.is_empty() {
        subject.note("It is skipped when alone, so its culprit was compared with an order in which it passes.".into());
    }
    let margin = comparison.treatment.share(comparison.wanted) - comparison.control.share(comparison.wanted);
    let (base, is_reliable) = (subject.base.clone(), margin >= RELIABLE && subject.control.is_empty());
    if proof == Confirmation::NotMinimal {
        subject.note(format!(
            "No small set of tests was found that has the effect by itself. It does show {}.",
            context::describe(steps, subject.suite())
        ));
        return Some(OrderDependence {
            kind,
            deterministic,
            culprit: Vec::new(),
            imports: Vec::new(),
            failing,
            passing,
            base,
            steps: Vec::new(),
            is_reliable,
        });
    }
    let (_, mut culprit) =
        context::arrange(subject.suite(), &subject.base, &loads_as_tests(subject, steps), subject.test);
    culprit.pop();
    Some(OrderDependence {
        kind,
        deterministic,
        culprit,
        imports: steps.iter().filter_map(|step| step.module()).collect(),
        failing,
        passing,
        base,
        steps: steps.to_vec(),
        is_reliable,
    })
}

/// Prefers the runner's own command, if that runs the same order with the same result.
async fn plain_or_replay(subject: &Subject, steps: &[Step], attempts: Attempts) -> Reproduction {
    let works = |found: &Reproduction| {
        let needed = if attempts.at_least == attempts.at_most { attempts.at_least } else { 1 };
        found.outcomes.count(attempts.wanted) >= needed
    };
    match plain(subject, steps, attempts).await.filter(works) {
        Some(found) => found,
        None => attempt(subject, steps, Launch::Fresh, attempts).await,
    }
}

/// Tries the runner's own command. Gives nothing if that cannot run the context.
pub(crate) async fn plain(subject: &Subject, steps: &[Step], attempts: Attempts) -> Option<Reproduction> {
    let steps = loads_as_tests(subject, steps);
    let mut all = subject.base.iter().chain(&steps);
    if subject.suite().abilities().replay_only
        || subject.base.len() + steps.len() > LONGEST_PLAIN_COMMAND
        || all.any(|step| step.module().is_some())
    {
        return None;
    }
    let found = attempt(subject, &steps, Launch::Plain { with_hash_seed: attempts.held.is_some() }, attempts).await;
    (found.command.is_some() && found.outcomes.total() > 0).then_some(found)
}

pub(crate) async fn attempt(subject: &Subject, steps: &[Step], launch: Launch, attempts: Attempts) -> Reproduction {
    let spec = || {
        let fresh = subject.fresh_seeds();
        let seeds = match (attempts.held, launch) {
            (Some(held), Launch::Fresh | Launch::Forked | Launch::Native) => held,
            // A plain command can hold only the hash seed.
            (Some(held), Launch::Plain { .. }) => Seeds { hash: held.hash, ..fresh },
            (None, _) => fresh,
        };
        RunSpec { launch, ..subject.spec(steps, seeds) }
    };
    let mut found = Reproduction { spec: spec(), command: None, outcomes: Tally::default() };
    let mut made = 0;
    while made < attempts.at_least
        || (made < attempts.at_most && found.outcomes.total() > 0 && found.outcomes.count(attempts.wanted) == 0)
    {
        let wave = attempts.at_least.min(attempts.at_most - made);
        made += wave;
        for run in join_all((0..wave).map(|_| subject.handle.run(spec()))).await {
            let Some(side) = subject.side_in(&run).filter(|_| run.as_asked || launch == Launch::Fresh) else {
                continue;
            };
            found.outcomes.record(side);
            found.command.clone_from(&run.command);
            if side == attempts.wanted {
                found.spec = run.spec.clone();
            }
        }
    }
    found
}

/// A plain command can load a module only by running one of its tests.
fn loads_as_tests(subject: &Subject, steps: &[Step]) -> Vec<Step> {
    let suite = subject.suite();
    let view = subject.handle.view();
    let stand_in = |module| -> Option<TestIx> {
        let usable = |&test: &TestIx| {
            suite.module_of(test) == module && test != subject.test && !steps.contains(&Step::Test(test))
        };
        suite
            .indices()
            .filter(usable)
            .min_by_key(|&test| (suite.pin_of(test).is_some(), view.ledger[test].has_failed()))
    };
    if steps.len() > LONGEST_PLAIN_COMMAND {
        return steps.to_vec();
    }
    steps.iter().map(|&step| step.module().and_then(stand_in).map_or(step, Step::Test)).collect()
}
