//! Why a task has no result.

use anyhow::anyhow;
use flakesift_core::secrets::Secrets;

/// Why a task has no result. Neither kind says anything of a test.
#[derive(Debug)]
pub enum TaskError {
    /// It may work another time, or on another worker.
    Fault(anyhow::Error),
    /// This worker cannot run the job as it was asked.
    Refusal(anyhow::Error),
}

impl TaskError {
    pub(crate) fn masked(self, secrets: &Secrets) -> Self {
        self.reworded(|mut text| {
            secrets.mask(&mut text);
            text
        })
    }

    pub(crate) fn reworded(&self, reword: impl FnOnce(String) -> String) -> Self {
        let (Self::Fault(error) | Self::Refusal(error)) = self;
        let error = anyhow!(reword(format!("{error:#}")));
        if matches!(self, Self::Fault(_)) { Self::Fault(error) } else { Self::Refusal(error) }
    }
}
