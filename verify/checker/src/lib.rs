//! Proves rankwise's schedules, and model-checks the endpoint that runs them.
//!
//! Each layer uses only those before it: [`search`], `prover`, [`cluster`], `program`.

#[allow(missing_docs)]
pub mod cluster;
#[allow(missing_docs)]
pub mod program;
mod prover;
#[allow(missing_docs)]
pub mod search;

pub use program::Explorer;
pub use prover::{
    Flaw, Proof, Refutation, Spec, Traffic, prove, prove_algorithm, prove_form, prove_on,
    prove_plans, prove_symmetric,
};

/// Numbers distinct values in the order in which they are first seen.
pub type Table<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
