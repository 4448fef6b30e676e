//! What passes on a connection before it is a link.

use std::{
    collections::VecDeque,
    io,
    io::{Read, Write},
};

use mio::{
    Interest, Registry, Token,
    net::{TcpListener, TcpStream},
};
use rankwise_core::Rank;

use super::handshake::{Answer, Greeting, LinkHandshake};
use crate::os::{
    BACKLOG, CloseOnFork, MOST_PENDING, descriptors, sockets, system, uninterrupted, would_block,
};

/// A rank's listener, and the connections to it that have yet to prove whose they are.
pub(crate) struct Acceptor {
    listener: CloseOnFork<TcpListener>,
    /// Of the listener and all its unverified connections.
    token: Token,
    pub handshake: LinkHandshake,
    /// The oldest first.
    pending: VecDeque<Pending>,
    most_pending: usize,
}

/// Who has dialled, and what it has been answered.
type Greeted = (Rank, CloseOnFork<TcpStream>, Answer);

struct Pending {
    stream: CloseOnFork<TcpStream>,
    greeting: Greeting,
    heard: usize,
}

impl Acceptor {
    pub fn new(
        mut listener: CloseOnFork<TcpListener>,
        handshake: LinkHandshake,
        size: usize,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        // A peer then arrives with its greeting, so no crowd of unverified connections can push it out.
        system::defer_accepting(&listener);
        registry.register(&mut *listener, token, Interest::READABLE)?;
        let most_pending = (size + MOST_PENDING).min(descriptors::spare() / 4).max(1);
        Ok(Self { listener, token, handshake, pending: VecDeque::new(), most_pending })
    }

    /// The connections that have now proved to be from peers. They are no longer registered.
    pub fn meet(&mut self, registry: &Registry) -> io::Result<Vec<Greeted>> {
        let mut peers = Vec::new();
        for connection in std::mem::take(&mut self.pending) {
            self.hear(connection, registry, &mut peers)?;
        }
        for _ in 0..BACKLOG {
            match sockets::accept(|| self.listener.accept()) {
                Ok(None) => return Ok(peers),
                Ok(Some((mut stream, _))) => {
                    registry.register(&mut *stream, self.token, Interest::READABLE)?;
                    let connection = Pending { stream, greeting: [0; _], heard: 0 };
                    self.hear(connection, registry, &mut peers)?;
                }
                Err(error) if descriptors::is_exhaustion(&error) => {
                    self.pending.pop_front().ok_or(error)?;
                }
                Err(error) => return Err(error),
            }
        }
        // An endless stream of callers must not keep this rank from its work. Registering again
        // brings it back for the rest.
        registry.reregister(&mut *self.listener, self.token, Interest::READABLE)?;
        Ok(peers)
    }

    /// Reads a greeting, and nothing beyond it.
    fn hear(
        &mut self,
        mut connection: Pending,
        registry: &Registry,
        peers: &mut Vec<Greeted>,
    ) -> io::Result<()> {
        while connection.heard < connection.greeting.len() {
            match uninterrupted(|| {
                connection.stream.read(&mut connection.greeting[connection.heard..])
            }) {
                Ok(count @ 1..) => connection.heard += count,
                Err(error) if would_block(&error) => {
                    if self.pending.len() >= self.most_pending {
                        self.pending.pop_front();
                    }
                    self.pending.push_back(connection);
                    return Ok(());
                }
                _ => return Ok(()),
            }
        }
        let Pending { mut stream, greeting, .. } = connection;
        let Some((rank, answer)) = self.handshake.accept(&greeting) else {
            tracing::debug!(from = ?stream.peer_addr().ok(), "refused a link that no peer dialled");
            return Ok(());
        };
        // The peer may have written its last and gone, and that is still to be read.
        let _ = stream.write_all(answer.as_bytes());
        registry.deregister(&mut *stream)?;
        peers.push((rank, stream, answer));
        Ok(())
    }
}
