//! Gives a communicator its engine, and the engine its background thread.

mod admitting;
mod closing;

use std::{
    cell::Cell,
    panic::resume_unwind,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use rankwise_core::{
    Error, ErrorKind, Rank, Result,
    proto::Event,
    runtime::{BoundMessage, Caller, Command, Driver, Patience, Reply, Runtime, ThreadBody},
};

use self::closing::{Background, Shared};
use super::{
    engine::NetEngine,
    lock::{Doorbell, ProgressLock},
};
use crate::{
    bootstrap::Admissions,
    os::{OriginProcess, refusal, system},
};

/// How long a wait lasts before the first search for a deadlock, and at most between two.
const FIRST_SEARCH: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

thread_local! {
    /// Whether this thread is driving, and so would wait for itself if an operator made a call.
    static IS_DRIVING: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as driving, or as not, until it is dropped.
pub(crate) struct Mark {
    was_driving: bool,
}

impl Mark {
    #[inline]
    pub fn new(is_driving: bool) -> Self {
        Self { was_driving: IS_DRIVING.replace(is_driving) }
    }
}

impl Drop for Mark {
    #[inline]
    fn drop(&mut self) {
        IS_DRIVING.set(self.was_driving);
    }
}

pub(crate) struct NetDriver {
    rank: Rank,
    pub transport: &'static str,
    /// See [`Builder::single_threaded`](crate::Builder::single_threaded).
    pub is_single_threaded: bool,
    shared: Arc<Shared>,
    background: Option<Background>,
    admissions: Mutex<Admissions>,
    origin: OriginProcess,
    interruption: Option<fn() -> bool>,
}

impl Doorbell for mio::Waker {
    fn ring(&self) {
        // It fails only if the poll that it belongs to is gone.
        let _ = self.wake();
    }
}

impl NetDriver {
    pub fn new(
        rank: Rank,
        mut engine: NetEngine,
        bell: mio::Waker,
        admissions: Admissions,
        interruption: Option<fn() -> bool>,
    ) -> Result<Self> {
        let detects_deadlocks = engine.runtime().endpoint.limits().detects_deadlocks;
        engine.pulse = (interruption.is_some() || detects_deadlocks).then_some(Duration::ZERO);
        let shared = Shared::new(ProgressLock::new(engine, bell));
        let spawned = Background::spawn(shared.clone());
        let background = Some(spawned.map_err(|error| refusal(rank, "start a thread", &error))?);
        Ok(Self {
            rank,
            transport: "tcp",
            is_single_threaded: false,
            shared,
            background,
            admissions: admissions.into(),
            origin: OriginProcess::here(),
            interruption,
        })
    }

    #[inline]
    fn drive_engine(
        &self,
        patience: Patience,
        mut step: impl FnMut(&mut NetEngine) -> bool,
    ) -> Result<()> {
        let is_endless = patience == Patience::Endless;
        loop {
            let (mut is_done, mut first_pulse) = (false, None);
            self.take_turn(
                patience,
                #[inline(always)]
                |engine| {
                    is_done = step(engine);
                    is_done || *first_pulse.get_or_insert(engine.pulse) != engine.pulse
                },
            )?;
            if is_done || !is_endless {
                return Ok(());
            }
            self.heed_interruption()?;
        }
    }

    /// Ends all that this rank is doing if the program has been interrupted.
    #[cold]
    fn heed_interruption(&self) -> Result<()> {
        if !self.interruption.is_some_and(|is_interrupted| is_interrupted()) {
            return Ok(());
        }
        let message = format!("rank {} was interrupted", self.rank);
        let error = Error::new(ErrorKind::Aborted, [self.rank], message);
        self.handle(Event::Abort(error))
    }

    fn handle(&self, event: Event<'_>) -> Result<()> {
        self.take_turn(Patience::None, |engine| {
            engine.runtime().handle_in_turn(event.clone());
            true
        })
    }

    #[inline]
    fn take_turn(
        &self,
        patience: Patience,
        step: impl FnMut(&mut NetEngine) -> bool,
    ) -> Result<()> {
        let mark = Mark::new(true);
        if mark.was_driving {
            return Err(Error::invalid("an operator cannot make calls of its own"));
        }
        if !self.origin.is_here() {
            return Err(Error::invalid("a forked child cannot use its parent's communicator"));
        }
        let broken = |_| Error::new(ErrorKind::Io, [], "an earlier call on this rank panicked");
        self.shared.lock.drive(patience, step).map_err(broken)
    }

    /// Has the endpoint look for a deadlock now and then. `wait` is when this one began, and the next look is due.
    #[inline(always)]
    fn note_wait(
        &self,
        runtime: &mut Runtime,
        command: &Command<'_>,
        wait: &mut Option<[Duration; 2]>,
    ) {
        let [start, due] = wait.get_or_insert([runtime.now, runtime.now + FIRST_SEARCH]);
        if runtime.now >= *due && runtime.endpoint.limits().detects_deadlocks {
            *due = runtime.now + LONGEST_PAUSE.min(runtime.now - *start);
            // The background thread is the other one.
            if self.is_single_threaded || system::threads() == Some(2) {
                runtime.handle_blocked(command);
            }
        }
    }
}

// SAFETY: the progress lock returns early, or unwinds, only with its lock poisoned for good.
unsafe impl Driver for NetDriver {
    fn execute(&self, command: &mut Command<'_>, _: Caller) -> Result<Reply> {
        if let Command::Admission(step) = command {
            return self.admit(step);
        }
        let (mut reply, mut wait) = (None, None);
        self.drive_engine(
            command.patience(),
            #[inline(always)]
            |engine| {
                // SAFETY: as above.
                reply = unsafe { engine.execute(command) };
                if reply.is_none() {
                    self.note_wait(engine.runtime(), command, &mut wait);
                }
                reply.is_some()
            },
        )?;
        reply.unwrap_or(Ok(Reply::Pending))
    }

    fn try_send(&self, message: &BoundMessage<'_>) -> bool {
        if !self.transport.starts_with("shm") {
            return false;
        }
        let mut is_sent = false;
        // If the driver is broken, the command that follows says so.
        let _ = self.take_turn(
            Patience::None,
            #[inline(always)]
            |engine| {
                is_sent = engine.try_send(message);
                true
            },
        );
        is_sent
    }

    fn transport(&self) -> &'static str {
        self.transport
    }

    fn has_threads(&self) -> bool {
        true
    }

    fn run_together(&self, tasks: Vec<ThreadBody<'_>>) -> Result<()> {
        let mut tasks = tasks.into_iter();
        let own = tasks.next();
        thread::scope(|scope| {
            let spawn = |task| {
                thread::Builder::new().name("rankwise-worker".into()).spawn_scoped(scope, task)
            };
            let threads: Result<Vec<_>, _> = tasks.map(spawn).collect();
            own.into_iter().for_each(|task| task());
            for thread in threads.map_err(|error| refusal(self.rank, "start a thread", &error))? {
                thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            }
            Ok(())
        })
    }
}
