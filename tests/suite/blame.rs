//! Timeouts, and how errors name the group, the call and the rank at fault.

use std::{fmt::Debug, time::Duration};

use rankwise::{
    Communicator,
    ErrorKind::{Mismatch, Timeout},
    Result,
    op::Sum,
    sim,
    sim::{Cluster, Fault, Hunt},
};

use crate::drivers::{Job, blame, drivers, message};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_longer_timeout_outlasts_the_jobs_in_calls_messages_and_new_groups() {
    let report = Cluster::new(3).timeout(2 * SECOND).run(|comm| {
        let be_late = || (comm.rank() == 1).then(|| sim::compute(8 * SECOND));
        let patient = comm.with_timeout(20 * SECOND);
        be_late();
        patient.barrier()?;
        be_late();
        patient.sendrecv(&[0_u8], (comm.rank() + 1) % 3, 0, &mut [0_u8], None, 0)?;
        be_late();
        let twin = patient.subgroup(&[2, 1, 0])?;
        be_late();
        twin.ibarrier()?.wait()?;
        be_late();
        Ok(twin.agree(true)?.lost)
    });
    assert_eq!(report.results, vec![Ok(vec![]); 3]);
}

#[test]
fn a_longer_timeout_still_ends_a_wait_for_a_frozen_rank() {
    let frozen = Fault::Freeze { rank: 1, at: Duration::ZERO, until: None };
    let cluster = Cluster::new(2).timeout(SECOND).fault(frozen);
    let report = cluster.run(|comm| comm.with_timeout(100 * SECOND).barrier());
    assert_eq!(blame(&report.results[0]), Some((Timeout, &[1][..])));
    assert!(message(&report.results[0]).contains("for 100s"), "{:?}", report.results);
}

#[test]
fn a_shorter_timeout_names_the_late_rank_and_is_not_left_on_the_next_call() {
    for driver in drivers() {
        let results = Job::of(2).timeout(600 * SECOND).run(driver, |comm| {
            let twin = comm.dup()?;
            // A repeated call begins on the fast path.
            (0..3).try_for_each(|_| twin.allreduce(&mut [1], Sum))?;
            let hasty = twin.with_timeout(SECOND / 5);
            let outcome = if comm.rank() == 0 { hasty.allreduce(&mut [1], Sum) } else { Ok(()) };
            // Rank 1 leaves the group only when rank 0 has given up.
            while comm.rank() == 1 && comm.iprobe(0, 0)?.is_none() {}
            comm.sendrecv(&[0_u8], 1 - comm.rank(), 0, &mut [0_u8], None, 0)?;
            outcome
        });
        assert_eq!(blame(&results[0]), Some((Timeout, &[1][..])), "{driver:?}");
        assert!(message(&results[0]).contains("for 200ms"), "{results:?}");
    }
    let report = Cluster::new(2).run(|comm| {
        comm.with_timeout(SECOND).barrier()?;
        sim::compute(comm.rank() as u32 * 10 * SECOND);
        comm.barrier()
    });
    assert_eq!(report.results, [Ok(()), Ok(())]);
}

#[test]
fn an_error_names_its_group_and_has_the_jobs_numbers_in_its_text() {
    for driver in drivers() {
        let results = Job::of(5).run(driver, |comm| {
            let part = comm.split(u32::from(comm.rank() >= 2), 0)?;
            part.set_name("upper");
            let outcome = part.allreduce(&mut vec![1; 1 + usize::from(comm.rank() == 4)], Sum);
            comm.barrier().and(outcome)
        });
        for result in &results[2..] {
            assert_eq!(blame(result), Some((Mismatch, &[2][..])), "{driver:?}");
            assert_eq!(result.as_ref().unwrap_err().job_ranks(), [4]);
            let text = message(result);
            assert!(
                text.starts_with("in group \"upper\"") && text.contains("rank 4 called"),
                "{text}"
            );
        }
    }
}

/// Rows and columns of a square, and an allreduce in each.
fn on_a_mesh(comm: &Communicator, side: usize, before: impl Fn()) -> Result<()> {
    let row = comm.split((comm.rank() / side) as u32, 0)?;
    let column = comm.split((comm.rank() % side) as u32, 0)?;
    before();
    row.allreduce(&mut [1], Sum)?;
    column.allreduce(&mut [1], Sum)
}

#[track_caller]
fn assert_names<T: Debug>(results: &[Result<T>], rank: usize) {
    for result in results {
        assert_eq!(result.as_ref().unwrap_err().job_ranks(), [rank], "{results:#?}");
    }
}

#[test]
fn all_errors_on_a_mesh_name_the_one_rank_that_hangs() {
    for (side, lead) in [(2, 0), (2, 5), (4, 0), (4, 5)] {
        let last = side * side - 1;
        let report = Cluster::new(last + 1).timeout(10 * SECOND).run(|comm| {
            // With a lead, the last row has given up and left before the others time out.
            on_a_mesh(comm, side, || match comm.rank() {
                rank if rank == last => sim::compute(100 * SECOND),
                rank if rank < last - side + 1 => sim::compute(lead * SECOND),
                _ => {}
            })
        });
        assert_names(&report.results, last);
    }
}

#[test]
fn a_timeout_follows_a_chain_of_groups_and_leaves_their_waits_alone() {
    let report = Cluster::new(5).timeout(100 * SECOND).run(|comm| {
        let rank = comm.rank();
        let behind = (rank > 0).then(|| comm.subgroup(&[rank - 1, rank])).transpose()?;
        let ahead = (rank < 4).then(|| comm.subgroup(&[rank, rank + 1])).transpose()?;
        match (ahead, rank) {
            (Some(ahead), 0) => ahead.with_timeout(2 * SECOND).barrier()?,
            (Some(ahead), 2) => _ = ahead.recv(&mut [0_u8], None, 0)?,
            (Some(ahead), _) => ahead.barrier()?,
            (None, _) => sim::compute(50 * SECOND),
        }
        match (behind, rank) {
            (Some(behind), 3) => behind.send(&[0_u8], 0, 0),
            (Some(behind), 2 | 4) => behind.barrier(),
            _ => Ok(()),
        }
    });
    assert_names(&report.results[..1], 4);
    assert_eq!(blame(&report.results[0]), Some((Timeout, &[][..])));
    assert!(report.results[1..].iter().all(Result::is_ok), "{:?}", report.results);
}

#[test]
fn a_hunt_of_a_correct_program_on_a_mesh_is_clean() {
    for side in [2, 3] {
        let hunt = Hunt::new(Cluster::new(side * side)).seeds(0..2000);
        let hunted = hunt.run(|comm| on_a_mesh(comm, side, || {})).unwrap();
        assert!(hunted.with_errors > 200, "{hunted:?}");
    }
}

#[test]
fn a_wait_for_any_peer_names_the_one_that_has_left_without_sending() {
    for driver in drivers() {
        let mut results = Job::of(4).timeout(2 * SECOND).run(driver, |comm| match comm.rank() {
            0 => (0..3).try_for_each(|_| comm.recv(&mut [0_u8], None, 0).map(drop)),
            1 => Ok(()),
            _ => comm.send(&[0_u8], 0, 0).and_then(|()| comm.recv(&mut [0_u8], 0, 0)).map(drop),
        });
        assert_eq!(results.remove(1), Ok(()));
        assert_names(&results, 1);
    }
}

#[test]
fn a_receive_that_times_out_shows_the_message_that_waits_with_another_tag() {
    for (driver, len) in drivers().flat_map(|driver| [(driver, 4), (driver, 100_000)]) {
        let results = Job::of(2).timeout(SECOND / 2).run(driver, |comm| {
            let mut data = vec![0_f32; len];
            match comm.rank() {
                0 => comm.recv(&mut data, 1, 2).map(drop),
                _ => comm.send(&data, 0, 3).and_then(|()| comm.barrier()),
            }
        });
        let text = message(&results[0]);
        assert!(text.contains(&format!("{len} x f32 that rank 1 sent with tag 3")), "{text}");
        assert!(!text.contains("raise the timeout"), "{text}");
    }
}

#[test]
fn the_documented_recovery_loop_ends_with_a_mismatch() {
    let report = Cluster::new(4).run(|world| {
        let mut survivors = None;
        loop {
            let comm = survivors.as_ref().unwrap_or(world);
            let mut counts = vec![1; 1 + usize::from(world.rank() == 2)];
            let consensus = comm.agree(comm.allreduce(&mut counts, Sum).is_ok())?;
            if consensus.flag {
                return Ok(());
            }
            if consensus.lost.is_empty() {
                comm.barrier()?;
            }
            survivors = Some(comm.shrink()?);
        }
    });
    assert!(report.results.iter().all(|result| blame(result) == Some((Mismatch, &[2][..]))));
}

#[test]
fn an_error_in_a_call_of_several_steps_names_that_call() {
    type Call = fn(&Communicator) -> Result<()>;
    let calls: [(&str, Call); 4] = [
        ("split()", |comm| comm.split(0, 0).map(drop)),
        ("dup()", |comm| comm.dup().map(drop)),
        ("subgroup()", |comm| comm.subgroup(&[0, 1, 2, 3]).map(drop)),
        ("broadcast", |comm| comm.broadcast_vec(&mut vec![0_u8], 1)),
    ];
    for (name, call) in calls {
        let whole = Cluster::new(4).run(call).time;
        let crashes = (0..20).map(|nth| Fault::Crash { rank: 1, at: whole * nth / 20 });
        let reports = crashes.map(|crash| Cluster::new(4).fault(crash).run(call));
        let texts: Vec<String> =
            reports.flat_map(|report| report.results).map(|result| message(&result)).collect();
        let in_a_call: Vec<_> = texts.iter().filter(|text| text.contains('(')).collect();
        assert!(!in_a_call.is_empty(), "{name}: {texts:?}");
        assert!(in_a_call.iter().all(|text| text.contains(name)), "{name}: {in_a_call:#?}");
    }
}

#[test]
fn a_mismatch_in_an_alltoallv_shows_its_real_length() {
    for ranks in [2, 4] {
        let counts = vec![64 / ranks; ranks];
        let report = Cluster::new(ranks).run(|comm| match comm.rank() {
            1 => comm.alltoallv(&[0_i64; 64], &counts, &mut [0; 64], &counts),
            _ => comm.alltoallv(&[0_u64; 64], &counts, &mut [0; 64], &counts),
        });
        let (text, count) = (message(&report.results[0]), if ranks == 2 { 32 } else { 64 });
        for element in ["u64", "i64"] {
            assert!(text.contains(&format!("alltoallv({count} x {element}")), "{text}");
        }
    }
}
