//! Opens sockets with the options that every part of this crate wants.

use std::{
    fmt::Display,
    io,
    net::{self, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use mio::net::{TcpListener, TcpStream};
use rankwise_core::{Error, ErrorKind, Rank};
use socket2::{Domain, SockRef, Socket, Type};

use crate::descriptors;

/// Links are dialled while their listener's rank is busy elsewhere, so many may be waiting.
pub(crate) const BACKLOG: i32 = 4096;
/// How many unproved connections a listener keeps, beyond one for each rank.
pub(crate) const MOST_STRANGERS: usize = 64;
const SHORTEST_DIAL: Duration = Duration::from_millis(200);
/// One address that swallows packets must not use up the time for the others.
const LONGEST_DIAL: Duration = Duration::from_secs(3);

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

pub(crate) fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok((host.trim_matches(['[', ']']), port).to_socket_addrs()?.collect())
}

/// A blocking connection, for joining.
pub(crate) fn dial(address: SocketAddr, time_left: Duration) -> io::Result<net::TcpStream> {
    let stream =
        net::TcpStream::connect_timeout(&address, time_left.clamp(SHORTEST_DIAL, LONGEST_DIAL))?;
    if stream.local_addr()? == stream.peer_addr()? {
        // A socket that was dealt the very port that it dials connects to itself. It must not
        // linger, or rank 0 could not have the port.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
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
    let advice = descriptors::advice(error);
    Error::new(ErrorKind::Io, [rank], format!("rank {rank} cannot {attempt}: {error}{advice}"))
}
