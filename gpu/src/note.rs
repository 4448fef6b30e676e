//! What planes say to each other.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) enum Note<'a> {
    /// The frame's payload is the part.
    Write {
        frame: &'a [u8],
        offset: usize,
        /// It comes by a device link, and is to be received into device memory.
        is_on_device: bool,
    },
    Lend {
        frame: &'a [u8],
        offset: usize,
        bytes: usize,
        number: u64,
        description: &'a [u8],
    },
    Return(u64),
    Refuse(u64),
    Receipt(u64),
}
