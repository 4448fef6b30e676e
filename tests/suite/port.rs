//! What a job of threads on loopback needs.

use std::{
    net::{Ipv4Addr, SocketAddr},
    thread,
    time::Duration,
};

use rankwise_net::Builder;
use socket2::{Domain, Socket, Type};

pub fn on_threads<T: Send>(count: usize, body: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let body = &body;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || body(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// A loopback port that no other test is dealt, and that rank 0 can still listen on.
pub struct Port {
    pub number: u16,
    _reservation: Socket,
}

impl Port {
    pub fn reserve() -> Self {
        Self::reserve_at(0).unwrap()
    }

    /// `None` if `number` is taken.
    pub fn reserve_at(number: u16) -> Option<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, number)).into()).ok()?;
        socket.set_reuse_address(true).unwrap();
        let number = socket.local_addr().unwrap().as_socket().unwrap().port();
        Some(Self { number, _reservation: socket })
    }

    pub fn builder(&self, rank: usize, size: usize) -> Builder {
        let builder = Builder::new().master_addr("127.0.0.1").master_port(self.number);
        builder.rank(rank).size(size).timeout(Duration::from_secs(60))
    }
}
