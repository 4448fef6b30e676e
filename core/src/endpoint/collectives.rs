//! The collective calls of one group, from start to finish.
//!
//! [`super::messages`] moves their data, and [`super::failure`] ends them early.

use alloc::{collections::VecDeque, vec::Vec};

use super::{
    Action, CallId, Landing, Token, Unhashed,
    execution::{Execution, Phase, Tables},
    failure::Failure,
    messages::Early,
    plans::PlanCache,
    port::Port,
};
use crate::{
    Rank, Result,
    call::{Call, Geometry, Signature},
    frame::Frame,
};

/// How many finished calls' signatures are kept, to compare with frames that come too late.
const REMEMBERED_CALLS: usize = 64;

#[derive(Clone, Debug, Hash)]
pub(super) struct Collectives {
    pub rank: Rank,
    pub size: usize,
    pub next_call: CallId,
    /// Oldest first.
    pub running: Vec<Execution>,
    /// What peers have said about calls or slices that have not begun here. Sorted.
    pub early: Vec<Early>,
    /// The signatures of the calls just before `next_call`.
    pub history: VecDeque<Signature>,
    pub failure: Option<Failure>,
    plans: Unhashed<PlanCache>,
    spare_tables: Unhashed<Vec<Tables>>,
}

impl Collectives {
    pub fn new(rank: Rank, size: usize) -> Self {
        Self {
            rank,
            size,
            next_call: 0,
            running: Vec::new(),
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

    pub fn start(&mut self, call: Call, port: &mut Port) -> CallId {
        let id = self.next_call;
        let plan = match self.plans.0.get(&call, self.rank, self.size, None) {
            Ok(plan) => plan.clone(),
            Err(error) => {
                self.reject(&error, port);
                port.act(Action::Finished { call: id, result: Err(error) });
                return id;
            }
        };
        plan.peers().for_each(|peer| port.meet(peer));
        let geometry = Geometry::new(call, plan, self.size, &port.limits);
        let execution = Execution::new(id, geometry, self.spare_tables.0.pop().unwrap_or_default());
        if self.history.len() == REMEMBERED_CALLS {
            self.history.pop_front();
        }
        self.history.push_back(execution.signature);
        self.next_call += 1;
        self.running.push(execution);
        if self.has_failed(id) {
            self.enforce_failure(port);
        } else {
            self.advance(self.running.len() - 1, port);
        }
        id
    }

    pub fn handle_frame(&mut self, from: Rank, frame: &Frame, port: &mut Port) -> Landing {
        match frame {
            Frame::Message(header) => return self.handle_message(from, header, port),
            Frame::Credit(credits) => port.refund(from, *credits),
            &Frame::Probe { call, signature, urgent } => {
                let outcome = self.handle_probe(from, call, signature, urgent, port);
                self.settle(call, outcome, port);
            }
            &Frame::Present { call } => {
                if let Some(index) = self.index_of(call) {
                    self.running[index].watch.handle_present(from);
                }
            }
            Frame::Parcel { .. } => {}
            Frame::Failed { first_call, error } => self.fail(*first_call, error.clone(), port),
        }
        Landing::Skip
    }

    pub fn handle_done(&mut self, token: Token, port: &mut Port) {
        let Some(index) = self.index_of(token.call) else { return };
        let execution = &mut self.running[index];
        if execution.state(token).phase == Phase::Unstaging {
            execution.release_staging(token, port);
        }
        execution.complete(token);
        self.advance(index, port);
    }

    #[inline]
    pub fn geometry(&self, call: CallId) -> Option<&Geometry> {
        Some(&self.running[self.index_of(call)?].geometry)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.early.is_empty()
    }

    #[inline]
    pub fn index_of(&self, call: CallId) -> Option<usize> {
        if self.running.first()?.id == call {
            return Some(0);
        }
        self.running.binary_search_by_key(&call, |execution| execution.id).ok()
    }

    /// Starts every step of one call that can start, and finishes the call if none is left.
    fn advance(&mut self, index: usize, port: &mut Port) {
        let call = self.running[index].id;
        let outcome = self.run_ready_steps(index, port);
        if outcome.is_ok() && self.running[index].is_finished() {
            self.spare_tables.0.push(self.running.remove(index).into_tables());
            port.act(Action::Finished { call, result: Ok(()) });
        }
        self.settle(call, outcome, port);
    }

    fn run_ready_steps(&mut self, index: usize, port: &mut Port) -> Result<()> {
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
