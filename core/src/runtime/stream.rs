//! The frames between two ranks, as a byte stream that [outlives its links](crate::proto::Resumption).
//!
//! What is written is copied, except a payload that has waited for its grant: that is done only once it is
//! acknowledged, which its receiver does as soon as no more is coming.

use super::{Garbled, Outbox, Parser, PayloadId, Runtime, outbox::skipping};
use crate::{
    prelude::*,
    proto::{Gap, LinkCursor, Pending, Resumption},
    wire::Frame,
};

/// One rank's end of it.
pub struct Stream {
    peer: Rank,
    pub outbox: Outbox,
    pub parser: Parser,
    resumption: Resumption<PayloadId>,
    /// Where this rank's [`Frame::Closing`] ends; 0 without one.
    closed_at: u64,
    owes_ack: bool,
}

/// Whether the payload of `frame` stays in its sender's buffer until it is acknowledged.
#[inline]
pub(super) fn is_borrowed(frame: &Frame, limits: &Limits) -> bool {
    frame.payload_bytes() > limits.eager_bytes && frame.paid_from().is_none()
}

impl Stream {
    pub fn new(rank: Rank, peer: Rank, outbox: Outbox, parser: Parser) -> Self {
        Self {
            peer,
            outbox,
            parser,
            resumption: Resumption::new(rank < peer),
            closed_at: 0,
            owes_ack: false,
        }
    }

    /// Moves to a link that this rank has dialled, and returns its serial number.
    pub fn dial(&mut self, runtime: &mut Runtime) -> u64 {
        let serial = self.resumption.dial();
        self.rewind(runtime);
        serial
    }

    /// Moves to a link that the peer has dialled, unless the present one wins over it.
    pub fn accept(&mut self, serial: u64, runtime: &mut Runtime) -> bool {
        self.resumption.accept(serial).then(|| self.rewind(runtime)).is_some()
    }

    fn rewind(&mut self, runtime: &mut Runtime) {
        let encoded = self.outbox.rewind();
        self.advance_frames(self.resumption.bytes_ahead().min(encoded as u64) as usize, runtime);
        self.release(runtime);
    }

    #[inline]
    pub fn push(&mut self, frame: Frame, payload: Option<PayloadId>) {
        self.acknowledge(self.owes_ack, true);
        self.outbox.push(frame, payload);
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty() && !self.resumption.has_pending()
    }

    /// Whether the next bytes are no new frames, but open a link or are sent again.
    #[inline]
    pub fn is_resuming(&self) -> bool {
        self.resumption.has_pending()
    }

    /// Shows `take` the next bytes to write, for as long as it returns true. See [`Outbox::pieces`].
    #[inline]
    pub fn pieces<'a>(
        &'a mut self,
        bytes: usize,
        runtime: &'a Runtime,
        mut take: impl FnMut(&'a [u8]) -> bool,
    ) {
        if !self.is_resuming() {
            self.outbox.pieces(bytes, runtime).all(take);
            return;
        }
        match self.resumption.pending() {
            Some(Pending::Bytes(bytes)) => _ = take(bytes),
            Some(Pending::Payload(id, skip)) => _ = skipping(runtime.payload(id), skip).all(take),
            None => {}
        }
    }

    /// The link has taken `bytes` of those.
    #[inline]
    pub fn advance(&mut self, bytes: usize, runtime: &mut Runtime) {
        match self.is_resuming() {
            true => self.resumption.advance(bytes),
            false => self.advance_frames(bytes, runtime),
        }
        self.release(runtime);
    }

    #[inline]
    fn advance_frames(&mut self, bytes: usize, runtime: &mut Runtime) {
        let resumption = &mut self.resumption;
        self.outbox.advance_with(bytes, |frame, head, payload| {
            resumption.keep(head);
            match payload {
                Some(id) if is_borrowed(frame, runtime.endpoint.limits()) => {
                    resumption.keep_borrowed(id, frame.payload_bytes());
                }
                Some(id) => {
                    runtime.payload(id).for_each(|piece| resumption.keep(piece));
                    runtime.handle_sent(id);
                }
                None if matches!(frame, Frame::Closing) => self.closed_at = resumption.end(),
                None => {}
            }
        });
    }

    /// See [`Outbox::retract`].
    pub fn retract(&mut self, runtime: &mut Runtime) {
        let copy = |id| Vec::from_iter(runtime.payload(id)).concat();
        self.resumption.retract(|id| (!runtime.is_live(id)).then(|| copy(id)));
        self.outbox.retract(runtime);
    }

    /// Gives up all frames, as nobody is left to read them.
    pub fn discard(&mut self, runtime: &mut Runtime) {
        self.resumption.discard();
        self.release(runtime);
        self.outbox.discard(runtime);
    }

    /// Takes bytes that a link has brought. That may leave an acknowledgement to write, or [owed](Self::owes_ack).
    #[inline]
    pub fn parse(
        &mut self,
        link: &mut LinkCursor,
        bytes: &[u8],
        runtime: &mut Runtime,
    ) -> Result<(), Garbled> {
        let new = self.resumption.receive(link, bytes).map_err(|Gap| Garbled("offset"))?;
        self.parser.parse(self.peer, new, runtime).map(|()| self.settle(runtime))
    }

    /// See [`Parser::read_in_place`].
    #[inline]
    pub fn read_in_place<T>(
        &mut self,
        link: &mut LinkCursor,
        least: usize,
        runtime: &mut Runtime,
        read: impl FnOnce(&mut [u8]) -> (usize, T),
    ) -> Option<T> {
        if !self.resumption.is_caught_up(link) {
            return None;
        }
        let counting = |room: &mut [u8]| {
            let (bytes, outcome) = read(room);
            self.resumption.count(link, bytes);
            (bytes, outcome)
        };
        self.parser.read_in_place(least, runtime, counting).inspect(|_| self.settle(runtime))
    }

    /// Whether the peer waits for an acknowledgement. While more keeps coming, one can serve for several payloads.
    #[inline]
    pub fn owes_ack(&self) -> bool {
        self.owes_ack
    }

    /// Queues that.
    pub fn send_ack(&mut self) {
        self.acknowledge(self.owes_ack, false);
    }

    /// Tells the peer that this rank is about to leave.
    pub fn close(&mut self) {
        self.closed_at = u64::MAX;
        self.push(Frame::Closing, None);
    }

    /// Whether the peer has had that, and so all before it.
    pub fn is_acknowledged(&self) -> bool {
        self.resumption.has_arrived(self.closed_at)
    }

    #[inline]
    fn settle(&mut self, runtime: &mut Runtime) {
        self.resumption.handle_ack(self.parser.acknowledged);
        self.release(runtime);
        self.owes_ack |= self.parser.take_ack_request();
        self.acknowledge(false, false);
    }

    #[inline]
    fn acknowledge(&mut self, is_awaited: bool, is_sending: bool) {
        self.owes_ack &= !is_awaited;
        if let Some(received) = self.resumption.poll_ack(is_awaited, is_sending) {
            self.outbox.push(Frame::Ack(received), None);
        }
    }

    #[inline]
    fn release(&mut self, runtime: &mut Runtime) {
        while let Some(id) = self.resumption.poll_released() {
            runtime.handle_sent(id);
        }
    }
}
