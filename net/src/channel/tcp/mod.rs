//! The links of one rank, made on first use.
//!
//! Either end may dial, so that a rank notices the death of a peer that it only waits for. The frames of a
//! pair are one [`Stream`], which moves to the newest link: if both have dialled, or if one is reset.

mod acceptor;
mod dialling;
mod endings;
mod handshake;
mod link;

use std::{
    io,
    io::IoSlice,
    net::{Shutdown, SocketAddr},
    sync::Arc,
    time::Instant,
};

use mio::{Registry, Token};
use rankwise_core::{
    Rank,
    runtime::{Channel, Outbox, Parser, PayloadId, Runtime, Stream},
    wire::Frame,
};
use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::handshake::{Answer, Greeting, LinkHandshake};
use self::{acceptor::Acceptor, link::Link};
use super::job_info::JobInfo;
use crate::os::{is_cut_off, system, would_block};

const LISTENER: Token = Token(usize::MAX);
/// Payloads are reduced out of a buffer of this size, which stays in a core's own cache.
const READ_BUFFER_BYTES: usize = 256 << 10;
/// Up to this many links, trying to read each is quicker than asking which has data.
const FEW_LINKS: usize = 2;
/// One vectored write has at most so many pieces, and takes no further frame after so many bytes.
const MOST_PIECES: usize = 64;
const WRITE_BYTES: usize = 1 << 20;

const LEAST_PADDED_BYTES: usize = 16 << 10;

/// An idle socket's buffer begins a page, and a payload follows its header there. AMD's processors copy at half
/// their speed to a place that is a few bytes further into its page than the source, as with all that `malloc` maps.
fn is_near_page_start(payload: &[u8]) -> bool {
    payload.as_ptr().addr() % 4096 < 48
}

#[derive(Clone, Copy)]
pub(crate) struct SocketOptions {
    pub buffer_bytes: Option<usize>,
    pub has_checksums: bool,
    pub encrypts: bool,
}

pub(crate) struct Tcp {
    pub registry: Arc<Registry>,
    /// The peers to which nothing can be written any more, and of which a link or a dial has ended.
    pub ended: Vec<Rank>,
    /// Another channel carries the data, so a link is read only when a poll says so.
    pub is_secondary: bool,
    me: Rank,
    addresses: Vec<SocketAddr>,
    /// `None` in a world of one, and once this rank has shut down.
    acceptor: Option<Acceptor>,
    options: SocketOptions,
    links: Slab<Link>,
    peers: Peers,
    /// The peers that have something to be written.
    unflushed: Vec<Rank>,
    /// When to dial a peer again or, if that is under way, to give it up.
    redials: Vec<(Rank, Instant)>,
    buffer: Box<[u8]>,
}

struct Peers {
    by_rank: FxHashMap<Rank, Peer>,
    me: Rank,
    has_checksums: bool,
}

struct Peer {
    stream: Stream,
    /// The link that is written to.
    link: Option<usize>,
    /// How many links in a row have ended at once, with no word from it.
    vain_dials: u32,
    /// Its host has not answered the last redial.
    has_ignored_a_dial: bool,
    is_listed: bool,
    /// It is not dialled any more, and frames for it are dropped.
    is_unwritable: bool,
    /// It cannot be reached, so the end of its links does not show that it is gone.
    is_cut_off: bool,
    /// That has been reported, so nothing more may come from it.
    is_gone: bool,
}

impl Peers {
    fn get(&mut self, rank: Rank) -> &mut Peer {
        let (me, has_checksums) = (self.me, self.has_checksums);
        self.by_rank.entry(rank).or_insert_with(|| Peer {
            stream: new_stream(me, rank, has_checksums),
            link: None,
            vain_dials: 0,
            has_ignored_a_dial: false,
            is_listed: false,
            is_unwritable: false,
            is_cut_off: false,
            is_gone: false,
        })
    }
}

fn new_stream(me: Rank, peer: Rank, has_checksums: bool) -> Stream {
    Stream::new(me, peer, Outbox::new(peer, has_checksums), Parser::default())
}

impl Peer {
    /// Puts it in `unflushed`, if it belongs there.
    #[inline]
    fn list(&mut self, rank: Rank, unflushed: &mut Vec<Rank>) {
        if !self.is_listed && !self.stream.is_flushed() {
            self.is_listed = true;
            unflushed.push(rank);
        }
    }
}

impl Channel for Tcp {
    fn connect(&mut self, peer: Rank, runtime: &mut Runtime) {
        if !self.has_dialled(peer) {
            self.dial(peer, runtime);
        }
    }

    fn send(&mut self, to: Rank, frame: Frame, payload: Option<PayloadId>, runtime: &mut Runtime) {
        let peer = self.peers.get(to);
        if frame.payload_bytes() >= LEAST_PADDED_BYTES
            && peer.stream.is_flushed()
            && payload.and_then(|id| runtime.payload(id).next()).is_some_and(is_near_page_start)
        {
            (0..2).for_each(|_| peer.stream.push(Frame::Padding([0; _]), None));
        }
        peer.stream.push(frame, payload);
        peer.list(to, &mut self.unflushed);
    }

    fn cancel(&mut self, runtime: &mut Runtime) {
        self.peers.by_rank.values_mut().for_each(|peer| peer.stream.retract(runtime));
        self.unlist_the_flushed();
    }

    /// Makes one write to each peer that has frames waiting.
    fn write(&mut self, runtime: &mut Runtime) -> bool {
        let nths = 0..self.unflushed.len();
        let has_moved = nths
            .fold(false, |has_moved, nth| has_moved | self.write_to(self.unflushed[nth], runtime));
        self.unlist_the_flushed();
        has_moved
    }

    /// Makes one read on each link that may have data.
    fn read(&mut self, runtime: &mut Runtime) -> bool {
        let (tries_all, mut has_read) = (self.has_few_links() && !self.is_secondary, false);
        let may_have_data = |link: &Link| !link.is_connecting && (link.is_readable || tries_all);
        let ended = self.links.iter_mut().filter(|(_, link)| may_have_data(link)).find_map(
            |(key, link)| {
                let peer = self.peers.get(link.peer);
                let read = link.read_frames(&mut self.buffer, &mut peer.stream, runtime);
                if peer.stream.owes_ack() {
                    // An action may end the last call, after which nothing is read for a while.
                    match runtime.has_actions() || !matches!(read, Ok(true)) {
                        true => peer.stream.send_ack(),
                        false => link.is_readable = true,
                    }
                    has_read = true;
                }
                peer.list(link.peer, &mut self.unflushed);
                Some((key, read.map(|came| has_read |= came || link.is_readable).err()?))
            },
        );
        ended.map(|(key, end)| self.handle_end(key, end, runtime)).is_some() || has_read
    }
}

impl Tcp {
    pub fn new(me: Rank, options: SocketOptions, registry: Arc<Registry>) -> Self {
        Self {
            registry,
            ended: Vec::new(),
            is_secondary: false,
            me,
            addresses: Vec::new(),
            acceptor: None,
            options,
            links: Slab::new(),
            peers: Peers {
                by_rank: FxHashMap::default(),
                me,
                has_checksums: options.has_checksums,
            },
            unflushed: Vec::new(),
            redials: Vec::new(),
            buffer: vec![0; READ_BUFFER_BYTES].into(),
        }
    }

    /// Has it reach the other ranks of a job, and accept their links.
    pub fn open(
        &mut self,
        JobInfo { key, nonce, addresses, listener, .. }: JobInfo,
    ) -> io::Result<()> {
        let size = addresses.len();
        let handshake = LinkHandshake::new(key, nonce, self.me, size);
        self.acceptor = Some(Acceptor::new(listener, handshake, size, &self.registry, LISTENER)?);
        self.addresses = addresses;
        Ok(())
    }

    /// Takes the addresses of a job that has grown.
    pub fn extend(&mut self, addresses: &[SocketAddr]) {
        self.addresses = addresses.into();
        self.acceptor.iter_mut().for_each(|acceptor| acceptor.handshake.size = addresses.len());
    }

    /// Whether it has a link to write to `rank`, or has had one.
    pub fn has_dialled(&self, rank: Rank) -> bool {
        let has = |peer: &Peer| peer.link.is_some() || peer.is_unwritable || peer.vain_dials > 0;
        self.peers.by_rank.get(&rank).is_some_and(has)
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

    fn unlist_the_flushed(&mut self) {
        self.unflushed.retain(|&rank| {
            let peer = self.peers.get(rank);
            peer.is_listed = !peer.stream.is_flushed();
            peer.is_listed
        });
    }

    /// False if no write was possible.
    fn write_to(&mut self, rank: Rank, runtime: &mut Runtime) -> bool {
        let peer = self.peers.get(rank);
        if peer.is_unwritable {
            peer.stream.discard(runtime);
            return true;
        }
        let link = peer.link.map(|key| &mut self.links[key]);
        let Some(link) =
            link.filter(|link| link.is_writable && !link.is_connecting && !link.is_handshaking())
        else {
            return false;
        };
        let was_resuming = peer.stream.is_resuming();
        let (mut slices, mut count) = ([IoSlice::new(&[]); MOST_PIECES], 0);
        peer.stream.pieces(WRITE_BYTES, runtime, |piece| {
            slices[count] = IoSlice::new(piece);
            count += 1;
            count < MOST_PIECES
        });
        match link.write(&slices[..count]) {
            Ok(bytes) => {
                peer.stream.advance(bytes, runtime);
                // A link's opening does not hold up the frames behind it.
                if was_resuming && !peer.stream.is_resuming() && !peer.stream.is_flushed() {
                    self.write_to(rank, runtime);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => link.is_writable = false,
            Err(error) if would_block(&error) => {}
            Err(error) if is_cut_off(&error) => self.cut_off(rank, &error, runtime),
            Err(_) => link.break_off(),
        }
        true
    }

    /// Takes what one poll has found.
    pub fn handle_events<'a>(
        &mut self,
        events: impl Iterator<Item = &'a mio::event::Event>,
        runtime: &mut Runtime,
    ) {
        let (mut has_pending, mut dials) = (false, Vec::new());
        for event in events {
            let Some(link) = self.links.get_mut(event.token().0) else {
                has_pending = true;
                continue;
            };
            let is_over = event.is_error() || event.is_read_closed();
            link.is_ending |= is_over;
            link.is_readable |= event.is_readable() || is_over;
            link.is_writable |= event.is_writable() || is_over;
            dials.extend(link.is_connecting.then_some(event.token().0));
        }
        // Only now may a key pass to another link.
        dials.into_iter().for_each(|key| self.finish_dial(key, runtime));
        if has_pending {
            self.accept(runtime);
        }
        self.redial_those_due(runtime);
    }

    /// Asks all peers to acknowledge what they have been sent.
    pub fn announce_closing(&mut self) {
        for (&rank, peer) in self.peers.by_rank.iter_mut().filter(|(_, peer)| !peer.is_unwritable) {
            peer.stream.close();
            peer.list(rank, &mut self.unflushed);
        }
    }

    /// Whether they have, so that a reset would lose nothing.
    pub fn is_acknowledged(&self) -> bool {
        self.peers.by_rank.values().all(|peer| peer.is_unwritable || peer.stream.is_acknowledged())
    }

    /// Tells all peers that nothing more will be written.
    pub fn shut_down(&mut self) {
        (self.acceptor, self.redials) = (None, Vec::new());
        for (_, link) in &self.links {
            // It fails only on a link that is broken already.
            let _ = link.stream.shutdown(Shutdown::Write);
        }
        self.peers.by_rank.values_mut().for_each(|peer| peer.is_unwritable = true);
    }

    /// Whether a frame waits for a peer to answer in TLS's handshake.
    pub fn is_handshaking(&self) -> bool {
        let peers = self.unflushed.iter().map(|rank| &self.peers.by_rank[rank]);
        let mut links =
            peers.filter(|peer| !peer.stream.outbox.is_empty()).filter_map(|peer| peer.link);
        links.any(|key| self.links[key].is_handshaking())
    }

    /// Whether closing now would lose nothing that was written.
    pub fn is_delivered(&self) -> bool {
        self.links.iter().all(|(_, link)| link.is_connecting || system::is_delivered(&link.stream))
    }
}
