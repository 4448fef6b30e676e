//! Runs a program on ranks that each have a progress lock and a background thread.

use std::sync::Arc;

use rankwise_core::{
    Communicator, Error, Result,
    plan::{Chooser, Preferences},
    runtime::{Caller, Command, Driver, Patience, Reply, ThreadBody},
};
use shuttle::thread;

use super::{
    engine::{Inbox, QueueEngine},
    lock::ProgressLock,
};
use crate::bugs::without_bugs;

struct QueueDriver(ProgressLock<QueueEngine, Arc<Inbox>>);

// SAFETY: the progress lock returns early, or unwinds, only as `shuttle` tears the whole execution down.
unsafe impl Driver for QueueDriver {
    fn execute(&self, command: &mut Command<'_>, _: Caller) -> Result<Reply> {
        // Destructors make calls, and one that blocked during the teardown would abort the process.
        if std::thread::panicking() {
            return Err(Error::invalid("the execution has failed"));
        }
        let (patience, mut reply) = (command.patience(), None);
        let step = |engine: &mut QueueEngine| {
            // SAFETY: as above.
            reply = unsafe { engine.execute(command) };
            reply.is_some()
        };
        self.0.drive(patience, step).unwrap();
        reply.unwrap_or(Ok(Reply::Pending))
    }

    fn has_threads(&self) -> bool {
        true
    }

    fn run_together(&self, tasks: Vec<ThreadBody<'_>>) -> Result<()> {
        together(tasks, |task| task());
        Ok(())
    }
}

/// Gives each of `inputs` a thread, of which the first is this one.
pub fn together<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let (mut inputs, work) = (inputs.into_iter(), &work);
    let own = inputs.next();
    thread::scope(|scope| {
        let others: Vec<_> = inputs.map(|input| scope.spawn(move || work(input))).collect();
        let others = others.into_iter().map(|thread| thread.join().unwrap());
        own.into_iter().map(work).chain(others).collect()
    })
}

/// Returns what `program` does on each rank, once nothing is running and all threads have ended.
pub fn run<T: Send>(ranks: usize, program: impl Fn(&Communicator) -> Result<T> + Sync) -> Vec<T> {
    let inboxes: Vec<Arc<Inbox>> = (0..ranks).map(|_| Arc::default()).collect();
    let chooser = Arc::new(Chooser::new(ranks, Preferences::default()));
    let lock =
        |rank| ProgressLock::new(QueueEngine::new(rank, inboxes.clone()), inboxes[rank].clone());
    let drivers: Vec<_> = (0..ranks).map(|rank| Arc::new(QueueDriver(lock(rank)))).collect();
    let stand_by = |driver: Arc<QueueDriver>| thread::spawn(move || driver.0.stand_by().unwrap());
    let backgrounds: Vec<_> = drivers.iter().cloned().map(stand_by).collect();

    let outcomes = together(drivers.iter().enumerate(), |(rank, driver)| {
        let outcome = program(&Communicator::new(rank, chooser.clone(), driver.clone())).unwrap();
        driver.0.drive(Patience::Endless, |engine| !engine.runtime.is_running()).unwrap();
        outcome
    });
    without_bugs(|| {
        drivers.iter().for_each(|driver| driver.0.dismiss());
        backgrounds.into_iter().for_each(|thread| thread.join().unwrap());
    });
    outcomes
}
