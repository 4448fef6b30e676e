//! A hunt whose runs are costly, as those of processes are: one at a time, and at one rank count.

use rankwise_core::Result;

use super::{
    Finding, Hunt, Hunted, Passed, Trial,
    shrink::with_fewest_faults,
    verdict::{Flaw, Kind, judge},
};
use crate::world::{Cluster, Report};

/// Runs a job. The inner error says how a rank has failed for no reason that a call has given it.
pub type Simulation<'a> = &'a dyn Fn(&Cluster) -> Result<Result<Report<()>, String>>;

impl Hunt {
    /// The run without faults is made once for all seeds, and the last run is that of the finding.
    #[doc(hidden)]
    pub fn run_serially(
        &self,
        simulate: Simulation<'_>,
        progress: impl Fn(),
    ) -> Result<Hunted, Finding> {
        let attempt = |trial: &Trial| {
            let cluster = trial.on(&self.cluster);
            let report = simulate(&cluster).map_err(Flaw::setup)?.map_err(Flaw::wrong)?;
            judge(&cluster, &report).map(|()| Passed::of(&report))
        };
        let run = |trial: Trial| attempt(&trial).map_err(|flaw| (trial, flaw));
        let first = self.quiet_trial(self.seeds.start, self.cluster.ranks);
        let replayed = self.trial_to_replay();
        if let Some(trial) =
            replayed.map_err(|error| Finding::new(first.clone(), Flaw::setup(error)))?
        {
            let passed = run(trial).map_err(|(trial, flaw)| Finding::new(trial, flaw))?;
            return Ok(Hunted { seeds: 1, with_errors: passed.had_errors.into() });
        }
        let hunted = run(first).and_then(|quiet| {
            self.seeds.clone().try_fold(Hunted::default(), |Hunted { seeds, with_errors }, seed| {
                let passed = run(self.unlucky_trial(seed, self.cluster.ranks, &quiet))?;
                progress();
                Ok(Hunted {
                    seeds: seeds + 1,
                    with_errors: with_errors + u64::from(passed.had_errors),
                })
            })
        });
        hunted.map_err(|(trial, flaw)| {
            if flaw.kind == Kind::Setup {
                return Finding::new(trial, flaw);
            }
            let (trial, mut flaw) = with_fewest_faults((trial, flaw), attempt);
            if attempt(&trial).is_ok() {
                flaw.message +=
                    "\nthe program is not repeatable: the same run has passed when made again";
            }
            Finding::new(trial, flaw)
        })
    }
}
