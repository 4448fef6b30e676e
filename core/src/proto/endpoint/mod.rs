//! One rank as a pure state machine: events in, actions out.
//!
//! Whatever goes to or comes from a driver names ranks by their numbers in the job. Requests and
//! their outcomes use the numbers of their group. Errors are made with the job's, and get their group's
//! as well when it fails.

mod arrivals;
mod deadlines;
mod event;
mod group;
mod groups;
mod membership;

pub use self::event::Event;
pub(crate) use self::group::{GroupMachines, GroupState};
use self::{deadlines::Deadlines, groups::Groups, membership::Departure};
use super::{
    Action, CallId, Execution, GroupLinks, Links, PointToPoint, SharedPlans, Task, Token, Transfer,
    Unhashed,
    agreement::Agreements,
    failure::{DeadlockSearch, Observer},
    point_to_point,
};
use crate::{
    plan::{Call, Geometry, Site},
    prelude::*,
};

/// A rank's side of every call. It touches no payload: it names ranges, and a driver moves them.
///
/// A driver passes each [`Event`] to [`handle`](Self::handle), then carries out what
/// [`poll_action`](Self::poll_action) yields until that runs dry. It sends [`Event::Tick`] now and then
/// and before it sleeps, and wakes by [`poll_timeout`](Self::poll_timeout).
#[derive(Clone, Debug, Default, Hash)]
pub struct Endpoint {
    pub(super) links: Links,
    /// The ranks with which the job began; 0 on a newcomer.
    pub(super) size: usize,
    /// No rank of the job has this number, or a higher one.
    pub(super) next_number: Rank,
    pub(super) groups: Groups,
    /// The receives that wait on the fast path, oldest first. No event has come since the first began.
    pub(super) unposted: VecDeque<point_to_point::Receive>,
    deadlines: Unhashed<Deadlines>,
    pub(super) agreements: BTreeMap<GroupId, Agreements>,
    pub(super) observer: Observer,
    pub(super) deadlock_search: Option<Box<DeadlockSearch>>,
    departures: VecDeque<Departure>,
    /// Why no group can work any more, not even a new one.
    pub(super) fatal_error: Option<Error>,
}

impl Endpoint {
    /// Rank `rank` of a job of `size`. Its first actions ask its observers to watch it.
    pub fn new(rank: Rank, size: usize, limits: Limits, site: Site) -> Self {
        let links = Links::new(rank, limits, site);
        let mut endpoint = Self { links, size, next_number: size, ..Self::default() };
        endpoint.join(GroupId::WORLD, Members::all(size));
        endpoint.enlist_observers();
        endpoint
    }

    /// `error` as one of `group`.
    pub fn attribute(&self, group: GroupId, error: &Error) -> Error {
        self.groups.get(&group).map_or(error.clone(), |group| group.collectives.attribute(error))
    }

    /// Plans `call` ahead, sharing what can be shared with the other endpoints that use `common`.
    pub fn prepare(&mut self, group: GroupId, call: &Call, common: &mut SharedPlans) {
        self.in_group(group, |machines| {
            machines.collectives.prepare(call, common, &machines.links)
        });
    }

    /// The call that the next [`Event::Start`] in `group` makes.
    #[inline]
    pub fn next_call(&self, group: GroupId) -> CallId {
        let number = self.groups.get(&group).map_or(0, |group| group.collectives.next_call);
        CallId { group, number }
    }

    /// The message that a receive with `filter` would get if it were posted now. That its peer has left
    /// is an error, but no failure of the group.
    pub fn peek(&self, id: GroupId, filter: Filter) -> Result<Option<Status>> {
        self.health(id)?;
        let GroupState { p2p, members, .. } = &self.groups[&id];
        let found = p2p.as_ref().and_then(|p2p| p2p.peek(filter));
        match filter.peer.filter(|&peer| self.links.is_closed(members.in_job(peer))) {
            Some(peer) if found.is_none() => {
                let error =
                    point_to_point::loss(&[peer], MessageOp::Probe(filter), members, &self.links);
                Err(self.attribute(id, &error))
            }
            _ => Ok(found),
        }
    }

    #[inline(always)]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.links.poll_action()
    }

    #[inline]
    pub fn has_actions(&self) -> bool {
        self.links.has_actions()
    }

    /// Gives back the room that meeting many peers at once has taken.
    pub fn trim(&mut self) {
        self.links.trim();
    }

    /// The geometry of a call that has not finished.
    #[inline(always)]
    pub fn geometry(&self, call: CallId) -> Option<&Geometry> {
        Some(&self.execution(call)?.geometry)
    }

    /// The data that `token` stands for, or `None` if its call has failed meanwhile.
    #[inline(always)]
    pub fn task(&self, token: Token) -> Option<Task<'_>> {
        Some(Task::of(self.execution(token.call)?, token))
    }

    /// The same for a call that has failed, until [`Self::poll_action`] next runs dry.
    pub fn failed_task(&self, token: Token) -> Option<Task<'_>> {
        Some(Task::of(self.links.failed_calls.0.get(&token.call)?, token))
    }

    /// Whether a send, a receive or a probe has yet to complete.
    pub fn is_pending(&self, request: RequestId) -> bool {
        let p2p = self.groups.get(&request.group).and_then(|group| group.p2p.as_ref());
        p2p.is_some_and(|p2p| p2p.is_pending(request.key))
            || self.unposted.iter().any(|receive| receive.request == request)
    }

    /// Whether the request that `transfer` is part of is still running.
    #[inline]
    pub fn is_live(&self, transfer: Transfer) -> bool {
        match transfer {
            Transfer::Step(token) => self.execution(token.call).is_some(),
            Transfer::Fragment(fragment) => self.is_pending(fragment.request),
        }
    }

    /// The failure of a group, if it has one.
    pub fn health(&self, group: GroupId) -> Result<()> {
        let group = self.groups.get(&group).ok_or_else(not_a_member)?;
        group.collectives.error().cloned().map_or(Ok(()), Err)
    }

    /// Whether the next call of a group would fail at once. A failure spares the calls before its own.
    pub fn fails_next_call(&self, group: GroupId) -> bool {
        self.groups
            .get(&group)
            .is_none_or(|group| group.collectives.has_failed(group.collectives.next_call))
    }

    /// Whether nothing runs, and nothing that a peer sent is kept for later.
    pub fn is_idle(&self) -> bool {
        let keeps_nothing = |group: &GroupState| {
            group.collectives.early.is_empty()
                && group.p2p.as_ref().is_none_or(|p2p| p2p.keeps_nothing())
        };
        self.links.holds_nothing()
            && self.unposted.is_empty()
            && self.groups.values().all(|group| group.is_quiet() && keeps_nothing(group))
    }

    /// What this rank may spend on `peer`, and what `peer` is owed.
    pub fn balance(&self, peer: Rank, pool: Pool) -> (u32, u32) {
        self.links.balance(peer, pool)
    }

    /// The least number that no rank of the job is known to have.
    pub fn next_number(&self) -> Rank {
        self.next_number
    }

    pub fn limits(&self) -> &Limits {
        &self.links.limits
    }

    #[inline(always)]
    fn execution(&self, call: CallId) -> Option<&Execution> {
        let calls = &self.groups.get(&call.group)?.collectives;
        Some(&calls.running[calls.index_of(call.number)?])
    }

    fn start(&mut self, request: RequestId, call: &Call, options: &Options) {
        self.in_group(request.group, |machines| {
            machines.collectives.start(request, call, options, &mut machines.links);
        })
        .unwrap_or_else(|| self.links.complete(request, Err(not_a_member())));
    }

    fn handle_done(&mut self, token: Token) {
        self.in_group(token.call.group, |machines| {
            machines.collectives.handle_done(token, &mut machines.links)
        });
    }

    pub(super) fn post(&mut self, request: RequestId, op: MessageOp, options: Options) {
        if let Err(error) = self.health(request.group) {
            return self.links.complete(request, Err(error));
        }
        self.in_group(request.group, |machines| {
            machines.with_p2p(|p2p, links| p2p.post(request.key, op, options, links))
        });
    }

    fn before_peek(&mut self, group: GroupId, filter: Filter) {
        self.in_group(group, |machines| {
            filter.peer.inspect(|&peer| machines.links.connect(peer));
            machines.tell_p2p(|p2p, _| p2p.prepare_to_find(filter));
        });
        if let (Ok(None), Some(crash)) = (self.peek(group, filter), self.crash_in(group)) {
            self.fail(group, crash);
        }
    }

    /// Lets `event` happen in a group, unless this rank is not in it.
    #[inline(always)]
    pub(super) fn in_group<T>(
        &mut self,
        id: GroupId,
        event: impl FnOnce(&mut GroupMachines<'_>) -> T,
    ) -> Option<T> {
        let group = self.groups.get_mut(&id)?;
        self.deadlines.0.note_change(group);
        let outcome = group.take(&mut self.links, event);
        if group.is_left && group.is_quiet() {
            self.forget(id);
        }
        Some(outcome)
    }

    /// The same for a group's tagged messages, if it has had any.
    fn with_p2p(
        &mut self,
        id: GroupId,
        event: impl FnOnce(&mut PointToPoint, &mut GroupLinks<'_>),
    ) {
        self.in_group(id, |machines| machines.tell_p2p(event));
    }
}

pub(super) fn not_a_member() -> Error {
    Error::invalid("this rank has left the group")
}
