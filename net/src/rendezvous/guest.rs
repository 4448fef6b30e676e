//! Joining, on every rank but 0.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    thread,
    time::Duration,
};

use rankwise_core::{Error, ErrorKind, Rank, Result, wire};

use super::{
    Meeting, Roster,
    messages::{self, Hello, Reply},
};
use crate::sockets::{self, refusal};

const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// One address that swallows packets must not use up the time for the others.
const LONGEST_DIAL: Duration = Duration::from_secs(3);
/// How long after the deadline rank 0 still gets to say who is missing.
const GRACE: Duration = Duration::from_millis(500);

pub(super) fn visit(rank: Rank, meeting: &Meeting<'_>) -> Result<Roster> {
    let Meeting { size, host, port, timeout, .. } = *meeting;
    let failure = |kind, what: &str| {
        Error::new(kind, [0], format!("rank {rank} could not join rank 0 at {host}:{port}: {what}"))
    };
    let (mut stream, mut here, master) = dial_until_deadline(meeting).map_err(|error| {
        let advice = "check MASTER_ADDR and MASTER_PORT, and that rank 0 has started";
        failure(ErrorKind::Timeout, &format!("{error}, for {timeout:?}; {advice}"))
    })?;

    // The address that reaches rank 0 is the one most likely to reach the others too.
    here.set_port(0);
    let (listener, own_port) = sockets::listen(here)
        .and_then(|listener| listener.local_addr().map(|address| (listener, address.port())))
        .map_err(|error| refusal(rank, format_args!("listen on {}", here.ip()), &error))?;

    let patience = meeting.time_left();
    let reply = stream.set_read_timeout(Some(patience + GRACE)).and_then(|()| {
        messages::write(
            &mut stream,
            &Hello::new(rank, size, own_port, patience.as_millis() as u64),
        )?;
        messages::read(&mut stream, Reply::most_bytes(size))
    });
    let stranger = || failure(ErrorKind::Protocol, "what listens there is not rank 0 of this job");
    match reply {
        Ok(Reply::Welcome { job, mut addresses }) if addresses.len() == size => {
            let link_port = addresses[0].port();
            addresses[0] = master;
            addresses[0].set_port(link_port);
            Ok(Roster { job, addresses, listener })
        }
        Ok(Reply::Welcome { .. }) => Err(stranger()),
        Ok(Reply::Refusal(bytes)) => Err(wire::decode_error(&mut &bytes[..]).unwrap_or(stranger())),
        Err(error) => Err(match error.kind() {
            io::ErrorKind::InvalidData => stranger(),
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                failure(ErrorKind::Timeout, &format!("no answer within {timeout:?}"))
            }
            _ => failure(ErrorKind::PeerLost, "it hung up"),
        }),
    }
}

/// Rank 0 may start later than this rank, and its name may resolve later still.
fn dial_until_deadline(meeting: &Meeting<'_>) -> io::Result<(TcpStream, SocketAddr, SocketAddr)> {
    let mut pause = Duration::from_millis(1);
    loop {
        let error = match dial_each_address(meeting) {
            Ok(connected) => return Ok(connected),
            Err(error) => error,
        };
        if meeting.time_left().is_zero() {
            return Err(error);
        }
        thread::sleep(pause.min(meeting.time_left()));
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// A stream to rank 0, with the addresses of this end and of that one.
fn dial_each_address(meeting: &Meeting<'_>) -> io::Result<(TcpStream, SocketAddr, SocketAddr)> {
    let mut last_error = io::ErrorKind::AddrNotAvailable.into();
    for address in meeting.resolve()? {
        let limit = meeting.time_left().clamp(LONGEST_PAUSE, LONGEST_DIAL);
        match TcpStream::connect_timeout(&address, limit) {
            Ok(stream) => {
                let (here, there) = (stream.local_addr()?, stream.peer_addr()?);
                if here != there {
                    return Ok((stream, here, there));
                }
                // A socket that was dealt the very port that it dials connects to itself. It must
                // not linger, or rank 0 could not have the port.
                socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
            }
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}
