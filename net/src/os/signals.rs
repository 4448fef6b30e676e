//! Keeps a library that is being loaded from taking over the program's signals.

use std::{mem, ptr};

/// Linux's standard signals end here. The C library keeps the next few for itself.
const LAST_SIGNAL: i32 = 31;

/// Runs `load`, and puts back the handlers and the signal stack that it has changed.
pub(crate) fn keeping_handlers<T>(load: impl FnOnce() -> T) -> T {
    let before = Vec::from_iter((1..=LAST_SIGNAL).map(|signal| (signal, action(signal))));
    // SAFETY: it is plain data, which the call fills in.
    let stack = unsafe {
        let mut stack = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack
    };
    let loaded = load();
    for (signal, old) in before {
        if action(signal).sa_sigaction != old.sa_sigaction {
            // SAFETY: this was in force a moment ago.
            unsafe { libc::sigaction(signal, &old, ptr::null_mut()) };
        }
    }
    // SAFETY: so was this, on this thread.
    unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
    loaded
}

fn action(signal: i32) -> libc::sigaction {
    // SAFETY: it is plain data, which the call fills in.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}
