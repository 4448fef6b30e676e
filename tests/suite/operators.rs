//! Operators do the same in a kernel's vector body and in its tail.

use std::{
    fmt::Debug,
    panic::{AssertUnwindSafe, catch_unwind},
};

use bytemuck::Pod;
use rankwise::{
    Collective, ErrorKind, bf16, f8e4m3, f8e5m2, f16, op,
    op::{Avg, BitAnd, BitOr, BitXor, Max, Min, Operator, Prod, Sum, SumInF32},
};

use crate::{
    drivers::{Job, blame, drivers},
    reference::{Case, every_algorithm},
};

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
            check(BitAnd, [<$type>::MAX - 3, 6], 4);
            check(BitOr, [<$type>::MAX - 3, 6], <$type>::MAX - 1);
            check(BitXor, [<$type>::MAX - 3, 6], <$type>::MAX - 5);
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
            check(Avg, [of(1.5), of(-4.0)], of(-1.25));
            check(Avg, [odd_nan, of(1.0)], nan);
            check(Sum, [odd_nan, nan], nan);
            check(Prod, [odd_nan, of(2.0)], nan);
            check(Min, [odd_nan, of(f32::NEG_INFINITY)], nan);
            check(Max, [odd_nan, of(f32::INFINITY)], nan);
        )*};
    }
    check_each!(f32: |value| value, f64: f64::from, f16: f16::from_f32, bf16: bf16::from_f32);
}

#[test]
fn every_16_bit_float_is_rounded_as_the_half_crate_does() {
    macro_rules! check_each {
        ($($type:ty),*) => {$(
            let value = |rank: usize, bits: u16| <$type>::from_bits(bits.wrapping_mul([1, 40_503][rank]));
            let results = Job::of(2).everywhere(|comm| {
                let mut sums: Vec<$type> = (0..=u16::MAX).map(|bits| value(comm.rank(), bits)).collect();
                let mut products = sums.clone();
                comm.allreduce(&mut sums, Sum)?;
                comm.allreduce(&mut products, Prod)?;
                Ok(sums.iter().zip(&products).map(|(sum, product)| [sum.to_bits(), product.to_bits()]).collect::<Vec<_>>())
            });
            for bits in 0..=u16::MAX {
                let (a, b) = (value(0, bits), value(1, bits));
                let due = [a + b, a * b].map(|due| if due.is_nan() { <$type>::NAN } else { due }.to_bits());
                assert_eq!(results[0][usize::from(bits)], due, "{a:?} and {b:?}");
            }
        )*};
    }
    check_each!(f16, bf16);
}

#[test]
fn a_16_bit_average_neither_overflows_nor_flushes_to_zero() {
    macro_rules! check_each {
        ($($type:ty),*) => {$(
            let extremes = [<$type>::MAX, <$type>::MIN, <$type>::MIN_POSITIVE_SUBNORMAL, <$type>::ONE];
            let extreme = |_, index: usize| extremes[index % 4];
            for ranks in [1, 2, 7] {
                Job::of(ranks).cramped().everywhere(|comm| {
                    for (collective, algorithm) in every_algorithm().filter(|(collective, _)| collective.reduces()) {
                        for is_in_place in [true, false] {
                            let case = Case { collective, ranks, root: ranks / 2, count: 41, is_in_place };
                            let means = case.call(&comm.using(algorithm), extreme, Avg)?;
                            assert_eq!(means, case.expected(comm.rank(), extreme, |same, _| same), "{algorithm:?}");
                        }
                    }
                    Ok(())
                });
            }
        )*};
    }
    check_each!(f16, bf16);
}

#[test]
fn an_average_in_a_scan_is_of_the_ranks_so_far() {
    let means = Job::of(3).everywhere(|comm| {
        let (mut inclusive, mut exclusive) =
            ([[6.0, 2.0, 1.0][comm.rank()]], [[6.0, 2.0, 1.0][comm.rank()]]);
        comm.scan(&mut inclusive, Avg)?;
        comm.exscan(&mut exclusive, Avg)?;
        Ok((inclusive[0], exclusive[0]))
    });
    assert_eq!(means, [(6.0, 6.0), (4.0, 6.0), (3.0, 4.0)]);
}

#[test]
fn accumulating_in_f32_keeps_what_16_bits_would_lose() {
    let sums = Job::of(3).everywhere(|comm| {
        let value = bf16::from_f32([256.0, 1.0, 1.0][comm.rank()]);
        let (mut narrow, mut wide) = ([value], [value]);
        comm.reproducible().allreduce(&mut narrow, Sum)?;
        comm.reproducible().allreduce(&mut wide, SumInF32)?;
        Ok([narrow[0], wide[0]].map(bf16::to_f32))
    });
    assert_eq!(sums, [[256.0, 258.0]; 3]);
}

#[test]
fn floats_of_8_bits_are_rounded_only_once() {
    let results = Job::of(3).everywhere(|comm| {
        let value = [16.0, 1.0, 1.0][comm.rank()];
        let (mut sum, mut greatest) = ([f8e4m3::from_f32(value)], [f8e5m2::from_f32(value)]);
        let mut mean = [f8e4m3::from_f32(448.0)];
        comm.reproducible().allreduce(&mut sum, Sum)?;
        comm.allreduce(&mut greatest, op::Max)?;
        comm.allreduce(&mut mean, Avg)?;
        Ok([sum[0].to_f32(), greatest[0].to_f32(), mean[0].to_f32()])
    });
    assert_eq!(results, [[18.0, 16.0, 448.0]; 3]);
}

#[test]
fn an_ordered_operator_gets_ranks_in_order_from_the_default_algorithm() {
    let join = op::ordered(|[left, digits]: [u64; 2], [right, more]| {
        [left * 10_u64.pow(more as u32) + right, digits + more]
    });
    for (ranks, joined) in [(3, [123, 3]), (5, [12345, 5])] {
        for count in [1, 100_000] {
            Job::of(ranks).everywhere(|comm| {
                for collective in
                    [Collective::Allreduce, Collective::ReduceScatter, Collective::Reduce]
                {
                    let root = ranks - 2;
                    let case = Case { collective, ranks, root, count, is_in_place: false };
                    let results = case.call(comm, |rank, _| [rank as u64 + 1, 1], &join)?;
                    assert_eq!(
                        results.is_empty(),
                        collective == Collective::Reduce && comm.rank() != root
                    );
                    assert!(results.iter().all(|&result| result == joined), "{case:?}");
                }
                Ok(())
            });
        }
    }
}

#[test]
fn a_record_is_never_split() {
    // Each record is its number, a checksum of that, and the ranks' digits joined in order.
    for record in [3, 7, 100_001] {
        let join = op::ordered_records(record, |left: &mut [u64], right: &[u64]| {
            assert!(left.len() == right.len() && left.len().is_multiple_of(record));
            for (left, right) in left.chunks_mut(record).zip(right.chunks(record)) {
                assert!(left[0] == right[0] && left[record - 1] == !left[0]);
                left[1] = left[1] * 10_u64.pow(right[1].ilog10() + 1) + right[1];
            }
        });
        let records = 300_000 / record + 1;
        let job = if record > 1000 { Job::of(3).cramped() } else { Job::of(3) };
        job.everywhere(|comm| {
            let fresh = (0..records as u64).flat_map(|number| {
                (0..record).map(move |at| {
                    [number, comm.rank() as u64 + 1].get(at).copied().unwrap_or(!number)
                })
            });
            let mut data: Vec<u64> = fresh.collect();
            let counts = [record, 0, data.len() - record];
            let mut own = vec![0; counts[comm.rank()]];
            comm.reduce_scatterv(&data, &mut own, &counts, &join)?;
            comm.allreduce(&mut data, &join)?;
            assert!(data.chunks(record).chain(own.chunks(record)).all(|record| record[1] == 123));
            Ok(())
        });
    }
}

#[test]
fn a_commutative_operator_that_breaks_ties_by_side_still_gives_all_ranks_the_same() {
    let first_of_equals = op::commutative(|a: [u32; 2], b| if b[0] > a[0] { b } else { a });
    for algorithm in rankwise::Algorithm::of(Collective::Allreduce) {
        let winners = Job::of(6).using(algorithm).everywhere(|comm| {
            let mut data = [[9, comm.rank() as u32]; 10];
            comm.allreduce(&mut data, &first_of_equals).map(|()| data)
        });
        assert!(winners.iter().all(|data| *data == winners[0]), "{algorithm:?}");
    }
}

#[test]
fn a_panicking_operator_reaches_its_caller_and_fails_the_others() {
    for driver in drivers() {
        for count in [1, 1 << 20] {
            let results = Job::of(2).run(driver, |comm| {
                let rank = comm.rank();
                let touchy =
                    op::commutative(|a: u32, _| if rank == 1 { panic!("touchy") } else { a });
                let outcome =
                    catch_unwind(AssertUnwindSafe(|| comm.allreduce(&mut vec![0; count], touchy)));
                assert_eq!(
                    outcome.err().map(|panic| *panic.downcast().unwrap()),
                    (rank == 1).then_some("touchy")
                );
                comm.barrier()
            });
            assert!(
                results.iter().all(|result| blame(result) == Some((ErrorKind::PeerLost, &[1]))),
                "{results:?}"
            );
        }
    }
}

#[test]
fn a_call_from_inside_an_operator_is_an_error() {
    let refusals = Job::of(2).everywhere(|comm| {
        let nosy = op::commutative(|_: u8, _| u8::from(comm.barrier().is_err()));
        let mut data = [0];
        comm.allreduce(&mut data, nosy).map(|()| data[0])
    });
    assert_eq!(refusals, [1, 1]);
}
