//! What the workers of one rank share, as a pure machine.

use alloc::{collections::VecDeque, vec, vec::Vec};

use super::{Batch, Tally, Termination};
use crate::Rank;

/// While more than this waits in the inboxes no more is taken in, and while more waits there or for
/// the network nothing is produced. Handlers are never held up, so inboxes always drain.
const BACKLOG_BYTES: usize = 4 << 20;

/// What a worker could do besides handling items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stance {
    /// Its source of items has not run dry.
    pub can_produce: bool,
    /// It holds items that it has not handed in.
    pub has_unsent: bool,
}

/// What a worker is to do next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Chore {
    /// Call the handler for each of these.
    Handle(Batch),
    /// Call its source.
    Produce,
    /// Hand in its batches though they are not full, as it is about to be idle.
    Flush,
}

/// Sorts batches into inboxes, hands out chores, and takes part in the waves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Depot {
    rank: Rank,
    desks: Vec<Desk>,
    /// Batches for other ranks, oldest first.
    outgoing: VecDeque<(Rank, Batch)>,
    /// The bytes in all inboxes, and those for other ranks that have not left.
    unhandled_bytes: usize,
    unsent_bytes: usize,
    termination: Termination,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Desk {
    notices: VecDeque<Batch>,
    batches: VecDeque<Batch>,
    /// Its worker has found nothing to do, holds nothing, and has been sent nothing since.
    is_idle: bool,
}

impl Depot {
    /// The depot of `rank`, whose workers are all busy until they have asked for a chore.
    pub fn new(rank: Rank, workers: usize) -> Self {
        Self {
            rank,
            desks: vec![Desk::default(); workers],
            outgoing: VecDeque::new(),
            unhandled_bytes: 0,
            unsent_bytes: 0,
            termination: Termination::default(),
        }
    }

    /// How many workers it serves.
    pub fn workers(&self) -> usize {
        self.desks.len()
    }

    /// Takes a batch from a worker. That must come before the worker asks for its next chore.
    pub fn hand_in(&mut self, to: Rank, batch: Batch) {
        if to == self.rank {
            return self.deliver(batch);
        }
        self.termination.note_sent(batch.count);
        self.unsent_bytes += weight(&batch);
        self.outgoing.push_back((to, batch));
    }

    /// A batch has come from another rank.
    pub fn handle_arrival(&mut self, batch: Batch) {
        self.termination.note_received(batch.count);
        self.deliver(batch);
    }

    /// The next batch to send, and the weight to report when it has left.
    pub fn poll_outgoing(&mut self) -> Option<(Rank, Batch, usize)> {
        self.outgoing.pop_front().map(|(to, batch)| {
            let weight = weight(&batch);
            (to, batch, weight)
        })
    }

    /// A batch of this weight has left.
    pub fn handle_sent(&mut self, weight: usize) {
        self.unsent_bytes -= weight;
    }

    /// Whether more batches should be taken in from other ranks.
    pub fn has_room(&self) -> bool {
        self.unhandled_bytes <= BACKLOG_BYTES
    }

    /// Whether workers may produce.
    pub fn keeps_up(&self) -> bool {
        self.has_room() && self.unsent_bytes <= BACKLOG_BYTES
    }

    /// The tag of the items that `worker` would get next, if any are waiting.
    pub fn next_tag(&self, worker: usize) -> Option<u32> {
        let desk = &self.desks[worker];
        desk.notices.front().or(desk.batches.front()).map(|batch| batch.tag)
    }

    /// What `worker`, which has done its last chore, is to do now. It gets at most `most_items` at once.
    pub fn next_chore(
        &mut self,
        worker: usize,
        stance: Stance,
        most_items: usize,
    ) -> Option<Chore> {
        let keeps_up = self.keeps_up();
        let desk = &mut self.desks[worker];
        if let Some(mut batch) = desk.notices.pop_front().or_else(|| desk.batches.pop_front()) {
            self.unhandled_bytes -= weight(&batch);
            if batch.count > most_items {
                let rest = batch.split_off(most_items);
                self.unhandled_bytes += weight(&rest);
                desk.batches.push_front(rest);
            }
            return Some(Chore::Handle(batch));
        }
        match stance {
            Stance { can_produce: true, .. } => keeps_up.then_some(Chore::Produce),
            Stance { has_unsent: true, .. } => Some(Chore::Flush),
            _ => {
                desk.is_idle = true;
                None
            }
        }
    }

    /// Enters the next wave if this rank is idle, or if the others have waited long enough for it.
    pub fn poll_wave(&mut self, is_overdue: bool) -> Option<Tally> {
        let is_idle = self.desks.iter().all(|desk| desk.is_idle);
        if is_idle || is_overdue { self.termination.enter_wave(is_idle) } else { None }
    }

    /// See [`Termination::handle_wave`].
    pub fn handle_wave(&mut self, total: Tally) {
        self.termination.handle_wave(total);
    }

    /// See [`Termination::is_over`].
    pub fn is_over(&self) -> bool {
        self.termination.is_over()
    }

    fn deliver(&mut self, batch: Batch) {
        if let Some(worker) = batch.worker {
            self.unhandled_bytes += weight(&batch);
            self.desks[worker].is_idle = false;
            return self.desks[worker].batches.push_back(batch);
        }
        for desk in &mut self.desks {
            self.unhandled_bytes += weight(&batch);
            desk.is_idle = false;
            desk.notices.push_back(batch.clone());
        }
    }
}

/// About the memory that a batch takes.
fn weight(batch: &Batch) -> usize {
    size_of::<Batch>() + batch.bytes.len()
}
