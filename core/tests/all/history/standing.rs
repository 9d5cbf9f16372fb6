use std::rc::Rc;

use flakesift_core::{
    history::{
        History, RunInfo, Source, gate,
        presence::{Absence, Later},
        ranking::{PAGE_ROWS, Query, Sort, rank},
        recording::Judged,
        stability::Criteria,
        standing::{Claim, Condition, Standing, Trend},
    },
    observed::{Matrix, Row},
    outcome::{Mode, Status},
    policy::Policy,
    report::{ExcuseCode, Kind, TestReport, Verdict},
};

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
fn flaky_is_told_from_broken_by_how_passes_and_failures_interleave() {
    for (commits, expected) in [
        (". . . . .".into(), Condition::Healthy),
        (". . a . . . . .".into(), Condition::Healthy),
        (". a . a a .".into(), Condition::Unstable),
        (". a . a a . . a . . . . .".into(), Condition::Flaky),
        (". a . b . c . . . . .".into(), Condition::Healthy),
        (". a . b . c . d . e . . . . .".into(), Condition::Flaky),
        (". . a a a a a".into(), Condition::Broken),
        (format!(". {}.", "a ".repeat(24)), Condition::Healthy),
        (swept(". a . a . a ."), Condition::Healthy),
        (format!("{}a a a a a", "a a . a . . ".repeat(9)), Condition::Flaky),
        (format!("{}a a a a a", "a . . . . . . . . . . . . . . . ".repeat(9)), Condition::Broken),
        (format!("{}.", "a".repeat(20)), Condition::Flaky),
    ] {
        assert_eq!(of(&history(&commits)).condition, expected, "{commits}");
    }
}

#[test]
fn one_commit_can_be_broken_and_mended_from_outside() {
    let run = |(report, run)| entry(RunInfo { source: Source::Import { recording: 1, report }, ..run_info(0, 0) }, run);
    let entries = (0..).zip(format!("{}......", "a".repeat(24)).chars()).map(run).collect();
    let standing = of(&History { entries, ..History::default() });
    assert_eq!(standing.reason, "It was broken for 24 runs, until c0, and has passed since.");
}

#[test]
fn a_test_stays_flaky_until_its_latest_passes_rule_out_its_former_rate() {
    let passes = |count: usize| ".".repeat(count);
    for (commits, expected) in [
        (format!(".a.a.a {}", passes(29)), Condition::Flaky),
        (format!(".a.a.a {}", passes(30)), Condition::Recovered),
        (format!(".a.a.a{}", passes(500)), Condition::Flaky),
        (format!("a{} {}", passes(70), passes(366)), Condition::Flaky),
        (format!("a{} {}", passes(70), passes(367)), Condition::Recovered),
        (format!(".a.a.a {} a {}", passes(500), passes(71)), Condition::Flaky),
    ] {
        assert_eq!(of(&history(&commits)).condition, expected, "{commits}");
    }
}

#[test]
fn only_its_old_order_or_shuffles_that_have_its_polluter_clear_a_victim() {
    let mut history = victim(&format!(". {}", ".".repeat(500)), "polluter");
    assert_eq!((of(&history).condition, of(&history).culprit), (Condition::Od, vec!["polluter".into()]));
    let rechecked = |history: &History, passes| {
        of(&History { rechecks: vec![(Rc::new(run_info(1, 0)), passes)], ..history.clone() }).condition
    };
    assert_eq!([29, 30].map(|passes| rechecked(&history, passes)), [Condition::Od, Condition::Recovered]);
    shuffled(&mut history, 1, &".".repeat(62));
    assert_eq!((of(&history).condition, of(&history).culprit), (Condition::Recovered, vec![]));
    assert_eq!(rechecked(&history, 0), Condition::Od);
}

#[test]
fn a_test_is_gone_once_whole_runs_lack_it_for_longer_than_usual() {
    let whole = Absence { usual: 100, present: 99, has_failure: false, is_listed: false };
    let (stopped, shard) = (Absence { present: 70, has_failure: true, ..whole }, Absence { present: 10, ..whole });
    let is_gone = |history: &History, absences: &[Absence]| {
        let later = Later { commits: absences.len() as u32, absences: absences.to_vec() };
        of(&History { later, ..history.clone() }).condition == Condition::Gone
    };
    let (flaky, mut nightly) = (history(".a ."), history(".a . . . ."));
    nightly.entries.retain(|entry| entry.run_info.rank % 4 == 0);
    assert!(is_gone(&flaky, &[whole; 2]) && is_gone(&flaky, &[Absence { is_listed: true, ..whole }]));
    assert!(![&[whole][..], &[stopped; 5], &[shard; 5]].iter().any(|absences| is_gone(&flaky, absences)));
    assert!(!is_gone(&nightly, &[whole; 5]));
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
fn a_quarantined_test_without_a_flake_on_record_needs_passes_since_then() {
    let claimed = |passes: usize, claim| of(&History { claim: Some(claim), ..history(&".".repeat(passes)) }).condition;
    let claim = Claim { unix_millis: 0, depends_on_order: false, min_rate: None };
    assert_eq!([70, 71].map(|passes| claimed(passes, claim)), [Condition::Flaky, Condition::Recovered]);
    for other in [
        Claim { unix_millis: 1, ..claim },
        Claim { min_rate: Some(0.0), ..claim },
        Claim { depends_on_order: true, ..claim },
    ] {
        assert_eq!(claimed(71, other), Condition::Flaky);
    }
}
