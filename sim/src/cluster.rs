use std::{env, sync::Arc, time::Duration};

use rankwise_core::{
    Communicator, Error, MAX_RANKS, Result,
    algorithms::{Algorithm, Chooser, Preferences},
    call::Call,
    endpoint::Limits,
};

use crate::{Fault, coroutines::Coroutines, single_call::SingleCalls, world::World};

/// Whether a simulation moves data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Payload {
    /// Calls give their real results.
    Real,
    /// Collectives take their time but leave their buffers alone. Tagged messages still carry theirs.
    None,
}

/// A simulated job: the same function on every rank, over a pretend network.
///
/// The network is the textbook one, by default 100 Gb/s with 2 µs of latency: `n` bytes take
/// latency + `n` / bandwidth, each rank has one full-duplex port, and nothing else takes time.
/// Of the environment, only `RANKWISE_ALGORITHM` is read.
#[derive(Clone, Debug)]
#[must_use]
pub struct Cluster {
    pub(crate) ranks: usize,
    pub(crate) seed: u64,
    pub(crate) latency: Duration,
    pub(crate) bits_per_second: f64,
    pub(crate) faults: Vec<Fault>,
    pub(crate) payload: Payload,
    pub(crate) limits: Limits,
    preferences: Preferences,
}

/// What happened in a simulation.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report<T> {
    /// What each rank's function returned. A rank that crashed has an error, and so have all if
    /// the cluster is set up wrongly.
    pub results: Vec<Result<T>>,
    /// The virtual time at which the last rank finished.
    pub time: Duration,
    /// How many messages with data arrived, counting each slice. Control frames do not count.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// A hash of the time and order of all arrivals. A seed always gives the same one.
    pub digest: u64,
}

impl<T> Report<T> {
    pub(crate) fn of(results: Vec<Result<T>>) -> Self {
        Self { results, time: Duration::ZERO, messages: 0, bytes: 0, digest: 0 }
    }

    fn with<U>(self, results: Vec<Result<U>>) -> Report<U> {
        let Self { time, messages, bytes, digest, .. } = self;
        Report { results, time, messages, bytes, digest }
    }
}

impl Cluster {
    /// A cluster of `ranks` ranks.
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            seed: 0,
            latency: Duration::from_micros(2),
            bits_per_second: 100e9,
            faults: Vec::new(),
            payload: Payload::Real,
            limits: Limits::default(),
            preferences: Preferences::default(),
        }
    }

    /// Seeds the faults.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets the time that an empty message takes.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// Sets the speed of every rank's port, in bits a second.
    pub fn bandwidth(self, bits_per_second: f64) -> Self {
        Self { bits_per_second, ..self }
    }

    /// Adds a fault.
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// Sets whether calls move data.
    pub fn payload(self, payload: Payload) -> Self {
        Self { payload, ..self }
    }

    /// Sets how long, in virtual time, a call may go without progress. The default is 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = timeout;
        self
    }

    /// Uses `algorithm` for its collective, whatever `RANKWISE_ALGORITHM` says.
    pub fn algorithm(mut self, algorithm: &'static Algorithm) -> Self {
        self.preferences.force(algorithm);
        self
    }

    /// Whether all reductions follow one fixed order. See [`Communicator::reproducible`].
    pub fn reproducible(mut self, reproducible: bool) -> Self {
        self.preferences.reproducible = reproducible;
        self
    }

    #[doc(hidden)]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Runs `program` on every rank, and returns when all have returned or crashed.
    ///
    /// Ranks take turns on the calling thread, each on a 2 MiB stack of its own. So they share
    /// thread-locals, must not hold a lock that others need across a call, and cannot make calls
    /// from other threads.
    ///
    /// # Panics
    ///
    /// If `program` panics, that rank is lost to the others, and the panic goes on from here when
    /// they have finished. So `assert!` works inside it.
    pub fn run<T>(&self, program: impl Fn(&Communicator) -> Result<T>) -> Report<T> {
        match self.chooser().and_then(|chooser| Coroutines::new(&chooser, &program)) {
            Ok(mut coroutines) => World::run(self, &mut coroutines).with(coroutines.into_results()),
            Err(error) => self.refusal(&error),
        }
    }

    /// Times the one call that `program` makes, without data and without a stack for each rank.
    #[doc(hidden)]
    pub fn time_call(&self, program: impl Fn(&Communicator) -> Result<()>) -> Report<()> {
        match self.chooser() {
            Ok(chooser) => {
                let mut calls = SingleCalls { chooser, program, results: vec![None; self.ranks] };
                World::run(&self.clone().payload(Payload::None), &mut calls)
                    .with(calls.results.into_iter().flatten().collect())
            }
            Err(error) => self.refusal(&error),
        }
    }

    /// The call that `program` would make on `rank`.
    #[doc(hidden)]
    pub fn preview(
        &self,
        rank: usize,
        program: impl Fn(&Communicator) -> Result<()>,
    ) -> Result<Call> {
        Communicator::record(rank, self.chooser()?, program)
    }

    /// Checks the settings, and combines them with the environment's.
    fn chooser(&self) -> Result<Arc<Chooser>> {
        let ranks = self.ranks;
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(Error::invalid(format!(
                "a cluster has 1 to {MAX_RANKS} ranks, not {ranks}"
            )));
        }
        if self.bits_per_second.is_nan() || self.bits_per_second < 1.0 {
            return Err(Error::invalid("the bandwidth must be at least one bit a second"));
        }
        if self.limits.timeout.is_zero() {
            return Err(Error::invalid("the timeout must be more than zero"));
        }
        for fault in &self.faults {
            if let Fault::Crash { rank, .. } = *fault
                && rank >= ranks
            {
                let last = ranks - 1;
                return Err(Error::invalid(format!(
                    "cannot crash rank {rank}: ranks are 0..{last}"
                )));
            }
        }
        let list = env::var_os("RANKWISE_ALGORITHM").unwrap_or_default();
        let mut preferences: Preferences = (list.to_string_lossy().parse())
            .map_err(|error| Error::invalid(format!("RANKWISE_ALGORITHM: {error}")))?;
        preferences.overlay(&self.preferences);
        Ok(Arc::new(Chooser::new(ranks, preferences)))
    }

    fn refusal<T>(&self, error: &Error) -> Report<T> {
        let ranks = if (1..=MAX_RANKS).contains(&self.ranks) { self.ranks } else { 1 };
        Report::of((0..ranks).map(|_| Err(error.clone())).collect())
    }
}
