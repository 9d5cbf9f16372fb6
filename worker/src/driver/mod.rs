//! A driver stands for a framework that cannot send the worker's events from one process.
//!
//! It is this same executable, started again inside the sandbox. It starts the framework's processes one after
//! another, and turns what they say into events. A runner that uses one implements [`Framework`].

mod accesses;
mod child;
mod given;
mod injected;
mod inspection;
mod lister;
mod native;
mod own_command;
mod relay;

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Write},
    os::fd::{FromRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flakesift_core::{
    browser::Replacement,
    provocation::Provocation,
    run::{Launch, Variation},
    suite::Abilities,
};
use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::signal::Signal,
};
use serde::{Deserialize, Serialize};

use crate::{
    conditions::ConditionSupport,
    event::{CHANNEL_FD, Event},
    runner::{Plan, RunLocation, Runner},
    sandbox::own_executable,
    toolchain::{Command, ToolchainInfo},
};

pub use self::{
    accesses::{Accesses, pair_library},
    child::{DriverFiles, Ended},
    given::{
        AfterRun, GivenRun, Invocation, Listening, Rerun, StandIn, end_with_stand_in, stand_in_if_asked, status_of,
    },
    injected::{Listed, list_injected, run_injected, run_traced},
    lister::Lister,
    native::{Listener, NativeRun, PROCESSES_WHEN_WIDE, now},
    own_command::{OwnCommand, drive_natively},
    relay::{Relay, RequestedTest, by_module},
};

const FLAG: &str = "--internal-driver";
const NATIVE_FLAG: &str = "--internal-native-driver";

/// Takes the line of instructions.
pub type Drive = fn(&str, &mut Channel) -> Result<()>;

/// All that a driver needs to know of a project's built tests. In a copy of the project, its paths lead into that.
pub trait Framework: OwnCommand + Send + Sync + 'static {
    fn profile(&self) -> Profile;

    fn list(&self, driver_files: &DriverFiles, lister: &mut Lister) -> Result<()>;

    fn run(&self, assignment: &Assignment, driver_files: &DriverFiles, relay: &mut Relay) -> Result<()>;

    /// As [`Runner::last_words`].
    fn last_words(output: &str) -> String;
}

#[derive(Default)]
pub struct Profile {
    /// The name by which the driver finds its part again.
    pub runner: &'static str,
    pub description: String,
    pub abilities: Abilities,
    pub toolchain: ToolchainInfo,
    pub condition_support: ConditionSupport,
    pub stack_signal: Option<Signal>,
    pub reports_late: bool,
}

/// A [`Plan`], as a driver gets it.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    tests: Vec<String>,
    /// The position of the first of them.
    first: usize,
    /// There is a checkpoint after this many tests, and the others get new processes.
    inspected: Option<usize>,
    pub provocation: Option<Provocation>,
    gated: bool,
    /// Run the tool's own command, and only watch it.
    pub is_plain: bool,
    pub is_drawn: bool,
    pub is_in_original_order: bool,
    pub wants_snapshots: bool,
    pub waits_longer: bool,
    pub replacements: Vec<Replacement>,
    pub hints: String,
}

impl Assignment {
    pub fn tests(&self) -> Vec<RequestedTest<'_>> {
        (self.first..).zip(&self.tests).map(|(position, id)| RequestedTest { position, id }).collect()
    }
}

pub fn runner<F: Framework>(framework: F) -> Result<Box<dyn Runner>> {
    let (profile, json) = (framework.profile(), serde_json::to_string(&framework)?);
    Ok(Box::new(Driven { profile, json, last_words: F::last_words }))
}

struct Driven {
    profile: Profile,
    json: String,
    last_words: fn(&str) -> String,
}

impl Runner for Driven {
    fn describe(&self) -> String {
        self.profile.description.clone()
    }

    fn abilities(&self) -> Abilities {
        Abilities { unseeded: true, ..self.profile.abilities }
    }

    fn reports_late(&self) -> bool {
        self.profile.reports_late
    }

    fn toolchain(&self) -> ToolchainInfo {
        self.profile.toolchain.clone()
    }

    fn condition_support(&self) -> ConditionSupport {
        self.profile.condition_support
    }

    fn invocation(&self, location: &RunLocation, plan: Option<&Plan>) -> Result<(Command, String)> {
        if let Some(plan) = plan.filter(|plan| plan.launch == Launch::Native) {
            return native_invocation(self.profile.runner, &self.json, location, plan);
        }
        let assignment = plan.map(|plan| Assignment {
            tests: plan.tests.iter().map(|&id| id.to_owned()).collect(),
            first: 0,
            inspected: match plan.variation {
                Some(&Variation::Inspected { tests, is_in_process: false, .. }) => Some(tests as usize),
                _ => None,
            },
            provocation: plan.variation.and_then(Variation::provocation),
            gated: plan.gated,
            is_plain: matches!(plan.launch, Launch::Plain { .. }),
            is_drawn: plan.is_drawn,
            is_in_original_order: plan.is_in_original_order,
            wants_snapshots: plan.wants_snapshots,
            waits_longer: plan.variation == Some(&Variation::LongerWaits),
            replacements: if let Some(Variation::Repaired(all)) = plan.variation { all.clone() } else { Vec::new() },
            hints: plan.hints.to_owned(),
        });
        let framework = relocated(&self.json, location.project, location.folder)?;
        let instructions = format!("[{framework},{}]", serde_json::to_string(&(location.scratch, assignment))?);
        let arguments = vec![own_executable()?.into(), FLAG.into(), self.profile.runner.into()];
        let stack_signal = self.profile.stack_signal;
        let environment = inspection::variables(plan.and_then(|plan| plan.variation), location.scratch);
        Ok((Command { arguments, environment, stack_signal, is_driver: true }, instructions))
    }

    fn last_words(&self, output: &str) -> String {
        (self.last_words)(output)
    }
}

/// As [`Runner::invocation`], for [`Launch::Native`]. `json` is that of the runner's [`OwnCommand`].
pub fn native_invocation(runner: &str, json: &str, location: &RunLocation, plan: &Plan) -> Result<(Command, String)> {
    let own = relocated(json, location.project, location.folder)?;
    let instructions = format!("[{own},{}]", serde_json::to_string(&(location.scratch, NativeRun::of(plan)))?);
    let arguments = vec![own_executable()?.into(), NATIVE_FLAG.into(), runner.into()];
    Ok((Command { arguments, environment: Vec::new(), stack_signal: None, is_driver: true }, instructions))
}

/// Replaces `from` wherever a path starts with it, in lists of paths and in options too.
fn relocated(json: &str, from: &Path, to: &Path) -> Result<String> {
    if from == to {
        return Ok(json.to_owned());
    }
    let escaped = |path| serde_json::to_string(path).map(|quoted| quoted[1..quoted.len() - 1].to_owned());
    let (from, to) = (escaped(from)?, escaped(to)?);
    let (mut moved, mut copied) = (String::new(), 0);
    for (at, _) in json.match_indices(&from) {
        let end = at + from.len();
        if json[..at].ends_with(['"', '=', ':', ',', ' ']) && json[end..].starts_with(['"', '/', ':', ',', ' ']) {
            moved.extend([&json[copied..at], &to]);
            copied = end;
        }
    }
    Ok(moved + &json[copied..])
}

/// The driver's end of its socket to the worker.
pub struct Channel {
    from_worker: BufReader<File>,
    to_worker: BufWriter<File>,
}

impl Channel {
    #[expect(unsafe_code, reason = "the descriptor is inherited, so nothing owns it")]
    fn inherited() -> Result<Self> {
        // SAFETY: the worker opened it for this process, which has not opened or wrapped any other yet.
        let socket = unsafe { OwnedFd::from_raw_fd(CHANNEL_FD) };
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        Self::over(socket.into())
    }

    pub(crate) fn over(socket: File) -> Result<Self> {
        Ok(Self { from_worker: BufReader::new(socket.try_clone()?), to_worker: BufWriter::new(socket) })
    }

    fn receive(&mut self) -> Result<String> {
        let mut line = String::new();
        self.from_worker.read_line(&mut line)?;
        Ok(line)
    }

    /// It goes with the next event that is sent. If the worker is gone, so is this process about to be.
    fn queue(&mut self, event: &Event) {
        serde_json::to_writer(&mut self.to_worker, event).ok();
        self.to_worker.write_all(b"\n").ok();
    }

    fn send(&mut self, event: &Event) {
        self.queue(event);
        self.to_worker.flush().ok();
    }
}

pub fn drive<F: Framework>(instructions: &str, channel: &mut Channel) -> Result<()> {
    let (framework, (scratch, assignment)): (F, (PathBuf, Option<Assignment>)) = serde_json::from_str(instructions)?;
    let driver_files = DriverFiles::new(scratch);
    let Some(mut assignment) = assignment else {
        framework.list(&driver_files, &mut Lister::new(channel))?;
        channel.send(&Event::Ready);
        channel.send(&Event::Done { lingering: false, is_red: false });
        return Ok(());
    };
    channel.send(&Event::Ready);
    if assignment.gated {
        channel.receive()?;
    }
    let mut relay = Relay::new(channel, assignment.tests.len());
    if let Some(inspected) = assignment.inspected {
        let others = assignment.tests.split_off(inspected.min(assignment.tests.len()));
        relay.checkpoint(Vec::new())?;
        framework.run(&assignment, &driver_files, &mut relay)?;
        if relay.is_cut_short {
            return Ok(());
        }
        relay.checkpoint(Vec::new())?;
        (assignment.first, assignment.tests) = (assignment.tests.len(), others);
    }
    framework.run(&assignment, &driver_files, &mut relay)?;
    if let Some(changes) = inspection::changes().filter(|_| !relay.is_cut_short) {
        relay.checkpoint(changes)?;
    }
    relay.finish();
    Ok(())
}

/// If this process was started as a driver, does that job and exits. `drive_of` takes a runner's name, and whether the
/// run is native.
pub fn run_if_asked(drive_of: fn(&str, bool) -> Option<Drive>) {
    let mut arguments = std::env::args_os().skip(1);
    let Some(flag) = arguments.next().filter(|flag| flag == FLAG || flag == NATIVE_FLAG) else { return };
    let driven = Channel::inherited().and_then(|mut channel| {
        let drive = arguments
            .next()
            .and_then(|name| drive_of(name.to_str()?, flag == NATIVE_FLAG))
            .context("unknown runner")?;
        // No test is to blame for a fault of the driver.
        drive(&channel.receive()?, &mut channel).inspect_err(|_| channel.send(&Event::Postponed))
    });
    if let Err(error) = &driven {
        writeln!(std::io::stderr(), "{error:#}").ok();
    }
    std::process::exit(if driven.is_ok() { 0 } else { 2 });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_that_start_in_the_project_are_relocated() {
        let json = r#"["/app","/app/a:/app/b","-Dx=/app/c","/lib/app/d","/apple"]"#;
        assert_eq!(
            relocated(json, Path::new("/app"), Path::new("/copy/app")).unwrap(),
            r#"["/copy/app","/copy/app/a:/copy/app/b","-Dx=/copy/app/c","/lib/app/d","/apple"]"#
        );
    }
}
