//! `flakesift sweep`.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use clap::Args;
use flakesift_core::{policy::MOST_REPEATS, report::SCHEMA};
use flakesift_proto::v1;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::json;

use super::lab::{Lab, Rerunning, Site, Visit};
use crate::{
    exit::{Exit, FailOn},
    git::Commit,
    output::{self, Destination, WithTests, history::sweep},
    provenance::ProjectFlag,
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

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Tested,
    Reused,
    DoesNotBuild,
    /// A limit ended the sweep first.
    NotReached,
}

#[derive(Serialize)]
pub struct SweptCommit {
    pub commit: String,
    pub subject: String,
    pub state: State,
    pub job: Option<String>,
    pub runs: u64,
    /// For a commit that was tested: the parts of the suite that could not be collected.
    pub errors: Vec<String>,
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
    let Site { venue, destination, plan } = Site::of(rerunning, &project)?;
    let tip = range.rsplit("..").next().filter(|tip| !tip.is_empty()).unwrap_or("HEAD");
    let (commits, branch) = (plan.repository.commits(&range, MOST_COMMITS)?, plan.repository.branch(tip));
    let (seed, fail_on) = (plan.settings.seed.unwrap_or(0), plan.settings.fail_on.clone());
    let sweep = Sweep { commits, branch, repeats, reuses: reuse, seed, fail_on };
    plan.carry_out(venue, async |lab| sweep.run(lab, &destination, &plan.provenance.project).await)
}

impl Sweep {
    async fn run(&self, lab: &Lab<'_>, destination: &Destination, project: &str) -> Result<Exit> {
        let enough = if self.reuses { self.commits_with_enough_runs(lab).await? } else { HashSet::new() };
        output::say(&sweep::introduction(self.commits.len(), enough.len(), self.repeats));
        let visits =
            futures::stream::iter(&self.commits).map(|commit| self.visit(lab, commit, enough.contains(&commit.hash)));
        let commits: Vec<SweptCommit> = visits.buffered(lab.commits_at_once().await?).try_collect().await?;
        if commits.iter().all(|commit| commit.state == State::DoesNotBuild) {
            let last = commits.last().map(|commit| commit.errors.join("\n")).unwrap_or_default();
            bail!(
                "no commit of the range builds. At the last one: {last}\nA checkout has only what git tracks, so its tests may need a --setup."
            );
        }
        let jobs = (!self.reuses).then(|| commits.iter().filter_map(|commit| commit.job.clone()).collect());
        let (summary, tests) = self.compare(lab, jobs).await?;
        ensure!(summary.total_tests > 0, "no test ran at any commit of the range. Check --target, and the limits");

        let fail_on = FailOn::or_usual(&self.fail_on);
        let is_found = |finding: &FailOn| match finding {
            FailOn::Flaky | FailOn::Nod => summary.flaky_tests > 0,
            FailOn::Broken => summary.consistently_failing_tests > 0,
            FailOn::Od | FailOn::Sensitive | FailOn::Nio | FailOn::None => false,
        };
        let is_cut = lab.is_spent() || commits.iter().any(|commit| commit.state == State::NotReached);
        let exit = if fail_on.iter().any(is_found) {
            Exit::Found
        } else if is_cut {
            Exit::Undecided
        } else {
            Exit::Success
        };
        let text = sweep::summary(&commits, &summary, &tests);
        let head =
            json!({"schema": SCHEMA, "project": project, "runs": lab.runs(), "commits": commits, "summary": summary});
        destination.deliver(&text, &[], &WithTests { head, tests })?;
        Ok(exit)
    }

    async fn visit(&self, lab: &Lab<'_>, Commit { hash, subject }: &Commit, has_enough: bool) -> Result<SweptCommit> {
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
        let visit = Visit {
            revision: lab.revision(hash, &self.branch)?,
            in_work_tree: false,
            repeats: self.repeats,
            targets: &[],
        };
        let Some(visited) = lab.visit(visit).await? else {
            return Ok(SweptCommit { state: State::NotReached, ..swept });
        };
        let state = if visited.does_not_build() { State::DoesNotBuild } else { State::Tested };
        let swept = SweptCommit { state, job: visited.job, runs: visited.counts.runs, errors: visited.errors, ..swept };
        output::say(&sweep::progress(&swept, &visited.counts));
        Ok(swept)
    }

    async fn compare(
        &self,
        lab: &Lab<'_>,
        jobs: Option<Vec<String>>,
    ) -> Result<(v1::SweepSummary, Vec<v1::SweptTest>)> {
        let commits = self.commits.iter().map(|commit| commit.hash.clone()).collect();
        let request =
            v1::CompareCommitsRequest { scope: lab.scope(jobs), commits, seed: self.seed, targets: lab.targets() };
        let pages: Vec<_> = match lab.client.compare_commits(request).await?.try_collect().await {
            Err(flakesift_client::Error::Refused { code: tonic::Code::NotFound, .. }) => Vec::new(),
            pages => pages?,
        };
        let summary = pages.first().and_then(|page| page.summary.clone()).unwrap_or_default();
        Ok((summary, pages.into_iter().flat_map(|page| page.tests).collect()))
    }

    async fn commits_with_enough_runs(&self, lab: &Lab<'_>) -> Result<HashSet<String>> {
        let ((summary, _), wanted) = (self.compare(lab, None).await?, self.repeats.unwrap_or(REPEATS));
        Ok(summary.runs_by_commit.into_iter().filter(|(_, runs)| *runs >= wanted).map(|(commit, _)| commit).collect())
    }
}
