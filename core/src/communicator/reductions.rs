//! The collectives that take an operator.

use super::{Communicator, Draft};
use crate::{Collective, Result, buffer::BufferMut, op::Operator};

impl Communicator {
    /// Replaces `data` with the element-wise reduction of all ranks' `data`.
    ///
    /// Every rank gets the same bits.
    pub fn allreduce<B>(&self, data: &mut B, op: impl Operator<B::Element>) -> Result<()>
    where
        B: BufferMut + ?Sized,
    {
        self.submit(Draft::reducing(Collective::Allreduce, &op).in_place(data))
    }
}
