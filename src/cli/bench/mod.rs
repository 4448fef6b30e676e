mod messages;
#[cfg(feature = "cuda")]
mod on_gpu;

use std::{iter::repeat, path::PathBuf, slice, str::FromStr, time::Instant};

use clap::ValueEnum;
use rankwise::{
    Algorithm, Builder, Collective, Communicator, Transport,
    op::{Max, Sum},
};
use serde_json::json;

use self::messages::Pattern;
use crate::cli::{
    Failure, Outcome, as_rank, launch, memory,
    output::Output,
    plot,
    plot::Point,
    table::{Column, Table},
    units,
    workload::Workload,
};

/// Time a collective or messages between real processes, and check its result
#[derive(clap::Args)]
pub struct Arguments {
    /// pingpong, bandwidth, message-rate, or a collective; `rankwise list` shows those
    benchmark: Benchmark,
    /// How many ranks to start here [default: be one rank of the job that a launcher has started]
    #[arg(long, short = 'n', value_parser = units::ranks)]
    ranks: Option<usize>,
    /// The largest buffer on one rank, like 8,64KiB,16M
    #[arg(long, value_name = "SIZES", value_parser = units::bytes, value_delimiter = ',')]
    #[arg(allow_negative_numbers = true, default_value = "8,4KiB,64KiB,1MiB,16MiB")]
    bytes: Vec<usize>,
    /// The algorithm, or several to take turns at each size [default: chosen by size and rank count]
    #[arg(long, value_delimiter = ',')]
    algorithm: Vec<String>,
    /// The root, where the collective has one
    #[arg(long, default_value_t = 0)]
    root: usize,
    /// auto, shm, tcp or ucx [default: RANKWISE_TRANSPORT, or auto]
    #[arg(long)]
    transport: Option<Transport>,
    /// Where the buffers are
    #[arg(long, value_enum, default_value_t = Device::Cpu)]
    device: Device,
    /// Time each call alone, as `sim` does [default: back to back, so that they may overlap]
    #[arg(long, conflicts_with = "device")]
    isolated: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Also draw time and bus bandwidth against size
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Marks the processes that `-n` starts
    #[arg(long, hide = true)]
    as_rank: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Benchmark {
    Collective(Collective),
    Messages(Pattern),
}

impl FromStr for Benchmark {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        <Pattern as ValueEnum>::from_str(name, false).map(Self::Messages).or_else(|_| {
            let hint = |error| format!("{error}; or else pingpong, bandwidth or message-rate");
            name.parse().map(Self::Collective).map_err(hint)
        })
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Device {
    Cpu,
    /// From the plain CUDA allocator, as PyTorch's is
    #[cfg(feature = "cuda")]
    Cuda,
    /// From the stream-ordered pool, which other processes cannot map
    #[cfg(feature = "cuda")]
    CudaPool,
}

const COLUMNS: &[Column] = &[
    ("size (B)", 12, "bytes"),
    ("algorithm", -18, "algorithm"),
    ("time (us)", 12, "time_us"),
    ("algbw (GB/s)", 12, "algbw_gbs"),
    ("busbw (GB/s)", 12, "busbw_gbs"),
    ("wrong", 5, "wrong"),
    ("transport", -9, "transport"),
];

const MESSAGE_COLUMNS: &[Column] = &[
    ("size (B)", 12, "bytes"),
    ("time (us)", 12, "time_us"),
    ("GB/s", 12, "algbw_gbs"),
    ("messages/us", 12, "messages_per_us"),
    ("wrong", 5, "wrong"),
    ("transport", -9, "transport"),
];

pub fn run(arguments: &Arguments) -> Outcome {
    let Arguments { algorithm, root, device, isolated, .. } = arguments;
    let forced = match arguments.benchmark {
        Benchmark::Collective(collective) => algorithm
            .iter()
            .map(|name| Algorithm::named(collective, name))
            .collect::<Result<_, _>>()?,
        _ if !algorithm.is_empty() || *root > 0 || *device != Device::Cpu || *isolated => {
            let problem = "--algorithm, --root, --device and --isolated are for collectives";
            return Err(Failure::Usage(problem.into()));
        }
        _ => Vec::new(),
    };
    let mut builder = Builder::from_env()?;
    if let Some(transport) = arguments.transport {
        builder = builder.transport(transport);
    }
    if arguments.plot.is_some() && sizes(arguments).iter().all(|&bytes| bytes == 0) {
        return Err(Failure::Usage(
            "--plot needs a collective with data, and a size above 0".into(),
        ));
    }
    if arguments.plot.is_some() && forced.len() > 1 {
        return Err(Failure::Usage("--plot draws one algorithm".into()));
    }
    match arguments.ranks {
        Some(ranks) if !arguments.as_rank => {
            check_memory(arguments, ranks, ranks)?;
            Output::optional("plot", arguments.plot.as_deref())?;
            #[cfg(feature = "cuda")]
            if arguments.device != Device::Cpu {
                rankwise_gpu::cuda::require_driver()?;
            }
            launch::Job::new(ranks).run(&as_rank()?)
        }
        None if !builder.is_launched() => {
            Err(Failure::Usage("say how many ranks to start, like -n 2".into()))
        }
        _ => be_a_rank(arguments, builder, &forced),
    }
}

fn sizes(arguments: &Arguments) -> &[usize] {
    let is_barrier = arguments.benchmark == Benchmark::Collective(Collective::Barrier);
    if is_barrier { &[0] } else { &arguments.bytes }
}

/// Refuses sizes for which `here` of the `ranks` ranks would not fit in this machine.
fn check_memory(arguments: &Arguments, ranks: usize, here: usize) -> Outcome {
    let needed = |&bytes: &usize| match arguments.benchmark {
        Benchmark::Collective(collective) => {
            Ok(2.0 * Workload::new(collective, ranks, bytes, arguments.root)?.bytes() as f64)
        }
        Benchmark::Messages(pattern) if ranks.is_multiple_of(2) => {
            Ok((pattern.window(bytes) + 1) as f64 * bytes as f64)
        }
        Benchmark::Messages(pattern) => {
            Err(Failure::Usage(format!("{} takes ranks in pairs, not {ranks}", pattern.name())))
        }
    };
    let most =
        sizes(arguments).iter().try_fold(0.0, |most, size| needed(size).map(|it| it.max(most)))?;
    memory::require(here as f64 * (most + 16e6), "use fewer ranks or smaller sizes")
}

fn be_a_rank(arguments: &Arguments, builder: Builder, forced: &[&'static Algorithm]) -> Outcome {
    let comm = builder.init()?;
    let handles = Vec::from_iter(forced.iter().map(|algorithm| comm.using(algorithm)));
    let handles = if handles.is_empty() { slice::from_ref(&comm) } else { &handles };
    check_memory(arguments, comm.size(), 1)?;
    // Other ranks may be on machines that do not have the folder.
    let plot = Output::optional("plot", arguments.plot.as_deref().filter(|_| comm.rank() == 0))?;
    let (name, columns) = match arguments.benchmark {
        Benchmark::Collective(collective) => (collective.name(), COLUMNS),
        Benchmark::Messages(pattern) => (pattern.name(), MESSAGE_COLUMNS),
    };
    let (mut table, mut points, mut all_wrong) =
        (Table::new(columns, arguments.json), Vec::new(), 0);
    for (&bytes, comm) in sizes(arguments).iter().flat_map(|size| repeat(size).zip(handles)) {
        let (mut row, bytes, bus_factor, measurement) = match arguments.benchmark {
            Benchmark::Collective(collective) => {
                let workload = Workload::new(collective, comm.size(), bytes, arguments.root)?;
                let algorithm = comm.preview(|comm| workload.call_without_data(comm))?.algorithm;
                let row = json!({"collective": name, "algorithm": algorithm.name()});
                (row, workload.bytes(), workload.bus_factor(), measure(arguments, comm, &workload)?)
            }
            Benchmark::Messages(pattern) => {
                let measurement = pattern.measure(comm, bytes)?;
                let row = json!({"pattern": name, "messages_per_us": 1.0 / measurement.time_us});
                (row, bytes, 1.0, measurement)
            }
        };
        let Measurement { wrong, time_us, transport } = measurement;
        let mut wrong = [wrong];
        comm.allreduce(&mut wrong, Sum)?;
        all_wrong += wrong[0];
        let algbw_gbs = bytes as f64 / time_us / 1000.0;
        let busbw_gbs = algbw_gbs * bus_factor;
        points.push(Point { bytes, time_us, busbw_gbs, transport });
        for (field, value) in [
            ("ranks", json!(comm.size())),
            ("bytes", json!(bytes)),
            ("transport", json!(transport)),
            ("time_us", json!(time_us)),
            ("algbw_gbs", json!(algbw_gbs)),
            ("busbw_gbs", json!(busbw_gbs)),
            ("wrong", json!(wrong[0])),
        ] {
            row[field] = value;
        }
        if comm.rank() == 0 {
            table.row(&row)?;
        }
    }
    if all_wrong > 0 {
        return Err(Failure::Job(format!("{all_wrong} elements were wrong")));
    }
    let algorithm = forced.first().map_or(String::new(), |forced| format!(" ({})", forced.name()));
    let subject = format!("{name}{algorithm}, {} ranks", comm.size());
    plot.map_or(Ok(()), |output| plot::write(&output, &subject, points))
}

fn measure(
    arguments: &Arguments,
    comm: &Communicator,
    workload: &Workload,
) -> Outcome<Measurement> {
    match arguments.device {
        Device::Cpu => on_host(comm, workload, arguments.isolated),
        #[cfg(feature = "cuda")]
        device => on_gpu::measure(comm, workload, device == Device::CudaPool),
    }
}

/// What one rank finds for one size.
pub struct Measurement {
    pub wrong: usize,
    pub time_us: f64,
    pub transport: &'static str,
}

fn on_host(comm: &Communicator, workload: &Workload, is_isolated: bool) -> Outcome<Measurement> {
    let wrong = workload.call_and_check(comm)?;
    let (input, mut output) = workload.buffers(comm.rank());
    let call = || workload.call(comm, &input, &mut output);
    let time_us = if is_isolated { isolated_time_us(comm, call) } else { time_us(comm, call) }?;
    Ok(Measurement { wrong, time_us, transport: comm.transport() })
}

/// The median time on the slowest rank, of calls that each start from a barrier.
fn isolated_time_us(
    comm: &Communicator,
    mut call: impl FnMut() -> rankwise::Result<()>,
) -> Outcome<f64> {
    const TIMED_US: f64 = 400_000.0;
    const LEAST_CALLS: usize = 3;
    const MOST_CALLS: usize = 1000;
    let mut times_us = Vec::new();
    while times_us.len() < LEAST_CALLS
        || (times_us.len() < MOST_CALLS && times_us.iter().sum::<f64>() < TIMED_US)
    {
        comm.barrier()?;
        let start = Instant::now();
        call()?;
        let mut elapsed_us = [units::microseconds(start.elapsed())];
        comm.allreduce(&mut elapsed_us, Max)?;
        times_us.extend(elapsed_us);
    }
    Ok(units::median(times_us))
}

/// The mean time of back-to-back calls on the slowest rank. `benches/timing.h` does the same.
///
/// The batch doubles until it is long enough to be the warm-up, which then sizes the timed one.
pub fn time_us(
    comm: &Communicator,
    mut call: impl FnMut() -> rankwise::Result<()>,
) -> Outcome<f64> {
    const WARM_UP_US: f64 = 10_000.0;
    const TIMED_US: f64 = 40_000.0;
    const LEAST_CALLS: usize = 3;
    let mut batch_us = |calls: usize| -> Outcome<f64> {
        comm.barrier()?;
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        let mut elapsed_us = [units::microseconds(start.elapsed())];
        comm.allreduce(&mut elapsed_us, Max)?;
        Ok(elapsed_us[0])
    };
    let (mut calls, mut warm_up_us) = (1, batch_us(1)?);
    while warm_up_us < WARM_UP_US {
        calls *= 2;
        warm_up_us = batch_us(calls)?;
    }
    let calls = LEAST_CALLS.max((calls as f64 * (TIMED_US / warm_up_us)) as usize);
    Ok(batch_us(calls)? / calls as f64)
}
