//! What only the simulator does: virtual time, seeds and injected faults.

use std::{panic::catch_unwind, thread, time::Duration};

use rankwise::{
    Algorithm, Collective, Communicator, ErrorKind, Result,
    op::Sum,
    sim::{Cluster, Fault, Payload},
};

use crate::drivers::{blame, message};

fn sum_of_ranks(comm: &Communicator) -> Result<usize> {
    let mut data = vec![comm.rank(); 20_000];
    comm.allreduce(&mut data, Sum)?;
    comm.barrier()?;
    Ok(data[0])
}

fn ring(ranks: usize) -> Cluster {
    Cluster::new(ranks).algorithm(Algorithm::named(Collective::Allreduce, "ring").unwrap())
}

#[test]
fn a_message_takes_latency_plus_bytes_over_bandwidth() {
    let swap = Algorithm::named(Collective::Allreduce, "recursive-doubling").unwrap();
    let cluster = Cluster::new(2).algorithm(swap).latency(Duration::from_micros(5)).bandwidth(8e9);
    let report = cluster.run(|comm| comm.allreduce(&mut [0_u8; 3000], Sum));
    assert_eq!((report.time, report.messages, report.bytes), (Duration::from_micros(8), 2, 6000));
}

#[test]
fn timing_only_takes_the_same_time_and_leaves_buffers_alone() {
    let (real, timed) =
        (ring(9).run(sum_of_ranks), ring(9).payload(Payload::None).run(sum_of_ranks));
    assert_eq!((real.time, real.digest), (timed.time, timed.digest));
    assert_eq!(real.results, vec![Ok(36); 9]);
    assert_eq!(timed.results, (0..9).map(Ok).collect::<Vec<_>>());
}

#[test]
fn timing_only_still_tells_ranks_a_vectors_length() {
    let report = Cluster::new(3).payload(Payload::None).run(|comm| {
        let mut data = vec![1_u8; 100 * comm.rank()];
        comm.broadcast_vec(&mut data, 1).map(|()| data.len())
    });
    assert_eq!(report.results, vec![Ok(100); 3]);
}

#[test]
fn a_crash_at_any_moment_gives_the_right_answer_or_names_the_rank() {
    for algorithm in Algorithm::of(Collective::Allreduce) {
        for micros in 0..120 {
            let crash = Fault::Crash { rank: 4, at: Duration::from_micros(micros) };
            let cluster = Cluster::new(7).algorithm(algorithm).seed(micros).fault(Fault::Reorder);
            let results = cluster.fault(crash).run(sum_of_ranks).results;
            let is_named = |result| blame(result) == Some((ErrorKind::PeerLost, &[4][..]));
            assert!(
                results.iter().all(|result| *result == Ok(21) || is_named(result)),
                "{results:?}"
            );
            assert!(micros > 10 || results.iter().all(is_named), "{algorithm:?}: {results:?}");
        }
    }
}

#[test]
fn a_link_slower_than_the_timeout_is_a_timeout() {
    let cluster = ring(3).latency(Duration::from_secs(60)).timeout(Duration::from_secs(2));
    let report = cluster.run(sum_of_ranks);
    assert!(report.results.iter().all(|result| blame(result).unwrap().0 == ErrorKind::Timeout));
    assert!((2.0..2.6).contains(&report.time.as_secs_f64()), "{:?}", report.time);
}

#[test]
fn a_panic_in_one_rank_reaches_the_caller_of_run() {
    let panic = catch_unwind(|| {
        Cluster::new(3).run(|comm| {
            assert!(comm.rank() != 1, "rank 1 objects");
            comm.barrier()
        })
    });
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"rank 1 objects"));
}

#[test]
fn a_call_from_another_thread_is_an_error() {
    let report = Cluster::new(2)
        .run(|comm| thread::scope(|scope| scope.spawn(|| comm.barrier()).join().unwrap()));
    assert!(report.results.iter().all(|result| message(result).contains("its own thread")));
}

#[test]
fn a_cluster_that_is_set_up_wrongly_gives_errors() {
    let crash = Fault::Crash { rank: 2, at: Duration::ZERO };
    for cluster in
        [Cluster::new(0), Cluster::new(2).bandwidth(f64::NAN), Cluster::new(2).fault(crash)]
    {
        let results = cluster.run(|comm| comm.barrier()).results;
        assert_eq!(blame(&results[0]), Some((ErrorKind::InvalidArgument, &[][..])));
    }
}

#[test]
fn a_timeout_in_a_wait_for_any_peer_names_the_silent_rank() {
    let cluster = Cluster::new(5).fault("freeze:4@0us".parse().unwrap());
    let report = cluster.run(|comm| match comm.rank() {
        0 => comm.recv(&mut [0_u8], rankwise::ANY_PEER, 0).map(drop),
        _ => comm.recv(&mut [0_u8], 0, 0).map(drop),
    });
    for result in &report.results[..4] {
        assert_eq!(blame(result), Some((ErrorKind::Timeout, &[4][..])), "{result:?}");
    }
}
