//! JUnit XML as Maven Surefire writes it after reruns: a flaky test passes, and has a `flakyFailure` for each error.

use std::io::{self, Write};

use flakesift_core::report::{FailureCount, Report, TestReport, Verdict, clean};
use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};

use crate::text::{capitalised, plain, split_id};

type Out<'a> = Writer<&'a mut dyn Write>;

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Passed,
    Flaky,
    Failed,
    Skipped,
}

impl Ending {
    fn of(test: &TestReport) -> Self {
        match test.verdict {
            _ if test.flaky => Self::Flaky,
            Verdict::NonFlaky => Self::Passed,
            Verdict::Broken if test.excuse.is_none() => Self::Failed,
            _ => Self::Skipped,
        }
    }
}

/// XML has no way to write these two, which are no control characters.
fn legal(text: String) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn lines(text: &str) -> BytesText<'static> {
    BytesText::new(&legal(plain(text))).into_owned()
}

fn first_line(text: &str) -> String {
    legal(plain(text)).lines().next().unwrap_or_default().to_owned()
}

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let count = |ending| report.entries().filter(|test| Ending::of(test) == ending).count().to_string();
    let totals = [
        ("name", "flakesift".into()),
        ("tests", (report.entries().count() + report.errors.len()).to_string()),
        ("failures", count(Ending::Failed)),
        ("errors", report.errors.len().to_string()),
        ("skipped", count(Ending::Skipped)),
        ("flakes", count(Ending::Flaky)),
        ("time", format!("{:.3}", report.cost.wall_seconds)),
    ];
    let mut out = Writer::new_with_indent(out, ' ', 2);
    out.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let suite = out.create_element("testsuite").with_attributes(totals.iter().map(|(name, value)| (*name, &**value)));
    suite.write_inner_content(|out| {
        report.entries().try_for_each(|test| case(out, test))?;
        (1..).zip(&report.errors).try_for_each(|(number, error): (u32, _)| {
            let names = [("classname", "flakesift"), ("name", &format!("error {number}")), ("time", "0")];
            let case = out.create_element("testcase").with_attributes(names).write_inner_content(|out| {
                let element =
                    out.create_element("error").with_attributes([("type", "error"), ("message", &first_line(error))]);
                element.write_text_content(lines(error)).map(drop)
            });
            case.map(drop)
        })
    })?;
    writeln!(out.get_mut())
}

fn case(out: &mut Out, test: &TestReport) -> io::Result<()> {
    let (id, ending) = (legal(clean(&test.id)), Ending::of(test));
    let (place, name) = split_id(&id);
    let class = place.strip_suffix("::").or(place.strip_suffix('#')).unwrap_or(place);
    let element = out.create_element("testcase").with_attributes([("classname", class), ("name", name), ("time", "0")]);
    if ending == Ending::Passed && !test.is_finding() {
        return element.write_empty().map(drop);
    }
    let unknown = [FailureCount::new(Default::default(), 1)];
    let failures = if test.failures.is_empty() { &unknown[..] } else { &test.failures };
    let told = |seen: &FailureCount| [("type", first_line(&seen.error_type)), ("message", first_line(&seen.message))];
    let written = element.write_inner_content(|out| {
        for seen in
            &failures[..if ending == Ending::Flaky { failures.len() } else { usize::from(ending == Ending::Failed) }]
        {
            let (tag, told) = (if ending == Ending::Flaky { "flakyFailure" } else { "failure" }, told(seen));
            let element = out.create_element(tag).with_attributes(told.iter().map(|(name, value)| (*name, &**value)));
            match ending {
                Ending::Flaky => element.write_inner_content(|out| {
                    out.create_element("stackTrace").write_text_content(lines(&seen.message)).map(drop)
                }),
                _ => element.write_text_content(lines(&seen.message)),
            }?;
        }
        if ending == Ending::Skipped {
            let reason = test.excuse.as_ref().map_or(&test.stopped.message, |excuse| &excuse.message);
            let message = format!("{}: {}", test.label(), first_line(reason));
            out.create_element("skipped").with_attribute(("message", &*message)).write_empty()?;
        }
        if test.is_finding() {
            let command =
                test.reproduce.as_ref().map(|reproduce| format!("\nTo reproduce it: {}", clean(&reproduce.command)));
            let reasons: String = test
                .reasons()
                .iter()
                .map(|(label, lines)| format!("\n{}: {}", capitalised(label), lines.join("; ")))
                .collect();
            let text =
                format!("{}{reasons}\nFailure rate: {}{}", test.finding(), test.rate(), command.unwrap_or_default());
            out.create_element("system-out").write_text_content(lines(&text))?;
        }
        Ok(())
    });
    written.map(drop)
}
