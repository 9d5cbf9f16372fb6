//! Reads the flaky tests of public datasets.

use std::{
    collections::{BTreeMap, HashMap},
    io::Read,
};

use anyhow::{Context, Result, bail, ensure};

use crate::scenario::{Defect, Participant, Scenario};

/// One scenario for each project module of a file in the form of IDoFT's `odr-tests.csv`. Its columns are the project, the
/// commit, the module, the OD test, a polluter or state-setter, a cleaner, and `victim` or `brittle`.
pub fn order_dependent_tests(file: impl Read) -> Result<Vec<Scenario>> {
    let mut builders = BTreeMap::<(String, String), ScenarioBuilder>::new();
    for (line, row) in (2..).zip(csv::Reader::from_reader(file).into_deserialize::<[String; 7]>()) {
        let [project, _, module, test, culprit, cleaner, kind] = row?;
        let builder = builders.entry((project, module)).or_default();
        let (test, culprit) = (builder.participant(test), builder.participant(culprit));
        let cleaner = (!cleaner.is_empty()).then(|| builder.participant(cleaner));
        let new = if kind == "victim" { Defect::Victim(BTreeMap::new()) } else { Defect::Brittle(Vec::new()) };
        match (builder.scenario.defects.entry(test).or_insert(new), &*kind) {
            (Defect::Victim(polluters), "victim") => polluters.entry(culprit).or_default().extend(cleaner),
            (Defect::Brittle(setters), "brittle") => setters.push(culprit),
            _ => bail!("line {line}: a test is either a victim or brittle throughout, but this row says {kind:?}"),
        }
    }
    ensure!(!builders.is_empty(), "it has no tests");
    Ok(builders.into_values().map(|builder| builder.scenario).collect())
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
struct ScenarioBuilder {
    scenario: Scenario,
    participants: HashMap<String, Participant>,
    classes: HashMap<String, usize>,
}

impl ScenarioBuilder {
    /// A Java class becomes a module.
    fn participant(&mut self, name: String) -> Participant {
        let (class, next) = (name.rsplit_once('.').unwrap_or_default().0, self.classes.len());
        let module = *self.classes.entry(class.to_owned()).or_insert(next);
        *self.participants.entry(name).or_insert_with(|| self.scenario.add_test(module))
    }
}
