//! A forked child holds none of its parent's sockets, and harms none.

use std::{
    fs::File,
    os::fd::BorrowedFd,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use rankwise_core::{Communicator, Result, op::Sum};
use rankwise_net::Builder;
use rustix::{
    fs::{FileType, fstat},
    process::{Pid, Signal, WaitOptions, waitpid},
};

use crate::{
    channels,
    process::{Job, as_rank, is_rank, pause, report, reports},
};

/// Runs `child` in a forked child, which exits with the result.
fn fork(child: impl FnOnce() -> i32) -> Pid {
    // SAFETY: the children here use no lock but that of `malloc`, which glibc frees in them.
    match unsafe { libc::fork() } {
        // SAFETY: it only ends the process.
        0 => unsafe { libc::_exit(child()) },
        child => Pid::from_raw(child).unwrap(),
    }
}

fn status(child: Pid) -> Option<i32> {
    waitpid(Some(child), WaitOptions::empty()).unwrap()?.1.exit_status()
}

fn count_sockets() -> i32 {
    // SAFETY: it is only asked about, which is an error if it is not open.
    let stats = (3..128).filter_map(|number| fstat(unsafe { BorrowedFd::borrow_raw(number) }).ok());
    stats.filter(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Socket).count() as i32
}

fn sum_ones(comm: &Communicator) -> Result<()> {
    let mut data = [1];
    comm.allreduce(&mut data, Sum).map(|()| assert_eq!(data, [comm.size()]))
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn fork_and_wait() {
    as_rank(|comm| {
        sum_ones(comm)?;
        // It lives until the test closes this rank's input.
        // SAFETY: this writes one byte to the pointer.
        fork(|| unsafe { libc::read(0, [0_u8].as_mut_ptr().cast(), 1) } as i32);
        sum_ones(comm)?;
        report("forked");
        comm.recv(&mut [0], 0, 0).map(drop)
    });
}

#[test]
fn a_killed_rank_is_named_at_once_though_its_child_lives() {
    for transport in channels::all() {
        let mut job = Job::of(3, "forks::fork_and_wait").over(transport);
        let mut ranks = job.start();
        assert_eq!(reports(&mut ranks), ["forked"; 3]);
        ranks[0].signal(Signal::KILL);
        for error in reports(&mut ranks[1..]) {
            assert!(error.starts_with("PeerLost [0]"), "{transport}: {error}");
        }
    }
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn fork_while_joining() {
    if !is_rank() {
        return;
    }
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut most = 0;
            while !is_done.load(Ordering::Relaxed) {
                most = most.max(status(fork(count_sockets)).unwrap());
            }
            report(format_args!("{most} sockets"));
        });
        let outcome = (0..10).try_for_each(|_| sum_ones(&Builder::from_env()?.init()?));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn no_child_gets_a_socket_that_is_being_opened_or_closed() {
    // UCX opens sockets of its own, which are not what shows a death.
    for transport in channels::all().filter(|&channel| channel != "ucx") {
        let mut job = Job::of(3, "forks::fork_while_joining").over(transport);
        assert_eq!(job.run(), ["0 sockets"; 3], "{transport}");
    }
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn drop_in_a_child() {
    if !is_rank() {
        return;
    }
    let mut comm = Builder::from_env().and_then(Builder::init).ok();
    sum_ones(comm.as_ref().unwrap()).unwrap();
    let child = fork(|| {
        // These take the numbers that the sockets had.
        let files: Vec<_> = (0..32).map(|_| File::open("/dev/null").unwrap()).collect();
        drop(comm.take());
        let grandchild = fork(|| files.iter().filter(|file| fstat(file).is_err()).count() as i32);
        // SAFETY: unlike `_exit` it runs the hooks, which is what is tested.
        unsafe { libc::exit(status(grandchild).unwrap()) }
    });
    let closed = status(child).unwrap();
    sum_ones(comm.as_ref().unwrap()).unwrap();
    report(format_args!("{closed} closed"));
    pause();
}

#[test]
fn a_child_that_drops_the_communicator_closes_nothing_of_its_own_or_its_parents() {
    for transport in channels::all() {
        let mut job = Job::of(2, "forks::drop_in_a_child").over(transport);
        assert_eq!(job.run(), ["0 closed"; 2], "{transport}");
    }
}
