//! The call that `sim` and `bench` make: `f32` data, and sums, whose right answer is known.

use std::ops::Range;

use rankwise::{Buffer, BufferMut, Collective, Communicator, Error, Result, op::Sum};
use rankwise_core::types::Memory;

use crate::cli::{Failure, Outcome};

/// Values repeat with this period, a prime, so that data in the wrong place does not look right.
const PERIOD: usize = 251;

#[derive(Clone, Copy)]
pub struct Workload {
    collective: Collective,
    ranks: usize,
    root: usize,
    /// The elements of the largest buffer.
    count: usize,
}

/// A stretch of a result: the sum of some ranks' inputs, at some of their indices.
type Stretch = (Range<usize>, Range<usize>);

impl Workload {
    /// Where every rank has an equal block, the size is rounded down, but not to empty blocks.
    pub fn new(collective: Collective, ranks: usize, bytes: usize, root: usize) -> Outcome<Self> {
        if !bytes.is_multiple_of(size_of::<f32>()) {
            let message =
                format!("elements are f32, so a size is a multiple of 4 bytes, not {bytes}");
            return Err(Failure::Usage(message));
        }
        if root > 0 && !collective.has_root() {
            return Err(Failure::Usage(format!("{collective} has no root")));
        }
        if root >= ranks {
            return Err(Failure::Usage(format!("the root can be 0..{}, not {root}", ranks - 1)));
        }
        let count = match bytes / size_of::<f32>() {
            _ if collective == Collective::Barrier => 0,
            count @ 1.. if collective.has_block_per_rank() => (count / ranks).max(1) * ranks,
            count => count,
        };
        Ok(Self { collective, ranks, root, count })
    }

    /// The largest buffer on one rank.
    pub fn bytes(&self) -> usize {
        self.count * size_of::<f32>()
    }

    /// What turns bytes a second into bus bandwidth, as nccl-tests defines it.
    pub fn bus_factor(&self) -> f64 {
        let others = (self.ranks - 1) as f64 / self.ranks as f64;
        match self.collective {
            Collective::Allreduce => 2.0 * others,
            collective if collective.has_block_per_rank() && !collective.has_root() => others,
            _ => 1.0,
        }
    }

    /// A fresh input and output. A call that is in place has only the second.
    pub fn buffers(&self, rank: usize) -> (Vec<f32>, Vec<f32>) {
        let [input, output] = self.lengths(rank);
        let own = |count: usize| {
            let mut data = self.period(rank..rank + 1, 0).repeat(count.div_ceil(PERIOD));
            data.truncate(count);
            data
        };
        if self.collective.has_block_per_rank() {
            (own(input), vec![0.0; output])
        } else {
            (vec![], own(output))
        }
    }

    pub fn call<B: BufferMut<Element = f32>>(
        &self,
        comm: &Communicator,
        input: &B,
        output: &mut B,
    ) -> Result<()> {
        use Collective::*;
        let (rank, root) = (comm.rank(), self.root);
        let counts =
            |turn| (0..self.ranks).map(|block| self.block(block, turn).len()).collect::<Vec<_>>();
        match self.collective {
            Allreduce => comm.allreduce(output, Sum),
            Broadcast => comm.broadcast(output, root),
            Reduce => comm.reduce(output, Sum, root),
            Allgather => comm.allgather(input, output),
            Allgatherv => comm.allgatherv(input, output, &counts(0)),
            ReduceScatter => comm.reduce_scatter(input, output, Sum),
            ReduceScatterv => comm.reduce_scatterv(input, output, &counts(0), Sum),
            Alltoall => comm.alltoall(input, output),
            Alltoallv => comm.alltoallv(input, &counts(rank), output, &counts(rank)),
            Gather => comm.gather(input, output, root),
            Gatherv => comm.gatherv(input, output, &counts(0), root),
            Scatter => comm.scatter(input, output, root),
            Scatterv => comm.scatterv(input, output, &counts(0), root),
            Scan => comm.scan(output, Sum),
            Exscan => comm.exscan(output, Sum),
            Barrier => comm.barrier(),
            other => Err(Error::invalid(format!("the command cannot call {other}"))),
        }
    }

    /// Makes the call on buffers that have lengths but no memory.
    pub fn call_without_data(&self, comm: &Communicator) -> Result<()> {
        let [input, output] = self.lengths(comm.rank());
        self.call(comm, &Phantom(input), &mut Phantom(output))
    }

    /// Makes the call on fresh data, and counts the elements that come out wrong.
    pub fn call_and_check(&self, comm: &Communicator) -> Result<usize> {
        let (input, mut output) = self.buffers(comm.rank());
        self.call(comm, &input, &mut output)?;
        Ok(self.count_wrong(comm.rank(), &output))
    }

    /// How many elements of the output of `rank`, after one call on fresh buffers, are wrong.
    pub fn count_wrong(&self, rank: usize, output: &[f32]) -> usize {
        let (mut rest, mut wrong) = (output, 0);
        for (ranks, indices) in self.result(rank) {
            let due = self.period(ranks, indices.start);
            for chunk in rest.split_off(..indices.len()).unwrap_or_default().chunks(PERIOD) {
                wrong += chunk.iter().zip(&due).filter(|(value, due)| value != due).count();
            }
        }
        wrong + rest.len()
    }

    /// The elements of a rank's input and of its output.
    fn lengths(&self, rank: usize) -> [usize; 2] {
        let (own, at_root) =
            (self.block(rank, 0).len(), if rank == self.root { self.count } else { 0 });
        match self.collective.regular() {
            Collective::Allgather => [own, self.count],
            Collective::Gather => [own, at_root],
            Collective::ReduceScatter => [self.count, own],
            Collective::Scatter => [at_root, own],
            _ => [self.count; 2],
        }
    }

    /// What the output of `rank` must hold afterwards.
    fn result(&self, rank: usize) -> Vec<Stretch> {
        let (only, all, whole) = (|rank| rank..rank + 1, 0..self.ranks, 0..self.count);
        match self.collective.regular() {
            Collective::Broadcast => vec![(only(self.root), whole)],
            Collective::Reduce if rank != self.root => vec![(only(rank), whole)],
            Collective::Gather if rank != self.root => vec![],
            Collective::Allgather | Collective::Gather => {
                all.map(|from| (only(from), 0..self.block(from, 0).len())).collect()
            }
            Collective::ReduceScatter => vec![(all, self.block(rank, 0))],
            Collective::Scatter => vec![(only(self.root), self.block(rank, 0))],
            Collective::Alltoall => all.map(|from| (only(from), self.block(rank, from))).collect(),
            Collective::Scan => vec![(0..rank + 1, whole)],
            Collective::Exscan => vec![(0..rank.max(1), whole)],
            _ => vec![(all, whole)],
        }
    }

    /// Where a block lies. In a `v` form, blocks are by turns half as long again and half as long,
    /// and `turn` shifts that pattern.
    fn block(&self, block: usize, turn: usize) -> Range<usize> {
        let mean = self.count / self.ranks;
        let is_uneven = self.collective != self.collective.regular();
        // Both ranks of an alltoallv's message must arrive at one length, and all at one total.
        let skew = if is_uneven
            && (self.ranks.is_multiple_of(2) || self.collective != Collective::Alltoallv)
        {
            mean / 2
        } else {
            0
        };
        let start = |block: usize| match (block % 2 == 1 && block < self.ranks, turn % 2) {
            (false, _) => block * mean,
            (true, 0) => block * mean + skew,
            (true, _) => block * mean - skew,
        };
        start(block)..start(block + 1)
    }

    /// One period of the sum of the inputs of `ranks`, from index `first` on.
    fn period(&self, ranks: Range<usize>, first: usize) -> Vec<f32> {
        // Sums stay below 2^24, where `f32` is exact in any order. Without sums, ranks all differ.
        let (kinds, most) = if self.collective.reduces() {
            (7, (1 << 24) / self.ranks)
        } else {
            (1 << 23, 1 << 24)
        };
        let of_ranks: usize = ranks.clone().map(|rank| 1 + rank % kinds.min(most)).sum();
        let of_index = |index: usize| (index % PERIOD).min(most.saturating_sub(kinds));
        (first..first + PERIOD)
            .map(|index| (of_ranks + ranks.len() * of_index(index)) as f32)
            .collect()
    }
}

/// A buffer of this many elements that takes no memory.
struct Phantom(usize);

impl Buffer for Phantom {
    type Element = f32;

    fn element_count(&self) -> usize {
        self.0
    }

    fn memory(&self) -> Memory<&[u8]> {
        Memory::Absent
    }
}

impl BufferMut for Phantom {
    fn memory_mut(&mut self) -> Memory<&mut [u8]> {
        Memory::Absent
    }
}
