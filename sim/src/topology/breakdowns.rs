//! Faults of one link or switch. Each stretch of time between two changes gets a graph of its own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use petgraph::{graph::DiGraph, unionfind::UnionFind};
use rankwise_core::{Error, Result};

use super::{
    Cable, Fault, Place, Shape, Topology, Wiring,
    designs::MOST_HOSTS,
    routing::Routing,
    time::{Time, time_of},
};

/// What faults make of a topology.
pub(crate) struct Breakdowns {
    /// Each holds from its time on.
    pub topologies: Vec<(Time, Topology)>,
    /// For the ranks that no route leads to.
    pub partitions: Vec<Fault>,
}

/// The cables that a fault takes away, and for which time.
type Outage = (Vec<usize>, Duration, Option<Duration>);

impl Topology {
    pub(crate) fn breakdowns(&self, ranks: usize, faults: &[Fault]) -> Result<Breakdowns> {
        let is_breakdown = |fault: &&Fault| {
            matches!(
                fault,
                Fault::LinkDown { .. } | Fault::SwitchDown { .. } | Fault::SlowCable { .. }
            )
        };
        let faults = Vec::from_iter(faults.iter().filter(is_breakdown));
        if faults.is_empty() {
            return Ok(Breakdowns { topologies: vec![(0, self.clone())], partitions: Vec::new() });
        }
        let homes =
            self.homes(ranks).map_or_else(|| (0..ranks as u64).collect(), |homes| homes.to_vec());
        let mut wiring = self.wiring(homes.iter().max().map_or(0, |&last| last as usize + 1))?;
        let mut outages = Vec::new();
        for fault in faults {
            let outage = wiring.strike(*fault, &outages);
            outages.extend(
                outage.map_err(|why| Error::invalid(format!("cannot inject {fault}: {why}")))?,
            );
        }
        let mut times =
            Vec::from_iter(outages.iter().flat_map(|&(_, at, until)| [Some(at), until]).flatten());
        times.push(Duration::ZERO);
        times.sort();
        times.dedup();
        let mut all = Breakdowns { topologies: Vec::new(), partitions: Vec::new() };
        for (nth, &at) in times.iter().enumerate() {
            let current = outages
                .iter()
                .filter(|(_, from, until)| *from <= at && until.is_none_or(|end| at < end));
            let (left, islands) =
                wiring.without(&Vec::from_iter(current.flat_map(|(own, ..)| own.clone())));
            let until = times.get(nth + 1).copied();
            let cut_off = cut_off(homes.iter().map(|&host| islands[host as usize]))?.into_iter();
            all.partitions.extend(cut_off.map(|[first, last]| Fault::Partition {
                first,
                last,
                one_way: false,
                at,
                until,
            }));
            all.topologies
                .push((time_of(at), Self { shape: Shape::Graph(Arc::new(left)), ..self.clone() }));
        }
        Ok(all)
    }

    /// Any shape as a graph, each of whose cables states its figures.
    fn wiring(&self, needed: usize) -> Result<Wiring> {
        if needed.max(self.capacity_in_hosts().unwrap_or(0)) > MOST_HOSTS {
            return Err(Error::invalid(format!(
                "a fault of a link or a switch takes at most {MOST_HOSTS} hosts"
            )));
        }
        let mut wiring = match &self.shape {
            Shape::Graph(wiring) => (**wiring).clone(),
            Shape::Designed(design) => design.wire(needed, self.link.bits_per_second),
            _ => {
                let mut graph = DiGraph::new();
                let (routing, hosts) = Routing::wire(&mut graph, self, needed);
                let name = |place| routing.name(place).unwrap_or_else(|| format!("host {place}"));
                let cables = graph.raw_edges().iter().step_by(2).map(|edge| Cable {
                    ends: [edge.source().index(), edge.target().index()],
                    latency: None,
                    bits_per_second: Some(edge.weight.bits_per_second() as f64),
                });
                Wiring {
                    names: (0..graph.node_count()).map(name).collect(),
                    hosts,
                    cables: cables.collect(),
                }
            }
        };
        for cable in &mut wiring.cables {
            cable.bits_per_second.get_or_insert(self.link.bits_per_second);
        }
        Ok(wiring)
    }
}

impl Wiring {
    /// Of several cables between two places, each fault takes another.
    fn strike(&mut self, fault: Fault, earlier: &[Outage]) -> Result<Option<Outage>, String> {
        let cable = |ends: [Place; 2]| {
            let [one, other] = [self.find(ends[0])?, self.find(ends[1])?];
            let is_between =
                |&nth: &usize| [[one, other], [other, one]].contains(&self.cables[nth].ends);
            let all = (0..self.cables.len()).filter(is_between);
            let least_struck =
                all.min_by_key(|nth| earlier.iter().any(|(own, ..)| own.contains(nth)));
            least_struck.ok_or_else(|| {
                format!("no link joins {} and {}", self.names[one], self.names[other])
            })
        };
        Ok(match fault {
            Fault::LinkDown { ends, at, until } => Some((vec![cable(ends)?], at, until)),
            Fault::SwitchDown { switch, at, until } => {
                let place = self.find(switch)?;
                let own =
                    (0..self.cables.len()).filter(|&nth| self.cables[nth].ends.contains(&place));
                Some((own.collect(), at, until))
            }
            Fault::SlowCable { ends, times } => {
                let nth = cable(ends)?;
                self.cables[nth]
                    .bits_per_second
                    .iter_mut()
                    .for_each(|speed| *speed /= f64::from(times));
                None
            }
            _ => None,
        })
    }

    fn find(&self, place: Place) -> Result<usize, String> {
        let mut found = (0..self.names.len()).filter(|&nth| place.names(&self.names[nth]));
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only),
            (Some(one), Some(other)) => {
                Err(format!("{place} may be {:?} or {:?}", self.names[one], self.names[other]))
            }
            (None, _) => {
                let [host, last] =
                    [self.hosts - 1, self.names.len() - 1].map(|nth| &self.names[nth]);
                Err(format!("nothing is named {place}; names are like {host:?} and {last:?}"))
            }
        }
    }

    /// Also returns for each host a name for all that it can still reach. Those cables stay without which there
    /// would be no route, as partitions hold up all that would cross them.
    fn without(&self, lost: &[usize]) -> (Self, Vec<usize>) {
        let mut islands = UnionFind::new(self.names.len());
        let kept = self.cables.iter().enumerate().filter(|(nth, _)| !lost.contains(nth));
        let mut cables = Vec::from_iter(kept.map(|(_, cable)| cable.clone()));
        cables.iter().for_each(|cable| _ = islands.union(cable.ends[0], cable.ends[1]));
        let names = Vec::from_iter((0..self.hosts).map(|host| islands.find(host)));
        if names.iter().any(|name| *name != names[0]) {
            let lost = lost.iter().map(|&nth| self.cables[nth].clone());
            cables.extend(lost.filter(|cable| islands.union(cable.ends[0], cable.ends[1])));
        }
        (Self { names: self.names.clone(), hosts: self.hosts, cables }, names)
    }
}

/// The first and last rank of each island but the largest.
fn cut_off(islands: impl Iterator<Item = usize>) -> Result<Vec<[usize; 2]>> {
    let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    islands.enumerate().for_each(|(rank, island)| members.entry(island).or_default().push(rank));
    let mut all = Vec::from_iter(members.into_values());
    all.sort_by_key(|ranks| std::cmp::Reverse(ranks.len()));
    let range = |ranks: &Vec<usize>| {
        let range @ [first, last] = [ranks[0], ranks[ranks.len() - 1]];
        (last - first + 1 == ranks.len()).then_some(range).ok_or_else(|| {
            Error::invalid(format!(
                "the faults cut off {}, but only a range of ranks can be",
                Error::name_ranks(ranks)
            ))
        })
    };
    all.iter().skip(1).map(range).collect()
}
