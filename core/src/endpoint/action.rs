use crate::{
    Rank, Result,
    call::{Brief, Geometry},
    frame::Frame,
    letter::{Page, PostId, Status},
    members::GroupId,
    schedule::{Effect, Step},
};

/// Names a collective call, the same on all ranks that make it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId {
    /// The group that makes it.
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
pub type Stash = u32;

/// One step of one slice of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub struct Token {
    pub call: CallId,
    pub slice: u32,
    pub step: u32,
}

/// What a [`Token`] stands for.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Task<'a> {
    pub geometry: &'a Geometry,
    pub step: Step,
    pub slice: u32,
    pub brief: Option<&'a Brief>,
    index: u32,
}

impl<'a> Task<'a> {
    #[inline(always)]
    pub(super) fn of(geometry: &'a Geometry, token: Token) -> Self {
        Self {
            geometry,
            step: geometry.step(token.step),
            slice: token.slice,
            brief: geometry.brief(token.step),
            index: token.step,
        }
    }

    /// Whether what it writes is part of a result too large for any cache, and is not read again in this call.
    #[inline]
    pub fn bypasses_cache(&self) -> bool {
        const LEAST_BYTES: usize = 8 << 20;
        let call = self.geometry.call();
        // What is reduced in place has just been read, and so is in the cache anyway.
        !(call.form.in_place && call.collective.reduces())
            && call.layout.agreed_count() * call.working_width() >= LEAST_BYTES
            && self.geometry.plan().followers(self.index).is_empty()
    }

    /// How many bytes it reduces.
    pub fn reduced_bytes(&self) -> usize {
        match self.step {
            Step::Recv { into, effect, .. } | Step::Local { into, effect, .. }
                if matches!(effect, Effect::Fold(_) | Effect::FoldWithInput(_)) =>
            {
                self.geometry.len(into, self.slice) * self.geometry.call().working_width()
            }
            _ => 0,
        }
    }

    /// The fewest bytes of a payload that can land on their own.
    #[inline]
    pub fn reduced_width(&self) -> usize {
        match self.step {
            Step::Recv { effect: Effect::Copy, .. } => 1,
            _ => self.geometry.call().working_width(),
        }
    }
}

/// Something for the driver to do. Each token and page is reported done once, in any order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Action {
    /// Make sure of a link to this rank, so that its death would be noticed.
    Connect(Rank),
    /// Send `frame`, then the data of `payload`, which is done once the link has taken both.
    Send { to: Rank, frame: Frame, payload: Option<Token> },
    /// Carry out a local step.
    Apply(Token),
    /// Land a kept payload, and forget it.
    Unstage { stash: Stash, token: Token },
    /// Send `frame`, then `page`, which is done once the link has taken both. `to` may be this rank.
    Mail { to: Rank, frame: Frame, page: Page },
    /// Land a kept letter, and forget it.
    Open { stash: Stash, page: Page },
    /// Forget a kept payload.
    Discard(Stash),
    /// Calls or sends have failed whose payloads wait for a link. Drop those frames, or copy what
    /// is left of one that has been begun, before the next action frees their buffers.
    Retract,
    /// The send, receive or probe is over.
    Settled { post: PostId, result: Result<Status> },
    /// The call is over. After an error the driver must stop using its buffers.
    Finished { call: CallId, result: Result<()> },
}

/// What to do with the payload of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Landing {
    /// Skip it, if there is one.
    Skip,
    /// Land it where the token says.
    Place(Token),
    /// Land it in the buffer of a receive.
    Page(Page),
    /// Keep it, as it came before its receive, and report it staged.
    Stage,
}
