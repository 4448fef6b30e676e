//! Takes in a payload piece by piece, so that reducing it overlaps with its transfer.

use alloc::{boxed::Box, vec::Vec};

use super::{Host, Plane, binding::Cursor, copying::copy};
use crate::{
    Rank,
    endpoint::{CallId, Landing, Token},
    frame::Frame,
    letter::Page,
};

/// A payload on its way in. Hand it to [`Host::finish`] once nothing [remains](Self::remaining).
#[derive(Debug)]
pub struct Intake {
    remaining: usize,
    target: Target,
}

#[derive(Debug)]
enum Target {
    Nowhere,
    /// `torn` is the start of an element whose end has not arrived.
    Place {
        token: Token,
        cursor: Cursor,
        torn: Vec<u8>,
    },
    Page {
        page: Page,
        filled: usize,
    },
    Parcel {
        call: CallId,
        room: u32,
        filled: usize,
    },
    Stage {
        from: Rank,
        frame: Frame,
        bytes: Vec<u8>,
    },
}

impl Intake {
    /// How many bytes are still to come.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Goes back to the start of a payload of `bytes`, of which some were written through [`Host::room`].
    pub fn rewind(&mut self, bytes: usize) {
        self.remaining = bytes;
        match &mut self.target {
            Target::Place { cursor, .. } => *cursor = Cursor::default(),
            Target::Page { filled, .. } | Target::Parcel { filled, .. } => *filled = 0,
            _ => {}
        }
    }

    /// Notes that `bytes` were written to the start of [`Host::room`].
    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.remaining -= bytes;
        match &mut self.target {
            Target::Place { cursor, .. } => cursor.advance(bytes),
            Target::Page { filled, .. } | Target::Parcel { filled, .. } => *filled += bytes,
            _ => {}
        }
    }
}

impl Host {
    /// Hands the endpoint a frame, and prepares for its payload.
    #[inline]
    pub fn receive(&mut self, from: Rank, frame: &Frame) -> Intake {
        let landing = self.endpoint.handle_frame(from, frame);
        self.prepare(from, frame, landing)
    }

    /// Hands the endpoint a frame whose whole payload is at hand.
    pub fn receive_whole(&mut self, from: Rank, frame: &Frame, payload: &[u8]) {
        let landing = self.endpoint.handle_frame(from, frame);
        let Landing::Place(token) = landing else {
            let mut intake = self.prepare(from, frame, landing);
            self.feed(&mut intake, payload);
            return self.finish(intake);
        };
        if let Some(task) = self.endpoint.task(token)
            && let Some(binding) = self.ledger.binding_mut(token.call)
            && let Err(panic) = binding.land_whole(task, payload)
        {
            self.survive(token.call, panic);
        }
        self.complete(token);
    }

    fn prepare(&mut self, from: Rank, frame: &Frame, landing: Landing) -> Intake {
        let target = match (landing, frame) {
            (Landing::Place(token), _) => {
                Target::Place { token, cursor: Cursor::default(), torn: Vec::new() }
            }
            (Landing::Page(page), _) => Target::Page { page, filled: 0 },
            (Landing::Stage, _) => {
                let mut bytes = self.spare_stashes.pop().unwrap_or_default();
                bytes.clear();
                Target::Stage { from, frame: frame.clone(), bytes }
            }
            (_, Frame::Parcel { note, bytes }) if let Some(call) = self.device_call => {
                let room = self
                    .plane
                    .as_mut()
                    .and_then(|plane| plane.handle_parcel(&mut self.endpoint, from, note, *bytes));
                room.map_or(Target::Nowhere, |room| Target::Parcel { call, room, filled: 0 })
            }
            _ => Target::Nowhere,
        };
        Intake { remaining: frame.payload_bytes(), target }
    }

    /// Where the payload's next bytes belong, if a driver may read them straight there.
    #[inline]
    pub fn room(&mut self, intake: &mut Intake) -> Option<&mut [u8]> {
        match intake.target {
            Target::Place { token, ref mut cursor, .. } => {
                self.ledger.binding_mut(token.call)?.room(self.endpoint.task(token)?, cursor)
            }
            Target::Page { page, filled } => self.room_for_page(page)?.get_mut(filled..),
            Target::Parcel { call, room, filled } => {
                self.plane_in(call)?.room(room)?.get_mut(filled..)
            }
            Target::Nowhere | Target::Stage { .. } => None,
        }
    }

    /// Takes in the next `bytes` of the payload, which may end anywhere.
    #[inline]
    pub fn feed(&mut self, intake: &mut Intake, mut bytes: &[u8]) {
        if matches!(intake.target, Target::Page { .. } | Target::Parcel { .. }) {
            if let Some(room) = self.room(intake) {
                copy(bytes, &mut room[..bytes.len()]);
            }
            return intake.advance(bytes.len());
        }
        intake.remaining -= bytes.len();
        match &mut intake.target {
            Target::Nowhere | Target::Page { .. } | Target::Parcel { .. } => {}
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
    pub fn finish(&mut self, intake: Intake) {
        match intake.target {
            Target::Nowhere => {}
            Target::Place { token, .. } => self.complete(token),
            Target::Page { page, .. } => self.endpoint.handle_page(page),
            Target::Parcel { call, room, .. } => {
                self.plane_in(call).into_iter().for_each(|plane| plane.handle_filled(room))
            }
            Target::Stage { from, frame, bytes } => {
                let stash = self.stashes.insert(bytes) as u32;
                self.endpoint.handle_staged(from, &frame, stash);
            }
        }
    }

    #[inline]
    pub(super) fn land(&mut self, token: Token, cursor: &mut Cursor, bytes: &[u8]) {
        if let Some(task) = self.endpoint.task(token)
            && let Some(binding) = self.ledger.binding_mut(token.call)
            && let Err(panic) = binding.land(task, cursor, bytes)
        {
            self.survive(token.call, panic);
        }
    }

    /// Where a page lands, unless its receive has failed.
    pub(super) fn room_for_page(&mut self, page: Page) -> Option<&mut [u8]> {
        if self.ledger.pouch_mut(page.post)?.room(page).is_none() {
            self.run_out_of_memory("a message");
            return None;
        }
        self.ledger.pouch_mut(page.post)?.room(page)
    }

    fn plane_in(&mut self, call: CallId) -> Option<&mut Box<dyn Plane>> {
        self.plane.as_mut().filter(|_| self.device_call == Some(call))
    }
}
