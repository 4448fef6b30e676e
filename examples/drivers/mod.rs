//! Runs an example's function for real, in the simulator or under the explorer, as its arguments say.

use std::{fmt::Debug, process::ExitCode};

use clap::Parser;
use rankwise::{
    Communicator, Result,
    sim::{Cluster, Fault},
    verify::Explorer,
};

/// With no flag, this is one rank of a real job
#[derive(Parser)]
struct Arguments {
    /// Run on this many simulated ranks
    #[arg(long, value_name = "N", conflicts_with = "verify")]
    simulate: Option<usize>,
    /// A simulated fault, like crash:2@100us; may be repeated
    #[arg(long, value_name = "SPEC", requires = "simulate")]
    fault: Vec<Fault>,
    /// Check every outcome on this many ranks
    #[arg(long, value_name = "N")]
    verify: Option<usize>,
}

/// All ranks that survive must return the same, and one has `show` print it. The explorer lets `crashes` ranks crash.
pub fn main<T: PartialEq + Debug>(
    crashes: usize,
    program: fn(&Communicator) -> Result<T>,
    show: fn(T),
) -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(ranks) = arguments.verify {
        let verdict = Explorer::new(ranks).crashes(crashes).run(program);
        println!("{verdict}");
        return if verdict.is_proved() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let outcome = match arguments.simulate {
        Some(ranks) => {
            let cluster = arguments.fault.into_iter().fold(Cluster::new(ranks), Cluster::fault);
            cluster.run(program).results.into_iter().reduce(Result::or).transpose()
        }
        None => {
            rankwise::init().and_then(|comm| Ok(Some(program(&comm)?).filter(|_| comm.rank() == 0)))
        }
    };
    let Err(error) = outcome.map(|result| result.map(show)) else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}
