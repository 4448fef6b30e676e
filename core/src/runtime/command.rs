//! All that a program asks of its driver, as data.

use core::{any::Any, task::Waker};

use super::{
    Admission, Applicants, Assignment, Completion, MailboxCommand, Storage,
    request_table::OwnedBuffers,
};
use crate::{
    op::{Panic, Reducer},
    plan::Call,
    prelude::*,
    wire::Decision,
};

/// A collective call with its memory. If it has none at all, it moves no data.
pub struct BoundCall<'a> {
    pub group: GroupId,
    pub call: Call,
    /// How long it may wait, and where it comes from.
    pub options: Options,
    /// The blocks that this rank brings, unless it brings them in `output`.
    pub input: Memory<&'a [u8]>,
    /// The blocks that this rank takes away.
    pub output: Memory<&'a mut [u8]>,
    pub reducer: Option<&'a dyn Reducer>,
}

impl BoundCall<'_> {
    #[inline(always)]
    pub fn is_scattered(&self) -> bool {
        matches!((&self.input, &self.output), (Memory::Scattered(_), _) | (_, Memory::Scattered(_)))
    }
}

/// A send, a receive or a probe with its memory.
pub struct BoundMessage<'a> {
    pub group: GroupId,
    pub op: MessageOp,
    pub options: Options,
    pub storage: Storage<'a>,
}

/// What a request does.
pub enum BoundRequest<'a> {
    Call(BoundCall<'a>),
    Message(BoundMessage<'a>),
}

impl BoundRequest<'_> {
    /// What it only reads, and what it may write. A buffer that grows counts as neither.
    pub fn memory(&self) -> [Memory<&[u8]>; 2] {
        match self {
            Self::Call(bound) => [bound.input.shared(), bound.output.shared()],
            Self::Message(message) => match &message.storage {
                Storage::Source(bytes) => [Memory::Host(bytes), Memory::Absent],
                Storage::Target(bytes) => [Memory::Absent, Memory::Host(bytes)],
                Storage::ScatteredSource(runs) => {
                    [Memory::Scattered(runs.shared()), Memory::Absent]
                }
                Storage::ScatteredTarget(runs) => {
                    [Memory::Absent, Memory::Scattered(runs.shared())]
                }
                Storage::DeviceSource(span) => [Memory::Device(span.clone()), Memory::Absent],
                Storage::DeviceTarget(span) => [Memory::Absent, Memory::Device(span.clone())],
                Storage::None | Storage::Growing(_) => [Memory::Absent, Memory::Absent],
            },
        }
    }

    pub fn is_on_device(&self) -> bool {
        match self {
            Self::Call(bound) => bound.call.on_device,
            Self::Message(message) => message.storage.device().is_some(),
        }
    }

    pub fn group(&self) -> GroupId {
        let (Self::Call(BoundCall { group, .. }) | Self::Message(BoundMessage { group, .. })) =
            self;
        *group
    }

    /// A packed copy of what a send holds, or of what a call brings.
    pub fn pack(&self) -> Vec<u8> {
        let is_in_place = matches!(self, Self::Call(bound) if bound.call.form.in_place);
        match self.memory() {
            [Memory::Absent, output] if is_in_place => output.pack(),
            [input, _] => input.pack(),
        }
    }

    /// Writes what a receive has got, as far as it fits, or the result of a call. False if there is no memory for it.
    pub fn unpack(&mut self, bytes: &[u8]) -> bool {
        match self {
            Self::Call(bound) => bound.output.unpack(bytes),
            Self::Message(BoundMessage { storage: Storage::Growing(buffer), .. }) => {
                let room = buffer.grow(bytes.len(), bytes.len());
                return room.map(|room| room[..bytes.len()].copy_from_slice(bytes)).is_some();
            }
            Self::Message(BoundMessage { storage: Storage::Target(room), .. }) => {
                Memory::Host(&mut **room).unpack(bytes)
            }
            Self::Message(BoundMessage { storage: Storage::ScatteredTarget(runs), .. }) => {
                runs.unpack(0, bytes)
            }
            Self::Message(_) => {}
        }
        true
    }
}

/// A request that owns the memory that it uses.
pub struct Owned {
    pub(super) bound: BoundRequest<'static>,
    pub(super) buffers: Option<OwnedBuffers>,
}

impl Owned {
    /// The request that `prepare` makes of `buffers`. They come back with its [`Completion`].
    pub fn new<K: Any + Send>(
        buffers: K,
        prepare: impl for<'a> FnOnce(&'a mut K) -> Result<BoundRequest<'a>>,
    ) -> Result<Self> {
        let (buffers, mut contents) = OwnedBuffers::new(buffers);
        // SAFETY: nothing else points into the box, which is kept until the request has completed.
        Ok(Self { bound: prepare(unsafe { contents.as_mut() })?, buffers: Some(buffers) })
    }

    /// What it is, if it is a send, a receive or a probe.
    pub fn message_op(&self) -> Option<(GroupId, MessageOp)> {
        let BoundRequest::Message(message) = &self.bound else { return None };
        Some((message.group, message.op))
    }

    /// # Safety
    ///
    /// The request points into the buffers, and must not be used once they are gone.
    pub unsafe fn into_parts(self) -> (BoundRequest<'static>, Option<OwnedBuffers>) {
        (self.bound, self.buffers)
    }

    /// A request that only borrows its memory.
    ///
    /// # Safety
    ///
    /// That must stay borrowed until the request has completed, or a [`Command::Wait`] for it has returned
    /// or unwound.
    #[inline(always)]
    pub unsafe fn borrowing(bound: BoundRequest<'_>) -> Self {
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let bound =
            unsafe { core::mem::transmute::<BoundRequest<'_>, BoundRequest<'static>>(bound) };
        Self { bound, buffers: None }
    }
}

/// What a [`Driver`](super::driver::Driver) executes. The [`Reply`] is [`Reply::Done`] unless it says otherwise.
pub enum Command<'a> {
    /// Makes a collective call, and waits for it.
    Call(BoundCall<'a>),
    /// Starts these together, and waits for both. The reply is the status of the first.
    Exchange(BoundMessage<'a>, Option<BoundMessage<'a>>),
    /// Waits for an agreement, with a timeout in place of the job's.
    Agree {
        group: GroupId,
        flags: u64,
        shrinks: bool,
        timeout: Option<Duration>,
    },
    /// What each of those three turns into once it has begun.
    Blocked(RequestId, Option<RequestId>),

    /// Starts a request. The reply names it.
    Start(Owned),
    /// Waits for a request. The reply is its [`Completion`], which is told once.
    Wait(RequestId),
    /// The same without waiting. If the reply is pending, the waker is woken when that changes.
    Poll(RequestId, Option<Waker>),
    /// Looks whether a request has completed.
    Test(RequestId),
    /// The reply lists the indices of those that have.
    TestSome(&'a [RequestId]),
    /// Waits until one of these has. The reply is its index.
    WaitAny(&'a [RequestId]),
    /// The reply says whether a request has completed, with none started since the last `WaitAny`.
    TestWhileDraining(RequestId),
    /// Completes a receive that no message has matched. The reply says whether it did.
    Cancel(RequestId),
    /// Nobody will wait for a request. It goes on all the same.
    Free(RequestId),
    /// Looks for a message. The reply is its status.
    Probe(GroupId, Filter),

    /// The reply is a name for a new group, which no rank has proposed before.
    ProposeGroup,
    /// See [`Event::Join`](crate::proto::Event::Join).
    Join(GroupId, Members),
    /// See [`Event::SetName`](crate::proto::Event::SetName).
    SetName(GroupId, &'a str),
    /// See [`Event::Leave`](crate::proto::Event::Leave).
    Leave(GroupId),
    /// See [`Event::Reject`](crate::proto::Event::Reject). It fails with that error, as one of the group.
    Reject(GroupId, Error),
    /// See [`Event::Skip`](crate::proto::Event::Skip).
    Skip(GroupId, Error),
    /// See [`Event::Fail`](crate::proto::Event::Fail). So does this.
    Fail(GroupId, Error),
    /// The reply is what a group's last agreement has decided.
    Decision(GroupId),
    /// The reply is the driver's time.
    Now,
    Mailbox(GroupId, MailboxCommand<'a>),
    Admission(Admission),
}

/// For how long a driver keeps at a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// It tries it once.
    None,
    /// It takes in what has arrived, tells the runtime the time, and tries it once.
    Glance,
    /// It tries it again after each [wakeup](super::Runtime::take_wakeup), until there is a reply.
    Endless,
}

impl Command<'_> {
    #[inline]
    pub fn patience(&self) -> Patience {
        match self {
            Self::Call(_) | Self::Exchange(..) | Self::Agree { .. } | Self::Blocked(..) => {
                Patience::Endless
            }
            Self::Wait(_) | Self::WaitAny(_) => Patience::Endless,
            Self::Mailbox(_, MailboxCommand::Next { waits: true, .. }) => Patience::Endless,
            Self::Mailbox(_, MailboxCommand::Next { .. }) => Patience::Glance,
            Self::Poll(..) | Self::Test(_) | Self::TestSome(_) | Self::Probe(..) => {
                Patience::Glance
            }
            _ => Patience::None,
        }
    }
}

macro_rules! replies {
    ($($variant:ident($type:ty),)*) => {
        /// The answer to a [`Command`].
        pub enum Reply {
            Done,
            /// What a command that does not wait has looked for has not happened.
            Pending,
            /// An operator has panicked. That is for the caller to resume.
            Panic(Panic),
            $($variant($type),)*
        }

        $(impl FromReply for $type {
            #[inline]
            fn from_reply(reply: Reply) -> Option<Self> {
                if let Reply::$variant(value) = reply { Some(value) } else { None }
            }
        })*
    };
}

replies! {
    Flag(bool),
    Index(usize),
    Indices(Vec<usize>),
    Status(Status),
    Request(RequestId),
    Completion(Completion),
    Group(GroupId),
    Decision(Decision),
    Time(Duration),
    Assignment(Assignment),
    Applicants(Box<Applicants>),
}

/// What a [`Reply`] may hold.
pub trait FromReply: Sized {
    /// `None` if it holds something else, or is pending.
    fn from_reply(reply: Reply) -> Option<Self>;
}

impl FromReply for () {
    #[inline]
    fn from_reply(reply: Reply) -> Option<Self> {
        (!matches!(reply, Reply::Pending)).then_some(())
    }
}
