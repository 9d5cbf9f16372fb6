//! Runs the project's own command for a driver, and passes on what a listener hears of its tests.

use std::{path::PathBuf, process::Command};

use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Channel, DriverFiles, Ended,
    child::{Line, watch},
};
use crate::{
    event::{Ending, Event, shortened},
    runner::Plan,
};

/// How a runner starts the project's own command, and listens to it. Listening must change no outcome.
pub trait OwnCommand: Serialize + DeserializeOwned {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended>;
}

/// What a native run is asked for. It may run more than `tests`, and should not run much more.
#[derive(Serialize, Deserialize)]
pub struct NativeRun {
    pub tests: Vec<String>,
    pub is_whole: bool,
    pub hints: String,
    script: Option<String>,
    /// How long a process may take to exit after its last test.
    grace_seconds: f64,
}

impl NativeRun {
    pub(super) fn of(plan: &Plan) -> Self {
        Self {
            tests: plan.tests.iter().map(|&id| id.to_owned()).collect(),
            is_whole: plan.is_whole,
            hints: plan.hints.to_owned(),
            script: plan.native_command.map(str::to_owned),
            grace_seconds: plan.test_timeout.as_secs_f64(),
        }
    }

    /// The command that the user has named.
    pub fn chosen(&self) -> Option<Command> {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(self.script.as_ref()?);
        Some(command)
    }

    /// The distinct files or modules of the tests, or none if all tests are wanted.
    pub fn parts<'a, T: Ord>(&'a self, part_of: impl Fn(&'a str) -> T) -> Vec<T> {
        let parts = self.tests.iter().filter(|_| !self.is_whole).map(|id| part_of(id));
        parts.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

/// Sends the worker the events of a native run.
pub struct Listener<'a> {
    channel: &'a mut Channel,
    grace_seconds: f64,
}

impl Listener<'_> {
    /// Runs `command`, and gives each line that it prints to `hear`. Code in its processes may write events to the named
    /// pipe `$FLAKESIFT_EVENTS`.
    pub fn watch(
        &mut self,
        mut command: Command,
        driver_files: &DriverFiles,
        mut hear: impl FnMut(&str, &mut Self),
    ) -> Result<Ended> {
        let pipe = driver_files.path("events")?;
        command.env("FLAKESIFT_EVENTS", &pipe).env("FLAKESIFT_GRACE", self.grace_seconds.to_string());
        watch(command, Some(&pipe), |line| match line {
            Line::Printed(line) => hear(line, self),
            Line::Sent(line) => serde_json::from_str(line).iter().for_each(|event| self.channel.send(event)),
        })
    }

    /// What the user would type.
    pub fn command(&mut self, command: String) {
        self.channel.send(&Event::Command { command });
    }

    pub fn began(&mut self, id: &str) {
        self.channel.send(&Event::Began { id: id.to_owned() });
    }

    pub fn paused(&mut self, id: &str) {
        self.channel.send(&Event::Paused { id: id.to_owned() });
    }

    pub fn outcome(&mut self, id: &str, ending: Ending) {
        self.channel.send(&Event::Outcome { id: id.to_owned(), ending });
    }

    pub fn differs(&mut self) {
        self.channel.send(&Event::Differs);
    }

    pub fn shared_failure(&mut self, name: &str, message: String) {
        self.channel.send(&Event::SharedFailure { name: name.to_owned(), message: shortened(message) });
    }

    pub fn uncollected(&mut self, module: &str, message: String) {
        self.channel.send(&Event::Uncollected { module: module.to_owned(), message: shortened(message) });
    }
}

pub fn drive_natively<C: OwnCommand>(instructions: &str, channel: &mut Channel) -> Result<()> {
    let (own, (scratch, run)): (C, (PathBuf, NativeRun)) = serde_json::from_str(instructions)?;
    let mut listener = Listener { channel, grace_seconds: run.grace_seconds };
    let Ended { exit, .. } = own.run_natively(&run, &DriverFiles::new(scratch), &mut listener)?;
    channel.send(&Event::Died { exit });
    Ok(())
}
