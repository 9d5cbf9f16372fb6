//! Where a test stands today, by all that jobs and imports have shown of it.

use serde::{Deserialize, Serialize};

use super::{
    AtCommit, History, Source,
    recording::Judged,
    stability::{Criteria, Pattern, Stability},
};
use crate::{
    comparison::exact_p_value,
    outcome::{Mode, Side, Status, Tally},
    report::{Cause, Kind, Locators, Verdict},
    score::Prior,
};

/// The figures are of whole commits, as far back as it takes to have this many runs and the evidence.
const RECENT_RUNS: u32 = 100;
pub const SPARK_COMMITS: usize = 20;
/// What a failure counts for in an order that CI does not use today.
const REORDERED_WEIGHT: f64 = 0.1;
/// For each direction of a trend.
const SIGNIFICANCE: f64 = 0.025;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    Od,
    Nod,
    /// It both passed and failed at one commit, and no job has said why.
    Flaky,
    /// Its stability is under the threshold.
    Unstable,
    /// A job found it broken, or it has failed several runs in a row.
    Broken,
    /// It was flaky, and has since been shown to be healthy.
    Recovered,
    Healthy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trend {
    Rising,
    Steady,
    Falling,
}

/// A test's state now, and the figures that it rests on. It is a function of the test's history alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Standing {
    pub id: String,
    #[serde(rename = "state")]
    pub condition: Condition,
    pub kind: Option<Kind>,
    pub cause: Option<Cause>,
    pub culprit: Vec<String>,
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

/// The confidence at which passes show that a test is healthy again, given the low end of its former interval.
///
/// Passing 71 runs says little of a test that failed once in 71.
pub(crate) fn confidence_of_recovery(former_lower: f64) -> f64 {
    (1000.0 - (former_lower.clamp(0.01, 0.05) * 1000.0).floor()) / 1000.0
}

pub(crate) fn shows_recovery(former_lower: f64, passed: u32) -> bool {
    Prior::UNIFORM.posterior(Tally { passed, failed: 0 }).confidence() >= confidence_of_recovery(former_lower)
}

/// The low end of Wilson's 95% interval, which is close to the posterior's and a thousand times quicker.
fn least_rate(tally: Tally) -> f64 {
    const Z: f64 = 1.96;
    let (runs, rate) = (f64::from(tally.total()), tally.share(Side::Fail));
    let spread = Z * (rate * (1.0 - rate) * runs + Z * Z / 4.0).sqrt();
    if tally.failed == 0 { 0.0 } else { (f64::from(tally.failed) + Z * Z / 2.0 - spread) / (runs + Z * Z) }
}

struct Commit {
    rank: u32,
    ordinary: Tally,
    reordered: Tally,
}

impl Commit {
    fn of(commit: AtCommit) -> Self {
        let reordered = commit.tally_in(Mode::Shuffled) + commit.tally_in(Mode::Isolated);
        Self { rank: commit.rank(), ordinary: commit.tally(), reordered }
    }

    fn scored(&self) -> Tally {
        self.ordinary + self.reordered
    }
}

/// The end of `commits` that has [`RECENT_RUNS`], or all of them.
fn latest(commits: &[Commit]) -> &[Commit] {
    let mut runs = 0_u32;
    let is_enough = |commit: &Commit| {
        runs = runs.saturating_add(commit.scored().total());
        runs >= RECENT_RUNS
    };
    &commits[commits.iter().rposition(is_enough).unwrap_or(0)..]
}

/// Whether enough passes in a row came after the commit at `rank`, in the runs that `runs_of` picks.
fn has_recovered(commits: &[Commit], rank: u32, runs_of: fn(&Commit) -> Tally) -> bool {
    let (before, after) = commits.split_at(commits.partition_point(|commit| commit.rank <= rank));
    let stretches = after.split(|commit| runs_of(commit).failed > 0);
    let passes = stretches.map(|stretch| stretch.iter().map(runs_of).sum::<Tally>().passed).max().unwrap_or(0);
    shows_recovery(least_rate(latest(before).iter().map(runs_of).sum()), passes)
}

fn trend(tested: &[Tally]) -> Option<Trend> {
    let (older, newer) = tested.split_at(tested.len() / 2);
    let [older, newer] = [older, newer].map(|half| half.iter().copied().sum::<Tally>());
    let is_above = |high: Tally, low: Tally| high.failed > 1 && exact_p_value(high, low) <= SIGNIFICANCE;
    (tested.len() >= 2).then(|| match () {
        () if is_above(newer, older) => Trend::Rising,
        () if is_above(older, newer) => Trend::Falling,
        () => Trend::Steady,
    })
}

impl Standing {
    pub fn of(history: &History, criteria: Criteria) -> Self {
        let commits: Vec<Commit> = history.commits().map(Commit::of).collect();
        // A breakage that is over says nothing of a flake from before it.
        let has_passed_since =
            |rank| history.entries.iter().any(|entry| entry.run_info.rank >= rank && entry.status == Status::Passed);
        let latest_finding = history
            .findings
            .iter()
            .rfind(|(at, judged)| judged.verdict != Verdict::Broken || !has_passed_since(at.rank));
        let finding = latest_finding.filter(|(at, judged)| match judged.verdict {
            // The original order says nothing of the others.
            Verdict::Od => !has_recovered(&commits, at.rank, |commit| commit.reordered),
            Verdict::Nod => !has_recovered(&commits, at.rank, Commit::scored),
            _ => true,
        });
        let mixed = commits.iter().rfind(|commit| commit.ordinary.is_mixed()).map(|commit| commit.rank);
        let was_flaky = mixed.is_some() || history.findings.iter().any(|(_, judged)| judged.verdict != Verdict::Broken);
        let mixed = mixed.filter(|&rank| !has_recovered(&commits, rank, |commit| commit.ordinary));
        let stability = Stability::of(history, criteria);
        let condition = match (finding.map(|(_, judged)| judged.verdict), &stability) {
            (Some(Verdict::Od), _) => Condition::Od,
            (Some(Verdict::Nod), _) => Condition::Nod,
            (Some(_), _) => Condition::Broken,
            _ if mixed.is_some() => Condition::Flaky,
            (_, Some(Stability { pattern: Pattern::Streak, .. })) => Condition::Broken,
            (_, Some(Stability { is_unstable: true, .. })) => Condition::Unstable,
            _ if was_flaky => Condition::Recovered,
            _ => Condition::Healthy,
        };

        let evidence = finding.map(|(at, _)| at.rank).or(mixed).unwrap_or(u32::MAX);
        let start =
            commits.partition_point(|commit| commit.rank < evidence).min(commits.len() - latest(&commits).len());
        let tested = |from: usize| commits[from..].iter().map(|commit| commit.ordinary).filter(|runs| runs.total() > 0);
        let (ordinary, reordered) = (tested(start).sum(), commits[start..].iter().map(|commit| commit.reordered).sum());
        let harm = 100.0 * least_rate(ordinary).max(REORDERED_WEIGHT * least_rate(reordered));
        let mut spark: Vec<Tally> = tested(0).rev().take(SPARK_COMMITS).collect();
        spark.reverse();
        let Judged { kind, cause, culprit, position, .. } = finding.map_or(Judged::HEALTHY, |(_, found)| found.clone());
        let failures = history.entries.iter().filter(|entry| entry.status.is_failure());
        Self {
            id: history.id.clone(),
            condition,
            kind,
            cause,
            culprit,
            locators: None,
            found_by: finding
                .and_then(|(at, _)| if let Source::Job(job) = at.source { Some((job, position)) } else { None }),
            ordinary,
            reordered,
            harm: if condition < Condition::Broken { harm } else { 0.0 },
            stability: stability.map(|stability| stability.score),
            trend: trend(&tested(start).collect::<Vec<_>>()),
            commits: spark,
            last_failed_unix_millis: failures.map(|entry| entry.run_info.unix_millis).max(),
        }
    }

    pub fn scored(&self) -> Tally {
        self.ordinary + self.reordered
    }
}
