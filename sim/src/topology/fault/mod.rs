//! The kinds of bad luck.

mod place;
mod spec;

use std::time::Duration;

use rankwise_core::{Error, Result};

pub use self::place::Place;

/// Bad luck to inject into a simulation. Whatever is random in it comes from the seed.
///
/// Each kind parses from, and prints as, the text that its description ends with. Times are virtual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Delays each frame by up to this long, keeping the order within each link. `jitter:5us`
    Jitter(Duration),
    /// Delays frames so that they overtake each other, even within one link. `reorder`
    Reorder,
    /// Kills a rank, unless it has finished by then. `crash:3@10us`
    Crash {
        /// Which.
        rank: usize,
        /// When, in virtual time.
        at: Duration,
    },
    /// Kills a rank, or whichever has replaced it, and starts a newcomer in its place. That runs the same
    /// function once [`grow`](rankwise_core::Communicator::grow) has admitted it. `restart:3@10us`
    Restart {
        /// Which.
        rank: usize,
        /// When, in virtual time.
        at: Duration,
    },
    /// Resets all connections of a rank, which loses the bytes on their way. It implies [`Self::Stream`]. `reset:3@10us`
    Reset {
        /// Which.
        rank: usize,
        /// When, in virtual time.
        at: Duration,
    },
    /// Loses frames, which are sent again and hold up those behind them. `loss:1%:200us`
    Loss {
        /// For each attempt; at most 99%.
        chance: Chance,
        /// How long each loss costs. In the text it may be left out, and is then 1 ms.
        retry: Duration,
    },
    /// Delivers frames a second time. `duplicate:1%`
    Duplicate(Chance),
    /// Flips a bit in frames, which only [checksums](crate::world::Cluster::checksum) are sure to catch.
    /// `corrupt:0.1%`
    Corrupt(Chance),
    /// Multiplies the latency, and divides the bandwidth, of a host's links. `slow-link:3:10`
    SlowLink {
        /// A rank on that host.
        rank: usize,
        /// By how much.
        times: u32,
    },
    /// Makes a rank late for each call in which it waits. `straggler:3:50us`
    Straggler {
        /// Which.
        rank: usize,
        /// By how long.
        delay: Duration,
    },
    /// Stops a rank, as a signal would. `freeze:3@10us`, or `freeze:3@10us..2s`
    Freeze {
        /// Which.
        rank: usize,
        /// From when.
        at: Duration,
        /// When it goes on, if ever.
        until: Option<Duration>,
    },
    /// Holds up all frames between some ranks and the rest. `partition:0..3@10us..2s`, `one-way:5@1ms`
    Partition {
        /// The first of those ranks.
        first: usize,
        /// The last of them.
        last: usize,
        /// Whether they can still hear the rest.
        one_way: bool,
        /// From when.
        at: Duration,
        /// When it heals and the frames arrive, if ever.
        until: Option<Duration>,
    },
    /// Clogs the links of about half the ranks one by one, and then releases them in another order.
    /// `clog@10us..1ms`
    Clog {
        /// From when.
        at: Duration,
        /// By when all are free again.
        until: Duration,
    },
    /// Leaves ranks almost no buffers: slices are small, credit is scarce, and every `send` waits for
    /// its receive. `cramped`
    Cramped,
    /// Has links carry bytes, cut at any place and read late, so that framing, header compression and
    /// the fast path run as in a real job. It needs real payloads, and excludes damaged frames. `stream`
    Stream,
    /// Has nothing sent ahead: every `send` waits for its receive, and in a collective every rank for
    /// those that it sends to. `rendezvous`
    Rendezvous,
    /// Has ranks pause before some of their calls, for up to this long. That varies which message a
    /// wildcard gets, and what a test finds. `pauses:5us`
    Pauses(Duration),
    /// Takes one link away. Routes go round it, and ranks that none leads to are partitioned.
    /// `link-down:leaf0:spine1`, or `link-down:leaf0:spine1@10us..2s`
    LinkDown {
        /// What it joins.
        ends: [Place; 2],
        /// From when.
        at: Duration,
        /// When it is back, if ever.
        until: Option<Duration>,
    },
    /// The same for all links of a switch. `switch-down:spine1@10us`
    SwitchDown {
        /// Which.
        switch: Place,
        /// From when.
        at: Duration,
        /// When it is back, if ever.
        until: Option<Duration>,
    },
    /// Divides the bandwidth of one link. `slow-cable:leaf0:spine1:10`
    SlowCable {
        /// What it joins.
        ends: [Place; 2],
        /// By how much.
        times: u32,
    },
}

/// How likely something is, to a millionth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{}%", f64::from(*per_million) / 1e4)]
pub struct Chance {
    pub(crate) per_million: u32,
}

impl Chance {
    /// So many in a hundred. Anything outside 0 to 100 counts as the nearer of those.
    pub fn percent(percent: f64) -> Self {
        Self { per_million: (percent.clamp(0.0, 100.0) * 1e4).round() as u32 }
    }
}

impl Fault {
    /// Whether it makes sense in a cluster of `ranks`.
    pub(crate) fn check(self, ranks: usize) -> Result<()> {
        let problem = match self {
            Self::Crash { rank, .. }
            | Self::Restart { rank, .. }
            | Self::Reset { rank, .. }
            | Self::SlowLink { rank, .. }
            | Self::Straggler { rank, .. }
            | Self::Freeze { rank, .. }
            | Self::Partition { last: rank, .. }
                if rank >= ranks =>
            {
                format!("there is no rank {rank}: ranks are 0..{}", ranks - 1)
            }
            Self::Partition { first, last, .. } if first > last => "its ranks go downwards".into(),
            Self::Freeze { at, until: Some(until), .. }
            | Self::Partition { at, until: Some(until), .. }
            | Self::LinkDown { at, until: Some(until), .. }
            | Self::SwitchDown { at, until: Some(until), .. }
            | Self::Clog { at, until }
                if until < at =>
            {
                "it ends before it begins".into()
            }
            Self::Loss { chance, .. } if chance > Chance::percent(99.0) => {
                "at most 99% can be lost; for more, use a partition".into()
            }
            Self::SlowLink { times: 0 | 1_000_001.., .. }
            | Self::SlowCable { times: 0 | 1_000_001.., .. } => {
                "a link can be 1 to 1000000 times slower".into()
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("cannot inject {self}: {problem}")))
    }
}
