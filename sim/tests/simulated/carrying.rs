//! Jobs that count the passes of earlier ones, and jobs that a limit ends, against model suites.

use flakesift_core::{
    carried::{Carried, CarriedTest},
    policy::{Limits, Part, Policy},
    report::{Report, Verdict},
    suite::TestIx,
};
use flakesift_sim::{
    job::{Ended, Job},
    model::{Model, Rule, When, indices},
};

/// What a job on 200 healthy tests leaves, if the tests `new` are then written.
fn after(first: &Ended, new: &[u32]) -> Carried {
    first.leaves(&Model::healthy(200, 10), &Carried::default(), &indices(new))
}

fn limited(max_runs: u64) -> Policy {
    Policy { limits: Limits { max_runs: Some(max_runs), budget: None }, ..Policy::default() }
}

fn healthy(report: &Report) -> usize {
    report.with_verdict(Verdict::NonFlaky).filter(|test| test.score.upper <= 0.05).count()
}

#[test]
fn a_second_job_makes_only_the_runs_that_are_missing() -> anyhow::Result<()> {
    let model = Model::healthy(200, 10);
    let first = Job::with_seed(1).run(&model)?;
    for (new, saving) in [(&[][..], 20), (&[100], 5)] {
        let second = Job { carried: after(&first, new), ..Job::with_seed(2) }.run(&model)?.report;
        assert_eq!(healthy(&second), 200);
        assert!(second.cost.test_executions * saving <= first.report.cost.test_executions, "{:?}", second.cost);
    }
    Ok(())
}

#[test]
fn jobs_that_a_limit_ends_add_up() -> anyhow::Result<()> {
    let model = Model::healthy(200, 10);
    let first = Job { policy: limited(240), ..Job::with_seed(1) }.run(&model)?;
    let second = Job { policy: limited(60), carried: after(&first, &[]), ..Job::with_seed(2) }.run(&model)?;
    assert_eq!([healthy(&first.report), healthy(&second.report)], [0, 200]);
    Ok(())
}

#[test]
fn a_new_test_is_found_as_a_polluter_and_as_a_victim_in_spite_of_cleaners() -> anyhow::Result<()> {
    let first = Job::with_seed(1).run(&Model::healthy(200, 10))?;
    let model = Model::healthy(200, 10)
        .with(20, Rule::victim_of(&[100], &[21, 22, 23, 57]))
        .with(100, Rule::victim_of(&[170], &[171, 172, 5]));
    for seed in 2..12 {
        let report = Job { carried: after(&first, &[100]), ..Job::with_seed(seed) }.run(&model)?.report;
        let culprits: Vec<_> = report.with_verdict(Verdict::Od).map(|test| &*test.culprits[0][0]).collect();
        assert_eq!((culprits, report.tests[20].carried_passes), (vec!["m10::t100", "m17::t170"], None));
    }
    Ok(())
}

#[test]
fn a_job_that_deepens_spends_all_that_it_may() -> anyhow::Result<()> {
    let policy = Policy { deepen: true, ..limited(200) };
    let report = Job { policy, ..Job::with_seed(1) }.run(&Model::healthy(20, 10))?.report;
    assert!(
        report.cost.runs == 200
            && report.tests.iter().all(|test| test.verdict == Verdict::NonFlaky && test.score.upper < 0.025)
    );
    Ok(())
}

#[test]
fn experiments_leave_the_healthy_tests_their_runs() -> anyhow::Result<()> {
    let model = (0..100).fold(Model::healthy(300, 10), |model, test| model.with(3 * test, Rule::flakes(0.3)));
    let report = Job { policy: limited(700), ..Job::with_seed(1) }.run(&model)?.report;
    assert_eq!((healthy(&report), report.tests.iter().filter(|test| test.flaky).count()), (200, 100));
    Ok(())
}

#[test]
fn a_concurrent_command_is_run_once_if_nothing_has_changed_and_often_for_a_new_test() -> anyhow::Result<()> {
    let mut model = Model { lanes: 4, ..Model::healthy(200, 10) };
    model.abilities.runs_natively = true;
    let first = Job::with_seed(1).run(&model)?;
    let second = |new| Job { carried: after(&first, new), ..Job::with_seed(2) }.run(&model).map(|ended| ended.report);
    let (same, changed) = (second(&[])?, second(&[100])?);
    assert_eq!((healthy(&same), same.cost.runs, healthy(&changed)), (200, 3, 200));
    assert_eq!([&changed.tests[0], &changed.tests[100]].map(|test| test.outcomes.native.passed), [12, 44]);
    Ok(())
}

#[test]
fn parts_share_the_work_of_one_job_and_leave_the_next_little_to_do() -> anyhow::Result<()> {
    let model = Model { lanes: 4, ..Model::healthy(200, 10) };
    let model =
        Model { abilities: flakesift_core::suite::Abilities { runs_natively: true, ..model.abilities }, ..model };
    let (whole, mut carried) = (Job::with_seed(1).run(&model)?.report.cost.test_executions, Carried::default());
    for number in 1..=4 {
        let policy = Policy { part: Some(Part { number, count: 4 }), ..Policy::default() };
        let part = Job { policy, ..Job::with_seed(number.into()) }.run(&model)?;
        assert!(part.report.tests.iter().all(|test| test.is_only_unfinished()));
        assert!(part.report.cost.test_executions * 7 < whole * 2, "{:?} against {whole}", part.report.cost);
        carried = part.leaves(&model, &carried, &[]);
    }
    let last = Job { carried, ..Job::with_seed(5) }.run(&model)?.report;
    assert_eq!((healthy(&last), last.cost.runs), (200, 3));
    Ok(())
}

#[test]
fn depth_goes_mostly_to_the_tests_with_the_fewest_recent_passes() -> anyhow::Result<()> {
    let model = Model::healthy(200, 10);
    let mut carried = after(&Job::with_seed(1).run(&model)?, &[]);
    carried.tests.iter_mut().skip(1).for_each(|test| test.recent_passes = 2000);
    let report =
        Job { policy: Policy { deepen: true, ..limited(100) }, carried, ..Job::with_seed(2) }.run(&model)?.report;
    let [young, old] = [0, 1].map(|test| report.tests[test].outcomes.total().passed);
    assert!(young == 100 && (20..40).contains(&old), "{young} and {old}");
    Ok(())
}

#[test]
fn tests_that_fail_after_a_flaky_one_has_failed_share_their_comparison() -> anyhow::Result<()> {
    let poisoned = |model: Model, test| model.with(test, Rule::fails(When::AfterFailureOf(TestIx(3))));
    let model = [0, 1, 2, 4, 5, 6, 7].into_iter().fold(Model::healthy(8, 8).with(3, Rule::flakes(0.25)), poisoned);
    let (mut runs, mut explained) = (0, 0);
    for seed in 0..10 {
        let report = Job::with_seed(seed).run(&model)?.report;
        assert_eq!(report.tests[3].verdict, Verdict::Nod);
        explained += report.tests.iter().filter(|test| test.culprits == [["m0::t3"]]).count();
        runs += report.cost.runs;
    }
    assert!(explained >= 68 && runs < 10 * 620, "{explained} in {runs} runs");
    Ok(())
}

#[test]
fn a_known_flake_is_seen_again_and_its_orders_are_left_alone() -> anyhow::Result<()> {
    let model = (0..10).fold(Model::healthy(200, 10), |model, test| model.with(20 * test, Rule::flakes(0.3)));
    let first = Job::with_seed(1).run(&model)?;
    let second = Job { carried: after(&first, &[]), ..Job::with_seed(2) }.run(&model)?.report;
    assert_eq!((second.with_verdict(Verdict::Nod).count(), healthy(&second)), (10, 190));
    assert!(second.cost.runs * 3 < first.report.cost.runs, "{:?} against {:?}", second.cost, first.report.cost);
    Ok(())
}

#[test]
fn a_flake_that_only_passes_tonight_stays_one_unless_its_old_rate_is_ruled_out() -> anyhow::Result<()> {
    let model = Model::healthy(200, 10);
    let mut carried = after(&Job::with_seed(1).run(&model)?, &[]);
    for (test, failures) in [(0, 2), (1, 30)] {
        carried.tests[test] = CarriedTest { failures, passes_among_failures: 71 - failures, ..CarriedTest::default() };
    }
    let report = Job { carried, ..Job::with_seed(2) }.run(&model)?.report;
    let [rare, frequent] = [0, 1].map(|test| &report.tests[test]);
    assert_eq!((rare.verdict, rare.flaky, frequent.verdict), (Verdict::Nod, true, Verdict::NonFlaky));
    assert!(rare.score.lower > 0.004, "{:?}", rare.score);
    Ok(())
}
