//! Takes in a payload piece by piece, so that reducing it overlaps with its transfer.

use alloc::vec::Vec;

use super::{Host, binding::Cursor};
use crate::{
    Rank,
    endpoint::{Landing, Token},
    frame::{Frame, Header},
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
    Parcel {
        room: u32,
        filled: usize,
    },
    Stage {
        from: Rank,
        header: Header,
        bytes: Vec<u8>,
    },
}

impl Intake {
    /// How many bytes are still to come.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Notes that `bytes` were written to the start of [`Host::room`].
    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.remaining -= bytes;
        match &mut self.target {
            Target::Place { cursor, .. } => cursor.advance(bytes),
            Target::Parcel { filled, .. } => *filled += bytes,
            _ => {}
        }
    }
}

impl Host {
    /// Hands the endpoint a frame, and prepares for its payload.
    #[inline]
    pub fn receive(&mut self, from: Rank, frame: &Frame) -> Intake {
        let target = match (self.endpoint.handle_frame(from, frame), frame) {
            (Landing::Place(token), _) => {
                Target::Place { token, cursor: Cursor::default(), torn: Vec::new() }
            }
            (Landing::Stage, &Frame::Message(header)) => {
                let mut bytes = self.spare_stashes.pop().unwrap_or_default();
                bytes.clear();
                Target::Stage { from, header, bytes }
            }
            (_, Frame::Parcel { note, bytes }) if self.device_call.is_some() => {
                let room = self
                    .plane
                    .as_mut()
                    .and_then(|plane| plane.handle_parcel(&mut self.endpoint, from, note, *bytes));
                room.map_or(Target::Nowhere, |room| Target::Parcel { room, filled: 0 })
            }
            _ => Target::Nowhere,
        };
        Intake { remaining: frame.payload_bytes(), target }
    }

    /// Where the payload's next bytes belong, if a driver may read them straight there.
    #[inline]
    pub fn room(&mut self, intake: &mut Intake) -> Option<&mut [u8]> {
        if let Target::Parcel { room, filled } = intake.target {
            return self.plane.as_mut()?.room(room)?.get_mut(filled..);
        }
        let Target::Place { token, cursor, .. } = &mut intake.target else { return None };
        let binding = self.bindings.iter_mut().find(|binding| binding.call == token.call)?;
        binding.room(self.endpoint.task(*token)?, cursor)
    }

    /// Takes in the next `bytes` of the payload, which may end anywhere.
    #[inline]
    pub fn feed(&mut self, intake: &mut Intake, mut bytes: &[u8]) {
        intake.remaining -= bytes.len();
        match &mut intake.target {
            Target::Nowhere => {}
            Target::Parcel { room, filled } => {
                if let Some(room) = self.plane.as_mut().and_then(|plane| plane.room(*room)) {
                    room[*filled..][..bytes.len()].copy_from_slice(bytes);
                }
                *filled += bytes.len();
            }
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
            Target::Place { token, .. } => self.endpoint.handle_done(token),
            Target::Parcel { room, .. } => {
                self.plane.iter_mut().for_each(|plane| plane.handle_filled(room))
            }
            Target::Stage { from, header, bytes } => {
                let stash = self.stashes.insert(bytes) as u32;
                self.endpoint.handle_staged(from, &header, stash);
            }
        }
    }

    #[inline]
    pub(super) fn land(&mut self, token: Token, cursor: &mut Cursor, bytes: &[u8]) {
        let binding = self.bindings.iter_mut().find(|binding| binding.call == token.call);
        if let (Some(task), Some(binding)) = (self.endpoint.task(token), binding) {
            let landed = binding.land(task, cursor, bytes);
            self.survive(token.call, landed);
        }
    }
}
