//! Waits until a rank has done all that it can do, so that the machine's load does not matter.

use std::{
    io,
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use rankwise_core::Rank;
use rankwise_net::forwarding::protocol;

use super::{
    Processes, RankState,
    activity::{self, Asleep},
    link::Link,
    process::{News, Process},
};
use crate::cli::Outcome;

/// Between two looks at a rank that says nothing. The first is for one that has other threads.
const PAUSES: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(2)];
/// For so long a rank must not have run, with all others asleep, before it is taken to wait for another one outside a call.
const SILENCE: Duration = Duration::from_millis(10);
/// Or else the job must have been seen asleep so often, or the rank alone, as some thread may never rest.
const MANY_LOOKS: [u32; 2] = [200, 10_000];
/// A rank that has gone to sleep this often, and for this long, is taken to poll for something.
const MANY_NAPS: (u32, Duration) = (10, Duration::from_secs(1));
/// A thread that runs for this long while another is in a call may be spinning until that ends.
const LONGEST_RUN: Duration = Duration::from_secs(10);
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// What the looks at a silent rank have shown.
struct Looks {
    start: Instant,
    naps: u32,
    last_nap: Option<Asleep>,
    /// How often the job has been asleep, and the rank.
    asleep: [u32; 2],
    silent_since: Option<(Asleep, Instant)>,
}

enum State {
    /// It may yet go on by itself.
    Busy,
    Calm,
    /// It is not waited for any longer.
    Restless,
}

impl Processes {
    /// Until `rank` has joined or ended. With `or_sleeps`, also until it seems to wait for others.
    pub(super) fn await_hello(&mut self, rank: Rank, or_sleeps: bool) -> Outcome {
        let mut sleeps = 0;
        while let Process { hello: None, end: None, .. } = self.ranks[rank].process
            && sleeps < MANY_NAPS.0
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
        let start = Instant::now();
        let mut looks =
            Looks { start, naps: 0, last_nap: None, asleep: [0; 2], silent_since: None };
        while !self.has_stopped(rank) {
            let is_in_call = self.ranks[rank].calls.threads.has_callers();
            let pause = if is_in_call {
                (start.elapsed() / 4).clamp(PAUSES[0], PAUSES[1])
            } else {
                PAUSES[1]
            };
            if self.receive(rank, pause)? || start.elapsed() < pause {
                continue;
            }
            match self.look_at(rank, &mut looks, is_in_call) {
                State::Busy => self.check_memory()?,
                State::Calm if self.receive(rank, Duration::ZERO)? => {}
                State::Calm => break,
                State::Restless => {
                    self.ranks[rank].calls.threads.only_polls |= is_in_call;
                    self.note_irregularity(format!(
                        "rank {rank} keeps a thread busy while it waits"
                    ));
                    break;
                }
            }
        }
        Ok(())
    }

    fn look_at(&mut self, rank: Rank, looks: &mut Looks, is_in_call: bool) -> State {
        let (own, waited) = (&self.ranks[rank], looks.start.elapsed());
        let (pid, only_polls) = (own.process.pid(), own.calls.threads.only_polls);
        let restless_if = |is_restless| if is_restless { State::Restless } else { State::Busy };
        if !own.process.is_connected() {
            return State::Busy;
        }
        let Some(asleep) = activity::asleep([pid]) else {
            let may_spin = is_in_call && !self.launcher.is_debugged(rank);
            return restless_if(may_spin && (only_polls || waited > LONGEST_RUN));
        };
        if activity::is_napping(pid, true) {
            looks.naps += u32::from(looks.last_nap.replace(asleep) != Some(asleep));
            return restless_if(only_polls || looks.naps >= MANY_NAPS.0 && waited > MANY_NAPS.1);
        }
        // One that outlasts this is taken to do no more than keep time, and is not waited for again.
        if !own.has_timekeeper && activity::is_napping(pid, false) {
            self.ranks[rank].has_timekeeper = waited > MANY_NAPS.1;
            return State::Busy;
        }
        if is_in_call {
            return State::Calm;
        }
        let is_calm = self.all_asleep().is_some();
        looks.silent_since.take_if(|(earlier, _)| !is_calm || *earlier != asleep);
        looks.asleep = [looks.asleep[0] + u32::from(is_calm), looks.asleep[1] + 1];
        match is_calm.then(|| looks.silent_since.get_or_insert((asleep, Instant::now())).1) {
            Some(since) if since.elapsed() > SILENCE => State::Calm,
            _ => restless_if(looks.asleep[0] > MANY_LOOKS[0] || looks.asleep[1] > MANY_LOOKS[1]),
        }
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

    /// A thread that waits for a timer seems asleep, so all get a while before a deadlock is reported.
    pub(super) fn await_late_callers(&mut self) -> Outcome<Vec<Rank>> {
        let can_call =
            |own: &RankState| own.process.end.is_none() && own.calls.threads.can_be_interrupted();
        let ranks = Vec::from_iter((0..self.size).filter(|&rank| can_call(&self.ranks[rank])));
        let (start, mut late) = (Instant::now(), Vec::new());
        while !ranks.is_empty() && late.is_empty() && start.elapsed() < LAST_CHANCE {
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
        let alive = self.ranks.iter().filter(|rank| rank.process.end.is_none());
        activity::asleep(alive.map(|rank| rank.process.pid()))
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
