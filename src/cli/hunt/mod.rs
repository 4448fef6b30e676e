mod programs;

use std::time::Instant;

use rankwise::sim::Hunt;
use rankwise_sim::Trial;
use serde_json::json;

use self::programs::Program;
use crate::cli::{
    Failure, Outcome, cluster, progress,
    table::{Column, Table},
    units,
};

/// Simulate many seeds, each with random faults, and look for a wrong answer, a wrong error or a hang
#[derive(clap::Args)]
#[command(mut_arg("timeout", |timeout| timeout.default_value("10s")))]
pub struct Arguments {
    /// Collectives, `shrink`, `termination` or `messages` [default: all of those]
    #[arg(value_name = "WHAT")]
    programs: Vec<Program>,
    /// How many ranks, like 8, or a range from which each seed picks
    #[arg(long, short = 'n', value_name = "N|A..B", value_parser = units::rank_range, default_value = "1..12")]
    ranks: std::ops::RangeInclusive<usize>,
    /// How many seeds to try
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    cluster: cluster::Arguments,
    /// Never inject this kind of fault, like rendezvous; may be repeated
    #[arg(long, value_name = "KIND")]
    without: Vec<String>,
    /// Make only the one run that a hunt has printed
    #[arg(long, value_name = "RUN")]
    replay: Option<Trial>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

const MOST_RANKS: usize = 1024;

const COLUMNS: &[Column] = &[
    ("seeds", 9, "seeds"),
    ("with rightful errors", 20, "with_errors"),
    ("seconds", 8, "seconds"),
    ("outcome", -7, "outcome"),
];

pub fn run(arguments: &Arguments) -> Outcome {
    let (fewest, most) = (*arguments.ranks.start(), *arguments.ranks.end());
    let most = most.min(arguments.cluster.topology()?.capacity().unwrap_or(most).max(fewest));
    if most > MOST_RANKS {
        return Err(Failure::Usage(format!("a hunt has at most {MOST_RANKS} ranks, not {most}")));
    }
    let seeds = arguments.seed..arguments.seed.saturating_add(arguments.seeds);
    let mut hunt = Hunt::new(arguments.cluster.build(most)?).fewest_ranks(fewest).seeds(seeds);
    hunt = arguments.without.iter().fold(hunt, |hunt, kind| hunt.without(kind));
    if let Some(trial) = &arguments.replay {
        hunt = hunt.replay(trial.clone());
    }
    let programs =
        if arguments.programs.is_empty() { Program::all() } else { arguments.programs.clone() };
    let program = |seed: u64| programs[(seed % programs.len() as u64) as usize];

    let (start, bar) = (Instant::now(), progress::bar(arguments.seeds, "seeds"));
    let outcome = hunt.run_seeded(
        |seed, comm| program(seed).run(seed, comm),
        programs::check_histories,
        || bar.inc(1),
    );
    bar.finish_and_clear();
    let (mut table, seconds) = (Table::new(COLUMNS, arguments.json), start.elapsed().as_secs_f64());
    let finding = match outcome {
        Ok(hunted) => {
            let (seeds, with_errors) = (hunted.seeds, hunted.with_errors);
            let row = json!({"seeds": seeds, "with_errors": with_errors, "seconds": seconds, "outcome": "clean"});
            return Ok(table.row(&row)?);
        }
        Err(finding) => finding,
    };
    let problem = finding.problem();
    let trial = finding.trial().ok_or_else(|| Failure::Usage(problem.into()))?;
    let mut words: Vec<String> =
        crate::cli::words().iter().map(|word| word.to_string_lossy().into()).collect();
    if arguments.replay.is_none() {
        words.extend(["--replay".into(), trial.to_string()]);
    }
    let replay = shlex::try_join(words.iter().map(String::as_str)).map_err(Failure::job)?;
    if arguments.json {
        table.row(
            &json!({"seconds": seconds, "outcome": "found", "problem": problem, "replay": replay}),
        )?;
    }
    Err(Failure::Job(format!("{problem}\nreplay it with: {replay}")))
}
