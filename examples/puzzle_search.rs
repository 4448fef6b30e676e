//! A breadth-first search of all positions of a sliding puzzle, spread over ranks and their workers.
//!
//! Each position belongs to the worker that its hash names. No rank knows how many positions it will
//! be sent, so a level ends by termination detection. Half of all arrangements can be reached, which
//! is the check.
//!
//! ```text
//! cargo build --release --bins --examples
//! target/release/rankwise run -n 4 target/release/examples/puzzle_search --workers 2
//! target/release/examples/puzzle_search --simulate 256 --seeds 10
//! ```

use std::{collections::HashSet, error::Error, process::ExitCode};

use clap::Parser;
use rankwise::{
    Communicator, Mailbox,
    op::Sum,
    sim::{Cluster, Fault},
};

/// The tag of a position that has been reached.
const REACHED: u32 = 0;
/// 12 cells have 239 million positions, which take about 5 GiB in all.
const MOST_CELLS: u32 = 12;

/// Count the positions of a sliding puzzle
#[derive(Clone, Copy, Parser)]
struct Arguments {
    #[command(flatten)]
    puzzle: Puzzle,
    /// Threads on each rank
    #[arg(long, default_value_t = 1)]
    workers: usize,
    /// Search on this many simulated ranks, with frames reordered
    #[arg(long, value_name = "N")]
    simulate: Option<usize>,
    /// Simulate this many times, each with another seed
    #[arg(long, default_value_t = 1, requires = "simulate")]
    seeds: u64,
}

#[derive(Clone, Copy, clap::Args)]
struct Puzzle {
    /// Rows of the board
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(2..=6))]
    rows: u32,
    /// Columns of the board
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(2..=6))]
    columns: u32,
}

/// Four bits for the tile in each cell; tile 0 is the gap.
type Position = u64;

impl Puzzle {
    fn cells(self) -> u32 {
        self.rows * self.columns
    }

    fn solved(self) -> Position {
        (0..self.cells()).map(|cell| u64::from(cell) << (4 * cell)).sum()
    }

    fn moves(self, position: Position) -> impl Iterator<Item = Position> {
        let tile = move |cell: u32| position >> (4 * cell) & 0xf;
        let gap = (0..self.cells()).take_while(|&cell| tile(cell) != 0).count() as u32;
        let (row, column) = (gap / self.columns, gap % self.columns);
        let neighbours = [
            (row > 0).then(|| gap - self.columns),
            (row + 1 < self.rows).then(|| gap + self.columns),
            (column > 0).then(|| gap - 1),
            (column + 1 < self.columns).then(|| gap + 1),
        ];
        let slide = move |cell| position - (tile(cell) << (4 * cell)) + (tile(cell) << (4 * gap));
        neighbours.into_iter().flatten().map(slide)
    }
}

/// One worker's share of the positions.
#[derive(Default)]
struct Share {
    seen: HashSet<Position>,
    /// Those of the level that is being expanded, and those that it has reached first.
    frontier: Vec<Position>,
    next: Vec<Position>,
}

fn owner(position: Position, addresses: usize) -> usize {
    (position.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % addresses
}

/// How many positions are 0, 1, 2 and so on moves from the solved one.
fn search(comm: &Communicator, puzzle: Puzzle, workers: usize) -> rankwise::Result<Vec<u64>> {
    let mut mailbox = Mailbox::new(comm, (0..workers).map(|_| Share::default()))?;
    mailbox.on(REACHED, |share, _, position: Position| {
        if share.seen.insert(position) {
            share.next.push(position);
        }
    });
    mailbox.run(|_, worker| {
        if worker.address() == 0 {
            worker.send(owner(puzzle.solved(), worker.addresses()), REACHED, puzzle.solved());
        }
        false
    })?;

    let mut levels = Vec::new();
    loop {
        let mut found = [0];
        for share in mailbox.states_mut() {
            share.frontier = std::mem::take(&mut share.next);
            found[0] += share.frontier.len() as u64;
        }
        comm.allreduce(&mut found, Sum)?;
        if found == [0] {
            return Ok(levels);
        }
        levels.push(found[0]);
        mailbox.run(|share, worker| {
            for next in share.frontier.pop().into_iter().flat_map(|last| puzzle.moves(last)) {
                worker.send(owner(next, worker.addresses()), REACHED, next);
            }
            !share.frontier.is_empty()
        })?;
    }
}

fn check(levels: &[u64], puzzle: Puzzle) -> Result<(), Box<dyn Error>> {
    let found: u64 = levels.iter().sum();
    let known = (1..=u64::from(puzzle.cells())).product::<u64>() / 2;
    if found != known {
        return Err(format!("found {found} positions, but there are {known}").into());
    }
    println!("{found} positions, the hardest {} moves from the goal", levels.len() - 1);
    Ok(())
}

fn run(Arguments { puzzle, workers, simulate, seeds }: Arguments) -> Result<(), Box<dyn Error>> {
    if puzzle.cells() > MOST_CELLS {
        return Err(
            format!("a board has at most {MOST_CELLS} cells, not {}", puzzle.cells()).into()
        );
    }
    let Some(ranks) = simulate else {
        let comm = rankwise::init()?;
        let levels = search(&comm, puzzle, workers)?;
        return if comm.rank() == 0 { check(&levels, puzzle) } else { Ok(()) };
    };
    (0..seeds).try_for_each(|seed| {
        let cluster = Cluster::new(ranks).seed(seed).fault(Fault::Reorder);
        let results = cluster.run(|comm| search(comm, puzzle, workers)).results;
        check(&results.into_iter().collect::<Result<Vec<_>, _>>()?[0], puzzle)
    })
}

fn main() -> ExitCode {
    run(Arguments::parse()).map_or_else(
        |error| {
            eprintln!("puzzle_search: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
