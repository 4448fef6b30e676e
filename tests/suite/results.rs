//! Calls give the right answer, with the same bits on every rank and every driver.

use rankwise::{Algorithm, Collective, op::Sum};

use crate::drivers::{Job, bits};

/// Values whose sum depends on its order: mixed magnitudes, subnormals, infinities and NaNs.
fn awkward(rank: usize, index: usize) -> f32 {
    let special = [1e8, 1.0, -1e8, 1e-45, -0.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY];
    let mixed = (rank as u32 * 7919 + index as u32 * 1009).wrapping_mul(0x9e37_79b9);
    match index % 3 {
        0 => special[(mixed >> 29) as usize],
        1 => f32::from_bits(mixed),
        _ => (mixed as f32 / 3.0 - 7e8) * 0.1_f32.powi(rank as i32),
    }
}

#[test]
fn awkward_sums_have_the_same_bits_on_every_rank_and_driver() {
    for algorithm in Algorithm::of(Collective::Allreduce) {
        for ranks in [2, 3, 5, 8] {
            let results = Job::of(ranks).using(algorithm).everywhere(|comm| {
                let mut data: Vec<f32> =
                    (0..300_007).map(|index| awkward(comm.rank(), index)).collect();
                comm.allreduce(&mut data, Sum)?;
                Ok(bits(&data))
            });
            assert!(
                results.iter().all(|result| *result == results[0]),
                "{algorithm:?}, {ranks} ranks"
            );
        }
    }
}

#[test]
fn slicing_changes_no_bit() {
    for algorithm in Algorithm::of(Collective::Allreduce) {
        let job = Job::of(6).using(algorithm);
        let [whole, sliced] = [job, job.cramped()].map(|job| {
            job.everywhere(|comm| {
                let mut data: Vec<f32> =
                    (0..1001).map(|index| awkward(comm.rank(), index)).collect();
                comm.allreduce(&mut data, Sum)?;
                Ok(bits(&data))
            })
        });
        assert!(whole == sliced, "{algorithm:?}");
    }
}

#[test]
fn large_calls_finish_through_small_socket_buffers() {
    for ranks in [2, 3] {
        let job = Job { socket_buffer_bytes: Some(16 << 10), ..Job::of(ranks) };
        let right = job.everywhere(|comm| {
            let mut data = vec![1.0_f32; 2 << 20];
            comm.allreduce(&mut data, Sum)?;
            Ok(data.iter().all(|&sum| sum == ranks as f32))
        });
        assert_eq!(right, vec![true; ranks]);
    }
}

#[test]
fn slices_vectors_arrays_and_borrows_of_them_are_all_buffers() {
    let sums = Job::of(2).everywhere(|comm| {
        let (mut vector, mut array, mut boxed) = (vec![1, 2], [3], Box::<[i32]>::from([4]));
        comm.allreduce(&mut vector, Sum)?;
        comm.allreduce(&mut array, Sum)?;
        comm.allreduce(&mut boxed, Sum)?;
        let mut borrowed = &mut vector[1..];
        comm.allreduce(&mut borrowed, Sum)?;
        Ok([vector[0], vector[1], array[0], boxed[0]])
    });
    assert_eq!(sums, [[2, 8, 6, 8]; 2]);
}
