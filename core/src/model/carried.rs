//! What earlier jobs have shown that still holds, so that a job makes only the runs that are missing.

use crate::{
    outcome::{Mode, PerMode},
    report::Sensitivity,
    suite::{Hosting, ModuleIx, TestIx},
};

/// A job that needs fewer passes has too little to save, and neither carries evidence nor leaves any.
pub const FEWEST_PASSES_TO_CARRY: u32 = 12;
/// The baseline's two rounds, and an order with its reverse. Those put every pair of tests both ways round.
pub const FEWEST_MEETINGS: u32 = 4;
/// For tests that share a process, where a cleaner can hide a polluter. Each new test may be one more cleaner.
const MEETINGS_IN_A_PROCESS: (u32, u32) = (10, 2);

/// The coordinator works it out from the history, before the job's first run. It never changes after that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Carried {
    /// One for each test of the suite, or none at all.
    pub tests: Vec<CarriedTest>,
    pub coverage: Coverage,
    /// The modules whose inputs are not known, and are worth learning for later jobs.
    pub untraced: Vec<ModuleIx>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CarriedTest {
    /// In the jobs since its last failure, in which it had the inputs that it has now.
    pub passes: PerMode<u32>,
    /// Since its last failure, whatever its inputs were, and in imported runs too.
    pub recent_passes: u32,
    /// Those jobs only skipped it.
    pub is_skipped: bool,
    /// It has yet to meet the other tests as they are now.
    pub is_new: bool,
    /// With the inputs that it has now, and not explained by an order.
    pub failures: u32,
    /// A job with those inputs has found it flaky by itself.
    pub is_nod: bool,
    /// If a job with those inputs has called it NOD: its passes in the jobs that have those failures.
    pub passes_among_failures: u32,
    /// What a job with those inputs has shown to make it fail.
    pub conditions: Vec<Sensitivity>,
}

/// What jobs have shown of the suite as a whole. Each leaves this for the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The rounds that every test is yet to share with the new ones.
    pub meetings: u32,
    /// The runs of the project's own command since anything at all has changed.
    pub native_runs: u32,
    pub native_differs: bool,
    /// Only that command has shown some failure, so it needs all its runs again.
    pub has_native_findings: bool,
    /// Of a part of a job: the rounds that it has made of those that each other part lacks.
    pub shared_meetings: u32,
}

impl Coverage {
    /// Adds what another part of the same job has shown.
    #[must_use]
    pub fn with_part(self, other: Self) -> Self {
        Self {
            meetings: self.meetings.saturating_sub(other.shared_meetings),
            native_differs: self.native_differs || other.native_differs,
            has_native_findings: self.has_native_findings || other.has_native_findings,
            ..self
        }
    }
}

impl CarriedTest {
    pub fn has_passes(&self) -> bool {
        Mode::SCORED.iter().any(|&mode| self.passes[mode] > 0)
    }
}

impl Carried {
    pub fn of(&self, test: TestIx) -> Option<&CarriedTest> {
        self.tests.get(test.index())
    }
}

/// How many rounds each test must share with `new_tests`, to be about as sure of their pairs as a whole job is.
pub fn meetings_with(new_tests: usize, hosting: Hosting) -> u32 {
    let (least, for_each) = MEETINGS_IN_A_PROCESS;
    match (new_tests, hosting) {
        (0, _) => 0,
        (_, Hosting::Apart) => FEWEST_MEETINGS,
        _ => least.saturating_add(for_each.saturating_mul(new_tests as u32)),
    }
}
