//! Whether a run has kept the promise: the right answer or a rightly named error, and no hang.

use std::{collections::HashSet, fmt::Debug, ops::RangeInclusive, time::Duration};

use rankwise_core::{
    Error, ErrorKind, Rank,
    op::{Panic, panic_message},
};

use crate::{
    topology::Fault,
    world::{Cluster, GroupFailure, Report},
};

/// How a run has broken it.
pub(super) struct Flaw {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The run could not begin.
    Setup,
    Panic,
    Wrong,
    Deadlock,
    Hang,
    Leftover,
    Unfounded(ErrorKind),
}

impl Flaw {
    pub fn setup(error: Error) -> Self {
        Self { kind: Kind::Setup, message: error.to_string() }
    }

    pub fn panic((rank, panic): (Rank, Panic)) -> Self {
        let message = format!("rank {rank} panicked: {}", panic_message(&panic));
        Self { kind: Kind::Panic, message }
    }

    pub fn wrong(message: String) -> Self {
        Self { kind: Kind::Wrong, message }
    }

    /// Whether it seems to have the same cause. A panic must have the same words, whatever its numbers.
    pub fn is_like(&self, other: &Self) -> bool {
        let words = |flaw: &Self| {
            let first_line = flaw.message.lines().next().unwrap_or_default();
            first_line.matches(char::is_alphabetic).collect::<String>()
        };
        self.kind == other.kind && (self.kind != Kind::Panic || words(self) == words(other))
    }
}

pub(super) fn judge<T>(cluster: &Cluster, report: &Report<T>) -> Result<(), Flaw> {
    if let Some(deadlock) = &report.deadlock {
        return Err(Flaw { kind: Kind::Deadlock, message: deadlock.to_string() });
    }
    if let Some(message) = report.hang() {
        return Err(Flaw { kind: Kind::Hang, message });
    }
    if let Some(message) = report.evidence.leftover.clone().filter(|_| !report.has_failures()) {
        return Err(Flaw { kind: Kind::Leftover, message });
    }
    let harm = Harm::of(cluster, report);
    // Those who pass the blame on, in its group or to another, cannot judge it. It counts where it starts.
    let mut blamed = HashSet::new();
    let misnamed = report.evidence.failures.iter().filter(|failure| {
        let (kind, named) = (failure.error.kind(), failure.error.ranks());
        let is_repeated = blamed.contains(&(kind, None)) && named.is_empty()
            || !named.is_empty() && named.iter().all(|&rank| blamed.contains(&(kind, Some(rank))));
        blamed.extend(named.iter().map(|&rank| (kind, Some(rank))));
        blamed.extend(named.is_empty().then_some((kind, None)));
        !is_repeated && !harm.explains(failure, report)
    });
    // A result may be in the numbers of any group, so only its kind is judged.
    let results = report.results.iter().enumerate();
    let errors = results.filter_map(|(rank, result)| Some((rank, result.as_ref().err()?)));
    let uncaused = errors.filter(|(_, error)| !harm.can_cause(error.kind()));
    match misnamed.map(|failure| (failure.rank, &failure.error)).chain(uncaused).next() {
        None => Ok(()),
        Some((rank, error)) => Err(Flaw {
            kind: Kind::Unfounded(error.kind()),
            message: format!("rank {rank} got an error that no fault explains: {error:?}"),
        }),
    }
}

/// The first rank whose results in two runs differ, and how. Those that print alike do not, as NaNs.
pub fn first_difference<'a, T: PartialEq + Debug + 'a>(
    pairs: impl Iterator<Item = (&'a T, &'a T)>,
) -> Option<(Rank, String)> {
    #[expect(clippy::eq_op, reason = "it is false of a NaN")]
    let differ = |here: &T, usual: &T| {
        here != usual && (usual == usual || format!("{here:?}") != format!("{usual:?}"))
    };
    let (rank, (here, usual)) = pairs.enumerate().find(|(_, (here, usual))| differ(here, usual))?;
    Some((rank, format!("rank {rank} returns {here:?}, but {usual:?} under another schedule")))
}

/// The faults of a run that can make calls fail.
#[derive(Default)]
struct Harm {
    dead: Vec<Rank>,
    frozen: Vec<Rank>,
    /// One side of each partition, and whether nothing ever crosses it.
    sides: Vec<(RangeInclusive<Rank>, bool)>,
    /// Those that have been sent, or have heard of, a damaged frame.
    garbled: Vec<Rank>,
    /// The timeout may pass before word of a crash has come.
    is_impatient: bool,
}

impl Harm {
    fn of<T>(cluster: &Cluster, report: &Report<T>) -> Self {
        let timeout = cluster.limits.timeout;
        // A rank whose freeze runs into an endless one is over as soon as the first begins.
        let reach = |end: Duration, fault: &Fault| match *fault {
            Fault::Freeze { at, until: Some(until), .. } if at <= end => end.max(until),
            _ => end,
        };
        let faults = cluster.all_faults();
        let end = faults.iter().fold(report.time, |end, _| faults.iter().fold(end, reach));
        let outlasts = |at: Duration, until: Option<Duration>| {
            at <= end && until.is_none_or(|until| until - at >= timeout / 2)
        };
        let mut harm = Self { garbled: report.evidence.garbled.clone(), ..Self::default() };
        harm.dead.extend(report.evidence.quitters.iter().chain(&report.evidence.replaced));
        harm.is_impatient = timeout < Duration::from_secs(1);
        for fault in faults {
            match fault {
                Fault::Crash { rank, at } if at <= report.time => harm.dead.push(rank),
                Fault::Freeze { rank, at, until } if outlasts(at, until) => harm.frozen.push(rank),
                Fault::Straggler { rank, delay } if delay >= timeout / 2 => harm.frozen.push(rank),
                Fault::Partition { first: 0, last, .. } if last + 1 == cluster.ranks => {}
                Fault::Partition { first, last, one_way, at, until } if outlasts(at, until) => {
                    harm.sides.push((first..=last, !one_way && until.is_none()));
                }
                Fault::Duplicate(_) | Fault::Corrupt(_)
                    if !report.evidence.damaged_senders.is_empty() =>
                {
                    let failures = report.evidence.failures.iter();
                    let garbled = failures.filter(|at| at.error.kind() == ErrorKind::Protocol);
                    harm.garbled.extend(garbled.map(|failure| failure.rank));
                }
                _ => {}
            }
        }
        harm
    }

    fn can_cause(&self, kind: ErrorKind) -> bool {
        let silences =
            !(self.frozen.is_empty() && self.sides.is_empty() && self.garbled.is_empty());
        match kind {
            ErrorKind::PeerLost => silences || !self.dead.is_empty(),
            ErrorKind::Timeout => silences || (self.is_impatient && !self.dead.is_empty()),
            ErrorKind::Protocol => !self.garbled.is_empty(),
            _ => false,
        }
    }

    /// Whether a rank is right to have got its error.
    fn explains<T>(&self, failure: &GroupFailure, report: &Report<T>) -> bool {
        let GroupFailure { rank, error, is_blind, absent, left_unheard, follows_a_thaw } = failure;
        let place = |rank: &Rank| *report.evidence.places.get(rank).unwrap_or(rank);
        let is_at_fault = |named: &Rank| {
            let is_cut_off = |(side, is_sealed): &(RangeInclusive<Rank>, bool)| {
                // Where frames cross, each side may hear that the other blames it.
                !is_sealed || side.contains(&place(named)) != side.contains(&place(rank))
            };
            // One that has failed and gone cannot tell those who turn to it only afterwards.
            let has_given_up = left_unheard.contains(named)
                && report.results.get(*named).is_none_or(Result::is_err);
            self.dead.contains(named)
                || self.frozen.contains(named)
                || self.garbled.contains(named)
                || self.sides.iter().any(is_cut_off)
                || has_given_up
                || (error.kind() == ErrorKind::Timeout
                    && (*follows_a_thaw || absent.contains(named)))
        };
        self.can_cause(error.kind())
            && match (error.kind(), error.ranks()) {
                // A group without the sender fails too, and cannot name it.
                (ErrorKind::Protocol, named) => {
                    named.iter().all(|rank| report.evidence.damaged_senders.contains(rank))
                }
                (_, []) => *is_blind,
                (_, named) if *is_blind => named.iter().any(is_at_fault),
                (_, named) => named.iter().all(is_at_fault),
            }
    }
}
