use rankwise::{Algorithm, Collective};
use serde_json::json;

use crate::{
    Outcome,
    table::{Column, Table},
};

/// List the collectives and their algorithms
#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

const COLUMNS: &[Column] = &[
    ("collective", -15, "collective"),
    ("algorithm", -20, "algorithm"),
    ("keeps rank order", -16, "keeps_rank_order"),
];

pub fn run(arguments: &Arguments) -> Outcome {
    let mut table = Table::new(COLUMNS, arguments.json);
    for &collective in Collective::ALL {
        for algorithm in Algorithm::of(collective) {
            table.row(&json!({
                "collective": collective.name(),
                "algorithm": algorithm.name(),
                "keeps_rank_order": collective.reduces().then(|| algorithm.keeps_rank_order()),
            }))?;
        }
    }
    Ok(())
}
