//! A request that is still running holds up a program that succeeds, and no other.

use std::{process, sync::Mutex, time::Duration};

use rankwise_core::{Communicator, Error, Result, op::Sum};
use rankwise_net::Builder;

use crate::{
    channels,
    port::on_threads,
    process::{Job, Rank, is_rank, pause, report, reports, setting},
};

const WAY: &str = "TEST_WAY";
const LONG: usize = 1 << 18;
/// Tells seconds from the timeout of 10 minutes.
const SOON: Duration = Duration::from_secs(40);
/// Longer than a drop waits.
const LATE: Duration = Duration::from_secs(4);
/// What the test harness exits with after an `Err` or a panic.
const FAILED: i32 = 101;

/// As a C++ program might keep it.
static GLOBAL: Mutex<Option<Communicator>> = Mutex::new(None);

extern "C" fn drop_global() {
    drop(GLOBAL.lock().unwrap().take());
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn leave_before_the_peer_comes() -> Result<()> {
    if !is_rank() {
        return Ok(());
    }
    // SAFETY: it only stores the pointer.
    unsafe { libc::atexit(drop_global) };
    let (comm, way) = (Builder::from_env()?.init()?, setting::<String>(WAY).unwrap());
    comm.barrier()?;
    report("joined");
    pause();
    if comm.rank() == 1 {
        match come_late(&comm) {
            Ok(()) => report("right"),
            Err(error) => report(format_args!("{:?} {:?}", error.kind(), error.ranks())),
        }
        return Ok(());
    }
    if way == "unacknowledged" {
        (0..6).try_for_each(|_| comm.send(&vec![0_u8; 32 << 10], 1, 1))?;
        process::exit(1);
    }
    drop(comm.iallreduce(vec![1_u8; LONG], Sum)?);
    let pending = comm.isend(vec![7_u8; LONG], 1, 0)?;
    match &*way {
        "ok" => Ok(()),
        "err" => Err(Error::invalid("the program has given up")),
        "panic" => panic!("the program has given up"),
        "exit" => process::exit(1),
        _ => {
            *GLOBAL.lock().unwrap() = Some(comm);
            drop(pending);
            process::exit(i32::from(way == "failing destructor"))
        }
    }
}

fn come_late(comm: &Communicator) -> Result<()> {
    let mut data = vec![1_u8; LONG];
    comm.allreduce(&mut data, Sum)?;
    assert!(data == [2; LONG]);
    comm.recv(&mut data, 0, 0).map(|_| assert!(data == [7; LONG]))
}

fn start(transport: &str, way: &str) -> Vec<Rank> {
    let job = Job::of(2, "requests::leave_before_the_peer_comes").set(WAY, way);
    let mut job = job.over(transport).set("RANKWISE_TIMEOUT", "10m");
    let mut ranks = job.start();
    assert_eq!(reports(&mut ranks), ["joined"; 2]);
    ranks
}

#[test]
fn a_rank_that_fails_does_not_wait_for_a_busy_peer() {
    let ways = [("err", FAILED), ("panic", FAILED), ("exit", 1), ("failing destructor", 1)];
    let channels = Vec::from_iter(channels::all());
    on_threads(channels.len() * ways.len(), |case| {
        let (transport, (way, status)) =
            (channels[case % channels.len()], ways[case / channels.len()]);
        let mut ranks = start(transport, way);
        ranks[0].go_on();
        assert_eq!(ranks[0].status_within(SOON), Some(status), "{way} over {transport}");
        ranks[1].go_on();
        assert_eq!(reports(&mut ranks[1..]), ["PeerLost [0]"], "{way} over {transport}");
    });
}

#[test]
fn a_rank_that_fails_does_not_wait_for_a_frozen_peer_to_take_what_it_has_sent() {
    let mut ranks = start("tcp", "unacknowledged");
    ranks[1].freeze();
    ranks[0].go_on();
    assert_eq!(ranks[0].status_within(SOON), Some(1));
}

#[test]
fn a_rank_that_succeeds_completes_its_dropped_requests_for_a_late_peer() {
    let ways = ["ok", "destructor"];
    let channels = Vec::from_iter(channels::all());
    on_threads(channels.len() * ways.len(), |case| {
        let (transport, way) = (channels[case % channels.len()], ways[case / channels.len()]);
        let mut ranks = start(transport, way);
        ranks[0].go_on();
        assert_eq!(ranks[0].status_within(LATE), None, "{way} over {transport}");
        ranks[1].go_on();
        assert_eq!(reports(&mut ranks[1..]), ["right"], "{way} over {transport}");
        assert_eq!(ranks[0].status_within(SOON), Some(0), "{way} over {transport}");
    });
}
