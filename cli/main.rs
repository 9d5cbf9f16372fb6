//! The `flakesift` command.

mod arguments;
mod commands;
mod embedded;
mod exit;
mod input;
mod output;
mod settings;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use self::{
    arguments::{Arguments, Command},
    exit::Exit,
};

fn main() -> ExitCode {
    flakesift_worker::sandbox::helper::run_if_asked();
    let arguments = Arguments::parse();
    let filter = EnvFilter::try_from_env("FLAKESIFT_LOG").unwrap_or_else(|_| EnvFilter::new("error"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(console::colors_enabled_stderr())
        .init();
    let outcome = match arguments.command {
        Command::Run(run) => commands::run::run(*run),
        Command::Jobs(jobs) => commands::stored::jobs(&jobs),
        Command::Report(report) => commands::stored::report(&report),
        Command::Explain(explain) => commands::stored::explain(&explain),
        Command::Replay(replay) => commands::replay::replay(&replay),
        Command::Classify(classify) => commands::classify::classify(&classify),
    };
    let exit = outcome.unwrap_or_else(|error| {
        output::complain(&format!("{error:#}"));
        Exit::CouldNotRun
    });
    ExitCode::from(exit as u8)
}
