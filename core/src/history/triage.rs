//! Whether a failure is a known flake or a regression.
//!
//! Two stories are weighed: the test fails this way at the rate that it had before, or a commit has changed that.

use statrs::function::beta::ln_beta;

use super::{AtCommit, Entry, Fault, History, Level, RunInfo, Source, by_commit, changes, ln_sum, timeline::Revision};
use crate::{
    outcome::{Side, Tally},
    report::{counted, percent},
};

/// The prior chance that a commit changes how a test fails, and the share of such changes that leave it flaky.
const CHANGE: f64 = 0.02;
const TO_FLAKY: f64 = 0.2;
/// The share of a flaky test's regressions that look like its flake.
const SAME_SIGNATURE: f64 = 0.1;
/// The prior chance that a test has a given flake, and the Beta prior on its rate.
const HAS_FLAKE: f64 = 0.1;
const RATE_PRIOR: (f64, f64) = (0.5, 3.0);
/// Either story needs this probability.
const LIKELY: f64 = 0.8;
/// Beyond this probability, more runs are not worth making.
const SETTLED: f64 = 0.99;
/// This many failures without a pass at their commits were a breakage, and say nothing of a flake.
const BREAKAGE: u32 = 4;
/// With one run at each commit, a failure between passes may have been a breakage and its fix. This many were not.
const EPISODES: usize = 3;
const FAILURES_OF_A_NEW_FLAKE: u32 = 3;
const RUNS_FOR_A_NEW_FLAKE: u32 = 30;
const MOST_COMMITS: usize = 1000;
const MOST_SIGNATURES: usize = 10;

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    Regression,
    Unknown,
    KnownFlake,
}

pub struct Case<'a> {
    /// Without the report that is being judged.
    pub history: &'a History,
    /// The test's attempts in that report. At least one has failed.
    pub attempts: &'a [Entry],
    /// The rank of the commit to compare with. By default, that is all before the report's.
    pub base: Option<u32>,
    /// Jobs that were run because of the report.
    pub reruns: &'a [Source],
    /// The base does not have the test.
    pub is_new: bool,
}

#[derive(Clone, Debug)]
pub struct Triage<'a> {
    pub judgement: Judgement,
    /// That the failure is a flake, and no regression.
    pub flake_probability: f64,
    pub reason: String,
    /// Where the regression or the flake was first seen.
    pub since: Option<&'a Revision>,
    pub fault: &'a Fault,
    /// At the report's commit, and before it. Earlier failures count only if they were like this one.
    pub head: Tally,
    pub before: Tally,
    /// More runs would hardly change the judgement.
    pub is_settled: bool,
}

/// A commit, with its ordinary runs as failures like the one in question and all others.
#[derive(Clone, Copy)]
struct CommitRuns<'a> {
    commit: AtCommit<'a>,
    alike: Tally,
    has_passed: bool,
}

impl CommitRuns<'_> {
    fn always_fails_alike(&self) -> bool {
        !self.has_passed && self.alike.failed > 0
    }
}

impl<'a> Case<'a> {
    /// Of the ways in which its attempts failed, the one that is hardest to excuse. Nothing if none has failed.
    pub fn judge(&self) -> Option<Triage<'a>> {
        let ways = by_commit(self.attempts).next()?.results(Level::Signature).into_iter().take(MOST_SIGNATURES);
        let judged = ways.filter_map(|(entry, _)| self.judge_failure(entry.fault.as_ref()?, &entry.run_info));
        judged.min_by_key(|triage| triage.judgement)
    }

    fn judge_failure(&self, fault: &'a Fault, report: &'a RunInfo) -> Option<Triage<'a>> {
        let is_alike = |entry: &Entry| entry.fault.as_ref().is_some_and(|other| other.signature() == fault.signature());
        let see = |commit: AtCommit<'a>| {
            let alike = commit.ordinary().map(|entry| if is_alike(entry) { Side::Fail } else { Side::Pass }).collect();
            CommitRuns { commit, alike, has_passed: commit.tally().passed > 0 }
        };
        let commits = self.history.tested_commits();
        let last_earlier = self.base.unwrap_or(u32::MAX);
        let earlier = commits.iter().filter(|commit| commit.rank() < report.rank && commit.rank() <= last_earlier);
        let mut earlier: Vec<CommitRuns> = earlier.rev().take(MOST_COMMITS).copied().map(see).collect();
        earlier.reverse();
        let others = commits.iter().find(|commit| commit.rank() == report.rank).copied().map(see);
        let own = by_commit(self.attempts).map(see).next()?;
        let head = own.commit.tally() + others.map(|others| others.commit.tally()).unwrap_or_default();

        // A streak of failures that leads up to this one began with an earlier commit.
        let streak = earlier.iter().rev().take_while(|seen| head.passed == 0 && seen.always_fails_alike()).count();
        let streak = earlier.split_off(earlier.len() - streak);
        let failing = head + streak.iter().map(|seen| seen.commit.tally()).sum();
        let past = EarlierFailures::of(&earlier);
        // A known flake's failures do not count against a test that has passed here.
        let alike_here = own.alike + others.map(|others| others.alike).unwrap_or_default();
        let compared = if head.passed > 0 { alike_here } else { failing };

        let passed_later = |entry: &Entry| {
            entry.fault.is_none()
                && (entry.run_info.unix_millis >= report.unix_millis || self.reruns.contains(&entry.run_info.source))
        };
        let has_recovered = own.has_passed || others.is_some_and(|others| others.commit.ordinary().any(passed_later));
        let is_flaky_here = has_recovered || others.is_some_and(|others| others.alike.failed > 0 && head.passed > 0);
        let mut flake_probability = flake_probability(past.tally, compared, past.is_flaky);
        // A test that has passed here is flaky. That takes earlier runs and a few failures to be shown new.
        if is_flaky_here && (compared.failed < FAILURES_OF_A_NEW_FLAKE || past.tally.total() == 0) {
            flake_probability = 1.0;
        }
        if self.is_new {
            flake_probability = 0.0;
        }
        let judgement = match flake_probability {
            _ if self.is_new => Judgement::Regression,
            LIKELY.. if past.is_flaky || is_flaky_here => Judgement::KnownFlake,
            chance
                if 1.0 - chance >= LIKELY
                    && (head.passed == 0 || is_flaky_here)
                    && !past.has_blanks(fault, failing) =>
            {
                Judgement::Regression
            }
            _ => Judgement::Unknown,
        };
        let first_failing = streak.first().map_or(&*report.revision, |seen| seen.commit.revision());
        let since = match judgement {
            Judgement::KnownFlake => Some(past.since.unwrap_or(&report.revision)),
            Judgement::Regression => Some(first_failing),
            Judgement::Unknown => None,
        };
        let shuffled = self.history.entries.iter().filter(|entry| entry.ordinary_side().is_none()).any(is_alike);
        let facts = Facts {
            past: &past,
            head,
            failing,
            first_failing,
            is_flaky_here,
            shuffled,
            is_inherited: !streak.is_empty(),
            is_new: self.is_new,
        };
        let is_sure = flake_probability.max(1.0 - flake_probability) >= SETTLED;
        let is_settled = match judgement {
            Judgement::KnownFlake => {
                head.passed > 0
                    && (past.is_flaky
                        || (compared.failed < FAILURES_OF_A_NEW_FLAKE && head.total() >= RUNS_FOR_A_NEW_FLAKE))
            }
            _ => is_sure && judgement == Judgement::Regression && head.total() > 1,
        };
        let (reason, before) = (facts.reason(judgement), past.tally);
        Some(Triage { judgement, flake_probability, reason, since, fault, head, before, is_settled })
    }
}

/// What the commits before show of one way to fail, since it last changed.
#[derive(Default)]
struct EarlierFailures<'a> {
    tally: Tally,
    /// It is shown to come and go by itself.
    is_flaky: bool,
    since: Option<&'a Revision>,
    /// At commits at which the test also passed: failures of another kind, and those that say nothing.
    other_flakes: u32,
    blank_flakes: u32,
}

impl<'a> EarlierFailures<'a> {
    fn of(earlier: &[CommitRuns<'a>]) -> Self {
        let is_breakage = |series: &&[CommitRuns]| {
            !series[0].has_passed && series.iter().map(|seen| seen.commit.tally().failed).sum::<u32>() >= BREAKAGE
        };
        let series = earlier.chunk_by(|a, b| a.has_passed == b.has_passed);
        let kept: Vec<CommitRuns> = series.filter(|series| !is_breakage(series)).flatten().copied().collect();
        let table: Vec<_> = kept.iter().map(|seen| vec![seen.alike.passed, seen.alike.failed]).collect();
        let Some(latest) = changes::stretches(&table, 1).pop() else { return Self::default() };
        let recent = &kept[latest.commits];

        let episodes = recent.chunk_by(|a, b| a.always_fails_alike() == b.always_fails_alike());
        let episodes = episodes.filter(|series| series[0].always_fails_alike()).count();
        let unlike = recent.iter().filter(|seen| seen.has_passed).flat_map(|seen| seen.commit.ordinary());
        let (blanks, failures) = unlike
            .filter_map(|entry| entry.fault.as_ref())
            .fold((0, 0), |(blanks, all), fault| (blanks + u32::from(fault.is_blank()), all + 1));
        let alike: u32 = recent.iter().filter(|seen| seen.has_passed).map(|seen| seen.alike.failed).sum();
        Self {
            tally: latest.tally,
            is_flaky: alike > 0 || episodes >= EPISODES,
            since: recent.iter().find(|seen| seen.alike.failed > 0).map(|seen| seen.commit.revision()),
            other_flakes: failures - alike,
            blank_flakes: blanks,
        }
    }

    /// Whether flakes that left no message may well have been like these few failures.
    fn has_blanks(&self, fault: &Fault, failing: Tally) -> bool {
        self.blank_flakes > 0 && !fault.is_blank() && failing.failed < 2 * BREAKAGE
    }
}

fn flake_probability(before: Tally, head: Tally, is_known: bool) -> f64 {
    let ln_flaky = |tally: Tally| {
        let (alpha, beta) = RATE_PRIOR;
        HAS_FLAKE.ln() + ln_beta(alpha + f64::from(tally.failed), beta + f64::from(tally.passed)) - ln_beta(alpha, beta)
    };
    let unchanged = (1.0 - CHANGE).ln() + ln_flaky(before + head);
    let was_healthy = (before.failed == 0).then(|| (1.0 - HAS_FLAKE).ln());
    let is_broken = (head.passed == 0).then(|| (1.0 - TO_FLAKY).ln());
    let is_flaky = TO_FLAKY.ln() + ln_beta(1.0 + f64::from(head.failed), 1.0 + f64::from(head.passed));
    let changed = (CHANGE * if is_known { SAME_SIGNATURE } else { 1.0 }).ln()
        + ln_sum(was_healthy.into_iter().chain([ln_flaky(before)]))
        + ln_sum(is_broken.into_iter().chain([is_flaky]));
    (unchanged - ln_sum([unchanged, changed])).exp()
}

struct Facts<'a> {
    past: &'a EarlierFailures<'a>,
    head: Tally,
    /// With the streak that leads up to the head.
    failing: Tally,
    first_failing: &'a Revision,
    is_inherited: bool,
    is_new: bool,
    is_flaky_here: bool,
    /// It has failed this way in a run whose order was changed.
    shuffled: bool,
}

impl Facts<'_> {
    fn reason(&self, judgement: Judgement) -> String {
        let (EarlierFailures { tally, since, other_flakes, blank_flakes, .. }, head) = (self.past, self.head);
        let here = match head {
            _ if self.is_inherited && judgement != Judgement::KnownFlake => {
                format!(
                    "It has failed all {} since {}.",
                    counted(self.failing.failed, "run"),
                    self.first_failing.name()
                )
            }
            Tally { passed: 0, failed: 1 } => String::new(),
            Tally { passed: 0, failed } => format!("It failed all {failed} runs at this commit."),
            _ if self.is_flaky_here => format!("It failed {} of {} runs at this commit.", head.failed, head.total()),
            _ => "It passed at this commit, but only before this run.".into(),
        };
        let runs = counted(tally.total(), "earlier run");
        let earlier = match since {
            _ if self.is_new => "The test is new.".into(),
            _ if tally.total() == 0 => "There is no earlier run to compare with.".into(),
            Some(since) if self.past.is_flaky => format!(
                "It has been flaky this way since {}: {} of {runs} ({}).",
                since.name(),
                tally.failed,
                percent(tally.share(Side::Fail))
            ),
            Some(_) => {
                format!("It failed this way in {} of {runs}, but never at a commit where it passed.", tally.failed)
            }
            None if *blank_flakes > 0 => "It is flaky, but its earlier reports do not say how it failed.".into(),
            None if *other_flakes > 0 => format!("It is flaky, but this signature is new: none of {runs} had it."),
            None => format!("It never failed this way in {runs}."),
        };
        let apart = if self.shuffled && judgement != Judgement::KnownFlake {
            "It has failed this way in other orders."
        } else {
            ""
        };
        [&*here, &earlier, apart].into_iter().filter(|sentence| !sentence.is_empty()).collect::<Vec<_>>().join(" ")
    }
}
