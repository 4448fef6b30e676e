//! Finds a deadlock without a timeout, by a search of the wait-for graph.
//!
//! A blocked rank asks those that it waits for, and those that they wait for, for a snapshot. If all are
//! blocked and no frame is on its way between any two of them, none can ever go on. Frames are counted at
//! both ends, so the snapshots need not be taken at one time.

use crate::{
    prelude::*,
    proto::Endpoint,
    wire::{Frame, Snapshot},
};

/// How many waits of a cycle an error shows.
const SHOWN: usize = 8;

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct DeadlockSearch {
    /// The program is blocked for as long as none of these has completed.
    blocked_on: Vec<RequestId>,
    round: u32,
    /// Of all ranks that this round has asked.
    snapshots: BTreeMap<Rank, Option<Snapshot>>,
    unanswered: usize,
}

impl Endpoint {
    /// Begins a new round.
    pub(crate) fn search_for_deadlock(&mut self, blocked_on: &[RequestId]) {
        let (rank, search) = (self.links.rank, self.deadlock_search.get_or_insert_default());
        let (blocked_on, round) = (blocked_on.to_vec(), search.round.wrapping_add(1));
        **search =
            DeadlockSearch { blocked_on, round, snapshots: [(rank, None)].into(), unanswered: 1 };
        self.snapshot().inspect(|own| self.handle_snapshot(rank, round, own));
    }

    /// A rank that is not blocked says nothing, and so the round never ends.
    #[cold]
    pub(crate) fn answer_deadlock_query(&mut self, to: Rank, round: u32) {
        if let Some(snapshot) = self.snapshot() {
            self.links
                .send_control(to, Frame::DeadlockReply { round, snapshot: Box::new(snapshot) });
        }
    }

    #[cold]
    pub(crate) fn handle_snapshot(&mut self, from: Rank, round: u32, snapshot: &Snapshot) {
        let Some(search) = self.deadlock_search.as_mut().filter(|search| search.round == round)
        else {
            return;
        };
        // A lower rank searches too, and has no more ranks to ask than this one.
        let is_own_part = snapshot
            .waits_for
            .iter()
            .all(|peer| (self.links.rank..self.next_number).contains(peer));
        let Some(slot @ None) = search.snapshots.get_mut(&from).filter(|_| is_own_part) else {
            return;
        };
        *slot = Some(snapshot.clone());
        search.unanswered -= 1;
        for &peer in &snapshot.waits_for {
            search.snapshots.entry(peer).or_insert_with(|| {
                search.unanswered += 1;
                self.links.connect(peer);
                self.links.send_control(peer, Frame::DeadlockQuery { round });
                None
            });
        }
        if search.unanswered == 0 {
            let all = core::mem::take(&mut search.snapshots).into_iter();
            let all = all.filter_map(|(rank, snapshot)| Some((rank, snapshot?))).collect();
            if !has_frames_in_flight(&all) {
                self.abort(describe(&all));
            }
        }
    }

    /// `None` unless the program is blocked, and no data is moving here.
    fn snapshot(&self) -> Option<Snapshot> {
        let search =
            self.deadlock_search.as_ref().filter(|_| self.links.limits.detects_deadlocks)?;
        let (mut waits, mut waits_for) = (Vec::new(), Vec::new());
        for request in &search.blocked_on {
            let group = self.groups.get(&request.group)?;
            let (what, peers) =
                match group.collectives.running.iter().find(|call| call.request == *request) {
                    Some(call) => (
                        format!("call {}, {}", call.id.number, call.signature.shared()),
                        call.awaited(),
                    ),
                    None => group
                        .p2p
                        .as_ref()?
                        .blocked_on(request.key, &group.members)
                        .map(|(what, peers)| (what, peers.collect()))?,
                };
            let name = group.collectives.name.0.as_ref().filter(|name| !name.is_empty());
            let name = name.map(|name| format!(" of {name}"));
            waits.push(what + &name.unwrap_or_default());
            waits_for.extend(group.members.all_in_job(peers));
        }
        // Calls that the program is not waiting for go on too, and may free a peer.
        for group in self.groups.values() {
            for call in &group.collectives.running {
                if call.is_moving() || group.collectives.vote.is_some() {
                    return None;
                }
                waits_for.extend(group.members.all_in_job(call.awaited()));
            }
        }
        let first = waits_for.iter().copied().find(|&peer| peer != self.links.rank);
        let mut waits_for = distinct(waits_for);
        waits_for.retain(|&peer| !self.links.is_closed(peer));
        waits_for.sort_by_key(|&peer| Some(peer) != first);
        let more = if waits.len() > 1 {
            format!(", or for {} more", waits.len() - 1)
        } else {
            String::new()
        };
        let wait = waits.into_iter().next()? + &more;
        let snapshot = Snapshot { wait, waits_for, frames: self.links.frame_counts().collect() };
        (snapshot.is_well_formed() && !self.links.has_uncounted_frames()).then_some(snapshot)
    }
}

fn has_frames_in_flight(all: &BTreeMap<Rank, Snapshot>) -> bool {
    all.iter().any(|(&rank, own)| {
        own.frames.iter().any(|&(peer, counts)| {
            all.get(&peer).is_some_and(|theirs| theirs.frames_with(rank) != [counts[1], counts[0]])
        })
    })
}

/// Follows each rank's first wait until that comes round.
fn describe(all: &BTreeMap<Rank, Snapshot>) -> Error {
    let (mut cycle, mut seen, mut next) = (Vec::new(), BTreeSet::new(), all.keys().next());
    while let Some(rank) = next.filter(|&&rank| seen.insert(rank)) {
        cycle.push(*rank);
        next = all[rank].waits_for.first();
    }
    cycle.drain(..cycle.iter().take_while(|&rank| next.is_some_and(|next| next != rank)).count());
    let waits =
        cycle.iter().take(SHOWN).map(|rank| format!("rank {rank} waits for {}", all[rank].wait));
    let more = (cycle.len() > SHOWN).then(|| format!("and {} more", cycle.len() - SHOWN));
    let message = format!("deadlock: {}", Vec::from_iter(waits.chain(more)).join("; "));
    Error::new(ErrorKind::Deadlock, cycle, message)
}
