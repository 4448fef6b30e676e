//! Simulates one collective, and checks its result.

use std::panic::AssertUnwindSafe;

use indicatif::ProgressBar;
use rankwise::{
    Algorithm, Collective, Error,
    sim::{Cluster, Report},
};
use rankwise_core::{plan::Call, types::Limits};
use serde_json::json;

use super::{Arguments, Payload, summary};
use crate::cli::{
    Failure, Outcome, memory, progress,
    table::{Column, Table},
    units,
    workload::Workload,
};

const COLUMNS: &[Column] = &[
    ("collective", -15, "collective"),
    ("algorithm", -18, "algorithm"),
    ("ranks", 7, "ranks"),
    ("bytes", 11, "bytes"),
    ("time (us)", 11, "time_us"),
    ("messages", 9, "messages"),
    ("digest", -16, "digest"),
    ("outcome", -7, "outcome"),
];

pub fn run(arguments: &Arguments, collective: Collective) -> Outcome {
    let (ranks, root) = (arguments.ranks, arguments.root.unwrap_or(0));
    let payload = arguments.payload.unwrap_or(Payload::Real);
    let workload = Workload::new(collective, ranks, arguments.bytes.unwrap_or(8), root)?;
    let pictures = arguments.pictures.check()?;
    let named = |name: &String| Algorithm::named(collective, name);
    let cluster = arguments.build_cluster()?;
    let cluster = arguments
        .algorithm
        .as_ref()
        .map(named)
        .transpose()?
        .into_iter()
        .fold(cluster, Cluster::algorithm);
    let call = cluster.preview(0, |comm| workload.call_without_data(comm))?;
    check_memory(arguments, &call, workload.bytes())?;
    let lower_bound = cluster.lower_bound(collective, workload.bytes(), root)?;

    let (cluster, bar) = show_progress(cluster, &call, ranks);
    let (report, wrong) = match payload {
        Payload::None => (cluster.time_call(|comm| workload.call_without_data(comm)), 0),
        Payload::Real => {
            let wrong = std::cell::Cell::new(0);
            let report = cluster.run(|comm| {
                workload.call_and_check(comm).map(|count| wrong.set(wrong.get() + count))
            });
            (report, wrong.get())
        }
    };
    bar.finish_and_clear();
    let (outcome, problem) = match (wrong, first_error(&report)) {
        (0, None) => ("ok", None),
        (0, Some(problem)) => ("error", Some(problem)),
        _ if !arguments.checksum => (
            "wrong",
            Some(format!("{wrong} elements are wrong; --checksum catches corrupted frames")),
        ),
        _ => ("wrong", Some(format!("{wrong} elements are wrong"))),
    };
    // First, so that a reader of the table who stops early does not cost the pictures.
    let written = pictures.write(&report);
    let mut row = json!({
        "collective": collective.name(),
        "algorithm": call.algorithm.name(),
        "ranks": ranks,
        "bytes": workload.bytes(),
        "time_us": units::microseconds(report.time),
        "messages": report.messages,
        "digest": format!("{:016x}", report.digest),
        "outcome": outcome,
        "lower_bound_us": units::microseconds(lower_bound),
    });
    summary::add_to(&mut row, &report);
    Table::new(COLUMNS, arguments.json).row(&row)?;
    if !arguments.json {
        summary::print(&report, lower_bound)?;
    }
    written?;
    problem.map_or(Ok(()), |problem| Err(Failure::Job(problem)))
}

/// The messages so far, against about as many as the plans have.
fn show_progress(cluster: Cluster, call: &Call, ranks: usize) -> (Cluster, ProgressBar) {
    let planned = memory::total_steps(call.collective, call.algorithm, ranks) as u64 / 2;
    let bar = progress::bar(planned, "messages");
    let shown = AssertUnwindSafe(bar.clone());
    let cluster = cluster.on_progress(move |messages, time| {
        // Each slice of a long message counts.
        shown.set_length(planned.max(1) * messages.div_ceil(planned.max(1)).max(1));
        shown.set_position(messages);
        shown.set_message(format!("{time:.1?} of virtual time"));
    });
    (cluster, bar)
}

fn check_memory(arguments: &Arguments, call: &Call, bytes: usize) -> Outcome {
    // Measured, and rounded up.
    const STACK_BYTES: f64 = 40_000.0;
    const TRACED_STEP_BYTES: f64 = 200.0;
    const FULL_TRACE_BYTES: f64 = 1e9;
    let ranks = arguments.ranks as f64;
    let steps = memory::total_steps(call.collective, call.algorithm, arguments.ranks);
    let traced_steps = if arguments.pictures.are_wanted() { steps } else { 0.0 };
    let trace = (traced_steps * TRACED_STEP_BYTES).min(FULL_TRACE_BYTES);
    let timing = trace + memory::of_timing(call.collective, call.algorithm, arguments.ranks);
    memory::require(timing, "use fewer ranks, or an algorithm with fewer messages")?;
    if arguments.payload == Some(Payload::None) {
        return Ok(());
    }
    let buffers = if call.form.in_place { bytes } else { 2 * bytes };
    let in_transit = bytes.min(Limits::default().scratch_bytes) * 2;
    let data = ranks * ((buffers + in_transit) as f64 + STACK_BYTES);
    memory::require(timing + data, "use --payload none to simulate the timing alone")
}

fn first_error(report: &Report<()>) -> Option<String> {
    let errors: Vec<&Error> =
        report.results.iter().filter_map(|result| result.as_ref().err()).collect();
    let first = errors.first()?;
    Some(format!(
        "{} of {} ranks failed; the first says: {first}",
        errors.len(),
        report.results.len()
    ))
}
