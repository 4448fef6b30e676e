//! What programs call, the same on every driver. It checks arguments, and turns calls into commands.

mod arguments;
mod collectives;
mod communicator;
mod groups;
mod growth;
mod inter;
mod mailbox;
#[cfg(feature = "std")]
mod preview;
#[allow(missing_docs)]
mod raw;
#[allow(missing_docs)]
mod raw_buffer;
mod recovery;
mod request;
mod scope;
mod tagged;

pub use self::{
    communicator::Communicator,
    inter::Intercommunicator,
    mailbox::{Mailbox, Worker},
    raw::{RawCall, RawOp, RawTask, RawType},
    raw_buffer::RawBuffer,
    recovery::Consensus,
    request::{Canceller, Request},
    scope::Scope,
};
