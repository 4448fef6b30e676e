//! All that has happened in a run, and what follows from it.
//!
//! It is a model of what calls promise, not of how the endpoint keeps that. Everything is buffered: a
//! send is complete at once, and a collective as soon as the ranks have called whose data it needs.

mod collectives;
mod messages;
mod wording;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{Index, IndexMut},
    rc::Rc,
};

use indexmap::IndexMap;
use rankwise_core::{
    Error, Rank,
    plan::Call,
    types::{Filter, GroupId, Members, MessageOp, Tag},
    wire::{Decision as Consensus, Vote},
};
use rankwise_sim::shared::CallSite;
use rustc_hash::FxBuildHasher;
use smallvec::{SmallVec, smallvec};

use super::schedule::{Choice, StepId};

pub type Causes = SmallVec<[StepId; 1]>;
pub type Choices = SmallVec<[Choice; 2]>;
pub type Items = SmallVec<[Item; 1]>;

pub struct Trace {
    /// Those of each rank.
    pub steps: Vec<Vec<Step>>,
    pub groups: IndexMap<GroupId, Group, FxBuildHasher>,
    pub decisions: Vec<Decision>,
    /// How many steps and decisions there have been.
    pub time: usize,
}

pub struct Step {
    pub site: CallSite,
    pub time: usize,
    /// A vector clock: how many steps of each other rank come before this one.
    pub clock: Rc<[u32]>,
    pub action: Action,
}

pub enum Action {
    Issue(Box<Request>),
    /// A wait or a poll has ended. It could not have before `causes`.
    Observe {
        wait: Wait,
        choice: Choice,
        causes: Causes,
    },
    Cancel,
    Fail(Error),
    Leave,
    Crash,
    Exit,
}

/// A send, a receive, a probe, a collective call or a vote.
pub struct Request {
    pub group: GroupId,
    pub member: Rank,
    pub is_blocking: bool,
    /// How many sends and calls its rank had begun. That tells the rounds of an exchange apart.
    pub round: u32,
    pub body: Body,
    /// The step at which its rank has learnt that it has ended.
    pub seen: Option<usize>,
    /// The failure of its group, if it has ended in that.
    pub error: Option<Error>,
    pub is_collected: bool,
}

pub enum Body {
    Send(Message),
    /// Or a probe that waits. `cancel` is the step that has tried to take it back.
    Receive {
        op: MessageOp,
        end: Option<End>,
        cancel: Option<StepId>,
    },
    /// `call` is `None` if its arguments were wrong.
    Call {
        number: usize,
        call: Option<Call>,
        brought: Vec<u8>,
    },
    Vote {
        round: usize,
        vote: Vote,
        is_lost: bool,
    },
}

pub struct Message {
    pub op: MessageOp,
    /// That of `op`, until a matched probe changes it.
    pub tag: Tag,
    pub bytes: Vec<u8>,
    /// The first receive or matched probe that has taken it, and the receive that has got its bytes.
    pub taker: Option<StepId>,
    pub receive: Option<StepId>,
    /// The filter of each probe that has seen it, and when.
    pub probes: Vec<(Filter, usize)>,
}

#[derive(Clone)]
pub enum End {
    Matched(StepId),
    Withdrawn(Causes),
}

/// What a rank waits for: any one of `items`.
#[derive(Clone)]
pub struct Wait {
    pub items: Items,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    Request(StepId),
    /// A message for a non-blocking probe.
    Message(GroupId, Filter),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Block,
    /// It waits only to hear whether a receive has been cancelled.
    Cancel,
    /// It may find nothing.
    Poll,
    /// The same polls have just found nothing, so it waits, unless its loop gives up.
    Spin,
}

pub struct Group {
    pub members: Members,
    pub name: Option<String>,
    pub ranks: Vec<Member>,
    pub calls: Vec<Meeting>,
    pub agreements: Vec<Meeting>,
    pub failures: Vec<Failure>,
}

/// One rank in one group.
#[derive(Default)]
pub struct Member {
    pub calls_made: usize,
    pub votes_cast: usize,
    /// The receives that have not ended, oldest first.
    pub posted: Vec<StepId>,
    /// The messages for it, by sender.
    pub queues: BTreeMap<Rank, Queue>,
    /// The failure of the group that it has learnt of.
    pub failure: Option<usize>,
    pub consensus: Option<Consensus>,
    /// The step at which it has left, returned or crashed.
    pub departure: Option<StepId>,
    /// It has left because of a failure.
    pub has_given_up: bool,
}

#[derive(Default)]
pub struct Queue {
    pub all: Vec<StepId>,
    pub unmatched: VecDeque<StepId>,
}

/// One collective call or agreement of a whole group.
#[derive(Default)]
pub struct Meeting {
    /// Each member's part.
    pub parts: Vec<Option<StepId>>,
    pub arrived: usize,
    pub collected: usize,
    /// Two parts that differ.
    pub mismatch: Option<[StepId; 2]>,
    /// Each member's result of a reduction, once all have arrived and one has asked.
    pub results: Vec<Vec<u8>>,
}

/// Any member may learn of it in any wait, and one that waits in vain does.
pub struct Failure {
    /// The rank of the job that it comes from. A group has one from each at most.
    pub origin: Rank,
    pub error: Error,
    /// Earlier collective calls go on.
    pub first_call: usize,
    pub causes: Causes,
    pub is_seen: bool,
}

/// Names one execution of a polling loop, the same in all runs that come to it in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LoopId {
    pub rank: Rank,
    /// How many rows of polls its rank had begun.
    pub number: usize,
    pub site: CallSite,
}

/// A choice point as a run has met it.
pub struct Decision {
    /// The receive that is matched, or else the step that the decision becomes.
    pub step: StepId,
    pub site: CallSite,
    pub time: usize,
    /// The choices that it had then.
    pub choices: Choices,
    /// Those that it had when it was put off, and that other runs have taken.
    pub asleep: Choices,
    /// `None` if it was put off.
    pub taken: Option<Choice>,
    /// The plainest run would have chosen otherwise.
    pub is_marked: bool,
    /// It only decides how often that polling loop goes round.
    pub in_loop: Option<LoopId>,
    pub digest: u64,
}

impl Group {
    pub fn new(members: Members) -> Self {
        let ranks = (0..members.size()).map(|_| Member::default()).collect();
        Self {
            members,
            name: None,
            ranks,
            calls: Vec::new(),
            agreements: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    /// The group's number for a member.
    pub fn member(&self, rank: Rank) -> Rank {
        self.members.in_group(rank).expect("only members have a handle on a group")
    }

    /// `error` as one of this group.
    pub fn attribute(&self, error: &Error) -> Error {
        error.in_group(&self.members, self.name.as_deref())
    }
}

impl Trace {
    pub fn new(ranks: usize) -> Self {
        let groups = IndexMap::from_iter([(GroupId::WORLD, Group::new(Members::all(ranks)))]);
        Self {
            steps: (0..ranks).map(|_| Vec::new()).collect(),
            groups,
            decisions: Vec::new(),
            time: 0,
        }
    }

    /// The step that `rank` takes next.
    pub fn next_step(&self, rank: Rank) -> StepId {
        StepId { rank, index: self.steps[rank].len() }
    }

    pub fn step(&self, id: StepId) -> &Step {
        &self.steps[id.rank][id.index]
    }

    pub fn has_crashed(&self, rank: Rank) -> bool {
        self.steps[rank].last().is_some_and(|last| matches!(last.action, Action::Crash))
    }

    pub fn step_ids(&self) -> impl Iterator<Item = StepId> {
        self.steps
            .iter()
            .enumerate()
            .flat_map(|(rank, steps)| (0..steps.len()).map(move |index| StepId { rank, index }))
    }

    /// Each request with the step that has issued it.
    pub fn requests(&self) -> impl Iterator<Item = (StepId, &Request)> {
        self.step_ids().filter_map(|id| Some((id, self.step(id).request()?)))
    }

    /// Whether `later` cannot happen without `earlier`.
    pub fn follows(&self, later: StepId, earlier: StepId) -> bool {
        match later.rank == earlier.rank {
            true => later.index >= earlier.index,
            false => self.step(later).clock[earlier.rank] as usize > earlier.index,
        }
    }

    pub fn group_of(&self, item: Item) -> GroupId {
        match item {
            Item::Request(id) => self[id].group,
            Item::Message(group, _) => group,
        }
    }

    /// What a request has needed to complete, if it has all that.
    pub fn completion(&self, id: StepId) -> Option<Causes> {
        match &self[id].body {
            Body::Send(Message {
                op: MessageOp::Send { is_synchronous: true, .. },
                receive,
                ..
            }) => receive.map(|receive| smallvec![receive]),
            Body::Send(_) => Some(Causes::new()),
            Body::Receive { end, .. } => end.as_ref().map(|end| match end {
                End::Matched(send) => smallvec![*send],
                End::Withdrawn(causes) => causes.clone(),
            }),
            Body::Call { .. } => self.needed_parts(id),
            Body::Vote { round, .. } => {
                let group = &self.groups[&self[id].group];
                let votes = group.agreements[*round].parts.iter().zip(&group.ranks);
                votes.map(|(vote, member)| vote.or(member.departure)).collect()
            }
        }
    }

    /// Whether a failure of its group can end `item`.
    pub fn covers(&self, failure: &Failure, item: Item) -> bool {
        let Item::Request(id) = item else { return true };
        match self[id].body {
            Body::Call { number, .. } => number >= failure.first_call,
            Body::Vote { .. } => false,
            _ => true,
        }
    }

    /// The failures in which a wait of `rank` for `item` can end.
    pub fn failures_of(&self, rank: Rank, item: Item) -> impl Iterator<Item = &Failure> {
        let group = &self.groups[&self.group_of(item)];
        let covers = move |failure: &&Failure| self.covers(failure, item);
        let known = group.ranks[group.member(rank)]
            .failure
            .map(|index| &group.failures[index])
            .filter(covers);
        known
            .into_iter()
            .chain(group.failures.iter().filter(covers).filter(move |_| known.is_none()))
    }

    /// The ranks of the job that `rank` waits for in `item`, of which `has_come` denies the part.
    pub fn awaited(&self, rank: Rank, item: Item, has_come: impl Fn(StepId) -> bool) -> Vec<Rank> {
        let group = &self.groups[&self.group_of(item)];
        let absent =
            |meeting: &Meeting, member: &Rank| !meeting.parts[*member].is_some_and(&has_come);
        let of_message = |peer: Option<Rank>| match peer {
            None if group.size() > 1 => {
                (0..group.size()).filter(|&other| other != group.member(rank)).collect()
            }
            peer => vec![peer.unwrap_or(0)],
        };
        let members: Vec<Rank> = match item {
            Item::Message(_, filter) => of_message(filter.peer),
            Item::Request(id) => match &self[id].body {
                Body::Send(Message { op, .. }) | Body::Receive { op, .. } => of_message(op.peer()),
                Body::Call { number, .. } => {
                    let absent = |member: &Rank| absent(&group.calls[*number], member);
                    let needed = Vec::from_iter(self.needed_members(id).filter(absent));
                    if needed.is_empty() {
                        (0..group.size()).filter(absent).collect()
                    } else {
                        needed
                    }
                }
                Body::Vote { round, .. } => (0..group.size())
                    .filter(|member| absent(&group.agreements[*round], member))
                    .filter(|&member| !group.ranks[member].departure.is_some_and(&has_come))
                    .collect(),
            },
        };
        members.into_iter().map(|member| group.members.in_job(member)).collect()
    }
}

impl Step {
    pub fn request(&self) -> Option<&Request> {
        if let Action::Issue(request) = &self.action { Some(request) } else { None }
    }
}

impl Index<StepId> for Trace {
    type Output = Request;

    fn index(&self, id: StepId) -> &Request {
        self.step(id).request().expect("that step has issued a request")
    }
}

impl IndexMut<StepId> for Trace {
    fn index_mut(&mut self, id: StepId) -> &mut Request {
        let Action::Issue(request) = &mut self.steps[id.rank][id.index].action else {
            unreachable!("that step has issued a request")
        };
        request
    }
}
