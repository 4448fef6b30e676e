//! The frames that wait for one link, written straight from the callers' buffers.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
};

use mio::net::TcpStream;
use rankwise_core::{
    Rank,
    frame::Frame,
    host::{Host, Ticket},
    wire,
};

use crate::os;

/// The most pieces in one vectored write.
const MOST_PIECES: usize = 64;

#[derive(Default)]
pub(crate) struct Outbox {
    queue: VecDeque<Outgoing>,
    /// How much of the first frame, payload included, has been written.
    written: usize,
    spare_heads: Vec<Vec<u8>>,
}

struct Outgoing {
    /// The encoded frame.
    head: Vec<u8>,
    /// The payload that follows, and its length.
    payload: Option<(Ticket, usize)>,
}

impl Outgoing {
    fn len(&self) -> usize {
        self.head.len() + self.payload.map_or(0, |(_, bytes)| bytes)
    }

    fn pieces<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a [u8]> {
        let payload = self.payload.map(|(ticket, _)| host.payload(ticket));
        std::iter::once(&self.head[..]).chain(payload.into_iter().flatten())
    }
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether a frame has been begun, so that its rest must go on the same link.
    pub fn is_mid_frame(&self) -> bool {
        self.written > 0
    }

    pub fn push(&mut self, frame: &Frame, payload: Option<Ticket>, sealer: Option<&Host>) {
        let mut head = self.spare_heads.pop().unwrap_or_default();
        head.clear();
        wire::encode(frame, &mut head);
        if let Some(host) = sealer {
            wire::seal(&mut head, payload.into_iter().flat_map(|ticket| host.payload(ticket)));
        }
        let outgoing =
            Outgoing { head, payload: payload.map(|ticket| (ticket, frame.payload_bytes())) };
        // A grant must not wait behind bulk data, or the peer's link would run dry.
        let is_bulk = |other: &Outgoing| other.payload.is_some_and(|(_, bytes)| bytes > 0);
        let begun = usize::from(self.is_mid_frame());
        let overtaken =
            self.queue.iter().skip(begun).position(is_bulk).filter(|_| !is_bulk(&outgoing));
        self.queue.insert(overtaken.map_or(self.queue.len(), |index| index + begun), outgoing);
    }

    /// Makes one write, and reports the payloads that it completes.
    pub fn write_to(&mut self, stream: &TcpStream, host: &mut Host) -> io::Result<()> {
        let mut slices = [IoSlice::new(&[]); MOST_PIECES];
        let mut skip = self.written;
        let unwritten =
            self.queue.iter().flat_map(|outgoing| outgoing.pieces(host)).filter_map(|piece| {
                let skipped = skip.min(piece.len());
                skip -= skipped;
                Some(&piece[skipped..]).filter(|rest| !rest.is_empty())
            });
        let count = slices
            .iter_mut()
            .zip(unwritten)
            .map(|(slot, piece)| *slot = IoSlice::new(piece))
            .count();
        self.written += os::send(stream, &slices[..count])?;
        while let Some(outgoing) = self.queue.pop_front_if(|first| first.len() <= self.written) {
            self.written -= outgoing.len();
            self.retire(outgoing, host);
        }
        Ok(())
    }

    /// Drops the frames for `peer` whose calls or sends have failed. One that is half written has to
    /// be finished for the link's sake, and is from a copy.
    pub fn retract(&mut self, peer: Rank, host: &mut Host) {
        let is_dead = |outgoing: &Outgoing, host: &Host| {
            outgoing.payload.is_some_and(|(ticket, _)| !host.is_live(ticket))
        };
        if let Some(torn) =
            self.queue.front_mut().filter(|at| self.written > 0 && is_dead(at, host))
        {
            *torn =
                Outgoing { head: torn.pieces(host).collect::<Vec<_>>().concat(), payload: None };
        }
        self.queue.retain(|outgoing| {
            let is_dead = is_dead(outgoing, host);
            if is_dead && let Ok((frame, _)) = wire::unseal(&mut &outgoing.head[..], false) {
                host.endpoint().handle_unsent(peer, &frame);
            }
            !is_dead
        });
    }

    /// Gives up all frames, as nobody is left to read them.
    pub fn discard(&mut self, host: &mut Host) {
        self.written = 0;
        while let Some(outgoing) = self.queue.pop_front() {
            self.retire(outgoing, host);
        }
    }

    fn retire(&mut self, outgoing: Outgoing, host: &mut Host) {
        if let Some((ticket, _)) = outgoing.payload {
            host.handle_sent(ticket);
        }
        self.spare_heads.push(outgoing.head);
    }
}

#[cfg(test)]
mod tests {
    use rankwise_core::{
        endpoint::{CallId, Purse},
        members::GroupId,
    };

    use super::*;

    #[test]
    fn a_control_frame_overtakes_all_data_that_has_not_begun_to_leave() {
        let ticket =
            Ticket::Parcel { call: CallId { group: GroupId::WORLD, number: 0 }, number: 0 };
        for (written, due) in [(0, [false, true, true]), (1, [true, false, true])] {
            let mut outbox = Outbox::default();
            for _ in 0..2 {
                outbox.push(&Frame::Parcel { note: Vec::new(), bytes: 100 }, Some(ticket), None);
            }
            outbox.written = written;
            outbox.push(&Frame::Credit(Purse::Credit, 1), None, None);
            let is_data: Vec<_> = outbox.queue.iter().map(|next| next.payload.is_some()).collect();
            assert_eq!(is_data, due, "after {written} bytes");
        }
    }
}
