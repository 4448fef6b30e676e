//! The happens-before graph of all ranks, with no buffering at all.

use std::{collections::HashSet, slice};

use petgraph::{
    Graph,
    algo::{kosaraju_scc, toposort},
    graph::NodeIndex,
};
use rankwise_core::{
    Rank,
    plan::{Direction, Plan, Step},
};

use super::{
    Site,
    refutation::{Flaw, Refutation},
};

/// A local step, or a send together with its receive: neither of those can finish alone.
#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub source: Site,
    pub target: Site,
}

pub(super) struct HappensBefore<'a> {
    plans: &'a [Plan],
    graph: Graph<Transfer, ()>,
}

impl<'a> HappensBefore<'a> {
    pub fn of(plans: &'a [Plan]) -> Result<Self, Refutation> {
        Self::with(plans, |sender, receiver| (receiver, sender))
    }

    /// For a symmetric `plan`, with each step standing for that of all ranks. A cycle in either graph gives one in the other.
    pub fn of_symmetric(plan: &'a Plan) -> Result<Self, Refutation> {
        Self::with(slice::from_ref(plan), |_, receiver| (0, plan.blocks() as Rank - receiver))
    }

    /// For a sender and its receiver, `receiving` says which plan has the receives, and what that calls the sender.
    fn with(
        plans: &'a [Plan],
        receiving: impl Fn(Rank, Rank) -> (Rank, Rank),
    ) -> Result<Self, Refutation> {
        let mut graph = Graph::new();
        let mut nodes: Vec<_> = plans.iter().map(|plan| vec![None; plan.steps().len()]).collect();
        for (rank, plan) in plans.iter().enumerate() {
            for (index, step) in (0..).zip(plan.steps()) {
                let source = Site::new(rank, index);
                let target = match step {
                    Step::Recv { .. } => continue,
                    Step::Local { .. } => source,
                    Step::Send { peer, nth, .. } => {
                        let (receiver, sender) = receiving(rank, peer as Rank);
                        let receives = plans[receiver].messages(sender, Direction::In);
                        let Some(&step) = receives.get(nth as usize) else {
                            return Err(unmatched(source, plans, "is never received"));
                        };
                        Site::new(receiver, step)
                    }
                };
                let node = graph.add_node(Transfer { source, target });
                for site in [source, target] {
                    nodes[site.rank as usize][site.step as usize] = Some(node);
                }
            }
        }
        for (rank, plan) in plans.iter().enumerate() {
            let node_of = |step: u32| {
                nodes[rank][step as usize]
                    .ok_or_else(|| unmatched(Site::new(rank, step), plans, "gets no message"))
            };
            for step in 0..plan.steps().len() as u32 {
                let earlier = node_of(step)?;
                for &follower in plan.followers(step) {
                    graph.add_edge(earlier, node_of(follower)?, ());
                }
            }
        }
        Ok(Self { plans, graph })
    }

    /// The transfers in one order that they can happen in.
    pub fn sorted(&self) -> Result<Vec<Transfer>, Refutation> {
        match toposort(&self.graph, None) {
            Ok(order) => Ok(order.into_iter().map(|node| self.graph[node]).collect()),
            Err(_) => Err(self.deadlock()),
        }
    }

    fn deadlock(&self) -> Refutation {
        const SHOWN: usize = 8;
        let components = kosaraju_scc(&self.graph).into_iter();
        let knot = components.filter(|nodes| nodes.len() > 1).min_by_key(Vec::len);
        let knot: HashSet<NodeIndex> = knot.into_iter().flatten().collect();
        // Walking backwards within a strongly connected component must come round.
        let mut path: Vec<NodeIndex> = knot.iter().min().copied().into_iter().collect();
        while let Some(&last) = path.last() {
            let mut awaited = self.graph.neighbors_directed(last, petgraph::Incoming);
            let Some(next) = awaited.find(|node| knot.contains(node)) else { break };
            if let Some(start) = path.iter().position(|&node| node == next) {
                path.drain(..start);
                break;
            }
            path.push(next);
        }
        let mut explanation =
            format!("without buffering, {} steps each wait for the next:", path.len());
        for &node in path.iter().take(SHOWN) {
            explanation += &format!("\n  {}", self.graph[node].source.describe(self.plans));
        }
        Refutation::new(Flaw::Deadlock, explanation)
    }
}

fn unmatched(site: Site, plans: &[Plan], problem: &str) -> Refutation {
    Refutation::new(Flaw::Unmatched, format!("{} {problem}", site.describe(plans)))
}
