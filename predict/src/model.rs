//! A model file. It is JSON, and holds only numbers and names.

use anyhow::{Context, Result, ensure};
use flakesift_core::features::{Feature, Features};
use serde::{Deserialize, Serialize};

use crate::{recipe::Recipe, tree::Tree};

const KIND: &str = "flakesift-model";
const FORMAT: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    kind: String,
    format: u64,
    /// One for each verdict that it predicts.
    forests: Vec<Forest>,
}

/// What a forest was learnt from, and how.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Origin {
    #[serde(flatten)]
    pub recipe: Recipe,
    pub tests: usize,
    pub positives: usize,
    pub projects: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forest {
    pub origin: Origin,
    pub(crate) features: Vec<Feature>,
    pub(crate) fit: Fit,
}

/// Each list of numbers has one for each of the forest's features.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fit {
    /// What stands in for a missing value.
    fill: Vec<f64>,
    center: Vec<f64>,
    scale: Vec<f64>,
    /// With PCA, the trees' inputs are these. Otherwise it is empty.
    components: Vec<Vec<f64>>,
    /// With PCA: the examples that SHAP values compare with.
    background: Vec<Vec<f64>>,
    /// Mean absolute SHAP values.
    importance: Vec<f64>,
    trees: Vec<Tree>,
}

impl Model {
    pub(crate) fn new(forests: Vec<Forest>) -> Result<Self> {
        let model = Self { kind: KIND.into(), format: FORMAT, forests };
        model.check().map(|()| model)
    }

    pub fn parse(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            kind: String,
            format: u64,
        }
        let Head { format, .. } = serde_json::from_str::<Head>(json)
            .ok()
            .filter(|head| head.kind == KIND)
            .context("it is not a whole model file. `flakesift model train` writes one")?;
        ensure!(format <= FORMAT, "it has format {format}, and this flakesift reads up to {FORMAT}. Upgrade flakesift");
        let model = serde_json::from_str::<Self>(json).map_err(anyhow::Error::from);
        model.and_then(|model| model.check().map(|()| model)).context("it is damaged, so train it again")
    }

    fn check(&self) -> Result<()> {
        let verdicts: Vec<_> = self.forests.iter().map(|forest| forest.origin.recipe.verdict).collect();
        ensure!(!verdicts.is_empty(), "it predicts nothing");
        ensure!(verdicts.is_sorted_by(|one, next| one < next), "it repeats a verdict");
        ensure!(self.forests.iter().all(Forest::is_sound), "its numbers do not fit together");
        Ok(())
    }

    pub fn forests(&self) -> &[Forest] {
        &self.forests
    }
}

impl Forest {
    fn is_sound(&self) -> bool {
        let Fit { fill, center, scale, components, background, importance, trees } = &self.fit;
        let inputs = if components.is_empty() { self.features.len() } else { components.len() };
        let mut lists = [fill, center, scale, importance].into_iter().chain(components).chain(background);
        self.features.is_sorted_by(|one, next| one < next)
            && lists.all(|list| list.len() == self.features.len())
            && components.is_empty() == background.is_empty()
            && components.len() <= self.features.len()
            && scale.iter().all(|&scale| scale > 0.0)
            && !trees.is_empty()
            && trees.iter().all(|tree| tree.is_sound(inputs))
    }

    /// From 0 to 1. Balancing inflates it, so it ranks tests and is no probability.
    pub(crate) fn risk(&self, features: &Features) -> f64 {
        let Fit { fill, center, scale, components, trees, .. } = &self.fit;
        let standard =
            |(at, &feature): (usize, &Feature)| (features[feature].unwrap_or(fill[at]) - center[at]) / scale[at];
        let mut inputs: Vec<f64> = self.features.iter().enumerate().map(standard).collect();
        if !components.is_empty() {
            let along =
                |component: &Vec<f64>| component.iter().zip(&inputs).map(|(weight, input)| weight * input).sum();
            inputs = components.iter().map(along).collect();
        }
        trees.iter().map(|tree| tree.value_for(&inputs)).sum::<f64>() / trees.len() as f64
    }

    /// Mean absolute SHAP values over the tests that it learnt from, the largest first.
    pub fn importance(&self) -> Vec<Share> {
        self.shares(&self.fit.importance)
    }

    pub(crate) fn shares(&self, values: &[f64]) -> Vec<Share> {
        let mut shares: Vec<_> =
            self.features.iter().zip(values).map(|(&feature, &shap)| Share { feature, shap }).collect();
        shares.sort_by(|one, other| other.shap.abs().total_cmp(&one.shap.abs()));
        shares
    }
}

/// A feature's part in a risk.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Share {
    pub feature: Feature,
    pub shap: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It stays as it is: every later version must read it.
    const FORMAT_1: &str = include_str!("../tests/format-1.json");

    #[test]
    fn the_first_format_gives_its_risks() -> Result<()> {
        let model = Model::parse(FORMAT_1)?;
        let risk = |seconds: Option<f64>| {
            model.forests()[0].risk(&seconds.map(|seconds| (Feature::ExecutionTime, seconds)).into_iter().collect())
        };
        assert_eq!([Some(0.0), Some(0.125), Some(0.126), None].map(risk), [0.125, 0.125, 0.625, 0.125]);
        Ok(())
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused() {
        for (from, to, complaint) in [
            ("\"format\": 1", "\"format\": 2", "Upgrade flakesift"),
            ("flakesift-model", "report", "not a whole model file"),
            ("\"left\": [1, 0, 0]", "\"left\": [1, 1, 0]", "damaged"),
            ("\"right\": [2, 0, 0]", "\"right\": [3, 0, 0]", "damaged"),
            ("\"right\": [2, 0, 0]", "\"right\": [1, 0, 0]", "damaged"),
            ("\"input\": [0, 0, 0]", "\"input\": [2, 0, 0]", "damaged"),
            ("\"scale\": [0.25, 1]", "\"scale\": [0.25]", "damaged"),
            ("max_threads", "min_threads", "damaged"),
        ] {
            let said = Model::parse(&FORMAT_1.replace(from, to)).err().map(|error| error.to_string());
            assert!(said.is_some_and(|said| said.contains(complaint)), "{to}");
        }
    }
}
