//! `flakesift replay`.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use flakesift_coordinator::replay::Replay;
use flakesift_core::{
    outcome::{Failure, Status},
    plan::FIRST_TIMEOUT,
    provocation::Provocation,
    random::Seeds,
    report::counted,
    run::{Isolation, Launch, RunResult, Twist},
    suite::TestIx,
};
use flakesift_worker::{Executor, Request, Trouble};

use super::runtime;
use crate::{
    arguments,
    exit::Exit,
    input,
    output::{self, text::clean},
    settings::{is_command_name, text_of},
    signals::interruption,
};

pub fn replay(arguments: &arguments::Replay) -> Result<Exit> {
    let mut replay = Replay::parse(&input::read_text(&arguments.file)?)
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

fn cause(trouble: Trouble) -> anyhow::Error {
    let (Trouble::Fault(error) | Trouble::Refusal(error)) = trouble;
    error
}

async fn repeat(replay: &Replay, times: u32) -> Result<Exit> {
    let env = replay.env.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    let executor = Executor::prepare(replay.execution(env.collect()), None).await.map_err(cause)?;
    let test = clean(&replay.test);
    let condition = replay.condition.map(|condition| format!(", {}", condition.description())).unwrap_or_default();
    output::say(&format!("Replaying {test} after {}{condition}.", counted(replay.order.len() - 1, "other test")));
    let (twist, slowdown) = (replay.condition.map(Twist::Provoked), replay.condition.map_or(1, Provocation::slowdown));
    for run in 1..=times {
        let request = Request {
            tests: (0..).map(TestIx).zip(replay.order.iter().map(String::as_str)).collect(),
            modules: replay.load.as_ref().map(|modules| modules.iter().map(String::as_str).collect()),
            seeds: Seeds { hash: replay.hash_seed, generator: replay.generator_seed },
            launch: Launch::Fresh,
            twist: twist.as_ref(),
            is_drawn: false,
            wants_snapshots: false,
            isolation: Isolation { overlay: replay.overlay, private_network: replay.private_network },
            slots: vec![0],
            run: run.into(),
            test_timeout: replay
                .test_timeout_millis
                .map_or(FIRST_TIMEOUT, Duration::from_millis)
                .saturating_mul(slowdown),
            hints: "",
            pulse: Default::default(),
        };
        let result = executor.run(&request).await.map_err(cause)?;
        match outcome(replay, &result) {
            (Status::Passed, _) => {}
            (Status::Skipped, _) => bail!("{test} was skipped, so nothing was replayed. Check what it skips on"),
            (Status::NotRun, _) => {
                let incidents =
                    result.incidents.iter().map(|incident| format!("\n{} {}", incident.subject, incident.message));
                bail!("{test} did not run. Check that it still has that id.{}", incidents.collect::<String>())
            }
            (_, Failure { error_type, message }) => {
                output::print(&format!(
                    "FAILED {test}, in attempt {run}\n{}\n",
                    output::text::failure(&error_type, &message, usize::MAX)
                ))?;
                return Ok(Exit::Found);
            }
        }
    }
    output::print(&format!("PASSED {test}, in {}. --repeat N tries more often.\n", counted(times, "attempt")))?;
    Ok(Exit::Success)
}

fn outcome(replay: &Replay, result: &RunResult) -> (Status, Failure) {
    let asked = replay.order.iter().position(|id| *id == replay.test);
    let position = match &result.reordered {
        Some(order) => order.iter().position(|test| Some(test.index()) == asked),
        None => asked,
    };
    let Some(position) = position.filter(|&position| position < result.reached as usize) else {
        return (Status::NotRun, Failure::default());
    };
    let exception = result.exceptions.iter().find(|exception| exception.position as usize == position);
    exception.map_or((Status::Passed, Failure::default()), |exception| (exception.status, exception.failure.clone()))
}
