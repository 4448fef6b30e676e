//! A small run, with a bar for each call and an arrow for each message.

use svg::node::element::{Group, Path, Title};

use super::{Traffic, canvas::*};
use crate::trace::{Flight, Trace};

const MOST_RANKS: usize = 64;
const MOST_ARROWS: usize = 600;
const MOST_BARS: usize = 1500;

pub fn suit(trace: &Trace, traffic: &Traffic) -> bool {
    trace.ranks <= MOST_RANKS
        && traffic.messages.len() <= MOST_ARROWS
        && trace.spans.len() <= MOST_BARS
}

pub fn draw(canvas: &mut Canvas, trace: &Trace, traffic: &Traffic) {
    draw_spans(canvas, trace);
    let flights = trace.departures().map(|(_, flight)| flight);
    // Greetings and farewells would hide the algorithm; these frames are part of it.
    let names = trace.names();
    let paces_data = |flight: &&Flight| {
        matches!(names[flight.name as usize], "request to send" | "grant" | "agreement")
            && canvas.clock.shows(flight.departed)
    };
    let controls: Vec<_> = flights.filter(paces_data).take(MOST_ARROWS + 1).collect();
    if controls.len() <= MOST_ARROWS {
        controls.into_iter().for_each(|flight| draw_control_frame(canvas, flight));
    }
    traffic.messages.iter().for_each(|message| draw_message(canvas, message, traffic));
}

fn draw_spans(canvas: &mut Canvas, trace: &Trace) {
    let (names, half) = (trace.names(), half_bar(canvas));
    for span in trace.spans.iter().filter(|span| span.end > span.start) {
        let (meaning, colour) =
            if span.is_computing { ("computing", COMPUTING) } else { ("in a call", IN_CALL) };
        let ((left, y), right) = (canvas.point(span.start, span.rank), canvas.clock.x(span.end));
        // A sliver of white parts one call from the next.
        let bar = rectangle(left..right - 0.7, y - half..y + half, colour);
        canvas.add(bar.add(Title::new(printable(names[span.name as usize]))));
        canvas.explain_fill(meaning, colour);
    }
}

fn draw_control_frame(canvas: &mut Canvas, flight: &Flight) {
    let Some(arrived) = flight.arrived else { return };
    let from = canvas.point(flight.departed, flight.from as usize);
    canvas.add(line([from, canvas.point(arrived, flight.to as usize)], CONTROL, 0.6));
    canvas.explain("control frame", line([(0.0, 0.0), (20.0, 0.0)], CONTROL, 1.0));
}

fn draw_message(canvas: &mut Canvas, flight: &Flight, traffic: &Traffic) {
    let &Flight { from, to, departed, .. } = flight;
    let (start, bytes) = (canvas.point(departed, from as usize), flight.bytes.unwrap_or(0));
    let tip = Title::new(format!("{from} → {to}: {bytes} B, sent at {departed:?}"));
    let sample = || arrow((0.0, 0.0), (20.0, 0.0));
    if let Some(arrived) = flight.arrived {
        let shape = arrow(start, canvas.point(arrived, to as usize));
        canvas.add(shape.set("class", "message").add(tip));
        canvas.explain("message", sample());
    } else {
        let end = canvas.point(traffic.under_way(flight).end, to as usize);
        let fade = |shape: Group| shape.set("stroke-dasharray", "3 3").set("opacity", 0.7);
        canvas.add(fade(arrow(start, end)).set("class", "lost").add(tip));
        canvas.explain("never arrived", fade(sample()));
    }
}

fn half_bar(canvas: &Canvas) -> f64 {
    (canvas.row_height() * 0.3).min(9.0)
}

fn arrow(from: Point, to: Point) -> Group {
    let angle = (to.1 - from.1).atan2(to.0 - from.0);
    let barb = |turn: f64| {
        let (sin, cos) = (angle + turn).sin_cos();
        format!("{:.1} {:.1}", to.0 - 7.5 * cos, to.1 - 7.5 * sin)
    };
    let head = format!("M{:.1} {:.1}L{}L{}z", to.0, to.1, barb(0.36), barb(-0.36));
    Group::new()
        .add(line([from, to], MESSAGE, 1.0))
        .add(Path::new().set("d", head).set("fill", MESSAGE))
}
