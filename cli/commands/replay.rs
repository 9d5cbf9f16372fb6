//! `flakesift replay`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use flakesift_coordinator::replay::{DOWNLOADS, Replay};
use flakesift_core::{
    delay::Delay,
    outcome::{Failure, Status},
    random::Seeds,
    report::counted,
};
use flakesift_worker::Executor;

use crate::{
    exit::Exit,
    flags::{
        remote::Remote,
        settings::{is_command_name, text_of},
    },
    input,
    output::{self, text::clean},
    session::{
        backend::located,
        replaying::{NamedRun, cause},
        runtime,
    },
    signals::interruption,
};

#[derive(Args)]
pub struct Arguments {
    /// The replay file that a report's `reproduce` command names. One that is missing is fetched from the coordinator
    pub file: PathBuf,

    /// Run it up to this many times, until the test fails
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub repeat: u32,

    /// The interpreter, if not the one that the job used
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,

    #[command(flatten)]
    remote: Remote,
}

/// The file of a job that this machine has not watched is still on its coordinator.
fn text_of_file(Arguments { file, remote, .. }: &Arguments) -> Result<String> {
    let name = file.strip_prefix(DOWNLOADS).ok().and_then(Path::to_str).filter(|_| !file.exists());
    let Some((name, (job, _))) = name.zip(name.and_then(|name| name.split_once('-'))) else {
        return input::read_text(file);
    };
    let remote = located(remote)?;
    ensure!(
        remote.coordinator.is_some(),
        "there is no file {}. If job {job} ran on a coordinator, give that with --coordinator",
        file.display()
    );
    runtime()?.block_on(async { Ok(remote.client().await?.replay(job, name).await?) })
}

pub fn replay(arguments: &Arguments) -> Result<Exit> {
    let mut replay = Replay::parse(&text_of_file(arguments)?)
        .with_context(|| format!("cannot replay {}", arguments.file.display()))?;
    // The file may have come from CI, or from another checkout.
    let here = std::env::current_dir()?;
    if here.join(&replay.module).exists() || !Path::new(&replay.project_dir).exists() {
        replay.project_dir = text_of(&here)?;
    }
    replay
        .runner_options
        .retain(|name, python| name != "python" || !python.contains('/') || Path::new(python).exists());
    if let Some(python) = &arguments.python {
        let python = if is_command_name(python, &here) { python.clone() } else { here.join(python) };
        replay.runner_options.insert("python".into(), text_of(&python)?);
    }
    for name in replay.env.iter().filter(|name| std::env::var_os(name).is_none()) {
        output::remark(&format!(
            "The job had --env {0}, which is not set here. Set {0} if the test needs it.",
            clean(name)
        ));
    }
    runtime()?.block_on(async {
        let interrupted = interruption()?;
        tokio::select! {
            exit = repeat(&replay, arguments.repeat) => exit,
            () = interrupted => Ok(Exit::Interrupted),
        }
    })
}

async fn repeat(replay: &Replay, times: u32) -> Result<Exit> {
    let env = replay.env.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    let executor = Executor::prepare(replay.execution(env.collect()), None).await.map_err(cause)?;
    let (test, run, mut hints) = (clean(&replay.test), NamedRun::from(replay), String::new());
    let condition =
        replay.delay.as_ref().map(Delay::description).or(replay.condition.map(|own| own.description().into()));
    let condition = condition.map(|words| format!(", {}", clean(&words))).unwrap_or_default();
    if let (Some(_), Some(partner)) = (replay.pairing, replay.order.first()) {
        output::say(&format!("Replaying {test} beside {}.", clean(partner)));
        hints = executor.listing().await.map_err(cause)?.hints;
    } else {
        output::say(&format!("Replaying {test} after {}{condition}.", counted(replay.order.len() - 1, "other test")));
    }
    let seeds = Seeds { hash: replay.hash_seed, generator: replay.generator_seed };
    for attempt in 1..=times {
        let outcomes = run.make(&executor, &hints, seeds, attempt.into()).await?;
        match outcomes.of(&replay.test) {
            (Status::Passed, _) => {}
            (Status::Skipped, _) => bail!("{test} was skipped, so nothing was replayed. Check what it skips on"),
            (Status::NotRun, _) => {
                let incidents = outcomes.incidents.iter().map(|incident| format!("\n{incident}"));
                bail!("{test} did not run. Check that it still has that id.{}", incidents.collect::<String>())
            }
            (_, Failure { error_type, message }) => {
                output::print(&format!(
                    "FAILED {test}, in attempt {attempt}\n{}\n",
                    output::text::failure(&error_type, &message, usize::MAX)
                ))?;
                return Ok(Exit::Found);
            }
        }
    }
    output::print(&format!("PASSED {test}, in {}. --repeat N tries more often.\n", counted(times, "attempt")))?;
    Ok(Exit::Success)
}
