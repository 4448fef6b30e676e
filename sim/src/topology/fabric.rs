//! A topology built for a number of ranks, with the state of each link.

use std::{sync::Arc, time::Duration};

use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
use rankwise_core::{Error, Rank, Result, plan::Site};

use super::{
    LinkSpec, Placement, Shape, Topology,
    bundles::Member,
    multipath::split,
    routing::Routing,
    time::{Time, duration_of},
};

/// A host, a switch or a rank. They are numbered in that order.
pub(crate) type Vertex = NodeIndex;

/// One direction of a link. It carries one payload at a time, in the order in which they reach it.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub latency: Time,
    pub free_at: Time,
    pub picoseconds_per_byte: f64,
    pub bytes: u64,
}

impl Link {
    pub fn time_on_wire(&self, bytes: u64) -> Time {
        (bytes as i64 as f64 * self.picoseconds_per_byte + 0.5) as i64 as Time
    }

    /// Queues `bytes` that begin to come at `head`. Returns when they enter, and for how long.
    #[inline]
    pub fn book(&mut self, head: Time, bytes: u64) -> (Time, Time) {
        let (start, on_wire) = (head.max(self.free_at), self.time_on_wire(bytes));
        self.free_at = start + on_wire;
        self.bytes = self.bytes.saturating_add(bytes);
        (start, on_wire)
    }

    pub fn bits_per_second(&self) -> u64 {
        ((8e12 / self.picoseconds_per_byte + 0.5) as u64).max(1)
    }
}

pub(crate) struct Fabric {
    pub(super) graph: DiGraph<(), Link>,
    pub(super) routing: Routing,
    pub(super) ranks: usize,
    pub(super) hosts: usize,
    /// The host of each rank, unless they have the same number.
    homes: Option<Arc<[u64]>>,
    /// Where ranks share hosts: the place of rank 0, and the first of the ranks' links.
    pub(super) local: Option<(usize, usize)>,
    /// The latency of every route, where each is two like links.
    pub uniform_latency: Option<Time>,
}

impl Topology {
    /// The host of each rank, unless they have the same number.
    pub(crate) fn homes(&self, ranks: usize) -> Option<Arc<[u64]>> {
        match &self.placement {
            Placement::InOrder(1) => None,
            Placement::InOrder(each) => Some((0..ranks).map(|rank| (rank / each) as u64).collect()),
            Placement::Listed(hosts) => {
                Some(hosts.iter().take(ranks).map(|&host| host as u64).collect())
            }
        }
    }

    /// Where `ranks` ranks are, if there is room for them.
    pub(crate) fn site(&self, ranks: usize) -> Result<Site> {
        if let Some(room) = self.capacity().filter(|&room| room < ranks) {
            return Err(Error::invalid(format!(
                "the topology has room for {room} ranks, not {ranks}"
            )));
        }
        Ok(self.homes(ranks).map_or_else(Site::default, |homes| Site::new(homes.iter().copied())))
    }
}

impl Fabric {
    pub fn new(topology: &Topology, ranks: usize) -> Self {
        let homes = topology.homes(ranks);
        let needed = homes.as_ref().and_then(|homes| homes.iter().max());
        let needed = needed.map_or(ranks, |&last| last as usize + 1);
        let mut graph = DiGraph::new();
        let (routing, hosts) = Routing::wire(&mut graph, topology, needed);
        let mut fabric =
            Self { graph, routing, ranks, hosts, homes, local: None, uniform_latency: None };
        if fabric.residents().iter().any(|&count| count > 1) {
            fabric.local = Some((fabric.graph.node_count(), fabric.graph.edge_count()));
            for rank in 0..ranks {
                let (place, host) = (fabric.graph.add_node(()), fabric.host_of(rank));
                join(&mut fabric.graph, [place.index(), host], topology.local_link);
            }
        } else if topology.shape == Shape::Switch {
            fabric.uniform_latency = Some(2 * topology.link.latency);
        }
        fabric
    }

    #[inline]
    pub fn host_of(&self, rank: Rank) -> usize {
        self.homes.as_ref().map_or(rank, |homes| homes[rank] as usize)
    }

    #[inline]
    pub fn place_of(&self, rank: Rank) -> Vertex {
        Vertex::new(self.local.map_or_else(|| self.host_of(rank), |(first, _)| first + rank))
    }

    /// How many ranks each host has.
    pub(super) fn residents(&self) -> Vec<usize> {
        let mut counts = vec![0; self.hosts];
        (0..self.ranks).for_each(|rank| counts[self.host_of(rank)] += 1);
        counts
    }

    /// The link by which a frame for `to` leaves `at`, and where that leads.
    #[inline]
    pub fn next_link(&mut self, at: Vertex, to: Rank) -> (&mut Link, Vertex) {
        let host = self.host_of(to);
        let local = self.local_link(at, to);
        let link = local.unwrap_or_else(|| self.routing.next_link(&self.graph, at.index(), host));
        self.link(link)
    }

    /// The next link, if it is one between a rank and its host.
    #[inline]
    fn local_link(&self, at: Vertex, to: Rank) -> Option<usize> {
        match self.local? {
            (place, link) if at.index() >= place => Some(link + 2 * (at.index() - place)),
            (_, link) => (at.index() == self.host_of(to)).then_some(link + 2 * to + 1),
        }
    }

    /// A link, and where it leads.
    #[inline]
    pub fn link(&mut self, link: usize) -> (&mut Link, Vertex) {
        let next = self.graph.raw_edges()[link].target();
        (&mut self.graph[EdgeIndex::new(link)], next)
    }

    /// Whether a payload may be split over several routes.
    #[inline]
    pub fn is_multipath(&self) -> bool {
        matches!(self.routing, Routing::Graph { .. })
    }

    /// Whether `link` stands for several.
    pub fn is_bundle(&self, link: usize) -> bool {
        self.routing.member(link).is_some_and(|member| member.share < 1.0)
    }

    /// Adds to `shares` each link by which some of `bytes` for `to` leave `at`, and how many it takes.
    /// All routes from one place to another have the same number of links.
    pub fn split(&mut self, at: Vertex, to: Rank, bytes: u64, shares: &mut Vec<(usize, u64)>) {
        let (host, local) = (self.host_of(to), self.local_link(at, to));
        match (local, &mut self.routing) {
            (Some(link), _) => shares.push((link, bytes)),
            (None, Routing::Graph { tables, .. }) => {
                let carried = |link: usize| self.graph.raw_edges()[link].weight.bytes;
                split(tables.next_hops(&self.graph, at.index(), host), bytes, carried, shares);
            }
            (None, routing) => {
                shares.push((routing.next_link(&self.graph, at.index(), host), bytes))
            }
        }
    }

    /// How long a frame without a payload takes.
    #[inline]
    pub fn latency(&mut self, from: Rank, to: Rank) -> Time {
        if let Some(latency) = self.uniform_latency {
            return latency;
        }
        let (mut at, mut latency) = (self.place_of(from), 0);
        while at != self.place_of(to) {
            let (link, next) = self.next_link(at, to);
            (at, latency) = (next, latency + link.latency);
        }
        latency
    }

    /// Makes the links between the host of `rank` and the network `times` slower, both ways.
    pub fn slow_down(&mut self, rank: Rank, times: u32) {
        self.uniform_latency = None;
        let host = Vertex::new(self.host_of(rank));
        for link in
            (0..self.local.map_or(self.graph.edge_count(), |(_, first)| first)).map(EdgeIndex::new)
        {
            if self.graph.edge_endpoints(link).is_some_and(|(from, to)| from == host || to == host)
            {
                self.graph[link].latency =
                    self.graph[link].latency.saturating_mul(times.into()).min(LONGEST_LATENCY);
                self.graph[link].picoseconds_per_byte *= f64::from(times);
            }
        }
    }

    /// The first of the links that have been busy for longest, if any has carried a byte.
    pub fn busiest_link(&self) -> Option<LinkUse> {
        let links = self.graph.raw_edges().iter().enumerate();
        let used = links.rev().filter(|(_, edge)| edge.weight.bytes > 0);
        let busy = |link: &Link| link.time_on_wire(link.bytes);
        let (link, edge) = used.max_by_key(|(_, edge)| busy(&edge.weight))?;
        let whole = Member { ends: [edge.source().index(), edge.target().index()], share: 1.0 };
        let Member { ends, share } = self.routing.member(link).unwrap_or(whole);
        let [from, to] = ends.map(|end| self.name(end));
        let bytes = ((edge.weight.bytes as f64 * share).round() as u64).max(1);
        Some(LinkUse { from, to, bytes, busy: duration_of(busy(&edge.weight)) })
    }

    fn name(&self, place: usize) -> String {
        match (place, self.local) {
            (place, Some((first, _))) if place >= first => format!("rank {}", place - first),
            (place, _) => self.routing.name(place).unwrap_or_else(|| format!("host {place}")),
        }
    }
}

/// So that no sum of latencies overflows, however often a link is slowed down.
const LONGEST_LATENCY: Time = 1 << 70;

/// Adds a link from the first of `ends` to the second, and then one back.
pub(super) fn join(graph: &mut DiGraph<(), Link>, ends: [usize; 2], spec: LinkSpec) {
    let picoseconds_per_byte = 8e12 / spec.bits_per_second;
    let link = Link { latency: spec.latency, free_at: 0, picoseconds_per_byte, bytes: 0 };
    let [one, other] = ends.map(Vertex::new);
    graph.add_edge(one, other, link);
    graph.add_edge(other, one, link);
}

/// What one direction of a link has carried.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[derive(derive_more::Display)]
#[display("{from} -> {to}, busy for {busy:.1?}")]
pub struct LinkUse {
    /// Where it begins, like `host 3` or `leaf 0`.
    pub from: String,
    /// Where it ends.
    pub to: String,
    /// The bytes of all its payloads.
    pub bytes: u64,
    /// How long those took.
    pub busy: Duration,
}
