//! Turns the frames for one peer into a stream of bytes, which are read straight from the callers' buffers.

use super::{PayloadId, Runtime};
use crate::{
    prelude::*,
    proto::Event,
    wire,
    wire::{CompressedHeader, Compressible, CompressionTable, Frame},
};

const MOST_ENCODED: usize = 32;

/// The frames that wait for one link.
pub struct Outbox {
    peer: Rank,
    /// For a link whose [`Parser`](super::parser::Parser) has one too.
    compression: Option<CompressionTable>,
    has_checksums: bool,
    /// Those without a payload go first: a grant must not wait behind bulk data, or the peer's link runs dry.
    queues: [VecDeque<(Frame, Option<PayloadId>)>; 2],
    /// Their place in the stream is fixed.
    encoded: VecDeque<Encoded>,
    /// How much of the first of those has been written.
    written: usize,
    spare_heads: Vec<Vec<u8>>,
}

struct Encoded {
    frame: Frame,
    head: Vec<u8>,
    payload: Option<PayloadId>,
    payload_bytes: usize,
}

/// What is left to write of one frame.
pub struct Unwritten<'a> {
    pub frame: &'a Frame,
    /// The bytes before the payload.
    pub head: &'a [u8],
    pub payload: Option<PayloadId>,
    /// Which bytes of it.
    pub range: Range<usize>,
}

impl Encoded {
    fn len(&self) -> usize {
        self.head.len() + self.payload_bytes
    }

    fn pieces<'a>(&'a self, runtime: &'a Runtime) -> impl Iterator<Item = &'a [u8]> {
        let payload = self.payload.into_iter().flat_map(|id| runtime.payload(id));
        core::iter::once(&self.head[..]).chain(payload)
    }
}

impl Outbox {
    /// For a link to `peer`, on which frames may carry checksums.
    pub fn new(peer: Rank, has_checksums: bool) -> Self {
        let (queues, encoded, spare_heads) = Default::default();
        Self { peer, compression: None, has_checksums, queues, encoded, written: 0, spare_heads }
    }

    /// For a link that keeps its frames in order, on which their headers are compressed.
    pub fn compressing(peer: Rank) -> Self {
        Self { compression: Some(CompressionTable::default()), ..Self::new(peer, false) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty() && self.queues.iter().all(VecDeque::is_empty)
    }

    pub fn push(&mut self, frame: Frame, payload: Option<PayloadId>) {
        self.queues[usize::from(frame.payload_bytes() > 0)].push_back((frame, payload));
    }

    /// For the fast path: the bytes of `header`, if it can be compressed and nothing goes before it.
    #[inline(always)]
    pub fn compress(&mut self, header: &impl Compressible) -> Option<CompressedHeader> {
        if self.is_empty() { header.compress(self.compression.as_mut()?) } else { None }
    }

    pub fn front(&mut self, runtime: &Runtime) -> Option<Unwritten<'_>> {
        if self.encoded.is_empty() {
            self.encode_next(runtime)?;
        }
        let Encoded { ref frame, ref head, payload, payload_bytes } = *self.encoded.front()?;
        let range = self.written.saturating_sub(head.len())..payload_bytes;
        let head = head.get(self.written..).unwrap_or_default();
        Some(Unwritten { frame, head, payload, range })
    }

    /// The next bytes: those of at least one frame, and of a few more while there are fewer than `bytes`.
    pub fn pieces<'a>(
        &'a mut self,
        bytes: usize,
        runtime: &'a Runtime,
    ) -> impl Iterator<Item = &'a [u8]> {
        let mut length = self.encoded.iter().map(Encoded::len).sum::<usize>() - self.written;
        while length < bytes
            && self.encoded.len() < MOST_ENCODED
            && let Some(added) = self.encode_next(runtime)
        {
            length += added;
        }
        skipping(self.encoded.iter().flat_map(|frame| frame.pieces(runtime)), self.written)
    }

    /// The link has taken `bytes` more. Reports the payloads that this completes.
    pub fn advance(&mut self, bytes: usize, runtime: &mut Runtime) {
        self.advance_with(bytes, |_, _, payload| _ = payload.map(|id| runtime.handle_sent(id)));
    }

    /// The same, but `finish` gets each such frame, with its bytes before the payload.
    #[inline(always)]
    pub(super) fn advance_with(
        &mut self,
        bytes: usize,
        mut finish: impl FnMut(&Frame, &[u8], Option<PayloadId>),
    ) {
        self.written += bytes;
        while let Some(frame) = self.encoded.pop_front_if(|first| first.len() <= self.written) {
            self.written -= frame.len();
            finish(&frame.frame, &frame.head, frame.payload);
            self.spare_heads.push(frame.head);
        }
    }

    /// Goes back to the start of a frame that has been begun. Returns how many bytes have their place in the stream.
    pub(super) fn rewind(&mut self) -> usize {
        self.written = 0;
        self.encoded.iter().map(Encoded::len).sum()
    }

    /// Drops the frames whose calls or sends have failed. Those that have their place in the stream
    /// have to be finished, and are from a copy.
    pub fn retract(&mut self, runtime: &mut Runtime) {
        let is_dead = |payload: Option<PayloadId>, runtime: &Runtime| {
            payload.is_some_and(|at| !runtime.is_live(at))
        };
        for frame in self.encoded.iter_mut().filter(|frame| is_dead(frame.payload, runtime)) {
            let head = frame.pieces(runtime).collect::<Vec<_>>().concat();
            (frame.head, frame.payload, frame.payload_bytes) = (head, None, 0);
        }
        for queue in &mut self.queues {
            queue.retain(|(frame, payload)| {
                let is_dead = is_dead(*payload, runtime);
                is_dead.then(|| runtime.handle(Event::Unsent(self.peer, frame)));
                !is_dead
            });
        }
    }

    /// Gives up all frames, as nobody is left to read them.
    pub fn discard(&mut self, runtime: &mut Runtime) {
        self.written = 0;
        let encoded = self.encoded.drain(..).map(|frame| frame.payload);
        let queued = self.queues.iter_mut().flat_map(|queue| queue.drain(..)).map(|frame| frame.1);
        encoded.chain(queued).flatten().for_each(|id| runtime.handle_sent(id));
    }

    /// The next frame, for a channel that takes frames and not bytes.
    pub fn pop(&mut self) -> Option<(Frame, Option<PayloadId>)> {
        self.queues.iter_mut().find_map(VecDeque::pop_front)
    }

    /// The frames of a link that has never been written to, for another to take over.
    pub fn into_frames(self) -> impl Iterator<Item = (Frame, Option<PayloadId>)> {
        self.queues.into_iter().flatten()
    }

    /// Returns the bytes that it has added to the stream.
    fn encode_next(&mut self, runtime: &Runtime) -> Option<usize> {
        let (frame, payload) = self.pop()?;
        let mut head = self.spare_heads.pop().unwrap_or_default();
        head.clear();
        match self.compression.as_mut().and_then(|table| table.compress(&frame)) {
            Some(short) => head.extend_from_slice(short.as_bytes()),
            None => {
                self.compression.iter_mut().for_each(|table| table.remember(&frame));
                wire::encode(&frame, &mut head);
            }
        }
        if self.has_checksums {
            wire::seal(&mut head, payload.into_iter().flat_map(|id| runtime.payload(id)));
        }
        let payload_bytes = frame.payload_bytes();
        self.encoded.push_back(Encoded { frame, head, payload, payload_bytes });
        self.encoded.back().map(Encoded::len)
    }
}

/// What is left of `pieces` after so many bytes.
#[inline]
pub(super) fn skipping<'a>(
    pieces: impl Iterator<Item = &'a [u8]>,
    mut skip: usize,
) -> impl Iterator<Item = &'a [u8]> {
    pieces.filter_map(move |piece| {
        let skipped = skip.min(piece.len());
        skip -= skipped;
        Some(&piece[skipped..]).filter(|rest| !rest.is_empty())
    })
}
