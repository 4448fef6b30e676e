use core::marker::PhantomData;

use super::{
    Operator, Panic, Reducer, Reduction,
    kernels::{self, Arithmetic},
};
use crate::{
    call::Operation,
    schedule::{Conversion, Side},
};

/// Adds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum;

/// Multiplies.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prod;

/// Keeps the least.
#[derive(Clone, Copy, Debug, Default)]
pub struct Min;

/// Keeps the greatest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Max;

/// Operator `O` on elements of type `T`.
struct Kernel<O, T>(PhantomData<(O, T)>);

/// Makes `$op` an operator on each type. Built-in operators commute, so sides do not matter.
macro_rules! operator {
    ($op:ident, $combine:expr, $($type:ty),*) => {$(
        impl Operator<$type> for $op {
            #[inline]
            fn reducer(&self) -> &dyn Reducer {
                &Kernel::<$op, $type>(PhantomData)
            }
        }

        impl Reducer for Kernel<$op, $type> {
            fn reduction(&self) -> Reduction {
                Reduction { operation: Operation::$op, conversion: Conversion::None, record: 1 }
            }

            fn fold(&self, own: &mut [u8], incoming: &[u8], _: Side) -> Result<(), Panic> {
                kernels::fold::<$type, _>(own, incoming, $combine);
                Ok(())
            }
        }
    )*};
}

macro_rules! arithmetic {
    ($($type:ty),*) => {
        operator!(Sum, Arithmetic::sum, $($type),*);
        operator!(Prod, Arithmetic::product, $($type),*);
        operator!(Min, Arithmetic::least, $($type),*);
        operator!(Max, Arithmetic::greatest, $($type),*);
    };
}

arithmetic!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize, f32, f64);
