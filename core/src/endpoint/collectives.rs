//! The collective calls of one group, from start to finish.
//!
//! [`super::messages`] moves their data, and [`super::failure`] ends them early.

use alloc::{collections::VecDeque, vec::Vec};

use super::{
    Action, CallId, Token, Unhashed,
    execution::{Execution, Phase, Tables},
    failure::Failure,
    group_port::GroupPort,
    messages::Early,
    plans::PlanCache,
};
use crate::{
    Rank, Result,
    call::{Call, Geometry, Signature},
    members::GroupId,
};

/// How many finished calls' signatures are kept, to compare with frames that come too late.
const REMEMBERED_CALLS: usize = 64;

#[derive(Clone, Debug, Hash)]
pub(super) struct Collectives {
    pub group: GroupId,
    pub rank: Rank,
    pub size: usize,
    pub next_call: u64,
    /// Oldest first.
    pub running: VecDeque<Execution>,
    /// What peers have said about calls or slices that have not begun here. Sorted.
    pub early: Vec<Early>,
    /// The signatures of the calls just before `next_call`.
    pub history: VecDeque<Signature>,
    pub failure: Option<Failure>,
    plans: Unhashed<PlanCache>,
    spare_tables: Unhashed<Vec<Tables>>,
}

impl Collectives {
    pub fn new(group: GroupId, rank: Rank, size: usize) -> Self {
        Self {
            group,
            rank,
            size,
            next_call: 0,
            running: VecDeque::new(),
            early: Vec::new(),
            history: VecDeque::new(),
            failure: None,
            plans: Unhashed::default(),
            spare_tables: Unhashed::default(),
        }
    }

    pub fn prepare(&mut self, call: &Call, common: &mut PlanCache) {
        // `start` meets any error again, and reports it.
        let _ = self.plans.0.get(call, self.rank, self.size, Some(common));
    }

    pub fn start(&mut self, call: Call, port: &mut GroupPort<'_>) -> CallId {
        let id = CallId { group: self.group, number: self.next_call };
        let plan = match self.plans.0.get(&call, self.rank, self.size, None) {
            Ok(plan) => plan.clone(),
            Err(error) => {
                self.reject(&error, port);
                port.act(Action::Finished { call: id, result: Err(error) });
                return id;
            }
        };
        plan.peers().for_each(|peer| port.meet(peer));
        let geometry = Geometry::new(call, plan, self.rank, self.size, port.limits());
        let execution = Execution::new(id, geometry, self.spare_tables.0.pop().unwrap_or_default());
        if self.history.len() == REMEMBERED_CALLS {
            self.history.pop_front();
        }
        self.history.push_back(execution.signature);
        self.next_call += 1;
        self.running.push_back(execution);
        if self.has_failed(id.number) {
            self.enforce_failure(port);
        } else {
            self.advance(self.running.len() - 1, port);
        }
        id
    }

    pub fn handle_present(&mut self, from: Rank, call: u64) {
        if let Some(index) = self.index_of(call) {
            self.running[index].watch.handle_present(from);
        }
    }

    #[inline]
    pub fn handle_done(&mut self, token: Token, port: &mut GroupPort<'_>) {
        let Some(index) = self.index_of(token.call.number) else { return };
        let execution = &mut self.running[index];
        if execution.state(token).phase == Phase::Unstaging {
            execution.release_staging(token, port);
        }
        execution.complete(token);
        self.advance(index, port);
    }

    #[inline]
    pub fn geometry(&self, call: u64) -> Option<&Geometry> {
        Some(&self.running[self.index_of(call)?].geometry)
    }

    #[inline]
    pub fn index_of(&self, call: u64) -> Option<usize> {
        if self.running.front()?.id.number == call {
            return Some(0);
        }
        self.running.binary_search_by_key(&call, |execution| execution.id.number).ok()
    }

    /// Starts every step of one call that can start, and finishes the call if none is left.
    fn advance(&mut self, index: usize, port: &mut GroupPort<'_>) {
        let call = self.running[index].id;
        let outcome = self.run_ready_steps(index, port);
        if outcome.is_ok() && self.running[index].is_finished() {
            self.spare_tables.0.extend(self.running.remove(index).map(Execution::into_tables));
            port.act(Action::Finished { call, result: Ok(()) });
        }
        self.settle(call.number, outcome, port);
    }

    fn run_ready_steps(&mut self, index: usize, port: &mut GroupPort<'_>) -> Result<()> {
        loop {
            let execution = &mut self.running[index];
            while let Some(token) = execution.next_ready() {
                execution.drive(token, port);
            }
            let Some(slice) = execution.open_slice() else { return Ok(()) };
            self.take_up_early(index, slice, port)?;
            self.check_peers_remain(index, port)?;
        }
    }
}
