//! Seeded samples of histories, for research.
//!
//! A history here is one test over consecutive commits, with one of its results for each. It reaches as far as it can
//! without taking in another commit at which the test is flaky or fails.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use super::{Entry, History, Level};
use crate::random::{Generator, Stream};

pub const MOST_HISTORIES: u32 = 100_000;

#[derive(Clone, Copy, Debug)]
pub struct SampleRequest {
    pub histories: u32,
    /// Commits at which the test has several results.
    pub flaky_results: u32,
    /// Commits at which its one result is a failure.
    pub failures: u32,
    pub min_commits: u32,
    pub level: Level,
    pub seed: u64,
}

pub struct Sampled {
    pub test: String,
    /// With whether each is one of several at its commit.
    pub results: Vec<(Entry, bool)>,
}

/// For each commit of a stretch, its distinct results.
struct Candidate {
    test: String,
    commits: Vec<Vec<Entry>>,
}

pub struct Sampler {
    wanted: SampleRequest,
    /// By a lot that depends only on the seed and the stretch. Those with the lowest are kept.
    candidates: BTreeMap<usize, Candidate>,
}

impl Sampler {
    pub fn new(wanted: SampleRequest) -> Self {
        Self { wanted, candidates: BTreeMap::new() }
    }

    pub fn add(&mut self, history: &History) {
        let commits: Vec<_> = history.tested_commits().iter().map(|commit| commit.results(self.wanted.level)).collect();
        // FNV-1a, since no library's hash is promised to stay the same.
        let name = history
            .id
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        for stretch in self.stretches(&commits) {
            let lot = Generator::new(self.wanted.seed, Stream::Sample, name, stretch.start as u64).below(usize::MAX);
            let is_full = self.candidates.len() >= self.wanted.histories as usize;
            if is_full && self.candidates.last_key_value().is_none_or(|(highest, _)| lot > *highest) {
                continue;
            }
            let results = |results: &Vec<(&Entry, u32)>| results.iter().map(|(entry, _)| (*entry).clone()).collect();
            self.candidates.insert(
                lot,
                Candidate { test: history.id.clone(), commits: commits[stretch].iter().map(results).collect() },
            );
            if is_full {
                self.candidates.pop_last();
            }
        }
    }

    fn stretches(&self, commits: &[Vec<(&Entry, u32)>]) -> Vec<Range<usize>> {
        let SampleRequest { flaky_results, failures, min_commits, .. } = self.wanted;
        let is_event = |at: &usize| commits[*at].len() > 1 || commits[*at][0].0.fault.is_some();
        // Each is the position after an event, so that a stretch starts at one and ends before another.
        let edges: Vec<usize> = [0]
            .into_iter()
            .chain((0..commits.len()).filter(is_event).map(|at| at + 1))
            .chain([commits.len() + 1])
            .collect();
        let stretch = |edges: &[usize]| {
            let inside = &edges[1..edges.len() - 1];
            let is_fit = inside.iter().filter(|&&after| commits[after - 1].len() > 1).count() == flaky_results as usize;
            Some(edges[0]..edges[edges.len() - 1] - 1)
                .filter(|stretch| is_fit && stretch.len() >= min_commits.max(1) as usize)
        };
        edges.windows(flaky_results as usize + failures as usize + 2).filter_map(stretch).collect()
    }

    /// Distinct ones, from as many stretches as can be. There are fewer than were wanted if no more exist.
    pub fn finish(&self) -> impl Iterator<Item = Sampled> {
        let mut generator = Generator::new(self.wanted.seed, Stream::Sample, 0, u64::MAX);
        let mut turns: std::collections::VecDeque<_> =
            self.candidates.values().map(|candidate| (candidate, HashSet::new())).collect();
        let sample = move || {
            let (candidate, mut taken) = turns.pop_front()?;
            let flaky = || candidate.commits.iter().map(Vec::len).filter(|&results| results > 1);
            let draw = || flaky().map(|results| generator.below(results)).collect::<Vec<_>>();
            let mut choices = std::iter::repeat_with(draw).find(|choices| taken.insert(choices.clone()))?.into_iter();
            if taken.len() < flaky().fold(1, usize::saturating_mul) {
                turns.push_back((candidate, taken));
            }
            let choose = |results: &Vec<Entry>| match results.len() {
                1 => (results[0].clone(), false),
                _ => (results[choices.next().unwrap_or(0)].clone(), true),
            };
            Some(Sampled { test: candidate.test.clone(), results: candidate.commits.iter().map(choose).collect() })
        };
        std::iter::from_fn(sample).take(self.wanted.histories as usize)
    }
}
