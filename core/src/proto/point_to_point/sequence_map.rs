//! A map whose keys mostly come in rising order and leave from either end, as requests do.

use crate::prelude::*;

/// Removing leaves a gap, and gaps are closed once they are half of all. So each operation takes amortised
/// logarithmic time and, unlike in a tree, moves no other value and allocates nothing.
#[derive(Clone, Debug)]
pub(crate) struct SequenceMap<T> {
    /// Sorted. Neither end is a gap.
    slots: VecDeque<(u64, Option<T>)>,
    len: usize,
}

impl<T> Default for SequenceMap<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<T> SequenceMap<T> {
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: T) {
        self.len += 1;
        if self.last_key().is_none_or(|last| last < key) {
            return self.slots.push_back((key, Some(value)));
        }
        match self.search(key) {
            Ok(index) => self.len -= usize::from(self.slots[index].1.replace(value).is_some()),
            Err(index) => self.slots.insert(index, (key, Some(value))),
        }
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&T> {
        self.slots[self.search(key).ok()?].1.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        self.search(key).ok().and_then(|index| self.slots[index].1.as_mut())
    }

    #[inline]
    pub fn remove(&mut self, key: u64) {
        let Ok(index) = self.search(key) else { return };
        let value = &mut self.slots[index].1;
        self.len -= usize::from(value.is_some());
        *value = None;
        let is_gap = |slot: Option<&(u64, Option<T>)>| matches!(slot, Some((_, None)));
        while is_gap(self.slots.back()) {
            self.slots.truncate(self.slots.len() - 1);
        }
        while is_gap(self.slots.front()) {
            self.slots.pop_front();
        }
        if self.slots.len() > 2 * self.len {
            self.slots.retain(|(_, value)| value.is_some());
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn last_key(&self) -> Option<u64> {
        self.slots.back().map(|slot| slot.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.iter_from(0)
    }

    /// Those with at least that key.
    #[inline]
    pub fn iter_from(&self, key: u64) -> impl Iterator<Item = (u64, &T)> {
        let (Ok(first) | Err(first)) = self.search(key);
        self.slots.range(first..).filter_map(|(key, value)| Some((*key, value.as_ref()?)))
    }

    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, value)| value)
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.slots.into_iter().filter_map(|slot| slot.1)
    }

    #[inline(always)]
    fn search(&self, key: u64) -> Result<usize, usize> {
        let Some(&(first, _)) = self.slots.front().filter(|(first, _)| *first <= key) else {
            return Err(0);
        };
        match self.slots.len() - 1 {
            _ if first == key => Ok(0),
            last if self.slots[last].0 == key => Ok(last),
            _ => self.slots.binary_search_by_key(&key, |slot| slot.0),
        }
    }
}

impl<T> core::ops::Index<u64> for SequenceMap<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: u64) -> &T {
        self.get(key).expect("the key is in the map")
    }
}

// Gaps change no behaviour.
impl<T: core::hash::Hash> core::hash::Hash for SequenceMap<T> {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        state.write_usize(self.len);
        self.iter().for_each(|entry| entry.hash(state));
    }
}
