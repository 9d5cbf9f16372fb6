//! Everything random, as a function of the job's seed.
//!
//! Stored runs name their order by how it was drawn, so these sequences must never change. That is why the shuffle
//! is our own: `rand` promises no stability for its.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Keeps the streams of different uses apart.
#[derive(Clone, Copy)]
pub enum Stream {
    Order = 1,
    BaselineSeeds = 2,
    RoundSeeds = 3,
    IsolatedSeeds = 4,
    ProbeSeeds = 5,
    ForkSeeds = 6,
    Seating = 7,
    Pairs = 8,
    Fisher = 9,
    Sample = 10,
    ProvokedSeeds = 11,
    FocusSeeds = 12,
    Overlaps = 13,
}

pub struct Generator(ChaCha8Rng);

impl Generator {
    pub fn new(job_seed: u64, stream: Stream, subject: u64, serial: u64) -> Self {
        let mut key = [0; 32];
        for (bytes, word) in key.chunks_exact_mut(8).zip([job_seed, stream as u64, subject, serial]) {
            bytes.copy_from_slice(&word.to_le_bytes());
        }
        Self(ChaCha8Rng::from_seed(key))
    }

    /// Fisher-Yates.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }

    /// The bias of the multiply-and-shift is below 2^-32.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.0.next_u64()) * bound as u128) >> 64) as usize
    }

    pub fn seeds(mut self) -> Seeds {
        // Python takes a hash seed of 0 to mean "no randomisation".
        Seeds { hash: self.0.next_u32().max(1), generator: self.0.next_u32() }
    }
}

/// What a test process is seeded with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Seeds {
    /// Decides the order of hash-based collections.
    pub hash: u32,
    /// Seeds the language's global random generators, once, before any of the project's code.
    pub generator: u32,
}
