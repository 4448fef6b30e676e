//! `rankwise tune`: compares the algorithms on a simulated cluster, and writes a tuning table.

mod contest;
mod workers;

use std::{io, ops::RangeInclusive, path::PathBuf};

use rankwise::{Algorithm, Collective};
use rankwise_core::plan::{Rule, Tuning};
use serde_json::{Map, json};

use self::contest::{Contest, Heat};
use crate::cli::{
    Failure, Outcome, cluster,
    output::Output,
    progress,
    table::{Column, Table},
    units,
};

/// Find the fastest algorithms on a simulated cluster, and write a table for RANKWISE_TUNING
#[derive(clap::Args)]
pub struct Arguments {
    /// The collectives [default: all that have a choice of algorithms]
    #[arg(value_name = "COLLECTIVE")]
    collectives: Vec<Collective>,
    /// The sizes of the groups that will make the calls, like 8,64
    #[arg(long, short = 'n', value_parser = units::ranks, value_delimiter = ',', required = true)]
    ranks: Vec<usize>,
    /// The sizes to compare at, like 8,64KiB,16M [default: 16 to 64MiB, in steps of 4 times]
    #[arg(long, value_name = "SIZES", value_parser = units::bytes, value_delimiter = ',')]
    #[arg(allow_negative_numbers = true)]
    bytes: Vec<usize>,
    #[command(flatten)]
    cluster: cluster::Arguments,
    /// Simulate even the algorithms that are too far behind to win
    #[arg(long)]
    exhaustive: bool,
    /// Where to write the table
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// Beyond these sizes the winner stays the same. Elsewhere a rule ends a factor of two from its last trial.
const ALL_LATENCY_BYTES: usize = 64;
const ALL_BANDWIDTH_BYTES: usize = 64 << 20;

const COLUMNS: &[Column] = &[
    ("collective", -15, "collective"),
    ("ranks", 7, "ranks"),
    ("size (B)", 11, "bytes"),
    ("default", -18, "default"),
    ("time (us)", 11, "default_time_us"),
    ("tuned", -18, "algorithm"),
    ("time (us)", 11, "time_us"),
    ("gain", 6, "gain"),
];

pub fn run(arguments: &Arguments) -> Outcome {
    if arguments.cluster.is_read_from(&arguments.output) {
        return Err(Failure::Usage(
            "the table would replace the topology; name another file".into(),
        ));
    }
    let output = Output::check("table", &arguments.output)?;
    let has_choice = |&collective: &Collective| {
        collective == collective.regular() && Algorithm::of(collective).count() > 1
    };
    let mut collectives =
        sorted_or(&arguments.collectives, Collective::ALL.iter().copied().filter(has_choice));
    // The rules for a `v` form must come before those of the regular form, which cover it too.
    collectives.sort_by_key(|&one| (one.regular(), one == one.regular()));
    let sizes = sorted_or(&arguments.bytes, (2..=13).map(|power| 1 << (2 * power)));

    let tuned = sorted_or(&arguments.ranks, []);
    if tuned.contains(&1) {
        return Err(Failure::Usage("one rank has nothing to tune; use 2 or more".into()));
    }
    // Each range of counts has a contest at either end.
    let mut ranges = Vec::new();
    for counts in tuned.iter().map(|&ranks| ranks..=ranks).chain(gaps(&tuned)) {
        for &collective in &collectives {
            let contest =
                |ranks| Contest::new(&arguments.cluster.build(ranks)?, collective, ranks, &sizes);
            let ends = sorted_or(&[*counts.start(), *counts.end()], []).into_iter().map(contest);
            ranges.push((counts.clone(), ends.collect::<Outcome<Vec<_>>>()?));
        }
    }
    let contests = || ranges.iter().flat_map(|(_, ends)| ends);
    let workers = workers::affordable(contests().map(Contest::memory_bytes))?;
    let bar = progress::bar(contests().map(Contest::runs).sum(), "runs");
    let mut table = Table::new(COLUMNS, arguments.json);
    let mut rules = Vec::new();
    for (counts, ends) in &ranges {
        let hold = |contest: &Contest| {
            bar.set_message(format!("{} on {} ranks", contest.collective, contest.ranks));
            contest.hold(workers, arguments.exhaustive, &bar)
        };
        let (heats, last) = (hold(&ends[0])?, ends.get(1).map(hold).transpose()?);
        let is_asked_for = tuned.contains(counts.start());
        let mut shown = heats.iter().filter(|_| is_asked_for);
        match bar.suspend(|| shown.try_for_each(|heat| print(&mut table, &ends[0], heat))) {
            // The file is wanted even if the comparison is not.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            printed => printed?,
        }
        let winner = |heat: &Heat| {
            let winner = heat.winner().algorithm;
            let other = last.iter().flatten().min_by_key(|other| other.bytes.abs_diff(heat.bytes));
            let beats_default = winner != heat.default.algorithm;
            (is_asked_for
                || beats_default && other.is_none_or(|other| other.winner().algorithm == winner))
            .then_some(winner)
        };
        rules.extend(rules_of(ends[0].collective, counts, &heats, winner));
    }
    output.write(&format!(
        "# Written by `rankwise tune`.\n{}",
        rankwise_settings::tuning::show(&Tuning::new(rules))
    ))
}

/// The counts between those that are `tuned`: each power of two by itself, as it is the exception, and the ranges between.
fn gaps(tuned: &[usize]) -> Vec<RangeInclusive<usize>> {
    let mut gaps = Vec::new();
    for pair in tuned.windows(2) {
        let mut first = pair[0] + 1;
        while first < pair[1] {
            let last = (first.next_power_of_two() - 1).clamp(first, pair[1] - 1);
            gaps.push(first..=last);
            first = last + 1;
        }
    }
    gaps
}

/// What was `given`, in order and without repeats, or else the `usual`.
fn sorted_or<T: Copy + Ord>(given: &[T], usual: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = if given.is_empty() { usual.into_iter().collect() } else { given.to_vec() };
    items.sort();
    items.dedup();
    items
}

fn print(table: &mut Table, contest: &Contest, heat: &Heat) -> io::Result<()> {
    let (default, winner) = (heat.default, heat.winner());
    let times = heat.laps.iter().map(|lap| (lap.algorithm.name().into(), lap.time_us.into()));
    table.row(&json!({
        "collective": contest.collective.name(),
        "algorithm": winner.algorithm.name(),
        "ranks": contest.ranks,
        "bytes": heat.bytes,
        "time_us": winner.time_us,
        "default": default.algorithm.name(),
        "default_time_us": default.time_us,
        "gain": if winner.time_us > 0.0 { default.time_us / winner.time_us } else { 1.0 },
        "times_us": times.collect::<Map<_, _>>(),
    }))
}

/// Each winner rules from halfway to the size below until halfway to the size above.
fn rules_of(
    collective: Collective,
    ranks: &RangeInclusive<usize>,
    heats: &[Heat],
    winner: impl Fn(&Heat) -> Option<&'static Algorithm>,
) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut from = heats
        .first()
        .filter(|first| first.bytes > ALL_LATENCY_BYTES)
        .map_or(0, |first| first.bytes / 2);
    for (index, heat) in heats.iter().enumerate() {
        let below = match heats.get(index + 1) {
            Some(next) if winner(next) == winner(heat) => continue,
            Some(next) => halfway(heat.bytes, next.bytes),
            None if heat.bytes >= ALL_BANDWIDTH_BYTES => usize::MAX,
            None => (2 * heat.bytes).max(ALL_LATENCY_BYTES),
        };
        rules.extend(winner(heat).map(|algorithm| Rule {
            collective,
            ranks: ranks.clone(),
            bytes: from..below,
            algorithm,
        }));
        from = below;
    }
    rules
}

/// The geometric mean, or a power of two just above it. It is more than `low`, and at most `high`.
fn halfway(low: usize, high: usize) -> usize {
    let mean = ((low as u128 * high as u128).isqrt() as usize).max(low + 1);
    Some(mean.next_power_of_two()).filter(|&round| round < high).unwrap_or(mean)
}
