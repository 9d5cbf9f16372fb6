//! The virtualenvs that scenarios run pytest in. Each is built on first use, from `tests/environments`.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

/// The interpreter of an environment on the default Python, or nothing if there is no Python.
pub fn environment(name: &str) -> Option<PathBuf> {
    let works = Command::new("python3").args(["-c", "import sys, venv; sys.exit(sys.version_info < (3, 10))"]).status();
    if !works.is_ok_and(|status| status.success()) {
        return missing("python3, version 3.10 or later");
    }
    Some(build(name, Path::new("python3")))
}

/// The oldest Python and pytest that flakesift supports.
pub fn oldest() -> Option<PathBuf> {
    let from_pyenv =
        fs::read_dir(std::env::home_dir().unwrap_or_default().join(".pyenv/versions")).into_iter().flatten();
    let candidates = ["python3.9".into()]
        .into_iter()
        .chain(from_pyenv.flatten().map(|version| version.path().join("bin/python3.9")));
    let works = |python: &PathBuf| {
        Command::new(python).args(["-c", "import venv"]).output().is_ok_and(|output| output.status.success())
    };
    candidates.into_iter().find(works).map(|python| build("oldest", &python)).or_else(|| missing("python3.9"))
}

/// Lets a scenario pass on a laptop, visibly, and fails it in CI.
pub fn missing<T>(what: &str) -> Option<T> {
    let scenario = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(std::env::var_os("CI").is_none(), "{scenario} needs {what}");
    // Written directly, since the harness hides what a passing test prints.
    writeln!(std::io::stderr(), "SKIPPED {scenario}: it needs {what}").ok();
    None
}

fn build(name: &str, base: &Path) -> PathBuf {
    let requirements = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/environments/{name}.txt"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("python-{name}"));
    let (python, installed) = (folder.join("bin/python"), folder.join("installed.txt"));
    let lock = File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if fs::read(&installed).ok() != fs::read(&requirements).ok() || !python.exists() {
        succeed(Command::new(base).args(["-m", "venv", "--clear"]).arg(&folder));
        succeed(
            Command::new(&python).args(["-m", "pip", "install", "--quiet", "--no-compile", "-r"]).arg(&requirements),
        );
        // The packages' own tests are most of their code, and are never imported.
        succeed(Command::new(&python).args([
            "-m",
            "compileall",
            "-q",
            "-x",
            "packages/.*/tests/",
            &site_packages(&python),
        ]));
        // Collecting garbage among the modules that it imports is a tenth of pytest's start.
        fs::write(format!("{}/patient.pth", site_packages(&python)), "import gc; gc.set_threshold(100_000)\n").unwrap();
        // pytest rewrites its plugins at each start, unless it has once been allowed to keep the result.
        let mut once = Command::new(&python);
        once.args(["-m", "pytest", "--help"])
            .env_remove("PYTHONDONTWRITEBYTECODE")
            .current_dir(&folder)
            .output()
            .unwrap();
        fs::copy(requirements, installed).unwrap();
    }
    python
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

pub fn site_packages(python: &Path) -> String {
    succeed(Command::new(python).args(["-c", "import site; print(site.getsitepackages()[0])"]))
}
