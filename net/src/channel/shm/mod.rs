//! Shared memory: the rings of one rank, to and from the others on its host. Each is made by its
//! producer, on first use.

mod delivery;
mod listener;
mod receiver;
mod ring;
mod segment;
mod selector;
mod sender;
mod single_copy;

use std::{collections::VecDeque, io, sync::Arc, time::Instant};

use mio::{Interest, Registry, Token, net::UnixStream};
use rankwise_core::{
    Error, ErrorKind, Rank, Result,
    proto::Event,
    runtime::{Channel, Garbled, PayloadId, Runtime},
    wire::{Compressible, Frame},
};
use rustix::process::{Resource, getrlimit};

pub(crate) use self::listener::Listener;
use self::{delivery::Delivery, receiver::RingReceiver, segment::Segment, sender::RingSender};
use super::ShmSettings;
use crate::{
    channel::Locality,
    os::{CloseOnFork, Waiting, refusal, sockets, sync, would_block},
};

/// Tokens from this on are for rings: the listener and its callers, then two for each rank.
const LISTENER: usize = usize::MAX / 2;
/// Callers that have yet to say who they are; beyond this, and one for each rank, the oldest is dropped.
const MOST_PENDING: usize = 64;
/// How many chunks of one ring are read before the others get their turn.
const CHUNKS_AT_ONCE: usize = 2;

pub(crate) struct Shm {
    rank: Rank,
    registry: Arc<Registry>,
    key: [u8; 32],
    localities: Vec<Locality>,
    listener: Listener,
    is_required: bool,
    bulk_bytes: Option<usize>,
    /// See [`RemoteProcess`](single_copy::RemoteProcess). It is boxed so that it stays where it is.
    secret: Box<u64>,
    /// By rank.
    senders: Vec<Option<Box<RingSender>>>,
    /// The ranks whose senders need a flush.
    unflushed: Vec<Rank>,
    /// The rings that the system has not let through yet, and since when it has let none.
    deliveries: Vec<Delivery>,
    refused_since: Option<Instant>,
    receivers: Vec<RingReceiver>,
    pending: VecDeque<CloseOnFork<UnixStream>>,
    /// The ranks of which a socket has ended, and whether one did so in mid-payload.
    ended: Vec<(Rank, bool)>,
}

impl Channel for Shm {
    fn connect(&mut self, peer: Rank, runtime: &mut Runtime) {
        self.open_ring(peer, runtime);
    }

    /// Only to a rank that it [reaches](Self::reaches).
    #[inline]
    fn send(&mut self, to: Rank, frame: Frame, id: Option<PayloadId>, runtime: &mut Runtime) {
        if let Some(sender) = &mut self.senders[to] {
            sender.send(frame, id, runtime);
            if !self.unflushed.contains(&to) {
                self.unflushed.push(to);
            }
        }
    }

    fn cancel(&mut self, runtime: &mut Runtime) {
        self.senders.iter_mut().flatten().for_each(|sender| sender.retract(runtime));
    }

    #[inline]
    fn write(&mut self, runtime: &mut Runtime) -> bool {
        let mut has_moved = false;
        self.unflushed.retain(|&rank| {
            self.senders[rank].as_mut().is_some_and(|sender| {
                has_moved |= sender.flush(runtime);
                !sender.outbox.is_empty()
            })
        });
        has_moved
    }

    /// Reads a little from each ring that has something.
    #[inline]
    fn read(&mut self, runtime: &mut Runtime) -> bool {
        let mut has_read = false;
        for index in (0..self.receivers.len()).rev() {
            // What is for later calls is better left in the ring than staged.
            for _ in 0..CHUNKS_AT_ONCE {
                if !self.receivers[index].has_chunk() {
                    break;
                }
                has_read = true;
                if let Err(garbled) = self.receivers[index].read(runtime) {
                    self.drop_receiver(index, Some(garbled), runtime);
                    break;
                }
                if runtime.has_actions() {
                    break;
                }
            }
        }
        has_read
    }

    fn arm(&mut self, is_armed: bool) {
        if !is_armed {
            return self.receivers.iter().for_each(RingReceiver::disarm);
        }
        self.receivers.iter().for_each(RingReceiver::arm);
        self.unflushed.iter().flat_map(|&rank| &self.senders[rank]).for_each(|sender| sender.arm());
    }

    fn has_fast_path(&self) -> bool {
        true
    }

    #[inline(always)]
    fn try_send(
        &mut self,
        to: Rank,
        header: &impl Compressible,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(sender) = &mut self.senders[to] else { return false };
        let is_sent = sender.push_whole(header, fill);
        sender.wake_consumer();
        is_sent
    }

    #[inline(always)]
    fn try_receive<H: Compressible, T>(
        &mut self,
        from: Rank,
        take: impl FnOnce(&H, &[u8]) -> Option<T>,
    ) -> Option<T> {
        self.receivers.iter_mut().find(|receiver| receiver.peer == from)?.take_whole(take)
    }
}

impl Shm {
    pub fn new(
        rank: Rank,
        key: [u8; 32],
        localities: Vec<Locality>,
        mut listener: Listener,
        settings: ShmSettings,
        registry: Arc<Registry>,
    ) -> Result<Self> {
        let cannot = |error| refusal(rank, "set up shared memory", &error);
        registry
            .register(&mut *listener.listener, Token(LISTENER), Interest::READABLE)
            .map_err(cannot)?;
        let others =
            localities.iter().filter(|locality| locality.host == listener.locality.host).count()
                - 1;
        // To make a larger file than this limit allows would raise a signal.
        let most = getrlimit(Resource::Fsize).current.map_or(usize::MAX, |bytes| bytes as usize);
        let bulk_bytes = Segment::bulk_within(most.min(settings.bytes / others.max(1)));
        if bulk_bytes.is_none() && settings.is_required {
            let (each, all) = (Segment::LEAST_BYTES, others * Segment::LEAST_BYTES);
            let message = format!(
                "rank {rank} needs {all} bytes of shared memory, in files of {each}; raise \
                 RANKWISE_SHM_BYTES or `ulimit -f`, or set RANKWISE_TRANSPORT to auto"
            );
            return Err(Error::new(ErrorKind::Io, [rank], message));
        }
        Ok(Self {
            rank,
            registry,
            key,
            senders: localities.iter().map(|_| None).collect(),
            localities,
            listener,
            is_required: settings.is_required,
            bulk_bytes,
            secret: Box::new(getrandom::u64().map_err(|error| cannot(io::Error::other(error)))?),
            unflushed: Vec::new(),
            deliveries: Vec::new(),
            refused_since: None,
            receivers: Vec::new(),
            pending: VecDeque::new(),
            ended: Vec::new(),
        })
    }

    /// Takes the ranks of a job that has grown.
    pub fn extend(&mut self, localities: &[Locality]) {
        self.localities = localities.into();
        self.senders.resize_with(localities.len(), || None);
    }

    #[inline]
    pub fn reaches(&self, rank: Rank) -> bool {
        self.senders[rank].is_some()
    }

    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        self.unflushed.is_empty()
    }

    /// Whether a read would find anything.
    #[inline]
    pub fn has_chunk(&self) -> bool {
        self.receivers.iter().any(RingReceiver::has_chunk)
    }

    /// Waits some microseconds for a chunk from a rank, and returns whether one has come.
    #[inline(always)]
    pub fn await_chunk(&self, from: Rank, waiting: &mut Waiting) -> bool {
        let receiver = self.receivers.iter().find(|receiver| receiver.peer == from);
        receiver.is_some_and(
            #[inline(always)]
            |receiver| waiting.briefly(|| receiver.has_chunk()),
        )
    }

    /// Whether `token` is one that [`Self::handle_event`] takes.
    pub fn owns(token: Token) -> bool {
        (LISTENER..LISTENER + LISTENER / 2).contains(&token.0)
    }

    pub fn handle_event(&mut self, token: Token, runtime: &mut Runtime) {
        let Some(offset) = (token.0 - LISTENER).checked_sub(1) else {
            return self.accept_rings(runtime);
        };
        let rank = offset / 2;
        if offset % 2 == 0 {
            if let Some(mut sender) =
                self.senders[rank].take_if(|sender| listener::has_ended(&sender.socket))
            {
                sender.outbox.discard(runtime);
                self.deliveries.retain(|delivery| delivery.to != rank);
                self.ended.push((rank, false));
            }
        } else if let Some(index) = self.receivers.iter().position(|receiver| receiver.peer == rank)
            && listener::has_ended(&self.receivers[index].socket)
        {
            let receiver = &mut self.receivers[index];
            let garbled =
                std::iter::from_fn(|| receiver.has_chunk().then(|| receiver.read(runtime)))
                    .find_map(Result::err);
            self.drop_receiver(index, garbled, runtime);
        }
    }

    /// A rank that a ring has ended with, and whether that was in the middle of a payload.
    pub fn take_ended(&mut self) -> Option<(Rank, bool)> {
        self.ended.pop()
    }

    /// Whether more may yet come from `rank`. Its last words may be in a ring that is still at the listener.
    pub fn hears_from(&mut self, rank: Rank, runtime: &mut Runtime) -> bool {
        self.accept_rings(runtime);
        self.receivers.iter().any(|receiver| receiver.peer == rank)
    }

    fn accept_rings(&mut self, runtime: &mut Runtime) {
        let waiting = std::mem::take(&mut self.pending);
        let mut outcome = waiting.into_iter().try_for_each(|socket| self.admit(socket));
        while outcome.is_ok() {
            outcome = match sockets::accept(|| self.listener.listener.accept()) {
                Ok(Some((mut socket, _))) => {
                    (self.registry.register(&mut *socket, Token(LISTENER), Interest::READABLE))
                        .and_then(|()| self.admit(socket))
                }
                Ok(None) => return,
                Err(error) => Err(error),
            };
        }
        let cannot = |error| refusal(self.rank, "take in a peer's shared memory", &error);
        outcome.unwrap_or_else(|error| runtime.handle(Event::Abort(cannot(error))));
    }

    /// An error only if a real peer's ring is lost. Anyone else is just dropped.
    fn admit(&mut self, mut socket: CloseOnFork<UnixStream>) -> io::Result<()> {
        match listener::collect(&socket) {
            Ok((offer, remote, file)) if self.proof(offer.rank, self.rank) == offer.proof => {
                let (peer, file) =
                    (offer.rank as Rank, file.ok_or(io::Error::from(rustix::io::Errno::MFILE))?);
                let token = Token(LISTENER + 2 + 2 * peer);
                self.registry.reregister(&mut *socket, token, Interest::READABLE)?;
                self.receivers.push(RingReceiver::new(peer, socket, Segment::open(&file)?, remote));
            }
            Err(error) if would_block(&error) => {
                self.pending.push_front(socket);
                self.pending.truncate(MOST_PENDING + self.localities.len());
            }
            _ => {}
        }
        Ok(())
    }

    fn drop_receiver(&mut self, index: usize, garbled: Option<Garbled>, runtime: &mut Runtime) {
        let receiver = self.receivers.swap_remove(index);
        garbled.inspect(|garbled| {
            runtime.handle(Event::Abort(garbled.error(receiver.peer, self.rank)))
        });
        self.ended.push((receiver.peer, receiver.is_mid_payload()));
    }

    fn proof(&self, from: u64, to: Rank) -> blake3::Hash {
        let words = [*b"ring\0\0\0\0", from.to_le_bytes(), (to as u64).to_le_bytes()];
        blake3::keyed_hash(&self.key, words.as_flattened())
    }
}
