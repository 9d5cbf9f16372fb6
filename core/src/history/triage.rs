//! Whether a failure is a known flake or a regression.
//!
//! The test's standing says whether it is flaky. Two stories are then weighed: it fails this way at the rate that it had
//! before, or a commit has changed that.

use statrs::function::beta::ln_beta;

use super::{
    AtCommit, Entry, Fault, History, Level, RunInfo, Source, by_commit,
    episodes::SHORTEST_BREAKAGE,
    evidence::Evidence,
    known::{KnownFailures, Likeness},
    ln_sum, reasons,
    stability::Criteria,
    standing::{Condition, Standing},
    timeline::Revision,
};
use crate::{
    outcome::{Side, Tally},
    report::{Kind, counted, percent},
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
const FAILURES_OF_A_NEW_FLAKE: u32 = 3;
const RUNS_FOR_A_NEW_FLAKE: u32 = 30;
/// Fewer failures than this may be like earlier flakes that left no message.
const FAILURES_BEYOND_BLANKS: u32 = 8;
const MOST_SIGNATURES: usize = 10;

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    Regression,
    Unknown,
    KnownFlake,
}

/// Where another test ran, in the run that is being judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Before,
    /// It is in another report, so its turn is not known.
    Elsewhere,
    AfterOrNever,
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
    /// Takes a runner's id.
    pub turn_of: &'a dyn Fn(&str) -> Turn,
    pub criteria: Criteria,
}

#[derive(Clone, Debug)]
pub struct Triage<'a> {
    pub judgement: Judgement,
    /// That the failure is a flake, and no regression.
    pub flake_probability: f64,
    pub reason: String,
    /// Where the regression or the flake was first seen.
    pub since: Option<Revision>,
    pub fault: &'a Fault,
    /// At the report's commit, and before it. Earlier failures count only if they were like this one.
    pub head: Tally,
    pub before: Tally,
    /// More runs would hardly change the judgement.
    pub is_settled: bool,
    /// The test's, before the failures that lead up to this one.
    pub standing: Standing,
}

impl<'a> Case<'a> {
    /// Of the ways in which its attempts failed, the one that is hardest to excuse. Nothing if none has failed.
    pub fn judge(&self) -> Option<Triage<'a>> {
        let own = by_commit(self.attempts).next()?;
        let ways = own.results(Level::Signature).into_iter().take(MOST_SIGNATURES);
        let judged = ways.filter_map(|(entry, _)| Some(self.judge_failure(entry.fault.as_ref()?, own)));
        judged.min_by_key(|triage| triage.judgement)
    }

    /// All that counts as known before the report. Its own commit adds only what jobs found there in other orders.
    fn earlier(&self, report: &RunInfo) -> History {
        let is_earlier =
            |run_info: &RunInfo| run_info.rank < report.rank && self.base.is_none_or(|base| run_info.rank <= base);
        let is_beside = |run_info: &RunInfo| {
            run_info.rank == report.rank && self.base.is_none() && !self.reruns.contains(&run_info.source)
        };
        let mut earlier = self.history.clone();
        earlier.entries.retain(|Entry { run_info, .. }| {
            is_earlier(run_info) || (is_beside(run_info) && !run_info.mode.is_ordinary())
        });
        earlier.findings.retain(|(at, _)| is_earlier(at) || is_beside(at));
        earlier
    }

    /// Whether the run had the order in which the test is known to fail.
    fn has_failing_order(&self, standing: &Standing) -> bool {
        let mut turns = standing.culprit.iter().map(|id| (self.turn_of)(id));
        match standing.kind.filter(|_| standing.condition == Condition::Od && !standing.culprit.is_empty()) {
            Some(Kind::Victim) => turns.all(|turn| turn != Turn::AfterOrNever),
            Some(Kind::Brittle) => turns.any(|turn| turn == Turn::AfterOrNever),
            None => false,
        }
    }

    fn judge_failure(&self, fault: &'a Fault, own: AtCommit<'a>) -> Triage<'a> {
        let report = &*own.entries()[0].run_info;
        let mut earlier = self.earlier(report);
        let likeness = Likeness::of(fault, &earlier);
        let others = self.history.commits().find(|commit| commit.rank() == report.rank);
        let alike_at = |commit: AtCommit| -> Tally {
            commit.ordinary().map(|entry| if likeness.may_be_same(entry) { Side::Fail } else { Side::Pass }).collect()
        };
        let rerun = others.map(AtCommit::tally).unwrap_or_default();
        let head = own.tally() + rerun;

        // A streak of failures that leads up to this one began with an earlier commit.
        let tested = earlier.tested_commits();
        let fails_alike =
            |commit: &&AtCommit| head.passed == 0 && commit.tally().passed == 0 && alike_at(**commit).failed > 0;
        let streak: Vec<&AtCommit> = tested.iter().rev().take_while(fails_alike).collect();
        let failing = head + streak.iter().map(|commit| commit.tally()).sum();
        let (first_rank, first_failing) = streak
            .last()
            .map_or((report.rank, (*report.revision).clone()), |first| (first.rank(), first.revision().clone()));
        earlier.entries.retain(|entry| entry.run_info.rank < first_rank || !entry.run_info.mode.is_ordinary());

        let evidence = Evidence::of(&earlier);
        let standing = Standing::on(&earlier, &evidence, self.criteria);
        let past = KnownFailures::of(&likeness, &earlier, &evidence, &standing);
        // A known flake's failures do not count against a test that has passed here.
        let compared = if head.passed > 0 { alike_at(own) + others.map(alike_at).unwrap_or_default() } else { failing };

        let passed_later = |entry: &Entry| {
            entry.fault.is_none()
                && (entry.run_info.unix_millis >= report.unix_millis || self.reruns.contains(&entry.run_info.source))
        };
        let has_recovered = own.tally().passed > 0 || others.is_some_and(|others| others.ordinary().any(passed_later));
        let is_flaky_here =
            has_recovered || others.is_some_and(|others| alike_at(others).failed > 0 && head.passed > 0);
        let always_fails_again =
            !self.reruns.is_empty() && rerun.passed == 0 && rerun.failed as usize >= SHORTEST_BREAKAGE;
        let is_by_order = past.is_of_its_order && self.has_failing_order(&standing) && !always_fails_again;
        let flake_probability = match () {
            () if self.is_new => 0.0,
            // A test that has passed here is flaky. That takes earlier runs and a few failures to be shown new.
            () if is_flaky_here && (compared.failed < FAILURES_OF_A_NEW_FLAKE || past.tally.total() == 0) => 1.0,
            () if is_by_order => 1.0 - CHANGE * SAME_SIGNATURE,
            () => flake_probability(past.tally, compared, past.is_flaky),
        };
        let may_be_like_blanks = past.has_blanks && !past.is_flaky && failing.failed < FAILURES_BEYOND_BLANKS;
        let is_known = past.is_flaky || is_by_order;
        let judgement = match flake_probability {
            _ if self.is_new => Judgement::Regression,
            LIKELY.. if is_known || is_flaky_here => Judgement::KnownFlake,
            chance if 1.0 - chance >= LIKELY && (head.passed == 0 || is_flaky_here) && !may_be_like_blanks => {
                Judgement::Regression
            }
            _ => Judgement::Unknown,
        };
        let since = match judgement {
            Judgement::KnownFlake if is_by_order => standing.since.clone(),
            Judgement::KnownFlake => past.since.clone().or(Some((*report.revision).clone())),
            Judgement::Regression => Some(first_failing.clone()),
            Judgement::Unknown => None,
        };
        let finding = evidence.period.as_ref().and_then(|period| period.finding);
        let facts = Facts {
            past: &past,
            standing: &standing,
            order: finding.filter(|_| is_by_order).map(|(at, judged)| reasons::found(at, judged)),
            changed_number: likeness.changed_number(),
            head,
            failing,
            first_failing: Some(&first_failing).filter(|_| first_rank < report.rank),
            is_flaky_here,
            shuffled: self.history.entries.iter().any(|own| own.ordinary_side().is_none() && likeness.is_same(own)),
            is_new: self.is_new,
        };
        let is_sure = flake_probability.max(1.0 - flake_probability) >= SETTLED;
        let is_rare_here = compared.failed < FAILURES_OF_A_NEW_FLAKE && head.total() >= RUNS_FOR_A_NEW_FLAKE;
        let is_settled = match judgement {
            Judgement::KnownFlake => head.passed > 0 && (is_known || is_rare_here),
            _ => is_sure && judgement == Judgement::Regression && head.total() > 1,
        };
        let (reason, before) = (facts.reason(judgement), past.tally);
        Triage { judgement, flake_probability, reason, since, fault, head, before, is_settled, standing }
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
    past: &'a KnownFailures,
    standing: &'a Standing,
    /// The finding that the run's order explains it by.
    order: Option<String>,
    changed_number: Option<&'a str>,
    head: Tally,
    /// With the streak that leads up to the head, and where that began.
    failing: Tally,
    first_failing: Option<&'a Revision>,
    is_new: bool,
    is_flaky_here: bool,
    /// It has failed this way in a run whose order was changed.
    shuffled: bool,
}

impl Facts<'_> {
    fn reason(&self, judgement: Judgement) -> String {
        let (is_excused, head) = (judgement == Judgement::KnownFlake, self.head);
        let here = match (head, self.first_failing) {
            (_, Some(first)) if !is_excused => {
                format!("It has failed all {} since {}.", counted(self.failing.failed, "run"), first.name())
            }
            (Tally { passed: 0, failed: 1 }, _) => String::new(),
            (Tally { passed: 0, failed }, _) => format!("It failed all {failed} runs at this commit."),
            _ if self.is_flaky_here => format!("It failed {} of {} runs at this commit.", head.failed, head.total()),
            _ if is_excused => String::new(),
            _ => "It passed at this commit, but only before this run.".into(),
        };
        let apart = if self.shuffled && !is_excused { "It has failed this way in other orders." } else { "" };
        [&*here, &self.earlier(), apart]
            .into_iter()
            .filter(|sentence| !sentence.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn earlier(&self) -> String {
        let KnownFailures { tally, since, is_flaky, has_blanks, .. } = self.past;
        let (runs, condition) = (counted(tally.total(), "earlier run"), self.standing.condition);
        match (since, &self.order, self.changed_number) {
            _ if self.is_new => "The test is new.".into(),
            (_, Some(finding), _) => format!("{finding} This run had that order, and the same failure."),
            _ if tally.total() == 0 => "No earlier commit has a run to compare with.".into(),
            (Some(since), ..) if *is_flaky => format!(
                "It has been flaky this way since {}: {} of {runs} ({}).",
                since.name(),
                tally.failed,
                percent(tally.share(Side::Fail))
            ),
            (Some(_), ..) => {
                format!("It failed this way in {} of {runs}, which does not show that to be a flake.", tally.failed)
            }
            _ if condition == Condition::Recovered => self.standing.reason.clone(),
            (.., Some(number)) if condition.is_flaky() => {
                format!("It is flaky, but its failures have always had {number} where this one has another number.")
            }
            _ if *has_blanks => "It is flaky, but its earlier reports do not say how it failed.".into(),
            _ if condition == Condition::Od && self.past.is_of_its_order => {
                "It depends on its order, but this run did not have the order that a job found.".into()
            }
            _ if condition.is_flaky() => format!("It is flaky, but this signature is new: none of {runs} had it."),
            _ => format!("It never failed this way in {runs}."),
        }
    }
}
