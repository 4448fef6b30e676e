//! Secrets, and the MACs made with them.

/// Random bytes that are used once.
pub type Nonce = [u8; 32];

pub(crate) const MAC_BYTES: usize = blake3::OUT_LEN;

/// A secret, which `Debug` does not show.
#[derive(Clone, derive_more::Debug)]
#[debug("<secret>")]
pub struct Key([u8; 32]);

/// What a MAC vouches for. One made for one purpose is worthless for any other.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Session,
    Proof,
    Admission,
    Verdict,
    Job,
    Greeting,
    Answer,
    Link,
    KeyPair,
    UcxTag,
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

    pub(crate) fn derive(&self, purpose: Purpose, message: &[u8]) -> Self {
        Self(self.mac(purpose, message).into())
    }

    /// The result compares with bytes in constant time.
    pub(crate) fn mac(&self, purpose: Purpose, message: &[u8]) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.0).update(&[purpose as u8]).update(message).finalize()
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::from_token(b"")
    }
}

/// What a client and rank 0 must have in common.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub(crate) key: Key,
    pub(crate) job: [u8; 32],
    pub(crate) listener_id: u64,
}

impl Credentials {
    /// `listener_id` is a number that rank 0 has published with its address, or else 0.
    pub fn new(key: Key, job: &str, listener_id: u64) -> Self {
        Self { key, job: blake3::hash(job.as_bytes()).into(), listener_id }
    }
}
