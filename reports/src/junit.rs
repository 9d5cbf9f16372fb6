//! JUnit XML, in the dialects of Ant, Surefire, pytest and GoogleTest.

use quick_xml::{
    Reader, XmlVersion,
    escape::resolve_predefined_entity,
    events::{BytesStart, Event},
};

use crate::{Case, Outcome};

/// A failed attempt is a failure, even where a retry then passed.
const FAILURES: [&str; 4] = ["failure", "error", "flakyFailure", "flakyError"];

#[derive(Debug, thiserror::Error)]
pub enum InvalidXml {
    #[error("line {0}: {1}")]
    Malformed(usize, quick_xml::Error),
    #[error("the XML ends early, at line {0}. Get the whole report")]
    Truncated(usize),
}

/// The test cases, in the order of the file.
pub fn parse(text: &str) -> Result<Vec<Case>, InvalidXml> {
    let mut reader = Reader::from_str(text);
    let mut report = Report::default();
    let line_at = |offset: u64| text.bytes().take(offset as usize).filter(|&byte| byte == b'\n').count() + 1;
    loop {
        match reader.read_event() {
            Ok(Event::Eof) if report.depth == 0 => return Ok(report.cases),
            Ok(Event::Eof) => return Err(InvalidXml::Truncated(line_at(reader.buffer_position()))),
            Ok(event) => {
                report.read(&event).map_err(|error| InvalidXml::Malformed(line_at(reader.buffer_position()), error))?;
            }
            Err(error) => return Err(InvalidXml::Malformed(line_at(reader.error_position()), error)),
        }
    }
}

#[derive(Default)]
struct Report {
    cases: Vec<Case>,
    depth: usize,
    /// The depth of the open `testcase`'s children.
    in_case: Option<usize>,
    /// The open failure has no `message`, so its text stands for that.
    wants_text: bool,
}

impl Report {
    fn read(&mut self, event: &Event) -> quick_xml::Result<()> {
        match event {
            Event::Start(element) => self.open(element)?,
            Event::Empty(element) => {
                self.open(element)?;
                self.close();
            }
            Event::End(_) => self.close(),
            Event::Text(text) => self.add_text(text),
            Event::CData(text) => self.add_text(text),
            Event::GeneralRef(entity) => match entity.resolve_char_ref() {
                Ok(Some(letter)) => self.add_text(&letter.to_string()),
                _ => self.add_text(resolve_predefined_entity(entity).unwrap_or_default()),
            },
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self, element: &BytesStart) -> quick_xml::Result<()> {
        let attribute = |name| -> quick_xml::Result<String> {
            let Some(found) = element.try_get_attribute(name)? else { return Ok(String::new()) };
            Ok(found.normalized_value(XmlVersion::Implicit1_0)?.trim().to_owned())
        };
        let (tag, is_in_case) = (element.local_name(), self.in_case == Some(self.depth));
        self.depth += 1;
        if tag.as_ref() == "testcase" {
            let outcome = if attribute("status")? == "notrun" { Outcome::Skipped } else { Outcome::Passed };
            let seconds = attribute("time")?.parse().ok();
            self.cases.push(Case { class: attribute("classname")?, name: attribute("name")?, outcome, seconds });
            self.in_case = Some(self.depth);
        } else if let Some(case) = self.cases.last_mut().filter(|case| is_in_case && case.outcome == Outcome::Passed) {
            if FAILURES.contains(&tag.as_ref()) {
                let message = attribute("message")?;
                self.wants_text = message.is_empty();
                case.outcome = Outcome::Failed { error_type: attribute("type")?, message };
            } else if tag.as_ref() == "skipped" {
                case.outcome = Outcome::Skipped;
            }
        }
        Ok(())
    }

    fn close(&mut self) {
        self.in_case = self.in_case.filter(|&depth| depth < self.depth);
        self.depth = self.depth.saturating_sub(1);
        self.wants_text = false;
    }

    fn add_text(&mut self, text: &str) {
        if let (true, Some(Case { outcome: Outcome::Failed { message, .. }, .. })) =
            (self.wants_text, self.cases.last_mut())
        {
            message.push_str(if message.is_empty() { text.trim_start() } else { text });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_ending_is_read() {
        let cases = parse(
            r#"<testsuites><testsuite><error message="of the suite"/>
            <testcase classname="a" name="plain" time="0.5"><system-out>noise</system-out></testcase>
            <testcase name="said"><failure type="E" message="1 &lt; 2">trace</failure></testcase>
            <testcase name="told"><error> x &amp; <![CDATA[<y>]]></error></testcase>
            <testcase name="retried"><flakyFailure message="once"/></testcase>
            <testcase name="skipped"><skipped/></testcase><testcase name="disabled" status="notrun"/>
            <testcase name="last"/><error message="of the suite"/></testsuite></testsuites>"#,
        )
        .unwrap();
        let failed = |kind: &str, message: &str| Outcome::Failed { error_type: kind.into(), message: message.into() };
        assert_eq!((cases[0].dotted_name(), cases[0].seconds), ("a.plain".into(), Some(0.5)));
        assert_eq!(
            cases.into_iter().map(|case| case.outcome).collect::<Vec<_>>(),
            [
                Outcome::Passed,
                failed("E", "1 < 2"),
                failed("", "x & <y>"),
                failed("", "once"),
                Outcome::Skipped,
                Outcome::Skipped,
                Outcome::Passed
            ]
        );
    }

    #[test]
    fn a_report_that_was_cut_short_is_refused() {
        assert!(matches!(parse("<testsuite>\n<testcase name='a'/>"), Err(InvalidXml::Truncated(2))));
    }
}
