//! Training that goes on when ranks die: between real processes, in the simulator, and checked for a crash
//! at any point.
//!
//! ```text
//! cargo build --release --bins --examples
//! target/release/rankwise run --survive -n 4 target/release/examples/elastic_training --kill 2
//! target/release/examples/elastic_training --simulate 64 --fault crash:5@100us --fault crash:0@1ms
//! target/release/examples/elastic_training --verify 4 --steps 5
//! ```
//!
//! Every rank has the whole model and can make any row, so the survivors just share the rows anew.

use std::{
    process,
    process::{Command, ExitCode},
};

use clap::Parser;
use rankwise::{
    Communicator, ErrorKind, Result,
    op::Sum,
    sim::{Cluster, Fault},
    verify::{Explorer, Verdict},
};

/// The weights to be found.
const TRUTH: [f64; 4] = [2.0, -1.0, 0.5, 3.0];
const ROWS: usize = 2000;
const LEARNING_RATE: f64 = 0.1;

/// Fit a linear model, whatever ranks die meanwhile
#[derive(Parser)]
struct Arguments {
    /// Have this real rank killed halfway; may be repeated
    #[arg(long, value_name = "RANK", conflicts_with = "simulate")]
    kill: Vec<usize>,
    /// Train on this many simulated ranks
    #[arg(long, value_name = "N")]
    simulate: Option<usize>,
    /// A simulated fault, like crash:2@100us; may be repeated
    #[arg(long, value_name = "SPEC", requires = "simulate")]
    fault: Vec<Fault>,
    /// Check every outcome of one crash among this many ranks
    #[arg(long, value_name = "N", conflicts_with_all = ["kill", "simulate"])]
    verify: Option<usize>,
    /// How many steps to train for
    #[arg(long, default_value_t = 100)]
    steps: usize,
}

type Weights = [f64; TRUTH.len()];

/// The lowest survivor has things to `tell`.
fn train(
    world: &Communicator,
    steps: usize,
    before_step: impl Fn(usize),
    tell: impl Fn(String),
) -> Result<Weights> {
    let (mut weights, mut step) = (Weights::default(), 0);
    let mut survivors = None;
    while step < steps {
        let comm: &Communicator = survivors.as_ref().unwrap_or(world);
        before_step(step);
        let mut gradient = gradient(&weights, (comm.rank()..ROWS).step_by(comm.size()));
        let is_summed = match comm.allreduce(&mut gradient, Sum) {
            Ok(()) => true,
            Err(error) if matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Timeout) => false,
            Err(error) => return Err(error),
        };
        // A call can succeed on some ranks and fail on others, so a step counts only if all have it.
        let consensus = comm.agree(is_summed)?;
        if consensus.flag {
            weights = std::array::from_fn(|nth| weights[nth] - LEARNING_RATE * gradient[nth]);
            step += 1;
        }
        if !consensus.flag || !consensus.lost.is_empty() {
            let smaller = comm.shrink()?;
            if smaller.rank() == 0 {
                tell(format!("step {step}: {} of {} ranks go on", smaller.size(), world.size()));
            }
            survivors = Some(smaller);
        }
    }
    if survivors.as_ref().unwrap_or(world).rank() == 0 {
        tell(format!("weights after {steps} steps: {weights:.6?}"));
    }
    Ok(weights)
}

/// What `rows` add to the gradient of the mean squared error.
fn gradient(weights: &Weights, rows: impl Iterator<Item = usize>) -> Weights {
    let mut gradient = [0.0; 4];
    for row in rows {
        let features: [f64; 4] = std::array::from_fn(|nth| ((row * (nth + 1)) as f64).sin());
        let error: f64 = (0..4).map(|nth| (weights[nth] - TRUTH[nth]) * features[nth]).sum();
        (0..4).for_each(|nth| gradient[nth] += 2.0 * error * features[nth] / ROWS as f64);
    }
    gradient
}

fn verify(ranks: usize, steps: usize) -> Verdict {
    let explorer = Explorer::new(ranks).crashes(1);
    explorer.run_and_check(
        |comm| train(comm, steps, |_| {}, |_| {}),
        |results| {
            let survivors: Vec<&Weights> = results.iter().flatten().collect();
            match survivors.windows(2).all(|pair| pair[0] == pair[1]) {
                true => Ok(()),
                false => Err(format!("the survivors have different weights: {survivors:?}")),
            }
        },
    )
}

fn run(arguments: &Arguments) -> Result<Weights> {
    let (steps, print) = (arguments.steps, |line| println!("{line}"));
    if let Some(ranks) = arguments.simulate {
        let cluster = arguments.fault.iter().copied().fold(Cluster::new(ranks), Cluster::fault);
        // The ranks that crashed have errors, and one that finished is enough.
        let results = cluster.run(|comm| train(comm, steps, |_| {}, print)).results;
        return results.into_iter().reduce(Result::or).unwrap_or(Ok(Weights::default()));
    }
    let world = rankwise::init()?;
    let die_halfway = |step| {
        if step == steps / 2 && arguments.kill.contains(&world.rank()) {
            // As sudden as the kernel's own way, when memory runs out.
            let _ = Command::new("sh").args(["-c", "kill -KILL $PPID"]).status();
            process::abort();
        }
    };
    train(&world, steps, die_halfway, print)
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(verdict) = arguments.verify.map(|ranks| verify(ranks, arguments.steps)) {
        println!("{verdict}");
        return if verdict.is_proved() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let Err(error) = run(&arguments) else { return ExitCode::SUCCESS };
    eprintln!("elastic_training: {error}");
    ExitCode::FAILURE
}
