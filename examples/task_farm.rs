//! A manager hands out tasks to whichever worker is free, and goes on if one dies. On all three drivers:
//!
//! ```text
//! cargo build --release --bins --examples
//! KILL=2 target/release/rankwise run --survive -n 4 target/release/examples/task_farm
//! target/release/examples/task_farm --simulate 64 --fault crash:2@5us
//! target/release/examples/task_farm --verify 3    # with a crash of any rank at any point
//! ```
//!
//! If the manager dies, the lowest survivor takes its place and begins anew.

mod drivers;

use std::{
    env,
    process::{Command, ExitCode},
};

use rankwise::{ANY_PEER, Communicator, Result};

const TASKS: usize = 4;
const NUMBERS_PER_TASK: usize = 250;
const PRIMES: usize = 168;
/// In place of a task: there are no more.
const STOP: usize = usize::MAX;

/// Counts the primes below `TASKS * NUMBERS_PER_TASK`.
fn farm(world: &Communicator) -> Result<usize> {
    let (mut counts, mut survivors) = ([None; TASKS], None);
    loop {
        let comm: &Communicator = survivors.as_ref().unwrap_or(world);
        let outcome =
            if comm.rank() == 0 { manage(comm, &mut counts) } else { work(comm, world.rank()) };
        let mut total = [counts.iter().flatten().sum()];
        // The others may have finished before a rank dies, so all settle on whether this round counts.
        if comm.agree(outcome.and_then(|()| comm.broadcast(&mut total, 0)).is_ok())?.flag {
            assert_eq!(total, [PRIMES]);
            return Ok(total[0]);
        }
        survivors = Some(comm.shrink()?);
    }
}

/// Has the tasks done that have no count yet.
fn manage(comm: &Communicator, counts: &mut [Option<usize>; TASKS]) -> Result<()> {
    let mut open: Vec<usize> = (0..TASKS).filter(|&task| counts[task].is_none()).collect();
    let answers = if comm.size() > 1 { open.len() } else { 0 };
    for worker in 1..comm.size() {
        comm.send(&[open.pop().unwrap_or(STOP)], worker, 0)?;
    }
    for _ in 0..answers {
        let mut answer = [0; 2];
        let worker = comm.recv(&mut answer, ANY_PEER, 0)?.peer;
        counts[answer[0]] = Some(answer[1]);
        comm.send(&[open.pop().unwrap_or(STOP)], worker, 0)?;
    }
    // With no worker left, it does them itself.
    open.into_iter().for_each(|task| counts[task] = Some(count_primes(task)));
    Ok(())
}

fn work(comm: &Communicator, rank_in_job: usize) -> Result<()> {
    loop {
        let mut task = [STOP];
        comm.recv(&mut task, 0, 0)?;
        if task == [STOP] {
            return Ok(());
        }
        if env::var("KILL") == Ok(rank_in_job.to_string()) {
            let _ = Command::new("sh").args(["-c", "kill -KILL $PPID"]).status();
        }
        comm.send(&[task[0], count_primes(task[0])], 0, 0)?;
    }
}

fn count_primes(task: usize) -> usize {
    let is_prime =
        |&number: &usize| number > 1 && (2..=number.isqrt()).all(|factor| number % factor > 0);
    (task * NUMBERS_PER_TASK..).take(NUMBERS_PER_TASK).filter(is_prime).count()
}

fn main() -> ExitCode {
    drivers::main(1, farm, |total| {
        println!("there are {total} primes below {}", TASKS * NUMBERS_PER_TASK)
    })
}
