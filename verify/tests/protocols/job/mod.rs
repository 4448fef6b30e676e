//! Real endpoints that run scripts of messages and allreduces, on a network that keeps no order.

pub mod hard_cases;
mod memory;
mod node;
pub mod scenario;
pub mod script;

use std::time::Duration;

use rankwise_check::{
    cluster,
    cluster::Pending,
    search::{Bag, Model, Property, Shared},
};
use rankwise_core::{Rank, proto::Transfer};

use self::{
    hard_cases::HardCase,
    node::{Answer, Event, Node},
    scenario::{NOTHING_LEFT, Scenario},
    script::{Deed, Line},
};
use crate::memo::Memo;

pub struct Job {
    scenario: Scenario,
    memo: Memo<Node, Event, Answer>,
}

#[derive(Clone, Hash)]
pub struct World {
    /// `None` for a rank that has crashed.
    nodes: Vec<Option<Shared<Node>>>,
    network: Bag<Shared<Packet>>,
    now: Duration,
}

pub type Packet = cluster::Packet<Vec<u8>>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Move {
    At(Rank, Event),
    Crash(Rank),
}

impl World {
    fn living(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().flatten().map(|node| &**node)
    }

    fn crashed(&self) -> Option<Rank> {
        self.nodes.iter().position(Option::is_none)
    }

    /// Forgets the frames for a crashed rank, and those that the end of their link has overtaken.
    fn lose_packets(&mut self) {
        if self.crashed().is_none() {
            return;
        }
        self.network.retain(|packet| {
            let receiver = self.nodes[packet.to].as_ref();
            receiver.is_some_and(|node| node.listens_to(packet.from))
        });
    }

    fn earliest_timers(&self) -> impl Iterator<Item = Move> {
        let due = |node: &Node| node.endpoint.poll_timeout().map(|due| due.max(self.now));
        let earliest = self.living().filter_map(due).min();
        let first = self.living().filter(move |node| due(node) == earliest);
        first.filter_map(move |node| Some(Move::At(node.rank, Event::Tick(earliest?))))
    }
}

impl Job {
    pub fn new(scenario: Scenario) -> Self {
        Self { scenario, memo: Memo::new() }
    }
}

impl Model for Job {
    type State = World;
    type Move = Move;

    fn initial(&self) -> World {
        let Scenario { scripts, limits, tampering, .. } = &self.scenario;
        let nodes = cluster::Node::all(scripts.len(), *limits, tampering).into_iter();
        let nodes = nodes.map(|node| Some(Shared::new(Node::new(node, &self.scenario)))).collect();
        World { nodes, network: Bag::default(), now: Duration::ZERO }
    }

    fn moves(&self, world: &World) -> Vec<Move> {
        let (mut moves, crashed) = (Vec::new(), world.crashed());
        for node in world.living() {
            let proceed = node.can_proceed(&self.scenario).then_some(Event::Proceed);
            let notice = crashed.filter(|&peer| node.watches(peer));
            let transfers = node.pending.iter().cloned().map(Event::Finish);
            let events = transfers.chain(proceed).chain(notice.map(Event::NoticeCrash));
            let events = events.chain(node.inline_events(&world.network, &self.scenario));
            moves.extend(events.map(|event| Move::At(node.rank, event)));
        }
        let holds_up = self.scenario.tampering.holds_up;
        let free = world.network.iter().filter(|packet| {
            let sender = world.nodes[packet.from].as_ref();
            !sender.is_some_and(|node| holds_up(&node.endpoint, packet.to, &packet.frame))
        });
        moves.extend(free.map(|packet| Move::At(packet.to, Event::Deliver(packet.clone()))));
        if moves.is_empty() && self.scenario.has_timers {
            moves.extend(world.earliest_timers());
        }
        for is_late in [false, true] {
            let is_due = !is_late || moves.is_empty();
            let searchers =
                world.living().filter(|node| is_due && node.can_search(is_late, &self.scenario));
            moves.extend(searchers.map(|node| Move::At(node.rank, Event::Search { is_late })));
        }
        moves.extend(self.scenario.victim.filter(|_| crashed.is_none()).map(Move::Crash));
        moves
    }

    fn next(&self, world: &World, step: &Move) -> Result<World, &'static str> {
        let mut world = world.clone();
        match step {
            Move::Crash(victim) => world.nodes[*victim] = None,
            Move::At(rank, event) => {
                match event {
                    Event::Deliver(packet)
                    | Event::DeliverInline(_, packet)
                    | Event::Inline(Some(packet)) => world.network.remove(packet),
                    Event::Tick(now) => world.now = *now,
                    _ => {}
                }
                let node = world.nodes[*rank].as_mut().expect("nothing happens to a crashed rank");
                let sent = self
                    .memo
                    .apply(node, event.clone(), |node| node.take(event, &self.scenario))?;
                sent.into_iter().for_each(|packet| world.network.insert(packet));
            }
        }
        world.lose_packets();
        Ok(world)
    }

    fn is_proper_end(&self, world: &World) -> bool {
        world.network.is_empty()
            && world
                .living()
                .all(|node| node.has_finished(&self.scenario) && node.pending.is_empty())
    }

    fn is_owed(&self, step: &Move) -> bool {
        !matches!(step, Move::Crash(_))
    }

    fn always(&self) -> Vec<Property<'_, World>> {
        vec![Property::new(NOTHING_LEFT, |world: &World| {
            !self.is_proper_end(world)
                || world.crashed().is_some()
                || world.living().any(|node| node.memory.has_met_deadlock)
                || cluster::Node::are_settled(&Vec::from_iter(
                    world.living().map(|node| &node.inner),
                ))
        })]
    }

    fn sometimes(&self) -> Vec<Property<'_, World>> {
        self.scenario.hard_cases.iter().map(|&(name, holds)| Property::new(name, holds)).collect()
    }

    fn describe(&self, step: &Move) -> String {
        let (rank, event) = match step {
            Move::Crash(victim) => return format!("rank {victim} crashes"),
            Move::At(rank, event) => (rank, event),
        };
        let deed = match event {
            Event::Proceed => "goes on".into(),
            Event::Inline(None) => "goes on by the fast path".into(),
            Event::Inline(Some(packet)) => {
                format!("goes on by the fast path, with {} at hand", packet.frame)
            }
            Event::Deliver(packet) => format!("gets {} from rank {}", packet.frame, packet.from),
            Event::DeliverInline(awaited, packet) => {
                format!(
                    "waits for line {} by the fast path, with {} at hand",
                    awaited.key, packet.frame
                )
            }
            Event::Finish(Pending::Staging(packet)) => {
                format!("has staged {} from rank {}", packet.frame, packet.from)
            }
            Event::Finish(
                Pending::Send(transfer, request, _) | Pending::Write(transfer, request, _),
            ) => match transfer {
                Transfer::Fragment(fragment) => {
                    format!("completes the fragment at {} of line {}", fragment.offset, request.key)
                }
                Transfer::Step(token) => {
                    format!("completes step {} of line {}", token.step, request.key)
                }
            },
            Event::NoticeCrash(victim) => format!("sees its link to rank {victim} close"),
            Event::Search { .. } => "looks for a deadlock".into(),
            Event::Tick(now) => format!("wakes at {now:?}"),
        };
        format!("rank {rank} {deed}")
    }
}
