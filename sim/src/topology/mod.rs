//! What a simulated cluster is built of: hosts, switches and links.

mod bound;
mod breakdowns;
mod bundles;
mod designs;
mod fabric;
mod fault;
mod file;
mod multipath;
mod routing;
mod tables;
mod time;

use std::{str::FromStr, sync::Arc};

use rankwise_core::{Error, MAX_RANKS, Result};

use self::designs::Design;
pub(crate) use self::{
    breakdowns::Breakdowns,
    fabric::{Fabric, Vertex},
    time::{NEVER, Time, duration_of, time_of},
};
pub use self::{
    fabric::LinkUse,
    fault::{Chance, Fault, Place},
};

const PRESETS: &str = "switch, hosts[:RANKS_PER_HOST], fat-tree[:HOSTS_PER_LEAF[:OVERSUBSCRIPTION]], \
    fat-tree3[:HOSTS_PER_LEAF[:LEAVES_PER_POD]], dragonfly[:HOSTS_PER_ROUTER[:ROUTERS_PER_GROUP]], \
    rail[:PORTS[:HOSTS_PER_LEAF]] and torus[:AxBxC]";
/// Of each number in a three-level tree, a dragonfly or a cluster with rails.
const MOST_IN_A_DESIGN: usize = 128;
const MOST_HOSTS_PER_LEAF: usize = 1024;
const MOST_DIMENSIONS: usize = 6;

/// The hosts, switches and links of a [`Cluster`](crate::world::Cluster).
///
/// Parse the name of a preset, or [`load`](Self::load) a TOML file. The default is one switch.
///
/// | preset | |
/// |---|---|
/// | `switch` | every rank has a host, and every host a link to the one switch |
/// | `hosts:8` | the same, with 8 ranks on each host |
/// | `fat-tree:32:2` | 32 hosts on each leaf switch, which has half as much bandwidth to the spines |
/// | `fat-tree3:16:16` | three levels: 16 hosts on each leaf, and 16 leaves in each pod |
/// | `dragonfly:4:8` | 4 hosts on each router, and 8 routers in each group |
/// | `rail:8:32` | each host has 8 ranks and 8 ports, one on each rail, whose leaves have 32 hosts |
/// | `torus:8x8x4` | each host has links to its neighbours; a plain `torus` is near a cube |
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    shape: Shape,
    link: LinkSpec,
    /// Between a rank and its host, where any ranks share one.
    local_link: LinkSpec,
    placement: Placement,
    /// What a message costs its sender.
    pub(crate) overhead: Time,
    pub(crate) reduced_bits_per_second: Option<f64>,
    pub(crate) faults: Vec<Fault>,
}

/// One link, which is the same both ways.
#[derive(Clone, Copy, Debug, PartialEq)]
struct LinkSpec {
    latency: Time,
    bits_per_second: f64,
}

#[derive(Clone, Debug, PartialEq)]
enum Shape {
    Switch,
    FatTree {
        hosts_per_leaf: usize,
        oversubscription: f64,
    },
    /// Without dimensions, it is made to fit the ranks.
    Torus(Vec<usize>),
    Designed(Design),
    Graph(Arc<Wiring>),
}

/// An explicit graph.
#[derive(Clone, Debug, PartialEq)]
struct Wiring {
    /// The hosts' and then the switches'.
    names: Vec<String>,
    hosts: usize,
    cables: Vec<Cable>,
}

/// A link of an explicit graph. What it leaves out is the topology's.
#[derive(Clone, Debug, PartialEq)]
struct Cable {
    ends: [usize; 2],
    latency: Option<Time>,
    bits_per_second: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
enum Placement {
    /// Hosts are filled in order, with this many ranks each.
    InOrder(usize),
    /// The host of each rank.
    Listed(Arc<[usize]>),
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            shape: Shape::Switch,
            link: LinkSpec { latency: 1_000_000, bits_per_second: 100e9 },
            local_link: LinkSpec { latency: 150_000, bits_per_second: 800e9 },
            placement: Placement::InOrder(1),
            overhead: 0,
            reduced_bits_per_second: None,
            faults: Vec::new(),
        }
    }
}

impl Topology {
    /// Makes `latency` the time between two nearest hosts.
    pub(crate) fn set_latency(&mut self, latency: Time) {
        self.link.latency =
            if matches!(self.shape, Shape::Torus(_)) { latency } else { latency / 2 };
    }

    pub(crate) fn link_latency(&self) -> Time {
        self.link.latency
    }

    pub(crate) fn set_bandwidth(&mut self, bits_per_second: f64) {
        self.link.bits_per_second = bits_per_second;
    }

    /// How many ranks it has room for, if it does not grow to fit them.
    #[doc(hidden)]
    pub fn capacity(&self) -> Option<usize> {
        match &self.placement {
            Placement::InOrder(each) => self.capacity_in_hosts().map(|hosts| hosts * each),
            Placement::Listed(hosts) => Some(hosts.len()),
        }
    }

    fn capacity_in_hosts(&self) -> Option<usize> {
        match &self.shape {
            Shape::Torus(dimensions) if !dimensions.is_empty() => Some(dimensions.iter().product()),
            Shape::Designed(design) => Some(design.most_hosts()),
            Shape::Graph(wiring) => Some(wiring.hosts),
            _ => None,
        }
    }

    /// Whether `text` begins with the name of a preset, and so is no file's.
    #[doc(hidden)]
    pub fn is_preset(text: &str) -> bool {
        let name = text.trim().split(':').next().unwrap_or_default();
        ["switch", "hosts", "fat-tree", "fat-tree3", "dragonfly", "rail", "torus"].contains(&name)
    }
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(preset: &str) -> Result<Self> {
        let count = |text: &str, what: &str, most: usize| {
            let count = text.parse().ok().filter(|count| (1..=most).contains(count));
            count.ok_or_else(|| format!("{what} are a whole number from 1 to {most}"))
        };
        let shaped = |shape| Self { shape, ..Self::default() };
        let hosts = |ranks| {
            let placement = Placement::InOrder(count(ranks, "the ranks per host", MAX_RANKS)?);
            Ok(Self { placement, ..Self::default() })
        };
        let fat_tree = |hosts, ratio| {
            let hosts_per_leaf = count(hosts, "the hosts per leaf", MOST_HOSTS_PER_LEAF)?;
            Ok(shaped(Shape::FatTree { hosts_per_leaf, oversubscription: parse_ratio(ratio)? }))
        };
        let two_counts = |given: &[&str], usual: [&str; 2]| {
            let nth = |nth: usize| {
                count(
                    given.get(nth).unwrap_or(&usual[nth]),
                    "the hosts, leaves, routers or ports",
                    MOST_IN_A_DESIGN,
                )
            };
            Ok::<_, String>([nth(0)?, nth(1)?])
        };
        let parsed = match preset.splitn(3, ':').map(str::trim).collect::<Vec<_>>()[..] {
            ["switch"] => Ok(Self::default()),
            ["hosts"] => hosts("8"),
            ["hosts", ranks] => hosts(ranks),
            ["fat-tree"] => fat_tree("32", "2"),
            ["fat-tree", hosts] => fat_tree(hosts, "2"),
            ["fat-tree", hosts, ratio] => fat_tree(hosts, ratio),
            ["fat-tree3", ref given @ ..] => {
                two_counts(given, ["16", "16"]).map(|[hosts_per_leaf, leaves_per_pod]| {
                    shaped(Shape::Designed(Design::ThreeLevels {
                        hosts_per_leaf,
                        leaves_per_pod,
                        oversubscription: 1.0,
                    }))
                })
            }
            ["dragonfly", ref given @ ..] => {
                two_counts(given, ["4", "8"]).map(|[hosts_per_router, routers_per_group]| {
                    shaped(Shape::Designed(Design::Dragonfly {
                        hosts_per_router,
                        routers_per_group,
                    }))
                })
            }
            ["rail", ref given @ ..] => {
                two_counts(given, ["8", "32"]).map(|[ports, hosts_per_leaf]| Self {
                    placement: Placement::InOrder(ports),
                    ..shaped(Shape::Designed(Design::Rails { ports, hosts_per_leaf }))
                })
            }
            ["torus"] => Ok(shaped(Shape::Torus(Vec::new()))),
            ["torus", sides] => parse_dimensions(sides).map(Shape::Torus).map(shaped),
            _ => Err(format!("the presets are {PRESETS}")),
        };
        parsed.map_err(Error::invalid)
    }
}

/// `4`, `1.5` or `3:2`.
fn parse_ratio(text: &str) -> Result<f64, String> {
    let (down, up) = text.split_once(':').unwrap_or((text, "1"));
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|&number| number > 0.0);
    let ratio = number(down).zip(number(up)).map(|(down, up)| down / up);
    (ratio.filter(|ratio| (1.0..=1024.0).contains(ratio)))
        .ok_or_else(|| "oversubscription is from 1 to 1024, like 4 or \"3:2\"".into())
}

/// `8x8x4`.
fn parse_dimensions(text: &str) -> Result<Vec<usize>, String> {
    let sides = text.split(['x', 'X', '×']).map(|side| side.trim().parse().unwrap_or(0));
    check_dimensions(sides.collect())
}

fn check_dimensions(sides: Vec<usize>) -> Result<Vec<usize>, String> {
    const MOST_HOSTS: usize = 1 << 21;
    let hosts = sides.iter().fold(1_usize, |hosts, &side| hosts.saturating_mul(side));
    if (1..=MOST_DIMENSIONS).contains(&sides.len()) && (1..=MOST_HOSTS).contains(&hosts) {
        return Ok(sides);
    }
    Err(format!(
        "a torus has 1 to {MOST_DIMENSIONS} dimensions, like 8x8x4, and at most {MOST_HOSTS} hosts"
    ))
}
