use smallvec::SmallVec;

use super::particulars::Particulars;
use crate::{
    plan::{Role, Space, Span, Step},
    prelude::*,
};

/// Which way a message goes, seen from this rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// This rank sends it.
    Out,
    /// This rank receives it.
    In,
}

/// The tables behind a [`Plan`](super::plan::Plan), filled one step at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Steps {
    pub(super) role: Role,
    pub(super) blocks: u32,
    entries: Vec<Entry>,
    /// The lists of [`Followers::Many`].
    long_lists: Vec<Vec<u32>>,
    /// Sorted by peer.
    routes: Vec<Route>,
    /// For each space, the block numbers that need a place in scratch.
    scratch: [Range<u32>; Space::COUNT],
}

/// All about one step lies together: a large simulation spends its time waiting for memory.
#[derive(Clone, Debug, PartialEq)]
struct Entry {
    step: Step,
    blockers: u32,
    followers: Followers,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Followers {
    Few(u8, [u32; 2]),
    Many(u32),
}

/// The steps that send to one peer and those that receive from it, each in order.
#[derive(Clone, Debug, PartialEq)]
struct Route {
    peer: Rank,
    steps: [SmallVec<[u32; 4]>; 2],
}

impl Steps {
    /// No steps yet, for a rank that plays `role` on data of `blocks` blocks.
    pub fn new(role: Role, blocks: u32) -> Self {
        let scratch = [const { 0..0 }; Space::COUNT];
        let (entries, routes) = (Vec::with_capacity(64), Vec::with_capacity(24));
        Self { role, blocks, entries, long_lists: vec![], routes, scratch }
    }

    /// Adds a step that waits for the distinct, earlier steps `after`. A message gets its `nth` here.
    #[inline]
    pub fn push(&mut self, mut step: Step, after: &[u32]) {
        let index = self.entries.len() as u32;
        match &mut step {
            Step::Send { peer, nth, .. } => *nth = self.number(*peer, Direction::Out, index),
            Step::Recv { peer, nth, .. } => *nth = self.number(*peer, Direction::In, index),
            Step::Local { from, .. } => self.reserve(*from),
        }
        self.reserve(step.span());
        after.iter().for_each(|&earlier| self.add_follower(earlier, index));
        let followers = Followers::Few(0, [0; 2]);
        self.entries.push(Entry { step, blockers: after.len() as u32, followers });
    }

    /// Gives back the room for more steps, which a million simulated ranks cannot spare.
    pub(super) fn trim(&mut self) {
        self.entries.shrink_to_fit();
        self.routes.shrink_to_fit();
    }

    /// Takes out all that tells one rank's steps from those of another with the same part.
    pub(super) fn take_particulars(&mut self) -> Particulars {
        let mut own = Particulars::default();
        (0..).zip(&mut self.entries).for_each(|(index, entry)| own.take(index, &mut entry.step));
        self.routes
            .iter_mut()
            .for_each(|route| route.peer = own.index_of(route.peer).expect("a step has it"));
        self.routes.sort_unstable_by_key(|route| route.peer);
        own
    }

    #[inline]
    pub(super) fn count(&self) -> u32 {
        self.entries.len() as u32
    }

    #[inline]
    pub(super) fn step(&self, index: u32) -> Step {
        self.entries[index as usize].step
    }

    #[inline(always)]
    pub(super) fn blockers(&self) -> impl ExactSizeIterator<Item = u32> {
        self.entries.iter().map(|entry| entry.blockers)
    }

    #[inline(always)]
    pub(super) fn followers(&self, step: u32) -> &[u32] {
        match &self.entries[step as usize].followers {
            Followers::Few(count, steps) => &steps[..usize::from(*count)],
            Followers::Many(list) => &self.long_lists[*list as usize],
        }
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = Rank> {
        self.routes.iter().map(|route| route.peer)
    }

    #[inline(always)]
    pub(super) fn messages(&self, peer: Rank, direction: Direction) -> &[u32] {
        const FEW_ROUTES: usize = 8;
        let found = match self.routes.len() {
            ..=FEW_ROUTES => self.routes.iter().position(|route| route.peer == peer),
            _ => self.routes.binary_search_by_key(&peer, |route| route.peer).ok(),
        };
        found.map_or(&[], |index| &self.routes[index].steps[direction as usize])
    }

    #[inline]
    pub(super) fn scratch(&self, space: Space) -> Range<u32> {
        self.scratch[space as usize].clone()
    }

    #[inline]
    fn number(&mut self, peer: u32, direction: Direction, step: u32) -> u32 {
        let peer = peer as Rank;
        let index =
            self.routes.binary_search_by_key(&peer, |route| route.peer).unwrap_or_else(|at| {
                self.routes.insert(at, Route { peer, steps: Default::default() });
                at
            });
        let steps = &mut self.routes[index].steps[direction as usize];
        steps.push(step);
        steps.len() as u32 - 1
    }

    #[inline]
    fn add_follower(&mut self, step: u32, follower: u32) {
        let followers = &mut self.entries[step as usize].followers;
        match followers {
            Followers::Few(count @ ..2, steps) => {
                steps[usize::from(*count)] = follower;
                *count += 1;
            }
            Followers::Few(_, [first, second]) => {
                self.long_lists.push(vec![*first, *second, follower]);
                *followers = Followers::Many(self.long_lists.len() as u32 - 1);
            }
            Followers::Many(list) => self.long_lists[*list as usize].push(follower),
        }
    }

    /// Widens its space's scratch to cover `span`, unless that lies in the caller's buffers.
    #[inline]
    fn reserve(&mut self, span: Span) {
        let [before, after] = span.ranges(self.blocks);
        let used = if after.is_empty() { before } else { 0..self.blocks };
        let is_callers = match span.space {
            Space::Input | Space::Output => true,
            Space::Work => {
                self.role.works_in_output(used.start) && used.end <= self.role.output.end
            }
            Space::Spare | Space::Exchange => false,
        };
        let hull = &mut self.scratch[span.space as usize];
        match (is_callers, hull.start == hull.end) {
            (true, _) => {}
            (false, true) => *hull = used,
            (false, false) => *hull = hull.start.min(used.start)..hull.end.max(used.end),
        }
    }
}
