//! Calls whose types are known only at run time, for the bindings to other languages.

use core::any::Any;

use super::{Communicator, RawBuffer, Request, arguments::Draft};
use crate::{
    op,
    op::{Operation, Reducer},
    prelude::*,
    runtime::{BoundMessage, BoundRequest, Command, Completion, Owned, Storage},
};

/// A type of element, and how many bytes one has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawType {
    pub element: Element,
    pub width: u32,
}

impl RawType {
    pub fn of<T: 'static>() -> Self {
        Self { element: Element::of::<T>(), width: size_of::<T>() as u32 }
    }
}

/// An operator.
#[derive(Clone)]
pub enum RawOp {
    BuiltIn(Operation),
    /// A user's; see [`op::foreign`].
    Foreign(Arc<dyn Reducer + Send>),
    /// A binding's own, which cannot fail.
    Static(&'static dyn Reducer),
}

impl RawOp {
    /// Its kernel for `element`, or why there is none.
    #[inline]
    pub fn reducer(&self, element: Element) -> Result<&dyn Reducer, String> {
        match self {
            Self::BuiltIn(operation) => op::built_in(*operation, element).ok_or_else(|| {
                format!("{operation:?} is no operator on {}", element.name().unwrap_or("this type"))
            }),
            Self::Foreign(reducer) => Ok(&**reducer),
            Self::Static(reducer) => Ok(*reducer),
        }
    }
}

/// The arguments of a collective.
pub struct RawCall {
    pub collective: Collective,
    /// `None` for a call in place.
    pub input: Option<RawBuffer>,
    pub output: RawBuffer,
    pub op: Option<RawOp>,
    /// 0 if it has none.
    pub root: Rank,
    /// A `v` form's, for the input and for the output.
    pub counts: Option<[Vec<usize>; 2]>,
}

/// Anything that has a blocking and a non-blocking form.
pub enum RawTask {
    Call(RawCall),
    Send {
        data: RawBuffer,
        peer: Rank,
        tag: u32,
    },
    Receive {
        data: RawBuffer,
        peer: Option<Rank>,
        tag: Option<u32>,
    },
    /// Any send, receive or probe. What a receive's `room` has beyond the buffer is dropped without an error.
    Message(MessageOp, RawBuffer),
}

#[doc(hidden)]
impl Communicator {
    /// Carries out `task` on elements of `kind`. Only a receive has a status that means anything.
    pub fn run_raw(&self, kind: RawType, mut task: RawTask) -> Result<Status> {
        match self.bind_task(kind, &mut task) {
            Ok(BoundRequest::Call(bound)) => {
                self.driver().ask(Command::Call(bound)).map(|()| Status::NONE)
            }
            Ok(BoundRequest::Message(message)) => self.exchange(Ok(message), None),
            Err(error) => Err(self.rejected(error)),
        }
    }

    /// The same for a collective.
    #[inline(always)]
    pub fn call_raw(&self, kind: RawType, call: &mut RawCall) -> Result<()> {
        match call.draft(kind) {
            Ok(draft) => self.submit(draft),
            Err(error) => Err(self.rejected(error)),
        }
    }

    /// The same for one on slices, without counts. It is in place if there is no `input`.
    #[inline(always)]
    pub fn call_on_slices(
        &self,
        (collective, root): (Collective, Rank),
        (kind, reducer): (RawType, Option<&dyn Reducer>),
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        let element_bytes = kind.width as usize;
        let bytes = [input.map_or(output.len(), <[u8]>::len), output.len()];
        if element_bytes == 0 || bytes.iter().any(|bytes| !bytes.is_multiple_of(element_bytes)) {
            return Err(self.refuse("a buffer has no whole number of elements".into()));
        }
        self.submit(Draft {
            element: kind.element,
            element_bytes,
            reducer,
            root,
            in_place: input.is_none(),
            input: input.map_or(Memory::Absent, Memory::Host),
            lengths: bytes.map(|bytes| bytes / element_bytes),
            ..Draft::in_place(collective, output)
        })
    }

    /// Carries out a send or a receive, together with a send if there is one. Their storage must suit them.
    #[inline(always)]
    pub fn exchange_on_slices<'a>(
        &self,
        (op, storage): (MessageOp, Storage<'a>),
        send: Option<(MessageOp, Storage<'a>)>,
    ) -> Result<Status> {
        self.exchange(self.bind(op, storage), send.map(|(op, storage)| self.bind(op, storage)))
    }

    /// Starts a send or a receive.
    ///
    /// # Safety
    ///
    /// Its storage must stay borrowed until the request has ended.
    #[inline(always)]
    pub unsafe fn post_on_slice(
        &self,
        op: MessageOp,
        storage: Storage<'_>,
    ) -> Result<Request<Status>> {
        // SAFETY: the caller answers for it.
        let borrow = |message| unsafe { Owned::borrowing(BoundRequest::Message(message)) };
        self.start(self.bind(op, storage).map(borrow), Completion::status)
    }

    /// Carries out a send if that needs no request, and returns whether it has.
    #[inline(always)]
    pub fn try_send_raw(&self, (op, storage): (MessageOp, Storage<'_>)) -> bool {
        self.bind(op, storage).is_ok_and(|message| self.driver().try_send(&message))
    }

    /// Starts `task`, and keeps `owners` until it has ended.
    pub fn start_raw<K: Any + Send>(
        &self,
        kind: RawType,
        task: RawTask,
        owners: K,
    ) -> Result<Request<Status>> {
        self.launch((task, owners), |(task, _)| self.bind_task(kind, task), Completion::status)
    }

    /// Starts a send, a receive or a probe. It allocates nothing unless `data` is a copy.
    #[inline(always)]
    pub fn post_raw(&self, op: MessageOp, mut data: RawBuffer) -> Result<Request<Status>> {
        if data.is_copy() {
            return self.start_raw(RawType::of::<u8>(), RawTask::Message(op, data), ());
        }
        // SAFETY: the memory is not in `data`, and whoever made that answers for it.
        let borrow = |message| unsafe { Owned::borrowing(BoundRequest::Message(message)) };
        self.start(self.bind_raw_message(op, &mut data).map(borrow), Completion::status)
    }

    /// Carries out a send, a receive or a probe, together with a send if there is one.
    #[inline(always)]
    pub fn exchange_raw(
        &self,
        (op, data): &mut (MessageOp, RawBuffer),
        send: Option<&mut (MessageOp, RawBuffer)>,
    ) -> Result<Status> {
        let send = send.map(|(op, data)| self.bind_raw_message(*op, data));
        self.exchange(self.bind_raw_message(*op, data), send)
    }

    /// Waits until one of `requests`, of any groups of the job, has ended. Returns its index.
    pub fn wait_any_raw(&self, requests: &[RequestId]) -> Result<usize> {
        self.driver().ask(Command::WaitAny(requests))
    }

    /// The indices of those that have ended.
    pub fn test_some_raw(&self, requests: &[RequestId]) -> Result<Vec<usize>> {
        self.driver().poll(Command::TestSome(requests)).map(Option::unwrap_or_default)
    }

    /// Takes back a receive that no message has matched, also while another thread waits for it. It then ends
    /// as if an empty message had come. Says whether it did.
    pub fn cancel_raw(&self, request: RequestId) -> Result<bool> {
        self.driver().ask(Command::Cancel(request))
    }

    /// The group's name on the wire, and its members.
    pub fn identity(&self) -> (GroupId, &Members) {
        (self.group(), &self.membership.members)
    }

    /// Like [`Self::refuse_raw`], but the group goes on if all its ranks do so.
    pub fn skip_raw(&self, error: Error) {
        // If the driver is broken, the next call says so.
        let _ = self.driver().ask::<()>(Command::Skip(self.group(), error));
    }

    /// Gives up a call whose arguments a binding has found wrong, here and on the peers.
    pub fn refuse_raw(&self, error: Error) -> Error {
        self.rejected(error)
    }

    fn bind_task<'a>(&self, kind: RawType, task: &'a mut RawTask) -> Result<BoundRequest<'a>> {
        if kind.width == 0 {
            return Err(Error::invalid("an element has 1 byte to 4 GiB, not 0"));
        }
        let contents = |data: &RawBuffer| Contents {
            element: kind.element,
            width: kind.width,
            bytes: data.len * kind.width as usize,
        };
        let (op, data) = match task {
            RawTask::Call(call) => {
                return self.bind_call(call.draft(kind)?).map(BoundRequest::Call);
            }
            RawTask::Send { data, peer, tag } => {
                let (peer, tag, contents) = (*peer, (*tag).into(), contents(data));
                (MessageOp::Send { peer, tag, contents, is_synchronous: false }, data)
            }
            RawTask::Receive { data, peer, tag } => {
                let filter = Filter { peer: *peer, tag: tag.map(Into::into) };
                (MessageOp::Receive { filter, room: contents(data) }, data)
            }
            RawTask::Message(op, data) => (*op, data),
        };
        self.bind_raw_message(op, data).map(BoundRequest::Message)
    }

    #[inline(always)]
    fn bind_raw_message<'a>(
        &self,
        op: MessageOp,
        data: &'a mut RawBuffer,
    ) -> Result<BoundMessage<'a>> {
        let storage = match op {
            MessageOp::Send { contents, .. } => match Storage::source(data.memory())? {
                source if source.bytes() == contents.bytes => source,
                _ => return Err(Error::invalid("a buffer is not as long as it says")),
            },
            _ => Storage::target(data.memory_mut())?,
        };
        self.bind(op, storage)
    }
}

impl RawCall {
    #[inline(always)]
    fn draft(&mut self, kind: RawType) -> Result<Draft<'_>> {
        let Self { collective, input, output, op, root, counts } = self;
        if let Some(input) = input {
            input.defer_to(output);
            output.defer_to(input);
            input.detach_from(output)?;
        }
        let in_call = |problem| Error::invalid(format!("{collective}: {problem}"));
        let reducer =
            op.as_ref().map(|op| op.reducer(kind.element)).transpose().map_err(in_call)?;
        Ok(Draft {
            collective: *collective,
            element: kind.element,
            element_bytes: kind.width as usize,
            reducer,
            root: *root,
            in_place: input.is_none(),
            lengths: [input.as_ref().unwrap_or(output).len, output.len],
            input: input.as_ref().map_or(Memory::Absent, RawBuffer::memory),
            output: output.memory_mut(),
            counts: counts.as_ref().map(|[input, output]| [&**input, &**output]),
        })
    }
}
