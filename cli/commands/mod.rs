//! The commands, with a file for each that has its own flags and its course from those to an exit status.
//!
//! To add one, write its file, and name it in [`Command`], in [`Command::execute`] and on the first page of the [`help`].

mod backup;
mod bisect;
mod cancel;
mod classify;
mod completions;
mod coordinator;
mod drain;
mod explain;
mod export;
mod features;
mod fix;
mod forget;
mod heal;
pub mod help;
mod history;
mod import;
mod init;
mod jobs;
mod mcp;
mod merge;
mod model;
mod predict;
mod project;
mod quarantine;
mod replay;
mod report;
mod run;
mod submit;
mod sweep;
mod test;
mod triage;
mod ui;
mod verify;
mod watch;
mod worker;
mod workers;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{
    exit::Exit,
    flags::{LogFormat, StoreLocation, remote::Remote},
};

const EXIT_STATUSES: &str = "Exit status, the first that applies: 130 interrupted; 2 could not run, or part of the suite \
could not be collected; 1 a flaky or broken test; 3 some test undecided; 0.";

/// Finds flaky tests, says why they fail, fixes them, and keeps them out of CI.
#[derive(Parser)]
#[command(name = "flakesift", version, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Rerun a project's tests, and name the flaky ones
    #[command(after_help = EXIT_STATUSES)]
    Run(Box<run::Arguments>),
    /// Run your test command, and excuse only known flakes
    #[command(
        after_help = "Exit status: 0 the command passed, or every failure is excused and the rest passes; 127 it \
    could not be started; 130 interrupted; otherwise the command's own."
    )]
    Test(Box<test::Arguments>),
    /// Write the settings and a CI workflow for this project
    Init(init::Arguments),
    /// Offer a coding agent tools to list, explain, reproduce, patch and verify flakes
    Mcp(mcp::Arguments),
    /// Do what `run` does, on a coordinator's workers
    #[command(after_help = EXIT_STATUSES, mut_arg("slots", |flag| flag.help("Has no effect, since a job gets its share of the workers' slots")), mut_arg("store", |flag| flag.hide(true)))]
    Submit(Box<submit::Arguments>),
    /// List the jobs in the store, or on a coordinator
    Jobs(StoreLocation),
    /// Follow a coordinator's job to its report
    #[command(after_help = EXIT_STATUSES)]
    Watch(watch::Arguments),
    /// End a coordinator's job with what is known
    Cancel(cancel::Arguments),
    /// Show a job's report again
    #[command(after_help = EXIT_STATUSES)]
    Report(report::Arguments),
    /// Show all the evidence on one test
    Explain(explain::Arguments),
    /// Repeat a failing run that the framework's own command cannot
    #[command(after_help = "Exit status: 1 the test failed; 0 it passed; 2 it could not be run; 130 interrupted.")]
    Replay(Box<replay::Arguments>),
    /// Propose a verified patch that ends a flake
    #[command(after_help = "Exit status: 130 interrupted; 2 could not run; 3 some test has no verified patch; 0.")]
    Fix(Box<fix::Arguments>),
    /// Say whether an edit has ended a flake
    #[command(after_help = "Exit status: 130 interrupted; 2 could not run; 1 not fixed; 3 unknown; 0 fixed.")]
    Verify(Box<verify::Arguments>),
    /// Find, verify and show a replacement for a browser test's unstable locator
    #[command(after_help = "Exit status: 130 interrupted; 2 could not run; 3 there is no verified repair; 0.")]
    Heal(Box<heal::Arguments>),
    /// Open a dashboard on the store's jobs and history
    Ui(ui::Arguments),
    /// Keep a test from failing CI until it is fixed
    #[command(subcommand)]
    Quarantine(Box<quarantine::Command>),
    /// Classify tests from outcomes that another tool recorded
    #[command(after_help = EXIT_STATUSES, mut_args = crate::flags::hiding(&["owner", "since"]))]
    Classify(classify::Arguments),
    /// Add JUnit XML reports to the project's history
    #[command(after_help = "Exit status: 2 a file could not be imported, though the others were; 0.")]
    Import(Box<import::Arguments>),
    /// List what is flaky or broken, or show one test's past
    History(Box<history::Arguments>),
    /// Tell whether each failure of a CI run is a known flake or a regression
    #[command(after_help = "Exit status, the first that applies: 130 interrupted; 2 a report could not be read, or \
    something failed outside any test; 1 a regression; 3 an unknown failure, or the run stopped early; 0 every failure is a known flake or quarantined.")]
    Triage(Box<triage::Arguments>),
    /// Repeat the suite at each commit of a range, and say where tests changed
    #[command(after_help = "Exit status, the first that applies: 130 interrupted; 2 could not run; 1 a flaky or \
    consistently failing test; 3 a limit ended the sweep; 0.")]
    Sweep(Box<sweep::Arguments>),
    /// Find the commit that made a test flaky
    #[command(after_help = "Exit status: 130 interrupted; 2 could not run; 3 no one commit was found; 0.")]
    Bisect(Box<bisect::Arguments>),
    /// Write the history as CSV or JSON Lines
    Export(Box<export::Arguments>),
    /// Take an import or a job back, or prune old results
    Forget(Box<forget::Arguments>),
    /// List the projects that have a history, or change one's settings
    Project(Box<project::Arguments>),
    /// Measure the 16 features of each test, in one run
    Features(Box<features::Arguments>),
    /// Learn from features and verdicts which tests tend to be flaky
    #[command(subcommand)]
    Model(Box<model::Command>),
    /// Rank a project's tests by their risk of being flaky
    Predict(Box<predict::Arguments>),
    /// Take jobs, and share workers among them
    Coordinator(Box<coordinator::Arguments>),
    /// Execute a coordinator's runs
    Worker(Box<worker::Arguments>),
    /// List a coordinator's workers
    Workers(Remote),
    /// Give a worker no new runs
    Drain(drain::Arguments),
    /// Copy a store, even while it is in use
    Backup(backup::Arguments),
    /// Add the jobs and the history of other stores, such as those of `run --part`
    Merge(merge::Arguments),
    /// Print a shell's script that completes these commands
    #[command(after_help = "For bash, put this in ~/.bashrc: source <(flakesift completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Only the commands that are services have one.
    pub fn log_format(&self) -> Option<LogFormat> {
        match self {
            Self::Coordinator(coordinator) => Some(coordinator.logs.log_format),
            Self::Worker(worker) => Some(worker.logs.log_format),
            _ => None,
        }
    }

    pub fn execute(self) -> Result<Exit> {
        match self {
            Self::Run(arguments) => run::run(&arguments),
            Self::Test(arguments) => test::test(*arguments),
            Self::Init(arguments) => init::init(arguments),
            Self::Mcp(arguments) => mcp::mcp(&arguments),
            Self::Submit(arguments) => submit::submit(*arguments),
            Self::Jobs(arguments) => jobs::jobs(&arguments),
            Self::Watch(arguments) => watch::watch(&arguments),
            Self::Cancel(arguments) => cancel::cancel(&arguments),
            Self::Report(arguments) => report::report(&arguments),
            Self::Explain(arguments) => explain::explain(&arguments),
            Self::Replay(arguments) => replay::replay(&arguments),
            Self::Ui(arguments) => ui::ui(&arguments),
            Self::Quarantine(arguments) => quarantine::quarantine(*arguments),
            Self::Classify(arguments) => classify::classify(&arguments),
            Self::Import(arguments) => import::import(*arguments),
            Self::History(arguments) => history::history(*arguments),
            Self::Triage(arguments) => triage::triage(*arguments),
            Self::Sweep(arguments) => sweep::sweep(*arguments),
            Self::Bisect(arguments) => bisect::bisect(*arguments),
            Self::Export(arguments) => export::export(&arguments),
            Self::Forget(arguments) => forget::forget(*arguments),
            Self::Project(arguments) => project::project(&arguments),
            Self::Fix(arguments) => fix::fix(&arguments),
            Self::Verify(arguments) => verify::verify(&arguments),
            Self::Heal(arguments) => heal::heal(*arguments),
            Self::Features(arguments) => features::features(*arguments),
            Self::Model(arguments) => model::model(*arguments),
            Self::Predict(arguments) => predict::predict(*arguments),
            Self::Coordinator(arguments) => coordinator::coordinator(&arguments),
            Self::Worker(arguments) => worker::worker(*arguments),
            Self::Workers(arguments) => workers::workers(&arguments),
            Self::Drain(arguments) => drain::drain(&arguments),
            Self::Backup(arguments) => backup::back_up(&arguments),
            Self::Merge(arguments) => merge::merge(&arguments),
            Self::Completions { shell } => completions::completions(shell),
        }
    }
}
