//! Runs each rank's blocking function on a stack of its own, and suspends it in every call.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    sync::Arc,
    time::Duration,
};

use corosensei::{Coroutine, CoroutineResult, Yielder, stack::DefaultStack};
use rankwise_core::{
    Communicator, Error, ErrorKind, Rank, Result,
    op::Panic,
    plan::Chooser,
    runtime::{Caller, Command, Driver, Reply, Welcome},
};

use crate::world::{CallSite, Programs, Yield};

/// As much as a spawned thread has. Only the pages that a rank touches take up memory.
const STACK_BYTES: usize = 2 << 20;

thread_local! {
    /// The driver of the rank that is running on this thread, and the way to suspend that rank.
    static RUNNING: Cell<(*const Suspender, *const Yielder<Result<Reply>, Yield>)> =
        const { Cell::new((ptr::null(), ptr::null())) };
}

/// Spends `time` of virtual time, as if the simulated rank that calls it computed for that long.
///
/// Its non-blocking calls go on meanwhile. Outside a simulation this does nothing.
pub fn compute(time: Duration) {
    with_running(|driver| driver.suspend(Yield::Compute(time)));
}

/// The virtual time since the simulation began, or `None` outside one.
pub fn now() -> Option<Duration> {
    with_running(|driver| (driver as &dyn Driver).ask(Command::Now))?.ok()
}

fn with_running<T>(call: impl FnOnce(&Suspender) -> T) -> Option<T> {
    // SAFETY: `RUNNING` names a driver only while its coroutine, which keeps it, is running.
    unsafe { RUNNING.get().0.as_ref() }.map(call)
}

/// The driver of one simulated rank.
struct Suspender {
    rank: Rank,
}

impl Suspender {
    fn suspend(&self, yielded: Yield) -> Result<Reply> {
        let (driver, yielder) = RUNNING.get();
        if !ptr::eq(driver, self) {
            return Err(Error::invalid(format!(
                "simulated rank {} can only make calls from its own function, on its own thread",
                self.rank
            )));
        }
        // A rank that is killed while suspended must not be found running by its destructors.
        RUNNING.set((ptr::null(), ptr::null()));
        // SAFETY: `RUNNING` names this driver only while its coroutine runs, and that coroutine's
        // yielder lives as long as it does.
        let reply = unsafe { &*yielder }.suspend(yielded);
        RUNNING.set((driver, yielder));
        reply
    }
}

// SAFETY: a suspended rank is unwound only after its runtime is gone.
unsafe impl Driver for Suspender {
    fn execute(&self, command: &mut Command<'_>, caller: Caller) -> Result<Reply> {
        let command = std::mem::replace(command, Command::Now);
        // SAFETY: only the lifetime changes. The borrows last while this frame is suspended, which
        // is all that `Programs` promises of them.
        let command = unsafe { std::mem::transmute::<Command<'_>, Command<'static>>(command) };
        self.suspend(Yield::Execute(command, CallSite::Source(caller)))
    }
}

type Stack<T> = Coroutine<Result<Reply>, Yield, Result<T>>;

/// Makes the coroutine of a rank, or of a newcomer.
type Spawn<'a, T> = dyn Fn(Rank, Option<Welcome>) -> Result<Stack<T>> + 'a;

/// One coroutine for each rank, all running a function that is borrowed for `'a`.
pub struct Coroutines<'a, T> {
    stacks: Vec<Option<Stack<T>>>,
    results: Vec<Option<Result<T>>>,
    first_panic: Option<(Rank, Panic)>,
    spawn: Box<Spawn<'a, T>>,
}

impl<'a, T: 'a> Coroutines<'a, T> {
    /// None has begun yet.
    pub fn new(
        chooser: &Arc<Chooser>,
        program: &'a (impl Fn(&Communicator) -> Result<T> + ?Sized),
    ) -> Result<Self> {
        let (size, chooser) = (chooser.size(), chooser.clone());
        let spawn = move |rank, welcome: Option<Welcome>| {
            let stack = DefaultStack::new(STACK_BYTES).map_err(|error| {
                let message = format!(
                    "no stack for simulated rank {rank}: {error}; simulate fewer ranks, raise \
                     vm.max_map_count, or use `rankwise sim --payload none`"
                );
                Error::new(ErrorKind::Io, [], message)
            })?;
            let chooser = chooser.clone();
            let body = move |yielder: &Yielder<Result<Reply>, Yield>, _| {
                let driver = Arc::new(Suspender { rank });
                RUNNING.set((&*driver, yielder));
                program(&match welcome {
                    Some(welcome) => Communicator::of_newcomer(
                        welcome,
                        chooser.preferences().clone(),
                        driver.clone(),
                    ),
                    None => Communicator::new(rank, chooser, driver.clone()),
                })
            };
            // SAFETY: the body borrows only `program`, which outlives `Self`; and a coroutine
            // that is leaked never runs again.
            Ok(unsafe { Coroutine::with_stack_unchecked(stack, body) })
        };
        let stacks: Vec<_> =
            (0..size).map(|rank| spawn(rank, None).map(Some)).collect::<Result<_>>()?;
        let results = stacks.iter().map(|_| None).collect();
        Ok(Self { stacks, results, first_panic: None, spawn: Box::new(spawn) })
    }

    /// What `rank` has returned, if it has.
    pub fn result(&self, rank: Rank) -> Option<&Result<T>> {
        self.results[rank].as_ref()
    }

    /// With its rank.
    pub fn first_panic(&self) -> Option<&(Rank, Panic)> {
        self.first_panic.as_ref()
    }

    /// What each rank returned, unless one panicked.
    pub fn into_results(self) -> Result<Vec<Result<T>>, (Rank, Panic)> {
        let ended = |result: Option<_>| result.expect("every rank has returned or been killed");
        self.first_panic.map_or_else(|| Ok(self.results.into_iter().map(ended).collect()), Err)
    }
}

// SAFETY: a suspended coroutine's frames stay as they are until it is resumed or dropped.
unsafe impl<T> Programs for Coroutines<'_, T> {
    fn resume(&mut self, rank: Rank, reply: Result<Reply>) -> Yield {
        let Some(stack) = &mut self.stacks[rank] else { return Yield::Exit };
        // A simulated rank may run a simulation of its own.
        let outer = RUNNING.get();
        let resumed = catch_unwind(AssertUnwindSafe(|| stack.resume(reply)));
        RUNNING.set(outer);
        let last = match resumed {
            Ok(CoroutineResult::Yield(yielded)) => return yielded,
            Ok(CoroutineResult::Return(result)) => {
                self.results[rank] = Some(result);
                Yield::Exit
            }
            Err(panic) => {
                self.first_panic.get_or_insert((rank, panic));
                Yield::Panic
            }
        };
        self.stacks[rank] = None;
        last
    }

    fn admit(&mut self, welcome: Welcome) {
        let rank = welcome.rank;
        for skipped in self.stacks.len()..=rank {
            let error = Error::new(
                ErrorKind::PeerLost,
                [skipped],
                format!("rank {skipped} was never admitted"),
            );
            self.stacks.push(None);
            self.results.push(Some(Err(error)));
        }
        (self.stacks[rank], self.results[rank]) = match (self.spawn)(rank, Some(welcome)) {
            Ok(stack) => (Some(stack), None),
            Err(error) => (None, Some(Err(error))),
        };
    }

    fn kill(&mut self, rank: Rank, cause: Error) {
        // Its destructors must not take this for the rank of an outer simulation.
        let outer = RUNNING.replace((ptr::null(), ptr::null()));
        self.stacks[rank] = None;
        RUNNING.set(outer);
        self.results[rank] = Some(Err(cause));
    }
}
