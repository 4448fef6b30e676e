//! A rank dies, leaves, freezes or aborts, and all others name it.

use std::{thread, time::Duration};

use crate::{
    job::{SHORT_TIMEOUT, on_each_transport, signal},
    orders::{Call, Order, Way},
};

const BARRIER: Order = Order::Call(Call::Barrier);

#[test]
fn every_survivor_names_a_rank_that_is_killed_in_a_loop_of_calls_and_then_shuts_down() {
    let ring = Call::SumBy("ring".into(), 1 << 16);
    let cases =
        [(4, 2, Call::Sum(1 << 20)), (4, 0, Call::Sum(1)), (2, 1, Call::Sum(1)), (7, 3, ring)];
    for (size, victim, call) in cases {
        on_each_transport(size, &[], |job| {
            job.succeed(&job.all(), &Order::Repeat(call.clone()), &[size]);
            job.kill(victim);
            let survivors = job.all_but(&[victim]);
            job.expect_error(&survivors, "PeerLost", &[victim]);
            job.tell(&survivors, &Order::Leave(Way::Return));
            survivors.into_iter().for_each(|rank| assert_eq!(job.wait(rank), Some(0)));
        });
    }
}

#[test]
fn a_rank_that_leaves_early_is_named_however_it_goes_and_whether_before_or_during_the_call() {
    for exit in [Way::Return, Way::ProcessExit, Way::Panic] {
        for is_awaited in [false, true] {
            on_each_transport(6, &[], |job| {
                let others = job.all_but(&[4]);
                job.succeed(&job.all(), &Order::Call(Call::Sum(1)), &[6]);
                if is_awaited {
                    job.succeed(&others, &Order::EnterBarrier, &[]);
                }
                job.tell(&[4], &Order::Leave(exit));
                job.wait(4);
                if !is_awaited {
                    job.tell(&others, &BARRIER);
                }
                job.expect_error(&others, "PeerLost", &[4]);
            });
        }
    }
}

#[test]
fn a_rank_that_leaves_after_doing_its_part_is_no_error() {
    for exit in [Way::Return, Way::ProcessExit] {
        on_each_transport(4, &[], |job| {
            let broadcast = Order::Call(Call::Broadcast { root: 0, count: 10 });
            job.succeed(&[0], &broadcast, &[1]);
            job.tell(&[0], &Order::Leave(exit));
            job.wait(0);
            job.succeed(&[1, 2, 3], &broadcast, &[1]);
        });
    }
}

#[test]
fn a_survivor_hears_of_a_death_though_all_between_them_are_computing() {
    // Rank 0 has no link to rank 3, and no other rank makes a call.
    for order in [BARRIER, Order::Receive] {
        on_each_transport(8, &[], |job| {
            job.tell(&[0], &order);
            job.kill(3);
            job.expect_error(&[0], "PeerLost", &[3]);
        });
    }
}

#[test]
fn a_survivor_hears_of_a_departure_though_all_between_them_are_computing() {
    on_each_transport(8, &[], |job| {
        job.tell(&[0], &BARRIER);
        job.tell(&[3], &Order::Leave(Way::ProcessExit));
        job.expect_error(&[0], "PeerLost", &[3]);
    });
}

#[test]
fn a_child_of_a_killed_rank_does_not_keep_its_links_alive() {
    on_each_transport(2, &[], |job| {
        job.succeed(&[0, 1], &BARRIER, &[]);
        job.tell(&[0], &Order::StartChild);
        let child = job.answer(0).unwrap()[0];
        job.tell(&[1], &BARRIER);
        job.kill(0);
        job.expect_error(&[1], "PeerLost", &[0]);
        signal(child as u32, libc::SIGKILL);
    });
}

#[test]
fn a_rank_that_never_calls_is_named_at_the_timeout() {
    on_each_transport(3, &[SHORT_TIMEOUT], |job| {
        job.tell(&[0, 2], &Order::Call(Call::SumOfIntegers(1)));
        job.expect_error(&[0, 2], "Timeout", &[1]);
    });
}

#[test]
fn a_rank_that_is_stopped_before_a_call_is_named_at_the_timeout() {
    on_each_transport(3, &[SHORT_TIMEOUT], |job| {
        job.stop(1);
        job.tell(&[0, 2], &Order::Call(Call::SumOfIntegers(1)));
        job.expect_error(&[0, 2], "Timeout", &[1]);
    });
}

#[test]
fn a_rank_that_is_stopped_in_a_ring_is_named_by_those_far_from_it_too() {
    on_each_transport(5, &[SHORT_TIMEOUT], |job| {
        job.succeed(&job.all(), &Order::Repeat(Call::SumBy("ring".into(), 1 << 18)), &[5]);
        job.stop(1);
        job.expect_error(&job.all_but(&[1]), "Timeout", &[1]);
    });
}

#[test]
fn a_pause_within_the_timeout_is_harmless() {
    on_each_transport(4, &[], |job| {
        let sum = Order::Call(Call::Sum(1));
        job.stop(1);
        job.tell(&[0, 1, 3], &sum);
        // Long enough for stalled ranks to probe the stopped one and the late one.
        thread::sleep(Duration::from_millis(1200));
        job.resume(1);
        job.tell(&[2], &sum);
        job.expect(&job.all(), &[4]);
    });
}

#[test]
fn an_abort_from_another_thread_ends_every_ranks_call_and_all_later_ones() {
    on_each_transport(4, &[], |job| {
        job.tell(&[0], &BARRIER);
        job.tell(&[1], &Order::Receive);
        job.tell(&[2], &Order::AbortBarrier);
        job.expect_error(&[0, 1, 2], "Aborted", &[2]);
        job.tell(&job.all(), &Order::Call(Call::Sum(1)));
        job.expect_error(&job.all(), "Aborted", &[2]);
        job.succeed(&job.all(), &Order::Shrink, &[0, 1, 2, 3]);
    });
}
