//! The states of a whole job, the moves between them, and the partial-order reduction.
//!
//! Ranks affect each other only through packets, and a packet can be delayed for any time. So an
//! event that sends nothing, a *silent* one, is invisible to other ranks, and can always be put off
//! until just before its rank's next *loud* one. The reduced search therefore moves by "some silent
//! events, then a loud one", and drops such a move if one of its silent events could as well come
//! afterwards. That is found by trying it on the real endpoint, never assumed. Every state that a
//! single rank can reach is still visited, and so is every state in which the job comes to rest.

use std::rc::Rc;

use rankwise_core::{Rank, endpoint::Purse, frame::Frame};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    HardCase, MOST_RANKS, Table,
    node::{Content, Context, Event, Node, Packet, PacketId},
};
use crate::{Flaw, Refutation};

/// A rank's state together with the packets that are on their way to it.
pub(super) type Site = u32;

/// A site for each rank.
pub(super) type State = [Site; MOST_RANKS];

/// Where one or more events take a rank, and which list of packets they send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Move {
    pub target: Site,
    pub sent: u32,
}

/// The empty list of packets.
pub(super) const NOTHING: u32 = 0;

/// What a rank can do from one site without hearing anything new.
pub(super) struct Options {
    pub moves: Vec<Move>,
    /// The sites that silent events lead to and in which nothing is left to happen.
    pub rests: Vec<Site>,
}

/// Why the options of a site could not be worked out.
pub(super) enum Halt {
    /// These events, last first, lead from the site to a flaw.
    Flawed(Vec<Event>),
    OutOfBudget,
}

type Stepped<T> = Result<T, Rc<Refutation>>;

pub(super) struct System<'a> {
    pub context: Context<'a>,
    is_reduced: bool,
    /// How many sites may be visited.
    budget: usize,
    nodes: Vec<Node>,
    /// Nodes are told apart by a 128-bit hash of all that they hold.
    fingerprints: FxHashMap<u128, u32>,
    /// Sorted lists of packets.
    lists: Table<Vec<PacketId>>,
    /// Each a node and a list.
    sites: Table<(u32, u32)>,
    /// The real endpoint runs once for each node and event, and these remember what it did.
    node_steps: FxHashMap<(u32, Event), Stepped<(u32, u32)>>,
    arrivals: FxHashMap<(Site, PacketId), Site>,
    /// `None` while being worked out.
    options: FxHashMap<Site, Option<Rc<Options>>>,
}

impl<'a> System<'a> {
    pub fn new(context: Context<'a>, is_reduced: bool, budget: usize) -> Self {
        Self {
            context,
            is_reduced,
            budget,
            nodes: Vec::new(),
            fingerprints: FxHashMap::default(),
            lists: Table::from_iter([Vec::new()]),
            sites: Table::default(),
            node_steps: FxHashMap::default(),
            arrivals: FxHashMap::default(),
            options: FxHashMap::default(),
        }
    }

    pub fn start(&mut self) -> State {
        let mut state = State::default();
        for (rank, site) in state.iter_mut().enumerate().take(self.context.size) {
            let node = self.number_node(Node::new(rank, &self.context));
            *site = self.number_site(node, Vec::new());
        }
        state
    }

    pub fn sites_visited(&self) -> usize {
        self.options.len()
    }

    pub fn node(&self, site: Site) -> &Node {
        &self.nodes[self.sites[site as usize].0 as usize]
    }

    pub fn packets(&self, list: u32) -> impl Iterator<Item = &Packet> {
        self.lists[list as usize].iter().map(|&id| &self.context.packets[id as usize])
    }

    pub fn events(&self, site: Site) -> Vec<Event> {
        self.node(site).events(&self.lists[self.sites[site as usize].1 as usize], &self.context)
    }

    /// Where one event takes a rank.
    pub fn step(&mut self, site: Site, event: Event) -> Stepped<Move> {
        let (node, inbox) = self.sites[site as usize];
        let stepped = self.node_steps.get(&(node, event)).cloned().unwrap_or_else(|| {
            let mut next = self.nodes[node as usize].clone();
            let stepped = next.step(event, &mut self.context).map_err(Rc::new);
            let stepped =
                stepped.map(|sent| (self.number_node(next), self.lists.insert_full(sent).0 as u32));
            self.node_steps.insert((node, event), stepped.clone());
            stepped
        });
        let (next, sent) = stepped?;
        let mut inbox = self.lists[inbox as usize].clone();
        if let Event::Deliver(packet) = event {
            inbox.remove(inbox.partition_point(|&other| other < packet));
            self.note_overtaking(packet, &inbox);
        }
        Ok(Move { target: self.number_site(next, inbox), sent })
    }

    /// The state after `rank` has made `step`, with its packets on their way.
    pub fn after(&mut self, mut state: State, rank: Rank, step: Move) -> State {
        state[rank] = step.target;
        for index in 0..self.lists[step.sent as usize].len() {
            let packet = self.lists[step.sent as usize][index];
            let site = &mut state[self.context.packets[packet as usize].to];
            *site = self.arrivals.get(&(*site, packet)).copied().unwrap_or_else(|| {
                let (node, inbox) = self.sites[*site as usize];
                let mut inbox = self.lists[inbox as usize].clone();
                inbox.insert(inbox.partition_point(|&other| other < packet), packet);
                let fuller = self.number_site(node, inbox);
                self.arrivals.insert((*site, packet), fuller);
                fuller
            });
        }
        state
    }

    pub fn options(&mut self, site: Site) -> Result<Rc<Options>, Halt> {
        match self.options.get(&site) {
            Some(Some(options)) => return Ok(options.clone()),
            // Silent events have come round to where they began: a livelock.
            Some(None) => return Err(Halt::Flawed(Vec::new())),
            None if self.options.len() >= self.budget => return Err(Halt::OutOfBudget),
            None => self.options.insert(site, None),
        };
        let events = self.events(site);
        let is_rest = events.iter().all(|&event| event == Event::Strike);
        let mut options =
            Options { moves: Vec::new(), rests: Vec::from_iter(is_rest.then_some(site)) };
        for event in events {
            let step = self.step(site, event).map_err(|_| Halt::Flawed(vec![event]))?;
            if step.sent != NOTHING || !self.is_reduced {
                options.moves.push(step);
                continue;
            }
            let later = self.options(step.target).map_err(|halt| match halt {
                Halt::Flawed(path) => Halt::Flawed([path, vec![event]].concat()),
                out_of_budget => out_of_budget,
            })?;
            options.moves.extend(&later.moves);
            options.rests.extend(&later.rests);
        }
        options.rests.sort_unstable();
        options.rests.dedup();
        options.moves.sort_unstable();
        options.moves.dedup();
        if self.is_reduced {
            self.drop_hasty(&mut options.moves);
        }
        let options = Rc::new(options);
        self.options.insert(site, Some(options.clone()));
        Ok(options)
    }

    /// Drops each move that equals a kept one followed by silent events.
    fn drop_hasty(&mut self, moves: &mut Vec<Move>) {
        let has_rival =
            |one: &&Move| moves.iter().filter(|other| other.sent == one.sent).count() > 1;
        let mut pairs = Vec::new();
        for &lazy in moves.iter().filter(has_rival) {
            for event in self.events(lazy.target) {
                if let Ok(Move { target, sent: NOTHING }) = self.step(lazy.target, event) {
                    let hasty = Move { target, ..lazy };
                    pairs.extend(moves.binary_search(&hasty).is_ok().then_some((lazy, hasty)));
                }
            }
        }
        // Moves that only follow from each other are a livelock, which the search must get to.
        let is_first = |step: &Move| pairs.iter().all(|(_, hasty)| hasty != step);
        let mut pending: Vec<Move> = moves.iter().copied().filter(is_first).collect();
        let mut dropped = FxHashSet::default();
        while let Some(step) = pending.pop() {
            let followers = pairs.iter().filter(|(lazy, _)| *lazy == step).map(|&(_, hasty)| hasty);
            pending.extend(followers.filter(|&hasty| dropped.insert(hasty)));
        }
        moves.retain(|step| !dropped.contains(step));
    }

    /// The shortest run of events from `site` that makes `goal`. If that sends nothing, all are silent.
    pub fn events_to(&mut self, site: Site, goal: Move) -> Vec<Event> {
        let mut frontier = std::collections::VecDeque::from([(site, Vec::new())]);
        let mut seen = FxHashSet::default();
        while let Some((site, path)) = frontier.pop_front() {
            for event in self.events(site) {
                let Ok(step) = self.step(site, event) else { continue };
                let path = [&path[..], &[event]].concat();
                if step == goal {
                    return path;
                }
                if step.sent == NOTHING && seen.insert(step.target) {
                    frontier.push_back((step.target, path));
                }
            }
        }
        Vec::new()
    }

    /// Whether a rank is still in a call.
    pub fn is_waiting(&self, site: Site) -> bool {
        self.node(site).live.as_ref().is_some_and(|live| !live.calls.is_empty())
    }

    /// Judges a state in which nothing is left to happen.
    pub fn judge(&mut self, state: State) -> Result<(), Refutation> {
        let sites = &state[..self.context.size];
        if sites.iter().any(|&site| self.is_waiting(site)) {
            let plights: Vec<String> = sites.iter().map(|&site| self.plight(site)).collect();
            return Err(Refutation::new(Flaw::Deadlock, plights.join("; ")));
        }
        let positions: Vec<_> = sites.iter().map(|&site| self.node(site).position).collect();
        self.context.workload.conclude(&positions)?;

        let healthy =
            sites.iter().map(|&site| self.node(site).live.as_ref().filter(|live| !live.has_failed));
        let Some(ranks) = healthy.collect::<Option<Vec<_>>>() else { return Ok(()) };
        for (rank, live) in ranks.iter().enumerate() {
            let has_all_credit = |peer: Rank| {
                live.endpoint.balance(peer, Purse::Credit).0
                    + ranks[peer].endpoint.balance(rank, Purse::Credit).1
                    == self.context.limits.credits
            };
            let problem = match live.endpoint.is_idle() && live.stashes.is_empty() {
                true if (0..ranks.len()).all(has_all_credit) => continue,
                true => "has credit missing",
                false => "still keeps a frame that no call took",
            };
            return Err(Refutation::new(
                Flaw::Leftover,
                format!("at a clean end, rank {rank} {problem}"),
            ));
        }
        Ok(())
    }

    fn plight(&self, site: Site) -> String {
        let Node { rank, live, .. } = self.node(site);
        match live.as_ref().map(|live| live.calls.first_key_value()) {
            Some(Some((call, memory))) => {
                let signature = memory.signature.map(|signature| signature.to_string());
                format!("rank {rank} waits in call {call}, {}", signature.unwrap_or_default())
            }
            Some(None) => format!("rank {rank} has returned"),
            None => format!("rank {rank} is gone"),
        }
    }

    fn note_overtaking(&mut self, packet: PacketId, overtaken: &[PacketId]) {
        let message = |id: &PacketId| match &self.context.packets[*id as usize] {
            Packet { from, content: Content::Frame(Frame::Message(header), ..), .. } => {
                Some((*from, header.kind, header.id))
            }
            _ => None,
        };
        if let Some((from, kind, id)) = message(&packet)
            && overtaken
                .iter()
                .filter_map(message)
                .any(|other| (other.0, other.1) == (from, kind) && other.2 < id)
        {
            self.context.met.insert(HardCase::Overtaking);
        }
    }

    fn number_node(&mut self, node: Node) -> u32 {
        *self.fingerprints.entry(crate::fingerprint(&node)).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        })
    }

    fn number_site(&mut self, node: u32, mut inbox: Vec<PacketId>) -> Site {
        let listener = &self.nodes[node as usize];
        inbox.retain(|&packet| listener.listens_to(self.context.packets[packet as usize].from));
        let inbox = self.lists.insert_full(inbox).0 as u32;
        self.sites.insert_full((node, inbox)).0 as Site
    }
}
