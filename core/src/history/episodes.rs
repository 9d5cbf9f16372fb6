//! Cuts a test's ordinary runs into stretches of failures, and tells a flake's from a breakage's.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Entry;

/// With one run at each commit, a failure between passes may have been a regression and its fix. This many that fail
/// alike were not.
pub(super) const TELLING_EPISODES: usize = 3;
/// Nor were this many within so many runs, however they failed.
const FREQUENT: (usize, usize) = (5, 50);
/// A breakage has at least this many failures. It takes more where the same code has also passed.
pub(super) const SHORTEST_BREAKAGE: usize = 4;
const SHORTEST_BREAKAGE_OF_ONE_COMMIT: usize = 10;
/// The runs on each side of a stretch that say how often the test fails there.
const NEARBY_RUNS: usize = 100;
/// A flake at that rate must be less likely than this to fail so often in a row.
const BY_CHANCE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Nature {
    /// The same code has passed too.
    Flake,
    /// It is short enough for a flake, and may also have been a regression.
    Brief,
    Breakage,
}

/// An unbroken stretch of failures.
pub(super) struct Episode {
    /// Its positions in [`Episodes::runs`]. They are never none.
    pub runs: Range<usize>,
    pub nature: Nature,
}

pub(super) struct Episodes<'a> {
    /// The ordinary passes and failures, without those of outages that are over.
    pub runs: Vec<&'a Entry>,
    /// Oldest first.
    pub all: Vec<Episode>,
}

fn has_failed(entry: &Entry) -> bool {
    entry.status.is_failure()
}

impl<'a> Episodes<'a> {
    pub fn of(entries: impl Iterator<Item = &'a Entry>) -> Self {
        let mut runs = Vec::with_capacity(entries.size_hint().1.unwrap_or(0));
        runs.extend(entries.filter(|entry| entry.ordinary_side().is_some()));
        // An outage that goes on is a breakage like any other.
        let latest = runs.iter().rev().take_while(|entry| has_failed(entry)).count();
        let (over, mut at) = (runs.len() - if latest > 1 { latest } else { 0 }, 0..);
        runs.retain(|entry| at.next() >= Some(over) || !(entry.run_info.is_outage && has_failed(entry)));

        let (mut all, mut start) = (Vec::new(), 0);
        for stretch in runs.chunk_by(|a, b| has_failed(a) == has_failed(b)) {
            let own = start..start + stretch.len();
            start = own.end;
            all.extend(has_failed(stretch[0]).then(|| Episode { nature: nature(&runs, own.clone()), runs: own }));
        }
        Self { runs, all }
    }

    pub fn failures(&self, episode: &Episode) -> &[&'a Entry] {
        &self.runs[episode.runs.clone()]
    }

    /// The stretch that no pass has ended.
    pub fn open(&self) -> Option<&Episode> {
        self.all.last().filter(|last| last.runs.end == self.runs.len())
    }

    /// Those that are no breakages.
    pub fn short(&self) -> impl DoubleEndedIterator<Item = &Episode> {
        self.all.iter().filter(|episode| episode.nature != Nature::Breakage)
    }

    /// Whether passes and failures interleave, or nothing if that depends on the failures' signatures.
    pub fn interleave_whatever_the_errors(&self) -> Option<bool> {
        let starts: Vec<usize> = self.short().map(|episode| episode.runs.start).collect();
        let (count, within) = FREQUENT;
        let are_frequent = starts.windows(count).any(|some| some[count - 1] - some[0] < within);
        let is_shown = are_frequent || self.all.iter().any(|episode| episode.nature == Nature::Flake);
        (is_shown || starts.len() < TELLING_EPISODES).then_some(is_shown)
    }

    pub fn interleave(&self) -> bool {
        self.interleave_whatever_the_errors().unwrap_or_else(|| {
            let mut counts = FxHashMap::default();
            // The last attempt of a run is the likeliest to say how it failed.
            let faults = self.short().filter_map(|episode| self.runs[episode.runs.end - 1].fault.as_ref());
            let mut seen =
                faults.map(|fault| *counts.entry(fault.signature()).and_modify(|seen| *seen += 1).or_insert(1));
            seen.any(|seen| seen >= TELLING_EPISODES)
        })
    }
}

fn nature(runs: &[&Entry], own: Range<usize>) -> Nature {
    let (first, last) = (&runs[own.start].run_info, &runs[own.end - 1].run_info);
    let sides = [(own.start.checked_sub(1), first), (Some(own.end), last)];
    let same_code = sides.into_iter().filter_map(|(at, edge)| Some((&runs.get(at?)?.run_info, edge)));
    let mut same_code = same_code.filter(|(pass, edge)| pass.rank == edge.rank).peekable();
    let (has_passed, is_long) = (same_code.peek().is_some(), is_too_long_for_a_flake(runs, own.clone()));
    // Nothing is mended within one job, or between the attempts of one report.
    let is_unmended =
        own.len() < SHORTEST_BREAKAGE_OF_ONE_COMMIT || same_code.any(|(pass, edge)| pass.source == edge.source);
    match () {
        () if runs[own].iter().any(|entry| entry.run_info.is_outage) => Nature::Breakage,
        () if has_passed && (!is_long || (first.rank == last.rank && is_unmended)) => Nature::Flake,
        () if is_long => Nature::Breakage,
        () => Nature::Brief,
    }
}

/// The rate is that of a failure after a pass, which other breakages hardly raise.
fn is_too_long_for_a_flake(runs: &[&Entry], own: Range<usize>) -> bool {
    if own.len() < SHORTEST_BREAKAGE {
        return false;
    }
    let before = &runs[own.start.saturating_sub(NEARBY_RUNS)..own.start];
    let after = &runs[own.end..runs.len().min(own.end + NEARBY_RUNS)];
    let passes = before.iter().chain(after).filter(|entry| !has_failed(entry)).count() as f64;
    let pairs = before.windows(2).chain(after.windows(2));
    let others = pairs.filter(|pair| !has_failed(pair[0]) && has_failed(pair[1])).count() as f64;
    (others + 1.0) * ((others + 0.5) / (passes + 1.0)).powf(own.len() as f64 - 1.0) < BY_CHANCE
}
