//! Grids, numbered with the last dimension fastest.

use super::{Topology, missing, place};
use crate::{groups::length, prelude::*};

#[derive(Clone)]
pub struct Grid(Vec<Dimension>);

#[derive(Clone, Copy)]
struct Dimension {
    side: usize,
    is_periodic: bool,
}

impl Dimension {
    fn wrap(self, coordinate: i64) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.side as i64);
        (self.is_periodic || wrapped == coordinate).then_some(wrapped as usize)
    }
}

impl Grid {
    fn read(ndims: c_int, sides: Array<c_int>, periods: Array<c_int>) -> Result<Self> {
        ensure!(ndims >= 0, MPI_ERR_DIMS, "the number of dimensions is negative: {ndims}");
        let dimension = |(side, period): (c_int, c_int)| {
            ensure!(side > 0, MPI_ERR_DIMS, "a dimension has {side} ranks");
            Ok(Dimension { side: side as usize, is_periodic: period != 0 })
        };
        sides
            .read(ndims as usize)?
            .into_iter()
            .zip(periods.read(ndims as usize)?)
            .map(dimension)
            .collect::<Result<_>>()
            .map(Self)
    }

    fn of(comm: &Comm) -> Result<&Self> {
        if let Some(Topology::Cartesian(grid)) = &comm.topology {
            Ok(grid)
        } else {
            Err(missing("Cartesian topology"))
        }
    }

    /// The ranks of the dimensions from `first` on.
    fn size_from(&self, first: usize) -> usize {
        self.0[first..].iter().fold(1, |size, dimension| size.saturating_mul(dimension.side))
    }

    fn coordinate(&self, rank: usize, dimension: usize) -> usize {
        rank / self.size_from(dimension + 1) % self.0[dimension].side
    }

    fn write_coordinates(&self, rank: usize, room: c_int, coordinates: Array<c_int>) -> Result<()> {
        ensure!(
            length(room)? >= self.0.len(),
            MPI_ERR_ARG,
            "the grid has {} dimensions, not {room}",
            self.0.len()
        );
        coordinates
            .write((0..self.0.len()).map(|dimension| self.coordinate(rank, dimension) as c_int))
    }

    fn shift(&self, rank: usize, dimension: usize, steps: i64) -> Option<usize> {
        let (own, stride) = (self.coordinate(rank, dimension), self.size_from(dimension + 1));
        Some(rank - own * stride + self.0[dimension].wrap(own as i64 + steps)? * stride)
    }

    pub fn neighbours(&self, rank: usize) -> Vec<Option<usize>> {
        (0..self.0.len())
            .flat_map(|dimension| [-1, 1].map(|steps| self.shift(rank, dimension, steps)))
            .collect()
    }
}

pub fn dims_create(ranks: c_int, ndims: c_int, sides: Array<c_int>) -> Result<()> {
    let given = sides.read(length(ndims)?)?;
    let divide = |rest: c_int, &side: &c_int| {
        (side >= 0 && rest % side.max(1) == 0).then(|| rest / side.max(1))
    };
    let rest = given.iter().try_fold(ranks, divide).filter(|&rest| rest > 0);
    let free = given.iter().filter(|&&side| side == 0).count();
    let Some(factors) = rest.and_then(|rest| balanced(rest, free, &divisors(rest))) else {
        fail!(MPI_ERR_DIMS, "no grid of {ranks} ranks has the dimensions {given:?}");
    };
    let mut factors = factors.into_iter().rev();
    sides.write(
        given.into_iter().map(|side| if side == 0 { factors.next().unwrap_or(1) } else { side }),
    )
}

/// In rising order, without 1.
fn divisors(number: c_int) -> Vec<c_int> {
    let small = (1..=number.isqrt()).filter(|divisor| number % divisor == 0);
    let all = std::collections::BTreeSet::from_iter(
        small.flat_map(|divisor| [divisor, number / divisor]),
    );
    all.into_iter().skip(1).collect()
}

/// Up to `count` of the rising `candidates` whose product is `number`, rising, with the least gap between the
/// greatest and the least. Those that are missing are 1.
fn balanced(number: c_int, count: usize, candidates: &[c_int]) -> Option<Vec<c_int>> {
    if number == 1 || count == 0 {
        return (number == 1).then(Vec::new);
    }
    let can_be_greatest =
        |factor: c_int| factor.checked_pow(count as u32).is_none_or(|most| most >= number);
    let choices = candidates
        .iter()
        .enumerate()
        .filter(|&(_, &factor)| number % factor == 0 && can_be_greatest(factor));
    let mut best: Option<(c_int, Vec<c_int>)> = None;
    for (index, &greatest) in choices {
        // No factor that is left can be above the root of the number.
        let root = f64::from(number).powf(1.0 / count as f64).ceil() as c_int;
        if best
            .as_ref()
            .is_some_and(|(gap, factors)| greatest - root > *gap || factors.len() < count)
        {
            break;
        }
        let Some(mut factors) = balanced(number / greatest, count - 1, &candidates[..=index])
        else {
            continue;
        };
        factors.push(greatest);
        let gap = greatest - if factors.len() < count { 1 } else { factors[0] };
        if best.as_ref().is_none_or(|(least, _)| gap <= *least) {
            best = Some((gap, factors));
        }
    }
    best.map(|(_, factors)| factors)
}

pub fn cart_create(
    comm: Ref<Comm>,
    ndims: c_int,
    sides: Array<c_int>,
    periods: Array<c_int>,
    _may_reorder: bool,
    made: Out<c_int>,
) -> Result<()> {
    let grid = Grid::read(ndims, sides, periods)?;
    let color = place(&comm, grid.size_from(0))?.map(|_| 0);
    Topology::Cartesian(grid).attach(&comm, color, made)
}

pub fn cart_map(
    comm: Ref<Comm>,
    ndims: c_int,
    sides: Array<c_int>,
    periods: Array<c_int>,
    rank: Out<c_int>,
) -> Result<()> {
    rank.set_number(place(&comm, Grid::read(ndims, sides, periods)?.size_from(0))?)
}

pub fn cart_sub(comm: Ref<Comm>, remain: Array<c_int>, made: Out<c_int>) -> Result<()> {
    let grid = Grid::of(&comm)?;
    let remain = remain.read(grid.0.len())?;
    let kept = (0..grid.0.len()).filter(|&dimension| remain[dimension] != 0);
    let offset =
        |dimension| grid.coordinate(comm.rank(), dimension) * grid.size_from(dimension + 1);
    let first_rank = comm.rank() - kept.clone().map(offset).sum::<usize>();
    Topology::Cartesian(Grid(kept.map(|dimension| grid.0[dimension]).collect())).attach(
        &comm,
        Some(first_rank),
        made,
    )
}

pub fn cartdim_get(comm: Ref<Comm>, ndims: Out<c_int>) -> Result<()> {
    ndims.set_number(Some(Grid::of(&comm)?.0.len()))
}

pub fn cart_get(
    comm: Ref<Comm>,
    room: c_int,
    sides: Array<c_int>,
    periods: Array<c_int>,
    coordinates: Array<c_int>,
) -> Result<()> {
    let grid = Grid::of(&comm)?;
    grid.write_coordinates(comm.rank(), room, coordinates)?;
    sides.write(grid.0.iter().map(|dimension| dimension.side as c_int))?;
    periods.write(grid.0.iter().map(|dimension| dimension.is_periodic.into()))
}

pub fn cart_rank(comm: Ref<Comm>, coordinates: Array<c_int>, rank: Out<c_int>) -> Result<()> {
    let grid = Grid::of(&comm)?;
    let coordinates = coordinates.read(grid.0.len())?;
    let step = |rank, (dimension, &at): (&Dimension, &c_int)| {
        Some(rank * dimension.side + dimension.wrap(at.into())?)
    };
    match grid.0.iter().zip(&coordinates).try_fold(0, step) {
        None => fail!(MPI_ERR_ARG, "{coordinates:?} is outside the grid"),
        found => rank.set_number(found),
    }
}

pub fn cart_coords(
    comm: Ref<Comm>,
    rank: c_int,
    room: c_int,
    coordinates: Array<c_int>,
) -> Result<()> {
    Grid::of(&comm)?.write_coordinates(comm.peer(rank)?, room, coordinates)
}

pub fn cart_shift(
    comm: Ref<Comm>,
    dimension: c_int,
    steps: i64,
    source: Out<c_int>,
    dest: Out<c_int>,
) -> Result<()> {
    let grid = Grid::of(&comm)?;
    ensure!(
        (dimension as usize) < grid.0.len(),
        MPI_ERR_DIMS,
        "{dimension} is not one of the {} dimensions",
        grid.0.len()
    );
    let shifted = |steps| {
        grid.shift(comm.rank(), dimension as usize, steps)
            .map_or(MPI_PROC_NULL, |rank| rank as c_int)
    };
    source.set(shifted(-steps)).and(dest.set(shifted(steps)))
}
