//! `flakesift classify`.

use anyhow::{Context, Result};
use flakesift_reports::matrix;

use crate::{arguments::Classify, delivery::Delivery, exit::Exit, input, settings::scoring_policy};

pub fn classify(Classify { file, confidence, prior, output }: &Classify) -> Result<Exit> {
    let (policy, delivery) = (scoring_policy(*confidence, *prior)?, Delivery::of(output)?.apart_from(file)?);
    let matrix = matrix::read(input::open(file)?).with_context(|| format!("cannot classify {}", file.display()))?;
    delivery.deliver(matrix.classify(&policy), None, None)
}
