//! Whether processes are at work, by Linux's `/proc`. Elsewhere all seem asleep.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
    time::Duration,
};

use rustix::process::Pid;

/// Some processes and their descendants, of which no thread could run.
#[derive(Clone, Copy, PartialEq)]
pub struct Asleep {
    /// The processor time that they have used. While it stays the same, so does all else.
    used: Duration,
}

/// `None` unless all were asleep at one moment.
pub fn asleep(roots: impl IntoIterator<Item = Pid>) -> Option<Asleep> {
    let seen = family(roots, |thread| {
        // The name before it may hold anything, in up to 15 bytes.
        let mut start = [0; 48];
        let _ = File::open(thread.join("stat")).and_then(|mut it| it.read(&mut start));
        let state = start.rsplit(|&byte| byte == b')').next().and_then(|rest| rest.get(1));
        matches!(state, Some(b'S' | b'Z' | 0) | None)
    })?;
    // A thread may have woken one that had been looked at, and gone to sleep before its own turn.
    let is_unchanged = seen.iter().all(|&(pid, used)| processor_time(pid) == used);
    is_unchanged.then(|| Asleep { used: seen.iter().map(|(_, used)| *used).sum() })
}

/// The processor time of some processes and their descendants.
pub fn used_by(roots: impl IntoIterator<Item = Pid>) -> Duration {
    family(roots, |_| true).into_iter().flatten().map(|(_, used)| used).sum()
}

/// The processes, each with its processor time so far, if `admits` holds for the folder of every thread.
fn family(
    roots: impl IntoIterator<Item = Pid>,
    admits: impl Fn(&Path) -> bool,
) -> Option<Vec<(Pid, Duration)>> {
    let mut unseen = Vec::from_iter(roots.into_iter().map(|pid| (pid, processor_time(pid))));
    let mut seen = Vec::new();
    while let Some((pid, used)) = unseen.pop() {
        for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            admits(&thread.path()).then_some(())?;
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            let children = children.split(' ').filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
            unseen.extend(children.map(|child| (child, processor_time(child))));
        }
        seen.push((pid, used));
    }
    Some(seen)
}

#[cfg(target_os = "linux")]
fn processor_time(pid: Pid) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: each call only fills in its last argument.
    unsafe {
        if libc::clock_getcpuclockid(pid.as_raw_pid(), &mut clock) == 0 {
            libc::clock_gettime(clock, &mut time);
        }
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub enum Among {
    FirstThread,
    AllThreads,
}

/// Whether a thread is in `sleep` and so will go on by itself.
#[cfg(target_os = "linux")]
pub fn is_napping(pid: Pid, among: Among) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.take(if matches!(among, Among::FirstThread) { 1 } else { usize::MAX }).any(|thread| {
        let call = fs::read_to_string(thread.path().join("syscall")).unwrap_or_default();
        let number = call.split(' ').next().and_then(|number| number.parse().ok());
        matches!(number, Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep))
    })
}

#[cfg(not(target_os = "linux"))]
fn processor_time(_: Pid) -> Duration {
    Duration::ZERO
}

#[cfg(not(target_os = "linux"))]
pub fn is_napping(_: Pid, _: Among) -> bool {
    false
}

/// The bytes that it has written to, and that others like it will not share.
pub fn own_memory(pid: Pid) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes = |name| {
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        value.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    };
    ["RssAnon:", "VmPTE:"].into_iter().filter_map(kibibytes).sum::<u64>() << 10
}
