//! Users' own operators.

use alloc::borrow::Cow;
use core::{fmt, marker::PhantomData};

use bytemuck::{Pod, cast_slice, pod_collect_to_vec, try_cast_slice, try_cast_slice_mut};

use super::{Operator, Panic, Reducer, Reduction, kernels};
use crate::{
    call::Operation,
    schedule::{Conversion, Side},
};

/// An operator made by [`ordered`] or [`commutative`].
pub struct Custom<T, F> {
    combine: F,
    operation: Operation,
    element: PhantomData<fn(T)>,
}

/// An operator made by [`ordered_records`] or [`commutative_records`].
pub struct Records<T, F> {
    custom: Custom<T, F>,
    record: usize,
}

/// An associative operator whose left operand always comes from the lower ranks.
///
/// Only algorithms that are proved to keep rank order are used. Ranks cannot compare functions, so
/// see to it that all pass the same. A panic goes on in this rank's caller, and is a lost rank to the others.
pub fn ordered<T: Pod, F: Fn(T, T) -> T + Send + Sync>(combine: F) -> Custom<T, F> {
    Custom { combine, operation: Operation::Ordered, element: PhantomData }
}

/// Like [`ordered`], but operands may come in any order, which allows faster algorithms.
pub fn commutative<T: Pod, F: Fn(T, T) -> T + Send + Sync>(combine: F) -> Custom<T, F> {
    Custom { combine, operation: Operation::Commutative, element: PhantomData }
}

/// Like [`ordered`], for records of `record` elements each, a number known only at run time.
///
/// `combine(left, right)` gets equally long slices of one or more whole records, and leaves its
/// results in `left`. All lengths and counts of the call must be multiples of `record`.
pub fn ordered_records<T: Pod, F>(record: usize, combine: F) -> Records<T, F>
where
    F: Fn(&mut [T], &[T]) + Send + Sync,
{
    Records {
        custom: Custom { combine, operation: Operation::Ordered, element: PhantomData },
        record,
    }
}

/// Like [`ordered_records`], but operands may come in any order.
pub fn commutative_records<T: Pod, F>(record: usize, combine: F) -> Records<T, F>
where
    F: Fn(&mut [T], &[T]) + Send + Sync,
{
    Records {
        custom: Custom { combine, operation: Operation::Commutative, element: PhantomData },
        record,
    }
}

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync> Operator<T> for Custom<T, F> {
    fn reducer(&self) -> &dyn Reducer {
        self
    }
}

impl<T: Pod, F: Fn(&mut [T], &[T]) + Send + Sync> Operator<T> for Records<T, F> {
    fn reducer(&self) -> &dyn Reducer {
        self
    }
}

// Sides are kept even for a commutative operator: it may break ties by them, and all ranks must
// still get the same bits.
impl<T: Pod, F: Fn(T, T) -> T + Sync> Reducer for Custom<T, F> {
    fn reduction(&self) -> Reduction {
        Reduction { operation: self.operation, conversion: Conversion::None, record: 1 }
    }

    fn fold(&self, own: &mut [u8], incoming: &[u8], side: Side) -> Result<(), Panic> {
        catching(|| match side {
            Side::Left => {
                kernels::fold(own, incoming, |own, incoming| (self.combine)(incoming, own))
            }
            Side::Right => kernels::fold(own, incoming, &self.combine),
        })
    }
}

impl<T: Pod, F: Fn(&mut [T], &[T]) + Sync> Reducer for Records<T, F> {
    fn reduction(&self) -> Reduction {
        Reduction {
            operation: self.custom.operation,
            conversion: Conversion::None,
            record: self.record,
        }
    }

    fn fold(&self, own: &mut [u8], incoming: &[u8], side: Side) -> Result<(), Panic> {
        let combine = &self.custom.combine;
        catching(|| match (side, try_cast_slice_mut(own)) {
            _ if incoming.is_empty() => {}
            (Side::Right, Ok(own)) => combine(own, &aligned(incoming)),
            _ => {
                let (left, right) =
                    if side == Side::Left { (incoming, &*own) } else { (&*own, incoming) };
                let mut left = pod_collect_to_vec(left);
                combine(&mut left, &aligned(right));
                own.copy_from_slice(cast_slice(&left));
            }
        })
    }
}

impl<T, F> fmt::Debug for Custom<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.operation.fmt(f)
    }
}

impl<T, F> fmt::Debug for Records<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, on records of {}", self.custom, self.record)
    }
}

fn aligned<T: Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    try_cast_slice(bytes).map_or_else(|_| Cow::Owned(pod_collect_to_vec(bytes)), Cow::Borrowed)
}

#[cfg(feature = "std")]
fn catching(work: impl FnOnce()) -> Result<(), Panic> {
    std::panic::catch_unwind(core::panic::AssertUnwindSafe(work))
}

#[cfg(not(feature = "std"))]
fn catching(work: impl FnOnce()) -> Result<(), Panic> {
    work();
    Ok(())
}

/// Goes on with the panic of an operator.
#[cfg(feature = "std")]
pub(crate) fn resume(panic: Panic) -> ! {
    std::panic::resume_unwind(panic)
}

#[cfg(not(feature = "std"))]
pub(crate) fn resume(_: Panic) -> ! {
    unreachable!("without the standard library no panic is caught")
}
