//! UCX, for RDMA networks.
//!
//! It carries the frames of calls and messages. Each pair of ranks also keeps its TCP link, which proves
//! who they are, brings UCX's addresses, carries all that is about failures, and shows a death at once.

mod api;
mod context;
mod inbox;
mod peer;
#[cfg(test)]
mod tests;
mod transfers;
mod worker;

use std::{
    net::{IpAddr, Ipv4Addr},
    os::fd::RawFd,
    thread,
    time::{Duration, Instant},
};

use rankwise_core::{
    Error, ErrorKind, Rank, Result,
    runtime::{Channel, PayloadId, Runtime},
    wire::Frame,
};
use rustc_hash::FxHashMap;

use self::{
    api::Api,
    context::Context,
    inbox::Messages,
    peer::{Peer, State},
    transfers::{Buffers, Operation},
    worker::Worker,
};
use super::keys::Key;
use crate::os::{network, system};

/// How long a failed call waits for its peers to finish any more of its transfers, before it closes their connection by force.
const CANCEL_PATIENCE: Duration = Duration::from_millis(500);
const NAP: Duration = Duration::from_micros(100);

pub(crate) struct Ucx {
    /// Frames for TCP to send.
    pub notes: Vec<(Rank, Frame)>,
    rank: Rank,
    key: Key,
    worker: Worker<Operation>,
    address: Vec<u8>,
    has_cuda: bool,
    peers: FxHashMap<Rank, Peer>,
    /// The peers whose outbox is not empty.
    unflushed: Vec<Rank>,
    messages: Messages,
    spare_buffers: Vec<Buffers>,
}

// SAFETY: a serialized worker may be used by one thread after another, and all that belongs to it is in here.
unsafe impl Send for Ucx {}

impl Channel for Ucx {
    fn connect(&mut self, peer: Rank, _: &mut Runtime) {
        self.peer(peer);
    }

    /// Only what it [carries](Self::carries).
    fn send(&mut self, to: Rank, frame: Frame, payload: Option<PayloadId>, _: &mut Runtime) {
        let outbox = &mut self.peer(to).outbox;
        let was_empty = outbox.is_empty();
        outbox.push(frame, payload);
        self.unflushed.extend(was_empty.then_some(to));
    }

    /// UCX cannot cancel a transfer. So this lets it end, as it soon does unless the peer is frozen.
    fn cancel(&mut self, runtime: &mut Runtime) {
        self.peers.values_mut().for_each(|peer| peer.outbox.retract(runtime));
        let (mut fewest, mut start) = (usize::MAX, Instant::now());
        loop {
            let has_failed = |it: &&Operation| it.borrowed().is_some_and(|id| !runtime.is_live(id));
            let late = Vec::from_iter(self.worker.in_flight().filter(has_failed).map(|it| it.peer));
            match late.len() {
                0 => return,
                count if count < fewest => (fewest, start) = (count, Instant::now()),
                _ => {}
            }
            for rank in late.into_iter().filter(|_| start.elapsed() > CANCEL_PATIENCE) {
                self.give_up_on(rank, runtime);
            }
            self.drain(runtime);
        }
    }

    fn write(&mut self, runtime: &mut Runtime) -> bool {
        let nths = 0..self.unflushed.len();
        let has_sent = nths
            .fold(false, |has_sent, nth| has_sent | self.send_frames(self.unflushed[nth], runtime));
        self.unflushed.retain(|rank| !self.peers[rank].outbox.is_empty());
        self.finish_operations(runtime) || has_sent
    }

    fn read(&mut self, runtime: &mut Runtime) -> bool {
        let mut has_moved = self.take_notes(runtime);
        let mut messages = std::mem::take(&mut self.messages);
        has_moved |= self.worker.progress(&mut messages);
        messages.drain(|message, rendezvous| {
            has_moved = true;
            self.handle_message(message, rendezvous, runtime);
        });
        self.messages = messages;
        while let Some((endpoint, status)) = self.worker.take_failure() {
            has_moved = true;
            let is_its =
                |peer: &Peer| matches!(&peer.state, State::Connected(own) if *own == endpoint);
            if let Some((&rank, _)) = self.peers.iter().find(|(_, peer)| is_its(peer)) {
                self.break_off(rank, &status.to_string(), runtime);
            }
        }
        self.finish_operations(runtime) || has_moved
    }
}

impl Ucx {
    /// Loads the library, or says how to install it.
    pub fn load(rank: Rank) -> Result<()> {
        Self::api(rank).map(drop)
    }

    /// Whether the library loads and can open its devices.
    pub fn probe(rank: Rank) -> Result<()> {
        Self::new(rank, Key::default(), Ipv4Addr::UNSPECIFIED.into()).map(drop)
    }

    /// `own` is the address at which this rank's links are accepted.
    pub fn new(rank: Rank, key: Key, own: IpAddr) -> Result<Self> {
        let interface = network::interface_with(own).filter(|_| !system::has_rdma_device());
        // Its cache takes device memory for host memory unless it has seen it being allocated.
        let mut defaults = vec![("MEMTYPE_CACHE", "n")];
        let api = Self::api(rank)?;
        if let Some(interface) = &interface {
            // Left to itself, UCX would take its TCP over every interface, container bridges too.
            defaults.push(("NET_DEVICES", interface));
            // That makes a system call for each segment. Older versions warn of this setting.
            defaults.extend((api.version() >= (1, 19)).then_some(("TCP_TX_SEG_SIZE", "64k")));
        }
        let opened = Context::new(api, &defaults).and_then(Worker::new);
        let opened = opened.and_then(|mut worker| Ok((worker.address()?, worker)));
        let (address, worker) = opened.map_err(|status| {
            let message = format!(
                "rank {rank} cannot start UCX: {status}; check its UCX_ variables, or set \
                 RANKWISE_TRANSPORT to tcp"
            );
            Error::new(ErrorKind::Io, [rank], message)
        })?;
        let has_cuda = worker.context.has_cuda();
        let (notes, peers, unflushed, messages, spare_buffers) = Default::default();
        Ok(Self {
            notes,
            rank,
            key,
            worker,
            address,
            has_cuda,
            peers,
            unflushed,
            messages,
            spare_buffers,
        })
    }

    /// Whether `frame` is for this channel, and not for TCP.
    pub fn carries(&self, to: Rank, frame: &Frame) -> bool {
        let is_open = self.peers.get(&to).is_none_or(|peer| !matches!(peer.state, State::Closed));
        is_open && (frame.is_counted() || matches!(frame, Frame::Credit(..) | Frame::Device { .. }))
    }

    pub fn is_flushed(&self) -> bool {
        self.unflushed.is_empty() && self.notes.is_empty()
    }

    /// Acts on the notes that TCP has brought, and returns whether there were any. That must come before the
    /// program's next call, which would otherwise use a connection that its peer has closed.
    pub fn take_notes(&mut self, runtime: &mut Runtime) -> bool {
        let notes = runtime.channel_notes.as_mut().map(std::mem::take).unwrap_or_default();
        notes.iter().for_each(|note| self.handle_note(note, runtime));
        !notes.is_empty()
    }

    /// See [`Worker::arm`].
    pub fn arm_worker(&mut self) -> Option<RawFd> {
        self.worker.arm()
    }

    /// Takes in the last that came from a rank that is gone. Returns whether a payload was cut short.
    pub fn disconnect(&mut self, rank: Rank, runtime: &mut Runtime) -> bool {
        while self.peers.contains_key(&rank) && self.read(runtime) {}
        // Later frames for it must not wait for a connection.
        self.peer(rank);
        self.notes.retain(|&(to, _)| to != rank);
        self.close(rank, runtime);
        self.finish_operations(runtime);
        while self.worker.in_flight().any(|operation| operation.peer == rank) {
            self.drain(runtime);
        }
        self.peer(rank).is_cut_short
    }

    /// Has all that was sent delivered. See [`Self::is_delivered`].
    pub fn shut_down(&mut self) {
        for (&rank, peer) in &self.peers {
            if let State::Connected(endpoint) = &peer.state {
                self.worker.flush(endpoint, Operation::without_data(rank));
            }
        }
    }

    pub fn is_delivered(&self) -> bool {
        self.worker.in_flight().next().is_none()
    }

    /// Closes every connection by force, and returns once UCX has let go of all buffers.
    pub fn end(mut self, runtime: &mut Runtime) {
        for rank in Vec::from_iter(self.peers.keys().copied()) {
            self.close(rank, runtime);
        }
        while !self.is_delivered() {
            self.drain(runtime);
        }
    }

    /// Reads until nothing moves, or else takes a nap.
    fn drain(&mut self, runtime: &mut Runtime) {
        if !self.read(runtime) {
            return thread::sleep(NAP);
        }
        while self.read(runtime) {}
    }

    fn api(rank: Rank) -> Result<&'static Api> {
        Api::load().map_err(|problem| {
            let message = format!(
                "RANKWISE_TRANSPORT is ucx, but the UCX of rank {rank} {problem}; install Debian's \
                 libucx0, or conda-forge's ucx with its lib folder on LD_LIBRARY_PATH"
            );
            Error::new(ErrorKind::Io, [rank], message)
        })
    }
}
