//! Waits until a rank has done all that it can do, so that the machine's load does not matter.

use std::{
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use rankwise_core::Rank;
use rankwise_net::forwarding::protocol;

use super::{Processes, activity, link::Link, process::News};
use crate::cli::Outcome;

/// Between two looks at a rank that says nothing.
const PAUSES: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(2)];
/// For so long nothing in the job must have run, before a rank is taken to wait for another one outside a call.
const SILENCE: Duration = Duration::from_millis(10);
/// A rank that has gone to sleep this often, and for this long, is taken to poll for something.
const MANY_NAPS: (u32, Duration) = (10, Duration::from_secs(1));
/// A thread that runs for this long while another is in a call may be spinning until that ends.
const LONGEST_RUN: Duration = Duration::from_secs(10);

/// The pauses of one wait.
fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(PAUSES[0]), |pause| Some(PAUSES[1].min(*pause * 2)))
}

impl Processes {
    /// Until `rank` has joined or ended. With `or_sleeps`, also until it waits for others.
    pub(super) fn await_hello(&mut self, rank: Rank, or_sleeps: bool) -> Outcome {
        let mut was_asleep = None;
        for pause in pauses() {
            let process = &mut self.ranks[rank].process;
            if process.hello.is_some() || process.end.is_some() {
                break;
            }
            let start = Instant::now();
            self.receive(rank, 5 * pause)?;
            if start.elapsed() >= 5 * PAUSES[1] {
                // It may be waiting for one whose pipe is full.
                self.ranks.iter_mut().for_each(|other| other.process.read_output());
                let asleep =
                    or_sleeps.then(|| activity::asleep([self.ranks[rank].process.pid()])).flatten();
                if asleep.is_some() && std::mem::replace(&mut was_asleep, asleep) == asleep {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Until `rank` has ended, or none of its threads will do anything before another rank has.
    pub(super) fn await_calm(&mut self, rank: Rank) -> Outcome {
        let (start, mut naps, mut last_nap, mut silence) = (Instant::now(), 0, None, None);
        let mut pauses = pauses();
        while !self.has_stopped(rank) {
            let is_in_call = self.ranks[rank].calls.threads.has_callers();
            // Most ranks have one thread, and are back long before this.
            let pause = if is_in_call { pauses.next().unwrap_or_default() } else { PAUSES[1] };
            if self.receive(rank, pause)? {
                continue;
            }
            let (pid, only_polls) =
                (self.ranks[rank].process.pid(), self.ranks[rank].calls.threads.only_polls);
            let is_debugged = self.launcher.is_debugged(rank);
            let Some(own) = activity::asleep([pid]) else {
                if is_in_call && !is_debugged && (only_polls || start.elapsed() > LONGEST_RUN) {
                    return Ok(self.give_up_on_threads(rank));
                }
                continue;
            };
            if activity::is_napping(pid) {
                naps += u32::from(last_nap.replace(own) != Some(own));
                match only_polls || naps >= MANY_NAPS.0 && start.elapsed() > MANY_NAPS.1 {
                    true if is_in_call => return Ok(self.give_up_on_threads(rank)),
                    true => break,
                    false => continue,
                }
            }
            let is_silent = is_in_call || {
                let all = self.all_asleep();
                silence.take_if(|(earlier, _)| Some(*earlier) != all);
                all.is_some_and(|all| {
                    silence.get_or_insert((all, Instant::now())).1.elapsed() > SILENCE
                })
            };
            if is_silent
                && !self.receive(rank, Duration::ZERO)?
                && self.ranks[rank].process.is_connected()
            {
                break;
            }
        }
        Ok(())
    }

    /// Looks whether a rank that was outside a call has come back, once all that could lead to that has happened.
    pub(super) fn await_return(
        &mut self,
        rank: Rank,
        has_job_moved: bool,
        pause: Duration,
    ) -> Outcome {
        let mut has_news = self.receive(rank, pause)?;
        let start = Instant::now();
        while has_job_moved && !has_news && start.elapsed() < LONGEST_RUN {
            let is_calm = self.all_asleep().is_some();
            has_news = self.receive(rank, if is_calm { Duration::ZERO } else { PAUSES[1] })?;
            if is_calm {
                break;
            }
        }
        if has_news && !has_job_moved {
            self.note_irregularity(format!("rank {rank} has waited for something outside the job"));
        }
        if has_news { self.await_calm(rank) } else { Ok(()) }
    }

    fn has_stopped(&self, rank: Rank) -> bool {
        let own = &self.ranks[rank];
        own.process.end.is_some() || own.calls.threads.has_callers() && !own.calls.has_threads
    }

    fn all_asleep(&self) -> Option<activity::Asleep> {
        let alive = self.ranks.iter().filter(|rank| rank.process.end.is_none());
        activity::asleep(alive.map(|rank| rank.process.pid()))
    }

    fn give_up_on_threads(&mut self, rank: Rank) {
        self.ranks[rank].calls.threads.only_polls = true;
        self.note_irregularity(format!(
            "a thread of rank {rank} keeps running while another is in a call"
        ));
    }

    /// Takes in what `rank` says and writes within `patience`. Returns whether it has said anything, or ended.
    pub(super) fn receive(&mut self, rank: Rank, patience: Duration) -> Outcome<bool> {
        let listener = self.listener.as_ref().map(AsFd::as_fd);
        let news = self.ranks[rank].process.receive(patience, listener)?;
        self.pass_output_on(rank)?;
        match news {
            News::Message(message) => self.handle(rank, message),
            News::Other => return Ok(self.accept().map(|()| false)?),
            News::Nothing => return Ok(self.ranks[rank].process.end.is_some()),
        }
        Ok(true)
    }

    fn accept(&mut self) -> io::Result<()> {
        let Some(listener) = &self.listener else { return Ok(()) };
        let (socket, _) = listener.accept()?;
        let rank = protocol::receive::<Rank>(&socket).ok();
        let process = rank.and_then(|rank| self.ranks.get_mut(rank)).map(|rank| &mut rank.process);
        if let Some(process) = process.filter(|process| !process.is_connected()) {
            process.connect(Link::new(socket));
        }
        Ok(())
    }
}
