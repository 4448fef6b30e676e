//! Frames as bytes, in postcard's format. The first byte of one is below 0x80.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Frame;
use crate::prelude::*;

/// Changes whenever ranks of two builds could no longer work together.
pub const VERSION: u32 = 7;

/// No frame is longer, not counting its payload.
const MOST_FRAME_BYTES: usize = 256 << 10;

/// Why bytes are not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// They may become one when more arrive.
    Incomplete,
    /// This part makes no sense.
    Malformed(&'static str),
}

/// Appends `frame` to `out`. Its payload, if any, must follow.
pub fn encode(frame: &Frame, out: &mut Vec<u8>) {
    *out = postcard::to_extend(frame, core::mem::take(out)).expect("a vector takes any frame");
}

/// The same at the start of `room`, if it fits. Returns its length.
#[inline]
pub fn encode_within(frame: &Frame, room: &mut [u8]) -> Option<usize> {
    postcard::to_slice(frame, room).ok().map(|bytes| bytes.len())
}

/// Takes one frame off the front of `input`, which is left as it was on an error.
pub fn decode(input: &mut &[u8]) -> Result<Frame, DecodeError> {
    match postcard::take_from_bytes::<Frame>(input) {
        Ok((frame, rest)) if frame.is_well_formed() => {
            *input = rest;
            Ok(frame)
        }
        Err(postcard::Error::DeserializeUnexpectedEnd) if input.len() < MOST_FRAME_BYTES => {
            Err(DecodeError::Incomplete)
        }
        _ => Err(DecodeError::Malformed("field")),
    }
}

/// Encodes an error from outside, so that `serde` is no part of the API. It is cut to a few kilobytes,
/// and lacks what its group has added.
pub mod error_fields {
    use super::*;

    #[derive(Deserialize, Serialize)]
    struct Fields(#[serde(with = "crate::types::by_number")] ErrorKind, Vec<Rank>, String);

    pub fn serialize<S: Serializer>(error: &Error, to: S) -> Result<S::Ok, S::Error> {
        let text = &error.message()[..error.message().floor_char_boundary(2048)];
        let ranks = error.job_ranks().iter().copied().take(1024).collect();
        Fields(error.kind(), ranks, text.into()).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Error, D::Error> {
        Fields::deserialize(from).map(|Fields(kind, ranks, text)| Error::new(kind, ranks, text))
    }
}
