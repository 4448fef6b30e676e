//! Frames as bytes: a tag, then little-endian fields.

use alloc::{string::String, vec::Vec};

use bytes::{Buf, BufMut, TryGetError};

use crate::{
    Collective, Error, ErrorKind,
    call::{Element, Operation, Signature},
    endpoint::Purse,
    frame::{Frame, Header, MessageId, Move},
    letter::{Contents, Envelope, PostId, Tag},
    members::GroupId,
};

/// Changes whenever ranks of two builds could no longer work together.
pub const VERSION: u32 = 2;

const MOVES: [Move; 4] = [Move::Eager, Move::Ask, Move::Grant, Move::Granted];
const CREDIT: u8 = 4;
const PROBE: u8 = 5;
const PRESENT: u8 = 6;
const FAILED: u8 = 7;
const PARCEL: u8 = 8;
const LETTER: u8 = 9;
const ANNOUNCE: u8 = 10;
const ACCEPT: u8 = 11;
const PAGE: u8 = 12;
const ROLL_CALL: u8 = 13;
const WAITING: u8 = 14;

const ERROR_KINDS: [ErrorKind; 6] = {
    use ErrorKind::*;
    [InvalidArgument, Mismatch, PeerLost, Timeout, Protocol, Io]
};
/// A failure notice is cut to these, so that no frame is longer than about 6 KiB.
const MOST_RANKS: usize = 1024;
const MOST_TEXT_BYTES: usize = 2048;

/// Why bytes are not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// They may become one when more arrive.
    Incomplete,
    /// This field is out of range.
    Malformed(&'static str),
}

impl From<TryGetError> for DecodeError {
    fn from(_: TryGetError) -> Self {
        Self::Incomplete
    }
}

/// Appends `frame` to `out`. Its payload, if any, must follow.
pub fn encode(frame: &Frame, out: &mut Vec<u8>) {
    match frame {
        Frame::Message(Header { kind, group, id, signature, credits, bytes }) => {
            out.put_u8(*kind as u8);
            out.put_u64_le(group.0);
            out.put_u32_le(*credits);
            out.put_u64_le(id.call);
            out.put_u32_le(id.slice);
            out.put_u32_le(id.nth);
            out.put_u64_le(*bytes as u64);
            encode_signature(signature, out);
        }
        Frame::Credit(purse, amount) => {
            out.put_slice(&[CREDIT, *purse as u8]);
            out.put_u32_le(*amount);
        }
        Frame::Letter(envelope) => encode_envelope(LETTER, envelope, out),
        Frame::Announce(envelope) => encode_envelope(ANNOUNCE, envelope, out),
        Frame::Accept { post, into, postage } => {
            put_words(ACCEPT, [post.group.0, post.key, *into], out);
            out.put_u32_le(*postage);
        }
        Frame::Page { to, offset, bytes } => {
            put_words(PAGE, [to.group.0, to.key, *offset as u64, *bytes as u64], out);
        }
        Frame::RollCall { group, urgent } => {
            put_words(ROLL_CALL, [group.0], out);
            out.put_u8(u8::from(*urgent));
        }
        Frame::Waiting { group } => put_words(WAITING, [group.0], out),
        Frame::Probe { group, call, signature, urgent } => {
            put_words(PROBE, [group.0, *call], out);
            out.put_u8(u8::from(*urgent));
            encode_signature(signature, out);
        }
        Frame::Present { group, call } => put_words(PRESENT, [group.0, *call], out),
        Frame::Parcel { note, bytes } => {
            out.put_u8(PARCEL);
            out.put_u32_le(*bytes as u32);
            out.put_u16_le(note.len() as u16);
            out.put_slice(note);
        }
        Frame::Failed { group, first_call, error } => {
            put_words(FAILED, [group.0, *first_call], out);
            encode_error(error, out);
        }
    }
}

/// Takes one frame off the front of `input`, which is left as it was on an error.
pub fn decode(input: &mut &[u8]) -> Result<Frame, DecodeError> {
    let mut rest = *input;
    let frame = match rest.try_get_u8()? {
        CREDIT => Frame::Credit(
            pick(&[Purse::Credit, Purse::Postage], rest.try_get_u8()?, "purse")?,
            rest.try_get_u32_le()?,
        ),
        LETTER => Frame::Letter(decode_envelope(&mut rest)?),
        ANNOUNCE => Frame::Announce(decode_envelope(&mut rest)?),
        ACCEPT => Frame::Accept {
            post: decode_post(&mut rest)?,
            into: rest.try_get_u64_le()?,
            postage: rest.try_get_u32_le()?,
        },
        PAGE => Frame::Page {
            to: decode_post(&mut rest)?,
            offset: decode_length(&mut rest)?,
            bytes: decode_length(&mut rest)?,
        },
        ROLL_CALL => Frame::RollCall {
            group: decode_group(&mut rest)?,
            urgent: pick(&[false, true], rest.try_get_u8()?, "urgency")?,
        },
        WAITING => Frame::Waiting { group: decode_group(&mut rest)? },
        PROBE => Frame::Probe {
            group: decode_group(&mut rest)?,
            call: rest.try_get_u64_le()?,
            urgent: pick(&[false, true], rest.try_get_u8()?, "urgency")?,
            signature: decode_signature(&mut rest)?,
        },
        PRESENT => Frame::Present { group: decode_group(&mut rest)?, call: rest.try_get_u64_le()? },
        PARCEL => {
            let (bytes, note_bytes) =
                (rest.try_get_u32_le()? as usize, rest.try_get_u16_le()?.into());
            if note_bytes > MOST_TEXT_BYTES {
                return Err(DecodeError::Malformed("note length"));
            }
            Frame::Parcel {
                note: rest.split_off(..note_bytes).ok_or(DecodeError::Incomplete)?.to_vec(),
                bytes,
            }
        }
        FAILED => Frame::Failed {
            group: decode_group(&mut rest)?,
            first_call: rest.try_get_u64_le()?,
            error: decode_error(&mut rest)?,
        },
        tag => Frame::Message(Header {
            kind: pick(&MOVES, tag, "frame kind")?,
            group: decode_group(&mut rest)?,
            credits: rest.try_get_u32_le()?,
            id: MessageId {
                call: rest.try_get_u64_le()?,
                slice: rest.try_get_u32_le()?,
                nth: rest.try_get_u32_le()?,
            },
            bytes: decode_length(&mut rest)?,
            signature: decode_signature(&mut rest)?,
        }),
    };
    *input = rest;
    Ok(frame)
}

/// Appends `error` to `out`.
pub fn encode_error(error: &Error, out: &mut Vec<u8>) {
    let ranks = &error.ranks()[..error.ranks().len().min(MOST_RANKS)];
    let text = alloc::format!("{error}");
    let text = &text[..text.floor_char_boundary(MOST_TEXT_BYTES)];
    out.put_u8(error.kind() as u8);
    out.put_u16_le(ranks.len() as u16);
    out.put_u16_le(text.len() as u16);
    ranks.iter().for_each(|&rank| out.put_u32_le(rank as u32));
    out.put_slice(text.as_bytes());
}

/// Takes one error off the front of `input`.
pub fn decode_error(input: &mut &[u8]) -> Result<Error, DecodeError> {
    let kind = pick(&ERROR_KINDS, input.try_get_u8()?, "error kind")?;
    let (ranks, text_bytes) = (input.try_get_u16_le()?.into(), input.try_get_u16_le()?.into());
    if ranks > MOST_RANKS || text_bytes > MOST_TEXT_BYTES {
        return Err(DecodeError::Malformed("notice length"));
    }
    let ranks: Result<Vec<_>, _> = (0..ranks).map(|_| input.try_get_u32_le()).collect();
    let ranks = ranks?.into_iter().map(|rank| rank as usize);
    let text = input.split_off(..text_bytes).ok_or(DecodeError::Incomplete)?;
    Ok(Error::new(kind, ranks, String::from_utf8_lossy(text)))
}

fn put_words<const N: usize>(tag: u8, words: [u64; N], out: &mut Vec<u8>) {
    out.put_u8(tag);
    out.put_slice(words.map(u64::to_le_bytes).as_flattened());
}

fn decode_group(input: &mut &[u8]) -> Result<GroupId, DecodeError> {
    Ok(GroupId(input.try_get_u64_le()?))
}

fn decode_post(input: &mut &[u8]) -> Result<PostId, DecodeError> {
    Ok(PostId { group: decode_group(input)?, key: input.try_get_u64_le()? })
}

fn decode_length(input: &mut &[u8]) -> Result<usize, DecodeError> {
    input.try_get_u64_le()?.try_into().map_err(|_| DecodeError::Malformed("length"))
}

fn encode_envelope(kind: u8, envelope: &Envelope, out: &mut Vec<u8>) {
    let Envelope { post, number, tag, contents } = envelope;
    put_words(kind, [post.group.0, post.key, *number, tag.0, contents.bytes as u64], out);
    out.put_u32_le(contents.width);
    out.put_u8(contents.element as u8);
}

fn decode_envelope(input: &mut &[u8]) -> Result<Envelope, DecodeError> {
    let (post, number, tag) =
        (decode_post(input)?, input.try_get_u64_le()?, input.try_get_u64_le()?);
    let (bytes, width) = (decode_length(input)?, input.try_get_u32_le()?);
    let element = pick(Element::ALL, input.try_get_u8()?, "element type")?;
    if width == 0 || !bytes.is_multiple_of(width as usize) {
        return Err(DecodeError::Malformed("element size"));
    }
    Ok(Envelope { post, number, tag: Tag(tag), contents: Contents { element, width, bytes } })
}

fn encode_signature(signature: &Signature, out: &mut Vec<u8>) {
    out.put_u8(signature.collective as u8);
    out.put_u8(signature.element as u8);
    out.put_u8(signature.operation as u8);
    out.put_u8(signature.in_place.into());
    out.put_u8(signature.on_device.into());
    out.put_u32_le(signature.width);
    out.put_u32_le(signature.algorithm);
    out.put_u32_le(signature.root);
    out.put_u32_le(signature.slice);
    out.put_u32_le(signature.lengths);
    out.put_u64_le(signature.count);
}

fn decode_signature(input: &mut &[u8]) -> Result<Signature, DecodeError> {
    Ok(Signature {
        collective: pick(Collective::ALL, input.try_get_u8()?, "collective")?,
        element: pick(Element::ALL, input.try_get_u8()?, "element type")?,
        operation: pick(Operation::ALL, input.try_get_u8()?, "operator")?,
        in_place: pick(&[false, true], input.try_get_u8()?, "form")?,
        on_device: pick(&[false, true], input.try_get_u8()?, "memory")?,
        width: input.try_get_u32_le()?,
        algorithm: input.try_get_u32_le()?,
        root: input.try_get_u32_le()?,
        slice: input.try_get_u32_le()?,
        lengths: input.try_get_u32_le()?,
        count: input.try_get_u64_le()?,
    })
}

fn pick<T: Copy>(values: &[T], index: u8, field: &'static str) -> Result<T, DecodeError> {
    values.get(usize::from(index)).copied().ok_or(DecodeError::Malformed(field))
}
