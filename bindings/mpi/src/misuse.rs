//! What `rankwise verify` reports of a program beyond its communication: wrong calls, and leaks.

use std::collections::BTreeMap;

use rankwise_net::forwarding::{
    self,
    protocol::{Mode, Stack},
};

use crate::prelude::*;

/// Errors of these classes are the program's own, whatever its handler makes of them.
const WRONG_CALLS: [c_int; 15] = [
    MPI_ERR_BUFFER,
    MPI_ERR_COUNT,
    MPI_ERR_TYPE,
    MPI_ERR_TAG,
    MPI_ERR_COMM,
    MPI_ERR_RANK,
    MPI_ERR_ROOT,
    MPI_ERR_GROUP,
    MPI_ERR_OP,
    MPI_ERR_TOPOLOGY,
    MPI_ERR_DIMS,
    MPI_ERR_ARG,
    MPI_ERR_TRUNCATE,
    MPI_ERR_REQUEST,
    MPI_ERR_NOT_SAME,
];

/// The handles that the program has yet to free, each with its kind and where it was made.
static OWED: Mutex<BTreeMap<c_int, (&str, Stack)>> = Mutex::new(BTreeMap::new());

#[inline]
pub fn is_verified() -> bool {
    matches!(forwarding::mode(), Some(Mode::Verify { .. }))
}

#[inline]
pub fn note_made<T: Object>(handle: c_int) {
    if let Some(Mode::Verify { finds_leaks }) = forwarding::mode()
        && T::MUST_BE_FREED
        && (finds_leaks || T::NULL == MPI_REQUEST_NULL)
    {
        let stack = forwarding::stack();
        lock(&OWED).insert(handle, (T::NAME, stack));
    }
}

#[inline]
pub fn note_freed(handle: c_int) {
    if is_verified() {
        lock(&OWED).remove(&handle);
    }
}

pub fn note_init() {
    if is_verified() {
        forwarding::must_call(Some("MPI_Finalize"));
    }
}

pub fn note_finalize() {
    if is_verified() {
        forwarding::must_call(None);
    }
    let leak =
        std::mem::take(&mut *lock(&OWED)).into_values().min_by_key(|(kind, _)| *kind != "request");
    match leak {
        Some(("request", stack)) => forwarding::fail(
            "this request is neither completed nor freed before MPI_Finalize".into(),
            stack,
        ),
        Some(("message", stack)) => {
            forwarding::fail("this message is never received".into(), stack)
        }
        Some((kind, stack)) => forwarding::fail(
            format!("this {kind} is never freed (--allow-leaks passes over that)"),
            stack,
        ),
        None => {}
    }
}

/// We take one buffer for both, but the standard and MPICH do not.
#[inline(always)]
pub fn note_buffers(send: Address, receive: Address) {
    if send == receive && send.0 != MPI_BOTTOM {
        note_error(MPI_ERR_BUFFER, || "the send and the receive buffer are the same".into());
    }
}

pub fn note_error(class: c_int, description: impl FnOnce() -> String) {
    if is_verified() && WRONG_CALLS.contains(&class) {
        forwarding::fail(description(), forwarding::stack());
    }
}
