//! Finds the few items of a list that an effect needs: tests in a context, changes to the state, or cleaners.
//!
//! A subset is only ever adopted after it has shown the effect. So an item that undoes the effect, and makes a larger
//! set pass where a smaller one fails, cannot lead the search astray.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    hash::Hash,
};

/// Questions that one search may ask. Only an effect that needs dozens of tests takes more.
const MAX_QUESTIONS: u32 = 200;

/// Says whether some of the items, in their order, have the effect that is being searched for.
pub(crate) trait Oracle<T> {
    async fn shows(&self, items: &[T]) -> bool;
}

/// Gives a part of `items` that has the effect, and from which none can be left out. All of them must have it.
pub(crate) async fn minimise<T: Clone + Eq + Hash>(
    items: &[T],
    weights: Vec<f64>,
    oracle: &impl Oracle<T>,
) -> Option<Vec<T>> {
    let all = ranked(&weights);
    let needed = Search::new(items, weights, oracle).needed(all.clone(), all).await.ok()?;
    Some(without_spares(needed, oracle).await)
}

/// Gives the item that has the effect, if one has it by itself. The caller must still confirm that.
pub(crate) async fn bisect<T: Clone + Eq + Hash>(items: &[T], oracle: &impl Oracle<T>) -> Option<T> {
    let search = Search::new(items, vec![1.0; items.len()], oracle);
    Some(items[search.bisect((0..items.len()).collect(), &mut Vec::new()).await?].clone())
}

/// Leaves out each item that the effect does not need.
pub(crate) async fn without_spares<T: Clone>(mut items: Vec<T>, oracle: &impl Oracle<T>) -> Vec<T> {
    let mut at = 0;
    while items.len() > 1 && at < items.len() {
        let fewer = [&items[..at], &items[at + 1..]].concat();
        if oracle.shows(&fewer).await {
            (items, at) = (fewer, 0);
        } else {
            at += 1;
        }
    }
    items
}

/// It works on positions in `items`, which callers give likeliest first. A search that runs out of questions, or gets
/// answers that contradict each other, gives the shortest set that showed the effect as its error.
pub(crate) struct Search<'a, T, O> {
    items: &'a [T],
    weights: Vec<f64>,
    oracle: &'a O,
    /// Part of every question.
    fixed: RefCell<Vec<usize>>,
    answers: RefCell<HashMap<Vec<T>, bool>>,
    questions: Cell<u32>,
}

impl<'a, T: Clone + Eq + Hash, O: Oracle<T>> Search<'a, T, O> {
    /// `weights` say how likely each item is to be needed.
    pub fn new(items: &'a [T], weights: Vec<f64>, oracle: &'a O) -> Self {
        let (fixed, answers, questions) = Default::default();
        Self { items, weights, oracle, fixed, answers, questions }
    }

    fn pick(&self, positions: &[usize]) -> Vec<T> {
        let mut positions = [positions, &self.fixed.borrow()].concat();
        positions.sort_unstable();
        positions.into_iter().map(|at| self.items[at].clone()).collect()
    }

    pub async fn shows(&self, positions: &[usize]) -> bool {
        let items = self.pick(positions);
        if let Some(&known) = self.answers.borrow().get(&items) {
            return known;
        }
        self.questions.set(self.questions.get() + 1);
        let answer = self.oracle.shows(&items).await;
        self.answers.borrow_mut().insert(items, answer);
        answer
    }

    /// Where to split `pool` so that each part is as likely to hold the culprit. Neither part is empty.
    fn middle(&self, pool: &[usize]) -> usize {
        holding(pool, &self.weights, 0.5).clamp(1, pool.len() - 1)
    }

    /// The items of `known` that the effect needs, with the fixed ones. It is likeliest to be one of `pool`.
    pub async fn needed(&self, pool: Vec<usize>, known: Vec<usize>) -> Result<Vec<T>, Vec<T>> {
        self.needed_positions(pool, known).await.map(|found| self.pick(&found)).map_err(|shortest| self.pick(&shortest))
    }

    async fn needed_positions(&self, pool: Vec<usize>, mut known: Vec<usize>) -> Result<Vec<usize>, Vec<usize>> {
        match self.bisect(pool, &mut known).await {
            Some(at) if known == [at] || self.shows(&[at]).await => Ok(vec![at]),
            _ => self.needed_together(known).await,
        }
    }

    /// Finds what is needed of `first` while all of `second` stays, and then what is needed of that.
    pub async fn in_two_parts(&self, first: Vec<usize>, second: Vec<usize>) -> Result<Vec<T>, Vec<T>> {
        self.fixed.replace(second.clone());
        let first = self.needed_positions(first.clone(), first).await.map_err(|shortest| self.pick(&shortest))?;
        self.fixed.replace(first);
        if self.shows(&[]).await { Ok(self.pick(&[])) } else { self.needed(second.clone(), second).await }
    }

    /// Bisects on the guess that one item is enough, which never tries an item twice in vain. Keeps `known` the
    /// shortest set that showed the effect.
    async fn bisect(&self, mut pool: Vec<usize>, known: &mut Vec<usize>) -> Option<usize> {
        while pool.len() > 1 {
            let rest = pool.split_off(self.middle(&pool));
            if self.shows(&pool).await {
                known.clone_from(&pool);
            } else {
                pool = rest;
            }
        }
        pool.pop()
    }

    /// Finds the needed items one at a time: each is the last of the shortest run of candidates that still has the
    /// effect together with those found so far.
    async fn needed_together(&self, mut candidates: Vec<usize>) -> Result<Vec<usize>, Vec<usize>> {
        let mut needed = Vec::new();
        while !candidates.is_empty() && (needed.is_empty() || !self.shows(&needed).await) {
            let all = [&needed[..], &candidates].concat();
            // Asked afresh: an effect that comes only sometimes would make every item look needed.
            if self.questions.get() >= MAX_QUESTIONS || !self.oracle.shows(&self.pick(&all)).await {
                return Err(all);
            }
            let (mut too_few, mut enough) = (0, candidates.len());
            while enough - too_few > 1 {
                let middle = too_few + self.middle(&candidates[too_few..enough]);
                if self.shows(&[&needed, &candidates[..middle]].concat()).await {
                    enough = middle;
                } else {
                    too_few = middle;
                }
            }
            candidates.truncate(enough);
            needed.extend(candidates.pop());
        }
        Ok(needed)
    }
}

/// Positions in `weights`, likeliest first.
pub(crate) fn ranked(weights: &[f64]) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..weights.len()).collect();
    positions.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    positions
}

/// How many of the `ranked` positions it takes to hold `share` of their weight.
pub(crate) fn holding(ranked: &[usize], weights: &[f64], share: f64) -> usize {
    let total: f64 = ranked.iter().map(|&at| weights[at]).sum();
    if total <= 0.0 {
        return (ranked.len() as f64 * share).ceil() as usize;
    }
    let mut held = 0.0;
    let enough = ranked.iter().position(|&at| {
        held += weights[at];
        held >= total * share
    });
    enough.map_or(ranked.len(), |last| last + 1)
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    /// The effect needs all these items, and 0 undoes it unless 9 is there.
    struct Needs(&'static [u32]);

    impl Oracle<u32> for Needs {
        async fn shows(&self, items: &[u32]) -> bool {
            self.0.iter().all(|needed| items.contains(needed)) && (!items.contains(&0) || items.contains(&9))
        }
    }

    #[test]
    fn what_is_left_has_the_effect_and_nothing_to_spare() {
        let items: Vec<u32> = (0..40).collect();
        for needed in [&[39][..], &[9], &[3, 30], &[1, 2, 38]] {
            assert_eq!(block_on(minimise(&items, vec![1.0; 40], &Needs(needed))).as_deref(), Some(needed));
        }
    }
}
