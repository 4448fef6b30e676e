//! A schedule as an SVG: ranks down, rounds across.

use rankwise::Collective;
use svg::{
    Document, Node,
    node::element::{Group, Path, Rectangle, Text, Title},
};

use super::{Message, Schedule, text};

const LEFT: f64 = 76.0;
const TOP: f64 = 108.0;
const MARGIN: f64 = 32.0;
const LEAST_WIDTH: f64 = 760.0;
const DIGIT_WIDTH: f64 = 6.6;

const INK: &str = "#1f2933";
const FAINT_INK: &str = "#66727f";
const RULE: &str = "#d5dbe2";
const STRIPE: &str = "#f4f6f9";
const COPIED: &str = "#2b74b3";
const REDUCED: &str = "#d2600a";

type Point = (f64, f64);

struct Grid {
    round_width: f64,
    row_height: f64,
    /// Of the tag that says which blocks a message has.
    tag_width: f64,
}

impl Grid {
    fn new(schedule: &Schedule) -> Self {
        let tags = schedule.rounds.iter().flatten().map(|message| tag(schedule, message).len());
        let tag_width = tags.max().unwrap_or(0) as f64 * DIGIT_WIDTH + 9.0;
        let round_width = (880.0 / schedule.rounds.len() as f64).min(220.0).max(tag_width + 42.0);
        let row_height = if schedule.ranks <= 16 { 40.0 } else { 22.0 };
        Self { round_width: round_width.round(), row_height, tag_width }
    }

    fn x(&self, round: usize) -> f64 {
        LEFT + round as f64 * self.round_width
    }

    fn y(&self, rank: usize) -> f64 {
        TOP + (rank as f64 + 0.5) * self.row_height
    }
}

pub fn draw(schedule: &Schedule) -> Document {
    let grid = Grid::new(schedule);
    let bottom = TOP + schedule.ranks as f64 * grid.row_height;
    let (width, height) =
        ((grid.x(schedule.rounds.len()) + MARGIN).max(LEAST_WIDTH), bottom + 80.0);
    let title = text::title(schedule);
    let mut page = (Document::new().set("viewBox", (0, 0, width, height)))
        .set("width", width)
        .set("height", height)
        .set("font-family", "Helvetica, Arial, sans-serif")
        .set("font-size", 12)
        .add(Title::new(&title))
        .add(rectangle((0.0, 0.0), width, height, "white"))
        .add(label((LEFT, 34.0), &title, INK).set("font-size", 17).set("font-weight", "bold"))
        .add(label((LEFT, 56.0), &text::summary(schedule), FAINT_INK).set("font-size", 13))
        .add(axes(schedule, &grid, bottom));
    for (round, messages) in schedule.rounds.iter().enumerate() {
        messages.iter().for_each(|message| page.append(send(schedule, &grid, round, message)));
    }
    let cost = format!("{}, {}", text::cost(schedule), text::COST_TERMS);
    page.add(legend(schedule, bottom + 28.0)).add(label((LEFT, bottom + 58.0), &cost, FAINT_INK))
}

fn axes(schedule: &Schedule, grid: &Grid, bottom: f64) -> Group {
    let (mut axes, rounds) = (Group::new().set("text-anchor", "middle"), schedule.rounds.len());
    for round in 0..rounds {
        if round % 2 == 0 {
            axes.append(rectangle((grid.x(round), TOP), grid.round_width, bottom - TOP, STRIPE));
        }
        let place = (grid.x(round) + grid.round_width / 2.0, TOP - 9.0);
        axes.append(label(place, &(round + 1).to_string(), FAINT_INK));
    }
    for rank in 0..schedule.ranks {
        let y = grid.y(rank);
        let name =
            if schedule.root == Some(rank) { format!("root {rank}") } else { rank.to_string() };
        axes.append(line((LEFT, y), (grid.x(rounds.max(1)), y), RULE));
        axes.append(label((LEFT - 8.0, y + 4.0), &name, FAINT_INK).set("text-anchor", "end"));
    }
    let middle = (TOP + bottom) / 2.0;
    axes.add(label(((LEFT + grid.x(rounds.max(1))) / 2.0, TOP - 27.0), "round", INK)).add(
        label((18.0, middle), "rank", INK).set("transform", format!("rotate(-90 18 {middle})")),
    )
}

fn send(schedule: &Schedule, grid: &Grid, round: usize, message: &Message) -> Group {
    let &Message { from, to, is_reduced, .. } = message;
    let tip = Title::new(format!("{from} → {to}: {}", text::cargo(schedule, message)));
    let (start, end) = ((grid.x(round) + 3.0, grid.y(from)), (grid.x(round + 1) - 1.0, grid.y(to)));
    let shape = tagged_arrow(&tag(schedule, message), grid.tag_width, start, end, is_reduced);
    shape.set("class", "message").add(tip)
}

fn tag(schedule: &Schedule, message: &Message) -> String {
    match schedule.collective {
        Collective::Barrier => String::new(),
        _ if message.is_spare() => format!("×{}", message.span.count),
        _ => text::block_numbers(schedule, message),
    }
}

fn legend(schedule: &Schedule, y: f64) -> Group {
    let (mut legend, mut x) = (Group::new(), LEFT);
    let messages = || schedule.rounds.iter().flatten();
    let (tag, copied) = match schedule.collective {
        Collective::Barrier => ("", "a signal"),
        _ => ("b", "blocks b, copied"),
    };
    for (is_reduced, meaning) in [(true, "blocks b, reduced by the receiver"), (false, copied)] {
        if messages().any(|message| message.is_reduced == is_reduced) {
            legend.append(tagged_arrow(tag, 16.0, (x, y), (x + 42.0, y), is_reduced));
            legend.append(label((x + 49.0, y + 4.0), meaning, INK));
            x += 69.0 + meaning.len() as f64 * DIGIT_WIDTH;
        }
    }
    if messages().any(Message::is_spare) {
        legend.append(label((x, y + 4.0), "×k: k blocks from spare memory", INK));
    }
    legend
}

/// A reduced message has a filled tag, so that colour is not all that tells the two apart.
fn tagged_arrow(tag: &str, tag_width: f64, (x, y): Point, to: Point, is_reduced: bool) -> Group {
    let (colour, fill, ink) =
        if is_reduced { (REDUCED, REDUCED, "white") } else { (COPIED, "white", COPIED) };
    let angle = (to.1 - y).atan2(to.0 - x - tag_width);
    let barb = |turn: f64| {
        let (sin, cos) = (angle + turn).sin_cos();
        format!("{:.1} {:.1}", to.0 - 8.5 * cos, to.1 - 8.5 * sin)
    };
    let head = format!("M{:.1} {:.1}L{}L{}z", to.0, to.1, barb(0.36), barb(-0.36));
    let plate = rectangle((x, y - 8.0), tag_width, 16.0, fill).set("rx", 4).set("stroke", colour);
    let numbers = label((x + tag_width / 2.0, y + 4.0), tag, ink).set("font-size", 11);
    (Group::new().add(line((x + tag_width, y), to, colour).set("stroke-width", 1.2)))
        .add(Path::new().set("d", head).set("fill", colour))
        .add(plate)
        .add(numbers.set("text-anchor", "middle"))
}

fn line(from: Point, to: Point, colour: &str) -> Path {
    let outline = format!("M{:.1} {:.1}L{:.1} {:.1}", from.0, from.1, to.0, to.1);
    Path::new().set("d", outline).set("stroke", colour)
}

fn rectangle((x, y): Point, width: f64, height: f64, colour: &str) -> Rectangle {
    let corner = Rectangle::new().set("x", x as f32).set("y", y as f32);
    corner.set("width", width as f32).set("height", height as f32).set("fill", colour)
}

fn label((x, y): Point, text: &str, colour: &str) -> Text {
    Text::new(text).set("x", x as f32).set("y", y as f32).set("fill", colour)
}
