//! One test's part of a report: its verdict, and the evidence for that.

use serde::{Deserialize, Serialize};

use super::{FailureCount, FailureLog, Leak, Locators, Race, SUITE_FAILURE, Sensitivity};
use crate::{
    outcome::{Mode, Tally},
    score::Prior,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Od,
    Nod,
    Broken,
    Undecided,
    Skipped,
    NonFlaky,
}

impl Verdict {
    pub const ALL: [Self; 6] = [Self::Od, Self::Nod, Self::Broken, Self::Undecided, Self::Skipped, Self::NonFlaky];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// From runs that flakesift chose.
    Confirmed,
    /// From a matrix that came from outside and could not be replayed.
    Observed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Passes alone, fails after its polluters.
    Victim,
    /// Fails alone, passes after its state-setters.
    Brittle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OrderEffect {
    Inconclusive,
    Untested,
}

/// What is shown to trigger a flaky test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    HashSeed,
    RandomSeed,
    /// The order of a map, or of a folder's listing.
    Unordered,
    Timing,
    Clock,
    Timezone,
    Locale,
    Network,
    /// A change to the element that a locator is for.
    Locator,
    /// Its own earlier run in the process.
    Nio,
    /// Loading another module, rather than running a test.
    Import,
    /// The worker, or its environment.
    Infrastructure,
    /// Another test that runs at the same time.
    Concurrency,
}

/// One test's verdict, and the evidence for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestReport {
    pub id: String,
    pub verdict: Verdict,
    /// Seen both passing and failing.
    pub flaky: bool,
    /// It has failed only when provoked.
    #[serde(default)]
    pub sensitive: bool,
    /// It fails when it is repeated in one process.
    #[serde(default)]
    pub nio: bool,
    pub basis: Basis,
    pub kind: Option<Kind>,
    pub deterministic: Option<bool>,
    pub order_effect: Option<OrderEffect>,
    pub reproduced: Option<bool>,
    pub cause: Option<Cause>,
    /// Each list is enough by itself, run in that order.
    pub culprits: Vec<Vec<String>>,
    /// Each makes it fail by running at the same time, when the cause is [`Cause::Concurrency`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partners: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<Race>,
    /// The modules whose loading does it, when the cause is [`Cause::Import`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub imports: Vec<String>,
    /// Tests that an observed matrix points to. Unlike culprits, they have not been confirmed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<String>,
    /// The workers that its failures follow, when the cause is [`Cause::Infrastructure`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<String>,
    /// Their fingerprint, if that sets them apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// One for each cause, and that of `cause` first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Sensitivity>,
    /// For a NOD test without a cause: those that were varied, and had no effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ruled_out: Vec<Cause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leak: Option<Leak>,
    /// Tests that make a victim pass, if they come between its polluter and it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cleaners: Vec<String>,
    /// For a browser test whose locators have failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locators: Option<Box<Locators>>,
    /// The file with the framework's own trace of a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// For a finding: who owns the test, and who else owns its polluter or its partner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub culprit_owners: Vec<String>,
    pub reproduce: Option<Reproduce>,
    pub outcomes: Outcomes,
    /// Passes of earlier jobs, with the same inputs. The score counts them, and `outcomes` does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried_passes: Option<u32>,
    /// The rate that all its passes of the last 30 days rule out, whatever the code was. No verdict rests on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recent_upper: Option<f64>,
    pub score: Score,
    pub failures: Vec<FailureCount>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub experiments: Vec<Experiment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub orders: Option<Box<Orders>>,
    pub stopped: Stopped,
    /// Why it does not count for the exit status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excuse: Option<Excuse>,
    pub notes: Vec<String>,
}

impl TestReport {
    pub fn is_suite_failure(&self) -> bool {
        self.id.starts_with(SUITE_FAILURE)
    }

    /// The other tests that are shown to bring its failure about: its first culprit, or its partners.
    pub fn blamed_tests(&self) -> &[String] {
        self.culprits.first().unwrap_or(&self.partners)
    }

    pub fn has_failed(&self) -> bool {
        self.flaky || !self.failures.is_empty() || self.outcomes.total().failed > 0
    }

    /// A limit ended the job before it had all its passes, and nothing speaks against it.
    pub fn is_only_unfinished(&self) -> bool {
        let has_passed = self.outcomes.total().passed > 0 || self.carried_passes.is_some();
        self.is_cut_short() && has_passed && !self.has_failed()
    }

    /// Whether a limit has left it undecided.
    pub fn is_cut_short(&self) -> bool {
        let is_cut = matches!(self.stopped.code, StopCode::Budget | StopCode::MaxRuns | StopCode::Part);
        self.verdict == Verdict::Undecided && is_cut
    }

    /// Renames the files that it refers to, and gives their earlier names. `command` says how to replay one.
    pub fn rename_files(&mut self, name: impl Fn(&str) -> String, command: impl Fn(&str) -> String) -> Vec<String> {
        let rename = |file: &mut String| std::mem::replace(file, name(file));
        let mut earlier = Vec::from_iter(self.trace.as_mut().map(rename));
        for reproduce in self.reproduce.iter_mut().chain(self.conditions.iter_mut().map(|own| &mut own.reproduce)) {
            if let Some(file) = &mut reproduce.replay_file {
                earlier.push(rename(file));
                reproduce.command = command(file);
            }
        }
        earlier
    }

    /// A test with these outcomes, of which nothing has been shown.
    pub fn new(id: &str, verdict: Verdict, basis: Basis, stopped: Stopped, measured: Measured) -> Self {
        Self {
            id: id.to_owned(),
            verdict,
            flaky: measured.outcomes.total().is_mixed(),
            basis,
            kind: None,
            deterministic: None,
            order_effect: None,
            reproduced: None,
            cause: None,
            culprits: Vec::new(),
            partners: Vec::new(),
            race: None,
            imports: Vec::new(),
            suspects: Vec::new(),
            workers: Vec::new(),
            environment: None,
            sensitive: false,
            nio: false,
            conditions: Vec::new(),
            ruled_out: Vec::new(),
            leak: None,
            cleaners: Vec::new(),
            locators: None,
            trace: None,
            advice: None,
            owners: Vec::new(),
            culprit_owners: Vec::new(),
            reproduce: None,
            outcomes: measured.outcomes,
            carried_passes: None,
            recent_upper: None,
            score: measured.score,
            failures: measured.failures,
            experiments: Vec::new(),
            orders: None,
            stopped,
            excuse: None,
            notes: Vec::new(),
        }
    }
}

/// The part of a test's report that is plain counting.
pub struct Measured {
    outcomes: Outcomes,
    score: Score,
    failures: Vec<FailureCount>,
}

impl Measured {
    pub fn new(prior: Prior, tally: impl Fn(Mode) -> Tally, trailing: u32, failures: &FailureLog) -> Self {
        let [original, shuffled, isolated, native] = Mode::SCORED.map(tally);
        let outcomes = Outcomes { original, shuffled, isolated, native };
        let upper =
            |mode| Some(outcomes.of(mode)).filter(|tally| tally.total() > 0).map(|tally| prior.posterior(tally).upper);
        let [original, shuffled, isolated, native] = Mode::SCORED.map(upper);
        let score = Score::new(prior, outcomes.total(), trailing, UpperByMode { original, shuffled, isolated, native });
        Self { outcomes, score, failures: failures.most_common_first() }
    }

    /// Keeps these outcomes, with the score of `more`.
    pub fn scored_as(self, more: Self) -> Self {
        Self { score: more.score, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reproduce {
    /// A shell command, to be run from the project's folder.
    pub command: String,
    pub attempts: u32,
    pub failures: u32,
    /// For a brittle test: the command in which its state-setters make it pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passing_command: Option<String>,
    /// The file that `command` reads, if it is `flakesift replay`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay_file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcomes {
    pub original: Tally,
    pub shuffled: Tally,
    pub isolated: Tally,
    #[serde(default)]
    pub native: Tally,
}

impl Outcomes {
    pub fn of(&self, mode: Mode) -> Tally {
        match mode {
            Mode::Original => self.original,
            Mode::Shuffled => self.shuffled,
            Mode::Isolated => self.isolated,
            Mode::Native => self.native,
            Mode::Probe => Tally::default(),
        }
    }

    pub fn total(&self) -> Tally {
        self.original + self.shuffled + self.isolated + self.native
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub failure_rate: f64,
    pub variance: f64,
    pub lower: f64,
    pub upper: f64,
    pub confidence: f64,
    pub consecutive_failures: u32,
    pub upper_by_mode: UpperByMode,
}

impl Score {
    pub fn new(prior: Prior, tally: Tally, consecutive_failures: u32, upper_by_mode: UpperByMode) -> Self {
        let posterior = prior.posterior(tally);
        Self {
            failure_rate: posterior.mean,
            variance: posterior.variance,
            lower: posterior.lower,
            upper: posterior.upper,
            confidence: posterior.confidence(),
            consecutive_failures,
            upper_by_mode,
        }
    }
}

/// The rate that each mode's outcomes rule out by themselves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpperByMode {
    pub original: Option<f64>,
    pub shuffled: Option<f64>,
    pub isolated: Option<f64>,
    #[serde(default)]
    pub native: Option<f64>,
}

/// A comparison of two ways to run a test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Experiment {
    pub treatment: Arm,
    pub control: Arm,
    /// The Bayes factor of two failure rates against one.
    pub odds: f64,
    pub odds_needed: f64,
    pub shown: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arm {
    pub description: String,
    #[serde(flatten)]
    pub outcomes: Tally,
}

/// One run in which a flaky test failed, and one in which it passed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub failing: Sketch,
    pub passing: Sketch,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sketch {
    pub mode: Mode,
    pub tests: u32,
    /// The test, those just before it, and its culprits, in their order.
    pub landmarks: Vec<Landmark>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landmark {
    /// From 0.
    pub position: u32,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excuse {
    pub code: ExcuseCode,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExcuseCode {
    Quarantined,
    /// The history had the finding before the change that the job is about.
    Known,
    /// Neither the test nor a culprit is part of that change.
    Unrelated,
}

/// Why no more runs were made for a test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopped {
    pub code: StopCode,
    pub message: String,
}

impl Stopped {
    pub fn new(code: StopCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopCode {
    /// The interval is narrow enough.
    Settled,
    /// An experiment showed what changes the outcome.
    Confirmed,
    /// No experiment that was worth making showed an effect.
    Exhausted,
    AlwaysFails,
    AlwaysSkipped,
    /// The test could not be found or reached.
    Unaddressable,
    /// Too few of its runs gave a pass or a failure.
    TooFewOutcomes,
    /// It failed only after the sandbox had stopped a write.
    WriteStopped,
    /// It was flaky before the change that the job is about, and has passed.
    KnownFlake,
    /// It has passed this part's share of the runs.
    Part,
    MaxRuns,
    Budget,
    Interrupted,
    Error,
    /// The job is still running.
    Pending,
    /// The verdict is what the given matrix shows.
    Observed,
    /// A coordinator of a later release gave a code that this one does not know.
    Other,
}
