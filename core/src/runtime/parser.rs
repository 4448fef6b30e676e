//! Turns the bytes from one peer, however they are cut up, into frames and payloads for the runtime.

use super::{Incoming, Runtime, stream::is_borrowed};
use crate::{
    prelude::*,
    wire,
    wire::{Checksum, CompressedHeader, Compressible, CompressionTable, DecodeError, Frame},
};

/// This part of a frame made no sense.
pub struct Garbled(pub &'static str);

impl Garbled {
    /// The error for a frame on its way between these ranks.
    pub fn error(&self, from: Rank, to: Rank) -> Error {
        let message =
            format!("a frame from rank {from} arrived at rank {to} with a bad {}", self.0);
        Error::new(ErrorKind::Protocol, [from], message)
    }
}

/// The receiving end of an [`Outbox`](super::outbox::Outbox).
#[derive(Default)]
pub struct Parser {
    /// The start of a frame whose end has not come.
    unparsed: Vec<u8>,
    /// Changes places with that, so that neither is allocated again.
    joined: Vec<u8>,
    incoming: Option<Incoming>,
    compression: Option<CompressionTable>,
    /// What the payload that is arriving adds up to, and what it must. A peer that has sealed one
    /// frame seals all.
    checksum: Option<(Checksum, u32)>,
    /// The last [`Frame::Ack`].
    pub(super) acknowledged: u64,
    /// Whether the peer waits for an acknowledgement of the last frame, and of one before it.
    awaits_ack: [bool; 2],
    is_closing: bool,
}

impl Parser {
    /// For a sender that compresses its headers.
    pub fn compressing() -> Self {
        Self { compression: Some(CompressionTable::default()), ..Self::default() }
    }

    /// Whether a payload has begun to arrive, and not ended.
    pub fn is_mid_payload(&self) -> bool {
        self.incoming.is_some()
    }

    /// Whether a [`Frame::Closing`] has come.
    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// Whether a frame has ended since the last call, whose sender waits for its acknowledgement.
    #[inline]
    pub(super) fn take_ack_request(&mut self) -> bool {
        let [last, earlier] = &mut self.awaits_ack;
        core::mem::take(earlier) | (self.incoming.is_none() && core::mem::take(last))
    }

    /// How many more bytes are known to belong to the frame that is arriving, or likely to.
    #[inline]
    pub fn expected(&self) -> usize {
        self.incoming.as_ref().map_or(self.unparsed.len(), Incoming::remaining)
    }

    /// Lets `read` put the next bytes straight in their place, if that has room for more than `least`.
    /// It returns how many it has put there, and whatever else it likes.
    pub fn read_in_place<T>(
        &mut self,
        least: usize,
        runtime: &mut Runtime,
        read: impl FnOnce(&mut [u8]) -> (usize, T),
    ) -> Option<T> {
        let mut incoming = self.take_incoming()?;
        let outcome = runtime.room(&mut incoming).filter(|room| room.len() > least).map(read);
        incoming.advance(outcome.as_ref().map_or(0, |&(bytes, _)| bytes));
        self.resume(incoming, runtime);
        outcome.map(|(_, outcome)| outcome)
    }

    /// The payload that is arriving, for the caller to land itself, unless it has to be checked.
    #[inline]
    pub fn take_incoming(&mut self) -> Option<Incoming> {
        self.incoming.take_if(|_| self.checksum.is_none())
    }

    /// Hands that back.
    #[inline]
    pub fn resume(&mut self, incoming: Incoming, runtime: &mut Runtime) {
        if incoming.remaining() == 0 {
            runtime.finish(incoming);
        } else {
            self.incoming = Some(incoming);
        }
    }

    pub fn parse(
        &mut self,
        peer: Rank,
        bytes: &[u8],
        runtime: &mut Runtime,
    ) -> Result<(), Garbled> {
        if self.unparsed.is_empty() {
            self.parse_whole(peer, bytes, runtime)
        } else {
            self.parse_joined(peer, bytes, runtime)
        }
    }

    /// For the fast path: if the two pieces are a compressed header and its whole payload, returns those.
    #[inline(always)]
    pub fn peek_whole<'a, H: Compressible>(
        &self,
        mut first: &'a [u8],
        second: &'a [u8],
    ) -> Option<(H, &'a [u8])> {
        let is_between_frames = self.incoming.is_none() && self.unparsed.is_empty();
        let table = self.compression.as_ref().filter(|_| is_between_frames)?;
        let header = H::decompress(CompressedHeader::split_off(&mut first).ok()??, table)?;
        let ((payload, []) | ([], payload)) = (first, second) else { return None };
        (payload.len() == header.payload_bytes()).then_some((header, payload))
    }

    fn parse_joined(
        &mut self,
        peer: Rank,
        bytes: &[u8],
        runtime: &mut Runtime,
    ) -> Result<(), Garbled> {
        let mut joined = core::mem::replace(&mut self.unparsed, core::mem::take(&mut self.joined));
        joined.extend_from_slice(bytes);
        let parsed = self.parse_whole(peer, &joined, runtime);
        joined.clear();
        self.joined = joined;
        parsed
    }

    fn parse_whole(
        &mut self,
        peer: Rank,
        mut bytes: &[u8],
        runtime: &mut Runtime,
    ) -> Result<(), Garbled> {
        while !bytes.is_empty() {
            let mut incoming = match self.incoming.take() {
                Some(incoming) => incoming,
                None => match self.decode(&mut bytes, runtime.endpoint.limits()) {
                    Ok(frame)
                        if self.checksum.is_none() && frame.payload_bytes() <= bytes.len() =>
                    {
                        let (payload, rest) = bytes.split_at(frame.payload_bytes());
                        runtime.receive_whole(peer, &frame, payload);
                        bytes = rest;
                        continue;
                    }
                    Ok(frame) => runtime.receive(peer, &frame),
                    Err(DecodeError::Incomplete) => {
                        self.unparsed.extend_from_slice(bytes);
                        break;
                    }
                    Err(DecodeError::Malformed(field)) => return Err(Garbled(field)),
                },
            };
            let (payload, rest) = bytes.split_at(bytes.len().min(incoming.remaining()));
            if let Some((checksum, due)) = &mut self.checksum {
                checksum.update(payload);
                if payload.len() == incoming.remaining() && checksum.clone().finalize() != *due {
                    return Err(Garbled("checksum"));
                }
            }
            if !payload.is_empty() {
                runtime.feed(&mut incoming, payload);
            }
            self.resume(incoming, runtime);
            bytes = rest;
        }
        Ok(())
    }

    #[inline(always)]
    fn decode(&mut self, bytes: &mut &[u8], limits: &Limits) -> Result<Frame, DecodeError> {
        if let Some(compression) = &self.compression
            && let Some(short) = CompressedHeader::split_off(bytes)?
        {
            return compression.decompress(short);
        }
        let (frame, due) = wire::unseal(bytes, self.checksum.is_some())?;
        self.checksum = due.map(|due| (Checksum::default(), due));
        self.compression.iter_mut().for_each(|table| table.remember(&frame));
        let is_closing = matches!(frame, Frame::Closing);
        self.is_closing |= is_closing;
        self.awaits_ack =
            [is_closing || is_borrowed(&frame, limits), self.awaits_ack != [false; 2]];
        if let Frame::Ack(received) = frame {
            self.acknowledged = received;
        }
        Ok(frame)
    }
}
