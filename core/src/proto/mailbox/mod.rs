//! What the workers of one rank share, as a pure machine.

mod batch;
mod termination;

pub use self::{batch::Batch, termination::Termination};
use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// While more than this waits in the inboxes no more is taken in, and while more waits there or for
/// the network nothing is produced. Handlers are never held up, so inboxes always drain.
const BACKLOG_BYTES: usize = 4 << 20;

/// What a worker could do besides handling items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct WorkerStatus {
    /// Its source of items has not run dry.
    pub can_produce: bool,
    /// It holds items that it has not handed in.
    pub has_unsent: bool,
}

/// What a worker is to do next.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum WorkUnit {
    /// Call the handler for each of these.
    Handle(Batch),
    /// Call its source.
    Produce,
    /// Hand in its batches though they are not full, as it is about to be idle.
    Flush,
}

/// Sorts batches into inboxes, hands out work units, and takes part in the waves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MailboxState {
    rank: Rank,
    inboxes: Vec<Inbox>,
    /// Batches for other ranks, oldest first.
    outgoing: VecDeque<(Rank, Batch)>,
    /// The bytes in all inboxes, and those for other ranks that have not left.
    unhandled_bytes: usize,
    unsent_bytes: usize,
    termination: Termination,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Inbox {
    notices: VecDeque<Batch>,
    batches: VecDeque<Batch>,
    /// Its worker has found nothing to do, holds nothing, and has been sent nothing since.
    is_idle: bool,
}

impl MailboxState {
    /// The mailbox state of `rank`, whose workers are all busy until they have asked for a work unit.
    pub fn new(rank: Rank, workers: usize) -> Self {
        Self {
            rank,
            inboxes: vec![Inbox::default(); workers],
            outgoing: VecDeque::new(),
            unhandled_bytes: 0,
            unsent_bytes: 0,
            termination: Termination::default(),
        }
    }

    pub fn workers(&self) -> usize {
        self.inboxes.len()
    }

    /// Takes a batch from a worker. That must come before the worker asks for its next work unit.
    pub fn hand_in(&mut self, to: Rank, batch: Batch) {
        if to == self.rank {
            return self.deliver(batch);
        }
        self.termination.note_sent(batch.count);
        self.unsent_bytes += weight(&batch);
        self.outgoing.push_back((to, batch));
    }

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
        let inbox = &self.inboxes[worker];
        inbox.notices.front().or(inbox.batches.front()).map(|batch| batch.tag)
    }

    /// What `worker`, which has done its last work unit, is to do now. It gets at most `most_items` at once.
    pub fn next_unit(
        &mut self,
        worker: usize,
        status: WorkerStatus,
        most_items: usize,
    ) -> Option<WorkUnit> {
        let keeps_up = self.keeps_up();
        let inbox = &mut self.inboxes[worker];
        if let Some(mut batch) = inbox.notices.pop_front().or_else(|| inbox.batches.pop_front()) {
            self.unhandled_bytes -= weight(&batch);
            if batch.count > most_items {
                let rest = batch.split_off(most_items);
                self.unhandled_bytes += weight(&rest);
                inbox.batches.push_front(rest);
            }
            return Some(WorkUnit::Handle(batch));
        }
        match status {
            WorkerStatus { can_produce: true, .. } => keeps_up.then_some(WorkUnit::Produce),
            WorkerStatus { has_unsent: true, .. } => Some(WorkUnit::Flush),
            _ => {
                inbox.is_idle = true;
                None
            }
        }
    }

    /// Enters the next wave if this rank is idle, or if the others have waited long enough for it.
    pub fn poll_wave(&mut self, is_overdue: bool) -> Option<Tally> {
        let is_idle = self.inboxes.iter().all(|inbox| inbox.is_idle);
        if is_idle || is_overdue { self.termination.enter_wave(is_idle) } else { None }
    }

    pub fn handle_wave(&mut self, total: Tally) {
        self.termination.handle_wave(total);
    }

    pub fn is_over(&self) -> bool {
        self.termination.is_over()
    }

    fn deliver(&mut self, batch: Batch) {
        if let Some(worker) = batch.worker {
            self.unhandled_bytes += weight(&batch);
            self.inboxes[worker].is_idle = false;
            return self.inboxes[worker].batches.push_back(batch);
        }
        for inbox in &mut self.inboxes {
            self.unhandled_bytes += weight(&batch);
            inbox.is_idle = false;
            inbox.notices.push_back(batch.clone());
        }
    }
}

/// About the memory that a batch takes.
fn weight(batch: &Batch) -> usize {
    size_of::<Batch>() + batch.bytes.len()
}
