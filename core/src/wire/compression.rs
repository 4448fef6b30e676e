//! A short form for frames like recent ones, on a link that keeps its frames in order.
//!
//! Both ends remember the last few signatures of calls and types of messages that were written out, so that
//! a frame can name one by its place. It then shares a cache line with a small payload.

use bytemuck::{Pod, Zeroable};

use super::{DecodeError, Frame, Header, MessageId, Move};
use crate::{plan::Signature, prelude::*};

const MOVES: [Move; 4] = [Move::Eager, Move::Ask, Move::Grant, Move::Granted];
const REMEMBERED: usize = 8;
/// A short frame begins with this plus its [`Move`], or else with the next. No other frame does.
const MARK: u8 = 0xc0;
const TAGGED: u8 = MARK + MOVES.len() as u8;

/// A frame in its short form.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CompressedHeader {
    mark: u8,
    place: u8,
    credits: u16,
    bytes: u32,
    /// The slice and the place in the plan, or the tag.
    label: u64,
    /// Of the call, or of the tagged message.
    number: u64,
}

/// What stands before a payload, and has a short form.
pub trait Compressible: Copy {
    /// `None` if it has to be written out, and [remembered](CompressionTable::remember).
    fn compress(&self, table: &mut CompressionTable) -> Option<CompressedHeader>;
    /// `None` if `short` is of another sort, or makes no sense.
    fn decompress(short: CompressedHeader, table: &CompressionTable) -> Option<Self>;
    fn payload_bytes(&self) -> usize;
    fn into_frame(self) -> Frame;
}

/// What one end of a link remembers.
#[derive(Debug, Default)]
pub struct CompressionTable {
    calls: Recent<(GroupId, Signature)>,
    /// With the width of an element.
    types: Recent<(GroupId, Element, u32)>,
}

#[derive(Debug)]
struct Recent<T> {
    places: [Option<T>; REMEMBERED],
    /// The place that was used last, and the one to be overwritten next.
    latest: usize,
    oldest: usize,
}

impl CompressedHeader {
    /// As it goes on the link.
    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }

    /// Takes one off the front of `input`, or returns `None` if there is another sort of frame.
    #[inline(always)]
    pub fn split_off(input: &mut &[u8]) -> Result<Option<Self>, DecodeError> {
        if input.first().is_none_or(|mark| !(MARK..=TAGGED).contains(mark)) {
            return Ok(None);
        }
        let bytes = input.split_off(..size_of::<Self>()).ok_or(DecodeError::Incomplete)?;
        Ok(Some(bytemuck::pod_read_unaligned(bytes)))
    }
}

impl CompressionTable {
    /// The short form of a frame, if it has one. If not, it has to be written out and remembered.
    pub fn compress(&mut self, frame: &Frame) -> Option<CompressedHeader> {
        match frame {
            Frame::Message(header) => header.compress(self),
            Frame::Tagged(envelope) => envelope.compress(self),
            _ => None,
        }
    }

    /// Notes a frame that has been written out.
    #[inline]
    pub fn remember(&mut self, frame: &Frame) {
        match frame {
            Frame::Message(header) => self.calls.push((header.group, header.signature)),
            Frame::Tagged(envelope) => self.types.push(type_of(envelope)),
            _ => {}
        }
    }

    #[inline(always)]
    pub fn decompress(&self, short: CompressedHeader) -> Result<Frame, DecodeError> {
        match short.mark {
            TAGGED => Envelope::decompress(short, self).map(Frame::Tagged),
            _ => Header::decompress(short, self).map(Frame::Message),
        }
        .ok_or(DecodeError::Malformed("reference to an earlier frame"))
    }
}

impl Compressible for Header {
    #[inline(always)]
    fn compress(&self, table: &mut CompressionTable) -> Option<CompressedHeader> {
        let &Self { kind, group, id: MessageId { call, slice, nth }, .. } = self;
        let place = table.calls.find(|known| known.0 == group && known.1 == self.signature)?;
        let (credits, bytes) = (self.credits.try_into().ok()?, self.bytes.try_into().ok()?);
        let (mark, label) = (MARK + kind as u8, bytemuck::cast([slice, nth]));
        Some(CompressedHeader { mark, place, credits, bytes, label, number: call })
    }

    #[inline(always)]
    fn decompress(short: CompressedHeader, table: &CompressionTable) -> Option<Self> {
        let kind = *MOVES.get(usize::from(short.mark - MARK))?;
        let (&(group, signature), [slice, nth]) =
            (table.calls.get(short.place)?, bytemuck::cast(short.label));
        let (credits, bytes) = (short.credits.into(), short.bytes as usize);
        let id = MessageId { call: short.number, slice, nth };
        Some(Self { kind, group, id, signature, credits, bytes })
    }

    #[inline(always)]
    fn payload_bytes(&self) -> usize {
        self.bytes
    }

    fn into_frame(self) -> Frame {
        Frame::Message(self)
    }
}

/// That of a message which comes with its bytes. Nothing answers one, so its request is left out.
impl Compressible for Envelope {
    #[inline(always)]
    fn compress(&self, table: &mut CompressionTable) -> Option<CompressedHeader> {
        let place = table.types.find(|known| *known == type_of(self))?;
        let (bytes, Tag(label), number) =
            (self.contents.bytes.try_into().ok()?, self.tag, self.number);
        Some(CompressedHeader { mark: TAGGED, place, credits: 0, bytes, label, number })
    }

    #[inline(always)]
    fn decompress(short: CompressedHeader, table: &CompressionTable) -> Option<Self> {
        let &(group, element, width) = table.types.get(short.place)?;
        (short.mark == TAGGED && short.bytes.is_multiple_of(width)).then_some(Self {
            request: RequestId { group, key: 0 },
            number: short.number,
            tag: Tag(short.label),
            contents: Contents { element, width, bytes: short.bytes as usize },
        })
    }

    #[inline(always)]
    fn payload_bytes(&self) -> usize {
        self.contents.bytes
    }

    fn into_frame(self) -> Frame {
        Frame::Tagged(self)
    }
}

#[inline(always)]
fn type_of(Envelope { request, contents, .. }: &Envelope) -> (GroupId, Element, u32) {
    (request.group, contents.element, contents.width)
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { places: [const { None }; _], latest: 0, oldest: 0 }
    }
}

impl<T> Recent<T> {
    #[inline(always)]
    fn find(&mut self, is_it: impl Fn(&T) -> bool) -> Option<u8> {
        let holds_it = |place: &Option<T>| place.as_ref().is_some_and(&is_it);
        if !holds_it(&self.places[self.latest % REMEMBERED]) {
            self.latest = self.places.iter().position(holds_it)?;
        }
        Some(self.latest as u8)
    }

    #[inline(always)]
    fn get(&self, place: u8) -> Option<&T> {
        self.places.get(usize::from(place))?.as_ref()
    }

    fn push(&mut self, item: T) {
        self.places[self.oldest] = Some(item);
        (self.latest, self.oldest) = (self.oldest, (self.oldest + 1) % REMEMBERED);
    }
}
