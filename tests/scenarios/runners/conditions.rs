//! Each runner's conditions reach its tests. A fixture's first test never fails, and writes down what it sees.

use std::fs;

use flakesift_core::report::{Cause, Change};

use super::fixture::Fixture;
use crate::project::Judged;

/// A condition, and something in a line that the test writes under it.
type Sight = (&'static str, &'static str);

const LEAP_DAY: Sight = ("leap-day", "date=02-29");
const EAST: Sight = ("zone-east", "offset=765");
const TWICE: Sight = ("twice", "turn=2");
const TURKISH: Sight = ("turkish", "half=0,5");
const SEEDED: Sight = ("random-seed", "seeded=true");

fn sees(fixture: &Fixture, arguments: &[&str], sights: &[Sight]) -> Judged {
    let judged =
        fixture.run(&[&["--provoke", "--twice", "--confidence", "0.3", "--modes", "original"], arguments].concat());
    let seen = fs::read_to_string(fixture.project.beside("shared/turns")).unwrap();
    for (condition, words) in sights {
        let shows = |line: &str| line.split(' ').next() == Some(condition) && line.contains(words);
        assert!(seen.lines().any(shows), "{condition} gives no {words} in:\n{seen}\n{}", judged.text);
    }
    assert!(judged.report.tests[0].notes.is_empty() && !judged.report.tests[0].is_finding(), "{}", judged.text);
    judged
}

#[test]
fn cargo() {
    let Some(fixture) = Fixture::needing(&["cargo"]) else { return };
    let sights = [
        ("leap-day", "day=21243"),
        ("midnight", "crossed=true"),
        ("late-threads", "late=true"),
        ("hash-seed", "seeded=true"),
    ];
    sees(&fixture.with("watchers/cargo"), &[], &sights).assert_says("--twice did nothing");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn junit() {
    let Some(fixture) = Fixture::needing(&["mvn", "javac"]) else { return };
    sees(&fixture.with("watchers/maven"), &[], &[LEAP_DAY, EAST, TWICE, TURKISH]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn vitest() {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let fixture = fixture.with("watchers/javascript").with("watchers/vitest").with_node_modules();
    sees(&fixture, &[], &[LEAP_DAY, EAST, TWICE, TURKISH, SEEDED]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn jest() {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let fixture = fixture.with("watchers/javascript").with("watchers/jest").with_node_modules();
    sees(&fixture, &[], &[LEAP_DAY, EAST, TURKISH, SEEDED]).assert_says("--twice did nothing");
}

#[test]
fn command() {
    let script =
        r#"echo "$FLAKESIFT_CONDITION $(date -u +date=%m-%d) $(date -d @0 +zone=%z) locale=$LC_ALL" >>"$TURNS""#;
    let sights = [LEAP_DAY, ("zone-east", "zone=+1245"), ("ascii", "locale=C")];
    sees(&Fixture::needing(&[]).unwrap(), &["--test-command", script], &sights).assert_says("--twice did nothing");
}

#[test]
fn go_also_with_a_leaked_file_and_a_test_that_pollutes_itself() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let fixture = fixture.with("watchers/go");
    let judged = sees(&fixture, &[], &[EAST, LEAP_DAY, SEEDED, ("switching", "threads=32")]);
    assert_eq!(judged.test("shop_test.go::TestRepeated").cause, Some(Cause::Nio), "{}", judged.text);
    judged.assert_says("cannot vary the locale");
    let judged = fixture.run(&[]);
    let leak = judged.test("shop_test.go::TestVictim").leak.as_ref().unwrap();
    assert_eq!(Vec::from_iter(leak.changes.iter().map(Change::phrase)), ["the file lock, created"]);
    assert!(leak.confirmed);
}
