//! Playwright's `trace.zip`: how its test ended, and the pages that its locators met.

mod dom;
mod events;

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader, Cursor, Read, Seek, Write},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use flakesift_core::browser::{
    MOST_SNAPSHOTS, Snapshot,
    failure::{LocatorError, recognise},
    page::{Element, Page},
};
use quick_xml::escape::escape;
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

use self::{
    dom::DomFilter,
    events::{Call, Recording},
};

/// Of its events, unpacked. Pictures and other resources are not read.
const MOST_BYTES: u64 = 512 << 20;
const MOST_NODES: usize = 5_000_000;
/// Of one locator in a run that passed.
const MOST_USES: u32 = 3;

pub struct Trace {
    /// The file, and the titles of the blocks and the test. Only Playwright Test records them.
    title: String,
    project: String,
    pub unix_millis: u64,
    pub failure: Option<String>,
    /// If it passed, those of its locators. If it failed of a locator, that one's.
    pub snapshots: Vec<Snapshot>,
}

/// Whether it is what Playwright calls a test's trace.
pub fn is_file_name(name: &str) -> bool {
    name.starts_with("trace") && name.ends_with(".zip")
}

pub fn read(source: impl Read + Seek) -> Result<Trace> {
    let mut archive = ZipArchive::new(source).context("it is not a whole zip file. Get the trace again")?;
    let (mut recording, mut room, mut is_trace, mut has_test) = (Recording::default(), MOST_BYTES, false, false);
    for ending in [".trace", ".stacks"] {
        for number in 0..archive.len() {
            let entry = archive.by_index(number).context("it is damaged. Get the trace again")?;
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            if !name.ends_with(ending) {
                continue;
            }
            let too_large =
                || format!("it has over {} MiB of events or {MOST_NODES} nodes. Split the test", MOST_BYTES >> 20);
            room = room.checked_sub(entry.size()).with_context(too_large)?;
            (is_trace, has_test) = (true, has_test || name.ends_with("test.trace"));
            let size = entry.size();
            for line in BufReader::new(entry.take(size)).split(b'\n') {
                let line = line.context("it is damaged. Get the trace again")?;
                if ending == ".trace" {
                    recording.add_line(&line)
                } else {
                    recording.add_stacks(&line)
                }
                ensure!(recording.dom.size() <= MOST_NODES, too_large());
            }
        }
    }
    ensure!(is_trace, "it is not a trace of Playwright. Give the trace.zip of one test");
    recording.calls.sort_by(|one, other| one.began.total_cmp(&other.began));
    let of_last_call =
        || recording.calls.last().and_then(|last| Some(format!("{}\nCall log:{}", last.error.as_ref()?, last.log)));
    let errors =
        if has_test { Some(recording.errors.join("\n")).filter(|all| !all.is_empty()) } else { of_last_call() };
    let failure = errors.map(|text| console::strip_ansi_codes(&text).trim().to_owned());
    let snapshots = Pages::of(&recording).snapshots(failure.as_deref());
    let Recording { title, browser, project, unix_millis, .. } = recording;
    Ok(Trace { title, project: project.unwrap_or(browser), unix_millis, failure, snapshots })
}

/// The same trace, with `edit` applied to the text in each of its files, which includes a test's attachments.
pub fn with_text_edited(zip: &[u8], edit: impl Fn(&mut String)) -> Result<Vec<u8>> {
    let (mut archive, mut edited) = (ZipArchive::new(Cursor::new(zip))?, ZipWriter::new(Cursor::new(Vec::new())));
    let mut room = MOST_BYTES;
    for number in 0..archive.len() {
        let (entry, mut content) = (archive.by_index(number)?, Vec::new());
        edited.start_file(String::from_utf8_lossy(entry.name_raw()), SimpleFileOptions::default())?;
        let size = entry.size();
        room = room.checked_sub(size).context("it is too large")?;
        entry.take(size).read_to_end(&mut content)?;
        let mut bytes = Vec::with_capacity(content.len());
        for chunk in content.utf8_chunks() {
            let mut text = chunk.valid().to_owned();
            edit(&mut text);
            bytes.extend(text.bytes().chain(chunk.invalid().iter().copied()));
        }
        edited.write_all(&bytes)?;
    }
    Ok(edited.finish()?.into_inner())
}

impl Trace {
    fn file_and_name(&self) -> Option<(&str, &str)> {
        let (place, name) = self.title.split_once(" › ")?;
        Some((place.rsplit_once(':')?.0, name))
    }

    /// What Playwright's JUnit reporter would have written. Nothing if the trace does not name its test.
    pub fn as_report(&self) -> Option<String> {
        let printable =
            |text: &str| escape(text.replace(|letter: char| letter.is_control() && letter != '\n', " ")).into_owned();
        let ([file, name], project) = (<[_; 2]>::from(self.file_and_name()?).map(printable), printable(&self.project));
        let time = jiff::Timestamp::from_millisecond(self.unix_millis as i64).unwrap_or_default();
        let failure =
            self.failure.as_deref().map(|text| format!("<failure>{}</failure>", printable(text))).unwrap_or_default();
        Some(format!(
            r#"<testsuites id=""><testsuite name="{file}" hostname="{project}" timestamp="{time}"><testcase classname="{file}" name="{name}">{failure}</testcase></testsuite></testsuites>"#
        ))
    }
}

/// The one element that fits how a log shows it. A mere wait marks none in its snapshot.
fn previewed(page: &Page, preview: &str) -> Option<u32> {
    let inside = preview.rsplit_once("</").and_then(|(start, _)| Some(start.rsplit_once('>')?.1)).unwrap_or_default();
    let text = inside.trim_end_matches('…').replace(['↵', '⇆'], " ").split_whitespace().collect::<Vec<_>>().join(" ");
    let fits = |element: &Element| {
        let has_tag =
            preview.strip_prefix(&format!("<{}", element.tag)).is_some_and(|rest| rest.starts_with([' ', '>', '/']));
        let is_shown =
            |(name, value): &(String, String)| preview.contains(&format!(" {name}=\"{value}")) || value.is_empty();
        has_tag && element.attributes.iter().all(is_shown) && element.text.starts_with(&text)
    };
    // An element with fewer attributes fits too, as the page does not keep them all.
    let shown = |element: &Element| element.attributes.iter().map(|(_, value)| 1 + value.len()).sum::<usize>();
    let fitting: Vec<(u32, usize)> =
        (0..).zip(page.elements()).filter(|(_, own)| fits(own)).map(|(at, own)| (at, shown(own))).collect();
    let most = fitting.iter().map(|(_, shown)| *shown).max()?;
    let mut best = fitting.into_iter().filter(|(_, shown)| *shown == most);
    best.next().filter(|_| best.next().is_none()).map(|(at, _)| at)
}

struct Pages<'a> {
    recording: &'a Recording,
    attributes: HashSet<String>,
    known: HashSet<Arc<Page>>,
}

impl<'a> Pages<'a> {
    fn of(recording: &'a Recording) -> Self {
        let named = recording.calls.iter().flat_map(|call| call.selector.split(['[', '@']).skip(1));
        let name =
            |rest: &str| rest.chars().take_while(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect();
        Self { recording, attributes: named.map(name).collect(), known: HashSet::new() }
    }

    fn snapshots(mut self, failure: Option<&str>) -> Vec<Snapshot> {
        let mut uses = HashMap::new();
        let numbered = self.recording.calls.iter().filter_map(|call| {
            let locator = call.locator.as_deref()?;
            Some((call, locator, *uses.entry(locator).and_modify(|serial| *serial += 1).or_insert(0)))
        });
        let numbered: Vec<(&Call, &str, u32)> = numbered.collect();
        let Some(failure) = failure else {
            let first_uses =
                numbered.into_iter().filter(|(call, _, serial)| call.error.is_none() && *serial < MOST_USES);
            return first_uses
                .filter_map(|(call, _, serial)| self.snapshot(call, serial, None))
                .take(MOST_SNAPSHOTS)
                .collect();
        };
        let mut of_failure = || {
            let found = recognise("", failure).filter(|found| found.error != LocatorError::Stale)?;
            let is_it = |(call, locator, _): &&(&Call, &str, u32)| {
                Some(*locator) == found.locator && (call.error.is_some() || call.ended.is_none())
            };
            let &(call, _, serial) = numbered.iter().rfind(is_it)?;
            self.snapshot(call, serial, Some(found.error))
        };
        of_failure().into_iter().collect()
    }

    fn page(&self, call: &Call, phase: usize) -> Option<(Page, Vec<u32>)> {
        let (moment, Recording { dom, test_id_attribute, .. }) = (call.moments[phase].as_ref()?, self.recording);
        let test_id_attribute = test_id_attribute.as_deref().unwrap_or("data-testid");
        Some(dom.page(
            &moment.url,
            moment.tops.iter().copied(),
            &DomFilter { call: &call.id, test_id_attribute, attributes: &self.attributes },
        ))
    }

    fn snapshot(&mut self, call: &Call, serial: u32, error: Option<LocatorError>) -> Option<Snapshot> {
        let (page, targets) = match error {
            // An action may lead away from the page, so the moment at which it acts goes first.
            None => [1, 2]
                .into_iter()
                .filter_map(|phase| self.page(call, phase))
                .find(|(_, targets)| !targets.is_empty())
                .or_else(|| {
                    let (page, _) = self.page(call, 2)?;
                    previewed(&page, &call.preview).map(|target| (page, vec![target]))
                })?,
            Some(_) => self.page(call, 2).or_else(|| self.page(call, 0)).unwrap_or_default(),
        };
        let is_in = |before: &Page| {
            let target = targets.first().and_then(|&at| page.elements().get(at as usize));
            target.is_some_and(|own| {
                before
                    .elements()
                    .iter()
                    .any(|other| (&other.tag, &other.attributes, &other.text) == (&own.tag, &own.attributes, &own.text))
            })
        };
        let was_awaited = error.is_none() && self.page(call, 0).is_some_and(|(before, _)| !is_in(&before));
        let page = self.known.get(&page).cloned().unwrap_or_else(|| Arc::new(page));
        self.known.insert(page.clone());
        Some(Snapshot {
            locator: call.locator.clone()?,
            serial,
            usage: call.usage,
            page,
            targets,
            error,
            waited_millis: call.ended.or(self.recording.ended).map_or(u32::MAX, |ended| (ended - call.began) as u32),
            was_awaited,
            is_early: error.is_some() && call.moments[2].is_none(),
            stack: call.stack.clone(),
        })
    }
}
