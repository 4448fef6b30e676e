//! One suite of programs, run on every driver.

mod arguments;
mod blame;
mod channels;
mod choosing;
mod datatypes;
mod drivers;
mod failures;
mod groups;
mod mailbox;
mod operators;
mod port;
mod reference;
mod requests;
mod results;
mod simulator;
mod tagged;
mod tuning;
