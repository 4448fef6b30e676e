//! The benchmarks of tagged messages. Ranks 0 and 1 are a pair, and so are 2 and 3, and so on.

use rankwise::{Communicator, Request, Result};

use super::{Measurement, time_us};
use crate::cli::Outcome;

/// A stream has up to so many messages in flight, and so many bytes.
const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Pattern {
    Pingpong,
    Bandwidth,
    MessageRate,
}

impl Pattern {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pingpong => "pingpong",
            Self::Bandwidth => "bandwidth",
            Self::MessageRate => "message-rate",
        }
    }

    /// How many buffers of `bytes` a rank needs.
    pub fn window(self, bytes: usize) -> usize {
        if self == Self::Pingpong { 1 } else { (WINDOW_BYTES / bytes.max(1)).clamp(1, WINDOW) }
    }

    /// The time is that of one message, one way.
    pub fn measure(self, comm: &Communicator, bytes: usize) -> Outcome<Measurement> {
        let due = Vec::from_iter((0..bytes).map(|index| (1 + index % 251) as u8));
        let first = if comm.rank().is_multiple_of(2) { due.clone() } else { vec![0; bytes] };
        let mut buffers = vec![first; self.window(bytes)];
        let messages = if self == Self::Pingpong { 2 } else { buffers.len() };
        let time_us = time_us(comm, || match self {
            Self::Pingpong => ping_pong(comm, &mut buffers[0]),
            Self::Bandwidth | Self::MessageRate => stream(comm, &mut buffers),
        })?;
        let wrong_in =
            |buffer: &Vec<u8>| buffer.iter().zip(&due).filter(|(is, due)| is != due).count();
        let wrong = buffers.iter().map(wrong_in).sum();
        Ok(Measurement { wrong, time_us: time_us / messages as f64, transport: comm.transport() })
    }
}

fn ping_pong(comm: &Communicator, buffer: &mut [u8]) -> Result<()> {
    let peer = comm.rank() ^ 1;
    if comm.rank() < peer {
        comm.send(&*buffer, peer, 0)?;
        comm.recv(buffer, peer, 0).map(drop)
    } else {
        comm.recv(buffer, peer, 0)?;
        comm.send(&*buffer, peer, 0)
    }
}

/// One window of messages, and an empty answer.
fn stream(comm: &Communicator, buffers: &mut Vec<Vec<u8>>) -> Result<()> {
    let peer = comm.rank() ^ 1;
    if comm.rank() < peer {
        let sends = buffers.drain(..).map(|buffer| comm.isend(buffer, peer, 0));
        *buffers = Request::wait_all(sends.collect::<Result<Vec<_>>>()?)?;
        comm.recv(&mut [0_u8; 0], peer, 1).map(drop)
    } else {
        let receives = buffers.drain(..).map(|buffer| comm.irecv(buffer, peer, 0));
        let received = Request::wait_all(receives.collect::<Result<Vec<_>>>()?)?;
        buffers.extend(received.into_iter().map(|(buffer, _)| buffer));
        comm.send(&[0_u8; 0], peer, 1)
    }
}
