//! Two real start queues under every order of the programs, their streams, their requests and a failure.
//!
//! A request pairs with the peer's of the same place in the same sequence, and can end once both have started.
//! Before each one on the device, its program queues a kernel that writes its buffer.

use std::collections::VecDeque;

use rankwise_check::search::{Defect, Model, Outcome, exhaust};
use rankwise_core::{
    runtime::{Sequence, StartQueue},
    types::{GroupId, RequestId},
};
use verify::summarise;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Memory {
    Host,
    /// With the number of its stream.
    Device(usize),
    /// The same, and the program then queues a kernel that reads the result.
    Ordered(usize),
}

#[derive(Clone, Copy, Debug)]
struct Request {
    group: u64,
    sequence: Sequence,
    memory: Memory,
    /// The program waits for it before it goes on.
    blocks: bool,
}

#[derive(Clone, Debug)]
struct Scenario {
    programs: [Vec<Request>; 2],
    bug: Option<Bug>,
}

/// Planted in the runtime around the queues.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    NoWaitForEarlierWork,
    HostOvertakes,
    AnyFailureDooms,
    EndReportedAtStart,
    GroupsTakeTurns,
    MessagesBehindCalls,
    ReleasedAtStart,
    KeptAfterFailure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Deferred,
    Started,
    Ended { is_released: bool },
}

#[derive(Clone, Hash)]
struct Side {
    queue: StartQueue<usize>,
    /// Of the requests that the program has made.
    stages: Vec<Stage>,
    /// The requests whose earlier kernel (false) or later one (true) has yet to run.
    streams: [VecDeque<(usize, bool)>; 2],
}

#[derive(Clone, Hash)]
struct World {
    sides: [Side; 2],
    /// Group 0 has failed: its messages, and its calls from this one on.
    first_failed_call: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Event {
    Make,
    Poll,
    Kernel(usize),
    End(usize),
    Fail(usize),
}

impl Request {
    fn stream(self) -> Option<usize> {
        let (Memory::Device(stream) | Memory::Ordered(stream)) = self.memory else { return None };
        Some(stream)
    }

    fn is_device_call(self) -> bool {
        self.sequence == Sequence::Calls && self.memory != Memory::Host
    }
}

impl Side {
    fn is_written(&self, index: usize) -> bool {
        !self.streams.iter().any(|stream| stream.contains(&(index, false)))
    }
}

impl Scenario {
    /// The requests of `rank` in the sequence of `like`.
    fn sequence(&self, rank: usize, like: Request) -> impl Iterator<Item = usize> {
        let is_like = move |index: &usize| {
            let Request { group, sequence, .. } = self.programs[rank][*index];
            (group, sequence) == (like.group, like.sequence)
        };
        (0..self.programs[rank].len()).filter(is_like)
    }

    fn place(&self, rank: usize, index: usize) -> usize {
        self.sequence(rank, self.programs[rank][index]).take_while(|&other| other < index).count()
    }

    fn has_failed(&self, world: &World, rank: usize, index: usize) -> bool {
        let Request { group, sequence, .. } = self.programs[rank][index];
        let is_covered = |first| sequence == Sequence::Messages || self.place(rank, index) >= first;
        group == 0 && world.first_failed_call.is_some_and(is_covered)
    }

    fn id(&self, rank: usize, index: usize) -> RequestId {
        RequestId { group: GroupId(self.programs[rank][index].group), key: index as u64 }
    }

    fn poll(&self, world: &World, rank: usize) -> Option<(StartQueue<usize>, usize)> {
        let side = &world.sides[rank];
        let first_deferred = |GroupId(group), sequence| {
            let mut all = self
                .sequence(rank, Request { group, sequence, memory: Memory::Host, blocks: false });
            all.find(|&index| side.stages.get(index) == Some(&Stage::Deferred))
        };
        let is_doomed = |group, sequence| match self.bug {
            Some(Bug::AnyFailureDooms) => group == GroupId(0) && world.first_failed_call.is_some(),
            _ => first_deferred(group, sequence)
                .is_some_and(|index| self.has_failed(world, rank, index)),
        };
        let is_ready = |RequestId { key, .. }| match self.bug {
            Some(Bug::NoWaitForEarlierWork) => true,
            Some(Bug::GroupsTakeTurns) if side.stages.contains(&Stage::Started) => false,
            _ => side.is_written(key as usize),
        };
        let mut queue = side.queue.clone();
        queue.poll(is_doomed, is_ready).map(|(_, index)| (queue, index))
    }

    fn make(&self, world: &mut World, rank: usize) -> Result<(), &'static str> {
        let side = &mut world.sides[rank];
        let index = side.stages.len();
        let (request, id) = (self.programs[rank][index], self.id(rank, index));
        side.stages.push(Stage::Deferred);
        let sequence = if self.bug == Some(Bug::MessagesBehindCalls) {
            Sequence::Calls
        } else {
            request.sequence
        };
        match request.stream() {
            Some(stream) => {
                side.streams[stream].push_back((index, false));
                side.streams[stream]
                    .extend(matches!(request.memory, Memory::Ordered(_)).then_some((index, true)));
                side.queue.push(id.group, sequence, Some(id), index);
            }
            None if side.queue.holds(id.group, sequence)
                && self.bug != Some(Bug::HostOvertakes) =>
            {
                side.queue.push(id.group, sequence, None, index);
            }
            None => return self.start(world, rank, index),
        }
        Ok(())
    }

    fn start(&self, world: &mut World, rank: usize, index: usize) -> Result<(), &'static str> {
        let (request, has_failed) =
            (self.programs[rank][index], self.has_failed(world, rank, index));
        let side = &mut world.sides[rank];
        for earlier in self.sequence(rank, request).take_while(|&other| other < index) {
            let are_device_calls =
                request.is_device_call() && self.programs[rank][earlier].is_device_call();
            match side.stages[earlier] {
                Stage::Deferred => return Err("a request has overtaken another"),
                Stage::Started if are_device_calls && !has_failed => {
                    return Err("a group has two calls on the device");
                }
                _ => {}
            }
        }
        if !has_failed && !side.is_written(index) {
            return Err("a buffer is used before it is written");
        }
        side.stages[index] = Stage::Started;
        if self.bug == Some(Bug::EndReportedAtStart) {
            side.queue.handle_end(self.id(rank, index));
        }
        if has_failed {
            self.end(world, rank, index);
        }
        Ok(())
    }

    fn end(&self, world: &mut World, rank: usize, index: usize) {
        let is_released =
            !(self.bug == Some(Bug::KeptAfterFailure) && self.has_failed(world, rank, index));
        world.sides[rank].stages[index] = Stage::Ended { is_released };
        world.sides[rank].queue.handle_end(self.id(rank, index));
    }

    fn events(&self, world: &World, rank: usize) -> Vec<Event> {
        let (Side { stages, streams, .. }, program) = (&world.sides[rank], &self.programs[rank]);
        let is_blocked = stages.last().is_some_and(|last| {
            program[stages.len() - 1].blocks && !matches!(last, Stage::Ended { .. })
        });
        let can_run = |stream: &usize| {
            streams[*stream].front().is_some_and(|&(index, is_later)| match stages[index] {
                _ if !is_later => true,
                Stage::Deferred => false,
                Stage::Started => self.bug == Some(Bug::ReleasedAtStart),
                Stage::Ended { is_released } => is_released,
            })
        };
        let can_end = |&index: &usize| {
            let peers = self.sequence(1 - rank, program[index]).nth(self.place(rank, index));
            let peers = peers.and_then(|index| world.sides[1 - rank].stages.get(index));
            stages[index] == Stage::Started
                && (self.has_failed(world, rank, index)
                    || peers.is_some_and(|stage| *stage != Stage::Deferred))
        };
        let mut events =
            Vec::from_iter((!is_blocked && stages.len() < program.len()).then_some(Event::Make));
        events.extend(self.poll(world, rank).map(|_| Event::Poll));
        events.extend((0..2).filter(can_run).map(Event::Kernel));
        events.extend((0..stages.len()).filter(can_end).map(Event::End));
        events.extend(
            (0..2).filter(|_| rank == 0 && world.first_failed_call.is_none()).map(Event::Fail),
        );
        events
    }
}

impl Model for Scenario {
    type State = World;
    type Move = (usize, Event);

    fn initial(&self) -> World {
        let side =
            Side { queue: StartQueue::default(), stages: Vec::new(), streams: Default::default() };
        World { sides: [side.clone(), side], first_failed_call: None }
    }

    fn moves(&self, world: &World) -> Vec<Self::Move> {
        (0..2)
            .flat_map(|rank| self.events(world, rank).into_iter().map(move |event| (rank, event)))
            .collect()
    }

    fn next(&self, world: &World, &(rank, event): &Self::Move) -> Result<World, &'static str> {
        let mut next = world.clone();
        match event {
            Event::Make => self.make(&mut next, rank)?,
            Event::Poll => {
                let (queue, index) = self.poll(world, rank).unwrap();
                next.sides[rank].queue = queue;
                self.start(&mut next, rank, index)?;
            }
            Event::Kernel(stream) => {
                let (index, is_later) = next.sides[rank].streams[stream].pop_front().unwrap();
                if is_later && world.sides[rank].stages[index] == Stage::Started {
                    return Err("a result is read before it is there");
                }
            }
            Event::End(index) => self.end(&mut next, rank, index),
            Event::Fail(first_call) => next.first_failed_call = Some(first_call),
        }
        Ok(next)
    }

    fn is_proper_end(&self, world: &World) -> bool {
        world.sides.iter().zip(&self.programs).all(|(side, program)| {
            side.stages.iter().filter(|stage| matches!(stage, Stage::Ended { .. })).count()
                == program.len()
                && side.streams.iter().all(VecDeque::is_empty)
        })
    }

    fn is_owed(&self, (_, event): &Self::Move) -> bool {
        !matches!(event, Event::Fail(_))
    }
}

/// The number of states, or what is wrong.
fn explore(programs: &[Vec<Request>; 2], bug: Option<Bug>) -> Result<usize, &'static str> {
    match exhaust(&Scenario { programs: programs.clone(), bug }, usize::MAX) {
        Outcome::Proved { states } => Ok(states),
        Outcome::Refuted { defect: Defect::Broken(flaw), .. } => Err(flaw),
        Outcome::Refuted { defect: Defect::Deadlock, .. } => Err("deadlock"),
        other => panic!("{other}"),
    }
}

/// One group's calls of every kind; two groups in opposite orders; and messages that calls depend on.
fn programs() -> [[Vec<Request>; 2]; 3] {
    use Memory::{Device, Host, Ordered};
    let call = |group, memory| Request { group, sequence: Sequence::Calls, memory, blocks: false };
    let message =
        |memory, blocks| Request { group: 0, sequence: Sequence::Messages, memory, blocks };
    [
        [
            vec![call(0, Ordered(0)), call(0, Device(1)), call(0, Host), call(0, Ordered(0))],
            vec![call(0, Device(0)), call(0, Ordered(0)), call(0, Host), call(0, Device(1))],
        ],
        [
            vec![call(0, Ordered(0)), call(1, Ordered(1)), call(1, Device(0))],
            vec![call(1, Device(0)), call(1, Device(0)), call(0, Ordered(0))],
        ],
        [
            vec![
                call(0, Device(0)),
                call(0, Device(0)),
                message(Device(1), false),
                message(Host, true),
            ],
            vec![
                message(Host, true),
                message(Device(0), true),
                call(0, Device(0)),
                call(0, Ordered(0)),
            ],
        ],
    ]
}

#[test]
fn requests_start_in_order_after_earlier_work_and_no_stream_is_left_waiting() {
    let states = programs().map(|programs| {
        explore(&programs, None).unwrap_or_else(|flaw| panic!("{programs:?}: {flaw}"))
    });
    summarise(format!(
        "start queue, 2 ranks, 2 streams, a failure at any point: {states:?} states"
    ));
}

#[test]
fn bugs_in_starting_device_requests_are_refuted() {
    for (bug, program, flaw) in [
        (Bug::NoWaitForEarlierWork, 1, "a buffer is used before it is written"),
        (Bug::AnyFailureDooms, 1, "a buffer is used before it is written"),
        (Bug::HostOvertakes, 0, "a request has overtaken another"),
        (Bug::EndReportedAtStart, 0, "a group has two calls on the device"),
        (Bug::ReleasedAtStart, 0, "a result is read before it is there"),
        (Bug::KeptAfterFailure, 0, "deadlock"),
        (Bug::GroupsTakeTurns, 1, "deadlock"),
        (Bug::MessagesBehindCalls, 2, "deadlock"),
    ] {
        assert_eq!(explore(&programs()[program], Some(bug)), Err(flaw), "{bug:?}");
        summarise(format!("mutant refuted, {flaw}: {bug:?}"));
    }
}
