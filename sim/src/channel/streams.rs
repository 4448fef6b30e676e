//! Links that carry bytes, for [`Fault::Stream`](crate::topology::Fault::Stream), through the framing that real ones use.
//!
//! Packets still say when a frame arrives, and each brings the next frame of its stream. The seed says
//! where writes and reads are cut, and which pairs of ranks have TCP's acknowledgements. The others compress
//! their headers, as those within a host do.

use std::collections::{BTreeMap, VecDeque};

use rankwise_core::{
    Rank,
    proto::{Event, LinkCursor},
    runtime::{Outbox, Parser, PayloadId, Runtime, Stream, Unwritten},
    wire::{Compressible, Frame},
};

use super::rng::{Purpose, Rng};
use crate::topology::Time;

pub(crate) struct Streams {
    rng: Rng,
    has_checksums: bool,
    /// Only TCP can be reset.
    are_all_tcp: bool,
    /// By rank and peer.
    ends: BTreeMap<(Rank, Rank), End>,
}

/// One rank's end of the link to a peer.
pub(crate) struct End {
    stream: Stream,
    /// That of TCP. Without one, only the stream's outbox and parser are used.
    cursor: Option<LinkCursor>,
    /// The last of `written` is only begun.
    is_full: bool,
    /// The peer is known to have gone.
    is_closed: bool,
    written: VecDeque<(Frame, Vec<u8>)>,
    /// What has arrived and has yet to be read, with an entry for each frame.
    unread: VecDeque<Vec<u8>>,
}

impl Streams {
    pub fn new(seed: u64, has_checksums: bool, are_all_tcp: bool) -> Self {
        let rng = Rng::new(seed, Purpose::Streams);
        Self { rng, has_checksums, are_all_tcp, ends: BTreeMap::new() }
    }

    pub fn end(&mut self, rank: Rank, peer: Rank) -> &mut End {
        if !self.ends.contains_key(&(rank, peer)) {
            let is_tcp = self.rng.one_in(3) || self.are_all_tcp;
            for (rank, peer) in [(rank, peer), (peer, rank)] {
                let (outbox, parser) = match is_tcp {
                    true => (Outbox::new(peer, self.has_checksums), Parser::default()),
                    false => (Outbox::compressing(peer), Parser::compressing()),
                };
                let (mut stream, cursor) =
                    (Stream::new(rank, peer, outbox, parser), is_tcp.then(Default::default));
                // With nothing written, a move tells the runtime nothing.
                is_tcp.then(|| stream.dial(&mut Runtime::default()));
                let (is_full, is_closed, written, unread) = Default::default();
                self.ends.insert(
                    (rank, peer),
                    End { stream, cursor, is_full, is_closed, written, unread },
                );
            }
        }
        self.ends.get_mut(&(rank, peer)).expect("it has been made")
    }

    /// The ranks that `rank` has a link to.
    pub fn peers(&self, rank: Rank) -> Vec<Rank> {
        self.ends.range((rank, 0)..(rank + 1, 0)).map(|(&(_, peer), _)| peer).collect()
    }

    /// Writes the next frame, or the start of it. Returns the frame, and whether it is whole.
    pub fn write(&mut self, from: Rank, to: Rank, runtime: &mut Runtime) -> Option<(Frame, bool)> {
        let end = self.ends.get_mut(&(from, to)).filter(|end| !end.is_full)?;
        let Unwritten { frame, head, range, .. } = end.stream.outbox.front(runtime)?;
        let (frame, length) = (frame.clone(), head.len() + range.len());
        end.is_full = !range.is_empty() && self.rng.one_in(2);
        let bytes = end.take(if end.is_full { self.rng.below(length) } else { length }, runtime);
        end.written.push_back((frame.clone(), bytes));
        Some((frame, !end.is_full))
    }

    /// Writes the rest of a frame that has been begun.
    pub fn finish_frame(&mut self, from: Rank, to: Rank, runtime: &mut Runtime) {
        let end = self.end(from, to);
        if std::mem::take(&mut end.is_full)
            && let Some(length) =
                end.stream.outbox.front(runtime).map(|front| front.head.len() + front.range.len())
        {
            let rest = end.take(length, runtime);
            end.written.back_mut().into_iter().for_each(|(_, bytes)| bytes.extend(&rest));
        }
    }

    /// A rank for which `from` has something left to write.
    pub fn unflushed(&self, from: Rank) -> Option<Rank> {
        let mut own = self.ends.range((from, 0)..(from + 1, 0));
        own.find(|(_, end)| !end.stream.outbox.is_empty()).map(|(&(_, to), _)| to)
    }

    pub fn retract(&mut self, from: Rank, runtime: &mut Runtime) {
        let own = self.ends.range_mut((from, 0)..(from + 1, 0));
        own.for_each(|(_, end)| end.stream.retract(runtime));
    }

    /// The next frame arrives. Returns it, and how long its receiver leaves it unread.
    pub fn arrive(&mut self, from: Rank, to: Rank, latency: Time) -> Option<(Frame, Time)> {
        let (frame, bytes) = self.end(from, to).written.pop_front()?;
        self.end(to, from).unread.push_back(bytes);
        let is_lazy = frame.payload_bytes() > 0 && self.rng.one_in(2);
        Some((frame, if is_lazy { 1 + self.rng.up_to(2 * latency) } else { 0 }))
    }

    /// Reads all that has arrived, or with `may_stop` perhaps only some. Returns whether any is left.
    pub fn read(&mut self, from: Rank, to: Rank, may_stop: bool, runtime: &mut Runtime) -> bool {
        let Some(End { stream, cursor, unread, .. }) = self.ends.get_mut(&(to, from)) else {
            return false;
        };
        let bytes = unread.drain(..).collect::<Vec<_>>().concat();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let most = if self.rng.one_in(2) { rest.len().min(32) } else { rest.len() };
            let (piece, least) = (&rest[..1 + self.rng.below(most)], self.rng.below(64));
            let fill = |room: &mut [u8]| {
                let count = room.len().min(piece.len());
                room[..count].copy_from_slice(&piece[..count]);
                (count, count)
            };
            let in_place = match cursor {
                Some(cursor) => stream.read_in_place(cursor, least, runtime, fill),
                None => stream.parser.read_in_place(least, runtime, fill),
            };
            let parsed = match (in_place, &mut *cursor) {
                (Some(_), _) => Ok(()),
                (None, Some(cursor)) => stream.parse(cursor, piece, runtime),
                (None, None) => stream.parser.parse(from, piece, runtime),
            };
            if let Err(garbled) = parsed {
                runtime.handle(Event::Abort(garbled.error(from, to)));
                return false;
            }
            rest = &rest[in_place.unwrap_or(piece.len())..];
            if may_stop && !rest.is_empty() && self.rng.one_in(8) {
                unread.push_back(rest.into());
                return true;
            }
        }
        cursor.iter().for_each(|_| stream.send_ack());
        false
    }

    /// Of the bytes on their way from one rank to another, some more are read and the rest are lost.
    pub fn cut(&mut self, from: Rank, to: Rank, runtime: &mut Runtime) {
        let written = self.end(from, to).written.iter_mut().map(|(_, bytes)| std::mem::take(bytes));
        let lost = Vec::from_iter(written);
        let mut bytes = Vec::from_iter(self.end(to, from).unread.drain(..).chain(lost)).concat();
        bytes.truncate(self.rng.below(bytes.len() + 1));
        self.end(to, from).unread.push_back(bytes);
        self.read(from, to, false, runtime);
        self.end(to, from).cursor = Some(LinkCursor::default());
    }

    /// Moves `from` to the link with `serial`, or dials one. Returns its number, and a frame to stand for
    /// what is sent again.
    pub fn resume(
        &mut self,
        from: Rank,
        to: Rank,
        serial: Option<u64>,
        runtime: &mut Runtime,
    ) -> (u64, Frame) {
        let end = self.end(from, to);
        let serial = match serial {
            Some(serial) => {
                end.stream.accept(serial, runtime).then_some(serial).expect("it is the newest")
            }
            None => end.stream.dial(runtime),
        };
        let again = end.take(0, runtime);
        end.written.push_back((Frame::Ack(0), again));
        (serial, Frame::Ack(0))
    }

    /// Reads what is left of a stream that has ended, and returns whether that was in mid-payload.
    pub fn close(&mut self, from: Rank, to: Rank, runtime: &mut Runtime) -> bool {
        // Only a crash leaves frames that no packet has brought.
        let written = std::mem::take(&mut self.end(from, to).written).pop_front();
        self.end(to, from).unread.extend(written.map(|(_, bytes)| bytes[..bytes.len() / 2].into()));
        self.read(from, to, false, runtime);
        let end = self.end(to, from);
        end.is_closed = true;
        end.discard_if_closed(runtime);
        end.stream.parser.is_mid_payload()
    }
}

impl End {
    pub fn push(&mut self, frame: Frame, payload: Option<PayloadId>, runtime: &mut Runtime) {
        match self.cursor {
            Some(_) => self.stream.push(frame, payload),
            None => self.stream.outbox.push(frame, payload),
        }
        self.discard_if_closed(runtime);
    }

    pub fn try_send(&mut self, header: &impl Compressible, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(short) = self.stream.outbox.compress(header) else { return false };
        let mut payload = vec![0; header.payload_bytes()];
        fill(&mut payload);
        self.written.push_back((header.into_frame(), [short.as_bytes(), &payload].concat()));
        true
    }

    pub fn try_receive<H: Compressible, T>(
        &mut self,
        take: impl FnOnce(&H, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let (header, payload) = self.stream.parser.peek_whole(self.unread.front()?, &[])?;
        take(&header, payload).inspect(|_| _ = self.unread.pop_front())
    }

    fn discard_if_closed(&mut self, runtime: &mut Runtime) {
        if self.is_closed && self.cursor.is_some() {
            self.stream.discard(runtime);
        }
    }

    /// What has to open the link or be sent again, and then `length` new bytes.
    fn take(&mut self, length: usize, runtime: &mut Runtime) -> Vec<u8> {
        let mut bytes = Vec::new();
        loop {
            let (is_resuming, before) = (self.stream.is_resuming(), bytes.len());
            self.stream.pieces(0, runtime, |piece| {
                bytes.extend_from_slice(piece);
                true
            });
            bytes.truncate(if is_resuming { bytes.len() } else { before + length });
            match self.cursor {
                Some(_) => self.stream.advance(bytes.len() - before, runtime),
                None => self.stream.outbox.advance(length, runtime),
            }
            if !is_resuming {
                return bytes;
            }
        }
    }
}
