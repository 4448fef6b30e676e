//! Model checks of the protocols beside the collectives, and the mutants that show they can fail.

mod assembly;
mod claims;
mod cluster;
mod groups;
mod job;
mod letters;
mod losses;
mod mailbox;
mod mismatch;
mod search;
mod shared;
mod shrink;
mod termination;
