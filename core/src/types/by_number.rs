//! Encodes a public enum by its number, so that `serde` is no part of the API.

use serde::{Deserialize, Deserializer, Serializer, de::Error};

use crate::prelude::*;

pub trait Numbered: Copy + 'static {
    /// In the order of their numbers.
    const ALL: &'static [Self];
}

impl Numbered for Collective {
    const ALL: &'static [Self] = Self::ALL;
}

impl Numbered for ErrorKind {
    const ALL: &'static [Self] = {
        use ErrorKind::*;
        &[InvalidArgument, Mismatch, PeerLost, Timeout, Protocol, Io, Aborted, Deadlock]
    };
}

pub fn serialize<T: Numbered + PartialEq, S: Serializer>(
    value: &T,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.serialize_u8(T::ALL.iter().take_while(|other| *other != value).count() as u8)
}

pub fn deserialize<'a, T: Numbered, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
    let number = u8::deserialize(from)?;
    T::ALL.get(usize::from(number)).copied().ok_or_else(|| D::Error::custom("unknown number"))
}
