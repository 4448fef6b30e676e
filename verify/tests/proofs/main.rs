//! Everything that rankwise claims to have proved, and the mutants that show the checks can fail.

mod carrier;
mod endpoint;
mod endpoint_mutants;
mod every_count;
mod fast_path;
mod late_device;
mod node_aware;
mod programs;
mod properties;
mod protocol;
#[path = "../../../tests/suite/reference.rs"]
mod reference;
mod schedule_mutants;
mod schedules;
mod start_queue;
mod streams;
