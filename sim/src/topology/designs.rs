//! Clusters that are laid out as a graph, at the size that a job needs.

use super::{Cable, Wiring};

/// Routing tables grow with the square of this.
pub(super) const MOST_HOSTS: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Design {
    /// Leaves, each pod's spines, and cores. Only the leaves are oversubscribed.
    ThreeLevels { hosts_per_leaf: usize, leaves_per_pod: usize, oversubscription: f64 },
    /// The routers of a group are all linked. Each has as many links to other groups as it has hosts.
    Dragonfly { hosts_per_router: usize, routers_per_group: usize },
    /// The same port of each host is on one rail, and spines join all rails at full bandwidth.
    Rails { ports: usize, hosts_per_leaf: usize },
}

impl Design {
    pub fn most_hosts(self) -> usize {
        let Self::Dragonfly { hosts_per_router, routers_per_group } = self else {
            return MOST_HOSTS;
        };
        let group = hosts_per_router * routers_per_group;
        MOST_HOSTS.min(group * (group + 1))
    }

    /// `speed` is that of one link, in bits a second.
    pub fn wire(self, hosts: usize, speed: f64) -> Wiring {
        let mut wiring = Wiring { names: Vec::new(), hosts, cables: Vec::new() };
        wiring.add("host", hosts);
        match self {
            Self::ThreeLevels { hosts_per_leaf, leaves_per_pod, oversubscription } => {
                let uplinks = hosts_per_leaf as f64 / oversubscription;
                let (leaves, width) = (hosts.div_ceil(hosts_per_leaf), uplinks.ceil() as usize);
                // Where the uplinks come to no whole number, each is a little slower.
                let (pods, speed) =
                    (leaves.div_ceil(leaves_per_pod), Some(speed * uplinks / width as f64));
                let (leaf, spine) = (wiring.add("leaf", leaves), wiring.add("spine", pods * width));
                wiring.link(
                    pairs(hosts, 1).map(|(host, _)| [host, leaf + host / hosts_per_leaf]),
                    None,
                );
                let up = |(own, nth)| [leaf + own, spine + own / leaves_per_pod * width + nth];
                wiring.link(pairs(leaves, width).map(up), speed);
                if pods > 1 {
                    let core = wiring.add("core", width * leaves_per_pod);
                    let up = |(own, nth)| [spine + own, core + own % width * leaves_per_pod + nth];
                    wiring.link(pairs(pods * width, leaves_per_pod).map(up), speed);
                }
            }
            Self::Dragonfly { hosts_per_router, routers_per_group: size } => {
                let groups = hosts.div_ceil(hosts_per_router * size);
                let router = wiring.add("router", groups * size);
                wiring.link((0..hosts).map(|host| [host, router + host / hosts_per_router]), None);
                let local = pairs(groups * size, size).filter(|(own, other)| own % size < *other);
                wiring.link(
                    local.map(|(own, other)| [router + own, router + own / size * size + other]),
                    None,
                );
                // A group's ports go to the others in turn.
                let end = |own: usize, other: usize, round: usize| {
                    let port = round * (groups - 1) + (other + groups - own - 1) % groups;
                    router + own * size + port % size
                };
                for round in 0..(hosts_per_router * size).checked_div(groups - 1).unwrap_or(0) {
                    let global = pairs(groups, groups).filter(|(one, other)| one < other);
                    wiring.link(
                        global.map(|(one, other)| [end(one, other, round), end(other, one, round)]),
                        None,
                    );
                }
            }
            Self::Rails { ports, hosts_per_leaf } => {
                let leaves = hosts.div_ceil(hosts_per_leaf) * ports;
                let (leaf, spine) =
                    (wiring.add("leaf", leaves), wiring.add("spine", hosts_per_leaf));
                let down = |(host, port)| [host, leaf + host / hosts_per_leaf * ports + port];
                wiring.link(pairs(hosts, ports).map(down), None);
                wiring.link(
                    pairs(leaves, hosts_per_leaf).map(|(own, nth)| [leaf + own, spine + nth]),
                    None,
                );
            }
        }
        wiring
    }
}

fn pairs(firsts: usize, seconds: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..firsts).flat_map(move |first| (0..seconds).map(move |second| (first, second)))
}

impl Wiring {
    /// Returns the number of the first.
    fn add(&mut self, kind: &str, count: usize) -> usize {
        self.names.extend((0..count).map(|number| format!("{kind} {number}")));
        self.names.len() - count
    }

    fn link(&mut self, all: impl Iterator<Item = [usize; 2]>, bits_per_second: Option<f64>) {
        self.cables.extend(all.map(|ends| Cable { ends, latency: None, bits_per_second }));
    }
}
