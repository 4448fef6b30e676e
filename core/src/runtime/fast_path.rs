//! Gives the endpoint's fast paths, for [calls](crate::proto::StepRunner) and for messages, their memory and their channel.

use super::{
    BoundCall, BoundMessage, CallBuffers, Channel, Runtime, Storage, copying::copy,
    request_table::Work,
};
use crate::{
    op::Operation,
    plan::Geometry,
    prelude::*,
    proto::{Expected, FastPath, StepRunner, Task},
    wire::Header,
};

struct Steps<'a, C> {
    buffers: CallBuffers,
    channel: &'a mut C,
}

impl Runtime {
    /// Like [`Self::start_call`], but first goes as far as `channel` allows. `None` if the call has
    /// succeeded already.
    ///
    /// # Safety
    ///
    /// As for [`Self::start_call`].
    #[inline(always)]
    pub(super) unsafe fn try_fast_path(
        &mut self,
        bound: &mut BoundCall<'_>,
        channel: &mut impl Channel,
    ) -> Option<RequestId> {
        // A user's operator can panic, and other requests must not wait while this one spins.
        let is_plain = !matches!(bound.call.operation, Operation::Commutative | Operation::Ordered);
        let is_on_host = !bound.call.on_device && self.moves_data && !bound.is_scattered();
        if is_plain && is_on_host && !self.is_running() && channel.has_fast_path() {
            let scratch = self.spare_scratch.pop().unwrap_or_default();
            // SAFETY: the caller keeps the borrows until the call has ended.
            let mut steps = Steps { buffers: unsafe { CallBuffers::new(bound, scratch) }, channel };
            let request = self.requests.next(bound.group);
            let outcome =
                self.endpoint.try_fast_path(request, &bound.call, &bound.options, &mut steps);
            if outcome == FastPath::HandedOver {
                return Some(self.requests.open(bound.group, Work::Call(steps.buffers)));
            }
            self.spare_scratch.push(steps.buffers.scratch);
            if outcome == FastPath::Completed {
                return None;
            }
        }
        // SAFETY: the caller answers for it.
        Some(unsafe { self.start_call(bound) })
    }

    /// Carries out `message` without a request, if it is a send that `channel` can take whole at once.
    #[inline(always)]
    pub fn try_send(&mut self, message: &BoundMessage<'_>, channel: &mut impl Channel) -> bool {
        channel.has_fast_path()
            && message.storage.device().is_none()
            && !self.has_deferred()
            && self
                .endpoint
                .try_send(
                    message.group,
                    message.op,
                    #[inline(always)]
                    |to, envelope| {
                        channel.try_send(
                            to,
                            envelope,
                            #[inline(always)]
                            |into| match &message.storage {
                                Storage::Source(bytes) => copy(bytes, into),
                                Storage::ScatteredSource(runs) => runs.pack(0, into),
                                _ => unreachable!("a send has a source"),
                            },
                        )
                    },
                )
                .is_some()
    }

    /// The same for a receive whose message is the next frame from its peer.
    #[inline(always)]
    pub(super) fn try_receive(
        &mut self,
        message: &mut BoundMessage<'_>,
        channel: &mut impl Channel,
    ) -> Option<Status> {
        // Other requests must not wait while this one spins.
        (channel.has_fast_path() && !self.is_running() && message.storage.device().is_none())
            .then_some(())?;
        self.endpoint.try_receive(
            self.requests.next(message.group),
            message.op,
            #[inline(always)]
            |expected| {
                land(
                    expected,
                    channel,
                    #[inline(always)]
                    |whole, payload| message.storage.write(whole, 0, payload),
                )
            },
        )
    }

    /// Completes unposted receives up to `awaited`, for as long as their messages are the next frames from its peer.
    #[inline(always)]
    pub(super) fn try_receive_unposted(&mut self, awaited: RequestId, channel: &mut impl Channel) {
        let Self { endpoint, requests, .. } = self;
        // Only other unposted receives may wait while this one spins.
        while requests.running == endpoint.unposted_count()
            && let Some((request, status)) = endpoint.try_receive_unposted(
                awaited,
                #[inline(always)]
                |expected| {
                    land(
                        expected,
                        channel,
                        #[inline(always)]
                        |whole, payload| {
                            let storage = requests.storage_mut(whole.request);
                            storage.is_some_and(|storage| storage.write(whole, 0, payload))
                        },
                    )
                },
            )
        {
            requests.end(request, Ok(Ok(status)));
            if request == awaited {
                return;
            }
        }
    }
}

/// Lets `write` land the next frame from a peer, if that is expected.
#[inline(always)]
fn land(
    expected: Expected<'_>,
    channel: &mut impl Channel,
    write: impl FnOnce(Fragment, &[u8]) -> bool,
) -> Option<(RequestId, Envelope)> {
    channel.try_receive(
        expected.from,
        #[inline(always)]
        |envelope: &Envelope, payload| {
            let (request, bytes) = (expected.receive_for(envelope)?, payload.len());
            write(Fragment { request, offset: 0, bytes, total: bytes }, payload)
                .then_some((request, *envelope))
        },
    )
}

// Only a user's operator gives an error, and `Runtime::try_fast_path` keeps those out.
impl<C: Channel> StepRunner for Steps<'_, C> {
    #[inline(always)]
    fn begin(&mut self, geometry: &Geometry) -> bool {
        self.buffers.reserve_scratch(geometry).is_ok() && self.buffers.has_data
    }

    #[inline(always)]
    fn send(&mut self, to: Rank, header: &Header, task: Task<'_>) -> bool {
        self.channel.try_send(
            to,
            header,
            #[inline(always)]
            |into| self.buffers.copy_out(task, 0, into),
        )
    }

    #[inline(always)]
    fn receive(
        &mut self,
        from: Rank,
        task: Task<'_>,
        is_due: impl Fn(&Header) -> bool,
    ) -> Option<u32> {
        self.channel.try_receive(
            from,
            #[inline(always)]
            |header: &Header, payload| {
                is_due(header).then(|| _ = self.buffers.land_whole(task, payload))?;
                Some(header.credits)
            },
        )
    }

    #[inline(always)]
    fn apply(&mut self, task: Task<'_>) {
        _ = self.buffers.apply(task);
    }
}
