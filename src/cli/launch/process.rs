//! One rank's process, in Unix terms.

use std::{
    fmt, io,
    os::unix::process::CommandExt,
    process::{Child, Command},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// A rank and whatever it starts, as one process group. Dropping it kills them all.
pub struct RankProcess {
    child: Child,
    has_ended: bool,
}

/// How a process ended. Likelier causes of a job's failure sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Killed(i32),
    Exited(i32),
}

impl RankProcess {
    pub fn spawn(mut command: Command, cores: Option<&[usize]>) -> io::Result<Self> {
        command.process_group(0);
        #[cfg(target_os = "linux")]
        linux::prepare(&mut command, cores);
        Ok(Self { child: command.spawn()?, has_ended: false })
    }

    /// How it ended, the first time that this is asked afterwards.
    pub fn poll(&mut self) -> io::Result<Option<End>> {
        if self.has_ended {
            return Ok(None);
        }
        // It is left a zombie, so that its group's number is not reused while we may signal it.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?;
        self.has_ended = status.is_some();
        Ok(status.map(|status| match status.terminating_signal() {
            Some(signal) => End::Killed(signal),
            None => End::Exited(status.exit_status().unwrap_or(1)),
        }))
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn signal(&self, signal: i32) {
        if let Some(signal) = Signal::from_named_raw(signal) {
            // It fails only if nothing is left to signal.
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }
}

impl Drop for RankProcess {
    fn drop(&mut self) {
        self.signal(Signal::KILL.as_raw());
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl End {
    pub fn is_success(self) -> bool {
        self == Self::Exited(0)
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Killed(signal) => write!(f, "was killed by {}", signal_name(signal)),
            Self::Exited(status) => write!(f, "exited with status {status}"),
        }
    }
}

pub fn signal_name(signal: i32) -> String {
    let name = signal_hook::low_level::signal_name(signal);
    name.map_or_else(|| format!("signal {signal}"), String::from)
}

/// The cores that this process may use, where ranks can be bound to them.
pub fn cores() -> Option<Vec<usize>> {
    #[cfg(target_os = "linux")]
    return linux::cores();
    #[cfg(not(target_os = "linux"))]
    None
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{io, os::unix::process::CommandExt, process::Command};

    use rustix::{
        process::{Signal, getpid, getppid, set_parent_process_death_signal},
        thread::{CpuSet, sched_getaffinity, sched_setaffinity},
    };

    pub fn cores() -> Option<Vec<usize>> {
        let allowed = sched_getaffinity(None).ok()?;
        Some((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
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
}
