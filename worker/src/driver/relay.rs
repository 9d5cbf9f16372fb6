//! Sends the events of a driver's run, and decides what the end of each of its processes means.

use std::collections::HashMap;

use flakesift_core::report::Change;

use super::{Channel, Ended};
use crate::event::{Ending, Event, Reported, shortened};

/// A test of the run, with its position in the order that was asked for.
#[derive(Clone, Copy)]
pub struct RequestedTest<'a> {
    /// In the order that was asked for.
    pub position: usize,
    pub id: &'a str,
}

/// Gathers the tests of each module. A module comes where its last test did, so the last test stays last.
pub fn by_module<'a, M: Eq + std::hash::Hash>(
    tests: &[RequestedTest<'a>],
    module_of: impl Fn(&'a str) -> Option<M>,
) -> Vec<(M, Vec<RequestedTest<'a>>)> {
    let mut modules: HashMap<M, Vec<RequestedTest>> = HashMap::new();
    for test in tests {
        if let Some(module) = module_of(test.id) {
            modules.entry(module).or_default().push(*test);
        }
    }
    let mut modules: Vec<_> = modules.into_iter().collect();
    modules.sort_by_key(|(_, tests)| tests.last().map(|last| last.position));
    modules
}

/// Takes what a framework's processes say of their tests, and sends that to the worker as events.
pub struct Relay<'a> {
    channel: &'a mut Channel,
    has_ended: Vec<bool>,
    running: Option<usize>,
    /// Of the present process.
    any_started: bool,
    any_failed: bool,
    /// A process died, so the tests that are left wait for another run.
    pub(super) is_cut_short: bool,
}

impl<'a> Relay<'a> {
    pub(crate) fn new(channel: &'a mut Channel, tests: usize) -> Self {
        Self {
            channel,
            has_ended: vec![false; tests],
            running: None,
            any_started: false,
            any_failed: false,
            is_cut_short: false,
        }
    }

    /// A process is about to start, and may take this much longer than is usual to reach a test.
    pub fn loading(&mut self, extra_seconds: u64) {
        (self.any_started, self.any_failed) = (false, false);
        self.channel.send(&Event::Loading { extra_seconds });
    }

    /// A test that is running is taken not to have begun. So a class's set-up can start on behalf of its first test.
    pub fn start(&mut self, position: usize) {
        self.any_started = true;
        if self.running != Some(position) {
            self.postpone();
            self.running = Some(position);
            self.channel.send(&Event::Start { test: Some(position) });
        }
    }

    /// A test that was not asked for has started, which voids the run.
    pub fn stray(&mut self) {
        self.channel.send(&Event::Start { test: None });
    }

    pub fn postpone(&mut self) {
        if self.running.take().is_some() {
            self.channel.send(&Event::Postponed);
        }
    }

    /// The process has left a module. If a test is still running, it took down the worker that the framework ran it in.
    pub fn between(&mut self) {
        if self.running.is_some() {
            self.end(Ending::new(Reported::Aborted, "Exit", "The test ended the framework's worker.".into()));
            self.halt();
            // The rest of that module needs a new process, and the sandbox ends the present one.
            std::process::exit(0);
        }
        self.channel.send(&Event::Loading { extra_seconds: 0 });
    }

    pub fn end(&mut self, ending: Ending) {
        if let Some(has_ended) = self.running.take().and_then(|position| self.has_ended.get_mut(position)) {
            *has_ended = true;
            self.any_failed |= matches!(ending.status, Reported::Failed | Reported::Panicked);
            self.channel.send(&Event::End(ending));
        }
    }

    pub fn shared_failure(&mut self, name: &str, message: String) {
        self.any_failed = true;
        self.channel.send(&Event::SharedFailure { name: name.to_owned(), message: shortened(message) });
    }

    pub fn uncollected(&mut self, module: &str, message: String) {
        self.any_failed = true;
        self.channel.send(&Event::Uncollected { module: module.to_owned(), message: shortened(message) });
    }

    /// For an event that is no part of the order of tests.
    pub fn attach(&mut self, event: &Event) {
        self.channel.send(event);
    }

    pub fn command(&mut self, command: String) {
        self.channel.send(&Event::Command { command });
    }

    /// Takes the end of the process that was to run `tests`, and says whether the run goes on.
    ///
    /// `is_orderly` is whether the framework said that it had run all that it would.
    pub fn process_ended(&mut self, module: &str, tests: &[RequestedTest], ended: Ended, is_orderly: bool) -> bool {
        let some_are_left = tests.iter().any(|test| !self.has_ended[test.position]);
        if is_orderly {
            self.postpone();
        } else if self.running.is_some() || (self.any_started && some_are_left) {
            self.died(ended);
            return false;
        }
        if !self.any_started && !is_orderly {
            self.uncollected(module, ended.explanation());
        } else if !self.any_failed && !ended.succeeded() {
            self.shared_failure(module, ended.explanation());
        }
        self.miss(tests.iter().map(|test| test.position));
        true
    }

    /// The running test, if there is one, is charged with it.
    pub fn died(&mut self, ended: Ended) {
        self.is_cut_short = true;
        self.channel.send(&Event::Died { exit: ended.exit });
    }

    /// The test that has just ended took its process with it.
    pub fn halt(&mut self) {
        self.is_cut_short = true;
        self.channel.send(&Event::Done { lingering: false, is_red: false });
    }

    pub(super) fn checkpoint(&mut self, changes: Vec<Change>) -> anyhow::Result<()> {
        self.channel.send(&Event::Checkpoint { changes });
        self.channel.receive().map(drop)
    }

    pub(super) fn finish(mut self) {
        if !self.is_cut_short {
            self.miss(0..self.has_ended.len());
            self.halt();
        }
    }

    fn miss(&mut self, positions: impl Iterator<Item = usize>) {
        for position in positions {
            if !self.has_ended[position] {
                self.start(position);
                self.end(Reported::Missing.into());
            }
        }
    }
}
