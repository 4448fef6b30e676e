//! Finds out which call a function would make, without making it.

use std::sync::OnceLock;

use super::Communicator;
use crate::{
    plan::{Call, Chooser},
    prelude::*,
    runtime::{Caller, Command, Driver, Reply},
};

/// A driver that only notes the first call.
struct Recorder(OnceLock<Call>);

// SAFETY: it has no runtime.
unsafe impl Driver for Recorder {
    fn execute(&self, command: &mut Command<'_>, _: Caller) -> Result<Reply> {
        match command {
            Command::Call(bound) => _ = self.0.get_or_init(|| bound.call.clone()),
            Command::Reject(_, error) => return Err(error.clone()),
            _ => return Err(Error::invalid("only a blocking collective can be previewed")),
        }
        Ok(Reply::Done)
    }
}

impl Communicator {
    /// The first call that `program` would make on `rank`.
    #[doc(hidden)]
    pub fn record(
        rank: Rank,
        chooser: Arc<Chooser>,
        program: impl Fn(&Self) -> Result<()>,
    ) -> Result<Call> {
        let recorder = Arc::new(Recorder(OnceLock::new()));
        program(&Self::new(rank, chooser, recorder.clone()))?;
        recorder.0.get().cloned().ok_or_else(|| Error::invalid("the function made no call"))
    }

    /// The first call that `program` would make here.
    #[doc(hidden)]
    pub fn preview(&self, program: impl Fn(&Self) -> Result<()>) -> Result<Call> {
        Self::record(self.rank, self.chooser.clone(), program)
    }
}
