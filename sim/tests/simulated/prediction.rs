//! Jobs that are told which tests are the riskiest, against model suites.

use std::time::Duration;

use flakesift_core::report::{Report, Verdict};
use flakesift_sim::{
    job::Job,
    model::{Model, Rule},
};

const RISKIEST: std::ops::Range<u32> = 500..550;

fn guided(seed: u64) -> Job {
    let mut job = Job::with_seed(seed);
    job.selection.riskiest = RISKIEST.map(|test| format!("m{}::t{test}", test / 10)).collect();
    job
}

fn report(job: &Job, model: &Model) -> Report {
    job.run(model).expect("the job is valid").report
}

#[test]
fn under_a_budget_a_right_prediction_finds_more() {
    let model = RISKIEST.step_by(10).fold(Model::healthy(1000, 10), |model, test| model.with(test, Rule::flakes(0.04)));
    let found = |make: fn(u64) -> Job| -> usize {
        let within_budget = |mut job: Job| {
            job.policy.limits.budget = Some(Duration::from_secs(45));
            report(&job, &model).tests.iter().filter(|test| test.flaky).count()
        };
        (0..10).map(make).map(within_budget).sum()
    };
    let (with, without) = (found(guided), found(Job::with_seed));
    assert!(2 * with > 3 * without, "{with} against {without}");
}

#[test]
fn a_wrong_prediction_changes_no_verdict_and_narrows_no_interval() {
    let model = Model::healthy(1000, 10).with(20, Rule::flakes(0.3)).with(505, Rule::victim_of(&[900], &[]));
    for seed in 0..5 {
        let (with, without) = (report(&guided(seed), &model), report(&Job::with_seed(seed), &model));
        assert!(with.cost.rounds + 3 >= with.policy.passes_needed, "{}", with.cost.rounds);
        for (test, usual) in with.tests.iter().zip(&without.tests) {
            assert_eq!((test.verdict, &test.culprits), (usual.verdict, &usual.culprits), "{}", test.id);
            assert!(test.verdict != Verdict::NonFlaky || test.outcomes.total().passed >= with.policy.passes_needed);
        }
    }
}

#[test]
fn a_wrong_prediction_costs_a_short_job_no_round_and_a_longer_one_a_quarter() {
    for (seconds, kept) in [(30, 1.0), (120, 0.75)] {
        let [with, without] = [guided(1), Job::with_seed(1)].map(|mut job| {
            job.policy.limits.budget = Some(Duration::from_secs(seconds));
            f64::from(report(&job, &Model::healthy(1000, 10)).cost.rounds)
        });
        assert!(with >= kept * without, "{with} against {without}");
    }
}

#[test]
fn a_job_that_is_killed_among_those_rounds_resumes_without_repeating_one() {
    let model = Model::healthy(1000, 10);
    let killed = Job { killed_after: Some(80), ..guided(1) }.run(&model).expect("the job is valid");
    assert!(killed.report.notes.iter().any(|note| note.contains("riskiest")), "{:?}", killed.report.notes);
    let ended = guided(1).resume(&model, killed.matrix).expect("the job is valid");
    let distinct: std::collections::HashSet<_> = ended.matrix.iter().map(|record| &record.spec).collect();
    assert_eq!(distinct.len(), ended.matrix.len());
    assert!(ended.report.tests.iter().all(|test| test.verdict == Verdict::NonFlaky));
}
