//! Runs Maven or Gradle as the project has it.

use std::{fs::File, path::PathBuf, process::Command};

use anyhow::Result;
use flakesift_core::overlap::Concurrency;

use super::{
    Junit, Module, file_name,
    naming::parts,
    reports::{Times, hear_reports},
};
use crate::{
    driver::{DriverFiles, Ended, Listener, NativeRun, OwnCommand, PROCESSES_WHEN_WIDE},
    files::Stamp,
    runners::shell_line,
};

const PARALLEL_JUPITER: &str = "junit.jupiter.execution.parallel.enabled";

fn class_and_method(id: &str) -> String {
    let (class, method) = parts(id).1;
    format!("{class}#{method}")
}

impl Junit {
    /// The build tool's arguments that a user would type, and those that only serve to listen.
    fn words(&self, run: &NativeRun, driver_files: &DriverFiles) -> Result<(Vec<String>, Vec<String>)> {
        let wanted = match run.pairing() {
            Some(_) => run.parts(class_and_method),
            None => run.parts(|id| parts(id).1.0.split('$').next().unwrap_or_default().to_owned()),
        };
        let (mut arguments, mut listening) = (self.arguments.clone(), Vec::new());
        let listener = self.overlap_listener.as_ref().map(|folder| folder.display());
        if self.is_maven {
            let only = [format!("-Dtest={}", wanted.join(",")), "-Dsurefire.failIfNoSpecifiedTests=false".into()];
            arguments.extend(only.into_iter().filter(|_| !wanted.is_empty()));
            listening.extend(["--batch-mode", "--fail-at-end", "-DfailIfNoTests=false"].map(String::from));
            listening.extend(listener.map(|folder| format!("-Dmaven.test.additionalClasspath={folder}")));
            let shuffling =
                |seed| ["-Dsurefire.runOrder=random".into(), format!("-Dsurefire.runOrder.random.seed={seed}")];
            listening.extend(run.shuffle_seed().into_iter().flat_map(shuffling));
        } else {
            let script = driver_files.file("listen.gradle", [include_str!("listen.gradle")])?;
            listening
                .extend(["--no-daemon", "--continue", "--no-configuration-cache", "--init-script"].map(String::from));
            listening.extend([script.display().to_string(), format!("-Dflakesift.tests={}", wanted.join(","))]);
            listening.extend(listener.map(|folder| format!("-Dflakesift.listener={folder}")));
        }
        Ok((arguments, listening))
    }
}

impl OwnCommand for Junit {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        let (project, (arguments, listening)) = (std::env::current_dir()?, self.words(run, driver_files)?);
        let name = file_name(&self.program);
        let typed = if self.program.starts_with(&project) { format!("./{name}") } else { name.to_owned() };
        // Gradle's own filter fails in every subproject that has neither test.
        if self.is_maven || run.pairing().is_none() {
            listener.command(shell_line(&[&[typed], &arguments[..]].concat())?);
        }
        let mut usual = Command::new(&self.program);
        usual.args(listening).args(arguments);

        let mut command = run.chosen().unwrap_or(usual);
        let appended = |name: &str, options: String| format!("{} {options}", std::env::var(name).unwrap_or_default());
        command
            .env("GRADLE_OPTS", appended("GRADLE_OPTS", "-Dorg.gradle.daemon=false -Dorg.gradle.caching=false".into()));
        // The JVM reads neither variable.
        let folders = [("java.io.tmpdir", "TMPDIR"), ("user.home", "HOME")].into_iter();
        let folders = folders
            .filter_map(|(property, name)| Some(format!("'-D{property}={}'", driver_files.stand_in(name)?.display())));
        let cores = run.is_wide().then(|| format!("-XX:ActiveProcessorCount={PROCESSES_WHEN_WIDE}"));
        let options = Some(folders.chain(cores).collect::<Vec<_>>().join(" ")).filter(|options| !options.is_empty());
        command.envs(options.map(|options| ("JAVA_TOOL_OPTIONS", appended("JAVA_TOOL_OPTIONS", options))));
        let is_concurrent = self.modules.iter().any(Module::runs_tests_at_once);
        let times = is_concurrent.then(|| driver_files.file("times", [])).transpose()?;
        command
            .envs(times.iter().map(|file| ("FLAKESIFT_TIMES", file)))
            .envs(run.meeting(driver_files, class_and_method)?);

        let began = Stamp::at(&driver_files.file("began", [])?);
        let ended = listener.watch(command, driver_files, |_, _| {})?;
        if is_concurrent {
            listener.differs();
            listener.concurrency(Concurrency::AcrossModules);
        }
        let times = times.as_deref().map(Times::read).transpose()?.unwrap_or_default();
        hear_reports(&project, began.as_ref(), &run.tests, times, listener)?;
        Ok(ended)
    }

    fn keeping_apart(&self) -> &'static str {
        match self.overlap_listener {
            Some(_) => "Or give both the same @ResourceLock, if they run in one JVM.",
            None => "Or put both in one class, and mark that @NotThreadSafe if Surefire runs methods at once.",
        }
    }
}

impl Module {
    pub(super) fn runs_tests_at_once(&self) -> bool {
        let in_file = |folder: &PathBuf| {
            java_properties::read(File::open(folder.join("junit-platform.properties")).ok()?)
                .ok()?
                .remove(PARALLEL_JUPITER)
        };
        let settings = [&self.settings.platform_parameters, &self.settings.system_properties];
        let set = settings.into_iter().find_map(|own| own.get(PARALLEL_JUPITER).cloned());
        self.is_parallel
            || self.launcher.arguments.contains(&format!("-D{PARALLEL_JUPITER}=true"))
            || set.or_else(|| self.class_path.iter().find_map(in_file)).is_some_and(|value| value.trim() == "true")
    }
}
