use super::Execution;
use crate::{
    plan::{CachedStep, Effect, Geometry, Step},
    prelude::*,
    wire::Frame,
};

/// Names a collective call, the same on all ranks that make it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId {
    pub group: GroupId,
    /// How many calls of that group came before.
    pub number: u64,
}

impl CallId {
    /// A call of the whole job.
    pub const fn in_world(number: u64) -> Self {
        Self { group: GroupId::WORLD, number }
    }
}

/// The driver's own name for a payload that it keeps.
pub type StagingSlot = u32;

/// One step of one slice of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token {
    pub call: CallId,
    pub slice: u32,
    pub step: u32,
}

/// What a [`Token`] stands for.
#[derive(Clone, Copy, Debug)]
pub struct Task<'a> {
    pub request: RequestId,
    pub geometry: &'a Geometry,
    pub step: Step,
    pub slice: u32,
    pub cached: Option<&'a CachedStep>,
    index: u32,
}

impl<'a> Task<'a> {
    #[inline(always)]
    pub(crate) fn of(execution: &'a Execution, token: Token) -> Self {
        let geometry = &execution.geometry;
        Self {
            request: execution.request,
            geometry,
            step: geometry.step(token.step),
            slice: token.slice,
            cached: geometry.cached(token.step),
            index: token.step,
        }
    }

    /// Whether what it writes is part of a result too large for any cache, and is not read again in this call.
    #[inline]
    pub fn bypasses_cache(&self) -> bool {
        const LEAST_BYTES: usize = 8 << 20;
        let call = &self.geometry.call;
        // What is reduced in place has just been read, and so is in the cache anyway.
        !(call.form.in_place && call.collective.reduces())
            && call.layout.agreed_count() * call.working_width() >= LEAST_BYTES
            && self.geometry.plan.followers(self.index).is_empty()
    }

    pub fn reduced_bytes(&self) -> usize {
        match self.step {
            Step::Recv { into, effect, .. } | Step::Local { into, effect, .. }
                if matches!(effect, Effect::Fold(_) | Effect::FoldWithInput(_)) =>
            {
                self.geometry.len(into, self.slice) * self.geometry.call.working_width()
            }
            _ => 0,
        }
    }

    /// The fewest bytes of a payload that can land on their own.
    #[inline]
    pub fn reduced_width(&self) -> usize {
        match self.step {
            Step::Recv { effect: Effect::Copy, .. } => 1,
            _ => self.geometry.call.working_width(),
        }
    }
}

/// Data that the driver moves, and then reports [done](super::endpoint::Event::Done), once and in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Transfer {
    /// That of a step of a collective.
    Step(Token),
    /// Some or all of a tagged message.
    Fragment(Fragment),
}

/// Something for the driver to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Make sure of a link to this rank, so that its death would be noticed.
    Connect(Rank),
    /// Send `frame`, then `payload`, which is done once the link has taken both. `to` may be this rank.
    Send { to: Rank, frame: Frame, payload: Option<Transfer> },
    /// Carry out a local step.
    Apply(Token),
    /// Land a staged payload, and forget it.
    Unstage { slot: StagingSlot, into: Transfer },
    /// Forget a staged payload.
    Discard(StagingSlot),
    /// Calls or messages have failed whose payloads are on their way. Drop the frames that wait for a link,
    /// and copy or stop what is left of those that have been begun, before the next action frees their buffers.
    Retract,
    /// The request is over. After an error the driver must stop using its buffers.
    Complete { request: RequestId, result: Result<Status> },
}

/// What to do with the payload of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Landing {
    /// Skip it, if there is one.
    Skip,
    /// Land it in its place.
    Place(Transfer),
    /// Keep it, as it came before its receive, and report it [staged](super::endpoint::Event::Staged).
    Stage,
}
