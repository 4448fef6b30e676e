//! The collectives that take an operator.

use super::{Communicator, Draft};
use crate::{
    Collective, Result,
    buffer::{Buffer, BufferMut},
    op::Operator,
};

impl Communicator {
    /// Replaces `data` with the element-wise reduction of all ranks' `data`.
    ///
    /// Every rank gets the same bits.
    pub fn allreduce<T>(
        &self,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Operator<T>,
    ) -> Result<()> {
        self.submit(Draft::in_place(Collective::Allreduce, data).reducing(&op))
    }

    /// Like [`allreduce`](Self::allreduce), from `input` into an `output` of the same length.
    pub fn allreduce_into<T>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Operator<T>,
    ) -> Result<()> {
        self.submit(Draft::between(Collective::Allreduce, input, output).reducing(&op))
    }

    /// Replaces the root's `data` with the reduction of all ranks'. The others' stays as it is.
    pub fn reduce<T>(
        &self,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Operator<T>,
        root: usize,
    ) -> Result<()> {
        self.submit(Draft::in_place(Collective::Reduce, data).reducing(&op).rooted(root))
    }

    /// Like [`reduce`](Self::reduce), from `input` into the root's `output` of the same length.
    /// Other ranks' `output` is ignored, and may be empty.
    pub fn reduce_into<T>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Operator<T>,
        root: usize,
    ) -> Result<()> {
        self.submit(Draft::between(Collective::Reduce, input, output).reducing(&op).rooted(root))
    }

    /// Cuts `input` into a block for each rank, as long as `output`, and gives rank `i` the
    /// reduction of all ranks' block `i`.
    pub fn reduce_scatter<T>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Operator<T>,
    ) -> Result<()> {
        self.submit(Draft::between(Collective::ReduceScatter, input, output).reducing(&op))
    }

    /// Like [`reduce_scatter`](Self::reduce_scatter), where block `i` has `counts[i]` elements.
    pub fn reduce_scatterv<T>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        counts: &[usize],
        op: impl Operator<T>,
    ) -> Result<()> {
        let draft = Draft::between(Collective::ReduceScatterv, input, output);
        self.submit(draft.counted(counts, counts).reducing(&op))
    }

    /// Replaces `data` with the reduction of the `data` of this rank and all lower ones.
    pub fn scan<T>(
        &self,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Operator<T>,
    ) -> Result<()> {
        self.submit(Draft::in_place(Collective::Scan, data).reducing(&op))
    }

    /// Replaces `data` with the reduction of all lower ranks' `data`. Rank 0's stays as it is.
    pub fn exscan<T>(
        &self,
        data: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Operator<T>,
    ) -> Result<()> {
        self.submit(Draft::in_place(Collective::Exscan, data).reducing(&op))
    }
}
