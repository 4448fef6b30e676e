//! Has a program that is run again observe what it did in the recording.

use std::{collections::VecDeque, mem};

use rankwise_core::{
    runtime::{Detached, DetachedReply, DetachedRequest},
    types::{Filter, MessageOp, RequestId, Tag},
};
use rankwise_net::forwarding::protocol::Attachment;

use super::history::{Choice, Ending, History, Request, filter_mut, is_choice};
use crate::cli::processes::threads::{Caller, Step};

/// No message has it, so a receive of it is still there to be cancelled.
const UNUSED_TAG: Tag = Tag::matched(u32::MAX);

/// For one rank. Once the recording has ended, or the program has left it, that runs freely.
pub struct Guide {
    choices: VecDeque<Choice>,
    /// How many polls fail after the last of those.
    last_failures: u64,
    requests: Vec<Request>,
    has_strayed: bool,
}

impl Guide {
    pub fn new(History { choices, requests, failed_polls, .. }: History) -> Self {
        Self { choices: choices.into(), last_failures: failed_polls, requests, has_strayed: false }
    }

    pub fn has_strayed(&self) -> bool {
        self.has_strayed
    }

    /// Gives `caller` the steps for `command`, and perhaps the reply.
    pub fn steer(
        &mut self,
        mut command: Detached,
        mut attachments: Vec<Attachment>,
        caller: &mut Caller,
    ) {
        let failures =
            self.choices.front_mut().map_or(&mut self.last_failures, |next| &mut next.failed_polls);
        if command.is_poll() && *failures > 0 {
            *failures -= 1;
            caller.reply = Some(DetachedReply::Pending);
            return caller.steps.push_back(Step::Command(Detached::Now, Vec::new()));
        }
        let choice = self.choices.pop_front_if(|_| is_choice(&command));
        let recorded = choice.as_ref().and_then(|choice| Some(&self.requests[choice.request?]));
        let is_same = choice.as_ref().is_none_or(|choice| {
            choice.kind == mem::discriminant(&command)
                || choice.reply.is_none() && command.is_poll()
        }) && command
            .requests()
            .next()
            .zip(recorded)
            .is_none_or(|(own, recorded)| fits(&own, &recorded.detached));
        let mut wait_for = |request: RequestId| {
            caller.steps.push_back(Step::Command(Detached::WaitAny(vec![request]), Vec::new()))
        };
        match (&mut command, choice.and_then(|choice| choice.reply)) {
            _ if !is_same => {
                (self.has_strayed, self.choices, self.last_failures) = (true, VecDeque::new(), 0)
            }
            (
                Detached::Blocking(DetachedRequest::Message(_, op), _)
                | Detached::Start(DetachedRequest::Message(_, op)),
                _,
            ) => {
                filter_mut(op)
                    .zip(recorded.and_then(filter_of))
                    .into_iter()
                    .for_each(|(own, filter)| *own = filter);
            }
            (&mut Detached::Probe(group, own), Some(DetachedReply::Status(_))) => {
                let probe = MessageOp::Probe(recorded.and_then(filter_of).unwrap_or(own));
                command = Detached::Blocking(DetachedRequest::Message(group, probe), None);
                attachments.push(Attachment::default());
            }
            (&mut Detached::Poll(request), Some(_)) => command = Detached::Wait(request),
            (&mut Detached::Test(request), Some(reply))
            | (&mut Detached::Cancel(request), Some(reply @ DetachedReply::Flag(false))) => {
                wait_for(request);
                return caller.reply = Some(reply);
            }
            (Detached::TestSome(requests) | Detached::WaitAny(requests), Some(reply)) => {
                let indices = match &reply {
                    DetachedReply::Index(index) => std::slice::from_ref(index),
                    DetachedReply::Indices(indices) => indices,
                    _ => &[],
                };
                if !indices.is_empty() && indices.iter().all(|&index| index < requests.len()) {
                    indices.iter().for_each(|&index| wait_for(requests[index]));
                    return caller.reply = Some(reply);
                }
            }
            _ => {}
        }
        caller.steps.push_back(Step::Command(command, attachments));
    }
}

fn filter_of(request: &Request) -> Option<Filter> {
    let DetachedRequest::Message(_, op) = request.detached else { return None };
    let filter = op.filter()?;
    Some(if request.ending == Ending::Cancelled {
        Filter { tag: Some(UNUSED_TAG), ..filter }
    } else {
        filter
    })
}

/// Whether a request can be the recorded one, whose wildcards may have been filled in.
fn fits(own: &DetachedRequest, recorded: &DetachedRequest) -> bool {
    own.group() == recorded.group()
        && match (own, recorded) {
            (DetachedRequest::Call(_, own), DetachedRequest::Call(_, other)) => {
                own.collective == other.collective
            }
            (DetachedRequest::Message(_, own), DetachedRequest::Message(_, other)) => {
                let tags =
                    own.filter().and_then(|it| it.tag).zip(other.filter().and_then(|it| it.tag));
                mem::discriminant(own) == mem::discriminant(other)
                    && own.peer().is_none_or(|peer| Some(peer) == other.peer())
                    && tags.is_none_or(|(own, other)| own == other)
            }
            _ => false,
        }
}
