//! The model checker: every order in which frames can arrive and local work can finish.
//!
//! It drives the shipped [`Endpoint`](rankwise_core::endpoint::Endpoint) as any driver does, on
//! symbolic memory. `node` is one rank, `system` joins ranks and reduces the orders that need
//! visiting, `search` visits them, and `story` turns a failure into steps that can be replayed.

mod catalogue;
mod memory;
mod node;
mod program;
mod scenario;
mod script;
mod search;
mod story;
mod system;
mod verdict;
mod workload;
mod wrapper;

pub use catalogue::{Depth, scenarios};
pub use program::Explorer;
pub use scenario::{Fault, Scenario, ScriptedCall, Stall};
pub use search::Search;
pub use verdict::{Counterexample, Coverage, HardCase, Verdict};
pub use wrapper::{Unchanged, Work, Wrapper};

use crate::Table;

/// The most ranks that the checker takes.
pub const MOST_RANKS: usize = 4;
