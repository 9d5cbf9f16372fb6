//! Reads tables of features, and of verdicts.

use std::{
    collections::{HashMap, hash_map::Entry},
    io::Read,
};

use anyhow::{Context, Result, bail, ensure};
use flakesift_core::{
    features::{Feature, Features},
    report::{Verdict, with_commas},
};
use flakesift_reports::table::{self, Cells, Form, is_gap, key, trimmed};

use crate::dataset::Example;

const MOST_ROWS: usize = 2_000_000;
/// The trees work in single precision.
const LARGEST: f64 = 1e30;
const TEST: &[&str] = &["test", "testid", "testname", "nodeid", "id"];
const PROJECT: &[&str] = &["project"];
const VERDICT: &[&str] = &["verdict", "label"];
const TOTAL: &[&str] = &["total", "totals", "grandtotal", "sum"];
const NAMES: [&str; 16] = {
    let (mut names, mut at) = ([""; 16], 0);
    while at < names.len() {
        names[at] = Feature::ALL[at].name();
        at += 1;
    }
    names
};

/// A row that is there twice counts once.
#[derive(Default)]
struct Rows {
    examples: Vec<Example>,
    places: HashMap<(String, String), usize>,
}

impl Rows {
    fn add(&mut self, example: Example) -> Result<()> {
        ensure!(self.examples.len() < MOST_ROWS, "it has more than {} rows", with_commas(MOST_ROWS as u64));
        match self.places.entry((example.project.clone(), example.id.clone())) {
            Entry::Occupied(earlier) => ensure!(
                self.examples[*earlier.get()] == example,
                "an earlier row differs about {:?}. Remove one, or tell them apart with a `project` column",
                example.id
            ),
            Entry::Vacant(place) => {
                place.insert(self.examples.len());
                self.examples.push(example);
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct FeatureRows(Rows);

impl Form<19> for FeatureRows {
    const COLUMNS: [&'static [&'static str]; 19] = {
        let (mut columns, mut at) = ([TEST; 19], 0);
        (columns[1], columns[2]) = (PROJECT, VERDICT);
        let names: &'static [&str; 16] = &NAMES;
        while at < names.len() {
            columns[3 + at] = std::slice::from_ref(&names[at]);
            at += 1;
        }
        columns
    };
    const REQUIRED: usize = 1;
    type Row<'a> = Example;

    fn parse([test, project, verdict, values @ ..]: &Cells<19>) -> Result<Example> {
        let mut example = named(test, project, verdict)?;
        for (feature, cell) in Feature::ALL.into_iter().zip(values) {
            example.features[feature] = number(cell, feature)?;
        }
        Ok(example)
    }

    fn is_telling(example: &Example) -> bool {
        example.features != Features::default()
    }

    fn add(&mut self, example: Example) -> Result<()> {
        self.0.add(example)
    }
}

#[derive(Default)]
struct VerdictRows(Rows);

impl Form<3> for VerdictRows {
    const COLUMNS: [&'static [&'static str]; 3] = [TEST, VERDICT, PROJECT];
    const REQUIRED: usize = 2;
    type Row<'a> = Example;

    fn parse([test, verdict, project]: &Cells<3>) -> Result<Example> {
        named(test, project, verdict)
    }

    fn is_telling(example: &Example) -> bool {
        example.verdict.is_some()
    }

    fn add(&mut self, example: Example) -> Result<()> {
        self.0.add(example)
    }
}

/// The columns `project` and `verdict` are optional, and so is each feature's.
pub fn features(source: impl Read) -> Result<Vec<Example>> {
    let mut rows = FeatureRows::default();
    table::read(source, &mut rows)?;
    if rows.0.examples.split_last().is_some_and(|(last, above)| is_total(last, above)) {
        rows.0.examples.pop();
    }
    ensure!(
        rows.0.examples.iter().any(|example| example.features != Features::default()),
        "it has no feature of any test. `flakesift features --csv FILE` writes them"
    );
    Ok(rows.0.examples)
}

/// A spreadsheet's row of sums, which may be rounded. A test can have that name too.
fn is_total(last: &Example, above: &[Example]) -> bool {
    let is_sum = |feature| {
        let sum: f64 = above.iter().filter_map(|example| example.features[feature]).sum();
        last.features[feature].is_none_or(|value| (value - sum).abs() <= sum / 100.0)
    };
    TOTAL.contains(&&*key(&last.id)) && last.verdict.is_none() && Feature::ALL.into_iter().all(is_sum)
}

/// The examples have no features.
pub fn verdicts(source: impl Read) -> Result<Vec<Example>> {
    let mut rows = VerdictRows::default();
    table::read(source, &mut rows)?;
    Ok(rows.0.examples)
}

fn named(test: &str, project: &str, verdict: &str) -> Result<Example> {
    let test = trimmed(test);
    // That kept a spreadsheet from taking it for a formula.
    let id = test.strip_prefix('\'').filter(|rest| rest.trim_start().starts_with(['=', '+', '-', '@'])).unwrap_or(test);
    ensure!(!id.is_empty() && !id.starts_with("```"), "the test is missing");
    let verdict = match &*key(verdict) {
        gap if is_gap(gap) => None,
        "nonflaky" | "notflaky" => Some(Verdict::NonFlaky),
        "nod" | "nonorderdependent" => Some(Verdict::Nod),
        "od" | "orderdependent" | "victim" | "brittle" | "odvic" | "odbrit" => Some(Verdict::Od),
        "broken" => Some(Verdict::Broken),
        "skipped" => Some(Verdict::Skipped),
        "undecided" => Some(Verdict::Undecided),
        _ => bail!("{verdict:?} is not a verdict. Use non-flaky, nod, od, broken, skipped or undecided"),
    };
    Ok(Example { project: trimmed(project).into(), id: id.into(), features: Features::default(), verdict })
}

fn number(cell: &str, feature: Feature) -> Result<Option<f64>> {
    if is_gap(&key(cell)) {
        return Ok(None);
    }
    let text = trimmed(cell).replace([' ', '\u{a0}', '\u{202f}', '\''], "");
    let only_groups = |mark| text.split(mark).skip(1).all(|group| group.len() == 3) && !text.starts_with('0');
    let decimal_mark = text.rfind([',', '.']).map(|at| &text[at..=at]).filter(|&mark| {
        let is_grouping = text.matches(mark).count() > 1 || (feature.is_count() && !text.ends_with(".000"));
        !(is_grouping && only_groups(mark))
    });
    let plain = match decimal_mark {
        Some(",") => text.replace('.', "").replace(',', "."),
        Some(_) => text.replace(',', ""),
        None => text.replace([',', '.'], ""),
    };
    let value = plain.parse().ok().filter(|value| (0.0..=LARGEST).contains(value));
    value.map(Some).with_context(|| {
        format!("the {} {cell:?} is not a number of 0 or more. Leave the cell empty if it is not known", feature.name())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_as_people_save_it_reads_like_a_clean_one() -> Result<()> {
        let clean = features(&b"test,execution_time,max_memory,assertions,verdict\n=a,0.125,1048576,,od\n"[..])?;
        assert_eq!((&*clean[0].id, clean[0].verdict), ("=a", Some(Verdict::Od)));
        assert_eq!(
            clean[0].features,
            [(Feature::ExecutionTime, 0.125), (Feature::MaxMemory, 1048576.0)].into_iter().collect()
        );
        for saved in [
            "Features\r\nVerdict;Max. Memory;Test;Execution Time\r\nOD;1.048.576;'=a;0,125\r\n;;;\r\n",
            ",test,execution_time,max_memory,assertions,label\n0,=a,1.25e-1,1048576.0,NaN,victim",
            "test\texecution_time\tmax_memory\tverdict\n=a\t0.125\t1,048,576\tod\n=a\t0.125\t1 048 576\tod\n",
        ] {
            assert_eq!(features(saved.as_bytes())?, clean, "{saved}");
        }
        Ok(())
    }

    #[test]
    fn a_row_of_sums_is_no_test_but_one_of_that_name_is() -> Result<()> {
        let tests =
            |last: &str| features(format!("test,read_count,execution_time\na,1,0.254\nb,2,1\n{last}").as_bytes());
        assert_eq!([tests("Total,3,1.25")?.len(), tests("Total,3,")?.len(), tests("total,3,0.2")?.len()], [2, 2, 3]);
        Ok(())
    }

    #[test]
    fn a_count_has_no_fraction_so_its_point_groups_digits() -> Result<()> {
        let read = [("94.208", Feature::MaxMemory), ("94.000", Feature::MaxMemory), ("94.208", Feature::ExecutionTime)];
        let read = read.into_iter().map(|(cell, feature)| number(cell, feature)).collect::<Result<Vec<_>>>()?;
        assert_eq!(read, [94_208.0, 94.0, 94.208].map(Some));
        Ok(())
    }

    #[test]
    fn a_cell_may_have_several_lines_but_no_row() {
        let read = |inside: &str| verdicts(format!("test,verdict,culprit\na,od,\"b\n{inside}\"\n").as_bytes());
        assert_eq!(read("c").ok().map(|rows| rows.len()), Some(1));
        assert!(read("c,nod,").is_err());
    }

    #[test]
    fn a_bad_table_is_refused_with_its_line() {
        for (table, complaint) in [
            ("test,read_count\na,many\n", "line 2: the read_count \"many\" is not a number"),
            ("test,read_count\na,inf\n", "line 2: the read_count \"inf\""),
            ("test,read_count\na,1.2.3\n", "line 2: the read_count \"1.2.3\""),
            ("test,read_count\na,1\na,2\n", "line 3: an earlier row differs"),
            ("test,read_count,verdict\na,1,flaky\n", "line 2: \"flaky\" is not a verdict"),
            ("test,verdict\na,od\n", "it has no feature"),
        ] {
            let said = features(table.as_bytes()).err().map(|error| format!("{error:#}")).unwrap_or_default();
            assert!(said.contains(complaint), "{said}");
        }
    }
}
