mod workloads;

use std::{cell::RefCell, ops::RangeInclusive, time::Instant};

use rankwise::sim::{Cluster, Finding, Hunt, Hunted};
use rankwise_net::forwarding::protocol::Mode;
use rankwise_sim::Trial;
use serde_json::json;

use self::workloads::Target;
use crate::cli::{
    Failure, Outcome, cluster,
    processes::{self, Processes, Settings, Subject},
    progress, replay_command,
    table::{Column, Table},
    units,
};

/// Simulate many seeds, each with random faults, and look for a wrong answer, a wrong error or a hang
#[derive(clap::Args)]
#[command(mut_arg("timeout", |timeout| timeout.default_value("10s")))]
pub struct Arguments {
    /// Collectives, `shrink`, `grow`, `termination` or `messages` [default: all of those]
    #[arg(value_name = "WHAT")]
    named: Vec<Target>,
    /// How many ranks, like 8, or without a program a range from which each seed picks [default: 1..12]
    #[arg(long, short = 'n', value_name = "N|A..B", value_parser = units::rank_range)]
    ranks: Option<RangeInclusive<usize>>,
    /// How many seeds to try [default: 1000, or 100 with a program]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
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
    #[command(flatten)]
    processes: processes::Arguments,
}

const MOST_RANKS: usize = 1024;

const COLUMNS: &[Column] = &[
    ("seeds", 9, "seeds"),
    ("with rightful errors", 20, "with_errors"),
    ("seconds", 8, "seconds"),
    ("outcome", -7, "outcome"),
];

pub fn run(arguments: &Arguments) -> Outcome {
    let start = Instant::now();
    let outcome = match arguments.processes.subject(arguments.named.iter().copied())? {
        Subject::BuiltIn(named) if named.is_empty() => hunt_built_in(arguments, &Target::all())?,
        Subject::BuiltIn(named) => hunt_built_in(arguments, &named)?,
        Subject::Program => hunt_program(arguments)?,
    };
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
    let replay = replay_command(Some(&trial.to_string()));
    if arguments.json {
        table.row(
            &json!({"seconds": seconds, "outcome": "found", "problem": problem, "replay": replay}),
        )?;
    }
    Err(Failure::Job(format!("{problem}\nreplay it with: {replay}")))
}

impl Arguments {
    fn hunt(&self, cluster: Cluster, seeds: u64) -> Hunt {
        let hunt = Hunt::new(cluster).seeds(self.seed..self.seed.saturating_add(seeds));
        let hunt = self.without.iter().fold(hunt, |hunt, kind| hunt.without(kind));
        self.replay.iter().cloned().fold(hunt, Hunt::replay)
    }
}

fn hunt_built_in(arguments: &Arguments, named: &[Target]) -> Outcome<Result<Hunted, Finding>> {
    let (fewest, most) = arguments.ranks.clone().unwrap_or(1..=12).into_inner();
    let most = most.min(arguments.cluster.topology()?.capacity().unwrap_or(most).max(fewest));
    if most > MOST_RANKS {
        return Err(Failure::Usage(format!("a hunt has at most {MOST_RANKS} ranks, not {most}")));
    }
    let seeds = arguments.seeds.unwrap_or(1000);
    let hunt = arguments.hunt(arguments.cluster.build(most)?, seeds).fewest_ranks(fewest);
    let bar = progress::bar(seeds, "seeds");
    Ok(hunt.run_seeded(
        |seed, comm| named[(seed % named.len() as u64) as usize].run(seed, comm),
        workloads::check_histories,
        || bar.inc(1),
    ))
}

fn hunt_program(arguments: &Arguments) -> Outcome<Result<Hunted, Finding>> {
    let ranks = units::one_rank_count(&arguments.ranks)?;
    if arguments.replay.as_ref().is_some_and(|trial| trial.ranks() != ranks) {
        return Err(Failure::Usage("the run to replay has another rank count than --ranks".into()));
    }
    let seeds = if arguments.replay.is_some() { 1 } else { arguments.seeds.unwrap_or(100) };
    let (bar, variables) = (progress::bar(seeds, "seeds"), arguments.cluster.variables());
    let settings =
        Settings { ranks, mode: Mode::Hunt, is_repeated: arguments.replay.is_none(), variables };
    let mut processes = Processes::new(&arguments.processes, settings, &bar)?;
    let cluster = processes.prepare(&arguments.cluster.build(ranks)?)?;

    let (processes, failure) = (RefCell::new(processes), RefCell::new(Ok(())));
    let simulate = |cluster: &Cluster| {
        let mut processes = processes.borrow_mut();
        let report = processes.simulate(cluster, Vec::new()).map_err(|own| {
            *failure.borrow_mut() = Err(own);
            rankwise::Error::invalid("it cannot be run")
        })?;
        let unprovoked = processes.losses().iter().find(|loss| loss.cause.is_none());
        Ok(unprovoked.map_or(Ok(report), |loss| Err(loss.problem.clone())))
    };
    let hunt = arguments.hunt(cluster, seeds);
    let mut outcome = hunt.run_serially(&simulate, || bar.inc(1));
    // A finding counts only if it comes again in new processes.
    let has_forked = outcome.is_err() && processes.borrow_mut().stop_forking()?;
    if let (true, Some(trial)) =
        (has_forked, outcome.as_ref().err().and_then(Finding::trial).cloned())
    {
        let again = hunt.clone().replay(trial).run_serially(&simulate, || {});
        bar.reset();
        outcome = again.and_then(|_| hunt.run_serially(&simulate, || bar.inc(1)));
    }
    processes.into_inner().finish_search().and(failure.into_inner())?;
    Ok(outcome)
}
