//! Operators do the same in a kernel's vector body and in its tail.

use std::fmt::Debug;

use bytemuck::Pod;
use rankwise::op::{Max, Min, Operator, Prod, Sum};

use crate::drivers::Job;

/// Asserts that `op` turns two ranks' values into the bits of `expected`, either way round.
#[track_caller]
fn check<T: Pod + Debug + Send + Sync>(op: impl Operator<T>, values: [T; 2], expected: T) {
    let results = Job::of(2).everywhere(|comm| {
        let mut results = Vec::new();
        for count in [1, 8, 67, 1030] {
            let mut data: Vec<T> =
                (0..count).map(|index| values[(comm.rank() + index) % 2]).collect();
            comm.allreduce(&mut data, &op)?;
            results.extend(data.iter().map(|value| bytemuck::bytes_of(value).to_vec()));
        }
        Ok(results)
    });
    let is_right = |bytes: &Vec<u8>| bytes == bytemuck::bytes_of(&expected);
    assert!(results.iter().flatten().all(is_right), "{values:?} should give {expected:?}");
}

#[test]
fn integers_wrap_and_compare_by_their_own_sign() {
    macro_rules! check_each {
        ($($type:ty),*) => {$(
            check(Sum, [<$type>::MAX, 3], <$type>::MIN + 2);
            check(Prod, [<$type>::MAX, 6], <$type>::MAX.wrapping_mul(6));
            check(Min, [<$type>::MIN, <$type>::MAX], <$type>::MIN);
            check(Max, [<$type>::MIN, <$type>::MAX], <$type>::MAX);
        )*};
    }
    check_each!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
    check(Sum, [16384_i16, 16384], -32768);
    check(Sum, [200_u8, 100], 44);
}

#[test]
fn floats_propagate_one_nan_and_order_their_zeros() {
    macro_rules! check_each {
        ($($type:ty: $from:expr),*) => {$(
            let of: fn(f32) -> $type = $from;
            let (nan, odd_nan) = (of(f32::NAN), of(f32::from_bits(0xffe5_0000)));
            check(Sum, [of(1.5), of(2.25)], of(3.75));
            check(Prod, [of(1.5), of(-2.0)], of(-3.0));
            check(Min, [of(-1.0), of(f32::INFINITY)], of(-1.0));
            check(Max, [of(-1.0), of(f32::NEG_INFINITY)], of(-1.0));
            check(Min, [of(0.0), of(-0.0)], of(-0.0));
            check(Max, [of(0.0), of(-0.0)], of(0.0));
            check(Sum, [of(f32::INFINITY), of(f32::NEG_INFINITY)], nan);
            check(Sum, [odd_nan, nan], nan);
            check(Prod, [odd_nan, of(2.0)], nan);
            check(Min, [odd_nan, of(f32::NEG_INFINITY)], nan);
            check(Max, [odd_nan, of(f32::INFINITY)], nan);
        )*};
    }
    check_each!(f32: |value| value, f64: f64::from);
}
