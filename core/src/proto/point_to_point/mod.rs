//! The tagged messages of one group.
//!
//! A short message goes at once if there is credit for it, and is staged if no receive is waiting.
//! Any other is only announced; once a receive has accepted it, it comes fragment by fragment and lands in
//! place. Messages are numbered for each pair of ranks, and matched in that order however they arrive.

mod fast_path;
mod matching;
mod receiving;
mod sending;
mod sequence_map;
mod stalls;

pub use self::fast_path::Expected;
pub(crate) use self::{fast_path::Receive, stalls::loss};
use self::{matching::MatchQueue, sequence_map::SequenceMap};
use super::{Action, GroupLinks, StagingSlot, Watch};
use crate::{prelude::*, proto::Unhashed};

/// The driver's name for a request; see [`RequestId`].
type Key = u64;

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct PointToPoint {
    group: GroupId,
    rank: Rank,
    requests: SequenceMap<Request>,
    pairs: BTreeMap<Rank, Pair>,
    /// The receives and probes that no message has matched, oldest first.
    posted: MatchQueue<(Key, Filter)>,
    /// The messages that no receive has matched, oldest first.
    unexpected: MatchQueue<Arrival>,
    /// Those that came before an earlier one of their sender, by sender and number.
    overtakers: BTreeMap<(Rank, u64), Arrival>,
    /// The requests that the program is waiting for. Only they can time out.
    watches: BTreeMap<Key, Watch>,
    /// The oldest request that has moved since the last tick, if any are watched. Keys grow with time.
    oldest_moved: Option<Key>,
}

#[derive(Clone, Debug, Hash)]
struct Request {
    op: MessageOp,
    options: Options,
    stage: Stage,
    /// The program has dropped it, so nobody minds if no message ever comes.
    is_abandoned: bool,
}

#[derive(Clone, Debug, Hash)]
enum Stage {
    /// A send that is not yet announced.
    Waiting,
    /// A receive or probe that no message has matched, and its position among those.
    Unmatched(Unhashed<u64>),
    /// A send that no receive has accepted.
    Announced,
    /// `offered` bytes have been handed to the link, for the receive `to`.
    Leaving { to: RequestId, offered: usize, done: usize },
    /// A receive whose message is known. It still needs its sender unless `fragments` is `None`.
    Landing { from: Rank, envelope: Envelope, done: usize, fragments: Option<Fragments> },
}

/// Which fragments of a message have begun to arrive, so that none is counted twice.
#[derive(Clone, Debug, Default, Hash)]
struct Fragments {
    in_a_row: usize,
    ahead: BTreeSet<usize>,
}

#[derive(Clone, Debug, Default, Hash)]
struct Pair {
    sent: u64,
    received: u64,
    /// How many sends are announced but not accepted; at most [`super::Limits::announcements`].
    announced: u32,
    /// The sends beyond that, oldest first.
    held_back: VecDeque<Key>,
    /// How many of the peer's sends are announced here, but not accepted.
    unaccepted: u32,
}

#[derive(Clone, Copy, Debug, Hash)]
struct Arrival {
    from: Rank,
    envelope: Envelope,
    /// Where its bytes are kept, unless it is only announced.
    slot: Option<StagingSlot>,
}

impl PointToPoint {
    pub fn new(group: GroupId, rank: Rank) -> Self {
        Self { group, rank, ..Self::default() }
    }

    /// Takes on a request. An error here, as from any other method, is the failure of the group.
    pub fn post(
        &mut self,
        key: Key,
        op: MessageOp,
        options: Options,
        links: &mut GroupLinks<'_>,
    ) -> Result<()> {
        self.requests
            .insert(key, Request { op, options, stage: Stage::Waiting, is_abandoned: false });
        op.peer().inspect(|&peer| links.connect(peer));
        match op {
            MessageOp::Send { peer, .. } => {
                self.check_peer_remains(key, links)?;
                self.pairs.entry(peer).or_default().held_back.push_back(key);
                self.send_held_back(peer, links);
                Ok(())
            }
            MessageOp::Receive { filter, .. }
            | MessageOp::Probe(filter)
            | MessageOp::MatchedProbe(filter, _) => {
                self.look_for(key, filter, links)?;
                self.check_peer_remains(key, links)
            }
        }
    }

    /// A fragment has been sent, or has landed.
    pub fn handle_fragment(&mut self, fragment: Fragment, links: &mut GroupLinks<'_>) {
        let key = fragment.request.key;
        let Some(request) = self.requests.get_mut(key) else { return };
        let (Stage::Leaving { done, .. } | Stage::Landing { done, .. }) = &mut request.stage else {
            return;
        };
        *done += fragment.bytes;
        if *done < fragment.total {
            self.note_progress(key);
            return self.offer_fragments(key, links);
        }
        let result = match (&request.stage, request.op) {
            (Stage::Landing { from, envelope, .. }, MessageOp::Receive { room, .. }) => {
                // A message that is too long has landed as far as it fits, and fails only its receive.
                room.check_room(envelope.contents, envelope.tag, || {
                    [links.in_job(*from), links.job.rank]
                })
                .map(|()| status_of(*from, envelope))
                .map_err(|error| error.in_group(links.members(), None))
            }
            _ => Ok(Status::NONE),
        };
        self.note_progress(key);
        self.settle(key, result, links);
    }

    pub fn is_pending(&self, key: Key) -> bool {
        self.requests.get(key).is_some()
    }

    /// Whether nothing is posted.
    pub fn is_quiet(&self) -> bool {
        self.requests.is_empty()
    }

    /// Whether a sender is waiting for a receive here.
    pub fn keeps_a_sender_waiting(&self) -> bool {
        self.pairs.values().any(|pair| pair.unaccepted > 0)
    }

    /// Whether no message is kept for a later receive.
    #[inline]
    pub fn keeps_nothing(&self) -> bool {
        self.unexpected.is_empty() && self.overtakers.is_empty()
    }

    /// Ends every request in `error`, and forgets every message.
    pub fn fail(&mut self, error: &Error, links: &mut GroupLinks<'_>) {
        let is_moving =
            |stage: &Stage| matches!(stage, Stage::Leaving { .. } | Stage::Landing { .. });
        if self.requests.values().any(|request| is_moving(&request.stage)) {
            links.act(Action::Retract);
        }
        for key in Vec::from_iter(self.requests.keys()) {
            self.settle(key, Err(self.with_hint(error.clone(), &self.requests[key], links)), links);
        }
        self.posted = MatchQueue::default();
        self.pairs.clear();
        self.discard_arrivals(links);
    }

    pub fn discard_arrivals(&mut self, links: &mut GroupLinks<'_>) {
        let overtakers = core::mem::take(&mut self.overtakers).into_values();
        self.unexpected.take_all().chain(overtakers).for_each(|arrival| arrival.discard(links));
    }

    fn settle(&mut self, key: Key, result: Result<Status>, links: &mut GroupLinks<'_>) {
        self.requests.remove(key);
        self.unwatch(key);
        links.job.complete(self.id(key), result);
    }

    fn id(&self, key: Key) -> RequestId {
        RequestId { group: self.group, key }
    }
}

impl Arrival {
    fn discard(self, links: &mut GroupLinks<'_>) {
        if let Some(slot) = self.slot {
            links.act(Action::Discard(slot));
            links.release(self.from, Pool::Tagged, self.envelope.contents.bytes);
        }
    }
}

#[inline]
fn status_of(peer: Rank, envelope: &Envelope) -> Status {
    Status { peer, tag: envelope.tag.0 as u32, len: envelope.contents.count() }
}
