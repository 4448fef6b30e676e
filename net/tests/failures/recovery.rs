//! Survivors agree, shrink and go on.

use crate::{
    job::{SHORT_TIMEOUT, on_each_transport},
    orders::{Call, Order, Way},
};

const SUM: Order = Order::Call(Call::Sum(100_000));

#[test]
fn survivors_go_on_after_each_kill_until_one_is_left() {
    on_each_transport(5, &[], |job| {
        let mut members = job.all();
        for place in [2, 0, 2, 0] {
            job.succeed(&members, &Order::Repeat(Call::Sum(100_000)), &[members.len()]);
            job.kill(members.remove(place));
            job.expect_error(&members, "PeerLost", &[place]);
            job.succeed(&members, &Order::Shrink, &members);
        }
        job.succeed(&members, &SUM, &[1]);
    });
}

#[test]
fn agree_gives_all_the_same_flag_and_the_lost() {
    on_each_transport(4, &[], |job| {
        job.succeed(&job.all(), &Order::Agree(true), &[1]);
        job.kill(0);
        job.succeed(&[1, 2, 3], &Order::Agree(true), &[1, 0]);
        job.tell(&[2], &Order::Leave(Way::ProcessExit));
        job.tell(&[1], &Order::Agree(true));
        job.tell(&[3], &Order::Agree(false));
        job.expect(&[1, 3], &[0, 0, 2]);
    });
}

#[test]
fn survivors_settle_on_one_group_though_leaders_die_while_they_shrink() {
    on_each_transport(6, &[], |job| {
        job.kill(3);
        // Rank 5 holds the agreement open, so that the deaths are sure to fall within it.
        job.tell(&[0, 1, 2, 4], &Order::Shrink);
        for leader in [0, 1] {
            std::thread::sleep(std::time::Duration::from_millis(50));
            job.kill(leader);
        }
        job.tell(&[5], &Order::Shrink);
        job.expect(&[2, 4, 5], &[2, 4, 5]);
    });
}

#[test]
fn a_rank_that_dies_as_the_new_group_forms_is_dropped_by_the_next_shrink() {
    on_each_transport(5, &[], |job| {
        job.kill(1);
        job.succeed(&[0, 2, 3, 4], &Order::ShrinkOnly, &[4]);
        job.kill(3);
        job.tell(&[0, 2, 4], &SUM);
        job.expect_error(&[0, 2, 4], "PeerLost", &[2]);
        job.succeed(&[0, 2, 4], &Order::Shrink, &[0, 2, 4]);
    });
}

fn drops_and_fences_out(stopped: usize) {
    on_each_transport(4, &[SHORT_TIMEOUT], |job| {
        let others = job.all_but(&[stopped]);
        job.succeed(&job.all(), &SUM, &[4]);
        job.stop(stopped);
        job.tell(&others, &SUM);
        job.expect_error(&others, "Timeout", &[stopped]);
        job.succeed(&others, &Order::Shrink, &others);

        job.resume(stopped);
        for order in [SUM, Order::Shrink] {
            job.tell(&[stopped], &order);
            job.expect_error(&[stopped], "Timeout", &[stopped]);
        }
        job.succeed(&others, &SUM, &[3]);
    });
}

#[test]
fn a_majority_drops_a_stopped_rank_which_is_fenced_out_when_it_wakes() {
    drops_and_fences_out(2);
}

#[test]
fn a_majority_drops_a_stopped_leader_which_is_fenced_out_when_it_wakes() {
    drops_and_fences_out(0);
}

#[test]
fn half_of_a_group_cannot_drop_a_half_that_may_be_alive() {
    on_each_transport(4, &[SHORT_TIMEOUT], |job| {
        job.stop(2);
        job.stop(3);
        job.tell(&[0, 1], &Order::Shrink);
        job.expect_error(&[0, 1], "Timeout", &[2, 3]);
    });
}

#[test]
fn a_minority_goes_on_if_the_others_are_known_to_be_dead() {
    on_each_transport(5, &[], |job| {
        [0, 1, 3].into_iter().for_each(|rank| job.kill(rank));
        job.succeed(&[2, 4], &Order::Shrink, &[2, 4]);
    });
}
