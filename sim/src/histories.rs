//! Drives the triage that ships against model histories of one test, beside simpler rules.

use std::{iter::Sum, rc::Rc};

use flakesift_core::{
    history::{
        Entry, Fault, History, RunInfo, Source,
        stability::Criteria,
        triage::{Case, Judgement, Turn},
    },
    outcome::{Failure, Mode, Status},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

const COMMITS: u32 = 300;
const REPORTS_OF_A_COMMIT: [u32; 8] = [1, 1, 1, 2, 3, 5, 10, 30];
/// The shares of tests that have a flake, of flakes that are fixed, and of those that come back.
const FLAKY: f64 = 0.2;
const FIXED: f64 = 0.5;
const RELAPSED: f64 = 0.5;
/// The chances that a commit breaks a test, and that a report is of an outage.
const BREAKAGE: f64 = 0.01;
const OUTAGE: f64 = 0.01;
/// The chance that a flaky test's regression has the flake's message with another number, and that it has the very same.
const LOOKS_ALIKE: f64 = 0.05;
/// A test that breaks again often does so in the same way.
const OWN_ERRORS: [&str; 3] = ["the sum is wrong", "no such user", "the cart is empty"];
/// A flake is established once it has failed this often since it began or came back.
const ESTABLISHED: u32 = 3;
/// The other rules look back this many commits, and this many runs for so many changes between pass and failure.
const RETRIED_WITHIN: u32 = 100;
const TRANSITIONS: (usize, usize) = (50, 4);

pub const RULES: [&str; 4] = [
    "flakesift",
    "It passes on one retry now",
    "It has passed on a retry in the last 100 commits",
    "4 transitions in its last 50 runs",
];
pub const KINDS: [&str; 5] = [
    "Failures of an established flake",
    "Regressions of a test without a flake",
    "Regressions of a flaky test, with another error",
    "The same, with the flake's error but for a number",
    "The same, with the flake's very error",
];

/// For each of [`KINDS`]: how many were judged, and how many of those each of [`RULES`] excused.
#[derive(Clone, Copy, Debug, Default)]
pub struct Excuses(pub [(u64, [u64; RULES.len()]); KINDS.len()]);

impl Sum for Excuses {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut sum, more| {
            for (own, (judged, excused)) in sum.0.iter_mut().zip(more.0) {
                *own = (own.0 + judged, std::array::from_fn(|rule| own.1[rule] + excused[rule]));
            }
            sum
        })
    }
}

impl Excuses {
    pub fn of(histories: u64, seed: u64) -> Self {
        (0..histories)
            .into_par_iter()
            .map(|number| Self::of_one(&mut ChaCha8Rng::seed_from_u64(seed << 32 | number)))
            .sum()
    }

    /// The share that a rule excused, of the flakes' failures and of all regressions.
    pub fn shares(&self, rule: usize) -> [f64; 2] {
        [&self.0[..1], &self.0[1..]].map(|kinds| {
            let (judged, excused) = kinds.iter().fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1[rule]));
            excused as f64 / judged.max(1) as f64
        })
    }

    /// Only each commit's first report is judged, and of a regression only its first commit.
    fn of_one(random: &mut ChaCha8Rng) -> Self {
        let reports = REPORTS_OF_A_COMMIT[random.random_range(0..REPORTS_OF_A_COMMIT.len())];
        let (rate, mut turns) = (0.5 * 0.01_f64.powf(random.random()), Vec::new());
        for chance in [FLAKY, FIXED, RELAPSED] {
            if !random.random_bool(chance) {
                break;
            }
            turns.push(random.random_range(turns.last().map_or(0..COMMITS / 2, |&last| last..COMMITS)));
        }
        let (mut history, mut excuses) = (History::default(), Self::default());
        let (mut breakage, mut flakes_so_far, mut last_retried) = (None::<(u32, String)>, 0, None::<u32>);
        for commit in 0..COMMITS {
            let is_flaky = turns.iter().filter(|&&turn| turn <= commit).count() % 2 == 1;
            flakes_so_far *= u32::from(is_flaky);
            let mut regression = None;
            if breakage.take_if(|(end, _)| *end == commit).is_none()
                && breakage.is_none()
                && random.random_bool(BREAKAGE)
            {
                let length =
                    if random.random_bool(0.7) { random.random_range(1..=3) } else { random.random_range(4..=24) };
                let (kind, message) = match random.random::<f64>() / LOOKS_ALIKE {
                    ..1.0 if is_flaky => (3, flake_message(401, random)),
                    ..2.0 if is_flaky => (4, flake_message(503, random)),
                    _ => (1 + usize::from(is_flaky), OWN_ERRORS[random.random_range(0..OWN_ERRORS.len())].into()),
                };
                (regression, breakage) = (Some(kind), Some((commit + length, message)));
            }
            for report in 0..reports {
                let is_outage = regression.is_none() && random.random_bool(OUTAGE);
                let flakes = breakage.is_none() && !is_outage && is_flaky && random.random_bool(rate);
                let message = match &breakage {
                    _ if is_outage => Some("no space left on device".into()),
                    Some((_, message)) => Some(message.clone()),
                    None => flakes.then(|| flake_message(503, random)),
                };
                let (entry, passes_on_retry) =
                    (entry(commit, report, is_outage, message), flakes && !random.random_bool(rate));
                let kind = regression.or((flakes && flakes_so_far >= ESTABLISHED).then_some(0));
                if let Some(kind) = kind.filter(|_| report == 0) {
                    let was_retried = last_retried.is_some_and(|last| commit - last <= RETRIED_WITHIN);
                    let excused =
                        [is_known_flake(&history, &entry), passes_on_retry, was_retried, has_transitions(&history)];
                    let own = &mut excuses.0[kind];
                    *own = (own.0 + 1, std::array::from_fn(|rule| own.1[rule] + u64::from(excused[rule])));
                }
                flakes_so_far += u32::from(flakes);
                last_retried = passes_on_retry.then_some(commit).or(last_retried);
                history.entries.push(entry);
            }
        }
        excuses
    }
}

fn flake_message(status: u32, random: &mut ChaCha8Rng) -> String {
    format!("got {status} after {} ms", random.random_range(100..5000))
}

fn entry(commit: u32, report: u32, is_outage: bool, message: Option<String>) -> Entry {
    let run_info = Rc::new(RunInfo {
        revision: Rc::default(),
        rank: commit,
        source: Source::Import { recording: commit.into(), report },
        unix_millis: u64::from(commit) * 1000 + u64::from(report),
        worker: String::new(),
        mode: Mode::Original,
        is_outage,
    });
    let fault = message.map(|message| Fault::new(Failure { error_type: "Error".into(), message }));
    Entry { run_info, status: if fault.is_some() { Status::Failed } else { Status::Passed }, fault, count: 1 }
}

fn is_known_flake(history: &History, failure: &Entry) -> bool {
    let (attempts, turn_of) = (std::slice::from_ref(failure), &|_: &str| Turn::AfterOrNever);
    let case =
        Case { history, attempts, base: None, reruns: &[], is_new: false, turn_of, criteria: Criteria::default() };
    case.judge().is_some_and(|triage| triage.judgement == Judgement::KnownFlake)
}

fn has_transitions(history: &History) -> bool {
    let (runs, needed) = TRANSITIONS;
    history.entries.windows(2).rev().take(runs - 1).filter(|pair| pair[0].status != pair[1].status).count() >= needed
}
