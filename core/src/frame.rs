//! What endpoints say to each other. Frames may arrive in any order, even from one peer.

use alloc::vec::Vec;
use core::fmt;

use crate::{Error, call::Signature};

/// Names a message among those that one rank sends to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    /// How many calls came before this one.
    pub call: u64,
    /// Which slice of the blocks.
    pub slice: u32,
    /// How many messages the plan sends between the same two ranks before this one.
    pub nth: u32,
}

/// What a frame does for its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    /// What the frame does.
    pub kind: Move,
    /// For which message.
    pub id: MessageId,
    /// The call as the frame's author sees it.
    pub signature: Signature,
    /// Credit handed back on the way.
    pub credits: u32,
    /// The payload that follows the frame.
    pub bytes: usize,
}

/// One unit of the protocol.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Frame {
    /// See [`Header`].
    Message(Header),
    /// Hands back credit, when no other frame has done so for a while.
    Credit(u32),
    /// A stalled rank shows its call. If `urgent`, its timeout has passed and it wants an answer.
    Probe { call: u64, signature: Signature, urgent: bool },
    /// Answers an urgent probe: this rank is alive, and has entered that call or waits in an earlier one.
    Present { call: u64 },
    /// A note between two [`Plane`](crate::host::Plane)s, with `bytes` of payload.
    Parcel { note: Vec<u8>, bytes: usize },
    /// Calls from `first_call` on cannot succeed.
    Failed { first_call: u64, error: Error },
}

impl Frame {
    /// The length of the payload that follows the frame.
    #[inline]
    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Message(header) => header.bytes,
            Self::Parcel { bytes, .. } => *bytes,
            _ => 0,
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
            Self::Credit(credits) => write!(f, "{credits} credit"),
            Self::Probe { call, urgent: false, .. } => write!(f, "a probe of call {call}"),
            Self::Probe { call, .. } => write!(f, "a roll call for call {call}"),
            Self::Present { call } => write!(f, "a sign of life in call {call}"),
            Self::Parcel { .. } => f.write_str("a parcel"),
            Self::Failed { error, .. } => write!(f, "a notice of {:?}", error.kind()),
        }
    }
}
