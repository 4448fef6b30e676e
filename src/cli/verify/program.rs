//! Runs a program with every outcome of every race.

use std::time::Instant;

use rankwise::verify::{Counterexample, Flaw, Verdict};
use rankwise_check::program::{Bounds, Schedule, Search};
use rankwise_net::forwarding::protocol::Mode;
use serde_json::json;

use super::Arguments;
use crate::cli::{
    Failure, Outcome,
    processes::{Processes, Settings},
    progress, replay_command, report,
    table::{Column, Table},
    units,
};

const USUAL_RUNS: usize = 10_000;

const COLUMNS: &[Column] = &[
    ("ranks", 5, "ranks"),
    ("runs", 8, "runs"),
    ("seconds", 8, "seconds"),
    ("verdict", -7, "verdict"),
];

pub fn run(arguments: &Arguments) -> Outcome {
    let (ranks, runs) =
        (units::one_rank_count(&arguments.ranks)?, arguments.budget.unwrap_or(USUAL_RUNS));
    let (start, bar) = (Instant::now(), progress::bar(runs as u64, "runs at most"));
    let mode = Mode::Verify { finds_leaks: !arguments.allow_leaks };
    let settings =
        Settings { ranks, mode, is_repeated: arguments.replay.is_none(), variables: Vec::new() };
    let mut processes = Processes::new(&arguments.processes, settings, &bar)?;
    let bounds = Bounds { ranks, crashes: arguments.crashes, states: usize::MAX, runs };
    let mut search = Search::new(&mut processes, bounds)?;
    let verdict = match &arguments.replay {
        Some(schedule) => search.follow(schedule).1.err().map(Verdict::Refuted),
        None => Some(search.explore(|| bar.inc(1))),
    };
    // So that the output which is shown is that of the finding.
    if let (None, Some(Verdict::Refuted(found))) = (&arguments.replay, &verdict) {
        found
            .schedule()
            .parse::<Schedule>()
            .iter()
            .for_each(|schedule| drop(search.follow(schedule)));
    }
    processes.finish()?;
    processes
        .irregularity
        .iter()
        .for_each(|why| report(&format!("runs may not be repeatable: {why}")));

    let mut row = json!({ "ranks": ranks, "seconds": start.elapsed().as_secs_f64() });
    let (name, runs, problem) = match &verdict {
        None => ("incomplete", 1, None),
        Some(Verdict::Proved(coverage)) => ("proved", coverage.runs, None),
        Some(Verdict::Refuted(found)) if found.flaw() != Flaw::Malformed => {
            ("refuted", found.runs(), Some(describe(found, &mut row)))
        }
        Some(incomplete @ Verdict::Incomplete(coverage)) => {
            ("incomplete", coverage.runs, Some(format!("{incomplete}; raise --budget")))
        }
        Some(refused) => return Err(Failure::job(refused)),
    };
    (row["runs"], row["verdict"]) = (runs.into(), name.into());
    Table::new(COLUMNS, arguments.json).row(&row)?;
    match &verdict {
        None => report("nothing is wrong with this one run"),
        Some(proof @ Verdict::Proved(coverage)) if !coverage.endless_loops.is_empty() => {
            report(&proof.to_string())
        }
        _ => {}
    }
    problem.map_or(Ok(()), |problem| Err(Failure::Job(problem)))
}

fn describe(found: &Counterexample, row: &mut serde_json::Value) -> String {
    let (problem, replay) = (found.to_string(), replay_command(found.schedule()));
    let message = format!("refuted:\n{problem}\nreplay it with: {replay}");
    (row["problem"], row["replay"]) = (problem.into(), replay.into());
    message
}
