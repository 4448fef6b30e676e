//! Runs a rank for real, over shared memory and TCP.
//!
//! Each layer uses only those before it: `os`, `channel`, `bootstrap`, `progress`, `forwarding`,
//! `recording`, `builder`.

#[doc(hidden)]
pub mod bootstrap;
mod builder;
#[doc(hidden)]
pub mod channel;
#[doc(hidden)]
pub mod forwarding;
mod os;
mod progress;
#[doc(hidden)]
pub mod recording;

pub use bootstrap::Store;
pub use builder::{Builder, Transport};
#[doc(hidden)]
pub use {os::set_failure_check, progress::flight};
