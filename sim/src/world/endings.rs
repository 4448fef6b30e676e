//! How ranks stop, and how the others learn of it.

use rankwise_core::{Error, ErrorKind, Rank};

use super::{SimEvent, World, programs::Wait, recording::Chain};
use crate::topology::{Fault, NEVER, Time, duration_of};

impl World<'_> {
    pub(super) fn crash(&mut self, rank: Rank) {
        if self.nodes[rank].runtime.is_some() {
            let message = format!("rank {rank} crashed at {:?}", duration_of(self.queue.now()));
            self.nodes[rank].has_crashed = true;
            self.kill(rank, Error::new(ErrorKind::PeerLost, [rank], message));
        }
    }

    /// Puts off all that `rank` has to do. One that never thaws is over, but nobody learns of it.
    pub(super) fn freeze(&mut self, rank: Rank, thaw: Time) {
        if thaw != NEVER {
            return self.wake_at(rank, thaw, Chain::default());
        }
        let kills_it = |fault: &Fault| matches!(*fault, Fault::Crash { rank: at, .. } | Fault::Restart { rank: at, .. } if at == rank);
        let is_doomed = self.faults.iter().any(kills_it);
        if self.nodes[rank].runtime.is_some() && !is_doomed {
            // Its links stay open, as if a frame were still to come.
            self.nodes[rank].in_flight += 1;
            let message = format!("rank {rank} is frozen");
            self.kill(rank, Error::new(ErrorKind::Timeout, [rank], message));
        }
    }

    /// Ends `rank` where it stands. `cause` becomes its result, unless its function has returned.
    pub(super) fn kill(&mut self, rank: Rank, cause: Error) {
        let has_returned = matches!(self.nodes[rank].wait, Wait::Leaving);
        self.leave(rank);
        if !has_returned {
            self.programs.kill(rank, cause);
        }
    }

    pub(super) fn leave(&mut self, rank: Rank) {
        self.record_departure(rank);
        let node = &mut self.nodes[rank];
        (node.runtime, node.wait, node.moved_at) = (None, Wait::Nothing, self.queue.now());
        self.running -= 1;
        self.hang_up_on_applicants(rank);
        self.close_links_if_over(rank);
    }

    pub(super) fn connect(&mut self, rank: Rank, peer: Rank) {
        let node = &mut self.nodes[peer];
        if node.runtime.is_some() || node.in_flight > 0 {
            node.watchers.push(rank as u32);
        } else {
            self.announce_closure(peer, rank, self.queue.now());
        }
    }

    /// One of the frames of `rank` has got as far as it will, or is held up before its receiver.
    #[inline]
    pub(super) fn count_as_landed(&mut self, rank: Rank) {
        self.nodes[rank].in_flight -= 1;
        self.close_links_if_over(rank);
    }

    /// Peers learn that a rank has gone only after all that it sent.
    #[inline]
    fn close_links_if_over(&mut self, rank: Rank) {
        let node = &mut self.nodes[rank];
        if node.in_flight == 0 && node.runtime.is_none() {
            let left_at = node.moved_at;
            for watcher in std::mem::take(&mut node.watchers) {
                if self.nodes[watcher as Rank].runtime.is_some() {
                    self.announce_closure(rank, watcher as Rank, left_at);
                }
            }
        }
    }

    fn announce_closure(&mut self, of: Rank, to: Rank, sent_at: Time) {
        let at = sent_at + self.network.latency(of, to);
        self.queue.schedule(at, SimEvent::Closed(to as u32, of as u32));
    }

    pub(super) fn learn_of_closure(&mut self, rank: Rank, peer: Rank) {
        match self.network.outages.holds_until(peer, rank, self.queue.now()) {
            Some(NEVER) => {}
            Some(release) => {
                self.queue.schedule(release, SimEvent::Closed(rank as u32, peer as u32));
            }
            None => {
                self.mix_into_digest(1, rank, peer as u64);
                let stream = self.streams.as_mut().zip(self.nodes[rank].runtime.as_mut());
                let is_cut_short =
                    stream.is_some_and(|(streams, runtime)| streams.close(peer, rank, runtime));
                self.with_runtime(rank, |runtime| runtime.handle_closed(peer, is_cut_short));
            }
        }
    }
}
