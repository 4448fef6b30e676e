//! How to pass the time until a peer answers: spin while this rank has a core to itself, yield at once
//! while it shares one, and sleep when the wait is long.

use std::{
    thread,
    time::{Duration, Instant},
};

/// A yield that takes longer than this has let another thread run.
const SWITCH: Duration = Duration::from_nanos(1500);
/// After so many quick yields in a row the core counts as free again.
const QUICK_YIELDS: u32 = 32;

/// What makes a brief wait.
const SPINS: u32 = 200;
const BRIEF_YIELDS: u32 = 8;

#[derive(Default)]
pub(crate) struct Waiting {
    /// When nothing began to move.
    since: Option<Instant>,
    /// Counts down with each quick yield.
    crowding: u32,
}

impl Waiting {
    /// Something has moved.
    #[inline]
    pub fn reset(&mut self) {
        self.since = None;
    }

    /// Whether another thread wants this core, perhaps the very one that is awaited.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.crowding > 0
    }

    /// Waits some microseconds for `has_come`, and returns whether it has.
    #[inline(always)]
    pub fn briefly(&mut self, has_come: impl Fn() -> bool) -> bool {
        has_come()
            || if self.is_crowded() { self.yield_until(&has_come) } else { spin_until(has_come) }
    }

    #[inline(never)]
    fn yield_until(&mut self, has_come: &dyn Fn() -> bool) -> bool {
        (0..BRIEF_YIELDS).any(|_| {
            self.yield_from(Instant::now());
            has_come()
        })
    }

    /// Offers the core to others. False instead, if nothing has moved for `patience`.
    pub fn offer_core(&mut self, patience: Duration) -> bool {
        let start = Instant::now();
        if start >= *self.since.get_or_insert(start) + patience {
            return false;
        }
        self.yield_from(start);
        true
    }

    fn yield_from(&mut self, start: Instant) {
        thread::yield_now();
        self.crowding =
            if start.elapsed() > SWITCH { QUICK_YIELDS } else { self.crowding.saturating_sub(1) };
    }
}

/// Spins for a few microseconds, and returns whether `has_come` by then.
#[inline(always)]
pub(crate) fn spin_until(has_come: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        std::hint::spin_loop();
        has_come()
    })
}
