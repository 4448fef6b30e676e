//! Sizes, speeds, times and rank counts, as people type and read them.

use std::{ops::RangeInclusive, time::Duration};

use rankwise_core::MAX_RANKS;
pub use rankwise_net::units::bytes;
use rankwise_net::units::{prefix, quantity};

const BINARY_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// Bits a second. Prefixes are decimal, and a capital `B` means bytes.
pub fn bandwidth(text: &str) -> Result<f64, String> {
    let parsed = quantity(text).and_then(|(number, unit)| {
        let (power, rest) = prefix(unit);
        let bits = match rest {
            "bps" | "b/s" | "bit/s" => 1.0,
            "Bps" | "B/s" => 8.0,
            _ => return None,
        };
        Some(number * 1000_f64.powi(power) * bits).filter(|&speed| speed >= 1.0)
    });
    parsed.ok_or_else(|| {
        "a bandwidth is at least 1bps, like 100Gbps (bits) or 12.5GB/s (bytes)".into()
    })
}

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "a time has a unit, like 500ns, 2us or 1.5ms".into())
}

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

pub fn show_bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(BINARY_UNITS.len() - 1);
    let number = bytes as f64 / (1_u64 << (10 * power)) as f64;
    format!("{number:.*} {}", usize::from(number.fract() != 0.0), BINARY_UNITS[power])
}

pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_however_they_are_spelled() {
        for text in ["16M", "16m", "16MiB", "16 MB", "16384k", "16777216", " 0.015625GiB "] {
            assert_eq!(bytes(text), Ok(16 << 20), "{text}");
        }
        for text in
            ["", "-1", "1.5", "M", "16Q", "1e3", "2TiB", "8iB", "4µ", "99999999999999999999"]
        {
            assert!(bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn bits_and_bytes_a_second_are_never_confused() {
        for text in ["100Gbps", "100gbps", "100 Gb/s", "12.5GB/s", "100000Mbit/s"] {
            assert_eq!(bandwidth(text), Ok(100e9), "{text}");
        }
        for text in ["100", "100G", "0Gbps", "100GBPS", "fast"] {
            assert!(bandwidth(text).is_err(), "{text}");
        }
    }
}
