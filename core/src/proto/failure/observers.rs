//! How the loss of a rank reaches those that have no link to it.
//!
//! Every rank enlists the next two as its *observers*. If it goes without a goodbye, they tell the whole
//! job that it has crashed. If it leaves a group, they learn how many calls it made there, and pass that
//! on unless they soon leave too, as at the end of every job. In a group that has grown, the next two members
//! are observers too.

use crate::{
    prelude::*,
    proto::{Collectives, Endpoint, GroupLinks, GroupMachines, Links},
    wire::Frame,
};

const OBSERVERS: usize = 2;
/// How long news of a departure is held, and how long after a crash messages still get to arrive.
const GRACE: Duration = Duration::from_millis(250);

/// A wait of [`GRACE`], which begins at the next tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Grace {
    #[default]
    Asked,
    Until(Duration),
    Over,
}

impl Grace {
    /// Whether it has just run out.
    pub fn handle_tick(&mut self, now: Duration) -> bool {
        let before = *self;
        *self = match before {
            Self::Asked => Self::Until(now + GRACE),
            Self::Until(end) if now < end => before,
            _ => Self::Over,
        };
        before != Self::Over && *self == Self::Over
    }

    pub fn poll_timeout(self) -> Option<Duration> {
        match self {
            Self::Asked => Some(Duration::ZERO),
            Self::Until(end) => Some(end),
            Self::Over => None,
        }
    }
}

/// What a rank knows of crashes in the whole job.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Observer {
    has_said_goodbye: bool,
    /// The ranks that have enlisted this one, and those that have said goodbye.
    observed: Vec<Rank>,
    goodbyes: Vec<Rank>,
    /// Its observers in groups that have grown.
    later_observers: Vec<Rank>,
    pub grace: Grace,
}

impl Observer {
    pub fn poll_timeout(&self, links: &Links) -> Option<Duration> {
        let suspicion = links.suspicion.and_then(Grace::poll_timeout);
        links.crashed.first().and(self.grace.poll_timeout()).into_iter().chain(suspicion).min()
    }
}

/// The member that is known to have left a group after the fewest calls.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Leaver {
    rank: Rank,
    calls: u64,
    /// When it is over, the others have been told.
    pub grace: Grace,
}

impl Endpoint {
    pub(crate) fn enlist_observers(&mut self) {
        for rank in self.observers() {
            self.links.connect(rank);
            self.links.send_control(rank, Frame::Enlist);
        }
    }

    /// The ranks that watch this one.
    fn observers(&self) -> impl Iterator<Item = Rank> + use<> {
        let (rank, size) = (self.links.rank, self.size);
        (1..size.min(1 + OBSERVERS)).map(move |hops| (rank + hops) % size)
    }

    /// It takes no frame, so a newcomer that dies before it sends any is missed too.
    pub(crate) fn observe(&mut self, members: &Members) {
        let (circle, last) =
            (Group::new(members.size(), 0), members.all_in_job(0..members.size()).pop());
        self.next_number = self.next_number.max(last.map_or(0, |last| last + 1));
        let Some(own) = members.in_group(self.links.rank) else { return };
        for hops in 1..members.size().min(1 + OBSERVERS) {
            let [observed, observer] = [circle.behind(own, hops), circle.ahead(own, hops)]
                .map(|member| members.in_job(member));
            self.observer.later_observers.push(observer);
            self.links.connect(observer);
            self.handle_observers_frame(observed, &Frame::Enlist);
            if self.links.is_closed(observed) {
                self.notice_if_crashed(observed);
            }
        }
    }

    pub(crate) fn say_goodbye(&mut self) {
        if !core::mem::replace(&mut self.observer.has_said_goodbye, true) {
            let mut later = distinct(core::mem::take(&mut self.observer.later_observers));
            later.retain(|&rank| self.observers().all(|first| first != rank));
            self.observers()
                .chain(later)
                .for_each(|rank| self.links.send_control(rank, Frame::Goodbye));
        }
    }

    #[cold]
    pub(crate) fn handle_observers_frame(&mut self, from: Rank, frame: &Frame) {
        let list = match *frame {
            Frame::Crashed(rank) => return self.handle_crash(rank),
            Frame::Enlist => &mut self.observer.observed,
            _ => &mut self.observer.goodbyes,
        };
        list.extend((!list.contains(&from)).then_some(from));
        self.links.connect(from);
    }

    pub(crate) fn notice_if_crashed(&mut self, peer: Rank) {
        if self.observer.observed.contains(&peer) && !self.observer.goodbyes.contains(&peer) {
            self.handle_crash(peer);
        }
    }

    pub(crate) fn tick_suspicion(&mut self, now: Duration) {
        if self.links.suspicion.as_mut().is_some_and(|grace| grace.handle_tick(now)) {
            self.fail_what_needs_the_gone();
            self.links.suspicion = None;
        }
    }

    /// The error for a group that has had a member crash, some time ago.
    pub(crate) fn crash_in(&self, group: GroupId) -> Option<Error> {
        let members =
            &self.groups.get(&group).filter(|_| self.observer.grace == Grace::Over)?.members;
        let crashed = self.links.crashed.iter().filter_map(|&rank| members.in_group(rank));
        let crashed = members.all_in_job(crashed);
        let message = format!("{} died", Error::name_ranks(crashed.first().and(Some(&crashed))?));
        Some(Error::new(ErrorKind::PeerLost, crashed, message))
    }

    fn handle_crash(&mut self, rank: Rank) {
        if self.links.crashed.contains(&rank) || rank >= self.next_number {
            return;
        }
        self.links.crashed.push(rank);
        self.observer.grace = Grace::Asked;
        for peer in self.next_to_tell(rank) {
            self.links.send_control(peer, Frame::Crashed(rank));
        }
        if self.links.is_closed(rank) {
            self.fail_what_needs_the_gone();
        }
    }

    /// The ranks 1, 2, 4 and so on ahead: in the job as it began and, once it has grown, in each group of `crashed`.
    fn next_to_tell(&self, crashed: Rank) -> Vec<Rank> {
        let first = Members::all(self.size);
        let groups = self.groups.values().filter(|_| self.next_number > self.size);
        let (mut peers, mut told) = (Vec::new(), BTreeSet::new());
        for members in [&first].into_iter().chain(groups.map(|group| &group.members)) {
            if let (Some(own), Some(_)) =
                (members.in_group(self.links.rank), members.in_group(crashed))
            {
                let circle = Group::new(members.size(), 0);
                let ahead =
                    circle.doublings().map(|distance| members.in_job(circle.ahead(own, distance)));
                peers.extend(ahead.filter(|&peer| told.insert(peer)));
            }
        }
        peers
    }
}

impl GroupMachines<'_> {
    /// A rank that exits without dropping anything looks like a crash too. So what is about to finish
    /// is left to, and a group fails only once something in it is kept waiting, for whomever.
    pub fn fail_if_kept_waiting(&mut self, error: Error) {
        let stalled = self.collectives.running.iter().find(|call| call.watch.has_lost_patience());
        let p2p_wait = self.p2p().is_some_and(|p2p| p2p.waits_for_a_peer());
        let first_call = stalled.map(|call| call.id.number);
        if let Some(first_call) = first_call.or(p2p_wait.then_some(self.collectives.next_call)) {
            self.collectives.fail(first_call, error, &mut self.links);
        }
    }
}

impl Collectives {
    /// Tells the members that this rank has a link to how many calls it has made. When it leaves the
    /// job its links end too, and it is enough to tell the nearest.
    pub fn announce_departure(&self, links: &mut GroupLinks<'_>) {
        let (group, rank, calls) = (self.group, self.rank, self.next_call);
        let mut peers = links.known_peers();
        peers.sort_unstable_by_key(|&peer| (peer < rank, peer));
        peers.truncate(if group == GroupId::WORLD { OBSERVERS } else { self.size });
        let cause = links.job.cause_of_leaving(self.job_rank());
        // Those who miss this rank should not have to guess why, even if they have no link to it yet.
        let mut others = cause.map(|_| links.ahead(rank)).unwrap_or_default();
        others.retain(|other| !peers.contains(other));
        for peer in peers.into_iter().chain(others) {
            links.send_control(peer, Frame::Left { group, rank, calls, cause });
        }
    }

    pub fn handle_departure(
        &mut self,
        from: Rank,
        rank: Rank,
        calls: u64,
        cause: Option<Loss>,
        links: &mut GroupLinks<'_>,
    ) {
        if rank >= self.size {
            return;
        }
        links.job.causes.extend(cause.map(|cause| (self.members.in_job(rank), cause)));
        if self.leaver.is_none_or(|known| calls < known.calls) {
            self.leaver = Some(Leaver { rank, calls, grace: Grace::Asked });
        }
        if (from != rank || cause.is_some())
            && self.leaver.is_some_and(|known| known.grace != Grace::Over)
        {
            self.spread_departure(links);
        }
        self.check_nobody_left(links);
    }

    /// Fails the calls that a rank which has left never made.
    #[inline(always)]
    pub fn check_nobody_left(&mut self, links: &mut GroupLinks<'_>) {
        if let Some(Leaver { rank, calls, .. }) =
            self.leaver.filter(|left| left.calls < self.next_call)
        {
            self.fail_for_leaver(rank, calls, links);
        }
    }

    #[cold]
    fn fail_for_leaver(&mut self, rank: Rank, calls: u64, links: &mut GroupLinks<'_>) {
        let rank = self.members.in_job(rank);
        let call = self.remembered(calls).map(|call| format!(", {call}")).unwrap_or_default();
        let message = format!("rank {rank} died or left while still needed in call {calls}{call}");
        self.fail(calls, links.job.absence(&[rank], message), links);
    }

    pub fn tick_departure(&mut self, now: Duration, links: &mut GroupLinks<'_>) {
        if self.leaver.as_mut().is_some_and(|leaver| leaver.grace.handle_tick(now)) {
            self.spread_departure(links);
        }
    }

    fn spread_departure(&mut self, links: &mut GroupLinks<'_>) {
        let Some(Leaver { rank, calls, grace }) = &mut self.leaver else { return };
        *grace = Grace::Over;
        let cause = links.job.cause_of_leaving(self.members.in_job(*rank));
        let frame = Frame::Left { group: self.group, rank: *rank, calls: *calls, cause };
        links.ahead(self.rank).into_iter().for_each(|peer| links.send_control(peer, frame.clone()));
    }
}
