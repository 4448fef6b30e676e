//! One rank: the real endpoint, and its script.

use std::time::Duration;

use rankwise_check::{
    cluster,
    cluster::{Interpreter, Pending, Program},
    search::Shared,
};
use rankwise_core::{
    Collective::Allreduce,
    Rank, Status,
    op::Operation,
    plan::{Algorithm, Call, Form, Layout},
    proto,
    proto::Expected,
    types::{Element, Envelope, GroupId, MessageOp, Options, RequestId},
    wire::Frame,
};

use super::{
    Deed, Packet, Scenario,
    memory::{Judge, Memory},
};

#[derive(Clone, Hash)]
pub struct Node {
    pub inner: cluster::Node<Vec<u8>>,
    pub memory: Memory,
    next_line: usize,
    /// Whether it has looked for a deadlock early, and late.
    has_searched: [bool; 2],
    /// How many messages or announcements have come from each rank.
    pub messages_heard: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Proceed,
    /// The same, trying the fast path first. For a blocking receive, this packet is at hand.
    Inline(Option<Shared<Packet>>),
    Deliver(Shared<Packet>),
    /// The same, trying the fast path of an unposted receive first.
    DeliverInline(RequestId, Shared<Packet>),
    Finish(Pending<Shared<Packet>>),
    NoticeCrash(Rank),
    Tick(Duration),
    Search {
        is_late: bool,
    },
}

/// The packets that a rank sends in answer to an event, or the property that it breaks.
pub type Answer = Result<Vec<Shared<Packet>>, &'static str>;

impl std::ops::Deref for Node {
    type Target = cluster::Node<Vec<u8>>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Node {
    pub fn new(mut inner: cluster::Node<Vec<u8>>, scenario: &Scenario) -> Self {
        for &(id, _) in &scenario.groups {
            inner.endpoint.handle(proto::Event::Join(id, scenario.members(id)));
        }
        Self {
            inner,
            memory: Memory::default(),
            next_line: 0,
            has_searched: [false; 2],
            messages_heard: vec![0; scenario.scripts.len()],
        }
    }

    pub fn can_proceed(&self, scenario: &Scenario) -> bool {
        let line = scenario.scripts[self.rank].get(self.next_line);
        line.is_some_and(|line| line.deed != Deed::Wait || self.memory.buffers.is_empty())
    }

    /// The ways to try its next line, or its unposted receives, on the fast path.
    pub fn inline_events(&self, network: &[Shared<Packet>], scenario: &Scenario) -> Vec<Event> {
        let line =
            scenario.scripts[self.rank].get(self.next_line).filter(|_| scenario.has_fast_path);
        let is_at_hand = |packet: &&Shared<Packet>| {
            packet.to == self.rank && matches!(packet.frame, Frame::Tagged(_))
        };
        let at_hand = || network.iter().filter(is_at_hand).cloned();
        let mut events = match line.map(|line| line.deed) {
            Some(Deed::Post(MessageOp::Send { .. })) => vec![Event::Inline(None)],
            Some(Deed::Post(MessageOp::Receive { .. })) => {
                at_hand().map(Some).chain([None]).map(Event::Inline).collect()
            }
            _ => Vec::new(),
        };
        for &awaited in self.memory.buffers.keys().filter(|_| self.endpoint.unposted_count() > 0) {
            events.extend(at_hand().map(|packet| Event::DeliverInline(awaited, packet)));
        }
        events
    }

    pub fn can_search(&self, is_late: bool, scenario: &Scenario) -> bool {
        let is_waiting = !self.can_proceed(scenario) && !self.memory.buffers.is_empty();
        scenario.limits.detects_deadlocks && is_waiting && !self.has_searched[usize::from(is_late)]
    }

    pub fn has_finished(&self, scenario: &Scenario) -> bool {
        self.next_line == scenario.scripts[self.rank].len() && self.memory.buffers.is_empty()
    }

    /// The groups in which it has a collective running.
    pub fn calls(&self) -> impl Iterator<Item = GroupId> {
        let has_input = |(request, [input, ..]): (&RequestId, &[Vec<u8>; 3])| {
            (!input.is_empty()).then_some(request.group)
        };
        self.memory.buffers.iter().filter_map(has_input)
    }

    pub fn take(&mut self, event: &Event, scenario: &Scenario) -> Answer {
        let Scenario { limits, pace, tampering: ref wrapper, .. } = *scenario;
        let program = Judge { rank: self.inner.rank, memory: &mut self.memory, scenario };
        let mut interpreter =
            Interpreter { node: &mut self.inner, program, wrapper, pace, limits, sent: Vec::new() };
        let mut arrived = |packet: &Packet, tamper: fn(&mut Frame, u64)| {
            let (mut packet, heard) = (packet.clone(), &mut self.messages_heard[packet.from]);
            tamper(&mut packet.frame, *heard);
            *heard += u64::from(matches!(packet.frame, Frame::Tagged(_) | Frame::Announce(_)));
            Shared::new(packet)
        };
        match event {
            Event::Proceed => {
                proceed(&mut interpreter, self.next_line);
                self.next_line += 1;
            }
            Event::Inline(at_hand) => {
                let at_hand = at_hand.as_ref().map(|packet| arrived(packet, wrapper.inline_frame));
                if try_inline(&mut interpreter, self.next_line, at_hand.as_deref())? {
                    watch_if_waiting(&mut interpreter, self.next_line);
                } else {
                    proceed(&mut interpreter, self.next_line);
                    interpreter.dispatch()?;
                    if let Event::Inline(Some(packet)) = event {
                        interpreter.deliver(packet)?;
                    }
                }
                self.next_line += 1;
            }
            Event::Deliver(packet) => interpreter.deliver(&arrived(packet, wrapper.frame))?,
            Event::DeliverInline(awaited, packet) => {
                let shown = arrived(packet, wrapper.unposted_frame);
                let endpoint = &mut interpreter.node.endpoint;
                match endpoint.try_receive_unposted(*awaited, |expected| offer(&shown, expected)) {
                    Some((request, status)) => {
                        interpreter.program.memory.has_spared_a_post = true;
                        complete_inline(&mut interpreter, request, status, &packet.payload)?;
                    }
                    None => interpreter.deliver(packet)?,
                }
            }
            Event::Finish(work) => interpreter.finish(work),
            Event::NoticeCrash(victim) => interpreter.close(*victim),
            Event::Tick(now) => _ = interpreter.handle(proto::Event::Tick(*now)),
            Event::Search { is_late } => {
                self.has_searched[usize::from(*is_late)] = true;
                let first =
                    Vec::from_iter(interpreter.program.memory.buffers.keys().next().copied());
                interpreter.handle(proto::Event::Blocked(&first));
            }
        }
        interpreter.dispatch().map(|()| interpreter.sent)
    }
}

fn proceed(interpreter: &mut Interpreter<'_, Judge<'_>>, index: usize) {
    let Judge { rank, scenario, .. } = interpreter.program;
    let (script, options) = (&scenario.scripts[rank], Options::default());
    let (line, group) = (script[index], script[index].group);
    let request = RequestId { group, key: index as u64 };
    match line.deed {
        Deed::Post(op) => {
            let buffer = match op {
                MessageOp::Send { .. } => line.texts[0].into(),
                MessageOp::Receive { room, .. } => vec![0; room.bytes],
                MessageOp::Probe(_) | MessageOp::MatchedProbe(..) => Vec::new(),
            };
            interpreter.program.memory.buffers.insert(request, [Vec::new(), buffer, Vec::new()]);
            interpreter.handle(proto::Event::Post(request, (scenario.tampering.op)(op), options));
        }
        Deed::Allreduce => {
            let call = interpreter.node.endpoint.next_call(group);
            interpreter.handle(proto::Event::Start(request, &allreduce(), &options));
            let scratch = interpreter.node.endpoint.geometry(call).map_or(0, |at| at.scratch_len);
            let stores = [vec![scenario.share(group, rank)], vec![0], vec![0; scratch]];
            interpreter.program.memory.buffers.insert(request, stores);
        }
        Deed::Leave => _ = interpreter.handle(proto::Event::Leave(group)),
        Deed::Wait => {}
    }
    watch_if_waiting(interpreter, index);
}

/// Whether the fast path has taken on a line.
fn try_inline(
    interpreter: &mut Interpreter<'_, Judge<'_>>,
    index: usize,
    at_hand: Option<&Packet>,
) -> Result<bool, &'static str> {
    let Interpreter { node, program, sent, .. } = interpreter;
    let (from, line) = (program.rank, program.scenario.scripts[program.rank][index]);
    let Deed::Post(op) = line.deed else { return Ok(false) };
    let request = RequestId { group: line.group, key: index as u64 };
    let status = match at_hand {
        None if let MessageOp::Receive { room, .. } = op => {
            let stores = [Vec::new(), vec![0; room.bytes], Vec::new()];
            program.memory.buffers.insert(request, stores);
            return Ok(node.endpoint.try_keep_unposted(request, op, &Options::default()));
        }
        None => node
            .endpoint
            .try_send(line.group, op, |to, &envelope| {
                sent.push(Shared::new(Packet {
                    from,
                    to,
                    frame: Frame::Tagged(envelope),
                    payload: line.texts[0].into(),
                }));
                true
            })
            .map(|()| Status::NONE),
        Some(packet) => node.endpoint.try_receive(request, op, |expected| offer(packet, expected)),
    };
    let Some(status) = status else { return Ok(false) };
    let bytes = at_hand.map_or(&[][..], |packet| &packet.payload);
    complete_inline(interpreter, request, status, bytes).map(|()| true)
}

/// What a channel does with the next frame from a peer.
fn offer(packet: &Packet, expected: Expected<'_>) -> Option<(RequestId, Envelope)> {
    match packet.frame {
        Frame::Tagged(envelope) if packet.from == expected.from => {
            Some((expected.receive_for(&envelope)?, envelope))
        }
        _ => None,
    }
}

fn complete_inline(
    Interpreter { node, program, .. }: &mut Interpreter<'_, Judge<'_>>,
    request: RequestId,
    status: Status,
    bytes: &[u8],
) -> Result<(), &'static str> {
    program.memory.buffers.insert(request, [Vec::new(), bytes.into(), Vec::new()]);
    program.memory.has_taken_fast_path = true;
    program.complete(&mut node.endpoint, request, Ok(status))
}

fn watch_if_waiting(interpreter: &mut Interpreter<'_, Judge<'_>>, index: usize) {
    let script = &interpreter.program.scenario.scripts[interpreter.program.rank];
    if script.get(index + 1).is_none_or(|line| line.deed == Deed::Wait) {
        for request in Vec::from_iter(interpreter.program.memory.buffers.keys().copied()) {
            interpreter.handle(proto::Event::Wait(request));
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
