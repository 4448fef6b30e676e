//! Tagged messages, and the names of requests.

use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// Receives from any rank, in place of a peer.
pub const ANY_PEER: Option<usize> = None;

/// Receives a message with any tag, in place of a tag.
pub const ANY_TAG: Option<u32> = None;

/// What is known about a tagged message that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Status {
    /// The rank that sent it.
    pub peer: usize,
    /// Its tag.
    pub tag: u32,
    /// How many elements it has.
    pub len: usize,
}

impl Status {
    /// That of anything but a receive or a probe.
    #[doc(hidden)]
    pub const NONE: Self = Self { peer: 0, tag: 0, len: 0 };
}

/// A user's tag or, above all of those, one of the library's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Tag(pub u64);

impl Tag {
    /// Of the messages in which a subgroup is made.
    pub const SUBGROUP: Self = Self::own(0);
    /// Of a broadcast between two groups. All later ones of the library are mailboxes'.
    pub const INTER_BROADCAST: Self = Self::own(1);

    /// One that no user's receive or probe matches.
    pub const fn own(number: u32) -> Self {
        Self(1 << 32 | number as u64)
    }

    /// The same, for the messages of which a binding makes a collective.
    pub const fn collective(number: u32) -> Self {
        Self(2 << 32 | number as u64)
    }

    /// The same, for a message that a [matched probe](MessageOp::MatchedProbe) has set aside.
    pub const fn matched(number: u32) -> Self {
        Self(3 << 32 | number as u64)
    }
}

impl From<u32> for Tag {
    fn from(tag: u32) -> Self {
        Self(tag.into())
    }
}

/// Which messages a receive or a probe is for. `None` is any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Filter {
    pub peer: Option<Rank>,
    pub tag: Option<Tag>,
}

impl Filter {
    /// Whether it is one of [`Self::admitting`].
    #[inline]
    pub fn admits(self, peer: Rank, tag: Tag) -> bool {
        self.peer.is_none_or(|own| own == peer)
            && self.tag.map_or(u32::try_from(tag.0).is_ok(), |own| own == tag)
    }

    /// Its tag, if only that keeps it from a message.
    pub fn misses(self, peer: Rank, tag: Tag) -> Option<Tag> {
        self.tag.filter(|&own| own != tag && self.admits(peer, own))
    }

    /// All that admit a message from `peer` with `tag`.
    #[inline]
    pub fn admitting(peer: Rank, tag: Tag) -> impl Iterator<Item = Self> {
        let tags =
            [Some(tag), None].into_iter().take(1 + usize::from(u32::try_from(tag.0).is_ok()));
        tags.flat_map(move |tag| [Some(peer), None].map(|peer| Self { peer, tag }))
    }
}

/// What a message holds, or what a receive has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Contents {
    /// The type of the elements.
    pub element: Element,
    /// The bytes of one; at least 1.
    pub width: u32,
    /// The bytes of all.
    pub bytes: usize,
}

impl Contents {
    /// The elements that it has.
    #[inline]
    pub fn count(self) -> usize {
        self.bytes / self.width as usize
    }

    /// Whether a receive of this type may take `message`.
    #[inline]
    pub(crate) fn admits(self, message: Self) -> bool {
        match self.element {
            // A message may end within a sequence of types, which a hash of the whole cannot judge.
            Element::Mixed(_) if !message.bytes.is_multiple_of(self.width as usize) => true,
            Element::Mixed(_) => self.element.matches(message.element),
            _ => self.element.matches(message.element) && self.width == message.width,
        }
    }

    /// The same with an error, for one that has `tag` and goes between these ranks of the job.
    #[inline]
    pub fn check_type(
        self,
        message: Self,
        tag: Tag,
        ranks: impl FnOnce() -> [Rank; 2],
    ) -> Result<()> {
        if self.admits(message) {
            return Ok(());
        }
        let problem = format!("receives it as {}", self.element.describe(None, self.width));
        Err(message.misfit(tag, ranks(), &problem))
    }

    /// The same for its length.
    #[inline]
    pub fn check_room(
        self,
        message: Self,
        tag: Tag,
        ranks: impl FnOnce() -> [Rank; 2],
    ) -> Result<()> {
        if message.bytes <= self.bytes {
            return Ok(());
        }
        let problem = format!("has room for only {}; `recv_vec` takes any length", self.count());
        Err(message.misfit(tag, ranks(), &problem))
    }

    #[cold]
    fn misfit(self, Tag(tag): Tag, [from, to]: [Rank; 2], problem: &str) -> Error {
        let message =
            format!("rank {from} sent {self} with tag {}, but rank {to} {problem}", tag as u32);
        Error::new(ErrorKind::Mismatch, [from, to], message)
    }
}

/// What a frame says about its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Envelope {
    /// The send that it comes from.
    pub request: RequestId,
    /// How many messages of the group its sender had sent to the same rank before.
    pub number: u64,
    /// Its tag.
    pub tag: Tag,
    /// What it holds.
    pub contents: Contents,
}

/// What a program asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum MessageOp {
    /// One that `is_synchronous` is never eager, and so ends only once a receive has matched it.
    Send {
        peer: Rank,
        tag: Tag,
        contents: Contents,
        is_synchronous: bool,
    },
    Receive {
        filter: Filter,
        room: Contents,
    },
    Probe(Filter),
    /// A probe that gives its message another tag, so that only a receive of that one gets it.
    MatchedProbe(Filter, Tag),
}

impl MessageOp {
    /// The rank that it names, if it names one.
    pub fn peer(self) -> Option<Rank> {
        match self {
            Self::Send { peer, .. } => Some(peer),
            _ => self.filter()?.peer,
        }
    }

    /// Which messages it is for, unless it is a send.
    pub fn filter(self) -> Option<Filter> {
        match self {
            Self::Send { .. } => None,
            Self::Receive { filter, .. } | Self::Probe(filter) | Self::MatchedProbe(filter, _) => {
                Some(filter)
            }
        }
    }

    /// The same with the job's number for its peer, to be shown.
    pub fn in_job(mut self, members: &Members) -> Self {
        match &mut self {
            Self::Send { peer, .. }
            | Self::Receive { filter: Filter { peer: Some(peer), .. }, .. }
            | Self::Probe(Filter { peer: Some(peer), .. })
            | Self::MatchedProbe(Filter { peer: Some(peer), .. }, _) => {
                *peer = members.in_job(*peer)
            }
            _ => {}
        }
        self
    }
}

/// Names a request: a call, a send, a receive, a probe or an agreement, from its start until it completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct RequestId {
    /// Its group.
    pub group: GroupId,
    /// The driver's own name for it. A later request has a greater one.
    pub key: u64,
}

/// A stretch of a message's bytes, in the buffer of a send or of a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fragment {
    pub request: RequestId,
    pub offset: usize,
    pub bytes: usize,
    /// The bytes of the whole message.
    pub total: usize,
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.element.describe(Some(self.count() as u64), self.width))
    }
}

impl fmt::Display for MessageOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, Filter { peer, tag }) = match *self {
            Self::Send { peer, tag, .. } => {
                ("a send to", Filter { peer: Some(peer), tag: Some(tag) })
            }
            Self::Receive { filter, .. } => ("a receive from", filter),
            Self::Probe(filter) | Self::MatchedProbe(filter, _) => ("a probe of", filter),
        };
        match peer {
            Some(peer) => write!(f, "{verb} rank {peer}")?,
            None => write!(f, "{verb} any rank")?,
        }
        match tag {
            Some(Tag::SUBGROUP) => f.write_str(" in subgroup()"),
            Some(Tag::INTER_BROADCAST) => f.write_str(" in Intercommunicator::broadcast()"),
            Some(Tag(tag)) if u32::try_from(tag).is_ok() => write!(f, " with tag {tag}"),
            Some(tag) if tag < Tag::collective(0) => f.write_str(" in Mailbox::run()"),
            Some(tag) if tag < Tag::matched(0) => f.write_str(" in a collective"),
            Some(_) => f.write_str(" of a probed message"),
            None => f.write_str(" with any tag"),
        }
    }
}
