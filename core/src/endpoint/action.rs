use crate::{
    Rank, Result,
    call::Geometry,
    frame::Frame,
    schedule::{Effect, Step},
};

/// How many calls came before this one.
pub type CallId = u64;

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
}

impl Task<'_> {
    /// The fewest bytes of a payload that can land on their own.
    #[inline]
    pub fn reduced_width(&self) -> usize {
        match self.step {
            Step::Recv { effect: Effect::Copy, .. } => 1,
            _ => self.geometry.call().working_width(),
        }
    }
}

/// Something for the driver to do. Each token is reported done once, in any order.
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
    /// Forget a kept payload.
    Discard(Stash),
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
    /// Keep it, as it came before its receive, and report it staged.
    Stage,
}
