//! What a [`Communicator`](crate::Communicator) needs from the world around it.

use crate::{Error, Result, buffer::Memory, call::Call, op::Reducer};

/// A call with its data.
pub struct Job<'a> {
    /// What to do.
    pub call: Call,
    /// The blocks that this rank brings, unless it brings them in `output`.
    pub input: Memory<&'a [u8]>,
    /// The blocks that this rank takes away.
    pub output: Memory<&'a mut [u8]>,
    /// The operator, if the collective reduces.
    pub reducer: Option<&'a dyn Reducer>,
}

/// Runs one rank's [`Endpoint`](crate::endpoint::Endpoint).
pub trait Driver: Send + Sync {
    /// Runs `job` as the next call, and returns when nothing uses its buffers any more.
    fn run(&self, job: Job<'_>) -> Result<()>;

    /// Gives up the next call, whose arguments were wrong.
    fn reject(&self, error: &Error);
}
