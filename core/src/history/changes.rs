//! Splits a test's commits into stretches in which it behaves alike, and says what happened between them.

use std::ops::Range;

use super::{AtCommit, Level, LnFactorials, counted};
use crate::outcome::{Side, Tally};

/// Rarer ways to fail are counted as one.
const MOST_SIGNATURES: usize = 6;
/// The prior chances that a stretch is healthy, flaky and broken.
const PRIOR: [f64; 3] = [0.5, 0.3, 0.2];
/// A change must be this much likelier than none, times the places and the tests in which one is looked for.
const ODDS: f64 = 10.0;
/// The search takes the square of this. Only the latest are searched.
const MOST_BLOCKS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Healthy,
    Flaky,
    Broken,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub commits: Range<usize>,
    pub tally: Tally,
}

impl Stretch {
    pub(crate) fn health(&self) -> Health {
        match self.tally {
            Tally { failed: 0, .. } => Health::Healthy,
            Tally { passed: 0, .. } => Health::Broken,
            _ => Health::Flaky,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    RegressionIntroduced,
    Fixed,
    FlakinessIntroduced,
    RateChanged,
    /// It fails as often, in another way.
    FailureChanged,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub kind: ChangeKind,
    pub before: Stretch,
    /// The change is at its first commit.
    pub after: Stretch,
    /// The first and the last commit that it may really be at, since a flake need not show at every commit.
    pub between: [usize; 2],
}

/// For each commit: its ordinary passes, and then its failures by signature.
pub fn table(commits: &[AtCommit]) -> Vec<Vec<u32>> {
    let results: Vec<_> = commits.iter().map(|commit| commit.results(Level::Signature)).collect();
    let failures = results.iter().flatten().filter_map(|(entry, _)| Level::Signature.key(entry));
    let mut signatures = counted(failures, |key| key);
    signatures.sort_by_key(|(_, commits)| std::cmp::Reverse(*commits));
    signatures.truncate(MOST_SIGNATURES);
    let row = |results: &Vec<(&super::Entry, u32)>| {
        let mut row = vec![0; signatures.len() + 1];
        for (entry, count) in results {
            let column =
                |key| 1 + signatures.iter().position(|(known, _)| *known == key).unwrap_or(signatures.len() - 1);
            row[Level::Signature.key(entry).map_or(0, column)] += count;
        }
        row
    };
    results.iter().map(row).collect()
}

fn tally(row: &[u32]) -> Tally {
    Tally { passed: row[0], failed: row[1..].iter().sum() }
}

/// The likeliest split of a [`table`], which is one of this many that are being searched.
pub(crate) fn stretches(table: &[Vec<u32>], searched: usize) -> Vec<Stretch> {
    // No change is inside a series of commits without a failure.
    let blocks = table.chunk_by(|a, b| tally(a).failed + tally(b).failed == 0);
    let columns = table.first().map_or(1, Vec::len);
    let mut edges = vec![(0, vec![0; columns])];
    for block in blocks {
        let (end, mut sums) = edges[edges.len() - 1].clone();
        block.iter().for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, count)| *sum += count));
        edges.push((end + block.len(), sums));
    }
    let edges = &edges[edges.len().saturating_sub(MOST_BLOCKS + 1)..];
    let ln = LnFactorials::up_to(edges[edges.len() - 1].1.iter().sum::<u32>() as usize + columns + 1);
    let penalty = (ODDS * (table.len().saturating_sub(1).max(1) * searched.max(1)) as f64).ln();
    let (priors, mut counts) = (PRIOR.map(f64::ln), vec![0; columns]);
    let mut between = |from: usize, to: usize| {
        counts
            .iter_mut()
            .zip(edges[to].1.iter().zip(&edges[from].1))
            .for_each(|(count, (to, from))| *count = to - from);
        (ln_evidence(&counts, priors, &ln), tally(&counts))
    };
    // For each edge: the best evidence for all before it, and where its last stretch starts.
    let mut best = vec![(0.0, 0)];
    for to in 1..edges.len() {
        let splits = (0..to).map(|from| (best[from].0 + between(from, to).0 - penalty, from));
        best.push(splits.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default());
    }
    let (mut found, mut to) = (Vec::new(), edges.len() - 1);
    while to > 0 {
        let from = best[to].1;
        found.push(Stretch { commits: edges[from].0..edges[to].0, tally: between(from, to).1 });
        to = from;
    }
    found.reverse();
    found
}

/// Of one stretch, with uniform priors on a flake's rate and on the shares of the signatures.
fn ln_evidence(counts: &[u32], [healthy, flaky, broken]: [f64; 3], ln: &LnFactorials) -> f64 {
    let Tally { passed, failed } = tally(counts);
    if failed == 0 {
        return healthy;
    }
    let others = counts.len() as u32 - 2;
    let ways = counts[1..].iter().map(|&count| ln.of(count)).sum::<f64>() + ln.of(others) - ln.of(failed + others);
    ways + if passed == 0 { broken } else { flaky + ln.of(passed) + ln.of(failed) - ln.of(passed + failed + 1) }
}

/// Oldest first.
pub fn changes(table: &[Vec<u32>], searched: usize) -> Vec<Change> {
    let change = |pair: &[Stretch]| {
        let [before, after] = [pair[0].clone(), pair[1].clone()];
        let differs = crate::comparison::ln_bayes_factor(before.tally, after.tally) > 0.0;
        let kind = match (before.health(), after.health()) {
            (Health::Broken, Health::Broken) => ChangeKind::FailureChanged,
            (_, Health::Broken) => ChangeKind::RegressionIntroduced,
            (Health::Broken, _) | (_, Health::Healthy) => ChangeKind::Fixed,
            (Health::Healthy, _) => ChangeKind::FlakinessIntroduced,
            _ if differs => ChangeKind::RateChanged,
            _ => ChangeKind::FailureChanged,
        };
        let at = after.commits.start;
        let earliest = at - could_be_of(&after, &before, table[before.commits.start + 1..at].iter().rev());
        let latest = at + could_be_of(&before, &after, table[at..after.commits.end - 1].iter());
        Change { kind, before, after, between: [earliest, latest] }
    };
    stretches(table, searched).windows(2).map(change).collect()
}

/// How many of `rows`, which are counted to `own`, are at least a twentieth as likely under the rate of `other`.
fn could_be_of<'a>(other: &Stretch, own: &Stretch, rows: impl Iterator<Item = &'a Vec<u32>>) -> usize {
    let ln_chance = |stretch: &Stretch, seen: Tally| -> f64 {
        let of_side = |side| {
            if seen.count(side) == 0 { 0.0 } else { f64::from(seen.count(side)) * stretch.tally.share(side).ln() }
        };
        of_side(Side::Pass) + of_side(Side::Fail)
    };
    let ratios = rows.scan(0.0, |sum, row| {
        *sum += ln_chance(other, tally(row)) - ln_chance(own, tally(row));
        Some(*sum)
    });
    let is_about_the_rate = crate::comparison::ln_bayes_factor(own.tally, other.tally) > 0.0;
    ratios.take_while(|&ratio| is_about_the_rate && ratio >= -f64::ln(20.0)).count()
}
