//! Stands in for `go` under a command of the user's. It adds `-json` to `go test`, and prints what that would have.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};

use super::{
    ROOT,
    build::Arguments,
    name,
    native::{Event, Output, Package},
    printing::QuietOutput,
};
use crate::{
    driver::{GivenRun, Invocation, Listening, Rerun, end_with_stand_in, status_of},
    event::Reported,
    runners::like,
};

pub const LISTENING: Listening = Listening {
    programs: &["go", "gotestsum"],
    files: &["go.mod", "go.work"],
    attach: |run, _, command| run.stand_in_for("go", command).map(|()| None),
};

/// With one of these, `go test` does something other than run tests, or cannot be given a further flag.
const NOT_TESTING: [&str; 8] = ["c", "n", "h", "help", "list", "bench", "fuzz", "C"];
const LISTING: &str = "{{.ImportPath}}\t{{.Dir}}\t{{join .TestGoFiles \"\\t\"}}\t{{join .XTestGoFiles \"\\t\"}}";
/// Linux takes no longer argument.
const LONGEST_PATTERN: usize = 120_000;

/// By import path.
type Packages = BTreeMap<String, Listed>;

struct Listed {
    /// As ids have it.
    folder: String,
    ids: Vec<String>,
    /// Its `TestMain` does more than pass on the tests' status, and may check what they have left behind, as goleak does.
    has_own_ending: bool,
}

/// The value of a flag, or the next word for one that has none.
fn flag<'a>(words: &'a [String], name: &str) -> Option<&'a str> {
    words.iter().enumerate().rev().find_map(|(at, word)| {
        let own = word.strip_prefix('-')?.trim_start_matches('-').trim_start_matches("test.").strip_prefix(name)?;
        if own.is_empty() { Some(words.get(at + 1).map_or("", String::as_str)) } else { own.strip_prefix('=') }
    })
}

fn is_on(words: &[String], name: &str) -> bool {
    flag(words, name).is_some_and(|value| value != "false")
}

/// Whether the `TestMain` that starts here ends with the tests' status, and has no other way to run them.
fn only_passes_on(main: &str) -> bool {
    let body = main.split("\n}").next().unwrap_or(main);
    body.strip_suffix("os.Exit(m.Run())").is_some_and(|start| !start.contains(".Run()") && !start.contains("(m"))
}

/// An event names only a test's package, and an id has its file.
fn packages_in(listing: &[u8], run: &GivenRun) -> Packages {
    let package = |line: &str| {
        let mut words = line.split('\t').filter(|word| !word.is_empty());
        let (import_path, folder, mut ids) = (words.next()?, Path::new(words.next()?), Vec::new());
        let mut has_own_ending = false;
        for file in words.map(|name| folder.join(name)) {
            let (source, place) = (fs::read(&file).unwrap_or_default(), run.relative(&file));
            let source = String::from_utf8_lossy(&source);
            has_own_ending |= source.split_once("\nfunc TestMain(").is_some_and(|(_, rest)| !only_passes_on(rest));
            let names = source.lines().filter_map(|line| Some(line.strip_prefix("func ")?.split_once('(')?.0.trim()));
            let tests = names.filter(|name| ["Test", "Example", "Fuzz"].iter().any(|start| name.starts_with(start)));
            ids.extend(tests.filter(|name| *name != "TestMain").map(|name| format!("{place}::{name}")));
        }
        let folder = Some(run.relative(folder)).filter(|folder| !folder.is_empty()).unwrap_or(ROOT.into());
        Some((import_path.to_owned(), Listed { folder, ids, has_own_ending }))
    };
    String::from_utf8_lossy(listing).lines().filter_map(package).collect()
}

/// The arguments of each `go test` that it takes to run what is left.
fn what_is_left(rerun: &Rerun, packages: &Packages, flags: &[String], scratch: &Path) -> Vec<Vec<String>> {
    let (own, of_binary) = flags.split_at(flags.iter().position(|word| word == "-args").unwrap_or(flags.len()));
    let mut own = [&["-count=1".into()], own].concat();
    own.extend(flag(flags, "coverprofile").map(|_| format!("-coverprofile={}", scratch.join("coverage").display())));
    let (mut commands, mut unheard) = (Vec::new(), Vec::new());
    for (package, Listed { ids, has_own_ending, .. }) in packages {
        let has_failure = ids.iter().any(|id| rerun.failed.contains(id));
        let has_stopped = is_on(flags, "failfast") && ids.iter().any(|id| rerun.lacks(id));
        let is_whole = *has_own_ending || has_stopped;
        let is_done = |id: &&String| if is_whole { rerun.apart.contains(*id) } else { rerun.leaves_out(id) };
        let done = Vec::from_iter(ids.iter().filter(is_done).map(|id| name(id)));
        if !has_failure && !ids.iter().any(|id| rerun.leaves_out(id)) {
            unheard.extend((!ids.is_empty()).then(|| package.clone()));
        } else if (has_failure && done.len() < ids.len()) || ids.iter().any(|id| rerun.again.contains(id)) {
            let of_user = flag(flags, "skip").map(|pattern| format!("|{pattern}")).unwrap_or_default();
            let skip = Some(format!("-skip=^({})${of_user}", done.join("|"))).filter(|own| own.len() < LONGEST_PATTERN);
            commands.push([std::slice::from_ref(package), &own[..], skip.as_slice(), of_binary].concat());
        }
    }
    commands.extend((!unheard.is_empty()).then(|| [&unheard, &own, of_binary].concat()));
    commands
}

pub fn stand_in(run: &GivenRun, mut go: Command) -> Result<i32> {
    let words: Option<Vec<String>> = go.get_args().map(|word| word.to_str().map(str::to_owned)).collect();
    let is_testing = |words: &[String]| NOT_TESTING.iter().all(|name| flag(words, name).is_none());
    let Some(("test", words)) = words
        .as_ref()
        .filter(|own| is_testing(own))
        .and_then(|own| own.split_first())
        .map(|(first, rest)| (&**first, rest))
    else {
        return Err(go.exec().into());
    };
    let (mut invocation, Arguments { packages, others, .. }) = (run.begin(words)?, Arguments::parse(words));
    let building = ["tags", "mod", "modfile"].map(|name| Some(format!("-{name}={}", flag(words, name)?)));
    let mut list = like(&go);
    list.args(["list", "-e", "-find", "-f", LISTING])
        .args(building.iter().flatten())
        .args(is_on(words, "race").then_some("-race"));
    let list = list.args(&packages).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    // The tests need not wait for it.
    let listed =
        std::cell::LazyCell::new(|| packages_in(&list.wait_with_output().map_or(Vec::new(), |own| own.stdout), run));
    let commands = match invocation.rerun.as_ref().filter(|_| !listed.is_empty()) {
        Some(rerun) => what_is_left(rerun, &listed, &others, &run.folder),
        None => vec![words.to_vec()],
    };
    let mut status = 0;
    for arguments in commands {
        let mut test =
            end_with_stand_in(&mut like(&go)).args(["test", "-json"]).args(arguments).stdout(Stdio::piped()).spawn()?;
        hear(test.stdout.take().context("it has no output")?, &listed, words, !packages.is_empty(), &mut invocation)?;
        status = status.max(status_of(test.wait()?));
    }
    Ok(status)
}

fn hear(
    events: impl io::Read,
    listed: &Packages,
    words: &[String],
    names_packages: bool,
    invocation: &mut Invocation,
) -> Result<()> {
    let usual = Vec::from_iter(std::env::var("GOFLAGS").unwrap_or_default().split_whitespace().map(str::to_owned));
    let [is_json, is_verbose] = ["json", "v"].map(|name| is_on(words, name) || is_on(&usual, name));
    let mut ids: HashMap<_, Vec<&str>> = HashMap::new();
    for Listed { folder, ids: own, .. } in listed.values() {
        own.iter().for_each(|id| ids.entry((&**folder, name(id))).or_default().push(id));
    }
    let (mut listener, mut quiet) = (invocation.listener(), QuietOutput::new(!names_packages));
    let (mut failed, mut has_failed) = (Vec::new(), false);
    let (mut packages, mut built) = (HashMap::new(), Output::default());
    for line in BufReader::new(events).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
        let event = serde_json::from_str(&line).unwrap_or_else(|_| Event::of_text(&line));
        // A reader such as `head` may leave early.
        match () {
            () if is_json => io::stdout().write_all(line.as_bytes()),
            () if event.action == "build-output" => io::stderr().write_all(event.output.as_bytes()),
            () if is_verbose || event.package.is_empty() => io::stdout().write_all(event.output.as_bytes()),
            () => io::stdout().write_all(quiet.after(&event).as_bytes()),
        }
        .ok();
        if event.package.is_empty() {
            built.add("", &event.output);
            continue;
        }
        let (folder, own) = listed.get(&event.package).map_or((&event.package, &[][..]), |own| (&own.folder, &own.ids));
        let package = packages.entry(event.package.clone()).or_insert_with(|| Package::new(folder.clone()));
        if event.test.is_empty() && event.output.starts_with("ok") && event.output.contains("\t(cached)") {
            own.iter().for_each(|id| listener.outcome(id, Reported::Missing.into()));
        } else if event.test.is_empty() && event.action == "fail" && !package.panic.is_empty() {
            listener.shared_failure(folder, "ended with a panic.".into());
        }
        if event.action == "fail" {
            failed.extend(ids.get(&(&**folder, &*event.test)).into_iter().flatten().copied());
            has_failed = true;
        }
        package.hear(event, &ids, &built, &mut listener);
    }
    // Go retries nothing, so a pass of a test that has failed is only one of the repeats of `-count`.
    failed.into_iter().for_each(|id| listener.outcome(id, Reported::Missing.into()));
    if has_failed && !is_json && names_packages {
        io::stdout().write_all(b"FAIL\n").ok();
    }
    Ok(())
}
