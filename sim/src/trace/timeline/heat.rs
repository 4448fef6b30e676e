//! A large run, as a grid of cells that each sum up some ranks for some time.

use std::{ops::Range, time::Duration};

use svg::node::element::Group;

use super::{Traffic, canvas::*};
use crate::trace::Trace;

const COLUMNS: usize = 222;
const MOST_ROWS: usize = 128;
const CELL_WIDTH: f64 = (RIGHT - LEFT) / COLUMNS as f64;
const SHADES: [&str; 8] =
    ["#c9e0f4", "#a8ccea", "#85b6de", "#619ed0", "#4185bf", "#2a6ca9", "#19548e", "#0d3c6e"];

pub fn draw(canvas: &mut Canvas, trace: &Trace, traffic: &Traffic) {
    let [mut calling, mut computing, mut sending] = [(); 3].map(|()| Grid::new(trace.ranks));
    for span in trace.spans.iter().filter(|span| span.end > span.start) {
        let grid = if span.is_computing { &mut computing } else { &mut calling };
        let columns = columns_of(canvas, span.start..span.end);
        grid.spread(span.rank, columns.end - columns.start, columns);
    }
    for message in &traffic.messages {
        // A barrier's messages are all empty.
        let amount = if traffic.bytes > 0.0 { message.bytes.unwrap_or(0) as f64 } else { 1.0 };
        sending.spread(
            message.from as usize,
            amount,
            columns_of(canvas, message.departed..message.left),
        );
    }

    // Rounds that are about as wide as cells would make stripes that the run does not have.
    if traffic.messages.len() > trace.ranks * COLUMNS / 4 {
        (0..3).for_each(|_| sending.blur());
    }

    if calling.paint(canvas, IN_CALL, 1.0, |share| share > 0.0) {
        canvas.explain_fill("in a call", IN_CALL);
    }
    if computing.paint(canvas, COMPUTING, 1.0, |share| share >= 0.5) {
        canvas.explain_fill("computing", COMPUTING);
    }
    let peak = sending.cells.iter().copied().fold(0.0, f64::max);
    let shade_of =
        |amount: f64| ((amount / peak * SHADES.len() as f64) as usize).min(SHADES.len() - 1);
    for (shade, colour) in SHADES.into_iter().enumerate() {
        sending.paint(canvas, colour, 1.0, |amount| amount > 0.0 && shade_of(amount) == shade);
    }
    // Again, half as thick, so that it shows in stripes where ranks send at the same time.
    computing.paint(canvas, COMPUTING, 0.5, |share| share >= 0.5);
    if peak > 0.0 {
        explain_shades(canvas, peak * canvas.clock.pixels_a_second / CELL_WIDTH, traffic);
    }
}

fn explain_shades(canvas: &mut Canvas, peak_rate: f64, traffic: &Traffic) {
    let peak = if traffic.bytes > 0.0 {
        show_amount(8.0 * peak_rate, 1000.0, &["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"])
    } else {
        show_amount(peak_rate, 1000.0, &["messages/s", "thousand messages/s", "million messages/s"])
    };
    let swatches = (0..).zip(SHADES).map(|(nth, colour)| {
        rectangle(f64::from(nth) * 9.0..f64::from(nth + 1) * 9.0, -6.0..6.0, colour)
    });
    let (sample, width) = (swatches.fold(Group::new(), Group::add), 9.0 * SHADES.len() as f64);
    canvas.legend.push(Key { sample, width, meaning: format!("sending, 0 to {peak} a rank") });
}

fn columns_of(canvas: &Canvas, times: Range<Duration>) -> Range<f64> {
    let column = |time| (canvas.clock.x(time) - LEFT) / CELL_WIDTH;
    column(times.start)..column(times.end)
}

/// Each cell has the mean of its ranks.
struct Grid {
    ranks: usize,
    ranks_a_row: usize,
    cells: Vec<f64>,
}

impl Grid {
    fn new(ranks: usize) -> Self {
        let ranks_a_row = ranks.div_ceil(MOST_ROWS).max(1);
        Self { ranks, ranks_a_row, cells: vec![0.0; ranks.div_ceil(ranks_a_row) * COLUMNS] }
    }

    /// The last row may have fewer.
    fn ranks_in(&self, row: usize) -> Range<usize> {
        row * self.ranks_a_row..self.ranks.min((row + 1) * self.ranks_a_row)
    }

    fn spread(&mut self, rank: usize, amount: f64, Range { start, end }: Range<f64>) {
        let (row, end) = (rank / self.ranks_a_row, end.max(start + 1e-6));
        let density = amount / (end - start) / self.ranks_in(row).len() as f64;
        for column in start as usize..(end.ceil() as usize).min(COLUMNS) {
            let overlap = end.min(column as f64 + 1.0) - start.max(column as f64);
            self.cells[row * COLUMNS + column] += density * overlap;
        }
    }

    /// Along time only.
    fn blur(&mut self) {
        for row in self.cells.chunks_mut(COLUMNS) {
            let sharp = row.to_vec();
            for (column, cell) in row.iter_mut().enumerate() {
                let around = &sharp[column.saturating_sub(1)..COLUMNS.min(column + 2)];
                *cell = around.iter().sum::<f64>() / around.len() as f64;
            }
        }
    }

    /// Draws the chosen cells as one path, a stroke for each run. Returns whether there were any.
    fn paint(
        &self,
        canvas: &mut Canvas,
        colour: &str,
        thickness: f64,
        is_chosen: impl Fn(f64) -> bool,
    ) -> bool {
        let mut outline = String::new();
        for (row, cells) in self.cells.chunks(COLUMNS).enumerate() {
            let (mut column, mut pen) = (0, None);
            for run in cells.chunk_by(|&a, &b| is_chosen(a) == is_chosen(b)) {
                if is_chosen(run[0]) {
                    outline += &match pen.replace(column + run.len()) {
                        None => format!("M{column} {row}h{}", run.len()),
                        Some(pen) => format!("m{} 0h{}", column - pen, run.len()),
                    };
                }
                column += run.len();
            }
        }
        if outline.is_empty() {
            return false;
        }
        let height = (canvas.bottom - TOP) / (self.cells.len() / COLUMNS) as f64;
        let place =
            format!("matrix({CELL_WIDTH} 0 0 {height:.4} {LEFT} {:.2})", TOP + height / 2.0);
        let path = stroke(outline, colour, thickness).set("transform", place);
        canvas.add(path.set("shape-rendering", "crispEdges").set("class", "cells"));
        true
    }
}
