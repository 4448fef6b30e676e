//! Tells a forked child from its parent, whose links it must leave alone.

use std::sync::{
    Once,
    atomic::{AtomicU32, Ordering},
};

/// How many forks lie between the first process and this one.
static DEPTH: AtomicU32 = AtomicU32::new(0);

/// The process that something was made in.
#[derive(Clone, Copy)]
pub(crate) struct Birthplace(u32);

impl Birthplace {
    pub fn here() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| crate::os::in_forked_child(descend));
        Self(DEPTH.load(Ordering::Relaxed))
    }

    /// Unlike asking for the process's number, this makes no system call.
    #[inline]
    pub fn is_here(self) -> bool {
        self.0 == DEPTH.load(Ordering::Relaxed)
    }
}

extern "C" fn descend() {
    DEPTH.fetch_add(1, Ordering::Relaxed);
}
