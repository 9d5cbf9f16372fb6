//! Measures a real coordinator and its store under simulated workers, and prints Markdown. It needs Linux.

mod classify;
mod coordinator;
mod dashboard;
mod history;
mod jobs;
mod workers;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Throughput,
    Busy,
    Classify,
    History,
    Dashboard,
}

/// Measures a coordinator, which it starts on loopback.
#[derive(Parser)]
struct Arguments {
    /// [default: all]
    parts: Vec<Part>,

    /// The binary [default: the one beside this]
    #[arg(long)]
    flakesift: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { parts, flakesift } = Arguments::parse();
    let flakesift = flakesift.unwrap_or(std::env::current_exe()?.with_file_name("flakesift"));
    for part in if parts.is_empty() { Part::value_variants() } else { &parts } {
        match part {
            Part::Throughput => jobs::throughput(&flakesift).await?,
            Part::Busy => jobs::busy_slots(&flakesift).await?,
            Part::Classify => classify::classify(&flakesift).await?,
            Part::History => history::history(&flakesift)?,
            Part::Dashboard => dashboard::dashboard(&flakesift).await?,
        }
        println!();
    }
    Ok(())
}
