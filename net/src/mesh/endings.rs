//! What the end of a link means: a peer is gone once all its links and rings have ended, and one that
//! cannot be reached may well be alive.

use std::io;

use rankwise_core::{ErrorKind, Rank, host::Host};

use super::Mesh;
use crate::{
    link::Link,
    sockets::{is_cut_off, refusal},
};

impl Mesh {
    /// Ends the dials that have had the timeout, so that the error can name the address.
    pub fn give_up_old_dials(&mut self, host: &mut Host) {
        let timeout = host.endpoint().limits().timeout;
        let is_old = |link: &Link| link.is_connecting && link.opened.elapsed() >= timeout;
        let old = self.links.iter().filter(|(_, link)| is_old(link));
        for (key, rank) in old.map(|(key, link)| (key, link.peer)).collect::<Vec<_>>() {
            self.remove(key, rank);
            self.cut_off(rank, &io::ErrorKind::TimedOut.into(), host);
        }
    }

    pub(super) fn remove(&mut self, key: usize, rank: Rank) {
        let link = self.links.remove(key);
        let peer = self.peers.entry(rank).or_default();
        peer.is_cut_short |= link.is_mid_payload();
        peer.successor.take_if(|successor| *successor == key);
        peer.is_deaf |= peer.link.take_if(|own| *own == key).is_some();
    }

    pub(super) fn dial_failed(&mut self, rank: Rank, error: &io::Error, host: &mut Host) {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset};
        self.peers.entry(rank).or_default().is_deaf = true;
        if matches!(error.kind(), ConnectionRefused | ConnectionReset | BrokenPipe) {
            self.report_if_gone(rank, host);
        } else if is_cut_off(error) {
            self.cut_off(rank, error, host);
        } else {
            let attempt = format_args!("reach rank {rank} at {}", self.addresses[rank]);
            host.endpoint().abort(refusal(self.me, attempt, error));
        }
    }

    pub(super) fn cut_off(&mut self, rank: Rank, error: &io::Error, host: &mut Host) {
        let peer = self.peers.entry(rank).or_default();
        (peer.is_deaf, peer.is_cut_off) = (true, true);
        let problem = format!(
            "cannot be reached at {}: {error}; if that is the wrong address, set RANKWISE_INTERFACE",
            self.addresses[rank]
        );
        host.endpoint().blame(rank, ErrorKind::Timeout, &problem);
    }

    pub(super) fn report_if_gone(&mut self, rank: Rank, host: &mut Host) {
        // Its last words may be on a link that has not been accepted yet.
        self.meet_strangers(host);
        let registry = self.poll.registry();
        let has_ring =
            self.neighbours.as_mut().is_some_and(|rings| rings.hears_from(rank, registry, host));
        if has_ring || self.links.iter().any(|(_, link)| link.peer == rank) {
            return;
        }
        let peer = self.peers.entry(rank).or_default();
        peer.is_deaf = true;
        if !peer.is_cut_off {
            tracing::debug!(rank, "its last link has ended");
            host.handle_closed(rank, peer.is_cut_short);
        }
    }
}
