//! `flakesift classify`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use flakesift_reports::matrix;

use crate::flags::Output;
use crate::flags::values::PriorWeights;
use crate::{exit::Exit, flags::settings::scoring_policy, input, session::job_output::JobOutput};

#[derive(Args)]
pub struct Arguments {
    /// CSV or JSON Lines with the columns test, run, mode, outcome, and optionally position and message; - for
    /// standard input
    pub file: PathBuf,

    /// A test without a failure is non-flaky when its interval is at most 1 - C wide [default: 0.95]
    #[arg(long, value_name = "C")]
    pub confidence: Option<f64>,

    /// The Beta prior on a test's failure rate [default: 1,1]
    #[arg(long, value_name = "A,B")]
    pub prior: Option<PriorWeights>,

    #[command(flatten)]
    pub output: Output,
}

pub fn classify(Arguments { file, confidence, prior, output }: &Arguments) -> Result<Exit> {
    let (policy, job_output) = (scoring_policy(*confidence, *prior)?, JobOutput::of(output)?.apart_from(file)?);
    let matrix = matrix::read(input::open(file)?).with_context(|| format!("cannot classify {}", file.display()))?;
    job_output.deliver(matrix.classify(&policy), None, None)
}
