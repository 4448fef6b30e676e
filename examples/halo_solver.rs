//! Heat spreading in a plate, of which each rank has some rows. One function, on all three drivers:
//!
//! ```text
//! cargo build --release --bins --examples
//! target/release/rankwise run -n 4 target/release/examples/halo_solver
//! target/release/examples/halo_solver --simulate 64
//! target/release/examples/halo_solver --verify 64
//! ```

mod drivers;

use std::process::ExitCode;

use rankwise::{Communicator, Result, op::Max};

const ROWS: usize = 64;
const COLUMNS: usize = 16;
const STEPS: usize = 100;

type Row = [f64; COLUMNS];

/// The top edge is hot, and the others are cold. Returns by how much the last step has changed any cell.
fn solve(comm: &Communicator) -> Result<f64> {
    // Ranks beyond the number of rows have none, and only take part in the allreduce.
    let (me, workers) = (comm.rank(), comm.size().min(ROWS));
    let own_rows = if me < workers { (me + 1) * ROWS / workers - me * ROWS / workers } else { 0 };
    let mut rows = vec![[0.0; COLUMNS]; own_rows];
    let (mut above, mut below) = ([if me == 0 { 100.0 } else { 0.0 }; COLUMNS], [0.0; COLUMNS]);
    let mut change = [0.0];
    for _ in 0..STEPS {
        comm.scope(|scope| {
            if (1..workers).contains(&me) {
                scope.irecv(&mut above, me - 1, 0)?;
                scope.isend(&rows[0], me - 1, 0)?;
            }
            if me + 1 < workers {
                scope.irecv(&mut below, me + 1, 0)?;
                scope.isend(&rows[own_rows - 1], me + 1, 0)?;
            }
            Ok(())
        })?;
        let next: Vec<Row> =
            [&[above], &rows[..], &[below]].concat().windows(3).map(relax).collect();
        let differences =
            next.iter().flatten().zip(rows.iter().flatten()).map(|(new, old)| (new - old).abs());
        change = [differences.fold(0.0, f64::max)];
        comm.allreduce(&mut change, Max)?;
        rows = next;
    }
    Ok(change[0])
}

/// The middle one of three rows, with each cell the mean of its neighbours.
fn relax(rows: &[Row]) -> Row {
    let beside = |column: usize| rows[1].get(column).copied().unwrap_or(0.0);
    std::array::from_fn(|column| {
        (rows[0][column] + rows[2][column] + beside(column.wrapping_sub(1)) + beside(column + 1))
            / 4.0
    })
}

fn main() -> ExitCode {
    drivers::main(0, solve, |change| {
        println!("after {STEPS} steps, a cell changes by {change:.9} at most")
    })
}
