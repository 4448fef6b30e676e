use alloc::boxed::Box;
use core::any::Any;

use crate::{
    call::Operation,
    schedule::{Conversion, Side},
};

/// What a user's operator panicked with.
pub type Panic = Box<dyn Any + Send>;

/// What the rest of a call needs to know about its operator.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    /// Which operator it is.
    pub operation: Operation,
    /// What happens before and after the reduction.
    pub conversion: Conversion,
    /// How many elements make one record, which is never split.
    pub record: usize,
}

/// An operator on host memory, with its element type erased. Slices hold whole records, and need
/// not be aligned.
pub trait Reducer: Sync {
    /// See [`Reduction`].
    fn reduction(&self) -> Reduction;

    /// Reduces `incoming`, the operand on `side`, into `own`.
    fn fold(&self, own: &mut [u8], incoming: &[u8], side: Side) -> Result<(), Panic>;

    /// For [`Conversion::Scale`]: turns sums of `terms` values into their means.
    fn divide(&self, _sums: &mut [u8], _terms: usize) {}

    /// For [`Conversion::Widen`]: converts to the working type, ready to be summed over `ranks`.
    fn widen(&self, _from: &[u8], _into: &mut [u8], _ranks: usize) {}

    /// For [`Conversion::Widen`]: converts back a sum of `terms` of the values of `ranks` ranks.
    fn narrow(&self, _from: &[u8], _into: &mut [u8], _ranks: usize, _terms: usize) {}
}
