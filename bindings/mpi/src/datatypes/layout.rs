//! The arithmetic of datatypes, of which every constructor is made.

use rankwise_core::types::TypeMap;

use super::signature::Signature;
use crate::prelude::*;

/// One item of a datatype. A method returns `None` if a length or an address overflows.
#[derive(Clone)]
pub struct Layout {
    pub map: TypeMap,
    pub lower: isize,
    /// How far apart two items are.
    pub extent: isize,
    pub alignment: isize,
    pub signature: Arc<Signature>,
}

impl Layout {
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.map.bytes()
    }

    pub fn upper(&self) -> isize {
        self.lower + self.extent
    }

    pub fn resized(self, lower: isize, extent: isize) -> Option<Self> {
        lower.checked_add(extent).map(|_| Self { lower, extent, ..self })
    }

    pub fn between(self, lower: isize, upper: isize) -> Option<Self> {
        self.resized(lower, upper.checked_sub(lower)?)
    }

    /// The bytes of `count` extents.
    pub fn extents(&self, count: i64) -> Option<isize> {
        self.extent.checked_mul(count.try_into().ok()?)
    }

    /// `count` items, each `stride` bytes after the last.
    pub fn strided(&self, count: usize, stride: isize) -> Option<Self> {
        let all = Self { map: self.map.repeated(count, stride)?, ..self.clone() };
        let Some(last) = count.checked_sub(1) else { return all.resized(0, 0) };
        let last = stride.checked_mul(last as isize)?;
        all.between(self.lower.checked_add(last.min(0))?, self.upper().checked_add(last.max(0))?)
    }

    pub fn repeated(&self, count: usize) -> Option<Self> {
        self.strided(count, self.extent)
    }

    /// `count` items at `offset`. There is no block of none, since that has no bounds.
    pub fn block(&self, count: usize, offset: Option<isize>) -> Option<Option<Self>> {
        let (block, offset) = (self.repeated(count)?, offset?);
        let (lower, extent) = (block.lower.checked_add(offset)?, block.extent);
        let block = Self { map: block.map.shifted(offset)?, ..block }.resized(lower, extent)?;
        Some((count > 0).then_some(block))
    }

    /// One [block](Self::block) after the other.
    pub fn sequence(blocks: impl IntoIterator<Item = Option<Option<Self>>>) -> Option<Self> {
        let blocks: Vec<Self> =
            blocks.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
        let map = TypeMap::sequence(blocks.iter().map(|block| Some(block.map.clone())))?;
        let signature =
            Signature::sequence(blocks.iter().map(|block| (&block.signature, block.size())));
        let alignment = blocks.iter().map(|block| block.alignment).max().unwrap_or(1);
        let lower = blocks.iter().map(|block| block.lower).min().unwrap_or(0);
        let upper = blocks.iter().map(Self::upper).max().unwrap_or(0);
        Self { map, lower, extent: 0, alignment, signature }.between(lower, upper)
    }

    /// With the extent of a C struct of these fields.
    pub fn padded(self) -> Option<Self> {
        let (lower, padding) = (self.lower, self.extent.checked_neg()?.rem_euclid(self.alignment));
        let extent = self.extent.checked_add(padding)?;
        self.resized(lower, extent)
    }
}
