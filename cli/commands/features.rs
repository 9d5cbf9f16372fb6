//! `flakesift features`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use flakesift_core::report::{SCHEMA, counted, duration};
use flakesift_pages::prediction::tables;
use serde_json::json;

use crate::{
    exit::Exit,
    flags::settings::OUT,
    output::{WithTests, files::Outputs, write_json},
    session::measuring::{Measured, Subject},
};

#[derive(Args)]
pub struct Arguments {
    /// Write the features as CSV [default: to standard output, unless there is a --json]
    #[arg(long, value_name = "FILE|-", help_heading = OUT)]
    csv: Option<PathBuf>,

    #[command(flatten, next_help_heading = None)]
    subject: Subject,
}

pub fn features(Arguments { csv, subject }: Arguments) -> Result<Exit> {
    let json = subject.settings.json.as_deref();
    let csv = csv.as_deref().or(json.is_none().then_some(Path::new("-")));
    let outputs = Outputs::check([("CSV", csv), ("JSON", json)])?;
    let Measured { tests, errors, time } = subject.measure(&subject.request()?)?;
    let summary = format!("Measured {} in {}\n", counted(tests.len(), "test"), duration(time.as_secs_f64()));
    let all = WithTests { head: json!({ "schema": SCHEMA, "errors": errors }), tests };
    outputs.deliver(&summary, &errors, [&|out| tables::features(&all.tests, out), &|out| write_json(out, &all)])?;
    Ok(if errors.is_empty() { Exit::Success } else { Exit::CouldNotRun })
}
