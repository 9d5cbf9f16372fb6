//! Finds the seed with which Rust's test harness shuffles tests into an order, or as near to it as is cheap.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;

use super::UNSTABLE;
use crate::driver::RequestedTest;

/// Any order of this many tests takes under a millisecond to find.
const ALWAYS_EXACT: usize = 6;
/// Enough for nearly any order of 8 tests, in about 30 ms.
const MOST_SWAPS: usize = 2_000_000;
/// Where the model of the harness is wrong, so that each seed takes a process.
const MOST_DRY_RUNS: usize = 100;

pub const SEED_FLAG: &str = "--shuffle-seed=";

pub fn flags(seed: u64) -> [String; 2] {
    [UNSTABLE.to_owned(), format!("{SEED_FLAG}{seed}")]
}

/// Nothing for the harness's own order. The same tests in the same order always give the same seed.
///
/// The last test stays last, unless the order `is_drawn`. `dry_run` gives the order that some flags really lead to.
pub fn seed_for(
    tests: &[RequestedTest],
    is_drawn: bool,
    dry_run: impl Fn(&[String]) -> Result<Vec<String>>,
) -> Result<Option<u64>> {
    let wanted: Vec<&str> = tests.iter().map(|test| test.id).collect();
    if wanted.is_sorted() {
        return Ok(None);
    }
    let first = hash(&wanted) % 1000;
    if is_drawn && wanted.len() > ALWAYS_EXACT {
        return Ok(Some(hash(&wanted)));
    }
    let model = Model::of(&wanted);
    let seed =
        best_seed(first, MOST_SWAPS / wanted.len(), wanted.len(), |seed| Ok(common_end(&model.order(seed), &wanted)))?;
    if is_drawn {
        return Ok(Some(seed));
    }
    // The standard library does not promise to keep its hash function.
    let real = dry_run(&flags(seed))?;
    if real == model.order(seed) || real.len() != wanted.len() {
        return Ok(Some(seed));
    }
    best_seed(first, MOST_DRY_RUNS, wanted.len(), |seed| Ok(common_end(&dry_run(&flags(seed))?, &wanted))).map(Some)
}

/// Goes on past `tries` until the last test is in its place, which takes about as many as there are tests.
fn best_seed(first: u64, tries: usize, tests: usize, fit: impl Fn(u64) -> Result<usize>) -> Result<u64> {
    let (mut best, mut best_fit) = (first, 0);
    for (tried, seed) in (first..).enumerate().take(tries + 20 * tests) {
        if best_fit == tests || (tried >= tries && best_fit > 0) {
            break;
        }
        let fit = fit(seed)?;
        if fit > best_fit {
            (best, best_fit) = (seed, fit);
        }
    }
    Ok(best)
}

fn common_end(order: &[impl AsRef<str>], wanted: &[&str]) -> usize {
    order.iter().rev().zip(wanted.iter().rev()).take_while(|(name, wanted)| name.as_ref() == **wanted).count()
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The harness's shuffle.
struct Model<'a> {
    sorted: Vec<&'a str>,
    of_names: u64,
}

impl<'a> Model<'a> {
    fn of(names: &[&'a str]) -> Self {
        let mut sorted = names.to_vec();
        sorted.sort_unstable();
        // By then each name is the third variant of an enum, and has a padding of the first kind.
        let padded: Vec<(isize, &str, isize)> = sorted.iter().map(|&name| (2, name, 0)).collect();
        Self { of_names: hash(&padded), sorted }
    }

    fn order(&self, seed: u64) -> Vec<&'a str> {
        let (mut order, mut state) = (self.sorted.clone(), seed);
        for at in 0..order.len() {
            state = hash(&(state, self.of_names));
            let other = at + (state % (order.len() - at) as u64) as usize;
            order.swap(at, other);
        }
        order
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, process::Command};

    use super::*;
    use crate::runners::cargo::{AS_JSON, UNLOCK, libtest::started};

    fn asked<'a>(names: &[&'a str]) -> Vec<RequestedTest<'a>> {
        names.iter().enumerate().map(|(position, id)| RequestedTest { position, id }).collect()
    }

    #[test]
    fn the_model_predicts_the_harness_that_runs_this_test() {
        let harness = |flags: &[String], names: &[&str]| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command
                .env(UNLOCK.0, UNLOCK.1)
                .args(["--bench", "--test-threads=1", AS_JSON, "--exact"])
                .args(flags)
                .args(names);
            String::from_utf8(command.output().unwrap().stdout).unwrap().lines().filter_map(started).collect::<Vec<_>>()
        };
        let all = harness(&[UNSTABLE.to_owned()], &[]);
        let wanted: Vec<&str> = all.iter().rev().take(5).map(String::as_str).collect();
        let dry_runs = Cell::new(0);
        let dry_run = |flags: &[String]| {
            dry_runs.set(dry_runs.get() + 1);
            Ok(harness(flags, &wanted))
        };
        let seed = seed_for(&asked(&wanted), false, dry_run).unwrap().unwrap();
        assert_eq!((harness(&flags(seed), &wanted), dry_runs.get()), (all.into_iter().rev().take(5).collect(), 1));
    }

    #[test]
    fn a_harness_that_shuffles_otherwise_is_searched_by_dry_runs() {
        let wanted = ["c", "a", "b"];
        let order = |flags: &[String]| {
            let mut order = wanted.map(String::from).to_vec();
            order.sort_by_key(|name| hash(&(name, flags)));
            order
        };
        let seed = seed_for(&asked(&wanted), false, |flags| Ok(order(flags))).unwrap().unwrap();
        assert_eq!(order(&flags(seed)), wanted);
    }
}
