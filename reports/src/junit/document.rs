//! Streams the XML, and keeps of each suite and case only what bears on outcomes.

use std::{borrow::Cow, io::Read};

use quick_xml::{
    Reader,
    escape::resolve_predefined_entity,
    events::{BytesStart, Event},
};
use sha2::{Digest, Sha256};

use super::{
    InvalidXml, MOST_BYTES, MOST_BYTES_AT_ONCE, MOST_CASES, MOST_DEPTH,
    failure::{FailureElement, Role, attempts_of},
    kinds::Producer,
    shortened,
};
use crate::{
    Outcome,
    text::{Position, Text},
};

/// Of a failure's text, its start and its end are kept, with this much each.
const KEPT_TEXT_BYTES: usize = 8 << 10;
const MOST_ATTEMPTS_IN_A_CASE: usize = 10_000;

#[derive(Default)]
pub(super) struct Document {
    /// The first stands for cases outside any suite.
    pub suites: Vec<Suite>,
    pub cases: Vec<Case>,
    /// Those of a suite itself, with its name.
    pub suite_failures: Vec<(String, Outcome)>,
    pub unix_millis: Option<u64>,
    pub digest: [u8; 32],
}

#[derive(Clone, Default)]
pub(super) struct Suite {
    pub name: String,
    pub host: String,
    pub producer: Producer,
    /// How many tests its header claims, and how many cases it has.
    pub claimed: Option<usize>,
    pub cases: usize,
    pub is_numbered: bool,
    /// When its next case starts, if those run in turn. It is in seconds since 1970.
    next_start: Option<f64>,
}

#[derive(Default)]
pub(super) struct Case {
    pub(crate) suite: usize,
    pub(crate) class: String,
    pub(crate) name: String,
    pub(crate) file: String,
    pub(crate) line: Option<u32>,
    pub(crate) status: String,
    pub(crate) seconds: Option<f64>,
    pub(crate) start: Option<f64>,
    /// The `message` of its first failure or skip, where that is short enough to be a label.
    pub(crate) label: String,
    /// Never none.
    pub(crate) attempts: Vec<Outcome>,
    pub(crate) traces: Vec<String>,
}

enum Open {
    Suite(usize),
    Case,
    Result,
    Trace,
    Output,
    Other,
}

#[derive(Default)]
struct Reading {
    document: Document,
    open: Vec<Open>,
    producer: Producer,
    results: Vec<FailureElement>,
    is_junit: bool,
}

impl Document {
    pub fn read(text: Text<impl Read>) -> Result<Self, InvalidXml> {
        let mut reader = Reader::from_reader(text);
        reader.config_mut().allow_dangling_amp = true;
        let (mut reading, mut buffer, mut digest, mut is_empty) = (Reading::default(), Vec::new(), Sha256::new(), true);
        reading.document.suites.push(Suite::default());
        loop {
            buffer.clear();
            reader.get_mut().allow(MOST_BYTES_AT_ONCE);
            let event = reader.read_event_into(&mut buffer);
            let place = || reader.get_ref().position();
            let event = match event {
                Ok(Event::Eof) if reading.open.is_empty() => break,
                Ok(Event::Eof) | Err(_) if !reading.is_junit && !reading.open.is_empty() => break,
                Ok(Event::Eof) => return Err(InvalidXml::Truncated(place())),
                Ok(event) => event,
                Err(error) => return Err(refusal(error, reader.get_mut())),
            };
            let content: &str = match &event {
                Event::Start(tag) | Event::Empty(tag) => tag,
                Event::Text(text) => text.trim(),
                Event::CData(text) => text,
                Event::GeneralRef(entity) => entity,
                _ => "",
            };
            digest.update(content);
            is_empty &= content.is_empty();
            reading.take(&event).map_err(|error| malformed(place(), &error))?;
            if let Some(excess) = reading.excess(reader.buffer_position()) {
                return Err(InvalidXml::TooLarge(place(), excess));
            }
        }
        for name in reading.document.cases.iter().flat_map(|case| [&case.class, &case.name]) {
            reader.get_ref().check_name(name)?;
        }
        match reading.is_junit {
            true => Ok(Self { digest: digest.finalize().into(), ..reading.document }),
            false if is_empty => Err(InvalidXml::Empty),
            false => Err(InvalidXml::Foreign),
        }
    }
}

fn refusal(error: quick_xml::Error, text: &mut Text<impl Read>) -> InvalidXml {
    use std::io::{BufRead, ErrorKind};
    let place = text.position();
    match error {
        quick_xml::Error::Io(error) if error.kind() == ErrorKind::FileTooLarge => {
            InvalidXml::TooLarge(place, format!("over {} MiB in one tag or text", MOST_BYTES_AT_ONCE >> 20))
        }
        quick_xml::Error::Io(error) => std::io::Error::new(error.kind(), error).into(),
        quick_xml::Error::Syntax(_) if text.fill_buf().is_ok_and(<[u8]>::is_empty) => InvalidXml::Truncated(place),
        error => malformed(place, &error),
    }
}

fn malformed(place: Position, error: &dyn std::error::Error) -> InvalidXml {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    InvalidXml::Malformed(place, shortened(cause.to_string()))
}

impl Reading {
    fn excess(&self, bytes: u64) -> Option<String> {
        let counts = [
            (self.open.len(), MOST_DEPTH, "levels of elements"),
            (self.document.cases.len(), MOST_CASES, "test cases"),
            (self.document.suites.len() + self.document.suite_failures.len(), MOST_CASES, "suites"),
            (self.results.len(), MOST_ATTEMPTS_IN_A_CASE, "results in one test case"),
            (bytes.div_ceil(1 << 20) as usize, (MOST_BYTES >> 20) as usize, "MiB"),
        ];
        counts.into_iter().find(|(count, most, _)| count > most).map(|(_, most, what)| format!("over {most} {what}"))
    }

    fn take(&mut self, event: &Event) -> quick_xml::Result<()> {
        match event {
            Event::Start(tag) => self.open(tag)?,
            Event::Empty(tag) => {
                self.open(tag)?;
                self.close();
            }
            Event::End(_) => self.close(),
            Event::Text(text) => self.add_text(text),
            Event::CData(text) => self.add_text(text),
            Event::GeneralRef(entity) => self.add_text(&unescaped(&format!("&{};", &**entity))),
            Event::Comment(text) if text.contains("org.testng") => self.producer = Producer::TestNg,
            _ => {}
        }
        Ok(())
    }

    fn suite(&self) -> usize {
        self.open.iter().rev().find_map(|open| if let Open::Suite(at) = open { Some(*at) } else { None }).unwrap_or(0)
    }

    fn open(&mut self, tag: &BytesStart) -> quick_xml::Result<()> {
        let is_in_case = self.open.iter().any(|open| matches!(open, Open::Case));
        let opened = match (tag.local_name().as_ref(), self.open.last()) {
            ("testcase", _) if !is_in_case => self.open_case(tag)?,
            ("testsuite", _) if !is_in_case => self.open_suite(tag)?,
            ("testsuites", _) => {
                let [name, id, timestamp] = attributes(tag, ["name", "id", "timestamp"])?;
                self.producer = Producer::of_root(&text(name), id.is_some()).unwrap_or(self.producer);
                self.note(timestamp);
                Open::Other
            }
            ("property", _) if !is_in_case => {
                if attributes(tag, ["name"])?[0].as_deref() == Some("go.version") {
                    let suite = self.suite();
                    self.document.suites[suite].producer = Producer::Go;
                }
                Open::Other
            }
            ("system-out", _) if is_in_case && self.producer == Producer::Playwright => Open::Output,
            ("stackTrace", Some(Open::Result)) => Open::Trace,
            (name, Some(Open::Case | Open::Suite(_))) => match Role::of(name) {
                Some(role) => {
                    let [error_type, message] = attributes(tag, ["type", "message"])?.map(text);
                    self.results.push(FailureElement { role, error_type, message, text: String::new() });
                    Open::Result
                }
                None => Open::Other,
            },
            _ => Open::Other,
        };
        self.open.push(opened);
        Ok(())
    }

    fn note(&mut self, timestamp: Option<Cow<str>>) {
        self.is_junit = true;
        self.document.unix_millis = self.document.unix_millis.or_else(|| unix_millis(&timestamp?));
    }

    fn open_suite(&mut self, tag: &BytesStart) -> quick_xml::Result<Open> {
        let [name, host, tests, timestamp, id] = attributes(tag, ["name", "hostname", "tests", "timestamp", "id"])?;
        let (name, claimed) = (one_line(name), tests.and_then(|tests| tests.parse().ok()));
        let producer = self.producer.of_suite(&name);
        let next_start = unix_seconds(timestamp.as_deref());
        self.note(timestamp);
        self.document.suites.push(Suite {
            name,
            host: shortened(one_line(host)),
            producer,
            claimed,
            cases: 0,
            is_numbered: id.is_some(),
            next_start,
        });
        Ok(Open::Suite(self.document.suites.len() - 1))
    }

    fn open_case(&mut self, tag: &BytesStart) -> quick_xml::Result<Open> {
        let [class, name, file, line, status, result, time, timestamp] =
            attributes(tag, ["classname", "name", "file", "line", "status", "result", "time", "timestamp"])?;
        let status = result.filter(|result| result != "completed").or(status);
        let suite = self.suite();
        self.is_junit = true;
        let seconds = time.and_then(|time| time.parse().ok()).filter(|seconds: &f64| (0.0..1e9).contains(seconds));
        let own = &mut self.document.suites[suite];
        let start = unix_seconds(timestamp.as_deref()).or(own.next_start);
        (own.cases, own.next_start) = (own.cases + 1, start.map(|start| start + seconds.unwrap_or(0.0)));
        self.document.cases.push(Case {
            suite,
            class: one_line(class),
            name: one_line(name),
            file: shortened(one_line(file)),
            line: line.and_then(|line| line.parse().ok()),
            status: text(status).to_ascii_lowercase(),
            seconds,
            start,
            ..Case::default()
        });
        Ok(Open::Case)
    }

    fn close(&mut self) {
        let (closed, Document { suites, cases, suite_failures, .. }) = (self.open.pop(), &mut self.document);
        match (closed, self.open.last(), cases.last_mut()) {
            (Some(Open::Case), _, Some(case)) => {
                let suite = &mut suites[case.suite];
                if suite.cases == 1 && suite.producer == Producer::Other && case.is_of_go(suite) {
                    suite.producer = Producer::Go;
                }
                if self.results.iter().any(|told| told.text.contains("at org.testng.")) {
                    suite.producer = Producer::TestNg;
                }
                case.label.extend(self.results.first().map(|told| &*told.message).filter(|label| label.len() < 40));
                case.attempts = attempts_of(std::mem::take(&mut self.results), &case.status, suite.producer);
            }
            (Some(Open::Result), Some(&Open::Suite(suite)), _) => {
                let outcomes = attempts_of(std::mem::take(&mut self.results), "", suites[suite].producer);
                let failures = outcomes.into_iter().filter(Outcome::is_failure);
                suite_failures.extend(failures.map(|failure| (suites[suite].name.clone(), failure)));
            }
            _ => {}
        }
    }

    fn add_text(&mut self, more: &str) {
        if let (Some(Open::Output), Some(Case { traces, .. })) = (self.open.last(), self.document.cases.last_mut()) {
            let attached =
                more.lines().filter_map(|line| line.trim().strip_prefix("[[ATTACHMENT|")?.strip_suffix("]]"));
            let is_trace = |path: &&str| path.rsplit(['/', '\\']).next().is_some_and(crate::trace::is_file_name);
            traces.extend(attached.filter(is_trace).map(str::to_owned).take(MOST_ATTEMPTS_IN_A_CASE - traces.len()));
        }
        if let (Some(Open::Result | Open::Trace), Some(FailureElement { text, .. })) =
            (self.open.last(), self.results.last_mut())
        {
            text.push_str(more);
            if text.len() > 3 * KEPT_TEXT_BYTES {
                let [from, to] = [KEPT_TEXT_BYTES, text.len() - KEPT_TEXT_BYTES].map(|at| text.floor_char_boundary(at));
                text.replace_range(from..to, "\n");
            }
        }
    }
}

fn attributes<'a, const N: usize>(
    tag: &'a BytesStart,
    names: [&str; N],
) -> quick_xml::Result<[Option<Cow<'a, str>>; N]> {
    let mut values = [const { None }; N];
    for attribute in tag.attributes().with_checks(false) {
        let attribute = attribute?;
        if let Some(at) = names.iter().position(|name| *name == attribute.key.as_ref()) {
            values[at] = Some(attribute.value);
        }
    }
    Ok(values)
}

fn text(value: Option<Cow<str>>) -> String {
    unescaped(value.as_deref().unwrap_or_default()).trim().to_owned()
}

fn one_line(value: Option<Cow<str>>) -> String {
    let text = text(value);
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if !is_plain && text.contains(char::is_control) {
        text.replace(char::is_control, " ").trim().to_owned()
    } else {
        text
    }
}

/// An entity that the file declares is never expanded. It stays as it is written, and so does a stray `&`.
fn unescaped(raw: &str) -> Cow<'_, str> {
    let Some((start, rest)) = raw.split_once('&') else { return raw.into() };
    let mut plain = start.to_owned();
    for part in rest.split('&') {
        match part.split_once(';').and_then(|(entity, after)| Some((character(entity)?, after))) {
            Some((letter, after)) => plain.extend([letter.encode_utf8(&mut [0; 4]), after]),
            None => plain.extend(["&", part]),
        }
    }
    plain.into()
}

fn character(entity: &str) -> Option<char> {
    let Some(number) = entity.strip_prefix('#') else { return resolve_predefined_entity(entity)?.chars().next() };
    let code = number.strip_prefix(['x', 'X']).map_or_else(|| number.parse(), |hex| u32::from_str_radix(hex, 16));
    Some(char::from_u32(code.ok()?).unwrap_or(char::REPLACEMENT_CHARACTER))
}

/// A time without a zone is taken for UTC. Some tools write the start of their calendar for a time that they lack.
fn unix_millis(timestamp: &str) -> Option<u64> {
    const YEAR_2000: u64 = 946_684_800_000;
    let civil = || timestamp.trim_end_matches(" UTC").parse::<jiff::civil::DateTime>().ok();
    let moment = (timestamp.parse::<jiff::Timestamp>().ok())
        .or_else(|| jiff::tz::Offset::UTC.to_timestamp(civil()?).ok())
        .or_else(|| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(timestamp).ok())?;
    u64::try_from(moment.as_millisecond()).ok().filter(|&millis| millis >= YEAR_2000)
}

fn unix_seconds(timestamp: Option<&str>) -> Option<f64> {
    Some(unix_millis(timestamp?)? as f64 / 1000.0)
}
