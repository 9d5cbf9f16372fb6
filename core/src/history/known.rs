//! What a flaky test's earlier failures say of one way to fail.

use super::{
    Entry, Fault, History,
    episodes::{Nature, TELLING_EPISODES},
    evidence::Evidence,
    standing::Standing,
    timeline::Revision,
};
use crate::{
    outcome::{Mode, Side, Tally},
    report::Verdict,
    signature::Slot,
};

/// A number that this many known failures have had, and no other in its place, is part of the failure.
const FAILURES_THAT_FIX_A_NUMBER: u32 = 3;
const MOST_COMPARED: usize = 200;

/// Tells which failures are the same as one.
pub(super) struct Likeness<'a> {
    pub fault: &'a Fault,
    /// The numbers that the known failures of its signature always had, by their places.
    fixed: Vec<(usize, Slot)>,
}

/// The failures of runs in other orders, by the jobs that found the test to be flaky.
fn of_jobs(history: &History, verdict: Option<Verdict>) -> impl Iterator<Item = &Entry> {
    history.entries.iter().filter(move |entry| {
        let is_of = |found| verdict.map_or(found != Verdict::Broken, |wanted| wanted == found);
        let mut findings = history.findings.iter().filter(|(_, judged)| is_of(judged.verdict));
        !entry.run_info.mode.is_ordinary() && findings.any(|(at, _)| at.source == entry.run_info.source)
    })
}

impl<'a> Likeness<'a> {
    pub fn of(fault: &'a Fault, earlier: &History) -> Self {
        let episodes = Evidence::of(earlier).episodes;
        // Failures that no pass has followed may be the very regression that is in question.
        let over =
            episodes.short().rev().filter(|own| own.nature == Nature::Flake || own.runs.end < episodes.runs.len());
        let known = over.flat_map(|episode| episodes.failures(episode)).copied().chain(of_jobs(earlier, None));
        let known = known.filter_map(|entry| Some((entry.fault.as_ref()?, entry.count)));
        let known: Vec<_> = (known.filter(|(other, _)| other.signature().matches(fault.signature())))
            .take(MOST_COMPARED)
            .map(|(other, count)| (other.numbers(), count))
            .collect();
        let are_enough =
            known.iter().map(|(_, count)| u64::from(*count)).sum::<u64>() >= FAILURES_THAT_FIX_A_NUMBER.into();
        let first = known.first().filter(|_| are_enough).map(|(numbers, _)| numbers.to_vec()).unwrap_or_default();
        let places = first.len();
        let is_fixed = |(at, number): &(usize, Slot)| {
            number.is_some() && known.iter().all(|(other, _)| other.len() == places && other[*at] == *number)
        };
        let fixed = first.into_iter().enumerate().filter(is_fixed).collect();
        Self { fault, fixed }
    }

    pub fn is_same(&self, entry: &Entry) -> bool {
        let has_its_numbers =
            |other: &Fault| self.fixed.iter().all(|(at, _)| other.numbers().get(*at) == self.fault.numbers().get(*at));
        entry
            .fault
            .as_ref()
            .is_some_and(|other| other.signature().matches(self.fault.signature()) && has_its_numbers(other))
    }

    /// An attempt that was retried often leaves no word of how it failed.
    pub fn may_be_same(&self, entry: &Entry) -> bool {
        entry.fault.as_ref().is_some_and(|other| other.is_blank() || self.fault.is_blank()) || self.is_same(entry)
    }

    /// A number that the known failures always had, and this one lacks.
    pub fn changed_number(&self) -> Option<&str> {
        self.fixed.iter().find(|(at, number)| self.fault.numbers().get(*at) != Some(number))?.1.as_deref()
    }
}

/// What the commits before show of one way to fail.
#[derive(Default)]
pub(super) struct KnownFailures {
    /// Failures like it against all other runs, since it last began to fail so.
    pub tally: Tally,
    /// The test is flaky, and this way to fail is shown to come and go by itself.
    pub is_flaky: bool,
    pub since: Option<Revision>,
    /// The job that found it to depend on its order saw it fail so.
    pub is_of_its_order: bool,
    /// It is flaky, with failures that say nothing of themselves.
    pub has_blanks: bool,
}

impl KnownFailures {
    pub fn of(likeness: &Likeness, earlier: &History, evidence: &Evidence, standing: &Standing) -> Self {
        let (episodes, is_flaky_now) = (&evidence.episodes, standing.condition.is_flaky());
        let alike = episodes.short().filter(|own| episodes.failures(own).iter().any(|entry| likeness.is_same(entry)));
        let natures: Vec<Nature> = alike.map(|episode| episode.nature).collect();
        // A probe is not scored, but it shows how the test fails.
        let is_shown = natures.len() >= TELLING_EPISODES
            || natures.contains(&Nature::Flake)
            || of_jobs(earlier, Some(Verdict::Nod)).any(|entry| likeness.is_same(entry));
        let is_alike = |entry: &Entry| {
            if is_shown || likeness.fault.is_blank() { likeness.may_be_same(entry) } else { likeness.is_same(entry) }
        };

        let passes = episodes.runs.iter().copied().filter(|entry| entry.fault.is_none());
        let failures = episodes.short().flat_map(|episode| episodes.failures(episode)).copied();
        let reordered = of_jobs(earlier, Some(Verdict::Nod)).filter(|entry| entry.run_info.mode != Mode::Probe);
        let runs: Vec<(&Entry, bool)> =
            passes.chain(failures).chain(reordered).map(|own| (own, is_alike(own))).collect();
        let period = evidence.period.as_ref().filter(|period| !period.has_recovered());
        let began = period.map_or(u32::MAX, |period| period.first_failure.rank);
        let alike = || runs.iter().filter(|(_, is_alike)| *is_alike).map(|(entry, _)| &entry.run_info);
        let first = alike().filter(|own| own.rank >= began).min_by_key(|own| own.rank);
        let start = first.map(|first| first.rank).or(alike().map(|own| own.rank + 1).max()).unwrap_or(0);
        let count = |&(entry, is_alike): &(&Entry, bool)| match (entry.status.side(), is_alike) {
            (None, _) => Tally::default(),
            (Some(Side::Fail), true) => Tally { passed: 0, failed: entry.count },
            (Some(_), _) => Tally { passed: entry.count, failed: 0 },
        };
        Self {
            tally: runs.iter().filter(|(entry, _)| entry.run_info.rank >= start).map(count).sum(),
            is_flaky: is_flaky_now && is_shown && first.is_some(),
            since: first.map(|first| (*first.revision).clone()),
            is_of_its_order: of_jobs(earlier, Some(Verdict::Od)).any(|entry| likeness.is_same(entry)),
            has_blanks: is_flaky_now
                && runs.iter().any(|(own, _)| own.fault.as_ref().is_some_and(|own| own.is_blank())),
        }
    }
}
