//! The ranks and all that they start, and which of those processes a signal goes to.

use std::{collections::HashSet, io, process::Command};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, test_kill_process_group,
    wait,
};

use super::{
    descendants,
    descendants::Process,
    process,
    process::{End, RankProcess, Setup},
    signals::Received,
};

/// Dropping it kills them all.
pub struct Ranks {
    ranks: Vec<RankProcess>,
    /// The launcher's process group, which rank 0 may share with the rest of a pipeline.
    own_group: Pid,
    /// Children that the launcher had before, such as the `tee` of a shell's `> >(tee log)`.
    unrelated: HashSet<Pid>,
    /// Processes that a signal to end has not reached, as they ignore it or have left their group.
    unwarned: HashSet<Pid>,
}

impl Ranks {
    pub fn new() -> Self {
        process::adopt_orphans();
        let earlier = descendants::scan(&HashSet::new()).unwrap_or_default();
        // SAFETY: this call touches no memory. Unlike its safe twin, it allows for a result of 0.
        let own_group = Pid::from_raw(unsafe { libc::getpgrp() }).unwrap_or_else(getpid);
        let unrelated = earlier.iter().map(|process| process.pid).collect();
        Self { ranks: Vec::new(), own_group, unrelated, unwarned: HashSet::new() }
    }

    pub fn spawn(&mut self, command: Command, setup: &Setup) -> io::Result<()> {
        self.ranks.push(RankProcess::spawn(command, setup)?);
        Ok(())
    }

    /// Collects the children that have ended, and returns the ranks among them.
    pub fn reap(&mut self) -> Vec<(End, usize)> {
        let mut ends = Vec::new();
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            self.unrelated.remove(&pid);
            if let Some(rank) = self.running_rank(pid) {
                self.ranks[rank].has_ended = true;
                ends.push((status.into(), rank));
            }
        }
        ends
    }

    /// Whether the processes that the launcher started have ended. Their children may not have.
    pub fn have_ended(&self) -> bool {
        self.ranks.iter().all(|rank| rank.has_ended)
    }

    /// Those that have not, by the order in which they were started.
    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.ranks.len()).filter(|&nth| !self.ranks[nth].has_ended)
    }

    pub fn are_gone(&self) -> bool {
        self.have_ended() && self.scan().is_empty()
    }

    /// Passes on a signal to end, to the ranks' process groups.
    ///
    /// A process in another group may have a launcher of its own, which would pass it on again. So
    /// that one is left to [`Self::terminate_orphans`].
    pub fn terminate(&mut self, received: Received) {
        let (processes, groups) = (self.scan(), self.groups());
        self.signal_groups(&processes, received);
        for process in &processes {
            // One that has had the signal may be ignoring it only while it cleans up.
            let ignores =
                process.ignores(received.signal) && !self.has_had(process.group, received);
            if ignores || !groups.contains(&process.group) {
                self.unwarned.insert(process.pid);
            }
        }
        send(processes.iter().filter(|process| process.is_stopped), Signal::CONT);
    }

    /// Sends SIGTERM to the processes that were passed over, once no parent is left to end them.
    pub fn terminate_orphans(&mut self) {
        if self.unwarned.is_empty() {
            return;
        }
        let mut processes = self.scan();
        processes
            .retain(|it| self.unwarned.contains(&it.pid) && self.running_rank(it.pid).is_none());
        let launcher = getpid();
        let orphans = processes.iter().filter(|process| process.parent == launcher);
        let groups: HashSet<Pid> = orphans.map(|orphan| orphan.group).collect();
        processes.retain(|it| groups.contains(&it.group) && self.unwarned.remove(&it.pid));
        send(&processes, Signal::TERM);
    }

    /// Passes on a signal that is only news, to the processes of each rank that handle it. It would
    /// kill a wrapper or a worker that does not. If none does, all get it.
    pub fn notify(&self, received: Received) {
        let processes = self.scan();
        let mut handlers = processes.clone();
        handlers.retain(|process| process.catches(received.signal));
        for group in self.groups().into_iter().filter(|&group| !self.has_had(group, received)) {
            let mut own = handlers.iter().filter(|process| process.group == group).peekable();
            match own.peek() {
                Some(_) => send(own, received.signal),
                None => self.signal_group(&processes, group, received.signal),
            }
        }
    }

    pub fn suspend(&self, received: Received) {
        let (processes, groups) = (self.scan(), self.groups());
        self.signal_groups(&processes, received);
        // In a session of its own, a process would not be stopped by SIGTSTP.
        send(processes.iter().filter(|process| !groups.contains(&process.group)), Signal::STOP);
    }

    /// Sends `signal` to every process.
    pub fn signal_all(&self, signal: Signal) {
        let processes = self.scan();
        let groups: HashSet<Pid> = processes.iter().map(|process| process.group).collect();
        groups.into_iter().for_each(|group| self.signal_group(&processes, group, signal));
    }

    fn signal_groups(&self, processes: &[Process], received: Received) {
        for group in self.groups().into_iter().filter(|&group| !self.has_had(group, received)) {
            self.signal_group(processes, group, received.signal);
        }
    }

    fn signal_group(&self, processes: &[Process], group: Pid, signal: Signal) {
        let mut members = processes.iter().filter(|process| process.group == group);
        if group == self.own_group {
            send(members, signal);
        } else if members.next().is_some() {
            // Without a member of ours, its number could be another's by now.
            let _ = kill_process_group(group, signal);
        }
    }

    /// A terminal signals the launcher's whole group.
    fn has_had(&self, group: Pid, received: Received) -> bool {
        received.is_from_terminal && group == self.own_group
    }

    fn groups(&self) -> HashSet<Pid> {
        self.ranks.iter().map(|rank| self.group(rank)).collect()
    }

    fn group(&self, rank: &RankProcess) -> Pid {
        if rank.has_own_group { rank.pid } else { self.own_group }
    }

    fn running_rank(&self, pid: Pid) -> Option<usize> {
        self.ranks.iter().position(|rank| rank.pid == pid && !rank.has_ended)
    }

    /// Where the system lists no processes, each rank stands for its group.
    fn scan(&self) -> Vec<Process> {
        descendants::scan(&self.unrelated).unwrap_or_else(|| {
            let is_there = |rank: &&RankProcess| {
                !rank.has_ended || (rank.has_own_group && test_kill_process_group(rank.pid).is_ok())
            };
            let left = self.ranks.iter().filter(is_there);
            left.map(|rank| Process::child(rank.pid, self.group(rank))).collect()
        })
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.signal_all(Signal::KILL);
    }
}

fn send<'a>(processes: impl IntoIterator<Item = &'a Process>, signal: Signal) {
    for process in processes {
        // It fails only if the process is gone, or has become another user's.
        let _ = kill_process(process.pid, signal);
    }
}
