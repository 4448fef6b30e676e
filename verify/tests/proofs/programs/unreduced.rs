//! What random programs can do by the rules of the calls, found by visiting every state. It shares no
//! code with the explorer.

use std::collections::{BTreeSet, HashSet};

use rankwise_core::{Rank, types::Filter};

use super::random::{ERROR, Line, Log, NOTHING, Outcome, code};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct World {
    ranks: Vec<Process>,
    /// Those that no receive has matched, sorted by sender and line.
    messages: Vec<Message>,
    victim: Option<Rank>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Process {
    line: usize,
    log: Log,
    /// By line: all that it has begun.
    requests: Vec<Request>,
    /// The lines of those that it holds, and of the one that a blocking call waits for.
    open: Vec<usize>,
    blocked: Option<usize>,
    calls: usize,
    has_failed: bool,
    has_ended: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Request {
    is_posted: bool,
    is_cancelled: bool,
    /// For a message: what waiting for it gives, once it is matched or withdrawn.
    result: Option<usize>,
    /// For a collective.
    number: usize,
    /// What the rank knows that it gives.
    seen: Option<usize>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Message {
    from: Rank,
    line: usize,
    to: Rank,
    tag: u32,
    probed_with: BTreeSet<Filter>,
}

/// A next state, and whether the job can be left waiting for it: a send or a collective that has to be buffered.
type Moves = Vec<(World, bool)>;

/// Every outcome, and whether it can deadlock.
pub fn search(scripts: &[Vec<Line>], may_crash: bool) -> (BTreeSet<Outcome>, bool) {
    let process = |script: &Vec<Line>| Process {
        requests: vec![Request::default(); script.len()],
        ..Process::default()
    };
    let start = World { ranks: scripts.iter().map(process).collect(), ..World::default() };
    let (mut seen, mut stack) = (HashSet::from([start.clone()]), vec![start]);
    let (mut outcomes, mut can_deadlock) = (BTreeSet::new(), false);
    while let Some(world) = stack.pop() {
        let mut moves = Moves::new();
        for rank in 0..scripts.len() {
            world.match_receives(scripts, rank, &mut moves);
            if !world.ranks[rank].has_ended {
                world.step(scripts, rank, &mut moves);
            }
        }
        can_deadlock |= moves.iter().all(|&(_, is_optional)| is_optional)
            && world.ranks.iter().any(|rank| !rank.has_ended);
        if moves.is_empty() {
            let logs = world
                .ranks
                .iter()
                .enumerate()
                .map(|(rank, own)| (world.victim != Some(rank)).then(|| own.log.clone()));
            outcomes.insert(logs.collect());
        }
        for rank in (0..scripts.len())
            .filter(|&rank| may_crash && world.victim.is_none() && !world.ranks[rank].has_ended)
        {
            moves.push((
                World {
                    victim: Some(rank),
                    ..world.with(rank, |own| (own.has_ended, own.log) = (true, Log::new()))
                },
                true,
            ));
        }
        stack.extend(
            moves.into_iter().map(|(next, _)| next).filter(|next| seen.insert(next.clone())),
        );
    }
    (outcomes, can_deadlock)
}

impl Message {
    fn passes(&self, filter: Filter) -> bool {
        filter.admits(self.from, self.tag.into())
    }
}

impl Process {
    fn see(&mut self, value: usize) {
        self.log.push(value);
        self.has_ended |= value == ERROR;
    }

    fn learn(&mut self, line: usize, value: usize) {
        self.requests[line].seen = Some(value);
        self.has_failed |= value == ERROR;
    }
}

impl World {
    fn with(&self, rank: Rank, change: impl FnOnce(&mut Process)) -> Self {
        let mut next = self.clone();
        change(&mut next.ranks[rank]);
        next
    }

    /// The messages that `filter` can have behind the receives before `line`, and whether a probe has settled that.
    fn available(
        &self,
        scripts: &[Vec<Line>],
        rank: Rank,
        line: usize,
        filter: Filter,
    ) -> (Vec<usize>, bool) {
        let admits = |filter: Filter, at: usize| {
            self.messages[at].to == rank && self.messages[at].passes(filter)
        };
        let is_first = |at: usize| {
            !(0..at).any(|other| {
                self.messages[other].from == self.messages[at].from && admits(filter, other)
            })
        };
        let mut found = Vec::from_iter(
            (0..self.messages.len()).filter(|&at| admits(filter, at) && is_first(at)),
        );
        let covers = |wide: &Filter| {
            (wide.peer.is_none() || wide.peer == filter.peer)
                && (wide.tag.is_none() || wide.tag == filter.tag)
        };
        let promised =
            found.iter().copied().find(|&at| self.messages[at].probed_with.iter().any(covers));
        let pending = |earlier: usize| {
            Some(self.ranks[rank].requests[earlier])
                .filter(|own| own.is_posted && own.result.is_none())
        };
        let is_taken = |at| {
            (0..line).any(|earlier| {
                pending(earlier)
                    .and(filter_of(scripts[rank][earlier]))
                    .is_some_and(|own| admits(own, at))
            })
        };
        found.retain(|&at| promised.is_none_or(|promised| promised == at) && !is_taken(at));
        (found, promised.is_some())
    }

    fn match_receives(&self, scripts: &[Vec<Line>], rank: Rank, moves: &mut Moves) {
        for (line, request) in self.ranks[rank]
            .requests
            .iter()
            .enumerate()
            .filter(|(_, own)| own.is_posted && own.result.is_none())
        {
            let Some(filter) = filter_of(scripts[rank][line]) else { continue };
            let (found, is_promised) = self.available(scripts, rank, line, filter);
            for at in found {
                let message = &self.messages[at];
                let mut next = self.with(rank, |own| {
                    own.requests[line].result = Some(code(message.from, message.line))
                });
                if let Line::Probe(_) = scripts[rank][line] {
                    next.messages[at].probed_with.insert(filter);
                } else {
                    next.messages.remove(at);
                    next.ranks[message.from].requests[message.line].result = Some(NOTHING);
                }
                moves.push((next, false));
            }
            if request.is_cancelled && !is_promised {
                moves.push((
                    self.with(rank, |own| own.requests[line].result = Some(NOTHING)),
                    false,
                ));
            }
        }
    }

    /// What waiting for a request can give now, each with whether that is optional.
    fn ends(&self, scripts: &[Vec<Line>], rank: Rank, line: usize) -> Vec<(usize, bool)> {
        let request = self.ranks[rank].requests[line];
        if let Some(value) = request.seen {
            return vec![(value, false)];
        }
        let has_called = |other: Rank| self.ranks[other].calls > request.number;
        let have_all = (0..scripts.len()).all(has_called);
        let success = match scripts[rank][line] {
            Line::Send { is_synchronous: false, .. } => Some((NOTHING, request.result.is_none())),
            Line::Broadcast(root) if has_called(root) => Some((NOTHING, !have_all)),
            Line::Reduce(root) if root != rank => Some((NOTHING, !have_all)),
            Line::Barrier | Line::Broadcast(_) | Line::Reduce(_) => {
                have_all.then_some((NOTHING, false))
            }
            _ => request.result.map(|value| (value, false)),
        };
        success.into_iter().chain(self.victim.map(|_| (ERROR, false))).collect()
    }

    fn step(&self, scripts: &[Vec<Line>], rank: Rank, moves: &mut Moves) {
        let (own, script) = (&self.ranks[rank], &scripts[rank]);
        let mut end = |line: usize, then: &dyn Fn(&mut Process, usize)| {
            for (value, is_optional) in self.ends(scripts, rank, line) {
                let change = |own: &mut Process| {
                    own.learn(line, value);
                    then(own, value);
                };
                moves.push((self.with(rank, change), is_optional));
            }
        };
        let is_draining = own.line + 1 == script.len() && !own.open.is_empty();
        let take = |own: &mut Process, index: usize, value| {
            own.open.remove(index);
            own.see(value);
            own.line += usize::from(!is_draining);
        };
        let go_on = |lines: usize, value: Option<usize>| {
            let change = |own: &mut Process| {
                own.line += lines;
                value.into_iter().for_each(|value| own.see(value));
            };
            (self.with(rank, change), false)
        };
        if let Some(line) = own.blocked {
            return end(line, &|own, value| {
                own.blocked = None;
                own.see(value);
            });
        }
        match (
            if is_draining { Some(&Line::Wait) } else { script.get(own.line) },
            own.open.first().copied(),
        ) {
            (None, _) => moves.push((self.with(rank, |own| own.has_ended = true), false)),
            (Some(Line::Branch), _) => {
                moves.push(go_on(1 + own.log.last().map_or(0, |last| last % 2), None))
            }
            (
                Some(
                    Line::Wait
                    | Line::Test
                    | Line::TestUntilComplete
                    | Line::Cancel
                    | Line::WaitAny,
                ),
                None,
            ) => moves.push(go_on(1, None)),
            (Some(Line::Cancel), Some(line))
                if filter_of(script[line]).is_some()
                    && own.requests[line].seen.is_none()
                    && !own.requests[line].is_cancelled =>
            {
                moves.push((self.with(rank, |own| own.requests[line].is_cancelled = true), false));
            }
            (Some(Line::Wait | Line::Cancel), Some(line)) => {
                end(line, &|own, value| take(own, 0, value))
            }
            (Some(Line::TestUntilComplete), Some(line)) => end(line, &|own, _| own.line += 1),
            (Some(Line::Test), Some(line)) => {
                end(line, &|own, _| {
                    own.line += 1;
                    own.see(1);
                });
                moves.extend(own.requests[line].seen.is_none().then(|| go_on(1, Some(0))));
            }
            (Some(Line::WaitAny), _) => {
                let first_seen =
                    own.open.iter().position(|&line| own.requests[line].seen.is_some());
                for (index, &line) in own
                    .open
                    .iter()
                    .enumerate()
                    .take(first_seen.map_or(usize::MAX, |first| first + 1))
                {
                    end(line, &|own, value| {
                        take(own, index, value);
                        own.log.extend((value != ERROR).then_some(index));
                    });
                }
            }
            (Some(Line::Iprobe(_)), _) if own.has_failed => moves.push(go_on(1, Some(ERROR))),
            (Some(&Line::Iprobe(filter)), _) => {
                let (found, is_promised) = self.available(scripts, rank, own.line, filter);
                let is_awaited = |message: &Message| {
                    let mut posted = own.requests.iter().zip(script);
                    posted.any(|(request, &line)| {
                        request.is_posted
                            && request.result.is_none()
                            && filter_of(line).is_some_and(|own| message.passes(own))
                    })
                };
                let is_there = self.messages.iter().any(|message| {
                    message.to == rank
                        && !message.probed_with.is_empty()
                        && message.passes(filter)
                        && !is_awaited(message)
                });
                if found.is_empty() || !is_promised {
                    moves.extend((!is_there).then(|| go_on(1, Some(NOTHING))));
                    moves.extend(self.victim.map(|_| go_on(1, Some(ERROR))));
                }
                for at in found {
                    let (mut next, _) =
                        go_on(1, Some(code(self.messages[at].from, self.messages[at].line)));
                    next.messages[at].probed_with.insert(filter);
                    moves.push((next, false));
                }
            }
            (Some(&line), _) => moves.push((self.begin(rank, line), false)),
        }
    }

    fn begin(&self, rank: Rank, what: Line) -> Self {
        let mut next = self.clone();
        let own = &mut next.ranks[rank];
        let line = own.line;
        own.line += 1;
        match what {
            Line::Send { waits: false, .. } | Line::Receive { waits: false, .. } => {
                own.open.push(line)
            }
            _ => own.blocked = Some(line),
        }
        match what {
            _ if own.has_failed => own.requests[line].seen = Some(ERROR),
            Line::Send { peer, tag, .. } => {
                next.messages.push(Message {
                    from: rank,
                    line,
                    to: peer,
                    tag,
                    probed_with: BTreeSet::new(),
                });
                next.messages.sort();
            }
            Line::Receive { .. } | Line::Probe(_) => own.requests[line].is_posted = true,
            _ => (own.requests[line].number, own.calls) = (own.calls, own.calls + 1),
        }
        next
    }
}

fn filter_of(line: Line) -> Option<Filter> {
    if let Line::Receive { filter, .. } | Line::Probe(filter) = line { Some(filter) } else { None }
}
