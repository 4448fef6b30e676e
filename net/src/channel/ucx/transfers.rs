//! Frames as active messages. A payload goes from its sender's buffer, and a large one straight into its
//! receiver's, so UCX borrows both until it says otherwise.

use rankwise_core::{
    Rank,
    proto::Event,
    runtime::{Garbled, Incoming, PayloadId, Runtime},
    wire::{self, Frame},
};

use super::{
    Ucx,
    api::Status,
    inbox::Rendezvous,
    peer::{State, TAG_BYTES},
    worker::Pieces,
};

/// A longer payload goes by a rendezvous.
const EAGER_BYTES: usize = 64 << 10;
/// Up to so many bytes are quicker to copy behind the header than to send from where they are.
const INLINE_BYTES: usize = 128;
const MOST_SPARE_BUFFERS: usize = 32;

/// What belongs to one of UCX's requests.
pub(super) struct Operation {
    pub peer: Rank,
    kind: Kind,
    buffers: Buffers,
}

enum Kind {
    Send(Option<PayloadId>),
    /// Into the memory that is the payload's place.
    Receive(Incoming),
    /// Into [`Buffers::bytes`], from where it is reduced or unpacked.
    Stage(Incoming),
    /// A flush or a close.
    Other,
}

/// Kept from one operation to the next, so that UCX finds their memory registered.
#[derive(Default)]
pub(super) struct Buffers {
    header: Vec<u8>,
    bytes: Vec<u8>,
    pieces: Pieces,
}

impl Operation {
    pub fn without_data(peer: Rank) -> Self {
        Self { peer, kind: Kind::Other, buffers: Buffers::default() }
    }

    /// The payload whose memory UCX has borrowed.
    pub fn borrowed(&self) -> Option<PayloadId> {
        match &self.kind {
            Kind::Send(payload) => *payload,
            Kind::Receive(incoming) => incoming.id(),
            Kind::Stage(_) | Kind::Other => None,
        }
    }
}

impl Ucx {
    /// Hands UCX the frames for a peer, if that is connected.
    pub(super) fn send_frames(&mut self, to: Rank, runtime: &mut Runtime) -> bool {
        let Some(peer) = self.peers.get_mut(&to) else { return false };
        let State::Connected(endpoint) = &peer.state else { return false };
        while let Some((frame, payload)) = peer.outbox.pop() {
            peer.sent.add(&frame);
            let mut buffers = self.spare_buffers.pop().unwrap_or_default();
            let Buffers { header, pieces, .. } = &mut buffers;
            header.extend_from_slice(&peer.own_tag);
            wire::encode(&frame, header);
            if let Some(address) = payload.and_then(|id| runtime.payload_on_device(id)) {
                pieces.is_on_device = true;
                pieces.push(address as usize, frame.payload_bytes());
            } else {
                let payload = payload.into_iter().flat_map(|id| runtime.payload(id));
                payload.for_each(|piece| match frame.payload_bytes() {
                    ..=INLINE_BYTES => header.extend_from_slice(piece),
                    _ => pieces.push(piece.as_ptr() as usize, piece.len()),
                });
            }
            let is_eager = frame.payload_bytes() <= EAGER_BYTES && !pieces.is_on_device;
            let message = (&raw const header[..], (&*pieces).into());
            let operation = Operation { peer: to, kind: Kind::Send(payload), buffers };
            // SAFETY: the operation owns the header and the list of pieces. The runtime keeps a payload until
            // it is reported sent or `cancel` has returned, and both wait for the operation.
            unsafe { self.worker.send(endpoint, message, is_eager, operation) };
        }
        true
    }

    /// Takes an active message. One without the tag of a rank of this job is dropped.
    pub(super) fn handle_message(
        &mut self,
        message: &[u8],
        rendezvous: Option<Rendezvous>,
        runtime: &mut Runtime,
    ) {
        let tagged = message.split_first_chunk::<TAG_BYTES>();
        let Some((from, mut rest)) = tagged.and_then(|(tag, rest)| Some((self.sender(tag)?, rest)))
        else {
            return rendezvous.into_iter().for_each(|data| self.worker.decline(data));
        };
        let frame = wire::decode(&mut rest).ok();
        let bytes = rendezvous.as_ref().map_or(rest.len(), |data| data.bytes);
        match (frame.filter(|frame| frame.payload_bytes() == bytes), rendezvous) {
            (Some(frame), None) => {
                self.peer(from).received.add(&frame);
                runtime.receive_whole(from, &frame, rest);
            }
            (Some(frame), Some(data)) => self.receive(from, frame, data, runtime),
            (None, rendezvous) => {
                rendezvous.into_iter().for_each(|data| self.worker.decline(data));
                runtime.handle(Event::Abort(Garbled("length").error(from, self.rank)));
            }
        }
    }

    pub(super) fn receive(
        &mut self,
        from: Rank,
        frame: Frame,
        data: Rendezvous,
        runtime: &mut Runtime,
    ) {
        match &mut self.peer(from).state {
            State::Connected(_) => {}
            // Without an endpoint to close, a receive could not be stopped.
            State::Connecting(early) => return early.push((frame, data)),
            State::Abandoned | State::Closed => return self.worker.decline(data),
        }
        self.peer(from).received.add(&frame);
        let mut incoming = runtime.receive(from, &frame);
        let mut buffers = self.spare_buffers.pop().unwrap_or_default();
        let Buffers { bytes, pieces, .. } = &mut buffers;
        if let Some(address) = runtime.room_on_device(&incoming) {
            pieces.is_on_device = true;
            pieces.push(address as usize, data.bytes);
            incoming.advance(data.bytes);
        }
        while incoming.remaining() > 0
            && let Some(room @ [_, ..]) = runtime.lasting_room(&mut incoming)
        {
            pieces.push(room.as_mut_ptr() as usize, room.len());
            incoming.advance(room.len());
        }
        let kind = if incoming.remaining() == 0 {
            Kind::Receive(incoming)
        } else {
            incoming.rewind(data.bytes);
            bytes.resize(bytes.len().max(data.bytes), 0);
            pieces.clear();
            pieces.push(bytes.as_mut_ptr() as usize, data.bytes);
            Kind::Stage(incoming)
        };
        let into = (&*pieces).into();
        // SAFETY: the pieces add up to the payload. They are the operation's own, or else the runtime leaves
        // them alone until the payload is finished or `cancel` has returned, and both wait for the operation.
        unsafe { self.worker.receive(data, into, Operation { peer: from, kind, buffers }) };
    }

    /// Reports the operations that are over, and returns whether there were any.
    pub(super) fn finish_operations(&mut self, runtime: &mut Runtime) -> bool {
        let mut has_finished = false;
        while let Some((Operation { peer, kind, mut buffers }, status)) =
            self.worker.take_finished()
        {
            has_finished = true;
            if status != Status::OK {
                self.break_off(peer, &status.to_string(), runtime);
            }
            match kind {
                // After a failure, the peer's loss is reported or else that of the connection.
                Kind::Send(Some(id)) if runtime.is_live(id) => runtime.handle_sent(id),
                Kind::Send(_) | Kind::Other => {}
                _ if status != Status::OK => self.peer(peer).is_cut_short = true,
                Kind::Receive(incoming) => runtime.finish(incoming),
                Kind::Stage(mut incoming) => {
                    let payload = &buffers.bytes[..incoming.remaining()];
                    runtime.feed(&mut incoming, payload);
                    runtime.finish(incoming);
                }
            }
            if self.spare_buffers.len() < MOST_SPARE_BUFFERS {
                buffers.header.clear();
                buffers.pieces.clear();
                self.spare_buffers.push(buffers);
            }
        }
        has_finished
    }
}
