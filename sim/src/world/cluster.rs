use std::{env, panic::RefUnwindSafe, path::Path, sync::Arc, time::Duration};

use rankwise_core::{
    Collective, Communicator, Error, MAX_RANKS, Rank, Result,
    plan::{Algorithm, Call, Chooser, Preferences, Tuning},
    runtime::Runtime,
    types::{Limits, Members},
};

use crate::topology::{Breakdowns, Fabric, Fault, Topology, duration_of, time_of};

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
/// Without a [`Topology`] the network is the textbook one, by default 100 Gb/s with 2 µs of latency:
/// `n` bytes take latency + `n` / bandwidth, each rank has one full-duplex port, and nothing else takes time.
/// Of the environment, only `RANKWISE_ALGORITHM` is read.
#[derive(Clone, Debug)]
#[must_use]
pub struct Cluster {
    pub(crate) ranks: usize,
    pub(crate) seed: u64,
    pub(crate) topology: Topology,
    latency: Option<Duration>,
    bits_per_second: Option<f64>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) payload: Payload,
    pub(crate) limits: Limits,
    pub(crate) checksum: bool,
    pub(crate) traces: bool,
    pub(crate) notes_failures: bool,
    pub(crate) finds_leftovers: bool,
    /// A deadlock then ends the job, where it otherwise fails the calls in it.
    pub(crate) has_processes: bool,
    /// A job that sends more is taken to go round in circles.
    pub(crate) most_messages: u64,
    pub(crate) progress: Option<Progress>,
    preferences: Preferences,
    tuning: Option<Result<Arc<Tuning>>>,
}

/// Is told the messages so far and the virtual time, many times a second.
#[derive(Clone, derive_more::Debug)]
#[debug("Progress")]
pub(crate) struct Progress(pub Arc<dyn Fn(u64, Duration) + Send + Sync + RefUnwindSafe>);

impl Cluster {
    /// A cluster of `ranks` ranks.
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            seed: 0,
            topology: Topology::default(),
            latency: None,
            bits_per_second: None,
            faults: Vec::new(),
            payload: Payload::Real,
            limits: Limits::default(),
            checksum: false,
            traces: false,
            notes_failures: false,
            finds_leftovers: false,
            has_processes: false,
            most_messages: u64::MAX,
            progress: None,
            preferences: Preferences::default(),
            tuning: None,
        }
    }

    /// Seeds the faults.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets what the cluster is built of.
    pub fn topology(self, topology: Topology) -> Self {
        Self { topology, ..self }
    }

    /// Sets the time that an empty message takes between two hosts on one switch, or neighbours in a
    /// torus. Only a graph's links that state their own keep it.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency: Some(latency), ..self }
    }

    /// Sets the speed of the links between hosts and switches, in bits a second. Only a graph's links
    /// that state their own keep it.
    pub fn bandwidth(self, bits_per_second: f64) -> Self {
        Self { bits_per_second: Some(bits_per_second), ..self }
    }

    /// Adds a fault.
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// Whether frames carry checksums, as `RANKWISE_CHECKSUM` has those of a real job do.
    pub fn checksum(self, checksum: bool) -> Self {
        Self { checksum, ..self }
    }

    /// Whether the report has a [`Trace`](crate::trace::Trace), from which to draw pictures.
    pub fn trace(self, traces: bool) -> Self {
        Self { traces, ..self }
    }

    #[doc(hidden)]
    pub fn on_progress(
        self,
        show: impl Fn(u64, Duration) + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self { progress: Some(Progress(Arc::new(show))), ..self }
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

    /// Reads a table of which algorithm to use when, as `RANKWISE_TUNING` has a real job do.
    /// A mistake in the file is every rank's result.
    pub fn tuning(self, path: impl AsRef<Path>) -> Self {
        Self { tuning: Some(rankwise_settings::tuning::load(path.as_ref())), ..self }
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

    /// Takes on the settings of a program that is no function. Of two timeouts the shorter counts.
    #[doc(hidden)]
    pub fn adapted(mut self, timeout: Duration, tagged_credit: u32) -> Self {
        self.limits =
            Limits { timeout: timeout.min(self.limits.timeout), tagged_credit, ..self.limits };
        Self { has_processes: true, ..self }
    }

    /// Checks the settings, and returns each rank's host if ranks share any.
    #[doc(hidden)]
    pub fn hosts(&self) -> Result<Option<Vec<u64>>> {
        self.chooser()?;
        Ok(self.topology.homes(self.ranks).map(|homes| homes.to_vec()))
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

    /// The least time in which any algorithm could make a call whose largest buffer has `bytes`.
    #[doc(hidden)]
    pub fn lower_bound(
        &self,
        collective: Collective,
        bytes: usize,
        root: Rank,
    ) -> Result<Duration> {
        self.chooser()?;
        let fabric = Fabric::new(&self.whole_topology(), self.ranks);
        Ok(duration_of(fabric.lower_bound(collective, bytes, root)))
    }

    /// The topology, with this cluster's latency and bandwidth.
    pub(crate) fn whole_topology(&self) -> Topology {
        let mut topology = self.topology.clone();
        self.latency.inspect(|&latency| topology.set_latency(time_of(latency)));
        self.bits_per_second.inspect(|&speed| topology.set_bandwidth(speed));
        topology
    }

    fn given_faults(&self) -> Vec<Fault> {
        let mut faults = [&self.topology.faults[..], &self.faults].concat();
        let resets = faults.iter().any(|fault| matches!(fault, Fault::Reset { .. }));
        faults.extend((resets && !faults.contains(&Fault::Stream)).then_some(Fault::Stream));
        faults
    }

    pub(crate) fn breakdowns(&self) -> Result<Breakdowns> {
        self.whole_topology().breakdowns(self.ranks, &self.given_faults())
    }

    /// With those that follow from others.
    pub(crate) fn all_faults(&self) -> Vec<Fault> {
        [self.given_faults(), self.breakdowns().map(|all| all.partitions).unwrap_or_default()]
            .concat()
    }

    pub(crate) fn limits_under(&self, faults: &[Fault]) -> Limits {
        let mut limits = self.limits;
        if faults.contains(&Fault::Cramped) {
            let (slice_bytes, eager_bytes) = (4096, 256);
            limits = Limits {
                slice_bytes,
                eager_bytes,
                window: 2,
                credits: 2,
                tagged_credit: 0,
                ..limits
            };
        }
        if faults.contains(&Fault::Rendezvous) {
            (limits.credits, limits.tagged_credit) = (0, 0);
        }
        limits
    }

    pub(crate) fn adapt(&self, mut runtime: Runtime) -> Box<Runtime> {
        // Ranks that share a thread cannot wait for each other to be done with shared GPU memory.
        (runtime.is_remote, runtime.moves_data) = (true, self.payload == Payload::Real);
        Box::new(runtime)
    }

    pub(crate) fn can_stream(&self, faults: &[Fault]) -> bool {
        let is_damage = |fault: &Fault| matches!(fault, Fault::Duplicate(_) | Fault::Corrupt(_));
        self.payload == Payload::Real && !faults.iter().any(is_damage)
    }

    /// Checks the settings, and combines them with the environment's.
    pub(crate) fn chooser(&self) -> Result<Arc<Chooser>> {
        let ranks = self.ranks;
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(Error::invalid(format!(
                "a cluster has 1 to {MAX_RANKS} ranks, not {ranks}"
            )));
        }
        if self.bits_per_second.is_some_and(|speed| speed.is_nan() || speed < 1.0) {
            return Err(Error::invalid("the bandwidth must be at least one bit a second"));
        }
        if self.limits.timeout.is_zero() {
            return Err(Error::invalid("the timeout must be more than zero"));
        }
        let (faults, site) = (self.given_faults(), self.topology.site(ranks)?);
        faults.iter().try_for_each(|fault| fault.check(ranks))?;
        self.breakdowns()?;
        if faults.contains(&Fault::Stream) && !self.can_stream(&faults) {
            return Err(Error::invalid(
                "cannot inject stream or reset without payloads, or with duplicate or corrupt",
            ));
        }
        if self.has_processes && faults.iter().any(|fault| matches!(fault, Fault::Restart { .. })) {
            return Err(Error::invalid(
                "only a Rust function can be restarted in a simulation, and no process",
            ));
        }
        let list = env::var_os("RANKWISE_ALGORITHM").unwrap_or_default();
        let mut preferences: Preferences = (list.to_string_lossy().parse())
            .map_err(|error| Error::invalid(format!("RANKWISE_ALGORITHM: {error}")))?;
        preferences.overlay(&self.preferences);
        preferences.tuning = self.tuning.clone().transpose()?;
        Ok(Arc::new(Chooser::at(site, &Members::all(ranks), preferences)))
    }
}
