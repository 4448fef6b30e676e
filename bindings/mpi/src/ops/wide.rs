//! C's `long double` and Fortran's `REAL*16`, by way of `long_double.c`.

use std::{
    cmp::Ordering,
    ops::{Add, Mul, Sub},
};

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

use crate::prelude::*;

type Bytes = [u8; 16];

// SAFETY: each reads and writes at most the 16 bytes of its arguments.
unsafe extern "C" {
    safe fn rankwise_long_double(
        operation: u8,
        left: &Bytes,
        right: &Bytes,
        result: &mut Bytes,
    ) -> c_int;
    safe fn rankwise_quadruple(
        operation: u8,
        left: &Bytes,
        right: &Bytes,
        result: &mut Bytes,
    ) -> c_int;
    safe fn rankwise_to_quadruple(number: &Bytes, result: &mut Bytes);
    safe fn rankwise_from_quadruple(number: &Bytes, result: &mut Bytes);
}

pub type LongDouble = Wide<false>;
pub type Quadruple = Wide<true>;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Wide<const IS_QUADRUPLE: bool>(Bytes);

impl<const IS_QUADRUPLE: bool> Wide<IS_QUADRUPLE> {
    fn calculate(self, operation: u8, other: Self) -> (Self, Option<Ordering>) {
        let (function, mut result) =
            (if IS_QUADRUPLE { rankwise_quadruple } else { rankwise_long_double }, [0; 16]);
        let sign = function(operation, &self.0, &other.0, &mut result);
        (Self(result), (sign < 2).then(|| sign.cmp(&0)))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $sign:literal),*) => {$(
        impl<const IS_QUADRUPLE: bool> $trait for Wide<IS_QUADRUPLE> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.calculate($sign, other).0
            }
        }
    )*};
}

operators!(Add add b'+', Sub sub b'-', Mul mul b'*');

impl<const IS_QUADRUPLE: bool> PartialEq for Wide<IS_QUADRUPLE> {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl<const IS_QUADRUPLE: bool> PartialOrd for Wide<IS_QUADRUPLE> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.calculate(b'-', *other).1
    }
}

pub fn to_quadruple(long_double: &[u8]) -> Bytes {
    let mut result = [0; 16];
    rankwise_to_quadruple(&pod_read_unaligned(long_double), &mut result);
    result
}

pub fn from_quadruple(quadruple: &Bytes) -> Bytes {
    let mut result = [0; 16];
    rankwise_from_quadruple(quadruple, &mut result);
    result
}
