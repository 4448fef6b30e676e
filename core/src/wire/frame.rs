//! What endpoints say to each other. Frames may arrive in any order, even from one peer.

use serde::{Deserialize, Serialize};

use super::{Note, Word};
use crate::{plan::Signature, prelude::*};

/// Names a message among those that one rank sends to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct MessageId {
    /// How many calls came before this one.
    pub call: u64,
    pub slice: u32,
    /// How many messages the plan sends between the same two ranks before this one.
    pub nth: u32,
}

/// What a frame does for its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub enum Move {
    /// Carries the data unasked, paid for with credit.
    Eager,
    /// Says that the sender has the data but no credit for it.
    Ask,
    /// Says that the receiver is ready, so that the data can land in place.
    Grant,
    /// Carries the data after a grant.
    Granted,
}

/// A frame about one message of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Header {
    pub kind: Move,
    pub group: GroupId,
    pub id: MessageId,
    /// The call as the frame's author sees it.
    pub signature: Signature,
    /// Credit handed back on the way.
    pub credits: u32,
    /// The payload that follows the frame.
    pub bytes: usize,
}

/// One unit of the protocol.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Frame {
    Message(Header),
    /// Hands back credit, when no other frame has done so for a while.
    Credit(Pool, u32),
    /// A stalled rank shows its call. If `urgent`, its timeout has passed and it wants an answer.
    Probe {
        group: GroupId,
        call: u64,
        signature: Signature,
        urgent: bool,
    },
    /// Answers an urgent probe: this rank is alive, and has entered that call or waits in an earlier one.
    Present {
        group: GroupId,
        call: u64,
    },
    /// A message, with all its bytes, paid for with credit.
    Tagged(Envelope),
    /// Says that a send is waiting for its receive.
    Announce(Envelope),
    /// Asks for the message of the send `request`, to land in the receive `into`, and hands back credit.
    Accept {
        request: RequestId,
        into: u64,
        tagged_credit: u32,
    },
    /// Carries part of a message that the receive `to` has accepted.
    Fragment {
        to: RequestId,
        offset: usize,
        bytes: usize,
    },
    /// Like a probe, from a rank whose send or receive has stalled.
    Ping {
        group: GroupId,
        urgent: bool,
    },
    /// Answers it, or a probe: this rank is alive, and is itself waiting for something in the group.
    Waiting {
        group: GroupId,
    },
    /// Asks a rank, member or not, whom it is waiting for, as a timeout in the group has passed.
    WaitQuery {
        group: GroupId,
    },
    /// Answers that with ranks of the job. So does a member whose waits are all in other groups.
    WaitsFor {
        group: GroupId,
        ranks: Vec<Rank>,
    },
    /// A note between the [`Device`](crate::runtime::Device)s that are in a call, with `bytes` of payload.
    Device {
        group: GroupId,
        call: u64,
        note: Vec<u8>,
        bytes: usize,
    },
    /// `coordinator` has noticed a mismatch in a call, and wants to be shown everyone's.
    MismatchQuery {
        group: GroupId,
        call: u64,
        coordinator: Rank,
        #[serde(with = "super::codec::error_fields")]
        suspicion: Error,
    },
    /// Answers that.
    MismatchReply {
        group: GroupId,
        call: u64,
        signature: Signature,
    },
    /// Asks its receiver to tell the job if this rank goes without a goodbye.
    Enlist,
    /// The end of this rank's links, which follows, is no crash.
    Goodbye,
    /// That rank of the job has gone without one.
    Crashed(Rank),
    /// A member has left a group after so many calls, perhaps because of a loss.
    Left {
        group: GroupId,
        rank: Rank,
        calls: u64,
        cause: Option<Loss>,
    },
    /// Part of a group's agreement with that number.
    Agreement {
        group: GroupId,
        round: u64,
        note: Box<Note>,
    },
    /// Calls from `first_call` on cannot succeed.
    Failed {
        group: GroupId,
        first_call: u64,
        #[serde(with = "super::codec::error_fields")]
        error: Error,
    },
    /// A blocked rank asks whether this one is blocked too.
    DeadlockQuery {
        round: u32,
    },
    /// It is.
    DeadlockReply {
        round: u32,
        snapshot: Box<Snapshot>,
    },
    /// A note between two [`Channel`](crate::runtime::Channel)s, which a third carries for them.
    Channel(Vec<u8>),
    /// So many bytes of the [`Stream`](crate::runtime::Stream) from its receiver have arrived.
    Ack(u64),
    /// Asks for that, as the sender is about to close its links. Their end is then no reset.
    Closing,
    /// Means nothing. It only moves what follows.
    Padding([u8; 32]),
}

/// A rank whose program is blocked. Ranks have the job's numbers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Snapshot {
    /// What it waits for, for people.
    pub wait: String,
    /// The ranks whose frames could make it go on. The first is one that `wait` is for.
    pub waits_for: Vec<Rank>,
    /// By rank: how many [counted](Frame::is_counted) frames it has sent there, and has had from there.
    pub frames: Vec<(Rank, [u32; 2])>,
}

impl Snapshot {
    /// Whether it fits in a frame.
    pub(crate) fn is_well_formed(&self) -> bool {
        self.waits_for.len() + self.frames.len() <= 16_384 && self.wait.len() <= 4096
    }

    pub(crate) fn frames_with(&self, peer: Rank) -> [u32; 2] {
        let index = self.frames.binary_search_by_key(&peer, |&(rank, _)| rank);
        index.map_or([0; 2], |index| self.frames[index].1)
    }
}

impl Frame {
    /// The most ranks in a [`Self::WaitsFor`].
    pub const MOST_AWAITED: usize = 256;

    /// Whether it keeps the rules that its types do not.
    pub(crate) fn is_well_formed(&self) -> bool {
        match self {
            Self::Tagged(Envelope { contents, .. }) | Self::Announce(Envelope { contents, .. }) => {
                contents.width > 0 && contents.bytes.is_multiple_of(contents.width as usize)
            }
            Self::WaitsFor { ranks, .. } => ranks.len() <= Self::MOST_AWAITED,
            Self::DeadlockReply { snapshot, .. } => snapshot.is_well_formed(),
            Self::Agreement { note, .. } => {
                let decision = match &note.word {
                    Word::Propose(decision) | Word::Decide(decision) => Some(decision),
                    Word::Report(report) => report.accepted.as_ref().map(|(_, decision)| decision),
                    _ => None,
                };
                u32::try_from(note.ballot).is_ok()
                    && decision.is_none_or(|at| at.lost.is_sorted_by(|one, next| one < next))
            }
            _ => true,
        }
    }

    /// Whether it can make a call, a send or a receive go on, and so is counted to rule out a deadlock.
    #[inline]
    pub fn is_counted(&self) -> bool {
        use Frame::*;
        matches!(self, Message(_) | Tagged(_) | Announce(_) | Accept { .. } | Fragment { .. })
    }

    /// The length of the payload that follows the frame.
    #[inline]
    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Message(header) => header.bytes,
            Self::Tagged(envelope) => envelope.contents.bytes,
            Self::Device { bytes, .. } | Self::Fragment { bytes, .. } => *bytes,
            _ => 0,
        }
    }

    /// The group whose calls or messages it is about.
    #[inline]
    pub fn group(&self) -> Option<GroupId> {
        match *self {
            Self::Message(Header { group, .. })
            | Self::Probe { group, .. }
            | Self::Present { group, .. }
            | Self::Ping { group, .. }
            | Self::Waiting { group }
            | Self::MismatchQuery { group, .. }
            | Self::MismatchReply { group, .. }
            | Self::Left { group, .. }
            | Self::Failed { group, .. } => Some(group),
            Self::Tagged(Envelope { request, .. })
            | Self::Announce(Envelope { request, .. })
            | Self::Accept { request, .. }
            | Self::Fragment { to: request, .. } => Some(request.group),
            Self::Credit(..) | Self::Device { .. } | Self::Agreement { .. } => None,
            Self::Enlist | Self::Goodbye | Self::Crashed(_) | Self::Channel(_) => None,
            Self::WaitQuery { .. } | Self::WaitsFor { .. } | Self::Ack(_) | Self::Closing => None,
            Self::DeadlockQuery { .. } | Self::DeadlockReply { .. } | Self::Padding(_) => None,
        }
    }

    /// The pool that has paid for its payload, if that comes unasked.
    #[inline]
    pub fn paid_from(&self) -> Option<Pool> {
        match self {
            Self::Message(Header { kind: Move::Eager, .. }) => Some(Pool::Collective),
            Self::Tagged(_) => Some(Pool::Tagged),
            _ => None,
        }
    }

    /// What it hands back.
    #[inline]
    pub fn refund(&self) -> Option<(Pool, u32)> {
        match *self {
            Self::Message(Header { credits, .. }) => Some((Pool::Collective, credits)),
            Self::Accept { tagged_credit, .. } => Some((Pool::Tagged, tagged_credit)),
            Self::Credit(pool, amount) => Some((pool, amount)),
            _ => None,
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(Header { kind, id: MessageId { call, slice, nth }, .. }) => {
                let what = match kind {
                    Move::Eager => "the eager data of",
                    Move::Ask => "a request to send",
                    Move::Grant => "a grant for",
                    Move::Granted => "the granted data of",
                };
                write!(f, "{what} message {nth} (call {call}, slice {slice})")
            }
            Self::Credit(Pool::Collective, amount) => write!(f, "{amount} credit"),
            Self::Credit(Pool::Tagged, amount) => write!(f, "{amount} bytes of credit"),
            Self::Tagged(Envelope { number, .. }) => write!(f, "message {number}"),
            Self::Announce(Envelope { number, .. }) => write!(f, "word of message {number}"),
            Self::Accept { .. } => f.write_str("a request for a message"),
            Self::Fragment { offset, .. } => write!(f, "a message's bytes from {offset} on"),
            Self::Ping { .. } => f.write_str("a roll call"),
            Self::Waiting { .. } => f.write_str("a sign of life"),
            Self::WaitQuery { .. } => f.write_str("a query for its waits"),
            Self::WaitsFor { ranks, .. } => write!(f, "a wait for {}", Error::name_ranks(ranks)),
            Self::Probe { call, urgent: false, .. } => write!(f, "a probe of call {call}"),
            Self::Probe { call, .. } => write!(f, "a roll call for call {call}"),
            Self::Present { call, .. } => write!(f, "a sign of life in call {call}"),
            Self::MismatchQuery { call, coordinator, .. } => {
                write!(f, "an inquiry by rank {coordinator} into call {call}")
            }
            Self::MismatchReply { call, .. } => write!(f, "its own call {call}"),
            Self::DeadlockQuery { .. } => f.write_str("a query for a deadlock"),
            Self::DeadlockReply { snapshot, .. } => {
                write!(f, "word that it is blocked on {}", snapshot.wait)
            }
            Self::Channel(_) => f.write_str("a note for a channel"),
            Self::Ack(bytes) => write!(f, "an acknowledgement of {bytes} bytes"),
            Self::Closing => f.write_str("word that its links will close"),
            Self::Padding(_) => f.write_str("padding"),
            Self::Enlist => f.write_str("a request to keep watch"),
            Self::Goodbye => f.write_str("a goodbye"),
            Self::Crashed(rank) => write!(f, "word that rank {rank} has crashed"),
            Self::Left { rank, calls, .. } => {
                write!(f, "word that rank {rank} left after {calls} calls")
            }
            Self::Agreement { note, .. } => write!(f, "{:?} in ballot {}", note.word, note.ballot),
            Self::Device { .. } => f.write_str("a frame between devices"),
            Self::Failed { error, .. } => write!(f, "a notice of {:?}", error.kind()),
        }
    }
}
