//! How a connection to a peer begins and ends. The two ranks tell each other by notes, which go over TCP.

use rankwise_core::{
    Error, ErrorKind, Rank,
    proto::Event,
    runtime::{ChannelNote, Garbled, Outbox, Runtime},
    wire::{Frame, Traffic},
};
use serde::{Deserialize, Serialize};

use super::{Ucx, inbox::Rendezvous, transfers::Operation, worker::Endpoint};
use crate::channel::keys::Purpose;

pub(super) const TAG_BYTES: usize = 16;

/// Starts every message: the sender's rank, and a MAC that only this job's ranks can make.
type Tag = [u8; TAG_BYTES];

pub(super) struct Peer {
    pub state: State,
    pub outbox: Outbox,
    /// The frames that have left the outbox, and those from it that the runtime has been given.
    pub sent: Traffic,
    pub received: Traffic,
    pub own_tag: Tag,
    its_tag: Tag,
    /// A payload from it has come only in part.
    pub is_cut_short: bool,
    /// The groups that may have lost frames have failed. Later ones use TCP.
    is_reported: bool,
}

pub(super) enum State {
    /// It has been sent this rank's address. These large payloads have come before its own.
    Connecting(Vec<(Frame, Rendezvous)>),
    Connected(Endpoint),
    /// Its endpoint is left to the worker, and it is about to be closed.
    Abandoned,
    /// For good. If it is still there, TCP serves instead.
    Closed,
}

/// Each is sent once, and answered in kind.
#[derive(Deserialize, Serialize)]
enum Note<'a> {
    Address {
        worker: &'a [u8],
        has_cuda: bool,
    },
    /// The sender has closed the connection for this reason, and has got only those frames.
    Broken(&'a str, Traffic),
}

impl Ucx {
    /// Begins to connect, if that has not been done.
    pub(super) fn peer(&mut self, rank: Rank) -> &mut Peer {
        let tag = |from: Rank, to: Rank| {
            let ranks = [from as u32, to as u32].map(u32::to_le_bytes);
            let mac = self.key.mac(Purpose::UcxTag, ranks.as_flattened());
            std::array::from_fn(|at| *ranks[0].get(at).unwrap_or(&mac.as_bytes()[at]))
        };
        self.peers.entry(rank).or_insert_with(|| {
            let address = Note::Address { worker: &self.address, has_cuda: self.has_cuda };
            self.notes.push((rank, address.to_frame()));
            Peer {
                state: State::Connecting(Vec::new()),
                outbox: Outbox::new(rank, false),
                sent: Traffic::default(),
                received: Traffic::default(),
                own_tag: tag(self.rank, rank),
                its_tag: tag(rank, self.rank),
                is_cut_short: false,
                is_reported: false,
            }
        })
    }

    /// The rank that has this tag. Only one that has been sent this rank's address can be writing, and
    /// one whose connection is closed has been told what has come.
    pub(super) fn sender(&self, tag: &Tag) -> Option<Rank> {
        let rank = u32::from_le_bytes(*tag.first_chunk()?) as Rank;
        let peer = self.peers.get(&rank).filter(|peer| !matches!(peer.state, State::Closed))?;
        // As numbers they compare in constant time.
        let [due, shown] = [peer.its_tag, *tag].map(u128::from_le_bytes);
        (due == shown).then_some(rank)
    }

    pub(super) fn handle_note(&mut self, note: &ChannelNote, runtime: &mut Runtime) {
        let from = note.from;
        match postcard::from_bytes(&note.bytes) {
            Ok(Note::Address { worker, has_cuda }) => {
                let State::Connecting(early) = &mut self.peer(from).state else { return };
                let early = std::mem::take(early);
                // SAFETY: it comes from a rank of this job, and ranks trust each other.
                match unsafe { self.worker.connect(worker) } {
                    Ok(endpoint) => {
                        self.peer(from).state = State::Connected(endpoint);
                        runtime.set_device_link(from, self.has_cuda && has_cuda);
                    }
                    Err(status) => self.break_off(from, &status.to_string(), runtime),
                }
                early
                    .into_iter()
                    .for_each(|(frame, data)| self.receive(from, frame, data, runtime));
            }
            // The note shows that the peer is alive, so no report of its loss will end what waits for it.
            Ok(Note::Broken(cause, arrived)) => {
                self.abandon_if_idle(from);
                self.break_off(from, cause, runtime);
                let ranks = [self.rank.min(from), self.rank.max(from)];
                let message = format!(
                    "UCX has no connection between {}: {cause}; RANKWISE_TRANSPORT=tcp does without it",
                    Error::name_ranks(&ranks)
                );
                let error = Error::new(ErrorKind::Io, ranks, message);
                if self.is_first_report(from) {
                    for &group in &note.groups {
                        runtime.handle(Event::Fail(group, error.clone()));
                    }
                }
                runtime.handle(Event::Lost(from, self.peer(from).sent.without(arrived)));
            }
            Err(_) => runtime.handle(Event::Abort(Garbled("note").error(from, self.rank))),
        }
    }

    /// Leaves an endpoint to the worker, in place of closing it. Over TCP, UCX uses freed memory if a socket is
    /// reset whose own endpoint was closed in mid-write, as the peer's may have been.
    fn abandon_if_idle(&mut self, rank: Rank) {
        let is_idle = !self.worker.in_flight().any(|operation| operation.peer == rank);
        if is_idle && let state @ State::Connected(_) = &mut self.peer(rank).state {
            *state = State::Abandoned;
        }
    }

    /// For a peer that does not finish a transfer, and so may never answer either.
    pub(super) fn give_up_on(&mut self, rank: Rank, runtime: &mut Runtime) {
        let cause = format!("rank {rank} stalled in a transfer");
        self.break_off(rank, &cause, runtime);
        if self.is_first_report(rank) {
            runtime.handle(Event::Unreachable(rank, Error::new(ErrorKind::Timeout, [rank], cause)));
        }
    }

    fn is_first_report(&mut self, rank: Rank) -> bool {
        !std::mem::replace(&mut self.peer(rank).is_reported, true)
    }

    /// Closes the connection to a peer that may be alive, and tells it.
    pub(super) fn break_off(&mut self, rank: Rank, cause: &str, runtime: &mut Runtime) {
        if self.close(rank, runtime) {
            tracing::debug!(rank, cause, "its UCX connection has ended");
            let note = Note::Broken(cause, self.peer(rank).received);
            self.notes.push((rank, note.to_frame()));
        }
    }

    /// False if it was closed already. What is in flight fails a little later.
    pub(super) fn close(&mut self, rank: Rank, runtime: &mut Runtime) -> bool {
        let Some(peer) = self.peers.get_mut(&rank) else { return false };
        while let Some((frame, payload)) = peer.outbox.pop() {
            peer.sent.add(&frame);
            payload.inspect(|&id| runtime.handle_sent(id));
        }
        runtime.set_device_link(rank, false);
        match std::mem::replace(&mut peer.state, State::Closed) {
            State::Connecting(early) => {
                early.into_iter().for_each(|(_, data)| self.worker.decline(data))
            }
            State::Connected(endpoint) => {
                self.worker.close(endpoint, Operation::without_data(rank))
            }
            State::Abandoned => {}
            State::Closed => return false,
        }
        true
    }
}

impl Note<'_> {
    fn to_frame(&self) -> Frame {
        Frame::Channel(postcard::to_stdvec(self).expect("a vector takes any note"))
    }
}
