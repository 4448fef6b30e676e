use core::{
    marker::PhantomData,
    ops::{BitAnd as And, BitOr as Or, BitXor as Xor},
};

use half::{bf16, f16};

use super::{
    Operator,
    halves::Half,
    kernels,
    kernels::{Arithmetic, Float},
    operation::{Conversion, Operation, Side},
    reducer::{Panic, Reducer, Reduction},
};
use crate::prelude::*;

macro_rules! names {
    ($($(#[$doc:meta])* $op:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $op;
    )*};
}

names! {
    /// Adds.
    Sum;
    /// Multiplies.
    Prod;
    /// Keeps the least.
    Min;
    /// Keeps the greatest.
    Max;
    /// Takes the mean of floats; in a scan, of the ranks so far.
    ///
    /// `f16` and `bf16` travel and accumulate as `f32`, so that a mean which they can represent
    /// neither overflows nor, at up to 65,536 ranks, is flushed to zero on the way.
    Avg;
    /// Adds `f16` or `bf16` as `f32`, and rounds once at the end. Twice the bytes travel.
    SumInF32;
    /// Keeps the bits that are set on all ranks.
    BitAnd;
    /// Keeps the bits that are set on any rank.
    BitOr;
    /// Keeps the bits that are set on an odd number of ranks.
    BitXor;
}

/// Operator `O` on elements of type `T`.
struct Kernel<O, T>(PhantomData<(O, T)>);

/// Makes `$op` an operator on `$type`. Built-in operators commute, so sides do not matter.
macro_rules! operator {
    ($op:ident on $type:ty, $conversion:ident, $fold:expr, $combine:expr $(, $($more:tt)+)?) => {
        impl Operator<$type> for $op {
            #[inline]
            fn reducer(&self) -> &dyn Reducer {
                &Kernel::<$op, $type>(PhantomData)
            }
        }

        impl Reducer for Kernel<$op, $type> {
            fn reduction(&self) -> Reduction {
                Reduction { operation: Operation::$op, conversion: Conversion::$conversion, record: 1 }
            }

            fn kernel_for(&self) -> Option<(Element, usize)> {
                Some((Element::of::<$type>(), size_of::<$type>()))
            }

            fn fold(&self, own: &mut [u8], incoming: &[u8], _: Side) -> Result<(), Panic> {
                $fold(own, incoming, $combine);
                Ok(())
            }

            $($($more)+)?
        }
    };
}

macro_rules! arithmetic {
    ($type:ty, $fold:expr) => {
        operator!(Sum on $type, None, $fold, Arithmetic::sum);
        operator!(Prod on $type, None, $fold, Arithmetic::product);
        operator!(Min on $type, None, $fold, Arithmetic::least);
        operator!(Max on $type, None, $fold, Arithmetic::greatest);
    };
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        arithmetic!($type, kernels::fold::<$type, _>);
        // Bits do not care which integer they are part of.
        operator!(BitAnd on $type, None, kernels::fold::<u8, _>, And::bitand);
        operator!(BitOr on $type, None, kernels::fold::<u8, _>, Or::bitor);
        operator!(BitXor on $type, None, kernels::fold::<u8, _>, Xor::bitxor);
    )*};
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        arithmetic!($type, kernels::fold::<$type, _>);
        operator!(Avg on $type, Scale, kernels::fold::<$type, _>, Arithmetic::sum,
            fn divide(&self, sums: &mut [u8], terms: usize) {
                kernels::update(sums, |sum: $type| (sum / terms as $type).canonical());
            }
        );
    )*};
}

macro_rules! halves {
    ($($type:ty),*) => {$(
        arithmetic!($type, <$type>::fold);
        operator!(SumInF32 on $type, Widen, kernels::fold::<f32, _>, Arithmetic::sum,
            fn widen(&self, from: &[u8], into: &mut [u8], _: usize) {
                <$type>::widen(from, into, 1.0);
            }

            fn narrow(&self, from: &[u8], into: &mut [u8], _: usize, _: usize) {
                <$type>::narrow(from, into, |sum| sum);
            }
        );
        operator!(Avg on $type, Widen, kernels::fold::<f32, _>, Arithmetic::sum,
            fn widen(&self, from: &[u8], into: &mut [u8], ranks: usize) {
                <$type>::widen(from, into, 1.0 / headroom(Element::of::<$type>(), ranks));
            }

            fn narrow(&self, from: &[u8], into: &mut [u8], ranks: usize, terms: usize) {
                let (terms, headroom) = (terms as f32, headroom(Element::of::<$type>(), ranks));
                <$type>::narrow(from, into, |sum| sum / terms * headroom);
            }
        );
    )*};
}

/// Eight bits are too few to round more than once, so every operator works in `f32`.
macro_rules! quarters {
    ($($type:ty),*) => {$(
        quarters!($type: Sum by sum, SumInF32 by sum, Avg by sum, Prod by product, Min by least, Max by greatest);
    )*};
    ($type:ty: $($op:ident by $combine:ident),*) => {$(
        operator!($op on $type, Widen, kernels::fold::<f32, _>, Arithmetic::$combine,
            fn widen(&self, from: &[u8], into: &mut [u8], _: usize) {
                kernels::map(from, into, <$type>::to_f32);
            }

            fn narrow(&self, from: &[u8], into: &mut [u8], _: usize, terms: usize) {
                let divisor = if Operation::$op == Operation::Avg { terms as f32 } else { 1.0 };
                kernels::map(from, into, |result: f32| <$type>::from_f32(result / divisor));
            }
        );
    )*};
}

integers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
floats!(f32, f64);
halves!(f16, bf16);
quarters!(f8e4m3, f8e5m2);

/// The built-in operator for a type that is known only at run time, if there is one.
pub fn built_in(operation: Operation, element: Element) -> Option<&'static dyn Reducer> {
    macro_rules! among {
        ($ops:tt on $($type:ty),*) => { $(among!(@one $ops $type);)* };
        (@one [$($op:ident),*] $type:ty) => {$(
            if (operation, element) == (Operation::$op, Element::of::<$type>()) {
                return Some(Operator::<$type>::reducer(&$op));
            }
        )*};
    }
    among!([Sum, Prod, Min, Max, Avg] on f32, f64, f16, bf16, f8e4m3, f8e5m2);
    among!([Sum, Prod, Min, Max, BitAnd, BitOr, BitXor] on i8, i16, i32, i64, u8, u16, u32, u64);
    among!([SumInF32] on f16, bf16, f8e4m3, f8e5m2);
    None
}

/// By what an average's terms are divided so that their sum cannot overflow `f32`. A power of two up to
/// 2^16 loses nothing, as `f32` has 16 more bits than `bf16` at the small end.
pub fn headroom(element: Element, ranks: usize) -> f32 {
    if element == Element::Bf16 { ranks.next_power_of_two() as f32 } else { 1.0 }
}
