//! Makes links, and makes them again. A peer whose link has ended is dead unless it can soon be dialled.

use std::{
    io,
    net::Shutdown,
    time::{Duration, Instant},
};

use mio::{Interest, Token, net::TcpStream};
use rankwise_core::{Rank, proto::Event, runtime::Runtime};
use socket2::SockRef;

use super::{Tcp, link::Link};
use crate::os::{CloseOnFork, is_cut_off, refusal, sockets, uninterrupted};

/// A proxy takes a dial for a peer that is dead, and then hangs up. The pauses between so many take 126 ms.
const MOST_VAIN_DIALS: u32 = 8;
/// A firewall may keep quiet about a port that is closed. As one packet may be lost, a peer gets this long twice.
const REDIAL_PATIENCE: Duration = Duration::from_millis(350);

impl Tcp {
    /// How soon [`Self::handle_events`] is due, even without any.
    #[inline]
    pub fn next_redial(&self) -> Option<Duration> {
        let due = self.redials.iter().map(|&(_, due)| due).min()?;
        Some(due.saturating_duration_since(Instant::now()))
    }

    pub(super) fn dial(&mut self, rank: Rank, runtime: &mut Runtime) {
        if self.acceptor.is_none() {
            return self.give_up(rank, runtime);
        }
        let dialled =
            uninterrupted(|| CloseOnFork::open(|| TcpStream::connect(self.addresses[rank])));
        match dialled.and_then(|stream| self.add(Link::new(stream, rank, None))) {
            Ok(key) => self.peers.get(rank).link = Some(key),
            Err(error) => self.dial_failed(rank, &error, runtime),
        }
    }

    /// Greets the peer if the dial has got through.
    pub(super) fn finish_dial(&mut self, key: usize, runtime: &mut Runtime) {
        let (Some(link), Some(acceptor)) = (self.links.get_mut(key), &self.acceptor) else {
            return;
        };
        let (rank, peer) = (link.peer, self.peers.get(link.peer));
        let greeted = link.is_connected().and_then(|is_connected| {
            if !is_connected {
                return Ok(());
            }
            self.redials.retain(|&(other, _)| other != rank);
            let greeting = acceptor.handshake.greet(rank, peer.stream.dial(runtime));
            peer.list(rank, &mut self.unflushed);
            link.greet(greeting, self.options.encrypts)
        });
        if let Err(error) = greeted {
            self.remove(key);
            self.dial_failed(rank, &error, runtime);
        }
    }

    fn dial_failed(&mut self, rank: Rank, error: &io::Error, runtime: &mut Runtime) {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset};
        let is_redial = self.peers.get(rank).vain_dials > 0;
        match error.kind() {
            ConnectionReset | BrokenPipe => self.redial(rank, runtime),
            ConnectionRefused => self.give_up(rank, runtime),
            _ if is_cut_off(error) && is_redial => self.give_up(rank, runtime),
            _ if is_cut_off(error) => self.cut_off(rank, error, runtime),
            _ => {
                self.stop_writing(rank, runtime);
                let attempt = format_args!("reach rank {rank} at {}", self.addresses[rank]);
                runtime.handle(Event::Abort(refusal(self.me, attempt, error)));
            }
        }
    }

    /// The link to `rank` has ended.
    pub(super) fn redial(&mut self, rank: Rank, runtime: &mut Runtime) {
        let peer = self.peers.get(rank);
        (peer.vain_dials, peer.has_ignored_a_dial) = (peer.vain_dials + 1, false);
        let pause = match peer.vain_dials {
            _ if peer.is_unwritable || peer.stream.parser.is_closing() => None,
            1 => Some(0),
            dials => (dials < MOST_VAIN_DIALS).then_some(1 << (dials - 1)),
        };
        let Some(pause) = pause else { return self.give_up(rank, runtime) };
        tracing::debug!(rank, "its link has ended, so it is dialled again");
        self.redials.retain(|&(other, _)| other != rank);
        self.redials.push((rank, Instant::now() + Duration::from_millis(pause)));
    }

    pub(super) fn redial_those_due(&mut self, runtime: &mut Runtime) {
        let due = self.redials.extract_if(.., |(_, due)| *due <= Instant::now());
        for (rank, _) in Vec::from_iter(due) {
            if let Some(unanswered) = self.peers.get(rank).link {
                self.links.remove(unanswered);
                let peer = self.peers.get(rank);
                peer.link = None;
                if std::mem::replace(&mut peer.has_ignored_a_dial, true) {
                    self.give_up(rank, runtime);
                    continue;
                }
            }
            self.redials.push((rank, Instant::now() + REDIAL_PATIENCE));
            self.dial(rank, runtime);
        }
    }

    /// Takes in the links that peers have dialled.
    pub(super) fn accept(&mut self, runtime: &mut Runtime) {
        if let Err(error) = self.accept_links(runtime) {
            runtime.handle(Event::Abort(refusal(self.me, "accept a link", &error)));
        }
    }

    fn accept_links(&mut self, runtime: &mut Runtime) -> io::Result<()> {
        let Some(acceptor) = &mut self.acceptor else { return Ok(()) };
        for (rank, stream, answer) in acceptor.meet(&self.registry)? {
            if self.peers.get(rank).is_gone {
                continue;
            }
            let mut link = Link::new(stream, rank, Some(answer.serial));
            if self.options.encrypts && link.encrypt(&answer).is_err() {
                link.break_off();
            }
            let key = self.add(link)?;
            let peer = self.peers.get(rank);
            if !peer.is_unwritable && peer.stream.accept(answer.serial, runtime) {
                self.move_to(key);
            }
        }
        Ok(())
    }

    /// Has a peer's frames go by a link that it has dialled.
    fn move_to(&mut self, key: usize) {
        let Link { peer: rank, serial, .. } = self.links[key];
        let peer = self.peers.get(rank);
        if let Some(old) = peer.link.replace(key) {
            // If both ends have dialled at once, the peer closes its end in turn, and that removes the link here.
            let _ = self.links[old].stream.shutdown(Shutdown::Write);
        }
        peer.list(rank, &mut self.unflushed);
        // It has given up the older ones, whose end may never show here.
        self.links.retain(|_, link| link.peer != rank || link.serial >= serial);
        self.redials.retain(|&(other, _)| other != rank);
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
}
