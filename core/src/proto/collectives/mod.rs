//! The collective calls of one group, from start to finish.
//!
//! [`messages`] moves their data, and [`super::failure`] ends them early.

mod early;
mod execution;
mod fast_path;
mod messages;
mod plans;

use self::{early::EarlyFrames, execution::Tables, plans::PlanCache};
pub(crate) use self::{
    early::{Early, EarlyKind},
    execution::{Execution, Phase},
};
pub use self::{
    fast_path::{FastPath, StepRunner},
    plans::SharedPlans,
};
use super::{
    CallId, GroupLinks, Token, Wait,
    failure::{Failure, Leaver, MismatchVote},
};
use crate::{
    plan::{Call, Geometry, Signature},
    prelude::*,
    proto::Unhashed,
};

/// How many finished calls' signatures are kept, for frames that come too late and for the record.
const REMEMBERED_CALLS: usize = 64;

/// How many different calls can take turns and each still find its execution set up.
const REPEATABLE_CALLS: usize = 32;

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Collectives {
    pub group: GroupId,
    pub name: Unhashed<Option<String>>,
    pub members: Members,
    pub rank: Rank,
    pub size: usize,
    pub next_call: u64,
    /// Oldest first.
    pub running: VecDeque<Box<Execution>>,
    pub early: EarlyFrames,
    /// The signatures of the calls just before `next_call`. One that was rejected has none.
    pub history: VecDeque<Option<Signature>>,
    pub failure: Option<Failure>,
    pub vote: Option<Box<MismatchVote>>,
    /// A call has finished while others were stalled, since the last tick.
    pub queue_has_moved: bool,
    pub has_closed_member: bool,
    pub leaver: Option<Leaver>,
    /// What was running when the group failed.
    pub last_waits: Unhashed<Vec<Wait>>,
    plans: Unhashed<PlanCache>,
    /// Kept for a call like theirs, the latest last.
    #[expect(clippy::vec_box, reason = "they move to `running` and back without being copied")]
    pub finished: Unhashed<Vec<Box<Execution>>>,
}

impl Collectives {
    pub fn new(group: GroupId, rank: Rank, members: Members) -> Self {
        Self { group, rank, size: members.size(), members, ..Self::default() }
    }

    pub fn prepare(&mut self, call: &Call, common: &mut SharedPlans, links: &GroupLinks<'_>) {
        // `start` meets any error again, and reports it.
        let _ = self.plans.0.get(call, self.rank, self.size, Some(common), &|| links.hosts());
    }

    #[inline(always)]
    pub fn start(
        &mut self,
        request: RequestId,
        call: &Call,
        options: &Options,
        links: &mut GroupLinks<'_>,
    ) {
        let id = CallId { group: self.group, number: self.next_call };
        let mut execution = match self.find_finished(call) {
            Some(index) => {
                let finished = &mut self.finished.0;
                let mut execution = if index + 1 == finished.len() {
                    finished.swap_remove(index)
                } else {
                    finished.remove(index)
                };
                execution.repeat(id, request);
                execution
            }
            None => match self.set_up(id, request, call, links) {
                Ok(execution) => execution,
                Err(error) => {
                    self.reject(&error, links);
                    return links.job.complete(request, Err(self.attribute(&error)));
                }
            },
        };
        execution.options.clone_from(options);
        self.count_call(Some(execution.signature));
        self.running.push_back(execution);
        self.check_nobody_left(links);
        if self.will_fail(id.number) {
            self.enforce_failure(links);
            if self.vote.as_ref().is_some_and(|vote| vote.call == id.number) {
                self.send_signature(links);
            }
        } else {
            self.advance(self.running.len() - 1, links);
        }
    }

    #[inline(always)]
    pub fn find_finished(&self, call: &Call) -> Option<usize> {
        self.finished.0.iter().rposition(|earlier| earlier.geometry.call.repeats(call))
    }

    /// Fails if the planner has made a mistake.
    #[inline(never)]
    fn set_up(
        &mut self,
        id: CallId,
        request: RequestId,
        call: &Call,
        links: &mut GroupLinks<'_>,
    ) -> Result<Box<Execution>> {
        let plan = self.plans.0.get(call, self.rank, self.size, None, &|| links.hosts())?.clone();
        plan.peers().for_each(|peer| links.connect(peer));
        let geometry = Geometry::new(call.clone(), plan, self.rank, self.size, links.limits());
        if self.finished.0.len() < REPEATABLE_CALLS {
            return Ok(Box::new(Execution::new(id, request, geometry, Tables::default())));
        }
        let mut oldest = self.finished.0.remove(0);
        *oldest = Execution::new(id, request, geometry, oldest.take_tables());
        Ok(oldest)
    }

    #[inline(always)]
    pub fn count_call(&mut self, signature: Option<Signature>) {
        match self.history.len() {
            0 => self.history.reserve_exact(1),
            REMEMBERED_CALLS => _ = self.history.pop_front(),
            _ => {}
        }
        self.history.push_back(signature);
        self.next_call += 1;
    }

    /// The signature of a call that has been started here, if it is still remembered.
    pub fn remembered(&self, call: u64) -> Option<Signature> {
        let calls_since = self.next_call.checked_sub(call)?.checked_sub(1)?;
        *self.history.iter().rev().nth(calls_since.try_into().ok()?)?
    }

    pub fn handle_present(&mut self, from: Rank, call: u64) {
        if let Some(index) = self.index_of(call) {
            self.running[index].watch.handle_present(self.members.in_job(from));
        }
    }

    #[inline(always)]
    pub fn handle_done(&mut self, token: Token, links: &mut GroupLinks<'_>) {
        let Some(index) = self.index_of(token.call.number) else { return };
        let execution = &mut self.running[index];
        if execution.state(token).phase == Phase::Unstaging {
            execution.release_staging(token, links);
        }
        execution.complete(token);
        if !self.will_fail(token.call.number) {
            self.advance(index, links);
        }
    }

    #[inline(always)]
    pub fn index_of(&self, call: u64) -> Option<usize> {
        if self.running.front()?.id.number == call {
            return Some(0);
        }
        self.running.binary_search_by_key(&call, |execution| execution.id.number).ok()
    }

    /// Starts every step of one call that can start, and finishes the call if none is left.
    pub fn advance(&mut self, index: usize, links: &mut GroupLinks<'_>) {
        let mut execution = &mut *self.running[index];
        let (call, request) = (execution.id, execution.request);
        loop {
            while let Some(token) = execution.next_ready() {
                execution.drive(token, links);
            }
            let Some(slice) = execution.open_slice() else { break };
            if !self.early.is_empty() || self.has_closed_member {
                let checked = self
                    .take_up_early(index, slice, links)
                    .and_then(|()| self.check_peers_remain(index, links));
                if self.settle(call.number, checked, links).is_none() {
                    return;
                }
                execution = &mut self.running[index];
            }
        }
        if execution.is_finished() {
            let execution =
                if index == 0 { self.running.pop_front() } else { self.running.remove(index) };
            if self.finished.0.len() >= REPEATABLE_CALLS {
                self.finished.0.remove(0);
            }
            execution.into_iter().for_each(|execution| self.finished.0.push(execution));
            self.queue_has_moved |=
                self.running.iter().take(2).any(|other| other.watch.has_lost_patience());
            links.job.complete(request, Ok(Status::NONE));
        }
    }
}
