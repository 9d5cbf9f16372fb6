//! `--model`, which has a job settle the riskiest tests first.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use flakesift_predict::prediction::Prediction;
use flakesift_proto::{millis, v1::JobSpec};

use super::{
    measuring::{Place, measure},
    read_features, read_model,
};
use crate::{output, request::Request, settings::WHAT};

#[derive(Args)]
pub struct Guidance {
    /// Settle first the tests that this model finds the riskiest, which matters under a --budget
    #[arg(long, value_name = "FILE", conflicts_with = "resume", help_heading = WHAT)]
    model: Option<PathBuf>,

    /// For --model: take the features from this file, and save the run that measures them
    #[arg(long, value_name = "FILE", conflicts_with = "resume", help_heading = WHAT)]
    features: Option<PathBuf>,
}

impl Guidance {
    /// Gives `spec` its order of work, if there is a model. The time for measuring comes off its budget.
    pub fn steer(&self, spec: &mut JobSpec, request: &Request, place: Place) -> Result<Option<Prediction>> {
        let Some(model) = self.model.as_ref().or(request.settings.model.as_ref()) else {
            ensure!(self.features.is_none(), "--features is for a model. Give --model too");
            return Ok(None);
        };
        let model = read_model(model)?;
        let tests = match &self.features {
            Some(file) => read_features(file)?,
            None => {
                let measured = measure(spec.clone(), &request.project, place)?;
                let budget = &mut spec.policy.get_or_insert_default().budget_millis;
                *budget = budget.map(|budget| budget.saturating_sub(millis(measured.time)).max(1));
                measured.tests
            }
        };
        let prediction = Prediction::new(&model, tests);
        prediction.notes.iter().for_each(|note| output::remark(note));
        spec.selection.get_or_insert_default().riskiest = prediction.tests.iter().map(|test| test.id.clone()).collect();
        Ok(Some(prediction))
    }
}
