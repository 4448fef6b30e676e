//! What the ring is built on under `loom`.

pub use loom::sync::atomic::Ordering;

use crate::bugs::Bug;

pub fn fence(ordering: Ordering) {
    let is_weak = Bug::WeakFences.is_planted();
    loom::sync::atomic::fence(if is_weak { Ordering::AcqRel } else { ordering });
}

/// A word whose stores, and whose loads, each have a bug that makes them `Relaxed`.
pub struct AtomicU64 {
    word: loom::sync::atomic::AtomicU64,
    weak_store: Bug,
    weak_load: Bug,
}

impl AtomicU64 {
    pub fn weakened_by(weak_store: Bug, weak_load: Bug) -> Self {
        Self { word: loom::sync::atomic::AtomicU64::new(0), weak_store, weak_load }
    }

    pub fn store(&self, value: u64, ordering: Ordering) {
        let is_weak = self.weak_store.is_planted();
        self.word.store(value, if is_weak { Ordering::Relaxed } else { ordering });
    }

    pub fn load(&self, ordering: Ordering) -> u64 {
        self.word.load(if self.weak_load.is_planted() { Ordering::Relaxed } else { ordering })
    }
}

pub struct AtomicU32(loom::sync::atomic::AtomicU32);

impl AtomicU32 {
    pub fn new(value: u32) -> Self {
        Self(loom::sync::atomic::AtomicU32::new(value))
    }

    /// `loom` leaves a plain store unordered against another thread's swap, even one that read an
    /// earlier value. No machine does, and it would show false deadlocks.
    pub fn store(&self, value: u32, ordering: Ordering) {
        self.0.swap(value, ordering);
    }

    pub fn load(&self, ordering: Ordering) -> u32 {
        self.0.load(ordering)
    }

    pub fn swap(&self, value: u32, ordering: Ordering) -> u32 {
        self.0.swap(value, ordering)
    }
}
