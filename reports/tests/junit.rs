//! One small report for each kind that tools write.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use flakesift_reports::{
    Outcome,
    junit::{self, InvalidXml, Report, Test},
};

fn read(xml: &str) -> Report {
    junit::read(xml.as_bytes()).unwrap()
}

fn suite(attributes: &str, cases: &str) -> Report {
    read(&format!("<testsuite {attributes}>{cases}</testsuite>"))
}

/// Each test's id, and a letter for each attempt.
fn attempts(report: &Report) -> Vec<String> {
    let letter = |attempt: &junit::Attempt| match attempt.outcome {
        Outcome::Passed => 'P',
        Outcome::Failed { .. } => 'F',
        Outcome::Skipped => 'S',
    };
    let line = |test: &Test| format!("{} {}", test.id, test.attempts.iter().map(letter).collect::<String>());
    report.tests.iter().map(line).collect()
}

fn first_failure(report: &Report) -> (&str, &str) {
    match &report.tests[0].attempts[0].outcome {
        Outcome::Failed { error_type, message } => (error_type, message),
        other => panic!("{other:?}"),
    }
}

#[test]
fn retries_are_attempts_whatever_the_header_counts() {
    let report = suite(
        "tests='1' failures='0'",
        "<!-- <flakyFailure/> -->
        <testcase name='flaky'><flakyFailure/><flakyError><system-out>x</system-out></flakyError></testcase>
        <testcase name='hopeless'><rerunError/><failure/><rerunFailure/></testcase>
        <testcase name='strict'><failure type='flaky failure' message='passed on attempt 2'/><flakyFailure/></testcase>
        <testcase name='twice'><skipped/><failure/><error message='also'/></testcase>",
    );
    assert_eq!(attempts(&report), ["flaky FFP", "hopeless FFF", "strict FP", "twice F"]);
}

#[test]
fn a_status_or_an_expected_failure_decides_a_case() {
    let report = suite(
        "",
        "<testcase name='a' status='disabled'/><testcase name='b' status='run' result='skipped'/>
        <testcase name='c' status='failed'/><testcase name='d' status='run' result='completed' time='-3'/>
        <testcase name='e'><skipped type='pytest.xfail'/></testcase>
        <testcase name='f'><skipped type='pytest.xfail' message='[NOTRUN] slow'/></testcase>",
    );
    assert_eq!(attempts(&report), ["a S", "b S", "c F", "d P", "e P", "f S"]);
}

#[test]
fn a_repeated_name_is_a_retry_only_where_it_can_be() {
    let [pass, fail, skip] =
        ["", "<failure/>", "<skipped/>"].map(|inside| format!("<testcase classname='C' name='t'>{inside}</testcase>"));
    let of = |attributes, cases: &[&String]| {
        attempts(&suite(attributes, &cases.iter().map(|case| &***case).collect::<String>()))
    };
    assert_eq!(of("", &[&fail, &fail, &pass]), ["C.t FFP"]);
    assert_eq!(of("", &[&pass, &fail]), ["C.t P", "C.t #2 F"]);
    assert_eq!(of("", &[&fail, &pass, &pass]), ["C.t F", "C.t #2 P", "C.t #3 P"]);
    assert_eq!(of("", &[&skip, &fail]), ["C.t SF"]);
    assert_eq!(of("name='Mocha Tests'", &[&fail, &pass]), ["C.t F", "C.t #2 P"]);
    assert_eq!(of("", &[&fail.replace("name='t'", "name='t' line='3'"), &pass]), ["C.t F", "C.t #2 P"]);
    let by_testng = fail.replace("<failure/>", "<failure>at org.testng.Assert.fail</failure>");
    assert_eq!(of("", &[&by_testng, &pass]), of("", &[&pass, &by_testng]));
    assert_eq!(attempts(&suite("", "<testcase><error/></testcase><testcase/>")), ["(unnamed) F", "(unnamed) #2 P"]);

    assert_eq!(
        of("", &[&fail.replace("'t'", "'[1] a'"), &pass.replace("'t'", "'[1] a'")]),
        ["C.[1] a F", "C.[1] a #2 P"]
    );

    let iteration = |number, case| format!("<testsuite name='C@stress-{number}'>{case}</testsuite>");
    assert_eq!(attempts(&read(&(iteration(0, &pass) + &iteration(1, &fail)))), ["C.t PF"]);
}

#[test]
fn pytest_leaves_bare_cases_for_retries_and_a_second_one_for_a_teardown() {
    let bare = "<testcase classname='m' name='t'/>";
    assert_eq!(attempts(&suite("name='pytest' tests='1'", &bare.repeat(3))), ["m.t FFP"]);
    assert_eq!(attempts(&suite("name='pytest' tests='3'", &bare.repeat(3))), ["m.t PPP"]);
    let torn = "<testcase classname='m' name='t'><failure message='assert 0'/></testcase>
        <testcase classname='m' name='t'><error message='failed on teardown with \"OSError: x\"'/></testcase>";
    assert_eq!(attempts(&suite("name='pytest' tests='2'", torn)), ["m.t F"]);
}

#[test]
fn browsers_are_tests_and_invocations_are_not() {
    let browser = |name| {
        format!("<testsuite name='a.spec.ts' hostname='{name}'><testcase classname='a.spec.ts' name='t'/></testsuite>")
    };
    let report = read(&format!("<testsuites id=''>{}{}</testsuites>", browser("firefox"), browser("webkit")));
    assert_eq!(attempts(&report), ["a.spec.ts[firefox]::t P", "a.spec.ts[webkit]::t P"]);
    assert_eq!(report.hosts, [""]);

    let invocations = "<testcase classname='C' name='t(int)[1]'/>
        <testcase classname='C' name='t(int)[2]'><flakyFailure/></testcase><testcase classname='C' name='old[1]'/>";
    assert_eq!(attempts(&suite("", invocations)), ["C.t FP", "C.old[1] P"]);
}

#[test]
fn vitest_has_a_failure_for_each_attempt_and_each_soft_assertion() {
    let case = |lines: [u8; 2]| lines.map(|line| format!("<failure>no\n ❯ a.js:{line}:1</failure>")).concat();
    let cases = format!("<testcase name='a'>{}</testcase><testcase name='b'>{}</testcase>", case([1, 1]), case([1, 2]));
    let report = read(&format!("<testsuites name='vitest tests'><testsuite>{cases}</testsuite></testsuites>"));
    assert_eq!(attempts(&report), ["a FF", "b F"]);
}

#[test]
fn a_go_test_gets_the_failures_of_its_subtests() {
    let report = suite(
        "name='a/b' id='0'",
        "<testcase classname='a/b' name='TestA'><failure message='Failed'/></testcase>
        <testcase classname='a/b' name='TestA/x/y'><failure message='Failed'>=== RUN x\n    a_test.go:3: no</failure></testcase>
        <testcase classname='' name='TestMain'><failure message='Failed'>exit 2</failure></testcase>",
    );
    assert_eq!(attempts(&report), ["a/b.TestA F", "a/b.TestA/x/y F"]);
    assert_eq!((first_failure(&report), report.tests[1].part_of), (("", "TestA/x/y: a_test.go:3: no"), Some(0)));
    assert_eq!(report.problems, ["a/b.TestMain failed outside any test: exit 2"]);
}

#[test]
fn builds_and_set_up_scripts_are_no_tests() {
    let cases = [
        "<testcase classname='p' name='[build failed]'><error>undefined: x</error></testcase>",
        "<testcase classname='Test suite failed to run' name='a.spec.ts'><error>TS6258</error></testcase>",
        "<testcase classname='a.test.js' name='a.test.js'><failure message='Cannot find module'/></testcase>",
        "<testcase classname='@setup-script:seed' name='seed'><failure/></testcase>",
        "<testcase classname='C' name=''><error message='in BeforeAll'/></testcase>",
        "<testcase classname='x' name='x \"before all\" hook'><failure/></testcase>",
        "<testcase name='Test execution failure: could be caused by test hooks'><failure/></testcase>",
        "<error message='of the suite'/>",
    ];
    for case in cases {
        let report = suite("name='a.test.js'", case);
        assert_eq!((report.tests.len(), report.problems.len()), (0, 1), "{case}");
    }
    let report = suite("name='pytest'", "<testcase name='m'><error message='collection failure'>E</error></testcase>");
    assert_eq!((report.tests.len(), report.problems.len()), (0, 1));
    let report = suite("", "<testcase classname='@setup-script:seed' name='seed'/>");
    assert_eq!((report.tests.len(), report.problems.len()), (0, 0));
}

#[test]
fn a_failure_gets_the_type_and_message_that_a_runner_gives_it() {
    let cases = [
        ("message='assert 1 == 2'>trace", ("AssertionError", "assert 1 == 2")),
        ("message='KeyError: &apos;a&apos;&#10;more'>", ("KeyError", "'a'\nmore")),
        ("message='failed on setup with \"db.Gone: x\"'>", ("db.Gone", "in setup: x")),
        ("type='a.Oops' message='a.Oops: 1 &lt; 2'>", ("a.Oops", "1 < 2")),
        ("> TypeError: x &amp; <![CDATA[<y>]]>\n  at z", ("TypeError", "x & <y>\n  at z")),
        (
            "message='test failure'>Traceback (most recent call last):\n  File\n    code\nOSError: gone",
            ("OSError", "gone"),
        ),
        (">thread 't' panicked at a.rs:1:2:\nno\nnote: run with `RUST_BACKTRACE=1`", ("panic", "no\nat a.rs:1:2")),
        ("type='test failure with exit code 101' message='Error: \"no\"'>", ("", "Error: \"no\"")),
        ("message='Expected: &#27;[31m1&#x1B;[0m'>", ("", "Expected: 1")),
    ];
    for (failure, expected) in cases {
        let report = suite("", &format!("<testcase name='t'><failure {failure}</failure></testcase>"));
        assert_eq!(first_failure(&report), expected);
    }
}

#[test]
fn a_report_reads_the_same_however_it_was_saved() {
    let xml = "<?xml version='1.0' encoding='UTF-8'?>\n<testsuite hostname='ci' timestamp='2024-05-01T12:00:00'>\n\
               <testcase name='größe'><failure>a\u{1}\u{0} & é\nb</failure></testcase></testsuite>\n";
    let clean = read(xml);
    assert_eq!((first_failure(&clean), clean.unix_millis), (("", "a\u{1}\u{0} & é\nb"), Some(1_714_564_800_000)));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let marked = format!("\u{feff}{xml}");
    let saved = [
        marked.clone().into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&xml.replace("UTF-8", "UTF-16"), u16::to_be_bytes),
        xml.replace("UTF-8", "ISO-8859-1").chars().map(|letter| letter as u8).collect(),
        xml.replace("UTF-8", "ISO-8859-15").chars().map(|letter| letter as u8).collect(),
        xml.replace('\n', "\r\n").into_bytes(),
    ];
    for bytes in saved {
        assert_eq!(junit::read(&bytes[..]).unwrap(), clean);
    }
    for time in ["2024-05-01T14:00:00.000+02:00", "2024-05-01T12:00:00 UTC", "Wed, 01 May 2024 12:00:00 GMT"] {
        assert_eq!(suite(&format!("timestamp='{time}'"), "").unix_millis, clean.unix_millis, "{time}");
    }
}

#[test]
fn a_report_cut_anywhere_is_refused_with_the_place() {
    let xml =
        "<testsuite>\n<testcase name='a&amp;'><failure><![CDATA[x]]>&lt;</failure></testcase><!-- c -->\n</testsuite>";
    for length in 2..xml.len() {
        let error = junit::read(&xml.as_bytes()[..length]).unwrap_err();
        assert!(matches!(error, InvalidXml::Truncated(_)), "{length}: {error}");
    }
    assert!(parse(&xml[..20]).unwrap_err().to_string().contains("line 2, column 9"));
}

#[test]
fn entities_are_never_expanded_and_depth_is_limited() {
    let report = read(
        "<!DOCTYPE t [<!ENTITY a 'lol'><!ENTITY b SYSTEM 'file:///etc/passwd'>]>
        <testsuite><testcase name='&a;'><failure>&b;</failure></testcase></testsuite>",
    );
    assert_eq!((&*report.tests[0].id, first_failure(&report)), ("&a;", ("", "&b;")));
    assert!(matches!(parse(&"<testsuite>".repeat(1000)), Err(InvalidXml::TooLarge(..))));
    assert!(matches!(parse("<coverage/>"), Err(InvalidXml::Foreign)));
    assert!(matches!(parse("\n"), Err(InvalidXml::Empty)));
}

#[test]
fn malformed_xml_is_refused_with_the_cause() {
    let error = parse("<testsuite>\n<testcase name='a'></testsuite>").unwrap_err().to_string();
    assert!(error.contains("line 2") && error.contains("</testcase>"), "{error}");
}

fn parse(xml: &str) -> Result<(Vec<flakesift_reports::Case>, Vec<String>), InvalidXml> {
    junit::parse(flakesift_reports::text::Text::new(xml.as_bytes()))
}

#[test]
fn a_stray_byte_is_replaced_in_a_message_and_refused_in_a_name() {
    let report = junit::read(&b"<testsuite><testcase name='a'><failure>caf\xe9</failure></testcase></testsuite>"[..]);
    assert_eq!(first_failure(&report.unwrap()), ("", "caf\u{fffd}"));
    let error = junit::read(&b"<testsuite><testcase name='caf\xe9'/></testsuite>"[..]).unwrap_err();
    assert!(error.to_string().contains("has a byte that is not UTF-8"), "{error}");
}
