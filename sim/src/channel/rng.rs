//! All that is random in a simulation.

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng as _, SeedableRng},
};

use crate::topology::{Chance, Time};

/// Draws are scaled by hand, as only the generator's raw stream is the same in all its versions.
pub(crate) struct Rng(ChaCha8Rng);

/// Each use of a seed has a stream of its own, so that dropping one fault leaves the others' luck alone.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Delays,
    Damage,
    Clogs,
    Ranks,
    Trials,
    Streams,
    Pauses,
    Comebacks,
}

impl Rng {
    pub fn new(seed: u64, purpose: Purpose) -> Self {
        let mut generator = ChaCha8Rng::seed_from_u64(seed);
        generator.set_stream(purpose as u64);
        Self(generator)
    }

    /// From 0 to just under `most`.
    pub fn up_to(&mut self, most: Time) -> Time {
        (most * Time::from(self.0.next_u32())) >> 32
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.up_to(count as Time) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn strikes(&mut self, chance: Chance) -> bool {
        chance.per_million > 0 && self.below(1_000_000) < chance.per_million as usize
    }
}
