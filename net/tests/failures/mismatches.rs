//! Ranks make different calls. The timeout is an hour, so no error here has waited for it.

use crate::{
    job::{Job, on_each_transport},
    orders::{Call, Order},
};

/// A rank that only sends may learn of a mismatch at its next call.
fn expect_mismatch(job: &Job, calls: &[Call], at_fault: &[usize], shown: &[&str]) {
    for (rank, call) in calls.iter().enumerate() {
        job.tell(&[rank], &Order::Call(call.clone()));
        job.tell(&[rank], &Order::Call(Call::Barrier));
    }
    for (rank, call) in calls.iter().enumerate() {
        let is_refused = job.answer(rank).is_err();
        assert!(is_refused || matches!(call, Call::Broadcast { .. }), "rank {rank} of {calls:?}");
    }
    for message in job.expect_error(&job.all(), "Mismatch", at_fault) {
        assert!(shown.iter().all(|part| message.contains(part)), "no {shown:?} in {message:?}");
    }
}

fn names_the_odd_rank(usual: &Call, odd: &Call, shown: &[&str]) {
    for (size, culprit) in [(3, 0), (4, 2)] {
        let mut calls = vec![usual.clone(); size];
        calls[culprit] = odd.clone();
        on_each_transport(size, &[], |job| expect_mismatch(job, &calls, &[culprit], shown));
    }
}

#[test]
fn another_collective_is_named() {
    names_the_odd_rank(&Call::Sum(8), &Call::Barrier, &["allreduce", "barrier"]);
}

#[test]
fn another_type_of_the_same_size_is_named() {
    names_the_odd_rank(&Call::Sum(8), &Call::SumOfIntegers(8), &["f32", "i32"]);
}

#[test]
fn another_operator_is_named() {
    names_the_odd_rank(&Call::Sum(8), &Call::Max(8), &["Sum", "Max"]);
}

#[test]
fn another_length_is_named_whether_empty_short_or_long() {
    for (usual, odd) in [(8, 9), (8, 0), (1 << 20, 8), (1 << 20, (1 << 20) + 1)] {
        let shown = [usual, odd].map(|count| format!("({count} x"));
        names_the_odd_rank(&Call::Sum(usual), &Call::Sum(odd), &[&shown[0], &shown[1]]);
    }
}

#[test]
fn another_root_is_named() {
    let from = |root| Call::Broadcast { root, count: 8 };
    names_the_odd_rank(&from(1), &from(2), &["root 1", "root 2"]);
}

#[test]
fn another_algorithm_is_named() {
    let by = |name: &str| Call::SumBy(name.into(), 8);
    names_the_odd_rank(&by("ring"), &by("tree"), &["ring", "tree"]);
}

#[test]
fn ranks_that_only_wait_for_each_other_find_their_mismatch() {
    let calls = [1, 0].map(|root| Call::Broadcast { root, count: 8 });
    on_each_transport(2, &[], |job| expect_mismatch(job, &calls, &[0, 1], &["root 0", "root 1"]));
}

#[test]
fn all_outside_the_largest_agreeing_set_are_named_and_on_a_tie_all() {
    let (sum, max) = (|| Call::Sum(8), || Call::Max(8));
    let calls = [sum(), max(), sum(), Call::Barrier, sum()];
    on_each_transport(5, &[], |job| expect_mismatch(job, &calls, &[1, 3], &["Max", "barrier"]));
    let calls = [sum(), sum(), max(), max()];
    on_each_transport(4, &[], |job| expect_mismatch(job, &calls, &[0, 1, 2, 3], &["Sum", "Max"]));
}

#[test]
fn a_call_with_wrong_arguments_fails_the_peers_call_too() {
    on_each_transport(3, &[], |job| {
        job.tell(&[0, 2], &Order::Call(Call::Sum(8)));
        job.tell(&[1], &Order::Call(Call::Broadcast { root: 3, count: 8 }));
        job.expect_error(&[1], "InvalidArgument", &[]);
        job.expect_error(&[0, 2], "Mismatch", &[1]);
    });
}
