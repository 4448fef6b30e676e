//! The executor: runs one plan on a window of slices, and says which steps may start.

use core::hash::{Hash, Hasher};

use crate::{
    plan::{Geometry, Signature, Step},
    prelude::*,
    proto::{CallId, StagingSlot, Token, Watch},
};

/// How far a step's data has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    /// Nothing has been sent or heard.
    Idle,
    /// The sender has asked for a grant.
    Asked,
    /// The receiver has given one.
    Granted,
    /// The payload came early and is kept by the driver.
    Staged(StagingSlot),
    /// The driver is landing the kept payload.
    Unstaging,
    /// The driver is sending, landing or applying the data.
    Moving,
    Done,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct StepState {
    /// The unfinished steps that this one waits for.
    pub blockers: u32,
    pub phase: Phase,
}

/// An execution's allocations, handed on to the next so that a repeated call makes none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tables {
    /// For each lane of the window, the state of every step.
    states: Vec<StepState>,
    /// For each lane, how many steps are not done.
    remaining: Vec<u32>,
    /// Slices and steps that have just lost their last blocker.
    ready: VecDeque<(u32, u32)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Execution {
    pub id: CallId,
    pub request: RequestId,
    pub geometry: Geometry,
    pub signature: Signature,
    pub options: Options,
    pub watch: Watch,
    /// Slices before `oldest` are finished, and those from `opened` on have not begun.
    oldest: u32,
    opened: u32,
    tables: Tables,
}

// Lanes that have not been opened may hold what an earlier call left there.
impl Hash for Execution {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let lanes = self.opened.min(self.geometry.window) as usize;
        let states = &self.tables.states[..lanes * self.geometry.plan.step_count()];
        (self.id, &self.geometry, &self.options, &self.watch, self.oldest, self.opened).hash(state);
        (self.request, states, &self.tables.ready).hash(state);
    }
}

impl Execution {
    pub fn new(id: CallId, request: RequestId, geometry: Geometry, mut tables: Tables) -> Self {
        tables.states.clear();
        tables.remaining.clear();
        let (signature, options) = (geometry.signature(), Options::default());
        let (watch, oldest, opened) = (Watch::Moving, 0, 0);
        Self { id, request, geometry, signature, options, watch, oldest, opened, tables }
    }

    /// Makes one that has finished ready for the same call again.
    #[inline(always)]
    pub fn repeat(&mut self, id: CallId, request: RequestId) {
        (self.id, self.request, self.oldest, self.opened) = (id, request, 0, 0);
        self.geometry.prepare_for_repeats();
    }

    /// Opens the first slice with its first `steps` done.
    pub fn skip(&mut self, steps: u32) {
        self.reset_lane(0);
        (0..steps).for_each(|step| self.complete(Token { call: self.id, slice: 0, step }));
        self.tables.ready.retain(|&(_, step)| step >= steps);
    }

    pub fn take_tables(&mut self) -> Tables {
        core::mem::take(&mut self.tables)
    }

    /// Opens the next slice, if there is one and the window has room.
    #[inline(always)]
    pub fn open_slice(&mut self) -> Option<u32> {
        let remaining = &self.tables.remaining;
        while self.oldest < self.opened && remaining[self.geometry.lane(self.oldest)] == 0 {
            self.oldest += 1;
        }
        let slice = self.opened;
        let has_room = slice < self.geometry.slices && slice - self.oldest < self.geometry.window;
        has_room.then(|| self.reset_lane(slice)).map(|()| slice)
    }

    #[inline(always)]
    fn reset_lane(&mut self, slice: u32) {
        let Tables { states, remaining, ready } = &mut self.tables;
        let (lane, blockers) = (self.geometry.lane(slice), self.geometry.plan.blockers());
        let steps = blockers.len();
        if lane == remaining.len() {
            states.resize((lane + 1) * steps, StepState { blockers: 0, phase: Phase::Idle });
            remaining.push(0);
        }
        remaining[lane] = steps as u32;
        for ((step, blockers), state) in (0..).zip(blockers).zip(&mut states[lane * steps..]) {
            *state = StepState { blockers, phase: Phase::Idle };
            if blockers == 0 {
                ready.push_back((slice, step));
            }
        }
        self.opened += 1;
    }

    /// Whether all slices are done, as of the last [`Self::open_slice`].
    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.oldest == self.geometry.slices
    }

    #[inline(always)]
    pub fn has_opened(&self, slice: u32) -> bool {
        slice < self.opened
    }

    #[inline(always)]
    pub fn next_ready(&mut self) -> Option<Token> {
        let (slice, step) = self.tables.ready.pop_front()?;
        Some(Token { call: self.id, slice, step })
    }

    /// The state of a step of a slice that has been opened.
    #[inline(always)]
    pub fn state(&self, token: Token) -> StepState {
        if token.slice < self.oldest {
            return StepState { blockers: 0, phase: Phase::Done };
        }
        self.tables.states[self.lane_start(token.slice) + token.step as usize]
    }

    #[inline(always)]
    pub fn enter(&mut self, token: Token, phase: Phase) {
        let index = self.lane_start(token.slice) + token.step as usize;
        self.tables.states[index].phase = phase;
        if !matches!(self.watch, Watch::Moving) {
            self.watch = Watch::Moving;
        }
    }

    #[inline(always)]
    pub fn complete(&mut self, token: Token) {
        self.enter(token, Phase::Done);
        let start = self.lane_start(token.slice);
        self.tables.remaining[self.geometry.lane(token.slice)] -= 1;
        for &follower in self.geometry.plan.followers(token.step) {
            let state = &mut self.tables.states[start + follower as usize];
            state.blockers -= 1;
            if state.blockers == 0 {
                self.tables.ready.push_back((token.slice, follower));
            }
        }
    }

    #[inline(always)]
    pub fn step(&self, token: Token) -> Step {
        self.geometry.step(token.step)
    }

    /// The bytes that a step moves, or `None` if there is nothing to do. Only the first slice of
    /// an empty message travels, as a bare header.
    #[inline(always)]
    pub fn bytes(&self, token: Token) -> Option<usize> {
        if let Some(cached) = self.geometry.cached(token.step) {
            return (cached.bytes > 0 || cached.step.peer().is_some()).then_some(cached.bytes);
        }
        self.work_out_bytes(token)
    }

    #[inline(never)]
    fn work_out_bytes(&self, token: Token) -> Option<usize> {
        let step = self.step(token);
        let len = self.geometry.len(step.span(), token.slice);
        let is_needed = len > 0 || (token.slice == 0 && step.peer().is_some());
        is_needed.then(|| len * self.geometry.call.working_width())
    }

    /// Whether only a message's two ranks know its length, so that they compare it each time.
    #[inline(always)]
    pub fn is_pairwise(&self) -> bool {
        self.signature.is_pairwise
    }

    /// The signature that frames about `step` carry.
    #[inline(always)]
    pub fn signature_of(&self, step: Step) -> Signature {
        if !self.is_pairwise() {
            return self.signature;
        }
        self.signature.of_message(self.geometry.whole_len(step.span()))
    }

    /// How far each step of the open slices has got.
    pub fn steps_in_progress(&self) -> impl Iterator<Item = Phase> {
        let lanes = self.opened.min(self.geometry.window) as usize;
        self.tables.states[..lanes * self.geometry.plan.step_count()]
            .iter()
            .map(|state| state.phase)
    }

    /// The sends and receives of the open slices that have yet to finish, each with its peer.
    pub fn unfinished_messages(&self) -> impl Iterator<Item = (Rank, Token, StepState)> {
        let steps = 0..self.geometry.plan.steps().len() as u32;
        (self.oldest..self.opened)
            .flat_map(move |slice| steps.clone().map(move |step| (slice, step)))
            .filter_map(|(slice, step)| {
                let token = Token { call: self.id, slice, step };
                let state = Some(self.state(token)).filter(|state| state.phase != Phase::Done)?;
                self.bytes(token).and(Some((self.step(token).peer()?, token, state)))
            })
    }

    #[inline(always)]
    fn lane_start(&self, slice: u32) -> usize {
        if slice == 0 { 0 } else { self.geometry.lane(slice) * self.geometry.plan.step_count() }
    }
}
