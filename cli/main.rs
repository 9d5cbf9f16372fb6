//! The `flakesift` command.

mod ci;
mod commands;
mod exit;
mod flags;
mod git;
mod input;
mod output;
mod owners;
mod quarantine;
mod session;
mod signals;
mod testing;
mod verifying;

use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

use crate::{
    exit::{Exit, Interruption},
    flags::LogFormat,
};

fn main() -> ExitCode {
    flakesift_worker::run_if_asked();
    flags::secrets::withhold();
    let command = commands::help::parse().command;
    let service_logs = command.log_format();
    start_logging(service_logs);
    let exit = command.execute().unwrap_or_else(|error| {
        if error.is::<Interruption>() {
            return Exit::Interrupted;
        }
        if service_logs == Some(LogFormat::Json) {
            tracing::error!("{error:#}");
        } else {
            output::complain(&format!("{error:#}"));
        }
        Exit::CouldNotRun
    });
    ExitCode::from(exit.status())
}

/// A service logs what it does. Any other command has its own output, and logs only when asked.
fn start_logging(service_logs: Option<LogFormat>) {
    let usual = if service_logs.is_some() { "warn,flakesift=info" } else { "off" };
    let filter = EnvFilter::try_from_env("FLAKESIFT_LOG").unwrap_or_else(|_| EnvFilter::new(usual));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match service_logs {
        Some(LogFormat::Json) => logs.json().flatten_event(true).init(),
        _ => logs.with_ansi(console::colors_enabled_stderr()).init(),
    }
}
