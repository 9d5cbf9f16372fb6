//! `flakesift bisect`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use flakesift_core::{
    history::bisect::{CERTAINTY, FIRST_RUNS},
    outcome::Tally,
    report::SCHEMA,
};
use flakesift_proto::v1::{self, BisectState};
use serde_json::json;

use crate::{
    exit::Exit,
    flags::{hiding, provenance::ProjectFlag, settings::Settings},
    git::Commit,
    output::{self, Destination, history::bisect},
    session::{
        answers,
        commits::{CommitJob, CommitSetup, CommitTester, Rerunning, TestedCommit},
    },
};

const MOST_COMMITS: usize = 99_999;
/// Without `--max-runs`. A flake of 1% among 1,000 commits takes about this many.
const MOST_RUNS: u64 = 10_000;

#[derive(Args)]
#[command(mut_args = hiding(&Settings::VERDICT_FLAGS))]
pub struct Arguments {
    /// The test's id
    test: String,

    /// A commit at which it is not flaky
    #[arg(long, value_name = "REF")]
    good: String,

    /// A later one at which it is
    #[arg(long, value_name = "REF", default_value = "HEAD")]
    bad: String,

    /// Stop when one commit has this probability
    #[arg(long, value_name = "P", default_value_t = CERTAINTY)]
    certainty: f64,

    /// Count the history's earlier runs too
    #[arg(long)]
    reuse: bool,

    #[command(flatten)]
    rerunning: Rerunning,

    #[command(flatten)]
    project: ProjectFlag,
}

struct Search {
    /// From the good one.
    commits: Vec<Commit>,
    branch: String,
    request: v1::BisectRequest,
    /// None to use the whole history.
    jobs: Option<Vec<String>>,
    most_runs: u64,
}

pub fn bisect(Arguments { test, good, bad, certainty, reuse, rerunning, project }: Arguments) -> Result<Exit> {
    ensure!(
        (0.5..1.0).contains(&certainty),
        "--certainty must be from 0.5 to below 1, such as 0.99, but it is {certainty}"
    );
    let CommitSetup { backend, destination, plan } = CommitSetup::of(rerunning, &project)?;
    let (first, last) = (plan.repository.resolve(&good)?, plan.repository.resolve(&bad)?);
    ensure!(first != last, "--good and --bad are the same commit. Give an earlier one as --good");
    ensure!(
        plan.repository.merge_base(&first, &last)? == first,
        "--good must be an ancestor of --bad. Check that they are not swapped"
    );
    let mut commits = plan.repository.commits(&format!("{first}..{last}"), MOST_COMMITS)?;
    commits.insert(0, Commit { hash: first, subject: String::new() });
    let hashes = commits.iter().map(|commit| commit.hash.clone()).collect();
    let request =
        v1::BisectRequest { test, commits: hashes, certainty: Some(certainty), ..v1::BisectRequest::default() };
    let most_runs = plan.settings.limits().max_runs.unwrap_or(MOST_RUNS);
    let mut search =
        Search { commits, branch: plan.repository.branch(&bad), request, jobs: (!reuse).then(Vec::new), most_runs };
    plan.carry_out(backend, async |tester| search.run(tester, &destination, &plan.provenance.project).await)
}

impl Search {
    async fn run(&mut self, tester: &CommitTester<'_>, destination: &Destination, project: &str) -> Result<Exit> {
        self.begin(tester).await?;
        let answer = loop {
            let answer = tester
                .client
                .bisect(v1::BisectRequest { scope: tester.scope(self.jobs.clone()), ..self.request.clone() })
                .await?;
            if answer.state() != BisectState::Searching || tester.runs() >= self.most_runs {
                break answer;
            }
            let Some((tested, tests)) = self.test_commit(tester, &answer.next_commit, answer.next_runs).await? else {
                break answer;
            };
            let seen = tests.into_iter().find(|(id, _)| *id == self.request.test).map(|(_, tally)| tally);
            output::say(&bisect::progress(&answer.next_commit, seen, tested.errors.first()));
            match seen {
                Some(tally) if tally.total() > 0 => {}
                None if tested.errors.is_empty() => self.request.absent.push(answer.next_commit),
                _ if tester.is_spent() => {}
                _ => self.request.untestable.push(answer.next_commit),
            }
        };
        let text = bisect::summary(&answer, &self.commits, tester.runs());
        let exit = if answer.state() == BisectState::Found && answer.likeliest.len() == 1 {
            Exit::Success
        } else {
            Exit::Undecided
        };
        let mut whole =
            json!({"schema": SCHEMA, "project": project, "runs": tester.runs(), "untestable": self.request.untestable});
        if let (Some(whole), serde_json::Value::Object(answer)) = (whole.as_object_mut(), json!(answer)) {
            whole.extend(answer.into_iter().filter(|(name, _)| !name.starts_with("next_")));
        }
        destination.deliver(&text, &[], &whole)?;
        Ok(exit)
    }

    /// Runs the test at the bad commit, and takes its whole id from there.
    async fn begin(&mut self, tester: &CommitTester<'_>) -> Result<()> {
        let (bad, pattern) = (self.request.commits.last().cloned().unwrap_or_default(), self.request.test.clone());
        let Some((tested, tests)) = self.test_commit(tester, &bad, FIRST_RUNS).await? else {
            bail!("the limits leave no room for a run. Raise --max-runs or --budget")
        };
        match &tests[..] {
            [(id, tally)] if tally.total() > 0 => {
                output::say(&bisect::progress(&bad, Some(*tally), None));
                self.request.test.clone_from(id);
                Ok(())
            }
            [(id, _)] => bail!("{id} is skipped at the bad commit, or was not reached. Give one at which it runs"),
            [] if tested.does_not_build() => bail!("the bad commit does not build: {}", tested.errors.join("\n")),
            [] => bail!("{pattern:?} matches no test at the bad commit. Give the id that `flakesift run` shows"),
            [(id, _), ..] => bail!(flakesift_core::select::too_many(&pattern, tests.len(), id)),
        }
    }

    /// With the ordinary outcomes of each test that was run. Nothing if a limit has been reached.
    async fn test_commit(
        &mut self,
        tester: &CommitTester<'_>,
        commit: &str,
        runs: u32,
    ) -> Result<Option<(TestedCommit, Vec<(String, Tally)>)>> {
        let targets = std::slice::from_ref(&self.request.test);
        let job = CommitJob {
            revision: tester.revision(commit, &self.branch)?,
            in_work_tree: false,
            repeats: Some(runs),
            targets,
        };
        let Some(tested) = tester.test_commit(job).await? else { return Ok(None) };
        let Some(job) = &tested.job else { return Ok(Some((tested, Vec::new()))) };
        self.jobs.iter_mut().for_each(|jobs| jobs.push(job.clone()));
        let tests = answers::report(tester.client, job)
            .await?
            .tests
            .into_iter()
            .map(|test| (test.id, test.outcomes.original))
            .collect();
        Ok(Some((tested, tests)))
    }
}
