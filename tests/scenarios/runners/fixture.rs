//! A project made from `tests/fixtures`, for a toolchain that keeps its downloads and caches in the real home folder.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use walkdir::WalkDir;

use crate::{
    project::{Judged, OUR_MODES, Project, QUICK, Ran},
    python::{missing, succeed},
};

/// What a build tool makes in a project, with or without flakesift.
const BUILT: [&str; 6] = [".flakesift", ".gradle", "Cargo.lock", "build", "node_modules", "target"];

pub struct Fixture {
    pub project: Project,
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

impl Fixture {
    /// Nothing if one of the programs is missing.
    pub fn needing(programs: &[&str]) -> Option<Self> {
        if let Some(program) = programs.iter().find(|program| which::which(program).is_err()) {
            return missing(program);
        }
        let project = Project::on(PathBuf::new());
        fs::create_dir(project.beside("shared")).unwrap();
        Some(Self { project })
    }

    /// A fixture that borrows its runner's manifest from another.
    pub fn with_manifest(programs: &[&str], fixture: &str, runner: &str, manifest: &str) -> Option<Self> {
        let text = fs::read(repository().join(format!("tests/fixtures/watchers/{runner}/{manifest}"))).unwrap();
        Some(Self::needing(programs)?.with(&format!("{fixture}/{runner}")).file(manifest.trim_end_matches(".in"), text))
    }

    /// Adds the files of a folder of the repository. A manifest is kept as `.in`, so that no tool takes it for ours.
    pub fn with_folder(self, folder: &str, at: &str) -> Self {
        let from = repository().join(folder);
        let files = WalkDir::new(&from).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
        files.fold(self, |fixture, file| {
            let name = Path::new(at).join(file.path().strip_prefix(&from).unwrap());
            fixture.file(name.to_str().unwrap().trim_end_matches(".in"), fs::read(file.path()).unwrap())
        })
    }

    pub fn with(self, fixture: &str) -> Self {
        self.with_folder(&format!("tests/fixtures/{fixture}"), "")
    }

    pub fn file(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        Self { project: self.project.file(name, text) }
    }

    /// The packages are installed on first use.
    pub fn with_node_modules(self) -> Self {
        let (wanted, folder) =
            (repository().join("tests/environments/node"), Path::new(env!("CARGO_TARGET_TMPDIR")).join("node"));
        let lock = File::create(folder.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        if fs::read(folder.join("installed.json")).ok() != fs::read(wanted.join("package.json")).ok() {
            fs::create_dir_all(&folder).unwrap();
            fs::copy(wanted.join("package.json"), folder.join("package.json")).unwrap();
            succeed(Command::new("npm").args(["install", "--no-audit", "--no-fund"]).current_dir(&folder));
            fs::copy(wanted.join("package.json"), folder.join("installed.json")).unwrap();
        }
        symlink(folder.join("node_modules"), self.project.path().join("node_modules")).unwrap();
        self
    }

    /// Gives a process the real home folder, and nothing of the cargo that runs these scenarios.
    pub fn at_home<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let is_cargos = |name: &String| name.starts_with("CARGO_") && name != "CARGO_HOME";
        for name in std::env::vars().map(|(name, _)| name).filter(is_cargos) {
            command.env_remove(name);
        }
        command.env_remove("RUSTC_WORKSPACE_WRAPPER").env("HOME", std::env::home_dir().unwrap());
        // These only shorten the start of each process.
        command.env("MAVEN_OPTS", "-XX:TieredStopAtLevel=1").env_remove("NODE_EXTRA_CA_CERTS");
        command.env("NODE_COMPILE_CACHE", self.project.beside("shared/compiled"));
        command.env("PWTEST_CACHE_DIR", self.project.beside("shared/transformed"));
        command.env("TURNS", self.project.beside("shared/turns"))
    }

    /// `flakesift run`, with quick settings. Also checks that it changed no file but those of the build.
    #[track_caller]
    pub fn ask(&self, arguments: &[&str]) -> Ran {
        let mut command = self.project.flakesift(&["run", "--json", "-", "--seed", "1", "-j", "1", "--share"]);
        command.arg(self.project.beside("shared"));
        let usual = [["--confidence", QUICK], ["--modes", OUR_MODES]];
        command.args(usual.iter().filter(|[flag, _]| !arguments.contains(flag)).flatten()).args(arguments);
        let before = self.files();
        let ran = self.at_home(&mut command).output().unwrap().into();
        assert_eq!(before, self.files());
        ran
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Judged {
        self.ask(arguments).into()
    }

    #[track_caller]
    pub fn assert_refused(&self, arguments: &[&str], words: &[&str]) {
        let Ran { status, stderr, .. } = self.ask(arguments);
        assert!(status == 2 && words.iter().all(|words| stderr.contains(words)), "{words:?}, {status}:\n{stderr}");
    }

    pub fn shell(&self, script: &str) -> Ran {
        self.at_home(self.project.command("sh").args(["-c", script])).output().unwrap().into()
    }

    fn files(&self) -> BTreeMap<PathBuf, Option<String>> {
        let entries = WalkDir::new(self.project.path()).into_iter();
        let own = entries.filter_entry(|entry| BUILT.iter().all(|name| entry.file_name() != *name));
        own.map(|entry| entry.unwrap().into_path()).map(|path| (path.clone(), fs::read_to_string(path).ok())).collect()
    }
}
