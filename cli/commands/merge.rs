//! `flakesift merge`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use flakesift_coordinator::store::{Merged, Store};
use flakesift_core::report::counted;

use crate::{exit::Exit, output, session::backend::store_path};

#[derive(Args)]
pub struct Arguments {
    /// The folders of the other stores
    #[arg(required = true, value_name = "STORE")]
    sources: Vec<PathBuf>,

    /// The store to add them to [default: .flakesift, here or in a folder above]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
}

pub fn merge(Arguments { sources, store }: &Arguments) -> Result<Exit> {
    let path = store_path(store)?;
    let is_own =
        |source: &PathBuf| source.canonicalize().is_ok_and(|own| path.canonicalize().is_ok_and(|to| to == own));
    for source in sources {
        ensure!(!is_own(source), "{} is the store that the others are added to. Leave it out", source.display());
        ensure!(Store::is_at(source), "{} is no store. Name the folder that has store.redb", source.display());
    }
    let store = Store::open_or_create(&path)?;
    for source in sources {
        let merged = store.merge(&Store::open(source)?)?;
        output::print(&format!("{}: {}\n", source.display(), describe(&merged)))?;
    }
    Ok(Exit::Success)
}

fn describe(Merged { jobs, reports, unended }: &Merged) -> String {
    let jobs = jobs.iter().map(|(there, here)| format!("its job {there} is job {here} here"));
    let reports = (*reports > 0).then(|| format!("{} added", counted(*reports, "imported report")));
    let unended = unended.iter().map(|job| format!("its job {job} has not ended, and is left out"));
    let parts: Vec<String> = jobs.chain(reports).chain(unended).collect();
    if parts.is_empty() { "nothing is new".into() } else { parts.join("; ") }
}
