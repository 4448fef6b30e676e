//! Runs a recorded job again, in the simulator.

mod alignment;
mod folder;
mod guide;
mod history;
mod player;

use std::{path::PathBuf, time::Duration};

use rankwise::sim::Payload;

pub use self::guide::Guide;
use self::{history::History, player::Player};
use crate::cli::{
    Failure, Outcome, cluster, processes, progress, report,
    sim::{
        Compute, pictures,
        program::{Ended, Job},
    },
};

/// Simulate the calls that `rankwise run --record` has noted, or run their program with the same matches
#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of the recording
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// What computation costs [default: what it did in the real job, or none with a program]
    #[arg(long, value_enum)]
    compute: Option<Compute>,
    /// Seeds the faults
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    cluster: cluster::Arguments,
    #[command(flatten)]
    pictures: pictures::Arguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    processes: processes::Arguments,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let (pictures, recordings) = (arguments.pictures.check()?, folder::read(&arguments.folder)?);
    let (ranks, credit) = (recordings.len(), recordings[0].tagged_credit);
    let histories = Vec::from_iter(recordings.into_iter().map(History::of));
    if histories.iter().any(|history| history.has_newcomers(ranks)) {
        return Err(Failure::Usage(
            "the job has called grow, which a replay does not cover".into(),
        ));
    }
    let is_whole = histories.iter().all(|history| history.start.lap == 0);
    let cluster =
        arguments.cluster.build(ranks)?.seed(arguments.seed).trace(arguments.pictures.are_wanted());
    let ended = match (arguments.processes.program.is_empty(), is_whole) {
        (true, _) => {
            if !is_whole {
                report(
                    "the job's beginning has been overwritten, so calls are counted from where the replay starts",
                );
            }
            let (cluster, _spinner) = (
                cluster.adapted(Duration::MAX, credit).payload(Payload::None),
                progress::spinner(),
            );
            let mut player = Player::new(histories, arguments.compute != Some(Compute::None))?;
            let mut report = cluster.run_programs(&mut player)?;
            let problem = player.losses.first().map(|(_, error)| error.to_string());
            report.results = vec![Ok(()); ranks];
            player.losses.into_iter().for_each(|(rank, error)| report.results[rank] = Err(error));
            Ended { report, problem, irregularity: None }
        }
        (false, true) => {
            let compute = arguments.compute.unwrap_or(Compute::None);
            let job =
                Job { program: &arguments.processes, flags: &arguments.cluster, ranks, compute };
            job.simulate(&cluster, histories.into_iter().map(Guide::new).collect())?
        }
        (false, false) => {
            let message = "the job's beginning has been overwritten, so only its calls can be replayed; \
                           record it with a greater RANKWISE_RECORD_BYTES";
            return Err(Failure::Usage(message.into()));
        }
    };
    ended.show(&pictures, arguments.json)
}
