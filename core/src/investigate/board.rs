//! What investigations share, so that the victims of one polluter do the work once.

use std::{collections::HashMap, rc::Rc};

use futures::future::{LocalBoxFuture, Shared};

use super::{context::Step, together::Member};
use crate::{evidence::BASE_ODDS, outcome::Side, plan::finished::Run, suite::TestIx};

/// A minimal context that some test's search ended with.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Culprit {
    pub steps: Vec<Step>,
    pub effect: Side,
}

#[derive(Default)]
pub(crate) struct Board {
    pub(super) culprits: Vec<Culprit>,
    /// The tests whose culprit is being searched for.
    pub(super) searching: Vec<TestIx>,
    pub(super) searches_ended: u32,
    /// Replays of failing runs, by the run's number and the attempt.
    pub(super) replays: HashMap<(u64, u32), Shared<LocalBoxFuture<'static, Rc<Run>>>>,
    /// Tests that wait for a culprit's next joint comparison. A key stays while its comparisons go on.
    pub(super) gatherings: HashMap<Culprit, Vec<Member>>,
    /// Tests that are a few runs away from joining a gathering.
    pub(super) on_the_way: u32,
    /// Contexts after which the framework breaks down in any test.
    pub(super) breakers: Vec<Vec<Step>>,
    pub(super) examining_breakdown: bool,
    pub(super) breakdowns_examined: u32,
    pub(super) crowded_tests: u32,
    /// OD tests whose culprit has yet to be examined for what it leaves behind.
    pub(super) unexamined: Vec<TestIx>,
    pub is_hunting: bool,
    pub(super) provoked_serial: u32,
    /// Comparisons that are open, or ended without showing an effect.
    doubtful_comparisons: u32,
}

impl Board {
    /// Registers comparisons, and gives the odds that they must reach.
    ///
    /// Each comparison of a test without an order effect is one more chance of a false one. Those that showed an
    /// effect are almost never such chances, so they stop counting.
    pub(super) fn begin_comparisons(&mut self, count: u32) -> f64 {
        self.doubtful_comparisons += count;
        BASE_ODDS * f64::from(self.doubtful_comparisons)
    }

    pub(super) fn comparison_shown(&mut self) {
        self.doubtful_comparisons = self.doubtful_comparisons.saturating_sub(1);
    }
}
