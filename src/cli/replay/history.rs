//! What one rank has done, with what it learnt only later filled in where it began.

use std::{collections::HashMap, mem, time::Duration};

use rankwise_core::{
    Rank, Status,
    runtime::{Detached, DetachedReply, DetachedRequest},
    types::{Filter, GroupId, Members, MessageOp, RequestId, Tag},
};
use rankwise_net::recording::{
    Recording,
    format::{Checkpoint, Entry, Event, Messages},
};

/// A recording that ends after so many failed polls in a row ends in a wait.
const ENDLESS_POLLS: u64 = 64;
/// Less time than this between two failed polls is waiting, and not computation.
const SPIN: Duration = Duration::from_micros(5);

#[derive(Default)]
pub struct History {
    pub start: Checkpoint,
    pub requests: Vec<Request>,
    /// What it has done, with each poll that has succeeded as a wait.
    pub steps: Vec<Step>,
    /// Its commands whose replies could have been others.
    pub choices: Vec<Choice>,
    /// The polls that have failed since the last of those.
    pub failed_polls: u64,
    /// Each group's counts, as far as it has got.
    pub end: Checkpoint,
    /// For each group and peer, all that the counts of sent and of received messages have been.
    pub counts: HashMap<(GroupId, Rank, Direction), Vec<Messages>>,
    /// Whether it has failed, if it has exited.
    pub exit: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    Sent,
    Received,
}

pub struct Request {
    /// A receive or a probe names the peer and the tag that it has found.
    pub detached: DetachedRequest,
    /// How many calls of its group, or messages with its peer, have come before it.
    pub number: Option<u64>,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Unknown,
    Completed,
    Failed,
    Cancelled,
    /// The recording ends in a wait for it.
    Awaited,
}

/// Numbers are those of requests.
pub enum Step {
    Compute(Duration),
    Start(usize),
    Wait(usize),
    WaitAny(Vec<usize>),
    Free(usize),
    /// With how many of its kind have come before it in its group, and whether it has failed.
    Other(Box<Detached>, u64, bool),
}

pub struct Choice {
    /// Before it.
    pub failed_polls: u64,
    pub kind: mem::Discriminant<Detached>,
    /// The first that it starts.
    pub request: Option<usize>,
    pub reply: Option<DetachedReply>,
}

/// A command that has begun.
struct Open {
    command: Detached,
    requests: Vec<usize>,
    step: usize,
    choice: Option<usize>,
}

#[derive(Default)]
struct Reader {
    history: History,
    names: HashMap<RequestId, usize>,
    waits: HashMap<usize, Open>,
}

impl History {
    /// Whether it has waited for any, or is in a group with one, in a job that began with `ranks`.
    pub fn has_newcomers(&self, ranks: usize) -> bool {
        let has_one =
            |members: &Members| (0..members.size()).any(|member| members.in_job(member) >= ranks);
        self.start.groups.values().any(|group| has_one(&group.members))
            || self.steps.iter().any(|step| {
                matches!(step, Step::Other(command, ..) if matches!(**command, Detached::Admission(_)))
            })
    }

    pub fn of(Recording { start, entries, .. }: Recording) -> Self {
        let mut reader = Reader::default();
        reader.history.end = start.clone();
        reader.carry_over(&start);
        let (mut polls_before, mut last_poll) = (0, None);
        for Entry { nanoseconds, failed_polls, event } in entries {
            let (time, polls) =
                (Duration::from_nanos(nanoseconds), failed_polls.saturating_sub(polls_before));
            let is_spinning =
                polls > 0 && time.as_nanos() < SPIN.as_nanos() * u128::from(polls + 1);
            if reader.waits.is_empty() && !is_spinning {
                reader.history.steps.push(Step::Compute(time));
            }
            reader.history.failed_polls += polls;
            (polls_before, last_poll) = match &event {
                Event::Done(poll, DetachedReply::Pending) => (failed_polls, Some(poll.clone())),
                Event::Exit { .. } => (failed_polls, last_poll),
                _ => (0, None),
            };
            reader.take(event);
        }
        let endless =
            last_poll.filter(|_| polls_before >= ENDLESS_POLLS && reader.history.exit.is_none());
        reader.finish(endless);
        Self { start, ..reader.history }
    }
}

impl Reader {
    fn carry_over(&mut self, start: &Checkpoint) {
        for (&id, group) in &start.groups {
            for (direction, all) in
                [(Direction::Sent, &group.sent), (Direction::Received, &group.received)]
            {
                let counts = all
                    .iter()
                    .enumerate()
                    .map(|(peer, &count)| ((id, peer, direction), vec![count]));
                self.history.counts.extend(counts);
            }
        }
        let mut requests = Vec::from_iter(&start.requests);
        requests.sort_by_key(|(name, _)| name.key);
        for (&name, request) in requests {
            let index = self.start(request.clone(), false);
            self.names.insert(name, index);
        }
        for (number, command) in start.waits.iter().enumerate() {
            let open = command.clone().map(|command| self.begin(command, false));
            self.waits.extend(open.map(|open| (number, open)));
        }
    }

    fn take(&mut self, event: Event) {
        let ended = match &event {
            Event::Done(_, DetachedReply::Pending) => None,
            Event::Done(command, reply) => Some((self.begin(command.clone(), true), reply)),
            Event::Begin(number, command) => {
                let open = self.begin(command.clone(), true);
                self.waits.insert(*number, open);
                None
            }
            Event::End(number, reply) => self.waits.remove(number).map(|open| (open, reply)),
            Event::Exit { has_failed } => {
                self.history.exit = Some(*has_failed);
                None
            }
        };
        let first_new = self.history.steps.len().saturating_sub(2);
        ended.into_iter().for_each(|(open, reply)| self.end(open, reply));
        self.history.end.apply(event);
        self.note_counts(first_new);
    }

    /// For the messages that the steps from `first` on are about.
    fn note_counts(&mut self, first: usize) {
        let History { steps, requests, end, counts, .. } = &mut self.history;
        for step in &steps[first..] {
            if let &(Step::Start(index) | Step::Wait(index)) = step
                && let Some((group, peer, direction)) = requests[index].route()
                && let Some(count) = count_of(end, group, peer, direction)
            {
                let all = counts
                    .entry((group, peer, direction))
                    .or_insert_with(|| vec![Messages::default()]);
                all.extend((all.last() != Some(&count)).then_some(count));
            }
        }
    }

    /// Unless it `is_new`, it has been started before the first entry.
    fn start(&mut self, detached: DetachedRequest, is_new: bool) -> usize {
        let (History { requests, steps, end, .. }, group) = (&mut self.history, detached.group());
        let number = match detached {
            DetachedRequest::Call(..) => end.groups.get(&group).map(|group| group.calls),
            DetachedRequest::Message(_, MessageOp::Send { peer, .. }) => {
                Some(count_of(end, group, peer, Direction::Sent).unwrap_or_default().count)
            }
            DetachedRequest::Message(..) => None,
        };
        requests.push(Request {
            detached,
            number: number.filter(|_| is_new),
            ending: Ending::Unknown,
        });
        steps.push(Step::Start(requests.len() - 1));
        requests.len() - 1
    }

    fn begin(&mut self, command: Detached, is_new: bool) -> Open {
        let mut requests = Vec::from_iter(command.requests().map(|one| self.start(one, is_new)));
        let named = |names: &[RequestId]| {
            Vec::from_iter(names.iter().filter_map(|name| self.names.get(name).copied()))
        };
        let step = self.history.steps.len();
        match command {
            Detached::Blocking(..) | Detached::Start(_) => {}
            Detached::Probe(group, filter) => {
                requests.push(
                    self.start(DetachedRequest::Message(group, MessageOp::Probe(filter)), true),
                );
            }
            Detached::Wait(name)
            | Detached::Poll(name)
            | Detached::Test(name)
            | Detached::Cancel(name)
            | Detached::Free(name) => {
                requests = named(&[name]);
            }
            Detached::TestSome(ref names) | Detached::WaitAny(ref names) => requests = named(names),
            Detached::ProposeGroup | Detached::Decision(_) => {}
            ref other => {
                let counts = |group| self.history.end.groups.get(&group);
                let number = match *other {
                    Detached::Agree { group, .. } => {
                        counts(group).map(|it| it.agreements - u64::from(!is_new))
                    }
                    Detached::Skip(group, _) => counts(group).map(|it| it.calls),
                    _ => None,
                };
                self.history.steps.push(Step::Other(
                    other.clone().into(),
                    number.unwrap_or(0),
                    false,
                ));
            }
        }
        let choices = &mut self.history.choices;
        let choice = is_choice(&command).then(|| {
            let (kind, failed_polls) =
                (mem::discriminant(&command), mem::take(&mut self.history.failed_polls));
            choices.push(Choice {
                failed_polls,
                kind,
                request: requests.first().copied(),
                reply: None,
            });
            choices.len() - 1
        });
        Open { command, requests, step, choice }
    }

    fn end(&mut self, Open { command, requests, step, choice }: Open, reply: &DetachedReply) {
        choice
            .into_iter()
            .for_each(|index| self.history.choices[index].reply = Some(reply.clone()));
        let has_failed = matches!(reply, DetachedReply::Failed(_));
        let chosen = |indices: &[usize]| {
            Vec::from_iter(indices.iter().filter_map(|&at| requests.get(at).copied()))
        };
        let ended = match (command, reply) {
            (_, &DetachedReply::Request(name)) => {
                return self.names.extend(requests.first().map(|&own| (name, own)));
            }
            (Detached::Cancel(_), DetachedReply::Flag(true)) => {
                return requests
                    .iter()
                    .for_each(|&own| self.history.requests[own].ending = Ending::Cancelled);
            }
            (Detached::Cancel(_), _) => return,
            (Detached::Free(_), _) => {
                return self.history.steps.extend(requests.into_iter().map(Step::Free));
            }
            (_, &DetachedReply::Index(index)) => chosen(&[index]),
            (_, DetachedReply::Indices(indices)) => chosen(indices),
            _ => requests,
        };
        if let Some(Step::Other(_, _, own)) =
            self.history.steps.get_mut(step).filter(|_| ended.is_empty())
        {
            *own |= has_failed;
        }
        for (nth, index) in ended.into_iter().enumerate() {
            let request = &mut self.history.requests[index];
            match (request.ending, reply) {
                (Ending::Cancelled, _) => {}
                (_, &DetachedReply::Status(status)) if nth == 0 => {
                    request.complete(status, &self.history.end)
                }
                _ => request.ending = if has_failed { Ending::Failed } else { Ending::Completed },
            }
            self.history.steps.push(Step::Wait(index));
        }
    }

    fn finish(&mut self, endless_poll: Option<Detached>) {
        let polled = endless_poll.map(|poll| self.begin(poll, true));
        let mut waits = Vec::from_iter(self.waits.drain().map(|(_, open)| open).chain(polled));
        waits.sort_by_key(|open| open.step);
        for Open { command, requests, .. } in waits {
            requests.iter().for_each(|&own| self.history.requests[own].ending = Ending::Awaited);
            match command {
                Detached::WaitAny(_) | Detached::TestSome(_) => {
                    self.history.steps.push(Step::WaitAny(requests))
                }
                _ => self.history.steps.extend(requests.into_iter().map(Step::Wait)),
            }
        }
    }
}

impl Request {
    /// Its group and its peer, if it is a message and that is known.
    pub fn route(&self) -> Option<(GroupId, Rank, Direction)> {
        let DetachedRequest::Message(group, op) = self.detached else { return None };
        Some((
            group,
            op.peer()?,
            if op.filter().is_some() { Direction::Received } else { Direction::Sent },
        ))
    }

    fn complete(&mut self, Status { peer, tag, .. }: Status, counts: &Checkpoint) {
        self.ending = Ending::Completed;
        if let DetachedRequest::Message(group, op) = &mut self.detached
            && let Some(filter) = filter_mut(op)
        {
            *filter = Filter { peer: Some(peer), tag: filter.tag.or(Some(Tag::from(tag))) };
            self.number =
                Some(count_of(counts, *group, peer, Direction::Received).unwrap_or_default().count);
        }
    }
}

pub fn filter_mut(op: &mut MessageOp) -> Option<&mut Filter> {
    match op {
        MessageOp::Send { .. } => None,
        MessageOp::Receive { filter, .. }
        | MessageOp::Probe(filter)
        | MessageOp::MatchedProbe(filter, _) => Some(filter),
    }
}

/// Whether a program that is run again must make this command at the same point.
pub fn is_choice(command: &Detached) -> bool {
    command.is_poll()
        || matches!(
            command,
            Detached::Blocking(..)
                | Detached::Start(_)
                | Detached::WaitAny(_)
                | Detached::Cancel(_)
        )
}

fn count_of(
    counts: &Checkpoint,
    group: GroupId,
    peer: Rank,
    direction: Direction,
) -> Option<Messages> {
    let group = counts.groups.get(&group)?;
    if direction == Direction::Sent { &group.sent } else { &group.received }.get(peer).copied()
}
