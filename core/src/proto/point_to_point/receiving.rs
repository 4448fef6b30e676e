//! The receiver's side of a message.

use super::{Arrival, Fragments, Key, PointToPoint, Request, Stage, status_of};
use crate::{
    prelude::*,
    proto::{Action, GroupLinks, Landing, StagingSlot, Transfer, Unhashed},
};

/// How far a fragment may overtake others. A buffer that grows as they come is so never much ahead of its data.
const MOST_BYTES_AHEAD: usize = 256 << 20;

impl PointToPoint {
    /// The oldest message that `filter` admits and that no receive has claimed.
    pub fn peek(&self, filter: Filter) -> Option<Status> {
        self.unexpected.find_for(filter).map(|(_, found)| status_of(found.from, &found.envelope))
    }

    /// Keeps the next search for a message short.
    #[inline]
    pub fn prepare_to_find(&mut self, filter: Filter) {
        self.unexpected.prepare_for(filter);
    }

    /// Gives a new receive or probe its message, or else has it wait for one.
    pub(super) fn look_for(
        &mut self,
        key: Key,
        filter: Filter,
        links: &mut GroupLinks<'_>,
    ) -> Result<()> {
        self.prepare_to_find(filter);
        let Some((position, &arrival)) = self.unexpected.find_for(filter) else {
            let stage = Stage::Unmatched(Unhashed(self.posted.push((key, filter))));
            if let Some(request) = self.requests.get_mut(key) {
                request.stage = stage;
            }
            return Ok(());
        };
        if matches!(self.requests[key].op, MessageOp::Probe(_)) {
            self.settle(key, Ok(status_of(arrival.from, &arrival.envelope)), links);
            return Ok(());
        }
        self.unexpected.remove(position);
        self.fetch(key, arrival, links)
    }

    /// A message has come with its bytes. They land in place if it is next and a receive waits.
    pub fn handle_tagged(
        &mut self,
        from: Rank,
        envelope: &Envelope,
        links: &mut GroupLinks<'_>,
    ) -> Result<Landing> {
        let pair = self.pairs.entry(from).or_default();
        // A probe is answered only once the message is whole, and so is there for the receive that follows.
        let found = (pair.received == envelope.number)
            .then(|| self.posted.find_for(from, envelope.tag))
            .flatten();
        let is_receive =
            |(_, key): &(u64, Key)| matches!(self.requests[*key].op, MessageOp::Receive { .. });
        let Some((position, key)) = found.filter(is_receive) else { return Ok(Landing::Stage) };
        self.posted.remove(position);
        pair.received += 1;
        let fragment = self.claim(key, from, envelope, None, links)?;
        self.admit_overtakers(from, links)?;
        Ok(Landing::Place(Transfer::Fragment(fragment)))
    }

    /// A message has been announced or, with `slot`, has come and been staged.
    pub fn handle_arrival(
        &mut self,
        from: Rank,
        envelope: &Envelope,
        slot: Option<StagingSlot>,
        links: &mut GroupLinks<'_>,
    ) -> Result<()> {
        let (arrival, place) =
            (Arrival { from, envelope: *envelope, slot }, (from, envelope.number));
        let pair = self.pairs.entry(from).or_default();
        if envelope.number < pair.received || self.overtakers.contains_key(&place) {
            arrival.discard(links);
            return Err(links.violation(from, "a message twice"));
        }
        pair.unaccepted += u32::from(slot.is_none());
        if pair.unaccepted > links.limits().announcements {
            return Err(links.violation(from, "more requests to send than it may"));
        }
        if envelope.number == pair.received {
            self.admit(arrival, links)?;
        } else {
            self.overtakers.insert(place, arrival);
        }
        self.admit_overtakers(from, links)
    }

    /// A fragment of an accepted message has come for the receive `key`.
    pub fn land_fragment(
        &mut self,
        from: Rank,
        key: Key,
        offset: usize,
        bytes: usize,
        links: &GroupLinks<'_>,
    ) -> Result<Landing> {
        let (request, fragment_bytes) = (self.id(key), links.limits().slice_bytes);
        if let Some(Request { stage, .. }) = self.requests.get_mut(key)
            && let Stage::Landing { from: sender, envelope, fragments: Some(fragments), .. } = stage
            && let total = envelope.contents.bytes
            && *sender == from
            && offset < total.max(1)
            && offset <= fragments.in_a_row * fragment_bytes + MOST_BYTES_AHEAD
            && offset.is_multiple_of(fragment_bytes)
            && bytes == fragment_bytes.min(total - offset)
            && fragments.insert(offset / fragment_bytes)
        {
            let fragment = Fragment { request, offset, bytes, total };
            return Ok(Landing::Place(Transfer::Fragment(fragment)));
        }
        Err(links.violation(from, "a part of a message that no receive is waiting for"))
    }

    /// Ends a receive or a probe that no message has matched, as if it had never been posted.
    pub fn withdraw(&mut self, key: Key, links: &mut GroupLinks<'_>) {
        if let Some(Request { stage: Stage::Unmatched(position), .. }) = self.requests.get(key) {
            self.posted.remove(position.0);
            self.settle(key, Ok(Status::NONE), links);
        }
    }

    /// Does so for all of them.
    pub fn withdraw_all(&mut self, links: &mut GroupLinks<'_>) {
        for (key, _) in self.posted.take_all() {
            self.settle(key, Ok(Status::NONE), links);
        }
    }

    /// Matches the messages of `from` whose turn has come.
    #[inline]
    fn admit_overtakers(&mut self, from: Rank, links: &mut GroupLinks<'_>) -> Result<()> {
        while !self.overtakers.is_empty()
            && let Some(arrival) = self.overtakers.remove(&(from, self.pairs[&from].received))
        {
            self.admit(arrival, links)?;
        }
        Ok(())
    }

    /// Matches the next message of its sender.
    fn admit(&mut self, arrival: Arrival, links: &mut GroupLinks<'_>) -> Result<()> {
        self.pairs.entry(arrival.from).or_default().received += 1;
        let Some((position, key)) = self.find_receive(arrival.from, &arrival.envelope, links)
        else {
            self.unexpected.push(arrival);
            return Ok(());
        };
        self.posted.remove(position);
        self.fetch(key, arrival, links)
    }

    /// The oldest receive or matched probe that admits a message, with its position. It answers the
    /// probes that are older still.
    fn find_receive(
        &mut self,
        from: Rank,
        envelope: &Envelope,
        links: &mut GroupLinks<'_>,
    ) -> Option<(u64, Key)> {
        loop {
            let (position, key) = self.posted.find_for(from, envelope.tag)?;
            let MessageOp::Probe(_) = self.requests[key].op else { return Some((position, key)) };
            self.posted.remove(position);
            self.settle(key, Ok(status_of(from, envelope)), links);
        }
    }

    /// Gets the bytes of a message for the receive `key`, from staging or from its sender.
    fn fetch(&mut self, key: Key, arrival: Arrival, links: &mut GroupLinks<'_>) -> Result<()> {
        let Arrival { from, envelope, slot } = arrival;
        if let MessageOp::MatchedProbe(_, tag) = self.requests[key].op {
            self.unexpected.push(Arrival { envelope: Envelope { tag, ..envelope }, ..arrival });
            self.settle(key, Ok(status_of(from, &envelope)), links);
            return Ok(());
        }
        let claimed =
            self.claim(key, from, &envelope, slot.is_none().then(Fragments::default), links);
        let fragment = claimed.inspect_err(|_| arrival.discard(links))?;
        if let Some(slot) = slot {
            links.act(Action::Unstage { slot, into: Transfer::Fragment(fragment) });
            links.release(from, Pool::Tagged, fragment.bytes);
            return Ok(());
        }
        self.pairs.entry(from).or_default().unaccepted -= 1;
        links.job.accept(links.in_job(from), envelope.request, key);
        self.check_peer_remains(key, links)
    }

    /// Ties a message to the receive `key` if their types match, and returns the whole of it as one fragment.
    fn claim(
        &mut self,
        key: Key,
        from: Rank,
        envelope: &Envelope,
        fragments: Option<Fragments>,
        links: &GroupLinks<'_>,
    ) -> Result<Fragment> {
        let bytes = envelope.contents.bytes;
        if let Some(Request { op: MessageOp::Receive { room, .. }, stage, .. }) =
            self.requests.get_mut(key)
        {
            room.check_type(envelope.contents, envelope.tag, || {
                [links.in_job(from), links.job.rank]
            })?;
            *stage = Stage::Landing { from, envelope: *envelope, done: 0, fragments };
        }
        self.note_progress(key);
        Ok(Fragment { request: self.id(key), offset: 0, bytes, total: bytes })
    }
}

impl Fragments {
    /// False if that fragment has come before.
    fn insert(&mut self, fragment: usize) -> bool {
        let is_new = fragment >= self.in_a_row && self.ahead.insert(fragment);
        while self.ahead.remove(&self.in_a_row) {
            self.in_a_row += 1;
        }
        is_new
    }
}
