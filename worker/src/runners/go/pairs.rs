//! Runs just two of Go's tests, and finds what they share.

use std::{fs, path::Path, process::Command, time::SystemTime};

use anyhow::Result;
use flakesift_core::{
    overlap::Pairing,
    report::{Resource, ResourceKind},
};
use walkdir::WalkDir;

use super::{Go, as_argument, build::overlay_flag, name, split};
use crate::{
    driver::{Accesses, DriverFiles, Listener, NativeRun},
    runners::{naming::file_of, shell_line},
};

/// The race detector sees only accesses that nothing has put in order, so it too needs the tests to overlap.
const DETECTOR_REPEATS: u32 = 20;
const MOST_REPORT_LINES: usize = 2000;

impl Go {
    /// The arguments of `go test` for just the run's tests, at once.
    fn pair_arguments(&self, run: &NativeRun, repeats: u32) -> Vec<String> {
        let packages = run.parts(|id| as_argument(split(id).0));
        let at_once = if packages.len() > 1 { "-p=2" } else { "-parallel=2" };
        let names = format!("^({})$", run.parts(name).join("|"));
        let ours = vec![format!("-count={repeats}"), at_once.into(), "-run".into(), names];
        [ours, packages, self.flags.clone()].concat()
    }

    pub(super) fn pair_command(
        &self,
        run: &NativeRun,
        pairing: Pairing,
        driver_files: &DriverFiles,
        listener: &mut Listener,
    ) -> Result<Command> {
        let (project, mut command) = (std::env::current_dir()?, Command::new(&self.native.go));
        command.args(["test", "-json"]);
        let Some(meeting) = run.meeting(driver_files, |id| project.join(id).display().to_string())? else {
            let arguments = self.pair_arguments(run, pairing.repeats);
            listener.command(format!("go test {}", shell_line(&arguments)?));
            command.args(arguments);
            return Ok(command);
        };
        let packages = run.parts(|id| split(id).0);
        let walks =
            packages.iter().map(|package| WalkDir::new(project.join(package).components().as_path()).max_depth(1));
        command.args([&overlay_flag(walks, None, &driver_files.path("overlay")?)?, "-vet=off", "-count=1", "-p=2"]);
        command.args(packages.into_iter().map(as_argument)).args(&self.flags).envs([meeting]);
        command.env("FLAKESIFT_GO", "pair").env("FLAKESIFT_REPEATS", pairing.repeats.to_string());
        Ok(command)
    }

    pub(super) fn shared_by(
        &self,
        pair: &NativeRun,
        each: &[NativeRun; 2],
        driver_files: &DriverFiles,
    ) -> Result<Vec<Resource>> {
        let [first, second] = each.each_ref().map(|run| self.accesses(run, driver_files));
        let mut shared = first?.shared_with(&second?);
        if pair.parts(|id| split(id).0).len() > 1 {
            shared.retain(|resource| resource.kind == ResourceKind::File);
            return Ok(shared);
        }
        let (mut command, mut report) = (Command::new(&self.native.go), Vec::new());
        command.args(["test", "-race", "-vet=off", "-failfast"]).args(self.pair_arguments(pair, DETECTOR_REPEATS));
        driver_files
            .watch(command, |line| report.extend((report.len() < MOST_REPORT_LINES).then(|| line.to_owned())))?;
        Ok(data_race(&report, &std::env::current_dir()?).into_iter().chain(shared).collect())
    }

    /// Go's programs go past the C library, but a test can log its files and variables for the cache of results.
    fn accesses(&self, run: &NativeRun, driver_files: &DriverFiles) -> Result<Accesses> {
        let (id, log) = (run.tests.first().map_or("", String::as_str), driver_files.file("accesses", [])?);
        let (began, mut accesses) = (fs::metadata(&log)?.modified()?, Accesses::default());
        let Some((_, launcher)) = self.packages.iter().find(|(package, _)| package == split(id).0) else {
            return Ok(accesses);
        };
        let mut command = launcher.program();
        command.args(&launcher.arguments).arg(format!("-test.run=^{}$", name(id)));
        command.arg(format!("-test.testlogfile={}", log.display()));
        driver_files.watch(command, |_| {})?;
        // The log has only the variables that are read.
        let source = fs::read_to_string(file_of(id)).unwrap_or_default();
        for (what, name) in String::from_utf8_lossy(&fs::read(log)?).lines().filter_map(|line| line.split_once(' ')) {
            let path = launcher.folder.join(name);
            match what {
                "getenv" => accesses.add(ResourceKind::Variable, name, source.contains(&format!("etenv({name:?}"))),
                "chdir" => accesses.add(ResourceKind::WorkingFolder, "", true),
                _ => accesses.add_file(&path, what == "open" && has_changed(&path, began)),
            }
        }
        Ok(accesses)
    }
}

/// A file that is gone has changed its folder.
fn has_changed(path: &Path, since: SystemTime) -> bool {
    let nearest = path.ancestors().find_map(|path| fs::metadata(path).ok());
    !path.is_dir() && nearest.and_then(|found| found.modified().ok()).is_some_and(|modified| modified >= since)
}

/// The two accesses of the race detector's first report, each at its innermost place in the project.
fn data_race(lines: &[String], project: &Path) -> Option<Resource> {
    let report = &lines[lines.iter().position(|line| line == "WARNING: DATA RACE")? + 1..];
    let access = |lines: &[String]| {
        let what = lines.first()?.split(" at ").next()?.trim_start_matches("Previous ").to_lowercase();
        let place =
            |line: &String| Some(Path::new(line.trim().split(" +0x").next()?).strip_prefix(project).ok()?.to_owned());
        Some(format!("a {what} at {}", lines.iter().find_map(place)?.display()))
    };
    let accesses: Option<Vec<_>> = report.split(|line| line.is_empty()).take(2).map(access).collect();
    Some(Resource { kind: ResourceKind::Memory, name: accesses?.join("\n") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_data_race_is_given_by_the_projects_own_lines() {
        let report = "==\nWARNING: DATA RACE\nWrite at 0x01 by goroutine 8:\n  runtime.mapassign()\n      /go/map.go:3 +0x0\n  \
                      shop.Put()\n      /app/shop.go:12 +0x4c\n\nPrevious read at 0x01 by goroutine 7:\n  shop.TestA()\n      \
                      /app/a_test.go:9 +0x30\n\nGoroutine 8 (running) created at:";
        let found = data_race(&report.lines().map(String::from).collect::<Vec<_>>(), Path::new("/app"));
        assert_eq!(found.unwrap().name, "a write at shop.go:12\na read at a_test.go:9");
    }
}
