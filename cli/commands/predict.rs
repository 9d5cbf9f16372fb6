//! `flakesift predict`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use flakesift_core::select::{named, too_many};
use flakesift_pages::prediction::{page, tables};
use flakesift_predict::prediction::Prediction;

use crate::{
    exit::Exit,
    flags::settings::OUT,
    output::{self, files::Outputs, write_json},
    session::{
        measuring::{Measured, Subject},
        models::{learner, read_features, read_model},
    },
};

const MOST_EXPLAINED: usize = 100;

#[derive(Args)]
pub struct Arguments {
    /// The model, from `flakesift model train`
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,

    /// Take the features from this file, and run nothing
    #[arg(long, value_name = "FILE")]
    features: Option<PathBuf>,

    /// Show the SHAP values of this test's prediction: its id, or a part of it
    #[arg(long, value_name = "TEST")]
    explain: Option<String>,

    /// The tests to show. CSV and JSON have all
    #[arg(long, value_name = "N", default_value_t = 20, help_heading = OUT)]
    top: usize,

    /// Write the ranking as CSV
    #[arg(long, value_name = "FILE|-", help_heading = OUT)]
    csv: Option<PathBuf>,

    /// Write it as one HTML file, with charts of the SHAP values
    #[arg(long, value_name = "FILE|-", help_heading = OUT)]
    html: Option<PathBuf>,

    #[command(flatten, next_help_heading = None)]
    subject: Subject,
}

pub fn predict(Arguments { model, features, explain, top, csv, html, subject }: Arguments) -> Result<Exit> {
    let request = subject.request()?;
    let model = model.or(request.settings.model.clone());
    let model = model.context("no model is named. Give --model FILE, which `flakesift model train` writes")?;
    let outputs = Outputs::check([
        ("CSV", csv.as_deref()),
        ("HTML", html.as_deref()),
        ("JSON", subject.settings.json.as_deref()),
    ])?;
    let outputs = outputs.apart_from(features.as_deref().into_iter().chain([&*model]))?;
    let model = read_model(&model)?;
    let Measured { tests, errors, .. } = match &features {
        Some(file) => Measured { tests: read_features(file)?, ..Measured::default() },
        None => subject.measure(&request)?,
    };
    let mut prediction = Prediction::new(&model, tests);
    prediction.errors.clone_from(&errors);
    let chosen = match &explain {
        Some(pattern) => matching(&prediction, pattern)?,
        None => (0..top.min(MOST_EXPLAINED)).filter(|_| html.is_some()).collect(),
    };
    if !chosen.is_empty() {
        let tests = prediction.tests.iter_mut().enumerate().filter(|(at, _)| chosen.contains(at));
        let mut tests: Vec<_> = tests.map(|(_, test)| test).collect();
        match learner(request.settings.python.as_deref(), 1, 0).and_then(|learner| learner.explain(&model, &mut tests))
        {
            Err(error) if explain.is_none() => {
                prediction.notes.push(format!("Single tests have no SHAP values: {error:#}"))
            }
            explained => explained?,
        }
    }
    let summary = match explain {
        Some(_) => output::prediction::drivers(&prediction),
        None => output::prediction::ranking(&prediction, top),
    };
    outputs.deliver(
        &summary,
        &errors,
        [
            &|out| tables::prediction(&prediction, out),
            &|out| out.write_all(page(&prediction, top).as_bytes()),
            &|out| write_json(out, &prediction),
        ],
    )?;
    Ok(if errors.is_empty() { Exit::Success } else { Exit::CouldNotRun })
}

fn matching(prediction: &Prediction, pattern: &str) -> Result<Vec<usize>> {
    let found = named(prediction.tests.iter().map(|test| &*test.id), pattern);
    ensure!(!found.is_empty(), "no test matches {pattern:?}. --csv - lists the ids");
    ensure!(found.len() <= MOST_EXPLAINED, too_many(pattern, found.len(), &prediction.tests[found[0]].id));
    Ok(found)
}
