//! What each rank does, and how each of its deeds may end. Ranks have their group's numbers.

use rankwise_core::{
    ErrorKind, Rank,
    types::{Contents, Element, Filter, GroupId, MessageOp, Tag},
};

/// More than any message of the scenarios.
const ROOM_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Line {
    pub group: GroupId,
    pub deed: Deed,
    /// What a send holds, or what a receive or a probe may find. No two messages have the same text.
    pub texts: &'static [&'static str],
    pub may_succeed: bool,
    pub may_fail_with: Option<(ErrorKind, &'static [Rank])>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Deed {
    Post(MessageOp),
    /// Sums one byte, to which each rank brings a bit of its own in each group.
    Allreduce,
    /// Blocks until all earlier lines have ended, as the end of a script does.
    Wait,
    Leave,
}

pub const ALLREDUCE: Line = line(Deed::Allreduce, &[]);
pub const WAIT: Line = line(Deed::Wait, &[]);
pub const LEAVE: Line = line(Deed::Leave, &[]);

pub fn send(peer: Rank, tag: u32, text: &'static [&'static str; 1]) -> Line {
    sending(peer, tag, text, false)
}

pub fn synchronous_send(peer: Rank, tag: u32, text: &'static [&'static str; 1]) -> Line {
    sending(peer, tag, text, true)
}

fn sending(peer: Rank, tag: u32, text: &'static [&'static str; 1], is_synchronous: bool) -> Line {
    let contents = bytes(text[0].len());
    line(Deed::Post(MessageOp::Send { peer, tag: tag.into(), contents, is_synchronous }), text)
}

pub fn receive(
    peer: impl Into<Option<Rank>>,
    tag: impl Into<Option<u32>>,
    texts: &'static [&'static str],
) -> Line {
    line(
        Deed::Post(MessageOp::Receive { filter: filter(peer, tag), room: bytes(ROOM_BYTES) }),
        texts,
    )
}

/// A receive of tag 0 that no message can satisfy.
pub fn receive_into(peer: Rank, element: Element, room_bytes: usize) -> Line {
    let room = Contents { element, ..bytes(room_bytes) };
    line(Deed::Post(MessageOp::Receive { filter: filter(peer, 0), room }), &[])
}

pub fn probe(
    peer: impl Into<Option<Rank>>,
    tag: impl Into<Option<u32>>,
    texts: &'static [&'static str],
) -> Line {
    line(Deed::Post(MessageOp::Probe(filter(peer, tag))), texts)
}

/// Sets aside any message of tag 0.
pub fn matched_probe(texts: &'static [&'static str]) -> Line {
    line(Deed::Post(MessageOp::MatchedProbe(filter(None, 0), Tag::matched(0))), texts)
}

pub fn matched_receive(texts: &'static [&'static str]) -> Line {
    let filter = Filter { peer: None, tag: Some(Tag::matched(0)) };
    line(Deed::Post(MessageOp::Receive { filter, room: bytes(ROOM_BYTES) }), texts)
}

impl Line {
    pub fn within(self, group: GroupId) -> Self {
        Self { group, ..self }
    }

    pub fn may_fail(self, kind: ErrorKind, ranks: &'static [Rank]) -> Self {
        Self { may_fail_with: Some((kind, ranks)), ..self }
    }

    pub fn must_fail(self, kind: ErrorKind, ranks: &'static [Rank]) -> Self {
        Self { may_succeed: false, ..self.may_fail(kind, ranks) }
    }
}

const fn line(deed: Deed, texts: &'static [&'static str]) -> Line {
    Line { group: GroupId::WORLD, deed, texts, may_succeed: true, may_fail_with: None }
}

fn filter(peer: impl Into<Option<Rank>>, tag: impl Into<Option<u32>>) -> Filter {
    Filter { peer: peer.into(), tag: tag.into().map(Tag::from) }
}

fn bytes(bytes: usize) -> Contents {
    Contents { element: Element::U8, width: 1, bytes }
}
