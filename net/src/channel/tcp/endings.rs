//! What the end of a link means. A peer that cannot be reached may well be alive.

use std::{io, time::Duration};

use rankwise_core::{Error, ErrorKind, Rank, proto::Event, runtime::Runtime};

use super::{
    Tcp,
    link::{End, Link},
    new_stream,
};

/// A link that has lasted longer was taken by the peer's listener, though the peer may be frozen.
const PROMPT_HANG_UP: Duration = Duration::from_millis(80);

impl Tcp {
    /// Ends the dials that have had the timeout, so that the error can name the address.
    pub fn give_up_old_dials(&mut self, runtime: &mut Runtime) {
        let timeout = runtime.endpoint.limits().timeout;
        let is_old = |link: &Link| link.is_connecting && link.opened.elapsed() >= timeout;
        let old = self.links.iter().filter(|(_, link)| is_old(link));
        for key in old.map(|(key, _)| key).collect::<Vec<_>>() {
            let rank = self.remove(key).peer;
            self.cut_off(rank, &io::ErrorKind::TimedOut.into(), runtime);
        }
    }

    /// Whether more may yet come from `rank`. Its last frames may be on a link that has not been accepted.
    pub fn hears_from(&mut self, rank: Rank, runtime: &mut Runtime) -> bool {
        self.accept(runtime);
        self.links.iter().any(|(_, link)| link.peer == rank)
    }

    /// Drops further frames for `rank`. Unless it may be alive though its links have ended, returns whether
    /// that was in mid-payload.
    pub fn count_as_gone(&mut self, rank: Rank, runtime: &mut Runtime) -> Option<bool> {
        self.stop_writing(rank, runtime);
        let (empty, peer) = (new_stream(self.me, rank, false), self.peers.get(rank));
        peer.is_gone = !peer.is_cut_off;
        // Its buffers go too, as a job may outlive any number of ranks.
        peer.is_gone.then(|| std::mem::replace(&mut peer.stream, empty).parser.is_mid_payload())
    }

    pub(super) fn handle_end(&mut self, key: usize, end: End, runtime: &mut Runtime) {
        let rank = self.links[key].peer;
        let was_current = self.peers.get(rank).link == Some(key);
        self.remove(key);
        match end {
            End::Garbled(garbled) => {
                runtime.handle(Event::Abort(garbled.error(rank, self.me)));
                self.give_up(rank, runtime);
            }
            End::CutOff(error) if was_current => self.cut_off(rank, &error, runtime),
            _ if was_current => self.redial(rank, runtime),
            _ => self.ended.extend(self.peers.get(rank).is_unwritable.then_some(rank)),
        }
    }

    pub(super) fn remove(&mut self, key: usize) -> Link {
        let link = self.links.remove(key);
        let peer = self.peers.get(link.peer);
        if peer.link.take_if(|own| *own == key).is_some()
            && (link.cursor.is_open() || link.opened.elapsed() > PROMPT_HANG_UP)
        {
            peer.vain_dials = 0;
        }
        link
    }

    /// `rank` is gone, once its other links have ended too.
    pub(super) fn give_up(&mut self, rank: Rank, runtime: &mut Runtime) {
        self.stop_writing(rank, runtime);
        self.ended.push(rank);
    }

    pub(super) fn stop_writing(&mut self, rank: Rank, runtime: &mut Runtime) {
        self.redials.retain(|&(other, _)| other != rank);
        let peer = self.peers.get(rank);
        peer.is_unwritable = true;
        peer.stream.discard(runtime);
    }

    pub(super) fn cut_off(&mut self, rank: Rank, error: &io::Error, runtime: &mut Runtime) {
        self.peers.get(rank).is_cut_off = true;
        let message = format!(
            "rank {rank} cannot be reached at {}: {error}; if that is the wrong address, set \
             RANKWISE_INTERFACE",
            self.addresses[rank]
        );
        runtime.handle(Event::Unreachable(rank, Error::new(ErrorKind::Timeout, [rank], message)));
        self.stop_writing(rank, runtime);
    }
}
