//! Takes in a payload piece by piece, so that reducing it overlaps with its transfer.

use super::{
    ChannelNote, PayloadId, Runtime, Storage, Submission, call_buffers::Cursor, copying::copy,
};
use crate::{
    prelude::*,
    proto::{CallId, Event, Landing, StagingSlot, Token, Transfer},
    wire::Frame,
};

/// A payload on its way in. Hand it to [`Runtime::finish`] once nothing [remains](Self::remaining).
#[derive(Debug)]
pub struct Incoming {
    remaining: usize,
    target: Target,
}

/// `torn` is the start of an element whose end has not arrived.
#[derive(Debug)]
enum Target {
    Nowhere,
    Place { token: Token, cursor: Cursor, torn: Vec<u8> },
    Fragment { fragment: Fragment, filled: usize },
    Device { call: CallId, room: u32, filled: usize },
    Stage { from: Rank, frame: Frame, bytes: Vec<u8> },
}

impl Incoming {
    #[inline]
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// What [`Runtime::is_live`] knows it by, if it has a [room](Runtime::room).
    pub fn id(&self) -> Option<PayloadId> {
        match self.target {
            Target::Place { token, .. } => Some(PayloadId::Transfer(Transfer::Step(token))),
            Target::Fragment { fragment, .. } => {
                Some(PayloadId::Transfer(Transfer::Fragment(fragment)))
            }
            Target::Device { call, room, .. } => {
                Some(PayloadId::Device { call, number: room.into() })
            }
            Target::Nowhere | Target::Stage { .. } => None,
        }
    }

    /// Goes back to the start of a payload of `bytes`, of which some were written through [`Runtime::room`].
    pub fn rewind(&mut self, bytes: usize) {
        self.remaining = bytes;
        match &mut self.target {
            Target::Place { cursor, .. } => *cursor = Cursor::default(),
            Target::Fragment { filled, .. } | Target::Device { filled, .. } => *filled = 0,
            _ => {}
        }
    }

    /// Notes that `bytes` were written to the start of [`Runtime::room`].
    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.remaining -= bytes;
        match &mut self.target {
            Target::Place { cursor, .. } => cursor.advance(bytes),
            Target::Fragment { filled, .. } | Target::Device { filled, .. } => *filled += bytes,
            _ => {}
        }
    }
}

impl Runtime {
    /// Hands the endpoint a frame, and prepares for its payload.
    #[inline]
    pub fn receive(&mut self, from: Rank, frame: &Frame) -> Incoming {
        let landing = self.endpoint.handle(Event::Frame(from, frame));
        self.incoming(from, frame, landing)
    }

    /// Hands the endpoint a frame whose whole payload is at hand.
    pub fn receive_whole(&mut self, from: Rank, frame: &Frame, payload: &[u8]) {
        match self.endpoint.handle(Event::Frame(from, frame)) {
            Landing::Place(transfer) => self.land_whole(transfer, payload),
            landing => {
                let mut incoming = self.incoming(from, frame, landing);
                self.feed(&mut incoming, payload);
                self.finish(incoming);
            }
        }
    }

    #[inline(never)]
    pub(super) fn unstage(&mut self, slot: StagingSlot, into: Transfer) {
        let bytes = self.staging.remove(slot as usize);
        self.land_whole(into, &bytes);
        self.spare_staging.push(bytes);
    }

    #[inline(always)]
    fn land_whole(&mut self, transfer: Transfer, payload: &[u8]) {
        match transfer {
            Transfer::Step(token) => {
                self.with_buffers(token, |buffers, task| buffers.land_whole(task, payload));
                self.complete(token);
            }
            Transfer::Fragment(fragment) => {
                self.write_fragment(fragment, 0, payload);
                self.handle(Event::Done(transfer));
            }
        }
    }

    fn incoming(&mut self, from: Rank, frame: &Frame, landing: Landing) -> Incoming {
        let target = match (landing, frame) {
            (Landing::Place(Transfer::Step(token)), _) => {
                Target::Place { token, cursor: Cursor::default(), torn: Vec::new() }
            }
            (Landing::Place(Transfer::Fragment(fragment)), _) => {
                Target::Fragment { fragment, filled: 0 }
            }
            (Landing::Stage, _) => {
                let mut bytes = self.spare_staging.pop().unwrap_or_default();
                bytes.clear();
                Target::Stage { from, frame: frame.clone(), bytes }
            }
            (_, &Frame::Device { group, call: number, ref note, bytes }) => {
                let call = CallId { group, number };
                let room = self.submit(call, Submission::Arrived(from, note, bytes));
                room.map_or(Target::Nowhere, |room| Target::Device { call, room, filled: 0 })
            }
            (_, Frame::Channel(note)) if let Some(notes) = &mut self.channel_notes => {
                let groups = self.endpoint.groups_with(from);
                notes.push(ChannelNote { from, bytes: note.clone(), groups });
                Target::Nowhere
            }
            _ => Target::Nowhere,
        };
        Incoming { remaining: frame.payload_bytes(), target }
    }

    /// Where the payload's next bytes belong, if a driver may read them straight there.
    #[inline]
    pub fn room(&mut self, incoming: &mut Incoming) -> Option<&mut [u8]> {
        match incoming.target {
            Target::Place { token, ref mut cursor, .. } => {
                let task = self.endpoint.task(token)?;
                self.requests.call_buffers_mut(task.request)?.room(task, cursor)
            }
            Target::Fragment { fragment, filled } => {
                self.requests.storage_mut(fragment.request)?.room(fragment)?.get_mut(filled..)
            }
            Target::Device { call, room, filled } => {
                self.devices.as_mut()?.of_mut(call)?.room(room)?.get_mut(filled..)
            }
            _ => None,
        }
    }

    /// The same, if that stays where it is until the payload is finished or [cancelled](super::Channel::cancel).
    pub fn lasting_room(&mut self, incoming: &mut Incoming) -> Option<&mut [u8]> {
        match incoming.target {
            Target::Fragment { fragment, .. }
                if let Some(Storage::Growing(_)) = self.requests.storage(fragment.request) =>
            {
                None
            }
            _ => self.room(incoming),
        }
    }

    /// Where the whole payload belongs, if that is in device memory. It lasts as well.
    pub fn room_on_device(&self, incoming: &Incoming) -> Option<u64> {
        let Target::Device { call, room, .. } = incoming.target else { return None };
        self.devices.as_ref()?.of(call)?.room_address(room)
    }

    /// Takes in the next `bytes` of the payload, which may end anywhere.
    #[inline]
    pub fn feed(&mut self, incoming: &mut Incoming, mut bytes: &[u8]) {
        if let Target::Fragment { fragment, filled } = incoming.target {
            self.write_fragment(fragment, filled, bytes);
            return incoming.advance(bytes.len());
        }
        if let Target::Device { .. } = incoming.target {
            if let Some(room) = self.room(incoming) {
                copy(bytes, &mut room[..bytes.len()]);
            }
            return incoming.advance(bytes.len());
        }
        incoming.remaining -= bytes.len();
        match &mut incoming.target {
            Target::Nowhere | Target::Fragment { .. } | Target::Device { .. } => {}
            Target::Stage { bytes: kept, .. } => kept.extend_from_slice(bytes),
            Target::Place { token, cursor, torn } => {
                let Some(task) = self.endpoint.task(*token) else { return };
                let width = task.reduced_width();
                if !torn.is_empty() {
                    let (end, rest) = bytes.split_at(bytes.len().min(width - torn.len()));
                    torn.extend_from_slice(end);
                    bytes = rest;
                    if torn.len() == width {
                        self.land(*token, cursor, torn);
                        torn.clear();
                    }
                }
                let (whole, start) = bytes.split_at(bytes.len() - bytes.len() % width);
                self.land(*token, cursor, whole);
                torn.extend_from_slice(start);
            }
        }
    }

    /// Tells the endpoint that the payload has arrived.
    #[inline]
    pub fn finish(&mut self, incoming: Incoming) {
        match incoming.target {
            Target::Nowhere => {}
            Target::Place { token, .. } => self.complete(token),
            Target::Fragment { fragment, .. } => {
                self.handle(Event::Done(Transfer::Fragment(fragment)))
            }
            Target::Device { call, room, .. } => _ = self.submit(call, Submission::Filled(room)),
            Target::Stage { from, frame, bytes } => {
                let slot = self.staging.insert(bytes) as u32;
                self.handle(Event::Staged(from, &frame, slot));
            }
        }
    }

    #[inline]
    fn land(&mut self, token: Token, cursor: &mut Cursor, bytes: &[u8]) {
        self.with_buffers(token, |buffers, task| buffers.land(task, cursor, bytes));
    }

    /// Lands part of a fragment, unless its receive has failed.
    fn write_fragment(&mut self, fragment: Fragment, start: usize, bytes: &[u8]) {
        let Some(storage) = self.requests.storage_mut(fragment.request) else { return };
        if let Storage::DeviceTarget(span) = storage {
            let span = span.clone();
            self.try_on_device(|context| context.write(&span, fragment.offset + start, bytes));
        } else if !storage.write(fragment, start, bytes) {
            self.run_out_of_memory("a message");
        }
    }
}
