//! Virtual time, and the events that are due in it.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

/// Virtual picoseconds: fine enough for one byte on a fast link, and exact in every build.
pub(crate) type Time = u128;

pub(crate) const NEVER: Time = Time::MAX;

/// Longer spans are cut to this, so that no sum of them overflows.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
const OPEN_BATCHES: usize = 8;

pub(crate) fn time_of(duration: Duration) -> Time {
    duration.min(LONGEST).as_nanos() * 1000
}

pub(crate) fn duration_of(time: Time) -> Duration {
    Duration::from_nanos_u128((time + 500) / 1000)
}

/// Ranks mostly move in step, so events that are due together share one entry of the heap.
pub(crate) struct Agenda<E> {
    now: Time,
    /// When each batch is due, how many were made before it, and which it is.
    due: BinaryHeap<Reverse<(Time, u64, usize)>>,
    made: u64,
    batches: Vec<Vec<E>>,
    free_batches: Vec<usize>,
    /// The batches made last, which still take more events.
    open: [(Time, usize); OPEN_BATCHES],
    /// What is left of the batch that is due now, last first.
    current: Vec<E>,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self {
            now: 0,
            due: BinaryHeap::new(),
            made: 0,
            batches: Vec::new(),
            free_batches: Vec::new(),
            open: [(NEVER, 0); OPEN_BATCHES],
            current: Vec::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Events that are due at the same time happen in the order in which they were scheduled.
    #[inline]
    pub fn schedule(&mut self, at: Time, event: E) {
        let at = at.max(self.now);
        let batch = match self.open.iter().find(|&&(time, _)| time == at) {
            Some(&(_, batch)) => batch,
            None => self.open_batch(at),
        };
        self.batches[batch].push(event);
    }

    /// Moves the clock to the next event, and returns that.
    #[inline]
    pub fn advance(&mut self) -> Option<E> {
        if self.current.is_empty() {
            let Reverse((time, made, batch)) = self.due.pop()?;
            self.now = time;
            let open = &mut self.open[made as usize % OPEN_BATCHES];
            if *open == (time, batch) {
                open.0 = NEVER;
            }
            std::mem::swap(&mut self.current, &mut self.batches[batch]);
            self.current.reverse();
            self.free_batches.push(batch);
        }
        self.current.pop()
    }

    fn open_batch(&mut self, at: Time) -> usize {
        let batch = self.free_batches.pop().unwrap_or_else(|| {
            self.batches.push(Vec::new());
            self.batches.len() - 1
        });
        self.made += 1;
        self.due.push(Reverse((at, self.made, batch)));
        self.open[self.made as usize % OPEN_BATCHES] = (at, batch);
        batch
    }
}
