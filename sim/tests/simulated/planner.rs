//! The planner against model suites, one kind of test at a time.

use std::{collections::HashSet, time::Duration};

use flakesift_core::{
    outcome::{Mode, Status},
    policy::Limits,
    report::{Cause, Kind, OrderEffect, Report, StopCode, TestReport, Verdict},
    run::Purpose,
    suite::{Abilities, Anchor, Hosting, ModuleIx, Pin, Reordering},
};
use flakesift_planner::Planner;
use flakesift_sim::{
    job::Job,
    model::{Model, Randomness, Rule, When, indices},
};

const SEEDS: std::ops::Range<u64> = 0..20;

fn suite() -> Model {
    Model::healthy(40, 10)
}

fn id(test: u32) -> String {
    format!("m{}::t{test}", test / 10)
}

fn run(job: &Job, model: &Model) -> Report {
    job.run(model).expect("the job is valid").report
}

fn reports(model: &Model) -> impl Iterator<Item = Report> {
    SEEDS.map(|seed| run(&Job::with_seed(seed), model))
}

fn unhealthy(report: &Report) -> Vec<(&str, Verdict)> {
    let tests = report.tests.iter().filter(|test| test.verdict != Verdict::NonFlaky);
    tests.map(|test| (test.id.as_str(), test.verdict)).collect()
}

/// The report of the only test that is not non-flaky.
#[track_caller]
fn only(report: &Report, test: u32, verdict: Verdict) -> &TestReport {
    assert_eq!(unhealthy(report), [(id(test).as_str(), verdict)], "seed {:?}", report.seed);
    &report.tests[test as usize]
}

fn culprit(tests: &[u32]) -> Vec<Vec<String>> {
    vec![tests.iter().copied().map(id).collect()]
}

#[test]
fn a_healthy_suite_gets_exactly_the_runs_that_its_interval_needs() {
    for (confidence, needed) in [(0.9, 34), (0.95, 71), (0.99, 364)] {
        let mut job = Job::with_seed(1);
        job.policy.confidence = confidence;
        let report = run(&job, &Model::healthy(20, 10));
        assert_eq!(unhealthy(&report), []);
        assert_eq!(report.cost.runs, u64::from(needed) - 1 + 20);
        for test in &report.tests {
            assert_eq!((test.outcomes.total().passed, test.outcomes.isolated.passed), (needed, 1));
            assert!(test.outcomes.original.passed >= 3 && test.score.confidence >= confidence);
        }
    }
}

#[test]
fn a_victim_is_traced_past_its_cleaners() {
    for report in reports(&suite().with(5, Rule::victim_of(&[31], &[12, 20, 7]))) {
        let victim = only(&report, 5, Verdict::Od);
        assert_eq!((victim.kind, victim.deterministic), (Some(Kind::Victim), Some(true)));
        assert_eq!(victim.culprits, culprit(&[31]));
        assert_eq!(victim.reproduce.as_ref().unwrap().command, "m3::t31 m0::t5");
    }
}

#[test]
fn a_brittle_test_gets_its_state_setter() {
    for report in reports(&suite().with(25, Rule::brittle_without(&[3]))) {
        let brittle = only(&report, 25, Verdict::Od);
        assert_eq!((brittle.kind, &brittle.culprits), (Some(Kind::Brittle), &culprit(&[3])));
        let reproduce = brittle.reproduce.as_ref().unwrap();
        assert_eq!((&*reproduce.command, reproduce.passing_command.as_deref()), ("m2::t25", Some("m0::t3 m2::t25")));
    }
}

#[test]
fn joint_polluters_are_named_in_their_order() {
    for report in reports(&suite().with(15, Rule::victim_of(&[33, 2], &[]))) {
        assert_eq!(only(&report, 15, Verdict::Od).culprits, culprit(&[33, 2]));
    }
}

#[test]
fn pollution_at_load_time_is_told_from_a_broken_test() {
    for report in reports(&suite().with(15, Rule::fails(When::Loaded(ModuleIx(3)))).with(16, Rule::fails(When::Always)))
    {
        assert_eq!(unhealthy(&report), [("m1::t15", Verdict::Od), ("m1::t16", Verdict::Broken)]);
        assert_eq!((report.tests[15].cause, &report.tests[15].imports), (Some(Cause::Import), &vec!["m3".to_owned()]));
        assert!(!report.tests[16].flaky);
    }
}

#[test]
fn a_victim_that_fails_only_sometimes_is_found() {
    for (rate, at_least) in [(0.7, 20), (0.5, 20), (0.3, 18)] {
        let model = suite().with(5, Rule { rate, ..Rule::victim_of(&[31], &[]) });
        let found = reports(&model).filter(|report| report.tests[5].culprits == culprit(&[31])).count();
        assert!(found >= at_least, "{found} of 20 at a rate of {rate}");
    }
}

#[test]
fn a_victim_that_also_flakes_by_itself_is_od() {
    for rate in [0.05, 0.3] {
        let model = suite().with(5, Rule::victim_of(&[31], &[])).with(5, Rule::flakes(rate));
        let found = reports(&model).filter(|report| report.tests[5].culprits == culprit(&[31])).count();
        assert_eq!(found, 20, "at a rate of {rate}");
    }
}

#[test]
fn an_effect_of_many_tests_is_od_with_all_that_it_takes() {
    for report in reports(&suite().with(5, Rule::fails(When::AfterAny(12)))) {
        assert_eq!(only(&report, 5, Verdict::Od).culprits[0].len(), 12);
    }
}

#[test]
fn a_test_that_flakes_in_any_order_is_nod() {
    for rate in [0.15, 0.5, 0.85] {
        for report in reports(&suite().with(9, Rule::flakes(rate))) {
            let flake = only(&report, 9, Verdict::Nod);
            assert_eq!((flake.order_effect, flake.cause, flake.flaky), (Some(OrderEffect::Inconclusive), None, true));
            assert!(flake.reproduce.is_some());
        }
    }
}

#[test]
fn a_seed_is_named_as_the_cause_and_not_mistaken_for_an_order() {
    for (randomness, cause) in [(Randomness::HashSeed, Cause::HashSeed), (Randomness::GeneratorSeed, Cause::RandomSeed)]
    {
        for report in reports(&suite().with(9, Rule { randomness, ..Rule::flakes(0.3) })) {
            let flake = only(&report, 9, Verdict::Nod);
            let reproduce = flake.reproduce.as_ref().unwrap();
            assert_eq!((flake.cause, reproduce.failures), (Some(cause), reproduce.attempts));
        }
    }
}

#[test]
fn the_tests_after_a_crash_still_get_their_runs() {
    let crashes = |rule| Rule { status: Status::Crashed, ..rule };
    let model = suite().with(3, crashes(Rule::fails(When::Always))).with(22, crashes(Rule::victim_of(&[25], &[])));
    for report in reports(&model) {
        assert_eq!(unhealthy(&report), [("m0::t3", Verdict::Broken), ("m2::t22", Verdict::Od)]);
        assert_eq!(report.tests[22].culprits, culprit(&[25]));
    }
}

#[test]
fn a_framework_crash_is_charged_only_to_a_test_that_it_is_specific_to() {
    let breakdown = Rule { status: Status::Crashed, in_framework: true, ..Rule::victim_of(&[17], &[]) };
    for report in reports(&suite().with(4, breakdown.clone())) {
        assert_eq!(only(&report, 4, Verdict::Od).culprits, culprit(&[17]));
    }
    let everyone = (0..40).fold(suite(), |model, test| model.with(test, breakdown.clone()));
    for report in reports(&everyone) {
        assert_eq!(unhealthy(&report), []);
        assert!(report.notes.iter().any(|note| note.contains("crashes after m1::t17")), "{:?}", report.notes);
    }
}

#[test]
fn skips_count_for_nothing_and_are_noted() {
    let skips = |rule| Rule { status: Status::Skipped, ..rule };
    let model = suite().with(1, skips(Rule::fails(When::Always))).with(2, skips(Rule::victim_of(&[30], &[])));
    for report in reports(&model.with(39, skips(Rule::fails(When::AfterAny(2))))) {
        only(&report, 1, Verdict::Skipped);
        assert!(report.tests[2].notes[0].starts_with("Skipped in some orders only"));
        assert!(report.tests[2].outcomes.total().passed >= 71);
    }
}

#[test]
fn a_victim_that_is_skipped_alone_is_still_od() {
    let skipped_alone = Rule { status: Status::Skipped, ..Rule::brittle_without(&[1]) };
    for report in reports(&suite().with(5, skipped_alone).with(5, Rule::victim_of(&[31], &[]))) {
        let named: HashSet<String> = only(&report, 5, Verdict::Od).culprits[0].iter().cloned().collect();
        assert_eq!(named, HashSet::from([id(1), id(31)]));
    }
}

#[test]
fn pins_and_anchors_are_kept() {
    let mut model = suite().with(12, Rule::brittle_without(&[11])).with(20, Rule::brittle_without(&[0]));
    model = model.with(38, Rule::victim_of(&[39], &[])).with(39, Rule::brittle_without(&[25]));
    let pin = |tests, anchor| Pin { tests: indices(tests), anchor };
    model.pins = vec![pin(&[11, 12], Anchor::Anywhere), pin(&[0], Anchor::First), pin(&[39], Anchor::Last)];
    for report in reports(&model.with(5, Rule::victim_of(&[12], &[]))) {
        assert_eq!(only(&report, 5, Verdict::Od).culprits, culprit(&[11, 12]));
    }
}

#[test]
fn runners_that_cannot_run_every_order_still_get_culprits() {
    for reordering in [Reordering::WithinGroups, Reordering::BySeed] {
        for (rule, polluters) in [
            (Rule::victim_of(&[31], &[]), &[31][..]),
            (Rule::victim_of(&[7], &[2, 3, 8]), &[7]),
            (Rule::victim_of(&[8, 2], &[]), &[8, 2]),
            (Rule::brittle_without(&[1]), &[1]),
        ] {
            for report in reports(&compiled(reordering).with(5, rule)) {
                assert_eq!(only(&report, 5, Verdict::Od).culprits, culprit(polluters), "{reordering:?}");
            }
        }
    }
}

/// A suite whose runner has a process for each module, and no seeds.
fn compiled(reordering: Reordering) -> Model {
    let abilities = Abilities { reordering, hosting: Hosting::Apart, unseeded: true, ..Abilities::default() };
    Model { abilities, ..suite() }
}

#[test]
fn a_pin_that_a_runners_own_shuffle_parts_is_not_blamed() {
    let mut model = compiled(Reordering::BySeed).with(12, Rule::brittle_without(&[11]));
    model.pins = vec![Pin { tests: indices(&[11, 12]), anchor: Anchor::Anywhere }];
    for report in reports(&model) {
        assert_eq!(report.with_verdict(Verdict::NonFlaky).count(), report.tests.len());
    }
}

#[test]
fn a_pin_that_a_crash_parts_in_the_original_order_is_not_blamed() {
    let crashes = Rule { status: Status::Crashed, ..Rule::fails(When::Always) };
    let mut model = suite().with(14, Rule::brittle_without(&[10])).with(11, crashes);
    model.pins = vec![Pin { tests: indices(&[10, 14]), anchor: Anchor::Anywhere }];
    reports(&model).for_each(|report| assert_eq!(unhealthy(&report), [(&*id(11), Verdict::Broken)]));
}

#[test]
fn a_test_that_always_fails_beside_our_other_runs_is_not_broken() {
    for report in reports(&suite().with(0, Rule::fails(When::BesideOtherRuns))) {
        assert_eq!(unhealthy(&report), []);
    }
}

#[test]
fn collisions_among_some_tests_do_not_erase_the_failure_of_another() {
    let collides = |model: Model, test| model.with(test, Rule { rate: 0.05, ..Rule::fails(When::BesideOtherRuns) });
    let model = (0..4).fold(suite(), collides).with(20, Rule::flakes(0.03));
    for seed in 0..20 {
        let ended = Job::with_seed(seed).run(&model).unwrap();
        let suite = model.suite().unwrap();
        let has_failed = ended.matrix.iter().any(|run| {
            let order = run.spec.order.tests(&suite, seed);
            let is_round = matches!(run.spec.purpose, flakesift_core::run::Purpose::Round { .. });
            is_round && run.result.non_passes.iter().any(|found| order[found.position as usize].0 == 20)
        });
        assert!(!has_failed || ended.report.tests[20].flaky, "seed {seed}");
    }
}

#[test]
fn a_flaky_test_that_needs_the_network_keeps_it() {
    let refused = |rule| Rule { error: "ConnectionError", ..rule };
    let offline = Rule::fails(When::Isolated(|isolation| isolation.private_network));
    let mut model = suite().with(7, refused(offline)).with(7, refused(Rule::flakes(0.5)));
    model.abilities.private_network = true;
    for report in reports(&model) {
        assert!(only(&report, 7, Verdict::Nod).score.failure_rate < 0.8, "{:?}", report.notes);
    }
}

#[test]
fn a_limit_before_the_shards_have_met_leaves_tests_undecided() {
    let mut job = Job::with_seed(1);
    (job.policy.confidence, job.policy.shard_time) = (0.8, Some(Duration::from_millis(40)));
    let whole = run(&job, &suite());
    assert_eq!(unhealthy(&whole), []);
    job.policy.limits.max_runs = Some(whole.cost.runs / 2);
    let cut = run(&job, &suite());
    assert!(cut.tests.iter().all(|test| test.outcomes.total().passed >= cut.policy.passes_needed));
    assert_eq!(cut.with_verdict(Verdict::Undecided).count(), cut.tests.len());
}

#[test]
fn a_suite_that_runs_only_as_a_whole_still_shows_its_flakes() {
    for report in reports(&compiled(Reordering::Fixed).with(5, Rule::flakes(0.4))) {
        assert_eq!(only(&report, 5, Verdict::Nod).order_effect, Some(OrderEffect::Untested));
        assert!(report.notes.iter().any(|note| note.contains("not examined")), "{:?}", report.notes);
        assert!(report.cost.runs_by_mode.keys().all(|mode| matches!(mode, Mode::Original | Mode::Probe)));
    }
}

#[test]
fn failures_that_our_own_parallel_runs_cause_are_set_aside() {
    let collides = |model: Model, test| model.with(test, Rule { rate: 0.6, ..Rule::fails(When::BesideOtherRuns) });
    for colliding in [1, 12] {
        for report in reports(&(0..colliding).fold(suite(), collides).with(35, Rule::victim_of(&[38], &[]))) {
            only(&report, 35, Verdict::Od);
            assert!(report.notes.iter().any(|note| note.contains("at a time")), "{:?}", report.notes);
        }
    }
}

#[test]
fn a_sandbox_that_changes_an_outcome_is_given_up() {
    let needs_network = Rule::fails(When::Isolated(|isolation| isolation.private_network));
    let needs_real_files = Rule::fails(When::Isolated(|isolation| isolation.overlay));
    for (rule, note) in [(needs_network, "share this machine's network"), (needs_real_files, "plain copy")] {
        let mut model = suite().with(7, rule);
        (model.abilities.overlay, model.abilities.private_network) = (true, true);
        let report = run(&Job::with_seed(1), &model);
        assert_eq!(unhealthy(&report), []);
        assert!(report.notes[0].contains(note), "{:?}", report.notes);
    }
}

#[test]
fn a_failure_during_the_checks_of_the_sandbox_is_not_lost() {
    let needs_network = Rule::fails(When::Isolated(|isolation| isolation.private_network));
    let mut model = (0..30).fold(suite().with(39, needs_network), |model, test| model.with(test, Rule::flakes(0.01)));
    model.abilities.private_network = true;
    let mut seen = 0;
    for seed in SEEDS {
        let mut job = Job::with_seed(seed);
        let ended = job.run(&model).unwrap();
        let checks = ended.matrix.iter().filter(|run| matches!(run.spec.purpose, Purpose::Baseline { .. }));
        for failure in checks.filter(|run| !run.spec.isolation.private_network).flat_map(|run| &run.result.non_passes) {
            assert_eq!(ended.report.tests[failure.position as usize].verdict, Verdict::Nod, "seed {seed}");
            seen += 1;
        }
        job.policy.repeats = Some(30);
        assert!(run(&job, &model).tests.iter().all(|test| test.verdict != Verdict::Undecided), "seed {seed}");
    }
    assert!(seen >= 10, "{seen}");
}

#[test]
fn an_order_from_ci_is_checked_in_a_copy_without_a_pass_of_its_own() {
    let mut job = Job::with_seed(1);
    (job.selection.targets, job.selection.order) = (vec![id(7)], [20, 3, 7].map(id).to_vec());
    let needs_real_files = Rule::fails(When::Isolated(|isolation| isolation.overlay));
    for (rule, verdict) in [(Rule::victim_of(&[20], &[]), Verdict::Od), (needs_real_files, Verdict::NonFlaky)] {
        let mut model = suite().with(7, rule);
        (model.abilities.overlay, model.abilities.private_network) = (true, true);
        let ended = job.run(&model).unwrap();
        let baselines = ended.matrix.iter().filter(|run| matches!(run.spec.purpose, Purpose::Baseline { .. }));
        assert_eq!((ended.report.tests[0].verdict, baselines.count() == 2), (verdict, verdict == Verdict::Od));
    }
}

#[test]
fn what_a_limit_cuts_is_undecided() {
    let by_runs = Limits { max_runs: Some(25), budget: None };
    let by_time = Limits { max_runs: None, budget: Some(Duration::from_secs(4)) };
    for (limits, code) in [(by_runs, StopCode::MaxRuns), (by_time, StopCode::Budget)] {
        let mut job = Job::with_seed(1);
        job.policy.limits = limits;
        let report = run(&job, &suite().with(9, Rule::flakes(0.5)));
        assert!(report.tests.iter().all(|test| (test.verdict, test.stopped.code) == (Verdict::Undecided, code)));
        assert!(limits.max_runs.is_none_or(|most| report.cost.runs == most));
        assert!(report.tests[9].flaky);
    }
}

#[test]
fn a_job_killed_at_any_point_resumes_without_repeating_a_run() {
    let model = suite().with(5, Rule::victim_of(&[31], &[])).with(6, Rule::victim_of(&[31], &[]));
    let model = model.with(25, Rule::brittle_without(&[3])).with(9, Rule::flakes(0.4));
    let model = model.with(12, Rule { status: Status::Crashed, ..Rule::fails(When::Always) });
    let job = Job::with_seed(3);
    let whole = job.run(&model).unwrap();
    for records in (0..whole.matrix.len()).step_by(7) {
        let killed = Job { killed_after: Some(records), ..job.clone() }.run(&model).unwrap();
        let resumed = job.resume(&model, killed.matrix).unwrap();
        assert_eq!(unhealthy(&resumed.report), unhealthy(&whole.report), "killed after {records}");
        let distinct: HashSet<_> = resumed.matrix.iter().map(|record| &record.spec).collect();
        assert_eq!(distinct.len(), resumed.matrix.len());
    }
    assert_eq!(job.resume(&model, whole.matrix).unwrap().report, whole.report);
}

#[test]
fn a_target_with_its_failing_order_needs_no_rounds_to_speak_of() {
    let mut job = Job { slots: 1, ..Job::with_seed(1) };
    job.selection.targets = vec![id(5)];
    job.selection.order = (0..40).rev().map(id).collect();
    let report = run(&job, &suite().with(5, Rule::victim_of(&[31], &[])));
    assert_eq!((report.tests.len(), &report.tests[0].culprits), (1, &culprit(&[31])));
    assert!(report.cost.rounds == 0 && report.cost.runs < 32, "{:?}", report.cost);
}

#[test]
fn modes_can_be_left_out() {
    let model = suite().with(5, Rule::victim_of(&[31], &[])).with(9, Rule::flakes(0.5));
    for mode in [Mode::Original, Mode::Isolated] {
        let mut job = Job::with_seed(1);
        job.policy.modes = vec![mode];
        let report = run(&job, &model);
        assert_eq!(only(&report, 9, Verdict::Nod).order_effect, Some(OrderEffect::Untested));
        assert_eq!(report.tests[0].outcomes.of(mode), report.tests[0].outcomes.total());
    }
}

#[test]
fn isolation_that_costs_more_than_the_rounds_is_skipped_with_a_note() {
    let mut model = Model::healthy(2000, 100);
    model.durations.fill(Duration::from_micros(100));
    let report = run(&Job::with_seed(1), &model);
    assert_eq!((report.cost.runs, unhealthy(&report)), (71, vec![]));
    assert!(report.notes[0].contains("--modes original,shuffled,isolated"));
}

#[test]
fn rate_width_buys_a_narrow_interval() {
    let mut job = Job::with_seed(1);
    job.policy.rate_width = Some(0.1);
    let score = run(&job, &suite().with(9, Rule::flakes(0.5))).tests[9].score;
    assert!((0.095..=0.1).contains(&(score.upper - score.lower)), "{score:?}");
}

#[test]
fn without_rounds_the_time_left_is_estimated_from_the_first_run() {
    let mut job = Job::with_seed(1);
    job.policy.modes = vec![Mode::Isolated];
    let matrix = job.run(&suite()).unwrap().matrix;
    let selected = job.selection.apply(suite().suite().unwrap()).unwrap();
    let mut planner = Planner::new(selected, job.policy, job.seed);
    assert_eq!(planner.progress().seconds_left, None);
    planner.record(&matrix[0]).unwrap();
    let spent: f64 = matrix[1..].iter().map(|run| run.result.wall.as_secs_f64()).sum();
    let ratio = planner.progress().seconds_left.unwrap() / spent;
    assert!((0.8..1.25).contains(&ratio), "{ratio}");
}

#[test]
fn tests_that_pollute_each_other_are_said_to() {
    let model = suite().with(3, Rule::victim_of(&[25], &[])).with(25, Rule::victim_of(&[3], &[]));
    let report = run(&Job::with_seed(1), &model);
    for (test, other) in [(3, 25), (25, 3)] {
        let said = format!("It and {} pollute each other. Whichever comes second fails", id(other));
        assert!(report.tests[test].notes.iter().any(|note| note.starts_with(&said)), "{:?}", report.tests[test]);
    }
}

#[test]
fn the_stated_interval_holds_the_true_rate_of_every_kind_of_test() {
    const JOBS: u64 = 300;
    let half_the_time = Rule { rate: 0.5, ..Rule::victim_of(&[7], &[]) };
    // The true rates are those in the original order, in a shuffle and alone.
    for (rule, rates) in [
        (Rule::flakes(0.1), [0.1; 3]),
        (Rule::flakes(0.5), [0.5; 3]),
        (Rule::victim_of(&[7], &[]), [0.0, 0.5, 0.0]),
        (half_the_time, [0.0, 0.25, 0.0]),
        (Rule::brittle_without(&[1]), [0.0, 0.5, 1.0]),
    ] {
        let model = Model::healthy(12, 4).with(3, rule);
        let is_covered = |&seed: &u64| {
            let mut job = Job::with_seed(seed);
            // With one other target, most rounds could end before the test.
            (job.selection.targets, job.policy.no_leaks) = (vec!["*::t3".into(), "*::t9".into()], true);
            let TestReport { outcomes, score, .. } = run(&job, &model).tests.remove(0);
            let expected: f64 =
                Mode::SCORED.iter().zip(rates).map(|(&mode, rate)| rate * f64::from(outcomes.of(mode).total())).sum();
            (score.lower..=score.upper).contains(&(expected / f64::from(outcomes.total().total())))
        };
        let covered = (0..JOBS).filter(is_covered).count() as f64 / JOBS as f64;
        assert!(covered >= 0.93, "{covered} for {rates:?}");
    }
}
