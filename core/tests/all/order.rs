use flakesift_core::{
    order::{Draw, Pattern},
    select::{Selection, SelectionError},
    suite::{Abilities, Anchor, ModuleIx, Pin, Suite, Test, TestIx},
};
use proptest::{prelude::*, test_runner::RngSeed};

/// Modules of six tests, the last three of each in a class.
fn suite(tests: u32, pins: Vec<Pin>) -> Suite {
    let test = |number: u32| {
        let (module, in_class) = (number / 6, number % 6 >= 3);
        let id = format!("pkg/m{module}.py::{}t{number}[a.b]", if in_class { "C::" } else { "" });
        Test { id, module: ModuleIx(module), groups: in_class.then_some(0).into_iter().collect() }
    };
    let modules = (0..tests.div_ceil(6)).map(|module| format!("pkg/m{module}.py")).collect();
    Suite::new((0..tests).map(test).collect(), modules, pins, Abilities::default()).expect("the suite is valid")
}

fn numbers(tests: Vec<TestIx>) -> Vec<u32> {
    tests.into_iter().map(|test| test.0).collect()
}

fn draws() -> impl Strategy<Value = Draw> {
    use Pattern::*;
    let pattern = prop::sample::select(&[Original, Flat, Grouped, FlatPairs, GroupedPairs][..]);
    (pattern, 0..1000_u32, any::<bool>()).prop_map(|(pattern, number, reversed)| Draw { pattern, number, reversed })
}

/// Stored runs name their order by its draw, so a change here would corrupt every store.
#[test]
fn orders_never_change() {
    let order = |pattern| numbers(Draw { pattern, number: 3, reversed: false }.tests(&suite(12, vec![]), 7));
    assert_eq!(order(Pattern::Flat), [5, 6, 11, 1, 2, 9, 3, 10, 7, 0, 4, 8]);
    assert_eq!(order(Pattern::Grouped), [7, 8, 11, 9, 10, 6, 3, 4, 5, 1, 0, 2]);
    assert_eq!(order(Pattern::FlatPairs), [10, 1, 3, 8, 5, 2, 0, 6, 9, 7, 4, 11]);
    assert_eq!(order(Pattern::GroupedPairs), [0, 4, 5, 3, 1, 2, 8, 7, 10, 9, 11, 6]);
}

#[test]
fn a_flat_shuffle_favours_no_order() {
    let (suite, mut seen) = (suite(3, vec![]), std::collections::HashMap::<_, u32>::new());
    for number in 0..6000 {
        *seen.entry(Draw { pattern: Pattern::Flat, number, reversed: false }.tests(&suite, 1)).or_default() += 1;
    }
    assert!(seen.len() == 6 && seen.values().all(|count| (900..1100).contains(count)), "{seen:?}");
}

#[test]
fn targets_are_ids_containers_or_globs() {
    let targets = |pattern: &str| {
        let selection = Selection { targets: vec![pattern.into()], ..Selection::default() };
        selection.apply(suite(12, vec![])).map(|question| numbers(question.targets))
    };
    assert_eq!(targets("pkg/m0.py::t1[a.b]"), Ok(vec![1]));
    assert_eq!(targets("./pkg/m0.py::t1"), Ok(vec![1]));
    assert_eq!(targets("pkg/m1.py::C"), Ok(vec![9, 10, 11]));
    assert_eq!(targets("pkg/").map(|all| all.len()), Ok(12));
    assert_eq!(targets("*::t1*"), Ok(vec![1, 10, 11]));
    assert!(matches!(targets("t7"), Err(SelectionError::NoMatch { example, .. }) if example == "pkg/m1.py::t7[a.b]"));
}

#[test]
fn an_order_takes_ids_and_the_names_of_junit_xml() {
    let order = ["pkg.m1.C.t9[a.b]", "gone", "repo/pkg/m0.py::t2[a.b]", "repo.pkg.m0.t0[a.b]", "pkg.m1.C.t9[a.b]"];
    let question =
        Selection { order: order.map(String::from).to_vec(), ..Selection::default() }.apply(suite(12, vec![])).unwrap();
    assert_eq!(numbers(question.order), [9, 2, 0]);
    assert!(question.notes[0].contains("\"gone\""));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_order_is_a_permutation_that_keeps_pins_together(
        draw in draws(),
        seed: u64,
        pins in prop::collection::vec(prop::collection::vec(1..39_u32, 0..4), 0..5),
    ) {
        let pin = |tests: Vec<u32>, anchor| Pin { tests: tests.into_iter().map(TestIx).collect(), anchor };
        let mut pins: Vec<Pin> = pins.into_iter().map(|tests| pin(tests, Anchor::Anywhere)).collect();
        pins.extend([pin(vec![0], Anchor::First), pin(vec![39], Anchor::Last)]);
        let suite = suite(40, pins);
        let mut order = draw.tests(&suite, seed);
        prop_assert_eq!((order[0].0, order[39].0), (0, 39));
        for pin in suite.pins().iter().filter(|_| draw != Draw::ORIGINAL) {
            prop_assert!(order.windows(pin.tests.len()).any(|window| window == pin.tests));
        }
        order.sort_unstable();
        prop_assert_eq!(numbers(order), (0..40).collect::<Vec<_>>());
    }

    #[test]
    fn a_reversed_draw_is_the_reverse(draw in draws(), seed: u64, tests in 0..50_u32) {
        let suite = suite(tests, vec![]);
        let mut other = Draw { reversed: !draw.reversed, ..draw }.tests(&suite, seed);
        other.reverse();
        prop_assert_eq!(draw.tests(&suite, seed), other);
    }

    #[test]
    fn orders_that_seek_pairs_put_every_test_directly_after_every_other(tests in 2..=30_u32, seed: u64) {
        // The next prime after 30 is 31, so 15 orders and their reverses are always enough.
        let (suite, mut pairs) = (suite(tests, vec![]), std::collections::HashSet::new());
        for (number, reversed) in (0..15).flat_map(|number| [(number, false), (number, true)]) {
            let order = Draw { pattern: Pattern::FlatPairs, number, reversed }.tests(&suite, seed);
            pairs.extend(order.windows(2).map(|pair| (pair[0], pair[1])));
        }
        prop_assert_eq!(pairs.len() as u32, tests * (tests - 1));
    }

    #[test]
    fn a_grouped_shuffle_enters_each_module_and_class_once(number: u32, seed: u64, seeks_pairs: bool) {
        let pattern = if seeks_pairs { Pattern::GroupedPairs } else { Pattern::Grouped };
        let order = numbers(Draw { pattern, number, reversed: false }.tests(&suite(30, vec![]), seed));
        prop_assert_eq!(order.chunk_by(|a, b| a / 6 == b / 6).count(), 5);
        prop_assert_eq!(order.chunk_by(|a, b| a / 3 == b / 3).filter(|class| class[0] % 6 >= 3).count(), 5);
    }
}
