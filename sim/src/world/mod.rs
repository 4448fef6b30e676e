//! The event loop: every rank's endpoint, joined by the network.

mod channel;
mod cluster;
mod deadlock;
mod endings;
mod event_queue;
mod leftovers;
mod newcomers;
mod packets;
mod programs;
mod recording;
mod report;
mod watchdog;

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use rankwise_core::{
    Rank,
    plan::Site,
    proto::{Event, SharedPlans},
    runtime::{Reply, Runtime},
};
use slab::Slab;

pub(crate) use self::report::GroupFailure;
pub use self::{
    cluster::{Cluster, Payload},
    deadlock::{Deadlock, Unreceived, WaitChain, Waiter, Waits, at, name_group, name_message},
    programs::{CallSite, Programs, Yield},
    report::{CriticalPath, Report},
};
use self::{
    event_queue::EventQueue,
    leftovers::Leftovers,
    packets::Packet,
    programs::{LEAST_GLANCE, Wait},
    recording::Chain,
    watchdog::Watchdog,
};
use crate::{
    channel::{Network, Purpose, Rng, Streams},
    topology::{Fault, NEVER, Time, duration_of, time_of},
    trace::Trace,
};

const DEVICE_POLL: Time = 1_000_000;
const EVENTS_PER_PROGRESS: u32 = 1 << 16;

/// An event, with the number of the rank or packet that it is about.
#[derive(Clone, Copy)]
enum SimEvent {
    Start(u32),
    Crash(u32),
    Restart(u32),
    Reset(u32),
    /// The end of a glance.
    Glance(u32),
    /// The end of some work, or of a freeze.
    Wake(u32),
    Tick(u32),
    /// A look at a device that is at work.
    Poll(u32),
    /// A look for deadlocks and hangs.
    Watch,
    /// A rank learns that a peer has gone.
    Closed(u32, u32),
    Depart(u32),
    /// A payload reaches its next link.
    Hop(u32),
    Sent(u32),
    Arrive(u32),
    /// A rank reads what a stream from a peer has brought.
    Read(u32, u32),
}

#[derive(Default)]
struct Node {
    /// `None` once the rank has exited or crashed.
    runtime: Option<Box<Runtime>>,
    wait: Wait,
    /// That of its last command.
    site: CallSite,
    glance: Time,
    next_tick: Time,
    /// Its sends, and its program's going on, wait for the work that it has been given.
    busy_until: Time,
    /// When it is next woken, and what has led to that.
    next_wake: Time,
    chain: Chain,
    /// When its program last went on, or data last came or went. Once it has left, when it did.
    moved_at: Time,
    /// Its frames that have yet to reach their receivers.
    in_flight: u32,
    is_polling: bool,
    has_crashed: bool,
    /// The ranks that would notice it going.
    watchers: Vec<u32>,
}

impl Node {
    fn new(runtime: Option<Box<Runtime>>) -> Self {
        Self {
            runtime,
            glance: LEAST_GLANCE,
            next_tick: NEVER,
            next_wake: NEVER,
            ..Self::default()
        }
    }
}

pub(crate) struct World<'a> {
    cluster: &'a Cluster,
    programs: &'a mut dyn Programs,
    nodes: Vec<Node>,
    site: Site,
    applicants: BTreeMap<Rank, newcomers::Waiting>,
    network: Network,
    streams: Option<Streams>,
    queue: EventQueue<SimEvent>,
    packets: Slab<Packet>,
    common_plans: SharedPlans,
    faults: Vec<Fault>,
    /// What has led to the event at hand.
    chain: Chain,
    watchdog: Watchdog,
    /// How soon after any event a rank looks at its clock.
    tick_delay: Time,
    running: usize,
    /// For a trace or a hunt: each rank's open span, and how many of its failures have been noted.
    notes: Vec<(Option<usize>, u64)>,
    /// For a hunt: who has told whom of a failure.
    notices: HashSet<(Rank, Rank)>,
    leftovers: Option<Leftovers>,
    /// See [`Fault::Pauses`].
    pauses: Option<(Rng, Time)>,
    tally: Report<()>,
}

impl<'a> World<'a> {
    /// Runs `programs` to their end. The report has everything but their results.
    pub fn run(cluster: &'a Cluster, site: &Site, programs: &'a mut dyn Programs) -> Report<()> {
        let mut world = Self::new(cluster, site, programs);
        for fault in &world.faults {
            let (at, event) = match *fault {
                Fault::Crash { rank, at } => (at, SimEvent::Crash(rank as u32)),
                Fault::Restart { rank, at } => (at, SimEvent::Restart(rank as u32)),
                Fault::Reset { rank, at } => (at, SimEvent::Reset(rank as u32)),
                _ => continue,
            };
            world.queue.schedule(time_of(at), event);
        }
        for rank in 0..cluster.ranks {
            world.drain(rank);
            world.queue.schedule(0, SimEvent::Start(rank as u32));
        }
        while world.running > 0 {
            for _ in 0..EVENTS_PER_PROGRESS {
                match world.running {
                    0 => break,
                    _ => world.handle_next(),
                }
            }
            if world.tally.messages > cluster.most_messages {
                world.stop_the_rest();
            }
            if let Some(progress) = &cluster.progress {
                progress.0(world.tally.messages, duration_of(world.queue.now()));
            }
        }
        world.tally.evidence.leftover =
            world.leftovers.take().and_then(|all| all.first(world.programs));
        world.into_report()
    }

    fn new(cluster: &'a Cluster, site: &Site, programs: &'a mut dyn Programs) -> Self {
        let (ranks, faults) = (cluster.ranks, cluster.all_faults());
        let limits = cluster.limits_under(&faults);
        let node =
            |rank| Node::new(Some(cluster.adapt(Runtime::new(rank, ranks, limits, site.clone()))));
        let resets = faults.iter().any(|fault| matches!(fault, Fault::Reset { .. }));
        let topologies = cluster.breakdowns().expect("the settings have been checked").topologies;
        let takes_notes = cluster.traces || cluster.notes_failures;
        let Cluster { seed, checksum, .. } = *cluster;
        Self {
            cluster,
            programs,
            nodes: (0..ranks).map(node).collect(),
            site: site.clone(),
            applicants: BTreeMap::new(),
            network: Network::new(&topologies, ranks, &faults, seed, checksum),
            streams: faults.contains(&Fault::Stream).then(|| Streams::new(seed, checksum, resets)),
            queue: EventQueue::new(),
            packets: Slab::new(),
            common_plans: SharedPlans::default(),
            leftovers: cluster.finds_leftovers.then(|| Leftovers::new(ranks)),
            pauses: faults.iter().find_map(|fault| match *fault {
                Fault::Pauses(longest) => Some((Rng::new(seed, Purpose::Pauses), time_of(longest))),
                _ => None,
            }),
            faults,
            chain: Chain::default(),
            watchdog: Watchdog::new(limits.timeout),
            tick_delay: time_of(Duration::from_millis(10).min(limits.timeout / 16)),
            running: ranks,
            notes: vec![(None, 0); if takes_notes { ranks } else { 0 }],
            notices: HashSet::new(),
            tally: Report {
                trace: cluster.traces.then(|| Trace::new(ranks)),
                ..Report::of(Vec::new())
            },
        }
    }

    #[inline]
    fn handle_next(&mut self) {
        let Some(event) = self.queue.advance() else { return self.stop_the_rest() };
        let now = self.queue.now();
        self.chain = Chain::default();
        match event {
            SimEvent::Start(rank) => match self.network.outages.frozen_until(rank as Rank, now) {
                Some(NEVER) => self.drain(rank as Rank),
                Some(thaw) => self.queue.schedule(thaw, event),
                None => {
                    self.resume(rank as Rank, Ok(Reply::Done));
                    self.drain(rank as Rank);
                    self.nodes[rank as usize]
                        .runtime
                        .iter_mut()
                        .for_each(|runtime| runtime.endpoint.trim());
                }
            },
            SimEvent::Glance(rank) => {
                let node = &self.nodes[rank as usize];
                if matches!(node.wait, Wait::Glance(_, end) if end == now) {
                    self.chain = node.chain;
                    self.with_runtime(rank as Rank, Runtime::wake);
                }
            }
            SimEvent::Wake(rank) => self.wake(rank as Rank),
            SimEvent::Crash(rank) => self.crash(rank as Rank),
            SimEvent::Restart(place) => self.restart(place as Rank),
            SimEvent::Reset(place) => self.reset(self.network.places.occupant(place as Rank)),
            SimEvent::Poll(rank) => {
                self.nodes[rank as usize].is_polling = false;
                self.drain(rank as Rank);
            }
            SimEvent::Tick(rank) => self.tick(rank as Rank),
            SimEvent::Watch => self.watch(),
            SimEvent::Closed(rank, peer) => self.learn_of_closure(rank as Rank, peer as Rank),
            SimEvent::Depart(packet) => self.depart(packet),
            SimEvent::Hop(packet) => self.hop(packet),
            SimEvent::Sent(packet) => self.sent(packet),
            SimEvent::Arrive(packet) => self.arrive(packet),
            SimEvent::Read(rank, peer) => self.read(rank as Rank, peer as Rank, true),
        }
    }

    /// Lets a live rank take an event, and then do all that follows from it.
    fn with_runtime(&mut self, rank: Rank, event: impl FnOnce(&mut Runtime)) {
        if let Some(runtime) = &mut self.nodes[rank].runtime {
            event(runtime);
            self.drain(rank);
        }
    }

    fn drain(&mut self, rank: Rank) {
        let now = self.queue.now();
        if let Some(thaw) = self.network.outages.frozen_until(rank, now) {
            return self.freeze(rank, thaw);
        }
        loop {
            self.carry_out(rank);
            let node = &mut self.nodes[rank];
            let Some(runtime) = node.runtime.as_mut().filter(|runtime| runtime.has_wakeup()) else {
                break;
            };
            if node.busy_until > now {
                let until = node.busy_until;
                self.wake_at(rank, until, self.chain.working(until - now));
                break;
            }
            runtime.take_wakeup();
            self.look_at_wait(rank);
        }
        let node = &mut self.nodes[rank];
        if node.runtime.as_deref().is_some_and(Runtime::is_busy)
            && !std::mem::replace(&mut node.is_polling, true)
        {
            self.queue.schedule(now + DEVICE_POLL, SimEvent::Poll(rank as u32));
        }
        self.tick_by(rank, now + self.tick_delay);
    }

    fn carry_out(&mut self, rank: Rank) {
        self.with_channel(rank, |runtime, channel| runtime.dispatch(channel));
        self.note_failures(rank);
    }

    fn give_work(&mut self, rank: Rank, work: Time) {
        let node = &mut self.nodes[rank];
        node.busy_until = node.busy_until.max(self.queue.now()) + work;
    }

    fn wake_at(&mut self, rank: Rank, time: Time, chain: Chain) {
        let node = &mut self.nodes[rank];
        node.chain = chain;
        if std::mem::replace(&mut node.next_wake, time) != time {
            self.queue.schedule(time, SimEvent::Wake(rank as u32));
        }
    }

    fn wake(&mut self, rank: Rank) {
        let node = &mut self.nodes[rank];
        if node.next_wake == self.queue.now() {
            node.next_wake = NEVER;
        }
        self.chain = node.chain;
        if node.wait.end().is_some_and(|end| end <= self.queue.now()) {
            node.runtime.iter_mut().for_each(|runtime| runtime.wake());
        }
        self.drain(rank);
    }

    fn tick(&mut self, rank: Rank) {
        let now = self.queue.now();
        let node = &mut self.nodes[rank];
        let (Some(runtime), true) = (&mut node.runtime, node.next_tick == now) else { return };
        if let Some(thaw) = self.network.outages.frozen_until(rank, now) {
            node.next_tick = NEVER;
            return self.freeze(rank, thaw);
        }
        runtime.handle(Event::Tick(duration_of(now)));
        let due = runtime.endpoint.poll_timeout();
        self.drain(rank);
        self.nodes[rank].next_tick = NEVER;
        // With no call left to watch, the program has been resumed and may have made another.
        let wait = due.map_or(self.tick_delay, |due| time_of(due.saturating_sub(duration_of(now))));
        self.tick_by(rank, now + wait);
    }

    fn tick_by(&mut self, rank: Rank, time: Time) {
        let node = &mut self.nodes[rank];
        if time < node.next_tick && node.runtime.is_some() {
            node.next_tick = time;
            self.queue.schedule(time, SimEvent::Tick(rank as u32));
        }
    }
}
