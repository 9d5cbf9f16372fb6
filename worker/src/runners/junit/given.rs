//! Reads the reports that Maven or Gradle write under a command of the user's. A rerun leaves out whole classes.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel},
    thread::JoinHandle,
    time::Duration,
};

use anyhow::Result;
use flakesift_core::random::Seeds;
use walkdir::WalkDir;

use super::{
    BUILD_FILES, file_name,
    naming::{gradle_exclusions, parts},
    reports::{Times, hear_reports, reports_in},
};
use crate::{
    driver::{AfterRun, GivenRun, Listening, Rerun},
    files::{Stamp, is_foreign},
    project_secrets::{Variables, of_processes_with},
};

pub const LISTENING: Listening =
    Listening { programs: &["mvn", "mvnw", "gradle", "gradlew"], files: &BUILD_FILES, attach };

/// No build is over sooner.
const LOOKING_PAUSE: Duration = Duration::from_millis(500);
const MOST_VARIABLES: usize = 100_000;

fn outer_class(id: &str) -> &str {
    parts(id).1.0.split('$').next().unwrap_or_default()
}

/// An exclusion would also hold in an execution that has not begun.
fn runs_surefire_again(pom: &str) -> bool {
    let mut settings = pom.split("maven-surefire-plugin").skip(1).filter_map(|rest| rest.split_once("</plugin>"));
    settings.any(|(own, _)| own.contains("<goal>test</goal>"))
}

/// The classes with nothing left to run. An exclusion holds in every module, so one with a namesake is not among them.
fn finished_classes<'a>(rerun: &'a Rerun, project: &Path, command: &Command) -> BTreeSet<&'a str> {
    let mut settings = format!("{command:?}");
    let files = WalkDir::new(project).into_iter().filter_entry(|own| own.depth() == 0 || !is_foreign(own.path()));
    let mut sources = HashMap::<_, Vec<PathBuf>>::new();
    for file in files.flatten().map(|entry| entry.into_path()).filter(|file| file.extension() != Some("class".as_ref()))
    {
        if BUILD_FILES.contains(&file_name(&file)) {
            settings += &fs::read_to_string(&file).unwrap_or_default();
        }
        sources.entry(file.file_stem().unwrap_or_default().to_owned()).or_default().push(file.with_extension(""));
    }
    let is_unique = |class: &&str| {
        let path = PathBuf::from(class.replace('.', "/"));
        let namesakes = path.file_name().and_then(|name| sources.get(name)).into_iter().flatten();
        namesakes.filter(|file| file.ends_with(&path)).count() <= 1
    };
    if runs_surefire_again(&settings) {
        return BTreeSet::new();
    }
    let classes = |ids: &'a BTreeSet<String>| BTreeSet::from_iter(ids.iter().map(|id| outer_class(id)));
    let (mut open, mut done) = (classes(&rerun.again), &rerun.done);
    if ["skipAfterFailureCount", "--fail-fast", "failFast"].iter().any(|setting| settings.contains(setting)) {
        open.extend(classes(&rerun.failed).intersection(&classes(&rerun.skipped)));
        done = &rerun.apart;
    }
    done.iter().map(|id| outer_class(id)).filter(|class| !open.contains(class)).filter(is_unique).collect()
}

/// Under another command, such as `make`, the tool's arguments are out of reach, and a rerun has every test.
fn leave_out(rerun: &Rerun, run: &GivenRun, command: &mut Command) -> Result<()> {
    let (program, classes) = (PathBuf::from(command.get_program()), finished_classes(rerun, &run.project, command));
    if file_name(&program).starts_with("mvn") {
        let (file, patterns) = (run.folder.join("excludes"), classes.iter().map(|class| class.replace('.', "/")));
        // Any exclusion replaces Surefire's own of nested classes.
        fs::write(&file, patterns.map(|path| format!("{path}.java\n")).collect::<String>() + "**/*$*\n")?;
        command.args(["surefire", "failsafe"].map(|plugin| format!("-D{plugin}.excludesFile={}", file.display())));
        command.args(["-Dmaven.clean.skip=true", "-DfailIfNoTests=false"]);
    } else if file_name(&program).starts_with("gradle") {
        let file = run.folder.join("excludes.gradle");
        // Another task may run the same classes with other settings.
        let has_run = "project.layout.buildDirectory.dir(\"test-results/$name\").get().asFile.exists()";
        fs::write(&file, gradle_exclusions(has_run, classes.into_iter().map(|class| (class, "*"))))?;
        command.arg("--init-script").arg(file);
    }
    Ok(())
}

/// A script may set secrets before it starts the tool, in which no code of ours runs. It looks until the sender is dropped.
fn watch_variables(run: &GivenRun, command: &mut Command) -> (SyncSender<()>, JoinHandle<Variables>) {
    let ((ended, has_ended), mark) = (sync_channel(0), run.folder.display().to_string());
    command.env("FLAKESIFT_GIVEN_JVM", &mark);
    let watch = move || {
        let mut seen = BTreeSet::new();
        while has_ended.recv_timeout(LOOKING_PAUSE) == Err(RecvTimeoutError::Timeout) && seen.len() < MOST_VARIABLES {
            seen.extend(of_processes_with(&mark).flatten());
        }
        Vec::from_iter(seen)
    };
    (ended, std::thread::spawn(watch))
}

fn attach(run: &GivenRun, _: Seeds, command: &mut Command) -> Result<Option<AfterRun>> {
    let (mut invocation, marker, project) = (run.begin("junit")?, run.folder.join("began"), run.project.clone());
    invocation.rerun.iter().try_for_each(|rerun| leave_out(rerun, run, command))?;
    // The team's CI is to get the reports of the first run, which a rerun replaces or deletes.
    let mut kept = Vec::new();
    for (number, report) in run.is_rerun.then(|| reports_in(&project, None)).into_iter().flatten().enumerate() {
        let copy = run.folder.join(format!("report-{number}"));
        fs::copy(&report, &copy)?;
        kept.push((copy, report));
    }
    fs::write(&marker, "")?;
    let began = Stamp::at(&marker);
    let (ended, watcher) = watch_variables(run, command);
    Ok(Some(Box::new(move || {
        drop(ended);
        invocation.tell_variables(&watcher.join().unwrap_or_default())?;
        hear_reports(&project, began.as_ref(), &[], Times::default(), &mut invocation.listener())?;
        for (copy, report) in kept {
            fs::create_dir_all(report.with_file_name("")).and_then(|()| fs::copy(copy, report))?;
        }
        Ok(())
    })))
}
