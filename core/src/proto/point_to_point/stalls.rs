//! How a send or a receive ends in an error instead of a hang.

use super::{Key, PointToPoint, Request, Stage};
use crate::{
    prelude::*,
    proto::{
        GroupLinks, Links, Wait, Watch,
        failure::{ADVICE, Alarm, MOST_WAITS},
    },
    wire::Frame,
};

/// In a group of up to this many, a wait for any peer asks all at its timeout whether they are there.
const MOST_CALLED: usize = 256;

impl Request {
    /// The rank that it is exchanging bytes with or waiting for, unless any will do.
    fn partner(&self) -> Option<Rank> {
        match self.stage {
            Stage::Landing { from, .. } => Some(from),
            _ => self.op.peer(),
        }
    }
}

impl PointToPoint {
    /// The program has begun to wait for a request, so its time runs from now.
    pub fn watch(&mut self, key: Key, links: &mut GroupLinks<'_>) -> Result<()> {
        if self.is_pending(key) {
            self.watches.entry(key).or_insert(Watch::Moving);
        }
        self.check_peer_remains(key, links)
    }

    #[inline]
    pub fn unwatch(&mut self, key: Key) {
        if !self.watches.is_empty() {
            self.watches.remove(&key);
        }
    }

    /// The program has dropped a request.
    pub fn abandon(&mut self, key: Key) {
        self.unwatch(key);
        self.requests.get_mut(key).into_iter().for_each(|request| request.is_abandoned = true);
    }

    /// Starts the time of every request, as the group is being left.
    pub fn watch_all(&mut self) {
        self.watches = self.requests.keys().map(|key| (key, Watch::Moving)).collect();
    }

    /// For how many requests the program is waiting.
    pub fn awaited(&self) -> usize {
        self.watches.len()
    }

    /// Whether a request that somebody cares for has yet to hear from its peer.
    pub fn waits_for_a_peer(&self) -> bool {
        let waits = |request: &Request| {
            !matches!(request.stage, Stage::Leaving { .. } | Stage::Landing { .. })
        };
        self.requests.values().any(|request| waits(request) && !request.is_abandoned)
    }

    /// The requests that the program is waiting for.
    pub fn waits(&self, members: &Members) -> impl Iterator<Item = Wait> {
        self.watches.keys().take(MOST_WAITS).map(|key| {
            let request = &self.requests[*key];
            Wait {
                call: None,
                what: format!("{}", request.op.in_job(members)),
                peers: Vec::from_iter(request.partner()),
                filter: request.op.filter(),
                options: request.options.clone(),
            }
        })
    }

    /// The oldest messages that no receive has matched, each with its sender.
    pub fn unreceived(&self) -> impl Iterator<Item = (Rank, Envelope)> {
        self.unexpected.iter().take(MOST_WAITS).map(|arrival| (arrival.from, arrival.envelope))
    }

    pub fn watches(&mut self) -> impl Iterator<Item = &mut Watch> {
        self.watches.values_mut()
    }

    pub fn handle_closed(&mut self, links: &mut GroupLinks<'_>) -> Result<()> {
        self.requests.keys().try_for_each(|key| self.check_peer_remains(key, links))
    }

    pub fn poll_timeout(&self, limits: &Limits) -> Option<Duration> {
        let timeout = |key: &Key| limits.timeout_of(&self.requests[*key].options);
        self.watches.iter().map(|(key, watch)| watch.poll_timeout(timeout(key))).min()
    }

    pub fn handle_tick(&mut self, now: Duration, links: &mut GroupLinks<'_>) -> Result<()> {
        let (members, rank) = (links.members(), self.rank);
        let oldest_moved = self.oldest_moved.take();
        for (key, watch) in &mut self.watches {
            if oldest_moved.is_some_and(|moved| moved < *key) {
                watch.excuse(now);
            }
            let request = &self.requests[*key];
            let timeout = links.limits().timeout_of(&request.options);
            let pings_all = watch.is_before_ping() && links.members().size() <= MOST_CALLED;
            let awaited = || match request.partner() {
                None if pings_all => {
                    (0..links.members().size()).filter(|&peer| peer != rank).collect()
                }
                partner => Vec::from_iter(partner.filter(|&peer| peer != rank)),
            };
            let Some((next, alarm)) = watch.handle_tick(now, timeout, links, awaited) else {
                continue;
            };
            *watch = next;
            match alarm {
                None => {}
                Some(Alarm::Probe { peers, urgent }) => {
                    let ping = Frame::Ping { group: self.group, urgent };
                    peers.into_iter().for_each(|peer| links.send_control(peer, ping.clone()));
                }
                Some(Alarm::Timeout(stall)) => {
                    let (rank, op) = (links.job.rank, request.op.in_job(members));
                    let error = stall.error(format_args!("on rank {rank}, {op}"), timeout);
                    return Err(self.with_hint(error, request, links));
                }
            }
        }
        Ok(())
    }

    /// Has a timeout say what keeps `request` from its match, where that can be seen from here.
    pub(super) fn with_hint(
        &self,
        error: Error,
        request: &Request,
        links: &GroupLinks<'_>,
    ) -> Error {
        let Some(finding) = error.message().strip_suffix(ADVICE) else { return error };
        let (rank, most) = (links.job.rank, links.limits().announcements);
        let at_the_limit = |sender, receiver| {
            format!(
                "rank {sender} has {most} messages that rank {receiver} has yet to receive, which is \
                 the limit, and later ones wait behind those"
            )
        };
        let hint = match (request.op, &request.stage) {
            (MessageOp::Send { peer, .. }, Stage::Waiting) => {
                at_the_limit(rank, links.in_job(peer))
            }
            (MessageOp::Receive { filter, .. } | MessageOp::Probe(filter), Stage::Unmatched(_))
                if let Some((_, other)) =
                    self.unexpected.find_for(Filter { tag: None, ..filter }) =>
            {
                let Envelope { tag: Tag(tag), contents, .. } = other.envelope;
                let from = links.in_job(other.from);
                match self.pairs[&other.from].unaccepted {
                    all if all == most => at_the_limit(from, rank),
                    _ => format!(
                        "rank {rank} has yet to receive {contents} that rank {from} sent \
                         with tag {tag}, so a tag may be wrong"
                    ),
                }
            }
            _ => return error,
        };
        error.reworded(format!("{finding}; {hint}"))
    }

    /// What a request is, and the members that it waits for, unless its data is moving.
    pub fn blocked_on(&self, key: Key, members: &Members) -> Option<(String, Range<Rank>)> {
        let request = self.requests.get(key)?;
        let peers = request.partner().map_or(0..members.size(), |peer| peer..peer + 1);
        let is_moving = matches!(request.stage, Stage::Leaving { .. } | Stage::Landing { .. });
        (!is_moving).then(|| (format!("{}", request.op.in_job(members)), peers))
    }

    /// The members that its stalled requests wait for.
    pub fn stalled_on(&self, size: usize) -> impl Iterator<Item = Rank> {
        let anyone = if size <= MOST_CALLED { 0..size } else { 0..0 };
        let stalled = self.watches.iter().filter(|(_, watch)| watch.has_lost_patience());
        let partners = stalled.map(|(key, _)| self.requests[*key].partner());
        let peers = partners.flat_map(move |peer| peer.map_or(anyone.clone(), |at| at..at + 1));
        peers.filter(|&peer| peer != self.rank)
    }

    /// `peer` has left the group. Those that wait for it ask again, and so hear whether that is in vain.
    pub fn handle_departure(&mut self, peer: Rank) {
        for (key, watch) in &mut self.watches {
            if self.requests[*key].partner() == Some(peer) {
                *watch = Watch::Moving;
            }
        }
    }

    pub(super) fn note_progress(&mut self, key: Key) {
        let last = self.watches.last_key_value();
        if last.is_some_and(|(&last, watch)| last > key && watch.has_lost_patience()) {
            self.oldest_moved = Some(self.oldest_moved.map_or(key, |moved| moved.min(key)));
        }
        if let Some(watch) = self.watches.get_mut(&key) {
            *watch = Watch::Moving;
        }
    }

    /// A rank that has left is a fault only if this request still needs it.
    pub(super) fn check_peer_remains(&self, key: Key, links: &mut GroupLinks<'_>) -> Result<()> {
        let Some(request) = self.requests.get(key) else { return Ok(()) };
        let needs_nobody = match &request.stage {
            Stage::Leaving { offered, .. } => {
                matches!(request.op, MessageOp::Send { contents, .. } if contents.bytes == *offered)
            }
            Stage::Landing { fragments, envelope, .. } => {
                fragments.as_ref().is_none_or(|fragments| {
                    fragments.in_a_row * links.limits().slice_bytes
                        >= envelope.contents.bytes.max(1)
                })
            }
            stage => request.is_abandoned && matches!(stage, Stage::Unmatched(_)),
        };
        let lost = match request.partner() {
            _ if needs_nobody => return Ok(()),
            Some(peer) if links.is_closed(peer) => links.most_at_fault(Vec::from([peer])),
            None if self.watches.contains_key(&key) => self.others_if_all_gone(links),
            _ => return Ok(()),
        };
        if lost.is_empty() {
            Ok(())
        } else {
            Err(loss(&lost, request.op, links.members(), links.job))
        }
    }

    /// Keeps a link to one rank that could still send, so as to notice when the last has gone.
    fn others_if_all_gone(&self, links: &mut GroupLinks<'_>) -> Vec<Rank> {
        let size = links.members().size();
        let others = (1..size).map(|hops| (self.rank + hops) % size);
        match others.clone().find(|&peer| !links.is_closed(peer)) {
            Some(peer) => links.connect(peer),
            None => return links.most_at_fault(others.collect()),
        }
        Vec::new()
    }
}

/// The error for `op`, which needs the members `lost`.
pub fn loss(lost: &[Rank], op: MessageOp, members: &Members, links: &Links) -> Error {
    let (lost, op) = (members.all_in_job(lost.iter().copied()), op.in_job(members));
    let (names, rank) = (Error::name_ranks(&lost), links.rank);
    links.absence(&lost, format!("{names} died or left while still needed by rank {rank} for {op}"))
}
