//! A network that flips a bit.
//!
//! Ranks dial each other at addresses of their own choice, so no proxy can stand between them.
//! Instead this executable has its own `recv`, which the standard library's sockets call.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{
    job::Job,
    orders::{Call, Order},
};

/// The place of the byte to spoil among those still to come, from 1. With 0, there is none.
static COUNTDOWN: AtomicUsize = AtomicUsize::new(0);

pub fn flip_after(bytes: usize) {
    COUNTDOWN.store(bytes + 1, Relaxed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn recv(socket: c_int, into: *mut c_void, room: usize, flags: c_int) -> isize {
    // SAFETY: without an address this is `recv`, for which the caller answers.
    let came =
        unsafe { libc::recvfrom(socket, into, room, flags, ptr::null_mut(), ptr::null_mut()) };
    let (bytes, place) = (came.max(0).unsigned_abs(), COUNTDOWN.load(Relaxed));
    COUNTDOWN.store(place.saturating_sub(bytes), Relaxed);
    if (1..=bytes).contains(&place) {
        // SAFETY: it is among the bytes that were just written.
        unsafe { *into.cast::<u8>().add(place - 1) ^= 0x10 };
    }
    came
}

/// Rank 1 is in a call whose bytes were spoilt on their way from rank 0.
fn spoilt(checksum: &str, call: Call, after_bytes: usize) -> Job {
    let job = Job::joined("tcp", 2, &[("RANKWISE_CHECKSUM", checksum)]);
    job.succeed(&[0, 1], &Order::Call(Call::Sum(1 << 18)), &[2]);
    job.succeed(&[1], &Order::Corrupt(after_bytes), &[]);
    job.tell(&[0, 1], &Order::Call(call));
    job
}

#[test]
fn with_checksums_a_flipped_bit_is_an_error_that_names_the_link() {
    let broadcast = || Call::Broadcast { root: 0, count: 1 << 18 };
    let in_frames = [0, 3, 30].map(|after_bytes| (Call::Sum(1000), after_bytes));
    let in_payloads =
        [(Call::Sum(1000), 2000), (Call::Sum(1 << 18), 300_000), (broadcast(), 900_000)];
    for (call, after_bytes) in in_frames.into_iter().chain(in_payloads) {
        let message = &spoilt("1", call, after_bytes).expect_error(&[1], "Protocol", &[0])[0];
        assert!(message.contains("rank 0") && message.contains("rank 1"), "{message}");
    }
}

#[test]
fn without_checksums_the_same_bit_reaches_the_result() {
    let job = spoilt("0", Call::Broadcast { root: 0, count: 1000 }, 2000);
    assert_ne!(job.answer(1).unwrap(), [1]);
}
