//! Picks the algorithm of a call, the same on every rank.

use alloc::{format, sync::Arc, vec::Vec};
use core::str::FromStr;

use super::{Algorithm, Cost, Order};
use crate::{Collective, Error, Result, call::Operation};

/// What a user has said about the choice of algorithms.
#[derive(Clone, Debug, Default)]
pub struct Preferences {
    /// At most one for each collective; the later ones are the stronger.
    forced: Vec<&'static Algorithm>,
    /// Whether floats must be reduced in the one fixed order.
    pub reproducible: bool,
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

/// The choice of algorithms for a group of one size.
#[derive(Debug)]
pub struct Chooser {
    size: usize,
    preferences: Preferences,
    /// For each collective, the algorithms that serve it, with their costs at this size.
    candidates: Arc<[Vec<(&'static Algorithm, Cost)>]>,
}

impl Chooser {
    /// Works out the costs for a group of `size` ranks.
    pub fn new(size: usize, preferences: Preferences) -> Self {
        let costed = |algorithm: &'static Algorithm| Some((algorithm, algorithm.cost(size)?));
        let candidates = Collective::ALL
            .iter()
            .map(|&collective| Algorithm::of(collective).filter_map(costed).collect())
            .collect();
        Self { size, preferences, candidates }
    }

    /// The same, after `change` to its preferences.
    pub fn with(&self, change: impl FnOnce(&mut Preferences)) -> Self {
        let mut preferences = self.preferences.clone();
        change(&mut preferences);
        Self { size: self.size, preferences, candidates: self.candidates.clone() }
    }

    /// The same preferences, for a group of `size` ranks.
    pub fn resized(&self, size: usize) -> Self {
        Self::new(size, self.preferences.clone())
    }

    /// The size of the group.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The forced algorithm, or else the cheapest that applies, for `bytes` in all blocks.
    pub fn choose(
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
        let mut forced = self.preferences.forced.iter().rev();
        match forced
            .find(|forced| [collective, collective.regular()].contains(&forced.collective()))
        {
            Some(forced) if forced.serves(collective) && forced.order() >= needed => Ok(forced),
            Some(forced) => {
                let names: Vec<_> = applicable.map(|(algorithm, _)| algorithm.name()).collect();
                let (name, names) = (forced.name(), names.join(", "));
                Err(Error::invalid(format!(
                    "{name} does not apply to this {reason}{collective}; use {names}"
                )))
            }
            None => applicable
                .map(|(algorithm, cost)| (*algorithm, cost.time(bytes, algorithm.is_pipelined())))
                .min_by(|(_, one), (_, other)| one.total_cmp(other))
                .map(|(algorithm, _)| algorithm)
                .ok_or_else(|| Error::invalid(format!("no algorithm does {reason}{collective}"))),
        }
    }
}
