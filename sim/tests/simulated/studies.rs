//! Small versions of the studies in `docs/benchmarks.md`, on generated suites.

use flakesift_sim::{datasets, job::Job, scenario::Scenario, study::Study};
use rand::RngExt;

fn study(jobs: usize, sizes: std::ops::RangeInclusive<usize>) -> Study {
    Study { job: Job::with_seed(1), jobs, sizes }
}

#[test]
fn od_tests_get_true_culprits_for_a_fortieth_of_the_reference_cost() {
    let marks = study(60, 200..=1000).run(|_, chance| Scenario::of_order_dependence(chance)).unwrap();
    assert!(marks.od_explained.of == 240 && marks.od_explained.value() >= 0.97, "{marks:?}");
    assert_eq!((marks.healthy_accused.count, marks.od_mislabelled.count), (0, 0));
    assert!(marks.times_fewer_executions() >= 40.0, "{marks:?}");
}

#[test]
fn flakes_are_not_called_od() {
    let marks = study(1000, 20..=20).run(|_, chance| Scenario::of_flakes(&[chance.random_range(0.05..0.95)], chance));
    let marks = marks.unwrap();
    assert!(marks.flakes_called_od.count <= 1 && marks.healthy_accused.count == 0, "{marks:?}");
}

#[test]
fn a_flake_at_the_rate_that_is_ruled_out_is_rarely_missed() {
    // 0.95^71 is 2.6%, and the bounds are three standard deviations from that.
    let marks = study(1000, 20..=20).run(|_, chance| Scenario::of_flakes(&[0.05], chance)).unwrap();
    assert!((0.011..0.041).contains(&marks.flakes_called_non_flaky.value()), "{marks:?}");
}

#[test]
fn a_hundred_victims_of_one_polluter_share_their_runs() {
    let with = |victims| study(6, 200..=2000).unprovoked().run(move |_, _| Scenario::of_one_polluter(victims)).unwrap();
    let (one, hundred) = (with(1), with(100));
    assert_eq!(hundred.od_explained.count, 600);
    // Each victim's own command is run once, and the rest is shared.
    assert!(hundred.runs - one.runs <= 6 * 140, "{hundred:?} against {one:?}");
}

#[test]
fn the_same_seed_gives_the_same_figures() {
    let runs = |seed| {
        let study = Study { job: Job::with_seed(seed), ..study(4, 50..=100) };
        study.run(|_, chance| Scenario::of_order_dependence(chance)).unwrap().executions
    };
    assert!(runs(1) == runs(1) && runs(1) != runs(2));
}

#[test]
fn a_file_of_od_tests_becomes_suites() {
    let file = "project,commit,module,test,culprit,cleaner,kind\n\
                p,1,.,a.Cart.total,a.Admin.currency,a.Admin.reset,victim\n\
                p,1,.,a.Cart.total,a.Admin.locale,,victim\n\
                q,2,.,b.Db.read,b.Db.write,,brittle\n";
    let scenarios = datasets::order_dependent_tests(file.as_bytes()).unwrap();
    assert_eq!(
        scenarios.iter().map(|scenario| &scenario.modules[..]).collect::<Vec<_>>(),
        [&[0, 1, 1, 1][..], &[0, 0]]
    );
    assert_eq!(study(2, 30..=30).run(|number, _| scenarios[number].clone()).unwrap().od_explained.count, 2);
    let mixed = format!("{file}q,2,.,b.Db.read,b.Db.drop,,victim\n");
    assert!(datasets::order_dependent_tests(mixed.as_bytes()).unwrap_err().to_string().starts_with("line 5"));
}

#[test]
fn a_file_of_outcomes_gives_failure_rates() {
    let rates = |rows: &str| datasets::failure_rates(format!("project,test,failures,passes\n{rows}").as_bytes());
    assert_eq!(rates("p,a,1,3\np,b,5,5\n").unwrap(), [0.25, 0.5]);
    assert!(rates("p,never,0,9\n").unwrap_err().to_string().starts_with("never is not flaky"));
}

#[test]
fn a_race_gets_its_partner_and_its_look_alikes_get_none() {
    let study = study(60, 30..=200);
    let races =
        study.run_at_once(|_, _| Scenario::default(), |model, chance| _ = model.plant_race(0.1, chance)).unwrap();
    assert!(races.races_explained.of >= 55 && races.races_explained.value() >= 0.9, "{races:?}");
    let load = study.run_at_once(|_, _| Scenario::of_load(0.6), |_, _| {}).unwrap();
    assert!(load.load_explained.value() >= 0.9, "{load:?}");
    let od = study.run_at_once(|_, chance| Scenario::of_order_dependence(chance), |_, _| {}).unwrap();
    assert!(od.od_explained.value() >= 0.97, "{od:?}");
    let flakes = study.run_at_once(|_, chance| Scenario::of_flakes(&[0.02, 0.3], chance), |_, _| {}).unwrap();
    for marks in [races, load, od, flakes] {
        assert_eq!((marks.wrong_partners.count, marks.healthy_accused.count), (0, 0), "{marks:?}");
    }
}

#[test]
fn a_healthy_concurrent_suite_costs_at_most_half_as_much_again() {
    let (study, nothing) = (study(4, 30..=200), |_, _: &mut _| Scenario::default());
    let (at_once, serial) = (study.run_at_once(nothing, |_, _| {}).unwrap(), study.run(nothing).unwrap());
    assert!(at_once.executions.value() <= 1.5 * serial.executions.value(), "{at_once:?} against {serial:?}");
}
