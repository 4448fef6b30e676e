//! The connections at the listener of rank 0, or of a member in `grow`. Each may be anybody's until it has passed the handshake.

use std::{
    io,
    io::{Read, Write},
    net::SocketAddr,
    time::{Duration, Instant},
};

use mio::{Events, Interest, Poll, Token, net::TcpStream};
use rankwise_core::{Error, Rank, Result};
use slab::Slab;
use socket2::SockRef;

use super::{Rendezvous, encryption::Encryption, listener::Listener};
use crate::{
    bootstrap::handshake::{Claim, Rejection, Server, Verdict},
    channel::Credentials,
    os::{CloseOnFork, MOST_PENDING, descriptors, refusal, sockets, uninterrupted, would_block},
};

const LISTENER: Token = Token(usize::MAX);
/// So few are accepted at a time that a client is heard before those behind it can push it out.
const ACCEPTS_PER_TURN: usize = 16;

struct PendingClient {
    stream: CloseOnFork<TcpStream>,
    from: SocketAddr,
    since: Instant,
    encryption: Encryption,
    server: Server,
    /// Once it has passed the handshake.
    claim: Option<Claim>,
}

/// What a rank of this job has done.
pub(super) enum Change {
    /// It has called at the address `via`.
    Came {
        claim: Claim,
        via: SocketAddr,
    },
    Left(Rank),
}

pub(super) struct PendingClients {
    rendezvous: Rendezvous,
    credentials: Credentials,
    poll: Poll,
    pub listener: Listener,
    has_queue: bool,
    clients: Slab<PendingClient>,
    /// How many clients there may be at once.
    pub room: usize,
    /// The last client to be turned away that spoke like a rank. It may be the one that is missed.
    pub last_rejected: Option<(SocketAddr, Rejection)>,
}

pub(super) fn cannot_accept(error: &io::Error) -> Error {
    refusal(0, "accept more ranks", error)
}

fn write_within(mut stream: &TcpStream, mut bytes: &[u8], timeout: Duration) -> io::Result<()> {
    let (socket, deadline) = (SockRef::from(stream), Instant::now() + timeout);
    socket.set_nonblocking(false)?;
    while !bytes.is_empty() {
        let write = |timeout| socket.set_write_timeout(timeout).and_then(|()| stream.write(bytes));
        bytes = &bytes[sockets::before(deadline, write)?..];
    }
    Ok(())
}

impl PendingClients {
    pub fn new(rendezvous: &Rendezvous, mut listener: Listener) -> io::Result<Self> {
        let poll = Poll::new()?;
        for listener in &mut listener.listeners {
            poll.registry().register(&mut **listener, LISTENER, Interest::READABLE)?;
        }
        Ok(Self {
            rendezvous: rendezvous.clone(),
            credentials: rendezvous.credentials(listener.number),
            poll,
            listener,
            has_queue: true,
            clients: Slab::new(),
            // One descriptor is kept for the newcomer that takes a stranger's place.
            room: (rendezvous.size + MOST_PENDING).min(descriptors::spare().saturating_sub(1)),
            last_rejected: None,
        })
    }

    /// Serves clients once, after waiting for one until `deadline` at most.
    pub fn serve(&mut self, deadline: Instant) -> Result<Vec<Change>> {
        let mut events = Events::with_capacity(1024);
        let until = if self.has_queue { Instant::now() } else { deadline };
        match self.poll.poll(&mut events, Some(until.saturating_duration_since(Instant::now()))) {
            Err(error) if !would_block(&error) => return Err(cannot_accept(&error)),
            _ => {}
        }
        let change = events.iter().filter_map(|event| self.hear(event.token().0)).collect();
        self.has_queue = false;
        for listener in 0..self.listener.listeners.len() {
            self.has_queue |= self.accept_some(listener)?;
        }
        Ok(change)
    }

    /// Those of the clients that have passed the handshake, the oldest first.
    pub fn claims(&self) -> Vec<Claim> {
        let mut proved =
            Vec::from_iter(self.clients.iter().filter_map(|(_, it)| Some((it.since, it.claim?))));
        proved.sort_by_key(|&(since, _)| since);
        proved.into_iter().map(|(_, claim)| claim).collect()
    }

    /// Gives `verdict` to those of them that it `is_for`, and returns how many that are.
    pub fn dismiss(&mut self, verdict: &Verdict, is_for: impl Fn(Claim) -> bool) -> usize {
        let clients = self.clients.iter().filter(|(_, client)| client.claim.is_some_and(&is_for));
        let keys: Vec<usize> = clients.map(|(key, _)| key).collect();
        for &key in &keys {
            let (mut client, mut out) = (self.clients.remove(key), Vec::new());
            client.server.conclude(verdict, &mut out);
            // A rank that has gone meanwhile is found missing by the first call that needs it.
            let _ = (self.poll.registry().deregister(&mut *client.stream)).and_then(|()| {
                let out = client.encryption.encrypt(out)?;
                write_within(&client.stream, &out, self.rendezvous.deadline.timeout)
            });
        }
        keys.len()
    }

    /// Returns whether more may be waiting.
    fn accept_some(&mut self, listener: usize) -> Result<bool> {
        for _ in 0..ACCEPTS_PER_TURN.min(self.room.max(1)) {
            let (mut stream, from) =
                match sockets::accept(|| self.listener.listeners[listener].accept()) {
                    Ok(Some(accepted)) => accepted,
                    Ok(None) => return Ok(false),
                    Err(error) if descriptors::is_exhaustion(&error) && self.evict() => continue,
                    Err(error) => return Err(cannot_accept(&error)),
                };
            if self.clients.len() >= self.room {
                self.evict();
            }
            let server = Server::new(self.credentials.clone(), self.rendezvous.draw()?);
            let (encryption, since) = (self.rendezvous.encryption(false)?, Instant::now());
            let entry = self.clients.vacant_entry();
            (self.poll.registry().register(&mut *stream, Token(entry.key()), Interest::READABLE))
                .map_err(|error| cannot_accept(&error))?;
            // It may fail if the client has gone already.
            let _ = sockets::set_options(&*stream);
            entry.insert(PendingClient { stream, from, since, encryption, server, claim: None });
        }
        Ok(true)
    }

    /// Hangs up on the client least likely to be a rank. If it is one, it calls again.
    fn evict(&mut self) -> bool {
        let unproved = self.clients.iter().filter(|(_, client)| client.claim.is_none());
        let worst =
            unproved.min_by_key(|(_, client)| (client.server.has_heard_hello(), client.since));
        worst.map(|(key, _)| key).map(|key| self.clients.remove(key)).is_some()
    }

    fn hear(&mut self, key: usize) -> Option<Change> {
        let client = self.clients.get_mut(key)?;
        let mut change = None;
        // Whoever says more than a rank would is turned away, so the loop ends.
        let mut buffer = [0; 1024];
        loop {
            let count = match uninterrupted(|| client.stream.read(&mut buffer)) {
                Ok(count @ 1..) => count,
                Err(error) if would_block(&error) => return change,
                _ => break,
            };
            let mut out = Vec::new();
            let heard = (client.encryption.decrypt(&buffer[..count], &mut out))
                .and_then(|heard| client.server.handle_bytes(&heard, &mut out));
            // A few hundred bytes always fit in a new socket's buffer.
            let said = client.encryption.encrypt(out).and_then(|out| client.stream.write_all(&out));
            match (heard, said.and_then(|()| client.stream.local_addr())) {
                (Ok(None), Ok(_)) => {}
                (Ok(Some(claim)), Ok(via)) => {
                    client.claim = Some(claim);
                    change = Some(Change::Came { claim, via });
                }
                (Ok(_), Err(_)) => break,
                (Err(rejection), _) => {
                    tracing::debug!(from = %client.from, "turned away a caller that {rejection}");
                    if rejection != Rejection::Stranger {
                        self.last_rejected = Some((client.from, rejection));
                    }
                    break;
                }
            }
        }
        self.clients.remove(key).claim.map(|claim| Change::Left(claim.rank))
    }
}
