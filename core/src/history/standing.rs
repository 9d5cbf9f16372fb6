//! Where a test stands today, by all that jobs and imports have shown of it.
//!
//! [`Standing::of`] is the one answer to "is this test flaky?". The history, triage, the gate, the quarantine and the
//! dashboard all show it, and have no rule of their own.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{
    History, RunInfo, Source,
    episodes::Nature,
    evidence::Evidence,
    reasons,
    recording::Judged,
    recovery::{Commit, CountedRuns, Recovery, VERIFIED, bounded, least_rate},
    stability::{Criteria, Stability},
    timeline::Revision,
};
use crate::{
    comparison::exact_p_value,
    outcome::{Mode, Status, Tally},
    report::{Cause, Kind, Locators, Verdict},
};

/// The figures are of whole commits, as far back as it takes to have this many runs and the last failure.
const RECENT_RUNS: u32 = 100;
pub const SPARK_COMMITS: usize = 20;
/// What a failure counts for in an order that CI does not use today.
const REORDERED_WEIGHT: f64 = 0.1;
/// For each direction of a trend.
const SIGNIFICANCE: f64 = 0.025;
/// The rate of a quarantined test of which nothing is on record. A default job rules it out.
const PRESUMED_RATE: f64 = 0.05;

/// Those before `Recovered` need attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    Od,
    Nod,
    /// Its passes and failures interleave, and no job has said why.
    Flaky,
    /// Its stability is under the threshold, and it has failed too seldom to say more.
    Unstable,
    /// Its latest runs are one unbroken stretch of failures.
    Broken,
    /// It was flaky, and has since been shown to be healthy.
    Recovered,
    Healthy,
    /// Whole runs lack it.
    Gone,
}

impl Condition {
    pub fn is_flaky(self) -> bool {
        self <= Self::Flaky
    }

    pub fn needs_attention(self) -> bool {
        self < Self::Recovered
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trend {
    Rising,
    Steady,
    Falling,
}

/// What a quarantine says of a test. It counts where the history has no flake of that test.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub unix_millis: u64,
    pub depends_on_order: bool,
    pub min_rate: Option<f64>,
}

/// A test's state now, since when, why, and the figures beside it. It is a function of the test's history alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Standing {
    pub id: String,
    #[serde(rename = "state")]
    pub condition: Condition,
    /// For a test that is gone, this is the last that had it.
    pub since: Option<Revision>,
    pub reason: String,
    /// For a flaky test: what would show that it has recovered.
    pub needs: String,
    /// For a test that is flaky, or has recovered.
    pub recovery: Option<Recovery>,
    pub kind: Option<Kind>,
    pub cause: Option<Cause>,
    pub culprit: Vec<String>,
    /// The store adds these: who owns the test, and who else owns its polluter or its partner.
    pub owners: Vec<String>,
    pub culprit_owners: Vec<String>,
    #[serde(skip)]
    pub is_deterministic: bool,
    /// The store adds it, for a test that needs attention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locators: Option<Box<Locators>>,
    /// The job that its verdict is from, and its position in that job's report.
    #[serde(skip)]
    pub found_by: Option<(u64, u32)>,
    pub ordinary: Tally,
    /// In shuffled and isolated runs.
    pub reordered: Tally,
    /// The false alarms that it is sure to raise in 100 runs.
    pub harm: f64,
    #[serde(rename = "stability_score")]
    pub stability: Option<f64>,
    /// Of its failure rate in ordinary runs. It takes two commits.
    pub trend: Option<Trend>,
    /// Its ordinary runs at each of its latest commits, oldest first.
    pub commits: Vec<Tally>,
    pub last_failed_unix_millis: Option<u64>,
}

type Finding = (Rc<RunInfo>, Judged);

/// The part of a standing that is a judgement.
struct State<'a> {
    condition: Condition,
    since: Option<&'a RunInfo>,
    reason: String,
    finding: Option<&'a Finding>,
    recovery: Option<Recovery>,
}

impl<'a> State<'a> {
    fn new(condition: Condition, since: Option<&'a RunInfo>, reason: String) -> Self {
        Self { condition, since, reason, finding: None, recovery: None }
    }

    fn of(history: &'a History, evidence: &Evidence<'a>, is_unstable: bool, window: usize) -> Self {
        let flaky = Self::of_a_flake(evidence);
        let is_flaky = flaky.as_ref().is_some_and(|state| state.condition.is_flaky());
        let state = Self::of_a_breakage(history, evidence, is_flaky).or(flaky);
        let state = state.unwrap_or_else(|| Self::of_the_rest(history, evidence, is_unstable, window));
        let last = history.entries.last().map(|last| &*last.run_info).filter(|_| history.is_gone());
        match last {
            // A quarantined test is often left out of the runs.
            Some(last) if history.claim.is_some() => Self { reason: reasons::gone(last, &state.reason), ..state },
            Some(last) => Self::new(Condition::Gone, Some(last), reasons::gone(last, "")),
            None => state,
        }
    }

    fn of_a_flake(evidence: &Evidence<'a>) -> Option<Self> {
        let period = evidence.period.as_ref().filter(|_| evidence.was_flaky())?;
        let recovery = period.recovery();
        if recovery.is_complete() {
            let reason = reasons::recovered(period, &recovery);
            return Some(Self {
                recovery: Some(recovery),
                ..Self::new(Condition::Recovered, period.first_pass_after, reason)
            });
        }
        let condition = match period.finding.map(|(_, judged)| judged.verdict) {
            Some(Verdict::Od) => Condition::Od,
            Some(_) => Condition::Nod,
            None => Condition::Flaky,
        };
        let (since, reason) = (Some(period.first_failure), reasons::flaky(period));
        Some(Self { condition, since, reason, finding: period.finding, recovery: Some(recovery) })
    }

    fn of_a_breakage(history: &'a History, evidence: &Evidence<'a>, is_flaky: bool) -> Option<Self> {
        let latest_finding = history.findings.last();
        let finding = latest_finding.filter(|(at, judged)| {
            let mut since = history.entries.iter().rev().take_while(|entry| entry.run_info.rank >= at.rank);
            judged.verdict == Verdict::Broken && !since.any(|entry| entry.status == Status::Passed)
        });
        // A test that fails now and then does so twice in a row by chance.
        let shortest = if evidence.episodes.all.len() > 1 { 3 } else { 2 };
        let open = evidence.episodes.open().filter(|open| match open.nature {
            Nature::Breakage => true,
            Nature::Brief => !is_flaky && open.runs.len() >= shortest,
            Nature::Flake => false,
        });
        let failures = open.map(|open| evidence.episodes.failures(open));
        // A victim may always fail in the original order.
        let is_explained = |first: &RunInfo| {
            latest_finding.is_some_and(|(at, judged)| judged.verdict != Verdict::Broken && at.rank >= first.rank)
        };
        let stretch = failures.map(|all| (&*all[0].run_info, all.len())).filter(|(first, _)| !is_explained(first));
        let (since, reason) = match (stretch, finding) {
            (Some((first, failures)), _) => (first, reasons::broken(first, failures)),
            (None, Some((at, _))) => (&**at, reasons::found_broken(at)),
            (None, None) => return None,
        };
        Some(Self { finding, ..Self::new(Condition::Broken, Some(since), reason) })
    }

    /// For a test that is not shown to be flaky or broken.
    fn of_the_rest(history: &History, evidence: &Evidence<'a>, is_unstable: bool, window: usize) -> Self {
        let episodes = &evidence.episodes;
        let after_failures = episodes.all.last().map_or(0, |last| last.runs.end);
        let since = episodes.runs.get(after_failures).map(|entry| &*entry.run_info);
        // A breakage that was over by then is not what a test was quarantined for.
        let is_claimed = history.claim.zip(since).is_some_and(|(claim, since)| since.unix_millis < claim.unix_millis);
        if let Some(failures) = evidence.mended().filter(|_| !is_claimed) {
            return Self::new(Condition::Healthy, since, reasons::mended(failures));
        }
        let last = episodes.short().next_back();
        if let Some(last) = last.filter(|last| is_unstable && episodes.runs.len() - last.runs.end < window) {
            let since = Some(&*episodes.failures(last)[0].run_info);
            return Self::new(Condition::Unstable, since, reasons::unexplained(episodes));
        }
        let reason = match (history.claim, last) {
            (Some(claim), _) => return Self::of_a_claim(history, claim),
            (None, Some(_)) => reasons::unexplained(episodes),
            (None, None) => reasons::never_failed(evidence.commits.iter().map(|commit| commit.runs.scored()).sum()),
        };
        Self::new(Condition::Healthy, since, reason)
    }

    fn of_a_claim(history: &History, claim: Claim) -> Self {
        let counted_runs = if claim.depends_on_order { CountedRuns::Reordered } else { CountedRuns::All };
        let counts = |run_info: &RunInfo| {
            let is_of_kind = run_info.mode != Mode::Probe && !(claim.depends_on_order && run_info.mode.is_ordinary());
            is_of_kind && run_info.unix_millis >= claim.unix_millis
        };
        let since_failure = history.entries.iter().rev().take_while(|entry| !entry.status.is_failure());
        let passes: Tally = since_failure.filter(|entry| counts(&entry.run_info)).map(|entry| entry.tally()).sum();
        let recovery = Recovery::from_rate(counted_runs, passes.passed, claim.min_rate.map_or(PRESUMED_RATE, bounded));
        let is_fix = |(at, replays): &(Rc<RunInfo>, u32)| *replays == VERIFIED && at.unix_millis >= claim.unix_millis;
        let recovery = Recovery { replayed: history.rechecks.iter().any(is_fix), ..recovery };
        let condition = if recovery.is_complete() { Condition::Recovered } else { Condition::Flaky };
        Self { recovery: Some(recovery), ..Self::new(condition, None, reasons::claimed(&recovery)) }
    }
}

/// The position from which `commits` have [`RECENT_RUNS`], or 0.
fn start_of_recent(commits: &[Commit]) -> usize {
    let mut runs = 0_u32;
    let is_enough = |commit: &Commit| {
        runs = runs.saturating_add(commit.runs.scored().total());
        runs >= RECENT_RUNS
    };
    commits.iter().rposition(is_enough).unwrap_or(0)
}

fn trend(tested: &[Tally]) -> Option<Trend> {
    let (older, newer) = tested.split_at(tested.len() / 2);
    let [older, newer] = [older, newer].map(|half| half.iter().copied().sum::<Tally>());
    // The exact test is slow, so it is made only for the half that fails more.
    let is_above = |high: Tally, low: Tally| {
        let (own, other) =
            (u64::from(high.failed) * u64::from(low.total()), u64::from(low.failed) * u64::from(high.total()));
        high.failed > 1 && own > other && exact_p_value(high, low) <= SIGNIFICANCE
    };
    (tested.len() >= 2).then(|| match () {
        () if is_above(newer, older) => Trend::Rising,
        () if is_above(older, newer) => Trend::Falling,
        () => Trend::Steady,
    })
}

/// Whether the test is `Od`, `Nod`, `Flaky` or `Recovered`, whatever a breakage or its absence lays over that.
pub(super) fn as_a_flake(history: &History) -> Option<Condition> {
    State::of_a_flake(&Evidence::of(history)).map(|state| state.condition)
}

impl Standing {
    pub fn of(history: &History, criteria: Criteria) -> Self {
        Self::on(history, &Evidence::of(history), criteria)
    }

    pub(super) fn on(history: &History, evidence: &Evidence, criteria: Criteria) -> Self {
        let (commits, stability) = (&evidence.commits, Stability::of(history, criteria));
        let is_unstable = stability.as_ref().is_some_and(|stability| stability.is_unstable);
        let State { condition, since, reason, finding, recovery } =
            State::of(history, evidence, is_unstable, criteria.window as usize);

        let last_failure =
            evidence.period.as_ref().filter(|_| condition.is_flaky()).map(|period| period.last_failure.rank);
        let oldest = finding.map(|(at, _)| at.rank).or(last_failure).unwrap_or(u32::MAX);
        let recent =
            &commits[commits.partition_point(|own| own.first_run.rank < oldest).min(start_of_recent(commits))..];
        // A breakage that is over says nothing of today's rate.
        let ordinary_of =
            |own: &Commit| if condition == Condition::Broken { own.all_ordinary } else { own.runs.ordinary };
        let tested: Vec<Tally> = recent.iter().map(ordinary_of).filter(|runs| runs.total() > 0).collect();
        let (ordinary, reordered) = (tested.iter().copied().sum(), recent.iter().map(|own| own.runs.reordered).sum());
        let harm = 100.0 * least_rate(ordinary).max(REORDERED_WEIGHT * least_rate(reordered));
        let spark = commits.iter().rev().map(|commit| commit.all_ordinary).filter(|runs| runs.total() > 0);
        let mut spark: Vec<Tally> = spark.take(SPARK_COMMITS).collect();
        spark.reverse();
        let Judged { kind, cause, culprit, position, is_deterministic, .. } =
            finding.map_or(Judged::HEALTHY, |(_, found)| found.clone());
        let failures = history.entries.iter().filter(|entry| entry.status.is_failure());
        Self {
            id: history.id.clone(),
            condition,
            since: since.map(|run_info| (*run_info.revision).clone()),
            reason,
            needs: (recovery.filter(|_| condition.is_flaky()))
                .map_or_else(String::new, |recovery| reasons::needs(&recovery, condition == Condition::Od)),
            recovery,
            kind,
            cause,
            culprit,
            owners: Vec::new(),
            culprit_owners: Vec::new(),
            is_deterministic,
            locators: None,
            found_by: finding
                .and_then(|(at, _)| if let Source::Job(job) = at.source { Some((job, position)) } else { None }),
            ordinary,
            reordered,
            harm: if condition < Condition::Broken { harm } else { 0.0 },
            stability: stability.map(|stability| stability.score),
            trend: trend(&tested),
            commits: spark,
            last_failed_unix_millis: failures.map(|entry| entry.run_info.unix_millis).max(),
        }
    }

    pub fn scored(&self) -> Tally {
        self.ordinary + self.reordered
    }
}
