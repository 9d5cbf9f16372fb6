//! Runs a command that the user gives, as it is, and hears its tests. A later run can leave out those that are done.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use flakesift_core::{outcome::Status, random::Seeds, secrets::Secrets, suite::MAX_TESTS};
use flakesift_proto::v1::{RanFailure, RanTest};
use tempfile::TempDir;

use crate::{
    driver::{AfterRun, GivenRun, Listening, Rerun, status_of},
    event::Event,
    project_secrets::{Variables, assignments, in_env_files, own_variables},
    runners::LISTENING,
};

/// Later failures keep only their type.
const MOST_MESSAGE_BYTES: usize = 32 << 20;
const MOST_PROBLEMS: usize = 20;

/// What one run of the command has shown.
#[derive(Default)]
pub struct Heard {
    /// As a shell gives it.
    pub status: i32,
    pub tests: Vec<RanTest>,
    /// Sentences on what failed outside any test, such as a build, or took a process down.
    pub problems: Vec<String>,
    /// A test that had passed was repeated without all its neighbours, and failed. It is not among `tests` for that.
    pub has_failed_repeat: bool,
    /// Why its tests could not be heard.
    pub obstacle: Option<String>,
}

/// What a rerun is for.
#[derive(Debug, Default, PartialEq)]
pub struct Again {
    pub tests: BTreeSet<String>,
    /// The known ones of those tests.
    pub polluters: BTreeSet<String>,
}

pub struct GivenCommand {
    words: Vec<OsString>,
    project: PathBuf,
    pub seeds: Seeds,
    /// Those of the environment and of the command's words, and those that files or scripts have added in any run.
    variables: Variables,
    found: Variables,
    secrets: Secrets,
    /// By invocation, in all runs so far.
    earlier: BTreeMap<OsString, Outcomes>,
    whole: BTreeSet<OsString>,
}

/// Of a test's outcomes in one run, the last in this order counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Earlier {
    Skipped,
    Ran,
    Failed,
}

type Outcomes = BTreeMap<String, Earlier>;

/// The events of a run, as they are read.
#[derive(Default)]
struct Reading {
    heard: Heard,
    positions: HashMap<String, usize>,
    /// In the invocation that is being read: the tests that have begun, and whether each that has ended has passed.
    running: BTreeSet<String>,
    has_passed: HashMap<String, bool>,
    message_bytes: usize,
}

impl Reading {
    fn test(&mut self, id: &str) -> Option<&mut RanTest> {
        let next = Some(self.heard.tests.len()).filter(|&tests| tests < MAX_TESTS)?;
        let at = *self.positions.entry(id.to_owned()).or_insert(next);
        self.heard.tests.extend((at == next).then(|| RanTest { id: id.to_owned(), ..RanTest::default() }));
        self.heard.tests.get_mut(at)
    }

    fn problem(&mut self, sentence: String) {
        self.heard.problems.extend((self.heard.problems.len() < MOST_PROBLEMS).then_some(sentence));
    }

    /// `earlier` and `outcomes` are those of the event's invocation, in earlier runs and in this one.
    fn add(&mut self, event: Event, earlier: &Outcomes, outcomes: &mut Outcomes) -> Option<()> {
        match event {
            Event::Began { id } => drop(self.running.insert(id)),
            Event::Paused { id } => drop(self.running.remove(&id)),
            Event::Ran { id, start, end, host } => {
                let test = self.test(&id).filter(|test| test.failure.is_none() || test.end == 0.0)?;
                (test.start, test.end, test.process) = (start, end, host);
            }
            Event::Outcome { id, ending } => {
                let (status, mut failure) = ending.into_outcome();
                self.running.remove(&id);
                if status == Status::Failed && earlier.get(&id) == Some(&Earlier::Ran) {
                    self.heard.has_failed_repeat = true;
                    return outcomes.insert(id, Earlier::Failed).map(drop);
                }
                self.message_bytes += failure.message.len();
                failure.message.retain(|_| self.message_bytes < MOST_MESSAGE_BYTES);
                if status.side().is_some() {
                    *self.has_passed.entry(id.clone()).or_default() |= status == Status::Passed;
                }
                let test = self.test(&id)?;
                // A result that the tool had kept from an earlier run is no new pass.
                test.passed = status != Status::NotRun && (test.passed || status == Status::Passed);
                if status.is_failure() {
                    test.failure.get_or_insert(RanFailure { r#type: failure.error_type, message: failure.message });
                }
                if status == Status::Crashed {
                    self.problem(format!("{id} crashed."));
                }
                let now = match status {
                    Status::Skipped => Earlier::Skipped,
                    _ if status.is_failure() => Earlier::Failed,
                    _ => Earlier::Ran,
                };
                outcomes.entry(id).and_modify(|earlier| *earlier = now.max(*earlier)).or_insert(now);
            }
            Event::Uncollected { module, message } => self.problem(format!("{module} could not be loaded: {message}")),
            Event::SharedFailure { name, message } => {
                self.problem(format!("There was a failure outside any test: {}", format!("{name} {message}").trim()));
            }
            _ => {}
        }
        None
    }
}

/// Python takes a hash seed of 0 to mean "no randomisation".
fn new_seeds() -> Seeds {
    Seeds { hash: rand::random::<u32>().max(1), generator: rand::random() }
}

impl GivenCommand {
    /// `words` has at least the program.
    pub fn new(words: Vec<OsString>, project: PathBuf) -> Self {
        // The command may set more, as `env` and `make` do, or in the script of a shell.
        let set = words.iter().filter_map(|word| word.to_str()).flat_map(assignments);
        let variables = own_variables().into_iter().chain(set).collect();
        let (found, secrets, earlier, whole) = Default::default();
        Self { words, project, seeds: new_seeds(), variables, found, secrets, earlier, whole }
    }

    fn plain(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    fn toolchains(&self) -> Vec<&'static Listening> {
        let program = Path::new(&self.words[0]).file_name().unwrap_or_default();
        let is_named = |own: &&Listening| own.programs.iter().any(|name| program == *name);
        let is_in_project = |own: &&Listening| own.files.iter().any(|file| self.project.join(file).exists());
        LISTENING
            .iter()
            .find(is_named)
            .map_or_else(|| LISTENING.iter().filter(is_in_project).collect(), |own| vec![own])
    }

    fn prepare(&self, again: &Again) -> Result<(TempDir, Command, Vec<AfterRun>)> {
        let folder =
            tempfile::Builder::new().prefix("flakesift-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        for (invocation, outcomes) in self.earlier.iter().filter(|(_, outcomes)| !outcomes.is_empty()) {
            let mut rerun = Rerun { is_whole: self.whole.contains(invocation), ..Rerun::default() };
            for (id, &earlier) in outcomes {
                let mut shown = id.clone();
                self.secrets.conceal(&mut shown);
                let is_apart = earlier == Earlier::Failed || again.polluters.contains(&shown);
                rerun.apart.extend((is_apart && !again.tests.contains(&shown)).then(|| id.clone()));
                let list = match again.tests.contains(&shown) {
                    true => &mut rerun.again,
                    false if earlier == Earlier::Skipped => &mut rerun.skipped,
                    false => &mut rerun.done,
                };
                list.insert(id.clone());
                rerun.failed.extend((earlier == Earlier::Failed).then(|| id.clone()));
            }
            fs::write(folder.path().join(invocation).with_extension("rerun"), serde_json::to_vec(&rerun)?)?;
        }
        let (is_rerun, mut command) = (!self.earlier.is_empty(), self.plain());
        let run = GivenRun { project: self.project.clone(), folder: folder.path().to_owned(), is_rerun };
        // A flake that needs its seed must not fail every rerun for that.
        let seeds = if is_rerun { new_seeds() } else { self.seeds };
        let attach = |own: &Listening| (own.attach)(&run, seeds, &mut command).transpose();
        let after = self.toolchains().into_iter().filter_map(attach).collect::<Result<_>>()?;
        Ok((folder, command, after))
    }

    fn read(&mut self, folder: &Path, after: Vec<AfterRun>) -> Result<Heard> {
        after.into_iter().try_for_each(|step| step())?;
        let files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
        let mut files = Vec::from_iter(files.filter(|file| file.extension().is_some_and(|own| own == "events")));
        files.sort_by_cached_key(|file| fs::metadata(file).and_then(|found| found.modified()).ok());
        let (mut reading, mut failed) = (Reading::default(), BTreeSet::new());
        for file in files {
            let earlier = self.earlier.entry(file.file_name().unwrap_or_default().to_owned()).or_default();
            let mut outcomes = Outcomes::new();
            for line in BufReader::new(File::open(&file)?).split(b'\n') {
                serde_json::from_slice(&line?).ok().and_then(|event| reading.add(event, earlier, &mut outcomes));
            }
            // Some frameworks call a test skipped when a rerun leaves it out.
            outcomes.retain(|id, now| *now != Earlier::Skipped || !earlier.contains_key(id));
            earlier.extend(outcomes);
            self.whole.extend(file.file_name().filter(|_| file.with_extension("whole").exists()).map(Into::into));
            let told = fs::read(file.with_extension("variables")).unwrap_or_default();
            self.found.extend(serde_json::from_slice::<Variables>(&told).unwrap_or_default());
            failed.extend(reading.has_passed.drain().filter(|(_, has_passed)| !has_passed).map(|(id, _)| id));
            if let Some(id) = std::mem::take(&mut reading.running).first() {
                reading.problem(format!("The process ended during {id}."));
            }
        }
        let (mut heard, mut known) = (reading.heard, HashSet::new());
        self.found.extend(in_env_files(&self.project));
        self.found.retain(|own| known.insert(own.clone()));
        self.secrets = Secrets::new(&BTreeMap::new(), self.variables.clone()).with_found(self.found.clone());
        for test in &mut heard.tests {
            // A pass in another invocation, as with another Python, is no retry.
            test.passed &= !failed.contains(&test.id);
            self.secrets.conceal(&mut test.id);
            if let Some(RanFailure { r#type, message }) = &mut test.failure {
                self.secrets.conceal(r#type);
                self.secrets.mask(message);
            }
        }
        heard.problems.iter_mut().for_each(|problem| self.secrets.mask(problem));
        Ok(heard)
    }

    /// It leaves out the tests that earlier runs have had, but for those to run `again`. `on_start` gets the process's id.
    ///
    /// It fails only if the command cannot be started. If it cannot listen, the command is run all the same.
    pub fn run(&mut self, again: &Again, on_start: impl FnOnce(u32)) -> Result<Heard> {
        let (mut command, listening) = match self.prepare(again) {
            Ok((folder, command, after)) => (command, Ok((folder, after))),
            Err(error) => (self.plain(), Err(error)),
        };
        let mut child = command.spawn().with_context(|| format!("cannot start {}", self.words[0].display()))?;
        on_start(child.id());
        let status = status_of(child.wait()?);
        let heard = listening.and_then(|(folder, after)| self.read(folder.path(), after));
        let deaf = |error| Heard { obstacle: Some(format!("{error:#}")), ..Heard::default() };
        Ok(Heard { status, ..heard.unwrap_or_else(deaf) })
    }
}
