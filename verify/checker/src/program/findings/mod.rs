//! What is wrong with a run, if anything.

mod story;
mod unbuffered;

use rankwise_core::{
    ErrorKind, Rank,
    types::{GroupId, Tag},
};
use rankwise_sim::shared::{CallSite, Unreceived, WaitChain, Waits, at};

pub(super) use self::story::tell;
use super::{
    run::{Ending, MOST_REPEATS, Record, Subject},
    schedule::StepId,
    trace::{Action, Body, Item, Mode, Trace, Wait},
};
use crate::prover::{Flaw, Refutation};

/// A prefix of a run in which no rank can go on.
struct Stuck {
    /// How many steps of each rank it has.
    lengths: Vec<usize>,
    waits: Vec<(Rank, Wait, CallSite)>,
    unreceived: Vec<StepId>,
    is_unbuffered: bool,
}

pub(super) struct Finding {
    pub refutation: Refutation,
    /// The story is about what has led to these.
    pub last_steps: Vec<StepId>,
    /// It holds only if the polling loops at these steps are endless.
    pub spins: Vec<StepId>,
}

impl Finding {
    fn new(flaw: Flaw, explanation: String, last_steps: impl IntoIterator<Item = StepId>) -> Self {
        Self {
            refutation: Refutation::new(flaw, explanation),
            last_steps: last_steps.into_iter().collect(),
            spins: Vec::new(),
        }
    }
}

/// All but [`without_buffering`].
pub(super) fn judge(record: &Record, subject: &mut dyn Subject) -> Option<Finding> {
    let trace = &record.trace;
    // A rank's exit is the finding itself, and no step on the way.
    let about = |rank: Option<Rank>, refutation| {
        let ranks = rank.map_or(0..trace.steps.len(), |rank| rank..rank + 1);
        let before_exit = |rank: Rank| last_step(rank, trace.steps[rank].len().checked_sub(1)?);
        let last_steps = Vec::from_iter(ranks.filter_map(before_exit));
        Finding { refutation, last_steps, spins: Vec::new() }
    };
    match &record.ending {
        Ending::Redundant => None,
        Ending::Refuted(rank, refutation) => Some(about(*rank, refutation.clone())),
        Ending::Stuck(waits) => {
            let (lengths, waits) = (trace.steps.iter().map(Vec::len).collect(), waits.clone());
            let has_spun = |(rank, _, site): &(Rank, Wait, CallSite)| {
                record.endless_loops.iter().any(|(id, _)| (id.rank, id.site) == (*rank, *site))
            };
            let remark = waits.iter().any(has_spun).then(|| {
                format!("a loop that has polled {MOST_REPEATS} times is taken to go on for ever")
            });
            let unreceived = unreceived(trace).collect();
            let stuck = Stuck { lengths, waits, unreceived, is_unbuffered: false };
            Some(deadlock(trace, &stuck, remark, subject))
        }
        Ending::Finished => unnoticed_mismatch(trace)
            .or_else(|| mixed_forms(trace, subject))
            .or_else(|| leftover_message(trace, subject))
            .or_else(|| probe_of_the_departed(trace, subject))
            .or_else(|| leftover_call(trace, subject))
            .or_else(|| {
                subject
                    .conclude(record.crashes > 0)
                    .err()
                    .map(|(rank, refutation)| about(rank, refutation))
            }),
    }
}

/// A deadlock that shows if sends and collectives wait for their peers. The polling loops at `bounded` give up.
pub(super) fn without_buffering(
    record: &Record,
    bounded: &[StepId],
    subject: &dyn Subject,
) -> Option<Finding> {
    let trace = Some(&record.trace).filter(|_| matches!(record.ending, Ending::Finished))?;
    let remark = "this happens if sends and collectives wait for their peers, as any of them may";
    let stuck = unbuffered::find(trace, bounded)?;
    Some(deadlock(trace, &stuck, Some(remark.into()), subject))
}

fn last_step(rank: Rank, length: usize) -> Option<StepId> {
    length.checked_sub(1).map(|index| StepId { rank, index })
}

fn is_healthy(trace: &Trace, group: GroupId) -> bool {
    trace.groups[&group].failures.is_empty()
}

fn unreceived(trace: &Trace) -> impl Iterator<Item = StepId> {
    let members = trace
        .groups
        .values()
        .filter(|group| group.failures.is_empty())
        .flat_map(|group| &group.ranks);
    members
        .flat_map(|member| member.queues.values())
        .flat_map(|queue| queue.unmatched.iter().copied())
}

fn receiver(trace: &Trace, send: StepId) -> Rank {
    trace.groups[&trace[send].group].members.in_job(trace.message(send).label().0)
}

fn describe_unreceived(
    trace: &Trace,
    send: StepId,
    awaited: Option<Tag>,
    subject: &dyn Subject,
) -> Unreceived {
    let ((_, tag, contents), site) =
        (trace.message(send).label(), subject.locate(trace.step(send).site));
    let (from, to, group) = (send.rank, receiver(trace, send), trace.name_group(trace[send].group));
    Unreceived { from, to, tag, contents, group, site, awaited }
}

fn deadlock(
    trace: &Trace,
    stuck: &Stuck,
    remark: Option<String>,
    subject: &dyn Subject,
) -> Finding {
    let has_come = |step: StepId| step.index < stuck.lengths[step.rank];
    let wait_of = |rank| stuck.waits.iter().find(|wait| wait.0 == rank);
    let waits = Waits::from_iter(stuck.waits.iter().map(|(rank, wait, _)| {
        let mut peers = trace.awaited(*rank, wait.items[0], has_come);
        // A cycle says more than a rank that has returned, unless that one is needed whatever the others do.
        let is_any = !matches!(wait.items[0], Item::Request(id) if matches!(trace[id].body, Body::Call { .. }));
        peers.sort_by_key(|&peer| wait_of(peer).is_some() != is_any);
        peers.push(*rank);
        let more = (wait.items.len() > 1).then(|| format!(", or in {} more", wait.items.len() - 1));
        (*rank, vec![(trace.describe(wait.items[0]) + &more.unwrap_or_default(), peers)])
    }));
    let chain =
        WaitChain::of(&waits, |rank| subject.locate(wait_of(rank)?.2)).expect("some rank waits");
    let mut explanation = chain.to_string();
    if wait_of(chain.end).is_none() {
        explanation += &format!(
            "; rank {} has {}",
            chain.end,
            if trace.has_crashed(chain.end) { "crashed" } else { "returned" }
        );
    }
    let near_miss = |send: StepId| {
        let (to, (_, tag, _)) = (receiver(trace, send), trace.message(send).label());
        wait_of(to)?
            .1
            .items
            .iter()
            .filter(|&&item| trace.group_of(item) == trace[send].group)
            .find_map(|&item| match item {
                Item::Message(_, filter) => filter.misses(trace[send].member, tag),
                Item::Request(id) if let Body::Receive { op, .. } = trace[id].body => {
                    op.filter()?.misses(trace[send].member, tag)
                }
                Item::Request(_) => None,
            })
    };
    let is_untold = |send: &&StepId| {
        !wait_of(send.rank).is_some_and(|wait| wait.1.items.contains(&Item::Request(**send)))
    };
    let unreceived = stuck
        .unreceived
        .iter()
        .filter(is_untold)
        .map(|&send| describe_unreceived(trace, send, near_miss(send), subject));
    for line in Unreceived::describe_some(unreceived.collect()).into_iter().chain(remark) {
        explanation += &format!("\n  {line}");
    }
    let ranks = chain.waiters.iter().map(|waiter| waiter.rank).chain([chain.end]);
    let spinning =
        stuck.waits.iter().filter(|wait| stuck.is_unbuffered && wait.1.mode == Mode::Spin);
    Finding {
        spins: spinning.map(|&(rank, ..)| StepId { rank, index: stuck.lengths[rank] }).collect(),
        ..Finding::new(
            Flaw::Deadlock,
            explanation,
            ranks.filter_map(|rank| last_step(rank, stuck.lengths[rank])),
        )
    }
}

fn unnoticed_mismatch(trace: &Trace) -> Option<Finding> {
    let groups =
        trace.groups.values().filter(|group| !group.failures.iter().any(|failure| failure.is_seen));
    let failure = groups
        .flat_map(|group| &group.failures)
        .find(|failure| failure.error.kind() == ErrorKind::Mismatch)?;
    Some(Finding::new(
        Flaw::Unnoticed,
        format!("{}; and no rank hears of it", failure.error),
        failure.causes.clone(),
    ))
}

fn mixed_forms(trace: &Trace, subject: &dyn Subject) -> Option<Finding> {
    let groups = trace.groups.values().filter(|_| !subject.pairs_blocking_with_non_blocking());
    let pair = groups.flat_map(|group| &group.calls).find_map(|meeting| {
        let form = |is_blocking| {
            meeting
                .parts
                .iter()
                .flatten()
                .copied()
                .find(|&part| trace[part].is_blocking == is_blocking)
        };
        Some([form(true)?, form(false)?])
    })?;
    let [blocking, other] = pair.map(|part| at(subject.locate(trace.step(part).site).as_deref()));
    let explanation = format!(
        "rank {} makes {}{blocking}, but rank {} its non-blocking form{other}; in MPI these never match",
        pair[0].rank,
        trace.describe(Item::Request(pair[0])),
        pair[1].rank
    );
    Some(Finding::new(Flaw::Unnoticed, explanation, pair))
}

fn leftover_message(trace: &Trace, subject: &dyn Subject) -> Option<Finding> {
    let exit_of = |rank: Rank| last_step(rank, trace.steps[rank].len());
    if let Some(send) = unreceived(trace).next() {
        let explanation = describe_unreceived(trace, send, None, subject).to_string();
        return Some(Finding::new(
            Flaw::Leftover,
            explanation,
            [send].into_iter().chain(exit_of(receiver(trace, send))),
        ));
    }
    let mut requests = trace
        .requests()
        .filter(|(_, request)| !request.is_collected && is_healthy(trace, request.group));
    let (receive, send) = requests.find_map(|(id, _)| Some((id, trace.matched(id)?)))?;
    let (what, site) = (
        trace.describe(Item::Request(receive)),
        at(subject.locate(trace.step(receive).site).as_deref()),
    );
    let explanation = format!(
        "rank {} never waits for {what}{site}, which gets {}",
        receive.rank,
        trace.describe_message(send)
    );
    Some(Finding::new(Flaw::Leftover, explanation, [send].into_iter().chain(exit_of(receive.rank))))
}

/// In a real job, a probe of a rank that has left fails unless it finds a message.
fn probe_of_the_departed(trace: &Trace, subject: &dyn Subject) -> Option<Finding> {
    trace.step_ids().find_map(|step| {
        let Action::Observe { wait: Wait { items, mode: Mode::Poll }, .. } =
            &trace.step(step).action
        else {
            return None;
        };
        let [item @ Item::Message(id, filter)] = items[..] else { return None };
        let (group, peer) =
            (Some(&trace.groups[&id]).filter(|_| is_healthy(trace, id))?, filter.peer?);
        let last = group.ranks[peer]
            .departure
            .and_then(|left| last_step(left.rank, trace.steps[left.rank].len()))?;
        let mut sent = group.ranks[group.member(step.rank)]
            .queues
            .get(&peer)
            .into_iter()
            .flat_map(|queue| queue.all.iter().rev());
        let is_for_it = |&send: &StepId| {
            filter.admits(peer, trace.message(send).label().1)
                && trace.message(send).taker.is_none_or(|taker| taker > step)
        };
        (!trace.follows(last, step) && !sent.any(is_for_it)).then_some(())?;
        let (what, site) =
            (trace.describe(item), at(subject.locate(trace.step(step).site).as_deref()));
        let explanation = format!(
            "rank {} makes {what}{site}, which fails if rank {} has already returned",
            step.rank, last.rank
        );
        Some(Finding::new(Flaw::WrongError, explanation, [step, last]))
    })
}

/// A call that some rank has begun and not waited for, and that another never makes.
fn leftover_call(trace: &Trace, subject: &dyn Subject) -> Option<Finding> {
    let groups = trace.groups.values().filter(|group| group.failures.is_empty());
    let meeting = groups
        .flat_map(|group| &group.calls)
        .find(|meeting| meeting.arrived < meeting.parts.len())?;
    let part = meeting.parts.iter().flatten().copied().find(|&part| !trace[part].is_blocking)?;
    let absent = trace.awaited(part.rank, Item::Request(part), |_| true)[0];
    let (what, site) =
        (trace.describe(Item::Request(part)), at(subject.locate(trace.step(part).site).as_deref()));
    let explanation =
        format!("rank {} starts {what}{site}, which rank {absent} never makes", part.rank);
    Some(Finding::new(Flaw::Leftover, explanation, [part]))
}
