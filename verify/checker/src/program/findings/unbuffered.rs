//! Finds a deadlock that needs a send or a collective to wait for its peers, without another run.
//!
//! Any such deadlock is a prefix of a run in which all is buffered. So this goes through a run again with
//! nothing buffered. Wherever a wait could end, or a receive match, it must in any deadlock too; so it does,
//! as it did in the run, and whatever that took is buffered. What is left stuck is the earliest deadlock.

use rankwise_core::{Rank, types::MessageOp};
use rustc_hash::FxHashSet;

use super::Stuck;
use crate::program::{
    schedule::{Choice, StepId},
    trace::{Action, Body, End, Item, Mode, Trace},
};

struct Prefix<'a> {
    trace: &'a Trace,
    bounded: &'a [StepId],
    /// How many steps of each rank it has.
    lengths: Vec<usize>,
    /// For each rank, its receives that have not ended, and the messages for it that none has taken.
    posted: Vec<Vec<StepId>>,
    unmatched: Vec<Vec<StepId>>,
    ended: FxHashSet<StepId>,
    /// What it has to take in.
    goals: Vec<Goal>,
}

enum Goal {
    Reach(StepId),
    End(StepId),
}

/// `trace` is that of a run in which every rank has finished.
pub(super) fn find(trace: &Trace, bounded: &[StepId]) -> Option<Stuck> {
    let ranks = trace.steps.len();
    let (posted, unmatched) = (vec![Vec::new(); ranks], vec![Vec::new(); ranks]);
    let mut prefix = Prefix {
        trace,
        bounded,
        lengths: vec![0; ranks],
        posted,
        unmatched,
        ended: FxHashSet::default(),
        goals: Vec::new(),
    };
    while (0..ranks).filter(|&rank| prefix.advance(rank)).count() > 0 {}
    let waits = Vec::from_iter((0..ranks).filter_map(|rank| {
        let step = trace.steps[rank].get(prefix.lengths[rank])?;
        let Action::Observe { wait, .. } = &step.action else { unreachable!("nothing else waits") };
        Some((rank, wait.clone(), step.site))
    }));
    let Prefix { lengths, unmatched, .. } = prefix;
    (!waits.is_empty()).then(|| Stuck {
        lengths,
        waits,
        unreceived: unmatched.concat(),
        is_unbuffered: true,
    })
}

impl Prefix<'_> {
    /// Takes `rank` as far as it must go. False if that is nowhere.
    fn advance(&mut self, rank: Rank) -> bool {
        let mut has_moved = false;
        while let Some(goal) =
            self.due_step(rank).map(Goal::Reach).or_else(|| self.due_match(rank).map(Goal::End))
        {
            self.goals.push(goal);
            while let Some(goal) = self.goals.pop() {
                match goal {
                    Goal::Reach(step) => self.reach(step),
                    Goal::End(receive) => self.end(receive),
                }
            }
            has_moved = true;
        }
        has_moved
    }

    fn due_step(&self, rank: Rank) -> Option<StepId> {
        let step = StepId { rank, index: self.lengths[rank] };
        match &self.trace.steps[rank].get(step.index)?.action {
            Action::Observe { wait, choice, .. }
                if matches!(wait.mode, Mode::Block | Mode::Spin) && *choice != Choice::Pending =>
            {
                (self.bounded.contains(&step)
                    || wait.items.iter().any(|&item| self.is_ready(step, item)))
                .then_some(step)
            }
            _ => Some(step),
        }
    }

    fn due_match(&self, rank: Rank) -> Option<StepId> {
        let has_message =
            |receive: &StepId| self.unmatched[rank].iter().any(|&send| self.admits(*receive, send));
        self.posted[rank].iter().copied().find(has_message)
    }

    fn admits(&self, receive: StepId, send: StepId) -> bool {
        let (_, tag, _) = self.trace.message(send).label();
        self.trace[receive].group == self.trace[send].group
            && self.trace.filter(receive).admits(self.trace[send].member, tag)
    }

    fn has(&self, step: StepId) -> bool {
        step.index < self.lengths[step.rank]
    }

    fn is_ready(&self, step: StepId, item: Item) -> bool {
        let trace = self.trace;
        let has_causes = |id| {
            trace.completion(id).is_some_and(|causes| causes.iter().all(|&cause| self.has(cause)))
        };
        match item {
            // No wait outlasts the failure of its group.
            _ if trace.groups[&trace.group_of(item)]
                .failures
                .iter()
                .any(|failure| trace.covers(failure, item)) =>
            {
                true
            }
            Item::Request(id) if trace[id].seen.is_some_and(|seen| seen < step.index) => true,
            Item::Request(id) => match &trace[id].body {
                Body::Send(message) => {
                    message.receive.is_some_and(|receive| self.ended.contains(&receive))
                }
                Body::Receive { end: Some(End::Matched(send)), .. } => {
                    self.ended.contains(&id) || self.is_set_aside(*send, id)
                }
                Body::Call { .. } => trace
                    .meeting(id)
                    .parts
                    .iter()
                    .all(|part| part.is_some_and(|part| self.has(part))),
                Body::Receive { .. } | Body::Vote { .. } => has_causes(id),
            },
            Item::Message(group, filter) => self.unmatched[step.rank].iter().any(|&send| {
                trace[send].group == group
                    && filter.admits(trace[send].member, trace.message(send).label().1)
            }),
        }
    }

    /// Whether a matched probe has kept `send` for `receive`.
    fn is_set_aside(&self, send: StepId, receive: StepId) -> bool {
        let message = self.trace.message(send);
        message.receive == Some(receive) && message.taker != Some(receive)
    }

    fn reach(&mut self, StepId { rank, index: last }: StepId) {
        let trace = self.trace;
        for index in self.lengths[rank]..=last {
            let id = StepId { rank, index };
            self.lengths[rank] = index + 1;
            match &trace.step(id).action {
                // It was issued in a group that had failed.
                Action::Issue(request) if request.seen == Some(index) => {}
                Action::Issue(request) => match &request.body {
                    Body::Send(message) => {
                        self.unmatched
                            [trace.groups[&request.group].members.in_job(message.label().0)]
                        .push(id);
                    }
                    Body::Receive { .. } => {
                        self.posted[rank].push(id);
                        self.goals.extend(
                            trace
                                .matched(id)
                                .filter(|&send| self.is_set_aside(send, id))
                                .map(|_| Goal::End(id)),
                        );
                    }
                    _ => {}
                },
                Action::Observe { wait, choice, causes } => {
                    self.goals.extend(causes.iter().copied().map(Goal::Reach));
                    match (choice, choice.item().map(|index| wait.items[index])) {
                        (Choice::Complete { .. }, Some(Item::Request(own))) => {
                            self.goals.extend(match &trace[own].body {
                                Body::Receive { .. } => Some(Goal::End(own)),
                                Body::Send(message) => {
                                    message.receive.filter(|_| !causes.is_empty()).map(Goal::End)
                                }
                                _ => None,
                            })
                        }
                        (Choice::See { .. }, Some(Item::Message(_, filter))) => {
                            self.reach(causes[0]);
                            self.clear_the_way(id, causes[0], |send| {
                                filter.admits(trace[send].member, trace.message(send).label().1)
                            });
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    fn end(&mut self, receive: StepId) {
        if !self.ended.insert(receive) {
            return;
        }
        self.reach(receive);
        self.posted[receive.rank].retain(|&other| other != receive);
        let (trace, Body::Receive { op, end, .. }) = (self.trace, &self.trace[receive].body) else {
            return;
        };
        match end {
            Some(End::Withdrawn(causes)) => {
                self.goals.extend(causes.iter().copied().map(Goal::Reach))
            }
            &Some(End::Matched(send)) => {
                self.reach(send);
                let filter = trace.filter(receive);
                self.clear_the_way(receive, send, |other| {
                    filter.admits(trace[other].member, trace.message(other).label().1)
                });
                if !matches!(op, MessageOp::Probe(_)) {
                    self.unmatched[receive.rank].retain(|&other| other != send);
                }
            }
            None => {}
        }
    }

    /// Before `step` could have `send`, the earlier receives that admit it had to end, and the earlier
    /// messages that `admits` to be taken.
    fn clear_the_way(&mut self, step: StepId, send: StepId, admits: impl Fn(StepId) -> bool) {
        let trace = self.trace;
        let receives = self.posted[step.rank]
            .iter()
            .copied()
            .filter(|&other| other < step && self.admits(other, send));
        let is_earlier = |other: &StepId| {
            other.rank == send.rank && *other < send && trace[*other].group == trace[send].group
        };
        let sends = self.unmatched[step.rank]
            .iter()
            .copied()
            .filter(is_earlier)
            .filter(|&other| admits(other));
        let goals = Vec::from_iter(
            receives.chain(sends.filter_map(|other| trace.message(other).taker)).map(Goal::End),
        );
        self.goals.extend(goals);
    }
}
