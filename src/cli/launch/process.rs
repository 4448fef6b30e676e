//! Starts one rank's process, and says how it ended.

use std::{
    fmt, io,
    os::unix::{
        net::UnixStream,
        process::{CommandExt, ExitStatusExt},
    },
    process::{Command, ExitStatus},
};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitStatus, getrlimit, setrlimit};
pub use system::{adopt_orphans, cores};

use super::signals;

/// Descriptors that the launcher may have inherited, or needs for itself.
const SPARE_FILES: u64 = 64;

pub struct Setup<'a> {
    pub cores: Option<&'a [usize]>,
    pub file_limit: FileLimit,
    /// Whether it leads a process group. If not, it stays in the launcher's.
    pub has_own_group: bool,
    /// Whether the launcher can spare descriptors for it.
    pub has_files: bool,
}

pub struct RankProcess {
    pub pid: Pid,
    pub has_own_group: bool,
    pub has_ended: bool,
    /// Closing these kills its process group.
    _sockets: Option<[UnixStream; 2]>,
}

impl RankProcess {
    pub fn spawn(mut command: Command, setup: &Setup) -> io::Result<Self> {
        let Setup { cores, file_limit, has_own_group, has_files } = *setup;
        if has_own_group {
            command.process_group(0);
        }
        // SAFETY: the closure makes one system call; it takes no lock and allocates nothing.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, file_limit.inherited)?)) };
        system::prepare(&mut command, cores);
        let pid = Pid::from_child(&command.spawn()?);
        let sockets = (has_own_group && has_files).then(|| system::kill_on_close(pid)).flatten();
        Ok(Self { pid, has_own_group, has_ended: false, _sockets: sockets })
    }
}

/// The limit on descriptors, which the launcher raises for itself alone.
#[derive(Clone, Copy)]
pub struct FileLimit {
    inherited: Rlimit,
}

impl FileLimit {
    pub fn raise() -> Self {
        let inherited = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: inherited.maximum, ..inherited });
        Self { inherited }
    }

    pub fn allows(self, files: usize) -> bool {
        getrlimit(Resource::Nofile).current.is_none_or(|limit| files as u64 + SPARE_FILES <= limit)
    }
}

/// How a process ended. Likelier causes of a job's failure sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Killed(i32),
    Exited(i32),
}

impl End {
    pub fn is_success(self) -> bool {
        self == Self::Exited(0)
    }

    /// What a shell would have in `$?`.
    pub fn status(self) -> u8 {
        match self {
            Self::Killed(signal) => (128 + signal) as u8,
            Self::Exited(status) => status as u8,
        }
    }
}

impl From<WaitStatus> for End {
    fn from(status: WaitStatus) -> Self {
        match status.terminating_signal() {
            Some(signal) => Self::Killed(signal),
            None => Self::Exited(status.exit_status().unwrap_or(1)),
        }
    }
}

impl From<ExitStatus> for End {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Exited(status.code().unwrap_or(1)), Self::Killed)
    }
}

impl From<Signal> for End {
    fn from(signal: Signal) -> Self {
        Self::Killed(signal.as_raw())
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Killed(signal) => write!(f, "was killed by {}", signals::name(signal)),
            Self::Exited(status) => write!(f, "exited with status {status}"),
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::{
        io,
        os::{
            fd::AsRawFd,
            unix::{net::UnixStream, process::CommandExt},
        },
        process::Command,
    };

    use rustix::{
        process::{
            Pid, Signal, getpid, getppid, set_child_subreaper, set_parent_process_death_signal,
        },
        thread::{CpuSet, sched_getaffinity, sched_setaffinity},
    };

    /// The `libc` crate lacks it.
    const F_SETSIG: libc::c_int = 10;

    /// The cores that this process may use, where ranks can be bound to them.
    pub fn cores() -> Option<Vec<usize>> {
        let allowed = sched_getaffinity(None).ok()?;
        Some((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
    }

    /// Makes the launcher the parent of each descendant that loses its own, so that none escapes.
    pub fn adopt_orphans() {
        let _ = set_child_subreaper(Some(getpid()));
    }

    /// Binds the rank to `cores`, and has it die with the launcher even if that is killed outright.
    pub fn prepare(command: &mut Command, cores: Option<&[usize]>) {
        let share = cores.map(|cores| {
            let mut share = CpuSet::new();
            cores.iter().for_each(|&core| share.set(core));
            share
        });
        let launcher = getpid();
        let before_exec = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(launcher) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            if let Some(share) = &share {
                sched_setaffinity(None, share)?;
            }
            Ok(())
        };
        // SAFETY: the closure makes only system calls; it takes no lock and allocates nothing.
        unsafe { command.pre_exec(before_exec) };
    }

    /// Extends that to the rank's children, by signal-driven I/O: whichever of the two sockets is
    /// closed first, the other has news for its owner, `group`, and the signal for it is SIGKILL.
    pub fn kill_on_close(group: Pid) -> Option<[UnixStream; 2]> {
        let sockets: [UnixStream; 2] = UnixStream::pair().ok()?.into();
        for socket in &sockets {
            for (request, value) in [
                (libc::F_SETOWN, -group.as_raw_pid()),
                (F_SETSIG, libc::SIGKILL),
                (libc::F_SETFL, libc::O_ASYNC),
            ] {
                // SAFETY: the descriptor is open, and these requests take an integer.
                unsafe { libc::fcntl(socket.as_raw_fd(), request, value) };
            }
        }
        Some(sockets)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::{os::unix::net::UnixStream, process::Command};

    pub fn cores() -> Option<Vec<usize>> {
        None
    }

    pub fn adopt_orphans() {}

    pub fn prepare(_: &mut Command, _: Option<&[usize]>) {}

    pub fn kill_on_close(_: rustix::process::Pid) -> Option<[UnixStream; 2]> {
        None
    }
}
