//! Turns a process's events, and the way that it ended, into a listing or a run's result.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use flakesift_core::{
    delay::Activity,
    outcome::{Failure, Status},
    run::{Incident, IncidentKind, NativeResult, NonPass, RunResult, StoppedWrite},
    suite::{self, Abilities, InvalidSuite, MAX_TESTS, ModuleIx, Pin, Suite, Test, TestIx},
};

use crate::{
    attachments::Attachments,
    event::{Anchor, Ending, Event, Reported, shortened},
    exit::Exit,
    lanes::Span,
    native_outcomes::NativeOutcomes,
    shared_progress::SharedProgress,
    tail::few_last_lines,
};

const MAX_INCIDENTS: usize = 200;
const MAX_PLACES: usize = 200;
const MAX_CHANGES: usize = 400;
const MAX_STOPPED_WRITES: usize = 200;
/// Further ones are known by their folder.
const MAX_STOPPED_IN_A_FOLDER: usize = 8;

/// How the process ended, in words that fit after "it".
#[derive(Default)]
pub struct Termination {
    pub timed_out: bool,
    pub succeeded: bool,
    /// Such as "SIGSEGV".
    pub name: String,
    pub description: String,
    /// Where it was, if the runner could tell.
    pub detail: String,
    /// The end of what it printed.
    pub output: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Loading,
    Testing,
    Finishing,
    Done { lingering: bool },
}

struct Running {
    since: Duration,
    /// The shared thing that is being torn down, and the test's own ending if it has one.
    tearing_down: Option<(String, Option<Ending>)>,
    activity: Option<Activity>,
}

/// What one process has said so far. The order that ran is taken from its events, never from the request.
pub struct Transcript {
    /// What a traced process has opened.
    pub reads: Option<crate::sources::Reads>,
    phase: Phase,
    modules: Vec<String>,
    tests: Vec<Test>,
    pins: Vec<Pin>,
    too_many_tests: usize,
    pub hints: String,
    pub imports: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// How a driver's test process ended, if that was before its time.
    pub died: Option<Exit>,
    /// What the present loading may take beyond the usual.
    pub extra_loading: Duration,
    loading_since: Option<Duration>,
    was_ready: bool,
    /// For each position that was asked for: whether it has started.
    started: Vec<bool>,
    order: Vec<usize>,
    running: Option<Running>,
    /// It ran a test that was not asked for, so no context is what it seems.
    strayed: bool,
    own_timeout: Duration,
    is_red: bool,
    native: NativeOutcomes,
    attachments: Attachments,
    result: RunResult,
    shared_progress: SharedProgress,
}

impl Transcript {
    pub fn new(tests_asked: usize) -> Self {
        Self {
            reads: None,
            phase: Phase::Loading,
            modules: Vec::new(),
            tests: Vec::new(),
            pins: Vec::new(),
            too_many_tests: 0,
            hints: String::new(),
            imports: Vec::new(),
            notes: Vec::new(),
            died: None,
            extra_loading: Duration::ZERO,
            loading_since: Some(Duration::ZERO),
            was_ready: false,
            started: vec![false; tests_asked],
            order: Vec::new(),
            running: None,
            strayed: false,
            own_timeout: Duration::ZERO,
            is_red: false,
            native: NativeOutcomes::default(),
            attachments: Attachments::default(),
            result: RunResult::default(),
            shared_progress: SharedProgress::default(),
        }
    }

    pub fn reporting_to(self, shared_progress: &SharedProgress) -> Self {
        Self { shared_progress: shared_progress.clone(), ..self }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn was_ready(&self) -> bool {
        self.was_ready
    }

    /// Makes what the process said name the real files, where it named their copies.
    pub fn leave_copy(&mut self, copy: &Path, project: &Path) {
        let root = copy.ancestors().nth(project.iter().count() - 1).unwrap_or(copy);
        for path in &mut self.imports {
            *path = path.strip_prefix(root).map_or(path.clone(), |real| Path::new("/").join(real));
        }
        let [copy, project] = [copy, project].map(Path::to_string_lossy);
        self.result.command.iter_mut().for_each(|command| *command = command.replace(&*copy, &project));
    }

    /// Without a `position`, it is of the test that is running or comes next.
    pub fn stopped(&mut self, position: Option<u32>, path: String) {
        let write = StoppedWrite { position: position.unwrap_or(self.result.reached), path };
        let known = &mut self.result.stopped_writes;
        let is_known = known.iter().any(|other| other.path == write.path)
            || known.iter().filter(|other| other.folder() == write.folder()).count() >= MAX_STOPPED_IN_A_FOLDER;
        known.extend((!is_known && known.len() < MAX_STOPPED_WRITES).then_some(write));
    }

    /// A line to follow an error, if a write was stopped.
    pub fn advice(&self) -> String {
        self.result.stopped_writes.last().map(|write| format!("\n{}", write.advice())).unwrap_or_default()
    }

    /// The messages of what has failed, each with the position of the first test that it can concern.
    pub fn messages(&self) -> impl Iterator<Item = (u32, &str)> {
        let outside_tests = self.result.incidents.iter().map(|incident| (0, &*incident.message));
        outside_tests.chain(self.result.non_passes.iter().map(|failed| (failed.position, &*failed.failure.message)))
    }

    /// How many tests have an outcome.
    pub fn reached(&self) -> usize {
        self.result.reached as usize
    }

    /// `at` is the time since the process began. Says whether the event starts the clock again.
    pub fn hear(&mut self, event: Event, at: Duration) -> bool {
        match event {
            Event::Module { name } if self.modules.len() < MAX_TESTS => self.modules.push(name),
            Event::Test { id, module, groups } if self.tests.len() < MAX_TESTS => {
                self.tests.push(Test { id, module: ModuleIx(module), groups });
            }
            Event::Pin { tests, anchor } if self.pins.len() < MAX_TESTS => {
                let anchor = anchor.map_or(suite::Anchor::Anywhere, |anchor| match anchor {
                    Anchor::First => suite::Anchor::First,
                    Anchor::Last => suite::Anchor::Last,
                });
                self.pins.push(Pin { tests: tests.into_iter().map(TestIx).collect(), anchor });
            }
            Event::Test { .. } => self.too_many_tests += 1,
            Event::Note { note } if self.notes.len() < MAX_INCIDENTS => self.notes.push(shortened(note)),
            Event::Module { .. } | Event::Pin { .. } | Event::Note { .. } | Event::Parked(_) => {}
            Event::Imports { paths } => self.imports = paths,
            Event::Hints { hints } => self.hints = hints,
            Event::Uncollected { module, message } => self.incident(IncidentKind::Collection, module, message),
            Event::Ready => {
                self.was_ready = true;
                self.end_loading(at);
                return true;
            }
            Event::Loading { extra_seconds } => {
                self.loading_since.get_or_insert(at);
                (self.phase, self.extra_loading) = (Phase::Loading, Duration::from_secs(extra_seconds));
                return true;
            }
            Event::Postponed => {
                if let Some(test) = self.running.take().and_then(|_| self.order.pop()) {
                    self.started[test] = false;
                }
            }
            Event::SharedFailure { name, message } => self.incident(IncidentKind::OutsideTests, name, message),
            Event::Command { command } => self.result.command = Some(command),
            Event::Checkpoint { changes } => {
                self.result.changes = changes.into_iter().take(MAX_CHANGES).collect();
                return true;
            }
            Event::Died { exit } => self.died = Some(exit),
            Event::Start { test } => {
                self.end_loading(at);
                match test.filter(|&test| self.started.get(test) == Some(&false) && self.running.is_none()) {
                    Some(test) => {
                        self.started[test] = true;
                        self.order.push(test);
                        self.shared_progress.test_began();
                        self.running = Some(Running { since: at, tearing_down: None, activity: None });
                    }
                    None => self.strayed = true,
                }
                return true;
            }
            Event::Features { values } => {
                if self.running.is_some() {
                    self.result.features.resize(self.reached(), Default::default());
                    self.result.features.push(values.into_iter().collect());
                }
            }
            Event::Activity(mut activity) => {
                activity.uses.dedup();
                activity.uses.truncate(MAX_PLACES);
                activity.places = activity.places.into_iter().take(MAX_PLACES).map(shortened).collect();
                activity.starts = activity.places.iter().filter(|place| Activity::is_start(place)).count() as u32;
                activity.others = activity.places.len() as u32 - activity.starts;
                self.running.iter_mut().zip([activity]).for_each(|(running, own)| running.activity = Some(own));
            }
            Event::OwnTimeout { millis } => self.own_timeout = Duration::from_millis(millis),
            Event::Snapshots { snapshots } => self
                .order
                .last()
                .into_iter()
                .zip([snapshots])
                .for_each(|(&test, own)| self.attachments.add_snapshots(test, own)),
            Event::Trace { file } => {
                self.order.last().into_iter().for_each(|&test| self.attachments.add_trace(test, &file))
            }
            Event::Edited { edits } => self.result.edits = edits,
            Event::End(ending) => {
                let in_framework = ending.status == Reported::BrokeDown;
                // Its time has so far been counted as loading.
                let earlier = ending.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                let earlier = earlier.unwrap_or_default().min(self.result.startup);
                self.result.startup -= earlier;
                let (status, failure) = ending.into_outcome();
                self.end(status, failure, in_framework, at + earlier);
                return true;
            }
            Event::SharedTeardown { name, so_far } => {
                self.running
                    .iter_mut()
                    .zip([(name, so_far)])
                    .for_each(|(running, shared)| running.tearing_down = Some(shared));
            }
            Event::SharedTeardownOver { error } => {
                let shared = self.running.as_mut().and_then(|running| running.tearing_down.take());
                if let Some(((name, _), error)) = shared.zip(error) {
                    self.incident(IncidentKind::SharedTeardown, name, error);
                }
            }
            Event::Done { lingering, is_red } => {
                (self.phase, self.is_red) = (Phase::Done { lingering }, is_red);
                return true;
            }
            Event::Differs => self.native.differs = true,
            Event::Concurrency { concurrency } => self.native.concurrency = self.native.concurrency.max(concurrency),
            Event::Ran { id, start, end, host } => self.native.ran(id, Span { start, end, host }),
            Event::Shared { shared, advice } => self.native.shared = (shared, advice),
            Event::Began { id } => return self.hear_native(|native| native.began(id)),
            Event::Paused { id } => return self.hear_native(|native| drop(native.running.take(&id))),
            Event::Outcome { id, ending } => return self.hear_native(|native| native.ended(id, ending)),
        }
        false
    }

    fn hear_native(&mut self, change: impl FnOnce(&mut NativeOutcomes)) -> bool {
        change(&mut self.native);
        self.phase = if self.native.running.is_empty() { Phase::Loading } else { Phase::Testing };
        true
    }

    /// Nothing if the process ended before it had listed everything.
    pub fn into_suite(self, abilities: Abilities) -> Option<Result<(Suite, Vec<Incident>), InvalidSuite>> {
        if self.too_many_tests > 0 {
            return Some(Err(InvalidSuite::TooLarge(self.tests.len() + self.too_many_tests)));
        }
        let abilities = Abilities { own_timeout: self.own_timeout, ..abilities };
        let suite = self.was_ready.then(|| Suite::new(self.tests, self.modules, self.pins, abilities))?;
        Some(suite.map(|suite| (suite, self.result.incidents)))
    }

    pub fn into_result(mut self, asked: &[TestIx], termination: Termination, wall: Duration) -> RunResult {
        let Termination { timed_out, name, description, detail, output, .. } = termination;
        match self.running.as_mut().map(|running| running.tearing_down.take()) {
            Some(Some((shared, Some(own_ending)))) => {
                self.incident(IncidentKind::SharedTeardown, shared, with(format!("It {description}."), &detail));
                let (status, failure) = own_ending.into_outcome();
                self.end(status, failure, false, Duration::ZERO);
            }
            Some(_) => {
                let failure = Failure { error_type: name, message: with(format!("The test {description}."), &detail) };
                let (status, at) = if timed_out { (Status::TimedOut, Duration::ZERO) } else { (Status::Crashed, wall) };
                self.end(status, failure, false, at);
            }
            None if self.was_ready && self.phase == (Phase::Done { lingering: true }) && timed_out => {
                self.incident(IncidentKind::ExitStatus, String::new(), "A thread kept it from exiting.".into());
            }
            None if self.was_ready && self.is_red => self.red_exit(&detail, &output),
            None if self.was_ready && matches!(self.phase, Phase::Done { .. }) => {}
            None => self.incident(IncidentKind::EndedEarly, String::new(), with(format!("it {description}."), &output)),
        }
        if self.strayed {
            return RunResult { wall, incidents: self.result.incidents, ..RunResult::default() };
        }
        if !self.order.iter().copied().eq(0..self.order.len()) {
            let unstarted = (0..asked.len()).filter(|&position| !self.started[position]);
            self.result.reordered =
                Some(self.order.iter().copied().chain(unstarted).map(|position| asked[position]).collect());
        }
        self.attachments.put_into(RunResult { wall, ..self.result }, asked)
    }

    /// For a run of the project's own command. A command of the user's choice is judged even if nothing was heard.
    pub fn into_native_result(
        mut self,
        asked: &[(TestIx, &str)],
        is_whole: bool,
        is_chosen: bool,
        Termination { timed_out, succeeded, name, description, detail, output }: Termination,
    ) -> RunResult {
        let unfinished = Vec::from_iter(std::mem::take(&mut self.native.running));
        match &unfinished[..] {
            _ if succeeded => self.result.incidents.clear(),
            // Beside other tests, there is no telling which one ended the process.
            [id] if !self.native.differs && asked.iter().any(|(_, own)| own == id) => {
                let status = if timed_out { Status::TimedOut } else { Status::Crashed };
                let failure = Failure { error_type: name, message: format!("The test {description}.") };
                self.native.add(id.clone(), status, failure);
            }
            [] if !timed_out && (self.native.has_failure() || !self.result.incidents.is_empty()) => {}
            [] if !timed_out => self.red_exit(&detail, &output),
            _ => {
                let during = unfinished.first().map(|first| format!(", during {first}")).unwrap_or_default();
                let message = with(format!("The command {description}{during}."), &few_last_lines(&output));
                self.incident(IncidentKind::EndedEarly, String::new(), message);
            }
        }
        let differs = if self.native.is_empty() { is_chosen } else { self.native.differs };
        let native = NativeResult { is_red: !succeeded, timed_out, differs, ..NativeResult::default() };
        let RunResult { incidents, command, stopped_writes, .. } = self.result;
        RunResult { incidents, command, stopped_writes, ..self.native.into_result(asked, is_whole, native) }
    }

    fn red_exit(&mut self, detail: &str, output: &str) {
        let message = few_last_lines(if detail.is_empty() { output } else { detail });
        self.incident(IncidentKind::ExitStatus, String::new(), message);
    }

    fn end_loading(&mut self, at: Duration) {
        self.result.startup += self.loading_since.take().map(|since| at.saturating_sub(since)).unwrap_or_default();
        self.phase = Phase::Testing;
    }

    fn end(&mut self, status: Status, failure: Failure, in_framework: bool, at: Duration) {
        let Some(running) = self.running.take() else { return };
        let duration = at.saturating_sub(running.since);
        self.shared_progress.test_ended(status);
        let result = &mut self.result;
        result.slowest = result.slowest.max(duration);
        result.durations.push(duration.as_micros().try_into().unwrap_or(u32::MAX));
        // The places of a pass matter only for the test that a probe is about, which is its last.
        let has_places = status.is_failure() || self.order.len() == self.started.len();
        let activity =
            running.activity.map(|own| if has_places { own } else { Activity { places: Vec::new(), ..own } });
        let activity = activity.filter(|own| has_places || !own.uses.is_empty());
        result.activities.extend(activity.map(|own| (result.reached, own)));
        if status != Status::Passed {
            result.non_passes.push(NonPass { position: result.reached, status, failure, in_framework });
        }
        result.reached += 1;
        if self.order.len() == self.started.len() {
            self.phase = Phase::Finishing;
        }
    }

    fn incident(&mut self, kind: IncidentKind, subject: String, message: String) {
        let incidents = &mut self.result.incidents;
        let (subject, message) = match incidents.len() < MAX_INCIDENTS || kind == IncidentKind::EndedEarly {
            true => (subject, message),
            false => ("further modules".into(), format!("Only the first {MAX_INCIDENTS} such failures are listed.")),
        };
        if !incidents.iter().any(|known| known.kind == kind && known.subject == subject) {
            incidents.push(Incident { kind, subject: shortened(subject), message: shortened(message) });
        }
    }
}

fn with(text: String, more: &str) -> String {
    shortened(format!("{text}\n{more}").trim_end().to_owned())
}
