//! Links that carry bytes, for [`Fault::Stream`](crate::topology::Fault::Stream), through the framing that real ones use.
//!
//! Packets still say when a frame arrives, and each brings the next frame of its stream. The seed says
//! where writes and reads are cut, and which links compress their headers, as those within a host do.

use std::collections::{BTreeMap, VecDeque};

use rankwise_core::{
    Rank,
    proto::Event,
    runtime::{Outbox, Parser, Runtime, Unwritten},
    wire::{Compressible, Frame},
};

use super::rng::{Purpose, Rng};
use crate::topology::Time;

pub(crate) struct Streams {
    rng: Rng,
    has_checksums: bool,
    /// By sender and receiver.
    streams: BTreeMap<(Rank, Rank), Stream>,
}

pub(crate) struct Stream {
    pub outbox: Outbox,
    /// The last of `written` is only begun.
    is_full: bool,
    written: VecDeque<(Frame, Vec<u8>)>,
    /// What has arrived and has yet to be read, with an entry for each frame.
    unread: VecDeque<Vec<u8>>,
    parser: Parser,
}

impl Streams {
    pub fn new(seed: u64, has_checksums: bool) -> Self {
        Self { rng: Rng::new(seed, Purpose::Streams), has_checksums, streams: BTreeMap::new() }
    }

    pub fn between(&mut self, from: Rank, to: Rank) -> &mut Stream {
        self.streams.entry((from, to)).or_insert_with(|| {
            let (outbox, parser) = match self.rng.one_in(4) {
                true => (Outbox::new(to, self.has_checksums), Parser::default()),
                false => (Outbox::compressing(to), Parser::compressing()),
            };
            let (is_full, written, unread) = Default::default();
            Stream { outbox, is_full, written, unread, parser }
        })
    }

    /// Writes the next frame, or the start of it. Returns the frame, and whether it is whole.
    pub fn write(&mut self, from: Rank, to: Rank, runtime: &mut Runtime) -> Option<(Frame, bool)> {
        let stream = self.streams.get_mut(&(from, to)).filter(|stream| !stream.is_full)?;
        let Unwritten { frame, head, range, .. } = stream.outbox.front(runtime)?;
        let (frame, length) = (frame.clone(), head.len() + range.len());
        stream.is_full = !range.is_empty() && self.rng.one_in(2);
        let bytes =
            stream.take(if stream.is_full { self.rng.below(length) } else { length }, runtime);
        stream.written.push_back((frame.clone(), bytes));
        Some((frame, !stream.is_full))
    }

    /// Writes the rest of a frame that has been begun.
    pub fn finish_frame(&mut self, from: Rank, to: Rank, runtime: &mut Runtime) {
        let stream = self.between(from, to);
        if std::mem::take(&mut stream.is_full)
            && let Some(length) =
                stream.outbox.front(runtime).map(|front| front.head.len() + front.range.len())
        {
            let rest = stream.take(length, runtime);
            stream.written.back_mut().into_iter().for_each(|(_, bytes)| bytes.extend(&rest));
        }
    }

    /// A rank for which `from` has something left to write.
    pub fn unflushed(&self, from: Rank) -> Option<Rank> {
        let mut own = self.streams.range((from, 0)..(from + 1, 0));
        own.find(|(_, stream)| !stream.outbox.is_empty()).map(|(&(_, to), _)| to)
    }

    pub fn retract(&mut self, from: Rank, runtime: &mut Runtime) {
        let own = self.streams.range_mut((from, 0)..(from + 1, 0));
        own.for_each(|(_, stream)| stream.outbox.retract(runtime));
    }

    /// The next frame arrives. Returns it, and how long its receiver leaves it unread.
    pub fn arrive(&mut self, from: Rank, to: Rank, latency: Time) -> Option<(Frame, Time)> {
        let stream = self.between(from, to);
        let (frame, bytes) = stream.written.pop_front()?;
        stream.unread.push_back(bytes);
        let is_lazy = frame.payload_bytes() > 0 && self.rng.one_in(2);
        Some((frame, if is_lazy { 1 + self.rng.up_to(2 * latency) } else { 0 }))
    }

    /// Reads all that has arrived, or with `may_stop` perhaps only some. Returns whether any is left.
    pub fn read(&mut self, from: Rank, to: Rank, may_stop: bool, runtime: &mut Runtime) -> bool {
        let Some(stream) = self.streams.get_mut(&(from, to)) else { return false };
        let bytes = stream.unread.drain(..).collect::<Vec<_>>().concat();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let most = if self.rng.one_in(2) { rest.len().min(32) } else { rest.len() };
            let piece = &rest[..1 + self.rng.below(most)];
            let in_place = stream.parser.read_in_place(self.rng.below(64), runtime, |room| {
                let count = room.len().min(piece.len());
                room[..count].copy_from_slice(&piece[..count]);
                (count, count)
            });
            if in_place.is_none()
                && let Err(garbled) = stream.parser.parse(from, piece, runtime)
            {
                runtime.handle(Event::Abort(garbled.error(from, to)));
                return false;
            }
            rest = &rest[in_place.unwrap_or(piece.len())..];
            if may_stop && !rest.is_empty() && self.rng.one_in(8) {
                stream.unread.push_back(rest.into());
                return true;
            }
        }
        false
    }

    /// Reads what is left of a stream that has ended, and returns whether that was in mid-payload.
    pub fn close(&mut self, from: Rank, to: Rank, runtime: &mut Runtime) -> bool {
        let stream = self.between(from, to);
        // Only a crash leaves frames that no packet has brought.
        let lost = stream.written.pop_front().map(|(_, bytes)| bytes[..bytes.len() / 2].into());
        stream.unread.extend(lost);
        stream.written.clear();
        self.read(from, to, false, runtime);
        self.between(from, to).parser.is_mid_payload()
    }
}

impl Stream {
    pub fn try_send(&mut self, header: &impl Compressible, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(short) = self.outbox.compress(header) else { return false };
        let mut payload = vec![0; header.payload_bytes()];
        fill(&mut payload);
        self.written.push_back((header.into_frame(), [short.as_bytes(), &payload].concat()));
        true
    }

    pub fn try_receive<H: Compressible, T>(
        &mut self,
        take: impl FnOnce(&H, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let (header, payload) = self.parser.peek_whole(self.unread.front()?, &[])?;
        take(&header, payload).inspect(|_| _ = self.unread.pop_front())
    }

    fn take(&mut self, length: usize, runtime: &mut Runtime) -> Vec<u8> {
        let bytes: Vec<u8> =
            self.outbox.pieces(0, runtime).flatten().copied().take(length).collect();
        self.outbox.advance(length, runtime);
        bytes
    }
}
