//! Reads the flaky tests of public datasets.

use std::{
    collections::{BTreeMap, HashMap},
    io::Read,
};

use anyhow::{Context, Result, bail, ensure};

use crate::plot::{Actor, Flaw, Plot};

/// One plot for each project module of a file in the form of IDoFT's `odr-tests.csv`. Its columns are the project, the
/// commit, the module, the OD test, a polluter or state-setter, a cleaner, and `victim` or `brittle`.
pub fn order_dependent_tests(file: impl Read) -> Result<Vec<Plot>> {
    let mut casts = BTreeMap::<(String, String), Cast>::new();
    for (line, row) in (2..).zip(csv::Reader::from_reader(file).into_deserialize::<[String; 7]>()) {
        let [project, _, module, test, culprit, cleaner, kind] = row?;
        let cast = casts.entry((project, module)).or_default();
        let (test, culprit) = (cast.actor(test), cast.actor(culprit));
        let cleaner = (!cleaner.is_empty()).then(|| cast.actor(cleaner));
        let new = if kind == "victim" { Flaw::Victim(BTreeMap::new()) } else { Flaw::Brittle(Vec::new()) };
        match (cast.plot.flaws.entry(test).or_insert(new), &*kind) {
            (Flaw::Victim(polluters), "victim") => polluters.entry(culprit).or_default().extend(cleaner),
            (Flaw::Brittle(setters), "brittle") => setters.push(culprit),
            _ => bail!("line {line}: a test is either a victim or brittle throughout, but this row says {kind:?}"),
        }
    }
    ensure!(!casts.is_empty(), "it has no tests");
    Ok(casts.into_values().map(|cast| cast.plot).collect())
}

/// The failure rates in a file whose columns are the project, the test, its failures and its passes.
pub fn failure_rates(file: impl Read) -> Result<Vec<f64>> {
    let mut rates = Vec::new();
    for row in csv::Reader::from_reader(file).into_deserialize::<(String, String, u32, u32)>() {
        let (_, test, failures, passes) = row?;
        let rate =
            (failures > 0 && passes > 0).then(|| f64::from(failures) / (f64::from(failures) + f64::from(passes)));
        rates.push(rate.with_context(|| format!("{test} is not flaky: it needs a failure and a pass"))?);
    }
    ensure!(!rates.is_empty(), "it has no tests");
    Ok(rates)
}

#[derive(Default)]
struct Cast {
    plot: Plot,
    actors: HashMap<String, Actor>,
    classes: HashMap<String, usize>,
}

impl Cast {
    /// A Java class becomes a module.
    fn actor(&mut self, name: String) -> Actor {
        let (class, next) = (name.rsplit_once('.').unwrap_or_default().0, self.classes.len());
        let module = *self.classes.entry(class.to_owned()).or_insert(next);
        *self.actors.entry(name).or_insert_with(|| self.plot.cast(module))
    }
}
