//! Remembers the latest drawn orders, since each shard of a round would otherwise draw all of it again.

use std::{cell::RefCell, collections::VecDeque, rc::Rc};

use flakesift_core::{
    order::{Draw, Order},
    suite::{Suite, TestIx},
};

/// Positions kept in all, at four bytes each.
const MOST_POSITIONS: usize = 4 << 20;
const MOST_DRAWS: usize = 64;

#[derive(Default)]
pub(crate) struct Draws(RefCell<VecDeque<(Draw, Rc<[TestIx]>)>>);

impl Draws {
    pub fn whole(&self, draw: Draw, suite: &Suite, job_seed: u64) -> Rc<[TestIx]> {
        let mut kept = self.0.borrow_mut();
        if let Some((_, tests)) = kept.iter().find(|(known, _)| *known == draw) {
            return tests.clone();
        }
        let opposite = Draw { reversed: !draw.reversed, ..draw };
        let tests: Rc<[TestIx]> = match kept.iter().find(|(known, _)| *known == opposite) {
            Some((_, tests)) if suite.pins().is_empty() => tests.iter().rev().copied().collect(),
            _ => draw.tests(suite, job_seed).into(),
        };
        kept.truncate(MOST_DRAWS.min(MOST_POSITIONS / suite.len().max(1)));
        kept.push_front((draw, tests.clone()));
        tests
    }

    pub fn tests(&self, order: &Order, suite: &Suite, job_seed: u64) -> Vec<TestIx> {
        match order {
            Order::Drawn { draw, from, to } => {
                self.whole(*draw, suite, job_seed).get(*from as usize..*to as usize).unwrap_or_default().to_vec()
            }
            Order::Listed(tests) => tests.clone(),
        }
    }
}
