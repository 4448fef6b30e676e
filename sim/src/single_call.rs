//! Ranks that make one call and move no data. They need no stacks, so there can be a great many.

use std::sync::{Arc, Mutex, PoisonError};

use rankwise_core::{
    Communicator, Error, Rank, Result,
    algorithms::Chooser,
    buffer::Memory,
    call::Call,
    driver::{Driver, Job},
    host::Outcome,
};

use crate::world::{Programs, Turn};

/// A driver that only notes the call.
#[derive(Default)]
struct Recorder(Mutex<Option<Call>>);

impl Driver for Recorder {
    fn run(&self, job: Job<'_>) -> Result<()> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(job.call);
        Ok(())
    }

    fn reject(&self, _: &Error) {}
}

/// The call that `program` makes on `rank`.
pub(crate) fn record(
    rank: Rank,
    chooser: &Arc<Chooser>,
    program: impl Fn(&Communicator) -> Result<()>,
) -> Result<Call> {
    let recorder = Arc::new(Recorder::default());
    program(&Communicator::new(rank, chooser.clone(), recorder.clone()))?;
    let call = recorder.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    call.ok_or_else(|| Error::invalid("the function made no call"))
}

pub(crate) struct SingleCalls<F> {
    pub chooser: Arc<Chooser>,
    pub program: F,
    /// `None` until the rank has made its call.
    pub results: Vec<Option<Result<()>>>,
}

// SAFETY: its jobs borrow nothing.
unsafe impl<F: Fn(&Communicator) -> Result<()>> Programs for SingleCalls<F> {
    fn resume(&mut self, rank: Rank, outcome: Outcome) -> Turn {
        if let Some(result) = &mut self.results[rank] {
            *result = result.clone().and(outcome.unwrap_or(Ok(())));
            return Turn::Exit;
        }
        let call = record(rank, &self.chooser, &self.program);
        self.results[rank] = Some(call.as_ref().map(|_| ()).map_err(Error::clone));
        call.map_or_else(Turn::Reject, |call| {
            Turn::Run(Job { call, input: Memory::Absent, output: Memory::Absent, reducer: None })
        })
    }

    fn kill(&mut self, rank: Rank, cause: Error) {
        self.results[rank] = Some(Err(cause));
    }
}
