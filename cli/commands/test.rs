//! `flakesift test`.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use flakesift_client::{Client, Code, Error};
use flakesift_core::{
    history::quarantine::expiry_note,
    report::{SCHEMA, counted},
};
use flakesift_pages::reports::test_run::JudgedRun;
use flakesift_proto::v1;
use flakesift_worker::{Again, GivenCommand, Heard};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::sync::oneshot;

use crate::{
    exit::{Exit, Interruption},
    flags::{
        QuarantineFlag, StoreLocation,
        provenance::{HEADING, ProvenanceFlags},
    },
    git::Repository,
    output::{self, files},
    quarantine::today,
    session::{
        backend::{Backend, IfMissing, project_folder},
        embedded::host_name,
        history::CurrentProject,
        runtime,
    },
    signals::interruption,
    testing::{Attempts, Step},
};

/// A coordinator that hangs must not hold the test job up for long.
const TIME_TO_CONNECT: Duration = Duration::from_secs(10);
const TIME_TO_ANSWER: Duration = Duration::from_secs(60);
/// Ctrl-C reaches the command by itself. A signal that only this process got is passed on after this.
const TIME_TO_STOP: Duration = Duration::from_secs(2);
/// Each has at most some kilobytes, and a request may have 4 MiB.
const TESTS_OF_A_REQUEST: usize = 250;
const NOT_STARTED: u8 = 127;

#[derive(Args)]
pub struct Arguments {
    /// Your test command, such as `pytest -n 8`, `go test ./...`, `cargo test`, `mvn verify` or `npm test`
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    files: Files,

    #[command(flatten)]
    history: HistoryFlags,
}

#[derive(Args)]
struct Files {
    /// Write what was made of each failure as JSON; - for standard output
    #[arg(long, value_name = "FILE|-")]
    json: Option<PathBuf>,

    /// Write it as Markdown, for a pull request or a step summary
    #[arg(long, value_name = "FILE|-")]
    markdown: Option<PathBuf>,

    /// Mark each failed test's line: as commands for GitHub Actions, or in a .json file as GitLab's report of code quality
    #[arg(long, value_name = "FILE|-")]
    annotations: Option<PathBuf>,
}

#[derive(Args)]
struct HistoryFlags {
    #[command(flatten)]
    quarantine_flag: QuarantineFlag,

    #[command(flatten)]
    location: StoreLocation,

    #[command(flatten)]
    provenance_flags: ProvenanceFlags,

    /// Only what was known where the commit left this branch can excuse a failure [default: the target of CI's pull
    /// request, or the commit before]
    #[arg(long, value_name = "REF", help_heading = HEADING)]
    base: Option<String>,
}

/// What a failure is judged against.
struct Known {
    /// Without chunks.
    request: v1::TriageRequest,
    notes: Vec<String>,
}

struct TestJob {
    /// It is away while it runs.
    command: Option<GivenCommand>,
    /// Without tests.
    run: v1::TestRun,
    attempts: Attempts,
    result: JudgedRun,
}

impl HistoryFlags {
    fn open(self, project: &Path) -> Result<(Backend, Known)> {
        let CurrentProject { backend, repository, provenance, .. } =
            CurrentProject::find(&self.location, &self.provenance_flags.project, IfMissing::Create)?;
        let provenance = self.provenance_flags.complete(provenance, project, repository.as_ref())?;
        let base =
            Repository::base_of(repository.as_ref(), &provenance.revision.clone().unwrap_or_default(), self.base)?;
        let entries = self.quarantine_flag.entries(project)?;
        let quarantined = entries.iter().filter(|entry| entry.holds(today())).map(|entry| entry.id.clone()).collect();
        let request =
            v1::TriageRequest { provenance: Some(provenance), base, quarantined, partial: true, ..Default::default() };
        Ok((backend, Known { request, notes: Vec::from_iter(expiry_note(&entries, today())) }))
    }
}

async fn within<T, E: Into<anyhow::Error>>(time: Duration, call: impl Future<Output = Result<T, E>>) -> Result<T> {
    let answer =
        tokio::time::timeout(time, call).await.map_err(|_| anyhow!("it gave no answer in {} s", time.as_secs()));
    answer?.map_err(Into::into)
}

impl TestJob {
    async fn run_command(&mut self, again: Again) -> Result<Heard> {
        let (mut command, (started, process)) = (self.command.take().context(Interruption)?, oneshot::channel());
        let interrupted = interruption()?;
        let mut running =
            tokio::task::spawn_blocking(move || (command.run(&again, |id| _ = started.send(id)), command));
        tokio::select! {
            ended = &mut running => {
                let (heard, command) = ended?;
                self.command = Some(command);
                heard
            }
            () = interrupted => {
                if let (Err(_), Ok(id)) = (tokio::time::timeout(TIME_TO_STOP, &mut running).await, process.await) {
                    kill(Pid::from_raw(id as i32), Signal::SIGTERM).ok();
                    running.await.ok();
                }
                Err(Interruption.into())
            }
        }
    }

    fn chunks(&self) -> impl Iterator<Item = Vec<v1::ReportChunk>> + use<> {
        let mut name = "the run".to_owned();
        let chunk = |tests: &[v1::RanTest]| {
            let run = Some(v1::TestRun { tests: tests.to_vec(), ..self.run.clone() });
            vec![v1::ReportChunk { name: std::mem::take(&mut name), run, ..Default::default() }]
        };
        Vec::from_iter(self.attempts.tests.chunks(TESTS_OF_A_REQUEST).map(chunk)).into_iter()
    }

    async fn triage(&self, client: &Client, known: &Known) -> Result<Vec<v1::TriagedFailure>> {
        let rest = self.chunks().map(|chunks| v1::TriageRequest { chunks, ..Default::default() });
        let requests = tokio_stream::iter([known.request.clone()].into_iter().chain(rest));
        Ok(within(TIME_TO_ANSWER, client.triage(requests)).await?.failures)
    }

    /// A token that may only read still judges, so that is no failure.
    async fn record(&mut self, client: &Client, known: Known) {
        let first = v1::ImportRequest { provenance: known.request.provenance, ..Default::default() };
        let rest = self.chunks().map(|chunks| v1::ImportRequest { chunks, ..Default::default() });
        match within(TIME_TO_ANSWER, client.import(tokio_stream::iter([first].into_iter().chain(rest)))).await {
            Ok(answer) => self.result.import = Some(answer.import),
            Err(error) => self.result.notes.push(match error.downcast_ref() {
                Some(Error::Refused { code: Code::PermissionDenied, .. }) => {
                    "This run is not recorded, as the token may only read.".into()
                }
                _ => format!("This run is not recorded: {error:#}."),
            }),
        }
    }

    async fn settle(&mut self, client: &Client, mut known: Known) -> Result<()> {
        let v1::Provenance { project, revision, .. } = known.request.provenance.clone().unwrap_or_default();
        (self.result.project, self.result.revision) = (project, revision);
        let mut triaged = Vec::new();
        let step = loop {
            if triaged.len() < self.attempts.failures() {
                self.result.notes.append(&mut known.notes);
                triaged = self.triage(client, &known).await?;
            }
            let again = match self.attempts.next(&triaged) {
                Step::Run(again) => again,
                step => break step,
            };
            let tests = match again.tests.len() {
                0 => String::new(),
                tests => format!("{} and ", counted(tests, "test")),
            };
            output::say(&format!(
                "\nflakesift: every failure is known or quarantined. Running the command again, for {tests}all that has not run yet.\n"
            ));
            let heard = self.run_command(again).await?;
            self.attempts.add(heard);
        };
        self.result.tests = self.attempts.judged(&triaged);
        let is_explained = !self.attempts.problems.is_empty() || self.result.tests.iter().any(|test| !test.excused);
        match step {
            Step::Pass => self.result.status = 0,
            _ if is_explained => {}
            _ if self.attempts.runs > 1 => {
                self.attempts.problems.push("The command did not pass without those tests either.".into())
            }
            _ => self.attempts.problems.push("The command's failure is not that of a test.".into()),
        }
        self.record(client, known).await;
        Ok(())
    }

    async fn judge(&mut self, opened: oneshot::Receiver<Result<(Backend, Known)>>) -> Result<()> {
        match within(TIME_TO_ANSWER, opened).await?? {
            (Backend::Coordinator(remote), known) => {
                self.settle(&within(TIME_TO_CONNECT, remote.client()).await?, known).await
            }
            (store, known) => store.with_client(None, async |client| self.settle(client, known).await).await,
        }
    }
}

impl Files {
    fn write(&self, project: &Path, run: &JudgedRun) -> Result<()> {
        let json = self.json.iter().map(|path| files::write(path, |out| output::write_json(out, run)));
        let markdown =
            self.markdown.iter().map(|path| files::write(path, |out| out.write_all(run.markdown().as_bytes())));
        let annotations =
            self.annotations.iter().map(|path| output::annotations::write(path, project, run.annotations()));
        Vec::from_iter(json.chain(markdown).chain(annotations)).into_iter().collect()
    }
}

pub fn test(Arguments { command, files, history }: Arguments) -> Result<Exit> {
    let (project, (sender, opened)) = (project_folder()?.canonicalize()?, oneshot::channel());
    let command = GivenCommand::new(command, project.clone());
    let seeds = Some(v1::RunSeeds { hash: command.seeds.hash, generator: command.seeds.generator });
    let unix_millis = jiff::Timestamp::now().as_millisecond().unsigned_abs();
    let run = v1::TestRun { unix_millis, worker: host_name(), seeds, tests: Vec::new() };
    let mut job = TestJob { command: Some(command), run, attempts: Attempts::default(), result: JudgedRun::default() };
    // The store is opened and git is asked while the tests run.
    let folder = project.clone();
    std::thread::spawn(move || sender.send(history.open(&folder)).ok());

    let runtime = runtime()?;
    let mut first = match runtime.block_on(job.run_command(Again::default())) {
        Err(error) if !error.is::<Interruption>() => {
            output::complain(&format!("{error:#}. Check its name, and that it is installed"));
            return Ok(Exit::With(NOT_STARTED));
        }
        heard => heard?,
    };
    (job.result.schema, job.result.command_status, job.result.status) = (SCHEMA, first.status, first.status);
    let obstacle = first.obstacle.take().unwrap_or(
        "it must start pytest, go test, cargo test, Maven, Gradle, Jest, Vitest or Playwright on this machine".into(),
    );
    job.attempts.add(first);
    if job.attempts.tests.is_empty() {
        job.result
            .notes
            .push(format!("No test was heard, so the command's own status stands. If tests did run: {obstacle}."));
    } else if let Err(error) = runtime.block_on(job.judge(opened)) {
        if error.is::<Interruption>() {
            return Err(error);
        }
        job.result.notes.push(format!("The history is out of reach, so the command's own status stands: {error:#}."));
    }
    let Attempts { tests, problems, runs, .. } = job.attempts;
    let result = JudgedRun { total_tests: tests.len(), problems, runs, ..job.result };
    output::test_run::summary(&result).lines().for_each(output::say);
    files.write(&project, &result).unwrap_or_else(|error| output::complain(&format!("{error:#}")));
    Ok(Exit::With(result.status as u8))
}
