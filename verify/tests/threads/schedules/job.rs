//! Runs a program on ranks that each have a relay and a background thread.

use std::sync::Arc;

use rankwise_core::{
    Communicator, Error, Result,
    algorithms::{Chooser, Preferences},
    driver::{Driver, Patience, Task},
    host::Host,
};
use shuttle::thread;

use super::{
    engine::{Inbox, QueueEngine},
    relay::Relay,
};
use crate::bugs::without_bugs;

struct QueueDriver(Relay<QueueEngine, Arc<Inbox>>);

// SAFETY: the relay returns early, or unwinds, only as `shuttle` tears the whole execution down.
unsafe impl Driver for QueueDriver {
    fn drive(&self, patience: Patience, step: &mut dyn FnMut(&mut Host) -> bool) -> Result<()> {
        // Destructors make calls, and one that blocked during the teardown would abort the process.
        if std::thread::panicking() {
            return Err(Error::invalid("the execution has failed"));
        }
        self.0.drive(patience, |engine| step(&mut engine.host)).unwrap();
        Ok(())
    }

    fn has_threads(&self) -> bool {
        true
    }

    fn run_together(&self, tasks: Vec<Task<'_>>) -> Result<()> {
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
    let relay = |rank| Relay::new(QueueEngine::new(rank, inboxes.clone()), inboxes[rank].clone());
    let drivers: Vec<_> = (0..ranks).map(|rank| Arc::new(QueueDriver(relay(rank)))).collect();
    let stand_by = |driver: Arc<QueueDriver>| thread::spawn(move || driver.0.stand_by().unwrap());
    let backgrounds: Vec<_> = drivers.iter().cloned().map(stand_by).collect();

    let outcomes = together(drivers.iter().enumerate(), |(rank, driver)| {
        let outcome = program(&Communicator::new(rank, chooser.clone(), driver.clone())).unwrap();
        driver.drive(Patience::Endless, &mut |host| !host.is_running()).unwrap();
        outcome
    });
    without_bugs(|| {
        drivers.iter().for_each(|driver| driver.0.dismiss());
        backgrounds.into_iter().for_each(|thread| thread.join().unwrap());
    });
    outcomes
}
