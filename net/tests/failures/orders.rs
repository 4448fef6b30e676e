//! What a test tells a rank, and what that answers.

use rankwise_net::flight::Failure;
use serde::{Deserialize, Serialize};

/// Sets an answer apart from what the test runner prints.
pub const ANSWER: &str = "answer: ";

pub type Answer = Result<Vec<usize>, Failure>;

/// Each gets one answer, unless it says otherwise.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Order {
    Join,
    /// Answers with the distinct values of the result.
    Call(Call),
    /// Answers after the first call, and again with the error that ends them.
    Repeat(Call),
    /// From any rank.
    Receive,
    /// Starts a barrier, answers, and answers again when that has ended.
    EnterBarrier,
    /// Waits in a barrier, while another thread aborts.
    AbortBarrier,
    /// Answers with the flag, then the lost.
    Agree(bool),
    /// Answers with the job's numbers of the new group, which takes the old one's place.
    Shrink,
    /// The same without a call in the new group, and so with only its size.
    ShrinkOnly,
    /// Gets no answer.
    Leave(Way),
    /// Answers with the id of a process that outlives this one.
    StartChild,
    LimitDescriptors(u64),
    /// Joins, calls and leaves so many times. Answers with its descriptors and threads.
    Cycle(usize),
    /// Flips a bit after so many more bytes have come from the network.
    Corrupt(usize),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Way {
    Return,
    ProcessExit,
    Panic,
}

/// A collective on ones.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Call {
    Sum(usize),
    SumOfIntegers(usize),
    Max(usize),
    SumBy(String, usize),
    Broadcast { root: usize, count: usize },
    Alltoall,
    Barrier,
}
