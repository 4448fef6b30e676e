//! Waits and polls, and what makes a polling loop end.
//!
//! A rank that repeats a poll with nothing new in between *spins*: it waits until one of the loop's polls
//! can succeed. The other choice is to let them all fail, until the loop gives up or proves endless.

use std::time::Duration;

use rankwise_core::Rank;
use rankwise_sim::shared::CallSite;

use super::Run;
use crate::program::{
    schedule::{Choice, StepId},
    trace::{Action, Causes, Choices, Item, Items, LoopId, Mode, Wait},
};

/// A loop that makes one poll this often is taken to be endless.
pub(in crate::program) const MOST_REPEATS: usize = 1000;
/// A poll that has failed so often in a row, though it could have succeeded, succeeds in the plainest run.
const MOST_NEEDLESS_FAILURES: usize = 8;

/// The polls that have failed since a rank last did or learnt anything, the latest last.
#[derive(Default)]
pub(super) struct PollingLoop {
    polls: Vec<Poll>,
    /// Where it has begun to spin, and at which decision.
    spin: Option<(LoopId, usize)>,
    /// One of them will succeed when the loop comes to it.
    is_resolved: bool,
    /// Nothing else in the job could go on, so time may as well fly.
    pub is_in_vain: bool,
}

struct Poll {
    site: CallSite,
    items: Items,
    repeats: usize,
    /// The decision that has first failed it.
    decision: Option<usize>,
    /// It has failed once more since the loop was resolved.
    is_passed: bool,
}

impl PollingLoop {
    /// Where it has this poll. It begins anew if that shows that the program has left the loop.
    fn place_of(&mut self, site: CallSite, items: &Items, succeeds: bool) -> Option<usize> {
        let place = self.polls.iter().position(|poll| poll.site == site && poll.items == *items);
        let is_over = match place {
            Some(_) if succeeds => true,
            None if succeeds => false,
            // It has not come round to the poll that would have succeeded.
            _ => self.is_resolved && place.is_none_or(|at| self.polls[at].is_passed),
        };
        if is_over {
            *self = Self::default();
        }
        place.filter(|_| !is_over)
    }
}

impl Run<'_> {
    /// Returns `None`, as the command has no reply yet.
    pub(super) fn wait<T>(&mut self, rank: Rank, items: Items, mode: Mode) -> Option<T> {
        let state = &mut self.ranks[rank];
        (state.wait, state.has_waited, state.polls) =
            (Some(Wait { items, mode }), false, PollingLoop::default());
        None
    }

    /// Whether a poll succeeds, or `None` while that is open. It must if the rank `knows` what it asks.
    pub(super) fn poll(&mut self, rank: Rank, items: Items, knows: bool) -> Option<bool> {
        let state = &mut self.ranks[rank];
        let (site, polls) = (state.site, &mut state.polls);
        let position = polls.place_of(site, &items, knows);
        let is_decided = knows || state.has_waited || polls.is_resolved;
        if is_decided {
            position.into_iter().for_each(|at| polls.polls[at].is_passed = polls.is_resolved);
            state.now +=
                if polls.is_in_vain { Duration::from_secs(1) } else { Duration::from_micros(1) };
            return Some(knows);
        }
        let Some(position) = position else {
            state.rows_of_polls += usize::from(polls.polls.is_empty());
            polls.polls.push(Poll {
                site,
                items: items.clone(),
                repeats: 0,
                decision: None,
                is_passed: false,
            });
            state.wait = Some(Wait { items, mode: Mode::Poll });
            return None;
        };
        let mut poll = polls.polls.remove(position);
        poll.repeats += 1;
        // Those before it are no part of the loop.
        polls.polls.drain(..if polls.spin.is_none() { position } else { 0 });
        let mode = match (poll.repeats, polls.spin) {
            (_, None) => Mode::Spin,
            (MOST_REPEATS.., spin) => {
                self.endless_loops.extend(spin);
                Mode::Block
            }
            _ => Mode::Poll,
        };
        let mut items = items;
        for &item in polls.polls.iter().flat_map(|poll| &poll.items).filter(|_| mode != Mode::Poll)
        {
            items.extend((!items.contains(&item)).then_some(item));
        }
        polls.polls.push(poll);
        state.wait = Some(Wait { items, mode });
        None
    }

    /// How a wait of `rank` can end now. The plainest comes first.
    pub(super) fn ends_of(&self, rank: Rank, Wait { items, mode }: &Wait) -> Choices {
        let state = &self.ranks[rank];
        let failures = state.needless_failures.get(&state.site).copied().unwrap_or(0);
        let is_due = failures >= MOST_NEEDLESS_FAILURES && state.polls.spin.is_none();
        let fails_first = *mode == Mode::Poll && !is_due;
        let mut choices = Choices::from_iter(fails_first.then_some(Choice::Pending));
        for (item, &awaited) in (0..).zip(items) {
            match awaited {
                Item::Request(id)
                    if self.trace[id].seen.is_some() || self.trace.completion(id).is_some() =>
                {
                    choices.push(Choice::Complete { item });
                }
                Item::Request(_) => {}
                Item::Message(group, filter) => {
                    let group = &self.trace.groups[&group];
                    let member = &group.ranks[group.member(rank)];
                    let sends = self.trace.candidates(member, filter, &member.posted).0;
                    choices.extend(
                        sends.iter().map(|&send| Choice::See {
                            item,
                            from: self.trace[send].member as u32,
                        }),
                    );
                }
            }
        }
        for (item, &awaited) in (0..).zip(items) {
            if !matches!(awaited, Item::Request(id) if self.trace[id].seen.is_some()) {
                let failures = self.trace.failures_of(rank, awaited);
                choices.extend(
                    failures.map(|failure| Choice::Fail { item, origin: failure.origin as u32 }),
                );
            }
        }
        let may_fail = matches!(mode, Mode::Poll | Mode::Spin);
        choices.extend((may_fail && !fails_first).then_some(Choice::Pending));
        choices
    }

    pub(super) fn end_wait(&mut self, rank: Rank, choice: Choice) {
        let wait = self.ranks[rank].wait.take().expect("it is waiting");
        let (step, item) =
            (self.trace.next_step(rank), choice.item().map(|index| wait.items[index]));
        self.note_poll(rank, wait.mode, choice);
        let causes = match (choice, item) {
            (Choice::Fail { origin, .. }, Some(item)) => {
                self.learn_of_failure(rank, item, origin as Rank)
            }
            (Choice::See { from, .. }, Some(Item::Message(group, filter))) => {
                let (send, time) = (self.head(rank, group, filter, from), self.trace.time);
                self.trace.message_mut(send).probes.push((filter, time));
                [send].into()
            }
            // A receive whose message has another type.
            (_, Some(item @ Item::Request(id)))
                if self.trace[id].seen.is_none() && self.trace[id].error.is_some() =>
            {
                self.learn_of_failure(rank, item, rank)
            }
            (_, Some(Item::Request(id))) if self.trace[id].seen.is_none() => {
                self.trace.completion(id).unwrap_or_default()
            }
            _ => Causes::new(),
        };
        if let Some(Item::Request(id)) = item {
            self.trace[id].seen.get_or_insert(step.index);
        }
        self.learn(rank, &causes);
        self.ranks[rank].has_waited = true;
        self.push_step(rank, Action::Observe { wait, choice, causes });
    }

    fn note_poll(&mut self, rank: Rank, mode: Mode, choice: Choice) {
        let (state, decision) = (&mut self.ranks[rank], self.trace.decisions.len() - 1);
        let polls = &mut state.polls;
        let Some(poll) = polls.polls.last_mut() else { return };
        poll.decision.get_or_insert(decision);
        polls.is_resolved = choice != Choice::Pending;
        if polls.is_resolved {
            polls.polls.iter().for_each(|poll| _ = state.needless_failures.remove(&poll.site));
        } else if polls.spin.is_none() && self.trace.decisions[decision].choices.len() > 1 {
            *state.needless_failures.entry(state.site).or_default() += 1;
        }
        if mode == Mode::Spin {
            polls.spin =
                Some((LoopId { rank, number: state.rows_of_polls, site: state.site }, decision));
        }
        if let Some((id, _)) = polls.spin {
            let decisions = polls.polls.iter().filter_map(|poll| poll.decision).chain([decision]);
            decisions.for_each(|decision| self.trace.decisions[decision].in_loop = Some(id));
        }
    }

    /// All later steps of `rank` follow `causes`.
    fn learn(&mut self, rank: Rank, causes: &[StepId]) {
        if causes.iter().all(|cause| cause.rank == rank) {
            return;
        }
        let mut clock = self.ranks[rank].clock.to_vec();
        for &cause in causes {
            clock
                .iter_mut()
                .zip(&*self.trace.step(cause).clock)
                .for_each(|(own, theirs)| *own = *theirs.max(own));
            clock[cause.rank] = clock[cause.rank].max(cause.index as u32 + 1);
        }
        self.ranks[rank].clock = clock.into();
    }
}
