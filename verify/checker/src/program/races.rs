//! Finds the ways in which other runs could differ from one: the reduction.
//!
//! A choice that a decision has stays possible whatever other decisions do. So it is enough to take the
//! decisions in one order, with each of their choices. A decision must also be put off, but only if a choice
//! that it did not have has come up later, and not as a consequence of it: a *race*.

use rankwise_core::{
    Rank,
    types::{Filter, GroupId},
};
use rankwise_sim::shared::CallSite;
use rustc_hash::FxHashMap;

use super::{
    schedule::{Choice, StepId},
    trace::{Action, Body, Decision, Item, Trace},
};

/// Alternatives of one kind are likely to be alike, so the search tries each kind before it repeats any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    pub site: CallSite,
    /// `None` for a race, or else the variant of the choice.
    choice: Option<std::mem::Discriminant<Choice>>,
    /// That of the message which would be matched.
    send_site: CallSite,
    /// That message is received in another round, which is the shape of the races in real solvers.
    pub crosses_rounds: bool,
}

pub(super) struct Alternative {
    /// `None` puts the decision off.
    pub choice: Option<Choice>,
    pub kind: Kind,
}

pub(super) struct Races<'a> {
    trace: &'a Trace,
    /// For each queue of messages: up to each, the latest step of the receiver that has taken any.
    takers: FxHashMap<(GroupId, Rank, Rank), Vec<usize>>,
}

impl<'a> Races<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let mut takers = FxHashMap::default();
        for (&id, group) in &trace.groups {
            for (to, member) in group.ranks.iter().enumerate() {
                for (&from, queue) in &member.queues {
                    let latest = queue.all.iter().scan(0, |latest, &send| {
                        *latest = taken_at(trace, send).max(*latest);
                        Some(*latest)
                    });
                    takers.insert((id, to, from), latest.collect());
                }
            }
        }
        Self { trace, takers }
    }

    /// The choices that `decision` has had, and not taken.
    pub fn others(&self, decision: &'a Decision) -> impl Iterator<Item = Alternative> {
        let others = decision.choices.iter().filter(|&&choice| Some(choice) != decision.taken);
        others.map(move |&choice| {
            let send = match choice {
                Choice::From(from) => {
                    let filter =
                        Filter { peer: Some(from as Rank), ..self.trace.filter(decision.step) };
                    self.rivals(decision.step, self.trace[decision.step].group, filter).next()
                }
                _ => None,
            };
            self.alternative(decision, Some(choice), send)
        })
    }

    pub fn race(&self, decision: &Decision) -> Option<Alternative> {
        let is_new =
            |choice| !decision.choices.contains(&choice) && !decision.asleep.contains(&choice);
        let (trace, step) = (self.trace, decision.step);
        let sender = |send: StepId| trace[send].member as u32;
        let send = match (decision.taken?, &trace.steps[step.rank].get(step.index)?.action) {
            (Choice::Live | Choice::Crash { .. }, _) => return None,
            (_, Action::Issue(request)) => {
                let Body::Receive { cancel, .. } = request.body else { return None };
                let (filter, seen) =
                    (trace.filter(step), request.seen.map(|index| StepId { index, ..step }));
                let message = trace.matched(step).map(|send| trace.message(send));
                let promised = message.and_then(|own| own.promised_to(filter));
                if promised.is_some_and(|time| time < decision.time) {
                    return None;
                }
                let is_independent =
                    |send: &StepId| seen.is_none_or(|seen| !trace.follows(*send, seen));
                let mut rivals = self.rivals(step, request.group, filter).filter(is_independent);
                let rival = rivals.find(|&send| is_new(Choice::From(sender(send))));
                (rival.is_some() || cancel.is_some() && is_new(Choice::Withdraw))
                    .then_some(rival)?
            }
            (_, Action::Observe { wait, .. }) => {
                let are_independent =
                    |causes: &[StepId]| !causes.iter().any(|&cause| trace.follows(cause, step));
                let is_racing = |(item, &awaited): (u32, &Item)| {
                    let succeeds = match awaited {
                        Item::Request(id)
                            if trace[id].seen.is_some_and(|seen| seen < step.index) =>
                        {
                            return false;
                        }
                        Item::Request(id) => {
                            is_new(Choice::Complete { item })
                                && trace
                                    .completion(id)
                                    .is_some_and(|causes| are_independent(&causes))
                        }
                        Item::Message(group, filter) => {
                            self.rivals(step, group, filter).any(|send| {
                                is_new(Choice::See { item, from: sender(send) })
                                    && are_independent(&[send])
                            })
                        }
                    };
                    succeeds
                        || trace.groups[&trace.group_of(awaited)].failures.iter().any(|failure| {
                            let is_unheard =
                                is_new(Choice::Fail { item, origin: failure.origin as u32 });
                            is_unheard
                                && trace.covers(failure, awaited)
                                && are_independent(&failure.causes)
                        })
                };
                (0..).zip(&wait.items).any(is_racing).then_some(None)?
            }
            _ => return None,
        };
        Some(self.alternative(decision, None, send))
    }

    /// Of each sender, the first message that `filter` admits at `step` and that no earlier receive has taken.
    fn rivals(&self, step: StepId, id: GroupId, filter: Filter) -> impl Iterator<Item = StepId> {
        let group = &self.trace.groups[&id];
        let (to, senders) =
            (group.member(step.rank), filter.peer.map_or(0..usize::MAX, |peer| peer..peer + 1));
        group.ranks[to].queues.range(senders).filter_map(move |(&from, queue)| {
            let start = self.takers[&(id, to, from)].partition_point(|&latest| latest < step.index);
            let is_admitted = |send| filter.admits(from, self.trace.message(send).label().1);
            queue.all[start..]
                .iter()
                .copied()
                .find(|&send| taken_at(self.trace, send) >= step.index && is_admitted(send))
        })
    }

    fn alternative(
        &self,
        decision: &Decision,
        choice: Option<Choice>,
        send: Option<StepId>,
    ) -> Alternative {
        let taker = send.and_then(|send| self.trace.message(send).taker);
        let kind = Kind {
            site: decision.site,
            choice: choice.as_ref().map(std::mem::discriminant),
            send_site: send.map_or(CallSite::Unknown, |send| self.trace.step(send).site),
            crosses_rounds: taker
                .is_some_and(|taker| self.trace[taker].round != self.trace[decision.step].round),
        };
        Alternative { choice, kind }
    }
}

fn taken_at(trace: &Trace, send: StepId) -> usize {
    trace.message(send).taker.map_or(usize::MAX, |taker| taker.index)
}
