//! Tells how a run has come to a finding, in as few steps as will do.

use rankwise_core::Collective;
use rankwise_sim::shared::{CallSite, Programs, at};

use crate::program::{
    schedule::{Choice, StepId, show_mark},
    trace::{Action, Body, Decision, Item, Mode, Trace},
};

/// A longer story keeps only its marked choices, the sends that they pick, and each rank's last steps.
const MOST_LINES: usize = 24;
const LAST_LINES: usize = 3;

/// Something that may become a line.
#[derive(Clone, Copy)]
enum Event<'a> {
    Step(StepId),
    Decision(&'a Decision),
}

/// The steps that lead to `last_steps`, or all if that is `None`.
pub(in crate::program) fn tell(
    trace: &Trace,
    last_steps: Option<&[StepId]>,
    programs: &dyn Programs,
) -> Vec<String> {
    let matters = |step: StepId| {
        last_steps.is_none_or(|last| last.iter().any(|&last| trace.follows(last, step)))
    };
    let steps = trace.step_ids().filter(|&step| {
        matters(step)
            && match &trace.step(step).action {
                // A binding's own.
                Action::Issue(_) if trace.step(step).site == CallSite::Unknown => false,
                // The second half of a `dup` or a `split`.
                Action::Issue(request)
                    if let Body::Call { call: Some(call), .. } = &request.body =>
                {
                    call.collective != Collective::Barrier || !call.element.is_own()
                }
                action => matches!(action, Action::Issue(_) | Action::Fail(_) | Action::Exit),
            }
    });
    let decisions = trace.decisions.iter().filter(|decision| {
        decision.is_marked
            || is_worth_telling(trace, decision) && matters(noticed_at(trace, decision))
    });
    let mut events = Vec::from_iter(steps.map(Event::Step).chain(decisions.map(Event::Decision)));
    events.sort_by_key(|event| match event {
        Event::Step(step) => trace.step(*step).time,
        Event::Decision(decision) => decision.time,
    });
    if let Some(last_steps) = last_steps.filter(|_| events.len() > MOST_LINES) {
        shorten(trace, &mut events, last_steps);
    }
    events.into_iter().map(|event| line(trace, event, programs)).collect()
}

fn is_worth_telling(trace: &Trace, decision: &Decision) -> bool {
    match decision.taken {
        None | Some(Choice::Live) => false,
        Some(Choice::From(_)) => trace.filter(decision.step).peer.is_none(),
        Some(Choice::Pending) => decision.in_loop.is_none(),
        Some(Choice::Complete { .. }) => {
            matches!(&trace.step(decision.step).action, Action::Observe { wait, .. } if wait.items.len() > 1 || matches!(wait.mode, Mode::Poll | Mode::Spin))
        }
        Some(_) => true,
    }
}

fn noticed_at(trace: &Trace, decision: &Decision) -> StepId {
    let seen = trace.step(decision.step).request().and_then(|receive| receive.seen);
    StepId { index: seen.unwrap_or(decision.step.index), ..decision.step }
}

fn shorten(trace: &Trace, events: &mut Vec<Event<'_>>, last_steps: &[StepId]) {
    let marked = trace.decisions.iter().filter(|decision| decision.is_marked);
    let sends = Vec::from_iter(marked.filter_map(|decision| picked_send(trace, decision)));
    let mut lines_left = vec![0; trace.steps.len()];
    last_steps
        .iter()
        .take(MOST_LINES / LAST_LINES)
        .for_each(|last| lines_left[last.rank] = LAST_LINES);
    events.reverse();
    events.retain(|event| {
        let (rank, is_decisive) = match event {
            Event::Step(step) => (step.rank, sends.contains(step)),
            Event::Decision(decision) => (decision.step.rank, decision.is_marked),
        };
        let is_among_the_last = lines_left[rank] > 0;
        lines_left[rank] -= usize::from(is_among_the_last);
        is_decisive || is_among_the_last
    });
    events.reverse();
}

fn picked_send(trace: &Trace, decision: &Decision) -> Option<StepId> {
    match (decision.taken?, &trace.step(decision.step).action) {
        (Choice::From(_), _) => trace.matched(decision.step),
        (Choice::See { .. }, Action::Observe { causes, .. }) => Some(causes[0]),
        _ => None,
    }
}

fn line(trace: &Trace, event: Event<'_>, programs: &dyn Programs) -> String {
    let (Event::Step(id) | Event::Decision(&Decision { step: id, .. })) = event;
    let (step, own) = (trace.step(id), || trace.describe(Item::Request(id)));
    let deed = match (event, &step.action) {
        (Event::Step(_), Action::Issue(request)) => {
            format!("{} {}", if request.is_blocking { "makes" } else { "starts" }, own())
        }
        (_, Action::Fail(error)) => format!("fails its group ({error})"),
        (_, Action::Crash) if id.index == 0 => "crashes before its first call".into(),
        (_, Action::Crash) => "crashes in that call".into(),
        (Event::Decision(decision), Action::Issue(_)) => match picked_send(trace, decision) {
            Some(send) => format!("gets {} in {}", trace.describe_message(send), own()),
            None => format!("cancels {} before a message has come", own()),
        },
        (Event::Decision(decision), Action::Observe { wait, choice, .. }) => {
            let item = wait.items[choice.item().unwrap_or(0)];
            let what = trace.describe(item);
            match (choice, picked_send(trace, decision), item) {
                (_, Some(send), _) => format!("sees {} in {what}", trace.describe_message(send)),
                (Choice::Fail { origin, .. }, ..) => {
                    format!("gets an error because of rank {origin} in {what}")
                }
                (Choice::Pending, ..) if wait.mode == Mode::Spin => {
                    format!("keeps polling in vain for {what}")
                }
                (Choice::Pending, _, Item::Message(..)) => format!("sees nothing in {what}"),
                (Choice::Pending, ..) => format!("finds {what} pending"),
                _ => format!("finds {what} complete"),
            }
        }
        _ => "returns".into(),
    };
    let site = at(programs.locate(step.site).as_deref());
    let mark = match event {
        Event::Decision(&Decision { is_marked: true, taken: Some(choice), .. }) => {
            format!(" [{}]", show_mark(id, choice))
        }
        _ => String::new(),
    };
    format!("rank {} {deed}{site}{mark}", id.rank)
}
