//! Sizes, speeds, times and rank counts, as people type and read them.

use std::{ops::RangeInclusive, time::Duration};

use rankwise_core::MAX_RANKS;
pub use rankwise_settings::units::{bandwidth, bytes, duration};

use crate::cli::{Failure, Outcome};

const BINARY_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

pub fn ranks(text: &str) -> Result<usize, String> {
    let parsed = text.trim().parse().ok().filter(|ranks| (1..=MAX_RANKS).contains(ranks));
    parsed.ok_or_else(|| format!("a rank count is a whole number from 1 to {MAX_RANKS}"))
}

/// `N`, or `A..B` with `B` included.
pub fn rank_range(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let range = ranks(first)?..=ranks(last.trim_start_matches('='))?;
    if range.is_empty() { Err("a range goes upwards, like 2..64".into()) } else { Ok(range) }
}

/// For a program, which takes no range.
pub fn one_rank_count(range: &Option<RangeInclusive<usize>>) -> Outcome<usize> {
    let only = range.as_ref().filter(|range| range.start() == range.end());
    let refusal = || Failure::Usage("a program needs one rank count, like -n 4".into());
    only.map(|range| *range.start()).ok_or_else(refusal)
}

pub fn show_bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(BINARY_UNITS.len() - 1);
    let number = bytes as f64 / (1_u64 << (10 * power)) as f64;
    format!("{number:.*} {}", usize::from(number.fract() != 0.0), BINARY_UNITS[power])
}

pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1000.0
}

/// Of at least one number.
pub fn median(numbers: impl IntoIterator<Item = f64>) -> f64 {
    let mut numbers: Vec<f64> = numbers.into_iter().collect();
    numbers.sort_by(f64::total_cmp);
    numbers[(numbers.len() - 1) / 2].midpoint(numbers[numbers.len() / 2])
}
