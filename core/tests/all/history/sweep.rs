use std::collections::HashSet;

use flakesift_core::history::{
    Level,
    changes::ChangeKind::{self, *},
    sample::{SampleRequest, Sampler},
    sweep::{Dependence, Totals, Variability},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{history, swept};

fn dependence(runs: &str, healthy_tests: usize) -> Dependence {
    let (own, healthy, mut totals) = (history(runs), history("."), Totals::default());
    totals.add(&own.tested_commits());
    (0..healthy_tests).for_each(|_| totals.add(&healthy.tested_commits()));
    Dependence::of(&own.tested_commits(), &totals, 1)
}

fn changes(patterns: &str) -> Vec<(ChangeKind, usize)> {
    dependence(&swept(patterns), 0).changes.iter().map(|change| (change.kind, change.after.commits.start)).collect()
}

#[test]
fn a_failure_with_changing_numbers_is_flaky_only_by_message() {
    let history = history("0123456789");
    let flaky = Level::ALL.map(|level| Variability::of(&history.tested_commits(), level).is_flaky);
    assert_eq!(flaky, [false, false, false, true]);
    assert!(Variability::of(&history.tested_commits(), Level::Outcome).fails_consistently);
}

#[test]
fn distinct_histories_multiply_over_commits_and_add_over_tests() {
    let mut totals = Totals::default();
    totals.add(&history(".a .ab .a_ a.").tested_commits());
    assert_eq!(totals.levels[3].histories.to_string(), "24");
    totals.add(&history(&"0123456789 ".repeat(40)).tested_commits());
    assert_eq!(totals.levels[3].histories.to_string(), format!("1{}24", "0".repeat(38)));
    assert_eq!((totals.tests, totals.commits(), totals.mean_commits_per_test()), (2, 40, 22.0));
}

#[test]
fn each_kind_of_change_is_found_at_its_commit() {
    assert_eq!(
        changes(". . a.... a.... b a.... . ."),
        [(FlakinessIntroduced, 2), (RegressionIntroduced, 4), (Fixed, 5), (Fixed, 6)]
    );
    assert_eq!(changes("a......... a......... aa. aa."), [(RateChanged, 2)]);
    assert_eq!(changes("a.. a.. b.. b.. a b"), [(FailureChanged, 2), (RegressionIntroduced, 4), (FailureChanged, 5)]);
    assert_eq!(changes("1... 2... 3... 4..."), []);
}

#[test]
fn a_rare_flake_may_have_begun_before_it_showed() {
    let rare = "a.............. ".repeat(12);
    let found = dependence(&swept(&format!("{}{rare}", ". ".repeat(12))), 0);
    assert_eq!(found.changes.iter().map(|change| change.between).collect::<Vec<_>>(), [[11, 12]]);
}

#[test]
fn the_p_value_is_corrected_for_the_number_of_tests() {
    let runs = swept(". a....");
    assert!(dependence(&runs, 1).is_shown && !dependence(&runs, 2).is_shown);
    assert!((dependence(&runs, 9).corrected_p_value - 0.2372070392).abs() < 1e-9);
}

#[test]
fn a_steady_flake_seldom_seems_to_change() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut steady = |rate| {
        let mut commit =
            || (0..30).map(|_| if random.random_bool(rate) { 'a' } else { '.' }).chain([' ']).collect::<String>();
        dependence(&(0..5).map(|_| commit()).collect::<String>(), 0)
    };
    let found: Vec<Dependence> = [0.02, 0.1, 0.3].into_iter().cycle().take(150).map(&mut steady).collect();
    let [shown, changed] =
        [found.iter().filter(|one| one.is_shown).count(), found.iter().filter(|one| !one.changes.is_empty()).count()];
    assert!(shown <= 12 && changed <= 12, "{shown} {changed}");
}

#[test]
fn samples_are_distinct_of_the_kind_asked_for_and_follow_the_seed() {
    let sample = |histories, seed| {
        let wanted =
            SampleRequest { histories, flaky_results: 2, failures: 1, min_commits: 5, level: Level::Outcome, seed };
        let mut sampler = Sampler::new(wanted);
        sampler.add(&history(". .a .a b . .a .a b"));
        let told = |(entry, is_flaky): &(flakesift_core::history::Entry, bool)| {
            (entry.run_info.rank, entry.fault.is_some(), *is_flaky)
        };
        sampler.finish().map(|sampled| sampled.results.iter().map(told).collect::<Vec<_>>()).collect::<Vec<_>>()
    };
    // Only the first five commits make such a stretch, and each of their two flaky ones has two results.
    let all = sample(10, 1);
    assert_eq!((all.len(), all.iter().collect::<HashSet<_>>().len()), (4, 4));
    for results in &all {
        let steady: Vec<_> = results.iter().filter(|(.., is_flaky)| !is_flaky).collect();
        assert_eq!((results.len(), steady), (5, vec![&(0, false, false), &(3, true, false), &(4, false, false)]));
    }
    assert_eq!(sample(2, 7), sample(2, 7));
    assert!((1..10).any(|seed| sample(2, seed) != sample(2, 0)));
}
