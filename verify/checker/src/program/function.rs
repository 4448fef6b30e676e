//! A Rust function as the subject of a search.

use std::{sync::Arc, thread};

use rankwise_core::{
    Communicator, Error, Rank, Result, op::panic_message, plan::Chooser, runtime::Reply,
};
use rankwise_sim::shared::{Coroutines, Programs, Yield};

use super::run::Subject;
use crate::prover::{Flaw, Refutation};

/// Judges what the ranks have returned. One that has crashed has `None`.
pub(super) type Judge<'a, T> =
    dyn FnMut(Vec<Option<T>>) -> Result<(), (Option<Rank>, Refutation)> + 'a;

pub(super) struct Function<'a, T> {
    pub function: &'a dyn Fn(&Communicator) -> Result<T>,
    pub chooser: Arc<Chooser>,
    pub judge: &'a mut Judge<'a, T>,
    pub ranks: Option<Coroutines<'a, T>>,
}

// SAFETY: the coroutines answer for it.
unsafe impl<T> Programs for Function<'_, T> {
    fn resume(&mut self, rank: Rank, reply: Result<Reply>) -> Yield {
        let Some(ranks) = &mut self.ranks else { return Yield::Exit };
        let (was_panicking, mut next) = (thread::panicking(), ranks.resume(rank, reply));
        // A rank that is left in a destructor while it panics could not be unwound.
        while thread::panicking() && !was_panicking {
            next = ranks.resume(rank, Err(Error::invalid(format!("rank {rank} is panicking"))));
        }
        next
    }

    fn kill(&mut self, rank: Rank, cause: Error) {
        self.ranks.iter_mut().for_each(|ranks| ranks.kill(rank, cause.clone()));
    }
}

impl<T> Subject for Function<'_, T> {
    fn start(&mut self) -> Result<()> {
        self.ranks = None;
        Coroutines::new(&self.chooser, self.function).map(|ranks| self.ranks = Some(ranks))
    }

    fn judge_exit(&mut self, rank: Rank) -> Result<(), Refutation> {
        let ranks = self.ranks.as_ref().expect("it has started");
        match (ranks.first_panic(), ranks.result(rank)) {
            (Some((_, panic)), _) => Err(Refutation::new(
                Flaw::Panic,
                format!("rank {rank} panics: {}", panic_message(panic)),
            )),
            (_, Some(Err(error))) => {
                Err(Refutation::new(Flaw::WrongError, format!("rank {rank} returns {error:?}")))
            }
            _ => Ok(()),
        }
    }

    fn conclude(&mut self, _: bool) -> Result<(), (Option<Rank>, Refutation)> {
        let results =
            self.ranks.take().and_then(|ranks| ranks.into_results().ok()).unwrap_or_default();
        (self.judge)(results.into_iter().map(Result::ok).collect())
    }

    fn has_repeatable_data(&self) -> bool {
        true
    }
}
