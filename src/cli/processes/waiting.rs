//! Waits until a rank has done all that it can do, so that the machine's load does not matter.

use std::{
    io,
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use rankwise_core::Rank;
use rankwise_net::forwarding::protocol;
use rustix::process::Pid;

use super::{
    Processes, RankState,
    activity::{self, Among, Asleep},
    link::Link,
    process::{News, Process},
};
use crate::cli::Outcome;

/// Between two looks at a rank that says nothing. The first is for one that has other threads.
const LEAST_PAUSE: Duration = Duration::from_micros(50);
const PAUSE: Duration = Duration::from_millis(2);
/// A rank that has not run for this long, with all others asleep, is taken to wait for one of them.
const SILENCE: Duration = Duration::from_millis(10);
/// If it keeps waking, it is taken to once the whole job has been seen asleep this often.
const MOST_LOOKS_AT_THE_JOB: u32 = 200;
/// A rank that has gone to sleep this often, and for this long, is taken to poll for something.
const MANY_NAPS: u32 = 10;
const LONG_SLEEP: Duration = Duration::from_secs(1);
/// Threads that use this much processor time while another waits may be spinning until that goes on.
const LONGEST_RUN: Duration = Duration::from_secs(20);

/// What the looks at a silent rank have shown.
#[derive(Default)]
struct Looks {
    waited: Duration,
    naps: u32,
    last_nap: Option<Asleep>,
    job_asleep: u32,
    run: Run,
    silent_since: Option<(Asleep, Instant)>,
}

/// The processor time of the job, when it was first looked at.
#[derive(Default)]
struct Run(Option<Duration>);

enum State {
    /// It may yet go on by itself.
    Busy,
    Calm,
    /// It is not waited for any longer, as it does this.
    Restless(&'static str),
}

impl State {
    fn restless_if(is_restless: bool, activity: &'static str) -> Self {
        if is_restless { Self::Restless(activity) } else { Self::Busy }
    }
}

impl Processes {
    /// Until `rank` has joined or ended. With `or_sleeps`, also until it seems to wait for others.
    pub(super) fn await_hello(&mut self, rank: Rank, or_sleeps: bool) -> Outcome {
        let mut sleeps = 0;
        while let Process { hello: None, end: None, .. } = self.ranks[rank].process
            && sleeps < MANY_NAPS
        {
            let start = Instant::now();
            self.receive(rank, SILENCE)?;
            if start.elapsed() >= SILENCE {
                // It may be waiting for one whose pipe is full.
                self.ranks.iter_mut().for_each(|other| other.process.read_output());
                let is_asleep =
                    or_sleeps && activity::asleep([self.ranks[rank].process.pid()]).is_some();
                sleeps = if is_asleep { sleeps + 1 } else { 0 };
            }
        }
        Ok(())
    }

    /// Until `rank` has ended, or none of its threads will do anything before another rank has.
    pub(super) fn await_calm(&mut self, rank: Rank) -> Outcome {
        let (start, mut looks) = (Instant::now(), Looks::default());
        while !self.has_stopped(rank) {
            let is_in_call = self.ranks[rank].calls.threads.has_callers();
            let pause =
                if is_in_call { (start.elapsed() / 4).clamp(LEAST_PAUSE, PAUSE) } else { PAUSE };
            if self.receive(rank, pause)? || start.elapsed() < pause {
                continue;
            }
            looks.waited = start.elapsed();
            match self.look_at(rank, &mut looks, is_in_call) {
                State::Busy => self.check_memory()?,
                State::Calm if self.receive(rank, Duration::ZERO)? => {}
                State::Calm => break,
                State::Restless(activity) => {
                    self.ranks[rank].calls.threads.only_polls |= is_in_call;
                    self.note_irregularity(format!("rank {rank} {activity}"));
                    break;
                }
            }
        }
        Ok(())
    }

    fn look_at(&mut self, rank: Rank, looks: &mut Looks, is_in_call: bool) -> State {
        let (own, waited) = (&self.ranks[rank], looks.waited);
        let (pid, only_polls) = (own.process.pid(), own.calls.threads.only_polls);
        if !own.process.is_connected() {
            return State::Busy;
        }
        let Some(asleep) = activity::asleep([pid]) else {
            let may_spin = is_in_call && !self.launcher.is_debugged(rank);
            let spins = may_spin && (only_polls || self.is_too_long(&mut looks.run));
            return State::restless_if(spins, "keeps a thread busy while it waits");
        };
        if activity::is_napping(pid, Among::FirstThread) {
            looks.naps += u32::from(looks.last_nap.replace(asleep) != Some(asleep));
            let polls = only_polls || looks.naps >= MANY_NAPS && waited > LONG_SLEEP;
            return State::restless_if(polls, "sleeps in a loop");
        }
        // One that outlasts this is taken to do no more than keep time, and is not waited for again.
        if !own.has_timekeeper && activity::is_napping(pid, Among::AllThreads) {
            self.ranks[rank].has_timekeeper = waited > LONG_SLEEP;
            return State::Busy;
        }
        if is_in_call { State::Calm } else { self.look_at_the_others(asleep, looks) }
    }

    /// For a rank that is `asleep` outside a call, and that another may be about to wake.
    fn look_at_the_others(&self, asleep: Asleep, looks: &mut Looks) -> State {
        let is_calm = self.all_asleep().is_some();
        looks.job_asleep += u32::from(is_calm);
        looks.silent_since.take_if(|(earlier, _)| !is_calm || *earlier != asleep);
        if is_calm
            && looks.silent_since.get_or_insert((asleep, Instant::now())).1.elapsed() > SILENCE
        {
            return State::Calm;
        }
        if looks.job_asleep > MOST_LOOKS_AT_THE_JOB {
            return State::Restless("keeps waking while it waits outside a call");
        }
        State::restless_if(self.is_too_long(&mut looks.run), "waits while another rank stays busy")
    }

    fn is_too_long(&self, run: &mut Run) -> bool {
        let used = activity::used_by(self.living());
        used > *run.0.get_or_insert(used) + LONGEST_RUN
    }

    /// Looks whether a rank that was outside a call has come back, once all that could lead to that has happened.
    pub(super) fn await_return(
        &mut self,
        rank: Rank,
        has_job_moved: bool,
        pause: Duration,
    ) -> Outcome {
        let mut has_news = self.receive(rank, pause)?;
        let mut run = Run::default();
        while has_job_moved && !has_news {
            let is_calm = self.all_asleep().is_some();
            has_news = self.receive(rank, if is_calm { Duration::ZERO } else { PAUSE })?;
            if is_calm || self.is_too_long(&mut run) {
                break;
            }
        }
        if has_news && !has_job_moved {
            self.note_irregularity(format!("rank {rank} has waited for something outside the job"));
        }
        if has_news { self.await_calm(rank) } else { Ok(()) }
    }

    /// A thread that waits for a timer seems asleep, so all get a while before a deadlock is reported.
    pub(super) fn await_late_callers(&mut self) -> Outcome<Vec<Rank>> {
        let can_call =
            |own: &RankState| own.process.end.is_none() && own.calls.threads.can_be_interrupted();
        let ranks = Vec::from_iter((0..self.size).filter(|&rank| can_call(&self.ranks[rank])));
        let (start, mut late) = (Instant::now(), Vec::new());
        while !ranks.is_empty() && late.is_empty() && start.elapsed() < LONG_SLEEP {
            thread::sleep(SILENCE);
            for &rank in &ranks {
                late.extend(self.receive(rank, Duration::ZERO)?.then_some(rank));
            }
        }
        late.iter().for_each(|&rank| self.note_late_caller(rank));
        Ok(late)
    }

    pub(super) fn note_late_caller(&mut self, rank: Rank) {
        self.note_irregularity(format!("a thread of rank {rank} has woken by itself"));
    }

    fn has_stopped(&self, rank: Rank) -> bool {
        let own = &self.ranks[rank];
        own.process.end.is_some() || own.calls.threads.has_callers() && !own.calls.has_threads
    }

    fn all_asleep(&self) -> Option<Asleep> {
        activity::asleep(self.living())
    }

    fn living(&self) -> impl Iterator<Item = Pid> {
        self.ranks.iter().filter(|rank| rank.process.end.is_none()).map(|rank| rank.process.pid())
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
