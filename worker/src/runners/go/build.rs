//! Has `go test` build each package's tests with one more file, and records how it would start them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use walkdir::{DirEntry, WalkDir};

use super::{GINKGO, Go, ROOT, hooks, native::NativeGo};
use crate::runners::{
    BuildContext,
    context::Build,
    recorder::{Launcher, Recorder},
};

pub const INJECTED_NAME: &str = "zz_flakesift_test.go";
const INJECTED: &str = include_str!("inject/flakesift_test.go");
const INSPECTION_NAME: &str = "zz_flakesift_inspection_test.go";
const INSPECTION: &str = include_str!("inject/flakesift_inspection_test.go");
const CONDITIONS_NAME: &str = "zz_flakesift_conditions_test.go";
const CONDITIONS: &str = include_str!("inject/flakesift_conditions_test.go.in");
/// The first with `-test.v=test2json`.
const OLDEST_MINOR: u32 = 20;
/// These would repeat, reorder or hide an outcome, and all take a value.
const OVERRIDDEN: [&str; 6] = ["count", "cpu", "shuffle", "timeout", "coverprofile", "exec"];
const OVERRIDDEN_SWITCHES: [&str; 5] = ["v", "failfast", "json", "cover", "c"];
const SELECTING: [&str; 2] = ["run", "skip"];
/// The other flags of `go test` that are commonly given their value as the next word.
const WITH_VALUE: [&str; 11] =
    ["tags", "ldflags", "gcflags", "mod", "modfile", "p", "parallel", "vet", "covermode", "coverpkg", "outputdir"];

const LIBRARIES: [&str; 2] = ["testify/suite", GINKGO];
/// A test that uses one of these fails if it sees a goroutine that it does not know.
const LEAK_CHECKERS: [&str; 2] = ["go.uber.org/goleak", "/gleak."];

#[derive(Default)]
pub struct Arguments {
    pub packages: Vec<String>,
    /// All that are not packages.
    pub others: Vec<String>,
    selection: Vec<String>,
    flags: Vec<String>,
}

impl Arguments {
    pub fn parse(words: &[String]) -> Self {
        let mut parsed = Self::default();
        let mut words = words.iter().cloned();
        while let Some(word) = words.next() {
            let name = word.trim_start_matches('-').split('=').next().unwrap_or_default();
            let takes_value =
                [&OVERRIDDEN[..], &SELECTING, &WITH_VALUE].concat().contains(&name) && !word.contains('=');
            let list = match name {
                _ if !word.starts_with('-') && (parsed.flags.is_empty() || word.contains(['.', '/'])) => {
                    parsed.packages.push(word);
                    continue;
                }
                "args" => {
                    let rest: Vec<_> = [word].into_iter().chain(words).collect();
                    parsed.others.extend(rest.iter().cloned());
                    parsed.flags.extend(rest);
                    break;
                }
                _ if OVERRIDDEN.contains(&name) || OVERRIDDEN_SWITCHES.contains(&name) => &mut Vec::new(),
                _ if SELECTING.contains(&name) => &mut parsed.selection,
                _ => &mut parsed.flags,
            };
            let own: Vec<_> = [word].into_iter().chain(takes_value.then(|| words.next()).flatten()).collect();
            list.extend(own.iter().cloned());
            parsed.others.extend(own);
        }
        parsed
    }
}

pub fn build(context: &BuildContext, folder: &Path) -> Result<Go> {
    let go = context.tool("go", "Go")?;
    let version = context.ask(&go, &["env", "GOVERSION"])?;
    let minor =
        version.split_once("go1.").and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    ensure!(minor >= Some(OLDEST_MINOR), "flakesift needs Go 1.{OLDEST_MINOR} or later, and found {version:?}");
    let Arguments { mut packages, others, selection, flags } = Arguments::parse(&context.execution.runner_args);
    let modules = context.ask(&go, &["list", "-m", "-f", "{{.Path}} {{.Dir}}"]).unwrap_or_default();
    let modules = modules.lines().filter_map(|line| line.split_once(' '));
    let modules: Vec<_> = modules.map(|(path, folder)| (path.to_owned(), PathBuf::from(folder))).collect();
    if packages.is_empty() {
        // A workspace's own folder need not be in any module.
        let inside = modules.iter().filter_map(|(_, folder)| folder.strip_prefix(context.project).ok());
        packages = inside.map(|folder| Path::new(".").join(folder).join("...").display().to_string()).collect();
    }
    if packages.is_empty() {
        packages.push("./...".into());
    }

    // `go test` removes each binary once it has run.
    let recorder = Recorder::create(context.scratch().join("record"), folder.join("packages"), r#"cp "$1" "$files/""#)?;
    let laid_over = context.scratch().join("overlay");
    let hooks = hooks::write(Path::new(&context.ask(&go, &["env", "GOROOT"])?), &laid_over.join("library"));
    let hooks = hooks.filter(|hooks| can_compile(context, &go, hooks, &laid_over, &flags));
    let overlay = overlay_flag([WalkDir::new(context.project)], hooks.as_ref(), &laid_over)?;
    let exec = format!("-exec='{}'", recorder.script.display());
    let ours = ["test", &overlay, &exec, "-vet=off", "-count=1", "-shuffle=off", "-failfast=false", "-timeout=0"];
    let arguments = [&ours.map(String::from)[..], &packages, &selection, &flags].concat();
    context.build(Build { program: go.clone(), arguments, ..Build::default() })?;
    // A run cannot keep what it compiles and vets, so each native one would do that again. They report any error.
    let arguments = [&["test", "-exec=true", "-count=1"].map(String::from)[..], &packages, &flags].concat();
    context.build(Build { program: go.clone(), arguments, ..Build::default() }).ok();
    let native = NativeGo { go, modules, packages, arguments: others };

    let (mut packages, mut libraries) = (Vec::new(), Vec::new());
    for record in recorder.records(context)? {
        let Launcher { arguments, folder, mut variables, .. } = record.launcher;
        let Some((built, arguments)) = arguments.split_first() else { continue };
        let is_kept = |argument: &&String| {
            let name = argument.strip_prefix("-test.").and_then(|rest| rest.split('=').next()).unwrap_or_default();
            !["v", "cpu", "gocoverdir", "coverprofile", "testlogfile"].contains(&name)
        };
        let name = Some(context.relative(&folder)).filter(|name| !name.is_empty()).unwrap_or(ROOT.into());
        let program = record.files.join(Path::new(built).file_name().unwrap_or_default());
        let binary = fs::read(&program)?;
        let has = |library: &&str| memchr::memmem::find(&binary, library.as_bytes()).is_some();
        libraries.extend(LIBRARIES.into_iter().filter(has).map(String::from));
        variables.extend(LEAK_CHECKERS.iter().any(has).then(|| ("FLAKESIFT_GO_NESTS".into(), "1".into())));
        let arguments = arguments.iter().filter(is_kept).cloned().collect();
        packages.push((name, Launcher { program, arguments, folder, variables }));
    }
    packages.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(Go {
        description: version.replace("go1", "Go 1"),
        flags,
        packages,
        native,
        libraries,
        has_hooks: hooks.is_some(),
    })
}

/// Go refuses to lay files over a toolchain that it has downloaded itself, for one.
fn can_compile(
    context: &BuildContext,
    go: &Path,
    hooks: &BTreeMap<PathBuf, PathBuf>,
    folder: &Path,
    flags: &[String],
) -> bool {
    let Ok(overlay) = overlay_flag([], Some(hooks), folder) else { return false };
    // With other flags than the tests', the library would be compiled twice.
    let same = flags.iter().filter(|flag| ["-race", "-trimpath"].contains(&flag.as_str())).cloned();
    let arguments = ["build".into(), overlay]
        .into_iter()
        .chain(same)
        .chain(["time", "math/rand", "math/rand/v2"].map(String::from));
    context.build(Build { program: go.into(), arguments: arguments.collect(), ..Build::default() }).is_ok()
}

/// Adds the injected files to the external test package of every folder of the `walks` that has tests.
pub fn overlay_flag(
    walks: impl IntoIterator<Item = WalkDir>,
    hooks: Option<&BTreeMap<PathBuf, PathBuf>>,
    folder: &Path,
) -> Result<String> {
    let is_seen_by_go = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0
            || !(name.starts_with(['.', '_']) || ["testdata", "vendor", "node_modules"].contains(&&*name))
    };
    fs::create_dir_all(folder)?;
    let mut replaced = hooks.cloned().unwrap_or_default();
    for file in
        walks.into_iter().flat_map(|walk| walk.sort_by_file_name().into_iter().filter_entry(is_seen_by_go)).flatten()
    {
        if file.file_name().to_string_lossy().ends_with("_test.go")
            && !replaced.contains_key(&file.path().with_file_name(INJECTED_NAME))
            && let Some(package) = package_of(&String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()))
        {
            for (name, text) in [(INJECTED_NAME, INJECTED), (INSPECTION_NAME, INSPECTION)]
                .into_iter()
                .chain(hooks.map(|_| (CONDITIONS_NAME, CONDITIONS)))
            {
                let source = folder.join(format!("{package}-{name}"));
                fs::write(&source, text.replace("package inject_test", &format!("package {package}_test")))?;
                replaced.insert(file.path().with_file_name(name), source);
            }
        }
    }
    let path = folder.join("overlay.json");
    fs::write(&path, serde_json::to_vec(&BTreeMap::from([("Replace", replaced)]))?)?;
    Ok(format!("-overlay={}", path.display()))
}

/// The name of the package that a test file is for. Nothing if the file is never built.
fn package_of(source: &str) -> Option<String> {
    let mut rest = source.trim_start_matches('\u{feff}').trim_start();
    while !rest.starts_with("package") {
        let end = if rest.starts_with("/*") { "*/" } else { "\n" };
        let (comment, after) = rest.split_once(end)?;
        if comment.trim_end() == "//go:build ignore" {
            return None;
        }
        rest = after.trim_start();
    }
    let name =
        rest["package".len()..].trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next()?;
    Some(name.strip_suffix("_test").unwrap_or(name).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_package_is_found_past_comments() {
        let source = "\u{feff}/* A\r\npackage wrong */\r\n// package too\r\n\r\npackage cart_test // import\r\n";
        assert_eq!(package_of(source).as_deref(), Some("cart"));
        assert_eq!(package_of("//go:build ignore\n\npackage main\n"), None);
    }

    #[test]
    fn packages_and_flags_are_told_apart() {
        let parsed =
            Arguments::parse(&shlex::split("-tags a.b -count 5 ./cart/... -run A/b -v -short -args x.y").unwrap());
        assert_eq!(parsed.packages, ["./cart/..."]);
        assert_eq!(parsed.selection, ["-run", "A/b"]);
        assert_eq!(parsed.flags, ["-tags", "a.b", "-short", "-args", "x.y"]);
    }
}
