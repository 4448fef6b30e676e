//! Lays the links between hosts and switches, and finds the way along them.
//!
//! Regular shapes lay their links in an order that lets a route be worked out from numbers alone, so
//! they need no tables however large they are.

use std::sync::Arc;

use petgraph::graph::DiGraph;

use super::{
    LinkSpec, Shape, Topology, Wiring,
    bundles::{Member, bundle},
    fabric::{Link, join},
    tables::Tables,
};

pub(super) enum Routing {
    /// All hosts are on one.
    Switch { hosts: usize },
    /// The spine is chosen by the destination.
    FatTree { hosts: usize, hosts_per_leaf: usize, leaves: usize, spines: usize },
    /// One dimension after the other, each the shorter way round.
    Torus(Vec<usize>),
    /// By least latency. Payloads also take the other routes that have as many links.
    /// `members` has one link of each bundle.
    Graph { wiring: Arc<Wiring>, tables: Tables, members: Vec<Member> },
}

impl Routing {
    /// Fills an empty `graph` with at least `needed` hosts, and returns how many.
    pub fn wire(
        graph: &mut DiGraph<(), Link>,
        topology: &Topology,
        needed: usize,
    ) -> (Self, usize) {
        let spec = topology.link;
        let mut add_places = |count| (0..count).for_each(|_| _ = graph.add_node(()));
        match &topology.shape {
            Shape::Switch => {
                add_places(needed + 1);
                graph.reserve_exact_edges(2 * needed);
                (0..needed).for_each(|host| join(graph, [host, needed], spec));
                (Self::Switch { hosts: needed }, needed)
            }
            &Shape::FatTree { hosts_per_leaf, oversubscription } => {
                // Where the uplinks come to no whole number, each is a little slower.
                let uplinks = hosts_per_leaf as f64 / oversubscription;
                let (leaves, spines) = (needed.div_ceil(hosts_per_leaf), uplinks.ceil() as usize);
                let bits_per_second = spec.bits_per_second * (uplinks / spines as f64);
                add_places(needed + leaves + spines);
                (0..needed)
                    .for_each(|host| join(graph, [host, needed + host / hosts_per_leaf], spec));
                for cable in 0..leaves * spines {
                    let ends = [needed + cable / spines, needed + leaves + cable % spines];
                    join(graph, ends, LinkSpec { bits_per_second, ..spec });
                }
                (Self::FatTree { hosts: needed, hosts_per_leaf, leaves, spines }, needed)
            }
            Shape::Torus(sides) => {
                let mut sides = if sides.is_empty() { near_cube(needed) } else { sides.clone() };
                sides.retain(|&side| side > 1);
                let hosts = sides.iter().product();
                add_places(hosts);
                for host in 0..hosts {
                    for (side, stride) in with_strides(&sides) {
                        join(graph, [host, moved(host, side, stride, 1)], spec);
                    }
                }
                (Self::Torus(sides), hosts)
            }
            Shape::Designed(design) => {
                let shape = Shape::Graph(design.wire(needed, spec.bits_per_second).into());
                Self::wire(graph, &Topology { shape, ..topology.clone() }, needed)
            }
            Shape::Graph(wiring) => {
                add_places(wiring.names.len());
                let links = wiring.cables.iter().map(|cable| {
                    let latency = cable.latency.unwrap_or(spec.latency);
                    let bits_per_second = cable.bits_per_second.unwrap_or(spec.bits_per_second);
                    (cable.ends, LinkSpec { latency, bits_per_second })
                });
                let (hosts, places) = (wiring.hosts, wiring.names.len());
                let bundles = bundle(&links.collect::<Vec<_>>(), hosts, places);
                bundles.iter().for_each(|bundle| join(graph, bundle.ends, bundle.spec));
                let members = bundles.into_iter().map(|bundle| bundle.first).collect();
                let tables = Tables::new(graph, needed);
                (Self::Graph { wiring: wiring.clone(), tables, members }, hosts)
            }
        }
    }

    /// The link by which a frame for the host `to` leaves `at`, which is another place.
    #[inline]
    pub fn next_link(&mut self, graph: &DiGraph<(), Link>, at: usize, to: usize) -> usize {
        let (there, back) = (|cable: usize| 2 * cable, |cable: usize| 2 * cable + 1);
        match *self {
            Self::Switch { hosts } | Self::FatTree { hosts, .. } if at < hosts => there(at),
            Self::Switch { .. } => back(to),
            Self::FatTree { hosts, hosts_per_leaf, leaves, spines } => {
                let uplink = |leaf| hosts + leaf * spines + to % spines;
                match (at - hosts, to / hosts_per_leaf) {
                    (leaf, last) if leaf == last => back(to),
                    (leaf, _) if leaf < leaves => there(uplink(leaf)),
                    (_, last) => back(uplink(last)),
                }
            }
            Self::Torus(ref sides) => {
                let ways = with_strides(sides).enumerate().map(|(dimension, (side, stride))| {
                    let ahead = (to / stride % side + side - at / stride % side) % side;
                    let cable_of = |host| host * sides.len() + dimension;
                    (ahead > 0).then(|| match 2 * ahead <= side {
                        true => there(cable_of(at)),
                        false => back(cable_of(moved(at, side, stride, side - 1))),
                    })
                });
                ways.flatten().next().expect("two hosts differ in some dimension")
            }
            Self::Graph { ref mut tables, .. } => tables.next_hops(graph, at, to)[0].link,
        }
    }

    /// Where `link` stands for a bundle: one of its links, in the same direction.
    pub fn member(&self, link: usize) -> Option<Member> {
        let Self::Graph { members, .. } = self else { return None };
        let &Member { mut ends, share } = members.get(link / 2)?;
        ends.rotate_left(link % 2);
        Some(Member { ends, share })
    }

    /// The name of a switch, or of a host that has one.
    pub fn name(&self, place: usize) -> Option<String> {
        match *self {
            Self::Switch { hosts } => (place == hosts).then(|| "the switch".into()),
            Self::FatTree { hosts, leaves, .. } => Some(match place.checked_sub(hosts)? {
                leaf if leaf < leaves => format!("leaf {leaf}"),
                switch => format!("spine {}", switch - leaves),
            }),
            Self::Torus(_) => None,
            Self::Graph { ref wiring, .. } => Some(wiring.names[place].clone()),
        }
    }
}

/// Each side of a torus, with how far apart the numbers of neighbours along it are.
fn with_strides(sides: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    sides.iter().scan(1, |stride, &side| Some((side, std::mem::replace(stride, *stride * side))))
}

/// The host that is `hops` further round one side of a torus.
fn moved(host: usize, side: usize, stride: usize, hops: usize) -> usize {
    let position = host / stride % side;
    host - position * stride + (position + hops) % side * stride
}

/// Three sides, each a power of two, for at least `hosts`.
fn near_cube(hosts: usize) -> Vec<usize> {
    let doublings = hosts.next_power_of_two().ilog2();
    (0..3).map(|side| 1 << ((doublings + 2 - side) / 3)).collect()
}
