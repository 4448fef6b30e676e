//! Makes datatypes of blocks of others.

use std::slice;

use super::{contents::Contents, layout::Layout};
use crate::prelude::*;

type Old = Ref<Datatype>;

impl Contents {
    pub(super) fn derived(combiner: c_int, old: &Old, is_large: bool) -> Self {
        Self::of(combiner, slice::from_ref(old), is_large)
    }
}

pub fn type_dup(old: Old, new: Out<c_int>) -> Result<()> {
    let attributes = old.attributes.copy(old.handle)?;
    Datatype { attributes, ..old.twin(Contents::derived(MPI_COMBINER_DUP, &old, false)) }
        .publish(new)
}

pub fn type_contiguous(
    Count(count): Count,
    old: Old,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    let contents =
        Contents::derived(MPI_COMBINER_CONTIGUOUS, &old, is_large).counts([count as i64]);
    contents.publish(old.layout.repeated(count), new)
}

pub fn type_vector(
    count: Count,
    length: Count,
    stride: i64,
    old: Old,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    let contents = Contents::derived(MPI_COMBINER_VECTOR, &old, is_large);
    let layout = vector(&old.layout, count, length, old.layout.extents(stride));
    contents.counts([count.0 as i64, length.0 as i64, stride]).publish(layout, new)
}

pub fn type_create_hvector(
    count: Count,
    length: Count,
    stride: i64,
    old: Old,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    let contents = Contents::derived(MPI_COMBINER_HVECTOR, &old, is_large);
    let layout = vector(&old.layout, count, length, Some(stride as isize));
    contents.counts([count.0 as i64, length.0 as i64]).addresses([stride]).publish(layout, new)
}

fn vector(
    old: &Layout,
    Count(count): Count,
    Count(length): Count,
    stride: Option<isize>,
) -> Option<Layout> {
    old.repeated(length)?.strided(if length == 0 { 0 } else { count }, stride?)
}

pub fn type_indexed(
    Count(count): Count,
    lengths: Integers,
    offsets: Integers,
    old: Old,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    indexed(
        Contents::derived(MPI_COMBINER_INDEXED, &old, is_large),
        count,
        &lengths.counts(count)?,
        offsets,
        new,
    )
}

pub fn type_create_hindexed(
    Count(count): Count,
    lengths: Integers,
    offsets: Integers,
    old: Old,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    indexed(
        Contents::derived(MPI_COMBINER_HINDEXED, &old, is_large),
        count,
        &lengths.counts(count)?,
        offsets,
        new,
    )
}

pub fn type_create_indexed_block(
    Count(count): Count,
    Count(length): Count,
    offsets: Integers,
    old: Old,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    indexed(
        Contents::derived(MPI_COMBINER_INDEXED_BLOCK, &old, is_large),
        count,
        &[length],
        offsets,
        new,
    )
}

pub fn type_create_hindexed_block(
    Count(count): Count,
    Count(length): Count,
    offsets: Integers,
    old: Old,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    indexed(
        Contents::derived(MPI_COMBINER_HINDEXED_BLOCK, &old, is_large),
        count,
        &[length],
        offsets,
        new,
    )
}

pub fn type_create_struct(
    Count(count): Count,
    lengths: Integers,
    offsets: Integers,
    datatypes: Array<c_int>,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    let datatypes: Vec<Old> =
        datatypes.read(count)?.into_iter().map(Datatype::find).collect::<Result<_>>()?;
    indexed(
        Contents::of(MPI_COMBINER_STRUCT, &datatypes, is_large),
        count,
        &lengths.counts(count)?,
        offsets,
        new,
    )
}

/// `count` blocks, each at its own offset. A single length, or a single datatype, is that of all.
fn indexed(
    contents: Contents,
    count: usize,
    lengths: &[usize],
    offsets: Integers,
    new: Out<c_int>,
) -> Result<()> {
    let offsets = offsets.read(count)?;
    let is_in_extents =
        matches!(contents.combiner, MPI_COMBINER_INDEXED | MPI_COMBINER_INDEXED_BLOCK);
    let blocks = offsets.iter().zip(lengths.iter().cycle()).zip(contents.datatypes.iter().cycle());
    let layout = Layout::sequence(blocks.map(|((&offset, &length), old)| {
        old.layout.block(
            length,
            if is_in_extents { old.layout.extents(offset) } else { Some(offset as isize) },
        )
    }));
    let markers = |marker: c_int| {
        let fields = offsets.iter().zip(lengths).zip(&contents.datatypes);
        fields
            .filter(move |((_, length), old)| **length > 0 && old.handle == marker)
            .map(|((&offset, _), _)| offset as isize)
    };
    // As in MPICH, a struct of one field keeps that field's extent.
    let layout = match (contents.combiner, markers(MPI_LB).min(), markers(MPI_UB).max()) {
        (MPI_COMBINER_STRUCT, None, None) if count > 1 => layout.and_then(Layout::padded),
        (MPI_COMBINER_STRUCT, lower, upper) => layout.and_then(|layout| {
            let (lower, upper) = (lower.unwrap_or(layout.lower), upper.unwrap_or(layout.upper()));
            layout.between(lower, upper)
        }),
        _ => layout,
    };
    let contents = contents.counts([count].iter().chain(lengths).map(|&count| count as i64));
    if is_in_extents { contents.counts(offsets) } else { contents.addresses(offsets) }
        .publish(layout, new)
}

pub fn type_create_resized(
    old: Old,
    lower: i64,
    extent: i64,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    let contents =
        Contents::derived(MPI_COMBINER_RESIZED, &old, is_large).addresses([lower, extent]);
    contents.publish(old.layout.clone().resized(lower as isize, extent as isize), new)
}
