//! Forks a process that has no other threads.

use std::{
    io::{self, Read, Write},
    thread,
    time::Duration,
};

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, waitid, waitpid};

use super::{system, uninterrupted};

pub(crate) enum Side {
    Parent(Pid),
    Child,
    /// This process has other threads.
    Unforked,
}

/// Forks if `may_have_threads` is false, or else if there are none after all. They count only after the fork, as a
/// library may end its own for one: OpenBLAS does.
pub(crate) fn fork(may_have_threads: bool) -> io::Result<Side> {
    let verdict = may_have_threads.then(io::pipe).transpose()?;
    system::flush_output();
    // SAFETY: the child only reads and exits, until it knows that no other thread was there to hold a lock.
    let child = match unsafe { libc::fork() } {
        -1 => return Ok(Side::Unforked),
        child => Pid::from_raw(child),
    };
    match (child, verdict) {
        (None, verdict) => {
            system::die_with_parent();
            if let Some((mut reader, own_end)) = verdict {
                drop(own_end);
                reader.read_exact(&mut [0]).unwrap_or_else(|_| exit_at_once());
            }
            Ok(Side::Child)
        }
        (Some(child), None) => Ok(Side::Parent(child)),
        (Some(child), Some((_reader, mut to_child))) => {
            if is_alone() {
                return to_child.write_all(&[0]).map(|()| Side::Parent(child));
            }
            drop(to_child);
            wait(child).map(|_| Side::Unforked)
        }
    }
}

/// A thread that has been joined is still listed for a moment.
fn is_alone() -> bool {
    (0..10).any(|attempt| {
        thread::sleep(Duration::from_millis(attempt.min(1)));
        system::threads() == Some(1)
    })
}

/// The status of `child`, as `waitpid` gives it.
pub(crate) fn wait(child: Pid) -> io::Result<i32> {
    let ended = uninterrupted(|| Ok(waitpid(Some(child), WaitOptions::empty())?))?;
    Ok(ended.map_or(0, |(_, status)| status.as_raw()))
}

pub(crate) fn has_children() -> bool {
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT)
        .is_ok()
}

/// Without the program's handlers, and without flushing its files.
pub(crate) fn exit_at_once() -> ! {
    // SAFETY: it has no conditions.
    unsafe { libc::_exit(1) }
}
