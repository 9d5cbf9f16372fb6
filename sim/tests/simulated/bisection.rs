//! The search for the commit that made a test flaky.

use flakesift_core::{
    history::bisect::{BisectStep, Bisection, CERTAINTY, CommitResult},
    outcome::Tally,
};
use flakesift_sim::bisection::Range;

#[test]
fn a_flake_of_a_fifth_is_found_among_500_commits_with_a_tenth_of_the_runs() {
    let searches = Range::with_flake(500, 0.2).search(40, 1);
    assert!(searches.right >= 38 && searches.runs <= 40 * 500 * 30 / 10, "{searches:?}");
}

#[test]
fn broken_commits_and_earlier_noise_seldom_mislead() {
    let searches = Range { commits: 60, rates: [0.01, 0.3], broken: 0.03, unbuilt: 0.1 }.search(60, 1);
    assert!(searches.right >= 51, "{searches:?}");
}

#[test]
fn a_wrong_good_or_bad_commit_is_told() {
    let standing = |passed, failed| Bisection::of(&[CommitResult::Runs(Tally { passed, failed }); 4], CERTAINTY).step;
    assert_eq!([standing(80, 20), standing(500, 0)], [BisectStep::AlreadyFlaky, BisectStep::NeverFails]);
}

#[test]
fn a_plain_regression_is_found_in_few_runs() {
    let searches = Range::with_flake(100, 1.0).search(20, 1);
    assert!(searches.right == 20 && searches.runs <= 20 * 100, "{searches:?}");
}
