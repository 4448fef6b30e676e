//! Two real carriers under every order of device work, fences, notes and a failure.
//!
//! Each rank sends the other a message. A byte is symbolic: its place in its message, or garbage.

use std::collections::{BTreeMap, VecDeque};

use rankwise_check::search::{Defect, Model, Outcome, exhaust};
use rankwise_core::proto::Token;
use rankwise_gpu::carrier::{Carrier, Command, Part, Path, Place, Pool, Source};
use verify::summarise;

const SEND: Token = Token { call: rankwise_core::proto::CallId::in_world(0), slice: 0, step: 0 };
const RECEIVE: Token = Token { step: 1, ..SEND };

#[derive(Clone, Copy, Debug)]
struct Scenario {
    /// The bytes that each rank sends. A slot holds one.
    lengths: [usize; 2],
    slots: u32,
    /// The fastest path that a receiver accepts.
    fastest: Path,
    is_mappable: bool,
    /// Whether rank 0's call may fail at any point.
    may_fail: bool,
    bug: Option<Bug>,
}

/// Planted in the driver around the carriers.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    FencesPassAtOnce,
    ReturnBeforeReading,
    NoWaitForReceipt,
    SentWhenQueued,
    ClosureIgnored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Note {
    Write { offset: usize, byte: Option<usize>, is_on_device: bool },
    Lend { number: u64, offset: usize, bytes: usize, address: u64, path: Path },
    Return(u64),
    Refuse(u64),
    Receipt(u64),
}

#[derive(Clone, Hash)]
struct Side {
    carrier: Carrier,
    queue: VecDeque<Command>,
    passed_fences: usize,
    /// Writes and receipts that the link has yet to take.
    outbox: Vec<Command>,
    inbox: Vec<Note>,
    landed: Vec<(usize, Option<usize>)>,
    has_heard: bool,
    unfinished_steps: usize,
    has_failed: bool,
}

#[derive(Clone, Hash)]
struct World {
    sides: [Side; 2],
    /// The bytes that are not garbage.
    memory: BTreeMap<u64, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Event {
    Work,
    NoticeFence,
    Take(usize),
    Deliver(usize),
    Fail,
    NoticeClosure,
}

fn address(rank: usize, place: Place) -> u64 {
    match place {
        Place::Address(address) => address,
        Place::Slot((pool, index)) => {
            1000 * rank as u64 + 100 * (1 + pool as u64) + u64::from(index)
        }
    }
}

impl World {
    fn new(scenario: &Scenario) -> Self {
        let side = |rank: usize| {
            let first =
                if scenario.fastest == Path::DeviceLink { Path::Link } else { Path::Direct };
            let mut carrier = Carrier::new([(1, scenario.slots); 3], first);
            if scenario.fastest == Path::DeviceLink {
                carrier.add_device_link(1 - rank);
            }
            let (source, bytes) = (
                Source { address: 1000 * rank as u64, is_mappable: scenario.is_mappable },
                scenario.lengths[rank],
            );
            if bytes > 0 {
                carrier.send(1 - rank, SEND, [(source, bytes)]);
            }
            let unfinished_steps = scenario.lengths.iter().filter(|&&bytes| bytes > 0).count();
            Side {
                carrier,
                queue: VecDeque::new(),
                passed_fences: 0,
                outbox: vec![],
                inbox: vec![],
                landed: vec![],
                has_heard: false,
                unfinished_steps,
                has_failed: false,
            }
        };
        let mut world = Self { sides: [0, 1].map(side), memory: BTreeMap::new() };
        for rank in 0..2 {
            world
                .memory
                .extend((0..scenario.lengths[rank]).map(|at| ((1000 * rank + at) as u64, at)));
            world.drain(scenario, rank).unwrap();
        }
        world
    }

    fn events(&self, scenario: &Scenario, rank: usize) -> Vec<Event> {
        let (side, mut events) = (&self.sides[rank], Vec::new());
        if side.has_failed || side.unfinished_steps == 0 {
            return events;
        }
        events.extend((!side.queue.is_empty()).then_some(Event::Work));
        events.extend((side.passed_fences > 0).then_some(Event::NoticeFence));
        events.extend((0..side.outbox.len()).map(Event::Take));
        let has_room = |index: &usize| {
            !matches!(side.inbox[*index], Note::Write { .. })
                || side.carrier.clone().take_inbound().is_some()
        };
        events.extend((0..side.inbox.len()).filter(has_room).map(Event::Deliver));
        events.extend((scenario.may_fail && rank == 0).then_some(Event::Fail));
        // The endpoint sees to a message that has not begun to arrive.
        let is_needed =
            side.carrier.needs(1 - rank) || (!side.has_heard && scenario.lengths[1 - rank] > 0);
        let notices = self.sides[1 - rank].has_failed
            && side.inbox.is_empty()
            && scenario.bug != Some(Bug::ClosureIgnored);
        events.extend((notices && is_needed).then_some(Event::NoticeClosure));
        events
    }

    fn step(&mut self, scenario: &Scenario, rank: usize, event: Event) -> Result<(), &'static str> {
        let side = &mut self.sides[rank];
        match event {
            Event::Work => self.work(rank),
            Event::NoticeFence => {
                side.passed_fences -= 1;
                side.carrier.handle_fence();
            }
            Event::Take(index) => {
                let (number, note) = match side.outbox.remove(index) {
                    Command::Write { number, part, from } => {
                        let byte = self.memory.get(&address(rank, from)).copied();
                        let is_on_device = matches!(from, Place::Address(_));
                        (number, Note::Write { offset: part.offset, byte, is_on_device })
                    }
                    Command::Receipt { number, .. } => (number, Note::Receipt(number)),
                    other => unreachable!("{other:?} is never put in an outbox"),
                };
                side.carrier.handle_sent(number);
                self.post(rank, note);
            }
            Event::Deliver(index) => self.deliver(scenario, rank, index),
            Event::Fail | Event::NoticeClosure => {
                side.has_failed = true;
                side.carrier.end();
                (side.queue, side.outbox, side.inbox, side.landed, side.passed_fences) =
                    Default::default();
                self.memory.retain(|address, _| address / 1000 != rank as u64);
            }
        }
        self.drain(scenario, rank)
    }

    fn work(&mut self, rank: usize) {
        let side = &mut self.sides[rank];
        match side.queue.pop_front() {
            Some(Command::Pack { address: from, slot, .. }) => {
                self.write(address(rank, Place::Slot(slot)), self.memory.get(&from).copied())
            }
            Some(Command::Land { part, from }) => {
                let byte = |at: usize| self.memory.get(&(address(rank, from) + at as u64)).copied();
                side.landed.extend((0..part.bytes).map(|at| (part.offset + at, byte(at))));
                side.landed.sort_unstable();
            }
            _ => side.passed_fences += 1,
        }
    }

    fn deliver(&mut self, scenario: &Scenario, rank: usize, index: usize) {
        let (side, peer) = (&mut self.sides[rank], 1 - rank);
        let note = side.inbox.remove(index);
        if matches!(note, Note::Write { .. } | Note::Lend { .. })
            && !std::mem::replace(&mut side.has_heard, true)
        {
            side.carrier.expect(peer, RECEIVE, scenario.lengths[peer]);
        }
        let part = |offset, bytes| Part { peer, token: RECEIVE, offset, bytes };
        match note {
            Note::Write { offset, byte, is_on_device } => {
                let slot = side.carrier.take_inbound().unwrap();
                assert!(
                    slot.0 == Pool::Inbound && slot.1 < scenario.slots,
                    "staging is over its bound"
                );
                // Every other part stands for one that is reduced, and so is staged.
                if is_on_device && offset % 2 == 0 {
                    side.carrier.handle_written(part(offset, 1), slot, None);
                    side.landed.push((offset, byte));
                    return side.landed.sort_unstable();
                }
                side.carrier.handle_written(part(offset, 1), slot, Some(Place::Slot(slot)));
                self.write(address(rank, Place::Slot(slot)), byte);
            }
            Note::Lend { number, offset, bytes, address, path } => {
                side.carrier.handle_loan(
                    number,
                    part(offset, bytes),
                    (path >= scenario.fastest).then_some(address),
                );
                if scenario.bug == Some(Bug::ReturnBeforeReading) {
                    self.post(rank, Note::Return(number));
                }
            }
            Note::Return(number) => side.carrier.handle_return(number),
            Note::Refuse(number) => side.carrier.handle_refusal(number),
            Note::Receipt(number) => side.carrier.handle_receipt(peer, number),
        }
    }

    fn drain(&mut self, scenario: &Scenario, rank: usize) -> Result<(), &'static str> {
        while let Some(command) = self.sides[rank].carrier.poll() {
            let side = &mut self.sides[rank];
            match (command, scenario.bug) {
                (Command::Fence, Some(Bug::FencesPassAtOnce)) => side.passed_fences += 1,
                (Command::Write { number, .. }, Some(Bug::SentWhenQueued)) => {
                    side.outbox.push(command);
                    side.carrier.handle_sent(number);
                }
                (Command::Write { .. } | Command::Receipt { .. }, _) => side.outbox.push(command),
                (Command::Lend { number, part, from, path }, _) => {
                    self.post(
                        rank,
                        Note::Lend {
                            number,
                            offset: part.offset,
                            bytes: part.bytes,
                            address: address(rank, from),
                            path,
                        },
                    );
                }
                (Command::Return { to, number }, bug) => {
                    if bug == Some(Bug::NoWaitForReceipt) {
                        side.carrier.handle_receipt(to, number);
                    }
                    self.post(rank, Note::Return(number));
                }
                (Command::Refuse { number, .. }, _) => self.post(rank, Note::Refuse(number)),
                (Command::Done(token), _) => self.finish(scenario, rank, token)?,
                (Command::Pack { slot, .. }, _) if slot.1 >= scenario.slots => {
                    return Err("staging is over its bound");
                }
                _ => side.queue.push_back(command),
            }
        }
        Ok(())
    }

    fn finish(
        &mut self,
        scenario: &Scenario,
        rank: usize,
        token: Token,
    ) -> Result<(), &'static str> {
        let side = &mut self.sides[rank];
        side.unfinished_steps -= 1;
        if token == SEND {
            // The next step may overwrite the message at once.
            self.memory.retain(|&address, _| {
                !(1000 * rank as u64..1000 * rank as u64 + 100).contains(&address)
            });
        } else if !side
            .landed
            .iter()
            .copied()
            .eq((0..scenario.lengths[1 - rank]).map(|at| (at, Some(at))))
        {
            return Err("wrong data");
        }
        if side.unfinished_steps == 0 && !side.carrier.is_idle() {
            Err("a slot is leaked")
        } else {
            Ok(())
        }
    }

    fn post(&mut self, from: usize, note: Note) {
        let side = &mut self.sides[1 - from];
        if !side.has_failed {
            side.inbox.insert(side.inbox.partition_point(|other| *other < note), note);
        }
    }

    fn write(&mut self, address: u64, byte: Option<usize>) {
        self.memory.remove(&address);
        self.memory.extend(byte.map(|byte| (address, byte)));
    }
}

impl Model for Scenario {
    type State = World;
    // An index will do in a move, as each uses something up and so there are no cycles.
    type Move = (usize, Event);

    fn initial(&self) -> World {
        World::new(self)
    }

    fn moves(&self, world: &World) -> Vec<Self::Move> {
        (0..2)
            .flat_map(|rank| world.events(self, rank).into_iter().map(move |event| (rank, event)))
            .collect()
    }

    fn next(&self, world: &World, &(rank, event): &Self::Move) -> Result<World, &'static str> {
        let mut next = world.clone();
        next.step(self, rank, event).map(|()| next)
    }

    fn is_proper_end(&self, world: &World) -> bool {
        world.sides.iter().all(|side| side.unfinished_steps == 0 || side.has_failed)
    }

    fn is_owed(&self, (_, event): &Self::Move) -> bool {
        *event != Event::Fail
    }
}

/// The number of states, or what is wrong.
fn explore(scenario: &Scenario) -> Result<usize, &'static str> {
    match exhaust(scenario, usize::MAX) {
        Outcome::Proved { states } => Ok(states),
        Outcome::Refuted { defect: Defect::Broken(flaw), .. } => Err(flaw),
        Outcome::Refuted { defect: Defect::Deadlock, .. } => Err("deadlock"),
        other => panic!("{other}"),
    }
}

const PLAIN: Scenario = Scenario {
    lengths: [2, 0],
    slots: 1,
    fastest: Path::Direct,
    is_mappable: false,
    may_fail: true,
    bug: None,
};

#[test]
fn messages_arrive_whole_or_not_at_all_on_every_path() {
    let (mut scenarios, mut states) = (0, 0);
    for (fastest, is_mappable) in [Path::Direct, Path::Mapped, Path::Link]
        .into_iter()
        .flat_map(|path| [(path, false), (path, true)])
        .chain([(Path::DeviceLink, true)])
    {
        for (lengths, slots) in [([3, 0], 1), ([3, 0], 2), ([0, 3], 2), ([2, 1], 1)] {
            let scenario = Scenario { lengths, slots, fastest, is_mappable, ..PLAIN };
            states += explore(&scenario).unwrap_or_else(|flaw| panic!("{scenario:?}: {flaw}"));
            scenarios += 1;
        }
    }
    summarise(format!(
        "device carrier, 2 ranks, up to 3 parts, a failure at any point: {scenarios} scenarios, {states} states"
    ));
}

#[test]
fn bugs_in_ordering_device_work_are_refuted() {
    for (bug, fastest, flaw) in [
        (Bug::FencesPassAtOnce, Path::Link, "wrong data"),
        (Bug::ReturnBeforeReading, Path::Direct, "wrong data"),
        (Bug::NoWaitForReceipt, Path::Direct, "wrong data"),
        (Bug::SentWhenQueued, Path::Link, "wrong data"),
        (Bug::ClosureIgnored, Path::Mapped, "deadlock"),
    ] {
        let lengths =
            [2 + usize::from(bug == Bug::SentWhenQueued), usize::from(bug == Bug::SentWhenQueued)];
        assert_eq!(
            explore(&Scenario { lengths, fastest, bug: Some(bug), ..PLAIN }),
            Err(flaw),
            "{bug:?}"
        );
        summarise(format!("mutant refuted, {flaw}: {bug:?}"));
    }
}
