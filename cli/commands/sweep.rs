//! `flakesift sweep`.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use clap::Args;
use flakesift_core::{policy::MOST_REPEATS, report::SCHEMA};
use flakesift_proto::v1;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::output::history::sweep::State;
use crate::output::history::sweep::SweptCommit;
use crate::{
    exit::{Exit, FailOn},
    flags::provenance::ProjectFlag,
    git::Commit,
    output::{self, Destination, WithTests, history::sweep},
    session::commits::{CommitJob, CommitSetup, CommitTester, Rerunning},
};

const REPEATS: u32 = 30;
const MOST_COMMITS: usize = 10_000;

#[derive(Args)]
pub struct Arguments {
    /// The commits after A up to B, along first parents, as git has it. A^..B includes A
    #[arg(value_name = "A..B")]
    range: String,

    /// Runs at each commit. --confidence stops each when its tests are settled instead [default: 30]
    #[arg(long, value_name = "N", conflicts_with = "confidence", value_parser = clap::value_parser!(u32).range(2..=i64::from(MOST_REPEATS)))]
    repeat: Option<u32>,

    /// Count the history's earlier runs too, and pass over commits that have enough of them
    #[arg(long)]
    reuse: bool,

    #[command(flatten)]
    rerunning: Rerunning,

    #[command(flatten)]
    project: ProjectFlag,
}

struct Sweep {
    commits: Vec<Commit>,
    branch: String,
    repeats: Option<u32>,
    reuses: bool,
    seed: u64,
    fail_on: Vec<FailOn>,
}

pub fn sweep(Arguments { range, repeat, reuse, rerunning, project }: Arguments) -> Result<Exit> {
    let repeats = rerunning.settings.confidence.is_none().then_some(repeat.unwrap_or(REPEATS));
    ensure!(!range.contains("..."), "give the range with two dots, as in main~10..main");
    ensure!(
        !rerunning.settings.fail_on.iter().any(|kind| matches!(kind, FailOn::Od | FailOn::Sensitive | FailOn::Nio)),
        "a sweep only repeats the original order, so its --fail-on takes flaky, nod, broken and none"
    );
    let CommitSetup { backend, destination, plan } = CommitSetup::of(rerunning, &project)?;
    let tip = range.rsplit("..").next().filter(|tip| !tip.is_empty()).unwrap_or("HEAD");
    let (commits, branch) = (plan.repository.commits(&range, MOST_COMMITS)?, plan.repository.branch(tip));
    let (seed, fail_on) = (plan.settings.seed.unwrap_or(0), plan.settings.fail_on.clone());
    let sweep = Sweep { commits, branch, repeats, reuses: reuse, seed, fail_on };
    plan.carry_out(backend, async |tester| sweep.run(tester, &destination, &plan.provenance.project).await)
}

impl Sweep {
    async fn run(&self, tester: &CommitTester<'_>, destination: &Destination, project: &str) -> Result<Exit> {
        let enough = if self.reuses { self.commits_with_enough_runs(tester).await? } else { HashSet::new() };
        output::say(&sweep::introduction(self.commits.len(), enough.len(), self.repeats));
        let jobs = futures::stream::iter(&self.commits)
            .map(|commit| self.test_commit(tester, commit, enough.contains(&commit.hash)));
        let commits: Vec<SweptCommit> = jobs.buffered(tester.commits_at_once().await?).try_collect().await?;
        if commits.iter().all(|commit| commit.state == State::DoesNotBuild) {
            let last = commits.last().map(|commit| commit.errors.join("\n")).unwrap_or_default();
            bail!(
                "no commit of the range builds. At the last one: {last}\nA checkout has only what git tracks, so its tests may need a --setup."
            );
        }
        let jobs = (!self.reuses).then(|| commits.iter().filter_map(|commit| commit.job.clone()).collect());
        let (summary, tests) = self.compare(tester, jobs).await?;
        ensure!(summary.total_tests > 0, "no test ran at any commit of the range. Check --target, and the limits");

        let fail_on = FailOn::or_usual(&self.fail_on);
        let is_found = |finding: &FailOn| match finding {
            FailOn::Flaky | FailOn::Nod => summary.flaky_tests > 0,
            FailOn::Broken => summary.consistently_failing_tests > 0,
            FailOn::Od | FailOn::Sensitive | FailOn::Nio | FailOn::None => false,
        };
        let is_cut = tester.is_spent() || commits.iter().any(|commit| commit.state == State::NotReached);
        let exit = if fail_on.iter().any(is_found) {
            Exit::Found
        } else if is_cut {
            Exit::Undecided
        } else {
            Exit::Success
        };
        let text = sweep::summary(&commits, &summary, &tests);
        let head = json!({"schema": SCHEMA, "project": project, "runs": tester.runs(), "commits": commits, "summary": summary});
        destination.deliver(&text, &[], &WithTests { head, tests })?;
        Ok(exit)
    }

    async fn test_commit(
        &self,
        tester: &CommitTester<'_>,
        Commit { hash, subject }: &Commit,
        has_enough: bool,
    ) -> Result<SweptCommit> {
        let swept = SweptCommit {
            commit: hash.clone(),
            subject: subject.clone(),
            state: State::Reused,
            job: None,
            runs: 0,
            errors: Vec::new(),
        };
        if has_enough {
            return Ok(swept);
        }
        let job = CommitJob {
            revision: tester.revision(hash, &self.branch)?,
            in_work_tree: false,
            repeats: self.repeats,
            targets: &[],
        };
        let Some(tested) = tester.test_commit(job).await? else {
            return Ok(SweptCommit { state: State::NotReached, ..swept });
        };
        let state = if tested.does_not_build() { State::DoesNotBuild } else { State::Tested };
        let swept = SweptCommit { state, job: tested.job, runs: tested.counts.runs, errors: tested.errors, ..swept };
        output::say(&sweep::progress(&swept, &tested.counts));
        Ok(swept)
    }

    async fn compare(
        &self,
        tester: &CommitTester<'_>,
        jobs: Option<Vec<String>>,
    ) -> Result<(v1::SweepSummary, Vec<v1::SweptTest>)> {
        let commits = self.commits.iter().map(|commit| commit.hash.clone()).collect();
        let request = v1::CompareCommitsRequest {
            scope: tester.scope(jobs),
            commits,
            seed: self.seed,
            targets: tester.targets(),
        };
        let pages: Vec<_> = match tester.client.compare_commits(request).await?.try_collect().await {
            Err(flakesift_client::Error::Refused { code: tonic::Code::NotFound, .. }) => Vec::new(),
            pages => pages?,
        };
        let summary = pages.first().and_then(|page| page.summary.clone()).unwrap_or_default();
        Ok((summary, pages.into_iter().flat_map(|page| page.tests).collect()))
    }

    async fn commits_with_enough_runs(&self, tester: &CommitTester<'_>) -> Result<HashSet<String>> {
        let ((summary, _), wanted) = (self.compare(tester, None).await?, self.repeats.unwrap_or(REPEATS));
        Ok(summary.runs_by_commit.into_iter().filter(|(_, runs)| *runs >= wanted).map(|(commit, _)| commit).collect())
    }
}
