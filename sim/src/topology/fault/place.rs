//! The name of a host or a switch in a fault.

use std::{fmt, str::FromStr};

use rankwise_core::Error;

const MOST_BYTES: usize = 31;

/// A host or a switch, by a name such as `leaf3`. Only its letters and digits count, in either case.
#[derive(Clone, Copy, PartialEq, Eq, derive_more::Debug)]
#[debug("{self}")]
pub struct Place([u8; MOST_BYTES]);

impl Place {
    pub(crate) fn names(self, name: &str) -> bool {
        name.trim_start_matches("the ").parse() == Ok(self)
    }
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let (letters, mut bytes) =
            (name.to_lowercase().replace(|sign: char| !sign.is_alphanumeric(), ""), [0; _]);
        let room = bytes.get_mut(..letters.len()).filter(|room| !room.is_empty());
        room.ok_or_else(|| {
            Error::invalid(format!("a name has 1 to {MOST_BYTES} letters and digits"))
        })?
        .copy_from_slice(letters.as_bytes());
        Ok(Self(bytes))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.0).trim_end_matches('\0'))
    }
}
