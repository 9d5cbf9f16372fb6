//! Runs `go test` as the project has it, and reads its `-json` events.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use flakesift_core::{
    overlap::{Concurrency, WIDE_CORES},
    report::Resource,
};
use serde::{Deserialize, Serialize};

use super::{
    GINKGO, Go, ROOT, as_argument, name, split,
    stream::{end_of, is_framing, is_in_stack, is_panic, summary},
};
use crate::{
    driver::{DriverFiles, Ended, Listener, NativeRun, OwnCommand, PROCESSES_WHEN_WIDE, now},
    event::{Ending, Reported},
    runners::shell_line,
    tail::few_last_lines,
};

/// The count keeps Go from giving cached results. A count of the user's comes later, and wins.
const LISTENING: [&str; 2] = ["-json", "-count=1"];
const MOST_LINES: usize = 200;
const MOST_LINE_BYTES: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct NativeGo {
    pub go: PathBuf,
    /// The import path and the folder of each.
    pub modules: Vec<(String, PathBuf)>,
    pub packages: Vec<String>,
    pub arguments: Vec<String>,
}

impl NativeGo {
    /// The package's folder, as ids have it.
    fn folder_of(&self, import_path: &str, project: &Path) -> String {
        let inside = |(module, folder): &(String, PathBuf)| {
            Some((module.len(), folder.join(Path::new(import_path).strip_prefix(module).ok()?)))
        };
        let folder = self.modules.iter().filter_map(inside).max().map(|(_, folder)| folder);
        match folder.as_ref().and_then(|folder| folder.strip_prefix(project).ok()) {
            Some(folder) if folder.as_os_str().is_empty() => ROOT.into(),
            Some(folder) => folder.components().as_path().display().to_string(),
            None => import_path.to_owned(),
        }
    }

    /// A `go` that adds our flags to `go test`, for a command that starts that by itself.
    fn search_path_with_wrapper(&self, flags: &[String], driver_files: &DriverFiles) -> Result<std::ffi::OsString> {
        let (folder, go) = (driver_files.path("bin")?, shell_line(&[self.go.display().to_string()])?);
        let flags = shell_line(flags)?;
        fs::create_dir(&folder)?;
        let script =
            format!("#!/bin/sh\n[ \"$1\" != test ] || {{ shift; set -- test {flags} \"$@\"; }}\nexec {go} \"$@\"\n");
        fs::write(folder.join("go"), script)?;
        fs::set_permissions(folder.join("go"), fs::Permissions::from_mode(0o700))?;
        let usual = std::env::var_os("PATH").unwrap_or_default();
        Ok(std::env::join_paths([folder].into_iter().chain(std::env::split_paths(&usual)))?)
    }
}

impl NativeGo {
    fn command(
        &self,
        run: &NativeRun,
        packages_with_tests: usize,
        driver_files: &DriverFiles,
        listener: &mut Listener,
    ) -> Result<Command> {
        let packages = if run.is_whole { self.packages.clone() } else { run.parts(|id| as_argument(split(id).0)) };
        let arguments = [packages, self.arguments.clone()].concat();
        listener.command(format!("go test -count=1 {}", shell_line(&arguments)?));
        // The project's own flags come later, and win.
        let mut flags = LISTENING.map(String::from).to_vec();
        let reshuffling = run.reshuffling("-test.shuffle=", packages_with_tests, driver_files)?;
        flags.extend(reshuffling.map(|words| format!("-exec='{}'", words.join("' '"))));
        let mut command = Command::new(&self.go);
        command.arg("test").args(&flags).args(arguments);
        if let Some(chosen) = run.chosen() {
            command = chosen;
            command.env("PATH", self.search_path_with_wrapper(&flags, driver_files)?);
        }
        // It is the default of both -p and -parallel, so whatever the project says of those still holds.
        let cores = if packages_with_tests > PROCESSES_WHEN_WIDE as usize { PROCESSES_WHEN_WIDE } else { WIDE_CORES };
        command.envs(run.is_wide().then(|| ("GOMAXPROCS", cores.to_string())));
        Ok(command)
    }
}

impl OwnCommand for Go {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        let command = match run.pairing() {
            Some(pairing) => self.pair_command(run, pairing, driver_files, listener)?,
            None => self.native.command(run, self.packages.len(), driver_files, listener)?,
        };
        let mut ids: HashMap<_, Vec<&str>> = HashMap::new();
        run.tests.iter().for_each(|id| ids.entry((split(id).0, name(id))).or_default().push(id));
        let (project, mut packages, mut built) = (std::env::current_dir()?, HashMap::new(), Output::default());
        let mut tested = 0;
        let ended =
            listener.watch(command, driver_files, |line, listener| match serde_json::from_str::<Event>(line) {
                Ok(event) if !event.package.is_empty() => {
                    let new = || Package::new(self.native.folder_of(&event.package, &project));
                    let package: &mut Package = packages.entry(event.package.clone()).or_insert_with(new);
                    tested += usize::from(event.action == "run" && !package.has_begun);
                    package.hear(event, &ids, &built, listener);
                }
                Ok(event) => built.add("", &event.output),
                Err(_) => built.add("", line),
            })?;
        // Packages run at once, and Ginkgo shuffles by the clock.
        if tested > 1 || self.libraries.iter().any(|library| library == GINKGO) {
            listener.differs();
        }
        if self.packages.len() > 1 {
            listener.concurrency(Concurrency::AcrossModules);
        }
        Ok(ended)
    }

    fn keeping_apart(&self) -> &'static str {
        "Or take t.Parallel() out of one of them, as t.Setenv and t.Chdir demand. Packages run in turn with -p 1."
    }

    fn repeats_pairs(&self) -> bool {
        true
    }

    fn shared(
        &self,
        pair: &NativeRun,
        each: &[NativeRun; 2],
        driver_files: &DriverFiles,
        _: &mut Listener,
    ) -> Result<Vec<Resource>> {
        self.shared_by(pair, each, driver_files)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Event {
    time: String,
    pub action: String,
    pub package: String,
    pub test: String,
    pub output: String,
}

impl Event {
    /// For a line that is no event.
    pub fn of_text(line: &str) -> Self {
        Self { output: line.to_owned(), ..Self::default() }
    }
}

/// The last lines that were printed, each with the test or subtest that printed it.
#[derive(Default)]
pub struct Output(VecDeque<(String, String)>);

impl Output {
    pub fn add(&mut self, speaker: &str, line: &str) {
        let line = line[..line.floor_char_boundary(MOST_LINE_BYTES)].trim_end_matches('\n');
        self.0.push_back((speaker.to_owned(), line.to_owned()));
        self.0.drain(..self.0.len().saturating_sub(MOST_LINES));
    }

    fn of(&self, is_wanted: impl Fn(&str) -> bool) -> String {
        let lines = self.0.iter().filter(|(speaker, line)| is_wanted(speaker) && !is_framing(line.trim_start()));
        end_of(&lines.map(|(_, line)| line.trim()).collect::<Vec<_>>().join("\n"))
    }
}

#[derive(Default)]
struct Test {
    output: Output,
    /// Itself and its subtests, as far as the framework has said that they failed.
    failed: Vec<String>,
    is_paused: bool,
    /// When it started, or went on after t.Parallel, in seconds since 1970.
    since: f64,
}

#[derive(Default)]
pub struct Package {
    folder: String,
    has_begun: bool,
    has_failure: bool,
    has_parallel_test: bool,
    unfinished: BTreeMap<String, Test>,
    output: Output,
    /// From the start of a panic's report on.
    pub panic: String,
}

impl Package {
    pub fn new(folder: String) -> Self {
        Self { folder, ..Self::default() }
    }

    /// Nothing if the package and its external tests both have the name, since an event does not say which it is.
    fn id(&self, test: &str, ids: &HashMap<(&str, &str), Vec<&str>>) -> Option<String> {
        match ids.get(&(&*self.folder, test)).map(Vec::as_slice) {
            Some([id]) => Some((*id).to_owned()),
            Some(_) => None,
            None => Some(format!("{}::{test}", self.folder)),
        }
    }

    pub fn hear(
        &mut self,
        event: Event,
        ids: &HashMap<(&str, &str), Vec<&str>>,
        built: &Output,
        listener: &mut Listener,
    ) {
        let Event { time, action, test: speaker, output, .. } = event;
        let time = || time.parse().map_or_else(|_| now(), |time: jiff::Timestamp| time.as_duration().as_secs_f64());
        let name = speaker.split('/').next().unwrap_or_default();
        self.has_begun |= action == "run";
        if (is_panic(&output) || !self.panic.is_empty()) && self.panic.len() < MOST_LINES * MOST_LINE_BYTES {
            self.panic += &output;
        }
        if name.is_empty() {
            match &*action {
                "output" if !output.starts_with("FAIL\t") => self.output.add("", &output),
                "fail" => self.fail(ids, built, listener),
                _ => {}
            }
            return;
        }
        let Some(id) = self.id(name, ids).filter(|_| !name.starts_with("flakesift")) else { return };
        let test = self.unfinished.entry(name.to_owned()).or_default();
        match &*action {
            "output" if output.trim_start().starts_with("--- FAIL") && test.failed.len() < MOST_LINES => {
                test.failed.push(speaker)
            }
            "output" => test.output.add(&speaker, &output),
            _ if name != speaker => {}
            "run" | "cont" => {
                // The process has gone on, so what looked like a panic was only printed.
                (test.is_paused, test.since, self.panic) = (false, time(), String::new());
                listener.began(&id);
            }
            "pause" => {
                test.is_paused = true;
                listener.concurrency(Concurrency::WithinModules);
                listener.paused(&id);
                // They go on at once, although quick ones are seldom seen to overlap.
                if std::mem::replace(&mut self.has_parallel_test, true) {
                    listener.differs();
                }
            }
            "pass" | "skip" => {
                listener.ran(&id, test.since..time(), &self.folder);
                self.unfinished.remove(name);
                listener.outcome(&id, if action == "pass" { Reported::Passed } else { Reported::Skipped }.into());
            }
            // Without the framework's own word, this only says that the process ended during the test.
            "fail" if !test.failed.is_empty() => {
                let logged = test.output.of(|speaker| test.failed.iter().any(|failed| failed == speaker));
                let ending = match self.panic.is_empty() {
                    true => Ending::new(Reported::Failed, "", logged),
                    false => Ending::new(Reported::Panicked, "", summary(&self.panic)),
                };
                listener.ran(&id, test.since..time(), &self.folder);
                self.unfinished.remove(name);
                self.has_failure = true;
                listener.outcome(&id, ending);
            }
            _ => {}
        }
    }

    /// The package has failed. A test that was running is charged only if that is plain.
    fn fail(&mut self, ids: &HashMap<(&str, &str), Vec<&str>>, built: &Output, listener: &mut Listener) {
        let running: Vec<_> =
            std::mem::take(&mut self.unfinished).into_iter().filter(|(_, test)| !test.is_paused).collect();
        let mut message =
            if self.panic.is_empty() { few_last_lines(&self.output.of(|_| true)) } else { summary(&self.panic) };
        for (name, test) in &running {
            let Some(id) = self.id(name, ids) else { continue };
            listener.ran(&id, test.since..now(), &self.folder);
            if self.panic.is_empty() {
                message = few_last_lines(&test.output.of(|_| true));
            }
            if is_in_stack(name, &self.panic) || (self.panic.is_empty() && running.len() == 1) {
                self.has_failure = true;
                listener.outcome(&id, Ending::new(Reported::Aborted, "", message.clone()));
            } else {
                listener.paused(&id);
            }
        }
        if !self.has_begun && message.is_empty() {
            listener.uncollected(&self.folder, few_last_lines(&built.of(|_| true)));
        } else if !self.has_failure || (self.panic.is_empty() && running.len() > 1) {
            listener.shared_failure(&self.folder, message);
        }
    }
}
