//! A suite's tests, ranked by a model.

use std::collections::BTreeSet;

use flakesift_core::features::{Feature, Features, TestFeatures};
use serde::Serialize;

use crate::{
    model::{Forest, Model, Origin, Share},
    recipe::Target,
};

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    schema: u32,
    /// What kept a part of the suite from being measured.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
    pub model: Vec<Importance>,
    /// The riskiest first.
    pub tests: Vec<Risk>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Importance {
    #[serde(flatten)]
    pub origin: Origin,
    /// Mean absolute SHAP values, the largest first.
    pub importance: Vec<Share>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Risk {
    pub id: String,
    /// Of being flaky in either way.
    pub risk: f64,
    pub nod: Option<f64>,
    pub od: Option<f64>,
    pub features: Features,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drivers: Vec<Drivers>,
}

/// The SHAP values of one prediction, the largest first. They lead from `base` to `risk`.
#[derive(Clone, Debug, Serialize)]
pub struct Drivers {
    pub verdict: Target,
    pub base: f64,
    pub risk: f64,
    pub shares: Vec<Share>,
}

impl Prediction {
    pub fn new(model: &Model, tests: Vec<TestFeatures>) -> Self {
        let forest_for = |verdict| model.forests().iter().find(|forest| forest.origin.recipe.verdict == verdict);
        let forests = [Target::Nod, Target::Od].map(forest_for);
        let weigh = |TestFeatures { id, features }| {
            let [nod, od] = forests.map(|forest| Some(forest?.risk(&features)));
            let risk = nod.into_iter().chain(od).fold(0.0, |either, risk| either + risk - either * risk);
            Risk { id, risk, nod, od, features, drivers: Vec::new() }
        };
        let mut tests: Vec<Risk> = tests.into_iter().map(weigh).collect();
        tests.sort_by(|one, other| other.risk.total_cmp(&one.risk));
        let importance = |forest: &Forest| Importance { origin: forest.origin, importance: forest.importance() };
        let model: Vec<_> = model.forests().iter().map(importance).collect();
        Self {
            schema: flakesift_core::report::SCHEMA,
            errors: Vec::new(),
            notes: lacking(&model, &tests).into_iter().collect(),
            model,
            tests,
        }
    }
}

fn lacking(model: &[Importance], tests: &[Risk]) -> Option<String> {
    let used = model.iter().flat_map(|forest| &forest.importance).filter(|share| share.shap > 0.0);
    let lacking: BTreeSet<Feature> = used
        .map(|share| share.feature)
        .filter(|&used| tests.iter().all(|test| test.features[used].is_none()))
        .collect();
    let names: Vec<_> = lacking.into_iter().map(Feature::name).collect();
    (!names.is_empty()).then(|| {
        format!("The model uses what no test here has, and takes typical values for it: {}.", names.join(", "))
    })
}
