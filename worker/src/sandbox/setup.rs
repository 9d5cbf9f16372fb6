//! A job's `--setup` command. What it writes stays, but no process of it does.

use std::{ffi::OsString, path::Path, time::Duration};

use anyhow::anyhow;
use flakesift_proto::v1::Execution;

use super::{Exit, Process, Scratch, blueprint::Blueprint};
use crate::{Trouble, tail::Tail};

const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// To read what is left in its pipe.
const DRAIN: Duration = Duration::from_secs(2);

pub(crate) async fn run_setup(execution: &Execution, project: &Path) -> Result<(), Trouble> {
    let scratch = Scratch::create().map_err(Trouble::Fault)?;
    let blueprint = Blueprint { folder: project.to_owned(), ..Blueprint::default() };
    let variables = execution.env.iter().map(|(name, value)| (name.as_str(), Some(value.into())));
    let command = ["/bin/sh", "-c", &execution.setup].map(OsString::from);
    let mut process = Process::start(&blueprint, &command, variables.chain([("PWD", Some(project.into()))]), &scratch)
        .map_err(Trouble::Fault)?;
    let mut output = Tail::default();
    let watch = async {
        loop {
            tokio::select! {
                exit = process.helper.exit() => return exit,
                () = output.read_from(&mut process.output), if !output.closed => {}
            }
        }
    };
    let how = match tokio::time::timeout(TIME_LIMIT, watch).await {
        Ok(Ok(Exit::Code(0))) => return Ok(()),
        Ok(Ok(Exit::Code(code))) => format!("failed, with status {code}"),
        Ok(Ok(Exit::Signal(signal))) => format!("was killed by {signal}"),
        Ok(Ok(Exit::Failed(error))) => format!("could not run: {error}"),
        Ok(Err(error)) => return Err(Trouble::Fault(error)),
        Err(_) => "did not end within an hour".to_owned(),
    };
    tokio::time::timeout(DRAIN, output.read_to_end(&mut process.output)).await.ok();
    Err(Trouble::Refusal(anyhow!(
        "the --setup command {how}. Check that it works in a fresh checkout.\n{}",
        output.last_lines()
    )))
}
