//! A test's results along a project's commits, and what can be told from them.
//!
//! A [`History`] goes in, and a judgement comes out: a standing, a score, a triage or the next step of a bisection.
//! Each is a pure function, and none knows the planner or the store.

pub mod bisect;
pub mod carrying;
pub mod changes;
mod episodes;
pub mod evidence;
pub mod fisher;
pub mod gate;
pub mod inputs;
mod known;
pub mod phase;
pub mod presence;
pub mod quarantine;
pub mod ranking;
mod reasons;
pub mod recording;
pub mod recovery;
pub mod sample;
pub mod stability;
pub mod standing;
pub mod sweep;
pub mod timeline;
pub mod triage;

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
    hash::Hash,
    rc::Rc,
};

use self::{evidence::Evidence, presence::Later, recording::Judged, standing::Claim, timeline::Revision};
use crate::{
    outcome::{Failure, Mode, Side, Status, Tally},
    report::{Kind, Verdict},
    signature::{self, Signature, Slot},
};

/// Where results came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Job(u64),
    /// One report of a recording.
    Import {
        recording: u64,
        report: u32,
    },
}

impl Source {
    pub fn is_job(self) -> bool {
        matches!(self, Self::Job(_))
    }
}

/// A run, or a job's runs of one mode other than the original.
#[derive(Debug)]
pub struct RunInfo {
    pub revision: Rc<Revision>,
    /// The revision's rank in the project's [timeline].
    pub rank: u32,
    pub source: Source,
    pub unix_millis: u64,
    /// Empty if it is not known.
    pub worker: String,
    /// An imported run counts as one in the original order.
    pub mode: Mode,
    /// Nearly every test failed in it, so its failures say nothing of any one of them.
    pub is_outage: bool,
}

/// A failure that several results may share.
#[derive(Debug)]
pub struct Fault {
    pub raw: Failure,
    signature: OnceCell<Signature>,
    numbers: OnceCell<Vec<Slot>>,
}

impl Fault {
    pub fn new(raw: Failure) -> Rc<Self> {
        Rc::new(Self { raw, signature: OnceCell::new(), numbers: OnceCell::new() })
    }

    pub fn signature(&self) -> &Signature {
        self.signature.get_or_init(|| Signature::of(&self.raw))
    }

    pub(crate) fn numbers(&self) -> &[Slot] {
        self.numbers.get_or_init(|| signature::numbers(&self.raw))
    }

    /// Some reports tell of a failed attempt, and not how it failed.
    pub(crate) fn is_blank(&self) -> bool {
        self.raw.error_type.is_empty() && self.raw.message.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub run_info: Rc<RunInfo>,
    pub status: Status,
    /// For every failure, and nothing else.
    pub fault: Option<Rc<Fault>>,
    /// 1 for an ordinary run.
    pub count: u32,
}

impl Entry {
    /// Its pass or failure, unless its order was deliberately changed.
    pub(crate) fn ordinary_side(&self) -> Option<Side> {
        self.status.side().filter(|_| self.run_info.mode.is_ordinary())
    }

    pub(crate) fn tally(&self) -> Tally {
        match self.status.side() {
            Some(Side::Pass) => Tally { passed: self.count, failed: 0 },
            Some(Side::Fail) => Tally { passed: 0, failed: self.count },
            None => Tally::default(),
        }
    }
}

/// All that is recorded of one test in one project. Every judgement in this folder is a function of it.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub id: String,
    /// Its name in imported reports, if that is another.
    pub reported_as: String,
    /// They are sorted by the commit's rank, and then by time.
    pub entries: Vec<Entry>,
    /// What jobs found of it, other than that it is healthy, in the same order.
    pub findings: Vec<(Rc<RunInfo>, Judged)>,
    /// How often later jobs saw its failing order pass. That is 0 for a job whose suite lacked its culprit.
    pub rechecks: Vec<(Rc<RunInfo>, u32)>,
    /// It is left empty by a caller who knows that the test is there.
    pub later: Later,
    pub claim: Option<Claim>,
}

impl History {
    pub fn commits(&self) -> impl DoubleEndedIterator<Item = AtCommit<'_>> + Clone {
        by_commit(&self.entries)
    }

    /// All its entries, for a caller that knows them to be of the same code. Nothing if there are none.
    pub fn as_one_commit(&self) -> Option<AtCommit<'_>> {
        (!self.entries.is_empty()).then_some(AtCommit(&self.entries))
    }

    /// The commits at which it has an ordinary pass or failure.
    pub fn tested_commits(&self) -> Vec<AtCommit<'_>> {
        self.commits().filter(|commit| commit.ordinary().next().is_some()).collect()
    }

    /// Its signatures, the most common in ordinary runs first.
    pub fn signatures(&self) -> Vec<SignatureGroup<'_>> {
        let (mut groups, mut positions, mut seen) = (Vec::<SignatureGroup>::new(), HashMap::new(), HashSet::new());
        for (entry, fault) in self.entries.iter().filter_map(|entry| Some((entry, &**entry.fault.as_ref()?))) {
            let at = *positions.entry(fault.signature()).or_insert(groups.len());
            let revision = &*entry.run_info.revision;
            if at == groups.len() {
                let (first, last) = (revision, revision);
                groups.push(SignatureGroup { latest: fault, ordinary: 0, apart: 0, messages: 0, first, last });
            }
            let group = &mut groups[at];
            let count = if entry.ordinary_side().is_some() { &mut group.ordinary } else { &mut group.apart };
            *count = count.saturating_add(entry.count);
            group.messages += u32::from(seen.insert(&fault.raw));
            (group.latest, group.last) = (fault, revision);
        }
        groups.sort_by_key(|group| std::cmp::Reverse((group.ordinary, group.apart)));
        groups
    }

    /// Where it was last shown to be flaky, as one of IDoFT's categories. A commit without changes is preferred.
    pub fn flakiness(&self) -> Option<(&Revision, &'static str)> {
        let category = |judged: &Judged| match (judged.verdict, judged.kind) {
            (Verdict::Od, _) if !judged.is_deterministic => Some("NDOD"),
            (Verdict::Od, Some(Kind::Victim)) => Some("OD-Vic"),
            (Verdict::Od, Some(Kind::Brittle)) => Some("OD-Brit"),
            (Verdict::Od, None) => Some("OD"),
            (Verdict::Nod, _) => Some("NOD"),
            _ => None,
        };
        let episodes = Evidence::of(self).episodes;
        let are_flakes = episodes.interleave();
        let failures = episodes.short().filter(|_| are_flakes).flat_map(|episode| episodes.failures(episode));
        let mixed = failures.map(|&entry| (&*entry.run_info.revision, "UD"));
        let found = self.findings.iter().filter_map(|(at, judged)| Some((&*at.revision, category(judged)?)));
        mixed.chain(found).max_by_key(|(revision, _)| revision.uncommitted.is_empty())
    }
}

pub struct SignatureGroup<'a> {
    pub latest: &'a Fault,
    pub ordinary: u32,
    /// In shuffled, isolated and probing runs.
    pub apart: u32,
    /// Distinct raw texts.
    pub messages: u32,
    pub first: &'a Revision,
    pub last: &'a Revision,
}

pub(crate) fn by_commit(entries: &[Entry]) -> impl DoubleEndedIterator<Item = AtCommit<'_>> + Clone {
    entries.chunk_by(|a, b| a.run_info.rank == b.run_info.rank).map(AtCommit)
}

/// How much of two results must be equal for them to be the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Outcome,
    Type,
    Signature,
    Message,
}

impl Level {
    pub const ALL: [Self; 4] = [Self::Outcome, Self::Type, Self::Signature, Self::Message];

    /// Nothing for a pass.
    fn key(self, entry: &Entry) -> Option<(&str, &str)> {
        let fault = entry.fault.as_deref()?;
        Some(match self {
            Self::Outcome => ("", ""),
            Self::Type => (signature::simple_type(&fault.raw.error_type), ""),
            Self::Signature => (&fault.signature().error_type, &fault.signature().pattern),
            Self::Message => (signature::simple_type(&fault.raw.error_type), &fault.raw.message),
        })
    }
}

/// A test's entries at one revision. Never none.
#[derive(Clone, Copy)]
pub struct AtCommit<'a>(&'a [Entry]);

impl<'a> AtCommit<'a> {
    pub fn entries(self) -> &'a [Entry] {
        self.0
    }

    pub fn revision(self) -> &'a Revision {
        &self.0[0].run_info.revision
    }

    pub fn rank(self) -> u32 {
        self.0[0].run_info.rank
    }

    pub(crate) fn ordinary(self) -> impl DoubleEndedIterator<Item = &'a Entry> + Clone {
        self.0.iter().filter(|entry| entry.ordinary_side().is_some())
    }

    /// Of its ordinary runs.
    pub fn tally(self) -> Tally {
        self.tally_in(Mode::Original) + self.tally_in(Mode::Native)
    }

    pub fn tally_in(self, mode: Mode) -> Tally {
        self.0.iter().filter(|entry| entry.run_info.mode == mode).map(Entry::tally).sum()
    }

    /// One ordinary entry for each distinct result, with how many there are like it. A failure that says nothing is
    /// not taken to differ from those that do.
    pub fn results(self, level: Level) -> Vec<(&'a Entry, u32)> {
        let told = self.ordinary().find(|entry| entry.fault.as_ref().is_some_and(|fault| !fault.is_blank()));
        let or_told = |entry: &'a Entry| match &entry.fault {
            Some(fault) if fault.is_blank() => told.unwrap_or(entry),
            _ => entry,
        };
        counted(self.ordinary().map(or_told), |entry| level.key(entry))
    }
}

/// The first of each kind, in their order, with the number of that kind.
fn counted<T: Copy, K: Eq + Hash>(items: impl Iterator<Item = T>, kind: impl Fn(T) -> K) -> Vec<(T, u32)> {
    let (mut counts, mut positions) = (Vec::new(), rustc_hash::FxHashMap::default());
    for item in items {
        let at = *positions.entry(kind(item)).or_insert(counts.len());
        counts.extend((at == counts.len()).then_some((item, 0)));
        counts[at].1 += 1;
    }
    counts
}

/// Natural logarithms of the factorials, from 0 on.
struct LnFactorials(Vec<f64>);

impl LnFactorials {
    fn up_to(most: usize) -> Self {
        Self((0..=most as u64).map(statrs::function::factorial::ln_factorial).collect())
    }

    fn of(&self, number: u32) -> f64 {
        self.0[number as usize]
    }
}

/// The logarithm of a sum of numbers that are given as logarithms.
fn ln_sum(terms: impl IntoIterator<Item = f64>) -> f64 {
    terms.into_iter().fold(f64::NEG_INFINITY, |sum, term| {
        let (low, high) = if sum < term { (sum, term) } else { (term, sum) };
        if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
    })
}
