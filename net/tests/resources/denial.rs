//! Where one process may not read another's memory, large payloads are copied through the rings.

use crate::{
    collectives, notices,
    process::{Job, as_prepared_rank, report, setting},
    seccomp,
};

/// The error of a denial that is there from the start, or that comes after the first calls.
const EARLY: &str = "TEST_EARLY_ERRNO";
const LATE: &str = "TEST_LATE_ERRNO";

fn deny_reads(when: &str) {
    setting(when).inspect(|&errno| seccomp::disable(libc::SYS_process_vm_readv, errno));
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn make_large_calls() {
    as_prepared_rank(
        || deny_reads(EARLY),
        |comm| {
            notices::listen();
            collectives::all(comm, 1 << 20, 0)?;
            deny_reads(LATE);
            for seed in 1..=comm.size() {
                collectives::broadcast(comm, 1 << 20, seed)?;
                collectives::all(comm, (1 << 20) + 1, seed)?;
            }
            report(notices::count());
            Ok(())
        },
    );
}

#[test]
fn bytes_are_right_and_a_rank_gives_at_most_one_notice() {
    let job = |size| Job::of(size, "denial::make_large_calls").set("RANKWISE_TRANSPORT", "shm");
    for when in [EARLY, LATE] {
        for (case, mut job) in [
            ("both ranks", job(2).set(when, libc::EPERM)),
            ("one rank of two", job(2).set_on(1, when, libc::ENOSYS)),
            ("all four ranks", job(4).set(when, libc::EPERM)),
        ] {
            let notices = job.run();
            let is_quiet = notices.iter().all(|count| count == "0" || count == "1");
            assert!(is_quiet, "{when} on {case}: {notices:?}");
        }
    }
}
