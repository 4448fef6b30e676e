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

const THREADS: &str =
    "incomplete: several threads of a rank make calls, and only one order of those was tried";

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
    let verdict = match &arguments.replay {
        Some(schedule) => replay(&mut Search::new(&mut processes, bounds)?, schedule),
        None => search(&mut processes, &bounds, || bar.inc(1)).map(Some),
    };
    processes.finish_search()?;
    let verdict = verdict?;

    let mut row = json!({ "ranks": ranks, "seconds": start.elapsed().as_secs_f64() });
    let (name, runs, problem) = match &verdict {
        None => ("incomplete", 1, None),
        Some(Verdict::Proved(coverage)) if processes.has_racing_threads => {
            ("incomplete", coverage.runs, Some(THREADS.into()))
        }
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

/// A finding is made once more in new processes, whose output is then shown.
fn search(processes: &mut Processes, bounds: &Bounds, progress: impl Fn()) -> Outcome<Verdict> {
    loop {
        let verdict = Search::new(processes, bounds.clone())?.explore(&progress);
        let Verdict::Refuted(found) = &verdict else { return Ok(verdict) };
        let has_forked = processes.stop_forking()?;
        let mut again = Search::new(processes, bounds.clone())?;
        let is_confirmed = found.schedule().parse().is_ok_and(|own| again.follow(&own).1.is_err());
        if is_confirmed || !has_forked {
            return Ok(verdict);
        }
    }
}

fn replay(search: &mut Search<'_>, schedule: &Schedule) -> Outcome<Option<Verdict>> {
    let ((steps, outcome), marks) = (search.follow(schedule), schedule.to_string());
    let is_unmade = |mark: &&str| {
        mark.contains('=') && !steps.iter().any(|step| step.ends_with(&format!("[{mark}]")))
    };
    match (outcome, marks.split(',').find(is_unmade)) {
        (Err(found), _) => Ok(Some(Verdict::Refuted(found))),
        (Ok(()), None) => Ok(None),
        (Ok(()), Some(mark)) => {
            Err(Failure::Usage(format!("--replay: the program has no such choice as {mark}")))
        }
    }
}

fn describe(found: &Counterexample, row: &mut serde_json::Value) -> String {
    // That a program is not deterministic shows only in a search.
    let run = Some(found.schedule()).filter(|run| !run.is_empty());
    let (problem, replay) = (found.to_string(), replay_command(run));
    let message = format!("refuted:\n{problem}\nreplay it with: {replay}");
    (row["problem"], row["replay"]) = (problem.into(), replay.into());
    message
}
