//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use flakesift_coordinator::store::JobId;

use crate::{
    commands::{coordinator, ui, worker},
    delivery::ReportFlags,
    exit::FailOn,
    history,
    prediction::{self, guidance::Guidance},
    provenance::Stamp,
    quarantine::{self, Honouring},
    remote::Remote,
    settings::{CLUSTER, ClusterSettings, OUT, Settings, WHAT},
    values::PriorWeights,
};

const EXIT_STATUSES: &str = "Exit status, the first that applies: 130 interrupted; 2 could not run, or part of the suite \
could not be collected; 1 a flaky or broken test; 3 some test undecided; 0.";

/// Finds flaky tests, says which kind they are and which test is to blame.
#[derive(Parser)]
#[command(name = "flakesift", version, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Rerun a project's tests in many orders, and classify each
    #[command(after_help = EXIT_STATUSES)]
    Run(Box<Run>),
    /// Do what `run` does, on a coordinator's workers
    #[command(after_help = EXIT_STATUSES, mut_arg("slots", |flag| flag.help("Has no effect, since a job gets its share of the workers' slots")), mut_arg("store", |flag| flag.hide(true)))]
    Submit(Box<Submit>),
    /// List the jobs in the store, or on a coordinator
    Jobs(StoreLocation),
    /// Follow a coordinator's job to its report
    #[command(after_help = EXIT_STATUSES)]
    Watch(Watch),
    /// End a coordinator's job with what is known
    Cancel(Cancel),
    /// Show a job's report again
    #[command(after_help = EXIT_STATUSES)]
    Report(Report),
    /// Show all the evidence on one test
    Explain(Explain),
    /// Repeat the run in a replay file
    #[command(after_help = "Exit status: 1 the test failed; 0 it passed; 2 it could not be run; 130 interrupted.")]
    Replay(Replay),
    /// Find, verify and show a replacement for a browser test's unstable locator
    #[command(after_help = "Exit status: 130 interrupted; 2 could not run; 3 there is no verified repair; 0.")]
    Heal(Box<crate::commands::heal::Arguments>),
    /// Open a dashboard on the store's jobs and history
    Ui(ui::Arguments),
    /// Keep known flaky tests from failing jobs and triage, until a date
    #[command(subcommand)]
    Quarantine(Box<quarantine::Command>),
    /// Classify tests from outcomes that another tool recorded
    #[command(after_help = EXIT_STATUSES)]
    Classify(Classify),
    /// Add JUnit XML reports to the project's history
    #[command(after_help = "Exit status: 2 a file could not be imported, though the others were; 0.")]
    Import(Box<history::import::Arguments>),
    /// Show a test's results along the commits, or list the unstable tests
    History(Box<history::show::History>),
    /// Tell whether each failure of a CI run is a known flake or a regression
    #[command(after_help = "Exit status, the first that applies: 130 interrupted; 2 a report could not be read, or \
    something failed outside any test; 1 a regression; 3 an unknown failure; 0 every failure is a known flake or quarantined.")]
    Triage(Box<history::triage::Arguments>),
    /// Repeat the suite at each commit of a range, and say where tests changed
    #[command(after_help = "Exit status, the first that applies: 130 interrupted; 2 could not run; 1 a flaky or \
    consistently failing test; 3 a limit ended the sweep; 0.")]
    Sweep(Box<history::sweep::Arguments>),
    /// Find the commit that made a test flaky
    #[command(after_help = "Exit status: 130 interrupted; 2 could not run; 3 no one commit was found; 0.")]
    Bisect(Box<history::bisect::Arguments>),
    /// Write the history as CSV or JSON Lines
    Export(Box<history::export::Arguments>),
    /// List the projects that have a history, or change one's settings
    Project(Box<history::show::Project>),
    /// Measure the 16 features of each test, in one run
    Features(Box<prediction::features::Arguments>),
    /// Learn from features and verdicts which tests tend to be flaky
    #[command(subcommand)]
    Model(Box<prediction::model::Command>),
    /// Rank a project's tests by their risk of being flaky
    Predict(Box<prediction::predict::Arguments>),
    /// Take jobs, and share workers among them
    Coordinator(Box<coordinator::Arguments>),
    /// Execute a coordinator's runs
    Worker(Box<worker::Arguments>),
    /// List a coordinator's workers
    Workers(Remote),
    /// Give a worker no new runs
    Drain(Drain),
    /// Copy a store, even while it is in use
    Backup(Backup),
    /// Print a shell's script that completes these commands
    #[command(after_help = "For bash, put this in ~/.bashrc: source <(flakesift completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args, Clone, Copy)]
pub struct Logs {
    /// How to write the log. FLAKESIFT_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pub run: Run,

    #[command(flatten)]
    pub cluster: ClusterSettings,

    /// Print the job's number, and do not wait for it. `flakesift watch` gives its report
    #[arg(long, help_heading = CLUSTER)]
    pub detach: bool,

    /// A repeat with the same key, files and settings follows the first job instead of starting another
    #[arg(long, value_name = "KEY", help_heading = CLUSTER)]
    pub idempotency_key: Option<String>,

    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Watch {
    /// The job's number
    pub job: JobId,

    #[command(flatten)]
    pub output: Output,

    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Cancel {
    /// The job's number
    pub job: JobId,

    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Drain {
    /// Its name, as `flakesift workers` shows it
    pub worker: String,

    /// Give it runs again
    #[arg(long)]
    pub undo: bool,

    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Backup {
    /// A new folder, which becomes a store
    #[arg(value_name = "COPY")]
    pub destination: PathBuf,

    /// Where jobs are kept [default: .flakesift, here or in a folder above]
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    /// The project's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,

    /// Go on with a job that was interrupted, or cut by a limit
    #[arg(long, value_name = "JOB")]
    pub resume: Option<JobId>,

    /// Judge the tests that are new or in files that changed since this branch or commit, as victims and as polluters,
    /// and fail only on what was not known then
    #[arg(long, value_name = "REF", conflicts_with = "resume", help_heading = WHAT)]
    pub changed_since: Option<String>,

    #[command(flatten)]
    pub guidance: Guidance,

    #[command(flatten)]
    pub settings: Settings,

    #[command(flatten, next_help_heading = OUT)]
    pub files: ReportFlags,

    #[command(flatten)]
    pub honouring: Honouring,

    #[command(flatten, next_help_heading = None)]
    pub stamp: Stamp,
}

#[derive(Args)]
pub struct StoreLocation {
    /// Where jobs are kept [default: .flakesift, here or in a folder above]
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,

    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Output {
    /// Write the report as JSON; - for standard output
    #[arg(long, value_name = "FILE|-")]
    pub json: Option<PathBuf>,

    #[command(flatten)]
    pub files: ReportFlags,

    /// The findings that give exit status 1 [default: flaky,broken]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub fail_on: Vec<FailOn>,

    #[command(flatten)]
    pub honouring: Honouring,
}

#[derive(Args)]
pub struct Report {
    /// The job's number [default: the latest]
    pub job: Option<JobId>,

    #[command(flatten)]
    pub location: StoreLocation,

    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Explain {
    /// The test's id, or a part of it
    pub test: String,

    /// The job's number [default: the latest that judged the test]
    #[arg(long)]
    pub job: Option<JobId>,

    #[command(flatten)]
    pub location: StoreLocation,
}

#[derive(Args)]
pub struct Replay {
    /// The replay file that a report's `reproduce` command names
    pub file: PathBuf,

    /// Run it up to this many times, until the test fails
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub repeat: u32,

    /// The interpreter, if not the one that the job used
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
}

#[derive(Args)]
pub struct Classify {
    /// CSV or JSON Lines with the columns test, run, mode, outcome, and optionally position and message; - for
    /// standard input
    pub file: PathBuf,

    /// A test without a failure is non-flaky when its interval is at most 1 - C wide [default: 0.95]
    #[arg(long, value_name = "C")]
    pub confidence: Option<f64>,

    /// The Beta prior on a test's failure rate [default: 1,1]
    #[arg(long, value_name = "A,B")]
    pub prior: Option<PriorWeights>,

    #[command(flatten)]
    pub output: Output,
}
