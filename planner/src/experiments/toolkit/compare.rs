//! Runs a sequential comparison, on fresh outcomes only.

use flakesift_core::{
    comparison::{BASE_ODDS, Comparison, Significance, ln_bayes_factor},
    outcome::Side,
    random::Seeds,
    report::{self, Arm},
};
use futures::future::join_all;

use super::{
    context::{Step, describe},
    findings::Observation,
    handle::Handle,
    subject::Subject,
};

/// The first wave is small, because most false leads fall at once.
const FIRST_WAVE: u32 = 2;
const LARGEST_WAVE: u32 = 8;
/// Pairs without an outcome on both sides, after which the test is taken not to run in one of them.
const VOID_PAIRS: u32 = 6;

/// The two ways of running a test that are compared. Both sides of a pair get the same fresh seeds.
pub(crate) trait Arms {
    async fn treatment(&self, seeds: Seeds) -> Option<Side>;
    async fn control(&self, seeds: Seeds) -> Option<Side>;
    fn descriptions(&self) -> (String, String);

    /// Whether the outcomes so far already refute what the comparison is for.
    fn refuted(&self, _so_far: &Comparison) -> bool {
        false
    }
}

pub(crate) fn wave_size(comparison: &Comparison) -> u32 {
    let largest = if comparison.treatment.total() == 0 { FIRST_WAVE } else { LARGEST_WAVE };
    // Waves that outgrow what has been run would spend past the point of futility.
    comparison
        .fewest_pairs_to_show()
        .min(largest)
        .min(comparison.treatment.count(comparison.wanted) * 3 + FIRST_WAVE)
        .max(1)
}

/// The job's comparisons that are open, or that ended without showing an effect.
#[derive(Default)]
struct Unconfirmed(u32);

/// Registers comparisons, and gives the odds that they must reach.
///
/// Each comparison of a test without an effect is one more chance of a false one. Those that showed an effect are
/// almost never such chances, so they stop counting.
pub(crate) fn begin_comparisons(handle: &Handle, count: u32) -> f64 {
    handle.with_state(|Unconfirmed(doubtful)| {
        *doubtful += count;
        BASE_ODDS * f64::from(*doubtful)
    })
}

/// Gives the comparison if it shows that the treatment makes `wanted` more common.
pub(crate) async fn compare(subject: &Subject, wanted: Side, arms: &impl Arms) -> Option<Comparison> {
    let (comparison, shown) = sample(&subject.handle, wanted, arms, || subject.fresh_seeds()).await;
    log(subject, &comparison, arms.descriptions(), shown);
    shown.then_some(comparison)
}

/// Makes pairs of runs until the comparison ends, and says whether it shows an effect. It must be [closed](close).
pub(crate) async fn sample(
    handle: &Handle,
    wanted: Side,
    arms: &impl Arms,
    seeds: impl Fn() -> Seeds,
) -> (Comparison, bool) {
    let odds = begin_comparisons(handle, 1);
    let mut comparison = Comparison::new(wanted, odds);
    let mut void_pairs = 0;
    while comparison.significance() == Significance::Open && void_pairs < VOID_PAIRS && !arms.refuted(&comparison) {
        let seeds: Vec<Seeds> = (0..wave_size(&comparison)).map(|_| seeds()).collect();
        // The sides never run at the same time. If they did, the control would always reach the test first, and
        // win any port or lock that the two compete for.
        let treated = join_all(seeds.iter().map(|&seeds| arms.treatment(seeds))).await;
        let controls = join_all(seeds.iter().map(|&seeds| arms.control(seeds))).await;
        for pair in treated.into_iter().zip(controls) {
            match pair {
                (Some(treatment), Some(control)) => comparison.add_pair(treatment, control),
                _ => void_pairs += 1,
            }
        }
    }
    (comparison, comparison.significance() == Significance::Shown && !arms.refuted(&comparison))
}

pub(crate) fn log(subject: &Subject, comparison: &Comparison, descriptions: (String, String), shown: bool) {
    subject.report(Observation::Comparison(close(&subject.handle, comparison, descriptions, shown)));
}

/// Ends a comparison, and gives what the report says of it.
pub(crate) fn close(
    handle: &Handle,
    comparison: &Comparison,
    (treatment, control): (String, String),
    shown: bool,
) -> report::Experiment {
    handle.with_state(|Unconfirmed(doubtful)| *doubtful = doubtful.saturating_sub(shown.into()));
    report::Experiment {
        treatment: Arm { description: treatment, outcomes: comparison.treatment },
        control: Arm { description: control, outcomes: comparison.control },
        odds: ln_bayes_factor(comparison.treatment, comparison.control).exp(),
        odds_needed: comparison.odds,
        shown,
    }
}

/// A context against the subject's control.
pub(crate) struct InContext<'a> {
    pub subject: &'a Subject,
    pub steps: &'a [Step],
}

impl Arms for InContext<'_> {
    async fn treatment(&self, seeds: Seeds) -> Option<Side> {
        self.subject.side_of(self.subject.spec(self.steps, seeds)).await
    }

    async fn control(&self, seeds: Seeds) -> Option<Side> {
        let side = self.subject.side_of(self.subject.spec(&self.subject.control, seeds)).await;
        self.subject.note_control(side);
        side
    }

    fn descriptions(&self) -> (String, String) {
        (describe(self.steps, self.subject.suite()), describe(&self.subject.control, self.subject.suite()))
    }
}
