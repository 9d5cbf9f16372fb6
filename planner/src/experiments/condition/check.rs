//! Compares tests under one condition with the same tests without it.

use std::rc::Rc;

use flakesift_core::{
    comparison::{Comparison, Significance},
    delay::Delay,
    order::Order,
    outcome::{Failure, Mode, Side, Tally},
    provocation::Provocation,
    random::{Generator, Seeds, Stream},
    report::Cause,
    run::{Launch, Load, Parallelism, Purpose, RunSpec, Variation},
    suite::TestIx,
};
use futures::future::join_all;

use super::{
    Trials,
    seeds::{descriptions, holding},
    with_tried,
};
use crate::{
    evidence::run::Run,
    experiments::toolkit::{
        compare::{self, begin_comparisons, wave_size},
        conclusion::{Trigger, is_among},
        context::{self, Step},
        findings::{JobEvent, Observation},
        handle::Handle,
        reproduce::{Attempts, attempt, plain},
        subject::Subject,
    },
};

/// A comparison is costly where it shows nothing, so a few runs without controls come first.
const SCREENS: u32 = 3;
const TIMING_SCREENS: u32 = 6;
const LEAST_RISE: f64 = 0.15;
/// More than another test's crash takes to be shown, and to leave the group.
const VOID_PAIRS: u32 = 12;

/// Those that this job can use, by cause.
pub(super) fn offered(handle: &Handle, is_wanted: impl Fn(Provocation) -> bool) -> Vec<Vec<Provocation>> {
    // Every run is without a network then.
    let is_offline = handle.view().isolation().private_network;
    let all = handle.suite().abilities().provocations.iter();
    let all: Vec<_> = all.filter(|&one| is_wanted(one) && !(is_offline && one == Provocation::Offline)).collect();
    all.chunk_by(|a, b| a.cause() == b.cause()).map(<[_]>::to_vec).collect()
}

/// A new probe of `tests`, with fresh seeds.
pub(super) fn spec(handle: &Handle, context: &[Step], tests: &[TestIx], variation: Option<Variation>) -> RunSpec {
    let (load, order) = match tests.split_last() {
        Some((&last, others)) => {
            let steps: Vec<Step> = others.iter().copied().map(Step::Test).collect();
            context::arrange(handle.suite(), context, &steps, last)
        }
        None => (Load::OWN, Vec::new()),
    };
    let (serial, view) =
        (handle.with_state(|trials: &mut Trials| (trials.serial += 1, trials.serial).1), handle.view());
    RunSpec {
        mode: Mode::Probe,
        purpose: Purpose::Check { serial },
        parallelism: if order.iter().any(|&test| view.ledger[test].solo_only) {
            Parallelism::Solo
        } else {
            Parallelism::Any
        },
        order: Order::Listed(order),
        load,
        seeds: Generator::new(handle.job.seed, Stream::ProvokedSeeds, 0, serial.into()).seeds(),
        launch: Launch::Fresh,
        isolation: view.isolation(),
        variation,
    }
}

/// Tests that are checked together, since both sides of a pair have them in one order.
#[derive(Clone, Copy)]
pub(super) struct Check<'a> {
    pub handle: &'a Handle,
    pub provocation: Provocation,
    /// Those of the failure, of which a seed's provocation holds one.
    pub seeds: Seeds,
    pub context: &'a [Step],
    /// For [`Provocation::Delays`].
    pub delay: Option<&'a Delay>,
}

struct Member {
    test: TestIx,
    comparison: Comparison,
    failure: Option<Failure>,
    void_pairs: u32,
}

impl<'a> Check<'a> {
    pub fn of(handle: &'a Handle, provocation: Provocation) -> Self {
        Self { handle, provocation, seeds: Seeds::default(), context: &[], delay: None }
    }

    fn variation(self) -> Variation {
        self.delay.cloned().map_or(Variation::Provoked(self.provocation), Variation::Delayed)
    }

    fn descriptions(self) -> (String, String) {
        let (treatment, control) = descriptions(self.provocation, self.seeds);
        (self.delay.map_or(treatment, Delay::description), control)
    }

    pub fn treated(self, tests: &[TestIx]) -> RunSpec {
        let spec = spec(self.handle, self.context, tests, Some(self.variation()));
        let parallelism = if self.provocation.needs_idle_cores() { Parallelism::Solo } else { spec.parallelism };
        RunSpec { seeds: holding(self.provocation, self.seeds, spec.seeds), parallelism, ..spec }
    }

    fn control(self, tests: &[TestIx], treated: &RunSpec) -> RunSpec {
        let variation = match self.provocation.cause() {
            Cause::Clock => Some(Variation::Control(self.provocation)),
            Cause::HashSeed | Cause::RandomSeed => treated.variation.clone(),
            // Watching the places takes some time too.
            _ => self.delay.map(|delay| Variation::Delayed(Delay { millis: 0, ..delay.clone() })),
        };
        let spec = spec(self.handle, self.context, tests, variation);
        RunSpec {
            seeds: holding(self.provocation, spec.seeds, treated.seeds),
            parallelism: treated.parallelism,
            ..spec
        }
    }

    pub fn side(self, run: &Run, test: TestIx) -> Option<Side> {
        let side = self.handle.view().ledger[test].side_at(run, run.position_of(test)?);
        if side == Some(Side::Pass) && run.spec.variation == Some(self.variation()) {
            with_tried(self.handle, test, |tried| tried.survived.insert(self.provocation));
        }
        side
    }

    async fn run_all(self, specs: impl Iterator<Item = RunSpec>) -> Vec<Rc<Run>> {
        join_all(specs.map(|spec| self.handle.run(spec)).collect::<Vec<_>>()).await
    }

    /// Gives those of `tests` that are worth a comparison.
    pub async fn screen(self, mut tests: Vec<TestIx>) -> Vec<TestIx> {
        tests.iter().for_each(|&test| with_tried(self.handle, test, |tried| tried.checked.push(self.provocation)));
        if self.provocation.cause() == Cause::Timing && !tests.is_empty() {
            let runs = self.run_all((0..TIMING_SCREENS).map(|_| self.treated(&tests))).await;
            tests.retain(|&test| {
                let provoked: Tally = runs.iter().filter_map(|run| self.side(run, test)).collect();
                let usual = self.handle.view().ledger[test].counts().scored();
                provoked.failed > 0
                    && (usual.failed == 0 || provoked.share(Side::Fail) >= usual.share(Side::Fail) + LEAST_RISE)
            });
            return tests;
        }
        self.screen_strictly(tests).await
    }

    /// Gives those of `tests` that fail in each of a few runs.
    pub async fn screen_strictly(self, mut tests: Vec<TestIx>) -> Vec<TestIx> {
        for _ in 0..SCREENS {
            if !tests.is_empty() {
                let run = self.handle.run(self.treated(&tests)).await;
                // Another one's crash may have kept it from running.
                let ended_early =
                    run.statuses.len() < run.order.len() && run.statuses.last().is_some_and(|last| last.is_failure());
                tests.retain(|&test| self.side(&run, test).map_or(ended_early, |side| side == Side::Fail));
            }
        }
        tests
    }

    /// Gives the number of `tests` that the condition is shown to make fail.
    pub async fn compare(self, tests: &[TestIx]) -> u32 {
        let odds = begin_comparisons(self.handle, tests.len() as u32);
        let member =
            |&test| Member { test, comparison: Comparison::new(Side::Fail, odds), failure: None, void_pairs: 0 };
        let (mut open, mut shown): (Vec<Member>, _) = (tests.iter().map(member).collect(), Vec::new());
        while let Some(pairs) = open.iter().map(|member| wave_size(&member.comparison)).min() {
            let tests: Vec<TestIx> = open.iter().map(|member| member.test).collect();
            let treated = self.run_all((0..pairs).map(|_| self.treated(&tests))).await;
            let controls = self.run_all(treated.iter().map(|run| self.control(&tests, &run.spec))).await;
            for member in &mut open {
                for (treated, control) in treated.iter().zip(&controls) {
                    member.failure = member.failure.take().or_else(|| treated.failure_of(member.test).cloned());
                    match self.side(treated, member.test).zip(self.side(control, member.test)) {
                        Some((treated, control)) => member.comparison.add_pair(treated, control),
                        None => member.void_pairs += 1,
                    }
                }
            }
            let is_refuted = |member: &Member| self.provocation.is_seed() && member.comparison.treatment.passed > 0;
            let is_over = |member: &mut Member| {
                member.comparison.significance() != Significance::Open
                    || member.void_pairs >= VOID_PAIRS
                    || is_refuted(member)
            };
            for member in open.extract_if(.., is_over).collect::<Vec<_>>() {
                let is_shown = member.comparison.significance() == Significance::Shown && !is_refuted(&member);
                compare::log(
                    &Subject::new(self.handle, member.test),
                    &member.comparison,
                    self.descriptions(),
                    is_shown,
                );
                if is_shown {
                    open.iter_mut().for_each(|other| other.void_pairs = 0);
                    shown.push(member);
                }
            }
        }
        join_all(shown.into_iter().map(|member| self.conclude(member, tests))).await.len() as u32
    }

    /// Finds a command for it: the test alone, or else after the others of its group.
    async fn conclude(self, Member { test, comparison, failure, .. }: Member, group: &[TestIx]) {
        let Self { handle, provocation, .. } = self;
        let mut subject = Subject::new(handle, test);
        subject.variation = Some(self.variation());
        let times = match () {
            () if !comparison.is_deterministic() => 2 * SCREENS,
            () if group.len() > 1 && provocation.is_steady() => 1,
            () => SCREENS,
        };
        let attempts =
            Attempts { held: provocation.is_seed().then_some(self.seeds), ..Attempts::exactly(Side::Fail, times) };
        let is_typed = provocation.can_be_typed()
            || (provocation == Provocation::HashSeed && !handle.suite().abilities().unseeded);
        let command = if is_typed { plain(&subject, self.context, attempts).await } else { None };
        let mut failing = match command.filter(|found| found.outcomes.failed > 0) {
            Some(found) => found,
            None => attempt(&subject, self.context, Launch::Fresh, attempts).await,
        };
        let before: Vec<Step> = group.iter().take_while(|&&other| other != test).copied().map(Step::Test).collect();
        if failing.outcomes.failed == 0 && !before.is_empty() {
            failing = attempt(&subject, &before, Launch::Fresh, attempts).await;
        }
        let is_news = handle.view().findings.of(test).triggers.is_empty() && !handle.view().ledger[test].has_failed();
        let (description, delay) = (self.descriptions().0, self.delay.cloned());
        let in_history = failure.as_ref().is_some_and(|own| is_among(own, handle.job.known_failures(test)));
        let trigger = Trigger { provocation, description, comparison, failure, failing, delay, in_history };
        subject.report(Observation::Trigger(trigger.into()));
        if is_news {
            handle.tell(JobEvent::Concluded(test));
        }
    }

    pub async fn screen_and_compare(self, tests: Vec<TestIx>) -> u32 {
        self.compare(&self.screen(tests).await).await
    }
}
