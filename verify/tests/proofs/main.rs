//! Everything that rankwise claims to have proved, and the mutants that show the checks can fail.

mod properties;
mod schedule_mutants;
mod schedules;
