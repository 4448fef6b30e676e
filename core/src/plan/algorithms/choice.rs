//! Picks the algorithm of a call, the same on every rank.

use core::{
    str::FromStr,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::cost::Prices;
use crate::{
    op::Operation,
    plan::{Algorithm, Cost, Hosts, Order, Tuning},
    prelude::*,
};

/// What a user has said about the choice of algorithms.
#[derive(Clone, Debug, Default)]
pub struct Preferences {
    /// At most one for each collective; the later ones are the stronger.
    forced: Vec<&'static Algorithm>,
    /// Whether floats must be reduced in the one fixed order.
    pub reproducible: bool,
    /// Weaker than a forced algorithm, and stronger than the cost model.
    pub tuning: Option<Arc<Tuning>>,
}

impl Preferences {
    /// Uses `algorithm` for its collective, and for the `v` form of that.
    pub fn force(&mut self, algorithm: &'static Algorithm) {
        self.forced.retain(|other| other.collective() != algorithm.collective());
        self.forced.push(algorithm);
    }

    /// Adds what `stronger` says, which wins where both speak.
    pub fn overlay(&mut self, stronger: &Self) {
        stronger.forced.iter().for_each(|algorithm| self.force(algorithm));
        self.reproducible |= stronger.reproducible;
        self.tuning = stronger.tuning.clone().or(self.tuning.take());
    }
}

/// Reads a list such as `allreduce=ring,broadcast=chain`.
impl FromStr for Preferences {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let mut preferences = Self::default();
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (collective, name) = entry.split_once('=').ok_or_else(|| {
                Error::invalid(format!("{entry:?} is no COLLECTIVE=ALGORITHM, like allreduce=ring"))
            })?;
            preferences.force(Algorithm::named(collective.trim().parse()?, name.trim())?);
        }
        Ok(preferences)
    }
}

/// Where the ranks of a job are. All ranks know the same, and so choose alike.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Which ranks of the job share a host, if that is known.
    hosts: Option<Arc<Hosts>>,
    /// The name of each rank's host.
    names: Option<Arc<Vec<u64>>>,
}

impl Site {
    /// From a name for the host of each rank.
    pub fn new(names: impl IntoIterator<Item = u64>) -> Self {
        let names = Arc::new(Vec::from_iter(names));
        Self { hosts: Some(Arc::new(Hosts::of(names.iter()))), names: Some(names) }
    }

    /// The same with one more rank, on the host of that name, or else on one of its own.
    #[must_use]
    pub fn with_rank(&self, rank: Rank, host: Option<u64>) -> Self {
        let Some(mut names) = self.names.as_deref().cloned() else { return Self::default() };
        // Numbers that were given in vain are in no group.
        names.resize(names.len().max(rank + 1), 0);
        names[rank] = host.unwrap_or(rank as u64);
        Self::new(names)
    }

    /// Which members of a group share a host, if that is known.
    pub fn hosts_of(&self, members: &Members) -> Option<Arc<Hosts>> {
        let hosts = self.hosts.as_ref()?;
        if *members == Members::all(hosts.ranks()) {
            return Some(hosts.clone());
        }
        let homes = (0..members.size()).map(|member| hosts.host_of(members.in_job(member)));
        Some(Arc::new(Hosts::of(homes)))
    }
}

/// What a group's messages travel through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fabric {
    Network,
    SharedMemory,
    /// Both: there are several hosts, and some have several ranks.
    Mixed,
}

/// Shorter calls are bound by their rounds, of which a node-aware algorithm has more.
const LEAST_NODE_AWARE_BYTES: usize = 64 << 10;

/// The choice of algorithms for one group.
#[derive(Debug)]
pub struct Chooser {
    size: usize,
    site: Site,
    fabric: Fabric,
    preferences: Preferences,
    /// For each collective, the algorithms that serve it, with their costs at this size.
    candidates: Arc<[Vec<(&'static Algorithm, Cost)>]>,
    /// For each collective, the last question with the index of its answer, packed into a word.
    last_choices: [AtomicUsize; Collective::ALL.len()],
}

impl Chooser {
    /// Works out the costs for a job of `size` ranks, of whose hosts nothing is known.
    pub fn new(size: usize, preferences: Preferences) -> Self {
        Self::at(Site::default(), &Members::all(size), preferences)
    }

    /// The same for `members` of a job at `site`.
    pub fn at(site: Site, members: &Members, preferences: Preferences) -> Self {
        let size = members.size();
        let costed = |algorithm: &'static Algorithm| Some((algorithm, algorithm.cost(size)?));
        let candidates = Collective::ALL
            .iter()
            .map(|&collective| Algorithm::of(collective).filter_map(costed).collect())
            .collect();
        let fabric = match site.hosts_of(members).map_or(size, |hosts| hosts.count()) {
            hosts if hosts == size => Fabric::Network,
            1 => Fabric::SharedMemory,
            _ => Fabric::Mixed,
        };
        Self { size, site, fabric, preferences, candidates, last_choices: Default::default() }
    }

    /// The same, after `change` to its preferences.
    pub fn with(&self, change: impl FnOnce(&mut Preferences)) -> Self {
        let mut preferences = self.preferences.clone();
        change(&mut preferences);
        let (site, candidates) = (self.site.clone(), self.candidates.clone());
        Self { site, preferences, candidates, last_choices: Default::default(), ..*self }
    }

    /// The same preferences, for another group of the job.
    pub fn for_group(&self, members: &Members) -> Self {
        Self::at(self.site.clone(), members, self.preferences.clone())
    }

    /// What it has been told to prefer.
    pub fn preferences(&self) -> &Preferences {
        &self.preferences
    }

    /// Where the ranks of its job are.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The size of the group.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The forced algorithm, or else the tuned or the cheapest that applies, for `bytes` in all blocks.
    #[inline]
    pub fn choose(
        &self,
        collective: Collective,
        operation: Operation,
        bytes: usize,
    ) -> Result<&'static Algorithm> {
        const INDICES: usize = 16;
        const OPERATIONS: usize = 32;
        let (last, candidates) =
            (&self.last_choices[collective as usize], &self.candidates[collective as usize]);
        // No question is 0, which stands for none.
        let question = bytes
            .checked_mul(OPERATIONS * INDICES)
            .map(|bytes| bytes + (operation as usize + 1) * INDICES);
        let answer = last.load(Ordering::Relaxed);
        if question == Some(answer - answer % INDICES) {
            return Ok(candidates[answer % INDICES].0);
        }
        let algorithm = self.weigh(collective, operation, bytes)?;
        let index =
            candidates.iter().take(INDICES).position(|(known, _)| core::ptr::eq(*known, algorithm));
        question
            .zip(index)
            .inspect(|(question, index)| last.store(question + index, Ordering::Relaxed));
        Ok(algorithm)
    }

    fn weigh(
        &self,
        collective: Collective,
        operation: Operation,
        bytes: usize,
    ) -> Result<&'static Algorithm> {
        let (needed, reason) = match operation {
            Operation::None => (Order::Any, ""),
            _ if self.preferences.reproducible => (Order::Fixed, "reproducible "),
            Operation::Ordered => (Order::Ranks, "ordered "),
            _ => (Order::Any, ""),
        };
        let applicable = self.candidates[collective as usize]
            .iter()
            .filter(|(algorithm, _)| algorithm.order() >= needed);
        let applies = |one: &Algorithm| one.serves(collective) && one.order() >= needed;
        let is_for_it =
            |one: &&&Algorithm| [collective, collective.regular()].contains(&one.collective());
        if let Some(forced) = self.preferences.forced.iter().rfind(is_for_it) {
            return applies(forced).then_some(*forced).ok_or_else(|| {
                let names: Vec<_> = applicable.map(|(algorithm, _)| algorithm.name()).collect();
                let (name, names) = (forced.name(), names.join(", "));
                Error::invalid(format!(
                    "{name} does not apply to this {reason}{collective}; use {names}"
                ))
            });
        }
        // Only the root may know the lengths, which rules out trees, and choosing by size.
        if matches!(collective, Collective::Gatherv | Collective::Scatterv) {
            return Algorithm::named(collective, "linear");
        }
        let mut tuned = self
            .preferences
            .tuning
            .iter()
            .flat_map(|at| at.proposals(collective, self.size, bytes));
        if let Some(tuned) = tuned.find(|tuned| applies(tuned)) {
            return Ok(tuned);
        }
        let cheapest = |fabric, order| {
            let timed = applicable.clone().filter(|(algorithm, _)| algorithm.order() >= order);
            let timed = timed.map(|&(one, cost)| (one, time(fabric, one, cost, bytes)));
            timed.min_by(|(_, one), (_, other)| one.total_cmp(other)).map(|(one, _)| one)
        };
        // On one host a reduction gives the bits that it does in the simulator.
        let chosen = match (self.fabric, cheapest(Fabric::Network, needed)) {
            (Fabric::SharedMemory, Some(usual)) if operation != Operation::None => {
                match usual.order() {
                    Order::Fixed => cheapest(self.fabric, Order::Fixed),
                    _ => Some(usual),
                }
            }
            // Its finer algorithms only add copies, where each copy takes a core.
            (Fabric::SharedMemory, usual) if collective == Collective::Broadcast => usual,
            _ => cheapest(self.fabric, needed),
        };
        chosen.ok_or_else(|| Error::invalid(format!("no algorithm does {reason}{collective}")))
    }
}

fn time(fabric: Fabric, algorithm: &Algorithm, cost: Cost, bytes: usize) -> f64 {
    match (fabric, algorithm.is_node_aware()) {
        (Fabric::Mixed, true) if bytes >= LEAST_NODE_AWARE_BYTES => 0.0,
        (_, true) => f64::INFINITY,
        (Fabric::SharedMemory, _) => {
            cost.time(bytes, algorithm.is_pipelined(), Prices::SHARED_MEMORY)
        }
        _ => cost.time(bytes, algorithm.is_pipelined(), Prices::NETWORK),
    }
}
