//! How well each recipe predicts tests that it has not learnt from.

use serde::{Deserialize, Serialize};

use crate::recipe::{Recipe, Target};

#[derive(Clone, Debug, Serialize)]
pub struct Evaluation {
    pub(crate) schema: u32,
    pub(crate) seed: String,
    pub total_tests: usize,
    pub total_projects: usize,
    pub notes: Vec<String>,
    pub verdicts: Vec<Baseline>,
    pub results: Vec<Scored>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Baseline {
    pub verdict: Target,
    pub positives: usize,
    /// The share of the positives that are in the slowest tenth of their project's tests.
    pub in_slowest_tenth: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Scored {
    #[serde(flatten)]
    pub recipe: Recipe,
    /// By stratified 10-fold cross-validation.
    pub ten_fold: Scores,
    /// With each project left out in turn, if there are enough.
    pub unseen_project: Option<Scores>,
}

/// Over the predictions of all folds together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Scores {
    pub(crate) true_positives: usize,
    pub(crate) false_positives: usize,
    pub(crate) false_negatives: usize,
    /// None if no test was predicted to be a positive.
    pub precision: Option<f64>,
    pub recall: f64,
    pub f1: f64,
    /// The share of the positives that are in the riskiest tenth of their project's tests.
    pub in_riskiest_tenth: f64,
}
