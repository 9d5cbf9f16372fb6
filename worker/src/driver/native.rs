//! What a run of the project's own command is asked for, and the listener that passes on what is heard of its tests.

use std::{
    ffi::OsString,
    fs,
    ops::Range,
    process::Command,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use flakesift_core::{
    overlap::{Arrangement, Concurrency, Pairing},
    run::Variation,
};
use serde::{Deserialize, Serialize};

use super::{
    Channel, DriverFiles, Ended,
    child::{Line, watch},
};
use crate::{
    event::{Ending, Event, Reported, shortened},
    runner::Plan,
};

/// A process costs far more memory than a thread, so a wide run has only so many.
pub const PROCESSES_WHEN_WIDE: u32 = 8;
/// Some frameworks' tests are timed by when their lines come.
pub(super) const PAUSE_MILLIS: u8 = 1;
const RESHUFFLING_SECONDS: f64 = 1.5;

/// In seconds since 1970.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// What a native run is asked for. It may run more than `tests`, and should not run much more.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NativeRun {
    pub tests: Vec<String>,
    pub is_whole: bool,
    pub hints: String,
    pub(super) arrangement: Option<Arrangement>,
    pub(super) seed: u32,
    pub(super) script: Option<String>,
    /// How long a process may take to exit after its last test.
    pub(super) grace_seconds: f64,
}

impl NativeRun {
    pub(super) fn of(plan: &Plan) -> Self {
        let arrangement = plan.variation.and_then(Variation::arrangement);
        Self {
            tests: plan.tests.iter().map(|&id| id.to_owned()).collect(),
            is_whole: plan.is_whole,
            hints: plan.hints.to_owned(),
            arrangement,
            // Some frameworks take only a positive number of 32 bits.
            seed: (plan.seeds.generator >> 1).max(1),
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
        let parts = self.tests.iter().filter(|_| !self.is_whole || self.pairing().is_some()).map(|id| part_of(id));
        parts.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// For a shuffled run: the words that go before each of `binaries`, so that a quick one gets many orders.
    ///
    /// Tests of a few microseconds seldom overlap, and one start of such a binary costs far less than its build tool's.
    /// A seed is added to `seed_flag`.
    pub fn reshuffling(
        &self,
        seed_flag: &str,
        binaries: usize,
        driver_files: &DriverFiles,
    ) -> Result<Option<Vec<String>>> {
        let Some(seed) = self.shuffle_seed() else { return Ok(None) };
        let script = driver_files.file("reshuffle.sh", [include_str!("reshuffle.sh")])?.display().to_string();
        let seconds = format!("{:.3}", RESHUFFLING_SECONDS / binaries.max(1) as f64);
        Ok(Some(vec!["/bin/sh".into(), script, seconds, seed.to_string(), seed_flag.into()]))
    }

    /// The seed by which the tests are to be shuffled.
    pub fn shuffle_seed(&self) -> Option<u32> {
        matches!(self.arrangement, Some(Arrangement::Shuffled { .. })).then_some(self.seed)
    }

    /// Whether it is to run as on a machine with many cores.
    pub fn is_wide(&self) -> bool {
        self.arrangement == Some(Arrangement::Shuffled { is_wide: true })
    }

    /// With this, just the one or two tests are to run, and at once.
    pub fn pairing(&self) -> Option<Pairing> {
        self.arrangement?.pairing()
    }

    /// Each test of a pair with the microseconds that it is to start late, if their starts are to be set.
    pub fn delays(&self) -> Option<Vec<(&str, u32)>> {
        let offset = self.pairing()?.offset_micros?;
        let delays = [offset.min(0).unsigned_abs(), offset.max(0).unsigned_abs()];
        Some(self.tests.iter().rev().map(String::as_str).zip(delays.into_iter().rev()).rev().collect())
    }

    /// The variable by which injected code sets the starts of a pair. It names a folder whose file `delays` has a line
    /// for each test: its microseconds, a space, and the name that `name_of` gives it.
    ///
    /// When a test is about to start, that code makes a file there which is named for the line's index. It waits a few
    /// seconds at most for the other's file, and then for the delay.
    pub fn meeting(
        &self,
        driver_files: &DriverFiles,
        name_of: impl Fn(&str) -> String,
    ) -> Result<Option<(&'static str, OsString)>> {
        let Some(mut delays) = self.delays() else { return Ok(None) };
        delays.dedup_by_key(|(id, _)| name_of(id));
        let folder = driver_files.path("meeting")?;
        fs::create_dir(&folder)?;
        let lines: String = delays.iter().map(|(id, micros)| format!("{micros} {}\n", name_of(id))).collect();
        fs::write(folder.join("delays"), lines)?;
        Ok(Some(("FLAKESIFT_MEETING", folder.into())))
    }
}

/// Sends the worker the events of a native run.
pub struct Listener<'a> {
    channel: &'a mut Channel,
    run: &'a NativeRun,
    /// How often the command is run, unless the last test fails before.
    pub(super) runs: u32,
    pub(super) last_test_has_failed: bool,
    /// The command's processes get these too.
    pub(super) variables: Vec<(&'static str, OsString)>,
    /// Of the test that was last timed.
    pub(super) span: Option<Range<f64>>,
}

impl<'a> Listener<'a> {
    pub(super) fn new(channel: &'a mut Channel, run: &'a NativeRun) -> Self {
        Self { channel, run, runs: 1, last_test_has_failed: false, variables: Vec::new(), span: None }
    }

    pub(super) fn send(&mut self, event: &Event) {
        match event {
            Event::Outcome { id, ending } if self.run.tests.last() == Some(id) => {
                self.last_test_has_failed |= !matches!(ending.status, Reported::Passed | Reported::Skipped);
            }
            Event::Ran { start, end, .. } => self.span = Some(*start..*end),
            _ => {}
        }
        self.channel.send(event);
    }

    /// Runs `command`, and gives each line that it prints to `hear`. Code in its processes may write events to the named
    /// pipe `$FLAKESIFT_EVENTS`.
    pub fn watch(
        &mut self,
        mut command: Command,
        driver_files: &DriverFiles,
        mut hear: impl FnMut(&str, &mut Self),
    ) -> Result<Ended> {
        let pipe = driver_files.path("events")?;
        command.env("FLAKESIFT_EVENTS", &pipe).env("FLAKESIFT_GRACE", self.run.grace_seconds.to_string());
        command.envs(self.variables.iter().cloned()).stdin(std::process::Stdio::null());
        watch(command, Some(&pipe), PAUSE_MILLIS, std::io::stderr(), |line| match line {
            Line::Printed(line) => hear(line, self),
            Line::Sent(line) => serde_json::from_str(line).iter().for_each(|event| self.send(event)),
        })
    }

    /// What the user would type. No command can set the starts of a pair, so such a run has none.
    pub fn command(&mut self, command: String) {
        let command = match self.runs {
            _ if self.run.delays().is_some() => return,
            1 => command,
            runs => format!("(for i in $(seq {runs}); do {command} || exit; done)"),
        };
        self.send(&Event::Command { command });
    }

    pub fn began(&mut self, id: &str) {
        self.send(&Event::Began { id: id.to_owned() });
    }

    pub fn paused(&mut self, id: &str) {
        self.send(&Event::Paused { id: id.to_owned() });
    }

    /// `span` is in seconds since 1970.
    pub fn ran(&mut self, id: &str, span: Range<f64>, host: &str) {
        self.send(&Event::Ran { id: id.to_owned(), start: span.start, end: span.end, host: host.to_owned() });
    }

    pub fn outcome(&mut self, id: &str, ending: Ending) {
        self.send(&Event::Outcome { id: id.to_owned(), ending });
    }

    pub fn differs(&mut self) {
        self.send(&Event::Differs);
    }

    pub fn concurrency(&mut self, concurrency: Concurrency) {
        self.send(&Event::Concurrency { concurrency });
    }

    pub fn shared_failure(&mut self, name: &str, message: String) {
        self.send(&Event::SharedFailure { name: name.to_owned(), message: shortened(message) });
    }

    pub fn uncollected(&mut self, module: &str, message: String) {
        self.send(&Event::Uncollected { module: module.to_owned(), message: shortened(message) });
    }
}
