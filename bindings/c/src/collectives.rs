//! The collectives. They are written out, as the header's generator does not look into macros.

use std::{ffi::c_void, mem::MaybeUninit, ptr};

use rankwise_core::Collective::*;

use crate::{
    arguments::{Arguments, Lengths::*},
    errors::rankwise_code,
    groups::rankwise_comm,
    operators::rankwise_op,
    requests::rankwise_request,
    types::{RANKWISE_U8, rankwise_type},
};

/// Gives every rank the reduction of all ranks' `input`, which may be `output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_allreduce(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    op: rankwise_op,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Allreduce, input, output, Even(count)).reducing(op);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Gives the root the reduction of all ranks' `input`, which may be `output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_reduce(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    op: rankwise_op,
    root: usize,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Reduce, input, output, Even(count)).reducing(op).rooted(root);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Replaces `data` with the reduction of this rank's and all lower ranks'.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_scan(
    comm: Option<&rankwise_comm>,
    data: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    op: rankwise_op,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Scan, data, data, Even(count)).reducing(op);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Replaces `data` with the reduction of all lower ranks'. Rank 0's stays as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_exscan(
    comm: Option<&rankwise_comm>,
    data: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    op: rankwise_op,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Exscan, data, data, Even(count)).reducing(op);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Gives rank i the reduction of block i of all ranks' `input`. A block has `count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_reduce_scatter(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    op: rankwise_op,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(ReduceScatter, input, output, Even(count)).reducing(op);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// The same, where block i has `counts[i]` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_reduce_scatterv(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    counts: *const usize,
    r#type: rankwise_type,
    op: rankwise_op,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(ReduceScatterv, input, output, Uneven([counts; 2])).reducing(op);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Replaces `data` with the root's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_broadcast(
    comm: Option<&rankwise_comm>,
    data: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    root: usize,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Broadcast, data, data, Even(count)).rooted(root);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Fills `output` with the `count` elements of each rank's `input`, in rank order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_allgather(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Allgather, input, output, Even(count));
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// The same, where rank i brings `counts[i]` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_allgatherv(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    counts: *const usize,
    r#type: rankwise_type,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Allgatherv, input, output, Uneven([counts; 2]));
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Fills the root's `output` with the `count` elements of each rank's `input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_gather(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    root: usize,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Gather, input, output, Even(count)).rooted(root);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// The same, where rank i brings `counts[i]` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_gatherv(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    counts: *const usize,
    r#type: rankwise_type,
    root: usize,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Gatherv, input, output, Uneven([counts; 2])).rooted(root);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Gives rank i block i of the root's `input`. A block has `count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_scatter(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    root: usize,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Scatter, input, output, Even(count)).rooted(root);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// The same, where block i has `counts[i]` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_scatterv(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    counts: *const usize,
    r#type: rankwise_type,
    root: usize,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Scatterv, input, output, Uneven([counts; 2])).rooted(root);
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Makes block j of rank i's `input` block i of rank j's `output`. A block has `count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_alltoall(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: rankwise_type,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Alltoall, input, output, Even(count));
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// The same, where `send_counts[i]` elements go to rank i, and `recv_counts[i]` come from it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_alltoallv(
    comm: Option<&rankwise_comm>,
    input: *const c_void,
    send_counts: *const usize,
    output: *mut c_void,
    recv_counts: *const usize,
    r#type: rankwise_type,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Alltoallv, input, output, Uneven([send_counts, recv_counts]));
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, r#type, request) }
}

/// Ends once every rank has entered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_barrier(
    comm: Option<&rankwise_comm>,
    request: Option<&mut MaybeUninit<*mut rankwise_request>>,
) -> rankwise_code {
    let call = Arguments::new(Barrier, ptr::null(), ptr::null_mut(), Even(0));
    // SAFETY: see the crate's contract.
    unsafe { call.perform(comm, RANKWISE_U8, request) }
}
