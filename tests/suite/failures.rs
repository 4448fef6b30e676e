//! Trouble ends in an error that names its cause, never in a hang or a wrong sum.

use std::{sync::Barrier, time::Duration};

use rankwise::{
    Algorithm, Collective, Communicator, ErrorKind, Result,
    op::{Max, Sum},
};

use crate::drivers::{Job, TCP, blame, drivers, message};

#[test]
fn every_survivor_names_a_rank_that_leaves_early() {
    for driver in drivers() {
        for algorithm in Algorithm::of(Collective::Allreduce) {
            for (calls_before_leaving, count) in [(0, 1), (3, 1), (2, 1 << 20)] {
                let results = Job::of(5).using(algorithm).run(driver, |comm| {
                    let calls = if comm.rank() == 2 { calls_before_leaving } else { 10 };
                    (0..calls).try_for_each(|_| comm.allreduce(&mut vec![1.0_f32; count], Sum))
                });
                for rank in [0, 1, 3, 4] {
                    let case = format!("{driver:?}, {algorithm:?}, {count}: {:?}", results[rank]);
                    assert_eq!(
                        blame(&results[rank]),
                        Some((ErrorKind::PeerLost, &[2][..])),
                        "{case}"
                    );
                }
            }
        }
    }
}

#[test]
fn every_waiting_rank_names_the_one_that_never_calls() {
    let ring = Algorithm::named(Collective::Allreduce, "ring").unwrap();
    let all_have_failed = Barrier::new(4);
    let job = Job::of(4).using(ring).timeout(Duration::from_secs(2));
    let results = job.run(TCP, |comm| {
        let result = if comm.rank() == 1 { Ok(()) } else { comm.allreduce(&mut [1; 4], Sum) };
        all_have_failed.wait();
        result
    });
    for rank in [0, 2, 3] {
        assert_eq!(blame(&results[rank]), Some((ErrorKind::Timeout, &[1][..])), "{results:?}");
    }
}

#[test]
fn a_rank_that_is_only_slow_is_no_error() {
    let results = Job::of(3).run(TCP, |comm| {
        // Long enough for the others to probe it.
        std::thread::sleep(Duration::from_millis(if comm.rank() == 1 { 800 } else { 0 }));
        let mut data = [1];
        comm.allreduce(&mut data, Sum).map(|()| data[0])
    });
    assert_eq!(results, [Ok(3), Ok(3), Ok(3)]);
}

#[test]
fn a_mismatched_call_is_an_error_that_shows_both_calls() {
    type Call = fn(&Communicator) -> Result<()>;
    let odd_calls: [(&str, Call); 5] = [
        ("4 x i32", |comm| comm.allreduce(&mut [1_i32; 4], Sum)),
        ("5 x f32", |comm| comm.allreduce(&mut [1.0_f32; 5], Sum)),
        ("Max", |comm| comm.allreduce(&mut [1.0_f32; 4], Max)),
        ("rabenseifner", |comm| comm.allreduce(&mut vec![1.0_f32; 1 << 20], Sum)),
        ("barrier", |comm| comm.barrier()),
    ];
    for driver in drivers() {
        for (shown, odd_call) in odd_calls {
            let results = Job::of(4).run(driver, |comm| match comm.rank() {
                3 => odd_call(comm),
                _ => comm.allreduce(&mut [1.0_f32; 4], Sum),
            });
            for result in &results {
                let (kind, ranks) = blame(result).expect("no rank may succeed");
                assert!(
                    kind == ErrorKind::Mismatch && ranks.contains(&3),
                    "{driver:?}: {result:?}"
                );
                let text = message(result);
                assert!(text.contains(shown) && text.contains("allreduce(4 x f32, Sum"), "{text}");
            }
        }
    }
}

#[test]
fn ranks_that_all_wait_for_each_other_find_their_mismatch() {
    type Call = fn(&Communicator) -> Result<()>;
    let calls: [(&str, Call); 3] = [
        ("root 1", |comm| comm.broadcast(&mut [0_u8], 1 - comm.rank())),
        ("other counts", |comm| {
            comm.allgatherv(&[0_u8], &mut [0; 3], &[1 + comm.rank(), 2 - comm.rank()])
        }),
        // Too long to be sent unasked, but expected to be short enough.
        ("100000 x u8", |comm| {
            let mut counts = [[0; 2]; 2];
            counts[comm.rank()][1 - comm.rank()] = [100_000, 10][comm.rank()];
            let [sent, received] = counts.map(|counts| counts[0] + counts[1]);
            comm.alltoallv(&vec![0_u8; sent], &counts[0], &mut vec![0; received], &counts[1])
        }),
    ];
    for driver in drivers() {
        for (shown, call) in calls {
            for result in Job::of(2).run(driver, |comm| call(comm).and_then(|()| comm.barrier())) {
                assert_eq!(blame(&result), Some((ErrorKind::Mismatch, &[0, 1][..])), "{result:?}");
                assert!(message(&result).contains(shown), "{result:?}");
            }
        }
    }
}

#[test]
fn after_an_error_every_call_fails_the_same_way() {
    for driver in drivers() {
        let results = Job::of(2).run(driver, |comm| {
            let first = comm.allreduce(&mut vec![0; 1 + comm.rank()], Sum);
            Ok((first.is_err(), first == comm.barrier()))
        });
        assert_eq!(results, [Ok((true, true)), Ok((true, true))], "{driver:?}");
    }
}

#[test]
fn agree_against_shrink_is_a_mismatch_that_names_the_odd_rank() {
    for driver in drivers() {
        let results = Job::of(3).run(driver, |comm| match comm.rank() {
            1 => comm.agree(true).map(drop),
            _ => comm.shrink().map(drop),
        });
        for result in &results {
            assert_eq!(blame(result), Some((ErrorKind::Mismatch, &[1][..])), "{driver:?}");
            assert!(message(result).contains("agree() and others shrink()"), "{result:?}");
        }
    }
}
