//! The links of one rank, made on first use.
//!
//! Either end may dial, so that a rank notices the death of a peer that it only waits for. If both
//! do, the higher rank moves over to the lower one's link and closes its own. Frames may pass each
//! other meanwhile, which endpoints allow.

mod acceptor;
mod endings;
mod handshake;
mod link;

use std::{
    io,
    io::IoSlice,
    net::{Shutdown, SocketAddr},
    sync::Arc,
};

use mio::{Interest, Registry, Token, net::TcpStream};
use rankwise_core::{
    Rank,
    proto::Event,
    runtime::{Channel, Outbox, PayloadId, Runtime},
    wire::Frame,
};
use rustc_hash::FxHashMap;
use slab::Slab;
use socket2::SockRef;

pub use self::handshake::{Answer, Greeting, LinkHandshake};
use self::{
    acceptor::Acceptor,
    link::{End, Link},
};
use super::job_info::JobInfo;
use crate::os::{CloseOnFork, is_cut_off, refusal, sockets, system, uninterrupted, would_block};

const LISTENER: Token = Token(usize::MAX);
/// Payloads are reduced out of a buffer of this size, which stays in a core's own cache.
const READ_BUFFER_BYTES: usize = 256 << 10;
/// Up to this many links, trying to read each is quicker than asking which has data.
const FEW_LINKS: usize = 2;
/// One vectored write has at most so many pieces, and takes no further frame after so many bytes.
const MOST_PIECES: usize = 64;
const WRITE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct SocketOptions {
    pub buffer_bytes: Option<usize>,
    pub has_checksums: bool,
    pub encrypts: bool,
}

pub(crate) struct Tcp {
    pub registry: Arc<Registry>,
    /// The peers of which a link has ended or was refused, and whether in mid-payload.
    pub ended: Vec<(Rank, bool)>,
    /// Another channel carries the data, so a link is read only when a poll says so.
    pub is_secondary: bool,
    me: Rank,
    addresses: Vec<SocketAddr>,
    acceptor: Option<Acceptor>,
    options: SocketOptions,
    links: Slab<Link>,
    peers: Peers,
    /// The peers whose outbox is not empty.
    unflushed: Vec<Rank>,
    buffer: Box<[u8]>,
}

struct Peers {
    by_rank: FxHashMap<Rank, Peer>,
    has_checksums: bool,
}

struct Peer {
    outbox: Outbox,
    /// The link that is written to.
    link: Option<usize>,
    /// The link to move over to after the frame that is being written.
    successor: Option<usize>,
    /// A write or dial has failed, so frames for this peer are dropped.
    is_unwritable: bool,
    /// It cannot be reached, so the end of its links does not show that it is gone.
    is_cut_off: bool,
}

impl Peers {
    fn get(&mut self, rank: Rank) -> &mut Peer {
        self.by_rank.entry(rank).or_insert_with(|| {
            let outbox = Outbox::new(rank, self.has_checksums);
            Peer { outbox, link: None, successor: None, is_unwritable: false, is_cut_off: false }
        })
    }
}

impl Channel for Tcp {
    fn connect(&mut self, peer: Rank, runtime: &mut Runtime) {
        if self.has_dialled(peer) {
            return;
        }
        let dialled =
            uninterrupted(|| CloseOnFork::open(|| TcpStream::connect(self.addresses[peer])));
        match dialled.and_then(|stream| self.add(Link::new(stream, peer, true))) {
            Ok(key) => self.peers.get(peer).link = Some(key),
            Err(error) => self.dial_failed(peer, &error, runtime),
        }
    }

    fn send(&mut self, to: Rank, frame: Frame, payload: Option<PayloadId>, _: &mut Runtime) {
        let outbox = &mut self.peers.get(to).outbox;
        self.unflushed.extend(outbox.is_empty().then_some(to));
        outbox.push(frame, payload);
    }

    fn cancel(&mut self, runtime: &mut Runtime) {
        self.unflushed.retain(|&rank| {
            let outbox = &mut self.peers.get(rank).outbox;
            outbox.retract(runtime);
            !outbox.is_empty()
        });
    }

    /// Makes one write to each peer that has frames waiting.
    fn write(&mut self, runtime: &mut Runtime) -> bool {
        let nths = 0..self.unflushed.len();
        let has_moved = nths
            .fold(false, |has_moved, nth| has_moved | self.write_to(self.unflushed[nth], runtime));
        self.unflushed.retain(|&rank| !self.peers.get(rank).outbox.is_empty());
        has_moved
    }

    /// Makes one read on each link that may have data.
    fn read(&mut self, runtime: &mut Runtime) -> bool {
        let (tries_all, mut has_read) = (self.has_few_links() && !self.is_secondary, false);
        let may_have_data = |link: &Link| !link.is_connecting && (link.is_readable || tries_all);
        let ended = self.links.iter_mut().filter(|(_, link)| may_have_data(link)).find_map(
            |(key, link)| {
                let read = link.read_frames(&mut self.buffer, runtime);
                Some((key, link.peer, read.map(|came| has_read |= came || link.is_readable).err()?))
            },
        );
        let Some((key, rank, end)) = ended else { return has_read };
        match end {
            End::Garbled(garbled) => runtime.handle(Event::Abort(garbled.error(rank, self.me))),
            End::CutOff(error) => self.cut_off(rank, &error, runtime),
            End::Closed => {}
        }
        let link = self.remove(key);
        self.ended.push((rank, link.is_mid_payload()));
        true
    }
}

impl Tcp {
    pub fn new(
        rank: Rank,
        job_info: Option<JobInfo>,
        options: SocketOptions,
        registry: Arc<Registry>,
    ) -> io::Result<Self> {
        let (addresses, acceptor) = match job_info {
            Some(JobInfo { key, nonce, addresses, listener, .. }) => {
                let size = addresses.len();
                let handshake = LinkHandshake::new(key, nonce, rank, size);
                (addresses, Some(Acceptor::new(listener, handshake, size, &registry, LISTENER)?))
            }
            None => (Vec::new(), None),
        };
        Ok(Self {
            registry,
            ended: Vec::new(),
            is_secondary: false,
            me: rank,
            addresses,
            acceptor,
            options,
            links: Slab::new(),
            peers: Peers { by_rank: FxHashMap::default(), has_checksums: options.has_checksums },
            unflushed: Vec::new(),
            buffer: vec![0; READ_BUFFER_BYTES].into(),
        })
    }

    /// Whether it has a link to write to `rank`, or has had one.
    pub fn has_dialled(&self, rank: Rank) -> bool {
        self.peers.by_rank.get(&rank).is_some_and(|peer| peer.link.is_some() || peer.is_unwritable)
    }

    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        self.unflushed.is_empty()
    }

    #[inline]
    pub fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    /// Whether a read finds data without a poll first.
    pub fn has_few_links(&self) -> bool {
        self.links.len() <= FEW_LINKS
    }

    /// False if no write was possible.
    fn write_to(&mut self, rank: Rank, runtime: &mut Runtime) -> bool {
        let peer = self.peers.get(rank);
        peer.move_over(&mut self.links);
        let Some(link) = peer.link.filter(|_| !peer.is_unwritable).map(|key| &mut self.links[key])
        else {
            peer.outbox.discard(runtime);
            return true;
        };
        if !link.is_writable || link.is_handshaking() {
            return false;
        }
        let mut slices = [IoSlice::new(&[]); MOST_PIECES];
        let pieces = slices.iter_mut().zip(peer.outbox.pieces(WRITE_BYTES, runtime));
        let count = pieces.map(|(slot, piece)| *slot = IoSlice::new(piece)).count();
        match link.write(&slices[..count]) {
            Ok(bytes) => peer.outbox.advance(bytes, runtime),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => link.is_writable = false,
            Err(error) if would_block(&error) => {}
            Err(error) if is_cut_off(&error) => self.cut_off(rank, &error, runtime),
            // What the peer wrote before it went is still read, and then its loss is reported.
            Err(_) => peer.is_unwritable = true,
        }
        true
    }

    /// Takes what one poll has found.
    pub fn handle_events<'a>(
        &mut self,
        events: impl Iterator<Item = &'a mio::event::Event>,
        runtime: &mut Runtime,
    ) {
        let mut has_pending = false;
        for event in events {
            let Some(link) = self.links.get_mut(event.token().0) else {
                has_pending = true;
                continue;
            };
            if let (true, Some(acceptor)) = (link.is_connecting, &mut self.acceptor)
                && let Err(error) = link.finish_dial(acceptor, self.options.encrypts)
            {
                let rank = self.remove(event.token().0).peer;
                self.dial_failed(rank, &error, runtime);
            } else if !link.is_connecting {
                let is_over = event.is_error() || event.is_read_closed();
                link.is_ending |= is_over;
                link.is_readable |= event.is_readable() || is_over;
                link.is_writable |= event.is_writable() || is_over;
            }
        }
        if has_pending {
            self.accept(runtime);
        }
    }

    /// Tells all peers that nothing more will be written.
    pub fn shut_down(&mut self) {
        for (_, link) in &self.links {
            // It fails only on a link that is broken already.
            let _ = link.stream.shutdown(Shutdown::Write);
        }
    }

    /// Whether a frame waits for a peer to answer in TLS's handshake.
    pub fn is_handshaking(&self) -> bool {
        let mut links = self.unflushed.iter().filter_map(|rank| self.peers.by_rank[rank].link);
        links.any(|key| self.links[key].is_handshaking())
    }

    /// Whether closing now would lose nothing that was written.
    pub fn is_delivered(&self) -> bool {
        self.links.iter().all(|(_, link)| link.is_connecting || system::is_delivered(&link.stream))
    }

    fn add(&mut self, mut link: Link) -> io::Result<usize> {
        sockets::set_options(&*link.stream)?;
        if let Some(bytes) = self.options.buffer_bytes {
            SockRef::from(&*link.stream).set_send_buffer_size(bytes)?;
            SockRef::from(&*link.stream).set_recv_buffer_size(bytes)?;
        }
        let (key, interest) = (self.links.vacant_key(), Interest::READABLE | Interest::WRITABLE);
        self.registry.register(&mut *link.stream, Token(key), interest)?;
        Ok(self.links.insert(link))
    }

    /// Takes in the links that peers have dialled.
    fn accept(&mut self, runtime: &mut Runtime) {
        if let Err(error) = self.accept_links() {
            runtime.handle(Event::Abort(refusal(self.me, "accept a link", &error)));
        }
    }

    fn accept_links(&mut self) -> io::Result<()> {
        let Some(acceptor) = &mut self.acceptor else { return Ok(()) };
        for (rank, stream, answer) in acceptor.meet(&self.registry)? {
            let mut link = Link::new(stream, rank, false);
            if self.options.encrypts {
                link.encrypt(&answer)?;
            }
            let key = self.add(link)?;
            let peer = self.peers.get(rank);
            match peer.link {
                None => peer.link = Some(key),
                Some(own) if self.links[own].is_dialled && rank < self.me => {
                    peer.successor = Some(key);
                    peer.move_over(&mut self.links);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}

impl Peer {
    fn move_over(&mut self, links: &mut Slab<Link>) {
        if self.successor.is_some()
            && !self.outbox.is_mid_frame()
            && !self.link.is_some_and(|own| links[own].is_mid_write())
            && let Some(old) = std::mem::replace(&mut self.link, self.successor.take())
        {
            if links[old].is_connecting {
                links.remove(old);
            } else {
                // The peer closes its end in turn, and that removes the link here.
                let _ = links[old].stream.shutdown(Shutdown::Write);
            }
        }
    }
}
