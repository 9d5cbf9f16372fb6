//! A throwaway project, and what flakesift says of it.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use flakesift_core::report::{Report, TestReport, Verdict};
use nix::unistd::geteuid;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::python::{missing, site_packages, succeed};

/// Six runs settle a test, which is enough for the original order and its reverse to show what they can.
pub const QUICK: &str = "0.6";
/// Four rounds, the fewest that have the reverse. Most of the scenarios' time goes into starting pytest.
const QUICKEST: &str = "0.5";
/// For the scenarios that are not about native runs, which would only add to their time.
pub const OUR_MODES: &str = "original,shuffled,isolated";
pub const ALL_MODES: [&str; 2] = ["--modes", "original,shuffled,isolated,native"];

const FUNCTIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/functions.py");
const WITHOUT: &str = include_str!("../fixtures/without.py");
const NOBODY: u32 = 65534;

/// A polluter, its victim and a bystander.
pub const POLLUTED: &str = "
state = {}
def test_victim(): assert 'dirty' not in state, \"it is 'dirty'\"
def test_bystander(): pass
def test_polluter(): state['dirty'] = True
";

/// Gives a [`Project`] on the named environment, or ends the scenario if that cannot be had.
#[macro_export]
macro_rules! project {
    ($environment:literal) => {
        match $crate::python::environment($environment) {
            Some(python) => $crate::project::Project::on(python),
            None => return,
        }
    };
}

/// It lives in the temporary folder, with a home folder and a temporary folder of its own beside it.
pub struct Project {
    root: TempDir,
    pub python: PathBuf,
    has_pytest: bool,
    /// Root gives its commands to another user.
    is_given_away: bool,
    /// The features of Linux that its commands do not get.
    lacks: &'static str,
}

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub struct Judged {
    pub status: i32,
    /// Progress and summary.
    pub text: String,
    pub report: Report,
}

impl Project {
    pub fn on(python: PathBuf) -> Self {
        Self::inside(&std::env::temp_dir(), python)
    }

    pub fn inside(folder: &Path, python: PathBuf) -> Self {
        let project = Self {
            root: TempDir::with_prefix_in("fs", folder).unwrap(),
            python,
            has_pytest: true,
            is_given_away: false,
            lacks: "",
        };
        for folder in ["project", "home", "tmp"] {
            fs::create_dir(project.beside(folder)).unwrap();
        }
        project
    }

    /// For a scenario that is not about pytest, whose start would take most of its time.
    pub fn without_pytest(self) -> Self {
        Self { has_pytest: false, ..self }
    }

    /// `features` are some of `namespaces`, `landlock` and `seccomp`, with commas between them.
    pub fn lacking(self, features: &'static str) -> Self {
        Self { lacks: features, ..self }
    }

    /// Root takes a shortcut past user namespaces, so as root the commands are another user's.
    pub fn of_an_ordinary_user(self) -> Option<Self> {
        if !geteuid().is_root() {
            return Some(self);
        }
        // Nothing in root's home can be read by another user.
        let is_recent = ["-c", "import sys; sys.exit(sys.version_info < (3, 11))"];
        if !Command::new("/usr/bin/python3").args(is_recent).status().is_ok_and(|status| status.success()) {
            return missing("/usr/bin/python3, version 3.11 or later");
        }
        fs::create_dir(self.beside("tools")).unwrap();
        let packages = self.has_pytest.then(|| site_packages(&self.python));
        let tools = [env!("CARGO_BIN_EXE_flakesift"), FUNCTIONS];
        succeed(Command::new("cp").arg("-rp").args(tools).args(packages).arg(self.beside("tools")));
        Some(Self { python: "/usr/bin/python3".into(), is_given_away: true, ..self })
    }

    pub fn user(&self) -> u32 {
        if self.is_given_away { NOBODY } else { geteuid().as_raw() }
    }

    /// Makes a tree the user's own.
    pub fn give(&self, tree: &Path) {
        if self.is_given_away {
            succeed(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(tree));
        }
    }

    fn tool(&self, path: &str) -> String {
        let own = self.beside("tools").join(Path::new(path).file_name().unwrap());
        if self.is_given_away { own.display().to_string() } else { path.to_owned() }
    }

    pub fn runner_flags(&self) -> Vec<String> {
        let python = self.python.to_str().unwrap();
        let command = |task| shlex::try_join([python, "-S", &self.tool(FUNCTIONS), task]).unwrap();
        match self.has_pytest {
            true => vec!["--python".into(), python.into()],
            false => vec!["--list-command".into(), command("list"), "--test-command".into(), command("run")],
        }
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    pub fn path(&self) -> PathBuf {
        self.beside("project")
    }

    pub fn file(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if !self.lacks.is_empty() {
            command = Command::new(&self.python);
            command.args(["-S", "-c", WITHOUT, self.lacks, program]);
        }
        command
            .current_dir(self.path())
            .env("HOME", self.beside("home"))
            .env("TMPDIR", self.beside("tmp"))
            .stdin(Stdio::null());
        for inherited in [
            "PYTHONHASHSEED",
            "PYTHONPATH",
            "PYTEST_ADDOPTS",
            "VIRTUAL_ENV",
            "CLICOLOR_FORCE",
            "FLAKESIFT_SLOT",
            "FLAKESIFT_COORDINATOR",
            "FLAKESIFT_TOKEN",
            "FLAKESIFT_LOG",
            "FLAKESIFT_PROJECT",
            "GITHUB_BASE_REF",
            "GITHUB_SHA",
            "GITHUB_STEP_SUMMARY",
            "CI_COMMIT_SHA",
            "CIRCLE_SHA1",
            "CI_MERGE_REQUEST_DIFF_BASE_SHA",
            "CI_MERGE_REQUEST_TARGET_BRANCH_SHA",
            "GITLAB_CI",
            "FLAKESIFT_WEBHOOK",
            "XDG_CACHE_HOME",
            "XDG_CONFIG_HOME",
        ] {
            command.env_remove(inherited);
        }
        if self.is_given_away {
            self.give(&self.beside(""));
            command.uid(NOBODY).gid(NOBODY).env("PYTHONPATH", self.beside("tools/site-packages"));
        }
        command
    }

    pub fn flakesift(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.tool(env!("CARGO_BIN_EXE_flakesift")));
        command.args(arguments);
        command
    }

    pub fn ask(&self, arguments: &[&str]) -> Ran {
        self.flakesift(arguments).output().unwrap().into()
    }

    /// `flakesift run`, with quick settings wherever `arguments` have none.
    pub fn run_command(&self, arguments: &[&str]) -> Command {
        self.thorough_command(&[&["--no-leaks"], arguments].concat())
    }

    /// The same, but it looks for leaked state.
    pub fn thorough_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.flakesift(&["run", "--json", "-"]);
        command.args(if arguments.contains(&"--python") { Vec::new() } else { self.runner_flags() });
        for (flag, value) in [("--confidence", QUICKEST), ("--modes", OUR_MODES), ("--seed", "1"), ("-j", "2")] {
            if !arguments.contains(&flag) {
                command.args([flag, value]);
            }
        }
        command.args(arguments);
        command
    }

    /// Also checks that the job left the project, the home folder and the temporary folder as they were.
    pub fn run(&self, arguments: &[&str]) -> Judged {
        self.judge(&mut self.run_command(arguments))
    }

    #[track_caller]
    pub fn judge(&self, command: &mut Command) -> Judged {
        let before = self.files();
        let judged = command.output().unwrap().into();
        let after = self.files();
        let changed: Vec<_> =
            before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path)).collect();
        assert!(changed.is_empty(), "files were changed: {changed:?}");
        judged
    }

    pub fn shell(&self, command: &str) -> Ran {
        self.command("sh").args(["-c", command]).output().unwrap().into()
    }

    fn files(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let walk = |folder| {
            WalkDir::new(self.beside(folder)).into_iter().filter_entry(|entry| entry.file_name() != ".flakesift")
        };
        let paths = ["project", "home", "tmp"].into_iter().flat_map(walk).map(|entry| entry.unwrap().into_path());
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    }

    /// Checks that `victim` is OD because of just `polluters`, and that its printed command makes it fail.
    #[track_caller]
    pub fn assert_victim(&self, judged: &Judged, victim: &str, polluters: &[&str]) {
        let test = judged.test(victim);
        assert_eq!(test.verdict, Verdict::Od, "{}", judged.text);
        assert_eq!(test.culprits, [polluters], "{}", judged.text);
        let command = &test.reproduce.as_ref().unwrap().command;
        assert!(judged.text.contains(command));
        let ran = self.shell(command);
        assert_ne!(ran.status, 0, "{command}\n{}{}", ran.stdout, ran.stderr);
        let name = victim.rsplit("::").next().unwrap();
        assert!(format!("{}{}", ran.stdout, ran.stderr).contains(name), "{command}\n{}{}", ran.stdout, ran.stderr);
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl From<Output> for Judged {
    fn from(output: Output) -> Self {
        Ran::from(output).into()
    }
}

impl From<Ran> for Judged {
    fn from(Ran { status, stdout, stderr }: Ran) -> Self {
        let report =
            serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in the report of:\n{stderr}"));
        Self { status, text: stderr, report }
    }
}

impl Judged {
    #[track_caller]
    pub fn test(&self, id: &str) -> &TestReport {
        self.report.tests.iter().find(|test| test.id == id).unwrap_or_else(|| panic!("no {id} in:\n{}", self.text))
    }

    /// Checks the number of tests, and the verdicts of all that are not non-flaky.
    #[track_caller]
    pub fn assert_verdicts(&self, tests: usize, expected: &[(&str, Verdict)]) {
        let unhealthy = self.report.tests.iter().filter(|test| test.verdict != Verdict::NonFlaky);
        let found: BTreeMap<&str, Verdict> = unhealthy.map(|test| (test.id.as_str(), test.verdict)).collect();
        assert_eq!((self.report.tests.len(), found), (tests, expected.iter().copied().collect()), "{}", self.text);
    }

    #[track_caller]
    pub fn assert_says(&self, words: &str) {
        assert!(self.text.contains(words), "{words:?} is not in:\n{}", self.text);
    }
}

pub fn copy_folder(from: &Path, to: &Path) {
    let is_generated =
        |entry: &walkdir::DirEntry| entry.depth() > 0 && entry.file_name().to_string_lossy().starts_with(['.', '_']);
    for entry in WalkDir::new(from).into_iter().filter_entry(|entry| !is_generated(entry)).map(Result::unwrap) {
        let target = to.join(entry.path().strip_prefix(from).unwrap());
        if entry.file_type().is_dir() {
            fs::create_dir_all(target).unwrap()
        } else {
            fs::copy(entry.path(), target).map(drop).unwrap()
        }
    }
}
