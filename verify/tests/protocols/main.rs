//! Model checks of the protocols beside the collectives, and the mutants that show they can fail.

mod assembly;
mod claims;
mod cluster;
mod groups;
mod growth;
mod job;
mod losses;
mod mailbox;
mod memo;
mod messages;
mod mismatch;
mod reconnection;
mod search;
mod shrink;
mod termination;
