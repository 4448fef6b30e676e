//! Waiting costs little. What is measured is what other work on the machine cannot inflate.

use std::{
    thread,
    time::{Duration, Instant},
};

use rankwise_core::{Communicator, Result, op::Sum};

use crate::{
    channels,
    port::on_threads,
    process::{Job, as_prepared_rank, as_rank, report, setting},
};

const IN_BARRIER: &str = "TEST_IN_BARRIER";
const LONG_WAIT: Duration = Duration::from_secs(5);

/// This process's CPU time, and how often its threads have gone to sleep.
fn usage() -> (Duration, i64) {
    // SAFETY: any bytes are a valid `rusage`, and the call writes only that.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_SELF, &mut usage), 0);
        usage
    };
    let time = |at: libc::timeval| Duration::new(at.tv_sec as u64, at.tv_usec as u32 * 1000);
    (time(usage.ru_utime) + time(usage.ru_stime), usage.ru_nvcsw)
}

/// Rank 1 waits while rank 0 sleeps, and then answers. Returns how long that took after the sleep.
fn keep_waiting(comm: &Communicator, sleep: Duration) -> Result<Duration> {
    thread::sleep(if comm.rank() == 0 { sleep } else { Duration::ZERO });
    let start = Instant::now();
    match (setting(IN_BARRIER).unwrap(), comm.rank()) {
        (true, _) => comm.barrier()?,
        (false, 0) => comm.send(&[0_u8], 1, 0)?,
        (false, _) => drop(comm.recv(&mut [0_u8], 0, 0)?),
    }
    comm.barrier().map(|()| start.elapsed())
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn wait_for_a_sleeper() {
    as_rank(|comm| {
        comm.barrier()?;
        let before = usage();
        keep_waiting(comm, LONG_WAIT)?;
        let (cpu, sleeps) = (usage().0 - before.0, usage().1 - before.1);
        assert!(cpu < LONG_WAIT / 20, "{cpu:?} of CPU time");
        // An idle background thread accounts for 200.
        assert!(sleeps < 500, "{sleeps} sleeps");
        // Load can slow some wake-ups, but waiting for a timer would slow them all.
        let delays = (0..10).map(|_| keep_waiting(comm, Duration::from_millis(30)));
        let quickest = delays.collect::<Result<Vec<_>>>()?.into_iter().min().unwrap();
        assert!(comm.rank() == 1 || quickest < Duration::from_millis(25), "{quickest:?}");
        report(format_args!("ok: {cpu:?} of CPU time, {sleeps} sleeps, woken in {quickest:?}"));
        Ok(())
    });
}

#[test]
fn a_waiter_takes_under_a_twentieth_of_a_core_and_wakes_promptly() {
    let cases =
        Vec::from_iter(channels::all().flat_map(|channel| [(channel, true), (channel, false)]));
    on_threads(cases.len(), |case| {
        let (transport, in_barrier) = cases[case];
        let job = Job::of(2, "waiting::wait_for_a_sleeper").over(transport);
        let reports = job.set(IN_BARRIER, in_barrier).run();
        println!("{:?}: {reports:?}", cases[case]);
        assert!(reports.iter().all(|report| report.starts_with("ok")));
    });
}

fn confine_to_two_cores() {
    let bytes = size_of::<libc::cpu_set_t>();
    // SAFETY: any bytes are a valid set, and the calls touch only that, within its size.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, bytes, &mut cores), 0);
        for core in (0..8 * bytes).rev() {
            if libc::CPU_COUNT(&cores) > 2 {
                libc::CPU_CLR(core, &mut cores);
            }
        }
        assert_eq!(libc::sched_setaffinity(0, bytes, &cores), 0);
    }
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn reduce_in_a_crowd() {
    /// Other work slows the calls without bound, so after this long fewer will do.
    const ENOUGH: Duration = Duration::from_secs(8);
    /// A rank that spun until it was preempted would take a time slice: 750 µs or more.
    const MOST_CPU_A_CALL: Duration = Duration::from_micros(250);
    as_prepared_rank(confine_to_two_cores, |comm| {
        comm.barrier()?;
        let (start, before, mut calls) = (Instant::now(), usage().0, 0);
        let mut sum = [5_i64];
        while calls < 10_000 && sum == [5] {
            sum = [i64::from(comm.rank() > 0 || start.elapsed() < ENOUGH)];
            comm.allreduce(&mut sum, Sum)?;
            assert!(sum == [4] || sum == [5], "{sum:?}");
            calls += 1;
        }
        let cpu = (usage().0 - before) / calls;
        assert!(cpu < MOST_CPU_A_CALL, "{cpu:?} of CPU time a call");
        report(format_args!("ok: {calls} calls in {:?}, {cpu:?} of CPU each", start.elapsed()));
        Ok(())
    });
}

#[test]
fn five_ranks_on_two_cores_do_not_spin_out_their_time_slices() {
    for transport in ["shm", "tcp"] {
        let reports = Job::of(5, "waiting::reduce_in_a_crowd").over(transport).run();
        println!("{transport}: {reports:?}");
        assert!(reports.iter().all(|report| report.starts_with("ok")));
    }
}
