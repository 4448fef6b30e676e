//! Operators: how two ranks' elements are combined.
//!
//! Integers wrap. For floats, [`Min`] and [`Max`] propagate NaN and put -0 below +0, and every NaN
//! that an operator produces is the same NaN, so that all ranks get the same bits.

mod builtin;
mod kernels;
mod reducer;

pub use builtin::{Max, Min, Prod, Sum};
pub use reducer::{Panic, Reducer, Reduction};

/// An associative way to combine elements of type `T`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an operator on `{T}`")]
pub trait Operator<T>: Send + Sync {
    #[doc(hidden)]
    fn reducer(&self) -> &dyn Reducer;
}

impl<T, O: Operator<T> + ?Sized> Operator<T> for &O {
    fn reducer(&self) -> &dyn Reducer {
        (**self).reducer()
    }
}
