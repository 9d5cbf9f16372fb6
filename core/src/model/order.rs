//! Orders of tests. A drawn order is a function of the suite, the job's seed and a few numbers, so it costs next to
//! nothing to send or keep.

use rustc_hash::FxHashMap;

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
    /// As [`Self::Flat`] and [`Self::Grouped`], but successive numbers put new neighbours side by side: with their
    /// reverses, they are the rows of a Tuscan square, in which every part directly follows every other.
    FlatPairs,
    GroupedPairs,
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
        let mut movable = if suite.pins().is_empty() { suite.indices().collect() } else { leaders(Anchor::Anywhere) };
        let mut generator = Generator::new(job_seed, Stream::Order, self.pattern as u64, self.number.into());
        let mut at_random = |_: &[TestIx], parts| {
            let mut order: Vec<usize> = (0..parts).collect();
            generator.shuffle(&mut order);
            order
        };
        let mut seeking_pairs = |tests: &[TestIx], parts| square_row(job_seed, tests, parts, self.number as usize);
        match self.pattern {
            Pattern::Original => {}
            Pattern::Flat => arrange(suite, &mut movable, None, &mut at_random),
            Pattern::Grouped => arrange(suite, &mut movable, Some(0), &mut at_random),
            Pattern::FlatPairs => arrange(suite, &mut movable, None, &mut seeking_pairs),
            Pattern::GroupedPairs => arrange(suite, &mut movable, Some(0), &mut seeking_pairs),
        }
        if self.reversed {
            movable.reverse();
        }
        if suite.pins().is_empty() {
            return movable;
        }
        let all = [leaders(Anchor::First), movable, leaders(Anchor::Last)];
        all.iter().flatten().flat_map(|leader| suite.unit_of(leader)).copied().collect()
    }
}

/// Takes some tests and the number of parts that they form, and gives an order of those parts.
type Permute<'a> = &'a mut dyn FnMut(&[TestIx], usize) -> Vec<usize>;

/// Splits `tests` into their groups at `depth`, or into single tests without one, and permutes each level.
fn arrange(suite: &Suite, tests: &mut [TestIx], depth: Option<usize>, permute: Permute) {
    let is_grouped = |depth| depth == 0 || tests.iter().any(|test| suite.tests()[test.index()].groups.len() >= depth);
    if !depth.is_some_and(is_grouped) {
        let placed: Vec<TestIx> = permute(tests, tests.len()).into_iter().map(|at| tests[at]).collect();
        return tests.copy_from_slice(&placed);
    }
    let (mut parts, mut part_of_group) = (0, FxHashMap::default());
    let with_part = |&test: &TestIx| {
        let entry = &suite.tests()[test.index()];
        let group = depth
            .and_then(|depth| if depth == 0 { Some(entry.module.0) } else { entry.groups.get(depth - 1).copied() });
        let part = group.map_or(parts, |group| *part_of_group.entry(group).or_insert(parts));
        parts = parts.max(part + 1);
        (part, test)
    };
    let mut members: Vec<(usize, TestIx)> = tests.iter().map(with_part).collect();
    members.sort_by_key(|&(part, _)| part);
    let members: Vec<_> = members.chunk_by(|a, b| a.0 == b.0).collect();
    let mut start = 0;
    for part in permute(tests, parts) {
        let placed = &mut tests[start..][..members[part].len()];
        placed.iter_mut().zip(members[part]).for_each(|(place, &(_, test))| *place = test);
        start += placed.len();
        if placed.len() > 1 {
            arrange(suite, placed, depth.map(|depth| depth + 1), permute);
        }
    }
}

/// Seats the parts round a table with a prime number of seats, and goes round it from an empty one in equal strides.
///
/// Over all strides, every part follows every other directly, and comes first and last. Half of the strides are the
/// others reversed, so those are left to [`Draw::reversed`]. When the rest are used up, the parts are seated anew.
fn square_row(job_seed: u64, tests: &[TestIx], parts: usize, number: usize) -> Vec<usize> {
    let is_prime = |seats: &usize| (2..=seats.isqrt()).all(|divisor| !seats.is_multiple_of(divisor));
    let seats = (parts.max(2) + 1..).find(is_prime).unwrap_or_default();
    let (seating, row) = (number / (seats / 2), number % (seats / 2));
    let table = u64::from(tests.first().map_or(0, |first| first.0)) << 32 | tests.len() as u64;
    let mut generator = Generator::new(job_seed, Stream::Seating, table, seating as u64);
    let (mut seated, mut strides): (Vec<usize>, Vec<usize>) = ((0..seats - 1).collect(), (1..=seats / 2).collect());
    generator.shuffle(&mut seated);
    generator.shuffle(&mut strides);
    (1..seats).map(|step| seated[step * strides[row] % seats - 1]).filter(|&part| part < parts).collect()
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
    pub fn slice(&self, start: usize, end: usize) -> Self {
        match self {
            Self::Drawn { draw, from, .. } => {
                Self::Drawn { draw: *draw, from: from + start as u32, to: from + end as u32 }
            }
            Self::Listed(tests) => Self::Listed(tests[start..end].to_vec()),
        }
    }
}
