//! Finds out which call a function would make, without making it.

use alloc::sync::Arc;
use std::sync::OnceLock;

use super::Communicator;
use crate::{
    Error, Rank, Result,
    algorithms::Chooser,
    call::Call,
    driver::{Driver, Job, Patience},
    host::Host,
};

/// A driver that only notes the first call.
struct Recorder(OnceLock<Call>);

// SAFETY: it has no host.
unsafe impl Driver for Recorder {
    fn drive(&self, _: Patience, _: &mut dyn FnMut(&mut Host) -> bool) -> Result<()> {
        Err(Error::invalid("only a blocking collective can be previewed"))
    }

    fn run(&self, job: &mut Job<'_>) -> Result<()> {
        self.0.get_or_init(|| job.call.clone());
        Ok(())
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
