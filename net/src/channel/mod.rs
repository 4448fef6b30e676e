//! A rank's channels together: shared memory to the ranks that it reaches, and UCX or TCP to the rest.

mod job_info;
mod keys;
#[cfg_attr(not(target_os = "linux"), path = "no_shm.rs")]
mod shm;
mod tcp;
mod tls;
mod ucx;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use mio::{Events, Interest, Poll, Token, Waker, unix::SourceFd};
use rankwise_core::{
    Rank, Result,
    proto::Event,
    runtime::{Channel, PayloadId, Runtime},
    wire::{Compressible, Frame},
};
use rustc_hash::FxHashSet;

use self::tcp::Tcp;
pub(crate) use self::{
    job_info::JobInfo,
    keys::{MAC_BYTES, Purpose},
    shm::{Listener, Shm},
    tcp::SocketOptions,
    tls::{LEAST_TOKEN_BYTES, Session, Undecryptable},
    ucx::Ucx,
};
pub use self::{
    job_info::Locality,
    keys::{Credentials, Key, Nonce},
    tcp::{Answer, Greeting, LinkHandshake},
};
use crate::os::{Waiting, refusal, would_block};

/// For whatever has only to end a wait.
const BELL: Token = Token(usize::MAX - 1);

/// What the user has said about shared memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShmSettings {
    /// The most that a rank's rings to its neighbours may take together.
    pub bytes: usize,
    /// Having to fall back on TCP is an error.
    pub is_required: bool,
}

pub(crate) struct Channels {
    pub tcp: Tcp,
    pub shm: Option<Shm>,
    pub ucx: Option<Box<Ucx>>,
    pub waiting: Waiting,
    /// How many commands have been executed since anything was read.
    pub commands_since_read: u32,
    /// Frames for TCP stay in their outboxes, to be written together with those that follow.
    pub holds_writes: bool,
    rank: Rank,
    poll: Poll,
    events: Events,
    /// The peers of which a link has ended in mid-payload.
    cut_short: FxHashSet<Rank>,
}

impl Channels {
    /// TCP alone. Also returns what ends a [`Self::wait`] from another thread.
    pub fn new(
        rank: Rank,
        job_info: Option<JobInfo>,
        options: SocketOptions,
    ) -> Result<(Self, Waker)> {
        let open = || {
            let poll = Poll::new()?;
            let bell = Waker::new(poll.registry(), BELL)?;
            let mut tcp = Tcp::new(rank, options, Arc::new(poll.registry().try_clone()?));
            job_info.map(|job_info| tcp.open(job_info)).transpose()?;
            let channels = Self {
                tcp,
                shm: None,
                ucx: None,
                waiting: Waiting::default(),
                commands_since_read: 0,
                holds_writes: false,
                rank,
                poll,
                events: Events::with_capacity(256),
                cut_short: FxHashSet::default(),
            };
            Ok((channels, bell))
        };
        open().map_err(|error| refusal(rank, "watch its sockets", &error))
    }

    /// Whether no frame waits to be written.
    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        self.tcp.is_flushed()
            && self.shm.as_ref().is_none_or(Shm::is_flushed)
            && self.ucx.as_deref().is_none_or(Ucx::is_flushed)
    }

    /// Has `ucx` carry the data that TCP would.
    pub fn add_ucx(&mut self, ucx: Ucx, runtime: &mut Runtime) {
        (self.ucx, self.tcp.is_secondary) = (Some(Box::new(ucx)), true);
        runtime.channel_notes = Some(Default::default());
    }

    /// Takes the ranks of a job that has grown.
    pub fn extend(&mut self, addresses: &[SocketAddr], localities: &[Locality]) {
        self.tcp.extend(addresses);
        self.shm.iter_mut().for_each(|shm| shm.extend(localities));
    }

    /// Whether data may come over TCP.
    #[inline]
    pub fn has_data_links(&self) -> bool {
        self.tcp.has_links() && !self.tcp.is_secondary
    }

    /// Whether only a poll says where data has come. Up to a few links are simply tried in turn.
    #[inline]
    pub fn needs_poll(&self) -> bool {
        !self.tcp.has_few_links() && !self.tcp.is_secondary
    }

    /// How soon to try again, if the system has put off the delivery of a ring.
    #[inline]
    pub fn next_retry(&self) -> Option<Duration> {
        self.shm.as_ref().and_then(Shm::next_retry)
    }

    /// Waits for an event on any socket, and returns whether there was one.
    pub fn wait(&mut self, timeout: Option<Duration>, runtime: &mut Runtime) -> bool {
        let next_retry = self.next_retry();
        let timeout = timeout.into_iter().chain(next_retry).chain(self.tcp.next_redial()).min();
        if let Err(error) = self.poll(timeout)
            && !would_block(&error)
        {
            runtime.handle(Event::Abort(refusal(self.rank, "watch its sockets", &error)));
        }
        let for_shm = |event: &&mio::event::Event| Shm::owns(event.token());
        if let Some(shm) = &mut self.shm {
            let events = self.events.iter().filter(for_shm);
            events.for_each(|event| shm.handle_event(event.token(), runtime));
        }
        let for_tcp = self.events.iter().filter(|event| !for_shm(event) && event.token() != BELL);
        self.tcp.handle_events(for_tcp, runtime);
        self.ucx.iter_mut().for_each(|ucx| _ = ucx.take_notes(runtime));
        if let (Some(shm), Some(_)) = (&mut self.shm, next_retry) {
            for (rank, outbox) in shm.retry_deliveries(runtime) {
                self.tcp.connect(rank, runtime);
                outbox
                    .into_frames()
                    .for_each(|(frame, payload)| self.tcp.send(rank, frame, payload, runtime));
            }
        }
        self.report_the_gone(runtime);
        !self.events.is_empty()
    }

    fn poll(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let Some(ucx) = self.ucx.as_mut().filter(|_| timeout != Some(Duration::ZERO)) else {
            return self.poll.poll(&mut self.events, timeout);
        };
        let Some(descriptor) = ucx.arm_worker() else {
            return self.poll.poll(&mut self.events, Some(Duration::ZERO));
        };
        // The poll reports only changes. Registering anew makes it report what UCX has left unread, too.
        self.poll.registry().register(&mut SourceFd(&descriptor), BELL, Interest::READABLE)?;
        let polled = self.poll.poll(&mut self.events, timeout);
        self.poll.registry().deregister(&mut SourceFd(&descriptor)).and(polled)
    }

    #[inline(never)]
    fn write_to_ucx(&mut self, runtime: &mut Runtime) -> bool {
        let has_written = self.ucx.as_mut().is_some_and(|ucx| ucx.write(runtime));
        self.send_ucx_notes(runtime);
        has_written
    }

    fn send_ucx_notes(&mut self, runtime: &mut Runtime) {
        for (to, note) in self.ucx.iter_mut().flat_map(|ucx| ucx.notes.drain(..)) {
            self.tcp.connect(to, runtime);
            self.tcp.send(to, note, None, runtime);
        }
    }

    /// A peer is gone once all its links and rings have ended.
    #[inline(never)]
    fn report_the_gone(&mut self, runtime: &mut Runtime) {
        while let Some((rank, is_cut_short)) = self
            .tcp
            .ended
            .pop()
            .map(|rank| (rank, false))
            .or_else(|| self.shm.as_mut()?.take_ended())
        {
            self.cut_short.extend(is_cut_short.then_some(rank));
            let is_heard = self.tcp.hears_from(rank, runtime)
                | self.shm.as_mut().is_some_and(|shm| shm.hears_from(rank, runtime));
            if !is_heard && let Some(is_mid_payload) = self.tcp.count_as_gone(rank, runtime) {
                tracing::debug!(rank, "its last link has ended");
                let is_cut_short = is_mid_payload
                    | self.ucx.as_mut().is_some_and(|ucx| ucx.disconnect(rank, runtime));
                runtime.handle_closed(rank, is_cut_short || self.cut_short.contains(&rank));
            }
        }
    }
}

impl Channel for Channels {
    fn connect(&mut self, peer: Rank, runtime: &mut Runtime) {
        if let Some(shm) = self.shm.as_mut().filter(|_| !self.tcp.has_dialled(peer)) {
            shm.connect(peer, runtime);
        }
        if !self.shm.as_ref().is_some_and(|shm| shm.reaches(peer)) {
            self.tcp.connect(peer, runtime);
        }
    }

    #[inline]
    fn send(&mut self, to: Rank, frame: Frame, payload: Option<PayloadId>, runtime: &mut Runtime) {
        if !self.shm.as_ref().is_some_and(|shm| shm.reaches(to)) {
            self.connect(to, runtime);
        }
        match (&mut self.shm, &mut self.ucx) {
            (Some(shm), _) if shm.reaches(to) => shm.send(to, frame, payload, runtime),
            (_, Some(ucx)) if ucx.carries(to, &frame) => ucx.send(to, frame, payload, runtime),
            // Its UCX connection has just ended, which will fail the call.
            _ if let Some(id) = payload.filter(|&id| runtime.payload_on_device(id).is_some()) => {
                runtime.handle_sent(id);
            }
            _ => self.tcp.send(to, frame, payload, runtime),
        }
    }

    fn cancel(&mut self, runtime: &mut Runtime) {
        self.tcp.cancel(runtime);
        self.shm.iter_mut().for_each(|shm| shm.cancel(runtime));
        self.ucx.iter_mut().for_each(|ucx| ucx.cancel(runtime));
        // A note of a connection that this has closed must not be overtaken by a `shrink`.
        self.send_ucx_notes(runtime);
    }

    #[inline]
    fn write(&mut self, runtime: &mut Runtime) -> bool {
        self.shm.as_mut().is_some_and(|shm| shm.write(runtime))
            | (self.ucx.is_some() && self.write_to_ucx(runtime))
            | (!self.tcp.is_flushed() && !self.holds_writes && self.tcp.write(runtime))
    }

    #[inline]
    fn read(&mut self, runtime: &mut Runtime) -> bool {
        self.commands_since_read = 0;
        let has_read = self.shm.as_mut().is_some_and(|shm| shm.read(runtime))
            | (self.tcp.has_links() && self.tcp.read(runtime))
            | self.ucx.as_mut().is_some_and(|ucx| ucx.read(runtime));
        let has_ended = !self.tcp.ended.is_empty();
        if has_ended {
            self.report_the_gone(runtime);
        }
        has_read || has_ended
    }

    fn arm(&mut self, is_armed: bool) {
        self.shm.iter_mut().for_each(|shm| shm.arm(is_armed));
    }

    #[inline(always)]
    fn has_fast_path(&self) -> bool {
        self.shm.is_some()
    }

    #[inline(always)]
    fn try_send(
        &mut self,
        to: Rank,
        header: &impl Compressible,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        self.shm.as_mut().is_some_and(
            #[inline(always)]
            |shm| shm.try_send(to, header, fill),
        )
    }

    /// It waits some microseconds for the frame.
    #[inline(always)]
    fn try_receive<H: Compressible, T>(
        &mut self,
        from: Rank,
        take: impl FnOnce(&H, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let shm = self.shm.as_mut()?;
        self.commands_since_read = 0;
        if shm.await_chunk(from, &mut self.waiting) { shm.try_receive(from, take) } else { None }
    }
}
