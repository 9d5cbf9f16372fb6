//! The files, ports and variables that a test uses, and those that two tests have in common.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::{Component, Path, PathBuf},
};

use anyhow::Result;
use flakesift_core::report::{Resource, ResourceKind};

use super::{DriverFiles, Listener, NativeRun, OwnCommand};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pairs.so"));
const MOST_LOG_BYTES: u64 = 64 << 20;
const MOST_SHARED: usize = 5;
/// A framework times a test only roughly.
const MARGIN_SECONDS: f64 = 0.02;
const SYSTEM_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// A path with one of these is a framework's own.
const FRAMEWORKS_OWN: [&str; 11] = [
    "/.coverage",
    "/.pytest_cache",
    "/__pycache__",
    "/hsperfdata_",
    "/jest-transform-cache",
    "/node-compile-cache",
    "/node_modules/",
    "/perf-cache-",
    "/pytest-of-",
    "/surefire",
    "/test-results",
];

/// The variable that puts the library for pairs of tests into a process. Nothing where there is no such library.
pub fn pair_library(driver_files: &DriverFiles) -> Result<Option<(&'static str, OsString)>> {
    let path = driver_files.path("pairs.so")?;
    fs::write(&path, LIBRARY)?;
    let mut preload = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    preload.extend([" ".as_ref(), path.as_os_str()]);
    Ok((!LIBRARY.is_empty()).then_some(("LD_PRELOAD", preload)))
}

/// What one test has used, each with whether it changed that.
#[derive(Default)]
pub struct Accesses(BTreeMap<Resource, bool>);

impl Accesses {
    /// Runs each test under the library that logs what it asks of the C library.
    pub fn traced_in_both(
        own: &impl OwnCommand,
        each: &[NativeRun; 2],
        driver_files: &DriverFiles,
        listener: &mut Listener,
    ) -> Result<Vec<Resource>> {
        let [first, second] = each.each_ref().map(|run| Self::traced(own, run, driver_files, listener));
        Ok(first?.shared_with(&second?))
    }

    fn traced(
        own: &impl OwnCommand,
        run: &NativeRun,
        driver_files: &DriverFiles,
        listener: &mut Listener,
    ) -> Result<Self> {
        let (log, mut accesses) = (driver_files.file("accesses", [])?, Self::default());
        listener.variables =
            pair_library(driver_files)?.into_iter().chain([("FLAKESIFT_ACCESSES", log.clone().into())]).collect();
        own.run_natively(run, driver_files, listener)?;
        let Some(span) = listener.span.take() else { return Ok(accesses) };
        let during = span.start - MARGIN_SECONDS..span.end + MARGIN_SECONDS;
        for line in BufReader::new(File::open(log)?.take(MOST_LOG_BYTES)).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            let [micros, what, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
            if micros.parse::<f64>().is_ok_and(|micros| during.contains(&(micros / 1e6))) {
                // The library writes the letter of a change as a capital.
                let is_change = what.starts_with(char::is_uppercase);
                match &*what.to_lowercase() {
                    "f" if !driver_files.is_ours(Path::new(name)) => accesses.add_file(Path::new(name), is_change),
                    "p" => accesses.add(ResourceKind::Port, name, is_change),
                    "v" => accesses.add(ResourceKind::Variable, name, is_change),
                    "d" => accesses.add(ResourceKind::WorkingFolder, "", is_change),
                    _ => {}
                }
            }
        }
        Ok(accesses)
    }

    pub fn add(&mut self, kind: ResourceKind, name: &str, is_change: bool) {
        *self.0.entry(Resource { kind, name: name.to_owned() }).or_default() |= is_change;
    }

    /// It is named from the project's folder, or from the variable of a folder that the sandbox replaces.
    pub fn add_file(&mut self, path: &Path, is_change: bool) {
        let path = path.components().fold(PathBuf::new(), |mut path, part| {
            if part != Component::ParentDir || !path.pop() {
                path.push(part);
            }
            path
        });
        let is_of_framework = FRAMEWORKS_OWN.iter().any(|part| path.to_string_lossy().contains(part));
        if is_of_framework || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)) {
            return;
        }
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let places = [("", std::env::current_dir().ok()), ("$TMPDIR", variable("TMPDIR")), ("~", variable("HOME"))];
        let inside = |(name, folder): &(&str, Option<PathBuf>)| {
            Some(Path::new(name).join(path.strip_prefix(folder.as_ref()?).ok()?))
        };
        let shortest = places.iter().filter_map(inside).min_by_key(|own| own.iter().count());
        self.add(ResourceKind::File, &shortest.as_ref().unwrap_or(&path).to_string_lossy(), is_change);
    }

    /// What both use and one of them changes. Every test has a working folder, whether or not it asks for that.
    pub fn shared_with(&self, other: &Self) -> Vec<Resource> {
        let is_shared = |&(resource, &is_change): &(&Resource, &bool)| {
            let is_in_both = self.0.contains_key(resource) && other.0.contains_key(resource);
            is_change && (is_in_both || resource.kind == ResourceKind::WorkingFolder)
        };
        let mut shared: Vec<_> =
            self.0.iter().chain(&other.0).filter(is_shared).map(|(resource, _)| resource.clone()).collect();
        shared.sort();
        shared.dedup();
        shared.truncate(MOST_SHARED);
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_both_only_read_is_not_shared() {
        let of = |files: &[(&str, bool)]| {
            let mut accesses = Accesses::default();
            files.iter().for_each(|&(path, is_change)| accesses.add_file(Path::new(path), is_change));
            accesses
        };
        let first = of(&[("/srv/read", false), ("/srv/a/../draft", false), ("/srv/own", true), ("/dev/null", true)]);
        let shared = first.shared_with(&of(&[("/srv/read", false), ("/srv/draft", true), ("/dev/null", true)]));
        assert_eq!(shared, [Resource { kind: ResourceKind::File, name: "/srv/draft".into() }]);
    }
}
