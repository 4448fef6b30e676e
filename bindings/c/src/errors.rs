//! Turns errors and panics into codes, and keeps their details.

use std::{
    cell::RefCell,
    ffi::{CString, c_char},
    mem::MaybeUninit,
    panic::{AssertUnwindSafe, catch_unwind},
};

use rankwise_core::{Error, ErrorKind, Result};

/// What every call returns. Later versions may add codes.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(clippy::upper_case_acronyms)]
pub enum rankwise_code {
    RANKWISE_OK = 0,
    /// An argument or a setting of this rank is wrong.
    RANKWISE_INVALID_ARGUMENT = 1,
    /// Ranks disagree about a call, or another rank's arguments were wrong.
    RANKWISE_MISMATCH = 2,
    /// A rank died, or left while it was still needed.
    RANKWISE_PEER_LOST = 3,
    /// A rank stayed silent or absent for longer than the timeout.
    RANKWISE_TIMEOUT = 4,
    /// A peer sent what this version never sends, or it was corrupted on the way.
    RANKWISE_PROTOCOL = 5,
    /// The system refused a socket, an address or memory.
    RANKWISE_IO = 6,
    /// A rank called `rankwise_abort`.
    RANKWISE_ABORTED = 7,
    /// A bug in rankwise.
    RANKWISE_INTERNAL = 8,
    /// Ranks wait for each other. Only a job that looks for deadlocks gives this.
    RANKWISE_DEADLOCK = 9,
}

thread_local! {
    /// The message and the ranks of this thread's last error.
    static LAST: RefCell<(CString, Vec<usize>)> = RefCell::default();
}

/// Makes `call`, from which no panic escapes.
pub fn guarded(call: impl FnOnce() -> Result<()>) -> rankwise_code {
    use rankwise_code::*;
    let (code, message, ranks) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return RANKWISE_OK,
        Ok(Err(error)) => {
            let code = match error.kind() {
                ErrorKind::InvalidArgument => RANKWISE_INVALID_ARGUMENT,
                ErrorKind::Mismatch => RANKWISE_MISMATCH,
                ErrorKind::PeerLost => RANKWISE_PEER_LOST,
                ErrorKind::Timeout => RANKWISE_TIMEOUT,
                ErrorKind::Protocol => RANKWISE_PROTOCOL,
                ErrorKind::Io => RANKWISE_IO,
                ErrorKind::Aborted => RANKWISE_ABORTED,
                ErrorKind::Deadlock => RANKWISE_DEADLOCK,
                _ => RANKWISE_INTERNAL,
            };
            (code, error.to_string(), error.ranks().to_vec())
        }
        Err(_) => {
            (RANKWISE_INTERNAL, "rankwise has panicked; see the standard error".into(), vec![])
        }
    };
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    // It is gone only while the thread ends.
    let _ = LAST.try_with(|last| last.replace((message, ranks)));
    code
}

pub fn present<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::invalid(format!("{name} is null")))
}

/// Why this thread's last failed call has failed. It lasts until another fails.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_error_message() -> *const c_char {
    LAST.try_with(|last| last.borrow().0.as_ptr()).unwrap_or(c"".as_ptr())
}

/// How many ranks were at fault for that. `ranks`, unless it is null, is pointed at them, sorted.
#[unsafe(no_mangle)]
pub extern "C" fn rankwise_error_ranks(ranks: Option<&mut MaybeUninit<*const usize>>) -> usize {
    let last = LAST.try_with(|last| (last.borrow().1.as_ptr(), last.borrow().1.len()));
    let (start, count) = last.unwrap_or((std::ptr::null(), 0));
    ranks.map(|ranks| ranks.write(start));
    count
}
