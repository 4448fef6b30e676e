//! A record of a simulation, from which pictures are drawn.

use std::{collections::HashMap, time::Duration};

use rankwise_core::Rank;

/// Every call and message of a simulation.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub(crate) ranks: usize,
    pub(crate) end: Duration,
    /// In the order in which they began. Those of one rank do not overlap.
    pub(crate) spans: Vec<Span>,
    /// In the order in which they were sent.
    pub(crate) flights: Vec<Flight>,
    pub(crate) marks: Vec<Mark>,
    /// The last flight of the critical path.
    pub(crate) last_critical: Option<u32>,
    /// When spans and flights stopped being recorded, as there were [`Self::MOST_RECORDS`].
    pub(crate) cut_at: Option<Duration>,
    /// What spans and flights are called, each with its number.
    names: HashMap<String, u32>,
}

/// A time in which a rank's function was in a call, or computing.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub rank: Rank,
    pub start: Duration,
    pub end: Duration,
    pub name: u32,
    pub is_computing: bool,
}

/// A frame between two ranks.
#[derive(Clone, Debug)]
pub(crate) struct Flight {
    pub from: u32,
    pub to: u32,
    pub name: u32,
    /// `None` for a control frame, such as a grant.
    pub bytes: Option<usize>,
    /// When its sender issued it, when its first byte left, and when its last one did.
    pub issued: Duration,
    pub departed: Duration,
    pub left: Duration,
    /// `None` if it never did.
    pub arrived: Option<Duration>,
    /// The flight before it in the chain of events that set it off.
    pub cause: Option<u32>,
}

/// Something that befell a rank: a crash, a freeze or an error.
#[derive(Clone, Debug)]
pub(crate) struct Mark {
    pub rank: Rank,
    pub at: Duration,
    pub is_fault: bool,
    pub what: String,
}

impl Trace {
    /// Enough for a ring allreduce of 1024 ranks.
    pub(crate) const MOST_RECORDS: usize = 5_000_000;

    pub(crate) fn new(ranks: usize) -> Self {
        Self { ranks, ..Self::default() }
    }

    /// Whether another span or flight may be added `now`.
    pub(crate) fn has_room(&mut self, now: Duration) -> bool {
        if self.spans.len() + self.flights.len() >= Self::MOST_RECORDS {
            self.cut_at.get_or_insert(now);
        }
        self.cut_at.is_none()
    }

    pub(crate) fn number(&mut self, name: &str) -> u32 {
        let next = self.names.len() as u32;
        self.names
            .get(name)
            .copied()
            .unwrap_or_else(|| *self.names.entry(name.into()).or_insert(next))
    }

    /// The names of spans and flights, by their numbers.
    pub(crate) fn names(&self) -> Vec<&str> {
        let mut names = vec![""; self.names.len()];
        self.names.iter().for_each(|(name, &number)| names[number as usize] = name);
        names
    }

    /// The flights of the critical path, the last first.
    pub(crate) fn critical_flights(&self) -> impl Iterator<Item = &Flight> {
        let flight = |number: Option<u32>| self.flights.get(number? as usize);
        std::iter::successors(flight(self.last_critical), move |later| flight(later.cause))
    }
}
