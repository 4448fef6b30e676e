//! Decides whether a peer's large payloads should be copied once, or go through the ring.
//!
//! Between cores that share a cache the ring is twice as fast, and between others half as fast. Ranks
//! can move, so both ways are timed now and then.

use std::time::Duration;

/// After so many bytes one way, the other is tried.
const BYTES_BETWEEN_TRIALS: usize = 16 << 20;
/// Shorter stretches are not timed, and a trial lasts for this much.
pub(super) const LEAST_TIMED_BYTES: usize = 16 << 10;
const TRIAL_BYTES: usize = 512 << 10;
/// The ring costs its producer as much again.
const RING_HANDICAP: f32 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    SingleCopy,
    Ring,
}

#[derive(Default)]
pub(super) struct CopySelector {
    /// For each way, the recent seconds a byte at the consumer, or 0 if it has not been timed.
    costs: [f32; 2],
    /// Where in the cycle of use and trial it is.
    bytes: usize,
}

impl CopySelector {
    /// Notes how long `bytes` took one way, and returns the way for the next.
    pub fn note(&mut self, way: Way, bytes: usize, time: Duration) -> Way {
        let (cost, sample) = (&mut self.costs[way as usize], time.as_secs_f32() / bytes as f32);
        let weight = (bytes as f32 / TRIAL_BYTES as f32).min(1.0);
        // A sample can only be too slow, by having been interrupted.
        *cost =
            if *cost == 0.0 { sample } else { *cost + weight * (sample.min(2.0 * *cost) - *cost) };
        self.bytes = (self.bytes + bytes) % BYTES_BETWEEN_TRIALS;
        let [single_copy, ring] = self.costs;
        let is_ring_better = single_copy > 0.0 && ring > 0.0 && RING_HANDICAP * ring < single_copy;
        let is_trial = self.bytes >= BYTES_BETWEEN_TRIALS - TRIAL_BYTES;
        if is_ring_better == is_trial { Way::SingleCopy } else { Way::Ring }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_on_the_faster_way_and_follows_a_change() {
        let (mut selector, mut way) = (CopySelector::default(), Way::SingleCopy);
        for (micros, faster) in
            [([40, 10], Way::Ring), ([40, 50], Way::SingleCopy), ([40, 10], Way::Ring)]
        {
            let ways = (0..1024).map(|_| {
                way = selector.note(way, 256 << 10, Duration::from_micros(micros[way as usize]));
                way
            });
            assert!(ways.skip(512).filter(|&way| way == faster).count() > 480, "{micros:?}");
        }
    }
}
