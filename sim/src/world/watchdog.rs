//! Ends waits that nothing else would end soon: deadlocks, and ranks that poll for ever.

use std::time::Duration;

use rankwise_core::{
    Error, ErrorKind, Rank,
    proto::{Event, GroupRecord},
    runtime::Reply,
    types::Envelope,
};

use super::{
    SimEvent, World,
    deadlock::{Deadlock, Unreceived, WaitChain, Waits, keep_the_stuck, name_group},
    programs::Wait,
};
use crate::topology::{NEVER, Time, duration_of, time_of};

/// Within this, ranks find a mismatch or a loss by themselves, and name it better.
pub(super) const DIAGNOSIS: Duration = Duration::from_secs(2);

pub(super) struct Watchdog {
    /// For how long nothing must have moved at a rank, for it to be part of a deadlock.
    quiet: Time,
    /// For how long nothing must have moved at all, for the job to be hung.
    silence: Time,
    moved_at: Time,
    next_look: Time,
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        let silence = 4 * time_of(timeout) + 5 * time_of(DIAGNOSIS);
        Self { quiet: time_of(timeout.min(DIAGNOSIS)), silence, moved_at: 0, next_look: NEVER }
    }
}

impl World<'_> {
    /// The program of `rank` has gone on, or data has come or gone.
    #[inline]
    pub(super) fn note_movement(&mut self, rank: Rank) {
        let (now, node) = (self.queue.now(), &mut self.nodes[rank]);
        if node.runtime.is_some() {
            (node.moved_at, self.watchdog.moved_at) = (now, now);
            self.watch_by(now + self.watchdog.quiet);
        }
    }

    #[inline]
    fn watch_by(&mut self, time: Time) {
        if time < self.watchdog.next_look {
            self.watchdog.next_look = time;
            self.queue.schedule(time, SimEvent::Watch);
        }
    }

    pub(super) fn watch(&mut self) {
        let (now, Watchdog { quiet, silence, moved_at, next_look }) =
            (self.queue.now(), &self.watchdog);
        let (quiet, silence, moved_at) = (*quiet, *silence, *moved_at);
        if now != *next_look {
            return;
        }
        self.watchdog.next_look = NEVER;
        let work = self.nodes.iter().map(|node| match node.wait {
            Wait::Work(end) => end,
            _ => node.busy_until,
        });
        let calm_from = work.fold(moved_at.max(self.network.outages.last_end()), Time::max);
        if now >= calm_from + silence && self.packets.is_empty() {
            // A call with a longer timeout of its own ends by itself.
            let runtimes = self.nodes.iter_mut().filter_map(|node| node.runtime.as_mut());
            let timeouts = runtimes.filter_map(|runtime| runtime.endpoint.poll_timeout());
            if let Some(due) = timeouts.max().map(time_of).filter(|&due| due + silence > now) {
                return self.watch_by(due + silence);
            }
            return self.stop_the_rest();
        }
        self.break_deadlock();
        let looks = [moved_at + quiet, calm_from + quiet, calm_from + silence];
        self.watch_by(looks.into_iter().find(|&look| look > now).unwrap_or(now + silence));
    }

    /// Fails the calls of ranks that wait for each other, as their timeouts would later.
    fn break_deadlock(&mut self) {
        let (now, quiet) = (self.queue.now(), self.watchdog.quiet);
        let mut stuck = Waits::new();
        for (rank, node) in self.nodes.iter_mut().enumerate() {
            if let (Wait::Call(_) | Wait::Command(_) | Wait::Leaving, Some(runtime)) =
                (&node.wait, &mut node.runtime)
                && node.in_flight == 0
                && node.moved_at + quiet <= now
                && !self.network.outages.disturb(rank, now - quiet..now)
            {
                let groups = runtime.endpoint.flight_record();
                stuck.insert(rank, groups.iter().flat_map(|group| waits_in(group, rank)).collect());
            }
        }
        keep_the_stuck(&mut stuck);
        let late = if stuck.is_empty() { Vec::new() } else { self.programs.late_callers() };
        for &rank in &late {
            self.resume(rank, Ok(Reply::Pending));
            self.drain(rank);
        }
        stuck.retain(|_, _| late.is_empty());
        let site = |rank: Rank| self.programs.locate(self.nodes[rank].site);
        let Some(WaitChain { waiters: cycle, .. }) = WaitChain::of(&stuck, site) else { return };
        let runtimes =
            stuck.keys().filter_map(|&rank| Some((rank, self.nodes[rank].runtime.as_ref()?)));
        let groups = runtimes.flat_map(|(rank, runtime)| {
            runtime.endpoint.flight_record().into_iter().map(move |group| (rank, group))
        });
        let unreceived = Unreceived::describe_some(
            groups.flat_map(|(rank, group)| unreceived_in(&group, rank)).collect(),
        );
        let since = cycle.iter().map(|waiter| self.nodes[waiter.rank].moved_at).max();
        let deadlock = Deadlock { cycle, since: duration_of(since.unwrap_or(now)), unreceived };
        // A shorter timeout is about to pass anyway.
        if quiet == time_of(DIAGNOSIS) && self.cluster.has_processes {
            self.end_for(&deadlock);
        } else if quiet == time_of(DIAGNOSIS) {
            self.fail_for(&deadlock, &stuck);
        }
        self.tally.deadlock.get_or_insert(deadlock);
    }

    fn end_for(&mut self, deadlock: &Deadlock) {
        let at_fault = deadlock.cycle.iter().map(|waiter| waiter.rank);
        let error = Error::new(ErrorKind::Deadlock, at_fault, "the job is deadlocked");
        for rank in 0..self.nodes.len() {
            if self.nodes[rank].runtime.is_some() {
                self.kill(rank, error.clone());
            }
        }
    }

    fn fail_for(&mut self, deadlock: &Deadlock, stuck: &Waits) {
        let at_fault = deadlock.cycle.iter().map(|waiter| waiter.rank);
        let error = Error::new(ErrorKind::Timeout, at_fault, deadlock.to_string());
        for &rank in stuck.keys() {
            let Some(runtime) = &mut self.nodes[rank].runtime else { continue };
            for GroupRecord { group, waits, .. } in runtime.endpoint.flight_record() {
                if !waits.is_empty() {
                    runtime.handle(Event::Fail(group, error.clone()));
                }
            }
        }
        stuck.keys().for_each(|&rank| self.drain(rank));
    }

    pub(super) fn stop_the_rest(&mut self) {
        let silence = duration_of(self.queue.now() - self.watchdog.moved_at);
        for rank in 0..self.nodes.len() {
            if self.nodes[rank].runtime.is_none() {
                continue;
            }
            let message = if self.network.outages.frozen_until(rank, self.queue.now()).is_some() {
                format!("rank {rank} is frozen")
            } else {
                self.tally.evidence.hung.push((rank, self.programs.locate(self.nodes[rank].site)));
                format!(
                    "rank {rank} hangs: it still polls or waits, and nothing has moved for {silence:.0?}"
                )
            };
            self.kill(rank, Error::new(ErrorKind::Timeout, [rank], message));
        }
    }
}

/// The calls in which `rank` waits in a group, each with the ranks of the job that could end it.
fn waits_in(group: &GroupRecord, rank: Rank) -> impl Iterator<Item = (String, Vec<Rank>)> {
    // In a larger group, listing the peers of every receive from any peer would take too long.
    const MOST_PEERS: usize = 4096;
    let (members, is_alive) = (&group.members, group.error.is_none());
    group.waits.iter().filter(move |_| is_alive).map(move |wait| {
        let in_job = |member| members.in_job(member);
        let peers = match (&wait.peers[..], wait.call) {
            ([], None) if members.size() <= MOST_PEERS => {
                (0..members.size()).map(in_job).filter(|&peer| peer != rank).collect()
            }
            (peers, _) => peers.iter().copied().map(in_job).collect(),
        };
        let number = wait.call.map(|number| format!("call {number}, ")).unwrap_or_default();
        let place = name_group(group.group, group.name.as_deref(), members);
        (format!("{number}{}{place}", wait.what), peers)
    })
}

fn unreceived_in(group: &GroupRecord, to: Rank) -> Vec<Unreceived> {
    let describe = |&(from, Envelope { tag, contents, .. }): &(Rank, Envelope)| {
        let mut filters = group.waits.iter().filter_map(|wait| wait.filter);
        let awaited = filters.find_map(|filter| filter.misses(from, tag));
        let from = group.members.in_job(from);
        let group = name_group(group.group, group.name.as_deref(), &group.members);
        Unreceived { from, to, tag, contents, group, site: None, awaited }
    };
    group.unreceived.iter().map(describe).collect()
}
