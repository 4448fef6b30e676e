//! What a simulation tells.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use rankwise_core::{Error, Rank, Result};

use super::deadlock::Deadlock;
use crate::{topology::LinkUse, trace::Trace};

/// What happened in a simulation.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report<T> {
    /// What each rank's function returned. A rank that crashed or stayed frozen has an error, and so
    /// have all if the cluster is set up wrongly. Newcomers follow by their numbers in the job, up to the last
    /// that was admitted.
    pub results: Vec<Result<T>>,
    /// The virtual time at which the last rank finished.
    pub time: Duration,
    /// How many messages with data arrived, counting each slice. Control frames do not count.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// A hash of the time and order of all arrivals. A seed always gives the same one.
    pub digest: u64,
    /// The link that was busy for longest, unless none carried a byte.
    pub busiest_link: Option<LinkUse>,
    /// Where the time went.
    pub critical_path: CriticalPath,
    /// The first ranks that were found to wait for each other.
    pub deadlock: Option<Deadlock>,
    /// Every call and message, if the cluster was told to [trace](super::cluster::Cluster::trace).
    pub trace: Option<Trace>,
    pub(crate) evidence: Evidence,
}

/// What a hunt judges a run by.
#[derive(Debug, Default)]
pub(crate) struct Evidence {
    /// In the order in which they were seen.
    pub failures: Vec<GroupFailure>,
    /// The ranks that were stopped as nothing had moved for far longer than the timeout.
    /// Each has the site of its last command.
    pub hung: Vec<(Rank, Option<String>)>,
    /// The ranks that have failed while requests were running, which their peers take for a crash.
    pub quitters: Vec<Rank>,
    /// The ranks that a restart has killed, and the newcomers that were left without an answer.
    pub replaced: Vec<Rank>,
    /// For each newcomer, the first rank in its place.
    pub places: BTreeMap<Rank, Rank>,
    /// A message or a receive that the programs have left, if that was looked for.
    pub leftover: Option<String>,
    /// The ranks that have noticed a corrupted frame.
    pub garbled: Vec<Rank>,
    /// The ranks of which a frame has arrived corrupted, or twice.
    pub damaged_senders: BTreeSet<Rank>,
}

/// The failure of a group, as one rank has seen it. All numbers are those of the job.
#[derive(Debug)]
pub(crate) struct GroupFailure {
    pub rank: Rank,
    pub error: Error,
    /// It was waiting for a message from any rank, and so could not know which was at fault.
    pub is_blind: bool,
    /// The ranks named that were alive, but not waiting in this group for anyone in particular.
    pub absent: Vec<Rank>,
    /// The ranks named that had left, without having sent this one the notice of a failure.
    pub left_unheard: Vec<Rank>,
    /// An outage has ended while it was looking for the silent rank, which may then have answered.
    pub follows_a_thaw: bool,
}

/// The chain of events, each set off by the one before, that ends as the last rank finishes.
///
/// Its four times add up to that of the simulation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CriticalPath {
    /// The frames in it, with or without data.
    pub frames: u64,
    /// The latencies of their routes.
    pub latency: Duration,
    /// The time that their payloads would have taken on idle links.
    pub transfer: Duration,
    /// Computing, reducing and the overhead of messages.
    pub work: Duration,
    /// The rest: queues at links, faults and timers.
    pub waiting: Duration,
}

impl<T> Report<T> {
    pub(crate) fn of(results: Vec<Result<T>>) -> Self {
        let (time, messages, bytes, digest, busiest_link) = Default::default();
        let (critical_path, deadlock, trace, evidence) = Default::default();
        Self {
            results,
            time,
            messages,
            bytes,
            digest,
            busiest_link,
            critical_path,
            deadlock,
            trace,
            evidence,
        }
    }

    /// Describes the ranks that were stopped as they would have polled or waited for ever, if there are any.
    #[doc(hidden)]
    pub fn hang(&self) -> Option<String> {
        let hung = Some(&self.evidence.hung).filter(|hung| !hung.is_empty())?;
        let ranks = Error::name_ranks(&Vec::from_iter(hung.iter().map(|(rank, _)| *rank)));
        let sites = hung
            .iter()
            .filter_map(|(rank, site)| Some(format!("\n  rank {rank} at {}", site.as_ref()?)));
        Some(format!(
            "{ranks} would poll, wait or try again for ever{}",
            String::from_iter(sites.take(8))
        ))
    }

    pub(crate) fn has_failures(&self) -> bool {
        !self.evidence.failures.is_empty() || self.results.iter().any(Result::is_err)
    }

    pub(crate) fn with<U>(self, results: Vec<Result<U>>) -> Report<U> {
        let Self { time, messages, bytes, digest, critical_path, .. } = self;
        let Self { busiest_link, deadlock, trace, evidence, .. } = self;
        Report {
            results,
            time,
            messages,
            bytes,
            digest,
            busiest_link,
            critical_path,
            deadlock,
            trace,
            evidence,
        }
    }
}

impl fmt::Display for CriticalPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { frames, latency, transfer, work, waiting } = self;
        write!(f, "{frames} frame{}", if *frames == 1 { "" } else { "s" })?;
        let parts =
            [(latency, "latency"), (transfer, "transfer"), (work, "work"), (waiting, "waiting")];
        let mut parts = parts.into_iter().filter(|(time, _)| !time.is_zero());
        parts.try_for_each(|(time, name)| write!(f, ", {time:.1?} {name}"))
    }
}
