//! Runs a test beside one suspect at a time, in the project's own framework.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
    time::Duration,
};

use flakesift_core::{
    comparison::Comparison,
    order::Order,
    outcome::{Side, Tally},
    overlap::{Arrangement, Pairing},
    provocation::Provocation,
    random::Seeds,
    run::{RunSpec, Variation},
    signature::Signature,
    suite::TestIx,
};

use super::suspects::{Suspect, Suspects};
use crate::{
    evidence::run::Run,
    experiments::toolkit::{
        compare::{Arms, compare},
        conclusion::Reproduction,
        context::Step,
        imitation::native,
        subject::Subject,
        view::View,
    },
};

/// Until an attempt or its tests take this long, the next one repeats the pair eight times as often.
const QUICK: Duration = Duration::from_secs(1);
const MOST_REPEATS: u32 = 256;
/// Attempts beyond the fewest go on for this long, or for as long as so many native runs take. A failure that only our
/// own arrangements have brought about is worth less.
const SEARCH_TIME: Duration = Duration::from_secs(300);
const SHORTER_SEARCH_TIME: Duration = Duration::from_secs(45);
const SEARCH_NATIVE_RUNS: f64 = 20.0;
/// A way to run the pair is tried so often, and so many further offsets are tried if it does not always fail.
const TRIES: u32 = 3;
const FURTHER_OFFSETS: u32 = 7;
/// Its repeats are not raised further once a run takes this long.
const LONGEST_TRIAL: Duration = Duration::from_secs(5);
const STARVED_RUNS: u32 = 40;
/// A command repeats the pair this often, as far as it takes to fail every time.
const TYPED_REPEATS: [u32; 3] = [1, 20, 400];
const LONGEST_COMMAND: Duration = Duration::from_secs(60);

/// A partner that a comparison has shown.
pub(super) struct Proof {
    pub partner: TestIx,
    pub comparison: Comparison,
    /// One of its runs in which the test failed.
    pub example: Rc<Run>,
}

/// It learns how often a pair can be repeated in one run, and whether the test needs any other to fail.
pub(super) struct Pairs<'a> {
    subject: &'a Subject,
    /// With a set offset, and without. A runner may start those in different ways.
    repeats: [Cell<u32>; 2],
    /// It is 1 for a test that fails just by being repeated.
    most_repeats: Cell<u32>,
    fails_alone: Cell<bool>,
    /// Only wide runs have made the test fail, so the offsets that were seen hold only with their pauses.
    pauses: bool,
}

impl<'a> Pairs<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        let is_wide = |run: &Rc<Run>| run.spec.arrangement() == Some(Arrangement::Shuffled { is_wide: true });
        let failing = super::failing_runs(subject);
        Self {
            subject,
            pauses: !failing.is_empty() && failing.iter().all(is_wide),
            repeats: [1; 2].map(Cell::new),
            most_repeats: Cell::new(u32::MAX),
            fails_alone: Cell::new(false),
        }
    }

    async fn run(&self, partner: Option<TestIx>, arrangement: Arrangement) -> Rc<Run> {
        let (subject, handle) = (self.subject, &self.subject.handle);
        let RunSpec { mode, purpose, seeds, .. } = subject.spec(&[], subject.fresh_seeds());
        let usual = native(handle, purpose, Order::Listed(partner.into_iter().chain([subject.test]).collect()));
        handle.run(RunSpec { mode, seeds, variation: Some(Variation::Arranged(arrangement)), ..usual }).await
    }

    async fn together(&self, partner: Option<TestIx>, pairing: Pairing) -> (Rc<Run>, Option<Side>) {
        let run = self.run(partner, Arrangement::Together(pairing)).await;
        let side = run.side_of(self.subject.test);
        (run, side)
    }

    /// Makes `attempts.start` attempts, and up to `attempts.end` while there is time.
    pub async fn search(&self, mut suspects: Suspects, attempts: Range<u32>) -> Option<Proof> {
        let (time, mut spent) = (search_seconds(&self.subject.handle.view(), self.subject.test), 0.0);
        for made in 0..attempts.end {
            if self.fails_alone.get() || (made >= attempts.start && spent > time) {
                break;
            }
            let (suspect, attempt) = suspects.next()?;
            let (partner, offset_micros) = (suspect.test, suspect.offset(attempt));
            let affordable = &self.repeats[usize::from(offset_micros.is_none())];
            let repeats = affordable.get().min(fitting_repeats(suspect)).min(self.most_repeats.get());
            let pairing = Pairing { offset_micros, repeats, pauses: self.pauses && offset_micros.is_some() };
            let (run, side) = self.together(Some(partner), pairing).await;
            spent += run.wall.as_secs_f64();
            if side == Some(Side::Fail) {
                if let Some(proof) = self.confirm(suspect, pairing).await {
                    return Some(proof);
                }
                // Unless the repeats were at fault, more attempts would only make the same comparison again.
                if self.most_repeats.get() >= repeats {
                    suspects.dismiss(partner);
                }
            } else if side.is_some() && run.wall < QUICK {
                affordable.set(affordable.get().max(8 * repeats));
            }
        }
        None
    }

    async fn confirm(&self, suspect: &Suspect, first: Pairing) -> Option<Proof> {
        // A test that fails after the suspect has a polluter, whatever an overlap adds.
        let before = [Step::Test(suspect.test)];
        if self.subject.trial(&before).await == Some(Side::Fail)
            && self.subject.trial(&before).await == Some(Side::Fail)
        {
            return None;
        }
        let pairing = self.tune(suspect, first).await;
        // What the suspect leaves behind may also add up over the repeats.
        let in_turn = Pairing { offset_micros: Some(suspect.offset_after()), ..pairing };
        if first.repeats > 1 && pairing.repeats > 1 && self.sample(Some(suspect.test), in_turn, 2).await.0.failed == 2 {
            self.most_repeats.set(1);
            return None;
        }
        let arms = Beside {
            pairs: self,
            partner: suspect.test,
            pairing,
            example: RefCell::default(),
            refuted: Cell::new(false),
        };
        let comparison = compare(self.subject, Side::Fail, &arms).await;
        if arms.refuted.get() {
            self.fails_alone.set(pairing.repeats == 1);
            self.most_repeats.set(1);
        }
        let proof = Proof { partner: suspect.test, comparison: comparison?, example: arms.example.take()? };
        let is_certain = pairing.repeats == 1 && proof.comparison.is_deterministic();
        self.fails_alone.set(!is_certain && self.fails_starved(&proof.example).await);
        (!self.fails_alone.get()).then_some(proof)
    }

    /// The way to run the pair that fails most often, starting from one that has failed.
    async fn tune(&self, suspect: &Suspect, first: Pairing) -> Pairing {
        let once = Pairing { repeats: 1, ..first };
        if first != once && self.sample(Some(suspect.test), once, TRIES).await.0.failed == TRIES {
            return once;
        }
        let (mut best, mut most_failures) = (first, self.sample(Some(suspect.test), first, TRIES).await.0.failed);
        let offsets = (0..FURTHER_OFFSETS).map(|attempt| suspect.offset(attempt));
        for offset_micros in offsets.filter(|&offset| offset != first.offset_micros) {
            if most_failures == TRIES {
                break;
            }
            let pairing = Pairing { offset_micros, pauses: first.pauses && offset_micros.is_some(), ..first };
            let failures = self.sample(Some(suspect.test), pairing, TRIES).await.0.failed;
            if failures > most_failures {
                (best, most_failures) = (pairing, failures);
            }
        }
        // No comparison could show a failure that stays rare.
        while most_failures < TRIES && best.repeats < self.most_repeats.get().min(MOST_REPEATS * 4) {
            best.repeats *= 4;
            let (outcomes, last) = self.sample(Some(suspect.test), best, TRIES).await;
            most_failures = if last.wall < LONGEST_TRIAL { outcomes.failed } else { TRIES };
        }
        best
    }

    /// Whether the test has the failure of `example` by itself, on a busy machine. Repeats beside a suspect give load
    /// many more chances than the check before the search did.
    async fn fails_starved(&self, example: &Run) -> bool {
        let (handle, test) = (&self.subject.handle, self.subject.test);
        let variation = Some(Variation::Provoked(Provocation::Starved));
        let signature = |run: &Run| run.failure_of(test).map(Signature::of);
        let is_alike =
            |run: &Run| signature(run).zip(signature(example)).is_some_and(|(own, other)| own.resembles(&other));
        for _ in (0..STARVED_RUNS).filter(|_| handle.suite().abilities().provocations.contains(Provocation::Starved)) {
            let spec = RunSpec { variation: variation.clone(), ..self.subject.spec(&[], self.subject.fresh_seeds()) };
            if is_alike(&*handle.run(spec).await) {
                self.subject.note("It has also failed alone on a busy machine, so no other test is blamed.".into());
                return true;
            }
        }
        false
    }

    /// Runs it up to `times`, while the test fails. It also gives the last run.
    async fn sample(&self, partner: Option<TestIx>, pairing: Pairing, times: u32) -> (Tally, Rc<Run>) {
        let mut outcomes = Tally::default();
        loop {
            let (run, side) = self.together(partner, pairing).await;
            side.into_iter().for_each(|side| outcomes.record(side));
            if side != Some(Side::Fail) || outcomes.failed >= times {
                return (outcomes, run);
            }
        }
    }

    /// Prefers the framework's own command, if some number of repeats makes that fail every time.
    pub async fn reproduce(&self, proof: &Proof) -> Reproduction {
        let (mut once, typed) = (Duration::ZERO, Pairing::typed);
        for repeats in TYPED_REPEATS {
            if repeats > self.most_repeats.get() || once.saturating_mul(repeats) > LONGEST_COMMAND {
                break;
            }
            // A test that fails just by being repeated would fail this command for another reason.
            if repeats == TYPED_REPEATS[1] && self.together(None, typed(2)).await.1 == Some(Side::Fail) {
                break;
            }
            // A command that fails only now and then would mislead, so a single run must show more.
            let times = if repeats == 1 { 2 * TRIES } else { TRIES };
            let (outcomes, run) = self.sample(Some(proof.partner), typed(repeats), times).await;
            if outcomes.failed == times && run.command.is_some() && run.is_red {
                return Reproduction { spec: run.spec.clone(), command: run.command.clone(), outcomes };
            }
            if outcomes.failed == times || run.command.is_none() {
                break;
            }
            once = run.wall / repeats;
        }
        let command = proof.example.command.clone().filter(|_| proof.example.is_red);
        Reproduction { spec: proof.example.spec.clone(), command, outcomes: proof.comparison.treatment }
    }

    pub async fn trace(&self, partner: TestIx) -> Rc<Run> {
        self.run(Some(partner), Arrangement::Traced).await
    }
}

fn search_seconds(view: &View, test: TestIx) -> f64 {
    let is_real = view.native.of(test).tally.failed > 0 || view.job.given_overlaps.contains_key(&test);
    let time = if is_real { SEARCH_TIME } else { SHORTER_SEARCH_TIME };
    time.as_secs_f64().max(SEARCH_NATIVE_RUNS * view.timing.native_seconds())
}

fn fitting_repeats(suspect: &Suspect) -> u32 {
    (QUICK.as_micros() as i64 / suspect.pair_micros().max(1)).clamp(1, MOST_REPEATS.into()) as u32
}

/// The test beside its suspect, against the test by itself in the same command.
struct Beside<'a> {
    pairs: &'a Pairs<'a>,
    partner: TestIx,
    pairing: Pairing,
    example: RefCell<Option<Rc<Run>>>,
    refuted: Cell<bool>,
}

impl Arms for Beside<'_> {
    async fn treatment(&self, _: Seeds) -> Option<Side> {
        let (run, side) = self.pairs.together(Some(self.partner), self.pairing).await;
        if side == Some(Side::Fail) {
            self.example.borrow_mut().get_or_insert(run);
        }
        side
    }

    async fn control(&self, _: Seeds) -> Option<Side> {
        self.pairs.together(None, self.pairing).await.1
    }

    fn descriptions(&self) -> (String, String) {
        (format!("beside {}", self.pairs.subject.suite().id(self.partner)), "without it".into())
    }

    /// A test that fails by itself may do so more often beside any other, which only adds load.
    fn refuted(&self, so_far: &Comparison) -> bool {
        self.refuted.set(so_far.control.failed >= 2);
        self.refuted.get()
    }
}
