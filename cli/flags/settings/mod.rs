//! The settings of a job. Each is both a flag and a key of `flakesift.toml`.
//!
//! Flags and the file go in, and [`spec`] makes a job's spec of them. A flag overrides its key in the file.

mod spec;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use flakesift_core::{policy::Part, worker::Profile};
use flakesift_proto::v1::JobSpec;
use serde::Deserialize;

use crate::{
    exit::FailOn,
    flags::{
        ReportFlags,
        remote::Remote,
        values::{Label, PriorWeights, Span, one_or_many, part, words},
    },
    input,
};

pub use self::spec::scoring_policy;

pub const FILE_NAME: &str = "flakesift.toml";
pub const DEFAULT_STORE: &str = ".flakesift";
const MOST_SLOTS: u32 = Profile::MOST_SLOTS;

pub const WHAT: &str = "What to judge";
const STOP: &str = "When to stop";
const HOW: &str = "How to run";
pub const CLUSTER: &str = "On the cluster";
pub const OUT: &str = "Output";

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Judge only these tests, with the suite as their context: an id, a file, folder or class, or a glob
    #[arg(long, value_name = "ID", help_heading = WHAT)]
    #[serde(deserialize_with = "one_or_many")]
    target: Vec<String>,

    /// Start from the run that failed in CI: a list of ids, a JUnit XML report, or the output of go test -json or xdist
    #[arg(long, value_name = "FILE", help_heading = WHAT)]
    order: Option<PathBuf>,

    /// Keep these tests together and in their order, since they are meant to depend on it
    #[arg(long, value_name = "ID", help_heading = WHAT)]
    #[serde(deserialize_with = "one_or_many")]
    pin: Vec<String>,

    /// The kinds of run to make [default: all, but isolated only if that costs less than the rounds]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = WHAT)]
    #[serde(deserialize_with = "one_or_many")]
    modes: Vec<ScoredMode>,

    /// Search deeper for rare flakes and their causes, with longer delays, scarce CPU, pauses, time zones and locales.
    /// It at least doubles the time
    #[arg(long, help_heading = WHAT)]
    provoke: bool,

    /// Leave out the delays, clocks, seeds and repeats that a job tries unasked, for up to a quarter of its time
    #[arg(long, help_heading = WHAT)]
    no_provoke: bool,

    /// Also run each test twice in one process, to find those that pollute themselves (NIO)
    #[arg(long, help_heading = WHAT)]
    twice: bool,

    /// Count no pass of an earlier job, even where nothing that a test reads has changed
    #[arg(long, help_heading = WHAT)]
    fresh: bool,

    /// Do not look for the state that polluters leave behind, or for the tests that clean it
    #[arg(long, help_heading = WHAT)]
    no_leaks: bool,

    /// Only flag a browser test's unstable locators, and do not look for their replacements
    #[arg(long, help_heading = WHAT)]
    no_heal: bool,

    /// A test without a failure is non-flaky when its interval is at most 1 - C wide: 34 runs at 0.9, 71 at 0.95,
    /// 364 at 0.99 [default: 0.95]
    #[arg(long, value_name = "C", help_heading = STOP)]
    pub confidence: Option<f64>,

    /// Rerun a test that has failed until its interval is at most this wide
    #[arg(long, value_name = "W", help_heading = STOP)]
    rate_width: Option<f64>,

    /// The Beta prior on a test's failure rate [default: 1,1]
    #[arg(long, value_name = "A,B", help_heading = STOP)]
    prior: Option<PriorWeights>,

    /// Make at most this many runs, of all modes
    #[arg(long, value_name = "N", help_heading = STOP)]
    max_runs: Option<u64>,

    /// Stop after this much time, such as 10m
    #[arg(long, value_name = "DURATION", help_heading = STOP)]
    budget: Option<Span>,

    /// Once every test is settled, spend the rest of --budget or --max-runs on new orders and seeds
    #[arg(long, help_heading = STOP)]
    deepen: bool,

    /// Make one of N shares of the runs, on machines whose stores `flakesift merge` then joins
    #[arg(long, value_name = "K/N", value_parser = part, help_heading = STOP)]
    #[serde(skip)]
    part: Option<Part>,

    /// Stop a test that takes longer [default: 10m at first, then 10 times the slowest test and at least 30s]
    #[arg(long, value_name = "DURATION", help_heading = STOP)]
    test_timeout: Option<Span>,

    /// The test framework [default: detected]
    #[arg(long, value_name = "NAME", help_heading = HOW, value_parser = clap::builder::PossibleValuesParser::new(flakesift_worker::runner_names()))]
    pub runner: Option<String>,

    /// For pytest: the interpreter [default: the project's virtualenv, the active one, or python3]
    #[arg(long, value_name = "PATH", help_heading = HOW)]
    pub python: Option<PathBuf>,

    /// The project's own test command, for native runs [default: that of its framework, or its `test` script]
    #[arg(long, value_name = "CMD", help_heading = HOW)]
    native_command: Option<String>,

    /// For any other framework: a shell command that runs the tests, or those in the file $FLAKESIFT_TESTS in their
    /// order. It may print TAP, or write JUnit XML to $FLAKESIFT_REPORT
    #[arg(long, value_name = "CMD", help_heading = HOW)]
    test_command: Option<String>,

    /// With --test-command: a shell command that prints the tests, one to a line. Without it, orders are not examined
    #[arg(long, value_name = "CMD", help_heading = HOW)]
    list_command: Option<String>,

    /// Runs at once [default: the number of cores]
    #[arg(short = 'j', long, value_name = "N", help_heading = HOW)]
    pub slots: Option<u32>,

    /// Decides every order and seed [default: random]
    #[arg(long, value_name = "N", help_heading = HOW)]
    pub seed: Option<u64>,

    /// Whether runs get namespaces and overlays. Without, each slot works in a copy of the project [default: auto]
    #[arg(long, value_name = "WHEN", help_heading = HOW)]
    sandbox: Option<Sandbox>,

    /// Split shuffled rounds into runs of about this length, and add rounds to make up for it
    #[arg(long, value_name = "DURATION", help_heading = HOW)]
    shard_time: Option<Span>,

    /// Start every run as a new process, even isolated runs and searches
    #[arg(long, help_heading = HOW)]
    no_fork: bool,

    /// Let runs see this path as it really is, and change it
    #[arg(long, value_name = "PATH", help_heading = HOW)]
    #[serde(deserialize_with = "one_or_many")]
    share: Vec<PathBuf>,

    /// A variable for the tests. A name alone passes on its value from here
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = HOW)]
    #[serde(deserialize_with = "one_or_many")]
    env: Vec<Label>,

    /// A shell command to run in each run's sandbox first. It gets FLAKESIFT_SLOT and FLAKESIFT_RUN, as tests do
    #[arg(long, value_name = "CMD", help_heading = HOW)]
    before_run: Option<String>,

    /// A shell command to run in each run's sandbox last
    #[arg(long, value_name = "CMD", help_heading = HOW)]
    after_run: Option<String>,

    /// Where jobs are kept [default: .flakesift in the project]
    #[arg(long, value_name = "DIR", help_heading = OUT)]
    pub store: Option<PathBuf>,

    /// Write the report as JSON; - for standard output
    #[arg(long, value_name = "FILE|-", help_heading = OUT)]
    pub json: Option<PathBuf>,

    /// The findings that give exit status 1 [default: flaky,broken]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = OUT)]
    #[serde(deserialize_with = "one_or_many")]
    pub fail_on: Vec<FailOn>,

    /// Exit with 0 if a limit ends the job before any test has failed, or with --fail-on none
    #[arg(long, help_heading = OUT)]
    pub allow_unfinished: bool,

    /// Passed on to the test framework, or to its build tool
    #[arg(last = true, value_name = "RUNNER_ARGS")]
    #[serde(deserialize_with = "words")]
    runner_args: Vec<String>,

    // The rest are flags only of some commands.
    #[arg(skip)]
    pub changed_since: Option<String>,
    #[arg(skip)]
    pub model: Option<PathBuf>,
    #[arg(skip)]
    html: Option<PathBuf>,
    #[arg(skip)]
    markdown: Option<PathBuf>,
    #[arg(skip)]
    junit: Option<PathBuf>,
    #[arg(skip)]
    csv: Option<PathBuf>,
    #[arg(skip)]
    pub project: Option<String>,
    #[arg(skip)]
    pub stability_window: Option<u32>,
    #[arg(skip)]
    pub stability_threshold: Option<f64>,
    #[arg(skip)]
    setup: Option<String>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many")]
    require: Vec<Label>,
    #[arg(skip)]
    coordinator: Option<String>,
    #[arg(skip)]
    token_file: Option<PathBuf>,
    #[arg(skip)]
    tls_ca: Option<PathBuf>,
    #[arg(skip)]
    tls_cert: Option<PathBuf>,
    #[arg(skip)]
    tls_key: Option<PathBuf>,
}

/// What a job needs of remote workers.
#[derive(Args, Clone)]
pub struct ClusterSettings {
    /// A shell command that each worker runs once in its copy of the project, such as one that makes .venv
    #[arg(long, value_name = "CMD", help_heading = CLUSTER)]
    setup: Option<String>,

    /// Run only on workers with this --label
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = CLUSTER)]
    require: Vec<Label>,

    /// Also upload the untracked files that look like secrets, such as .env.local
    #[arg(long, help_heading = CLUSTER)]
    pub upload_secrets: bool,
}

impl ClusterSettings {
    pub fn overridden_by(self, flags: Self) -> Self {
        Self {
            setup: flags.setup.or(self.setup),
            require: list(flags.require, self.require),
            upload_secrets: flags.upload_secrets,
        }
    }

    pub fn apply(&self, spec: &mut JobSpec) {
        let execution = spec.execution.get_or_insert_default();
        execution.setup = self.setup.clone().unwrap_or_default();
        spec::declare_secrets_in_commands(execution);
        spec.require = self.require.iter().cloned().map(Into::into).collect();
    }
}

fn list<T>(own: Vec<T>, fallback: Vec<T>) -> Vec<T> {
    if own.is_empty() { fallback } else { own }
}

impl Settings {
    /// The flags that have no meaning where the tests only run again in their original order.
    pub const SEARCH_FLAGS: [&str; 15] = [
        "part",
        "fresh",
        "deepen",
        "allow_unfinished",
        "order",
        "modes",
        "native_command",
        "pin",
        "rate_width",
        "shard_time",
        "provoke",
        "no_provoke",
        "twice",
        "no_leaks",
        "no_heal",
    ];
    /// Those that choose the tests to judge, and how.
    pub const VERDICT_FLAGS: [&str; 4] = ["target", "confidence", "prior", "fail_on"];

    /// The project's file, with its paths made absolute. Empty if there is none.
    pub fn of_project(project: &Path) -> Result<Self> {
        let path = project.join(FILE_NAME);
        if !path.exists() {
            return Ok(Self::default());
        }
        let settings: Self =
            toml::from_str(&input::read_text(&path)?).with_context(|| format!("cannot use {}", path.display()))?;
        Ok(settings.relative_to(project))
    }

    /// Of this folder, or the closest above it that has a file.
    pub fn nearest() -> Result<Self> {
        let here = std::env::current_dir()?;
        here.ancestors()
            .find(|folder| folder.join(FILE_NAME).exists())
            .map_or_else(|| Ok(Self::default()), Self::of_project)
    }

    pub fn remote(&self) -> Remote {
        let Self { coordinator, token_file, tls_ca, tls_cert, tls_key, .. } = self.clone();
        Remote { coordinator, token_file, tls_ca, tls_cert, tls_key }
    }

    pub fn files(&self) -> ReportFlags {
        let Self { html, markdown, junit, csv, .. } = self.clone();
        ReportFlags { html, markdown, junit, csv, ..ReportFlags::default() }
    }

    pub fn cluster(&self) -> ClusterSettings {
        ClusterSettings { setup: self.setup.clone(), require: self.require.clone(), upload_secrets: false }
    }

    /// Makes its paths absolute.
    pub fn relative_to(mut self, folder: &Path) -> Self {
        let python = self.python.iter_mut().filter(|python| !is_command_name(python, folder));
        let reports = [&mut self.json, &mut self.html, &mut self.markdown, &mut self.junit, &mut self.csv];
        let reports = reports.into_iter().flatten().filter(|path| *path != Path::new("-"));
        let others = [
            &mut self.order,
            &mut self.model,
            &mut self.store,
            &mut self.token_file,
            &mut self.tls_ca,
            &mut self.tls_cert,
            &mut self.tls_key,
        ];
        for path in python.chain(reports).chain(others.into_iter().flatten()).chain(&mut self.share) {
            let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
            *path = in_home.unwrap_or_else(|| folder.join(&path));
        }
        self
    }

    /// Fills what is not set from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            target: list(self.target, fallback.target),
            order: self.order.or(fallback.order),
            pin: list(self.pin, fallback.pin),
            modes: list(self.modes, fallback.modes),
            provoke: self.provoke || (fallback.provoke && !self.no_provoke),
            no_provoke: self.no_provoke || fallback.no_provoke,
            fresh: self.fresh || fallback.fresh,
            deepen: self.deepen || fallback.deepen,
            part: self.part,
            allow_unfinished: self.allow_unfinished || fallback.allow_unfinished,
            twice: self.twice || fallback.twice,
            no_leaks: self.no_leaks || fallback.no_leaks,
            no_heal: self.no_heal || fallback.no_heal,
            confidence: self.confidence.or(fallback.confidence),
            rate_width: self.rate_width.or(fallback.rate_width),
            prior: self.prior.or(fallback.prior),
            max_runs: self.max_runs.or(fallback.max_runs),
            budget: self.budget.or(fallback.budget),
            test_timeout: self.test_timeout.or(fallback.test_timeout),
            runner: self.runner.or(fallback.runner),
            python: self.python.or(fallback.python),
            native_command: self.native_command.or(fallback.native_command),
            test_command: self.test_command.or(fallback.test_command),
            list_command: self.list_command.or(fallback.list_command),
            slots: self.slots.or(fallback.slots),
            seed: self.seed.or(fallback.seed),
            sandbox: self.sandbox.or(fallback.sandbox),
            shard_time: self.shard_time.or(fallback.shard_time),
            no_fork: self.no_fork || fallback.no_fork,
            share: list(self.share, fallback.share),
            before_run: self.before_run.or(fallback.before_run),
            after_run: self.after_run.or(fallback.after_run),
            store: self.store.or(fallback.store),
            json: self.json.or(fallback.json),
            fail_on: list(self.fail_on, fallback.fail_on),
            runner_args: list(self.runner_args, fallback.runner_args),
            env: [fallback.env, self.env].concat(),
            ..fallback
        }
    }

    pub fn slots(&self) -> Result<u32> {
        slots_or_cores(self.slots)
    }

    /// Whether anything is set that a job keeps from its start, and that a resumed job therefore cannot take.
    /// It does take the variables that are named in `secrets`.
    pub fn defines_a_job(&self, secrets: &[String]) -> bool {
        let adjustable = Self {
            env: self.env.iter().filter(|label| !secrets.contains(&label.0)).cloned().collect(),
            max_runs: None,
            budget: None,
            slots: None,
            store: None,
            json: None,
            fail_on: Vec::new(),
            allow_unfinished: false,
            ..self.clone()
        };
        adjustable != Self::default()
    }
}

pub fn slots_or_cores(slots: Option<u32>) -> Result<u32> {
    let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_SLOTS as usize) as u32);
    let slots = slots.unwrap_or_else(cores);
    anyhow::ensure!((1..=MOST_SLOTS).contains(&slots), "-j must be from 1 to {MOST_SLOTS}, but it is {slots}");
    Ok(slots)
}

/// Whether `python` is to be looked up on PATH, like `python3.12`.
pub fn is_command_name(python: &Path, folder: &Path) -> bool {
    python.components().count() == 1 && !folder.join(python).join("bin/python").exists()
}

pub fn text_of(path: &Path) -> Result<String> {
    Ok(path.to_str().with_context(|| format!("the path {} is not valid UTF-8. Rename it", path.display()))?.to_owned())
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum ScoredMode {
    Original,
    Shuffled,
    Isolated,
    Native,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Sandbox {
    Auto,
    On,
    Off,
}
