//! An endpoint together with real memory: all that the simulator and the network share.
//!
//! A [`Driver`] has the [`Runtime`] execute [`Command`]s. The runtime carries out local steps itself, and
//! leaves the moving of frames to a [`Channel`] and the work on GPU memory to a [`Device`].

mod admission;
mod call_buffers;
mod channel;
mod command;
mod copying;
mod deferred;
mod detached;
mod device;
mod driver;
mod execute;
mod fast_path;
mod incoming;
mod mailbox;
mod outbox;
mod packing;
mod parser;
mod request_table;
mod start_queue;
mod storage;
mod stream;

use slab::Slab;

pub(crate) use self::execute::LONG_LIST;
pub use self::{
    admission::{Admission, Applicant, Applicants, Newcomer, Welcome},
    channel::{Channel, ChannelNote, PayloadId},
    command::{BoundCall, BoundMessage, BoundRequest, Command, FromReply, Owned, Patience, Reply},
    detached::{Attached, Detached, DetachedMailbox, DetachedReply, DetachedRequest},
    device::{Device, DeviceContext, DeviceFrame, Marker, Submission},
    driver::{Caller, Driver, ThreadBody},
    incoming::Incoming,
    mailbox::{Assignment, MailboxCommand, Workers},
    outbox::{Outbox, Unwritten},
    parser::{Garbled, Parser},
    request_table::{Callbacks, Completion, Outcome, OwnedBuffers},
    start_queue::{Sequence, StartQueue},
    storage::{Growing, Storage},
    stream::Stream,
};
use self::{
    call_buffers::CallBuffers, device::Devices, mailbox::MailboxTransport, packing::PackedPayloads,
    request_table::RequestTable,
};
use crate::{
    op::Panic,
    plan::Site,
    prelude::*,
    proto::{Action, CallId, Endpoint, Event, Task, Token, Transfer},
    wire::Frame,
};

/// See the [module](self).
#[derive(Default)]
pub struct Runtime {
    rank: Rank,
    pub endpoint: Endpoint,
    /// Before `requests`, so that it is dropped before the buffers.
    devices: Option<Box<Devices>>,
    /// The peers to which the channel can send straight from device memory.
    device_links: BTreeSet<Rank>,
    /// The [`Frame::Channel`]s that have come, if a channel is there to take them.
    pub channel_notes: Option<Vec<ChannelNote>>,
    requests: RequestTable,
    /// One for each mailbox that is running.
    mailboxes: BTreeMap<GroupId, Box<MailboxTransport>>,
    /// No request has been started since one was last picked from a list.
    is_draining: bool,
    /// Keeps device memory from being shared with peers, as if all were on other hosts.
    pub is_remote: bool,
    /// Without data, users' collectives take their time but leave their buffers alone.
    pub moves_data: bool,
    groups_proposed: u64,
    /// The bytes reduced since they were last taken, if anyone counts them.
    reduced_bytes: Option<u64>,
    /// The driver's time. Setting it does not look for stalls, as [`Event::Tick`] does.
    pub now: Duration,
    /// Until then no payload has to be looked at for packing.
    may_have_to_pack: bool,
    packed: PackedPayloads,
    /// Payloads that came early.
    staging: Slab<Vec<u8>>,
    /// Allocations kept for the next use. Neither list outgrows what was once in use together.
    spare_staging: Vec<Vec<u8>>,
    spare_scratch: Vec<Vec<u8>>,
}

impl Runtime {
    /// Rank `rank` of `size`, before its first call.
    pub fn new(rank: Rank, size: usize, limits: Limits, site: Site) -> Self {
        Self {
            rank,
            endpoint: Endpoint::new(rank, size, limits, site),
            requests: RequestTable::new(),
            moves_data: true,
            ..Self::default()
        }
    }

    /// The bytes that it has reduced since the last call. The first call has it begin to count.
    pub fn take_reduced_bytes(&mut self) -> u64 {
        self.reduced_bytes.replace(0).unwrap_or(0)
    }

    /// Passes the endpoint an event that involves no memory.
    #[inline(always)]
    pub fn handle(&mut self, event: Event<'_>) {
        self.endpoint.handle(event);
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.requests.running > 0
    }

    /// Whether a task waits to be woken.
    #[inline]
    pub fn has_wakers(&self) -> bool {
        self.requests.wakers > 0
    }

    /// Whether anything that a command may be waiting for has happened since that was last taken.
    #[inline]
    pub fn has_wakeup(&self) -> bool {
        self.requests.has_wakeup
    }

    #[inline]
    pub fn take_wakeup(&mut self) -> bool {
        core::mem::take(&mut self.requests.has_wakeup)
    }

    /// Has the commands that wait tried again.
    pub fn wake(&mut self) {
        self.requests.has_wakeup = true;
    }

    /// What is left for the driver to do outside its lock, if anything.
    #[inline]
    pub fn take_callbacks(&mut self) -> Option<Callbacks> {
        self.requests.callbacks.take()
    }

    /// Whether [`Self::dispatch`] has anything to do.
    #[inline]
    pub fn has_actions(&self) -> bool {
        self.endpoint.has_actions() || self.is_on_device()
    }

    /// Carries out all of the endpoint's actions. A driver calls it after anything that it has passed on.
    #[inline(always)]
    pub fn dispatch(&mut self, channel: &mut impl Channel) {
        loop {
            let Some(action) = self.endpoint.poll_action() else {
                if self.is_on_device() && self.poll_devices(channel) {
                    continue;
                }
                return;
            };
            match action {
                Action::Send { to, ref frame, payload: Some(transfer) }
                    if self.may_have_to_pack && !self.pack(transfer) =>
                {
                    self.handle(Event::Unsent(to, frame));
                }
                _ if self.devices.is_some() && self.submit_to_device(&action) => {}
                Action::Send { to, frame, payload } if to == self.rank => {
                    self.loop_back(&frame, payload);
                }
                Action::Send { to, frame, payload } => {
                    channel.send(to, frame, payload.map(PayloadId::Transfer), self);
                }
                Action::Apply(token) => self.apply(token),
                Action::Complete { request, result } => self.end(request, result),
                Action::Unstage { slot, into } => self.unstage(slot, into),
                Action::Discard(slot) => _ = self.staging.remove(slot as usize),
                Action::Connect(peer) => channel.connect(peer, self),
                Action::Retract => channel.cancel(self),
            }
        }
    }

    /// Whether the call or send that `id` belongs to is still running.
    #[inline]
    pub fn is_live(&self, id: PayloadId) -> bool {
        match id {
            PayloadId::Transfer(transfer) => self.endpoint.is_live(transfer),
            PayloadId::Device { call, .. } => self.endpoint.geometry(call).is_some(),
        }
    }

    /// The bytes to send for `id`, in pieces. There are none if its call has no data, or if it
    /// has failed and [`Channel::cancel`] has returned.
    #[inline]
    pub fn payload(&self, id: PayloadId) -> impl Iterator<Item = &[u8]> {
        let (pieces, whole) = match id {
            PayloadId::Transfer(transfer) if let Some(packed) = self.packed.get(transfer) => {
                (None, Some(packed))
            }
            PayloadId::Transfer(Transfer::Step(token)) => {
                let task = self.endpoint.task(token).or_else(|| self.endpoint.failed_task(token));
                (
                    task.and_then(|task| {
                        Some(self.requests.call_buffers(task.request)?.pieces(task))
                    }),
                    None,
                )
            }
            PayloadId::Transfer(Transfer::Fragment(fragment)) => (
                None,
                self.requests.storage(fragment.request).and_then(|buffer| buffer.read(fragment)),
            ),
            PayloadId::Device { call, number } => {
                let device = self.devices.as_ref().and_then(|devices| devices.of(call));
                (None, device.map(|device| device.payload(number)))
            }
        };
        pieces.into_iter().flatten().chain(whole)
    }

    /// Fills `into` with the bytes of a payload from `offset` on.
    #[inline]
    pub fn copy_payload(&self, id: PayloadId, offset: usize, into: &mut [u8]) {
        if let PayloadId::Transfer(Transfer::Step(token)) = id
            && let Some(task) = self.endpoint.task(token)
            && let Some(buffers) = self.requests.call_buffers(task.request)
            && buffers.is_contiguous
        {
            return buffers.copy_out(task, offset, into);
        }
        if let PayloadId::Transfer(Transfer::Fragment(fragment)) = id
            && let Some(bytes) =
                self.requests.storage(fragment.request).and_then(|at| at.read(fragment))
        {
            return copying::copy(&bytes[offset..][..into.len()], into);
        }
        copying::copy_pieces(self.payload(id), offset, into);
    }

    /// A link has taken the whole of a frame and its payload.
    #[inline]
    pub fn handle_sent(&mut self, id: PayloadId) {
        match id {
            PayloadId::Transfer(transfer) => {
                self.packed
                    .remove(transfer)
                    .into_iter()
                    .for_each(|bytes| self.spare_staging.push(bytes));
                self.handle(Event::Done(transfer));
            }
            PayloadId::Device { call, number } => _ = self.submit(call, Submission::Sent(number)),
        }
    }

    /// Nothing more will come from `peer`. `is_cut_short` if its last payload came only in part.
    pub fn handle_closed(&mut self, peer: Rank, is_cut_short: bool) {
        let is_cut_short = is_cut_short || self.devices.as_ref().is_some_and(|at| at.needs(peer));
        self.handle(if is_cut_short { Event::CutShort(peer) } else { Event::Closed(peer) });
    }

    /// Keeps a copy of a payload, if it is not contiguous in host memory. False if that fails, with its request.
    #[inline(never)]
    fn pack(&mut self, transfer: Transfer) -> bool {
        let mut bytes = self.spare_staging.pop().unwrap_or_default();
        bytes.clear();
        let request = match transfer {
            Transfer::Step(token)
                if let Some(task) =
                    self.endpoint.task(token).or(self.endpoint.failed_task(token))
                    && let Some(buffers) = self.requests.call_buffers(task.request)
                    && !buffers.is_contiguous =>
            {
                buffers.pack(task, &mut bytes);
                task.request
            }
            Transfer::Fragment(fragment)
                if let Some(Storage::ScatteredSource(runs)) =
                    self.requests.storage(fragment.request) =>
            {
                bytes.resize(fragment.bytes, 0);
                runs.pack(fragment.offset, &mut bytes);
                fragment.request
            }
            Transfer::Fragment(fragment)
                if let Some(Storage::DeviceSource(span)) =
                    self.requests.storage(fragment.request) =>
            {
                let span = span.clone();
                bytes.resize(fragment.bytes, 0);
                if !self.try_on_device(|context| context.read(&span, fragment.offset, &mut bytes)) {
                    return false;
                }
                fragment.request
            }
            _ => {
                self.spare_staging.push(bytes);
                return true;
            }
        };
        self.packed.insert(transfer, request, bytes);
        true
    }

    /// Delivers a frame from this rank to itself.
    #[inline(never)]
    fn loop_back(&mut self, frame: &Frame, payload: Option<Transfer>) {
        let mut bytes = self.spare_staging.pop().unwrap_or_default();
        bytes.clear();
        let pieces = payload.into_iter().flat_map(|at| self.payload(PayloadId::Transfer(at)));
        pieces.for_each(|piece| bytes.extend_from_slice(piece));
        self.receive_whole(self.rank, frame, &bytes);
        payload.inspect(|&transfer| self.handle_sent(PayloadId::Transfer(transfer)));
        self.spare_staging.push(bytes);
    }

    fn apply(&mut self, token: Token) {
        self.with_buffers(token, |buffers, task| buffers.apply(task));
        self.complete(token);
    }

    /// Lets `work` use the memory of a step, unless its call has failed.
    #[inline(always)]
    fn with_buffers(
        &mut self,
        token: Token,
        work: impl FnOnce(&mut CallBuffers, Task<'_>) -> Result<(), Panic>,
    ) {
        if let Some(task) = self.endpoint.task(token)
            && let Some(buffers) = self.requests.call_buffers_mut(task.request)
            && let Err(panic) = work(buffers, task)
        {
            buffers.panic = Some(panic);
            self.fail_for_panic(token.call);
        }
    }

    #[cold]
    fn fail_for_panic(&mut self, CallId { group, number }: CallId) {
        let message = format!("the operator of rank {} panicked in call {number}", self.rank);
        self.handle(Event::Fail(group, Error::new(ErrorKind::PeerLost, [self.rank], message)));
    }

    /// The data of a receive or a local step is in its place.
    #[inline(always)]
    fn complete(&mut self, token: Token) {
        if let Some(bytes) = &mut self.reduced_bytes {
            *bytes += self.endpoint.task(token).map_or(0, |task| task.reduced_bytes() as u64);
        }
        self.handle(Event::Done(Transfer::Step(token)));
    }

    fn end(&mut self, request: RequestId, result: Result<Status>) {
        let result =
            if self.devices.is_some() { self.end_on_device(request, result) } else { result };
        let panic = self.requests.call_buffers_mut(request).and_then(|buffers| {
            self.spare_scratch.push(core::mem::take(&mut buffers.scratch));
            buffers.panic.take()
        });
        if result.is_err() {
            self.packed.forget(request);
        }
        self.requests.end(request, panic.map_or(Ok(result), Err));
    }
}
