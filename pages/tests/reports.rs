//! Report files, from a matrix whose names and messages would do harm if they were taken for markup.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use flakesift_core::{
    observed::{Matrix, Row},
    outcome::{Mode, Status},
    policy::Policy,
    report::{Excuse, ExcuseCode, Overview, Report},
};
use flakesift_pages::reports::Format;
use flakesift_reports::{Outcome, junit};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

const HOSTILE: &str = "=1+1 ``` ` | <img src=x> [a](b) @all ]]> \"&\u{1b}\u{ffff}";

/// Each test has an outcome for each letter: F fails, S is skipped, and any other passes.
fn report(tests: &[(&str, &str)]) -> Report {
    let (mut matrix, message) = (Matrix::default(), format!("{HOSTILE}\n```\n# {HOSTILE}"));
    for (test, runs) in tests {
        for (run, letter) in runs.chars().enumerate() {
            let status = match letter {
                'F' => Status::Failed,
                'S' => Status::Skipped,
                _ => Status::Passed,
            };
            matrix
                .add(&Row {
                    test,
                    run: &run.to_string(),
                    mode: Mode::Original,
                    status,
                    position: None,
                    message: &message,
                })
                .unwrap();
        }
    }
    matrix.classify(&Policy { confidence: 0.5, ..Policy::default() })
}

fn mixed() -> Report {
    report(&[
        (HOSTILE, ".F.F.."),
        ("a::broken", "FFFFFF"),
        ("a::healthy", "......"),
        ("a::skipped", "S"),
        ("a::undecided", "."),
    ])
}

fn written(format: Format, report: &Report) -> String {
    let mut bytes = Vec::new();
    format.write(report, &Overview::of(report), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn markdown_has_users_text_only_as_code() {
    let mut report = mixed();
    (report.errors, report.notes) = (vec![HOSTILE.into()], vec![HOSTILE.into()]);
    let (text, mut is_code, mut found) = (written(Format::Markdown, &report), false, 0);
    for event in Parser::new_ext(&text, Options::all()) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_code = true,
            Event::End(TagEnd::CodeBlock) => is_code = false,
            Event::Code(code) => found += usize::from(code.starts_with("=1+1 ``` ` | <img")),
            other => {
                assert!(is_code || !["img", "@all"].iter().any(|word| format!("{other:?}").contains(word)), "{text}")
            }
        }
    }
    assert!(found == 1 && text.starts_with("## flakesift: 1 flaky test and 1 broken test\n"), "{text}");
}

#[test]
fn markdown_fits_a_comment_and_says_what_it_leaves_out() {
    let ids: Vec<String> = (0..2000).map(|number| format!("test_{number}")).collect();
    let text = written(Format::Markdown, &report(&ids.iter().map(|id| (&**id, ".F")).collect::<Vec<_>>()));
    let shown = text.matches("\n### ").count();
    assert!(text.len() < 65_536 && shown > 100 && text.contains(&format!("1,{:03} more findings", 1000 - shown)));
}

#[test]
fn a_clean_suite_is_claimed_only_where_it_is_shown() {
    let headline =
        |report: &Report| written(Format::Markdown, report).lines().next().unwrap().replace("## flakesift: ", "");
    let (mut failed, mut excused) = (report(&[("a", "......")]), report(&[("a", ".F")]));
    assert_eq!(headline(&failed), "no flaky test");
    failed.errors.push("a module cannot be collected".into());
    excused.tests[0].excuse = Some(Excuse { code: ExcuseCode::Known, message: String::new() });
    let others = [failed, excused, report(&[("a", ".")])].each_ref().map(headline);
    assert_eq!(others, ["the job had an error", "no new flaky test", "1 test undecided"]);
}

#[test]
fn junit_xml_is_read_back_with_each_verdict_as_its_nearest_outcome() {
    let text = written(Format::Junit, &mixed());
    assert!(
        text.contains(r#"tests="5" failures="1" errors="0" skipped="2" flakes="1""#) && text.contains("<flakyFailure"),
        "{text}"
    );
    assert!(!text.contains(['\u{1b}', '\u{ffff}']));
    let letter = |outcome: &Outcome| match outcome {
        Outcome::Passed => '.',
        Outcome::Skipped => 'S',
        Outcome::Failed { message, .. } => message.chars().next().unwrap(),
    };
    let tests = junit::read(text.as_bytes()).unwrap().tests;
    let letters = |test: &junit::Test| test.attempts.iter().map(|attempt| letter(&attempt.outcome)).collect::<String>();
    assert_eq!(tests.iter().map(letters).collect::<Vec<_>>(), ["=.", "=", ".", "S", "S"]);
    assert_eq!(tests[1].id, "a.broken");
}

#[test]
fn csv_has_no_formula_and_html_no_markup_of_users() {
    let text = written(Format::Csv, &mixed());
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!((&rows[0][0], &rows[0][1], &rows[1][1]), (&*format!("'{HOSTILE}"), "nod", "broken"));
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')));
    let page = written(Format::Html, &mixed());
    assert!(page.contains("&lt;img src=x&gt;") && !["<img", "<script", "NaN"].iter().any(|text| page.contains(text)));
}
