//! What the runners need in order to listen to a command that the user gives, outside any job and any sandbox.
//!
//! The command may start test tools any number of times. Each such invocation is named for its folder, its arguments
//! and how many like it came before. It writes its events to `NAME.events` in the run's folder, and its environment to
//! `NAME.variables`, so that its secrets are masked. If `NAME.rerun` is there, it ran before, and leaves out what is done.
//! The injected code of pytest and Node.js does the same.

use std::{
    collections::BTreeSet,
    fmt::Debug,
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use anyhow::{Context, Result};
use flakesift_core::random::Seeds;
use flakesift_snapshot::digest_of;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::{
    Channel, Listener, NativeRun,
    child::{Line, watch},
    native::PAUSE_MILLIS,
};
use crate::{
    exit::Exit,
    project_secrets::{Variables, own_variables},
};

const STAND_IN_FLAG: &str = "--internal-stand-in";

pub type AfterRun = Box<dyn FnOnce() -> Result<()>>;
/// Takes the run, and the real program with its arguments. It gives the exit status.
pub type StandIn = fn(&GivenRun, Command) -> Result<i32>;

/// How one toolchain is listened to.
pub struct Listening {
    /// A command that starts with one of these is for this toolchain alone.
    pub programs: &'static [&'static str],
    /// Under any other command, a project with one of these files is listened to.
    pub files: &'static [&'static str],
    /// Changes the command so that its tests are heard, with the same outcomes.
    pub attach: fn(&GivenRun, Seeds, &mut Command) -> Result<Option<AfterRun>>,
}

/// What became of an invocation's tests in the earlier runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rerun {
    pub done: BTreeSet<String>,
    /// Some frameworks call a test skipped when they stop before it.
    pub skipped: BTreeSet<String>,
    pub again: BTreeSet<String>,
    /// Of those that are done or to run again.
    pub failed: BTreeSet<String>,
    /// Of those that are done: the ones that have failed and not passed since, or pollute a test that is to run again.
    ///
    /// A process that stopped early, or that checks its tests as a whole, leaves out only these. What is left in it must
    /// meet the state that the others leave behind.
    pub apart: BTreeSet<String>,
    /// An earlier run has asked for that, by making `NAME.whole`.
    pub is_whole: bool,
}

impl Rerun {
    pub fn leaves_out(&self, id: &str) -> bool {
        self.done.contains(id) || self.skipped.contains(id)
    }

    pub fn lacks(&self, id: &str) -> bool {
        !self.leaves_out(id) && !self.again.contains(id)
    }
}

/// One run of the command.
#[derive(Clone, Serialize, Deserialize)]
pub struct GivenRun {
    pub project: PathBuf,
    pub folder: PathBuf,
    pub is_rerun: bool,
}

pub struct Invocation {
    channel: Channel,
    run: NativeRun,
    pub rerun: Option<Rerun>,
    variables: PathBuf,
}

impl Invocation {
    pub fn tell_variables(&self, variables: &Variables) -> Result<()> {
        Ok(fs::write(&self.variables, serde_json::to_vec(variables)?)?)
    }

    pub fn listener(&mut self) -> Listener<'_> {
        Listener::new(&mut self.channel, &self.run)
    }

    /// Runs `command`, with all that it prints on standard output, and gives each line to `hear`.
    pub fn watch(&mut self, mut command: Command, mut hear: impl FnMut(&str, &mut Listener)) -> Result<i32> {
        end_with_stand_in(&mut command);
        let mut listener = self.listener();
        let hear = |(Line::Printed(line) | Line::Sent(line)): Line| hear(line, &mut listener);
        Ok(match watch(command, None, PAUSE_MILLIS, io::stdout(), hear)?.exit {
            Exit::Code(code) => code,
            Exit::Signal(name) | Exit::Failed(name) => 128 + name.parse().unwrap_or(Signal::SIGKILL) as i32,
        })
    }
}

/// A request to stop reaches only the stand-in, and is meant for the real program.
#[cfg_attr(target_os = "linux", expect(unsafe_code, reason = "only the child itself can ask for that"))]
pub fn end_with_stand_in(command: &mut Command) -> &mut Command {
    #[cfg(target_os = "linux")]
    // SAFETY: The closure makes one system call, and neither allocates nor locks.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?));
    }
    command
}

/// As a shell gives it.
pub fn status_of(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

impl GivenRun {
    pub fn begin(&self, arguments: impl Debug) -> Result<Invocation> {
        let name = digest_of(format!("{:?}", (std::env::current_dir()?, arguments)).as_bytes()).sha256;
        let mut paths = (0..).map(|serial| self.folder.join(format!("{name}-{serial}.events")));
        let create = |path: PathBuf| match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => None,
            created => Some(created.map(|file| (file, path))),
        };
        let (events, path) = paths.find_map(create).context("there are too many invocations")??;
        let rerun =
            fs::read(path.with_extension("rerun")).ok().map(|text| serde_json::from_slice(&text)).transpose()?;
        let variables = path.with_extension("variables");
        let invocation = Invocation { channel: Channel::over(events)?, run: NativeRun::default(), rerun, variables };
        invocation.tell_variables(&own_variables()).map(|()| invocation)
    }

    /// `path` as ids have it.
    pub fn relative(&self, path: &Path) -> String {
        crate::files::relative(&self.project, path)
    }

    /// The words that have flakesift start the stand-in of that name. The real program and its arguments follow.
    pub fn stand_in(&self, name: &str) -> Result<Vec<String>> {
        let own = std::env::current_exe()?.display().to_string();
        Ok(vec![own, STAND_IN_FLAG.into(), name.into(), self.folder.display().to_string()])
    }

    /// Puts the stand-in for `program` in its place, wherever in the command that is started.
    pub fn stand_in_for(&self, program: &str, command: &mut Command) -> Result<()> {
        fs::write(self.folder.join("run.json"), serde_json::to_vec(self)?)?;
        let (given, start) = (Path::new(command.get_program()), self.stand_in(program)?);
        if given.ends_with(program) {
            let mut direct = Command::new(&start[0]);
            direct.args(&start[1..]).arg(given).args(command.get_args());
            *command = direct;
            return Ok(());
        }
        let (folder, start) = (self.folder.join("bin"), shlex::try_join(start.iter().map(String::as_str))?);
        if which::which(program).is_ok() {
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(program), format!("#!/bin/sh\nexec {start} {program} \"$@\"\n"))?;
            fs::set_permissions(folder.join(program), fs::Permissions::from_mode(0o700))?;
            let usual = std::env::var_os("PATH").unwrap_or_default();
            command.env("PATH", std::env::join_paths([folder].into_iter().chain(std::env::split_paths(&usual)))?);
        }
        Ok(())
    }
}

/// If this process was started in the place of a test tool, does that job and exits.
pub fn stand_in_if_asked(stand_in_of: fn(&str) -> Option<StandIn>) {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let [flag, name, folder, program, rest @ ..] = &arguments[..] else { return };
    let Some(stand_in) = name.to_str().filter(|_| flag == STAND_IN_FLAG).and_then(stand_in_of) else { return };
    let stand = || {
        let run: GivenRun = serde_json::from_slice(&fs::read(Path::new(folder).join("run.json"))?)?;
        let (present, ours) = (std::env::var_os("PATH").unwrap_or_default(), run.folder.join("bin"));
        let mut command = Command::new(program);
        command.args(rest);
        command.env("PATH", std::env::join_paths(std::env::split_paths(&present).filter(|own| *own != ours))?);
        stand_in(&run, command)
    };
    std::process::exit(stand().unwrap_or_else(|error| {
        eprintln!("error: cannot run {}: {error:#}", program.display());
        127
    }));
}
