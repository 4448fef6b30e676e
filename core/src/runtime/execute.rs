//! Executes commands.

use core::mem::transmute;

use super::{
    BoundCall, BoundMessage, BoundRequest, CallBuffers, Channel, Command, Owned, Reply, Runtime,
    Sequence, Storage, request_table::Work,
};
use crate::{prelude::*, proto::Event, wire::Vote};

/// Taking a request out of a list moves up all behind it. In one longer than this, that takes a while.
pub const LONG_LIST: usize = 256;

impl Runtime {
    /// Tries `command` once. With no reply it may be tried again, once `channel` has made progress.
    ///
    /// # Safety
    ///
    /// What the command borrows must stay borrowed until it has a reply, or else this runtime must never
    /// be used again.
    #[inline(always)]
    pub unsafe fn execute(
        &mut self,
        command: &mut Command<'_>,
        channel: &mut impl Channel,
    ) -> Option<Result<Reply>> {
        match command {
            Command::Call(bound) => {
                // SAFETY: the caller answers for it.
                let Some(request) = (unsafe { self.try_fast_path(bound, channel) }) else {
                    return Some(Ok(Reply::Done));
                };
                *command = Command::Blocked(request, None);
                None
            }
            &mut Command::Blocked(first, second) => self.unblock(first, second),
            Command::Exchange(first, second) => {
                second.take_if(|second| self.try_send(second, channel));
                let at_once = match second {
                    Some(_) => None,
                    None if self.try_send(first, channel) => Some(Status::NONE),
                    None => self.try_receive(first, channel),
                };
                if let Some(status) = at_once {
                    return Some(Ok(Reply::Status(status)));
                }
                // SAFETY: as above.
                let mut post = |message| unsafe { self.post(message, false) };
                let (first, second) = (post(first), second.as_mut().map(post));
                self.send_at_once(channel);
                let both = [first].into_iter().chain(second);
                both.for_each(|request| self.begin_wait(request));
                *command = Command::Blocked(first, second);
                self.unblock(first, second)
            }
            Command::Start(owned) => {
                let is_sent = matches!(&owned.bound, BoundRequest::Message(message) if self.try_send(message, channel));
                let request = if is_sent {
                    self.keep_sent(owned)
                } else {
                    self.start_owned(owned, channel.has_fast_path())
                };
                *command = Command::Now;
                Some(Ok(Reply::Request(request)))
            }
            &mut Command::Wait(request) => {
                self.try_receive_unposted(request, channel);
                self.collect(request).map(Ok)
            }
            _ => self.execute_other(command).transpose(),
        }
    }

    fn execute_other(&mut self, command: &mut Command<'_>) -> Result<Option<Reply>> {
        Ok(match *command {
            Command::Poll(request, ref mut waker) => self.collect(request).or_else(|| {
                // The one that it replaces is dropped with the command, outside the driver's lock.
                *waker = waker.take().and_then(|waker| self.requests.set_waker(request, waker));
                None
            }),
            Command::Test(request) => self.requests.has_ended(request).then_some(Reply::Done),
            Command::TestSome(requests) => {
                let has_ended = |index: &usize| self.requests.has_ended(requests[*index]);
                let ended: Vec<usize> = (0..requests.len()).filter(has_ended).collect();
                (!ended.is_empty()).then_some(Reply::Indices(ended))
            }
            Command::WaitAny(requests) => self.find_any(requests).map(Reply::Index),
            // A receive that has yet to be posted comes first.
            Command::Probe(group, _) if self.defers(group, Sequence::Messages) => None,
            Command::Probe(group, filter) => {
                self.handle(Event::Peek(group, filter));
                self.endpoint.peek(group, filter)?.map(Reply::Status)
            }
            Command::Mailbox(group, ref mut command) => self.run_mailbox(group, command)?,
            _ => return self.execute_once(command),
        })
    }

    /// Executes a command that is never tried again as it is.
    fn execute_once(&mut self, command: &mut Command<'_>) -> Result<Option<Reply>> {
        let reply = match core::mem::replace(command, Command::Now) {
            Command::Agree { group, flags, shrinks, timeout } => {
                let vote = Vote { flags, shrinks, name: self.propose_group() };
                let request = self.requests.open(group, Work::Elsewhere);
                self.handle(Event::Agree(request, vote, timeout));
                *command = Command::Blocked(request, None);
                return Ok(None);
            }
            Command::TestWhileDraining(request) => {
                Reply::Flag(self.is_draining && self.requests.has_ended(request))
            }
            Command::Cancel(request) if self.cancel_deferred(request) => Reply::Flag(true),
            Command::Cancel(request) => {
                let was_pending = self.endpoint.is_pending(request);
                self.handle(Event::Cancel(request));
                Reply::Flag(was_pending && !self.endpoint.is_pending(request))
            }
            Command::Free(request) => {
                self.abandon(request);
                Reply::Done
            }
            Command::ProposeGroup => Reply::Group(self.propose_group()),
            Command::Join(group, members) => self.acknowledge(Event::Join(group, members)),
            Command::SetName(group, name) => self.acknowledge(Event::SetName(group, name)),
            Command::Leave(group) => self.acknowledge(Event::Leave(group)),
            Command::Reject(group, error) => {
                self.handle_in_turn(Event::Reject(group, &error));
                return Err(self.endpoint.attribute(group, &error));
            }
            Command::Skip(group, error) => self.acknowledge(Event::Skip(group, &error)),
            Command::Fail(group, error) => {
                self.handle(Event::Fail(group, error.clone()));
                return Err(self.endpoint.attribute(group, &error));
            }
            Command::Decision(group) => Reply::Decision(self.endpoint.decision(group)?),
            Command::Now => Reply::Time(self.now),
            Command::Admission(step) => self.admit(&step),
            _ => unreachable!("the callers take the others"),
        };
        Ok(Some(reply))
    }

    /// The program's only thread has long been waiting in `command`. See [`Event::Blocked`].
    pub fn handle_blocked(&mut self, command: &Command<'_>) {
        match *command {
            _ if self.has_deferred() => {}
            Command::Blocked(first, Some(second)) if self.requests.has_ended(first) => {
                self.handle(Event::Blocked(&[second]))
            }
            Command::Blocked(request, _) | Command::Wait(request) => {
                self.handle(Event::Blocked(&[request]))
            }
            Command::WaitAny(requests) => self.handle(Event::Blocked(requests)),
            _ => {}
        }
    }

    fn acknowledge(&mut self, event: Event<'_>) -> Reply {
        self.handle_in_turn(event);
        Reply::Done
    }

    #[inline(always)]
    fn unblock(&mut self, first: RequestId, second: Option<RequestId>) -> Option<Result<Reply>> {
        if second.is_some_and(|second| !self.requests.has_ended(second)) {
            return None;
        }
        let outcome = self.requests.collect(first)?.outcome;
        let other = second.and_then(|second| self.requests.collect(second)?.outcome.ok()?.err());
        Some(match outcome {
            Ok(result) => result.and_then(|status| other.map_or(Ok(Reply::Status(status)), Err)),
            Err(panic) => Ok(Reply::Panic(panic)),
        })
    }

    /// A send that then completes need never be watched.
    #[inline(always)]
    fn send_at_once(&mut self, channel: &mut impl Channel) {
        if channel.has_fast_path() && self.has_actions() {
            self.dispatch(channel);
        }
    }

    #[inline(always)]
    fn begin_wait(&mut self, request: RequestId) {
        if !self.requests.has_ended(request) {
            self.handle_in_turn(Event::Wait(request));
        }
    }

    #[inline]
    fn collect(&mut self, request: RequestId) -> Option<Reply> {
        self.requests.collect(request).map(Reply::Completion).or_else(|| {
            self.handle_in_turn(Event::Wait(request));
            None
        })
    }

    /// The first that has completed, so that none is starved. In a long list that is only being drained, the last.
    fn find_any(&mut self, requests: &[RequestId]) -> Option<usize> {
        let has_ended = |request: &RequestId| self.requests.has_ended(*request);
        let found = match self.is_draining && requests.len() > LONG_LIST {
            true => requests.iter().rposition(has_ended),
            false => requests.iter().position(has_ended),
        };
        // It is enough to watch the one that would time out first.
        let most_urgent = requests.iter().min_by_key(|&&request| self.requests.timeout(request))?;
        let wait = if found.is_some() { Event::StopWaiting } else { Event::Wait };
        self.handle_in_turn(wait(*most_urgent));
        self.is_draining |= found.is_some();
        found
    }

    fn propose_group(&mut self) -> GroupId {
        self.groups_proposed += 1;
        GroupId::proposed_by(self.rank, self.groups_proposed)
    }

    pub(super) fn abandon(&mut self, request: RequestId) {
        self.handle_in_turn(Event::Abandon(request));
        self.requests.abandon(request);
    }

    /// Makes a request of a send that has already ended.
    fn keep_sent(&mut self, owned: &mut Owned) -> RequestId {
        self.is_draining = false;
        let (group, _) = owned.message_op().expect("it is a send");
        let request = self.requests.open(group, Work::Elsewhere);
        self.requests.get_mut(request).expect("it has just begun").buffers = owned.buffers.take();
        self.requests.end(request, Ok(Ok(Status::NONE)));
        request
    }

    /// Takes over the memory of `owned`.
    pub(super) fn start_owned(&mut self, owned: &mut Owned, may_stay_unposted: bool) -> RequestId {
        self.is_draining = false;
        // SAFETY: the table keeps the buffers until the request has completed, and nothing starts it twice.
        let request = unsafe {
            match &mut owned.bound {
                BoundRequest::Call(bound) => self.start_call(bound),
                BoundRequest::Message(message) => self.post(message, may_stay_unposted),
            }
        };
        self.requests.get_mut(request).expect("it has just begun").buffers = owned.buffers.take();
        request
    }

    /// # Safety
    ///
    /// What it borrows must stay borrowed until it has completed.
    #[inline]
    unsafe fn post(
        &mut self,
        message: &mut BoundMessage<'_>,
        may_stay_unposted: bool,
    ) -> RequestId {
        let storage = core::mem::replace(&mut message.storage, Storage::None);
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let storage = unsafe { transmute::<Storage<'_>, Storage<'static>>(storage) };
        self.may_have_to_pack |=
            matches!(storage, Storage::ScatteredSource(_) | Storage::DeviceSource(_));
        let must_wait =
            storage.device().is_some() || self.defers(message.group, Sequence::Messages);
        let options = core::mem::take(&mut message.options);
        let timeout = self.endpoint.limits().timeout_of(&options);
        let request = self.requests.open(message.group, Work::Post(storage, timeout));
        if must_wait {
            self.defer_post(request, message.op, options);
        } else if !(may_stay_unposted
            && self.endpoint.try_keep_unposted(request, message.op, &options))
        {
            self.handle(Event::Post(request, message.op, options));
        }
        request
    }

    /// # Safety
    ///
    /// As for [`Self::post`]; and `bound` must not be used meanwhile.
    pub(super) unsafe fn start_call(&mut self, bound: &mut BoundCall<'_>) -> RequestId {
        if !self.moves_data && !bound.call.element.is_own() {
            (bound.input, bound.output, bound.call.on_device) =
                (Memory::Absent, Memory::Absent, false);
        }
        self.may_have_to_pack |= bound.is_scattered();
        if bound.call.on_device || self.defers(bound.group, Sequence::Calls) {
            // SAFETY: the caller answers for it.
            return unsafe { self.defer_call(bound) };
        }
        let (request, call) =
            (self.requests.next(bound.group), self.endpoint.next_call(bound.group));
        self.handle(Event::Start(request, &bound.call, &bound.options));
        let scratch = self.spare_scratch.pop().unwrap_or_default();
        // SAFETY: the caller answers for it.
        let mut buffers = unsafe { CallBuffers::new(bound, scratch) };
        if self.endpoint.geometry(call).is_some_and(|at| buffers.reserve_scratch(at).is_err()) {
            self.run_out_of_memory("a call's scratch");
        }
        self.requests.open(bound.group, Work::Call(buffers))
    }

    #[cold]
    pub(super) fn run_out_of_memory(&mut self, purpose: &str) {
        let message = format!("rank {} has no memory for {purpose}", self.rank);
        self.handle(Event::Abort(Error::new(ErrorKind::Io, [self.rank], message)));
    }
}
