use alloc::{vec, vec::Vec};
use core::ops::Range;

use super::{Role, Space, Step};
use crate::Rank;

/// Which way a message goes, seen from this rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// This rank sends it.
    Out,
    /// This rank receives it.
    In,
}

/// One rank's steps in a collective, and the order that they must keep.
#[derive(Clone, Debug)]
pub struct Plan {
    role: Role,
    blocks: u32,
    steps: Vec<Step>,
    /// How many steps each one waits for.
    blockers: Vec<u32>,
    /// The steps that wait for each one.
    followers: Lists,
    /// Sorted.
    peers: Vec<Rank>,
    /// The steps that send to each peer, then those that receive from it, in order.
    messages: Lists,
    /// For each space, the block numbers that need a place in scratch.
    scratch: [Range<u32>; Space::COUNT],
}

impl Plan {
    /// Assembles a plan. Each `(earlier, later)` in `order` makes one step wait for another.
    /// Messages are numbered here, for each peer and direction in the order of `steps`.
    pub fn new(role: Role, blocks: u32, mut steps: Vec<Step>, order: &[(u32, u32)]) -> Self {
        steps.shrink_to_fit();
        let mut blockers = vec![0; steps.len()];
        for &(_, later) in order {
            blockers[later as usize] += 1;
        }
        let followers = Lists::new(steps.len(), order.iter().copied());

        let mut peers = Vec::new();
        for peer in steps.iter().filter_map(Step::peer) {
            if let Err(index) = peers.binary_search(&peer) {
                peers.insert(index, peer);
            }
        }
        let by_peer = steps.iter().zip(0..).filter_map(|(step, index)| {
            let way = if matches!(step, Step::Send { .. }) { Direction::Out } else { Direction::In };
            Some((list_of(&peers, step.peer()?, way)? as u32, index))
        });
        let messages = Lists::new(2 * peers.len(), by_peer);
        for list in 0..2 * peers.len() {
            for (&index, number) in messages.get(list).iter().zip(0..) {
                if let Step::Send { nth, .. } | Step::Recv { nth, .. } = &mut steps[index as usize] {
                    *nth = number;
                }
            }
        }

        let scratch = scratch_blocks(&role, blocks, &steps);
        Self { role, blocks, steps, blockers, followers, peers, messages, scratch }
    }

    /// What this rank brings and takes away.
    pub fn role(&self) -> &Role {
        &self.role
    }

    /// Into how many blocks the data is cut.
    pub fn blocks(&self) -> u32 {
        self.blocks
    }

    /// The steps, in the order in which the planner gave them.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// How many steps each step waits for.
    pub fn blockers(&self) -> &[u32] {
        &self.blockers
    }

    /// The steps that wait for `step`.
    #[inline]
    pub fn followers(&self, step: u32) -> &[u32] {
        self.followers.get(step as usize)
    }

    /// The ranks that this one sends to or receives from, sorted.
    pub fn peers(&self) -> &[Rank] {
        &self.peers
    }

    /// The steps that exchange messages with `peer` in one direction: the nth message's is nth.
    #[inline]
    pub fn messages(&self, peer: Rank, direction: Direction) -> &[u32] {
        list_of(&self.peers, peer, direction).map_or(&[], |list| self.messages.get(list))
    }

    /// The block numbers of `space` that need a place in scratch.
    #[inline]
    pub fn scratch(&self, space: Space) -> Range<u32> {
        self.scratch[space as usize].clone()
    }
}

#[inline]
fn list_of(peers: &[Rank], peer: Rank, direction: Direction) -> Option<usize> {
    Some(2 * peers.binary_search(&peer).ok()? + direction as usize)
}

/// For each space, the smallest range that covers every used block outside the caller's buffers.
fn scratch_blocks(role: &Role, blocks: u32, steps: &[Step]) -> [Range<u32>; Space::COUNT] {
    let mut hulls = [const { 0..0 }; Space::COUNT];
    let spans = steps.iter().flat_map(|step| <[_; 2]>::from(step.accesses())).flatten();
    for span in spans.filter(|span| !matches!(span.space, Space::Input | Space::Output)) {
        for used in span.ranges(blocks).into_iter().filter(|used| !used.is_empty()) {
            let in_output = role.works_in_output(used.start) && role.works_in_output(used.end - 1);
            if span.space != Space::Work || !in_output {
                let hull = &mut hulls[span.space as usize];
                *hull = if hull.start == hull.end {
                    used
                } else {
                    hull.start.min(used.start)..hull.end.max(used.end)
                };
            }
        }
    }
    hulls
}

/// Many short lists in two allocations.
#[derive(Clone, Debug)]
struct Lists {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Lists {
    /// Sorts `(list, item)` pairs into `count` lists, keeping their order within each.
    fn new(count: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        // Counted two places up and filled one place up, `starts` ends as the lists' offsets.
        let mut starts = vec![0; count + 2];
        pairs.clone().for_each(|(list, _)| starts[list as usize + 2] += 1);
        for list in 1..starts.len() {
            starts[list] += starts[list - 1];
        }
        let mut items = vec![0; starts[count + 1] as usize];
        for (list, item) in pairs {
            let next = &mut starts[list as usize + 1];
            items[*next as usize] = item;
            *next += 1;
        }
        Self { starts, items }
    }

    #[inline]
    fn get(&self, list: usize) -> &[u32] {
        &self.items[self.starts[list] as usize..self.starts[list + 1] as usize]
    }
}
