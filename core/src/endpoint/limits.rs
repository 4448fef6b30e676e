use core::time::Duration;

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
    /// How long a call may go without progress.
    pub timeout: Duration,
}

impl Limits {
    /// An eager message costs one credit for each of these that it begins, and at least one.
    pub const CREDIT_BYTES: usize = 4096;

    /// The limits of a call on device memory, where a round is dear and a byte is cheap.
    pub fn on_device(&self) -> Self {
        let (slice_bytes, scratch_bytes) = (256 * self.slice_bytes, 16 * self.scratch_bytes);
        Self { slice_bytes, scratch_bytes, ..*self }
    }

    /// The credit that an eager message of `bytes` costs.
    #[inline]
    pub fn price(bytes: usize) -> u32 {
        bytes.div_ceil(Self::CREDIT_BYTES).clamp(1, u32::MAX as usize) as u32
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
            timeout: Duration::from_secs(600),
        }
    }
}
