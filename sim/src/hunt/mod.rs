//! Runs a function under many seeds, each with its own mix of faults, and shrinks the first failure.

mod finding;
mod panics;
mod serial;
mod shrink;
mod trial;
mod verdict;

use std::{
    env,
    fmt::Debug,
    ops::Range,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use rankwise_core::{Communicator, Error, Result};

use self::verdict::{Flaw, Kind, judge};
pub use self::{
    finding::Finding, panics::HiddenPanics, serial::Simulation, trial::Trial,
    verdict::first_difference,
};
use crate::{
    topology::Fault,
    world::{Cluster, Report},
};

/// A longer one is cut to this, so that an outage can outlast it.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// A search for bad luck that a function does not survive.
///
/// Each seed runs the function once without faults, and once with a random mix of them. A run must end,
/// without a panic or a deadlock, and every error must name ranks that a fault has struck. So have the
/// function `assert!` its answers, and pass errors on with `?`.
///
/// A failure is shrunk to the fewest ranks and faults, and comes with a command that replays it. That
/// sets `RANKWISE_REPLAY`, which has a hunt make that one run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Hunt {
    cluster: Cluster,
    seeds: Range<u64>,
    fewest_ranks: usize,
    has_fatal_faults: bool,
    /// The names of the faults that are left out.
    left_out: Vec<String>,
    replay: Option<Trial>,
}

/// What a hunt has done that found nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hunted {
    /// How many seeds it has tried.
    pub seeds: u64,
    /// In how many of those some call failed, and rightly.
    pub with_errors: u64,
}

/// A run that has passed.
struct Passed {
    time: Duration,
    messages: u64,
    had_errors: bool,
}

impl Passed {
    fn of<T>(report: &Report<T>) -> Self {
        Self {
            time: report.time,
            messages: report.messages,
            had_errors: !report.evidence.failures.is_empty(),
        }
    }

    /// How many messages the same run may take with faults, before it counts as endless.
    fn most_messages(&self) -> u64 {
        self.messages.saturating_mul(1000).saturating_add(100_000)
    }
}

type Failure = (Trial, Flaw);

type Attempt<'a> = &'a (dyn Fn(&Trial) -> Result<Passed, Flaw> + Sync);

impl Hunt {
    /// A hunt of 1000 seeds on `cluster`, whose own seed it ignores and whose checksums it turns on.
    pub fn new(mut cluster: Cluster) -> Self {
        cluster.limits.timeout = cluster.limits.timeout.min(LONGEST_TIMEOUT);
        let fewest_ranks = cluster.ranks;
        Self {
            fewest_ranks,
            cluster,
            seeds: 0..1000,
            has_fatal_faults: true,
            left_out: Vec::new(),
            replay: None,
        }
    }

    /// Sets the seeds to try.
    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds, ..self }
    }

    /// Has each seed pick a rank count, from `fewest_ranks` to that of the cluster.
    pub fn fewest_ranks(self, fewest_ranks: usize) -> Self {
        Self { fewest_ranks: fewest_ranks.max(1).min(self.cluster.ranks), ..self }
    }

    /// Whether to inject the faults that make calls fail, too. The default is yes.
    pub fn fatal_faults(self, has_fatal_faults: bool) -> Self {
        Self { has_fatal_faults, ..self }
    }

    /// Never injects the faults with this name, such as `"rendezvous"` or `"crash"`.
    pub fn without(mut self, kind: &str) -> Self {
        self.left_out.push(kind.into());
        self
    }

    /// Whether a run in which nothing fails must leave no message unreceived, and no receive that was
    /// neither waited for nor cancelled. The default is no.
    pub fn leftovers(mut self, are_findings: bool) -> Self {
        self.cluster.finds_leftovers = are_findings;
        self
    }

    #[doc(hidden)]
    pub fn replay(self, trial: Trial) -> Self {
        Self { replay: Some(trial), ..self }
    }

    /// Hunts on all cores. The same hunt always gives the same finding.
    pub fn run<T>(
        &self,
        program: impl Fn(&Communicator) -> Result<T> + Sync,
    ) -> Result<Hunted, Finding> {
        self.run_and_check(program, |_| Ok(()))
    }

    /// The same, where a run in which nothing fails must give the results of the run without faults.
    pub fn run_and_compare<T: PartialEq + Debug>(
        &self,
        program: impl Fn(&Communicator) -> Result<T> + Sync,
    ) -> Result<Hunted, Finding> {
        self.run_and_check(&program, |report| {
            if report.has_failures() {
                return Ok(());
            }
            let usual = self.quiet_trial(0, report.results.len()).on(&self.cluster).run(&program);
            let pairs = report.results.iter().flatten().zip(usual.results.iter().flatten());
            first_difference(pairs).map_or(Ok(()), |(_, problem)| Err(problem))
        })
    }

    /// The same, where `check` also judges the results of all ranks together, and says what is wrong.
    pub fn run_and_check<T>(
        &self,
        program: impl Fn(&Communicator) -> Result<T> + Sync,
        check: impl Fn(&Report<T>) -> Result<(), String> + Sync,
    ) -> Result<Hunted, Finding> {
        self.run_seeded(|_, comm| program(comm), check, || {})
    }

    /// The same, where the function is told the seed, and `progress` is called after each.
    #[doc(hidden)]
    pub fn run_seeded<T>(
        &self,
        program: impl Fn(u64, &Communicator) -> Result<T> + Sync,
        check: impl Fn(&Report<T>) -> Result<(), String> + Sync,
        progress: impl Fn() + Sync,
    ) -> Result<Hunted, Finding> {
        let run = |trial: &Trial, shows_panic: bool| {
            let cluster = trial.on(&self.cluster);
            cluster.chooser().map_err(Flaw::setup)?;
            let hidden = HiddenPanics::new(shows_panic);
            let report =
                cluster.run_catching(|comm| program(trial.seed, comm)).map_err(Flaw::panic)?;
            drop(hidden);
            judge(&cluster, &report)?;
            check(&report).map_err(Flaw::wrong)?;
            Ok(Passed::of(&report))
        };
        match self.trial_to_replay() {
            Err(error) => {
                Err(Finding::new(self.quiet_trial(0, self.cluster.ranks), Flaw::setup(error)))
            }
            Ok(Some(mut trial)) => {
                let quiet = self.quiet_trial(trial.seed, trial.ranks);
                let outcome = run(&quiet, true).and_then(|quiet| {
                    trial.most_messages = quiet.most_messages();
                    run(&trial, true)
                });
                let passed = outcome.map_err(|flaw| Finding::new(trial, flaw))?;
                Ok(Hunted { seeds: 1, with_errors: passed.had_errors.into() })
            }
            Ok(None) => {
                self.search(&|trial| run(trial, false), &progress).map_err(|(trial, flaw)| {
                    if flaw.kind == Kind::Panic {
                        // Once more, to print where it is.
                        let _ = run(&trial, true);
                    }
                    Finding::new(trial, flaw)
                })
            }
        }
    }

    /// Makes both runs of each seed, and judges none.
    #[doc(hidden)]
    pub fn each_report<T>(
        &self,
        program: impl Fn(&Communicator) -> Result<T> + Sync,
        note: impl Fn(&Report<T>) + Sync,
    ) {
        let attempt = |trial: &Trial| {
            let report = trial.on(&self.cluster).run(&program);
            note(&report);
            Ok(Passed::of(&report))
        };
        self.seeds.clone().for_each(|seed| _ = self.try_seed(seed, self.cluster.ranks, &attempt));
    }

    fn trial_to_replay(&self) -> Result<Option<Trial>> {
        if self.seeds.is_empty() {
            return Err(Error::invalid(format!("there are no seeds in {:?}", self.seeds)));
        }
        self.left_out.iter().try_for_each(|kind| Fault::check_kind(kind))?;
        let text = env::var_os("RANKWISE_REPLAY").unwrap_or_default();
        let from_env = Some(text.to_string_lossy()).filter(|text| !text.trim().is_empty());
        if let (None, Some(text)) = (&self.replay, &from_env) {
            eprintln!("RANKWISE_REPLAY is set, so this hunt makes only the run {text:?}");
        }
        self.replay.clone().map(Ok).or(from_env.map(|text| text.parse())).transpose()
    }

    /// Seeds are handed out in order, and all that were begun are finished. So the lowest that fails wins.
    fn search(
        &self,
        attempt: Attempt<'_>,
        progress: &(dyn Fn() + Sync),
    ) -> Result<Hunted, Failure> {
        let (seeds, with_errors) = (Mutex::new(self.seeds.clone()), AtomicU64::new(0));
        let remaining = || seeds.lock().unwrap_or_else(PoisonError::into_inner);
        let work = || loop {
            let seed = remaining().next()?;
            match self.try_seed(seed, self.ranks_for(seed), attempt) {
                Ok(passed) => _ = with_errors.fetch_add(passed.had_errors.into(), Relaxed),
                Err(failure) => {
                    *remaining() = 0..0;
                    return Some(failure);
                }
            }
            progress();
        };
        let failure = thread::scope(|scope| {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            let ends = workers.into_iter().map(|worker| worker.join());
            let failures =
                ends.filter_map(|end| end.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            failures.min_by_key(|(trial, _)| trial.seed)
        });
        match failure {
            Some((trial, flaw)) => Err(self.shrink(trial, flaw, attempt)),
            None => {
                let seeds = self.seeds.end.saturating_sub(self.seeds.start);
                Ok(Hunted { seeds, with_errors: with_errors.into_inner() })
            }
        }
    }

    /// The run without faults also tells when the faults of the other should strike.
    fn try_seed(&self, seed: u64, ranks: usize, attempt: Attempt<'_>) -> Result<Passed, Failure> {
        let run = |trial: Trial| attempt(&trial).map_err(|flaw| (trial, flaw));
        let quiet = run(self.quiet_trial(seed, ranks))?;
        run(self.unlucky_trial(seed, ranks, &quiet))
    }
}
