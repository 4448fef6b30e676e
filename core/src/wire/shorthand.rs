//! A short form for the frames of calls like recent ones, on a link that keeps its frames in order.
//!
//! Both ends remember the last few groups and signatures that were written out, so that a message's
//! frame can name one by its place. It then shares a cache line with a small payload.

use bytemuck::{Pod, Zeroable};

use super::{DecodeError, MOVES};
use crate::{
    call::Signature,
    frame::{Header, MessageId},
    members::GroupId,
};

const REMEMBERED: usize = 8;
/// A short frame begins with this, plus its kind. No other frame does.
const MARK: u8 = 0xc0;

/// A message's frame in its short form.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Short {
    tag: u8,
    place: u8,
    credits: u16,
    bytes: u32,
    slice: u32,
    nth: u32,
    call: u64,
}

/// What one end of a link remembers.
#[derive(Debug, Default)]
pub struct Shorthand {
    calls: [Option<(GroupId, Signature)>; REMEMBERED],
    /// The place that was used last, and the one to be overwritten next.
    latest: usize,
    oldest: usize,
}

impl Shorthand {
    /// The short form of a frame, if it has one. If not, it has to be written out and remembered.
    #[inline(always)]
    pub fn shorten(&mut self, header: &Header) -> Option<Short> {
        let &Header { kind, group, id: MessageId { call, slice, nth }, .. } = header;
        let is_it = |known: &Option<(GroupId, Signature)>| {
            known.as_ref().is_some_and(|known| known.0 == group && known.1 == header.signature)
        };
        if !is_it(&self.calls[self.latest % REMEMBERED]) {
            self.latest = self.calls.iter().position(is_it)?;
        }
        let (credits, bytes) = (header.credits.try_into().ok()?, header.bytes.try_into().ok()?);
        Some(Short {
            tag: MARK | kind as u8,
            place: self.latest as u8,
            credits,
            bytes,
            slice,
            nth,
            call,
        })
    }

    /// Notes a frame that has been written out.
    pub fn remember(&mut self, header: &Header) {
        self.calls[self.oldest] = Some((header.group, header.signature));
        (self.latest, self.oldest) = (self.oldest, (self.oldest + 1) % REMEMBERED);
    }

    /// If `input` begins with the short form of `header` but for its credits, takes that off and returns those.
    #[inline(always)]
    pub fn take_if(&self, header: &Header, input: &mut &[u8]) -> Option<u32> {
        let short: Short = bytemuck::pod_read_unaligned(input.split_off(..size_of::<Short>())?);
        let (group, signature) = self.calls.get(usize::from(short.place))?.as_ref()?;
        let is_it = short.tag == MARK | header.kind as u8
            && MessageId { call: short.call, slice: short.slice, nth: short.nth } == header.id
            && short.bytes as usize == header.bytes
            && *group == header.group
            && *signature == header.signature;
        is_it.then_some(short.credits.into())
    }

    /// Takes a short frame off the front of `input`, or returns `None` if there is another sort.
    #[inline(always)]
    pub fn expand(&self, input: &mut &[u8]) -> Result<Option<Header>, DecodeError> {
        if input.first().is_none_or(|tag| tag & !3 != MARK) {
            return Ok(None);
        }
        let bytes = input.split_off(..size_of::<Short>()).ok_or(DecodeError::Incomplete)?;
        let Short { tag, place, credits, bytes, slice, nth, call } =
            bytemuck::pod_read_unaligned(bytes);
        let Some(&Some((group, signature))) = self.calls.get(usize::from(place)) else {
            return Err(DecodeError::Malformed("reference to an earlier frame"));
        };
        let (kind, id) = (MOVES[usize::from(tag & 3)], MessageId { call, slice, nth });
        Ok(Some(Header {
            kind,
            group,
            id,
            signature,
            credits: credits.into(),
            bytes: bytes as usize,
        }))
    }
}
