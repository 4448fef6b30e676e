//! Commands and replies without their memory, as they go to another process or into a recording.

use serde::{Deserialize, Serialize};

use super::{
    Admission, Applicants, Assignment, BoundCall, BoundMessage, BoundRequest, Command,
    MailboxCommand, Owned, OwnedBuffers, Reply, Workers,
};
use crate::{
    plan::Call,
    prelude::*,
    types::{WholeError, by_number},
    wire::Decision,
};

/// A [`BoundRequest`] without its memory and its options.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum DetachedRequest {
    Call(GroupId, Call),
    Message(GroupId, MessageOp),
}

/// A [`Command`] that borrows nothing. Recordings store it, so new variants go last.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Detached {
    /// A [`Command::Call`] or a [`Command::Exchange`].
    Blocking(DetachedRequest, Option<(GroupId, MessageOp)>),
    Agree {
        group: GroupId,
        flags: u64,
        shrinks: bool,
        timeout: Option<Duration>,
    },
    Start(DetachedRequest),
    Wait(RequestId),
    Poll(RequestId),
    Test(RequestId),
    TestSome(Vec<RequestId>),
    WaitAny(Vec<RequestId>),
    Cancel(RequestId),
    Free(RequestId),
    Probe(GroupId, Filter),
    ProposeGroup,
    Join(GroupId, Members),
    SetName(GroupId, String),
    Leave(GroupId),
    Reject(GroupId, #[serde(with = "WholeError")] Error),
    Skip(GroupId, #[serde(with = "WholeError")] Error),
    Fail(GroupId, #[serde(with = "WholeError")] Error),
    Decision(GroupId),
    Now,
    Mailbox(GroupId, Box<DetachedMailbox>),
    Admission(Admission),
}

/// The same for a [`MailboxCommand`].
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum DetachedMailbox {
    Open { rank: Rank, workers: usize, run: u32, wave: Call, timeout: Option<Duration> },
    Next { workers: Workers, waits: bool },
    Fail(#[serde(with = "by_number")] ErrorKind, #[serde(with = "WholeError")] Error),
    Close,
}

/// The same for a [`Reply`] or an error. A completion becomes the status or the error in it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum DetachedReply {
    Done,
    Pending,
    Failed(#[serde(with = "WholeError")] Error),
    Flag(bool),
    Index(usize),
    Indices(Vec<usize>),
    Status(#[serde(with = "StatusFields")] Status),
    Request(RequestId),
    Group(GroupId),
    Decision(Box<Decision>),
    Time(Duration),
    Assignment(Box<Assignment>),
    Applicants(Box<Applicants>),
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "Status")]
struct StatusFields {
    peer: usize,
    tag: u32,
    len: usize,
}

impl DetachedRequest {
    #[inline]
    fn of_call(bound: &BoundCall<'_>) -> Self {
        Self::Call(bound.group, bound.call.clone())
    }

    #[inline]
    fn of_message(message: &BoundMessage<'_>) -> Self {
        Self::Message(message.group, message.op)
    }

    pub fn group(&self) -> GroupId {
        let (Self::Call(group, _) | Self::Message(group, _)) = self;
        *group
    }
}

impl Detached {
    /// `None` for what only concerns the runtime of this process.
    #[inline]
    pub fn of(command: &Command<'_>) -> Option<Self> {
        Some(match *command {
            Command::Call(ref bound) => Self::Blocking(DetachedRequest::of_call(bound), None),
            Command::Exchange(ref first, ref second) => Self::Blocking(
                DetachedRequest::of_message(first),
                second.as_ref().map(|second| (second.group, second.op)),
            ),
            Command::Agree { group, flags, shrinks, timeout } => {
                Self::Agree { group, flags, shrinks, timeout }
            }
            Command::Start(ref owned) => Self::Start(match &owned.bound {
                BoundRequest::Call(bound) => DetachedRequest::of_call(bound),
                BoundRequest::Message(message) => DetachedRequest::of_message(message),
            }),
            Command::Wait(request) => Self::Wait(request),
            Command::Poll(request, _) => Self::Poll(request),
            Command::Test(request) => Self::Test(request),
            Command::TestSome(requests) => Self::TestSome(requests.into()),
            Command::WaitAny(requests) => Self::WaitAny(requests.into()),
            Command::Cancel(request) => Self::Cancel(request),
            Command::Free(request) => Self::Free(request),
            Command::Probe(group, filter) => Self::Probe(group, filter),
            Command::ProposeGroup => Self::ProposeGroup,
            Command::Join(group, ref members) => Self::Join(group, members.clone()),
            Command::SetName(group, name) => Self::SetName(group, name.into()),
            Command::Leave(group) => Self::Leave(group),
            Command::Reject(group, ref error) => Self::Reject(group, error.clone()),
            Command::Skip(group, ref error) => Self::Skip(group, error.clone()),
            Command::Fail(group, ref error) => Self::Fail(group, error.clone()),
            Command::Decision(group) => Self::Decision(group),
            Command::Now => Self::Now,
            Command::Admission(ref step) => Self::Admission(step.clone()),
            Command::Mailbox(group, ref command) => {
                Self::Mailbox(group, DetachedMailbox::of(command).into())
            }
            Command::Blocked(..) | Command::TestWhileDraining(_) => return None,
        })
    }

    /// Those that it starts.
    #[inline]
    pub fn requests(&self) -> impl Iterator<Item = DetachedRequest> + use<> {
        let (first, second) = match self {
            Self::Blocking(first, second) => (Some(first), *second),
            Self::Start(only) => (Some(only), None),
            _ => (None, None),
        };
        let second = second.map(|(group, op)| DetachedRequest::Message(group, op));
        first.cloned().into_iter().chain(second)
    }

    /// Whether its reply may be pending.
    pub fn is_poll(&self) -> bool {
        matches!(self, Self::Poll(_) | Self::Test(_) | Self::TestSome(_) | Self::Probe(..))
    }
}

impl DetachedMailbox {
    fn of(command: &MailboxCommand<'_>) -> Self {
        match *command {
            MailboxCommand::Open { rank, workers, run, ref wave, ref options } => {
                Self::Open { rank, workers, run, wave: wave.clone(), timeout: options.timeout }
            }
            MailboxCommand::Next { ref workers, waits } => {
                Self::Next { workers: (**workers).clone(), waits }
            }
            MailboxCommand::Fail(kind, ref error) => Self::Fail(kind, error.clone()),
            MailboxCommand::Close => Self::Close,
        }
    }

    fn attach(&mut self) -> MailboxCommand<'_> {
        match *self {
            Self::Open { rank, workers, run, ref wave, timeout } => {
                let options = Options { timeout, site: None };
                MailboxCommand::Open { rank, workers, run, wave: wave.clone(), options }
            }
            Self::Next { ref mut workers, waits } => MailboxCommand::Next { workers, waits },
            Self::Fail(kind, ref error) => MailboxCommand::Fail(kind, error.clone()),
            Self::Close => MailboxCommand::Close,
        }
    }
}

/// Keeps what a command borrows that has been made of a [`Detached`] one.
pub struct Attached {
    detached: OwnedBuffers,
    _buffers: Vec<OwnedBuffers>,
}

impl Attached {
    /// Also returns the command, with the memory that `bind` gives each of its requests.
    ///
    /// # Safety
    ///
    /// The command must not be used once this is gone. The requests must own their memory.
    pub unsafe fn new(
        detached: Detached,
        bind: impl FnMut(DetachedRequest) -> Owned,
    ) -> (Self, Command<'static>) {
        let (mut requests, mut buffers) = (detached.requests().map(bind), Vec::new());
        let (detached, mut contents) = OwnedBuffers::new(detached);
        let mut keep = |Owned { bound, buffers: own }| {
            buffers.extend(own);
            bound
        };
        // SAFETY: nothing else points into the box, and the caller answers for the lifetime.
        let command = match *unsafe { contents.as_mut() } {
            Detached::Blocking(..) => {
                match (requests.next().map(&mut keep), requests.next().map(&mut keep)) {
                    (Some(BoundRequest::Message(first)), Some(BoundRequest::Message(second))) => {
                        Command::Exchange(first, Some(second))
                    }
                    (Some(BoundRequest::Message(only)), _) => Command::Exchange(only, None),
                    (Some(BoundRequest::Call(bound)), _) => Command::Call(bound),
                    (None, _) => unreachable!("it has a request"),
                }
            }
            Detached::Agree { group, flags, shrinks, timeout } => {
                Command::Agree { group, flags, shrinks, timeout }
            }
            Detached::Start(_) => Command::Start(requests.next().expect("it has a request")),
            Detached::Wait(request) => Command::Wait(request),
            Detached::Poll(request) => Command::Poll(request, None),
            Detached::Test(request) => Command::Test(request),
            Detached::TestSome(ref requests) => Command::TestSome(requests),
            Detached::WaitAny(ref requests) => Command::WaitAny(requests),
            Detached::Cancel(request) => Command::Cancel(request),
            Detached::Free(request) => Command::Free(request),
            Detached::Probe(group, filter) => Command::Probe(group, filter),
            Detached::ProposeGroup => Command::ProposeGroup,
            Detached::Join(group, ref members) => Command::Join(group, members.clone()),
            Detached::SetName(group, ref name) => Command::SetName(group, name),
            Detached::Leave(group) => Command::Leave(group),
            Detached::Reject(group, ref error) => Command::Reject(group, error.clone()),
            Detached::Skip(group, ref error) => Command::Skip(group, error.clone()),
            Detached::Fail(group, ref error) => Command::Fail(group, error.clone()),
            Detached::Decision(group) => Command::Decision(group),
            Detached::Now => Command::Now,
            Detached::Admission(ref step) => Command::Admission(step.clone()),
            Detached::Mailbox(group, ref mut command) => Command::Mailbox(group, command.attach()),
        };
        (Self { detached, _buffers: buffers }, command)
    }

    /// As the command has left it. The memory of its requests is dropped.
    pub fn into_detached(self) -> Detached {
        *self.detached.into_box().downcast().expect("that is what it keeps")
    }
}

impl DetachedReply {
    #[inline]
    pub fn of(reply: &Result<Reply>) -> Self {
        let panic = || Self::Failed(Error::invalid("the operator has panicked"));
        match reply {
            Err(error) => Self::Failed(error.clone()),
            Ok(Reply::Done) => Self::Done,
            Ok(Reply::Pending) => Self::Pending,
            Ok(Reply::Panic(_)) => panic(),
            Ok(Reply::Completion(completion)) => match &completion.outcome {
                Ok(result) => result.clone().map_or_else(Self::Failed, Self::Status),
                Err(_) => panic(),
            },
            &Ok(Reply::Flag(flag)) => Self::Flag(flag),
            &Ok(Reply::Index(index)) => Self::Index(index),
            Ok(Reply::Indices(indices)) => Self::Indices(indices.clone()),
            &Ok(Reply::Status(status)) => Self::Status(status),
            &Ok(Reply::Request(request)) => Self::Request(request),
            &Ok(Reply::Group(group)) => Self::Group(group),
            Ok(Reply::Decision(decision)) => Self::Decision(decision.clone().into()),
            Ok(Reply::Applicants(applicants)) => Self::Applicants(applicants.clone()),
            &Ok(Reply::Time(time)) => Self::Time(time),
            Ok(Reply::Assignment(assignment)) => Self::Assignment(assignment.clone().into()),
        }
    }

    pub fn attach(self) -> Result<Reply> {
        Ok(match self {
            Self::Failed(error) => return Err(error),
            Self::Done => Reply::Done,
            Self::Pending => Reply::Pending,
            Self::Flag(flag) => Reply::Flag(flag),
            Self::Index(index) => Reply::Index(index),
            Self::Indices(indices) => Reply::Indices(indices),
            Self::Status(status) => Reply::Status(status),
            Self::Request(request) => Reply::Request(request),
            Self::Group(group) => Reply::Group(group),
            Self::Decision(decision) => Reply::Decision(*decision),
            Self::Applicants(applicants) => Reply::Applicants(applicants),
            Self::Time(time) => Reply::Time(time),
            Self::Assignment(assignment) => Reply::Assignment(*assignment),
        })
    }
}
