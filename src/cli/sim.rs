use std::time::Duration;

use rankwise::{
    Algorithm, Collective, Error,
    sim::{Cluster, Fault, Report},
};
use rankwise_core::{call::Call, endpoint::Limits};
use serde_json::json;

use crate::{
    Failure, Outcome, memory,
    table::{Column, Table},
    units,
    workload::Workload,
};

/// Simulate one collective in virtual time, and check its result
#[derive(clap::Args)]
pub struct Arguments {
    /// The collective; `rankwise list` shows them
    collective: Collective,
    /// How many ranks
    #[arg(long, short = 'n', value_parser = units::ranks)]
    ranks: usize,
    /// The largest buffer on one rank, like 8, 64KiB or 16M
    #[arg(long, value_name = "SIZE", value_parser = units::bytes, allow_negative_numbers = true, default_value = "8")]
    bytes: usize,
    /// The algorithm [default: chosen by size and rank count]
    #[arg(long)]
    algorithm: Option<String>,
    /// The root, where the collective has one
    #[arg(long, default_value_t = 0)]
    root: usize,
    /// Reduce in the one fixed order, as RANKWISE_REPRODUCIBLE has a real job do
    #[arg(long)]
    reproducible: bool,
    /// How long a call may go without progress, in virtual time
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "10m")]
    timeout: Duration,
    /// Seeds the faults
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The time that an empty message takes
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "2us")]
    latency: Duration,
    /// The speed of each rank's port
    #[arg(long, value_name = "SPEED", value_parser = units::bandwidth, default_value = "100Gbps")]
    bandwidth: f64,
    /// reorder, jitter:TIME or crash:RANK@TIME; may be repeated
    #[arg(long, value_name = "SPEC")]
    fault: Vec<Fault>,
    /// Whether to move and check data, or only to take the time
    #[arg(long, value_enum, default_value_t = Payload::Real)]
    payload: Payload,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Payload {
    Real,
    None,
}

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

pub fn run(arguments: &Arguments) -> Outcome {
    let &Arguments { collective, ranks, payload, .. } = arguments;
    // A mistyped RANKWISE_ALGORITHM would otherwise pass in silence.
    let _ = rankwise::Builder::from_env()?;
    let workload = Workload::new(collective, ranks, arguments.bytes, arguments.root)?;
    let cluster = cluster(arguments)?;
    let call = cluster.preview(0, |comm| workload.call_without_data(comm))?;
    check_memory(arguments, &call, workload.bytes())?;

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
    let (outcome, problem) = match (wrong, first_error(&report)) {
        (0, None) => ("ok", None),
        (0, Some(problem)) => ("error", Some(problem)),
        _ => ("wrong", Some(format!("{wrong} elements are wrong"))),
    };
    Table::new(COLUMNS, arguments.json).row(&json!({
        "collective": collective.name(),
        "algorithm": call.algorithm.name(),
        "ranks": ranks,
        "bytes": workload.bytes(),
        "time_us": units::microseconds(report.time),
        "messages": report.messages,
        "digest": format!("{:016x}", report.digest),
        "outcome": outcome,
    }))?;
    problem.map_or(Ok(()), |problem| Err(Failure::Job(problem)))
}

fn cluster(arguments: &Arguments) -> Outcome<Cluster> {
    let mut cluster = Cluster::new(arguments.ranks)
        .seed(arguments.seed)
        .reproducible(arguments.reproducible)
        .timeout(arguments.timeout)
        .latency(arguments.latency)
        .bandwidth(arguments.bandwidth);
    if let Some(name) = &arguments.algorithm {
        cluster = cluster.algorithm(Algorithm::named(arguments.collective, name)?);
    }
    Ok(arguments.fault.iter().copied().fold(cluster, Cluster::fault))
}

fn check_memory(arguments: &Arguments, call: &Call, bytes: usize) -> Outcome {
    // Measured, and rounded up. A symmetric algorithm's ranks share one plan.
    const RANK_BYTES: f64 = 4000.0;
    const STACK_BYTES: f64 = 40_000.0;
    let step_bytes = if call.algorithm.is_symmetric() { 100.0 } else { 250.0 };
    let ranks = arguments.ranks as f64;
    let steps = memory::total_steps(call.collective, call.algorithm, arguments.ranks);
    let counts = if call.collective == call.collective.regular() { 0.0 } else { 16.0 * ranks };
    let timing = steps * step_bytes + ranks * (RANK_BYTES + counts);
    memory::require(timing, "use fewer ranks, or an algorithm with fewer messages")?;
    if arguments.payload == Payload::None {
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
