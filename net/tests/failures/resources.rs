//! Descriptors and threads.

use crate::{
    channels,
    job::Job,
    orders::{Call, Order},
};

#[test]
fn five_hundred_communicators_leave_no_descriptor_or_thread_behind() {
    for transport in channels::all() {
        let job = Job::started(transport, 2, &[]);
        job.succeed(&[0, 1], &Order::LimitDescriptors(64), &[]);
        let counts_after = |times| {
            job.tell(&[0, 1], &Order::Cycle(times));
            [0, 1].map(|rank| job.answer(rank).unwrap())
        };
        let before = counts_after(0);
        let mut after = counts_after(500);
        // A thread that has been joined is listed for a moment longer.
        for _ in 0..100 {
            if after != before {
                std::thread::sleep(std::time::Duration::from_millis(50));
                after = counts_after(0);
            }
        }
        assert_eq!(after, before, "{transport}");
    }
}

#[test]
fn a_limit_on_descriptors_that_is_too_low_is_named() {
    for transport in channels::all() {
        let job = Job::started(transport, 32, &[]);
        job.succeed(&job.all(), &Order::LimitDescriptors(16), &[]);
        job.tell(&job.all(), &Order::Join);
        let outcome = job.answer(0).and_then(|_| {
            job.all_but(&[0]).into_iter().try_for_each(|rank| job.answer(rank).map(drop))?;
            job.tell(&job.all(), &Order::Call(Call::Alltoall));
            job.answer(0)
        });
        let error = outcome.unwrap_err();
        assert!(error.kind == "Io" && error.message.contains("open files"), "{error:?}");
    }
}
