//! Provoking, causes, leaks and cleaners, against model suites.

use std::time::Duration;

use flakesift_core::{
    outcome::Status,
    policy::Policy,
    provocation::Provocation,
    report::{Cause, Report, TestReport, Verdict},
    run::{Parallelism, Purpose},
    suite::{Abilities, TestIx},
};
use flakesift_sim::{
    job::{Ended, Job},
    model::{Model, Randomness, Rule, When},
};

const SEEDS: std::ops::Range<u64> = 0..20;

fn suite() -> Model {
    let provocations = Provocation::ALL.into_iter().collect();
    let abilities = Abilities { provocations, inspects_files: true, inspects_memory: true, ..Abilities::default() };
    Model { abilities, ..Model::healthy(40, 10) }
}

fn provoking(seed: u64) -> Job {
    let mut job = Job::with_seed(seed);
    (job.policy.provoke, job.policy.twice) = (true, true);
    job
}

fn run(job: &Job, model: &Model) -> Ended {
    job.run(model).expect("the job is valid")
}

fn provoked(model: &Model) -> impl Iterator<Item = Report> {
    SEEDS.map(|seed| run(&provoking(seed), model).report)
}

fn unprovoked(model: &Model) -> impl Iterator<Item = Report> {
    let policy = Policy { no_provoke: true, ..Policy::default() };
    SEEDS.map(move |seed| run(&Job { policy: policy.clone(), ..Job::with_seed(seed) }, model).report)
}

fn by_default(model: &Model) -> impl Iterator<Item = Report> {
    SEEDS.map(|seed| run(&Job::with_seed(seed), model).report)
}

fn under(provocation: Provocation, rate: f64) -> Rule {
    Rule { rate, ..Rule::fails(When::Provoked(provocation)) }
}

fn causes(report: &Report) -> Vec<(usize, Cause)> {
    report.tests.iter().enumerate().filter_map(|(at, test)| Some((at, test.cause?))).collect()
}

fn leaked(test: &TestReport) -> Option<Vec<&str>> {
    let leak = test.leak.as_ref().filter(|leak| leak.confirmed)?;
    Some(leak.changes.iter().map(|change| &*change.name).collect())
}

#[test]
fn provoked_failures_name_a_cause_and_enter_no_score() {
    let rules = [
        (Provocation::LeapDay, 1.0, Cause::Clock),
        (Provocation::ZoneWest, 1.0, Cause::Timezone),
        (Provocation::Ascii, 1.0, Cause::Locale),
        (Provocation::Offline, 1.0, Cause::Network),
        (Provocation::Paused, 0.7, Cause::Timing),
        (Provocation::Twice, 1.0, Cause::Nio),
    ];
    let model = (0..).zip(rules).fold(suite(), |model, (at, (one, rate, _))| model.with(at, under(one, rate)));
    for report in provoked(&model) {
        assert_eq!(causes(&report), rules.map(|(.., cause)| cause).into_iter().enumerate().collect::<Vec<_>>());
        for test in &report.tests[..rules.len()] {
            let is_nio = test.cause == Some(Cause::Nio);
            assert_eq!(
                (test.verdict, test.flaky, test.sensitive, test.nio),
                (Verdict::NonFlaky, false, !is_nio, is_nio)
            );
            assert_eq!((test.outcomes.total().passed, test.outcomes.total().failed), (71, 0));
            assert!(test.conditions[0].with.failed > 5 && test.conditions[0].without.failed == 0);
            let reproduce = test.reproduce.as_ref().unwrap();
            assert_eq!(reproduce.command.ends_with("--repeat 16"), reproduce.failures < reproduce.attempts);
            assert!(test.advice.is_some());
        }
    }
    assert!(unprovoked(&model).all(|report| causes(&report).is_empty() && report.cost.provoked_runs == 0));
}

#[test]
fn a_budget_goes_to_the_verdicts_first_unless_it_cannot_reach_them() {
    let healthy = Model { abilities: suite().abilities, ..Model::healthy(400, 10) };
    let model = healthy.clone().with(3, under(Provocation::Twice, 1.0));
    for (seed, plain) in (0..3).zip(unprovoked(&healthy)) {
        let within = |share: f64| {
            let mut job = Job::with_seed(seed);
            job.policy.limits.budget = Some(Duration::from_secs_f64(share * plain.cost.wall_seconds));
            run(&job, &model).report
        };
        assert!(within(1.05).tests.iter().all(|test| test.verdict == Verdict::NonFlaky));
        assert_eq!(causes(&within(0.5)), [(3, Cause::Nio)]);
    }
}

#[test]
fn a_race_that_needs_an_idle_core_is_found_by_one_solo_run() {
    let model = suite().with(3, Rule::fails(When::ProvokedInQuiet(Provocation::Switching)));
    for Ended { report, matrix, .. } in SEEDS.map(|seed| run(&provoking(seed), &model)) {
        assert_eq!(causes(&report), [(3, Cause::Timing)]);
        let screenings = matrix.iter().filter(|run| matches!(run.spec.purpose, Purpose::Screening { .. }));
        assert_eq!(screenings.filter(|run| run.spec.parallelism == Parallelism::Solo).count(), 1);
    }
}

#[test]
fn a_test_that_any_shift_of_the_clock_breaks_is_not_sensitive_to_a_date() {
    for report in provoked(&suite().with(3, Rule::fails(When::Shifted))) {
        assert_eq!(causes(&report), []);
        assert!(report.tests[3].notes[0].contains("No comparison showed"));
    }
}

#[test]
fn a_flake_that_no_condition_affects_gets_no_cause() {
    for rate in [0.01, 0.1, 0.4, 0.8] {
        let model = (0..10).fold(suite(), |model, test| model.with(4 * test, Rule::flakes(rate)));
        for report in provoked(&model) {
            assert!(report.tests.iter().all(|test| test.conditions.is_empty()), "{rate}, seed {:?}", report.seed);
        }
    }
}

#[test]
fn what_had_no_effect_is_ruled_out_and_what_was_not_varied_is_not() {
    let model = suite().with(3, Rule::flakes(0.1));
    let count = |reports: &mut dyn Iterator<Item = Report>, cause| {
        reports.filter(|report| report.tests[3].ruled_out.contains(&cause)).count()
    };
    for cause in [Cause::HashSeed, Cause::RandomSeed, Cause::Timing, Cause::Clock, Cause::Timezone, Cause::Locale] {
        assert!(count(&mut provoked(&model), cause) >= 14, "{cause:?}");
    }
    assert!(count(&mut unprovoked(&model), Cause::HashSeed) >= 18);
    assert_eq!(count(&mut unprovoked(&model), Cause::Timing), 0);
}

#[test]
fn a_condition_is_a_flakes_cause_only_if_it_gives_the_same_failure() {
    let other = Rule { error: "OtherError", ..under(Provocation::ZoneEast, 1.0) };
    let model = suite().with(3, under(Provocation::Starved, 0.9)).with(3, Rule::flakes(0.1));
    for report in provoked(&model.with(4, other).with(4, Rule::flakes(0.1))) {
        let [explained, unexplained] = [&report.tests[3], &report.tests[4]];
        assert_eq!(
            (explained.verdict, explained.cause, explained.sensitive),
            (Verdict::Nod, Some(Cause::Timing), false)
        );
        assert_eq!((unexplained.verdict, unexplained.cause), (Verdict::Nod, None));
        assert_eq!(unexplained.conditions[0].cause, Cause::Timezone);
    }
}

#[test]
fn a_rare_seed_is_found_by_forks_and_then_always_fails() {
    let mut model = suite().with(3, Rule { randomness: Randomness::GeneratorSeed, ..Rule::flakes(0.005) });
    (model.abilities.overlay, model.abilities.forks, model.startup.0) = (true, true, Duration::from_secs(5));
    let found = |report: &Report| report.tests[3].cause == Some(Cause::RandomSeed);
    let with: Vec<Report> = provoked(&model).filter(found).collect();
    assert!(with.len() >= 2 * unprovoked(&model).filter(found).count().max(6), "{}", with.len());
    for reproduce in with.iter().map(|report| report.tests[3].reproduce.as_ref().unwrap()) {
        assert_eq!(reproduce.failures, reproduce.attempts);
    }
}

#[test]
fn a_seed_is_named_whichever_condition_it_first_fails_under() {
    let model = suite().with(3, Rule { randomness: Randomness::GeneratorSeed, ..Rule::flakes(0.005) });
    let failed = SEEDS.map(|seed| run(&provoking(seed), &model)).filter(|ended| {
        ended
            .matrix
            .iter()
            .any(|run| !run.result.non_passes.is_empty() && run.spec.provocation() != Some(Provocation::Twice))
    });
    let named: Vec<_> = failed.map(|ended| causes(&ended.report)).collect();
    assert!(named.len() >= 6 && named.iter().all(|causes| causes == &[(3, Cause::RandomSeed)]), "{named:?}");
}

#[test]
fn a_seed_is_found_where_ordinary_runs_have_none() {
    let mut model = suite().with(3, Rule { randomness: Randomness::GeneratorSeed, ..Rule::flakes(0.3) });
    model.abilities.unseeded = true;
    assert!(unprovoked(&model).filter(|report| causes(report) == [(3, Cause::RandomSeed)]).count() >= 18);
}

#[test]
fn a_condition_that_pays_gets_more_runs() {
    let model = (0..8).fold(suite(), |model, test| model.with(test, under(Provocation::Paused, 0.6)));
    let screenings = |provocation| -> usize {
        let matrices = SEEDS.flat_map(|seed| run(&provoking(seed), &model).matrix);
        let screenings = matrices.filter(|run| matches!(run.spec.purpose, Purpose::Screening { .. }));
        screenings.filter(|run| run.spec.provocation() == Some(provocation)).count()
    };
    assert!(screenings(Provocation::Paused) > 2 * screenings(Provocation::Starved));
    assert_eq!(screenings(Provocation::LeapDay), SEEDS.count());
}

#[test]
fn a_provoked_crash_hides_no_later_test() {
    let crash = Rule { status: Status::Crashed, ..under(Provocation::LeapDay, 1.0) };
    for report in provoked(&suite().with(3, crash).with(30, under(Provocation::LeapDay, 1.0))) {
        assert_eq!(causes(&report), [(3, Cause::Clock), (30, Cause::Clock)]);
    }
}

#[test]
fn a_leak_is_narrowed_to_the_state_that_matters() {
    let mut model = suite().with(5, Rule::fails(When::Changed("d")));
    model = model.with(6, Rule::fails(When::Changed("b"))).with(6, Rule::fails(When::Changed("f")));
    // Restoring everything breaks this one in another way.
    model = model.with(7, Rule { error: "OtherError", ..Rule::fails(When::Restored("a")) });
    model = model.with(7, Rule::fails(When::Changed("g")));
    // And this one in the same way.
    model = model.with(8, Rule::fails(When::Restored("a"))).with(8, Rule::fails(When::Changed("c")));
    model.changes.insert(TestIx(31), vec!["a", "b", "c", "d", "e", "f", "g"]);
    for report in unprovoked(&model) {
        assert_eq!(leaked(&report.tests[8]), Some(vec!["c"]));
        assert_eq!([5, 6, 7].map(|at| leaked(&report.tests[at]).unwrap()), [vec!["d"], vec!["b", "f"], vec!["g"]]);
        assert!(report.tests[5].advice.as_ref().unwrap().starts_with("Restore d "));
    }
}

#[test]
fn a_leak_is_sought_whichever_run_ends_the_job() {
    let mut model = suite().with(5, Rule::fails(When::Changed("a")));
    model.changes.insert(TestIx(31), vec!["a"]);
    for (slots, confidence) in [(1, 0.6), (1, 0.95), (2, 0.8), (64, 0.95)] {
        let mut job = Job { slots, ..Job::with_seed(1) };
        job.policy.confidence = confidence;
        assert_eq!(leaked(&run(&job, &model).report.tests[5]), Some(vec!["a"]), "{slots} slots at {confidence}");
    }
}

#[test]
fn changes_that_do_not_matter_are_never_confirmed() {
    let mut model = suite().with(5, Rule::victim_of(&[31], &[]));
    model = model.with(6, Rule { rate: 0.6, ..Rule::victim_of(&[31], &[]) });
    model.changes.insert(TestIx(31), vec!["a", "b"]);
    for report in unprovoked(&model) {
        assert_eq!([5, 6].map(|at| leaked(&report.tests[at])), [None, None], "seed {:?}", report.seed);
        assert_eq!(report.tests[5].leak.as_ref().unwrap().changes.len(), 2);
    }
}

#[test]
fn cleaners_are_found_and_nothing_else_is_called_one() {
    for report in unprovoked(&suite().with(5, Rule::victim_of(&[31], &[12, 20]))) {
        let cleaners = &report.tests[5].cleaners;
        assert!(!cleaners.is_empty() && cleaners.iter().all(|id| id == "m1::t12" || id == "m2::t20"), "{cleaners:?}");
    }
    assert!(
        unprovoked(&suite().with(5, Rule::victim_of(&[31], &[]))).all(|report| report.tests[5].cleaners.is_empty())
    );
}

#[test]
fn a_job_that_was_killed_finds_the_same_causes() {
    let mut model = suite().with(3, under(Provocation::LeapDay, 1.0)).with(5, Rule::fails(When::Changed("b")));
    model.changes.insert(TestIx(31), vec!["a", "b"]);
    let runs = run(&provoking(1), &model).matrix.len();
    for killed_after in (1..runs).step_by(11) {
        let killed = run(&Job { killed_after: Some(killed_after), ..provoking(1) }, &model);
        let report = provoking(1).resume(&model, killed.matrix).unwrap().report;
        assert_eq!((causes(&report), leaked(&report.tests[5])), (vec![(3, Cause::Clock)], Some(vec!["b"])));
    }
}

#[test]
fn a_default_job_provokes_for_at_most_a_quarter_of_its_time() {
    let model = Model { durations: vec![Duration::from_secs(1); 40], ..suite() };
    let Ended { matrix, .. } = run(&Job::with_seed(1), &model);
    let (provoked, rest): (Vec<_>, Vec<_>) = matrix.iter().partition(|run| run.spec.provocation().is_some());
    let [provoked, rest] = [provoked, rest].map(|runs| runs.iter().map(|run| run.result.wall).sum::<Duration>());
    assert!(provoked * 4 <= rest && provoked * 6 > rest, "{provoked:?} against {rest:?}");
}

#[test]
fn a_default_job_gives_the_least_delay_and_leaves_out_a_long_one() {
    let delays = [(3, 0, 15), (4, 2, 60), (5, 0, 250)];
    // A quarter of this job has room for each place's delay, beside the other conditions.
    let slow = Model { durations: vec![Duration::from_millis(200); 40], ..suite() };
    let model = delays
        .into_iter()
        .fold(slow, |model, (test, number, millis)| model.with(test, Rule::fails(When::Late(number, millis))));
    let least =
        |report: Report| [3, 4, 5].map(|test| report.tests[test].conditions.first().and_then(|own| own.delay_millis));
    for least in by_default(&model).map(least) {
        assert_eq!(least, [Some(20), Some(90), None]);
    }
    let mut named = provoking(1);
    named.selection.targets = vec!["m0::t5".into()];
    assert_eq!(run(&named, &model).report.tests[0].conditions[0].delay_millis, Some(300));
}

#[test]
fn a_default_job_finds_a_flakes_cause_and_gives_none_to_chance() {
    let model = suite().with(3, Rule::fails(When::Late(1, 10))).with(3, Rule::flakes(0.15)).with(9, Rule::flakes(0.3));
    assert!(by_default(&model).all(|report| causes(&report) == [(3, Cause::Timing)]));
}

#[test]
fn a_test_that_fails_only_directly_after_a_failed_victim_is_found() {
    let cleaners: Vec<u32> = (0..200).filter(|test| ![20, 150, 153].contains(test)).collect();
    let mut model = Model::healthy(200, 10).with(150, Rule::victim_of(&[20], &[]));
    model = model.with(153, Rule::victim_of(&[20, 150], &cleaners));
    (model.abilities.overlay, model.abilities.forks) = (true, true);
    assert!(by_default(&model).all(|report| report.tests[153].culprits == [["m2::t20", "m15::t150"]]));
}
