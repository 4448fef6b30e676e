//! What differs between the plans of ranks that play the same part: their peers, and the sides of their operands.
//!
//! Without those, a million simulated ranks have only a few plans among them.

use smallvec::SmallVec;

use crate::{
    op::Side,
    plan::{Effect, Step},
    prelude::*,
};

#[derive(Debug, Default)]
pub(super) struct Particulars {
    /// In the order of their first steps. The shared steps name them by their places here.
    peers: SmallVec<[u32; 22]>,
    /// A bit for each step that reduces with its operand on the left. The shared steps all say right.
    left: u128,
}

impl Particulars {
    pub const MOST_STEPS: usize = u128::BITS as usize;

    pub fn take(&mut self, index: u32, step: &mut Step) {
        let (peer, side) = parts(step);
        if let Some(peer) = peer {
            let place = self.index_of(*peer as Rank).unwrap_or(self.peers.len());
            self.peers.extend((place == self.peers.len()).then_some(*peer));
            *peer = place as u32;
        }
        let is_left = side.is_some_and(|side| core::mem::replace(side, Side::Right) == Side::Left);
        self.left |= u128::from(is_left) << index;
    }

    /// Undoes [`Self::take`].
    #[inline]
    pub fn restore(&self, index: u32, mut step: Step) -> Step {
        let (peer, side) = parts(&mut step);
        peer.into_iter().for_each(|peer| *peer = self.peers[*peer as usize]);
        side.into_iter()
            .filter(|_| self.left >> index & 1 == 1)
            .for_each(|side| *side = Side::Left);
        step
    }

    #[inline]
    pub fn index_of(&self, peer: Rank) -> Option<usize> {
        self.peers.iter().position(|&own| own as Rank == peer)
    }

    pub fn peer(&self, index: usize) -> Rank {
        self.peers[index] as Rank
    }
}

#[inline(always)]
fn parts(step: &mut Step) -> (Option<&mut u32>, Option<&mut Side>) {
    let (peer, effect) = match step {
        Step::Send { peer, .. } => (Some(peer), None),
        Step::Recv { peer, effect, .. } => (Some(peer), Some(effect)),
        Step::Local { effect, .. } => (None, Some(effect)),
    };
    match effect {
        Some(Effect::Fold(side) | Effect::FoldWithInput(side)) => (peer, Some(side)),
        _ => (peer, None),
    }
}
