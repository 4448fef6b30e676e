//! One call of a collective: what was asked for, and where its blocks lie in memory.

mod geometry;
mod layout;
mod signature;

pub use self::{
    geometry::{CachedStep, Extent, Geometry, Run, Store},
    layout::{Layout, Offsets},
    signature::Signature,
};
use serde::{Deserialize, Serialize};

use super::{Algorithm, Form};
use crate::{op::Operation, prelude::*};

/// Everything about a call but its data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Call {
    #[serde(with = "crate::types::by_number")]
    pub collective: Collective,
    #[serde(with = "by_name")]
    pub algorithm: &'static Algorithm,
    /// The root, or 0 for a collective without one.
    pub root: Rank,
    pub form: Form,
    pub on_device: bool,
    pub element: Element,
    /// The bytes of one element, or of one record, which is never split.
    pub width: u32,
    pub operation: Operation,
    /// How many elements each block has.
    pub layout: Layout,
}

impl Call {
    /// Whether it is the same call, with the very same algorithm and not only one of its name.
    #[inline(always)]
    pub fn repeats(&self, other: &Self) -> bool {
        core::ptr::eq(self.algorithm, other.algorithm) && self == other
    }

    /// Its signature, but for the slices.
    pub fn signature(&self) -> Signature {
        Signature {
            collective: self.collective,
            element: self.element,
            operation: self.operation,
            in_place: self.form.in_place,
            is_pairwise: matches!(self.layout, Layout::Pairwise { .. }),
            on_device: self.on_device,
            width: self.width,
            algorithm: self.algorithm.id(),
            root: self.root as u32,
            slice: 0,
            lengths: self.layout.digest(),
            count: match &self.layout {
                Layout::Pairwise { input, .. } => input.total(),
                layout => layout.agreed_count(),
            } as u64,
        }
    }

    /// How many ranks' values make up the result on `rank` of `size`: what an average divides by.
    pub fn terms(&self, rank: Rank, size: usize) -> usize {
        match self.collective {
            Collective::Scan => rank + 1,
            Collective::Exscan => rank,
            _ => size,
        }
    }

    /// The bytes of one element in transit and in scratch.
    #[inline]
    pub fn working_width(&self) -> usize {
        self.form.conversion.working_width(self.width)
    }

    /// The call's group, if that has `size` ranks.
    #[inline]
    pub fn group(&self, size: usize) -> Group {
        Group::new(size, self.root)
    }
}

/// Encodes a built-in algorithm by its collective and the hash of its name.
mod by_name {
    use serde::{Deserializer, Serializer, de::Error};

    use super::*;

    #[derive(Deserialize, Serialize)]
    struct Name(#[serde(with = "crate::types::by_number")] Collective, [u8; 4]);

    pub fn serialize<S: Serializer>(algorithm: &Algorithm, to: S) -> Result<S::Ok, S::Error> {
        Name(algorithm.collective(), algorithm.id().to_le_bytes()).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<&'static Algorithm, D::Error> {
        let Name(collective, id) = Name::deserialize(from)?;
        let found = Algorithm::of(collective).find(|one| one.id().to_le_bytes() == id);
        found.ok_or_else(|| D::Error::custom("the algorithm is not built in"))
    }
}
