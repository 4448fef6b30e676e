//! The seam at which device memory takes the place of the host's, under the same endpoint.

use super::{Channel, PayloadId, Runtime};
use crate::{
    prelude::*,
    proto::{Action, CallId, Endpoint, Event, Token, Transfer},
    wire::{Frame, Header},
};

/// Something that one rank's device sends to another's.
#[derive(Debug)]
pub struct DeviceFrame {
    pub to: Rank,
    /// Means nothing to anyone else.
    pub note: Vec<u8>,
    /// Its number, if the device must be told when it has been sent, and the payload's length.
    pub payload: Option<(u64, usize)>,
}

/// What a [`Device`] is handed in a call.
#[derive(Clone, Copy, Debug)]
pub enum Submission<'a> {
    Apply(Token),
    /// A send to a rank, and its frame. On a device link, payloads need not pass through host memory.
    Send {
        to: Rank,
        header: &'a Header,
        token: Token,
        has_device_link: bool,
    },
    /// A link has taken the frame with this number.
    Sent(u64),
    /// A frame has arrived from a rank: its note, and the length of its payload.
    Arrived(Rank, &'a [u8], usize),
    /// That payload is now in the buffer with this number.
    Filled(u32),
    /// The call has completed. This returns when neither this rank nor a peer uses its buffers any more.
    End,
}

/// Carries out one call at a time on device memory. Work completes later: the device reports each token
/// done, and any error, to the endpoint itself.
///
/// On a device every message with data waits for its grant. So a device hears only of the call that
/// it is in, and never has to stage for a later one.
pub trait Device: Send {
    /// Takes on a call that the endpoint has just started.
    fn begin(&mut self, endpoint: &mut Endpoint, call: CallId, buffers: [Option<DeviceSpan>; 2]);

    /// Queues work. For a frame whose payload is wanted, it returns the number of a buffer for that.
    fn submit(&mut self, endpoint: &mut Endpoint, submission: Submission<'_>) -> Option<u32>;

    /// Notices finished work, and returns the next frame to send.
    fn poll(&mut self, endpoint: &mut Endpoint) -> Option<DeviceFrame>;

    /// The payload of a frame to send.
    fn payload(&self, frame: u64) -> &[u8];

    /// The buffer for that of one which has arrived.
    fn room(&mut self, room: u32) -> Option<&mut [u8]>;

    /// In place of [`Self::payload`], if that is in device memory.
    fn payload_address(&self, frame: u64) -> Option<u64>;

    /// In place of [`Self::room`], likewise.
    fn room_address(&self, room: u32) -> Option<u64>;

    /// Whether the device is at work, which no socket will announce the end of.
    fn is_busy(&self) -> bool;

    /// Whether a message that has begun still needs word from `peer`.
    fn needs(&self, peer: Rank) -> bool;
}

impl Runtime {
    #[inline]
    pub fn is_on_device(&self) -> bool {
        self.device_call.is_some()
    }

    /// Whether a device is at work, so that [`Self::dispatch`] must be called again though nothing arrives.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.device_call.is_some() && self.device.as_ref().is_some_and(|device| device.is_busy())
    }

    /// Says whether the channel to `peer` can send from device memory, and receive into it.
    pub fn set_device_link(&mut self, peer: Rank, has_one: bool) {
        _ = if has_one { self.device_links.insert(peer) } else { self.device_links.remove(&peer) };
    }

    /// Where a payload is, if it is in device memory. [`Self::payload`] then has none of it.
    pub fn payload_on_device(&self, id: PayloadId) -> Option<u64> {
        let PayloadId::Device { call, number } = id else { return None };
        self.device.as_ref().filter(|_| self.is_device_call(call))?.payload_address(number)
    }

    pub(super) fn is_device_call(&self, call: CallId) -> bool {
        self.device_call.is_some_and(|(running, _)| running == call)
    }

    pub(super) fn begin_on_device(
        &mut self,
        call: CallId,
        request: RequestId,
        buffers: [Option<DeviceSpan>; 2],
    ) {
        let (Some(span), Some(_)) = (buffers.iter().flatten().next(), self.endpoint.geometry(call))
        else {
            return;
        };
        let open = || {
            let opened = span.queue().open(self.rank, self.is_remote)?;
            opened.downcast().map(|device| *device).map_err(|_| Error::invalid("this is no device"))
        };
        match self.device.take().map_or_else(open, Ok) {
            Ok(device) => {
                self.device_call = Some((call, request));
                self.device.insert(device).begin(&mut self.endpoint, call, buffers);
            }
            Err(error) => self.handle(Event::Abort(error)),
        }
    }

    /// Hands the device something, if it is in `call`.
    pub(super) fn submit(&mut self, call: CallId, submission: Submission<'_>) -> Option<u32> {
        let is_in_call = self.is_device_call(call);
        self.device.as_mut().filter(|_| is_in_call)?.submit(&mut self.endpoint, submission)
    }

    /// False unless `action` moves the data of the call on the device.
    #[inline(never)]
    pub(super) fn submit_to_device(&mut self, action: &Action) -> bool {
        let (call, submission) = match *action {
            Action::Send {
                to,
                frame: Frame::Message(ref header),
                payload: Some(Transfer::Step(token)),
            } if header.bytes > 0 => {
                let has_device_link = self.device_links.contains(&to);
                (token.call, Submission::Send { to, header, token, has_device_link })
            }
            Action::Apply(token) => (token.call, Submission::Apply(token)),
            _ => return false,
        };
        self.submit(call, submission);
        self.is_device_call(call)
    }

    /// Returns whether there may be more to do.
    #[inline(never)]
    pub(super) fn poll_device(&mut self, channel: &mut impl Channel) -> bool {
        let Some(((call, _), device)) = self.device_call.zip(self.device.as_mut()) else {
            return false;
        };
        let Some(DeviceFrame { to, note, payload }) = device.poll(&mut self.endpoint) else {
            return self.endpoint.has_actions();
        };
        let frame = Frame::Device { note, bytes: payload.map_or(0, |(_, bytes)| bytes) };
        let payload = payload.map(|(number, _)| PayloadId::Device { call, number });
        channel.send(to, frame, payload, self);
        true
    }
}
