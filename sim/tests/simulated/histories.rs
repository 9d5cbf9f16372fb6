//! Triage, on model histories whose truth is known.

use flakesift_sim::histories::Excuses;

#[test]
fn established_flakes_are_excused_and_regressions_with_an_error_of_their_own_are_not() {
    let excuses = Excuses::of(200, 1);
    let [flakes, regressions] = excuses.shares(0);
    assert!(flakes >= 0.93 && regressions <= 0.02, "{excuses:?}");
}
