//! Executes commands. As in a runtime, one that has to wait is tried again when its wait has ended.

use std::time::Duration;

use rankwise_core::{
    Error, ErrorKind, Rank, Result, Status,
    runtime::{
        Admission, Applicants, BoundRequest, Command, Completion, Outcome, OwnedBuffers, Reply,
    },
    types::{GroupId, MessageOp, RequestId},
    wire::Vote,
};
use smallvec::smallvec;
use xxhash_rust::xxh3::xxh3_64;

use super::{Flow, Run, refusal};
use crate::program::{
    schedule::StepId,
    trace::{Action, Body, End, Group, Item, Message, Mode, Request},
};

const LEAST_TICK: Duration = Duration::from_micros(1);

impl Run<'_> {
    /// `None` if it has to be tried again.
    pub(super) fn execute(
        &mut self,
        rank: Rank,
        command: &mut Command<'static>,
    ) -> Flow<Option<Result<Reply>>> {
        let step = |request: RequestId| StepId { rank, index: request.key as usize };
        let items = |requests: &[RequestId]| {
            requests.iter().map(|&request| Item::Request(step(request))).collect()
        };
        let has_ended = |run: &Self, request: RequestId| run.trace[step(request)].seen.is_some();
        if !matches!(command, Command::Now) {
            self.ranks[rank].tick = Duration::ZERO;
        }
        let reply = match *command {
            Command::Blocked(first, second) => {
                let both = [first].into_iter().chain(second);
                if let Some(request) = both.clone().find(|&request| !has_ended(self, request)) {
                    return Ok(self.wait(rank, items(&[request]), Mode::Block));
                }
                let outcomes =
                    Vec::from_iter(both.map(|request| self.collect(step(request)).outcome));
                let first_or_failed =
                    outcomes.into_iter().reduce(|first, second| match (&first, &second) {
                        (Ok(Ok(_)), Ok(Err(_))) => second,
                        _ => first,
                    });
                return Ok(first_or_failed.map(|outcome| {
                    outcome.map_or_else(
                        |panic| Ok(Reply::Panic(panic)),
                        |result| result.map(Reply::Status),
                    )
                }));
            }
            Command::Wait(request) if !has_ended(self, request) => {
                return Ok(self.wait(rank, items(&[request]), Mode::Block));
            }
            Command::Wait(request) => Reply::Completion(self.collect(step(request))),
            Command::WaitAny(requests) => {
                // Of those that have ended, a real one takes the first.
                let first = requests.iter().position(|&request| has_ended(self, request));
                match first.filter(|&first| first == 0 || self.ranks[rank].has_waited) {
                    Some(first) => Reply::Index(first),
                    None => {
                        return Ok(self.wait(
                            rank,
                            items(&requests[..first.map_or(requests.len(), |first| first + 1)]),
                            Mode::Block,
                        ));
                    }
                }
            }
            Command::Test(request) | Command::Poll(request, _) => {
                let knows = has_ended(self, request);
                match (self.poll(rank, items(&[request]), knows), &*command) {
                    (Some(true), Command::Poll(..)) => {
                        Reply::Completion(self.collect(step(request)))
                    }
                    (Some(true), _) => Reply::Done,
                    (found, _) => return Ok(found.map(|_| Ok(Reply::Pending))),
                }
            }
            Command::TestSome(requests) => {
                let ended = Vec::from_iter(
                    (0..requests.len()).filter(|&index| has_ended(self, requests[index])),
                );
                let Some(found) = self.poll(rank, items(requests), !ended.is_empty()) else {
                    return Ok(None);
                };
                if found { Reply::Indices(ended) } else { Reply::Pending }
            }
            Command::Probe(group, filter) => return Ok(self.probe(rank, group, filter)),
            Command::Cancel(request) => {
                return Ok(self
                    .cancel(step(request))
                    .map(|is_cancelled| Ok(Reply::Flag(is_cancelled))));
            }
            Command::Mailbox(group, ref mut command) => {
                return Ok(self.run_mailbox(rank, group, command));
            }
            _ => return self.execute_once(rank, command),
        };
        Ok(Some(Ok(reply)))
    }

    fn execute_once(
        &mut self,
        rank: Rank,
        command: &mut Command<'static>,
    ) -> Flow<Option<Result<Reply>>> {
        let reply = match std::mem::replace(command, Command::Now) {
            Command::Call(bound) => {
                *command = Command::Blocked(
                    self.start(rank, BoundRequest::Call(bound), None, true)?,
                    None,
                );
                return self.consider_crash(rank, None).map(|()| None);
            }
            Command::Exchange(first, second) => {
                let mut start =
                    |message| self.start(rank, BoundRequest::Message(message), None, true);
                *command = Command::Blocked(start(first)?, second.map(start).transpose()?);
                return self.consider_crash(rank, None).map(|()| None);
            }
            Command::Agree { group, flags, shrinks, .. } => {
                let (vote, round) = (
                    Vote { flags, shrinks, name: self.propose_group(rank) },
                    self.member(rank, group).votes_cast,
                );
                self.mix_into_digest(rank, vote);
                let vote =
                    self.issue(rank, group, Body::Vote { round, vote, is_lost: false }, true);
                *command = Command::Blocked(RequestId { group, key: vote.index as u64 }, None);
                return self.consider_crash(rank, Some(vote)).map(|()| None);
            }
            Command::Start(owned) => {
                // SAFETY: the two are kept together, and dropped together.
                let (bound, buffers) = unsafe { owned.into_parts() };
                let request = self.start(rank, bound, buffers, false)?;
                self.consider_crash(rank, None)?;
                Reply::Request(request)
            }
            Command::TestWhileDraining(_) => Reply::Flag(false),
            Command::Free(request) => {
                self.ranks[rank].memory.remove(&(request.key as usize));
                Reply::Done
            }
            Command::ProposeGroup => Reply::Group(self.propose_group(rank)),
            Command::Join(group, members) => {
                self.ranks[rank].groups.push(group);
                self.join(group, Group::new(members));
                Reply::Done
            }
            Command::SetName(group, name) => {
                self.trace.groups[&group].name = Some(name.into());
                Reply::Done
            }
            Command::Leave(group) => {
                let step = self.push_step(rank, Action::Leave);
                self.leave(group, step);
                Reply::Done
            }
            Command::Reject(group, cause) => {
                let call = self.member(rank, group).calls_made;
                let message =
                    format!("rank {rank} could not make call {call}: {}", cause.message());
                self.fail(rank, group, Error::new(ErrorKind::Mismatch, [rank], message), call);
                return Ok(Some(Err(self.trace.groups[&group].attribute(&cause))));
            }
            Command::Fail(group, error) => {
                self.abort(rank, group, error.clone());
                return Ok(Some(Err(self.trace.groups[&group].attribute(&error))));
            }
            Command::Skip(group, _) => {
                let number = self.member(rank, group).calls_made;
                self.issue(
                    rank,
                    group,
                    Body::Call { number, call: None, brought: Vec::new() },
                    true,
                );
                Reply::Done
            }
            Command::Decision(group) => {
                let consensus = self.member(rank, group).consensus.clone();
                return Ok(Some(
                    consensus
                        .map(Reply::Decision)
                        .ok_or_else(|| Error::invalid("there has been no agreement")),
                ));
            }
            // Nobody applies, and waiting longer would change nothing.
            Command::Admission(Admission::Listen(_)) => {
                let remark = Some("the checker starts no newcomers".into());
                Reply::Applicants(Applicants { remark, ..Applicants::default() }.into())
            }
            Command::Admission(_) => Reply::Done,
            // A loop that waits for the clock must end.
            Command::Now => {
                let state = &mut self.ranks[rank];
                state.tick = (2 * state.tick).clamp(LEAST_TICK, Duration::from_secs(1));
                state.now = state.now.saturating_add(state.tick);
                Reply::Time(state.now)
            }
            _ => unreachable!("the caller takes the others"),
        };
        Ok(Some(Ok(reply)))
    }

    fn propose_group(&mut self, rank: Rank) -> GroupId {
        self.ranks[rank].groups_proposed += 1;
        GroupId::proposed_by(rank, self.ranks[rank].groups_proposed)
    }

    fn start(
        &mut self,
        rank: Rank,
        bound: BoundRequest<'static>,
        buffers: Option<OwnedBuffers>,
        is_blocking: bool,
    ) -> Flow<RequestId> {
        let (group, body) = match &bound {
            _ if bound.is_on_device() => {
                return Err(refusal("the explorer takes host memory only".into()));
            }
            BoundRequest::Call(call) => {
                let number = self.member(rank, call.group).calls_made;
                (
                    call.group,
                    Body::Call { number, call: Some(call.call.clone()), brought: bound.pack() },
                )
            }
            BoundRequest::Message(message) => {
                (message.group, message_body(message.op, || bound.pack()))
            }
        };
        let step = self.issue(rank, group, body, is_blocking);
        self.ranks[rank].memory.insert(step.index, (bound, buffers));
        Ok(RequestId { group, key: step.index as u64 })
    }

    pub(super) fn issue(
        &mut self,
        rank: Rank,
        group: GroupId,
        body: Body,
        is_blocking: bool,
    ) -> StepId {
        let data = |bytes: &[u8]| self.subject.has_repeatable_data().then(|| xxh3_64(bytes));
        match &body {
            Body::Send(Message { op, bytes, .. }) => {
                self.mix_into_digest(rank, (group, op, data(bytes)))
            }
            Body::Receive { op, .. } => self.mix_into_digest(rank, (group, op)),
            Body::Call { call, brought, .. } => {
                self.mix_into_digest(rank, (group, call, data(brought)))
            }
            Body::Vote { .. } => {}
        }
        let (own, state) = (&self.trace.groups[&group], &mut self.ranks[rank]);
        let (member, round) = (own.member(rank), state.round);
        state.round += u32::from(!matches!(body, Body::Receive { .. }));
        state.polls = Default::default();
        let failure = own.ranks[member].failure.filter(|_| !matches!(body, Body::Vote { .. }));
        let error = failure.map(|index| own.attribute(&own.failures[index].error));
        let seen = error.is_some().then(|| self.trace.next_step(rank).index);
        let request =
            Request { group, member, is_blocking, round, body, seen, error, is_collected: false };
        let step = self.push_step(rank, Action::Issue(request.into()));
        match self.trace[step].body {
            _ if seen.is_some() => {}
            Body::Send(_) => self.enqueue(step),
            Body::Receive { .. } => self.member(rank, group).posted.push(step),
            Body::Call { .. } | Body::Vote { .. } => self.arrive(step),
        }
        step
    }

    /// Writes the result of a request whose end has been seen.
    fn collect(&mut self, step: StepId) -> Completion {
        let (mut bound, buffers) = self.ranks[step.rank].memory.remove(&step.index).unzip();
        self.trace[step].is_collected = true;
        let outcome: Outcome =
            match (self.trace[step].error.clone(), &self.trace[step].body, &mut bound) {
                (Some(error), ..) => Ok(Err(error)),
                (_, Body::Call { .. }, Some(bound)) => {
                    self.finish_call(step, bound).map(|()| Ok(Status::NONE))
                }
                (_, Body::Receive { .. }, Some(bound)) => Ok(self.finish_receive(step, bound)),
                (_, Body::Vote { .. }, _) => Ok(self.finish_vote(step).map(|()| Status::NONE)),
                _ => Ok(Ok(Status::NONE)),
            };
        Completion { outcome, buffers: buffers.flatten().map(OwnedBuffers::into_box) }
    }

    /// Whether it has taken a receive back. `None` while that is open.
    fn cancel(&mut self, step: StepId) -> Option<bool> {
        let (rank, request) = (step.rank, &self.trace[step]);
        match (&request.body, request.seen) {
            (Body::Receive { .. }, None) => {
                let own = self.push_step(rank, Action::Cancel);
                if let Body::Receive { cancel, .. } = &mut self.trace[step].body {
                    *cancel = Some(own);
                }
                self.wait(rank, smallvec![Item::Request(step)], Mode::Cancel)
            }
            (Body::Receive { end: Some(End::Withdrawn(_)), .. }, _) => {
                Some(self.ranks[rank].has_waited && request.error.is_none())
            }
            _ => Some(false),
        }
    }
}

pub(super) fn message_body(op: MessageOp, bytes: impl FnOnce() -> Vec<u8>) -> Body {
    match op {
        MessageOp::Send { tag, .. } => Body::Send(Message {
            op,
            tag,
            bytes: bytes(),
            taker: None,
            receive: None,
            probes: Vec::new(),
        }),
        _ => Body::Receive { op, end: None, cancel: None },
    }
}
