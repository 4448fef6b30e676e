//! The words around a timeline: title, legend and notes.

use svg::{
    Document,
    node::element::{Group, Title},
};

use super::{Traffic, canvas::*};
use crate::trace::Trace;

const LINE_HEIGHT: f64 = 19.0;
const TITLE_CHARACTERS: usize = 84;
const LINE_CHARACTERS: usize = 132;
const MOST_LINES_A_NOTE: usize = 3;

pub fn frame(mut canvas: Canvas, trace: &Trace, traffic: &Traffic) -> Document {
    let title = title(trace);
    canvas.add(label((LEFT, 34.0), &title, INK).set("font-size", 17).set("font-weight", "bold"));
    canvas.add(label((LEFT, 56.0), &subtitle(trace, traffic), FAINT_INK).set("font-size", 13));
    let mut y = draw_legend(&mut canvas) + 10.0;
    for (note, colour) in notes(trace) {
        for text in wrap(&note) {
            y += LINE_HEIGHT;
            canvas.add(label((LEFT, y), &text, colour));
        }
    }
    let height = y + 18.0;
    (Document::new()
        .set("viewBox", (0, 0, WIDTH, height))
        .set("width", WIDTH)
        .set("height", height))
    .set("font-family", "Helvetica, Arial, sans-serif")
    .set("font-size", 12)
    .add(Title::new(printable(&title)))
    .add(rectangle(0.0..WIDTH, 0.0..height, "white"))
    .add(canvas.drawing)
}

/// Names the call, if there is only one.
fn title(trace: &Trace) -> String {
    let ranks = counted(trace.ranks, "rank");
    let mut calls = trace.spans.iter().filter(|span| !span.is_computing).map(|span| span.name);
    let only = calls.next().filter(|&first| calls.all(|name| name == first));
    match only.map(|name| trace.names()[name as usize]) {
        Some(call) if call != "wait" => shorten(&format!("{ranks}: {call}"), TITLE_CHARACTERS),
        _ => format!("Timeline of {ranks}"),
    }
}

fn subtitle(trace: &Trace, traffic: &Traffic) -> String {
    let took =
        if trace.end.is_zero() { "no time".into() } else { show_time(trace.end.as_secs_f64()) };
    let bytes = show_amount(traffic.bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]);
    let sent = match traffic.messages.len() {
        0 => "no messages".into(),
        count => format!("{} with {bytes}", counted(count, "message")),
    };
    let mut text = format!("Took {took} and sent {}{sent}", trace.cut_at.map_or("", |_| "over "));
    if !trace.faults.is_empty() {
        let faults: Vec<_> = trace.faults.iter().take(20).map(ToString::to_string).collect();
        text += &format!(". Faults: {}", faults.join(", "));
    }
    shorten(&text, LINE_CHARACTERS - 10)
}

/// Returns the middle of its last line.
fn draw_legend(canvas: &mut Canvas) -> f64 {
    let (mut x, mut y) = (LEFT, canvas.bottom + 62.0);
    for key in std::mem::take(&mut canvas.legend) {
        let width = key.width + 7.0 + width_of(&key.meaning);
        if x + width > RIGHT {
            (x, y) = (LEFT, y + LINE_HEIGHT + 3.0);
        }
        let entry = Group::new().set("transform", format!("translate({x:.0} {y:.0})"));
        canvas.add(entry.add(key.sample).add(label((key.width + 7.0, 4.0), &key.meaning, INK)));
        x += width + 16.0;
    }
    y
}

fn notes(trace: &Trace) -> Vec<(String, &'static str)> {
    let cut = trace.cut_at.map(|at| {
        let (at, most) = (show_time(at.as_secs_f64()), grouped(Trace::MOST_RECORDS));
        format!("The trace was cut at {at}, at its limit of {most} calls and frames, so it has no critical path.")
    });
    let mut errors = trace.marks.iter().filter(|mark| mark.fault.is_none());
    let error = errors.next().map(|first| {
        let (count, at) = (counted(errors.count() + 1, "error"), show_time(first.at.as_secs_f64()));
        format!("{count}, first on rank {} at {at}. {}", first.rank, first.what.replace("\n ", ";"))
    });
    cut.map(|note| (note, INK)).into_iter().chain(error.map(|note| (note, ERROR))).collect()
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        let is_last = lines.len() == MOST_LINES_A_NOTE;
        match lines.last_mut() {
            Some(line) if is_last || line.len() + word.len() < LINE_CHARACTERS => {
                line.extend([" ", word]);
            }
            _ => lines.push(word.into()),
        }
    }
    lines.iter().map(|line| shorten(line, LINE_CHARACTERS)).collect()
}

fn shorten(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

fn grouped(number: usize) -> String {
    match number {
        ..10_000 => number.to_string(),
        10_000..1_000_000 => format!("{},{:03}", number / 1000, number % 1000),
        _ => format!("{},{:03},{:03}", number / 1_000_000, number / 1000 % 1000, number % 1000),
    }
}
