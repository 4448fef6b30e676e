//! Opens links between ranks that have joined.
//!
//! The acceptor may be computing, so the dialler cannot wait for a challenge. It writes a greeting
//! and its frames straight after. The job's nonce makes the greeting worthless in other jobs, and
//! a serial number makes it good only once in this one.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use rankwise_core::{Rank, wire};

use crate::channel::keys::{Key, MAC_BYTES, Nonce, Purpose};

/// A dialler's first bytes: its rank, the serial number, and a MAC.
pub type Greeting = [u8; 4 + 8 + MAC_BYTES];

/// An acceptor's first bytes. The dialler must check them before it reads a frame.
pub struct Answer {
    mac: blake3::Hash,
    /// That of the greeting.
    pub(super) serial: u64,
    /// For TLS. It is this link's alone, so no other's bytes can be passed off as its.
    pub(super) secret: Key,
}

impl Answer {
    /// How long an answer is.
    pub const BYTES: usize = MAC_BYTES;

    /// What the acceptor writes.
    pub fn as_bytes(&self) -> &[u8] {
        self.mac.as_bytes()
    }

    /// Whether `heard` is this answer.
    pub fn matches(&self, heard: &[u8]) -> bool {
        self.mac == *heard
    }
}

/// Makes and checks the greetings of one rank.
pub struct LinkHandshake {
    key: Key,
    nonce: Nonce,
    me: Rank,
    /// No rank has this number, or a higher one.
    pub(super) size: usize,
    /// The serial number last accepted from each peer.
    accepted: BTreeMap<Rank, u64>,
}

impl LinkHandshake {
    /// For rank `me` of the job with this key and nonce.
    pub fn new(key: Key, nonce: Nonce, me: Rank, size: usize) -> Self {
        Self { key, nonce, me, size, accepted: BTreeMap::new() }
    }

    /// What to write first on a link to `to`, and what must come back first. Each link to it needs a greater `serial`.
    pub fn greet(&self, to: Rank, serial: u64) -> (Greeting, Answer) {
        let mut greeting = [0; _];
        let mut out = &mut greeting[..];
        out.put_u32_le(self.me as u32);
        out.put_u64_le(serial);
        out.put_slice(self.mac(Purpose::Greeting, self.me, to, serial).as_bytes());
        (greeting, self.answer(self.me, to, serial))
    }

    /// Who has dialled and what to answer, unless the greeting is forged, misdirected or replayed.
    pub fn accept(&mut self, greeting: &Greeting) -> Option<(Rank, Answer)> {
        let mut bytes = &greeting[..];
        let (from, serial) = (bytes.get_u32_le() as Rank, bytes.get_u64_le());
        let is_peer = from < self.size && from != self.me;
        let is_fresh = self.accepted.get(&from).is_none_or(|&last| serial > last);
        if !(is_peer && is_fresh && self.mac(Purpose::Greeting, from, self.me, serial) == *bytes) {
            return None;
        }
        self.accepted.insert(from, serial);
        Some((from, self.answer(from, self.me, serial)))
    }

    fn answer(&self, from: Rank, to: Rank, serial: u64) -> Answer {
        let mac = self.mac(Purpose::Answer, from, to, serial);
        Answer { mac, serial, secret: self.key.derive(Purpose::Link, mac.as_bytes()) }
    }

    fn mac(&self, purpose: Purpose, from: Rank, to: Rank, serial: u64) -> blake3::Hash {
        let words = [from as u64, to as u64, wire::VERSION.into(), serial];
        self.key.mac(purpose, &[&self.nonce, words.map(u64::to_le_bytes).as_flattened()].concat())
    }
}
