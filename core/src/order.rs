//! Orders of tests. A drawn order is a function of the suite, the job's seed and a few numbers, so it costs next to
//! nothing to send or keep.

use std::collections::HashMap;

use crate::{
    random::{Generator, Stream},
    suite::{Anchor, Suite, TestIx},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    Original,
    /// Every order is as likely as any other.
    Flat,
    /// Modules are shuffled, then the groups in each, then the tests in each of those.
    Grouped,
}

/// One order of the whole suite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Draw {
    pub pattern: Pattern,
    /// Which of the pattern's orders.
    pub number: u32,
    pub reversed: bool,
}

impl Draw {
    pub const ORIGINAL: Self = Self { pattern: Pattern::Original, number: 0, reversed: false };
    pub const REVERSED: Self = Self { reversed: true, ..Self::ORIGINAL };

    pub fn tests(self, suite: &Suite, job_seed: u64) -> Vec<TestIx> {
        if self == Self::ORIGINAL {
            return suite.indices().collect();
        }
        // A pin moves as one, so its first test stands for it.
        let leaders = |anchor| -> Vec<TestIx> {
            suite.indices().filter(|test| suite.anchor_of(*test) == anchor && suite.unit_of(test)[0] == *test).collect()
        };
        let mut movable = leaders(Anchor::Anywhere);
        let mut generator = Generator::new(job_seed, Stream::Order, self.pattern as u64, self.number.into());
        match self.pattern {
            Pattern::Original => {}
            Pattern::Flat => generator.shuffle(&mut movable),
            Pattern::Grouped => movable = shuffle_groups(suite, movable, 0, &mut generator),
        }
        if self.reversed {
            movable.reverse();
        }
        let all = [leaders(Anchor::First), movable, leaders(Anchor::Last)];
        all.iter().flatten().flat_map(|leader| suite.unit_of(leader)).copied().collect()
    }
}

fn shuffle_groups(suite: &Suite, tests: Vec<TestIx>, depth: usize, generator: &mut Generator) -> Vec<TestIx> {
    let mut parts: Vec<Vec<TestIx>> = Vec::new();
    let mut part_of_group = HashMap::new();
    for test in tests {
        let entry = &suite.tests()[test.index()];
        let group = if depth == 0 { Some(entry.module.0) } else { entry.groups.get(depth - 1).copied() };
        let part = group.map_or(parts.len(), |group| *part_of_group.entry(group).or_insert(parts.len()));
        if part == parts.len() {
            parts.push(Vec::new());
        }
        parts[part].push(test);
    }
    generator.shuffle(&mut parts);
    parts
        .into_iter()
        .flat_map(|part| if part.len() == 1 { part } else { shuffle_groups(suite, part, depth + 1, generator) })
        .collect()
}

/// The tests of one run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The positions `from..to` of a draw.
    Drawn {
        draw: Draw,
        from: u32,
        to: u32,
    },
    Listed(Vec<TestIx>),
}

impl Order {
    pub fn whole(draw: Draw, suite: &Suite) -> Self {
        Self::Drawn { draw, from: 0, to: suite.len() as u32 }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Drawn { from, to, .. } => to.saturating_sub(*from) as usize,
            Self::Listed(tests) => tests.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn tests(&self, suite: &Suite, job_seed: u64) -> Vec<TestIx> {
        match self {
            Self::Drawn { draw, from, .. } => {
                draw.tests(suite, job_seed).into_iter().skip(*from as usize).take(self.len()).collect()
            }
            Self::Listed(tests) => tests.clone(),
        }
    }

    /// The positions `start..end` of this order.
    pub(crate) fn slice(&self, start: usize, end: usize) -> Self {
        match self {
            Self::Drawn { draw, from, .. } => {
                Self::Drawn { draw: *draw, from: from + start as u32, to: from + end as u32 }
            }
            Self::Listed(tests) => Self::Listed(tests[start..end].to_vec()),
        }
    }
}
