//! Model checks of the protocols beside the collectives, and the mutants that show they can fail.

mod claims;
mod groups;
mod job;
mod letters;
mod mailbox;
mod search;
mod shared;
mod termination;
