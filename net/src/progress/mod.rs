//! Keeps a rank going: which thread moves its frames, and how it waits and leaves.

mod burst;
mod driver;
mod engine;
pub mod flight;
mod lock;

pub(crate) use self::{driver::NetDriver, engine::NetEngine, flight::Recorder};
use crate::os::sync;
