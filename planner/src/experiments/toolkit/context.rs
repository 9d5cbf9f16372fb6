//! A context: what happened in a process before a test, as steps that can be left out one by one.

use std::collections::HashSet;

use flakesift_core::{
    report::counted,
    run::Load,
    suite::{Anchor, ModuleIx, Suite, TestIx},
};

use crate::evidence::run::Occurrence;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    /// Loads come before all tests.
    Load(ModuleIx),
    /// Running a test implies loading its module, and running the earlier tests of its pin.
    Test(TestIx),
}

impl Step {
    pub fn test(self) -> Option<TestIx> {
        match self {
            Self::Test(test) => Some(test),
            Self::Load(_) => None,
        }
    }

    pub fn module(self) -> Option<ModuleIx> {
        match self {
            Self::Load(module) => Some(module),
            Self::Test(_) => None,
        }
    }
}

pub(crate) fn load_everything(suite: &Suite) -> Vec<Step> {
    Load::Suite.modules(suite, &[]).into_iter().map(Step::Load).collect()
}

/// Empty if the test was alone.
pub(crate) fn before(occurrence: &Occurrence, suite: &Suite) -> Vec<Step> {
    if suite.has_fixed_order() {
        return Vec::new();
    }
    let Occurrence { run, position } = occurrence;
    let own_unit = suite.unit_of(&run.order[*position]);
    let mut loads = run.spec.load.modules(suite, &run.order);
    if !suite.loads_modules() || loads == Load::OWN.modules(suite, &run.order[..=*position]) {
        loads.clear();
    }
    let tests = run.order[..*position].iter().filter(|test| own_unit.binary_search(test).is_err());
    loads.into_iter().map(Step::Load).chain(tests.copied().map(Step::Test)).collect()
}

/// What to load and run so that `test` comes after `base`, and then `steps`.
pub(crate) fn arrange(suite: &Suite, base: &[Step], steps: &[Step], test: TestIx) -> (Load, Vec<TestIx>) {
    let moved: HashSet<&Step> = if base.is_empty() { HashSet::new() } else { steps.iter().collect() };
    let stays =
        |step: &&Step| step.test().is_none_or(|test| suite.anchor_of(test) == Anchor::First) || !moved.contains(step);
    let all = || base.iter().filter(stays).chain(steps).copied();

    let mut seen = HashSet::new();
    let mut tests = Vec::new();
    for last in all().filter_map(Step::test).chain([test]) {
        let unit = suite.unit_of(&last);
        let through_last = &unit[..unit.partition_point(|&member| member <= last)];
        let missing = through_last.iter().rev().take_while(|member| !seen.contains(*member)).count();
        let missing = &through_last[through_last.len() - missing..];
        seen.extend(missing.iter().copied());
        tests.extend(missing);
    }
    let mut loaded = HashSet::new();
    let loads: Vec<ModuleIx> = all().filter_map(Step::module).filter(|&module| loaded.insert(module)).collect();
    let is_everything = loads.len() == suite.modules().len() && loads.is_sorted();
    (if is_everything { Load::Suite } else { Load::Modules(loads) }, tests)
}

/// Whether every step of `part` happens in `whole`, with its tests in the same order.
pub(crate) fn contains(whole: &[Step], part: &[Step], suite: &Suite) -> bool {
    let loads = |module| {
        whole.iter().any(|step| step.module().or(step.test().map(|test| suite.module_of(test))) == Some(module))
    };
    let mut rest = whole.iter();
    part.iter().all(|step| step.module().map_or_else(|| rest.any(|other| other == step), loads))
}

/// "alone", "after test_a, then test_b", "after 40 steps".
pub(crate) fn describe(steps: &[Step], suite: &Suite) -> String {
    let name = |step: &Step| match *step {
        Step::Load(module) => format!("loading {}", suite.module_name(module)),
        Step::Test(test) => suite.id(test).to_owned(),
    };
    match (steps.len(), steps.iter().filter_map(|step| step.test()).count()) {
        (0, _) if suite.has_fixed_order() => "in the whole suite".to_owned(),
        (0, _) => "alone".to_owned(),
        (1..=4, _) => format!("after {}", steps.iter().map(name).collect::<Vec<_>>().join(", then ")),
        (modules, 0) => format!("after loading {}", counted(modules, "module")),
        (_, tests) => format!("after {}", counted(tests, "other test")),
    }
}
