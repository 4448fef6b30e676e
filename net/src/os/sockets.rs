//! Opens sockets with the options that every part of this crate wants.

use std::{
    fmt::Display,
    io, net,
    net::{SocketAddr, ToSocketAddrs},
    os::fd::{AsFd, AsRawFd},
    time::{Duration, Instant},
};

use mio::net::TcpListener;
use rankwise_core::{Error, ErrorKind, Rank};
use rustix::net::sockopt;
use socket2::{Domain, SockRef, Socket, Type};

use super::{descriptors, fork::CloseOnFork, system};

/// Links are dialled while their listener's rank is busy elsewhere, so many may be waiting.
pub(crate) const BACKLOG: i32 = 4096;
/// How many unproved connections a listener keeps, beyond one for each rank.
pub(crate) const MOST_PENDING: usize = 64;
const SHORTEST_DIAL: Duration = Duration::from_millis(200);
/// One address that swallows packets must not use up the time for the others.
const LONGEST_DIAL: Duration = Duration::from_secs(3);
/// NATs forget a connection that has been idle for some minutes. A peer's kernel answers the probes,
/// however busy or frozen its process is.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// The most that Linux allows, so that the job's timeout judges an outage of up to an hour.
const KEEPALIVE_PROBES: u32 = 127;

pub(crate) fn listen(address: SocketAddr) -> io::Result<CloseOnFork<TcpListener>> {
    let listener = CloseOnFork::open(|| Ok(TcpListener::from_std(tcp_socket(address)?.into())))?;
    let socket = SockRef::from(&*listener);
    // A job that is restarted at once finds its port still held by closed connections.
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(listener)
}

pub(crate) fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok((host.trim_matches(['[', ']']), port).to_socket_addrs()?.collect())
}

/// A blocking connection, to rank 0 or to a launcher's store.
pub(crate) fn dial(
    address: SocketAddr,
    time_left: Duration,
) -> io::Result<CloseOnFork<net::TcpStream>> {
    let stream = CloseOnFork::open(|| Ok(net::TcpStream::from(tcp_socket(address)?)))?;
    let socket = SockRef::from(&*stream);
    socket.connect_timeout(&address.into(), time_left.clamp(SHORTEST_DIAL, LONGEST_DIAL))?;
    if stream.local_addr()? == stream.peer_addr()? {
        // A socket that was dealt the very port that it dials connects to itself. It must not
        // linger, or rank 0 could not have the port.
        socket.set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    set_options(&*stream).map(|()| stream)
}

fn tcp_socket(address: SocketAddr) -> io::Result<Socket> {
    Socket::new(Domain::for_address(address), Type::STREAM, None)
}

/// Has a TCP connection send without delay, and keeps it known to NATs and firewalls while it is idle.
pub(crate) fn set_options(stream: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(&stream, true)?;
    // A sandbox may lack these, and the connection works without them.
    let _ = sockopt::set_tcp_keepidle(&stream, KEEPALIVE_INTERVAL)
        .and_then(|()| sockopt::set_tcp_keepintvl(&stream, KEEPALIVE_INTERVAL))
        .and_then(|()| sockopt::set_tcp_keepcnt(&stream, KEEPALIVE_PROBES))
        .and_then(|()| sockopt::set_socket_keepalive(&stream, true))
        .inspect_err(|error| tracing::debug!(%error, "no TCP keepalive"));
    Ok(())
}

/// The next waiting connection, if `accept` finds one.
pub(crate) fn accept<S: AsRawFd, A>(
    accept: impl Fn() -> io::Result<(S, A)>,
) -> io::Result<Option<(CloseOnFork<S>, A)>> {
    // An error that outlasts a whole queue of connections is the listener's own.
    let mut retries = 0..BACKLOG;
    loop {
        let mut from = None;
        let accepted = CloseOnFork::open(|| {
            let (stream, address) = accept()?;
            from = Some(address);
            Ok(stream)
        });
        match accepted {
            Ok(stream) => return Ok(from.map(|from| (stream, from))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) if spares_listener(&error) && retries.next().is_some() => {}
            Err(error) => return Err(error),
        }
    }
}

/// Whether `accept` has only been interrupted, or has passed on the error of one connection.
fn spares_listener(error: &io::Error) -> bool {
    use libc::{
        ECONNABORTED, ECONNRESET, EINTR, ENOPROTOOPT, EOPNOTSUPP, EPERM, EPROTO, EPROTONOSUPPORT,
        ESOCKTNOSUPPORT,
    };
    // `EPERM` is a firewall's.
    let passing = [EINTR, ECONNABORTED, ECONNRESET, EPERM, EOPNOTSUPP];
    let of_protocol = [EPROTO, ENOPROTOOPT, EPROTONOSUPPORT, ESOCKTNOSUPPORT];
    let is_listed = |code| passing.contains(&code) || of_protocol.contains(&code);
    is_cut_off(error) || error.raw_os_error().is_some_and(is_listed)
}

/// Writes to a link by [`system::send`].
pub(crate) struct Sender<'a>(pub &'a mio::net::TcpStream);

impl io::Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[io::IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
        uninterrupted(|| system::send(self.0, slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Repeats `call` while signals interrupt it. Readiness is reported once, so it cannot be put off.
pub(crate) fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// Makes a blocking `call` with the time that is left until `deadline`. A socket's own timeout starts
/// again after each signal, and so never passes under a fast timer.
pub(crate) fn before<T>(
    deadline: Instant,
    mut call: impl FnMut(Option<Duration>) -> io::Result<T>,
) -> io::Result<T> {
    uninterrupted(|| {
        let time_left = deadline.saturating_duration_since(Instant::now());
        // To a socket, zero means for ever.
        call(Some(time_left.max(Duration::from_millis(1)))).map_err(|error| {
            let is_late = time_left.is_zero() && error.kind() == io::ErrorKind::Interrupted;
            if is_late { io::ErrorKind::TimedOut.into() } else { error }
        })
    })
}

/// Whether an operation on a non-blocking socket is merely not possible yet.
pub(crate) fn would_block(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Whether the way to a peer is blocked, which does not show that the peer is gone.
pub(crate) fn is_cut_off(error: &io::Error) -> bool {
    use io::ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
    matches!(error.kind(), HostUnreachable | NetworkDown | NetworkUnreachable | TimedOut)
        || error.raw_os_error().is_some_and(|code| system::HOST_DOWN.contains(&code))
}

/// The operating system has refused `rank` something.
pub(crate) fn refusal(rank: Rank, attempt: impl Display, error: &io::Error) -> Error {
    let advice = descriptors::advice(error);
    Error::new(ErrorKind::Io, [rank], format!("rank {rank} cannot {attempt}: {error}{advice}"))
}
