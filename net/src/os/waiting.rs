//! How to pass the time until a peer answers: spin while this rank has a core to itself, yield at once
//! while it shares one, and sleep when the wait is long or the thread that shares it never yields back.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::system;

/// A yield that takes longer than this may have let another thread run.
const SWITCH: Duration = Duration::from_nanos(1500);
/// The core then counts as shared for so many yields.
const CROWDED_YIELDS: u32 = 32;

/// A yield that takes longer than this has lost a whole time slice, to a thread that computes. A sleeper
/// would have got the core back on waking, so after two such close together this rank sleeps for a while.
const TIME_SLICE: Duration = Duration::from_micros(700);
const SLEEPY_SPELL: Duration = Duration::from_millis(30);

/// What makes a brief wait.
const SPINS: u32 = 200;
const BRIEF_YIELDS: u32 = 8;

#[derive(Default)]
pub(crate) struct Waiting {
    /// When nothing began to move.
    since: Option<Instant>,
    /// Counts down with each yield.
    crowding: u32,
    /// How often this thread had lost its core, when that was last looked up.
    switches: Option<u64>,
    /// Counts down with each yield after one that lost a time slice.
    wariness: u32,
    sleepy_until: Option<Instant>,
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
        (0..BRIEF_YIELDS).any(|_| self.yield_from(Instant::now()) && has_come())
    }

    /// Offers the core to others. False instead, if nothing has moved for `patience`.
    pub fn offer_core(&mut self, patience: Duration) -> bool {
        let start = Instant::now();
        start < *self.since.get_or_insert(start) + patience && self.yield_from(start)
    }

    /// False if it is better to sleep.
    fn yield_from(&mut self, start: Instant) -> bool {
        if self.sleepy_until.is_some_and(|end| start < end) {
            return false;
        }
        thread::yield_now();
        let away = start.elapsed();
        self.crowding = self.crowding.saturating_sub(1);
        if self.crowding == 0 && away > SWITCH && self.has_lost_core() {
            self.crowding = CROWDED_YIELDS;
        }
        if away > TIME_SLICE && self.wariness > 0 {
            self.sleepy_until = Some(start + away + SLEEPY_SPELL);
        }
        self.wariness =
            if away > TIME_SLICE { CROWDED_YIELDS } else { self.wariness.saturating_sub(1) };
        true
    }

    /// On some virtual machines a yield is slow even if nothing else runs.
    fn has_lost_core(&mut self) -> bool {
        let switches = system::involuntary_switches();
        std::mem::replace(&mut self.switches, switches) != switches || switches.is_none()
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
