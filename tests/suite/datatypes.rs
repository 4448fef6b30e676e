//! Buffers that are not contiguous, and requests on borrowed ones.

use rankwise::{ANY_PEER, Algorithm, Collective, Datatype, Error, ErrorKind, op::Sum};

use crate::drivers::{Job, drivers, message};

/// A matrix whose cell says where it is, and on which rank.
fn matrix(rank: usize, rows: usize, columns: usize) -> Vec<u32> {
    (0..rows * columns).map(|at| (1_000_000 * rank + at) as u32).collect()
}

fn column(matrix: &[u32], column: usize, columns: usize) -> Vec<u32> {
    matrix[column..].iter().step_by(columns).copied().collect()
}

#[test]
fn halos_are_exchanged_in_the_matrix_itself() {
    for (job, rows) in [(Job::of(3), 2), (Job::of(3), 100_000), (Job::of(2).cramped(), 90)] {
        job.everywhere(|comm| {
            let (me, size) = (comm.rank(), comm.size());
            let (left, right) = ((me + size - 1) % size, (me + 1) % size);
            let mut grid = matrix(me, rows, 4);
            let columns = [0, 1, 2, 3].map(|at| Datatype::vector(at, rows, 1, 4).unwrap());
            let [mut west, first, last, mut east] =
                Datatype::disjoint(columns.each_ref(), &mut grid)?;
            let statuses = comm.scope(|scope| {
                scope.irecv(&mut west, left, 0)?;
                scope.irecv(&mut east, ANY_PEER, 1)?;
                scope.isend(&last, right, 0)?;
                scope.isend(&first, left, 1)
            })?;
            assert_eq!(
                Vec::from_iter(statuses.iter().map(|one| (one.peer, one.len))),
                [(left, rows), (right, rows)]
            );
            for (at, (owner, theirs)) in
                [(left, 2), (me, 1), (me, 2), (right, 1)].into_iter().enumerate()
            {
                assert!(column(&grid, at, 4) == column(&matrix(owner, rows, 4), theirs, 4));
            }
            Ok(())
        });
    }
}

#[test]
fn every_allreduce_takes_a_subarray_on_one_rank_and_a_slice_on_the_others() {
    for algorithm in Algorithm::of(Collective::Allreduce) {
        Job::of(3).cramped().using(algorithm).everywhere(|comm| {
            let inner = |at: &usize| (1..8).contains(&(at / 12)) && (2..11).contains(&(at % 12));
            let mut grid = matrix(comm.rank(), 9, 12);
            let mut packed = Vec::from_iter((0..108).filter(inner).map(|at| grid[at]));
            let sum = |at: usize| 3_000_000 + 3 * at as u32;
            if comm.rank() == 1 {
                let view = Datatype::subarray(&[9, 12], &[1..8, 2..11])?.over(grid)?;
                grid = comm.iallreduce(view, Sum)?.wait()?.into_inner();
                let due =
                    (0..108).map(|at| if inner(&at) { sum(at) } else { 1_000_000 + at as u32 });
                assert_eq!(grid, Vec::from_iter(due));
            } else {
                comm.allreduce_into(&packed.clone(), &mut packed, Sum)?;
                assert_eq!(packed, Vec::from_iter((0..108).filter(inner).map(sum)));
            }
            Ok(())
        });
    }
}

#[test]
fn only_the_root_needs_the_counts_of_a_gatherv_or_a_scatterv() {
    Job::of(3).cramped().everywhere(|comm| {
        let (me, all) = (comm.rank(), [40, 0, 3]);
        let counts = if me == 1 { &all[..] } else { &[] };
        let (mut own, mut whole) = (vec![me as u32; all[me]], vec![9; counts.iter().sum()]);
        comm.gatherv(&own, &mut whole, counts, 1)?;
        assert!(me != 1 || whole == [vec![0; 40], vec![2; 3]].concat());
        whole.iter_mut().for_each(|value| *value += 5);
        comm.scatterv(&whole, &mut own, counts, 1)?;
        assert_eq!(own, vec![me as u32 + 5; all[me]]);
        Ok(())
    });
    for driver in drivers() {
        let results = Job::of(2).run(driver, |comm| match comm.rank() {
            0 => comm.gatherv(&[1_u8], &mut [0; 3], &[1, 2], 0),
            _ => comm.gatherv(&[1_u8; 3], &mut [], &[], 0).and_then(|()| comm.barrier()),
        });
        assert!(
            results.iter().all(|one| one.as_ref().map_err(Error::kind) == Err(ErrorKind::Mismatch)),
            "{results:?}"
        );
    }
}

#[test]
fn a_scope_that_fails_takes_back_its_receives() {
    Job::of(2).everywhere(|comm| {
        let (mut unwanted, mut wanted, peer) = ([0_u8], [0_u8], 1 - comm.rank());
        let failed = comm.scope(|scope| {
            scope.irecv(&mut unwanted, peer, 0)?;
            Datatype::<u8>::vector(0, 2, 2, 1).map(drop)
        });
        assert!(message(&failed).contains("overlap at a stride of 1"));
        comm.barrier()?;
        comm.sendrecv(&[7_u8], peer, 0, &mut wanted, peer, 0)?;
        assert_eq!([unwanted, wanted], [[0], [7]]);
        Ok(())
    });
}

#[test]
fn a_datatype_that_cannot_be_is_refused() {
    let pair = Datatype::<u8>::indexed([4..6, 0..1]).unwrap();
    for (refusal, cause) in [
        (message(&Datatype::<u8>::indexed([0..3, 2..4])), "element 2 is picked twice"),
        (message(&Datatype::<u64>::vector(0, usize::MAX, 1, 2)), "larger than any buffer"),
        (message(&Datatype::<u8>::subarray(&[2, 2], &[0..2, 1..3])), "not within a shape"),
        (message(&pair.over([0; 5])), "needs 6 elements, but the buffer has 5"),
        (message(&Datatype::disjoint([&pair, &pair], &mut [0; 6])), "picked twice"),
    ] {
        assert!(refusal.contains(cause), "{refusal}");
    }
}
