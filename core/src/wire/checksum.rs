//! Checksums, for links that are not trusted to deliver what was sent.
//!
//! A *sealed* frame has a mark before it, and after it the checksum of its payload and one of all that. So its
//! lengths are checked before they are used, and its payload before its step is done.

use alloc::vec::Vec;

use bytes::{Buf, BufMut};

use super::{DecodeError, decode};
use crate::frame::Frame;

/// No frame begins with this.
const MARK: u8 = 0xa7;

/// A CRC-32 of bytes that come in pieces.
#[derive(Clone, Debug, Default)]
pub struct Checksum(crc32fast::Hasher);

impl Checksum {
    /// Takes in the next piece.
    pub fn update(&mut self, piece: &[u8]) {
        self.0.update(piece);
    }

    /// That of all pieces so far.
    pub fn value(&self) -> u32 {
        self.0.clone().finalize()
    }
}

/// Seals the frame that is all of `encoded`.
pub fn seal<'a>(encoded: &mut Vec<u8>, payload: impl Iterator<Item = &'a [u8]>) {
    encoded.insert(0, MARK);
    let mut checksum = Checksum::default();
    payload.for_each(|piece| checksum.update(piece));
    encoded.put_u32_le(checksum.value());
    encoded.put_u32_le(crc32fast::hash(encoded));
}

/// Like [`decode`], for a frame that may be sealed, or with `must_be_sealed` has to be. For one that
/// is, it also returns what the checksum of its payload must be.
#[inline]
pub fn unseal(
    input: &mut &[u8],
    must_be_sealed: bool,
) -> Result<(Frame, Option<u32>), DecodeError> {
    let mut rest = *input;
    match rest.try_get_u8()? {
        MARK => {}
        _ if must_be_sealed => return Err(DecodeError::Malformed("checksum")),
        _ => return Ok((decode(input)?, None)),
    }
    let (frame, of_payload) = (decode(&mut rest)?, rest.try_get_u32_le()?);
    let sealed = &input[..input.len() - rest.len()];
    if rest.try_get_u32_le()? != crc32fast::hash(sealed) {
        return Err(DecodeError::Malformed("checksum"));
    }
    *input = rest;
    Ok((frame, Some(of_payload)))
}
