//! Training that goes on when ranks die: between real processes, in the simulator, and checked for a crash
//! at any point.
//!
//! ```text
//! cargo build --release --bins --examples
//! target/release/rankwise run --survive -n 4 target/release/examples/elastic_training --kill 2
//! target/release/rankwise run --respawn 100 -n 4 target/release/examples/elastic_training --size 4 --steps 6000 --pause 10 --kill-every 100
//! target/release/examples/elastic_training --simulate 8 --size 8 --fault restart:0@100us
//! target/release/examples/elastic_training --simulate 64 --fault crash:5@100us --fault crash:0@1ms
//! target/release/examples/elastic_training --verify 4 --steps 5
//! ```
//!
//! Every rank has the whole model and can make any row, so the survivors just share the rows anew. With `--size`
//! they wait for newcomers instead, and the model is that of an undisturbed run, bit for bit.

use std::{
    process,
    process::{Command, ExitCode},
    thread,
    time::Duration,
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
    /// Have a real rank killed once in so many steps: rank 0, then rank 1, and so on
    #[arg(long, value_name = "STEPS", conflicts_with = "simulate", value_parser = clap::value_parser!(u64).range(1..))]
    kill_every: Option<u64>,
    /// Admit newcomers whenever there are fewer ranks than this
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    size: usize,
    /// Have each real step take so many milliseconds longer
    #[arg(long, value_name = "MS", default_value_t = 0)]
    pause: u64,
    /// Train on this many simulated ranks
    #[arg(long, value_name = "N")]
    simulate: Option<usize>,
    /// A simulated fault, like crash:2@100us; may be repeated
    #[arg(long, value_name = "SPEC", requires = "simulate")]
    fault: Vec<Fault>,
    /// Check every outcome of one crash among this many ranks
    #[arg(long, value_name = "N", conflicts_with_all = ["kill", "kill_every", "size", "simulate"])]
    verify: Option<usize>,
    /// How many steps to train for
    #[arg(long, default_value_t = 100)]
    steps: u64,
}

type Weights = [f64; TRUTH.len()];

/// All that a newcomer has to be told.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct State {
    weights: Weights,
    step: u64,
}

/// The lowest rank has things to `tell`.
fn train(
    first: &Communicator,
    &Arguments { steps, size, .. }: &Arguments,
    before_step: impl Fn(u64, &Communicator),
    tell: impl Fn(String),
) -> Result<Weights> {
    let (mut state, mut later) = (State::default(), None);
    // Whether some rank may lack the state.
    let mut has_newcomers = first.is_newcomer();
    while state.step < steps || has_newcomers {
        let comm: &Communicator = later.as_ref().unwrap_or(first);
        let next = match has_newcomers {
            true => catch_up(comm, state),
            false if comm.size() < size => Ok(state),
            false => descend(comm, state),
        };
        let next = match next {
            Err(error) if !matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Timeout) => {
                return Err(error);
            }
            next => next.ok(),
        };
        // A call can succeed on some ranks and fail on others, so a step counts only if all have it.
        let consensus = comm.agree(next.is_some())?;
        let survivors = comm.size() - consensus.lost.len();
        if let Some(next) = next.filter(|_| consensus.flag) {
            let has_stepped = !has_newcomers && next.step > state.step;
            (state, has_newcomers) = (next, false);
            if has_stepped && state.step < steps {
                before_step(state.step, comm);
            }
        }
        if survivors < size.max(comm.size()) || !consensus.flag {
            has_newcomers |= survivors < size;
            let other =
                if survivors < size { comm.grow(size - survivors)? } else { comm.shrink()? };
            if other.rank() == 0 {
                tell(format!(
                    "step {}: {} of {} ranks go on",
                    state.step,
                    other.size(),
                    size.max(first.size())
                ));
            }
            later = Some(other);
        }
    }
    let comm = later.as_ref().unwrap_or(first);
    if comm.rank() == 0 {
        tell(format!("weights after {steps} steps: {:.6?}", state.weights));
        tell(format!("bits on {} ranks: {:x?}", comm.size(), state.weights.map(f64::to_bits)));
    }
    Ok(state.weights)
}

fn descend(comm: &Communicator, State { weights, step }: State) -> Result<State> {
    let mut gradient = gradient(&weights, (comm.rank()..ROWS).step_by(comm.size()));
    // The same bits wherever the ranks are.
    comm.reproducible().allreduce(&mut gradient, Sum)?;
    let weights = std::array::from_fn(|nth| weights[nth] - LEARNING_RATE * gradient[nth]);
    Ok(State { weights, step: step + 1 })
}

/// Newcomers get the highest ranks, so rank 0 has been there longest.
fn catch_up(comm: &Communicator, State { mut weights, step }: State) -> Result<State> {
    let mut step = [step];
    comm.broadcast(&mut weights, 0)?;
    comm.broadcast(&mut step, 0)?;
    Ok(State { weights, step: step[0] })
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

fn verify(ranks: usize, arguments: &Arguments) -> Verdict {
    let explorer = Explorer::new(ranks).crashes(1);
    explorer.run_and_check(
        |comm| train(comm, arguments, |_, _| {}, |_| {}),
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
        let results = cluster.run(|comm| train(comm, arguments, |_, _| {}, print)).results;
        return results.into_iter().reduce(Result::or).unwrap_or(Ok(Weights::default()));
    }
    let world = rankwise::init()?;
    let before_step = |step: u64, comm: &Communicator| {
        thread::sleep(Duration::from_millis(arguments.pause));
        let is_listed = !world.is_newcomer() && arguments.kill.contains(&world.rank());
        let turn = arguments
            .kill_every
            .filter(|&every| step.is_multiple_of(every))
            .map(|every| step / every - 1);
        if (is_listed && step == steps / 2)
            || turn.is_some_and(|turn| turn as usize % comm.size() == comm.rank())
        {
            // As sudden as the kernel's own way, when memory runs out.
            let _ = Command::new("sh").args(["-c", "kill -KILL $PPID"]).status();
            process::abort();
        }
    };
    train(&world, arguments, before_step, print)
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(verdict) = arguments.verify.map(|ranks| verify(ranks, &arguments)) {
        println!("{verdict}");
        return if verdict.is_proved() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let Err(error) = run(&arguments) else { return ExitCode::SUCCESS };
    eprintln!("elastic_training: {error}");
    ExitCode::FAILURE
}
