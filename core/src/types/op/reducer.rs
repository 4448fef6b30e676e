use serde::{Deserialize, Serialize};

use core::any::Any;

use super::operation::{Conversion, Operation, Side};
use crate::prelude::*;

/// What a user's operator panicked with.
pub type Panic = Box<dyn Any + Send>;

/// The text of a panic, if it has one.
pub fn panic_message(panic: &Panic) -> &str {
    panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref().copied())
        .unwrap_or("?")
}

/// What the rest of a call needs to know about its operator.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Reduction {
    pub operation: Operation,
    /// What happens before and after the reduction.
    pub conversion: Conversion,
    /// How many elements make one record, which is never split.
    pub record: usize,
}

/// An operator on host memory, with its element type erased. Slices hold whole records, and need
/// not be aligned.
pub trait Reducer: Sync {
    fn reduction(&self) -> Reduction;

    /// The element that it takes, and that one's bytes, if it is one of the core's kernels.
    fn kernel_for(&self) -> Option<(Element, usize)> {
        None
    }

    /// For which type [`built_in`](super::built_in) gives this operator, if it is one of those.
    fn built_in_for(&self) -> Option<Element> {
        let (element, _) = self.kernel_for()?;
        super::built_in(self.reduction().operation, element).map(|_| element)
    }

    /// Reduces `incoming`, the operand on `side`, into `own`.
    fn fold(&self, own: &mut [u8], incoming: &[u8], side: Side) -> Result<(), Panic>;

    /// For [`Conversion::Scale`]: turns sums of `terms` values into their means.
    fn divide(&self, _sums: &mut [u8], _terms: usize) {}

    /// For [`Conversion::Widen`]: converts to the working type, ready to be summed over `ranks`.
    fn widen(&self, _from: &[u8], _into: &mut [u8], _ranks: usize) {}

    /// For [`Conversion::Widen`]: converts back a sum of `terms` of the values of `ranks` ranks.
    fn narrow(&self, _from: &[u8], _into: &mut [u8], _ranks: usize, _terms: usize) {}
}
