//! One send or receive.

use rankwise_core::{
    Communicator,
    api::RawBuffer,
    types::{Contents, Element, Filter, MessageOp, Tag},
};

use super::{Data, Part};
use crate::prelude::*;

/// The core counts all of MPI's messages in bytes, since two datatypes may match whatever their sizes.
#[derive(Clone)]
pub struct Transfer {
    op: MessageOp,
    pub data: Data,
}

impl Transfer {
    /// `peer` has the core's number, here and below.
    #[inline(always)]
    pub fn send(data: Data, peer: usize, tag: Tag, is_synchronous: bool) -> Self {
        let contents = Contents { element: data.element, width: 1, bytes: data.bytes() };
        Self { op: MessageOp::Send { peer, tag, contents, is_synchronous }, data }
    }

    /// It takes a message of any length, so that its status is known even if it is truncated.
    #[inline(always)]
    pub fn receive(data: Data, filter: Filter) -> Self {
        let width = match data.element {
            Element::Mixed(_) => data.item_bytes.try_into().unwrap_or(u32::MAX),
            _ => 1,
        };
        let room = Contents { element: data.element, width, bytes: usize::MAX };
        Self { op: MessageOp::Receive { filter, room }, data }
    }

    #[inline(always)]
    pub fn raw(&self) -> Result<(MessageOp, RawBuffer)> {
        Ok((self.op, self.data.raw(1)?))
    }

    pub fn post(&self, core: &Communicator) -> Result<Part> {
        Ok(core.post_raw(self.op, self.data.raw(1)?)?)
    }
}

/// For a receive that has got `bytes` from the job's rank `sender`.
#[inline(always)]
pub fn check_room(sender: impl FnOnce() -> usize, bytes: usize, room: usize) -> Result<()> {
    ensure!(
        bytes <= room,
        MPI_ERR_TRUNCATE,
        "rank {} sent {bytes} bytes, but there is room for only {room}",
        sender()
    );
    Ok(())
}
