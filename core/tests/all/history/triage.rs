use flakesift_core::{
    history::{
        Entry, History, RunInfo, Source,
        recording::Judged,
        stability::Criteria,
        triage::{
            Case,
            Judgement::{self, *},
            Turn,
        },
    },
    outcome::Mode,
    report::{Kind, Verdict},
};

use super::{entry, history, run_info, swept};

const LATER: u64 = 1 << 40;

fn attempts(rank: u32, runs: &str) -> Vec<Entry> {
    runs.chars().map(|run| entry(run_info(rank, LATER), run)).collect()
}

fn judge(case: &Case) -> (Judgement, String) {
    let triage = case.judge().unwrap();
    (triage.judgement, triage.since.map(|since| since.commit.clone()).unwrap_or_default())
}

fn case<'a>(history: &'a History, attempts: &'a [Entry]) -> Case<'a> {
    Case {
        history,
        attempts,
        base: None,
        reruns: &[],
        is_new: false,
        turn_of: &|_| Turn::AfterOrNever,
        criteria: Criteria::default(),
    }
}

/// The report is of the commit after the history's last.
#[track_caller]
fn assert_judged(earlier: &str, report: &str, judgement: Judgement, since: &str) {
    let (history, attempts) = (history(earlier), attempts(earlier.split_whitespace().count() as u32, report));
    assert_eq!(judge(&case(&history, &attempts)), (judgement, since.to_owned()));
}

#[test]
fn a_failure_like_the_earlier_flakes_is_excused() {
    assert_judged(&swept(". 1.... 2...."), "3", KnownFlake, "c1");
    assert_judged(&swept(". 1.... b 2...."), "3", KnownFlake, "c1");
    assert_judged(". a. . . . .", "a", KnownFlake, "c1");
    assert_judged(". a . . a . . a . .", "a", KnownFlake, "c1");
    assert_judged(". . .", "a.", KnownFlake, "c3");
}

#[test]
fn a_number_that_never_varied_is_part_of_the_failure() {
    assert_judged(". 5 . 5 . 5 . .", "5", KnownFlake, "c1");
    assert_judged(". 5 . 5 . 5 . .", "4", Regression, "c8");
    assert_judged(". 5 . 5 . 5 . . 4", "4", Regression, "c8");
    assert_judged(". 5 . 6 . 5 . .", "4", KnownFlake, "c1");
    assert_judged(". 5. . 5. . .", "4", KnownFlake, "c1");
}

#[test]
fn a_retried_attempt_without_a_message_is_like_the_known_flake() {
    assert_judged(&swept("a. _. _. _."), "__a", KnownFlake, "c0");
    assert_judged(&swept("a."), "___.", KnownFlake, "c0");
}

#[test]
fn all_that_a_job_has_shown_counts() {
    let found = |judged: Judged| {
        let mut history = History { findings: vec![(run_info(0, 0).into(), judged)], ..history(".......") };
        let shuffled = |run| entry(RunInfo { mode: Mode::Shuffled, ..run_info(0, 9) }, run);
        history.entries.extend("..a".repeat(20).chars().map(shuffled));
        history
    };
    let of_order = |kind| {
        found(Judged { verdict: Verdict::Od, kind: Some(kind), culprit: vec!["other".into()], ..Judged::HEALTHY })
    };
    let judged =
        |history: &History, runs, turn| judge(&Case { turn_of: &|_| turn, ..case(history, &attempts(1, runs)) }).0;
    let (victim, brittle) = (of_order(Kind::Victim), of_order(Kind::Brittle));
    assert_eq!(judged(&found(Judged { verdict: Verdict::Nod, ..Judged::HEALTHY }), "a", Turn::Before), KnownFlake);
    assert_eq!(
        [("aaa", Turn::Before), ("b", Turn::Before), ("a", Turn::AfterOrNever)]
            .map(|(runs, turn)| judged(&victim, runs, turn)),
        [KnownFlake, Regression, Regression]
    );
    assert_eq!([Turn::AfterOrNever, Turn::Before].map(|turn| judged(&brittle, "a", turn)), [KnownFlake, Regression]);
}

#[test]
fn a_flaky_test_can_still_catch_a_regression() {
    assert_judged(&swept("a.... a...."), "b", Regression, "c2");
    assert_judged(&swept("a.... a...."), "aaaaaaaa", Regression, "c2");
    assert_judged(&swept("a.... a.... a"), "a", Regression, "c2");
    assert_judged(&swept("a.... a...."), "ba", Regression, "c2");
    // Its flake was fixed long ago.
    assert_judged(&swept("a.. a.. . . . ."), "a", Regression, "c6");
}

#[test]
fn a_failure_after_passes_is_a_regression_of_the_commit_where_it_began() {
    assert_judged(". . . . . .", "a", Regression, "c6");
    assert_judged(". . . . a a", "a", Regression, "c4");
    // It was once broken in the same way, which is no flake.
    assert_judged(&swept(". a ."), "a", Regression, "c3");
}

#[test]
fn too_little_history_is_unknown() {
    assert_judged("", "a", Unknown, "");
    assert_judged(".", "a", Unknown, "");
    assert_judged(". a . . .", "a", Unknown, "");
    assert_judged(&swept("_.... _...."), "a", Unknown, "");
}

#[test]
fn a_failure_that_only_shuffles_have_had_is_not_excused() {
    let mut history = history("........");
    history.entries.extend(".a.a".chars().map(|run| entry(RunInfo { mode: Mode::Shuffled, ..run_info(0, 9) }, run)));
    let attempts = attempts(1, "a");
    let triage = case(&history, &attempts).judge().unwrap();
    assert!(triage.judgement == Regression && triage.reason.ends_with("It has failed this way in other orders."));
}

#[test]
fn passes_at_the_same_commit_excuse_only_what_came_before_them() {
    let (history, report) = (history(&swept("a....")), attempts(0, "b"));
    assert_eq!(judge(&case(&history, &report)).0, Unknown);
    assert_eq!(judge(&Case { reruns: &[Source::Job(1)], ..case(&history, &report) }).0, KnownFlake);
}

#[test]
fn new_flakiness_is_a_regression() {
    let (history, report) = (history(&swept(". a... a...")), attempts(2, "a"));
    assert_eq!(judge(&case(&history, &report)), (KnownFlake, "c1".into()));
    assert_eq!(judge(&Case { base: Some(0), ..case(&history, &report) }).0, Regression);
    assert_eq!(judge(&Case { is_new: true, ..case(&History::default(), &attempts(0, "a.")) }).0, Regression);
}
