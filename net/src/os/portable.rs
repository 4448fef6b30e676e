//! What stands in for `linux.rs` on other systems.

use std::{
    io,
    io::IoSlice,
    sync::atomic::{AtomicU32, Ordering},
};

use mio::net::TcpStream;

pub(crate) const HOST_DOWN: &[i32] = &[libc::EHOSTDOWN];
pub(crate) const TELLS_EXIT_STATUS: bool = false;

/// The program has to ignore that signal, as Rust's do.
pub(crate) fn send(mut stream: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    io::Write::write_vectored(&mut stream, slices)
}

/// Only the peer's hanging up shows that.
pub(crate) fn is_delivered(_: &TcpStream) -> bool {
    false
}

/// Such an exit counts as a crash.
pub(crate) fn at_exit(_: fn(u8)) {}

/// A child must not touch its parent's communicators.
pub(crate) fn at_fork(_: extern "C" fn(), _: extern "C" fn(), _: extern "C" fn()) {}

/// Silent connections wait in the process.
pub(crate) fn defer_accepting(_: &mio::net::TcpListener) {}

/// A child cannot be told from its parent.
pub(crate) fn mark(_: &str) {}

pub(crate) fn marked_ancestor(_: &str) -> Option<u32> {
    None
}

/// So no deadlock is found, unless the program promises to be single-threaded.
pub(crate) fn threads() -> Option<usize> {
    None
}

pub(crate) fn may_have_threads() -> bool {
    true
}

pub(crate) fn thread_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    thread_local!(static OWN: u32 = NEXT.fetch_add(1, Ordering::Relaxed));
    OWN.with(|own| *own)
}

pub(crate) fn die_with_parent() {}

pub(crate) fn flush_output() {
    // SAFETY: a null pointer stands for all files.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// A full disk then shows only as SIGBUS.
pub(crate) fn allocate(file: &std::fs::File, bytes: std::ops::Range<usize>) -> io::Result<()> {
    file.set_len(file.metadata()?.len().max(bytes.end as u64))
}

pub(crate) fn has_rdma_device() -> bool {
    false
}

/// Every slow yield is taken for one.
pub(crate) fn involuntary_switches() -> Option<u64> {
    None
}
