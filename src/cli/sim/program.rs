//! Simulates a program, of which each rank is a process.

use std::time::Duration;

use rankwise::sim::{Cluster, Report};
use rankwise_net::forwarding::protocol::Mode;
use serde_json::json;

use super::{Arguments, Compute, pictures::Pictures, summary};
use crate::cli::{
    Failure, Outcome, cluster,
    processes::{self, Processes, Settings},
    progress,
    replay::Guide,
    report,
    table::{Column, Table},
    units,
};

const COLUMNS: &[Column] = &[
    ("ranks", 7, "ranks"),
    ("time (us)", 14, "time_us"),
    ("messages", 9, "messages"),
    ("digest", -16, "digest"),
    ("outcome", -7, "outcome"),
];

/// A simulated job that has ended.
pub struct Ended {
    pub report: Report<()>,
    /// How the first rank has failed, if any has.
    pub problem: Option<String>,
    /// Why the same command might give another run.
    pub irregularity: Option<String>,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let (pictures, cluster) = (arguments.pictures.check()?, arguments.build_cluster()?);
    let compute = arguments.compute.unwrap_or(Compute::None);
    let job = Job {
        program: &arguments.processes,
        flags: &arguments.cluster,
        ranks: arguments.ranks,
        compute,
    };
    job.simulate(&cluster, Vec::new())?.show(&pictures, arguments.json)
}

pub struct Job<'a> {
    pub program: &'a processes::Arguments,
    pub flags: &'a cluster::Arguments,
    pub ranks: usize,
    pub compute: Compute,
}

impl Job<'_> {
    pub fn simulate(&self, cluster: &Cluster, guides: Vec<Guide>) -> Outcome<Ended> {
        let measures_compute = self.compute == Compute::Measured;
        let (mode, variables) = (Mode::Simulate { measures_compute }, self.flags.variables());
        let settings = Settings { ranks: self.ranks, mode, is_repeated: false, variables };
        let mut processes = Processes::new(self.program, settings, &progress::spinner())?;
        let report = processes.simulate(cluster, guides);
        processes.finish()?;
        let measured = measures_compute.then(|| "its computation is measured".into());
        let problem = processes.losses().first().map(|loss| loss.problem.clone());
        Ok(Ended {
            report: report?,
            problem,
            irregularity: processes.irregularity.take().or(measured),
        })
    }
}

impl Ended {
    pub fn show(self, pictures: &Pictures, is_json: bool) -> Outcome {
        let (simulated, ranks) = (&self.report, self.report.results.len());
        let failed = simulated.results.iter().filter(|result| result.is_err()).count();
        let (outcome, problem) = match (&simulated.deadlock, simulated.hang(), self.problem) {
            (Some(deadlock), ..) => ("deadlock", Some(deadlock.to_string())),
            (_, Some(hang), _) => ("deadlock", Some(hang)),
            (.., Some(first)) => {
                ("error", Some(format!("{failed} of {ranks} ranks failed; the first: {first}")))
            }
            _ => ("ok", None),
        };
        let written = pictures.write(simulated);
        self.irregularity
            .iter()
            .for_each(|why| report(&format!("this run is not repeatable: {why}")));
        let mut row = json!({
            "ranks": ranks,
            "time_us": units::microseconds(simulated.time),
            "messages": simulated.messages,
            "bytes": simulated.bytes,
            "digest": format!("{:016x}", simulated.digest),
            "outcome": outcome,
            "problem": problem,
            "repeatable": self.irregularity.is_none(),
        });
        summary::add_to(&mut row, simulated);
        Table::new(COLUMNS, is_json).row(&row)?;
        if !is_json && problem.is_none() {
            summary::print(simulated, Duration::ZERO)?;
        }
        written?;
        problem.map_or(Ok(()), |problem| Err(Failure::Job(problem)))
    }
}
