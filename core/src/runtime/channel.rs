//! The seam between a rank and whatever carries its frames.

use super::Runtime;
use crate::{
    prelude::*,
    proto::{CallId, Transfer},
    wire::{Compressible, Frame},
};

/// Carries a rank's frames to its peers and theirs to it: TCP, shared memory, UCX, or the simulator.
///
/// Frames may overtake each other. A channel that moves bytes frames them with an [`Outbox`](super::outbox::Outbox)
/// and a [`Parser`](super::parser::Parser). It reports a peer's end, after all that the peer sent, to
/// [`Runtime::handle_closed`].
pub trait Channel {
    /// Makes sure of a link to `peer`, so that its end would be noticed.
    fn connect(&mut self, peer: Rank, runtime: &mut Runtime);

    /// Queues a frame. Its payload is read by [`Runtime::payload`], up to [`Runtime::handle_sent`].
    fn send(&mut self, to: Rank, frame: Frame, payload: Option<PayloadId>, runtime: &mut Runtime);

    /// Stops reading and writing the payloads that are no longer [live](Runtime::is_live). See [`Action::Retract`](crate::proto::Action::Retract).
    fn cancel(&mut self, runtime: &mut Runtime);

    /// Writes what it can without blocking, and returns whether anything moved.
    fn write(&mut self, _runtime: &mut Runtime) -> bool {
        false
    }

    /// Reads a little without blocking, and returns whether anything came.
    fn read(&mut self, _runtime: &mut Runtime) -> bool {
        false
    }

    /// Has peers wake this rank, or no longer. Once armed, it writes and reads again before it sleeps.
    fn arm(&mut self, _is_armed: bool) {}

    /// Whether the two methods below can succeed.
    fn has_fast_path(&self) -> bool {
        false
    }

    /// Sends a frame, whose payload `fill` writes, or returns false if that cannot be done at once.
    fn try_send(
        &mut self,
        _to: Rank,
        _header: &impl Compressible,
        _fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        false
    }

    /// Shows `take` the next frame from a rank, if that is at hand with its whole payload. The frame
    /// stays unless `take` returns something.
    fn try_receive<H: Compressible, T>(
        &mut self,
        _from: Rank,
        _take: impl FnOnce(&H, &[u8]) -> Option<T>,
    ) -> Option<T> {
        None
    }
}

/// Stands for the payload of a frame that is being sent.
#[derive(Clone, Copy, Debug)]
pub enum PayloadId {
    Transfer(Transfer),
    Device { call: CallId, number: u64 },
}

/// A [`Frame::Channel`] that has come.
#[derive(Clone, Debug)]
pub struct ChannelNote {
    pub from: Rank,
    pub bytes: Vec<u8>,
    /// The groups that the sender was in then. A later frame may have made more.
    pub groups: Vec<GroupId>,
}
