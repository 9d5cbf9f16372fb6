//! A job's `--setup` command, and builds. What they write stays, but no process of theirs does.

use std::{ffi::OsString, path::Path, time::Duration};

use anyhow::{Result, anyhow};
use flakesift_proto::v1::Execution;

use super::{Process, Scratch, config::HelperConfig};
use crate::{error::TaskError, exit::Exit, tail::Tail};

const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// To read what is left in its pipe.
const DRAIN: Duration = Duration::from_secs(2);

pub(crate) struct Failed {
    /// In words that fit after "it".
    pub how: String,
    /// The end of what it printed.
    pub output: String,
}

pub(crate) async fn run_setup(execution: &Execution, project: &Path) -> Result<(), TaskError> {
    let scratch = Scratch::create().map_err(TaskError::Fault)?;
    let command = ["/bin/sh", "-c", &execution.setup].map(OsString::from);
    match run_unconfined(&command, &[], execution, project, &scratch).await.map_err(TaskError::Fault)? {
        None => Ok(()),
        Some(Failed { how, output }) => Err(TaskError::Refusal(anyhow!(
            "the --setup command {how}. Check that it works in a fresh checkout.\n{output}"
        ))),
    }
}

/// It gets the job's variables, and `variables` over those. An error is a fault of ours.
pub(crate) async fn run_unconfined(
    command: &[OsString],
    variables: &[(String, String)],
    execution: &Execution,
    project: &Path,
    scratch: &Scratch,
) -> Result<Option<Failed>> {
    let config = HelperConfig { folder: project.to_owned(), ..HelperConfig::default() };
    let variables = execution.env.iter().chain(variables.iter().map(|(name, value)| (name, value)));
    let variables = variables.map(|(name, value)| (name.as_str(), Some(value.into())));
    let (mut process, _) = Process::start(&config, command, variables.chain([("PWD", Some(project.into()))]), scratch)?;
    let mut output = Tail::default();
    let how = match process.wait(TIME_LIMIT, &mut output).await? {
        Some(Exit::Code(0)) => return Ok(None),
        Some(exit) => exit.to_string(),
        None => "did not end within an hour".to_owned(),
    };
    tokio::time::timeout(DRAIN, output.read_to_end(&mut process.output)).await.ok();
    Ok(Some(Failed { how, output: output.last_lines() }))
}
