//! Gives the simulator each rank's recorded commands, without data.

use std::{collections::VecDeque, sync::Arc};

use rankwise::{Error, ErrorKind};
use rankwise_core::{
    Rank, Result,
    runtime::{
        Attached, BoundCall, BoundMessage, BoundRequest, Detached, DetachedReply, DetachedRequest,
        Owned, Reply, Storage,
    },
    types::{GroupId, Memory, MessageOp, Options, RequestId},
};
use rankwise_sim::shared::{CallSite, Programs, Yield};

use super::{
    alignment::Alignment,
    history::{Ending, History, Request, Step},
};
use crate::cli::{Outcome, memory};

pub struct Player {
    ranks: Vec<Track>,
    /// What every send reads.
    zeros: Arc<Vec<u8>>,
    /// The ranks that have not succeeded, in the order in which they have ended.
    pub losses: Vec<(Rank, Error)>,
}

struct Track {
    steps: VecDeque<Step>,
    requests: Vec<Request>,
    /// Of those that have been started, and not waited for.
    names: Vec<Option<RequestId>>,
    /// The command at hand, the request that it starts, and whether it has failed in the real job.
    under_way: Option<(Attached, Option<usize>, bool)>,
    exit: Option<bool>,
    last_error: Option<Error>,
}

impl Player {
    pub fn new(histories: Vec<History>, computes: bool) -> Outcome<Self> {
        let mut alignment = Alignment::new(&histories);
        let is_whole = histories.iter().all(|history| history.start.lap == 0);
        let kept = Vec::from_iter(histories.iter().enumerate().map(|(rank, history)| {
            let requests = alignment.kept_requests(rank);
            Vec::from_iter(history.steps.iter().map(|step| match step {
                &Step::Start(index) => requests[index],
                Step::Other(command, number, _) => alignment.keeps_other(rank, command, *number),
                _ => true,
            }))
        }));
        let sizes = histories.iter().flat_map(|history| &history.requests).map(|request| {
            match request.detached {
                DetachedRequest::Message(_, MessageOp::Send { contents, .. }) => contents.bytes,
                _ => 0,
            }
        });
        let longest = sizes.max().unwrap_or(0);
        memory::require(longest as f64, "that is its longest message")?;
        let tracks = histories
            .into_iter()
            .zip(kept)
            .map(|(history, kept)| Track::new(history, &kept, is_whole, computes));
        Ok(Self { ranks: tracks.collect(), zeros: vec![0; longest].into(), losses: Vec::new() })
    }

    fn end(&mut self, rank: Rank, error: Option<Error>) -> Yield {
        let Some(error) = error else { return Yield::Exit };
        self.losses.push((rank, error));
        Yield::Fail
    }
}

impl Track {
    fn new(history: History, kept: &[bool], is_whole: bool, computes: bool) -> Self {
        let History { start, requests, steps, exit, .. } = history;
        let other = |command| Step::Other(Box::new(command), 0, false);
        let mut groups = Vec::from_iter(start.groups);
        groups.sort_by_key(|(id, _)| *id);
        let joins = groups.into_iter().flat_map(|(id, group)| {
            let join = (id != GroupId::WORLD).then_some(Detached::Join(id, group.members));
            join.into_iter().chain(group.name.map(|name| Detached::SetName(id, name))).map(other)
        });
        let (mut first, mut rest, mut has_begun) =
            (VecDeque::from_iter(joins), Vec::new(), is_whole);
        for (step, &is_kept) in steps.into_iter().zip(kept) {
            has_begun |= is_kept && matches!(step, Step::Start(_));
            match &step {
                Step::Compute(_) if !(computes && has_begun) => {}
                // The calls in which the members of a new group meet may have been left out.
                Step::Other(command, ..)
                    if !is_whole && matches!(**command, Detached::Join(..)) =>
                {
                    first.push_back(step)
                }
                _ => rest.extend(is_kept.then_some(step)),
            }
        }
        first.extend(rest);
        Self {
            steps: first,
            names: vec![None; requests.len()],
            requests,
            under_way: None,
            exit,
            last_error: None,
        }
    }

    /// The command of a step, the request that it starts, and whether it may fail. `None` if there is nothing to do.
    fn command_of(&mut self, step: Step) -> Option<(Detached, Option<usize>, bool)> {
        Some(match step {
            Step::Compute(_) => return None,
            Step::Start(index) => {
                (Detached::Start(self.requests[index].detached.clone()), Some(index), false)
            }
            Step::Wait(index) => (
                Detached::Wait(self.names[index].take()?),
                None,
                self.requests[index].ending == Ending::Failed,
            ),
            Step::WaitAny(indices) => (
                Detached::WaitAny(
                    indices.iter().map(|&index| self.names[index]).collect::<Option<_>>()?,
                ),
                None,
                false,
            ),
            Step::Free(index) => (Detached::Free(self.names[index].take()?), None, false),
            Step::Other(command, _, has_failed) => (*command, None, has_failed),
        })
    }
}

fn bind(request: DetachedRequest, zeros: &Arc<Vec<u8>>) -> Owned {
    let options = Options::default();
    let owned = Owned::new(zeros.clone(), |zeros| {
        Ok(match request {
            DetachedRequest::Call(group, mut call) => {
                let (input, output) = (Memory::Absent, Memory::Absent);
                call.on_device = false;
                BoundRequest::Call(BoundCall { group, call, options, input, output, reducer: None })
            }
            DetachedRequest::Message(group, op) => {
                let storage = match op {
                    MessageOp::Send { contents, .. } => Storage::Source(&zeros[..contents.bytes]),
                    MessageOp::Receive { .. } => Storage::Target(&mut []),
                    MessageOp::Probe(_) | MessageOp::MatchedProbe(..) => Storage::None,
                };
                BoundRequest::Message(BoundMessage { group, op, options, storage })
            }
        })
    });
    owned.expect("nothing in it fails")
}

// SAFETY: a track keeps what its command borrows until it is resumed.
unsafe impl Programs for Player {
    fn resume(&mut self, rank: Rank, reply: Result<Reply>) -> Yield {
        let track = &mut self.ranks[rank];
        match (track.under_way.take(), DetachedReply::of(&reply)) {
            (Some((_, Some(index), _)), DetachedReply::Request(name)) => {
                track.names[index] = Some(name)
            }
            (Some((.., true)), DetachedReply::Failed(error)) => track.last_error = Some(error),
            (_, DetachedReply::Failed(error)) => return self.end(rank, Some(error)),
            _ => {}
        }
        while let Some(step) = track.steps.pop_front() {
            if let Step::Compute(time) = step {
                return Yield::Compute(time);
            }
            if let Some((command, started, may_fail)) = track.command_of(step) {
                // SAFETY: see above.
                let (attached, command) =
                    unsafe { Attached::new(command, |one| bind(one, &self.zeros)) };
                track.under_way = Some((attached, started, may_fail));
                return Yield::Execute(command, CallSite::Unknown);
            }
        }
        let lost = |how| Error::new(ErrorKind::PeerLost, [rank], format!("rank {rank} {how}"));
        let error = match track.exit {
            Some(false) => None,
            Some(true) => {
                Some(track.last_error.take().unwrap_or_else(|| lost("has exited with a failure")))
            }
            None => Some(lost("was killed or still running, and its recording ends here")),
        };
        self.end(rank, error)
    }

    fn kill(&mut self, rank: Rank, cause: Error) {
        self.losses.push((rank, cause));
    }
}
