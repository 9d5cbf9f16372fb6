use flakesift_core::{
    history::{
        History, RunInfo,
        stability::{Criteria, Grade, Pattern, Stability},
    },
    outcome::Mode,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{HOUR, entry, history, run_info};

fn of(history: &History) -> Stability {
    Stability::of(history, Criteria::default()).unwrap()
}

/// One run at each commit, five hours apart, on three workers in turn.
fn ci(runs: u32, mut fails: impl FnMut(&RunInfo) -> bool) -> History {
    let run = |rank: u32| {
        let run_info = RunInfo { worker: format!("w{}", rank % 3), ..run_info(rank, u64::from(rank) * 5 * HOUR) };
        let run = if fails(&run_info) { 'a' } else { '.' };
        entry(run_info, run)
    };
    History { entries: (0..runs).map(run).collect(), ..History::default() }
}

#[test]
fn the_score_is_the_share_of_passes_lowered_by_a_pattern() {
    let cases = [
        ("a a . . . . .", 1.0, Grade::Stable, false, Pattern::None),
        (". . a . .", 0.8, Grade::MildlyFlaky, false, Pattern::None),
        ("a . . a .", 0.6, Grade::MildlyFlaky, true, Pattern::None),
        (". a . a .", 0.48, Grade::SignificantlyFlaky, true, Pattern::Alternating),
        (". . . a a", 0.48, Grade::SignificantlyFlaky, true, Pattern::Streak),
        ("a . . . a a", 0.6, Grade::MildlyFlaky, true, Pattern::None),
        ("..aaa", 0.4, Grade::SignificantlyFlaky, true, Pattern::None),
    ];
    for (runs, score, grade, is_unstable, pattern) in cases {
        let found = of(&history(runs));
        assert_eq!(
            (found.score, found.grade, found.is_unstable, found.pattern),
            (score, grade, is_unstable, pattern),
            "{runs}"
        );
    }
    assert_eq!(of(&history(". . aa a")).sentence, "It has failed 3 runs in a row, since c2.");
}

#[test]
fn the_window_and_the_threshold_can_be_set_within_limits() {
    let criteria = Criteria::default().with(Some(10), Some(0.95)).unwrap();
    let found = Stability::of(&history("a . . . . . . . . ."), criteria).unwrap();
    assert_eq!((found.score, found.is_unstable), (0.9, true));
    for (window, threshold) in [(0, 0.5), (21, 0.5), (5, 1.5), (5, f64::NAN)] {
        assert!(criteria.with(Some(window), Some(threshold)).is_err());
    }
}

#[test]
fn shuffled_runs_are_left_out() {
    let mut history = history(". .");
    history.entries.push(entry(RunInfo { mode: Mode::Shuffled, ..run_info(1, 9) }, 'a'));
    assert_eq!(of(&history).score, 1.0);
    history.entries.drain(..2);
    assert_eq!(Stability::of(&history, Criteria::default()), None);
}

#[test]
fn a_worker_or_a_time_of_day_is_named() {
    let found = of(&ci(12, |run| run.worker == "w1"));
    assert_eq!(found.sentence, "It fails on the worker w1, in 4 of 4 runs there.");
    let found = of(&ci(40, |run| [23, 0, 1].contains(&((run.unix_millis / HOUR + 20) % 24))));
    assert_eq!(
        (found.pattern, &*found.sentence),
        (Pattern::TimeOfDay, "It fails between 03:00 and 06:00 UTC, 5 times on 5 days.")
    );
}

#[test]
fn chance_seldom_passes_for_a_worker_or_a_time_of_day() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let patterns = (0..1000).map(|_| of(&ci(40, |_| random.random_bool(0.15))).pattern);
    let wrong = patterns.filter(|pattern| [Pattern::OneWorker, Pattern::TimeOfDay].contains(pattern)).count();
    assert!(wrong < 40, "{wrong}");
}
