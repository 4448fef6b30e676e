//! Virtual time, and the events that are due in it.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

/// Virtual picoseconds: fine enough for one byte on a fast link, and exact in every build.
pub(crate) type Time = u128;

/// Longer spans are cut to this, which leaves room to add up thousands of them.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
/// The low bits of an event's key, which put simultaneous events in the order of their making.
const ORDER_BITS: u32 = 44;

pub(crate) fn time_of(duration: Duration) -> Time {
    duration.min(LONGEST).as_nanos() * 1000
}

pub(crate) fn duration_of(time: Time) -> Duration {
    Duration::from_nanos_u128((time + 500) / 1000)
}

pub(crate) struct Agenda<E> {
    now: Time,
    made: u64,
    due: BinaryHeap<Reverse<Entry<E>>>,
}

struct Entry<E> {
    key: u128,
    event: E,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self { now: 0, made: 0, due: BinaryHeap::new() }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn schedule(&mut self, at: Time, event: E) {
        self.made += 1;
        let key = at.max(self.now) << ORDER_BITS | u128::from(self.made);
        self.due.push(Reverse(Entry { key, event }));
    }

    /// Moves the clock to the next event, and returns that.
    pub fn advance(&mut self) -> Option<E> {
        let Reverse(Entry { key, event }) = self.due.pop()?;
        self.now = key >> ORDER_BITS;
        Some(event)
    }
}

impl<E> Ord for Entry<E> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.key.cmp(&other.key)
    }
}

impl<E> PartialOrd for Entry<E> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<E> PartialEq for Entry<E> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl<E> Eq for Entry<E> {}
