//! Proves rankwise's schedules, and model-checks the endpoint that runs them.

pub mod model;
mod prover;
mod refutation;
mod spec;
mod terms;

pub use prover::{Proof, Traffic, prove, prove_algorithm, prove_form, prove_plans};
pub use refutation::{Flaw, Refutation};
pub use spec::Spec;
