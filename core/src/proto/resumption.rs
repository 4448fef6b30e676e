//! Keeps the byte stream between two ranks whole, however often the link that carries it is replaced.
//!
//! A sender keeps what it has written until that is acknowledged. On each link it *opens* by saying where in
//! the stream it resumes, which is never beyond what has arrived, and the receiver skips what it has had.
//! So neither end waits for the other, and an old link can do no harm beside a new one.

use crate::prelude::*;

/// The offset at which its writer resumes, and how much that has received.
const OPENING_BYTES: usize = 16;
/// A frame that goes anyway takes an acknowledgement along for this much. For the second, one goes by itself.
const PIGGYBACK_BYTES: u64 = 16 << 10;
const MOST_UNACKNOWLEDGED: u64 = 1 << 20;

/// One rank's side of both directions. `P` names a payload that stays in its caller's buffer.
#[derive(Clone, Debug, Hash)]
pub struct Resumption<P> {
    is_lower_rank: bool,
    /// The link that is written to: its serial number, and whether the lower rank has dialled it. The greatest wins.
    link: (u64, bool),
    /// What is left to write of this rank's opening.
    opening: Vec<u8>,
    /// The bytes of the stream that are kept.
    kept: Range<u64>,
    segments: VecDeque<Segment<P>>,
    copies: VecDeque<u8>,
    written: u64,
    acknowledged: u64,
    received: u64,
    /// How much of that the peer has been told of.
    reported: u64,
}

#[derive(Clone, Debug, Hash)]
enum Segment<P> {
    /// So many of `copies`.
    Copied(usize),
    Borrowed(P, usize),
    /// What was borrowed from a call that has failed.
    Owned(Vec<u8>),
}

/// Bytes that must go on the link before any new ones.
pub enum Pending<'a, P> {
    Bytes(&'a [u8]),
    /// Those of a payload, from an offset on.
    Payload(P, usize),
}

/// How far one link has been read.
#[derive(Clone, Debug, Default, Hash)]
pub struct LinkCursor {
    opening: Vec<u8>,
    /// The offset in the stream of its next byte.
    offset: Option<u64>,
}

/// A link resumes beyond what has been received.
pub struct Gap;

impl LinkCursor {
    /// Whether the peer has written to this link, and so has taken it for its own.
    pub fn is_open(&self) -> bool {
        self.offset.is_some()
    }
}

impl<P> Segment<P> {
    fn len(&self) -> usize {
        match self {
            Self::Copied(bytes) | Self::Borrowed(_, bytes) => *bytes,
            Self::Owned(bytes) => bytes.len(),
        }
    }
}

impl<P: Copy> Resumption<P> {
    pub fn new(is_lower_rank: bool) -> Self {
        let (link, opening, kept, segments, copies) = Default::default();
        let (written, acknowledged, received, reported) = Default::default();
        Self {
            is_lower_rank,
            link,
            opening,
            kept,
            segments,
            copies,
            written,
            acknowledged,
            received,
            reported,
        }
    }

    /// Moves to a link that this rank has dialled, and returns its serial number.
    pub fn dial(&mut self) -> u64 {
        self.move_to((self.link.0 + 1, self.is_lower_rank));
        self.link.0
    }

    /// Moves to a link that the peer has dialled, unless the present one wins over it.
    pub fn accept(&mut self, serial: u64) -> bool {
        let link = (serial, !self.is_lower_rank);
        (link > self.link).then(|| self.move_to(link)).is_some()
    }

    fn move_to(&mut self, link: (u64, bool)) {
        (self.link, self.written, self.reported) = (link, self.acknowledged, self.received);
        self.opening = [self.written, self.received].map(u64::to_le_bytes).concat();
    }

    /// After a move: how much the peer has had of the frames that were not written whole, and so are not kept.
    pub fn bytes_ahead(&self) -> u64 {
        self.written.saturating_sub(self.kept.end)
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        !self.opening.is_empty() || self.written < self.kept.end
    }

    pub fn pending(&mut self) -> Option<Pending<'_, P>> {
        if !self.opening.is_empty() {
            return Some(Pending::Bytes(&self.opening));
        }
        let (mut skip, mut copies) =
            ((self.written - self.kept.start) as usize, &*self.copies.make_contiguous());
        for segment in &self.segments {
            let pending = match *segment {
                Segment::Copied(bytes) => {
                    copies.split_off(..bytes)?.get(skip..).map(Pending::Bytes)
                }
                Segment::Borrowed(payload, _) => Some(Pending::Payload(payload, skip)),
                Segment::Owned(ref bytes) => bytes.get(skip..).map(Pending::Bytes),
            };
            match skip.checked_sub(segment.len()) {
                Some(rest) => skip = rest,
                None => return pending,
            }
        }
        None
    }

    /// The link has taken `bytes` of what is [pending](Self::pending).
    pub fn advance(&mut self, bytes: usize) {
        match self.opening.len() {
            0 => self.written += bytes as u64,
            _ => _ = self.opening.drain(..bytes),
        }
    }

    /// Copies new bytes that the link has taken.
    #[inline]
    pub fn keep(&mut self, bytes: &[u8]) {
        if self.copies.capacity() == 0 {
            // Enough that small calls never have it grow.
            self.copies.reserve(4 * PIGGYBACK_BYTES as usize);
        }
        self.copies.extend(bytes);
        match self.segments.back_mut() {
            Some(Segment::Copied(last)) => *last += bytes.len(),
            _ => self.segments.push_back(Segment::Copied(bytes.len())),
        }
        self.extend(bytes.len());
    }

    /// The same for a payload that can be read until it is [released](Self::poll_released).
    pub fn keep_borrowed(&mut self, payload: P, bytes: usize) {
        self.segments.push_back(Segment::Borrowed(payload, bytes));
        self.extend(bytes);
    }

    fn extend(&mut self, bytes: usize) {
        self.kept.end += bytes as u64;
        self.written = self.written.max(self.kept.end);
    }

    /// Stops borrowing the payloads of which `copy` makes one.
    pub fn retract(&mut self, mut copy: impl FnMut(P) -> Option<Vec<u8>>) {
        for segment in &mut self.segments {
            if let Segment::Borrowed(payload, length) = *segment
                && let Some(mut bytes) = copy(payload)
            {
                bytes.resize(length, 0);
                *segment = Segment::Owned(bytes);
            }
        }
    }

    #[inline]
    pub fn handle_ack(&mut self, received: u64) {
        self.acknowledged = self.acknowledged.max(received);
    }

    /// The offset that follows all that has been kept.
    pub fn end(&self) -> u64 {
        self.kept.end
    }

    pub fn has_arrived(&self, offset: u64) -> bool {
        self.acknowledged >= offset
    }

    /// Gives up all that is kept, as nobody is left to read it.
    pub fn discard(&mut self) {
        self.opening.clear();
        (self.written, self.acknowledged) = (self.kept.end, self.kept.end);
    }

    /// Lets go of what has arrived, and returns the next payload in that.
    #[inline]
    pub fn poll_released(&mut self) -> Option<P> {
        loop {
            // A link carries every byte from its opening on, even one that has arrived by another.
            let free = (self.acknowledged.min(self.written) - self.kept.start) as usize;
            let first = self.segments.front_mut().filter(|_| free > 0)?;
            if let Segment::Copied(bytes) = first {
                let dropped = free.min(*bytes);
                self.copies.drain(..dropped);
                (*bytes, self.kept.start) = (*bytes - dropped, self.kept.start + dropped as u64);
            }
            let is_free = |first: &mut Segment<P>| match first {
                Segment::Copied(left) => *left == 0,
                whole => whole.len() <= free,
            };
            let first = self.segments.pop_front_if(is_free)?;
            self.kept.start += first.len() as u64;
            if let Segment::Borrowed(payload, _) = first {
                return Some(payload);
            }
        }
    }

    /// Takes bytes that a link has brought, and returns those that are new.
    #[inline]
    pub fn receive<'a>(
        &mut self,
        link: &mut LinkCursor,
        mut bytes: &'a [u8],
    ) -> Result<&'a [u8], Gap> {
        if link.offset.is_none() {
            let (part, rest) = bytes.split_at(bytes.len().min(OPENING_BYTES - link.opening.len()));
            link.opening.extend_from_slice(part);
            let &[resumed, received] = link.opening.as_chunks().0 else { return Ok(&[]) };
            self.handle_ack(u64::from_le_bytes(received));
            *link = LinkCursor { opening: Vec::new(), offset: Some(u64::from_le_bytes(resumed)) };
            bytes = rest;
        }
        let known = link.offset.and_then(|offset| self.received.checked_sub(offset)).ok_or(Gap)?;
        self.count(link, bytes.len());
        Ok(bytes.get(known as usize..).unwrap_or_default())
    }

    /// Whether all that `link` brings next is new, so that it can be read elsewhere and only [counted](Self::count).
    #[inline]
    pub fn is_caught_up(&self, link: &LinkCursor) -> bool {
        link.offset == Some(self.received)
    }

    #[inline]
    pub fn count(&mut self, link: &mut LinkCursor, bytes: usize) {
        if let Some(offset) = &mut link.offset {
            *offset += bytes as u64;
            self.received = self.received.max(*offset);
        }
    }

    /// What to acknowledge now, if anything. `is_awaited` if the peer cannot go on without.
    #[inline]
    pub fn poll_ack(&mut self, is_awaited: bool, is_sending: bool) -> Option<u64> {
        let least = match (is_awaited, is_sending) {
            (true, _) => 1,
            (_, true) => PIGGYBACK_BYTES,
            _ => MOST_UNACKNOWLEDGED,
        };
        (self.received - self.reported >= least).then(|| {
            self.reported = self.received;
            self.received
        })
    }
}
