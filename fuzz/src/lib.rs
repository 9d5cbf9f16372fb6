//! A function for each fuzz target. It takes any bytes, and panics if a parser does or gives something unsound.

#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

use std::{
    collections::{HashMap, HashSet},
    io::{Cursor, Write},
};

use flakesift_core::{
    browser::failure::{awaited, recognise},
    locators::snapshot_history::SnapshotHistory,
    names,
    outcome::Failure,
    policy::Policy,
    report::Verdict,
    signature::Signature,
};
use flakesift_proto::v1::{Snapshot, SnapshotEntry, snapshot_entry::Content};
use flakesift_reports::tap::Tap;
use flakesift_snapshot::{Limits, Manifest, digest_of};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

/// What a test process or a framework prints, after a byte that says whose it is.
pub fn events(input: &[u8]) {
    let Some((source, output)) = input.split_first() else { return };
    let output = String::from_utf8_lossy(output);
    match source {
        b't' => output
            .lines()
            .fold(Tap::default(), |mut tap, line| {
                tap.read_line(line);
                tap
            })
            .cases()
            .iter()
            .for_each(|case| drop(case.dotted_name())),
        b'g' | b'p' => flakesift_worker::fuzzing::go_test(&output, *source == b'p'),
        b'l' => flakesift_worker::fuzzing::libtest(&output),
        _ => flakesift_worker::fuzzing::events(&output),
    }
}

pub fn junit(input: &[u8]) {
    flakesift_reports::junit::parse(flakesift_reports::text::Text::new(input)).ok();
    let Ok(report) = flakesift_reports::junit::read(input) else { return };
    let mut ids = HashSet::new();
    for test in &report.tests {
        assert!(ids.insert(&*test.id), "{:?} is there twice", test.id);
        assert!(!test.attempts.is_empty() && test.attempts.iter().all(|attempt| attempt.host < report.hosts.len()));
        assert!(test.part_of.is_none_or(|whole| whole < report.tests.len()));
    }
    let ids: Vec<&str> = report.tests.iter().map(|test| &*test.id).collect();
    let reported: Vec<_> = report.tests.iter().map(|test| names::Reported { id: &test.id, file: &test.file }).collect();
    let pairs = names::pairs(&ids, &reported);
    assert_eq!(pairs.iter().map(|(id, _)| id).collect::<HashSet<_>>().len(), pairs.len());
}

/// An error's type, and its message from the second line on.
pub fn locators(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (error_type, message) = text.split_once('\n').unwrap_or(("", &text));
    let found = recognise(error_type, message).and_then(|found| found.locator);
    assert!(
        found
            .into_iter()
            .chain(message.lines().filter_map(awaited).map(|(locator, _)| locator))
            .all(|locator| message.contains(locator))
    );
    Signature::of(&Failure { error_type: error_type.into(), message: message.into() });
}

pub fn matrix(input: &[u8]) {
    let Ok(matrix) = flakesift_reports::matrix::read(input) else { return };
    for test in matrix.classify(&Policy { confidence: 0.5, ..Policy::default() }).tests {
        assert_eq!(test.flaky, matches!(test.verdict, Verdict::Od | Verdict::Nod), "{test:?}");
        assert!(0.0 <= test.score.lower && test.score.lower <= test.score.upper && test.score.upper <= 1.0);
    }
}

/// An entry to a line: `d PATH`, `f PATH` or `l PATH>TARGET`. No path or link of a snapshot that is taken may lead out.
pub fn snapshot(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let entry = |line: &str| {
        let (path, content) = match line.split_once(' ')? {
            ("f", path) => (path, Some(Content::File(digest_of(b"")))),
            ("l", link) => link.split_once('>').map(|(path, target)| (path, Some(Content::Link(target.into()))))?,
            (_, path) => (path, None),
        };
        Some(SnapshotEntry { path: path.into(), mode: 0, content })
    };
    let entries: Vec<_> = text.lines().filter_map(entry).collect();
    if Manifest::check(Snapshot { entries: entries.clone() }, Limits::WIDEST).is_ok() {
        let target = |entry: &SnapshotEntry| {
            if let Some(Content::Link(target)) = &entry.content {
                Some((entry.path.clone(), target.clone()))
            } else {
                None
            }
        };
        let links = entries.iter().filter_map(target).collect();
        entries.iter().for_each(|entry| assert!(stays_inside(&entry.path, &links), "{:?}", entry.path));
    }
}

/// Follows a path as the kernel would.
fn stays_inside(path: &str, links: &HashMap<String, String>) -> bool {
    const MOST_LINKS: usize = 40;
    let (mut ahead, mut reached, mut followed): (Vec<&str>, Vec<&str>, _) = (path.rsplit('/').collect(), Vec::new(), 0);
    while let Some(name) = ahead.pop().filter(|_| followed < MOST_LINKS) {
        match name {
            "" | "." => {}
            ".." if reached.pop().is_none() => return false,
            ".." => {}
            _ => match links.get(&[&reached[..], &[name]].concat().join("/")) {
                Some(target) if target.starts_with('/') => return false,
                Some(target) => {
                    followed += 1;
                    ahead.extend(target.rsplit('/'));
                }
                None => reached.push(name),
            },
        }
    }
    !path.starts_with('/')
}

/// Runs of one test, with a form feed between them. Each is a browser's events, the test's and the stacks, with an empty
/// line between those. They are zipped here, since no mutation of a zip file gets past its checksums.
pub fn trace(input: &[u8]) {
    flakesift_reports::trace::read(Cursor::new(input)).ok();
    let mut snapshot_history = SnapshotHistory::default();
    for (time, run) in (0..).zip(String::from_utf8_lossy(input).split('\u{c}')) {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, events) in ["0.trace", "test.trace", "0.stacks"].into_iter().zip(run.split("\n\n")) {
            zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
            zip.write_all(events.as_bytes()).unwrap();
        }
        let Ok(trace) = flakesift_reports::trace::read(zip.finish().unwrap()) else { continue };
        trace.as_report().iter().for_each(|xml| drop(flakesift_reports::junit::read(xml.as_bytes()).unwrap()));
        for snapshot in &trace.snapshots {
            assert!(snapshot.targets.iter().all(|&target| (target as usize) < snapshot.page.elements().len()));
        }
        snapshot_history.add(time, trace.snapshots);
    }
    snapshot_history.diagnose();
}

#[test]
fn every_kept_input_passes() {
    let targets = [
        ("events", events as fn(&[u8])),
        ("junit", junit),
        ("locators", locators),
        ("matrix", matrix),
        ("snapshot", snapshot),
        ("trace", trace),
    ];
    for (name, target) in targets {
        for file in std::fs::read_dir(format!("{}/inputs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let path = file.unwrap().path();
            println!("{}", path.display());
            target(&std::fs::read(path).unwrap());
        }
    }
}
