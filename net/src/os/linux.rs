//! What only Linux offers.

use std::{
    fs, io, io::IoSlice, iter, mem, ops::Range, os::fd::AsRawFd, path::PathBuf, process, ptr,
    sync::LazyLock,
};

use mio::net::TcpStream;
use rustix::fs::{Access, MemfdFlags, access, memfd_create};

/// What ICMP can say of a host, beyond the errors that `io::ErrorKind` has names for.
pub(crate) const HOST_DOWN: &[i32] = &[libc::EHOSTDOWN, libc::ENONET];

/// A vectored write that raises no SIGPIPE, of which a C program would die.
pub(crate) fn send(stream: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    socket2::SockRef::from(stream).send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
}

/// Whether the peer's host has acknowledged all that was written, so that closing loses nothing.
pub(crate) fn is_delivered(stream: &TcpStream) -> bool {
    let mut unacknowledged: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int` to the pointer.
    let status = unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut unacknowledged) };
    status == 0 && unacknowledged == 0
}

/// Whether the hook of [`at_exit`] is given the real status, and not always 0.
pub(crate) const TELLS_EXIT_STATUS: bool = cfg!(target_env = "gnu");

/// Has `hook` run when the process calls `exit`, with the status.
///
/// glibc passes that to the hooks of `__cxa_atexit` as to those of `on_exit`, but only the former are
/// withdrawn when their library is unloaded.
pub(crate) fn at_exit(hook: fn(u8)) {
    use libc::{c_int, c_void};

    type Handler = extern "C" fn(*mut c_void, c_int);
    unsafe extern "C" {
        static __dso_handle: u8;
        fn __cxa_atexit(handler: Handler, argument: *mut c_void, library: *const u8) -> c_int;
    }
    extern "C" fn handle(hook: *mut c_void, status: c_int) {
        // SAFETY: the argument was made from such a function, below.
        let hook = unsafe { std::mem::transmute::<*mut c_void, fn(u8)>(hook) };
        hook(if TELLS_EXIT_STATUS { status as u8 } else { 0 });
    }
    // SAFETY: it only stores the pointers, to functions that last as long as this library.
    unsafe { __cxa_atexit(handle, hook as *mut c_void, &raw const __dso_handle) };
}

/// Has the hooks run around every `fork`. The child's may only do what a signal handler may.
pub(crate) fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: as in `at_exit`.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// Has the system hold back connections until they have sent something, or half a minute has passed.
pub(crate) fn defer_accepting(listener: &mio::net::TcpListener) {
    let seconds: libc::c_int = 30;
    let (value, length) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: the descriptor is open, and this option reads one `int` from the pointer.
    unsafe {
        libc::setsockopt(listener.as_raw_fd(), libc::SOL_TCP, libc::TCP_DEFER_ACCEPT, value, length)
    };
}

/// Bounds a walk that process numbers, if they are reused meanwhile, could lead in a circle.
const MOST_ANCESTORS: usize = 64;

/// The mark is the name of an empty mapping, which takes no descriptor and shows in `/proc`.
pub(crate) fn mark(label: &str) {
    if marker("self", label).is_some() {
        return;
    }
    if let Ok(file) = memfd_create(format!("{label}{}", process::id()), MemfdFlags::CLOEXEC) {
        // SAFETY: nothing ever reads or writes the mapping.
        mem::forget(unsafe { memmap2::MmapOptions::new().len(1).map_copy_read_only(&file) });
    }
}

pub(crate) fn marked_ancestor(label: &str) -> Option<u32> {
    // A forked child has a copy of its parent's mark.
    if let Some(pid) = marker("self", label) {
        return (pid != process::id()).then_some(pid);
    }
    let [parent, leader] = parent_and_group("self")?;
    let ancestors =
        iter::successors(Some(parent), |pid| parent_and_group(pid).map(|[parent, _]| parent));
    // An orphan has lost its ancestors, but not its process group.
    ancestors.take(MOST_ANCESTORS).chain([leader]).find_map(|pid| marker(&pid, label))
}

/// The process that made the mark which `pid` has.
fn marker(pid: &str, label: &str) -> Option<u32> {
    read(pid, "maps")?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

fn parent_and_group(pid: &str) -> Option<[String; 2]> {
    let stat = read(pid, "stat")?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(1);
    Some([fields.next()?.into(), fields.next()?.into()])
}

fn read(pid: &str, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into())
}

/// How many threads this process has.
pub(crate) fn threads() -> Option<usize> {
    Some(std::fs::read_dir("/proc/self/task").ok()?.count())
}

/// False only if this process has never started a thread. It makes no system call.
pub(crate) fn may_have_threads() -> bool {
    static FLAG: LazyLock<usize> = LazyLock::new(|| {
        // SAFETY: it only looks a name up. glibc has had this one since 2.32.
        unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr()) }
            .expose_provenance()
    });
    // SAFETY: it is a byte that is written only while there is one thread.
    unsafe { ptr::with_exposed_provenance::<u8>(*FLAG).as_ref() }.is_none_or(|&flag| flag == 0)
}

/// Later threads nearly always have greater ones.
pub(crate) fn thread_number() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

pub(crate) fn die_with_parent() {
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
}

/// That of C's `stdout`.
pub(crate) fn flush_output() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: C's library keeps it valid, even once it is closed.
    unsafe { libc::fflush(stdout) };
}

/// Lengthens `file`, with blocks on the disk, so that writing to a mapping of it cannot fail.
pub(crate) fn allocate(file: &fs::File, bytes: Range<usize>) -> io::Result<()> {
    // SAFETY: the descriptor is open. Where the file system lacks the call, the library writes zeros.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), bytes.start as _, bytes.len() as _) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// Whether an RDMA device has a port that is up, and can be opened. A container may see one that it cannot.
pub(crate) fn has_rdma_device() -> bool {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let ports =
        entries("/sys/class/infiniband".into()).flat_map(|it| entries(it.path().join("ports")));
    let mut states = ports.flat_map(|port| fs::read_to_string(port.path().join("state")));
    let can_open = |node: fs::DirEntry| {
        node.file_name().as_encoded_bytes().starts_with(b"uverbs")
            && access(node.path(), Access::READ_OK | Access::WRITE_OK).is_ok()
    };
    states.any(|state| state.contains("ACTIVE")) && entries("/dev/infiniband".into()).any(can_open)
}

/// How often the calling thread has had to leave its core to another, by a yield too.
pub(crate) fn involuntary_switches() -> Option<u64> {
    // SAFETY: it is plain data, which the call fills in.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::getrusage(libc::RUSAGE_THREAD, &mut usage) == 0).then_some(usage.ru_nivcsw as u64)
    }
}
