//! Draws what `bench` has measured, as SVG.

use std::{io, ops::Range};

use plotters::{coord::Shift, prelude::*};

use crate::cli::{Failure, Outcome, output::Output};

const INK: RGBColor = RGBColor(0, 114, 178);
const FONT: &str = "sans-serif";

/// The result for one size.
pub struct Point {
    pub bytes: usize,
    pub time_us: f64,
    pub busbw_gbs: f64,
    pub transport: &'static str,
}

/// Empty buffers are left out, as a log axis has no place for them.
pub fn write(output: &Output, subject: &str, mut points: Vec<Point>) -> Outcome {
    points.retain(|point| point.bytes > 0);
    points.sort_by_key(|point| point.bytes);
    let title = format!("{subject}, {}", points.last().map_or("", |point| point.transport));
    let mut svg = String::new();
    draw(&mut svg, &title, &points).map_err(Failure::job)?;
    output.write(&svg)
}

type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

fn draw(svg: &mut String, title: &str, points: &[Point]) -> Drawn {
    let page = SVGBackend::with_string(svg, (1000, 420)).into_drawing_area();
    page.fill(&WHITE)?;
    let (left, right) = page.titled(title, (FONT, 22))?.split_horizontally(500);
    panel(&left, "time (µs)", points, |point| point.time_us)?;
    panel(&right, "bus bandwidth (GB/s)", points, |point| point.busbw_gbs)?;
    page.present()
}

/// Both axes count exponents: of 2 for the size, and of 10 for the value.
fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    label: &str,
    points: &[Point],
    value: fn(&Point) -> f64,
) -> Drawn {
    let logs = points.iter().map(|point| ((point.bytes as f64).log2(), value(point).log10()));
    let (sizes, values) = (span(logs.clone().map(|(x, _)| x)), span(logs.clone().map(|(_, y)| y)));
    let line: Vec<_> = logs.filter(|(_, y)| y.is_finite()).collect();
    let whole_numbers = |span: &Range<f64>| (span.end - span.start) as usize + 1;
    let (x_labels, y_labels) = (whole_numbers(&sizes).min(8), whole_numbers(&values));
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .margin_right(30)
        .x_label_area_size(44)
        .y_label_area_size(76)
        .build_cartesian_2d(sizes, values)?;
    (chart.configure_mesh().max_light_lines(0).label_style((FONT, 15)))
        .x_labels(x_labels)
        .y_labels(y_labels)
        .x_label_formatter(&|&exponent| power_of_two_bytes(exponent.round() as usize))
        .y_label_formatter(&|&y| format!("{:.*}", (-y).round() as usize, 10_f64.powf(y)))
        .x_desc("size")
        .y_desc(label)
        .draw()?;
    chart.draw_series(line.iter().map(|&point| Circle::new(point, 3, INK.filled())))?;
    chart.draw_series(LineSeries::new(line, INK.stroke_width(2))).map(drop)
}

/// From one whole number to a larger one, around all that are finite.
fn span(numbers: impl Iterator<Item = f64> + Clone) -> Range<f64> {
    let finite = numbers.filter(|number| number.is_finite());
    let low = finite.clone().reduce(f64::min).unwrap_or(0.0).floor();
    low..finite.fold(low + 1.0, f64::max).ceil()
}

fn power_of_two_bytes(exponent: usize) -> String {
    let unit = (exponent / 10).min(3);
    format!("{} {}", 1_u64 << (exponent - 10 * unit), ["B", "KiB", "MiB", "GiB"][unit])
}
