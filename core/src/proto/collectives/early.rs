//! What peers have said about calls or slices that have not begun here.

use core::hash::{Hash, Hasher};

use crate::{plan::Signature, prelude::*, proto::StagingSlot, wire::MessageId};

/// A frame that came before its call or slice began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Early {
    pub id: MessageId,
    pub from: Rank,
    pub kind: EarlyKind,
}

/// What it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum EarlyKind {
    Probe { urgent: bool },
    Ask,
    Grant,
    Staged { slot: StagingSlot, bytes: usize },
}

/// Each peer's are sorted. They come and go nearly in that order, so that few ever have to move.
#[derive(Clone, Debug, Default)]
pub(crate) struct EarlyFrames {
    by_peer: BTreeMap<Rank, VecDeque<(Early, Signature)>>,
    count: usize,
}

impl EarlyFrames {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// False if it is there already.
    pub fn insert(&mut self, early: Early, signature: Signature) -> bool {
        let queue = self.by_peer.entry(early.from).or_default();
        let Err(index) = queue.binary_search_by_key(&early, |&(kept, _)| kept) else {
            return false;
        };
        queue.insert(index, (early, signature));
        self.count += 1;
        true
    }

    pub fn has_call(&self, call: u64) -> bool {
        self.by_peer.values().flatten().any(|(early, _)| early.id.call == call)
    }

    /// Takes one about any of these calls and slices, of the highest rank up to `from` that has one.
    pub fn take(&mut self, slices: &Range<(u64, u32)>, from: Rank) -> Option<(Early, Signature)> {
        let slice_of = |(early, _): &(Early, Signature)| (early.id.call, early.id.slice);
        let mut queues = self.by_peer.range_mut(..=from).rev().take_while(|_| self.count > 0);
        let taken = queues.find_map(|(_, queue)| {
            let last = queue.partition_point(|kept| slice_of(kept) < slices.end).checked_sub(1)?;
            slices.contains(&slice_of(&queue[last])).then(|| queue.remove(last))?
        });
        taken.inspect(|_| self.count -= 1)
    }
}

// A queue that has run empty keeps its allocation, and changes no behaviour.
impl Hash for EarlyFrames {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.count.hash(state);
        self.by_peer.values().flatten().for_each(|kept| kept.hash(state));
    }
}
