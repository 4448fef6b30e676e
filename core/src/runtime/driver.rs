//! The seam between a program and the world that it runs in.

use core::panic::Location;

use super::{BoundMessage, Command, FromReply, Reply};
use crate::prelude::*;

/// Work for one thread.
pub type ThreadBody<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Where in the program a command comes from.
pub type Caller = &'static Location<'static>;

/// Executes one rank's commands, usually on a [`Runtime`](super::Runtime).
///
/// # Safety
///
/// Once `execute` has returned or unwound, nothing may use what the command borrows, or the memory of a
/// request that it has waited for.
pub unsafe trait Driver: Send + Sync {
    /// Executes `command`, for as long as its [`patience`](Command::patience) says.
    fn execute(&self, command: &mut Command<'_>, caller: Caller) -> Result<Reply>;

    /// A shortcut to [`Runtime::try_send`](super::Runtime::try_send). If it returns false, nothing has been done.
    fn try_send(&self, _message: &BoundMessage<'_>) -> bool {
        false
    }

    /// What carries this rank's traffic, for reports.
    fn transport(&self) -> &'static str {
        "none"
    }

    /// Whether several threads may execute commands at once.
    fn has_threads(&self) -> bool {
        false
    }

    /// Runs `bodies`, each on a thread of its own if there are threads, and returns when all have.
    fn run_together(&self, bodies: Vec<ThreadBody<'_>>) -> Result<()> {
        bodies.into_iter().for_each(|body| body());
        Ok(())
    }
}

impl dyn Driver + '_ {
    /// Executes a command whose reply may be pending.
    #[inline(always)]
    #[track_caller]
    pub fn poll<T: FromReply>(&self, mut command: Command<'_>) -> Result<Option<T>> {
        match self.execute(&mut command, Location::caller())? {
            Reply::Panic(panic) => crate::op::resume(panic),
            reply => Ok(T::from_reply(reply)),
        }
    }

    /// Executes any other.
    #[inline(always)]
    #[track_caller]
    pub fn ask<T: FromReply>(&self, command: Command<'_>) -> Result<T> {
        self.poll(command)?.ok_or_else(|| Error::invalid("the driver gave no fitting reply"))
    }
}
