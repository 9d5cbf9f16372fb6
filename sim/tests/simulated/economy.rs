//! Forks, shards and shared work save runs or time, and change no verdict.

use std::time::Duration;

use flakesift_core::{
    report::{Kind, Report, Verdict},
    run::{Launch, Purpose},
    suite::TestIx,
};
use flakesift_sim::{
    job::Job,
    model::{Model, Randomness, Rule, When},
};

const SEEDS: std::ops::Range<u64> = 0..20;

fn forking() -> Model {
    let mut model = Model::healthy(40, 10);
    (model.abilities.overlay, model.abilities.forks) = (true, true);
    model
}

fn reports(job: &Job, model: &Model) -> impl Iterator<Item = Report> {
    SEEDS.map(|seed| Job { seed, ..job.clone() }.run(model).expect("the job is valid").report)
}

fn unhealthy(report: &Report) -> Vec<(usize, Verdict)> {
    report.tests.iter().map(|test| test.verdict).enumerate().filter(|(_, v)| *v != Verdict::NonFlaky).collect()
}

#[test]
fn forks_make_the_isolated_runs_and_the_search_but_no_round_or_proof() {
    let ended = Job::with_seed(1).run(&forking().with(5, Rule::victim_of(&[31], &[12]))).unwrap();
    assert_eq!(ended.report.tests[5].culprits, [["m3::t31"]]);
    let count = |forked, is_for: fn(Purpose) -> bool| {
        let specs = ended.matrix.iter().map(|record| &record.spec);
        specs.filter(|spec| (spec.launch == Launch::Forked) == forked && is_for(spec.purpose)).count() as u32
    };
    let is_probe = |purpose| matches!(purpose, Purpose::Experiment { .. });
    assert_eq!(count(true, |purpose| matches!(purpose, Purpose::Round { .. } | Purpose::Baseline { .. })), 0);
    assert!(count(true, |purpose| matches!(purpose, Purpose::Alone { .. })) >= 39 && count(true, is_probe) > 0);
    let proof = &ended.report.tests[5].experiments[0];
    assert!(count(false, is_probe) >= proof.treatment.outcomes.total() + proof.control.outcomes.total());
}

#[test]
fn a_failure_that_only_forks_have_is_not_reported() {
    for report in reports(&Job::with_seed(0), &forking().with(3, Rule::fails(When::Forked(true)))) {
        assert_eq!((unhealthy(&report), report.tests[3].flaky), (vec![], false));
        assert!(report.tests[3].notes[0].contains("forked process"));
    }
}

#[test]
fn a_pass_that_only_forks_have_does_not_make_a_broken_test_flaky() {
    for report in reports(&Job::with_seed(0), &forking().with(3, Rule::fails(When::Forked(false)))) {
        assert_eq!((unhealthy(&report), report.tests[3].flaky), (vec![(3, Verdict::Broken)], false));
    }
}

#[test]
fn a_search_that_forks_mislead_is_made_again_without_them() {
    let passes_in_forks = Rule { status: flakesift_core::outcome::Status::Passed, ..Rule::fails(When::Forked(true)) };
    for in_forks in [Rule::fails(When::Forked(true)), passes_in_forks] {
        for report in reports(&Job::with_seed(0), &forking().with(5, in_forks).with(5, Rule::victim_of(&[31], &[]))) {
            assert_eq!(unhealthy(&report), [(5, Verdict::Od)]);
            assert_eq!((report.tests[5].kind, &*report.tests[5].culprits[0][0]), (Some(Kind::Victim), "m3::t31"));
        }
    }
}

#[test]
fn the_hash_seed_that_forks_share_is_not_mistaken_for_an_order() {
    for report in
        reports(&Job::with_seed(0), &forking().with(9, Rule { randomness: Randomness::HashSeed, ..Rule::flakes(0.5) }))
    {
        assert_eq!(unhealthy(&report), [(9, Verdict::Nod)]);
    }
}

#[test]
fn a_victim_that_needs_its_polluter_directly_before_it_is_always_found_in_a_small_suite() {
    let model = Model::healthy(24, 4).with(5, Rule::fails(When::DirectlyAfter(TestIx(17))));
    for report in reports(&Job::with_seed(0), &model) {
        assert_eq!(report.tests[5].culprits, [["m4::t17"]]);
    }
}

/// 100 tests of about a second, one of them ten times as long.
fn slow() -> Model {
    let mut model = Model::healthy(100, 10);
    model.durations.fill(Duration::from_secs(1));
    model.durations[50] *= 10;
    model
}

#[test]
fn shards_are_balanced_and_rounds_are_added_until_the_pairs_have_met() {
    let mut job = Job::with_seed(1);
    job.policy.shard_time = Some(Duration::from_secs(15));
    let ended = job.run(&slow()).unwrap();
    let shards = ended.matrix.iter().filter(|run| matches!(run.spec.purpose, Purpose::Round { is_shard: true, .. }));
    let longest = shards.map(|shard| shard.result.wall).max().unwrap();
    assert!(longest < Duration::from_secs(21), "{longest:?}");
    let cost = &ended.report.cost;
    assert!(cost.rounds > 71 && cost.pair_coverage.unwrap() >= 0.999, "{cost:?}");
    for report in reports(&job, &slow().with(5, Rule::victim_of(&[91], &[]))) {
        assert_eq!(report.tests[5].culprits, [["m9::t91"]]);
    }
}

#[test]
fn rounds_are_sharded_unasked_only_where_that_shortens_the_job() {
    let cost = |slots| Job { slots, ..Job::with_seed(1) }.run(&slow()).unwrap().report.cost;
    let (few, enough, spare) = (cost(8), cost(70), cost(1000));
    assert!(few.runs <= 190 && few.pair_coverage == Some(1.0), "{few:?}");
    assert!(spare.wall_seconds < 0.75 * enough.wall_seconds, "{spare:?} against {enough:?}");
    assert!(spare.rounds >= 3 * 68 && spare.pair_coverage == Some(1.0), "{spare:?}");
}
