//! Ranks that make one call and move no data. They need no stacks, so there can be a great many.

use std::sync::Arc;

use rankwise_core::{
    Communicator, Error, Rank, Result,
    plan::Chooser,
    runtime::{BoundCall, Command, Reply},
    types::{GroupId, Memory},
};

use crate::world::{CallSite, Programs, Yield};

pub(crate) struct SingleCalls<F> {
    pub chooser: Arc<Chooser>,
    pub program: F,
    /// `None` until the rank has made its call.
    pub results: Vec<Option<Result<()>>>,
}

// SAFETY: its commands borrow nothing.
unsafe impl<F: Fn(&Communicator) -> Result<()>> Programs for SingleCalls<F> {
    fn resume(&mut self, rank: Rank, reply: Result<Reply>) -> Yield {
        if let Some(result) = &mut self.results[rank] {
            *result = result.clone().and(reply.map(drop));
            return Yield::Exit;
        }
        let call = Communicator::record(rank, self.chooser.clone(), &self.program);
        self.results[rank] = Some(call.as_ref().map(|_| ()).map_err(Error::clone));
        let (group, options, input, output) =
            (GroupId::WORLD, Default::default(), Memory::Absent, Memory::Absent);
        let command = match call {
            Ok(call) => {
                Command::Call(BoundCall { group, call, options, input, output, reducer: None })
            }
            Err(error) => Command::Reject(group, error),
        };
        Yield::Execute(command, CallSite::Unknown)
    }

    fn kill(&mut self, rank: Rank, cause: Error) {
        self.results[rank] = Some(Err(cause));
    }
}
