//! A run: one ordered list of tests, executed serially, or the project's own command. What is asked for, and what
//! comes back.

use std::{collections::HashSet, time::Duration};

use crate::{
    browser::{Replacement, TestSnapshots},
    delay::{Activity, Delay},
    features::Features,
    order::Order,
    outcome::{Failure, Mode, Status},
    overlap::{Arrangement, Concurrency, Interval},
    provocation::Provocation,
    random::Seeds,
    report::{Change, Edit, Resource},
    suite::{ModuleIx, Suite, TestIx},
};

/// What a run is for. No two runs of a job have equal specs, so a spec identifies its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// The first runs of a job, which also check that the sandbox changes no outcome.
    Baseline {
        serial: u32,
    },
    Round {
        number: u32,
        is_shard: bool,
    },
    /// A round of just the tests that are predicted to be the riskiest.
    Focus {
        number: u32,
    },
    Alone {
        test: TestIx,
        serial: u32,
    },
    Experiment {
        test: TestIx,
        serial: u32,
    },
    /// A pass over the suite, for tests that fail under a condition.
    Screening {
        serial: u32,
    },
    /// A part of the check that a condition is why.
    Check {
        serial: u32,
    },
    /// A run of the project's own command.
    Native {
        number: u32,
    },
    /// A run of our own that is compared with those, or that looks for the test behind a failure of the suite.
    Imitation {
        serial: u32,
    },
    /// A run of the project's own command that lets further pairs of tests overlap.
    Overlap {
        number: u32,
    },
}

/// Which modules the process loads before it runs a test. Loading one can pollute too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Load {
    /// All of them, as the user's own command does.
    Suite,
    /// These, and then the modules of the run's tests.
    Modules(Vec<ModuleIx>),
}

impl Load {
    pub const OWN: Self = Self::Modules(Vec::new());

    /// The modules that a run of `tests` loads, in order.
    pub fn modules(&self, suite: &Suite, tests: &[TestIx]) -> Vec<ModuleIx> {
        match self {
            Self::Suite => (0..suite.modules().len() as u32).map(ModuleIx).collect(),
            Self::Modules(first) => {
                let mut seen = HashSet::new();
                let own = tests.iter().map(|&test| suite.module_of(test));
                first.iter().copied().chain(own).filter(|&module| seen.insert(module)).collect()
            }
        }
    }
}

/// How the process is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Launch {
    /// A new process, whose order the runner controls.
    Fresh,
    /// A fork of a process that has already loaded the modules, or a fresh one where that would not be faithful.
    ///
    /// Forks share their parent's hash seed and memory layout, so they are no independent samples. They guide
    /// searches, and give a healthy test its one isolated pass. Every failure that counts is from a fresh process.
    Forked,
    /// The runner's own plain command, as it will be printed for the user. The runner only watches.
    Plain { with_hash_seed: bool },
    /// The project's own command, which decides the order. The spec's order only says which tests are wanted.
    Native,
}

/// What may run at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parallelism {
    Any,
    /// Nothing else of the job.
    Solo,
    /// This many copies of the run at once, and nothing else. A test fails if it fails in any copy.
    Copies(u8),
}

impl Parallelism {
    pub fn processes(self) -> u32 {
        match self {
            Self::Any | Self::Solo => 1,
            Self::Copies(copies) => copies.into(),
        }
    }
}

/// The parts of the sandbox that can change an outcome, and so are only used once a baseline allows them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Isolation {
    /// An overlay rather than a plain copy.
    pub overlay: bool,
    pub private_network: bool,
}

/// What sets a run apart from how the suite is meant to run. Its outcomes never enter a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Variation {
    Provoked(Provocation),
    /// The clock is shifted in the same way, but to an ordinary day.
    Control(Provocation),
    /// It stands for [`Provocation::Delays`].
    Delayed(Delay),
    /// Reports what the first `tests` have changed, and undoes `restore` before the others.
    Inspected {
        tests: u32,
        restore: Vec<Change>,
        /// For a runner that sees either files or memory: it is to look at memory, and to start no new process.
        is_in_process: bool,
    },
    /// The tests are instrumented, for their features.
    Measured,
    /// Every file that it opens is noted.
    Traced,
    /// A browser test waits for its elements several times as long.
    LongerWaits,
    /// The source is edited first.
    Repaired(Vec<Replacement>),
    /// For [`Launch::Native`].
    Arranged(Arrangement),
}

impl Variation {
    pub fn provocation(&self) -> Option<Provocation> {
        match self {
            Self::Provoked(provocation) | Self::Control(provocation) => Some(*provocation),
            Self::Delayed(_) => Some(Provocation::Delays),
            _ => None,
        }
    }

    pub fn delay(&self) -> Option<&Delay> {
        if let Self::Delayed(delay) = self { Some(delay) } else { None }
    }

    pub fn arrangement(&self) -> Option<Arrangement> {
        if let Self::Arranged(arrangement) = self { Some(*arrangement) } else { None }
    }

    /// What a test's timeout is multiplied by.
    pub fn slowdown(&self) -> u32 {
        match self {
            Self::LongerWaits => 6,
            Self::Traced | Self::Arranged(Arrangement::Shuffled { is_wide: true } | Arrangement::Traced) => 4,
            _ => self.provocation().map_or(1, Provocation::slowdown),
        }
    }
}

/// All that decides a run. The planner makes it, and a worker executes it and answers with a [`RunResult`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunSpec {
    pub mode: Mode,
    pub purpose: Purpose,
    pub order: Order,
    pub load: Load,
    pub seeds: Seeds,
    pub launch: Launch,
    pub parallelism: Parallelism,
    pub isolation: Isolation,
    pub variation: Option<Variation>,
}

impl RunSpec {
    pub fn provocation(&self) -> Option<Provocation> {
        self.variation.as_ref()?.provocation()
    }

    pub fn arrangement(&self) -> Option<Arrangement> {
        self.variation.as_ref()?.arrangement()
    }

    /// Whether the result should give every test's duration. Later runs leave them out to stay small.
    pub fn wants_durations(&self) -> bool {
        matches!(self.purpose, Purpose::Baseline { .. })
    }

    /// Whether tests that pass should give their snapshots too.
    pub fn wants_snapshots(&self) -> bool {
        self.wants_durations() || matches!(self.variation, Some(Variation::LongerWaits | Variation::Repaired(_)))
    }
}

/// An outcome other than a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NonPass {
    /// In the order that ran.
    pub position: u32,
    pub status: Status,
    pub failure: Failure,
    /// The test framework itself broke down during this test, which earlier tests may be to blame for.
    pub in_framework: bool,
}

/// Something that went wrong in a run and is no test's outcome.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Incident {
    pub kind: IncidentKind,
    /// The module or fixture, if there is one.
    pub subject: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IncidentKind {
    /// A module could not be loaded.
    Collection,
    /// Something that several tests share failed while it was torn down.
    SharedTeardown,
    /// The process ended outside any test.
    EndedEarly,
    /// Something else failed outside any test, and the tests went on.
    OutsideTests,
    /// Only the exit status says that something failed.
    ExitStatus,
}

/// What only a run of the project's own command has to say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NativeResult {
    /// The command failed, or was stopped.
    pub is_red: bool,
    pub timed_out: bool,
    /// It ran tests at once, or did something else that our rounds do not.
    pub differs: bool,
    /// The positions of the tests that passed too, on the project's own retry.
    pub retried: Vec<u32>,
    /// The outcomes of tests that the listing lacks. A retried one comes twice.
    pub unlisted: Vec<(String, Status, Failure)>,
    /// The executions of tests that had already passed in this run.
    pub repeats: u64,
    pub concurrency: Concurrency,
    /// By position, for the tests that were timed. It is empty unless some overlapped.
    pub intervals: Vec<Option<Interval>>,
    /// For [`Arrangement::Traced`], the likeliest to matter first.
    pub shared: Vec<Resource>,
    /// For the same: how this framework keeps two tests from running at once.
    pub advice: String,
}

/// What a run did. Passes are implied: every position below `reached` without a [`NonPass`] passed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunResult {
    /// The same tests in the order that they ran, if that is not the one that was asked for.
    pub reordered: Option<Vec<TestIx>>,
    pub reached: u32,
    /// By rising position. A test that the runner could not find is [`Status::NotRun`].
    pub non_passes: Vec<NonPass>,
    pub incidents: Vec<Incident>,
    /// Microseconds for each position, if the spec wants them.
    pub durations: Vec<u32>,
    /// From the start of the process to the first test.
    pub startup: Duration,
    pub wall: Duration,
    /// The longest time that a test took to finish.
    pub slowest: Duration,
    /// The most other runs that were on the machine at any moment of this one.
    pub beside: u32,
    /// For [`Launch::Forked`]: whether it really was.
    pub forked: bool,
    /// For [`Launch::Plain`] and [`Launch::Native`]: the shell command.
    pub command: Option<String>,
    pub native: Option<NativeResult>,
    /// For [`Variation::Inspected`], the likeliest to matter first.
    pub changes: Vec<Change>,
    /// For [`Variation::Measured`]: by position, as far as the runner gave any.
    pub features: Vec<Features>,
    /// For [`Variation::Delayed`]: by rising position, for the tests that had any.
    pub activities: Vec<(u32, Activity)>,
    pub snapshots: Vec<TestSnapshots>,
    /// For [`Variation::Repaired`]. Empty unless every replacement could be made.
    pub edits: Vec<Edit>,
    /// The framework's own files on failures. They are kept apart from the matrix.
    pub traces: Vec<(TestIx, Vec<u8>)>,
    pub stopped_writes: Vec<StoppedWrite>,
    /// For [`Variation::Traced`]: the names and digests of its inputs. They are kept apart from the matrix too.
    pub reads: Option<Vec<(String, u64)>>,
}

/// A write that the sandbox could neither make private nor allow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoppedWrite {
    /// Of the test that was running, or came next.
    pub position: u32,
    pub path: String,
}

impl StoppedWrite {
    /// Empty at the top of the file system.
    pub fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn advice(&self) -> String {
        let place = if self.folder().is_empty() { &self.path } else { self.folder() };
        format!("The sandbox stopped a write to {}. To let runs change it, give --share {place}", self.path)
    }
}

/// A row of the matrix.
#[derive(Clone, Debug, PartialEq)]
pub struct RunRecord {
    pub spec: RunSpec,
    pub result: RunResult,
    pub worker: String,
    /// The worker's platform and toolchain.
    pub fingerprint: String,
    /// The job's wall time when the run ended.
    pub finished_at: Duration,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("a run does not fit the suite: {0}")]
pub struct InvalidRun(&'static str);

impl RunSpec {
    /// Checks a spec that came from outside the planner.
    pub fn check(&self, suite: &Suite) -> Result<(), InvalidRun> {
        match &self.order {
            Order::Drawn { from, to, .. } if from > to || *to as usize > suite.len() => {
                return Err(InvalidRun("its positions are out of range"));
            }
            Order::Drawn { .. } => {}
            Order::Listed(tests) => check_tests(tests, suite)?,
        }
        if let Purpose::Alone { test, .. } | Purpose::Experiment { test, .. } = self.purpose {
            check_tests(&[test], suite)?;
        }
        if matches!(self.variation, Some(Variation::Inspected { tests, .. }) if tests as usize >= self.order.len()) {
            return Err(InvalidRun("it has no test after its inspection"));
        }
        match &self.load {
            Load::Modules(modules) if modules.iter().any(|module| module.0 as usize >= suite.modules().len()) => {
                Err(InvalidRun("it names an unknown module"))
            }
            _ => Ok(()),
        }
    }
}

impl RunRecord {
    pub fn check(&self, suite: &Suite, job_seed: u64) -> Result<(), InvalidRun> {
        self.spec.check(suite)?;
        let RunResult { reordered, reached, non_passes, .. } = &self.result;
        if let Some(tests) = reordered {
            let (mut ran, mut asked) = (tests.clone(), self.spec.order.tests(suite, job_seed));
            ran.sort_unstable();
            asked.sort_unstable();
            if ran != asked {
                return Err(InvalidRun("it ran other tests than were asked for"));
            }
        }
        let timed = self.result.native.as_ref().map_or(0, |native| native.intervals.len());
        if timed.max(*reached as usize) > self.spec.order.len() {
            return Err(InvalidRun("it has more outcomes than tests"));
        }
        if !non_passes.is_sorted_by(|a, b| a.position < b.position)
            || non_passes.last().is_some_and(|last| last.position >= *reached)
        {
            return Err(InvalidRun("its outcomes are out of order"));
        }
        Ok(())
    }
}

fn check_tests(tests: &[TestIx], suite: &Suite) -> Result<(), InvalidRun> {
    let mut seen = HashSet::new();
    if tests.iter().all(|test| test.index() < suite.len() && seen.insert(test)) {
        Ok(())
    } else {
        Err(InvalidRun("it names a test that is unknown or repeated"))
    }
}
