//! Runs a search, insists on its outcome, and prints the claim.

use std::time::Instant;

use rankwise_check::exhaust::{Defect, Model, Outcome, exhaust};
use verify::summarise;

const MOST_STATES: usize = 10_000_000;

#[track_caller]
pub fn prove(claim: &str, model: &impl Model) {
    let start = Instant::now();
    let outcome = exhaust(model, MOST_STATES);
    assert!(matches!(outcome, Outcome::Proved { .. }), "{claim}:\n{outcome}");
    summarise(format!("{claim}: {outcome}, {:.1?}", start.elapsed()));
}

/// Any livelock matches any other.
#[track_caller]
pub fn refute(mutant: &str, model: &impl Model, due: Defect) {
    let outcome = exhaust(model, MOST_STATES);
    let Outcome::Refuted { defect, steps } = &outcome else { panic!("{mutant}: {outcome}") };
    let reason = match (defect, &due) {
        (Defect::Livelock(_), Defect::Livelock(_)) => "Livelock".into(),
        _ if *defect == due => due.to_string(),
        _ => panic!("{mutant}: expected {due}, found\n{outcome}"),
    };
    summarise(format!("mutant refuted in {} steps ({reason}): {mutant}", steps.len()));
}
