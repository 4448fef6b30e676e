//! What stands in for `linux.rs` on other systems.

use std::{io, io::IoSlice};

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
