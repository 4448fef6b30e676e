use super::particulars::Particulars;
use crate::{
    plan::{Direction, Form, Role, Space, Span, Step, Steps},
    prelude::*,
};

/// One rank's steps in a collective, and the order that they must keep.
///
/// In a ring, every rank does what rank 0 does with all rank and block numbers turned by its own.
/// Such plans share rank 0's steps, so a simulation of `p` ranks stores `p` times fewer.
#[derive(Clone, Debug)]
pub struct Plan {
    steps: Arc<Steps>,
    role: Role,
    blocks: u32,
    turn: u32,
    /// What has been taken out of the steps, if they are [shared](Self::shared).
    own: Option<Arc<Particulars>>,
}

impl From<Steps> for Plan {
    fn from(steps: Steps) -> Self {
        Self {
            role: steps.role.clone(),
            blocks: steps.blocks,
            turn: 0,
            own: None,
            steps: Arc::new(steps),
        }
    }
}

impl Plan {
    /// Rank 0's plan, of one block a rank, as `rank` carries it out.
    pub(crate) fn turned(&self, collective: Collective, form: Form, rank: Rank) -> Self {
        let role =
            Role::of(collective, form, rank, Group::new(self.blocks as usize, 0), self.blocks);
        Self { steps: self.steps.clone(), role, blocks: self.blocks, turn: rank as u32, own: None }
    }

    /// The same plan, with steps from among the `known` if it is short and of one block. It may add to those.
    pub(crate) fn shared(mut self, known: &mut Vec<Arc<Steps>>) -> Self {
        const MOST_KNOWN: usize = 256;
        if self.blocks == 1 && self.own.is_none() && self.step_count() <= Particulars::MOST_STEPS {
            self.own = Some(Arc::new(Arc::make_mut(&mut self.steps).take_particulars()));
            match known.iter().rfind(|&steps| *steps == self.steps) {
                Some(steps) => self.steps = steps.clone(),
                None => known.extend((known.len() < MOST_KNOWN).then(|| self.steps.clone())),
            }
        }
        self
    }

    /// What this rank brings and takes away.
    #[inline]
    pub fn role(&self) -> &Role {
        &self.role
    }

    /// Into how many blocks the data is cut.
    #[inline]
    pub fn blocks(&self) -> u32 {
        self.blocks
    }

    /// The steps, in the order in which the planner gave them.
    pub fn steps(&self) -> impl ExactSizeIterator<Item = Step> {
        (0..self.steps.count()).map(|index| self.step(index))
    }

    #[inline(always)]
    pub fn step_count(&self) -> usize {
        self.steps.count() as usize
    }

    #[inline(always)]
    pub fn step(&self, index: u32) -> Step {
        let mut step = self.steps.step(index);
        if let Some(own) = &self.own {
            return own.restore(index, step);
        }
        match &mut step {
            Step::Send { peer, from: span, .. } | Step::Recv { peer, into: span, .. } => {
                *peer = self.ahead(*peer);
                self.turn_span(span);
            }
            Step::Local { from, into, .. } => {
                self.turn_span(from);
                self.turn_span(into);
            }
        }
        step
    }

    /// How many steps each step waits for.
    #[inline(always)]
    pub fn blockers(&self) -> impl ExactSizeIterator<Item = u32> {
        self.steps.blockers()
    }

    /// The steps that wait for `step`.
    #[inline(always)]
    pub fn followers(&self, step: u32) -> &[u32] {
        self.steps.followers(step)
    }

    /// The ranks that this one sends to or receives from.
    pub fn peers(&self) -> impl Iterator<Item = Rank> {
        self.steps.peers().map(|peer| match &self.own {
            Some(own) => own.peer(peer),
            None => self.ahead(peer as u32) as Rank,
        })
    }

    /// The steps that exchange messages with `peer` in one direction: the nth message's is nth.
    #[inline(always)]
    pub fn messages(&self, peer: Rank, direction: Direction) -> &[u32] {
        if let Some(own) = &self.own {
            return own.index_of(peer).map_or(&[], |index| self.steps.messages(index, direction));
        }
        let (turn, size) = (self.turn as usize, self.blocks as usize);
        self.steps.messages(if peer < turn { peer + size - turn } else { peer - turn }, direction)
    }

    /// The block numbers of `space` that need a place in scratch.
    #[inline]
    pub fn scratch(&self, space: Space) -> Range<u32> {
        let Range { start, end } = self.steps.scratch(space);
        if start == end {
            0..0
        } else if space.goes_round() && end + self.turn > self.blocks {
            0..self.blocks
        } else {
            start + self.turn..end + self.turn
        }
    }

    #[inline(always)]
    fn ahead(&self, number: u32) -> u32 {
        let turned = number + self.turn;
        if self.turn > 0 && turned >= self.blocks { turned - self.blocks } else { turned }
    }

    #[inline(always)]
    fn turn_span(&self, span: &mut Span) {
        span.first =
            if span.space.goes_round() { self.ahead(span.first) } else { span.first + self.turn };
    }
}
