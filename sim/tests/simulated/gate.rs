//! A job about a change, against model suites.

use flakesift_core::report::{Report, Verdict};
use flakesift_sim::{
    job::Job,
    model::{Model, Rule, indices},
};

fn reports(model: &Model) -> impl Iterator<Item = Report> {
    (0..20).map(|seed| {
        Job { changed: Some(indices(&[100, 101])), ..Job::with_seed(seed) }.run(model).expect("the job is valid").report
    })
}

fn verdicts(report: &Report) -> Vec<(&str, Verdict)> {
    report.tests.iter().map(|test| (&*test.id, test.verdict)).collect()
}

#[test]
fn a_healthy_change_gets_its_full_interval_for_a_part_of_the_cost() {
    for report in reports(&Model::healthy(200, 10)) {
        assert_eq!(verdicts(&report), [("m10::t100", Verdict::NonFlaky), ("m10::t101", Verdict::NonFlaky)]);
        assert!(
            report.tests.iter().all(|test| test.outcomes.total().passed >= 71 && test.outcomes.isolated.passed == 1)
        );
        assert!(report.cost.test_executions < 200 * 71 / 4, "{}", report.cost.test_executions);
    }
}

#[test]
fn changed_tests_are_found_as_victims_and_as_polluters() {
    let model = Model::healthy(200, 10).with(100, Rule::victim_of(&[170], &[])).with(20, Rule::victim_of(&[101], &[]));
    for report in reports(&model) {
        assert_eq!(
            verdicts(&report),
            [("m2::t20", Verdict::Od), ("m10::t100", Verdict::Od), ("m10::t101", Verdict::NonFlaky)]
        );
        assert_eq!([&report.tests[0].culprits, &report.tests[1].culprits], [&[["m10::t101"]], &[["m17::t170"]]]);
    }
}

#[test]
fn a_changed_test_that_needs_an_unchanged_one_is_brittle_and_not_broken() {
    for report in reports(&Model::healthy(200, 10).with(100, Rule::brittle_without(&[3]))) {
        assert_eq!((report.tests[0].verdict, &report.tests[0].culprits[0][0]), (Verdict::Od, &"m0::t3".into()));
    }
}

#[test]
fn a_test_that_is_only_affected_needs_fourteen_passes_of_the_projects_command_too() -> anyhow::Result<()> {
    let mut model = Model::healthy(3, 3);
    model.abilities.runs_natively = true;
    for (changed, affected, runs) in [(&[][..], &[0, 1, 2][..], 14), (&[0], &[1, 2], 71)] {
        let mut job = Job { changed: Some(indices(changed)), affected: indices(affected), ..Job::with_seed(1) };
        job.policy.modes = vec![flakesift_core::outcome::Mode::Native];
        let report = job.run(&model)?.report;
        assert_eq!((report.with_verdict(Verdict::NonFlaky).count(), report.tests[2].outcomes.native.passed), (3, runs));
    }
    Ok(())
}
