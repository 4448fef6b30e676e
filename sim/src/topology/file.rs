//! Reads a topology file. `docs/simulator.md` describes the format.

use std::{collections::HashMap, path::Path, str::FromStr, sync::Arc};

use petgraph::unionfind::UnionFind;
use rankwise_core::{MAX_RANKS, Result};
use rankwise_settings::{Document, Section, Value, units};

use super::{
    Cable, Design, LinkSpec, MOST_HOSTS_PER_LEAF, MOST_IN_A_DESIGN, Placement, Shape, Topology,
    Wiring, check_dimensions,
    fault::Fault,
    parse_dimensions, parse_ratio,
    time::{Time, time_of},
};

const FORMAT: usize = 1;
const MOST_PLACES: usize = 8192;
const MOST_CABLES: usize = 65_536;

const COMMON_KEYS: [&str; 9] = [
    "kind",
    "latency",
    "bandwidth",
    "ranks_per_host",
    "local_latency",
    "local_bandwidth",
    "overhead",
    "reduction_speed",
    "faults",
];

/// Each kind with the keys that only it has, and the way to read those.
type Kind = (&'static str, &'static [&'static str], fn(Section<'_>, &mut Topology) -> Result<()>);
const KINDS: [Kind; 6] = [
    ("switch", &[], |_, _| Ok(())),
    ("fat-tree", &["hosts_per_leaf", "oversubscription", "leaves_per_pod"], read_fat_tree),
    ("dragonfly", &["hosts_per_router", "routers_per_group"], read_dragonfly),
    ("rail", &["ports", "hosts_per_leaf"], read_rails),
    ("torus", &["dimensions"], read_torus),
    ("graph", &["hosts", "switches", "placement", "link"], read_graph),
];

impl Topology {
    /// Reads a topology file. A mistake is reported with its line, its key and what is allowed.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(&Document::open(path.as_ref())?)
    }

    /// Reads the text of such a file.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::read(&Document::new("the topology", text.as_bytes())?)
    }

    fn read(document: &Document) -> Result<Self> {
        let own_keys = KINDS.iter().flat_map(|(_, keys, _)| *keys);
        let mut keys: Vec<&str> = COMMON_KEYS.into();
        own_keys.for_each(|key| keys.extend((!keys.contains(key)).then_some(key)));
        document.read(FORMAT, &keys, |top| {
            let (_, own_keys, read_shape) = top.parsed("kind", parse_kind)?.unwrap_or(KINDS[0]);
            for (other, keys, _) in KINDS {
                if let Some(stray) =
                    keys.iter().filter(|key| !own_keys.contains(key)).find_map(|key| top.get(key))
                {
                    return Err(stray.mistake(format!("this needs kind = {other:?}")));
                }
            }
            let usual = Self::default();
            let ranks_per_host = top.get("ranks_per_host").map(|ranks| ranks.whole(1..=MAX_RANKS));
            let read_fault = |text: &str| {
                Fault::from_str(text).and_then(|fault| fault.check(MAX_RANKS).map(|()| fault))
            };
            let faults = top.list("faults").into_iter().map(|fault| fault.parse(read_fault));
            let mut topology = Self {
                shape: Shape::Switch,
                link: read_link(top, ["latency", "bandwidth"], usual.link)?,
                local_link: read_link(top, ["local_latency", "local_bandwidth"], usual.local_link)?,
                placement: Placement::InOrder(ranks_per_host.transpose()?.unwrap_or(1)),
                overhead: top.parsed("overhead", parse_time)?.unwrap_or(0),
                reduced_bits_per_second: top.parsed("reduction_speed", units::bandwidth)?,
                faults: faults.collect::<Result<_>>()?,
            };
            read_shape(top, &mut topology).map(|()| topology)
        })
    }
}

fn parse_kind(text: &str) -> Result<Kind, &'static str> {
    let name = text.to_lowercase().replace(['_', ' '], "-");
    let kind = KINDS.into_iter().find(|(kind, ..)| *kind == name);
    kind.ok_or("the kinds are switch, fat-tree, dragonfly, rail, torus and graph")
}

fn parse_time(text: &str) -> Result<Time, String> {
    units::duration(text).map(time_of)
}

fn read_link<'a>(
    section: Section<'a>,
    [latency, bandwidth]: [&'a str; 2],
    usual: LinkSpec,
) -> Result<LinkSpec> {
    Ok(LinkSpec {
        latency: section.parsed(latency, parse_time)?.unwrap_or(usual.latency),
        bits_per_second: (section.parsed(bandwidth, units::bandwidth)?)
            .unwrap_or(usual.bits_per_second),
    })
}

fn read_fat_tree(top: Section<'_>, topology: &mut Topology) -> Result<()> {
    let hosts = top.require("hosts_per_leaf", "how many hosts share a leaf switch")?;
    let oversubscription = top.parsed("oversubscription", parse_ratio)?.unwrap_or(1.0);
    topology.shape = match top.get("leaves_per_pod") {
        None => Shape::FatTree {
            hosts_per_leaf: hosts.whole(1..=MOST_HOSTS_PER_LEAF)?,
            oversubscription,
        },
        Some(leaves) => Shape::Designed(Design::ThreeLevels {
            hosts_per_leaf: hosts.whole(1..=MOST_IN_A_DESIGN)?,
            leaves_per_pod: leaves.whole(1..=MOST_IN_A_DESIGN)?,
            oversubscription,
        }),
    };
    Ok(())
}

fn read_dragonfly(top: Section<'_>, topology: &mut Topology) -> Result<()> {
    let count = |key, meaning| top.require(key, meaning)?.whole(1..=MOST_IN_A_DESIGN);
    topology.shape = Shape::Designed(Design::Dragonfly {
        hosts_per_router: count("hosts_per_router", "how many hosts share a router")?,
        routers_per_group: count("routers_per_group", "how many routers make a group")?,
    });
    Ok(())
}

fn read_rails(top: Section<'_>, topology: &mut Topology) -> Result<()> {
    let count = |key, meaning| top.require(key, meaning)?.whole(1..=MOST_IN_A_DESIGN);
    let ports = count("ports", "how many ports a host has")?;
    let hosts_per_leaf = count("hosts_per_leaf", "how many hosts share a leaf switch of a rail")?;
    if top.get("ranks_per_host").is_none() {
        topology.placement = Placement::InOrder(ports);
    }
    topology.shape = Shape::Designed(Design::Rails { ports, hosts_per_leaf });
    Ok(())
}

fn read_torus(top: Section<'_>, topology: &mut Topology) -> Result<()> {
    topology.shape = Shape::Torus(match (top.get("dimensions"), &top.list("dimensions")[..]) {
        (None, _) => Vec::new(),
        (_, [only]) => only.parse(parse_dimensions)?,
        (Some(list), sides) => {
            let sides =
                sides.iter().map(|side| side.whole(1..=MAX_RANKS)).collect::<Result<_>>()?;
            check_dimensions(sides).map_err(|problem| list.mistake(problem))?
        }
    });
    Ok(())
}

fn read_graph(top: Section<'_>, topology: &mut Topology) -> Result<()> {
    let host_list = top.require("hosts", "a list of names, like [\"a\", \"b\"]")?;
    let (hosts, links) = (host_list.items(), top.list("link"));
    let places = [hosts.clone(), top.list("switches")].concat();
    if hosts.is_empty() || places.len() > MOST_PLACES || links.len() > MOST_CABLES {
        return Err(host_list.mistake(format!(
            "a graph has a host, at most {MOST_PLACES} hosts and switches, and at most {MOST_CABLES} links"
        )));
    }
    let (mut names, mut numbers) = (Vec::new(), HashMap::new());
    for place in &places {
        place.parse(|name| {
            names.push(name.to_owned());
            let earlier = numbers.insert(name.to_owned(), names.len() - 1);
            earlier.map_or(Ok(()), |_| Err("another host or switch has that name"))
        })?;
    }
    let find = |name: Value<'_>, among: usize, list: &str| {
        name.parse(|name| {
            let number = numbers.get(name).copied().filter(|&number| number < among);
            number.ok_or_else(|| format!("that is not listed in {list}"))
        })
    };
    let read_cable = |link: Value<'_>| {
        const ENDS: &str = "the names of two different hosts or switches";
        let link = link.section(&["between", "latency", "bandwidth"])?;
        let between = link.require("between", ENDS)?;
        let ends =
            between.items().into_iter().map(|end| find(end, names.len(), "hosts or switches"));
        Ok(Cable {
            ends: match ends.collect::<Result<Vec<_>>>()?[..] {
                [one, other] if one != other => [one, other],
                _ => return Err(between.mistake(format!("this is {ENDS}"))),
            },
            latency: link.parsed("latency", parse_time)?,
            bits_per_second: link.parsed("bandwidth", units::bandwidth)?,
        })
    };
    let cables: Vec<Cable> = links.into_iter().map(read_cable).collect::<Result<_>>()?;

    let mut islands = UnionFind::new(names.len());
    cables.iter().for_each(|cable| _ = islands.union(cable.ends[0], cable.ends[1]));
    if let Some(lonely) = (1..hosts.len()).find(|&host| !islands.equiv(0, host)) {
        return Err(hosts[lonely].mistake(format!("no [[link]]s lead from it to {:?}", names[0])));
    }
    if let Some(placement) = top.get("placement") {
        if top.get("ranks_per_host").is_some() {
            return Err(placement.mistake("give either this or ranks_per_host"));
        }
        if placement.items().is_empty() {
            return Err(placement.mistake("this lists the host of each rank"));
        }
        let homes = placement.items().into_iter().map(|home| find(home, hosts.len(), "hosts"));
        topology.placement = Placement::Listed(homes.collect::<Result<_>>()?);
    }
    topology.shape = Shape::Graph(Arc::new(Wiring { names, hosts: hosts.len(), cables }));
    Ok(())
}
