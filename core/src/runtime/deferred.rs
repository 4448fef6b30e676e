//! Passes requests on device memory, and what must stay behind them, through the [`StartQueue`].

use super::{
    BoundCall, CallBuffers, Runtime, Sequence, StartQueue, device::Marker, request_table::Work,
};
use crate::{plan::Call, prelude::*, proto::Event};

enum Deferred {
    Call {
        request: RequestId,
        call: Call,
        options: Options,
        on_device: Option<[Option<DeviceSpan>; 2]>,
    },
    Post {
        request: RequestId,
        op: MessageOp,
        options: Options,
        is_awaited: bool,
        is_abandoned: bool,
    },
    Reject(Error),
    Skip(Error),
    Leave,
}

impl Deferred {
    /// Only leaving is among the messages, and it comes last.
    fn key(&self) -> u64 {
        if let Self::Post { request, .. } = self { request.key } else { u64::MAX }
    }
}

/// A request on device memory, from when it is made until it has completed.
struct Marked {
    marker: Box<dyn Marker>,
    timeout: Duration,
    /// The driver's time when it was made. That may be stale, so its wait counts from a later one.
    made_at: Duration,
    waits_since: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Deferrals {
    queue: StartQueue<Deferred>,
    marked: BTreeMap<RequestId, Marked>,
    leaves_all: bool,
}

impl Deferrals {
    pub fn is_empty(&self) -> bool {
        self.marked.is_empty() && self.queue.is_empty() && !self.leaves_all
    }

    pub fn awaits_device(&self) -> bool {
        self.queue.awaited().next().is_some()
    }

    /// Lets the caller's queue go on, if that has waited for `request`. False unless it is on device memory.
    pub fn end(&mut self, request: RequestId) -> bool {
        self.queue.handle_end(request);
        self.marked.remove(&request).is_some()
    }
}

impl Runtime {
    /// Whether some request has yet to reach the endpoint.
    #[inline(always)]
    pub(super) fn has_deferred(&self) -> bool {
        self.devices.as_ref().is_some_and(|devices| !devices.deferrals.queue.is_empty())
    }

    #[inline(always)]
    pub(super) fn defers(&self, group: GroupId, sequence: Sequence) -> bool {
        self.devices.as_ref().is_some_and(|devices| devices.deferrals.queue.holds(group, sequence))
    }

    /// Like [`Self::handle`], for an event that must not overtake the program's earlier requests.
    #[inline(always)]
    pub fn handle_in_turn(&mut self, event: Event<'_>) {
        if !(self.has_deferred() && self.defer(&event)) {
            self.handle(event);
        }
    }

    #[inline(never)]
    fn defer(&mut self, event: &Event<'_>) -> bool {
        let Deferrals { queue, leaves_all, .. } = self.deferrals();
        let (group, item) = match *event {
            Event::Wait(request) | Event::StopWaiting(request) | Event::Abandon(request) => {
                let Some((_, Deferred::Post { is_awaited, is_abandoned, .. })) =
                    queue.find_message(request, Deferred::key)
                else {
                    return false;
                };
                *is_awaited = matches!(event, Event::Wait(_));
                *is_abandoned |= matches!(event, Event::Abandon(_));
                return true;
            }
            Event::LeaveAll => {
                *leaves_all = true;
                return true;
            }
            Event::Leave(group) if queue.holds(group, Sequence::Messages) => {
                queue.push(group, Sequence::Messages, None, Deferred::Leave);
                return true;
            }
            Event::Leave(group) => (group, Deferred::Leave),
            Event::Reject(group, error) => (group, Deferred::Reject(error.clone())),
            Event::Skip(group, error) => (group, Deferred::Skip(error.clone())),
            _ => return false,
        };
        let must_wait = queue.holds(group, Sequence::Calls);
        if must_wait {
            queue.push(group, Sequence::Calls, None, item);
        }
        must_wait
    }

    /// # Safety
    ///
    /// As for [`Self::start_call`].
    #[inline(never)]
    pub(super) unsafe fn defer_call(&mut self, bound: &mut BoundCall<'_>) -> RequestId {
        let (group, call, options) = (bound.group, bound.call.clone(), bound.options.clone());
        let spans = [bound.input.device(), bound.output.device()];
        let (request, on_device) = match DeviceSpan::queue_of(spans) {
            Some(queue) => {
                let request = self.requests.open(group, Work::Elsewhere);
                self.mark(request, queue, &options);
                (request, Some(spans.map(Option::<&_>::cloned)))
            }
            None => {
                let scratch = self.spare_scratch.pop().unwrap_or_default();
                // SAFETY: the caller answers for it.
                let buffers = unsafe { CallBuffers::new(bound, scratch) };
                (self.requests.open(group, Work::Call(buffers)), None)
            }
        };
        let (waits, item) =
            (on_device.is_some(), Deferred::Call { request, call, options, on_device });
        self.deferrals().queue.push(group, Sequence::Calls, waits.then_some(request), item);
        request
    }

    #[inline(never)]
    pub(super) fn defer_post(&mut self, request: RequestId, op: MessageOp, options: Options) {
        let span = self.requests.storage(request).and_then(|storage| storage.device()).cloned();
        span.iter().for_each(|span| self.mark(request, span.queue(), &options));
        let item = Deferred::Post { request, op, options, is_awaited: false, is_abandoned: false };
        self.deferrals().queue.push(request.group, Sequence::Messages, span.map(|_| request), item);
    }

    /// Completes a receive that has yet to be posted. False for anything else.
    pub(super) fn cancel_deferred(&mut self, request: RequestId) -> bool {
        let Some(devices) = &mut self.devices else { return false };
        let queue = &mut devices.deferrals.queue;
        let Some((index, Deferred::Post { op, .. })) = queue.find_message(request, Deferred::key)
        else {
            return false;
        };
        let is_cancelled = !matches!(op, MessageOp::Send { .. });
        if is_cancelled {
            queue.remove(request.group, Sequence::Messages, index);
            self.end(request, Ok(Status::NONE));
        }
        is_cancelled
    }

    /// Passes the endpoint the next thing that may start, and returns whether there was one.
    pub(super) fn start_deferred(&mut self) -> bool {
        let Self { devices: Some(devices), endpoint, now, rank, .. } = self else { return false };
        let is_in_a_call = devices.is_in_a_call();
        let Deferrals { queue, marked, leaves_all } = &mut devices.deferrals;
        let is_doomed = |group, sequence| match sequence {
            Sequence::Calls => endpoint.fails_next_call(group),
            Sequence::Messages => endpoint.health(group).is_err(),
        };
        let mut failure = None;
        let next = queue.poll(is_doomed, |request| {
            let outcome =
                marked.get_mut(&request).map_or(Ok(false), |it| it.poll(*rank, *now, is_in_a_call));
            outcome.map_err(|error| failure = Some(error)) == Ok(true)
        });
        let leaves_all = next.is_none() && queue.is_empty() && core::mem::take(leaves_all);
        let has_news = next.is_some() || failure.is_some() || leaves_all;
        next.into_iter().for_each(|(group, item)| self.start_now(group, item));
        failure.into_iter().for_each(|error| self.handle(Event::Abort(error)));
        if leaves_all {
            self.handle(Event::LeaveAll);
        }
        has_news
    }

    fn start_now(&mut self, group: GroupId, item: Deferred) {
        match item {
            Deferred::Call { request, call, options, on_device } => {
                let id = self.endpoint.next_call(group);
                self.handle(Event::Start(request, &call, &options));
                let Some(geometry) = self.endpoint.geometry(id) else { return };
                if let Some(buffers) = on_device {
                    self.begin_on_device(id, request, buffers);
                } else if self
                    .requests
                    .call_buffers_mut(request)
                    .is_some_and(|it| it.reserve_scratch(geometry).is_err())
                {
                    self.run_out_of_memory("a call's scratch");
                }
            }
            Deferred::Post { request, op, options, is_awaited, is_abandoned } => {
                self.handle(Event::Post(request, op, options));
                let sequels =
                    [(is_awaited, Event::Wait(request)), (is_abandoned, Event::Abandon(request))];
                sequels
                    .into_iter()
                    .filter(|(is_due, _)| *is_due)
                    .for_each(|(_, event)| self.handle(event));
            }
            Deferred::Reject(error) => self.handle(Event::Reject(group, &error)),
            Deferred::Skip(error) => self.handle(Event::Skip(group, &error)),
            Deferred::Leave => self.handle_in_turn(Event::Leave(group)),
        }
    }

    /// If this fails so does every group, and `request` then waits for nothing.
    fn mark(&mut self, request: RequestId, queue: &dyn Queue, options: &Options) {
        let (timeout, made_at) = (self.endpoint.limits().timeout_of(options), self.now);
        match self.open_context(queue).and_then(|context| context.mark(queue, timeout)) {
            Ok(marker) => {
                let marked = Marked { marker, timeout, made_at, waits_since: None };
                self.deferrals().marked.insert(request, marked);
            }
            Err(error) => self.handle(Event::Abort(error)),
        }
    }

    fn deferrals(&mut self) -> &mut Deferrals {
        &mut self.devices.get_or_insert_default().deferrals
    }
}

impl Marked {
    /// Whether the earlier work is done. Time in a call does not count, as that work may be waiting for the call.
    fn poll(&mut self, rank: Rank, now: Duration, is_in_a_call: bool) -> Result<bool> {
        if self.marker.is_reached()? {
            return Ok(true);
        }
        self.waits_since =
            (now > self.made_at && !is_in_a_call).then(|| self.waits_since.unwrap_or(now));
        if self.waits_since.is_none_or(|since| now - since < self.timeout) {
            return Ok(false);
        }
        let message =
            format!("rank {rank} has waited {:?} for earlier work on its GPU stream", self.timeout);
        Err(Error::new(ErrorKind::Timeout, [rank], message))
    }
}
