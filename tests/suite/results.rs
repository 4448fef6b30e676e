//! Calls give the right answer, with the same bits on every rank and every driver.

use rankwise::{
    Algorithm, Collective, op,
    op::{Avg, Sum},
    sim::{Cluster, Fault},
};

use crate::{
    drivers::{Job, TCP, bits},
    reference::{Case, awkward, compose, every_algorithm, scramble},
};

/// Runs every collective with every algorithm, from every root, in every form, at each count.
fn check_everything(job: Job, counts: &[usize]) {
    let ranks = job.ranks;
    job.everywhere(|comm| {
        let mut floats = Vec::new();
        for (collective, algorithm) in every_algorithm() {
            let (comm, rank) = (&comm.using(algorithm), comm.rank());
            let roots = 0..if collective.has_root() { ranks } else { 1 };
            for (root, &count) in
                roots.flat_map(|root| counts.iter().map(move |count| (root, count)))
            {
                for is_in_place in [true, false] {
                    let case = Case { collective, ranks, root, count, is_in_place };
                    let sums = case.call(comm, scramble, Sum)?;
                    assert!(
                        sums == case.expected(rank, scramble, u64::wrapping_add),
                        "{algorithm:?}, {case:?}"
                    );
                    if algorithm.keeps_rank_order() {
                        let map = |rank, index| [scramble(rank, index) | 1, scramble(index, rank)];
                        let composed = case.call(comm, map, op::ordered(compose))?;
                        assert!(
                            composed == case.expected(rank, map, compose),
                            "{algorithm:?}, {case:?}"
                        );
                    }
                    if collective.reduces() {
                        floats.push(bits(&case.call(comm, awkward, Sum)?));
                        floats.push(bits(&case.call(comm, awkward, Avg)?));
                    }
                    if !matches!(collective, Collective::Allreduce | Collective::Reduce) {
                        break;
                    }
                }
            }
        }
        Ok(floats)
    });
}

#[test]
fn everything_matches_the_reference_with_the_same_bits_on_every_driver() {
    (1..=9).for_each(|ranks| check_everything(Job::of(ranks), &[0, 1, ranks - 1, 37]));
}

#[test]
fn everything_matches_the_reference_within_tight_limits() {
    (1..=9).for_each(|ranks| check_everything(Job::of(ranks).cramped(), &[0, 29]));
}

#[test]
fn everything_matches_the_reference_across_several_real_slices() {
    check_everything(Job::of(3), &[100_003]);
}

#[test]
fn odd_byte_counts_are_broadcast_whole_from_every_root() {
    const GUARD: [u8; 16] = [0xa5; 16];
    let pattern: Vec<u8> = (0..1_000_003).map(|index| (index % 251) as u8).collect();
    for ranks in [3, 5, 6, 7] {
        Job::of(ranks).everywhere(|comm| {
            for algorithm in Algorithm::of(Collective::Broadcast) {
                for (root, count) in (0..ranks).flat_map(|root| [(root, 13), (root, 1_000_003)]) {
                    let due = [&pattern[..count], &GUARD].concat();
                    let mut bytes = due.clone();
                    if comm.rank() != root {
                        bytes[..count].fill(0);
                    }
                    comm.using(algorithm).broadcast(&mut bytes[..count], root)?;
                    assert!(bytes == due, "{algorithm:?}, {count} bytes from {root} of {ranks}");
                }
            }
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs 5 GiB"]
fn lengths_beyond_31_bits_arrive_whole() {
    const COUNT: usize = (1 << 31) + 8;
    let period: Vec<u8> = (0..251).collect();
    for algorithm in Algorithm::of(Collective::Broadcast) {
        let right = Job::of(2).using(algorithm).everywhere(|comm| {
            let mut data =
                if comm.rank() == 0 { period.repeat(COUNT / 251 + 1) } else { vec![0; COUNT] };
            comm.broadcast(&mut data[..COUNT], 0)?;
            Ok(data[..COUNT].chunks(251).all(|chunk| period.starts_with(chunk)))
        });
        assert_eq!(right, [true; 2], "{algorithm:?}");
    }
}

#[test]
fn a_vector_of_any_length_is_broadcast() {
    for length in [0, 1, 100_000] {
        let results = Job::of(3).everywhere(|comm| {
            let mut data =
                if comm.rank() == 2 { (0..length).collect() } else { vec![7_u32; 5 * comm.rank()] };
            comm.broadcast_vec(&mut data, 2).map(|()| data)
        });
        assert!(results.iter().all(|data| data.iter().copied().eq(0..length)), "{length}");
    }
}

#[test]
fn delays_change_no_bit_of_a_sum_that_depends_on_its_order() {
    let values = [1e8, 1.0, -1e8, 1.0];
    let assignments = (0..256_usize).map(|code| [0, 2, 4, 6].map(|shift| code >> shift & 3));
    for order in assignments.filter(|order| (0..4).all(|index| order.contains(&index))) {
        for algorithm in Algorithm::of(Collective::Allreduce) {
            let cluster = Cluster::new(4).algorithm(algorithm).fault(Fault::Reorder);
            let mut sums = (0..100).flat_map(|seed| {
                let report = cluster.clone().seed(seed).run(|comm| {
                    let mut data = [values[order[comm.rank()]]];
                    comm.allreduce(&mut data, Sum).map(|()| bits(&data))
                });
                report.results.into_iter().map(Result::unwrap)
            });
            let first = sums.next();
            assert!(sums.all(|sum| Some(sum) == first), "{algorithm:?}, {order:?}");
        }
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
        let job = Job { socket_buffer_bytes: Some(64 << 10), ..Job::of(ranks) };
        let right = job.run(TCP, |comm| {
            let (ones, mut sums) =
                (vec![1.0_f32; (16 << 20) / ranks * ranks], vec![0.0; (16 << 20) / ranks]);
            comm.reduce_scatter(&ones, &mut sums, Sum)?;
            comm.allreduce(&mut sums, Sum)?;
            Ok(sums.iter().all(|&sum| sum == (ranks * ranks) as f32))
        });
        assert_eq!(right, vec![Ok(true); ranks]);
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
