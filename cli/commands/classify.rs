//! `flakesift classify`.

use anyhow::{Context, Result};

use crate::{arguments::Classify, exit::Exit, input, output::Destination, settings::scoring_policy};

pub fn classify(Classify { file, confidence, prior, output }: &Classify) -> Result<Exit> {
    let policy = scoring_policy(*confidence, *prior)?;
    let destination = Destination::check(output.json.clone())?;
    let matrix =
        input::matrix::read(input::open(file)?).with_context(|| format!("cannot classify {}", file.display()))?;
    let report = matrix.classify(&policy);
    destination.deliver(&report, None)?;
    Ok(Exit::of(&report, &output.fail_on))
}
