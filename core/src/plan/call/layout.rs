use serde::{Deserialize, Serialize};

use xxhash_rust::xxh32::Xxh32;

use crate::prelude::*;

/// How many elements each block has.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Layout {
    /// This many in all, spread evenly; the first blocks take one more where it does not divide.
    Even(usize),
    /// A length for each block, the same on every rank.
    Uneven(Offsets),
    /// Lengths that only the two ranks of a message share: an alltoallv's, or a linear gatherv's or scatterv's.
    Pairwise { input: Offsets, output: Offsets },
}

impl Layout {
    /// The elements in all blocks; 0 if they are pairwise.
    #[inline]
    pub fn agreed_count(&self) -> usize {
        match self {
            Self::Even(count) => *count,
            Self::Uneven(offsets) => offsets.total(),
            Self::Pairwise { .. } => 0,
        }
    }

    pub(super) fn digest(&self) -> u32 {
        let Self::Uneven(Offsets(offsets)) = self else { return 0 };
        let mut hash = Xxh32::new(0);
        offsets.iter().for_each(|&offset| hash.update(&(offset as u64).to_le_bytes()));
        hash.digest()
    }
}

/// Where each of a row of packed blocks starts, and where the last one ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Offsets(Arc<[usize]>);

impl Offsets {
    /// Packs blocks of these lengths, whose sum must not overflow.
    pub fn of(lengths: impl IntoIterator<Item = usize>) -> Self {
        let ends = lengths.into_iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        Self(core::iter::once(0).chain(ends).collect())
    }

    #[inline]
    pub(super) fn start(&self, block: u32) -> usize {
        self.0[block as usize]
    }

    /// The elements of one block.
    pub fn block(&self, block: usize) -> Range<usize> {
        self.0[block]..self.0[block + 1]
    }

    pub(super) fn total(&self) -> usize {
        self.0[self.0.len() - 1]
    }

    pub(super) fn longest(&self) -> usize {
        self.0.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
    }
}
