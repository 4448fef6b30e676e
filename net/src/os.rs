//! What only some operating systems offer.

use mio::net::TcpStream;

/// Whether the peer's host has acknowledged all that was written, so that closing loses nothing.
#[cfg(target_os = "linux")]
pub(crate) fn is_delivered(stream: &TcpStream) -> bool {
    use std::os::fd::AsRawFd;

    let mut unacknowledged: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int` to the pointer.
    let status = unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut unacknowledged) };
    status == 0 && unacknowledged == 0
}

/// Elsewhere only the peer's hanging up shows that.
#[cfg(not(target_os = "linux"))]
pub(crate) fn is_delivered(_: &TcpStream) -> bool {
    false
}

/// Has `hook` run when the process calls `exit`.
#[cfg(target_os = "linux")]
pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: it only stores the pointer, to a function that lasts as long as the process.
    unsafe { libc::atexit(hook) };
}

/// Elsewhere such an exit counts as a crash.
#[cfg(not(target_os = "linux"))]
pub(crate) fn at_exit(_: extern "C" fn()) {}
