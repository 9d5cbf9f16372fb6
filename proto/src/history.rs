//! What `core` makes of a history, as the messages that tell it.

use flakesift_core::{
    history::{
        AtCommit, Entry, History, Level, Source,
        changes::{self, Change, ChangeKind},
        fisher::Method,
        recovery::{CountedRuns, Recovery},
        stability::{Criteria, Grade, Pattern, Stability},
        standing::{Condition, Standing},
        sweep::{Dependence, Totals, Variability},
        timeline::Revision,
        triage::{Judgement, Triage},
    },
    outcome::{Mode, Side, Status, Tally},
    report::{FailureCount, StandingChange, StandingChangeKind},
};

use crate::{encode_cause, encode_kind, encode_mode, encode_status, encode_verdict, paired_enums, v1};

// These keep one test's message under the 4 MiB that clients take by default.
const MOST_FAILURES: usize = 8;
const MOST_SIGNATURES: usize = 20;
const MOST_CHANGES: usize = 200;
const MOST_COMMITS: usize = 1000;
const MOST_SWEPT_COMMITS: usize = 10_000;
/// Of a test's latest commits. Earlier ones come without their failures.
const COMMITS_WITH_FAILURES: usize = 50;

paired_enums!(encode_level, decode_level, "level", Level, v1::Level, {
    Outcome => Outcome, Type => Type, Signature => Signature, Message => Message,
});

paired_enums!(encode_condition, decode_condition, "state", Condition, v1::TestState, {
    Od => Od, Nod => Nod, Flaky => Flaky, Unstable => Unstable, Broken => Broken, Recovered => Recovered,
    Healthy => Healthy, Gone => Gone,
});

paired_enums!(encode_change, decode_change, "change", StandingChangeKind, v1::StandingChangeKind, {
    New => New, Back => Back, Explained => Explained, Fixed => Fixed,
});

impl v1::StandingChange {
    pub fn of(kind: StandingChangeKind, standing: Standing) -> Self {
        Self { id: standing.id.clone(), kind: encode_change(kind), standing: Some(standing.into()) }
    }

    /// Nothing for a kind of a later release.
    pub fn in_short(self) -> Option<StandingChange> {
        let v1::Standing { owners, culprit_owners, .. } = self.standing?;
        Some(StandingChange { id: self.id, kind: decode_change(self.kind).ok()?, owners, culprit_owners })
    }
}

impl From<Standing> for v1::Standing {
    fn from(standing: Standing) -> Self {
        let Standing { condition, since, reason, needs, recovery, kind, cause, culprit, harm, .. } = standing;
        let Standing { owners, culprit_owners, .. } = standing;
        let (state, since, recovery) =
            (encode_condition(condition), since.as_ref().map(Into::into), recovery.map(Into::into));
        let (kind, cause) = (kind.map_or(0, encode_kind), encode_cause(cause));
        Self { state, since, reason, needs, recovery, kind, cause, culprit, harm, owners, culprit_owners }
    }
}

impl From<Recovery> for v1::Recovery {
    fn from(Recovery { counted_runs, passes, passes_needed, old_rate, replayed }: Recovery) -> Self {
        let counted_runs = match counted_runs {
            CountedRuns::Ordinary => v1::CountedRuns::Ordinary,
            CountedRuns::Native => v1::CountedRuns::Native,
            CountedRuns::Reordered => v1::CountedRuns::Reordered,
            CountedRuns::All => v1::CountedRuns::All,
        };
        Self { counted_runs: counted_runs.into(), passes, passes_needed, old_rate, replayed }
    }
}

impl v1::Standing {
    pub fn is_flaky(&self) -> bool {
        decode_condition(self.state).is_ok_and(Condition::is_flaky)
    }

    /// Its reason, and what it needs.
    pub fn sentences(&self) -> String {
        format!("{} {}", self.reason, self.needs).trim_end().to_owned()
    }
}

impl From<&Revision> for v1::Revision {
    fn from(revision: &Revision) -> Self {
        let Revision { commit, uncommitted, branch, commit_unix_millis, depth } = revision.clone();
        Self { commit, uncommitted, branch, commit_unix_millis, depth }
    }
}

impl From<v1::Revision> for Revision {
    fn from(v1::Revision { commit, uncommitted, branch, commit_unix_millis, depth }: v1::Revision) -> Self {
        Self { commit, uncommitted, branch, commit_unix_millis, depth }
    }
}

impl v1::Revision {
    /// For a sentence.
    pub fn name(&self) -> String {
        Revision::from(self.clone()).name()
    }
}

impl From<Tally> for v1::Tally {
    fn from(Tally { passed, failed }: Tally) -> Self {
        Self { passed, failed }
    }
}

impl From<Stability> for v1::Stability {
    fn from(Stability { score, grade, is_unstable, recent, pattern, sentence }: Stability) -> Self {
        let grade = match grade {
            Grade::Stable => v1::StabilityGrade::Stable,
            Grade::MildlyFlaky => v1::StabilityGrade::MildlyFlaky,
            Grade::SignificantlyFlaky => v1::StabilityGrade::SignificantlyFlaky,
        };
        let pattern = match pattern {
            Pattern::None => v1::FailurePattern::None,
            Pattern::Alternating => v1::FailurePattern::Alternating,
            Pattern::Streak => v1::FailurePattern::Streak,
            Pattern::OneWorker => v1::FailurePattern::OneWorker,
            Pattern::TimeOfDay => v1::FailurePattern::TimeOfDay,
        };
        let recent = recent.into_iter().map(|side| if side == Side::Pass { 'P' } else { 'F' }).collect();
        Self { score, grade: grade.into(), unstable: is_unstable, recent, pattern: pattern.into(), sentence }
    }
}

impl v1::CommitResults {
    fn of(commit: AtCommit, history: &History, with_failures: bool) -> Self {
        let [outcome, r#type, signature, message] = Level::ALL.map(|level| commit.results(level).len() as u32);
        let [shuffled, isolated, native, probe] =
            [Mode::Shuffled, Mode::Isolated, Mode::Native, Mode::Probe].map(|mode| Some(commit.tally_in(mode).into()));
        let found = history.findings.iter().rfind(|(run_info, _)| run_info.rank == commit.rank());
        Self {
            revision: Some(commit.revision().into()),
            unix_millis: commit.entries().iter().map(|entry| entry.run_info.unix_millis).max().unwrap_or(0),
            ordinary: Some(commit.tally().into()),
            native,
            skipped: commit.entries().iter().filter(|entry| entry.status == Status::Skipped).count() as u32,
            distinct: Some(v1::DistinctResults { outcome, r#type, signature, message }),
            shuffled,
            isolated,
            probe,
            verdict: found.map_or(0, |(_, judged)| encode_verdict(judged.verdict)),
            failures: if with_failures { failures(commit) } else { Vec::new() },
        }
    }
}

fn failures(commit: AtCommit) -> Vec<v1::FailureCount> {
    let mut results = commit.results(Level::Message);
    results.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let failure =
        |(entry, count): (&Entry, u32)| Some(FailureCount::new(entry.fault.as_ref()?.raw.clone(), count).into());
    results.into_iter().filter_map(failure).take(MOST_FAILURES).collect()
}

fn signatures(history: &History) -> Vec<v1::Signature> {
    let groups = history.signatures().into_iter().take(MOST_SIGNATURES);
    groups
        .map(|group| v1::Signature {
            r#type: group.latest.signature().error_type.clone(),
            pattern: group.latest.signature().pattern.clone(),
            ordinary_failures: group.ordinary,
            other_failures: group.apart,
            distinct_messages: group.messages,
            latest_message: group.latest.raw.message.clone(),
            first: Some(group.first.into()),
            last: Some(group.last.into()),
        })
        .collect()
}

fn latest<T>(all: &[T], most: usize) -> &[T] {
    &all[all.len().saturating_sub(most)..]
}

fn changes(found: &[Change], commits: &[AtCommit]) -> Vec<v1::BehaviourChange> {
    let revision = |at: usize| Some(commits[at].revision().into());
    let change = |Change { kind, before, after, between: [earliest, last] }: &Change| {
        let kind = match kind {
            ChangeKind::RegressionIntroduced => v1::ChangeKind::RegressionIntroduced,
            ChangeKind::Fixed => v1::ChangeKind::Fixed,
            ChangeKind::FlakinessIntroduced => v1::ChangeKind::FlakinessIntroduced,
            ChangeKind::RateChanged => v1::ChangeKind::RateChanged,
            ChangeKind::FailureChanged => v1::ChangeKind::FailureChanged,
        };
        v1::BehaviourChange {
            kind: kind.into(),
            revision: revision(after.commits.start),
            certainly_after: revision(earliest - 1),
            at_the_latest: revision(*last),
            before: Some(before.tally.into()),
            after: Some(after.tally.into()),
        }
    };
    latest(found, MOST_CHANGES).iter().map(change).collect()
}

impl v1::TestRecord {
    /// With its latest commits, or as many as it may have for 0.
    pub fn of(history: &History, standing: &Standing, criteria: Criteria, latest_commits: u32) -> Self {
        let (all, tested): (Vec<_>, _) = (history.commits().collect(), history.tested_commits());
        let searched = latest(&tested, MOST_COMMITS);
        let shown =
            latest(&all, if latest_commits == 0 { MOST_COMMITS } else { MOST_COMMITS.min(latest_commits as usize) });
        let results = |(at, commit): (usize, &AtCommit)| {
            v1::CommitResults::of(*commit, history, shown.len() - at <= COMMITS_WITH_FAILURES)
        };
        Self {
            id: history.id.clone(),
            reported_as: history.reported_as.clone(),
            flaky: standing.condition.is_flaky(),
            stability: Stability::of(history, criteria).map(Into::into),
            ordinary: Some(tested.iter().map(|commit| commit.tally()).sum::<Tally>().into()),
            total_commits: all.len() as u32,
            commits: shown.iter().enumerate().map(results).collect(),
            signatures: signatures(history),
            changes: changes(&changes::changes(&changes::table(searched), 1), searched),
            locators: standing.locators.clone().map(|found| (*found).into()),
            standing: Some(standing.clone().into()),
        }
    }
}

impl v1::ImportedTest {
    /// `history` has just the results in question. Nothing if there are none.
    pub fn of(history: &History) -> Option<Self> {
        let results = v1::CommitResults::of(history.as_one_commit()?, history, true);
        let v1::CommitResults { ordinary, skipped, distinct, failures, .. } = results;
        Some(Self {
            id: history.id.clone(),
            flaky: ordinary.is_some_and(|tally| tally.passed > 0 && tally.failed > 0),
            outcomes: Some(v1::ImportedOutcomes { imported: ordinary }),
            skipped,
            distinct,
            failures,
            locators: None,
        })
    }
}

impl From<&Totals> for v1::SweepSummary {
    fn from(totals: &Totals) -> Self {
        let levels = totals.levels.iter().zip(Level::ALL).map(|(counts, level)| v1::LevelSummary {
            level: encode_level(level),
            flaky_tests: counts.flaky_tests,
            consistently_failing_tests: counts.consistently_failing_tests,
            distinct_histories: counts.histories.to_string(),
        });
        let [by_verdict, .., by_message] = &totals.levels;
        Self {
            total_tests: totals.tests,
            total_commits: totals.commits() as u32,
            mean_commits_per_test: totals.mean_commits_per_test(),
            flaky_tests: by_verdict.flaky_tests,
            consistently_failing_tests: by_verdict.consistently_failing_tests,
            distinct_histories: by_message.histories.to_string(),
            levels: levels.collect(),
            runs_by_commit: Default::default(),
        }
    }
}

impl v1::SweptTest {
    /// Nothing for a test without an ordinary pass or failure.
    pub fn of(history: &History, among: &Totals, seed: u64) -> Option<Self> {
        let commits = Some(history.tested_commits()).filter(|commits| !commits.is_empty())?;
        let (variability, dependence) =
            (Variability::of(&commits, Level::Outcome), Dependence::of(&commits, among, seed));
        let method = match dependence.method {
            Method::Exact => v1::PValueMethod::Exact,
            Method::Bound => v1::PValueMethod::Bound,
            Method::MonteCarlo => v1::PValueMethod::MonteCarlo,
        };
        let shown = latest(
            &commits,
            if variability.is_flaky || variability.fails_consistently { MOST_SWEPT_COMMITS } else { 0 },
        );
        Some(Self {
            id: history.id.clone(),
            total_commits: commits.len() as u32,
            flaky: variability.is_flaky,
            fails_consistently: variability.fails_consistently,
            distinct_histories: Variability::of(&commits, Level::Message).histories.to_string(),
            p_value: dependence.p_value,
            p_value_method: method.into(),
            corrected_p_value: dependence.corrected_p_value,
            depends_on_commit: dependence.is_shown,
            changes: changes(&dependence.changes, &commits),
            commits: shown.iter().map(|&commit| v1::CommitResults::of(commit, history, false)).collect(),
            signatures: if shown.is_empty() { Vec::new() } else { signatures(history) },
        })
    }
}

impl v1::TriagedFailure {
    pub fn of(id: &str, triage: Triage) -> Self {
        let judgement = match triage.judgement {
            Judgement::KnownFlake => v1::Judgement::KnownFlake,
            Judgement::Regression => v1::Judgement::Regression,
            Judgement::Unknown => v1::Judgement::Unknown,
        };
        Self {
            id: id.to_owned(),
            judgement: judgement.into(),
            flake_probability: triage.flake_probability,
            reason: triage.reason,
            since: triage.since.as_ref().map(Into::into),
            standing: Some(triage.standing.into()),
            r#type: triage.fault.raw.error_type.clone(),
            message: triage.fault.raw.message.clone(),
            signature: triage.fault.signature().pattern.clone(),
            head: Some(triage.head.into()),
            before: Some(triage.before.into()),
            settled: triage.is_settled,
            part_of: String::new(),
            quarantined_as: String::new(),
        }
    }
}

impl v1::RecordedResult {
    pub fn of(test: &str, Entry { run_info, status, fault, count }: &Entry) -> Self {
        let raw = fault.as_ref().map(|fault| fault.raw.clone()).unwrap_or_default();
        Self {
            test: test.to_owned(),
            revision: Some((&*run_info.revision).into()),
            unix_millis: run_info.unix_millis,
            job: if let Source::Job(job) = run_info.source { job.to_string() } else { String::new() },
            mode: encode_mode(run_info.mode),
            worker: run_info.worker.clone(),
            status: encode_status(*status),
            r#type: raw.error_type,
            message: raw.message,
            signature: fault.as_ref().map(|fault| fault.signature().pattern.clone()).unwrap_or_default(),
            count: *count,
            ..Self::default()
        }
    }
}
