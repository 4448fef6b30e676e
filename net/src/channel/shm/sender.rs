//! The sending end of a ring.

use std::sync::atomic::Ordering;

use mio::net::UnixStream;
use rankwise_core::{
    Rank,
    op::Operation,
    runtime::{Outbox, PayloadId, Runtime, Unwritten},
    wire::{self, Compressible, Frame, Move},
};

use super::{
    listener, ring,
    ring::{End, INLINE_BYTES, Producer, RingMemory},
    segment::{Segment, Word},
    single_copy::{State, Stretch},
};
use crate::os::CloseOnFork;

/// A payload goes in chunks of at most this, so that its receiver can start while it is being written.
const CHUNK_BYTES: usize = 64 << 10;
/// Shorter payloads are quicker to copy twice than once.
const LEAST_SINGLE_COPY_BYTES: usize = 128 << 10;
const STRETCHES: usize = INLINE_BYTES / size_of::<Stretch>();

pub(super) struct RingSender {
    pub outbox: Outbox,
    /// It ends with the peer's process, and a byte on it wakes either end.
    pub socket: CloseOnFork<UnixStream>,
    /// Whether the ring has left for the peer. Until then frames are only queued.
    pub is_delivered: bool,
    ring: Producer<Segment>,
    /// That of the payload which is being sent, while it is open or if it has been refused.
    single_copy: Option<State>,
    /// A revoked single copy has yet to be seen by the consumer, which the next one must wait for.
    is_revoking: bool,
    has_pushed: bool,
}

impl RingSender {
    pub fn new(peer: Rank, socket: CloseOnFork<UnixStream>, segment: Segment) -> Self {
        let (outbox, ring) = (Outbox::compressing(peer), Producer::new(segment));
        let (is_delivered, single_copy, is_revoking, has_pushed) = Default::default();
        Self { outbox, socket, is_delivered, ring, single_copy, is_revoking, has_pushed }
    }

    /// Puts a frame in the ring at once if it is small and its turn, or else queues it. [`Self::flush`] must follow.
    #[inline]
    pub fn send(&mut self, frame: Frame, id: Option<PayloadId>, runtime: &mut Runtime) {
        let fill =
            |into: &mut [u8]| id.into_iter().for_each(|id| runtime.copy_payload(id, 0, into));
        let is_pushed = match &frame {
            Frame::Message(header) => self.push_whole(header, fill),
            Frame::Tagged(envelope) => self.push_whole(envelope, fill),
            _ => self.push_uncompressed(&frame, fill).is_some(),
        };
        if is_pushed {
            id.into_iter().for_each(|id| runtime.handle_sent(id));
        } else {
            self.outbox.push(frame, id);
        }
    }

    /// Pushes a little, so that what comes in is not kept waiting, and wakes the peer. False if nothing moved.
    #[inline]
    pub fn flush(&mut self, runtime: &mut Runtime) -> bool {
        let (mut has_moved, mut bytes) = (false, 0);
        // A single copy must be opened before this rank begins one of its own, or the two take turns.
        while bytes < 2 * CHUNK_BYTES
            && self.is_delivered
            && !self.outbox.is_empty()
            && let Some(pushed) = self.push(runtime)
        {
            (has_moved, bytes) = (true, bytes + pushed);
        }
        self.wake_consumer();
        has_moved
    }

    /// Puts a frame and its payload in one chunk, if it is their turn and they fit.
    #[inline(always)]
    pub fn push_whole(&mut self, header: &impl Compressible, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(short) = self.outbox.compress(header) else { return false };
        self.push_chunk(short.as_bytes(), header.payload_bytes(), fill).is_some()
    }

    /// The same for a frame that has no short form.
    #[inline]
    fn push_uncompressed(&mut self, frame: &Frame, fill: impl FnOnce(&mut [u8])) -> Option<()> {
        let mut head = [0; INLINE_BYTES];
        let is_due = self.outbox.is_empty() && frame.payload_bytes() <= CHUNK_BYTES;
        let len = is_due.then(|| wire::encode_within(frame, &mut head))??;
        self.push_chunk(&head[..len], frame.payload_bytes(), fill)
    }

    #[inline(always)]
    fn push_chunk(
        &mut self,
        head: &[u8],
        bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<()> {
        let is_inline = bytes <= INLINE_BYTES - head.len();
        let bulk_bytes = if is_inline { 0 } else { bytes };
        let fits = self.is_delivered
            && bulk_bytes <= CHUNK_BYTES
            && self.ring.room(bulk_bytes) == Some(bulk_bytes);
        fits.then_some(())?;
        self.ring.push(
            bulk_bytes,
            false,
            #[inline(always)]
            |inline, bulk| {
                let (start, rest) = inline.split_at_mut(head.len());
                fill(if is_inline { &mut rest[..bytes] } else { bulk });
                start.copy_from_slice(head);
                head.len() + bytes - bulk_bytes
            },
        );
        self.has_pushed = true;
        Some(())
    }

    #[inline(always)]
    pub fn wake_consumer(&mut self) {
        if std::mem::take(&mut self.has_pushed)
            && ring::needs_wakeup(&self.ring.memory, End::Consumer)
        {
            listener::ring(&self.socket);
        }
    }

    /// See [`ring::arm`]. The last look is the caller's next [`Self::flush`].
    pub fn arm(&self) {
        if !self.outbox.is_empty() {
            ring::arm(&self.ring.memory, End::Producer);
        }
    }

    /// See [`Outbox::retract`]. An open single copy is revoked instead.
    pub fn retract(&mut self, runtime: &mut Runtime) {
        if self.single_copy == Some(State::Open)
            && let Some(Unwritten { payload: Some(id), .. }) = self.outbox.front(runtime)
            && !runtime.is_live(id)
        {
            self.is_revoking = State::Revoked.settle(self.ring.memory.word(Word::SingleCopy));
            self.settle_single_copy(runtime);
        }
        self.outbox.retract(runtime);
    }

    /// Takes the next frame a step further, if there is room, and returns the bytes that it has copied.
    #[inline(never)]
    fn push(&mut self, runtime: &mut Runtime) -> Option<usize> {
        if self.single_copy == Some(State::Open) {
            return self.settle_single_copy(runtime).map(|()| 0);
        }
        let Unwritten { frame, head, payload, range } = self.outbox.front(runtime)?;
        let pieces = || payload.into_iter().flat_map(|id| runtime.payload(id));
        self.is_revoking = self.is_revoking && !self.ring.is_drained();
        let is_single_copy = range.start == 0
            && range.end >= LEAST_SINGLE_COPY_BYTES
            && is_only_copied(frame)
            && self.single_copy.is_none()
            && !self.is_revoking
            && self.ring.memory.word(Word::WantsSingleCopy).load(Ordering::Relaxed) == 1
            && pieces().count() <= STRETCHES;
        let most = CHUNK_BYTES.min(self.ring.memory.bulk_bytes() as usize / 4);
        let pushed = if is_single_copy && head.is_empty() {
            self.ring.room(0)?;
            self.ring.memory.word(Word::SingleCopy).store(State::Open as u32, Ordering::Relaxed);
            self.ring.push(0, true, |inline, _| {
                let places =
                    inline.as_chunks_mut::<{ size_of::<Stretch>() }>().0.iter_mut().zip(pieces());
                places.map(|(place, piece)| *place = bytemuck::cast(Stretch::of(piece))).count()
                    * size_of::<Stretch>()
            });
            0
        } else if head.len() > INLINE_BYTES {
            let bytes = self.ring.room(head.len().min(most))?;
            self.ring.push(bytes, false, |_, bulk| {
                bulk.copy_from_slice(&head[..bytes]);
                0
            });
            bytes
        } else {
            let rest = if is_single_copy { 0 } else { range.len() };
            let inline_bytes = if head.len() + rest <= INLINE_BYTES { rest } else { 0 };
            let bulk_bytes = self.ring.room((rest - inline_bytes).min(most))?;
            self.ring.push(bulk_bytes, false, |inline, bulk| {
                let (start, after) = inline.split_at_mut(head.len());
                start.copy_from_slice(head);
                let into = if bulk.is_empty() { &mut after[..inline_bytes] } else { bulk };
                payload.inspect(|&id| runtime.copy_payload(id, range.start, into));
                head.len() + inline_bytes
            });
            head.len() + inline_bytes + bulk_bytes
        };
        (self.single_copy, self.has_pushed) = ((pushed == 0).then_some(State::Open), true);
        self.outbox.advance(pushed, runtime);
        Some(pushed)
    }

    /// `None` while it is open.
    fn settle_single_copy(&mut self, runtime: &mut Runtime) -> Option<()> {
        match State::load(self.ring.memory.word(Word::SingleCopy)) {
            State::Open => return None,
            State::Refused => self.single_copy = Some(State::Refused),
            State::Returned | State::Revoked => {
                let bytes = self.outbox.front(runtime)?.range.len();
                self.single_copy = None;
                self.outbox.advance(bytes, runtime);
            }
        }
        Some(())
    }
}

/// What is reduced or staged has to pass through the receiver's cache anyway, and so may as well through the ring.
fn is_only_copied(frame: &Frame) -> bool {
    match frame {
        Frame::Message(header) => {
            header.kind == Move::Granted && header.signature.operation == Operation::None
        }
        other => matches!(other, Frame::Fragment { .. }),
    }
}
