//! The thin layer: all that a plane asks of a device.

use rankwise_core::{Error, ErrorKind, Rank, op::Operation, types::Element};

use crate::carrier::Path;

/// A device's own words for what went wrong.
pub type Fallible<T = ()> = Result<T, String>;

pub(crate) fn failure(rank: Rank, problem: &str) -> Error {
    Error::new(ErrorKind::Io, [rank], format!("the GPU call of rank {rank} failed: {problem}"))
}

/// One piece of work on addresses that the device can reach, pinned host memory included.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Work {
    Copy {
        from: u64,
        into: u64,
        bytes: usize,
    },
    /// `into = own ⊕ incoming`, where `into` may be `own`. Built-in operators commute.
    Fold {
        kind: Kind,
        own: u64,
        incoming: u64,
        into: u64,
        count: usize,
    },
    /// Converts 8- or 16-bit floats to `f32`, ready to be summed over `ranks`.
    Import {
        kind: Kind,
        from: u64,
        into: u64,
        count: usize,
        ranks: usize,
    },
    /// Turns sums of `terms` values into results of the caller's type.
    Export {
        kind: Kind,
        from: u64,
        into: u64,
        count: usize,
        ranks: usize,
        terms: usize,
    },
}

/// The caller's element type and operator.
pub type Kind = (Element, Operation);

/// A device, with a queue of its own on which work runs in order. A call may move between threads.
pub trait DeviceApi: Send {
    /// A call begins.
    fn begin(&mut self);

    /// Waits until the queue has run dry, and lets go of what was borrowed. Fences are still reported.
    fn drain(&mut self);

    /// Drains the queue, and waits until no peer in this process reads what it was lent.
    fn end(&mut self);

    /// Memory that lasts as long as this does. Peers can map it unless it is pinned.
    fn allocate(&mut self, bytes: usize, is_pinned: bool) -> Fallible<u64>;

    /// A pinned allocation, as host memory.
    fn pinned(&self, address: u64) -> &[u8];

    /// The same, to be written.
    fn pinned_mut(&mut self, address: u64) -> &mut [u8];

    /// Queues work.
    ///
    /// # Safety
    ///
    /// Its ranges must be valid, and touched by nothing else, until a later fence has passed.
    unsafe fn enqueue(&mut self, work: Work) -> Fallible;

    /// Queues a fence.
    fn fence(&mut self) -> Fallible;

    /// Whether the oldest fence has passed, which is reported once. With `wait`, it has.
    fn pass_fence(&mut self, wait: bool) -> Fallible<bool>;

    /// Whether another process could map `address`.
    fn is_mappable(&mut self, address: u64) -> bool;

    /// Describes where `address` is, for a peer on `path`.
    fn lend(&mut self, address: u64, path: Path) -> Fallible<Vec<u8>>;

    /// The address here of `bytes` that a peer has described, if they can be reached. It is good
    /// until the next fence has passed.
    fn borrow(&mut self, description: &[u8], bytes: usize) -> Option<u64>;
}
