//! Sorts a test's history into what its standing and a triage rest on.

use super::{
    Entry, History, Source,
    episodes::{Episodes, Nature},
    recovery::{Commit, Period, Runs},
};
use crate::{
    outcome::{Mode, Side},
    report::Verdict,
};

/// Older imports say nothing of today. A job's finding stands until it is overturned.
pub const TELLING_COMMITS: u32 = 1000;

pub(super) struct Evidence<'a> {
    pub episodes: Episodes<'a>,
    pub commits: Vec<Commit<'a>>,
    pub period: Option<Period<'a>>,
}

fn telling(history: &History) -> impl Iterator<Item = &Entry> + Clone {
    let oldest = history.entries.last().map_or(0, |last| last.run_info.rank.saturating_sub(TELLING_COMMITS));
    history.entries.iter().filter(move |entry| entry.run_info.rank >= oldest || entry.run_info.source.is_job())
}

/// Whether a test's standing depends on how it failed. For most it does not, and messages are slow to read.
pub fn needs_messages(history: &History) -> bool {
    Episodes::of(telling(history)).interleave_whatever_the_errors().is_none()
}

impl<'a> Evidence<'a> {
    pub fn of(history: &'a History) -> Self {
        let episodes = Episodes::of(telling(history));
        let mut flakes = episodes.short().flat_map(|episode| episodes.failures(episode)).peekable();
        let mut commits = Vec::<Commit>::with_capacity(episodes.runs.len());
        for entry in telling(history) {
            let run_info = &*entry.run_info;
            if commits.last().is_none_or(|last| last.first_run.rank != run_info.rank) {
                let (runs, all_ordinary) = Default::default();
                commits.push(Commit { first_run: run_info, runs, all_ordinary, finding: None });
            }
            let Some((commit, side)) = commits.last_mut().zip(entry.status.side()) else { continue };
            let (tally, runs) = (entry.tally(), &mut commit.runs);
            if run_info.mode.is_ordinary() {
                commit.all_ordinary = commit.all_ordinary + tally;
                if side == Side::Pass || flakes.next_if(|flake| std::ptr::eq(**flake, entry)).is_some() {
                    runs.ordinary = runs.ordinary + tally;
                }
                if run_info.mode == Mode::Native || !run_info.source.is_job() {
                    runs.native_passes += tally.passed;
                }
            } else if run_info.mode != Mode::Probe {
                runs.reordered = runs.reordered + tally;
                if history.lacked_culprit(run_info.source) {
                    runs.idle_passes = runs.idle_passes.saturating_add(tally.passed);
                }
            }
        }
        drop(flakes);
        // Where it never passed, a shuffle's failure is only more of a breakage.
        let broken = commits.iter_mut().filter(|commit| commit.runs.scored().passed == 0);
        broken.for_each(|commit| commit.runs = Runs { ordinary: commit.runs.ordinary, ..Runs::default() });

        let position = |commits: &[Commit], rank| commits.binary_search_by_key(&rank, |own| own.first_run.rank).ok();
        for found in history.findings.iter().filter(|(_, judged)| judged.verdict != Verdict::Broken) {
            position(&commits, found.0.rank).into_iter().for_each(|at| commits[at].finding = Some(found));
        }
        for (run_info, passes) in &history.rechecks {
            if let Some(at) = position(&commits, run_info.rank) {
                commits[at].runs.replays = commits[at].runs.replays.saturating_add(*passes);
            }
        }
        Self { period: Period::latest(&commits), episodes, commits }
    }

    /// Whether it was ever shown to be flaky.
    pub fn was_flaky(&self) -> bool {
        let by_a_job = |commit: &Commit| commit.finding.is_some() || commit.runs.reordered.failed > 0;
        self.commits.iter().any(by_a_job) || self.episodes.interleave()
    }

    /// The breakage that is over, if it has not failed since.
    pub fn mended(&self) -> Option<&[&'a Entry]> {
        let last = self.episodes.all.last().filter(|last| last.nature == Nature::Breakage)?;
        self.episodes.open().is_none().then(|| self.episodes.failures(last))
    }
}

impl History {
    fn lacked_culprit(&self, job: Source) -> bool {
        self.rechecks.iter().any(|(run_info, passes)| *passes == 0 && run_info.source == job)
    }
}
