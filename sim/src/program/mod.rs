//! The programs that simulated ranks run.

mod coroutines;
mod single_call;

use std::panic::resume_unwind;

use rankwise_core::{Communicator, Error, MAX_RANKS, Rank, Result, op::Panic};

pub use self::coroutines::{Coroutines, compute, now};
use self::single_call::SingleCalls;
use crate::world::{Cluster, Payload, Programs, Report, World};

impl Cluster {
    /// Runs `program` on every rank, and returns when all have returned or crashed.
    ///
    /// Ranks take turns on the calling thread, each on a 2 MiB stack of its own. So they share
    /// thread-locals, must not hold a lock that others need across a call, and cannot make calls
    /// from other threads.
    ///
    /// # Panics
    ///
    /// If `program` panics, that rank is lost to the others, and the panic goes on from here when
    /// they have finished. So `assert!` works inside it.
    pub fn run<T>(&self, program: impl Fn(&Communicator) -> Result<T>) -> Report<T> {
        self.run_catching(program).unwrap_or_else(|(_, panic)| resume_unwind(panic))
    }

    /// The same, but the first panic is returned with its rank.
    pub(crate) fn run_catching<T>(
        &self,
        program: impl Fn(&Communicator) -> Result<T>,
    ) -> Result<Report<T>, (Rank, Panic)> {
        let started =
            self.chooser().and_then(|chooser| Ok((Coroutines::new(&chooser, &program)?, chooser)));
        match started {
            Ok((mut coroutines, chooser)) => {
                let report = World::run(self, chooser.site(), &mut coroutines);
                Ok(report.with(coroutines.into_results()?))
            }
            Err(error) => Ok(self.refusal(&error)),
        }
    }

    /// Runs programs that are no function. The report has no results.
    #[doc(hidden)]
    pub fn run_programs(&self, programs: &mut dyn Programs) -> Result<Report<()>> {
        Ok(World::run(self, self.chooser()?.site(), programs))
    }

    /// Times the one call that `program` makes, without data and without a stack for each rank.
    #[doc(hidden)]
    pub fn time_call(&self, program: impl Fn(&Communicator) -> Result<()>) -> Report<()> {
        let cluster = self.clone().payload(Payload::None);
        match cluster.chooser() {
            Ok(chooser) => {
                let site = chooser.site().clone();
                let mut calls = SingleCalls { chooser, program, results: vec![None; self.ranks] };
                World::run(&cluster, &site, &mut calls)
                    .with(calls.results.into_iter().flatten().collect())
            }
            Err(error) => self.refusal(&error),
        }
    }

    fn refusal<T>(&self, error: &Error) -> Report<T> {
        let ranks = if (1..=MAX_RANKS).contains(&self.ranks) { self.ranks } else { 1 };
        Report::of((0..ranks).map(|_| Err(error.clone())).collect())
    }
}
