//! No run changes the user's files, and none fails for that without our saying so.

#![cfg(target_os = "linux")]

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use flakesift_core::report::{StopCode, Verdict::*};
use tempfile::TempDir;

use super::{assert_unchanged, contents};
use crate::{
    project,
    project::{Judged, Project, Ran},
    sandbox::has_overlays,
};

/// A place that is none of the project, the home folder and the temporary folder.
fn elsewhere() -> TempDir {
    TempDir::with_prefix_in("fs", "/dev/shm").unwrap()
}

fn fill(folder: &Path) {
    fs::create_dir_all(folder.join("inner")).unwrap();
    for file in ["file", "inner/file"] {
        fs::write(folder.join(file), "the user's own").unwrap();
    }
}

/// It has more entries than are copied without a reason.
fn fill_large(folder: &Path) {
    fill(folder);
    (0..400).for_each(|number| fs::write(folder.join(number.to_string()), "").unwrap());
}

fn survives_hostile_tests(project: Project, sandbox: &str, seed: u32) {
    let project = project.file("test_a.py", include_str!("../../fixtures/hostile.py")).file(".gitignore", "ignored\n");
    let (trees, other) = (project.beside(""), elsewhere());
    let folders = ["sibling", "tmp/fixed", "home/.config", "home/dotfiles", "project/data", "project/ignored"];
    folders.map(|name| project.beside(name)).iter().chain([&other.path().to_owned()]).for_each(|folder| fill(folder));
    fill_large(&project.beside("home/.cache/large"));
    symlink(other.path(), project.path().join("linked")).unwrap();
    symlink(project.beside("home/dotfiles"), project.beside("home/.linked")).unwrap();
    let project =
        project.file("order.txt", "test_a.py::test_hostile\ntest_a.py::test_polluter\ntest_a.py::test_victim\n");
    project.give(other.path());
    let harmless = |mut command: Command| -> Ran {
        command.env("TREES", format!("{}:{}", trees.display(), other.path().display())).env("SEED", seed.to_string());
        let all = || [&trees, other.path()].into_iter().flat_map(contents).collect();
        let (before, ran) = (all(), Ran::from(command.output().unwrap()));
        assert_unchanged(&before, &all(), &format!("{command:?}\n{}", ran.stderr));
        ran
    };

    // A failure in the first round is checked in a copy, and a victim's leak is looked for.
    let judged = Judged::from(harmless(project.thorough_command(&["--sandbox", sandbox])));
    // In a copy, a write is stopped as the module loads, which could be why any test fails.
    let broken = if judged.text.contains("works in a copy") { Undecided } else { Broken };
    judged.assert_verdicts(4, &[("test_a.py::test_victim", Od), ("test_a.py::test_broken", broken)]);
    let victim = judged.test("test_a.py::test_victim");
    assert_eq!(victim.culprits, [["test_a.py::test_polluter"]]);
    judged.assert_says("~/.config/left");

    let from_ci = ["--sandbox", sandbox, "--order", "order.txt", "--target", "*test_victim", "--max-runs", "3"];
    assert!(Judged::from(harmless(project.run_command(&from_ci))).report.cost.runs > 0);
    let native = project.run_command(&["--sandbox", sandbox, "--modes", "native", "--max-runs", "1"]);
    assert_eq!(Judged::from(harmless(native)).report.native.unwrap().runs, 1);
    for file in fs::read_dir(project.path().join(".flakesift/replays")).into_iter().flatten().take(1) {
        let replayed = harmless(project.flakesift(&["replay", file.unwrap().path().to_str().unwrap()]));
        assert_eq!(replayed.status, 1, "{}", replayed.stderr);
    }
}

#[test]
fn hostile_tests_change_nothing_in_overlays() {
    survives_hostile_tests(project!("bare"), "auto", 1);
}

#[test]
fn hostile_tests_change_nothing_in_copies() {
    survives_hostile_tests(project!("bare").without_pytest(), "off", 2);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn hostile_tests_change_nothing_of_an_ordinary_user() {
    for (seed, sandbox) in [(3, "auto"), (4, "off")] {
        let Some(project) = project!("bare").without_pytest().of_an_ordinary_user() else { return };
        survives_hostile_tests(project, sandbox, seed);
    }
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn hostile_tests_change_nothing_with_only_mounts_or_only_the_interceptor() {
    survives_hostile_tests(project!("bare").without_pytest().lacking("namespaces,landlock"), "auto", 5);
    let project = project!("bare").without_pytest().lacking("seccomp");
    if has_overlays(&project) {
        survives_hostile_tests(project, "on", 6);
    }
}

/// Its first test needs each path to be pristine, and its second writes to them all.
fn writing_to(project: Project, paths: &[&Path]) -> Project {
    let source = format!(
        "import os
PATHS = [os.path.expanduser(path) for path in {paths:?}]
def test_reads(): assert not any(map(os.path.exists, PATHS))
def test_writes():
    try:
        for path in PATHS: open(path, 'w').close()
    except OSError as error: assert False, error
def test_broken(): assert False
"
    );
    project.without_pytest().file("test_a.py", source)
}

#[test]
fn a_write_to_any_folder_is_private_in_overlays() {
    let other = elsewhere();
    let project = writing_to(project!("bare"), &[&other.path().join("new")]);
    if has_overlays(&project) {
        project.run(&[]).assert_verdicts(3, &[("test_a.py::test_reads", Od), ("test_a.py::test_broken", Broken)]);
        assert_eq!(fs::read_dir(other.path()).unwrap().count(), 0);
    }
}

#[test]
fn a_write_through_a_link_of_a_copy_is_private() {
    for lacks in ["namespaces", "namespaces,seccomp"] {
        let paths = ["~/.cache/large/new", "ignored/new", "../sibling/new"].map(Path::new);
        let project = writing_to(project!("bare"), &paths).file(".gitignore", "ignored").lacking(lacks);
        ["home/.cache/large", "project/ignored", "sibling"].iter().for_each(|name| fill_large(&project.beside(name)));
        project.run(&[]).assert_verdicts(3, &[("test_a.py::test_reads", Od), ("test_a.py::test_broken", Broken)]);
        assert!(!project.beside("sibling/new").exists());
    }
}

#[test]
fn a_test_that_fails_of_a_stopped_write_is_undecided_and_the_history_stays_clean() {
    for lacks in ["namespaces", "namespaces,seccomp"] {
        let project = project!("bare").lacking(lacks);
        let fixed = project.beside("tmp/fixed");
        let needs_it = format!("import os\ndef test_needs_it(): assert os.path.exists({fixed:?}), {fixed:?}");
        let project = writing_to(project, &[&fixed]).file("test_b.py", needs_it);
        let judged = project.run(&[]);
        judged.assert_verdicts(
            4,
            &[
                ("test_a.py::test_writes", Undecided),
                ("test_b.py::test_needs_it", Undecided),
                ("test_a.py::test_broken", Broken),
            ],
        );
        let test = judged.test("test_a.py::test_writes");
        assert_eq!((test.stopped.code, test.flaky), (StopCode::WriteStopped, false));
        let folder = project.beside("tmp").display().to_string();
        judged.assert_says(&format!("a write to {folder}/fixed. To let runs change it, give --share {folder}"));
        assert!(!project.ask(&["export"]).stdout.contains("test_writes"));

        let shared = Judged::from(project.run_command(&["--share", &folder, "--target", "*writes"]).output().unwrap());
        assert!(shared.status == 0 && fixed.exists(), "{}", shared.text);
    }
}

#[test]
fn a_write_that_nothing_can_stop_ends_the_job_at_once() {
    // Other scenarios are at work in the temporary folders.
    let shared = ["--share", "/tmp", "--share", "/var/tmp"];
    let project = Project::inside("/dev/shm".as_ref(), project!("bare").python).lacking("namespaces,landlock,seccomp");
    fill_large(&project.beside("home/.cache/large"));
    fill(&project.beside("home/.config"));
    let project = writing_to(project, &["~/.config/new".as_ref()]);
    let project = project.file(
        "test_b.py",
        "import os\ndef test_no_way_in(): assert not os.path.exists(os.path.expanduser('~/.cache/large'))",
    );
    project.run(&shared).assert_verdicts(4, &[("test_a.py::test_reads", Od), ("test_a.py::test_broken", Broken)]);

    let fixed = project.beside("tmp/fixed");
    let judged = Judged::from(writing_to(project, &[&fixed]).run_command(&shared).output().unwrap());
    assert_eq!((judged.status, judged.report.cost.runs), (2, 0), "{}", judged.text);
    judged.assert_says(&format!("{} changed during a run", fixed.display()));
}

#[test]
fn large_ignored_data_is_not_copied_and_semaphores_work() {
    let source = "import multiprocessing, os, shutil
def test_data(): assert os.path.realpath('data/large') == os.environ['REAL'] and os.path.getsize('data/large')
def test_folder(): shutil.rmtree('data/many')
def test_semaphore(): multiprocessing.Lock()
def test_leaves_memory(): open(os.environ['MEMORY'], 'x').close()
";
    let project = project!("bare").without_pytest().file("test_a.py", source).file(".gitignore", "data");
    let project = project.file("data/large", vec![0; 2 << 20]);
    fill_large(&project.path().join("data/many"));
    let memory = elsewhere().path().to_owned();
    let mut command = project.run_command(&["--sandbox", "off", "-j", "1"]);
    project
        .judge(command.env("REAL", project.path().join("data/large")).env("MEMORY", &memory))
        .assert_verdicts(4, &[]);
    assert!(!memory.exists());
}
