use flakesift_core::{
    BayesianDetector, FlakinessScore,
    comparison::{BASE_ODDS, Comparison, MAX_PAIRS, Significance},
    outcome::{Side, Status, Tally},
    score::Prior,
};
use proptest::{prelude::*, test_runner::RngSeed};

fn score(failures: usize, passes: usize) -> FlakinessScore {
    let runs = [vec![Status::Failed; failures], vec![Status::Passed; passes]].concat();
    BayesianDetector::new(0.95).calculate_flakiness_score("test", &runs)
}

#[test]
fn a_prior_that_is_sure_of_failure_takes_many_passes_to_overcome() {
    assert!(flakesift_core::Prior::new(200.0, 1.0).unwrap().passes_needed(0.95) > 3000);
}

#[test]
fn scores_agree_with_scipy() {
    // Failures, passes, then the mean, variance, lower, upper and confidence.
    let reference = [
        (0, 0, [0.5, 0.0833333333333, 0.025, 0.975, 0.05]),
        (0, 1, [0.333333333333, 0.0555555555556, 0.0125791170934, 0.841886116992, 0.170693000102]),
        (1, 0, [0.666666666667, 0.0555555555556, 0.158113883008, 0.987420882907, 0.170693000102]),
        (1, 1, [0.5, 0.05, 0.0942993240502, 0.90570067595, 0.1885986481]),
        (0, 10, [0.0833333333333, 0.00587606837607, 0.00229897221381, 0.284914152918, 0.717384819296]),
        (2, 8, [0.25, 0.0144230769231, 0.0602177341729, 0.51775585236, 0.542461881813]),
        (0, 34, [0.0277777777778, 0.00072989656323, 0.000723104376338, 0.100032435572, 0.900690668804]),
        (0, 70, [0.0138888888889, 0.000187616269237, 0.000356525274603, 0.0506294079544, 0.94972711732]),
        (0, 71, [0.013698630137, 0.000182580779316, 0.000351574405234, 0.0499440837059, 0.950407490699]),
        (0, 97, [0.010101010101, 9.99897969595e-05, 0.000258311611241, 0.0369419870352, 0.963316324576]),
        (0, 98, [0.01, 9.80198019802e-05, 0.000255702736666, 0.0365757449835, 0.963679957753]),
        (71, 0, [0.986301369863, 0.000182580779316, 0.950055916294, 0.999648425595, 0.950407490699]),
        (1, 102, [0.0190476190476, 0.000176271766568, 0.00233747960861, 0.0524106997032, 0.949926779905]),
        (1, 103, [0.0188679245283, 0.00017300865376, 0.00231513674008, 0.0519223828409, 0.950392753899]),
        (15, 15, [0.5, 0.00757575757576, 0.330605973052, 0.669394026948, 0.661211946104]),
        (0, 364, [0.00273224043716, 7.42445585655e-06, 6.93614518745e-05, 0.0100556198044, 0.990013741647]),
        (50, 510, [0.0907473309609, 0.000146558175638, 0.068436710318, 0.115814230002, 0.952622480316]),
        (767, 767, [0.5, 0.000162654521796, 0.47500681581, 0.52499318419, 0.95001363162]),
        (1, 2499, [0.000799360511591, 3.19105686921e-07, 9.6859649444e-05, 0.0022257312201, 0.997871128429]),
        (0, 5000, [0.000199920031987, 3.99520415687e-08, 5.06253627236e-06, 0.000737356384225, 0.999267706152]),
        (5540, 4460, [0.55398920216, 2.47011062731e-05, 0.544238124221, 0.563719829663, 0.980518294558]),
        (3, 999997, [3.99999200002e-06, 3.99996400019e-12, 1.08986532466e-06, 8.76723902101e-06, 0.999992322626]),
        (500000, 500000, [0.5, 2.49999250002e-07, 0.499020019684, 0.500979980316, 0.998040039368]),
    ];
    for (failures, passes, expected) in reference {
        let got = score(failures, passes);
        let got = [got.probability_flaky, got.variance, got.lower, got.upper, got.confidence];
        for (got, expected) in got.into_iter().zip(expected) {
            assert!((got / expected - 1.0).abs() < 1e-7, "{failures} and {passes}: {got} is not {expected}");
        }
    }
}

#[test]
fn the_runs_needed_follow_from_the_confidence_and_the_prior() {
    assert_eq!([0.9, 0.95, 0.99].map(|confidence| Prior::UNIFORM.passes_needed(confidence)), [34, 71, 364]);
    assert_eq!(Prior::new(1.0, 21.0).unwrap().passes_needed(0.95), 51);
    assert!(Prior::new(0.0, 1.0).is_err() && Prior::new(1.0, f64::NAN).is_err());
}

#[test]
fn flaky_takes_a_pass_a_failure_and_a_narrow_interval() {
    let detector = BayesianDetector::new(0.95);
    let flaky = [(50, 510), (0, 71), (71, 0), (15, 15), (1, 2499)].map(|(f, p)| detector.is_flaky(&score(f, p)));
    assert_eq!(flaky, [true, false, false, false, false]);
}

#[test]
fn every_kind_of_failure_counts_and_skips_do_not() {
    use Status::*;
    let runs = [Failed, Passed, Panicked, Skipped, TimedOut, Crashed, NotRun];
    let score = BayesianDetector::new(0.95).calculate_flakiness_score("test", &runs);
    assert_eq!((score.failures, score.passes, score.consecutive_failures), (4, 1, 3));
}

/// The exact chance that a comparison shows an effect, looking after every pair.
fn chance_of_showing(treatment_rate: f64, control_rate: f64) -> f64 {
    let mut open = std::collections::BTreeMap::from([((0, 0), 1.0)]);
    let mut shown = 0.0;
    for pairs in 1..=MAX_PAIRS {
        for ((treated, control), chance) in std::mem::take(&mut open) {
            for (treated, first) in [(treated + 1, treatment_rate), (treated, 1.0 - treatment_rate)] {
                for (control, second) in [(control + 1, control_rate), (control, 1.0 - control_rate)] {
                    let tally = |failed| Tally { failed, passed: pairs - failed };
                    let comparison = Comparison {
                        treatment: tally(treated),
                        control: tally(control),
                        ..Comparison::new(Side::Fail, BASE_ODDS)
                    };
                    match comparison.significance() {
                        Significance::Shown => shown += chance * first * second,
                        Significance::Open => *open.entry((treated, control)).or_default() += chance * first * second,
                        Significance::Futile => {}
                    }
                }
            }
        }
    }
    assert!(open.is_empty());
    shown
}

#[test]
fn a_comparison_seldom_shows_an_effect_that_is_not_there() {
    for rate in [0.02, 0.1, 0.3, 0.5, 0.7, 0.9] {
        assert!(chance_of_showing(rate, rate) < 0.0005, "{rate}: {}", chance_of_showing(rate, rate));
    }
}

#[test]
fn a_comparison_usually_shows_an_effect_that_is_there() {
    assert_eq!(Comparison::new(Side::Fail, BASE_ODDS).fewest_pairs_to_show(), 7);
    assert!(chance_of_showing(0.5, 0.0) > 0.99, "{}", chance_of_showing(0.5, 0.0));
    assert!(chance_of_showing(0.3, 0.0) > 0.9, "{}", chance_of_showing(0.3, 0.0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_score_is_a_probability_inside_its_interval(failures in 0..3000_usize, passes in 0..3000_usize) {
        let score = score(failures, passes);
        prop_assert!([0.0, score.lower, score.probability_flaky, score.upper, 1.0].is_sorted());
        prop_assert!((0.0..=1.0).contains(&score.confidence) && (0.0..=0.25).contains(&score.variance));
    }

    #[test]
    fn any_prior_gives_an_ordered_interval(alpha in 0.01..50.0, beta in 0.01..50.0, failed: u32, passed: u32) {
        let posterior = Prior::new(alpha, beta).unwrap().posterior(Tally { failed: failed % 100_000, passed: passed % 100_000 });
        prop_assert!([0.0, posterior.lower, posterior.upper, 1.0].is_sorted());
    }

    #[test]
    fn more_failures_give_a_higher_rate(failures in 0..500_usize, passes in 0..500_usize) {
        let (fewer, more) = (score(failures, passes), score(failures + 1, passes));
        prop_assert!(fewer.probability_flaky < more.probability_flaky && fewer.lower < more.lower && fewer.upper < more.upper);
    }

    #[test]
    fn a_healthy_test_is_never_flaky(passes in 0..500_usize, threshold in 0.0..1.0) {
        prop_assert!(!BayesianDetector::new(threshold).is_flaky(&score(0, passes)));
    }
}
