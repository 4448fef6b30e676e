//! Sizes, as people type them.

const MOST_BYTES: usize = 1 << 40;

/// Splits `1.5 MiB` into its number and its unit.
pub fn quantity(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..digits].parse().ok()?, text[digits..].trim_start()))
}

/// The power that `k`, `M`, `G` or `T` at the start of `unit` stands for, and the rest of `unit`.
pub fn prefix(unit: &str) -> (i32, &str) {
    let position = unit.chars().next().and_then(|first| "kmgt".find(first.to_ascii_lowercase()));
    position.map_or((0, unit), |position| (position as i32 + 1, &unit[1..]))
}

/// All units are binary, as in nccl-tests: `16M`, `16MB` and `16MiB` are the same.
pub fn bytes(text: &str) -> Result<usize, String> {
    let parsed = quantity(text).and_then(|(number, unit)| {
        let (power, rest) = prefix(unit);
        let is_bytes = matches!((power, &*rest.to_lowercase()), (_, "" | "b") | (1.., "i" | "ib"));
        let bytes = number * 1024_f64.powi(power);
        (is_bytes && bytes.fract() == 0.0 && bytes <= MOST_BYTES as f64).then_some(bytes as usize)
    });
    parsed
        .ok_or_else(|| "a size is a whole number of bytes up to 1TiB, like 8, 64KiB or 16M".into())
}
