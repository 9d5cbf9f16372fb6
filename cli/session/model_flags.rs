//! `--model`, which has a job settle the riskiest tests first.

use anyhow::{Result, ensure};
use flakesift_predict::prediction::Prediction;
use flakesift_proto::{millis, v1::JobSpec};

use super::{
    measuring::{MeasureOn, measure},
    models::{read_features, read_model},
    request::Request,
};
use crate::flags::ModelFlags;
use crate::output;

impl ModelFlags {
    /// Gives `spec` its order of work, if there is a model. The time for measuring comes off its budget.
    pub fn steer(&self, spec: &mut JobSpec, request: &Request, place: MeasureOn) -> Result<Option<Prediction>> {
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
