//! Calls that check their results.

use rankwise_core::{Communicator, Result, op::Sum};

/// Bytes that differ from place to place, and with `seed`.
pub fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|at| (at + 17 * seed) as u8).collect();
    let mut data = period.repeat(bytes.div_ceil(period.len()));
    data.truncate(bytes);
    data
}

/// Overwrites `data`, so that a peer that still reads it gets wrong bytes.
fn spoil(mut data: Vec<u8>) {
    data.fill(0xee);
    std::hint::black_box(data);
}

/// One call, whose buffers have `bytes` for each rank, and data that depends on `seed`.
pub type Call = fn(&Communicator, usize, usize) -> Result<()>;

pub const CALLS: [Call; 6] = [allreduce, broadcast, allgather, reduce_scatter, alltoall, pass_on];

pub fn all(comm: &Communicator, bytes: usize, seed: usize) -> Result<()> {
    CALLS.iter().try_for_each(|call| call(comm, bytes, seed))
}

fn sum_of_patterns(comm: &Communicator, seed: usize, bytes: usize) -> Vec<u8> {
    let add = |a: Vec<u8>, b: Vec<u8>| a.iter().zip(b).map(|(a, b)| a.wrapping_add(b)).collect();
    (0..comm.size()).map(|rank| pattern(seed + rank, bytes)).reduce(add).unwrap()
}

pub fn allreduce(comm: &Communicator, bytes: usize, seed: usize) -> Result<()> {
    let mut data = pattern(seed + comm.rank(), bytes);
    comm.allreduce(&mut data, Sum)?;
    assert!(data == sum_of_patterns(comm, seed, bytes), "allreduce of {bytes}");
    Ok(())
}

/// `seed` also picks the root.
pub fn broadcast(comm: &Communicator, bytes: usize, seed: usize) -> Result<()> {
    let root = seed % comm.size();
    let mut data = if comm.rank() == root { pattern(seed, bytes) } else { vec![0; bytes] };
    let outcome = comm.broadcast(&mut data, root);
    assert!(outcome.is_err() || data == pattern(seed, bytes), "broadcast of {bytes}");
    spoil(data);
    outcome
}

fn allgather(comm: &Communicator, bytes: usize, seed: usize) -> Result<()> {
    let mut output = vec![0; comm.size() * bytes];
    comm.allgather(&pattern(seed + comm.rank(), bytes), &mut output)?;
    for (from, block) in output.chunks(bytes).enumerate() {
        assert!(block == pattern(seed + from, bytes), "allgather of {bytes}");
    }
    Ok(())
}

fn reduce_scatter(comm: &Communicator, bytes: usize, seed: usize) -> Result<()> {
    let (total, mut output) = (comm.size() * bytes, vec![0; bytes]);
    comm.reduce_scatter(&pattern(seed + comm.rank(), total), &mut output, Sum)?;
    let due = &sum_of_patterns(comm, seed, total)[comm.rank() * bytes..][..bytes];
    assert!(output == due, "reduce-scatter of {bytes}");
    Ok(())
}

fn alltoall(comm: &Communicator, bytes: usize, seed: usize) -> Result<()> {
    let total = comm.size() * bytes;
    let (input, mut output) = (pattern(seed + comm.rank(), total), vec![0; total]);
    let outcome = comm.alltoall(&input, &mut output);
    spoil(input);
    outcome?;
    for (from, block) in output.chunks(bytes).enumerate() {
        let due = &pattern(seed + from, total)[comm.rank() * bytes..][..bytes];
        assert!(block == due, "alltoall of {bytes}");
    }
    Ok(())
}

/// A tagged message to the next rank.
fn pass_on(comm: &Communicator, bytes: usize, seed: usize) -> Result<()> {
    let [next, previous] = [1, comm.size() - 1].map(|hops| (comm.rank() + hops) % comm.size());
    let (input, mut output) = (pattern(seed + comm.rank(), bytes), vec![0; bytes]);
    let outcome = comm.sendrecv(&input, next, 0, &mut output, previous, 0);
    spoil(input);
    outcome?;
    assert!(output == pattern(seed + previous, bytes), "message of {bytes}");
    Ok(())
}
