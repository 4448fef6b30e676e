//! The seam at which device memory takes the place of the host's, under the same endpoint.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::fmt::Debug;

use crate::{
    Rank, Result,
    endpoint::{CallId, Endpoint, Token},
    frame::Header,
};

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

    /// Where it starts.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// How long it is.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Where the caller's work on it is queued.
    pub fn queue(&self) -> &dyn Queue {
        &*self.queue
    }
}

/// A device's ordered queue of work, such as a CUDA stream.
pub trait Queue: Debug + Send + Sync {
    /// The handles of its context and of itself.
    fn handles(&self) -> [usize; 2];

    /// Whether the buffer that names this queue is in its context.
    fn has_buffer(&self) -> bool;

    /// Whether all work that has been queued is done.
    fn is_drained(&self) -> bool;

    /// Sets up a rank's use of the device. If `is_remote`, every peer counts as on another host.
    fn open(&self, rank: Rank, is_remote: bool) -> Result<Box<dyn Plane>>;
}

/// Something that one rank's plane sends to another's.
#[derive(Debug)]
pub struct Parcel {
    /// To whom.
    pub to: Rank,
    /// Means nothing to anyone else.
    pub note: Vec<u8>,
    /// Its number, if the plane must be told when it has been sent, and the payload's length.
    pub payload: Option<(u64, usize)>,
}

/// Carries out one call at a time on device memory. It reports each token done, and any error, to
/// the endpoint itself.
///
/// On a device every message with data waits for its grant. So a plane hears only of the call that
/// it is in, and never has to stage for a later one.
pub trait Plane: Send {
    /// Takes on a call that the endpoint has just started.
    fn begin(&mut self, endpoint: &mut Endpoint, call: CallId, buffers: [Option<DeviceSpan>; 2]);

    /// Returns when neither this rank nor a peer uses the call's buffers any more.
    fn end(&mut self);

    /// Starts a local step.
    fn apply(&mut self, token: Token);

    /// Starts a send, whose frame is `header`.
    fn send(&mut self, endpoint: &Endpoint, to: Rank, header: &Header, token: Token);

    /// The next parcel to send. This is also where finished work is noticed.
    fn poll(&mut self, endpoint: &mut Endpoint) -> Option<Parcel>;

    /// Whether the device is at work, which no socket will announce the end of.
    fn is_busy(&self) -> bool;

    /// The payload of a parcel.
    fn payload(&self, parcel: u64) -> &[u8];

    /// A link has taken a parcel.
    fn handle_sent(&mut self, parcel: u64);

    /// A parcel has arrived. Returns the number of the room for its payload, if that is wanted.
    fn handle_parcel(
        &mut self,
        endpoint: &mut Endpoint,
        from: Rank,
        note: &[u8],
        bytes: usize,
    ) -> Option<u32>;

    /// The whole of a room, or `None` if the call has ended meanwhile.
    fn room(&mut self, room: u32) -> Option<&mut [u8]>;

    /// A room has been filled.
    fn handle_filled(&mut self, room: u32);

    /// Whether a message that has begun still needs word from `peer`.
    fn needs(&self, peer: Rank) -> bool;
}
