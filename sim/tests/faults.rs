//! Each kind of fault, and the ends of jobs that would never end.

use std::time::Duration;

use rankwise_core::{ANY_PEER, Communicator, ErrorKind, Result, op::Sum};
use rankwise_sim::{Cluster, Report, compute};

const TIMEOUT: Duration = Duration::from_secs(5);

fn sum(comm: &Communicator) -> Result<bool> {
    let mut data = vec![comm.rank() as u32 + 1; 3000];
    comm.allreduce(&mut data, Sum).map(|()| data == [21; 3000])
}

fn with(fault: &str) -> Cluster {
    Cluster::new(6).timeout(TIMEOUT).fault(fault.parse().unwrap())
}

fn blame<T>(report: &Report<T>, rank: usize) -> Option<(ErrorKind, Vec<usize>)> {
    report.results[rank].as_ref().err().map(|error| (error.kind(), error.ranks().to_vec()))
}

#[test]
fn a_harmless_fault_costs_about_the_time_that_it_says_and_nothing_else() {
    let usual = Cluster::new(6).run(sum).time;
    let (micros, second) = (Duration::from_micros, Duration::from_secs(1));
    for (fault, delay) in [
        ("loss:30%:1ms", micros(1000)..micros(30_000)),
        ("slow-link:2:10", micros(20)..micros(200)),
        ("straggler:2:500us", micros(490)..micros(510)),
        ("freeze:2@1us..1s", second - usual..second + usual),
        ("partition:1..3@1us..1s", second - usual..second + usual),
        ("one-way:4@0s..1s", second - usual..second + usual),
        ("clog@0s..10us", Duration::from_nanos(1)..micros(10)),
        ("cramped", micros(1)..micros(100)),
    ] {
        let report = with(fault).run(sum);
        assert_eq!(report.results, vec![Ok(true); 6], "{fault}");
        assert!(delay.contains(&(report.time - usual)), "{fault}: {:?}", report.time - usual);
    }
}

#[test]
fn a_rank_that_stays_frozen_is_named_by_all_at_the_timeout() {
    for fault in ["freeze:2@0s", "freeze:2@1us"] {
        let report = with(fault).run(|comm| sum(comm).and_then(|_| comm.barrier()));
        assert!(
            (0..6).all(|rank| blame(&report, rank) == Some((ErrorKind::Timeout, vec![2]))),
            "{report:?}"
        );
        assert!((TIMEOUT..TIMEOUT * 2).contains(&report.time) && report.deadlock.is_none());
    }
}

#[test]
fn a_one_way_partition_lets_through_what_goes_the_other_way() {
    let send_to_one = |comm: &Communicator| match comm.rank() {
        0 => comm.send(&[1_u8], 1, 0),
        1 => comm.recv(&mut [0_u8], 0, 0).map(drop),
        _ => Ok(()),
    };
    assert_eq!(blame(&with("one-way:1@0s").run(send_to_one), 1), None);
    for fault in ["one-way:0@0s", "partition:1@0s"] {
        assert_eq!(blame(&with(fault).run(send_to_one), 1), Some((ErrorKind::Timeout, vec![0])));
    }
}

#[test]
fn damage_gives_wrong_sums_only_without_checksums() {
    let outcomes = |fault, checksum| {
        let reports = (0..60).map(|seed| with(fault).seed(seed).checksum(checksum).run(sum));
        let results: Vec<_> = reports.flat_map(|report| report.results).collect();
        let is_caught = |result: &Result<_>| {
            result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Protocol)
        };
        (results.contains(&Ok(false)), results.iter().any(is_caught))
    };
    assert!(outcomes("corrupt:5%", false).0);
    assert_eq!(outcomes("corrupt:5%", true), (false, true));
    assert_eq!(outcomes("duplicate:5%", false), (false, true));
}

#[test]
fn a_fault_that_makes_no_sense_is_refused() {
    for fault in ["freeze:6@0s", "partition:3..1@0s", "clog@2s..1s", "loss:100%", "slow-link:0:0"] {
        assert_eq!(
            blame(&with(fault).run(sum), 0),
            Some((ErrorKind::InvalidArgument, vec![])),
            "{fault}"
        );
    }
}

#[test]
fn a_deadlock_is_reported_long_before_the_timeout_with_each_ranks_call() {
    let report = Cluster::new(5).run(|comm| match comm.rank() {
        0 => comm.recv(&mut [0_u8], 2, 0).map(drop),
        1 => comm.send(&vec![0_u8; 1 << 20], 3, 7),
        2 => comm.recv(&mut [0_u8], 1, 8).map(drop),
        3 => comm.recv(&mut [0_u8], 2, 9).map(drop),
        // One that is still busy does not hide it.
        _ => {
            compute(Duration::from_secs(60));
            Ok(())
        }
    });
    let deadlock = report.deadlock.as_ref().unwrap();
    let cycle: Vec<_> = deadlock.cycle.iter().map(|waiter| waiter.rank).collect();
    assert_eq!((cycle, report.time), (vec![1, 3, 2], Duration::from_secs(60)));
    assert!(
        deadlock.cycle[0].call.contains("send") && deadlock.cycle[1].call.contains("tag 9"),
        "{deadlock}"
    );
    assert_eq!(blame(&report, 0), Some((ErrorKind::Timeout, vec![1, 2, 3])));
    assert_eq!(report.results[0].as_ref().unwrap_err().to_string(), deadlock.to_string());
}

#[test]
fn calls_on_two_groups_in_opposite_orders_are_a_deadlock() {
    let report = Cluster::new(2).run(|comm| {
        let twin = comm.dup()?;
        [comm, &twin][comm.rank()].barrier()
    });
    assert!(report.time < Duration::from_secs(3));
    assert!(report.deadlock.unwrap().cycle.iter().all(|waiter| waiter.call.contains("barrier")));
}

#[test]
fn waiting_for_a_rank_that_computes_is_no_deadlock() {
    let report = Cluster::new(3).run(|comm| match comm.rank() {
        0 => comm.recv(&mut [0_u8], ANY_PEER, 0).and_then(|_| comm.send(&[0_u8], 1, 0)),
        1 => comm.recv(&mut [0_u8], 0, 0).map(drop),
        _ => {
            compute(Duration::from_secs(100));
            comm.send(&[0_u8], 0, 0)
        }
    });
    assert_eq!((report.results, report.deadlock), (vec![Ok(()); 3], None));
}

#[test]
fn ranks_that_poll_for_ever_are_stopped() {
    let report = Cluster::new(2).timeout(TIMEOUT).run(|comm| {
        while comm.iprobe(1 - comm.rank(), 0)?.is_none() {}
        Ok(())
    });
    assert!(report.results[1].as_ref().unwrap_err().to_string().contains("hangs"), "{report:?}");
}
