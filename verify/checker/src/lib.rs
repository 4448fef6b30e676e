//! Proves rankwise's schedules, and model-checks the endpoint that runs them.

pub mod exhaust;
mod fingerprint;
pub mod model;
mod prover;
mod refutation;
mod spec;
mod terms;

pub use fingerprint::fingerprint;
pub use prover::{Proof, Traffic, prove, prove_algorithm, prove_form, prove_on, prove_plans};
pub use refutation::{Flaw, Refutation};
pub use spec::Spec;

/// Numbers distinct values in the order in which they are first seen.
pub type Table<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
