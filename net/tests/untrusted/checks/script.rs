//! Reads bytes as things that happen to a job.
//!
//! Random bytes almost never carry a running call's signature. So most events take a frame that a
//! runtime really sent, and change it a little.

use std::time::Duration;

use rankwise_core::{
    Rank, op,
    proto::Event,
    runtime::{BoundMessage, Command, Storage},
    types::{Filter, GroupId, Members, MessageOp},
};

use super::job::{Job, Packet, RANKS};

const OTHER_GROUP: GroupId = GroupId(1);

struct Script<'a>(&'a [u8]);

impl<'a> Script<'a> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or_default()
    }

    fn below(&mut self, bound: usize) -> usize {
        usize::from(self.byte()) % bound.max(1)
    }

    fn bytes(&mut self) -> &'a [u8] {
        let length = self.below(256).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    fn pair(&mut self) -> (Rank, Rank) {
        let pair = self.below(RANKS * RANKS);
        (pair / RANKS, pair % RANKS)
    }

    fn packet(&mut self, job: &mut Job) -> Option<Packet> {
        job.in_flight.remove(self.below(job.in_flight.len()))
    }
}

/// Returns every frame that a runtime sent, with its payload.
pub fn play(script: &[u8]) -> Vec<Vec<u8>> {
    let (mut job, mut script) = (Job::new(), Script(script));
    for rank in 0..RANKS {
        job.begin(rank, Command::Join(OTHER_GROUP, Members::all(RANKS)));
    }
    start_call(&job, 0, 30, None);
    start_message(&job, (1, 0), 4, 3);
    start_message(&job, (2, 0), 30, 3);
    start_message(&job, (0, 1), 30, 3);
    if script.below(8) == 0 {
        stall_across_groups(&mut job);
    }
    while !script.0.is_empty() {
        job.drain();
        happen(&mut job, &mut script);
    }
    job.drain();
    for rank in 0..RANKS {
        job.runtime(rank).endpoint.flight_record();
        job.runtime(rank).handle(Event::LeaveAll);
        (0..RANKS).for_each(|peer| job.close(peer, rank));
    }
    job.drain();
    job.sent
}

fn happen(job: &mut Job, script: &mut Script<'_>) {
    match script.below(32) {
        0..=7 => {
            deliver_in_order(job, 1 + script.below(8));
        }
        kind @ 8..=19 => {
            let Some(mut packet) = script.packet(job) else { return };
            let at = script.below(packet.bytes.len());
            match kind {
                8 => return,
                9 | 10 => job.in_flight.push_back(packet.clone()),
                11 => (packet.from, packet.to) = script.pair(),
                12 | 13 => packet.bytes[at] ^= 1 << script.below(8),
                14 => packet.bytes[at] = script.byte(),
                15 => packet.bytes[at..].iter_mut().take(script.below(9)).for_each(|at| *at = 0xff),
                16 => {
                    // Time passes and other frames arrive while this one is only half there.
                    let rest = Packet { bytes: packet.bytes.split_off(at), ..packet };
                    job.in_flight.push_front(rest);
                }
                _ => {}
            }
            job.deliver(packet.from, packet.to, &packet.bytes);
        }
        20 => {
            let (from, to) = script.pair();
            job.deliver(from, to, script.bytes());
        }
        21..=23 => job.pass_time(Duration::from_millis(10 * u64::from(script.byte()))),
        24 => start_call(job, script.below(8), script.below(40), None),
        25 => wait_for_message(job, script.pair(), [GroupId::WORLD, OTHER_GROUP][script.below(2)]),
        26 => start_call(job, script.below(8), script.below(40), Some(script.below(RANKS))),
        27 | 28 => start_message(job, script.pair(), script.below(40), script.byte()),
        29 | 30 => {
            let (ranks, shrinks) = (script.byte(), script.below(2) == 0);
            for rank in (0..RANKS).filter(|rank| ranks >> rank & 1 == 0) {
                let (group, flags) = (GroupId::WORLD, 1);
                job.begin(rank, Command::Agree { group, flags, shrinks, timeout: None });
            }
        }
        _ => match (script.below(4), script.pair()) {
            (0, (rank, _)) => job.comms[rank].abort(),
            (1, (rank, _)) => job.runtime(rank).handle(Event::LeaveAll),
            (2, (rank, _)) => job.runtime(rank).handle(Event::Goodbye),
            (_, (from, to)) => job.close(from, to),
        },
    }
}

fn deliver_in_order(job: &mut Job, most: usize) {
    for _ in 0..most {
        job.drain();
        let Some(Packet { from, to, bytes }) = job.in_flight.pop_front() else { break };
        job.deliver(from, to, &bytes);
    }
}

/// Rank 0's timeout passes while rank 1 waits in another group. Random events seldom get that far.
fn stall_across_groups(job: &mut Job) {
    wait_for_message(job, (1, 0), OTHER_GROUP);
    wait_for_message(job, (2, 1), GroupId::WORLD);
    for seconds in [0, 1, 1] {
        deliver_in_order(job, usize::MAX);
        job.pass_time(Duration::from_secs(seconds));
    }
}

/// On all ranks, or `only` on one. A dropped request goes on.
fn start_call(job: &Job, kind: usize, count: usize, only: Option<Rank>) {
    for comm in job.comms.iter().filter(|comm| only.is_none_or(|rank| rank == comm.rank())) {
        let (block, all) = (|| vec![1_u32; count], || vec![1_u32; RANKS * count]);
        let counts = [count; RANKS];
        match kind {
            0 => drop(comm.iallreduce(block(), op::Sum)),
            1 => drop(comm.iallreduce(vec![rankwise_core::f16::ONE; count], op::Avg)),
            2 => drop(comm.ibroadcast(block(), count % RANKS)),
            3 => drop(comm.iallgather(block(), all())),
            4 => drop(comm.ireduce_scatter(all(), block(), op::Max)),
            5 => drop(comm.ialltoallv(all(), &counts, all(), &counts)),
            6 => drop(comm.iscan(block(), op::Sum)),
            _ => drop(comm.ibarrier()),
        }
    }
}

/// The bits of `sides` choose the send, the receive, and whether that takes any sender.
fn start_message(job: &Job, (from, to): (Rank, Rank), count: usize, sides: u8) {
    if sides & 1 != 0 {
        drop(job.comms[from].isend(vec![7_u32; count], to, 0));
    }
    if sides & 2 != 0 {
        let sender = Some(from).filter(|_| sides & 4 == 0);
        drop(job.comms[to].irecv(vec![0_u32; count], sender, 0));
    }
}

/// Unlike a dropped request, this can time out.
fn wait_for_message(job: &Job, (from, to): (Rank, Rank), group: GroupId) {
    let op = MessageOp::Probe(Filter { peer: Some(from), tag: Some(1.into()) });
    let probe = BoundMessage { group, op, options: Default::default(), storage: Storage::None };
    let command = job.begin(to, Command::Exchange(probe, None));
    job.runtime(to).handle_blocked(&command);
}
