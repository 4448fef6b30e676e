//! Non-blocking calls.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Barrier, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::Duration,
};

use rankwise::{
    Collective, Communicator, ErrorKind, Request, Result, op,
    op::Sum,
    sim::{Cluster, Fault},
};

use crate::{
    drivers::{Job, TCP, blame, drivers, message, real_drivers},
    reference::{Case, scramble},
};

/// Makes the call of `case` in its non-blocking form.
fn start_and_wait(
    case: Case,
    comm: &Communicator,
    input: Vec<u64>,
    output: Vec<u64>,
) -> Result<Vec<u64>> {
    use Collective::*;
    let ([counts, incoming], root) = (case.counts(comm.rank()), case.root);
    let request = match (case.collective, case.is_in_place) {
        (Allreduce, true) => return comm.iallreduce(output, Sum)?.wait(),
        (Reduce, true) => return comm.ireduce(output, Sum, root)?.wait(),
        (Broadcast, _) => return comm.ibroadcast(output, root)?.wait(),
        (Scan, _) => return comm.iscan(output, Sum)?.wait(),
        (Exscan, _) => return comm.iexscan(output, Sum)?.wait(),
        (Barrier, _) => return comm.ibarrier()?.wait().map(|()| output),
        (Allreduce, false) => comm.iallreduce_into(input, output, Sum),
        (Reduce, false) => comm.ireduce_into(input, output, Sum, root),
        (Allgather, _) => comm.iallgather(input, output),
        (Allgatherv, _) => comm.iallgatherv(input, output, &counts),
        (ReduceScatter, _) => comm.ireduce_scatter(input, output, Sum),
        (ReduceScatterv, _) => comm.ireduce_scatterv(input, output, &counts, Sum),
        (Alltoall, _) => comm.ialltoall(input, output),
        (Alltoallv, _) => comm.ialltoallv(input, &counts, output, &incoming),
        (Gather, _) => comm.igather(input, output, root),
        (Gatherv, _) => comm.igatherv(input, output, &counts, root),
        (Scatter, _) => comm.iscatter(input, output, root),
        (Scatterv, _) => comm.iscatterv(input, output, &counts, root),
        (other, _) => panic!("the test does not know {other}"),
    };
    request?.wait().map(|(_, output)| output)
}

#[test]
fn every_collective_has_a_non_blocking_form_that_pairs_with_the_blocking_one() {
    for ranks in [1, 2, 5] {
        Job::of(ranks).cramped().everywhere(|comm| {
            for (&collective, is_in_place) in
                Collective::ALL.iter().flat_map(|one| [(one, true), (one, false)])
            {
                let case = Case { collective, ranks, root: ranks - 1, count: 37, is_in_place };
                let found = match comm.rank() {
                    1 => case.call(comm, scramble, Sum),
                    rank => case.call_by(rank, scramble, |input, padded, output| {
                        let result = start_and_wait(
                            case,
                            comm,
                            input.to_vec(),
                            padded[output.clone()].to_vec(),
                        );
                        result.map(|result| padded[output].copy_from_slice(&result))
                    }),
                };
                assert_eq!(
                    found?,
                    case.expected(comm.rank(), scramble, u64::wrapping_add),
                    "{case:?}"
                );
            }
            Ok(())
        });
    }
}

#[test]
fn a_blocking_call_may_come_between_the_start_of_another_and_its_wait() {
    let results = Job::of(2).everywhere(|comm| {
        let (request, mut later) = (comm.iallreduce(vec![1], Sum)?, [10]);
        comm.allreduce(&mut later, Sum)?;
        Ok((request.wait()?, later))
    });
    assert_eq!(results, [(vec![2], [20]), (vec![2], [20])]);
}

#[test]
fn ranks_may_wait_in_opposite_orders() {
    for (ranks, calls, count) in [(2, 2, 1), (2, 2, 300_000), (3, 400, 50)] {
        Job::of(ranks).everywhere(|comm| {
            let start = |nth: i32| Ok((nth, comm.iallreduce(vec![10 * nth + 1; count], Sum)?));
            let mut requests = (0..calls).map(start).collect::<Result<Vec<_>>>()?;
            if comm.rank() == 1 {
                requests.reverse();
            }
            for (nth, request) in requests {
                assert!(request.wait()? == vec![ranks as i32 * (10 * nth + 1); count]);
            }
            Ok(())
        });
    }
}

#[test]
fn an_ordered_operator_joins_digits_in_rank_order() {
    let join =
        || op::ordered(|[a, a_scale]: [u64; 2], [b, b_scale]| [a * b_scale + b, a_scale * b_scale]);
    for (ranks, number) in [(3, 123), (5, 12345)] {
        for count in [1, 100_000] {
            Job::of(ranks).everywhere(|comm| {
                let digits = |count| vec![[comm.rank() as u64 + 1, 10]; count];
                let all = comm.iallreduce(digits(count), join())?;
                let own = comm.ireduce_scatter(digits(ranks * count), digits(count), join())?;
                let joined = [own.wait()?.1, all.wait()?].concat();
                assert!(joined.iter().all(|pair| pair[0] == number), "{ranks} ranks, {count}");
                Ok(())
            });
        }
    }
}

#[test]
fn wait_any_gives_the_request_that_ends_first() {
    let results = Job::of(2).everywhere(|comm| {
        let mut order = Vec::new();
        if comm.rank() == 0 {
            let mut requests =
                (0..3).map(|tag| comm.irecv([0_u8], 1, tag)).collect::<Result<Vec<_>>>()?;
            assert!(!requests[0].test());
            comm.barrier()?;
            while let Some((index, result)) = Request::wait_any(&mut requests) {
                order.push((index, result?.1.tag));
                comm.barrier()?;
            }
        } else {
            comm.barrier()?;
            [2, 0, 1]
                .into_iter()
                .try_for_each(|tag| comm.send(&[1_u8], 0, tag).and_then(|()| comm.barrier()))?;
        }
        Ok(order)
    });
    assert_eq!(results[0], [(2, 2), (0, 0), (0, 1)]);
}

#[test]
fn test_and_wait_all_and_await_all_finish_requests() {
    let results = Job::of(3).everywhere(|comm| {
        let start = |value| comm.iallreduce(vec![value; 100_000], Sum);
        let tested = start(1)?;
        while !tested.test() {}
        let all = Request::wait_all([tested, start(2)?, start(3)?])?;
        let awaited = pollster::block_on(async { start(start(4)?.await?[0])?.await })?;
        Ok([all[0][0], all[1][0], all[2][0], awaited[99_999]])
    });
    assert_eq!(results, [[3, 6, 9, 36]; 3]);
}

#[test]
fn a_request_advances_while_its_rank_makes_no_call() {
    for driver in real_drivers() {
        let (done, waiting) = mpsc::channel();
        let waiting = Mutex::new(waiting);
        let results = Job::of(2).run(driver, |comm| {
            let request = comm.iallreduce(vec![1.0_f32; 4 << 20], Sum)?;
            // Rank 1 cannot finish unless rank 0, which is blocked elsewhere, does its part.
            if comm.rank() == 0 {
                waiting.lock().unwrap().recv_timeout(Duration::from_secs(60)).unwrap();
            }
            let sums = request.wait()?;
            done.send(()).unwrap();
            Ok(sums.iter().all(|&sum| sum == 2.0))
        });
        assert_eq!(results, [Ok(true), Ok(true)]);
    }
}

#[test]
fn an_unposted_receive_lets_a_long_send_end_while_its_rank_makes_no_call() {
    for driver in real_drivers() {
        let (done, waiting) = mpsc::channel();
        let waiting = Mutex::new(waiting);
        let results = Job::of(2).run(driver, |comm| {
            if comm.rank() == 1 {
                comm.recv(&mut [0_u8], 0, 0)?;
                comm.send(&vec![1_u8; 1 << 20], 0, 0)?;
                done.send(()).unwrap();
                return Ok(1 << 20);
            }
            // Only a receive from a rank that it has exchanged a message with stays unposted.
            comm.send(&[0_u8; 0], 1, 1)?;
            let request = comm.irecv_vec::<u8>(1, 0)?;
            comm.send(&[0_u8], 1, 0)?;
            waiting.lock().unwrap().recv_timeout(Duration::from_secs(60)).unwrap();
            Ok(request.wait()?.0.len())
        });
        assert_eq!(results, [Ok(1 << 20), Ok(1 << 20)]);
    }
}

#[test]
fn a_request_that_is_dropped_or_forgotten_still_completes() {
    let results = Job::of(3).everywhere(|comm| {
        let start = || comm.iallreduce(vec![1; 1 << 20], Sum);
        let (first, second) = (start()?, start()?);
        let never_matched = comm.irecv([0], (comm.rank() + 1) % 3, 9)?;
        if comm.rank() == 0 {
            return Ok(0);
        }
        drop((first, never_matched));
        second.wait().map(|sums| sums[0])
    });
    assert_eq!(results, [0, 3, 3]);

    let report = Cluster::new(2).run(|comm| match comm.iallreduce(vec![1; 1 << 20], Sum)? {
        request if comm.rank() == 0 => {
            std::mem::forget(request);
            Ok(0)
        }
        request => request.wait().map(|sums| sums[0]),
    });
    assert_eq!(report.results, [Ok(0), Ok(2)]);
}

#[test]
fn a_dropped_request_frees_what_it_owned() {
    for driver in drivers() {
        let token = Arc::new(());
        let results = Job::of(2).run(driver, |comm| {
            let (held, twin) = (token.clone(), comm.dup()?);
            let add = op::commutative(move |a: i32, b| {
                let _ = (&held, &twin);
                a + b
            });
            comm.iallreduce(vec![1; 100_000], add).map(drop)?;
            comm.barrier()
        });
        assert_eq!(results, [Ok(()), Ok(())]);
        // On a real job the operator may hold the last communicator, and be freed in the background.
        while Arc::strong_count(&token) > 1 {
            std::thread::yield_now();
        }
    }
}

#[test]
fn a_receive_can_be_taken_back_until_a_message_matches_it() {
    Job::of(1).everywhere(|comm| {
        assert!(comm.irecv([0], 0, 0)?.cancel()?.is_none());
        let matched = comm.irecv([0], 0, 0)?;
        comm.send(&[7], 0, 0)?;
        assert_eq!(matched.cancel()?.map(|(data, _)| data), Some([7]));
        Ok(())
    });
}

#[test]
fn requests_that_only_wait_their_turn_do_not_time_out() {
    let slow = Cluster::new(2).bandwidth(80e6).timeout(Duration::from_secs(1));
    let report = slow.run(|comm| {
        let bucket = || vec![1_u8; 1 << 20];
        Request::wait_all(
            (0..40).map(|_| comm.iallreduce(bucket(), Sum)).collect::<Result<Vec<_>>>()?,
        )?;
        (0..40).try_for_each(|_| match comm.rank() {
            0 => comm.isend(bucket(), 1, 0).map(drop),
            _ => comm.recv(&mut bucket(), 0, 0).map(drop),
        })
    });
    assert_eq!(report.results, [Ok(()), Ok(())]);
    assert!(report.time > Duration::from_secs(8));
}

#[test]
fn sends_that_nobody_will_receive_do_not_hold_up_the_exit() {
    for ranks in [1, 3] {
        let report = Cluster::new(ranks)
            .run(|comm| comm.isend(vec![0_u8; 100_000], (comm.rank() + 1) % ranks, 0).map(drop));
        assert!(report.time < Duration::from_secs(1));
    }
}

#[test]
fn wrong_arguments_are_refused_at_the_start_and_fail_the_peers() {
    for driver in drivers() {
        let results = Job::of(2).run(driver, |comm| {
            comm.ibroadcast(vec![0], 2 * comm.rank())?.wait().and_then(|_| comm.barrier())
        });
        assert_eq!(blame(&results[0]), Some((ErrorKind::Mismatch, &[1][..])));
        assert!(message(&results[1]).contains("root 2 is not one of the 2 ranks"), "{results:?}");
    }
}

#[test]
fn the_panic_of_an_operator_goes_on_in_the_wait() {
    let both_have_ended = Barrier::new(2);
    let has_panicked = AtomicBool::new(false);
    let results = Job::of(2).run(TCP, |comm| {
        let rank = comm.rank();
        let add =
            op::commutative(move |a: i32, b| if rank == 1 { panic!("on purpose") } else { a + b });
        let request = comm.iallreduce(vec![1; 1 << 20], add)?;
        let waited = catch_unwind(AssertUnwindSafe(|| request.wait().map(drop)));
        has_panicked.fetch_or(waited.is_err(), Ordering::Relaxed);
        both_have_ended.wait();
        waited.unwrap_or(Ok(()))
    });
    assert!(has_panicked.into_inner());
    assert_eq!(blame(&results[0]), Some((ErrorKind::PeerLost, &[1][..])));
}

#[test]
fn every_request_in_flight_names_a_rank_that_crashes() {
    let crash = Fault::Crash { rank: 2, at: Duration::from_micros(3) };
    let report = Cluster::new(4).fault(crash).run(|comm| {
        let requests =
            (0..5).map(|_| comm.iallreduce(vec![1; 100_000], Sum)).collect::<Result<Vec<_>>>()?;
        Ok(requests.into_iter().map(Request::wait).collect::<Vec<_>>())
    });
    for rank in [0, 1, 3] {
        for result in report.results[rank].as_ref().unwrap() {
            assert_eq!(blame(result), Some((ErrorKind::PeerLost, &[2][..])));
        }
    }
}

#[test]
fn a_dropped_requests_buffer_may_panic_with_a_payload_that_panics_too() {
    struct Payload;
    impl Drop for Payload {
        fn drop(&mut self) {
            panic!("on purpose, again");
        }
    }
    struct Owned;
    impl Drop for Owned {
        fn drop(&mut self) {
            std::panic::panic_any(Payload);
        }
    }
    let results = Job::of(2).everywhere(|comm| {
        let (owned, mut borrowed) = (Owned, vec![1; 1 << 20]);
        let add = op::commutative(move |a: i32, b| {
            let _ = &owned;
            a + b
        });
        drop(comm.iallreduce(vec![1; 1 << 18], add)?);
        // The request ends, and is freed, while this call has its buffer.
        comm.allreduce(&mut borrowed, Sum).map(|()| borrowed[12_345])
    });
    assert_eq!(results, [2, 2]);
}

#[test]
fn wait_any_drains_a_long_list_with_each_result_once() {
    Job::of(1).everywhere(|comm| {
        let mut requests =
            (0..1000).map(|tag| comm.irecv([0], 0, tag)).collect::<Result<Vec<_>>>()?;
        let mut tags = Vec::from_iter(0..1000);
        tags.iter().try_for_each(|&tag| comm.send(&[tag], 0, tag))?;
        while let Some((index, result)) = Request::wait_any(&mut requests) {
            assert_eq!(result?.0, [tags.remove(index)]);
        }
        assert!(tags.is_empty());
        Ok(())
    });
}

#[test]
fn wait_any_heeds_the_shortest_timeout_wherever_it_is_in_the_list() {
    let report = rankwise::sim::Cluster::new(2).run(|comm| {
        if comm.rank() == 1 {
            rankwise::sim::compute(Duration::from_secs(5));
            return Ok(None);
        }
        let hasty = comm.with_timeout(Duration::from_secs(1));
        let mut requests = vec![comm.irecv([0_u8], 1, 0)?, hasty.irecv([0_u8], 1, 1)?];
        Ok(Request::wait_any(&mut requests).and_then(|(_, result)| Some(result.err()?.kind())))
    });
    assert_eq!(report.results[0], Ok(Some(rankwise::ErrorKind::Timeout)));
}
