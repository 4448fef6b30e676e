//! Makes datatypes for parts of arrays of several dimensions.

use super::{contents::Contents, layout::Layout};
use crate::{groups::length, prelude::*};

/// Which of the `size` indices of one dimension are taken: blocks of `length`, `stride` apart, from `start` to `end`.
struct Selection {
    size: i64,
    start: i64,
    end: i64,
    length: i64,
    stride: i64,
}

impl Selection {
    fn of(&self, item: &Layout) -> Option<Layout> {
        let span = (self.end - self.start).max(0);
        let (rest, whole) = (span % self.stride, span / self.stride);
        let blocks = item.repeated(self.length.min(span) as usize)?;
        let blocks = blocks.strided(whole as usize, item.extents(self.stride.min(span))?)?;
        let last = item.block(rest.min(self.length) as usize, item.extents(self.end - rest));
        let all =
            Layout::sequence([blocks.block(1, item.extents(self.start.min(self.end))), last])?;
        all.resized(0, item.extents(self.size)?)
    }
}

fn select(old: &Layout, mut dimensions: Vec<Selection>, order: c_int) -> Result<Option<Layout>> {
    match order {
        MPI_ORDER_C => dimensions.reverse(),
        MPI_ORDER_FORTRAN => {}
        _ => fail!(MPI_ERR_ARG, "the order is {order}, not MPI_ORDER_C or MPI_ORDER_FORTRAN"),
    }
    Ok(dimensions.iter().try_fold(old.clone(), |item, dimension| dimension.of(&item)))
}

pub fn type_create_subarray(
    ndims: c_int,
    sizes: Integers,
    lengths: Integers,
    starts: Integers,
    order: c_int,
    old: Ref<Datatype>,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    let count = length(ndims)?;
    let numbers = [sizes.read(count)?, lengths.read(count)?, starts.read(count)?];
    let dimension = |index: usize| {
        let [size, length, start] = numbers.each_ref().map(|numbers| numbers[index]);
        let is_inside = (0..=size).contains(&length) && (0..=size - length).contains(&start);
        ensure!(
            is_inside,
            MPI_ERR_ARG,
            "in dimension {index}, {length} from {start} on are no part of {size}"
        );
        Ok(Selection { size, start, end: start + length, length, stride: i64::MAX })
    };
    let layout = select(&old.layout, (0..count).map(dimension).collect::<Result<_>>()?, order)?;
    let contents = Contents::derived(MPI_COMBINER_SUBARRAY, &old, is_large);
    contents.integers([ndims]).counts(numbers.concat()).integers([order]).publish(layout, new)
}

pub fn type_create_darray(
    ranks: c_int,
    rank: c_int,
    ndims: c_int,
    sizes: Integers,
    distributions: Array<c_int>,
    lengths: Array<c_int>,
    grid: Array<c_int>,
    order: c_int,
    old: Ref<Datatype>,
    new: Out<c_int>,
    is_large: bool,
) -> Result<()> {
    let count = length(ndims)?;
    let (sizes, numbers) =
        (sizes.read(count)?, [distributions.read(count)?, lengths.read(count)?, grid.read(count)?]);
    let in_grid = numbers[2]
        .iter()
        .try_fold(1, |all: c_int, &side| all.checked_mul(side).filter(|_| side > 0));
    ensure!(
        in_grid == Some(ranks),
        MPI_ERR_ARG,
        "a grid of {:?} does not have {ranks} ranks",
        numbers[2]
    );
    ensure!((0..ranks).contains(&rank), MPI_ERR_RANK, "{rank} is not one of the {ranks} ranks");
    let mut ranks_within = i64::from(ranks);
    let dimension = |index: usize| {
        let ([distribution, length, side], size) =
            (numbers.each_ref().map(|numbers| numbers[index]), sizes[index]);
        let (is_default, side) = (length == MPI_DISTRIBUTE_DFLT_DARG, i64::from(side));
        ranks_within /= side;
        let length = match distribution {
            MPI_DISTRIBUTE_NONE => size.max(1),
            MPI_DISTRIBUTE_BLOCK if is_default => (size.max(1) - 1) / side + 1,
            MPI_DISTRIBUTE_BLOCK if i64::from(length) * side >= size => length.into(),
            MPI_DISTRIBUTE_CYCLIC if is_default => 1,
            MPI_DISTRIBUTE_CYCLIC => length.into(),
            _ => 0,
        };
        ensure!(
            size >= 0 && length > 0,
            MPI_ERR_ARG,
            "dimension {index} cannot be distributed like that"
        );
        let start = length.saturating_mul(i64::from(rank) / ranks_within % side);
        Ok(Selection { size, start, end: size, length, stride: length.saturating_mul(side) })
    };
    let layout = select(&old.layout, (0..count).map(dimension).collect::<Result<_>>()?, order)?;
    let contents =
        Contents::derived(MPI_COMBINER_DARRAY, &old, is_large).integers([ranks, rank, ndims]);
    contents.counts(sizes).integers(numbers.concat()).integers([order]).publish(layout, new)
}
