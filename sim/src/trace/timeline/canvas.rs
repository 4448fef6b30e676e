//! The page's geometry and colours, and the shapes that everything is made of.

use std::{ops::Range, time::Duration};

use svg::{
    Node,
    node::element::{Group, Path, Rectangle, Text},
};

use super::clock::Clock;

pub const WIDTH: f64 = 1000.0;
pub const LEFT: f64 = 76.0;
pub const RIGHT: f64 = 964.0;
pub const TOP: f64 = 76.0;
pub const MOST_RANK_LABELS: usize = 16;

pub const INK: &str = "#1f2933";
pub const FAINT_INK: &str = "#66727f";
pub const RULE: &str = "#dde2e8";
pub const IN_CALL: &str = "#e6e9ee";
pub const COMPUTING: &str = "#7cc9a6";
pub const MESSAGE: &str = "#2b74b3";
pub const CONTROL: &str = "#a3adb8";
pub const CRITICAL: &str = "#f08a00";
pub const ERROR: &str = "#d1242f";
pub const FAULT: &str = "#7b3fb5";

pub type Point = (f64, f64);

pub struct Canvas {
    pub ranks: usize,
    pub clock: Clock,
    pub bottom: f64,
    pub drawing: Group,
    /// Samples of what has been drawn.
    pub legend: Vec<Key>,
}

/// An entry of the legend. Its sample spans `0..width`, centred on `y = 0`.
pub struct Key {
    pub sample: Group,
    pub width: f64,
    pub meaning: String,
}

impl Canvas {
    pub fn new(ranks: usize, clock: Clock) -> Self {
        let bottom = TOP + (ranks as f64 * 40.0).clamp(120.0, 512.0);
        Self { ranks, clock, bottom, drawing: Group::new(), legend: Vec::new() }
    }

    pub fn add(&mut self, shape: impl Node) {
        self.drawing.append(shape);
    }

    pub fn explain(&mut self, meaning: &str, sample: impl Node) {
        if self.legend.iter().all(|key| key.meaning != meaning) {
            let sample = Group::new().add(sample);
            self.legend.push(Key { sample, width: 20.0, meaning: meaning.into() });
        }
    }

    pub fn explain_fill(&mut self, meaning: &str, colour: &str) {
        self.explain(meaning, rectangle(0.0..20.0, -6.0..6.0, colour));
    }

    pub fn row_height(&self) -> f64 {
        (self.bottom - TOP) / self.ranks.max(1) as f64
    }

    /// The middle of a rank's row.
    pub fn y(&self, rank: usize) -> f64 {
        TOP + (rank as f64 + 0.5) * self.row_height()
    }

    pub fn point(&self, time: Duration, rank: usize) -> Point {
        (self.clock.x(time), self.y(rank))
    }
}

pub fn rectangle(x: Range<f64>, y: Range<f64>, colour: &str) -> Rectangle {
    let corner = Rectangle::new().set("x", rounded(x.start)).set("y", rounded(y.start));
    let [width, height] = [x, y].map(|side| rounded((side.end - side.start).max(0.5)));
    corner.set("width", width).set("height", height).set("fill", colour)
}

pub fn line(points: impl IntoIterator<Item = Point>, colour: &str, width: f64) -> Path {
    let points: Vec<_> = points.into_iter().map(|(x, y)| format!("{x:.1} {y:.1}")).collect();
    stroke(format!("M{}", points.join("L")), colour, width)
}

pub fn stroke(outline: String, colour: &str, width: f64) -> Path {
    Path::new()
        .set("d", outline)
        .set("fill", "none")
        .set("stroke", colour)
        .set("stroke-width", width)
}

pub fn label((x, y): Point, text: &str, colour: &str) -> Text {
    Text::new(printable(text)).set("x", rounded(x)).set("y", rounded(y)).set("fill", colour)
}

/// XML cannot hold most control characters, even escaped.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

/// Generous, as the reader's font is not known.
pub fn width_of(text: &str) -> f64 {
    text.chars().count() as f64 * 6.8
}

pub fn rounded(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}

pub fn show_time(seconds: f64) -> String {
    if seconds == 0.0 {
        "0".into()
    } else {
        show_amount(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"])
    }
}

/// Up to four digits, in the largest that fits of `units`, each `factor` times the one before.
pub fn show_amount(amount: f64, factor: f64, units: &[&str]) -> String {
    let power = ((amount * 1.00001).log(factor) as usize).min(units.len() - 1);
    let number = amount / factor.powi(power as i32);
    let scale = 10_f64.powi(3 - (number.log10() as i32).clamp(0, 3));
    format!("{} {}", (number * scale).round() / scale, units[power])
}
