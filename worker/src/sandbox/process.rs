//! The worker's end of a helper.

use std::{
    ffi::OsString, io::PipeReader, os::unix::process::CommandExt, path::PathBuf, process::Stdio, time::Duration,
};

use anyhow::{Context, Result, anyhow};
use command_fds::{CommandFdExt, FdMapping};
use flakesift_core::report::Change;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::UnixStream,
    process::{Child, ChildStderr, ChildStdin, ChildStdout},
};

use super::{
    Scratch,
    config::{Access, Answer, CHECKPOINT, EASE, HELPER_FLAG, HelperConfig, STOP, STRESS, Undo},
};
use crate::{event::CHANNEL_FD, exit::Exit, tail::Tail};

/// Held by the helper while it lives, so that the scratch folder is not removed from under it.
pub(super) const LEASE_FD: i32 = 4;
/// A socket for each [`Access`].
pub(super) const ACCESSES_FD: i32 = 5;
/// A pipe that closes when the helper has ended.
pub(super) const PRESENCE_FD: i32 = 6;

/// Dropping this ends the process and everything that it started.
pub struct Process {
    pub channel: UnixStream,
    /// Its standard output and error.
    pub output: ChildStderr,
    pub orders: HelperInput,
    pub helper: Helper,
    pub accesses: Accesses,
}

pub struct Accesses(Lines<BufReader<UnixStream>>);

pub struct HelperInput(ChildStdin);

pub struct Helper {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

pub(crate) fn own_executable() -> Result<PathBuf> {
    // This still names the right program after an upgrade has replaced its file.
    let own = PathBuf::from("/proc/self/exe");
    Ok(if own.exists() { own } else { std::env::current_exe()? })
}

pub(super) fn helper_command(config: &HelperConfig) -> Result<std::process::Command> {
    let mut command = std::process::Command::new(own_executable()?);
    command.arg0("flakesift").arg(HELPER_FLAG).arg(serde_json::to_string(config)?);
    // A group of its own keeps the terminal's Ctrl-C from reaching tests, which would report it as a failure.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

impl Process {
    /// Also gives a pipe that closes when nothing of the process is left.
    pub(super) fn start<'a>(
        config: &HelperConfig,
        arguments: &[OsString],
        environment: impl Iterator<Item = (&'a str, Option<OsString>)>,
        scratch: &Scratch,
    ) -> Result<(Self, PipeReader)> {
        let socket = || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            anyhow::Ok((UnixStream::from_std(ours)?, theirs))
        };
        let ((channel, theirs), (accesses, their_accesses), (presence, present)) =
            (socket()?, socket()?, std::io::pipe()?);
        let mut command = helper_command(config)?;
        command.args(arguments).fd_mappings(vec![
            FdMapping { parent_fd: theirs.into(), child_fd: CHANNEL_FD },
            FdMapping { parent_fd: scratch.lease()?, child_fd: LEASE_FD },
            FdMapping { parent_fd: their_accesses.into(), child_fd: ACCESSES_FD },
            FdMapping { parent_fd: present.into(), child_fd: PRESENCE_FD },
        ])?;
        for (name, value) in environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let mut child = tokio::process::Command::from(command).spawn().context("cannot start a process")?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((orders, answers), output) = pipes.context("the helper has no pipes")?;
        let helper = Helper { child, answers: BufReader::new(answers).lines() };
        let accesses = Accesses(BufReader::new(accesses).lines());
        Ok((Self { channel, output, orders: HelperInput(orders), helper, accesses }, presence))
    }

    /// After an error, the sandbox is no longer pristine.
    pub async fn undo(&mut self, undo: Undo) -> Result<()> {
        self.orders.0.write_all(&[undo as u8]).await?;
        let answer = self.helper.answers.next_line().await?.context("the sandbox has ended")?;
        serde_json::from_str::<Option<String>>(&answer)?.map_or(Ok(()), |obstacle| Err(anyhow!(obstacle)))
    }

    /// For a process that sends no events. Nothing if it is still going after `limit`.
    pub(super) async fn wait(&mut self, limit: Duration, output: &mut Tail) -> Result<Option<Exit>> {
        let watch = async {
            loop {
                tokio::select! {
                    exit = self.helper.exit() => return exit,
                    _ = self.accesses.next() => self.accesses.go_on().await,
                    () = output.read_from(&mut self.output), if !output.closed => {}
                }
            }
        };
        tokio::time::timeout(limit, watch).await.ok().transpose()
    }

    pub(super) async fn finish(self) {
        let Self { mut helper, orders, accesses, channel, output } = self;
        drop((orders, accesses, channel, output));
        helper.child.wait().await.ok();
    }
}

impl Accesses {
    /// Safe to cancel. It waits for ever once the helper is gone.
    pub async fn next(&mut self) -> Access {
        match self.0.next_line().await.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
            Some(access) => access,
            None => std::future::pending().await,
        }
    }

    /// Lets the process of the last access go on.
    pub async fn go_on(&mut self) {
        self.0.get_mut().write_all(&[0]).await.ok();
    }
}

/// These fail only if the helper is gone, which its exit reports.
impl HelperInput {
    pub async fn stop(&mut self) {
        self.0.write_all(&[STOP]).await.ok();
    }

    pub async fn stress(&mut self, is_on: bool) {
        self.0.write_all(&[if is_on { STRESS } else { EASE }]).await.ok();
    }
}

impl Helper {
    /// Gives the files that have changed since the first checkpoint.
    pub async fn checkpoint(&mut self, orders: &mut HelperInput) -> Result<Vec<Change>> {
        orders.0.write_all(&[CHECKPOINT]).await?;
        let answer = self.answers.next_line().await?.unwrap_or_default();
        serde_json::from_str(&answer).context("a test process ended while its files were inspected")
    }

    /// Safe to cancel.
    pub async fn exit(&mut self) -> Result<Exit> {
        let line = self.answers.next_line().await?.context("the process that supervised a run was killed")?;
        Ok(serde_json::from_str::<Answer>(&line)?.exit)
    }
}
