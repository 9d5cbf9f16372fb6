//! `classify`, on matrices as people save them.

use flakesift_core::report::{Basis, Kind, Verdict::*};

use crate::project::{Judged, Project, Ran};

/// 80 shuffles, 5 original runs, and each test alone.
fn clean() -> String {
    let mut text = String::from("test,run,mode,outcome,position,message\n");
    for run in 0..86_u32 {
        let mode = if run < 80 {
            "shuffled"
        } else if run < 85 {
            "original"
        } else {
            "isolated"
        };
        let polluted = run < 80 && run % 2 == 0;
        let tests = [
            ("polluter", false, if polluted { 0 } else { 9 }),
            ("víctim", polluted, 1),
            ("flake", run % 7 == 3, 2),
            ("broken", true, 3),
        ];
        for (test, fails, position) in tests {
            let (outcome, message) = if fails { ("failed", "\"1, not 2\"") } else { ("passed", "") };
            text += &format!("{test},{run},{mode},{outcome},{position},{message}\n");
        }
    }
    text + "new,1,shuffled,passed,20,\nskipped,1,shuffled,skipped,21,\n"
}

fn output(matrix: impl AsRef<[u8]>) -> std::process::Output {
    let project = Project::on("unused".into()).file("matrix", matrix);
    project.flakesift(&["classify", "matrix", "--json", "-"]).output().unwrap()
}

fn classify(matrix: impl AsRef<[u8]>) -> Judged {
    output(matrix).into()
}

#[test]
fn a_matrix_gives_observed_verdicts() {
    let judged = classify(clean());
    judged.assert_verdicts(
        6,
        &[("víctim", Od), ("flake", Nod), ("broken", Broken), ("new", Undecided), ("skipped", Skipped)],
    );
    let victim = judged.test("víctim");
    assert_eq!((judged.status, victim.basis, victim.kind), (1, Basis::Observed, Some(Kind::Victim)));
    assert_eq!(
        (&victim.suspects[..], &*victim.failures[0].message, victim.failures[0].count),
        (&["polluter".to_owned()][..], "1, not 2", 40)
    );
}

#[test]
fn one_failure_in_2500_shuffles_is_not_od_but_many_are() {
    let mut text = String::from("test,run,mode,outcome\n");
    for run in 0..5000 {
        let mode = if run < 2500 { "shuffled" } else { "original" };
        for (test, failures) in [("once", 1), ("often", 40)] {
            text += &format!("{test},{run},{mode},{}\n", if run < failures { "failed" } else { "passed" });
        }
    }
    classify(text).assert_verdicts(2, &[("once", Nod), ("often", Od)]);
}

#[test]
fn a_file_as_people_save_it_gives_the_same_result() {
    let (text, expected) = (clean(), classify(clean()).report);
    let separated = |delimiter| text.replace(',', delimiter).replace(&format!("1{delimiter} not"), "1, not");
    let json_lines = text.lines().skip(1).map(|line| {
        let cells: Vec<&str> = line.splitn(6, ',').collect();
        let number = |cell: &str| cell.parse::<u32>().unwrap();
        let row = serde_json::json!({"Test": cells[0], "run": number(cells[1]), "mode": cells[2], "outcome": cells[3], "position": number(cells[4]), "message": cells[5].trim_matches('"')});
        format!("{row}\r\n\n")
    });
    let variants: [(&str, Vec<u8>); 11] = [
        ("semicolons", separated(";").into()),
        ("tabs", separated("\t").into()),
        ("byte-order mark and CRLF", format!("\u{feff}{}", text.replace('\n', "\r\n")).into()),
        ("CR", text.replace('\n', "\r").into()),
        ("UTF-16", format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (
            "letter case",
            text.replace("test,run,mode,outcome", "Test, RUN ,Mode,Outcome").replace("shuffled", "SHUFFLED").into(),
        ),
        ("PASS and FAILED", text.replace("passed", "PASS").replace("failed", "FAILED").into()),
        ("ok and error", text.replace("passed", " ok").replace("failed", "error").into()),
        ("empty rows", text.replace("\nflake", "\n\n,,,,,\nflake").into()),
        ("title", format!("Nightly test run, March\nsep=,\n\n{text}").into()),
        ("JSON Lines", format!("\u{feff}{}", json_lines.collect::<String>()).into()),
    ];
    for (name, variant) in variants {
        assert_eq!(classify(variant).report, expected, "{name}");
    }
}

#[test]
fn a_stray_byte_is_replaced_in_a_message_and_refused_in_a_name() {
    let file = |row: &[u8]| [b"test,run,mode,outcome,message\n", row].concat();
    assert_eq!(classify(file(b"a,1,original,failed,caf\xe9")).report.tests[0].failures[0].message, "caf\u{fffd}");
    let ran = Ran::from(output(file(b"caf\xe9,1,original,failed,")));
    assert!(
        ran.status == 2 && ran.stderr.contains("line 2: \"caf\u{fffd}\" has a byte that is not UTF-8"),
        "{}",
        ran.stderr
    );
}

#[test]
fn a_file_that_cannot_be_read_names_the_line_and_the_cause() {
    let header = "Title\r\ntest,run,mode,outcome,message\r\n\r\na,1,original,passed,\"two\r\nlines\"\r\n";
    for (text, words) in [
        (format!("{header}a,2,original,green"), "line 6: \"green\" is not an outcome"),
        (format!("{header}\n\na,2,sideways,passed\n"), "line 8: \"sideways\" is not a mode"),
        (format!("{header}a,2\n"), "line 6: the mode is missing"),
        (format!("{header}a,2,original,failed,\"oops\nb,2,original,failed,\"x\"\n"), "line 6: a quote is not closed"),
        (format!("{header}a,2,original,failed,\"{}", "x".repeat(5 << 20)), "line 6: the row is longer than 4 MiB"),
        ("x\ntest,run,outcome\na,1,passed\n".into(), "line 2: the header has no column called mode"),
        ("a,1,original,passed\n".into(), "line 1: there is no header"),
        ("test,run,mode,outcome\n".into(), "it has no outcomes"),
        (String::new(), "it is empty"),
        (
            "{\"test\":\"a\",\"run\":1,\"mode\":\"original\",\"outcome\":\"ok\"}\n{\"test\":".into(),
            "line 2: it is not a JSON object",
        ),
    ] {
        let ran = Ran::from(output(text));
        assert!(ran.status == 2 && ran.stdout.is_empty() && ran.stderr.contains(words), "{words:?}: {}", ran.stderr);
    }
}
