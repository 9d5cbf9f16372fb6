//! Playwright's traces, and its reports' part in them.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::io::{Cursor, Read, Write};

use flakesift_core::browser::failure::{LocatorError, recognise};
use flakesift_reports::{Outcome, junit, trace};
use serde_json::{Value, json};
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

fn zipped(files: &[(&str, &[Value])]) -> Cursor<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, lines) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        lines.iter().for_each(|line| writeln!(zip, "{line}").unwrap());
    }
    zip.finish().unwrap()
}

/// A click on `#pay`, with the page before it and at its end.
fn click(before: Value, after: Value, error: Value) -> Vec<Value> {
    let snapshot = |phase: &str, html| {
        let url = "https://me:secret@shop/cart?key=secret";
        json!({"type": "frame-snapshot", "snapshot": {"callId": "c", "phase": phase, "frameId": "f", "frameUrl": url, "isMainFrame": true, "html": html}})
    };
    vec![
        json!({"type": "context-options", "title": "a.spec.js:3 › cart › <pays>", "browserName": "firefox", "wallTime": 1.7e12}),
        json!({"type": "before", "callId": "c", "method": "click", "params": {"selector": "#pay"}, "startTime": 10}),
        snapshot("before", before),
        json!({"type": "log", "callId": "c", "message": "waiting for locator('#pay')"}),
        json!({"type": "after", "callId": "c", "endTime": 510, "error": error}),
        snapshot("after", after),
    ]
}

#[test]
fn text_is_edited_even_in_an_attachment_that_is_not_all_text() {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("resources/dump", SimpleFileOptions::default()).unwrap();
    zip.write_all(b"\xff\x00key=secret\xe9").unwrap();
    let edit = |text: &mut String| *text = text.replace("secret", "*");
    let edited = trace::with_text_edited(zip.finish().unwrap().get_ref(), edit).unwrap();
    let mut content = Vec::new();
    ZipArchive::new(Cursor::new(edited)).unwrap().by_name("resources/dump").unwrap().read_to_end(&mut content).unwrap();
    assert_eq!(content, b"\xff\x00key=*\xe9");
}

#[test]
fn a_page_follows_references_and_keeps_no_value() {
    let form = json!(["FORM", {},
        ["INPUT", {"name": "card", "value": "secret", "__playwright_value_": "secret", "data-value": "secret"}],
        ["TEXTAREA", {}, "secret"],
        ["DIV", {"contenteditable": ""}, ["P", {}, "secret"]],
        ["A", {"href": "/terms#token=secret"}, "Our\n  ", ["B", {}, "terms"]],
    ]);
    let after = json!(["HTML", {}, [[1, 10]], ["BUTTON", {"id": "pay", "__playwright_target__": ""}, "Pay"]]);
    let read =
        trace::read(zipped(&[("0-trace.trace", &click(json!(["HTML", {}, form]), after, Value::Null))])).unwrap();
    let [snapshot] = &read.snapshots[..] else { panic!("{:?}", read.snapshots) };
    let elements = snapshot.page.elements();
    assert_eq!((&*elements[0].text, elements[2].attribute("name")), ("Our terms Pay", "card"));
    assert_eq!(
        (&*elements[snapshot.targets[0] as usize].text, snapshot.was_awaited, snapshot.waited_millis),
        ("Pay", true, 500)
    );
    assert!(!format!("{snapshot:?}").contains("secret"), "{snapshot:?}");
}

#[test]
fn a_failing_trace_stands_for_its_tests_report() {
    let calls = click(json!(["HTML"]), json!([[1, 0]]), json!({"message": "Timeout"}));
    let test = [
        json!({"type": "error", "message": "TimeoutError: Timeout 5ms exceeded.\nCall log:\n\u{1b}[2m  - waiting for locator('#pay')"}),
    ];
    let read = trace::read(zipped(&[("0-trace.trace", &calls), ("test.trace", &test)])).unwrap();
    assert_eq!(read.snapshots[0].error, Some(LocatorError::NotFound));
    let test = junit::read(read.as_report().unwrap().as_bytes()).unwrap().tests.remove(0);
    let Outcome::Failed { error_type, message } = &test.attempts[0].outcome else { panic!("{test:?}") };
    assert_eq!(test.id, "a.spec.js[firefox]::cart › <pays>");
    assert_eq!(
        (&**error_type, recognise(error_type, message).unwrap().locator),
        ("TimeoutError", Some("locator('#pay')"))
    );
}

#[test]
fn references_that_multiply_or_lead_nowhere_give_a_bounded_page() {
    let mut calls = click(json!(["P"]), json!(["P"]), json!({"message": "Timeout"}));
    let doubled = json!({"type": "frame-snapshot", "snapshot": {"callId": "c", "phase": "after", "frameId": "f", "html": ["P", {}, [[1, 0]], [[1, 0]], [[0, 0]], [[1, 9]]]}});
    calls.extend(std::iter::repeat_n(doubled, 300));
    let read = trace::read(zipped(&[("trace.trace", &calls)])).unwrap();
    assert_eq!(read.snapshots[0].page.elements().len(), 10_000);
}

#[test]
fn another_file_is_refused() {
    let complaint = |file| trace::read(file).err().unwrap().to_string();
    assert!(complaint(zipped(&[("notes.txt", &[])])).contains("not a trace of Playwright"));
    assert!(complaint(Cursor::new(b"PK\x03\x04".to_vec())).contains("not a whole zip file"));
}

#[test]
fn a_report_gives_the_locator_from_the_call_log_and_not_from_the_source() {
    let report = r#"<testsuites id=""><testsuite name="a.spec.js"><testcase classname="a.spec.js" name="pays">
<system-out><![CDATA[
[[ATTACHMENT|../results/pays/trace.zip]]
[[ATTACHMENT|../results/pays/invoice.zip]]
]]></system-out>
<error message="locator.click: Timeout 5ms exceeded." type="TimeoutError"><![CDATA[  a.spec.js:2:1 › pays ───

    TimeoutError: locator.click: Timeout 5ms exceeded.
    Call log:
      - waiting for getByText('Pay')

      1 | // strict mode violation: locator('#other') resolved to 2 elements
    > 2 | await page.getByText('Pay').click();
]]></error></testcase></testsuite></testsuites>"#;
    let test = junit::read(report.as_bytes()).unwrap().tests.remove(0);
    let Outcome::Failed { message, .. } = &test.attempts[0].outcome else { panic!("{test:?}") };
    assert_eq!(message, "locator.click: Timeout 5ms exceeded.\nCall log:\n  - waiting for getByText('Pay')");
    assert_eq!(test.traces, ["../results/pays/trace.zip"]);
}
