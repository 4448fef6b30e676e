//! What is said while joining. Each message is a little-endian `u32` length, then its body.

use std::{
    io::{self, Read, Write},
    net::SocketAddr,
};

use rankwise_core::{Error, wire};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const MAGIC: [u8; 8] = *b"rankwise";

/// A rank's first words to rank 0.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    magic: [u8; 8],
    pub version: u32,
    pub rank: usize,
    pub size: usize,
    /// Where it listens for links, at the address that it calls from.
    pub port: u16,
    /// How much longer it waits, so that rank 0 can tell it who is missing before it gives up.
    pub patience_ms: u64,
}

impl Hello {
    pub const MOST_BYTES: usize = 256;

    pub fn new(rank: usize, size: usize, port: u16, patience_ms: u64) -> Self {
        Self { magic: MAGIC, version: wire::VERSION, rank, size, port, patience_ms }
    }

    pub fn is_from_rankwise(&self) -> bool {
        self.magic == MAGIC
    }
}

/// Rank 0's answer.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// Rank 0's own entry has the right port only; a guest knows better how to reach its host.
    Welcome { job: u64, addresses: Vec<SocketAddr> },
    /// An error in the form of [`wire::encode_error`].
    Refusal(Vec<u8>),
}

impl Reply {
    pub fn most_bytes(size: usize) -> usize {
        8192 + 32 * size
    }

    pub fn refusal(error: &Error) -> Self {
        let mut bytes = Vec::new();
        wire::encode_error(error, &mut bytes);
        Self::Refusal(bytes)
    }
}

pub(super) fn write(stream: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    stream.write_all(&[&(body.len() as u32).to_le_bytes(), &body[..]].concat())
}

pub(super) fn read<T: DeserializeOwned>(
    stream: &mut impl Read,
    most_bytes: usize,
) -> io::Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > most_bytes {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(|_| io::ErrorKind::InvalidData.into())
}
