//! Reads models and files of features, and finds the Python that learns from them.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use flakesift_core::features::TestFeatures;
use flakesift_predict::{
    dataset::Example,
    learner::{Learner, PACKAGES},
    model::Model,
    tables,
};
use flakesift_worker::PythonPackages;

use crate::{input, output};

pub fn read_model(path: &Path) -> Result<Model> {
    Model::parse(&input::read_text(path)?).with_context(|| format!("cannot use the model {}", path.display()))
}

pub fn read_examples(path: &Path) -> Result<Vec<Example>> {
    tables::features(input::open(path)?).with_context(|| format!("cannot use {}", path.display()))
}

pub fn read_features(path: &Path) -> Result<Vec<TestFeatures>> {
    let examples = read_examples(path)?;
    let is_one = examples.windows(2).all(|pair| pair[0].project == pair[1].project);
    ensure!(is_one, "{} has several projects. Give a file with just this one", path.display());
    Ok(examples.into_iter().map(|Example { id, features, .. }| TestFeatures { id, features }).collect())
}

/// It uses the libraries of `python`, if that has them all.
pub fn learner(python: Option<&Path>, processes: u32, seed: u32) -> Result<Learner> {
    let asked = python.unwrap_or(Path::new("python3"));
    let python = which::which(asked.join("bin/python")).or_else(|_| which::which(asked)).ok().with_context(|| {
        format!(
            "models are learnt and explained in Python, and there is no {}. Name one with --python",
            asked.display()
        )
    })?;
    let packages = PythonPackages { purpose: "learning", modules: PACKAGES }.provide(
        || Command::new(&python),
        || output::say("Fetching scikit-learn, imbalanced-learn and shap into flakesift's cache. This happens once."),
    )?;
    Ok(Learner { python, packages, processes, seed })
}
