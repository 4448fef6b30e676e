//! What only some operating systems offer.

use std::io::{self, IoSlice};

use mio::net::TcpStream;

/// A vectored write that raises no SIGPIPE, of which a C program would die.
#[cfg(target_os = "linux")]
pub(crate) fn send(stream: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    socket2::SockRef::from(stream).send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
}

/// Elsewhere the program has to ignore that signal, as Rust's do.
#[cfg(not(target_os = "linux"))]
pub(crate) fn send(mut stream: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    io::Write::write_vectored(&mut stream, slices)
}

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

/// Has `hook` run in the child of every `fork`. It may only do what a signal handler may.
#[cfg(target_os = "linux")]
pub(crate) fn in_forked_child(hook: extern "C" fn()) {
    // SAFETY: as in `at_exit`.
    unsafe { libc::pthread_atfork(None, None, Some(hook)) };
}

/// Elsewhere a child must not touch its parent's communicators.
#[cfg(not(target_os = "linux"))]
pub(crate) fn in_forked_child(_: extern "C" fn()) {}

/// Has the system hold back connections until they have sent something, or half a minute has passed.
#[cfg(target_os = "linux")]
pub(crate) fn defer_accepting(listener: &mio::net::TcpListener) {
    use std::os::fd::AsRawFd;

    let seconds: libc::c_int = 30;
    let (value, length) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: the descriptor is open, and this option reads one `int` from the pointer.
    unsafe {
        libc::setsockopt(listener.as_raw_fd(), libc::SOL_TCP, libc::TCP_DEFER_ACCEPT, value, length)
    };
}

/// Elsewhere silent connections wait in the process.
#[cfg(not(target_os = "linux"))]
pub(crate) fn defer_accepting(_: &mio::net::TcpListener) {}
