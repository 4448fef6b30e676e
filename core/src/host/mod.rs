//! An endpoint together with real memory: the part that the simulator and the network share.
//!
//! [`Host`] carries out local steps itself, and leaves a driver only the moving of frames.

mod binding;
mod device;
mod intake;

use alloc::{boxed::Box, format, vec::Vec};
use core::time::Duration;

pub use device::{DeviceSpan, Parcel, Plane, Queue};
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
    Send { to: Rank, frame: Frame, payload: Option<Ticket> },
    /// The call is over, and its buffers are free.
    Finished { call: CallId, outcome: Outcome },
}

/// Stands for a payload until [`Host::handle_sent`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Ticket {
    Step(Token),
    Parcel { call: CallId, number: u64 },
}

impl Ticket {
    /// The call that the payload belongs to.
    #[inline]
    pub fn call(self) -> CallId {
        let (Self::Step(Token { call, .. }) | Self::Parcel { call, .. }) = self;
        call
    }
}

/// How a call ended. A panic of its operator is for the driver to resume on the caller.
pub type Outcome = core::result::Result<Result<()>, Panic>;

/// See the [module](self).
pub struct Host {
    rank: Rank,
    size: usize,
    endpoint: Endpoint,
    bindings: Vec<Binding>,
    /// Opened by the first call on device memory.
    plane: Option<Box<dyn Plane>>,
    /// The call that `plane` is in.
    device_call: Option<CallId>,
    is_remote: bool,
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
            plane: None,
            device_call: None,
            is_remote: false,
            stashes: Slab::new(),
            spare_stashes: Vec::new(),
            spare_scratch: Vec::new(),
        }
    }

    /// Keeps device memory from being shared with peers, as if all were on other hosts.
    #[must_use]
    pub fn remote(self, is_remote: bool) -> Self {
        Self { is_remote, ..self }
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
        let on_device = call.on_device;
        let id = self.endpoint.start(call);
        if on_device {
            self.begin_on_device(id, [input.device().cloned(), output.device().cloned()]);
        } else if let Some(geometry) = self.endpoint.geometry(id) {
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
            let action = match self.endpoint.poll_action() {
                Some(action) => action,
                None => {
                    let (call, plane) = self.device_call.zip(self.plane.as_mut())?;
                    if let Some(Parcel { to, note, payload }) = plane.poll(&mut self.endpoint) {
                        let frame =
                            Frame::Parcel { note, bytes: payload.map_or(0, |(_, bytes)| bytes) };
                        let payload = payload.map(|(number, _)| Ticket::Parcel { call, number });
                        return Some(Output::Send { to, frame, payload });
                    }
                    self.endpoint.poll_action()?
                }
            };
            match action {
                Action::Connect(rank) => return Some(Output::Connect(rank)),
                Action::Send { to, frame: Frame::Message(header), payload: Some(token) }
                    if self.device_call == Some(token.call) && header.bytes > 0 =>
                {
                    self.plane.as_mut()?.send(&self.endpoint, to, &header, token);
                }
                Action::Send { to, frame, payload } => {
                    return Some(Output::Send { to, frame, payload: payload.map(Ticket::Step) });
                }
                Action::Apply(token) if self.device_call == Some(token.call) => {
                    self.plane.as_mut()?.apply(token)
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

    /// The bytes to send for `ticket`, in pieces. There are none if its call has failed or has no data.
    #[inline]
    pub fn payload(&self, ticket: Ticket) -> impl Iterator<Item = &[u8]> {
        let (pieces, parcel) = match ticket {
            Ticket::Step(token) => {
                let binding = self
                    .bindings
                    .iter()
                    .find(|binding| binding.call == token.call && binding.has_data());
                (
                    binding
                        .zip(self.endpoint.task(token))
                        .map(|(binding, task)| binding.pieces(task)),
                    None,
                )
            }
            Ticket::Parcel { call, number } => {
                let plane = self.plane.as_ref().filter(|_| self.device_call == Some(call));
                (None, plane.map(|plane| plane.payload(number)))
            }
        };
        pieces.into_iter().flatten().chain(parcel)
    }

    /// A link has taken the whole of a frame and its payload.
    #[inline]
    pub fn handle_sent(&mut self, ticket: Ticket) {
        match (ticket, &mut self.plane) {
            (Ticket::Step(token), _) => self.endpoint.handle_done(token),
            (Ticket::Parcel { call, number }, Some(plane)) if self.device_call == Some(call) => {
                plane.handle_sent(number)
            }
            (Ticket::Parcel { .. }, _) => {}
        }
    }

    /// Nothing more will come from `peer`. `is_cut_short` if its last payload came only in part.
    pub fn handle_closed(&mut self, peer: Rank, is_cut_short: bool) {
        if is_cut_short || self.plane.as_ref().is_some_and(|plane| plane.needs(peer)) {
            let message = format!("rank {peer} died or left in the middle of a message");
            self.endpoint.abort(Error::new(ErrorKind::PeerLost, [peer], message));
        }
        self.endpoint.handle_closed(peer);
    }

    /// Fails the next call, as the work that the caller had queued before it does not end.
    pub fn give_up_on_device(&mut self, timeout: Duration) {
        let message =
            format!("rank {} has waited {timeout:?} for earlier work on its GPU stream", self.rank);
        self.endpoint.abort(Error::new(ErrorKind::Timeout, [self.rank], message));
    }

    /// Whether a device is at work, so that [`Self::poll`] must be called again without any news.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.device_call.is_some() && self.plane.as_ref().is_some_and(|plane| plane.is_busy())
    }

    fn begin_on_device(&mut self, call: CallId, buffers: [Option<DeviceSpan>; 2]) {
        let (Some(span), Some(_)) = (buffers.iter().flatten().next(), self.endpoint.geometry(call))
        else {
            return;
        };
        let opened = self
            .plane
            .take()
            .map_or_else(|| span.queue().open(self.rank, self.size, self.is_remote), Ok);
        match opened {
            Ok(plane) => {
                self.device_call = Some(call);
                self.plane.insert(plane).begin(&mut self.endpoint, call, buffers);
            }
            Err(error) => self.endpoint.abort(error),
        }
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
        if let (Some(_), Some(plane)) =
            (self.device_call.take_if(|running| *running == call), &mut self.plane)
        {
            plane.end();
        }
        let index = self.bindings.iter().position(|binding| binding.call == call)?;
        let (scratch, panic) = self.bindings.swap_remove(index).into_leftovers();
        self.spare_scratch.push(scratch);
        panic
    }
}
