//! The axes of time and ranks.

use super::{canvas::*, clock::GAP_WIDTH};

pub fn draw_grid(canvas: &mut Canvas) {
    let bottom = canvas.bottom;
    for (x, text) in time_ticks(canvas) {
        canvas.add(line([(x, TOP), (x, bottom + 5.0)], RULE, 1.0));
        canvas.add(label((x, bottom + 19.0), &text, FAINT_INK).set("text-anchor", "middle"));
    }
    let step = canvas.ranks.div_ceil(MOST_RANK_LABELS).next_power_of_two();
    for rank in (0..canvas.ranks).step_by(step) {
        let place = (LEFT - 8.0, canvas.y(rank) + 4.0);
        canvas.add(label(place, &rank.to_string(), FAINT_INK).set("text-anchor", "end"));
    }
    canvas.add(line([(LEFT, TOP), (LEFT, bottom), (RIGHT, bottom)], CONTROL, 1.0));
    let below = ((LEFT + RIGHT) / 2.0, bottom + 39.0);
    canvas.add(label(below, "virtual time", INK).set("text-anchor", "middle"));
    canvas.add(upright((18.0, (TOP + bottom) / 2.0), "rank", INK));
}

pub fn draw_gaps(canvas: &mut Canvas) {
    let lefts: Vec<_> = canvas.clock.stretches.iter().skip(1).map(|next| next.left).collect();
    let gap = |x: std::ops::Range<f64>, y| {
        rectangle(x, y, "white").set("stroke", CONTROL).set("stroke-dasharray", "3 3")
    };
    for left in lefts {
        let shape = gap(left - GAP_WIDTH..left, TOP..canvas.bottom).set("fill-opacity", 0.85);
        canvas.add(shape.set("class", "gap"));
        canvas.explain("time left out", gap(5.0..15.0, -7.0..7.0));
    }
}

/// After a gap, the first tick gives the time and the others count from there.
fn time_ticks(canvas: &Canvas) -> Vec<(f64, String)> {
    let clock = &canvas.clock;
    let step = round_step((80.0 / clock.pixels_a_second).max(1e-9));
    let mut ticks = Vec::new();
    for stretch in &clock.stretches {
        ticks.push((stretch.origin, show_time(stretch.start.as_secs_f64())));
        let sign = if stretch.start.is_zero() { "" } else { "+" };
        // Room for the next stretch's first label.
        let right = if stretch.right < RIGHT - 1.0 { stretch.right - 15.0 } else { RIGHT + 0.1 };
        let offsets = (1..).map(|nth| f64::from(nth) * step);
        let places =
            offsets.map(|offset| (stretch.origin + offset * clock.pixels_a_second, offset));
        let places = places.take_while(|&(x, _)| x <= right);
        ticks.extend(places.map(|(x, offset)| (x, format!("{sign}{}", show_time(offset)))));
    }
    ticks
}

/// 1, 2 or 5 times a power of ten.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least).unwrap_or(10.0) * power
}

fn upright((x, y): Point, text: &str, colour: &str) -> impl svg::Node {
    let turn = format!("rotate(-90 {x} {y})");
    label((x, y), text, colour).set("transform", turn).set("text-anchor", "middle")
}
