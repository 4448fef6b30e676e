//! One suite of programs, run on every driver.

mod drivers;
mod failures;
mod joining;
mod operators;
mod results;
mod simulator;
