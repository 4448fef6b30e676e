use std::{ops::RangeInclusive, time::Instant};

use rankwise::{Algorithm, Collective};
use rankwise_check::prove;
use rankwise_core::schedule::Group;
use serde_json::json;

use crate::{
    Failure, Outcome, memory,
    table::{Column, Table},
    units,
};

/// Prove a collective's algorithms, for every length and every interleaving
#[derive(clap::Args)]
pub struct Arguments {
    /// The collective; `rankwise list` shows them
    collective: Collective,
    /// How many ranks: N, or A..B with B included
    #[arg(long, short = 'n', value_parser = units::rank_range)]
    ranks: RangeInclusive<usize>,
    /// The algorithm [default: each in turn]
    #[arg(long)]
    algorithm: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

const COLUMNS: &[Column] = &[
    ("collective", -15, "collective"),
    ("algorithm", -20, "algorithm"),
    ("ranks", 7, "ranks"),
    ("steps", 9, "steps"),
    ("messages", 9, "messages"),
    ("seconds", 7, "seconds"),
    ("verdict", -7, "verdict"),
];

pub fn run(arguments: &Arguments) -> Outcome {
    let collective = arguments.collective;
    let algorithms: Vec<_> = match &arguments.algorithm {
        Some(name) => vec![Algorithm::named(collective, name)?],
        None => Algorithm::of(collective).collect(),
    };
    for algorithm in &algorithms {
        check_memory(collective, algorithm, *arguments.ranks.end())?;
    }
    let mut table = Table::new(COLUMNS, arguments.json);
    let mut refuted = Vec::new();
    for algorithm in algorithms {
        for ranks in arguments.ranks.clone() {
            let start = Instant::now();
            let verdict = prove(collective, algorithm, Group::new(ranks, 0));
            table.row(&json!({
                "collective": collective.name(),
                "algorithm": algorithm.name(),
                "ranks": ranks,
                "steps": verdict.as_ref().ok().map(|proof| proof.steps),
                "messages": verdict.as_ref().ok().map(|proof| proof.messages),
                "seconds": start.elapsed().as_secs_f64(),
                "verdict": if verdict.is_ok() { "proved" } else { "refuted" },
            }))?;
            let name = algorithm.name();
            refuted.extend(verdict.err().map(|why| format!("{name} at {ranks} ranks: {why}")));
        }
    }
    if refuted.is_empty() { Ok(()) } else { Err(Failure::Job(refuted.join("\n"))) }
}

fn check_memory(collective: Collective, algorithm: &Algorithm, ranks: usize) -> Outcome {
    // Measured, and rounded up.
    const STEP_BYTES: f64 = 150.0;
    const BLOCK_BYTES: f64 = 100.0;
    let form = rankwise_core::schedule::Form::all(collective).next().unwrap_or_default();
    let is_cut = algorithm.plan(collective, form, 0, Group::new(16, 0))?.blocks() > 2;
    let blocks = ranks as f64 * if is_cut { ranks as f64 } else { 1.0 };
    let bytes =
        memory::total_steps(collective, algorithm, ranks) * STEP_BYTES + blocks * BLOCK_BYTES;
    memory::require(bytes, &format!("prove {} at fewer ranks", algorithm.name()))
}
