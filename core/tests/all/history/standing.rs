use std::rc::Rc;

use flakesift_core::{
    history::{
        History, RunInfo, gate,
        quarantine::{Entry, Health},
        ranking::{PAGE_ROWS, Query, Sort, rank},
        recording::Judged,
        stability::Criteria,
        standing::{Condition, Standing, Trend},
    },
    observed::{Matrix, Row},
    outcome::{Mode, Status},
    policy::Policy,
    report::{ExcuseCode, Kind, TestReport, Verdict},
};
use jiff::civil::date;

use super::{entry, history, run_info, swept};

fn of(history: &History) -> Standing {
    Standing::of(history, Criteria::default())
}

fn shuffled(history: &mut History, rank: u32, runs: &str) {
    let run_info = || RunInfo { mode: Mode::Shuffled, ..run_info(rank, u64::MAX) };
    history.entries.extend(runs.chars().map(|run| entry(run_info(), run)));
    history.entries.sort_by_key(|entry| entry.run_info.rank);
}

/// A job found it at the first commit, where it failed half its shuffled runs.
fn victim(commits: &str, polluter: &str) -> History {
    let judged =
        Judged { verdict: Verdict::Od, kind: Some(Kind::Victim), culprit: vec![polluter.into()], ..Judged::HEALTHY };
    let mut history = History { findings: vec![(Rc::new(run_info(0, 0)), judged)], ..history(commits) };
    shuffled(&mut history, 0, &".a".repeat(30));
    history
}

/// It failed so many of so many runs in the original order.
fn reported(failed: usize, runs: usize) -> TestReport {
    let mut matrix = Matrix::default();
    for run in 0..runs {
        let status = if run < failed { Status::Failed } else { Status::Passed };
        matrix
            .add(&Row {
                test: "test",
                run: &run.to_string(),
                mode: Mode::Original,
                status,
                position: None,
                message: "",
            })
            .unwrap();
    }
    matrix.classify(&Policy::default()).tests.remove(0)
}

#[test]
fn a_breakage_that_is_over_does_not_hide_an_earlier_finding() {
    let mut history = victim(". aaa . . . . .", "polluter");
    history.findings.push((Rc::new(run_info(1, 1)), Judged { verdict: Verdict::Broken, ..Judged::HEALTHY }));
    assert_eq!(of(&history).condition, Condition::Od);
}

#[test]
fn a_test_stays_flaky_until_its_passes_rule_out_its_former_rate() {
    let passes = |count: usize| ".".repeat(count);
    for (commits, expected) in [
        (". . . . .".into(), Condition::Healthy),
        (". . a . . . . .".into(), Condition::Healthy),
        (". a . a a .".into(), Condition::Unstable),
        (". . a a a a a".into(), Condition::Broken),
        (format!(".a.a.a {}", passes(70)), Condition::Flaky),
        (format!(".a.a.a {}", passes(71)), Condition::Recovered),
        (format!("a{} {}", passes(70), passes(71)), Condition::Flaky),
        (format!("a{} {}", passes(70), passes(364)), Condition::Recovered),
        (format!(".a.a.a {} .a", passes(71)), Condition::Flaky),
    ] {
        assert_eq!(of(&history(&commits)).condition, expected, "{commits}");
    }
}

#[test]
fn only_other_orders_clear_a_victim() {
    let mut history = victim(&format!(". {}", ".".repeat(500)), "polluter");
    assert_eq!((of(&history).condition, of(&history).culprit), (Condition::Od, vec!["polluter".into()]));
    shuffled(&mut history, 1, &".".repeat(71));
    assert_eq!((of(&history).condition, of(&history).culprit), (Condition::Recovered, vec![]));
}

#[test]
fn harm_needs_evidence_and_counts_ordinary_runs_most() {
    let harms = [history(&".a".repeat(30)), history(".a"), victim(".", "polluter"), history("a a a a a")]
        .map(|own| of(&own).harm);
    assert!(harms.is_sorted_by(|a, b| a > b) && (37.0..38.5).contains(&harms[0]) && harms[3] == 0.0, "{harms:?}");
}

#[test]
fn a_trend_needs_a_difference_that_chance_would_hardly_give() {
    let trends =
        [".a", ".........a .a", ".a .........a", "..a ...a"].map(|patterns| of(&history(&swept(patterns))).trend);
    assert_eq!(trends, [None, Some(Trend::Rising), Some(Trend::Falling), Some(Trend::Steady)]);
}

#[test]
fn victims_of_one_polluter_rank_by_what_one_fix_would_end() {
    let named = |id: &str, history: &History| Standing { id: id.into(), ..of(history) };
    let mut tests = vec![named("lone", &history(".a")), named("other", &victim(".", "q"))];
    tests.extend((0..PAGE_ROWS).map(|number| named(&format!("v{number:02}"), &victim(".", "Polluter"))));
    let ids = |query| -> Vec<String> {
        rank(&tests, query)
            .groups
            .iter()
            .map(|group| format!("{}/{}", group.tests[0].standing.id, group.total))
            .collect()
    };
    assert_eq!(ids(Query::default()), ["v00/50"]);
    assert_eq!(ids(Query { page: 2, ..Query::default() }), ["lone/1", "other/1"]);
    assert_eq!(ids(Query { search: "POLL 7", sort: Sort::Name, reversed: true, ..Query::default() }), ["v47/5"]);
    assert_eq!(ids(Query { condition: Some(Condition::Flaky), ..Query::default() }), ["lone/1"]);
}

#[test]
fn a_change_answers_for_a_finding_unless_it_is_known_or_shown_to_be_unrelated() {
    let od =
        |polluter: &str| TestReport { verdict: Verdict::Od, culprits: vec![vec![polluter.into()]], ..reported(9, 71) };
    let (nod, broken) = (reported(9, 71), TestReport { verdict: Verdict::Broken, ..reported(71, 71) });
    let open = TestReport { verdict: Verdict::Undecided, ..nod.clone() };
    let [was_flaky, was_victim, was_broken] =
        [history(".a"), victim(".", "old"), history("a a a a a")].map(|own| of(&own));
    let (known, unrelated) = (Some(ExcuseCode::Known), Some(ExcuseCode::Unrelated));
    for (row, (test, changed, before, expected)) in [
        (&nod, "test", None, None),
        (&nod, "test", Some(&was_flaky), known),
        (&nod, "test", Some(&was_victim), None),
        (&nod, "new", None, unrelated),
        (&open, "new", None, None),
        (&broken, "test", Some(&was_flaky), None),
        (&broken, "test", Some(&was_broken), known),
        (&od("new"), "new", None, None),
        (&od("new"), "new", Some(&was_victim), None),
        (&od("new"), "new", Some(&was_flaky), None),
        (&od("old"), "old", Some(&was_victim), known),
        (&od("old"), "new", None, unrelated),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(gate::excuse(test, |id| id == changed, before).map(|excuse| excuse.code), expected, "row {row}");
    }
}

#[test]
fn a_quarantine_holds_through_its_last_day_and_ends_early_only_on_evidence() {
    let (added, expires) = (date(2030, 1, 1), date(2030, 1, 31));
    let entry = |found: &TestReport| Entry::new("test", String::new(), added, expires, Some(found));
    let (common, rare) = (entry(&reported(30, 71)), entry(&reported(1, 71)));
    assert!(common.holds(expires) && !common.holds(date(2030, 2, 1)));
    assert_eq!((common.confidence_needed(), rare.confidence_needed()), (0.95, 0.99));
    assert_eq!(common.health(&reported(0, 71), added), Health::Shown);
    assert_eq!(common.health(&reported(0, 71), date(2029, 12, 31)), Health::Outdated);
    assert_eq!(common.health(&reported(1, 999), added), Health::StillFails);
    assert_eq!([363, 364].map(|runs| rare.health(&reported(0, runs), added)), [Health::NeedsMorePasses, Health::Shown]);
    assert_eq!(Entry { verdict: Some(Verdict::Od), ..common }.health(&reported(0, 999), added), Health::NeedsShuffles);
}
