//! Runs a repeated short call straight through, for as long as nothing has to wait.
//!
//! Keeping track of which steps may start costs several times what a few bytes take to reach a
//! neighbour. The fast path takes the plan's steps in the planner's order, which respects every
//! dependency, and sends the very frames that the executor would. At the first step that cannot be
//! done at once it hands the call to the executor, with the steps so far marked done.

use super::Collectives;
use crate::{
    plan::{Call, Geometry, Step},
    prelude::*,
    proto::{CallId, Endpoint, Execution, GroupLinks, GroupMachines, Task, Token},
    wire::{Header, MessageId, Move},
};

/// Carries out the steps of the fast path. Each is done whole or not at all.
pub trait StepRunner {
    /// Whether it can run this call.
    fn begin(&mut self, geometry: &Geometry) -> bool;

    /// Sends a frame and its payload, or returns false.
    fn send(&mut self, to: Rank, header: &Header, task: Task<'_>) -> bool;

    /// If the next frame from `from` is at hand and `is_due`, lands its payload and returns its credits.
    fn receive(
        &mut self,
        from: Rank,
        task: Task<'_>,
        is_due: impl Fn(&Header) -> bool,
    ) -> Option<u32>;

    fn apply(&mut self, task: Task<'_>);
}

/// How far the fast path got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FastPath {
    /// Nothing was done, and the call has yet to be [started](crate::proto::endpoint::Event::Start).
    NotTaken,
    /// The call goes on as if it had been started.
    HandedOver,
    /// The call has succeeded. No [`Action::Complete`](crate::proto::action::Action::Complete) will name it.
    Completed,
}

impl Endpoint {
    /// Makes the next call of a group, as far as `runner` can without waiting.
    #[inline(always)]
    pub fn try_fast_path(
        &mut self,
        request: RequestId,
        call: &Call,
        options: &Options,
        runner: &mut impl StepRunner,
    ) -> FastPath {
        let Some(group) = self.groups.get_mut(&request.group) else { return FastPath::NotTaken };
        let calls = &mut group.collectives;
        let is_eligible = !self.links.has_actions() && calls.allows_fast_path();
        let Some(index) = calls.find_finished(call).filter(|_| is_eligible) else {
            return FastPath::NotTaken;
        };
        let (id, execution) =
            (CallId { group: calls.group, number: calls.next_call }, &calls.finished.0[index]);
        let steps = execution.geometry.cached_steps.len() as u32;
        if steps == 0 || !runner.begin(&execution.geometry) {
            return FastPath::NotTaken;
        }
        let mut token = Token { call: id, slice: 0, step: 0 };
        let mut links = GroupLinks::new(&mut self.links, &group.members);
        while token.step < steps && execution.try_step(token, runner, &mut links) {
            token.step += 1;
        }
        match token.step {
            0 => return FastPath::NotTaken,
            done if done < steps => {
                self.in_group(id.group, |GroupMachines { collectives, links, .. }| {
                    collectives.take_over(index, done, request, options, links);
                });
                return FastPath::HandedOver;
            }
            _ => calls.count_call(Some(execution.signature)),
        }
        FastPath::Completed
    }
}

impl Collectives {
    #[inline(always)]
    fn allows_fast_path(&self) -> bool {
        self.running.is_empty() && self.early.is_empty() && self.is_undisturbed()
    }

    /// Whether nothing has failed, and no member has gone.
    #[inline(always)]
    pub fn is_undisturbed(&self) -> bool {
        self.failure.is_none()
            && self.vote.is_none()
            && self.leaver.is_none()
            && !self.has_closed_member
    }

    #[inline(never)]
    fn take_over(
        &mut self,
        index: usize,
        done: u32,
        request: RequestId,
        options: &Options,
        links: &mut GroupLinks<'_>,
    ) {
        let mut execution = self.finished.0.remove(index);
        execution.repeat(CallId { group: self.group, number: self.next_call }, request);
        execution.options.clone_from(options);
        execution.skip(done);
        self.count_call(Some(execution.signature));
        self.running.push_back(execution);
        self.advance(0, links);
    }
}

impl Execution {
    /// False if the step cannot be done at once.
    #[inline(always)]
    fn try_step(
        &self,
        token: Token,
        runner: &mut impl StepRunner,
        links: &mut GroupLinks<'_>,
    ) -> bool {
        let (task, Some(bytes)) = (Task::of(self, token), self.bytes(token)) else { return true };
        let header = |nth, credits| Header {
            kind: Move::Eager,
            group: token.call.group,
            id: MessageId { call: token.call.number, slice: 0, nth },
            signature: self.signature_of(task.step),
            credits,
            bytes,
        };
        match task.step {
            Step::Local { .. } => {
                runner.apply(task);
                true
            }
            _ if self.is_large(bytes, links) => false,
            Step::Send { peer, nth, .. } => links.job.pay_if(
                links.in_job(peer as Rank),
                Pool::Collective,
                bytes,
                #[inline(always)]
                |to, credits| runner.send(to, &header(nth, credits), task),
            ),
            Step::Recv { peer, nth, .. } => {
                let from = links.in_job(peer as Rank);
                let credits = runner.receive(
                    from,
                    task,
                    #[inline(always)]
                    |theirs| {
                        let due = header(nth, theirs.credits);
                        (theirs.kind, theirs.group, theirs.id, theirs.bytes)
                            == (due.kind, due.group, due.id, bytes)
                            && due.signature.agrees_with(&theirs.signature)
                    },
                );
                credits
                    .map(|credits| links.job.collect(from, Pool::Collective, bytes, credits))
                    .is_some()
            }
        }
    }
}
