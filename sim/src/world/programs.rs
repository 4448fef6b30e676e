//! Runs the ranks' programs, and resumes each when what it waits for has happened.

use std::time::Duration;

use rankwise_core::{
    Error, ErrorKind, Rank,
    driver::{Job, Patience},
    host::{Errand, Handle, Host, Outcome},
    letter::Status,
    members::GroupId,
};

use super::{Event, World};
use crate::{
    Fault,
    agenda::{Time, duration_of, time_of},
};

/// A glance takes time, or a program that keeps looking would never see anything. It takes twice as
/// long each time that it finds nothing, up to the most, and news cuts it short.
pub(super) const LEAST_GLANCE: Time = 100_000;
const MOST_GLANCE: Time = 1_000_000_000;

/// The programs that the ranks run.
///
/// # Safety
///
/// What a [`Turn`] borrows must stay borrowed until that rank is resumed or killed.
pub(crate) unsafe trait Programs {
    /// Runs `rank` to its next call. `outcome` is that of its last, and [`fine`] at first.
    fn resume(&mut self, rank: Rank, outcome: Outcome) -> Turn;

    /// Ends the program of `rank` where it stands.
    fn kill(&mut self, rank: Rank, cause: Error);
}

/// What a program does next.
pub(crate) enum Turn {
    Run(Job<'static>),
    Drive(Patience, Step),
    Compute(Duration),
    Reject(Error),
    Exit,
    Panic,
}

pub(crate) type Step = &'static mut dyn FnMut(&mut Host) -> bool;

/// The outcome of a turn that has no other.
pub(super) fn fine() -> Outcome {
    Ok(Ok(Status::NONE))
}

/// What a suspended program is waiting for.
pub(super) enum Wait {
    /// Its start, or a look at its wait, which is already under way.
    Nothing,
    Call(Handle),
    /// Until then, or until there is news.
    Glance(Step, Time),
    News(Step),
    /// It computes until then.
    Work(Time),
    /// It has returned, but requests that it dropped are still running.
    Leaving,
}

impl World<'_> {
    /// Resumes the program of `rank` if the news is what it was waiting for.
    pub(super) fn look_at_wait(&mut self, rank: Rank) {
        let node = &mut self.nodes[rank];
        let Some(host) = &mut node.host else { return };
        host.take_chores().into_iter().for_each(|chores| chores.run());
        let outcome = match &mut node.wait {
            Wait::Nothing => None,
            Wait::Call(handle) => host.collect(*handle).map(|ending| ending.outcome),
            Wait::Glance(step, _) => {
                host.set_time(duration_of(self.agenda.now()));
                node.glance =
                    if step(host) { LEAST_GLANCE } else { MOST_GLANCE.min(2 * node.glance) };
                Some(fine())
            }
            Wait::News(step) => {
                host.set_time(duration_of(self.agenda.now()));
                step(host).then(fine)
            }
            Wait::Work(end) => (*end <= self.agenda.now()).then(fine),
            Wait::Leaving if host.is_running() => None,
            Wait::Leaving => {
                host.endpoint().say_goodbye();
                self.carry_out(rank);
                return self.leave(rank);
            }
        };
        outcome.into_iter().for_each(|outcome| self.resume(rank, outcome));
    }

    /// Runs the program of `rank` until it has to wait. The caller drains its host.
    pub(super) fn resume(&mut self, rank: Rank, mut outcome: Outcome) {
        let (now, has_polled) =
            (self.agenda.now(), matches!(self.nodes[rank].wait, Wait::Glance(..)));
        self.close_span(rank);
        self.nodes[rank].wait = Wait::Nothing;
        let wait = loop {
            self.carry_out(rank);
            let node = &mut self.nodes[rank];
            let Some(host) = &mut node.host else { return };
            match self.programs.resume(rank, std::mem::replace(&mut outcome, fine())) {
                Turn::Run(job) => {
                    host.endpoint().prepare(job.group, &job.call, &mut self.common_plans);
                    // SAFETY: the program is resumed only once the call has ended, and is killed
                    // only after its host is gone.
                    break Wait::Call(unsafe { host.start(Errand::Call(job)) });
                }
                Turn::Drive(Patience::None, step) => {
                    host.set_time(duration_of(now));
                    step(host);
                }
                Turn::Compute(time) => {
                    self.wake_at(rank, now + time_of(time), self.chain.working(time_of(time)));
                    break Wait::Work(now + time_of(time));
                }
                Turn::Drive(Patience::Glance, step) => {
                    let end = now + node.glance;
                    node.chain = self.chain;
                    self.agenda.schedule(end, Event::Glance(rank as u32));
                    // Only news that is yet to come cuts it short, so that time always passes.
                    host.take_news();
                    break Wait::Glance(step, end);
                }
                Turn::Drive(Patience::Endless, step) => {
                    host.set_time(duration_of(now));
                    if !step(host) {
                        break Wait::News(step);
                    }
                }
                Turn::Reject(error) => host.endpoint().reject(GroupId::WORLD, &error),
                turn @ (Turn::Exit | Turn::Panic) => {
                    if matches!(turn, Turn::Panic) {
                        let message = format!("rank {rank} panicked");
                        host.endpoint().abort(Error::new(ErrorKind::PeerLost, [rank], message));
                    }
                    host.endpoint().leave_all();
                    host.announce_news();
                    break Wait::Leaving;
                }
            }
        };
        if !(has_polled && matches!(wait, Wait::Glance(..))) {
            self.note_movement(rank);
        }
        match wait {
            Wait::Call(_) | Wait::News(_) => self.begin_to_wait(rank),
            Wait::Work(_) => self.open_span(rank, true),
            _ => {}
        }
        self.nodes[rank].wait = wait;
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
