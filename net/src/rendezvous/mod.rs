//! How ranks find each other: each tells rank 0 where it listens, and gets back the whole list.

mod guest;
mod master;
mod messages;

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    time::{Duration, Instant},
};

use mio::net::TcpListener;
use rankwise_core::{Rank, Result};

/// What a rank knows once it has joined.
pub(crate) struct Roster {
    /// Drawn by rank 0, so that a link from another job is told apart.
    pub job: u64,
    /// Where each rank listens for links.
    pub addresses: Vec<SocketAddr>,
    /// Where this one does.
    pub listener: TcpListener,
}

/// Where and until when the ranks meet.
struct Meeting<'a> {
    size: usize,
    host: &'a str,
    port: u16,
    timeout: Duration,
    deadline: Instant,
}

impl Meeting<'_> {
    fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        Ok((self.host.trim_matches(['[', ']']), self.port).to_socket_addrs()?.collect())
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

pub(crate) fn join(
    rank: Rank,
    size: usize,
    host: &str,
    port: u16,
    timeout: Duration,
) -> Result<Roster> {
    let meeting = Meeting { size, host, port, timeout, deadline: Instant::now() + timeout };
    if rank == 0 { master::gather(&meeting) } else { guest::visit(rank, &meeting) }
}
