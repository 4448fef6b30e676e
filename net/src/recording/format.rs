//! The file in which a rank notes its commands.
//!
//! Behind a header it has two halves, which are filled in turn. Each begins with a [`Checkpoint`], so the older
//! can be given up, and goes on with [`Entry`]s. Each of those is in postcard's format, behind its
//! label, and a label of 0 ends the half.

use rankwise_core::{
    Rank, Status,
    runtime::{Detached, DetachedReply, DetachedRequest},
    types::{GroupId, Members, MessageOp, RequestId, Tag},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub const MAGIC: [u8; 16] = *b"rankwise record\n";
pub const FORMAT: u64 = 1;
pub(super) const LABEL_BYTES: usize = 8;

/// Its numbers are little-endian.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub magic: [u8; 16],
    pub format: u64,
    pub job: u64,
    pub rank: u64,
    pub size: u64,
    pub half_bytes: u64,
    pub tagged_credit: u64,
}

pub fn file_name(rank: Rank, size: usize) -> String {
    format!("rank-{rank}-of-{size}.calls")
}

/// An entry's length and its Fletcher sums, which can be taken as it is written.
#[derive(Clone, Copy, Default)]
pub(super) struct Label {
    pub length: u32,
    sums: [u16; 2],
}

impl Label {
    #[inline(always)]
    pub fn with(Self { length, sums: [low, high] }: Self, byte: u8) -> Self {
        let low = low.wrapping_add(byte.into());
        Self { length: length.wrapping_add(1), sums: [low, high.wrapping_add(low)] }
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        u64::from(self.length) | u64::from(self.sums[0]) << 32 | u64::from(self.sums[1]) << 48
    }
}

#[derive(Deserialize, Serialize)]
pub struct Entry<E = Event> {
    /// Since the entry before.
    pub nanoseconds: u64,
    /// How many polls in a row have found nothing. Such a poll is noted only if this is a power of two.
    pub failed_polls: u64,
    pub event: E,
}

/// It is written with references in place of its command and its reply.
#[derive(Deserialize, Serialize)]
pub enum Event<C = Detached, R = DetachedReply> {
    /// A command that does not wait.
    Done(C, R),
    /// One that does. The number tells those of several threads apart.
    Begin(usize, C),
    End(usize, R),
    Exit {
        has_failed: bool,
    },
}

/// What a rank's entries have added up to.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Checkpoint {
    /// How many halves have been filled before.
    pub lap: u64,
    pub groups: FxHashMap<GroupId, Group>,
    /// The requests that have been started and not waited for.
    pub requests: FxHashMap<RequestId, DetachedRequest>,
    /// The commands that have begun and not ended.
    pub waits: Vec<Option<Detached>>,
}

/// With these counts, ranks that have lost different beginnings are lined up.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Group {
    pub members: Members,
    pub name: Option<String>,
    pub calls: u64,
    pub agreements: u64,
    /// For each member, as far as there has been any traffic.
    pub sent: Vec<Messages>,
    pub received: Vec<Messages>,
}

/// The first so many between two ranks. If both ends have the same, they are the same messages.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Messages {
    pub count: u64,
    /// The sum of the hashes of their tags, which their order does not change.
    pub tags: u64,
}

impl Checkpoint {
    pub(super) fn new(size: usize) -> Self {
        let world = Group { members: Members::all(size), ..Group::default() };
        Self { groups: [(GroupId::WORLD, world)].into_iter().collect(), ..Self::default() }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Done(command, reply) => {
                self.begin(&command);
                self.end(&command, &reply);
            }
            Event::Begin(number, command) => {
                self.begin(&command);
                match self.waits.get_mut(number) {
                    Some(wait) => *wait = Some(command),
                    None => self.waits.push(Some(command)),
                }
            }
            Event::End(number, reply) => {
                let command = self.waits.get_mut(number).and_then(Option::take);
                command.inspect(|command| self.end(command, &reply));
            }
            Event::Exit { .. } => {}
        }
    }

    #[inline]
    pub(super) fn begin(&mut self, command: &Detached) {
        match *command {
            Detached::Blocking(ref first, second) => {
                self.count_start(first);
                second
                    .inspect(|&(group, op)| self.count_start(&DetachedRequest::Message(group, op)));
            }
            Detached::Start(ref request) => self.count_start(request),
            Detached::Skip(group, _) => self.change(group, |group| group.calls += 1),
            Detached::Agree { group, .. } => self.change(group, |group| group.agreements += 1),
            Detached::Join(id, ref members) => {
                self.groups.insert(id, Group { members: members.clone(), ..Group::default() });
            }
            Detached::SetName(id, ref name) => self.change(id, |it| it.name = Some(name.clone())),
            Detached::Leave(id) => _ = self.groups.remove(&id),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn end(&mut self, command: &Detached, reply: &DetachedReply) {
        let message = |request: &DetachedRequest| match *request {
            DetachedRequest::Message(group, op) => Some((group, op)),
            DetachedRequest::Call(..) => None,
        };
        let ended = match (command, reply) {
            (_, DetachedReply::Pending) => None,
            (Detached::Start(request), &DetachedReply::Request(id)) => {
                self.requests.insert(id, request.clone());
                None
            }
            (Detached::Blocking(first, _), _) => message(first),
            (Detached::Wait(id) | Detached::Poll(id) | Detached::Free(id), _)
            | (Detached::Cancel(id), DetachedReply::Flag(true)) => {
                self.requests.remove(id).as_ref().and_then(message)
            }
            _ => None,
        };
        if let (Some((group, op)), &DetachedReply::Status(status)) = (ended, reply)
            && takes_a_message(op)
        {
            let Status { peer, tag, .. } = status;
            self.change(group, |group| count(&mut group.received, peer, tag));
        }
    }

    #[inline]
    fn count_start(&mut self, request: &DetachedRequest) {
        match *request {
            DetachedRequest::Call(group, _) => self.change(group, |group| group.calls += 1),
            DetachedRequest::Message(group, MessageOp::Send { peer, tag, .. }) => {
                self.change(group, |group| count(&mut group.sent, peer, tag.0 as u32));
            }
            DetachedRequest::Message(..) => {}
        }
    }

    #[inline]
    fn change(&mut self, group: GroupId, change: impl FnOnce(&mut Group)) {
        self.groups.get_mut(&group).map(change);
    }
}

/// A message that a matched probe has set aside counts as taken by that.
fn takes_a_message(op: MessageOp) -> bool {
    match op {
        MessageOp::Receive { filter, .. } => filter.tag.is_none_or(|tag| tag < Tag::matched(0)),
        other => matches!(other, MessageOp::MatchedProbe(..)),
    }
}

#[inline]
fn count(all: &mut Vec<Messages>, peer: Rank, tag: u32) {
    if all.len() <= peer {
        all.resize(peer + 1, Messages::default());
    }
    let Messages { count, tags } = all[peer];
    all[peer] = Messages { count: count + 1, tags: tags.wrapping_add(xxh3_64(&tag.to_le_bytes())) };
}
