//! Buffers in a device's memory.

use core::{any::Any, fmt::Debug};

use crate::prelude::*;

/// A buffer in a device's memory.
#[derive(Clone, Debug)]
pub struct DeviceSpan {
    address: u64,
    bytes: usize,
    queue: Arc<dyn Queue>,
}

impl DeviceSpan {
    /// `bytes` from `address` on, for which the caller's work is queued on `queue`.
    ///
    /// # Safety
    ///
    /// While a call has the span, work on `queue` must be free to read them, and to write them if
    /// they are its output.
    pub unsafe fn new(address: u64, bytes: usize, queue: Arc<dyn Queue>) -> Self {
        Self { address, bytes, queue }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Where the caller's work on it is queued.
    pub fn queue(&self) -> &dyn Queue {
        &*self.queue
    }

    /// The queue on which a call on `spans` runs.
    pub fn queue_of<'a>(
        spans: impl IntoIterator<Item = Option<&'a Self>>,
    ) -> Option<&'a dyn Queue> {
        spans.into_iter().flatten().map(Self::queue).max_by_key(|queue| queue.order())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |span: &Self| span.address.saturating_add(span.bytes as u64);
        self.address.max(other.address) < end(self).min(end(other))
    }
}

/// Which of the work on a buffer's queue is ordered with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamOrder {
    /// The buffer names no queue, so that another buffer's will do.
    Unnamed,
    /// The call waits for earlier work.
    Earlier,
    /// Later work also waits for the call.
    Both,
}

/// A device's ordered queue of work, such as a CUDA stream.
pub trait Queue: Debug + Send + Sync {
    /// The handles of its context and of itself.
    fn handles(&self) -> [usize; 2];

    /// Whether the buffer that names this queue is in its context.
    fn has_buffer(&self) -> bool;

    fn order(&self) -> StreamOrder;

    /// Whether one call can have buffers of both.
    fn agrees_with(&self, other: &dyn Queue) -> bool {
        let compared = if self.order().min(other.order()) == StreamOrder::Unnamed { 1 } else { 2 };
        self.handles()[..compared] == other.handles()[..compared]
    }

    /// A copy of `span`, made by work on this queue; with `waits`, before this returns. It lasts as long as the result does.
    fn duplicate(&self, span: &DeviceSpan, waits: bool) -> Result<DeviceSpan>;

    /// Sets up a rank's use of the device. If `is_remote`, every peer counts as on another host.
    ///
    /// It returns a `Box<dyn DeviceContext>`, a trait of the runtime, which this layer cannot name.
    fn open(&self, rank: Rank, is_remote: bool) -> Result<Box<dyn Any>>;
}
