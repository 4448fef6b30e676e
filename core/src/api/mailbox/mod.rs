//! Irregular work: workers send each other small items until none is left anywhere.
//!
//! A [`Worker`] gathers its items into batches. The rank's [`MailboxState`], a pure machine, sorts batches
//! into inboxes and knows who is idle. Its [`Termination`] decides when all is over. A `MailboxTransport`
//! carries its batches as messages and its waves as allreduces.

mod worker;
mod worker_loop;

use bytemuck::Pod;

pub use self::worker::Worker;
use self::{
    worker::Kind,
    worker_loop::{Handler, WorkerLoop},
};
use super::Communicator;
use crate::{
    prelude::*,
    runtime::{Command, MailboxCommand, ThreadBody},
};

/// The most workers that one rank may have.
const MOST_WORKERS: usize = 1024;

/// Workers on every rank that send each other small items, until all are idle and no item is left.
///
/// Each worker has a state of type `S` and an *address*: rank 0's workers come first, then rank 1's.
/// On a real job each is a thread. In the simulator a rank's workers take turns in a fixed order.
#[derive(derive_more::Debug)]
#[debug("Mailbox({} workers on rank {})", states.len(), comm.rank())]
pub struct Mailbox<'a, S> {
    comm: Communicator,
    /// The first address of each rank, and the number of all.
    first_addresses: Arc<[usize]>,
    states: Vec<S>,
    kinds: Vec<Kind>,
    handlers: Vec<Box<Handler<'a, S>>>,
    runs: u32,
}

impl<'a, S: Send> Mailbox<'a, S> {
    /// A mailbox with a worker for each of `states`: 1 to 1024, and ranks may differ.
    ///
    /// All ranks of `comm` call this together. Its traffic never mixes with that of `comm`.
    #[track_caller]
    pub fn new(comm: &Communicator, states: impl IntoIterator<Item = S>) -> Result<Self> {
        let states: Vec<S> = states.into_iter().take(MOST_WORKERS + 1).collect();
        if !(1..=MOST_WORKERS).contains(&states.len()) {
            return Err(comm.refuse(format!("a mailbox has 1 to {MOST_WORKERS} workers a rank")));
        }
        let comm = comm.dup()?.with_default_algorithms();
        let mut counts = vec![WorkerCount(0); comm.size()];
        comm.allgather(&[WorkerCount(states.len() as u64)], &mut counts)?;
        let ends = counts.iter().scan(0, |end, count| {
            *end += count.0 as usize;
            Some(*end)
        });
        let first_addresses = core::iter::once(0).chain(ends).collect();
        Ok(Self { comm, first_addresses, states, kinds: Vec::new(), handlers: Vec::new(), runs: 0 })
    }

    /// Has `handler` called for each item or notice with `tag`, in place of any earlier handler.
    ///
    /// All ranks give each tag the same type. A handler may send more, and does not wait for it.
    pub fn on<T: Pod>(
        &mut self,
        tag: u32,
        handler: impl Fn(&mut S, &mut Worker, T) + Sync + 'a,
    ) -> &mut Self {
        if let Some(index) = self.kinds.iter().position(|kind| kind.tag == tag) {
            self.kinds.remove(index);
            drop(self.handlers.remove(index));
        }
        self.kinds.push(Kind::of::<T>(tag));
        self.handlers.push(Box::new(move |state, worker, batch| {
            batch.items().for_each(|item| handler(state, worker, item));
        }));
        self
    }

    /// Runs until every worker of every rank is idle and all items have been handled. All ranks call
    /// this together, and may call it again.
    ///
    /// `produce` is where items first come from. A worker calls it whenever it has nothing to handle
    /// and the others keep up, until it returns `false`. So a little at each call takes little memory.
    ///
    /// # Panics
    ///
    /// If `produce` or a handler panics, that goes on from here, and this rank is lost to the others.
    #[track_caller]
    pub fn run(&mut self, produce: impl Fn(&mut S, &mut Worker) -> bool + Sync) -> Result<()> {
        self.runs = self.runs.wrapping_add(1);
        let (comm, workers) = (&self.comm, self.states.len());
        let wave =
            comm.allreduce_call(&mut [Tally::default()], &crate::op::commutative(Tally::plus))?;
        let (rank, run, options) = (comm.rank(), self.runs, comm.options().clone());
        let open = MailboxCommand::Open { rank, workers, run, wave, options };
        comm.driver().ask::<()>(Command::Mailbox(comm.group(), open))?;

        let share = if comm.driver().has_threads() { 1 } else { workers };
        let loops = self.states.chunks_mut(share).enumerate().map(|(nth, states)| {
            let worker =
                |index| Worker::new(comm.rank(), index, &self.first_addresses, &self.kinds);
            let members = (nth * share..).map(worker).zip(states).collect();
            let worker_loop = WorkerLoop::new(comm, members, &self.handlers, &produce);
            Box::new(|| worker_loop.work()) as ThreadBody<'_>
        });
        let spawned = comm.driver().run_together(loops.collect());
        spawned.and(comm.driver().ask(Command::Mailbox(comm.group(), MailboxCommand::Close)))
    }

    /// How many workers there are on all ranks together.
    pub fn addresses(&self) -> usize {
        self.first_addresses[self.comm.size()]
    }

    /// The addresses of the workers of `rank`.
    pub fn addresses_of(&self, rank: usize) -> Result<Range<usize>> {
        match self.first_addresses.get(rank..) {
            Some(&[start, end, ..]) => Ok(start..end),
            _ => {
                Err(Error::invalid(format!("{rank} is not one of the {} ranks", self.comm.size())))
            }
        }
    }

    /// The states of this rank's workers, in the order of their addresses.
    pub fn states(&self) -> &[S] {
        &self.states
    }

    /// The same, to be changed between runs.
    pub fn states_mut(&mut self) -> &mut [S] {
        &mut self.states
    }

    /// The same, for good.
    pub fn into_states(self) -> Vec<S> {
        self.states
    }
}
