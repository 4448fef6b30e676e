//! Runs the ranks' programs, and resumes each when what it waits for has happened.

use std::time::Duration;

use rankwise_core::{
    Error, ErrorKind, Rank, Result,
    proto::Event,
    runtime::{Admission, Caller, Command, MailboxCommand, Patience, Reply, Welcome},
    types::RequestId,
};

use super::{SimEvent, World};
use crate::topology::{Fault, Time, duration_of, time_of};

/// A glance takes time, or a program that keeps looking would never see anything. It takes twice as
/// long each time that it finds nothing, up to the most, and news cuts it short.
pub(super) const LEAST_GLANCE: Time = 100_000;
const MOST_GLANCE: Time = 1_000_000_000;
/// A process's poll is costly, so its glances go on growing, with this part of its wait so far.
const GLANCES_IN_A_WAIT: Time = 20_000;

/// The programs that the ranks run.
///
/// # Safety
///
/// What a [`Yield`] borrows must stay borrowed until that rank is resumed or killed.
pub unsafe trait Programs {
    /// Runs `rank` to its next call. `reply` is that to its last, if there was one.
    fn resume(&mut self, rank: Rank, reply: Result<Reply>) -> Yield;

    /// Ends the program of `rank` where it stands.
    fn kill(&mut self, rank: Rank, cause: Error);

    /// Adds the program of a newcomer. Only those that can call `grow` and be restarted need it.
    fn admit(&mut self, _welcome: Welcome) {}

    /// Asked before ranks are called deadlocked: those in which another thread has a command after all. Each
    /// must be in a [`Command::WaitAny`], to which the reply is then pending.
    fn late_callers(&mut self) -> Vec<Rank> {
        Vec::new()
    }

    /// For people: where `site` is.
    fn locate(&self, site: CallSite) -> Option<String> {
        let CallSite::Source(caller) = site else { return None };
        Some(format!("{}:{}", caller.file(), caller.line()))
    }
}

/// Where in its program a rank gives a command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum CallSite {
    #[default]
    Unknown,
    Source(Caller),
    /// A number that only its [`Programs`] can locate.
    Numbered(usize),
}

/// What a program does next.
#[expect(clippy::large_enum_variant, reason = "nearly all are commands")]
#[allow(missing_docs)]
pub enum Yield {
    Execute(Command<'static>, CallSite),
    Compute(Duration),
    /// It is on its way to its next call, and others may be resumed meanwhile. That takes no time.
    Running,
    /// It waits for something else than a call, perhaps for another rank. It is resumed after this long.
    Outside(Duration),
    Exit,
    /// It exits with a failure, and so does not wait for its requests.
    Fail,
    Panic,
}

/// What a suspended program is waiting for.
#[derive(Default)]
pub(super) enum Wait {
    /// Its start, or a look at its wait, which is already under way.
    #[default]
    Nothing,
    /// The commonest command, in less room.
    Call(RequestId),
    Command(Box<Command<'static>>),
    /// Until then, or until there is news.
    Glance(Box<Command<'static>>, Time),
    /// It computes until then.
    Work(Time),
    /// It goes on with that command then.
    Pause(Box<Command<'static>>, Time),
    /// It has returned, but requests that it dropped are still running.
    Leaving,
}

impl Wait {
    fn is_poll(&self) -> bool {
        match self {
            Self::Pause(command, _) => command.patience() == Patience::Glance,
            other => matches!(other, Self::Glance(..)),
        }
    }

    /// When it ends by itself, if it is for nothing but time.
    pub fn end(&self) -> Option<Time> {
        if let Self::Work(end) | Self::Pause(_, end) = self { Some(*end) } else { None }
    }
}

impl World<'_> {
    /// Resumes the program of `rank` if the news is what it was waiting for.
    pub(super) fn look_at_wait(&mut self, rank: Rank) {
        let node = &mut self.nodes[rank];
        let Some(runtime) = &mut node.runtime else { return };
        runtime.take_callbacks().into_iter().for_each(|callbacks| callbacks.run());
        if matches!(node.wait, Wait::Leaving) && !runtime.is_running() {
            runtime.handle(Event::Goodbye);
            self.carry_out(rank);
            self.with_channel(rank, |runtime, channel| channel.flush(runtime));
            return self.leave(rank);
        }
        let mut wait = std::mem::replace(&mut node.wait, Wait::Nothing);
        let reply = match &mut wait {
            Wait::Nothing | Wait::Pause(..) | Wait::Leaving => None,
            Wait::Call(request) => self.execute(rank, &mut Command::Blocked(*request, None)),
            Wait::Command(command) => self.execute(rank, command),
            Wait::Glance(command, _) => {
                let (reply, node) = (self.execute(rank, command), &mut self.nodes[rank]);
                let waited =
                    if self.cluster.has_processes { self.queue.now() - node.moved_at } else { 0 };
                let most = MOST_GLANCE.max(waited / GLANCES_IN_A_WAIT);
                node.glance =
                    if reply.is_some() { LEAST_GLANCE } else { most.min(2 * node.glance) };
                reply.or(Some(Ok(Reply::Pending)))
            }
            Wait::Work(end) => (*end <= self.queue.now()).then_some(Ok(Reply::Done)),
        };
        if matches!(wait, Wait::Pause(_, end) if end <= self.queue.now()) {
            self.nodes[rank].wait = wait;
            return self.resume(rank, Ok(Reply::Done));
        }
        self.nodes[rank].wait = wait;
        reply.into_iter().for_each(|reply| self.resume(rank, reply));
    }

    fn execute(&mut self, rank: Rank, command: &mut Command<'_>) -> Option<Result<Reply>> {
        let now = duration_of(self.queue.now());
        self.with_channel(rank, |runtime, channel| {
            runtime.now = now;
            // SAFETY: the program is resumed only with a reply, and is killed only after its runtime is gone.
            unsafe { runtime.execute(command, channel) }
        })?
    }

    /// Runs the program of `rank` until it has to wait. The caller drains its runtime.
    pub(super) fn resume(&mut self, rank: Rank, mut reply: Result<Reply>) {
        let (now, has_polled) = (self.queue.now(), self.nodes[rank].wait.is_poll());
        self.close_span(rank);
        let mut paused = match std::mem::take(&mut self.nodes[rank].wait) {
            Wait::Pause(command, _) => Some(*command),
            _ => None,
        };
        let wait = loop {
            self.carry_out(rank);
            if self.nodes[rank].runtime.is_none() {
                return;
            }
            let yielded = match paused.take() {
                Some(command) => Yield::Execute(command, self.nodes[rank].site),
                None => match (
                    self.next_of_program(rank, std::mem::replace(&mut reply, Ok(Reply::Done))),
                    self.draw_pause(),
                ) {
                    (Yield::Execute(command, _), pause @ 1..) => {
                        self.wake_at(rank, now + pause, self.chain.working(pause));
                        break Wait::Pause(command.into(), now + pause);
                    }
                    (yielded, _) => yielded,
                },
            };
            let node = &mut self.nodes[rank];
            let Some(runtime) = &mut node.runtime else { return };
            match yielded {
                Yield::Execute(command, _) if command.patience() == Patience::Glance => {
                    let end = now + node.glance;
                    node.chain = self.chain;
                    self.queue.schedule(end, SimEvent::Glance(rank as u32));
                    // Only news that is yet to come cuts it short, so that time always passes.
                    runtime.take_wakeup();
                    break Wait::Glance(command.into(), end);
                }
                Yield::Execute(Command::Admission(Admission::Listen(time)), _)
                    if !time.is_zero() =>
                {
                    let (end, done) = (now + time_of(time), Admission::Listen(Duration::ZERO));
                    self.wake_at(rank, end, self.chain);
                    break Wait::Pause(Command::Admission(done).into(), end);
                }
                Yield::Execute(Command::Admission(step), _) => {
                    let mut answer = runtime.admit(&step);
                    self.admit(rank, &step, &mut answer);
                    reply = Ok(answer);
                }
                Yield::Execute(mut command, _) => {
                    if let Command::Call(bound) = &command {
                        runtime.endpoint.prepare(bound.group, &bound.call, &mut self.common_plans);
                    }
                    match (self.execute(rank, &mut command), command) {
                        (Some(answer), _) => reply = answer,
                        (None, Command::Blocked(request, None)) => break Wait::Call(request),
                        (None, command) => break Wait::Command(command.into()),
                    }
                }
                Yield::Running => {
                    self.wake_at(rank, now, self.chain);
                    self.nodes[rank].wait = Wait::Work(now);
                    return;
                }
                Yield::Compute(time) | Yield::Outside(time) => {
                    // Between its polls it does more than wait.
                    node.glance =
                        if self.cluster.has_processes { LEAST_GLANCE } else { node.glance };
                    self.wake_at(rank, now + time_of(time), self.chain.working(time_of(time)));
                    break Wait::Work(now + time_of(time));
                }
                Yield::Fail if runtime.is_running() => {
                    self.tally.evidence.quitters.push(rank);
                    return self.leave(rank);
                }
                yielded @ (Yield::Exit | Yield::Fail | Yield::Panic) => {
                    if matches!(yielded, Yield::Panic) {
                        let message = format!("rank {rank} panicked");
                        let error = Error::new(ErrorKind::PeerLost, [rank], message);
                        runtime.handle(Event::Abort(error));
                    }
                    runtime.handle_in_turn(Event::LeaveAll);
                    runtime.wake();
                    break Wait::Leaving;
                }
            }
        };
        if !(has_polled && wait.is_poll()) {
            self.note_movement(rank);
        }
        match wait {
            Wait::Call(_) | Wait::Command(_) => self.begin_to_wait(rank),
            Wait::Work(_) => self.open_span(rank, true),
            _ => {}
        }
        self.nodes[rank].wait = wait;
    }

    #[inline]
    fn next_of_program(&mut self, rank: Rank, reply: Result<Reply>) -> Yield {
        self.leftovers.iter_mut().for_each(|leftovers| leftovers.note_reply(rank, &reply));
        let yielded = self.programs.resume(rank, reply);
        if let Yield::Execute(command, site) = &yielded {
            // These are rankwise's own code.
            if !matches!(command, Command::Now | Command::Mailbox(_, MailboxCommand::Next { .. })) {
                self.nodes[rank].site = *site;
            }
            self.leftovers
                .iter_mut()
                .for_each(|leftovers| leftovers.note_command(rank, command, *site));
        }
        yielded
    }

    /// Most are none or short, so that some ranks get far ahead of others.
    #[inline]
    fn draw_pause(&mut self) -> Time {
        let Some((rng, longest)) = &mut self.pauses else { return 0 };
        let halvings = rng.below(16);
        if halvings < 6 { rng.up_to(*longest >> halvings) } else { 0 }
    }

    fn begin_to_wait(&mut self, rank: Rank) {
        self.open_span(rank, false);
        let delays = self.faults.iter().filter_map(|fault| match *fault {
            Fault::Straggler { rank: late, delay } if late == rank => Some(time_of(delay)),
            _ => None,
        });
        delays.reduce(|one, other| one + other).inspect(|&delay| self.give_work(rank, delay));
    }
}
