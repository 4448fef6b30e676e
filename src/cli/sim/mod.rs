mod collective;
pub mod pictures;
pub mod program;
mod summary;

use rankwise::{Collective, sim::Cluster};

use crate::cli::{Failure, Outcome, cluster, processes, processes::Subject, units};

/// Simulate a program, or one collective, in virtual time
#[derive(clap::Args)]
pub struct Arguments {
    /// The collective, whose result is checked; `rankwise list` shows them
    #[arg(required_unless_present = "program")]
    collective: Option<Collective>,
    /// How many ranks
    #[arg(long, short = 'n', value_parser = units::ranks)]
    ranks: usize,
    /// The collective's largest buffer on one rank, like 8, 64KiB or 16M [default: 8]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes, allow_negative_numbers = true)]
    bytes: Option<usize>,
    /// Its algorithm [default: chosen by size and rank count]
    #[arg(long)]
    algorithm: Option<String>,
    /// Its root, where it has one [default: 0]
    #[arg(long)]
    root: Option<usize>,
    /// Whether it moves and checks data, or only takes the time [default: real]
    #[arg(long, value_enum)]
    payload: Option<Payload>,
    /// What a program's computation costs, beyond what it declares [default: none]
    #[arg(long, value_enum, requires = "program")]
    compute: Option<Compute>,
    /// Seeds the faults
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    cluster: cluster::Arguments,
    /// Put checksums on frames, as RANKWISE_CHECKSUM has a real job do
    #[arg(long)]
    checksum: bool,
    #[command(flatten)]
    pictures: pictures::Arguments,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    processes: processes::Arguments,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Payload {
    Real,
    None,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Compute {
    None,
    Measured,
}

impl Arguments {
    fn build_cluster(&self) -> Outcome<Cluster> {
        let cluster = self.cluster.build(self.ranks)?.seed(self.seed);
        Ok(cluster.checksum(self.checksum).trace(self.pictures.are_wanted()))
    }
}

pub fn run(arguments: &Arguments) -> Outcome {
    let Arguments { bytes, algorithm, root, payload, .. } = arguments;
    let has_own_flags =
        bytes.is_some() || algorithm.is_some() || root.is_some() || payload.is_some();
    let problem = match arguments.processes.subject(arguments.collective)? {
        Subject::BuiltIn(named) if let [collective] = named[..] => {
            return collective::run(arguments, collective);
        }
        Subject::BuiltIn(_) => "give one collective",
        Subject::Program if has_own_flags => {
            "--bytes, --algorithm, --root and --payload are for a collective; a program reads RANKWISE_ALGORITHM"
        }
        Subject::Program => return program::run(arguments),
    };
    Err(Failure::Usage(problem.into()))
}
