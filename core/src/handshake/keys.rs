//! Secrets, and the MACs made with them.

use core::fmt;

/// Random bytes that are used once.
pub type Nonce = [u8; 32];

pub(super) const MAC_BYTES: usize = blake3::OUT_LEN;

/// A secret, which `Debug` does not show.
#[derive(Clone)]
pub struct Key([u8; 32]);

/// What a MAC vouches for. One made for one purpose is worthless for any other.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Session,
    Proof,
    Admission,
    Verdict,
    Job,
    Greeting,
    Answer,
}

impl Key {
    /// The key that a token stands for. A job without a token has the empty one.
    pub fn from_token(token: &[u8]) -> Self {
        Self(blake3::derive_key("rankwise handshake token", token))
    }

    /// The key of the one job whose rank 0 drew `nonce`.
    pub fn for_job(&self, nonce: &Nonce) -> Self {
        self.derive(Purpose::Job, nonce)
    }

    /// The secret itself, to derive others from. It must never travel.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(super) fn derive(&self, purpose: Purpose, message: &[u8]) -> Self {
        Self(self.mac(purpose, message).into())
    }

    /// The result compares with bytes in constant time.
    pub(super) fn mac(&self, purpose: Purpose, message: &[u8]) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.0).update(&[purpose as u8]).update(message).finalize()
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::from_token(b"")
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// What a guest and rank 0 must have in common.
#[derive(Clone, Debug)]
pub struct Pass {
    pub(super) key: Key,
    pub(super) job: [u8; 32],
    pub(super) door: u64,
}

impl Pass {
    /// `door` is a number that rank 0 has published with its address, or else 0.
    pub fn new(key: Key, job: &str, door: u64) -> Self {
        Self { key, job: blake3::hash(job.as_bytes()).into(), door }
    }
}
