//! The user's own commands, as shell scripts.

use flakesift_core::report::{OrderEffect, Verdict};

use super::fixture::Fixture;

/// Fails every third time.
const SOMETIMES: &str = r#"{ printf . >>"$TURNS"; [ $(($(wc -c <"$TURNS") % 3)) != 0 ]; }"#;

fn fixture() -> Fixture {
    Fixture::needing(&[]).unwrap()
}

#[test]
fn a_plain_command_is_one_test() {
    let judged = fixture().run(&["--test-command", SOMETIMES]);
    judged.assert_verdicts(1, &[("(whole suite)", Verdict::Nod)]);
    judged.assert_says("Order dependence was not examined");
    assert_eq!(judged.report.tests[0].reproduce.as_ref().unwrap().command, SOMETIMES);
}

#[test]
fn a_plain_command_with_a_report_has_each_test_judged() {
    let script = format!(
        "{SOMETIMES} || failure='<failure message=\"no\"/>'
        mkdir \"$FLAKESIFT_REPORT\"
        echo \"<testsuite><testcase classname='a' name='b'/><testcase classname='a' name='b'>$failure</testcase></testsuite>\" >\"$FLAKESIFT_REPORT/1.xml\"
        printf '1..1\\nnot ok - c\\n' >\"$FLAKESIFT_REPORT/2.tap\""
    );
    let judged = fixture().file("test.sh", script).run(&["--runner", "command", "--", "sh", "test.sh"]);
    judged.assert_verdicts(3, &[("a.b #2", Verdict::Nod), ("c", Verdict::Broken)]);
    assert_eq!(judged.test("a.b #2").order_effect, Some(OrderEffect::Untested));
}

#[test]
fn a_crash_is_traced_to_its_test_when_xml_comes_only_at_the_end() {
    let script = r#"
        while read -r test; do
          case $test in polluter) dirty=1 ;; victim) [ -z "$dirty" ] || kill -SEGV $$ ;; esac
          cases="$cases<testcase name='$test'/>"
        done <"$FLAKESIFT_TESTS"
        echo "<testsuite>$cases</testsuite>" >"$FLAKESIFT_REPORT""#;
    let list = "printf '%s\\r\\n' first second victim third polluter";
    let judged = fixture().run(&["--list-command", list, "--test-command", script]);
    judged.assert_verdicts(5, &[("victim", Verdict::Od)]);
    let victim = judged.test("victim");
    assert_eq!((&victim.culprits[0][..], &*victim.failures[0].error_type), (&["polluter".to_owned()][..], "SIGSEGV"));
}

#[test]
fn a_test_that_a_report_has_twice_keeps_its_failure() {
    let script = format!(
        r#"cases=$(sed 's|.*|<testcase name="&"/>|' "$FLAKESIFT_TESTS")
        if grep -q b "$FLAKESIFT_TESTS"; then {SOMETIMES} || cases="$cases<testcase name='b'><error/></testcase>"; fi
        echo "<testsuite>$cases</testsuite>" >"$FLAKESIFT_REPORT""#
    );
    let judged = fixture().run(&["--list-command", "echo a; echo b", "--test-command", &script]);
    judged.assert_verdicts(2, &[("b", Verdict::Nod)]);
}

#[test]
fn a_module_that_a_report_could_not_load_is_no_test() {
    let cases = "<testcase classname='a' name='größe'/><testcase classname='' name='b'><error message='collection failure'/></testcase>";
    let xml = format!("<?xml version='1.0' encoding='ISO-8859-2'?><testsuite name='pytest'>{cases}</testsuite>");
    let latin: Vec<u8> = xml.chars().map(|letter| letter as u8).collect();
    let judged = fixture().file("made.xml", latin).run(&["--test-command", "cp made.xml \"$FLAKESIFT_REPORT\""]);
    judged.assert_verdicts(1, &[]);
    assert_eq!((judged.status, &*judged.report.tests[0].id), (2, "a.größe"));
    judged.assert_says("b failed outside any test");
}

#[test]
fn commands_that_do_not_fit_are_refused_or_noted() {
    let with = |test| ["--list-command", "echo a; echo b", "--test-command", test];
    let fixture = fixture();
    fixture.assert_refused(&["--test-command", "no-such-program"], &["could not be started", "no-such-program"]);
    fixture.assert_refused(&["--list-command", "echo a"], &["Give --test-command"]);
    fixture.assert_refused(&["--list-command", "echo oh no >&2; false", "--test-command", "true"], &["oh no"]);
    fixture.assert_refused(&with("echo all fine"), &["gave no whole report", "all fine"]);
    fixture.assert_refused(&with("echo ok x; echo 1..1"), &["reported [\"x\"]"]);
    let sorting = r#"sort "$FLAKESIFT_TESTS" | sed 's/^/ok - /'; echo 1..1"#;
    fixture.run(&with(sorting)).assert_says("did not keep the order");
}
