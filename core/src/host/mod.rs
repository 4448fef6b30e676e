//! An endpoint together with host memory: the part that the simulator and the network share.
//!
//! [`Host`] carries out local steps itself, and leaves a driver only the moving of frames.

mod binding;
mod intake;

use alloc::{format, vec::Vec};

pub use intake::Intake;
use slab::Slab;

use self::binding::Binding;
use crate::{
    Error, ErrorKind, Rank, Result,
    driver::Job,
    endpoint::{Action, CallId, Endpoint, Limits, Token},
    frame::Frame,
    op::Panic,
};

/// What is left for a driver to do.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Output {
    /// See [`Action::Connect`].
    Connect(Rank),
    /// See [`Action::Send`]. The bytes come from [`Host::payload`].
    Send { to: Rank, frame: Frame, payload: Option<Token> },
    /// The call is over, and its buffers are free.
    Finished { call: CallId, outcome: Outcome },
}

/// How a call ended. A panic of its operator is for the driver to resume on the caller.
pub type Outcome = core::result::Result<Result<()>, Panic>;

/// See the [module](self).
pub struct Host {
    rank: Rank,
    size: usize,
    endpoint: Endpoint,
    bindings: Vec<Binding>,
    /// Payloads that came early.
    stashes: Slab<Vec<u8>>,
    /// Allocations kept for the next use. Neither list outgrows what was once in use together.
    spare_stashes: Vec<Vec<u8>>,
    spare_scratch: Vec<Vec<u8>>,
}

impl Host {
    /// Rank `rank` of `size`, before its first call.
    pub fn new(rank: Rank, size: usize, limits: Limits) -> Self {
        Self {
            rank,
            size,
            endpoint: Endpoint::new(rank, size, limits),
            bindings: Vec::new(),
            stashes: Slab::new(),
            spare_stashes: Vec::new(),
            spare_scratch: Vec::new(),
        }
    }

    /// The endpoint, for the events that involve no memory.
    #[inline]
    pub fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    /// Starts `job` as the next call. If it has no memory at all, it moves no data.
    ///
    /// # Safety
    ///
    /// What `job` borrows must stay borrowed until [`Self::poll`] has reported the call finished,
    /// or else this host must never be used again.
    pub unsafe fn start(&mut self, job: Job<'_>) -> CallId {
        let Job { call, input, output, reducer } = job;
        let id = self.endpoint.start(call);
        if let Some(geometry) = self.endpoint.geometry(id) {
            let scratch = self.spare_scratch.pop().unwrap_or_default();
            // SAFETY: the caller keeps the borrows until `poll` removes the binding.
            let mut binding = unsafe { Binding::new(id, input, output, reducer, scratch) };
            let reserved = binding.reserve_scratch(geometry);
            self.bindings.push(binding);
            if reserved.is_err() {
                let message = format!("rank {} has no memory for a call's scratch", self.rank);
                self.endpoint.abort(Error::new(ErrorKind::Io, [self.rank], message));
            }
        }
        id
    }

    /// The next thing for the driver to do.
    #[inline]
    pub fn poll(&mut self) -> Option<Output> {
        loop {
            match self.endpoint.poll_action()? {
                Action::Connect(rank) => return Some(Output::Connect(rank)),
                Action::Send { to, frame, payload } => {
                    return Some(Output::Send { to, frame, payload });
                }
                Action::Apply(token) => self.apply(token),
                Action::Unstage { stash, token } => {
                    let bytes = self.stashes.remove(stash as usize);
                    self.land(token, &mut Default::default(), &bytes);
                    self.endpoint.handle_done(token);
                    self.spare_stashes.push(bytes);
                }
                Action::Discard(stash) => _ = self.stashes.remove(stash as usize),
                Action::Finished { call, result } => {
                    let outcome = self.unbind(call).map_or(Ok(result), Err);
                    return Some(Output::Finished { call, outcome });
                }
            }
        }
    }

    /// The bytes to send for `token`, in pieces, or `None` if its call has failed or has no data.
    #[inline]
    pub fn payload(&self, token: Token) -> Option<impl Iterator<Item = &[u8]>> {
        let task = self.endpoint.task(token)?;
        let binding = self.bindings.iter().find(|binding| binding.call == token.call)?;
        binding.has_data().then(|| binding.pieces(task))
    }

    fn apply(&mut self, token: Token) {
        let binding = self.bindings.iter_mut().find(|binding| binding.call == token.call);
        if let (Some(task), Some(binding)) = (self.endpoint.task(token), binding) {
            let applied = binding.apply(task, self.rank, self.size);
            self.survive(token.call, applied);
            self.endpoint.handle_done(token);
        }
    }

    /// Fails the call if its operator has panicked, and keeps the panic for the caller.
    fn survive(&mut self, call: CallId, applied: core::result::Result<(), Panic>) {
        let Err(panic) = applied else { return };
        if let Some(binding) = self.bindings.iter_mut().find(|binding| binding.call == call) {
            binding.panic = Some(panic);
        }
        let message = format!("the operator of rank {} panicked in call {call}", self.rank);
        self.endpoint.abort(Error::new(ErrorKind::PeerLost, [self.rank], message));
    }

    fn unbind(&mut self, call: CallId) -> Option<Panic> {
        let index = self.bindings.iter().position(|binding| binding.call == call)?;
        let (scratch, panic) = self.bindings.swap_remove(index).into_leftovers();
        self.spare_scratch.push(scratch);
        panic
    }
}
