//! The posted and the unexpected queue, indexed so that a match takes no longer when they are long.

use super::{Arrival, Key, sequence_map::SequenceMap};
use crate::prelude::*;

/// A search past up to this many is quicker than indexing them.
const SHORT: usize = 16;

/// Items in the order in which they came, each found by any of its filters.
#[derive(Clone, Debug)]
pub(super) struct MatchQueue<T> {
    items: SequenceMap<T>,
    /// Of the items before that position. Those that are matched in order never get into it.
    index: BTreeSet<(Filter, u64)>,
    indexed_below: u64,
}

pub(super) trait Matched {
    /// A receive's own filter, or all that admit a message.
    fn filters(&self) -> impl Iterator<Item = Filter>;
}

impl<T> Default for MatchQueue<T> {
    fn default() -> Self {
        Self { items: SequenceMap::default(), index: BTreeSet::new(), indexed_below: 0 }
    }
}

impl<T: Matched> MatchQueue<T> {
    /// Returns its position, which lasts until it is removed.
    #[inline]
    pub fn push(&mut self, item: T) -> u64 {
        let position = self.items.last_key().map_or(0, |last| last + 1);
        self.items.insert(position, item);
        self.indexed_below = self.indexed_below.min(position);
        position
    }

    /// The oldest item that has any of `filters`, and its position. `has_one` says the same of an item.
    #[inline]
    fn find(
        &self,
        filters: impl IntoIterator<Item = Filter>,
        has_one: impl Fn(&T) -> bool,
    ) -> Option<(u64, &T)> {
        let oldest = |filter| self.index.range((filter, 0)..=(filter, u64::MAX)).next();
        if !self.index.is_empty()
            && let Some(position) = filters.into_iter().filter_map(oldest).map(|&(_, at)| at).min()
        {
            return Some((position, &self.items[position]));
        }
        self.items.iter_from(self.indexed_below).find(|(_, item)| has_one(item))
    }

    /// Indexes all items, if a search for one that `has_one` would otherwise be long.
    #[inline]
    fn prepare(&mut self, has_one: impl Fn(&T) -> bool) {
        let rest = || self.items.iter_from(self.indexed_below);
        if self.items.len() > SHORT
            && rest().take_while(|(_, item)| !has_one(item)).nth(SHORT).is_some()
        {
            self.index.extend(rest().flat_map(entries));
            self.indexed_below = u64::MAX;
        }
    }

    #[inline]
    pub fn remove(&mut self, position: u64) {
        if position < self.indexed_below
            && let Some(item) = self.items.get(position)
        {
            entries((position, item)).for_each(|entry| _ = self.index.remove(&entry));
        }
        self.items.remove(position);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.values()
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = T> + use<T> {
        core::mem::take(self).items.into_values()
    }
}

fn entries<T: Matched>((position, item): (u64, &T)) -> impl Iterator<Item = (Filter, u64)> {
    item.filters().map(move |filter| (filter, position))
}

impl MatchQueue<(Key, Filter)> {
    /// The position and the key of the oldest receive or probe that admits a message.
    #[inline]
    pub fn find_for(&mut self, from: Rank, tag: Tag) -> Option<(u64, Key)> {
        let admits = |(_, own): &(Key, Filter)| own.admits(from, tag);
        self.prepare(admits);
        let found = self.find(Filter::admitting(from, tag), admits);
        found.map(|(position, &(key, _))| (position, key))
    }
}

impl Matched for (Key, Filter) {
    fn filters(&self) -> impl Iterator<Item = Filter> {
        core::iter::once(self.1)
    }
}

impl MatchQueue<Arrival> {
    /// Keeps the next [`Self::find_for`] short.
    #[inline]
    pub fn prepare_for(&mut self, filter: Filter) {
        self.prepare(|arrival| filter.admits(arrival.from, arrival.envelope.tag));
    }

    /// The oldest message that `filter` admits, and its position.
    #[inline]
    pub fn find_for(&self, filter: Filter) -> Option<(u64, &Arrival)> {
        self.find([filter], |arrival| filter.admits(arrival.from, arrival.envelope.tag))
    }
}

impl Matched for Arrival {
    fn filters(&self) -> impl Iterator<Item = Filter> {
        Filter::admitting(self.from, self.envelope.tag)
    }
}

// Positions depend on what has been matched before, and change no behaviour.
impl<T: core::hash::Hash> core::hash::Hash for MatchQueue<T> {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        state.write_usize(self.items.len());
        self.items.values().for_each(|item| item.hash(state));
    }
}
