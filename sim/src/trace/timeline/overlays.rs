//! What is drawn on top of the traffic.

use std::collections::HashSet;

use svg::node::element::{Group, Path};

use super::canvas::*;
use crate::{topology::Fault, trace::Trace};

const MOST_LEGS: usize = 1500;
const MOST_BANDS: usize = 200;
const MOST_LABELS: usize = 8;
/// Of marks of one kind that are closer than this, one is drawn.
const MARK_SPACING: f64 = 8.0;

pub fn draw_cut(canvas: &mut Canvas, trace: &Trace) {
    let Some(at) = trace.cut_at else { return };
    const UNKNOWN: &str = "#f6efdc";
    canvas.add(rectangle(canvas.clock.x(at)..RIGHT, TOP..canvas.bottom, UNKNOWN));
    canvas.explain_fill("not recorded", UNKNOWN);
}

pub fn draw_critical_path(canvas: &mut Canvas, trace: &Trace) {
    let legs = trace.critical_legs();
    let (Some(first), Some(last)) = (legs.first(), legs.last()) else { return };
    let (rank, issued) = (first.flight.from as usize, first.flight.issued);
    let work = trace
        .spans
        .iter()
        .find(|span| span.is_computing && span.rank == rank && span.end == issued);
    let mut points = vec![canvas.point(work.map_or(issued, |span| span.start), rank)];
    for leg in legs.iter().step_by(legs.len().div_ceil(MOST_LEGS)) {
        points.push(canvas.point(leg.flight.departed.min(leg.end), leg.flight.from as usize));
        points.push(canvas.point(leg.end, leg.rank as usize));
    }
    points.push(canvas.point(trace.end, last.rank as usize));
    points.dedup();
    let path = line(points, CRITICAL, 2.4).set("stroke-linejoin", "round").set("opacity", 0.9);
    canvas.add(path.set("class", "critical"));
    canvas.explain("critical path", line([(0.0, 0.0), (20.0, 0.0)], CRITICAL, 2.4));
}

pub fn draw_faults_and_errors(canvas: &mut Canvas, trace: &Trace) {
    let struck = trace.marks.iter().filter_map(|mark| mark.fault);
    let freezes = struck.filter(|fault| matches!(fault, Fault::Freeze { .. }));
    let partitions = trace.faults.iter().filter(|fault| matches!(fault, Fault::Partition { .. }));
    for fault in partitions.copied().chain(freezes).take(MOST_BANDS) {
        draw_band(canvas, trace, fault);
    }
    let errors = trace.marks.iter().filter(|mark| mark.fault.is_none());
    let errors: Vec<_> = errors.map(|mark| canvas.point(mark.at, mark.rank)).collect();
    draw_marks(canvas, "error", &errors, |places| {
        Path::new().set("d", outline(places, "m0-5l5 5-5 5-5-5z")).set("fill", ERROR)
    });
    let places_of = |is_wanted: fn(Fault) -> bool| -> Vec<_> {
        let marks = trace.marks.iter().filter(|mark| mark.fault.is_some_and(is_wanted));
        marks.map(|mark| canvas.point(mark.at, mark.rank)).collect()
    };
    let crashes = places_of(|fault| matches!(fault, Fault::Crash { .. } | Fault::Restart { .. }));
    let freezes = places_of(|fault| matches!(fault, Fault::Freeze { .. }));
    draw_marks(canvas, "freeze", &freezes, |places| glyph(places, "m-3-6v12m6 0v-12", FAULT));
    draw_marks(canvas, "crash", &crashes, |places| glyph(places, "m-5-5l10 10m0-10l-10 10", INK));
    if canvas.ranks > MOST_RANK_LABELS {
        label_faults(canvas, trace);
    }
}

/// The ranks and the time that a freeze or a partition covers.
fn draw_band(canvas: &mut Canvas, trace: &Trace, fault: Fault) {
    let (meaning, first, last, at, until, opacity) = match fault {
        Fault::Freeze { rank, at, until } => ("frozen", rank, rank, at, until, 0.4),
        Fault::Partition { first, last, at, until, .. } => {
            ("cut off", first, last, at, until, 0.15)
        }
        _ => return,
    };
    if at > trace.end {
        return;
    }
    let during = canvas.clock.x(at)..canvas.clock.x(until.unwrap_or(trace.end).min(trace.end));
    let half = (canvas.row_height() * 0.3).clamp(1.5, 9.0);
    let band = |x, y| rectangle(x, y, FAULT).set("fill-opacity", opacity).set("stroke", FAULT);
    canvas.add(band(during, canvas.y(first) - half..canvas.y(last) + half));
    canvas.explain(meaning, band(0.0..20.0, -6.0..6.0));
}

fn draw_marks<S: svg::Node>(
    canvas: &mut Canvas,
    meaning: &str,
    places: &[Point],
    shape: impl Fn(&[Point]) -> S,
) {
    let mut taken = HashSet::new();
    let is_apart = |&(x, y): &Point| taken.insert([x, y].map(|at| (at / MARK_SPACING) as u32));
    let places: Vec<_> = places.iter().copied().filter(is_apart).collect();
    if !places.is_empty() {
        canvas.add(Group::new().set("class", meaning).add(shape(&places)));
        canvas.explain(meaning, shape(&[(10.0, 0.0)]));
    }
}

/// Says which rank it is, which a row of many cannot.
fn label_faults(canvas: &mut Canvas, trace: &Trace) {
    let mut taken: Vec<Point> = Vec::new();
    for mark in trace.marks.iter().filter(|mark| mark.fault.is_some()).take(MOST_LABELS) {
        let ((x, y), text) = (canvas.point(mark.at, mark.rank), format!("rank {}", mark.rank));
        let width = width_of(&text);
        let left = if x + 14.0 + width < RIGHT { x + 14.0 } else { x - 14.0 - width };
        if taken.iter().all(|other| (other.0 - left).abs() > 90.0 || (other.1 - y).abs() > 18.0) {
            let plate = rectangle(left - 3.0..left + width + 3.0, y - 8.0..y + 8.0, "white");
            canvas.add(plate.set("rx", 3).set("fill-opacity", 0.9));
            canvas.add(label((left, y + 4.0), &text, INK));
            taken.push((left, y));
        }
    }
}

/// With a white edge, to stand out on any shade.
fn glyph(places: &[Point], strokes: &str, colour: &str) -> Group {
    let pen = |colour, width| stroke(outline(places, strokes), colour, width);
    Group::new().set("stroke-linecap", "round").add(pen("white", 5.5)).add(pen(colour, 2.5))
}

fn outline(places: &[Point], strokes: &str) -> String {
    places.iter().map(|(x, y)| format!("M{x:.0} {y:.0}{strokes}")).collect()
}
