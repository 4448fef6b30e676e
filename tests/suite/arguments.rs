//! Wrong arguments give an error with the numbers, on every driver, and never a panic or a hang.

use rankwise::{Algorithm, Collective, Communicator, ErrorKind, Result, op, op::Sum};

use crate::drivers::{Job, blame, drivers, message};

type Call = fn(&Communicator) -> Result<()>;

static SELF_TALK: Algorithm =
    Algorithm::new(Collective::Barrier, "self-talk", |plan, me, _| plan.send(me, plan.all()));

/// Each is wrong on both of two ranks.
const WRONG_CALLS: &[(&str, Call)] = &[
    ("broadcast: root 2 is not one of the 2 ranks", |comm| comm.broadcast(&mut [0], 2)),
    ("root 9 is not", |comm| comm.broadcast_vec(&mut vec![0], 9)),
    ("root 18446744073709551615 is not", |comm| comm.reduce(&mut [0], Sum, usize::MAX)),
    ("root 2 is not", |comm| comm.gather(&[0], &mut [0; 2], 2)),
    ("root 2 is not", |comm| comm.scatterv(&[0; 2], &mut [0], &[1, 1], 2)),
    ("the output has 2 elements, but the input has 3", |comm| {
        comm.allreduce_into(&[0; 3], &mut [0; 2], Sum)
    }),
    ("the output has 0 elements, but the input has 3", |comm| {
        comm.reduce_into(&[0; 3], &mut [], Sum, comm.rank())
    }),
    ("the output has 5 elements, but 2 ranks x 3 make 6", |comm| {
        comm.allgather(&[0; 3], &mut [0; 5])
    }),
    ("the output has 5 elements, but 2 ranks x 3 make 6", |comm| {
        comm.gather(&[0; 3], &mut [0; 5], comm.rank())
    }),
    ("the input has 5 elements, but 2 ranks x 2 make 4", |comm| {
        comm.reduce_scatter(&[0; 5], &mut [0; 2], Sum)
    }),
    ("the input has 5 elements, but 2 ranks x 0 make 0", |comm| {
        comm.scatter(&[0; 5], &mut [], comm.rank())
    }),
    ("the output has 2 elements, but the input has 4", |comm| comm.alltoall(&[0; 4], &mut [0; 2])),
    ("3 elements cannot be shared evenly among 2", |comm| comm.alltoall(&[0; 3], &mut [0; 3])),
    ("there are 3 counts, but 2 ranks", |comm| comm.allgatherv(&[0], &mut [0; 3], &[1, 1, 1])),
    ("there are 0 counts", |comm| comm.alltoallv(&[0; 2], &[1, 1], &mut [0; 2], &[])),
    ("the output has 3 elements, but its counts add up to 2", |comm| {
        comm.allgatherv(&[0], &mut [0; 3], &[1, 1])
    }),
    ("the input has 2 elements, but the count of rank", |comm| {
        comm.gatherv(&[0; 2], &mut [0; 2], &[1, 1], 0)
    }),
    ("the input has 3 elements, but its counts add up to 2", |comm| {
        comm.reduce_scatterv(&[0; 3], &mut [0], &[1, 1], Sum)
    }),
    ("add up to more than", |comm| comm.allgatherv(&[0], &mut [0], &[usize::MAX, 2])),
    ("more than any buffer can hold", |comm| {
        let mut counts = [usize::MAX - 1; 2];
        counts[comm.rank()] = 1;
        comm.gatherv(&[0], &mut [], &counts, 1 - comm.rank())
    }),
    ("itself 1 elements, but expects 2", |comm| {
        comm.alltoallv(&[0; 2], &[1, 1], &mut [0; 4], &[2, 2])
    }),
    ("not 1 x 0 bytes", |comm| comm.broadcast(&mut [[0_u8; 0]; 4], 0)),
    ("not 0 x 4 bytes", |comm| comm.allreduce(&mut [0], op::commutative_records(0, |_, _| ()))),
    ("4 elements are no whole number of records of 3", |comm| {
        comm.scan(&mut [0; 4], op::ordered_records(3, |_, _| ()))
    }),
    ("1 elements are no whole number of records of 2", |comm| {
        comm.reduce_scatter(&[0; 2], &mut [0], op::ordered_records(2, |_, _| ()))
    }),
    ("1 elements are no whole number of records of 2", |comm| {
        comm.reduce_scatterv(&[0; 2], &mut [0], &[1, 1], op::ordered_records(2, |_, _| ()))
    }),
    ("the planner of self-talk", |comm| comm.using(&SELF_TALK).barrier()),
];

#[test]
fn wrong_arguments_are_named_with_their_numbers() {
    for driver in drivers() {
        for (text, call) in WRONG_CALLS {
            for result in Job::of(2).run(driver, call) {
                assert_eq!(
                    blame(&result),
                    Some((ErrorKind::InvalidArgument, &[][..])),
                    "{text}: {result:?}"
                );
                assert!(message(&result).contains(text), "{text}: {result:?}");
            }
        }
    }
}

#[test]
fn a_call_that_one_rank_rejects_fails_the_others_and_never_pairs_with_the_next() {
    for driver in drivers() {
        let results = Job::of(5).run(driver, |comm| {
            comm.barrier()?;
            let wrong = comm.allgather(&[1], &mut vec![0; if comm.rank() == 3 { 4 } else { 5 }]);
            Ok((wrong, comm.allgather(&[2], &mut [0; 5])))
        });
        for (rank, result) in results.into_iter().enumerate() {
            let (wrong, next) = result.expect("the call before is unharmed");
            let due = if rank == 3 {
                (ErrorKind::InvalidArgument, &[][..])
            } else {
                (ErrorKind::Mismatch, &[3][..])
            };
            assert_eq!(blame(&wrong), Some(due), "{driver:?}: {wrong:?}");
            assert!(
                message(&wrong).contains("the output has 4 elements") && next.is_err(),
                "{wrong:?}"
            );
        }
    }
}
