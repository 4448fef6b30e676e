//! Joining, making groups, and going on after a failure.

use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    slice,
};

use rankwise_core::{Communicator, Error, Result};
use rankwise_net::{Builder, forwarding};

use crate::errors::{guarded, present, rankwise_code};

/// One rank's handle on a group of ranks.
pub struct rankwise_comm(pub(crate) Communicator);

/// Puts what `make` gives, or else null, where the program wants it.
fn deliver(
    new: Option<&mut MaybeUninit<*mut rankwise_comm>>,
    make: impl FnOnce() -> Result<Communicator>,
) -> rankwise_code {
    guarded(|| {
        let slot = present(new, "the place for the new communicator")?.write(std::ptr::null_mut());
        make().map(|comm| *slot = Box::into_raw(Box::new(rankwise_comm(comm))))
    })
}

/// The same, for a group that `make` derives from `comm`, whose peers are told of a wrong argument.
fn derive(
    comm: Option<&rankwise_comm>,
    new: Option<&mut MaybeUninit<*mut rankwise_comm>>,
    make: impl FnOnce(&Communicator) -> Result<Communicator>,
) -> rankwise_code {
    if let (Some(comm), None) = (comm, &new) {
        comm.0.refuse_raw(Error::invalid("the place for the new communicator is null"));
    }
    deliver(new, || make(&present(comm, "comm")?.0))
}

/// Joins the job that the environment describes, and returns once all its ranks have.
///
/// `settings` is null, or a list that ends in null, of texts like "RANKWISE_TIMEOUT=30s" or "RANK=0"
/// that override the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_init(
    settings: *const *const c_char,
    comm: Option<&mut MaybeUninit<*mut rankwise_comm>>,
) -> rankwise_code {
    deliver(comm, || {
        let mut builder = Builder::from_env()?.foreign_callers();
        for index in 0.. {
            // SAFETY: the list has not ended yet.
            let entry = (!settings.is_null()).then(|| unsafe { *settings.add(index) });
            let Some(entry) = entry.filter(|entry| !entry.is_null()) else { break };
            // SAFETY: each entry is a string.
            let text = unsafe { CStr::from_ptr(entry) }.to_str();
            let text = text.map_err(|_| Error::invalid(format!("setting {index} is not UTF-8")))?;
            let Some((name, value)) = text.split_once('=') else {
                return Err(Error::invalid(format!("setting {index} is not like NAME=value")));
            };
            builder = builder.setting(name.trim(), value)?;
        }
        builder.init()
    })
}

/// Spends `seconds` of virtual time, as if this simulated rank computed. In a real job it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_compute(seconds: f64) -> rankwise_code {
    guarded(|| forwarding::compute_seconds(seconds))
}

/// Leaves the group, after delivering what was sent. Null is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_free(comm: Option<Box<rankwise_comm>>) {
    guarded(|| {
        drop(comm);
        Ok(())
    });
}

/// This rank's number, from 0. For null, 0.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_rank(comm: Option<&rankwise_comm>) -> usize {
    comm.map_or(0, |comm| comm.0.rank())
}

/// How many ranks the group has. For null, 0.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_size(comm: Option<&rankwise_comm>) -> usize {
    comm.map_or(0, |comm| comm.0.size())
}

/// A new group of the same ranks, whose traffic never mixes with this one's. All ranks call it.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_dup(
    comm: Option<&rankwise_comm>,
    twin: Option<&mut MaybeUninit<*mut rankwise_comm>>,
) -> rankwise_code {
    derive(comm, twin, Communicator::dup)
}

/// A new group of the ranks that pass the same `color`, numbered by `key`. All ranks call it.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_split(
    comm: Option<&rankwise_comm>,
    color: u32,
    key: i64,
    part: Option<&mut MaybeUninit<*mut rankwise_comm>>,
) -> rankwise_code {
    derive(comm, part, |comm| comm.split(color, key))
}

/// A new group of `count` `ranks`, numbered in that order. Only they call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rankwise_subgroup(
    comm: Option<&rankwise_comm>,
    ranks: *const usize,
    count: usize,
    subgroup: Option<&mut MaybeUninit<*mut rankwise_comm>>,
) -> rankwise_code {
    derive(comm, subgroup, |comm| {
        if ranks.is_null() || count > comm.size() {
            let problem = format!("subgroup: ranks must be a list of at most {}", comm.size());
            return Err(comm.refuse_raw(Error::invalid(problem)));
        }
        // SAFETY: the list is that long.
        comm.subgroup(unsafe { slice::from_raw_parts(ranks, count) })
    })
}

/// After an error: a new group of the surviving ranks, in their old order. They all call it.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_shrink(
    comm: Option<&rankwise_comm>,
    survivors: Option<&mut MaybeUninit<*mut rankwise_comm>>,
) -> rankwise_code {
    derive(comm, survivors, Communicator::shrink)
}

/// A new group of the surviving ranks and then `count` newcomers, whose `rankwise_init` gives them the same
/// group. They are processes with RANKWISE_JOIN=1. All members call it, after an error too.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_grow(
    comm: Option<&rankwise_comm>,
    count: usize,
    grown: Option<&mut MaybeUninit<*mut rankwise_comm>>,
) -> rankwise_code {
    derive(comm, grown, |comm| comm.grow(count))
}

/// Whether this is the group in which this process was admitted by `rankwise_grow`. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_is_newcomer(comm: Option<&rankwise_comm>) -> bool {
    comm.is_some_and(|comm| comm.0.is_newcomer())
}

/// Replaces `flag` with whether it is true on all surviving ranks. It works after an error too.
/// If it fails itself, `flag` is false.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_agree(
    comm: Option<&rankwise_comm>,
    flag: Option<&mut bool>,
) -> rankwise_code {
    guarded(|| {
        // Without a flag it votes against, as the peers are waiting for it.
        let settled = present(comm, "comm")?.0.agree(flag.as_deref() == Some(&true));
        let flag = present(flag, "flag")?;
        *flag = settled.as_ref().is_ok_and(|settled| settled.flag);
        settled.map(drop)
    })
}

/// Fails all unfinished and later calls of this group, on every rank. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_abort(comm: Option<&rankwise_comm>) -> rankwise_code {
    guarded(|| present(comm, "comm").map(|comm| comm.0.abort()))
}
