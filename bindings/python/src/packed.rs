//! A contiguous copy in native byte order, for an array that a call cannot use where it lies.

use rankwise::{Error, Result};

use crate::{array::Access, dtype::Dtype, fields::Fields, strided::Strided};

/// Dropping it writes an output back. The core does that when the call has ended, whoever waits for it.
pub struct Packed {
    bytes: Vec<u8>,
    /// For a receive, what `bytes` began as. Its drop is not told how long the message was, or whether one came.
    original: Option<Vec<u8>>,
    home: Strided,
    dtype: Dtype,
    fields: Fields,
    access: Access,
}

impl Packed {
    /// # Safety
    ///
    /// `home` must have `len` elements, at least one, and allow `access` until this is dropped.
    pub unsafe fn new(
        home: Strided,
        len: usize,
        dtype: Dtype,
        fields: Fields,
        access: Access,
    ) -> Result<Self> {
        let width = dtype.width as usize;
        let room = || {
            let mut room = Vec::new();
            let reserved = room.try_reserve_exact(len.saturating_mul(width));
            reserved.map(|()| room).map_err(|_| Error::invalid("it is too large to copy"))
        };
        // An output is read too, so that a call that is refused leaves it as it was.
        let mut bytes = room()?;
        bytes.resize(len * width, 0);
        // SAFETY: the caller answers for the elements.
        unsafe { home.memory::<&[u8]>() }.pack(0, &mut bytes);
        fields.swap(&mut bytes, width);
        if dtype.kind == 'b' {
            normalise_booleans(&mut bytes);
        }
        let mut original = (access == Access::Receive).then(room).transpose()?;
        original.iter_mut().for_each(|original| original.extend_from_slice(&bytes));
        Ok(Self { bytes, original, home, dtype, fields, access })
    }

    pub fn address(&mut self) -> usize {
        self.bytes.as_mut_ptr() as usize
    }
}

impl Drop for Packed {
    fn drop(&mut self) {
        if !self.access.writes() {
            return;
        }
        let width = self.dtype.width as usize;
        if let Some(original) = &self.original {
            let last_change = self.bytes.iter().zip(original).rposition(|(new, old)| new != old);
            self.bytes.truncate(last_change.map_or(0, |at| (at + 1).next_multiple_of(width)));
        }
        self.fields.swap(&mut self.bytes, width);
        if self.dtype.kind == 'b' {
            normalise_booleans(&mut self.bytes);
        }
        match &self.fields.own_bytes {
            // SAFETY: see `new`.
            Some(parts) => unsafe { self.home.unpack_parts(&self.bytes, width, parts) },
            // SAFETY: the same.
            None => unsafe { self.home.memory::<&mut [u8]>() }.unpack(0, &self.bytes),
        }
    }
}

/// Whether all are 0 or 1. Booleans travel as `uint8`, and a peer's or a view's may hold more.
pub fn are_booleans(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |bits, byte| bits | byte) <= 1
}

pub fn normalise_booleans(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
}
