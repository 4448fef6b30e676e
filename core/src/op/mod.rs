//! Operators: how two ranks' elements are combined.

mod builtin;
mod custom;
mod foreign;
mod halves;
mod kernels;
mod reducer;

pub use builtin::{Avg, BitAnd, BitOr, BitXor, Max, Min, Prod, Sum, SumInF32, built_in, headroom};
pub(crate) use custom::resume;
pub use custom::{Custom, Records, commutative, commutative_records, ordered, ordered_records};
pub use foreign::foreign;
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
