//! The `flakesift` command.

mod answers;
mod arguments;
mod ci;
mod commands;
mod delivery;
mod embedded;
mod exit;
mod git;
mod help;
mod history;
mod input;
mod output;
mod prediction;
mod provenance;
mod quarantine;
mod remote;
mod request;
mod settings;
mod signals;
mod source;
mod upload;
mod values;
mod venue;

use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

use self::{
    arguments::{Command, LogFormat},
    exit::{Exit, Interruption},
};

fn main() -> ExitCode {
    flakesift_worker::run_if_asked();
    remote::withhold_token();
    let arguments = help::parse();
    let service_logs = match &arguments.command {
        Command::Coordinator(coordinator) => Some(coordinator.logs.log_format),
        Command::Worker(worker) => Some(worker.logs.log_format),
        _ => None,
    };
    start_logging(service_logs);
    let outcome = match arguments.command {
        Command::Run(run) => commands::run::run(&run),
        Command::Submit(submit) => commands::submit::submit(*submit),
        Command::Jobs(jobs) => commands::stored::jobs(&jobs),
        Command::Watch(watch) => commands::cluster::watch(&watch),
        Command::Cancel(cancel) => commands::cluster::cancel(&cancel),
        Command::Report(report) => commands::stored::report(&report),
        Command::Explain(explain) => commands::stored::explain(&explain),
        Command::Replay(replay) => commands::replay::replay(&replay),
        Command::Ui(ui) => commands::ui::ui(&ui),
        Command::Quarantine(quarantine) => quarantine::quarantine(*quarantine),
        Command::Classify(classify) => commands::classify::classify(&classify),
        Command::Import(import) => history::import::import(*import),
        Command::History(history) => history::show::history(*history),
        Command::Triage(triage) => history::triage::triage(*triage),
        Command::Sweep(sweep) => history::sweep::sweep(*sweep),
        Command::Bisect(bisect) => history::bisect::bisect(*bisect),
        Command::Export(export) => history::export::export(&export),
        Command::Project(project) => history::show::project(&project),
        Command::Heal(heal) => commands::heal::heal(*heal),
        Command::Features(features) => prediction::features::features(*features),
        Command::Model(model) => prediction::model::model(*model),
        Command::Predict(predict) => prediction::predict::predict(*predict),
        Command::Coordinator(coordinator) => commands::coordinator::coordinator(&coordinator),
        Command::Worker(worker) => commands::worker::worker(*worker),
        Command::Workers(remote) => commands::cluster::workers(&remote),
        Command::Drain(drain) => commands::cluster::drain(&drain),
        Command::Backup(backup) => commands::stored::back_up(&backup),
        Command::Completions { shell } => commands::completions::completions(shell),
    };
    let exit = outcome.unwrap_or_else(|error| {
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
    ExitCode::from(exit as u8)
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
