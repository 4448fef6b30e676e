//! Spreads simulations over the cores.

use std::{num::NonZero, panic::resume_unwind, sync::Mutex, thread};

use crate::cli::{Outcome, memory};

/// How many simulations can run at once, if any of them may be the largest of `memory_bytes`.
pub fn affordable(memory_bytes: impl Iterator<Item = f64>) -> Outcome<usize> {
    const REMEDY: &str = "use fewer ranks, or name collectives with fewer messages";
    let largest = memory_bytes.fold(0.0, f64::max);
    memory::require(largest, REMEDY)?;
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let fit = |&workers: &usize| memory::require(workers as f64 * largest, REMEDY).is_ok();
    Ok((2..=cores).rev().find(fit).unwrap_or(1))
}

/// The results of `work`, in the order of `tasks`.
pub fn map<T: Sync, R: Send>(workers: usize, tasks: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let queue = Mutex::new(tasks.iter().enumerate());
    let next = || queue.lock().ok()?.next();
    let toil = || std::iter::from_fn(next).map(|(at, task)| (at, work(task))).collect::<Vec<_>>();
    let mut results: Vec<_> = thread::scope(|scope| {
        // A thread that the system refuses leaves its share to the others.
        let start = |_| thread::Builder::new().spawn_scoped(scope, toil).ok();
        let helpers: Vec<_> = (1..workers.min(tasks.len())).filter_map(start).collect();
        let own = toil();
        let theirs = helpers.into_iter().map(|helper| helper.join());
        theirs
            .flat_map(|done| done.unwrap_or_else(|panic| resume_unwind(panic)))
            .chain(own)
            .collect()
    });
    results.sort_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}
