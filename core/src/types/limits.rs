use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// The bounds within which an endpoint works. All ranks of a job have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// The most bytes in one slice of one block.
    pub slice_bytes: usize,
    /// How many slices of a call are open at once; pipelined algorithms open more.
    pub window: u32,
    /// Slices shrink, though not below 1 KiB, until a call's scratch fits in this.
    pub scratch_bytes: usize,
    /// Longer messages wait for the receiver's grant.
    pub eager_bytes: usize,
    /// How much a rank may send to one peer ahead of the receives; see [`Self::CREDIT_BYTES`].
    pub credits: u32,
    /// The same for tagged messages, in bytes; each costs [`Self::ENVELOPE_BYTES`] beyond its own.
    pub tagged_credit: u32,
    /// How many of its sends a rank may announce to one peer in one group ahead of the receives.
    pub announcements: u32,
    /// How long a call may go without progress, unless it has a timeout of its own.
    pub timeout: Duration,
    /// Whether frames are counted, as finding a deadlock needs.
    pub detects_deadlocks: bool,
}

impl Limits {
    /// An eager message costs one credit for each of these that it begins, and at least one.
    pub const CREDIT_BYTES: usize = 4096;

    /// What it takes to keep a tagged message, beyond its bytes.
    pub const ENVELOPE_BYTES: usize = 128;

    /// The limits of a call on device memory, where a round is dear and a byte is cheap.
    pub fn on_device(&self) -> Self {
        let (slice_bytes, scratch_bytes) = (256 * self.slice_bytes, 16 * self.scratch_bytes);
        Self { slice_bytes, scratch_bytes, ..*self }
    }

    /// How long something with these `options` may go without progress.
    pub fn timeout_of(&self, options: &Options) -> Duration {
        options.timeout.unwrap_or(self.timeout)
    }

    /// What each pool holds at first.
    #[inline]
    pub fn pool(&self, pool: Pool) -> u32 {
        match pool {
            Pool::Collective => self.credits,
            Pool::Tagged => self.tagged_credit,
        }
    }
}

/// What pays for sending data unasked. There are two, so that neither kind of traffic starves the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Pool {
    Collective,
    Tagged,
}

impl Pool {
    /// What it costs to send `bytes`.
    #[inline]
    pub fn price(self, bytes: usize) -> u32 {
        let price = match self {
            Self::Collective => bytes.div_ceil(Limits::CREDIT_BYTES).max(1),
            Self::Tagged => bytes.saturating_add(Limits::ENVELOPE_BYTES),
        };
        price.try_into().unwrap_or(u32::MAX)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            slice_bytes: 256 << 10,
            window: 4,
            scratch_bytes: 16 << 20,
            eager_bytes: 64 << 10,
            credits: 256,
            tagged_credit: 1 << 20,
            announcements: 16_384,
            timeout: Duration::from_secs(600),
            detects_deadlocks: false,
        }
    }
}
