//! The seam at which device memory takes the place of the host's, under the same endpoint.

use super::{Channel, PayloadId, Runtime, deferred::Deferrals};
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

/// One rank's use of one context of a device.
pub trait DeviceContext: Send {
    /// A device with a queue and staging of its own, so that it waits for no other.
    fn new_device(&mut self) -> Result<Box<dyn Device>>;

    /// Marks the end of the work that is on a caller's `queue` now. With [`StreamOrder::Both`], later work
    /// waits until the marker is dropped, or until there has been no [`Self::heartbeat`] for `timeout`.
    fn mark(&mut self, queue: &dyn Queue, timeout: Duration) -> Result<Box<dyn Marker>>;

    /// Whether any caller's queue waits for a marker to be dropped.
    fn holds_a_queue(&self) -> bool;

    /// Says that this rank's requests are being driven. It fails if a queue has gone on since the last.
    fn heartbeat(&mut self) -> Result<()>;

    /// Copies from `span`, from `offset` on, and waits for that.
    fn read(&mut self, span: &DeviceSpan, offset: usize, into: &mut [u8]) -> Result<()>;

    /// Copies to it likewise. What does not fit is dropped.
    fn write(&mut self, span: &DeviceSpan, offset: usize, bytes: &[u8]) -> Result<()>;
}

/// The place of a request in a caller's queue. Dropping it lets later work go on.
pub trait Marker: Send {
    /// Whether all work before it is done.
    fn is_reached(&mut self) -> Result<bool>;
}

/// Carries out one call at a time on device memory, which no earlier work uses. Work completes later: the device reports each token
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

    /// Waits for the work that it has queued, after which it reads no peer's memory.
    fn drain(&mut self);
}

/// All that a runtime has once it has met device memory.
#[derive(Default)]
pub(super) struct Devices {
    /// A group has one at a time.
    calls: BTreeMap<GroupId, DeviceCall>,
    idle: Vec<Box<dyn Device>>,
    /// After `calls`, so that callers' queues are released only once their buffers are no longer in use.
    pub deferrals: Deferrals,
    context: Option<Box<dyn DeviceContext>>,
}

struct DeviceCall {
    id: CallId,
    request: RequestId,
    device: Box<dyn Device>,
}

impl Devices {
    pub fn is_in_a_call(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn of(&self, call: CallId) -> Option<&dyn Device> {
        self.calls
            .get(&call.group)
            .filter(|running| running.id == call)
            .map(|running| &*running.device)
    }

    pub fn of_mut(&mut self, call: CallId) -> Option<&mut Box<dyn Device>> {
        self.calls
            .get_mut(&call.group)
            .filter(|running| running.id == call)
            .map(|running| &mut running.device)
    }

    pub fn needs(&self, peer: Rank) -> bool {
        self.calls.values().any(|running| running.device.needs(peer))
    }

    /// A call that is cut short waits for the peers that read its memory. They may be doing the same in another.
    fn drain(&mut self) {
        self.calls.values_mut().for_each(|running| running.device.drain());
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        self.drain();
    }
}

impl Runtime {
    /// Whether any request is on device memory.
    #[inline]
    pub fn is_on_device(&self) -> bool {
        self.devices.as_ref().is_some_and(|devices| !devices.deferrals.is_empty())
    }

    /// Whether [`Self::dispatch`] must be called again though nothing arrives, as a device wakes nobody.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.devices.as_ref().is_some_and(|devices| {
            devices.deferrals.awaits_device()
                || devices.calls.values().any(|running| running.device.is_busy())
                || devices.context.as_ref().is_some_and(|context| context.holds_a_queue())
        })
    }

    /// Says whether the channel to `peer` can send from device memory, and receive into it.
    pub fn set_device_link(&mut self, peer: Rank, has_one: bool) {
        _ = if has_one { self.device_links.insert(peer) } else { self.device_links.remove(&peer) };
    }

    /// Where a payload is, if it is in device memory. [`Self::payload`] then has none of it.
    pub fn payload_on_device(&self, id: PayloadId) -> Option<u64> {
        let PayloadId::Device { call, number } = id else { return None };
        self.devices.as_ref()?.of(call)?.payload_address(number)
    }

    pub(super) fn open_context(
        &mut self,
        queue: &dyn Queue,
    ) -> Result<&mut Box<dyn DeviceContext>> {
        let open = || {
            let opened = queue.open(self.rank, self.is_remote)?;
            opened
                .downcast()
                .map(|context| *context)
                .map_err(|_| Error::invalid("this is no device"))
        };
        let context = &mut self.devices.get_or_insert_default().context;
        let opened = context.take().map_or_else(open, Ok)?;
        Ok(context.insert(opened))
    }

    /// Lets `work` use the context. If it fails so does every group.
    pub(super) fn try_on_device(
        &mut self,
        work: impl FnOnce(&mut dyn DeviceContext) -> Result<()>,
    ) -> bool {
        let context = self.devices.as_mut().and_then(|devices| devices.context.as_deref_mut());
        context.is_some_and(|context| {
            work(context).map_err(|error| self.endpoint.handle(Event::Abort(error))).is_ok()
        })
    }

    pub(super) fn begin_on_device(
        &mut self,
        id: CallId,
        request: RequestId,
        buffers: [Option<DeviceSpan>; 2],
    ) {
        let mut device = self.devices.as_mut().and_then(|devices| devices.idle.pop());
        if device.is_none() {
            self.try_on_device(|context| context.new_device().map(|new| device = Some(new)));
        }
        if let (Some(devices), Some(mut device)) = (&mut self.devices, device) {
            device.begin(&mut self.endpoint, id, buffers);
            devices.calls.insert(id.group, DeviceCall { id, request, device });
        }
    }

    /// What `request` ends in, once nothing uses its memory any more.
    #[inline(never)]
    pub(super) fn end_on_device(
        &mut self,
        request: RequestId,
        result: Result<Status>,
    ) -> Result<Status> {
        let Some(devices) = &mut self.devices else { return result };
        if devices.calls.get(&request.group).is_some_and(|running| running.request == request) {
            if result.is_err() {
                devices.drain();
            }
            if let Some(DeviceCall { mut device, .. }) = devices.calls.remove(&request.group) {
                device.submit(&mut self.endpoint, Submission::End);
                devices.idle.push(device);
            }
        }
        let has_been_on_device = devices.deferrals.end(request);
        // Later work may have read its buffers too soon.
        let is_in_order = !has_been_on_device || self.try_on_device(|context| context.heartbeat());
        if is_in_order {
            result
        } else {
            result.and_then(|status| self.endpoint.health(request.group).map(|()| status))
        }
    }

    /// Hands something to the device that is in `call`, if there is one.
    pub(super) fn submit(&mut self, call: CallId, submission: Submission<'_>) -> Option<u32> {
        self.devices.as_mut()?.of_mut(call)?.submit(&mut self.endpoint, submission)
    }

    /// False unless `action` moves the data of a call on a device.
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
        self.devices.as_ref().is_some_and(|devices| devices.of(call).is_some())
    }

    /// Returns whether there may be more to do.
    #[inline(never)]
    pub(super) fn poll_devices(&mut self, channel: &mut impl Channel) -> bool {
        if self.start_deferred() {
            return true;
        }
        let Some(devices) = &mut self.devices else { return false };
        let next =
            |running: &mut DeviceCall| Some((running.id, running.device.poll(&mut self.endpoint)?));
        let next = devices.calls.values_mut().find_map(next);
        // Later work that has not waited may have overwritten what the frame vouches for.
        let is_in_order = self.try_on_device(|context| context.heartbeat());
        let Some((call, DeviceFrame { to, note, payload })) = next.filter(|_| is_in_order) else {
            return self.endpoint.has_actions();
        };
        let bytes = payload.map_or(0, |(_, bytes)| bytes);
        let frame = Frame::Device { group: call.group, call: call.number, note, bytes };
        let payload = payload.map(|(number, _)| PayloadId::Device { call, number });
        channel.send(to, frame, payload, self);
        true
    }
}
