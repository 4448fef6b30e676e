//! One run of a hunt, and how a seed makes one up.

use std::{fmt, str::FromStr, time::Duration};

use rankwise_core::{Error, Result};

use super::{Hunt, Passed};
use crate::{
    channel::{Purpose, Rng},
    topology::{Chance, Fault, time_of},
    world::Cluster,
};

/// A rank count, a seed and faults. As text: `ranks=3 seed=17 reorder crash:1@2us`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    pub(super) ranks: usize,
    pub(super) seed: u64,
    pub(super) faults: Vec<Fault>,
    /// Far more than the run needs without faults. It is no part of the text.
    pub(super) most_messages: u64,
}

impl Trial {
    /// How many it has.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    pub(super) fn on(&self, cluster: &Cluster) -> Cluster {
        let mut cluster = cluster.clone().seed(self.seed).checksum(true);
        (cluster.ranks, cluster.notes_failures) = (self.ranks, true);
        cluster.most_messages = self.most_messages;
        self.faults.iter().copied().fold(cluster, Cluster::fault)
    }
}

/// Long enough for ranks to probe each other and to suspect a deadlock.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// Draws the parts of faults.
struct FaultGenerator {
    rng: Rng,
    ranks: usize,
    /// How long the run takes without faults.
    span: Duration,
    timeout: Duration,
    /// Whether the timeout leaves room for frames to take many times their usual time.
    has_slack: bool,
}

impl Hunt {
    pub(super) fn ranks_for(&self, seed: u64) -> usize {
        let choices = self.cluster.ranks - self.fewest_ranks + 1;
        self.fewest_ranks + Rng::new(seed, Purpose::Ranks).below(choices)
    }

    pub(super) fn quiet_trial(&self, seed: u64, ranks: usize) -> Trial {
        Trial { ranks, seed, faults: Vec::new(), most_messages: u64::MAX }
    }

    pub(super) fn unlucky_trial(&self, seed: u64, ranks: usize, quiet: &Passed) -> Trial {
        let (rng, timeout) = (Rng::new(seed, Purpose::Trials), self.cluster.limits.timeout);
        let has_slack = 1000 * self.cluster.whole_topology().link_latency() < time_of(timeout);
        let span = quiet.time.max(Duration::from_micros(1));
        let mut generator = FaultGenerator { rng, ranks, span, timeout, has_slack };
        let mut faults = generator.harmless_faults();
        if self.has_fatal_faults && generator.rng.one_in(2) {
            let count = [1, 1, 1, 2, 2, 3][generator.rng.below(6)];
            faults.extend((0..count).map(|_| generator.fatal_fault()));
        }
        if self.cluster.all_faults().contains(&Fault::Stream) {
            faults.retain(|fault| self.cluster.can_stream(std::slice::from_ref(fault)));
        }
        let can_stream =
            self.cluster.can_stream(&[&self.cluster.all_faults()[..], &faults].concat());
        faults
            .extend((can_stream && has_slack && generator.rng.one_in(2)).then_some(Fault::Stream));
        faults.retain(|fault| self.allows(*fault));
        generator.rng = Rng::new(seed, Purpose::Comebacks);
        if faults.contains(&Fault::Stream) {
            let resets = Vec::from_iter((0..generator.rng.below(4)).map(|_| generator.reset()));
            faults.extend(resets.into_iter().filter(|&reset| self.allows(reset)));
        }
        for fault in faults.iter_mut().filter(|_| !self.cluster.has_processes) {
            if let Fault::Crash { rank, at } = *fault
                && generator.rng.one_in(2)
                && self.allows(Fault::Restart { rank, at })
            {
                *fault = Fault::Restart { rank, at };
            }
        }
        Trial { ranks, seed, faults, most_messages: quiet.most_messages() }
    }

    fn allows(&self, fault: Fault) -> bool {
        !self.left_out.iter().any(|kind| fault.is_of(kind))
    }
}

impl FaultGenerator {
    /// Even together, these never hold a call up for the timeout.
    fn harmless_faults(&mut self) -> Vec<Fault> {
        let (rank, at, has_slack) = (self.rank(), self.moment(), self.has_slack);
        let brief = self.span.min(self.timeout / (1000 * self.ranks as u32));
        let all = [
            (3, Fault::Reorder),
            (4, Fault::Cramped),
            (4, Fault::Jitter(self.up_to(brief))),
            (6, Fault::Loss { chance: self.chance(), retry: self.up_to(brief) }),
            (8, Fault::SlowLink { rank: self.rank(), times: 2 + self.rng.below(19) as u32 }),
            (6, Fault::Straggler { rank: self.rank(), delay: self.up_to(brief) }),
            (6, Fault::Clog { at: at - (at / 2).min(self.timeout / 8), until: at + self.pause() }),
            (8, Fault::Freeze { rank, at, until: Some(at + self.pause()) }),
            (8, self.partition(|generator| Some(generator.pause()))),
            (8, Fault::Rendezvous),
            (3, Fault::Pauses(self.up_to(brief))),
        ];
        all.into_iter()
            .filter(|&(odds, _)| self.rng.one_in(odds))
            .map(|(_, fault)| fault)
            .filter(|fault| has_slack || !matches!(fault, Fault::Reorder | Fault::SlowLink { .. }))
            .collect()
    }

    fn fatal_fault(&mut self) -> Fault {
        let (rank, at) = (self.rank(), self.moment());
        match self.rng.below(9) {
            0..=3 => Fault::Crash { rank, at },
            // While the others recover from an earlier fault.
            4 => Fault::Crash { rank, at: at + self.up_to(2 * self.timeout.min(LONGEST_PAUSE)) },
            5 => Fault::Freeze { rank, at, until: self.outage().map(|outage| at + outage) },
            6 => self.partition(Self::outage),
            7 => Fault::Duplicate(self.chance()),
            _ => Fault::Corrupt(self.chance()),
        }
    }

    fn reset(&mut self) -> Fault {
        Fault::Reset { rank: self.rank(), at: self.moment() }
    }

    fn partition(&mut self, length: fn(&mut Self) -> Option<Duration>) -> Fault {
        let (one, other, at) = (self.rank(), self.rank(), self.moment());
        let (one_way, until) = (self.rng.one_in(2), length(self).map(|length| at + length));
        Fault::Partition { first: one.min(other), last: one.max(other), one_way, at, until }
    }

    fn rank(&mut self) -> usize {
        self.rng.below(self.ranks)
    }

    /// Other faults make a run longer, so some moments come after its usual end.
    fn moment(&mut self) -> Duration {
        let stretch = if self.rng.one_in(4) { 4 } else { 1 };
        self.up_to(self.span.saturating_mul(stretch))
    }

    fn pause(&mut self) -> Duration {
        let longest = if self.rng.one_in(4) { LONGEST_PAUSE } else { self.span };
        self.up_to(longest.min(self.timeout / 8))
    }

    /// Endless, or ending about when the others give up.
    fn outage(&mut self) -> Option<Duration> {
        self.rng.one_in(2).then(|| self.timeout.saturating_add(self.up_to(2 * LONGEST_PAUSE)))
    }

    fn chance(&mut self) -> Chance {
        Chance::percent([0.1, 1.0, 5.0, 20.0][self.rng.below(4)])
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_nanos_u128(self.rng.up_to(most.as_nanos()))
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ranks={} seed={}", self.ranks, self.seed)?;
        self.faults.iter().try_for_each(|fault| write!(f, " {fault}"))
    }
}

impl FromStr for Trial {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut words = text.split_whitespace();
        let mut number = |prefix| words.next()?.strip_prefix(prefix)?.parse::<u64>().ok();
        let (Some(ranks), Some(seed)) = (number("ranks="), number("seed=")) else {
            return Err(Error::invalid(
                "a run to replay is like 'ranks=3 seed=17 reorder crash:1@2us'",
            ));
        };
        let faults = words.map(str::parse).collect::<Result<_>>()?;
        Ok(Self { ranks: ranks as usize, seed, faults, most_messages: u64::MAX })
    }
}
