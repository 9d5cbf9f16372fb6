//! The scheduler on a model cluster.

use std::{collections::HashSet, time::Duration};

use flakesift_core::{
    outcome::Status,
    policy::Policy,
    report::{Cause, JobState, Report, Verdict},
    suite::TestIx,
    worker::Labels,
};
use flakesift_sim::{
    cluster::{Cluster, Ended, Fault, Machine},
    model::{Model, Rule, When},
};
use rayon::prelude::*;

fn cluster(seed: u64, model: Model, machines: &[(&str, usize)]) -> Cluster {
    Cluster {
        seed,
        policy: Policy { confidence: 0.9, ..Policy::default() },
        jobs: vec![(model, Labels::new())],
        machines: machines.iter().map(|&(name, slots)| Machine::called(name, slots)).collect(),
        ..Cluster::default()
    }
}

fn report(ended: &Ended, job: usize) -> &Report {
    ended.jobs[job].report.as_ref().unwrap()
}

fn verdicts(report: &Report) -> Vec<String> {
    report.tests.iter().map(|test| format!("{:?}", (test.verdict, test.cause, &test.culprits))).collect()
}

fn unhealthy(report: &Report) -> Vec<&str> {
    report.tests.iter().filter(|test| test.verdict != Verdict::NonFlaky).map(|test| test.id.as_str()).collect()
}

#[test]
fn a_thousand_fault_schedules_change_no_verdict_and_lose_or_repeat_no_result() {
    let crashes = Rule { status: Status::Crashed, ..Rule::fails(When::Always) };
    let model = Model::healthy(12, 4)
        .with(1, Rule::victim_of(&[9], &[]))
        .with(6, Rule::brittle_without(&[5]))
        .with(10, crashes);
    let two_jobs = |seed| {
        let mut cluster = cluster(seed, model.clone(), &[("a", 1), ("b", 2), ("c", 3)]);
        cluster.jobs.push((Model::healthy(6, 3), Labels::new()));
        cluster
    };
    let undisturbed = two_jobs(0).run().unwrap();
    assert_eq!(unhealthy(report(&undisturbed, 0)), ["m0::t1", "m1::t6", "m2::t10"]);
    let span = Duration::from_secs_f64(report(&undisturbed, 0).cost.wall_seconds);

    let simulate = |seed: u64| {
        let mut cluster = Cluster { faults: Fault::schedule(seed, 3, span), loss: 0.03, ..two_jobs(seed) };
        cluster.policy.shard_time = seed.is_multiple_of(4).then_some(Duration::from_millis(70));
        let ended = cluster.run().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        for (job, stored) in ended.jobs.iter().enumerate() {
            let found = report(&ended, job);
            assert_eq!((verdicts(found), &found.errors), (verdicts(report(&undisturbed, job)), &vec![]), "seed {seed}");
            let distinct: HashSet<_> = stored.matrix.iter().map(|record| &record.spec).collect();
            assert_eq!(distinct.len(), stored.matrix.len(), "seed {seed}: a run counts twice");
            let acknowledged = ended.acknowledged.iter().filter(|(of, _)| *of == job);
            let processes: u32 = acknowledged.map(|(_, record)| record.spec.parallelism.processes()).sum();
            assert_eq!(
                found.cost.runs,
                u64::from(processes),
                "seed {seed}: the report is not of the acknowledged runs"
            );
        }
        let sum =
            |of: fn(&flakesift_planner::scheduler::Totals) -> u64| ended.totals.iter().map(of).sum::<u64>().min(1);
        [
            sum(|totals| totals.expired_leases),
            sum(|totals| totals.dropped_results),
            sum(|totals| totals.faults),
            u64::from(ended.totals.len() > 1),
        ]
    };
    let struck =
        (0..1000).into_par_iter().map(simulate).reduce(|| [0; 4], |a, b| std::array::from_fn(|at| a[at] + b[at]));
    assert!(struck.iter().all(|&schedules| schedules >= 100), "too few faults had an effect: {struck:?}");
}

#[test]
fn a_small_job_gets_its_share_beside_a_large_one() {
    let alone = cluster(1, Model::healthy(10, 10), &[("a", 4)]);
    let mut shared = alone.clone();
    shared.jobs.insert(0, (Model::healthy(200, 10), Labels::new()));
    let [alone, beside] =
        [(alone, 0), (shared, 1)].map(|(cluster, job)| report(&cluster.run().unwrap(), job).cost.wall_seconds);
    assert!(beside > alone * 1.5 && beside < alone * 2.5, "{alone} s alone, and {beside} s with half of the slots");
}

#[test]
fn a_job_runs_only_on_workers_with_its_labels() {
    let mut cluster = cluster(1, Model::healthy(10, 10), &[("plain", 2), ("fitting", 1), ("other", 1)]);
    let label = |value: &str| Labels::from([("gpu".into(), value.into())]);
    (cluster.machines[1].labels, cluster.machines[2].labels) = (label("large"), label("small"));
    cluster.jobs.push((Model::healthy(10, 10), label("large")));
    let ended = cluster.run().unwrap();
    let workers =
        |job: usize| ended.jobs[job].matrix.iter().map(|record| record.worker.as_str()).collect::<HashSet<_>>();
    assert_eq!(workers(1), ["fitting"].into());
    assert!(workers(0).is_superset(&["plain", "other"].into()));
}

#[test]
fn a_straggler_s_run_is_moved_unless_it_has_a_failure() {
    let mut cluster = cluster(1, Model::healthy(100, 10), &[("slow", 1), ("fast", 4)]);
    cluster.machines[0].slowness = 200.0;
    let ended = cluster.run().unwrap();
    assert!(
        ended.totals[0].moved_runs > 0 && report(&ended, 0).cost.wall_seconds < 100.0,
        "{:?}",
        report(&ended, 0).cost
    );
    assert_eq!(unhealthy(report(&ended, 0)), [""; 0]);

    cluster.policy.modes = vec![flakesift_core::outcome::Mode::Original];
    cluster.machines[0].rules = vec![(0, Rule::fails(When::Always))];
    assert_eq!(unhealthy(report(&cluster.run().unwrap(), 0)), ["m0::t0"]);
}

#[test]
fn a_run_that_keeps_killing_its_workers_is_named() {
    let mut cluster = cluster(1, Model::healthy(30, 10), &[("a", 3), ("b", 3)]);
    cluster.machines.iter_mut().for_each(|machine| machine.killed_by = Some(TestIx(7)));
    let ended = cluster.run().unwrap();
    let found = report(&ended, 0);
    assert!(
        found.state == JobState::Failed && found.errors[0].starts_with("a run of m0::t7 keeps killing"),
        "{:?}",
        found.errors
    );
    assert!(found.tests.iter().all(|test| test.failures.is_empty()));
}

#[test]
fn a_broken_worker_is_left_out_and_only_a_broken_pool_fails_the_job() {
    let mut cluster = cluster(1, Model::healthy(10, 10), &[("good", 1), ("bad", 4)]);
    cluster.machines[1].is_broken = true;
    let ended = cluster.run().unwrap();
    assert_eq!(unhealthy(report(&ended, 0)), [""; 0]);
    assert_eq!(report(&ended, 0).notes, ["The worker bad was left out of this job: it has no toolchain"]);
    cluster.machines[0].is_broken = true;
    assert!(report(&cluster.run().unwrap(), 0).errors[0].contains("it has no toolchain"));
}

#[test]
fn failures_that_follow_a_worker_are_blamed_on_it() {
    let pool: Vec<(&str, usize)> = ["a", "b", "c", "d", "e", "f"].map(|name| (name, 1)).into();
    for (seed, rate, workers) in (0..20).flat_map(|seed| [(seed, 1.0, 6), (seed, 0.8, 2)]) {
        let mut cluster = cluster(seed, Model::healthy(20, 10).with(3, Rule::victim_of(&[15], &[])), &pool[..workers]);
        cluster.policy = Policy::default();
        cluster.machines[1].rules = vec![(7, Rule::flakes(rate))];
        let ended = cluster.run().unwrap();
        let found = report(&ended, 0);
        assert_eq!((unhealthy(found), found.tests[3].verdict), (vec!["m0::t3", "m0::t7"], Verdict::Od), "seed {seed}");
        let test = &found.tests[7];
        assert_eq!(
            (test.verdict, test.cause, &test.workers[..], &test.environment),
            (Verdict::Nod, Some(Cause::Infrastructure), &["b".to_owned()][..], &None),
            "seed {seed}, rate {rate}"
        );
    }
}

#[test]
fn failures_that_follow_an_environment_name_it_and_all_its_workers() {
    for seed in 0..20 {
        let mut cluster = cluster(seed, Model::healthy(20, 10), &[("a", 1), ("b", 1), ("c", 1), ("d", 1)]);
        for machine in &mut cluster.machines[2..] {
            (machine.environment, machine.rules) = ("old".into(), vec![(7, Rule::fails(When::Always))]);
        }
        let ended = cluster.run().unwrap();
        let test = &report(&ended, 0).tests[7];
        assert_eq!((test.workers.join(" "), test.environment.as_deref()), ("c d".into(), Some("old")), "seed {seed}");
    }
}

#[test]
fn an_ordinary_flake_is_not_blamed_on_a_worker() {
    let is_blamed = |&seed: &u64| {
        let model = Model::healthy(6, 3).with(2, Rule::flakes([0.1, 0.3, 0.5, 0.8][seed as usize % 4]));
        let ended = cluster(seed, model, &[("a", 1), ("b", 1), ("c", 1)]).run().unwrap();
        report(&ended, 0).tests[2].cause == Some(Cause::Infrastructure)
    };
    assert_eq!((0..300).into_par_iter().filter(is_blamed).count(), 0);
}
