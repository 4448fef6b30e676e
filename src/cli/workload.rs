//! The call that `sim` and `bench` make: `f32` sums whose right answer is known.

use rankwise::{Buffer, BufferMut, Collective, Communicator, Result, op::Sum};
use rankwise_core::buffer::Memory;

use crate::{Failure, Outcome};

/// Values repeat with this period, a prime, so that data in the wrong place does not look right.
const PERIOD: usize = 251;

#[derive(Clone, Copy)]
pub struct Workload {
    collective: Collective,
    ranks: usize,
    count: usize,
}

impl Workload {
    pub fn new(collective: Collective, ranks: usize, bytes: usize) -> Outcome<Self> {
        if !bytes.is_multiple_of(size_of::<f32>()) {
            let message =
                format!("elements are f32, so a size is a multiple of 4 bytes, not {bytes}");
            return Err(Failure::Usage(message));
        }
        let count = if collective == Collective::Barrier { 0 } else { bytes / size_of::<f32>() };
        Ok(Self { collective, ranks, count })
    }

    /// The largest buffer on one rank.
    pub fn bytes(&self) -> usize {
        self.count * size_of::<f32>()
    }

    /// What turns bytes a second into bus bandwidth, as nccl-tests defines it.
    pub fn bus_factor(&self) -> f64 {
        2.0 * (self.ranks - 1) as f64 / self.ranks as f64
    }

    pub fn data(&self, rank: usize) -> Vec<f32> {
        let mut data = self.period(|index| self.rank_term(rank) + self.index_term(index));
        data = data.repeat(self.count.div_ceil(PERIOD));
        data.truncate(self.count);
        data
    }

    pub fn call(
        &self,
        comm: &Communicator,
        data: &mut impl BufferMut<Element = f32>,
    ) -> Result<()> {
        match self.collective {
            Collective::Barrier => comm.barrier(),
            _ => comm.allreduce(data, Sum),
        }
    }

    /// Makes the call on buffers that have lengths but no memory.
    pub fn call_without_data(&self, comm: &Communicator) -> Result<()> {
        self.call(comm, &mut Phantom(self.count))
    }

    /// Makes the call on fresh data, and counts the elements that come out wrong.
    pub fn call_and_check(&self, comm: &Communicator) -> Result<usize> {
        let mut data = self.data(comm.rank());
        self.call(comm, &mut data)?;
        let rank_terms: usize = (0..self.ranks).map(|rank| self.rank_term(rank)).sum();
        let expected = self.period(|index| rank_terms + self.ranks * self.index_term(index));
        let wrong =
            |chunk: &[f32]| chunk.iter().zip(&expected).filter(|(got, due)| got != due).count();
        Ok(data.chunks(PERIOD).map(wrong).sum())
    }

    fn period(&self, value: impl Fn(usize) -> usize) -> Vec<f32> {
        (0..PERIOD).map(|index| value(index) as f32).collect()
    }

    fn rank_term(&self, rank: usize) -> usize {
        1 + rank % 7
    }

    /// Small enough that sums stay below 2^24, where `f32` is exact in any order.
    fn index_term(&self, index: usize) -> usize {
        index.min(((1 << 24) / self.ranks).saturating_sub(7))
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
