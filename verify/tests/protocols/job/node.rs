//! One rank: the real endpoint, its script, and a driver whose every delay is an event.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rankwise_core::{
    Collective::Allreduce,
    Rank,
    algorithms::Algorithm,
    call::{Call, Element, Layout, Operation},
    endpoint::{CallId, Endpoint, Landing, Stash, Token},
    frame::Frame,
    letter::{Order, Page, PostId},
    members::GroupId,
    schedule::Form,
};

use super::{Deed, Packet, Scenario, turn::Turn};
use crate::shared::{Bag, Shared};

#[derive(Clone, Hash)]
pub struct Node {
    pub rank: Rank,
    pub endpoint: Endpoint,
    pub next_line: usize,
    /// The buffer of each unsettled post. Its key is its line.
    pub posts: BTreeMap<PostId, Vec<u8>>,
    /// The line of each running call, and its buffers by `Store`.
    pub calls: BTreeMap<CallId, (usize, [Vec<u8>; 3])>,
    pub under_way: Bag<Transfer>,
    pub stashes: BTreeMap<Stash, Shared<Packet>>,
    /// The peers whose crash it would notice.
    pub links: BTreeSet<Rank>,
    pub has_noticed_crash: bool,
    pub received: BTreeSet<&'static str>,
    pub failed_groups: BTreeSet<GroupId>,
    /// How many letters or announcements have come from each rank.
    pub letters_heard: Vec<u64>,
}

/// Work that the driver has yet to report, with the rank that its bytes are still coming from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Transfer {
    Page(Page, Option<Rank>),
    Step(Token, Option<Rank>),
    Staging(Shared<Packet>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Proceed,
    Deliver(Shared<Packet>),
    Complete(Transfer),
    NoticeCrash(Rank),
    Tick(Duration),
}

/// The packets that a rank sends in answer to an event, or the property that it breaks.
pub type Answer = Result<Vec<Shared<Packet>>, &'static str>;

impl Transfer {
    fn source(&self) -> Option<Rank> {
        match self {
            Self::Page(_, from) | Self::Step(_, from) => *from,
            Self::Staging(packet) => Some(packet.from),
        }
    }
}

impl Node {
    pub fn new(rank: Rank, scenario: &Scenario) -> Self {
        let size = scenario.scripts.len();
        let mut endpoint = Endpoint::new(rank, size, (scenario.tampering.limits)(scenario.limits));
        scenario.groups.iter().for_each(|&(id, _)| endpoint.join(id, scenario.members(id)));
        Self {
            rank,
            endpoint,
            next_line: 0,
            posts: BTreeMap::new(),
            calls: BTreeMap::new(),
            under_way: Bag::new(),
            stashes: BTreeMap::new(),
            links: BTreeSet::new(),
            has_noticed_crash: false,
            received: BTreeSet::new(),
            failed_groups: BTreeSet::new(),
            letters_heard: vec![0; size],
        }
    }

    pub fn can_proceed(&self, scenario: &Scenario) -> bool {
        let line = scenario.scripts[self.rank].get(self.next_line);
        line.is_some_and(|line| line.deed != Deed::Wait || self.awaits_nothing())
    }

    pub fn has_finished(&self, scenario: &Scenario) -> bool {
        self.next_line == scenario.scripts[self.rank].len() && self.awaits_nothing()
    }

    /// The payloads that are staged, or are being staged.
    pub fn staged(&self) -> impl Iterator<Item = &Shared<Packet>> {
        let begun = self.under_way.iter().filter_map(|transfer| match transfer {
            Transfer::Staging(packet) => Some(packet),
            _ => None,
        });
        self.stashes.values().chain(begun)
    }

    pub fn take(&mut self, event: &Event, scenario: &Scenario) -> Answer {
        let mut turn = Turn { node: self, scenario, sent: Vec::new() };
        match event {
            Event::Proceed => turn.node.proceed(scenario),
            Event::Deliver(packet) => turn.deliver(packet)?,
            Event::Complete(transfer) => turn.node.complete(transfer),
            Event::NoticeCrash(victim) => turn.node.notice_crash(*victim),
            Event::Tick(now) => turn.node.endpoint.handle_tick(*now),
        }
        turn.carry_out_actions()
    }

    /// Shows the endpoint a frame.
    pub fn hear(&mut self, packet: &Packet, scenario: &Scenario) -> (Landing, Frame) {
        let (mut frame, heard) = (packet.frame.clone(), &mut self.letters_heard[packet.from]);
        (scenario.tampering.frame)(&mut frame, *heard);
        *heard += u64::from(matches!(frame, Frame::Letter(_) | Frame::Announce(_)));
        (self.endpoint.handle_frame(packet.from, &frame), frame)
    }

    fn awaits_nothing(&self) -> bool {
        self.posts.is_empty() && self.calls.is_empty()
    }

    fn proceed(&mut self, scenario: &Scenario) {
        let (script, index) = (&scenario.scripts[self.rank], self.next_line);
        let (line, group) = (script[index], script[index].group);
        match line.deed {
            Deed::Post(order) => {
                let buffer = match order {
                    Order::Send { .. } => line.texts[0].into(),
                    Order::Receive { room, .. } => vec![0; room.bytes],
                    Order::Probe(_) => Vec::new(),
                };
                let post = PostId { group, key: index as u64 };
                self.posts.insert(post, buffer);
                self.endpoint.post(post, order);
            }
            Deed::Allreduce => {
                let call = self.endpoint.start(group, allreduce());
                let scratch = self.endpoint.geometry(call).map_or(0, |at| at.scratch_len());
                let stores = [vec![scenario.share(group, self.rank)], vec![0], vec![0; scratch]];
                self.calls.insert(call, (index, stores));
            }
            Deed::Leave => self.endpoint.leave(group),
            Deed::Wait => {}
        }
        self.next_line += 1;
        if script.get(self.next_line).is_none_or(|line| line.deed == Deed::Wait) {
            self.posts.keys().for_each(|&post| self.endpoint.watch(post));
        }
    }

    fn complete(&mut self, transfer: &Transfer) {
        self.under_way.remove(transfer);
        match transfer {
            Transfer::Page(page, _) => self.endpoint.handle_page(*page),
            Transfer::Step(token, _) => self.endpoint.handle_done(*token),
            Transfer::Staging(packet) => {
                // Named after its contents, so that the order of staging does not tell states apart.
                let stash = rankwise_check::fingerprint(packet) as Stash;
                self.stashes.insert(stash, packet.clone());
                self.endpoint.handle_staged(packet.from, &packet.frame, stash);
            }
        }
    }

    fn notice_crash(&mut self, victim: Rank) {
        self.has_noticed_crash = true;
        if self.under_way.iter().any(|transfer| transfer.source() == Some(victim)) {
            self.under_way.retain(|transfer| transfer.source() != Some(victim));
            self.endpoint.handle_cut_short(victim);
        } else {
            self.endpoint.handle_closed(victim);
        }
    }
}

fn allreduce() -> Call {
    Call {
        collective: Allreduce,
        algorithm: Algorithm::named(Allreduce, "recursive-doubling").expect("it is built in"),
        root: 0,
        form: Form::default(),
        on_device: false,
        element: Element::U8,
        width: 1,
        operation: Operation::Sum,
        layout: Layout::Even(1),
    }
}
