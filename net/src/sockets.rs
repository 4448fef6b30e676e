//! Opens sockets with the options that every part of this crate wants.

use std::{fmt::Display, io, net::SocketAddr};

use mio::net::{TcpListener, TcpStream};
use rankwise_core::{Error, ErrorKind, Rank};
use socket2::{Domain, Socket, Type};

/// Links are dialled while their listener's rank is busy elsewhere, so many may be waiting.
const BACKLOG: i32 = 4096;

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // A job that is restarted at once finds its port still held by closed connections.
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(TcpListener::from_std(socket.into()))
}

/// The next waiting connection, if there is one.
pub(crate) fn accept(listener: &TcpListener) -> io::Result<Option<(TcpStream, SocketAddr)>> {
    loop {
        match listener.accept() {
            Ok(connection) => return Ok(Some(connection)),
            Err(error) if would_block(&error) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Whether an operation on a non-blocking socket is merely not possible yet.
pub(crate) fn would_block(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Whether the way to a peer is blocked, which does not show that the peer is gone.
pub(crate) fn is_cut_off(error: &io::Error) -> bool {
    use io::ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
    matches!(error.kind(), HostUnreachable | NetworkDown | NetworkUnreachable | TimedOut)
}

/// The operating system has refused `rank` something.
pub(crate) fn refusal(rank: Rank, attempt: impl Display, error: &io::Error) -> Error {
    Error::new(ErrorKind::Io, [rank], format!("rank {rank} cannot {attempt}: {error}"))
}
