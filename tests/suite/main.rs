//! One suite of programs, run on every driver.

mod arguments;
mod choosing;
mod drivers;
mod failures;
mod joining;
mod operators;
mod port;
mod reference;
mod results;
mod simulator;
