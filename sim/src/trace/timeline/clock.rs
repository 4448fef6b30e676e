//! Places times on the page, leaving out long ones in which nothing happens.

use std::{cmp::Reverse, ops::Range, time::Duration};

use super::canvas::{LEFT, RIGHT};

pub const GAP_WIDTH: f64 = 26.0;
const MOST_GAPS: usize = 4;
/// A lull is left out if it is this many times as long as all that is shown.
const GAP_RATIO: f64 = 8.0;
/// The room after a stretch that a gap follows or precedes, as a share of all that is shown.
const MARGIN: f64 = 0.1;

/// All stretches have the same scale.
pub struct Clock {
    pub stretches: Vec<Stretch>,
    pub pixels_a_second: f64,
}

/// A time that is shown without a break.
pub struct Stretch {
    pub start: Duration,
    /// Where `start` is, a little right of `left` after a gap.
    pub origin: f64,
    pub left: f64,
    pub right: f64,
}

impl Clock {
    /// `busy` includes the run's start and end.
    pub fn new(busy: Vec<Range<Duration>>) -> Self {
        let shown = stretches_of(busy);
        let seconds = |times: &Range<Duration>| (times.end - times.start).as_secs_f64();
        let total: f64 = shown.iter().map(seconds).sum();
        let gaps = (shown.len() - 1) as f64;
        let scale = if total > 0.0 { total } else { 1e-6 };
        let lead = scale * MARGIN / 4.0;
        let trail = |times: &Range<Duration>| match total {
            0.0 => scale,
            _ => (scale * MARGIN - seconds(times)).max(lead / 2.0),
        };
        let padded = total + gaps * lead + shown.iter().map(trail).sum::<f64>();
        let pixels_a_second = (RIGHT - LEFT - gaps * GAP_WIDTH) / padded;
        let mut stretches: Vec<Stretch> = Vec::new();
        for times in &shown {
            let left = stretches.last().map_or(LEFT, |last| last.right + GAP_WIDTH);
            let origin = if stretches.is_empty() { left } else { left + lead * pixels_a_second };
            let right = origin + (seconds(times) + trail(times)) * pixels_a_second;
            stretches.push(Stretch { start: times.start, origin, left, right });
        }
        Self { stretches, pixels_a_second }
    }

    /// A time that is left out is in the middle of its gap.
    pub fn x(&self, time: Duration) -> f64 {
        let stretch = self.stretch_at(time);
        let x = self.unbroken_x(stretch, time);
        if x <= stretch.right { x } else { (stretch.right + GAP_WIDTH / 2.0).min(RIGHT) }
    }

    pub fn shows(&self, time: Duration) -> bool {
        let stretch = self.stretch_at(time);
        self.unbroken_x(stretch, time) <= stretch.right
    }

    fn stretch_at(&self, time: Duration) -> &Stretch {
        &self.stretches[self.stretches.partition_point(|stretch| stretch.start <= time) - 1]
    }

    fn unbroken_x(&self, stretch: &Stretch, time: Duration) -> f64 {
        stretch.origin + (time - stretch.start).as_secs_f64() * self.pixels_a_second
    }
}

fn stretches_of(mut busy: Vec<Range<Duration>>) -> Vec<Range<Duration>> {
    busy.sort_unstable_by_key(|times| times.start);
    let (mut lulls, mut end) = (Vec::new(), Duration::ZERO);
    for times in busy {
        if times.start > end {
            lulls.push(end..times.start);
        }
        end = end.max(times.end).max(times.start);
    }
    lulls.sort_by_key(|lull| Reverse(lull.end - lull.start));
    let (mut rest, mut gaps) = (end, 0);
    for (index, lull) in lulls.iter().take(MOST_GAPS).enumerate() {
        rest -= lull.end - lull.start;
        if (lull.end - lull.start).as_secs_f64() > GAP_RATIO * rest.as_secs_f64() {
            gaps = index + 1;
        }
    }
    lulls.truncate(gaps);
    lulls.sort_by_key(|lull| lull.start);
    let starts = [Duration::ZERO].into_iter().chain(lulls.iter().map(|lull| lull.end));
    let ends = lulls.iter().map(|lull| lull.start).chain([end]);
    starts.zip(ends).map(|(start, end)| start..end).collect()
}
