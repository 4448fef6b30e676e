//! How long frames take.
//!
//! A payload flows through the links of its route without waiting for its own end, and each link takes
//! payloads one at a time as they reach it. Switches keep whatever has to wait. So on an idle route `n`
//! bytes take the sum of the latencies + `n` / the least bandwidth, and as long transfers come in slices,
//! those that meet on a link share it. A frame without a payload takes the latency alone.

mod damage;
mod delays;
mod outages;
mod parts;
mod rng;
mod streams;

use rankwise_core::Rank;

use self::{
    damage::Damage,
    delays::Delays,
    outages::Outages,
    parts::{Parts, Splitter},
};
pub(crate) use self::{
    rng::{Purpose, Rng},
    streams::Streams,
};
use crate::topology::{Fabric, Fault, LinkUse, Time, Topology, Vertex};

pub(crate) struct Network {
    /// Each with the time from which frames leave over it. There are several only if links or switches fail.
    fabrics: Vec<(Time, Fabric)>,
    pub delays: Delays,
    pub damage: Damage,
    pub outages: Outages,
    splitter: Splitter,
    pub places: Places,
}

/// A newcomer sits where the rank did that it replaces.
pub(crate) struct Places {
    ranks: usize,
    replaced: Vec<Rank>,
}

impl Places {
    /// Returns the number of a newcomer at `place`.
    pub fn add(&mut self, place: Rank) -> Rank {
        self.replaced.push(place);
        self.ranks + self.replaced.len() - 1
    }

    #[inline]
    pub fn of(&self, rank: Rank) -> Rank {
        rank.checked_sub(self.ranks).map_or(rank, |newcomer| self.replaced[newcomer])
    }

    /// The last to have come to `place`.
    pub fn occupant(&self, place: Rank) -> Rank {
        self.replaced
            .iter()
            .rposition(|&at| at == place)
            .map_or(place, |newcomer| self.ranks + newcomer)
    }
}

/// A payload on its way.
#[derive(Clone)]
pub(crate) struct Transit {
    /// Where it is, or its first part.
    at: Vertex,
    /// Which of the fabrics it has set out on.
    fabric: u32,
    /// None while it is all in one place. Boxed, so that it makes no packet larger.
    parts: Option<Box<Parts>>,
    /// When its first byte gets there, and when its last.
    pub head: Time,
    pub tail: Time,
    /// The sum of the latencies so far, and the longest time on one link.
    pub latency: u64,
    pub transfer: u64,
}

impl Network {
    pub fn new(
        topologies: &[(Time, Topology)],
        ranks: usize,
        faults: &[Fault],
        seed: u64,
        checksum: bool,
    ) -> Self {
        let build = |(start, topology): &(Time, Topology)| {
            let mut fabric = Fabric::new(topology, ranks);
            for fault in faults {
                if let Fault::SlowLink { rank, times } = *fault {
                    fabric.slow_down(rank, times);
                }
            }
            (*start, fabric)
        };
        Self {
            fabrics: topologies.iter().map(build).collect(),
            delays: Delays::new(faults, seed),
            damage: Damage::new(faults, seed, checksum),
            outages: Outages::new(faults, seed, ranks),
            splitter: Splitter::default(),
            places: Places { ranks, replaced: Vec::new() },
        }
    }

    /// How long a frame without a payload takes at the start.
    pub fn latency(&mut self, from: Rank, to: Rank) -> Time {
        self.fabrics[0].1.latency(self.places.of(from), self.places.of(to))
    }

    pub fn busiest_link(&self) -> Option<LinkUse> {
        let each = self.fabrics.iter().filter_map(|(_, fabric)| fabric.busiest_link());
        each.max_by_key(|link| link.busy)
    }

    /// Queues a frame that is `ready` at its first link. Returns when it begins to leave, and when it has.
    #[inline]
    pub fn launch(
        &mut self,
        ready: Time,
        from: Rank,
        to: Rank,
        bytes: usize,
    ) -> (Transit, Time, Time) {
        let (from, to) = (self.places.of(from), self.places.of(to));
        let number = self.fabrics[1..].iter().take_while(|(start, _)| *start <= ready).count();
        let fabric = &mut self.fabrics[number].1;
        let (at, parts, head, tail) = (fabric.place_of(from), None, ready, ready);
        let mut transit =
            Transit { at, fabric: number as u32, parts, head, tail, latency: 0, transfer: 0 };
        if bytes == 0 {
            let (at, latency) = (fabric.place_of(to), fabric.latency(from, to));
            let (tail, latency) = (ready + latency, latency as u64);
            return (Transit { at, tail, latency, ..transit }, ready, ready);
        }
        let (start, end) = self.cross(&mut transit, to, bytes);
        (transit, start, end)
    }

    /// Takes a payload over the links that it reaches by `now`. True if those were the last.
    #[inline]
    pub fn forward(&mut self, now: Time, transit: &mut Transit, to: Rank, bytes: usize) -> bool {
        let to = self.places.of(to);
        // Where all routes are alike, payloads reach the last link in the order in which they left.
        let fabric = &self.fabrics[transit.fabric as usize].1;
        let (is_in_order, end) = (fabric.uniform_latency.is_some(), fabric.place_of(to));
        while transit.at != end {
            if transit.head > now && !is_in_order {
                return false;
            }
            self.cross(transit, to, bytes);
        }
        true
    }

    /// Books the next link, and returns when the first and the last byte enter it.
    #[inline]
    fn cross(&mut self, transit: &mut Transit, to: Rank, bytes: usize) -> (Time, Time) {
        let fabric = &mut self.fabrics[transit.fabric as usize].1;
        if fabric.is_multipath() {
            return self.splitter.cross(fabric, transit, to, bytes as u64);
        }
        let (link, next) = fabric.next_link(transit.at, to);
        let (start, on_wire) = link.book(transit.head, bytes as u64);
        let end = link.free_at.max(transit.tail);
        (transit.at, transit.head, transit.tail) = (next, start + link.latency, end + link.latency);
        transit.latency = transit.latency.saturating_add(link.latency as u64);
        transit.transfer = transit.transfer.max(on_wire as u64);
        (start, end)
    }
}
