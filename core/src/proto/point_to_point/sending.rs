//! The sender's side of a message.

use super::{Key, PointToPoint, Request, Stage};
use crate::{prelude::*, proto::GroupLinks, wire::Frame};

/// How many fragments of one message are under way at once, and so can be ahead of a collective's.
const FRAGMENTS_AT_ONCE: usize = 4;

impl PointToPoint {
    /// Sends or announces the messages for `peer`, in order, as far as the limit on announcements allows.
    pub(super) fn send_held_back(&mut self, peer: Rank, links: &mut GroupLinks<'_>) {
        let (group, limits) = (self.group, *links.limits());
        let pair = self.pairs.entry(peer).or_default();
        while let Some(key) = pair.held_back.pop_front_if(|_| pair.announced < limits.announcements)
            && let Some(Request {
                op: MessageOp::Send { tag, contents, is_synchronous, .. },
                stage,
                ..
            }) = self.requests.get_mut(key)
        {
            let (request, bytes) = (RequestId { group, key }, contents.bytes);
            let envelope = Envelope { request, number: pair.sent, tag: *tag, contents: *contents };
            pair.sent += 1;
            let is_short = bytes <= limits.eager_bytes;
            if is_short && !*is_synchronous && links.spend(peer, Pool::Tagged, bytes) {
                *stage = Stage::Leaving { to: request, offered: bytes, done: 0 };
                let fragment = Fragment { request, offset: 0, bytes, total: bytes };
                links.send_fragment(peer, Frame::Tagged(envelope), fragment);
            } else {
                *stage = Stage::Announced;
                pair.announced += 1;
                links.send_control(peer, Frame::Announce(envelope));
            }
        }
    }

    /// The receive `to` on `from` wants the message of the send `key`.
    pub fn handle_accept(
        &mut self,
        from: Rank,
        key: Key,
        to: RequestId,
        links: &mut GroupLinks<'_>,
    ) -> Result<()> {
        match self.requests.get_mut(key) {
            Some(Request { op, stage: stage @ Stage::Announced, .. })
                if op.peer() == Some(from) =>
            {
                *stage = Stage::Leaving { to, offered: 0, done: 0 };
            }
            _ => {
                return Err(links.violation(from, "a request for a message it never offered"));
            }
        }
        self.note_progress(key);
        self.offer_fragments(key, links);
        self.pairs.entry(from).or_default().announced -= 1;
        self.send_held_back(from, links);
        Ok(())
    }

    /// Hands the link the next fragments of an accepted message. An empty message has one empty fragment.
    pub(super) fn offer_fragments(&mut self, key: Key, links: &mut GroupLinks<'_>) {
        let (request, fragment_bytes) = (self.id(key), links.limits().slice_bytes);
        let Some(Request {
            op: MessageOp::Send { peer, contents, .. },
            stage: Stage::Leaving { to, offered, done },
            ..
        }) = self.requests.get_mut(key)
        else {
            return;
        };
        let total = contents.bytes;
        let fragments_left = (*offered..total.max(1)).step_by(fragment_bytes);
        for offset in
            fragments_left.take_while(|offset| offset - *done < FRAGMENTS_AT_ONCE * fragment_bytes)
        {
            let bytes = fragment_bytes.min(total - offset);
            *offered += bytes;
            let fragment = Fragment { request, offset, bytes, total };
            links.send_fragment(*peer, Frame::Fragment { to: *to, offset, bytes }, fragment);
        }
    }
}
