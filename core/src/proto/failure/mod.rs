//! How calls end in an error instead of a hang or a wrong result, and how every rank hears of it.

mod deadlock;
mod mismatch_vote;
mod observers;
mod recorder;
mod wait_for;
mod watch;

pub use self::recorder::{GroupRecord, Wait};
pub(crate) use self::{
    deadlock::DeadlockSearch,
    mismatch_vote::MismatchVote,
    observers::{Grace, Leaver, Observer},
    recorder::MOST_WAITS,
    watch::{ADVICE, Alarm, Watch},
};
use super::{
    Action, CallId, Collectives, Execution, GroupLinks,
    collectives::{Early, EarlyKind, Phase},
};
use crate::{
    plan::Signature,
    prelude::*,
    wire::{Frame, MessageId},
};

/// Why calls from `first_call` on fail. Earlier ones go on, as the rank that failed first had
/// already done its part in them.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Failure {
    first_call: u64,
    error: Error,
    /// The ranks that have been sent the notice, sorted.
    told: Vec<Rank>,
}

impl Collectives {
    #[inline(always)]
    pub fn has_failed(&self, call: u64) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.first_call <= call)
    }

    /// Whether `call` has failed, or will as soon as it is known whose fault that is.
    #[inline(always)]
    pub fn will_fail(&self, call: u64) -> bool {
        self.has_failed(call) || self.vote.as_ref().is_some_and(|vote| vote.call <= call)
    }

    #[inline(always)]
    pub fn error(&self) -> Option<&Error> {
        self.failure.as_ref().map(|failure| &failure.error)
    }

    /// The job's number for this rank, by which errors name it.
    pub fn job_rank(&self) -> Rank {
        self.members.in_job(self.rank)
    }

    /// `error` as this group's.
    pub fn attribute(&self, error: &Error) -> Error {
        error.in_group(&self.members, self.name.0.as_deref())
    }

    pub fn set_name(&mut self, name: &str) {
        self.name.0 = Some(name.into());
        if let Some(Failure { error, .. }) = &mut self.failure {
            *error = error.in_group(&self.members, Some(name));
        }
    }

    /// Lets go of what came early. Returns the first call that this rank fails or never makes, and why.
    pub fn close(&mut self, links: &mut GroupLinks<'_>) -> (u64, Error) {
        self.discard_early(0, links);
        if let Some(vote) = self.vote.take() {
            self.fail(vote.call, vote.verdict(&self.members), links);
        }
        match &self.failure {
            Some(failure) => (failure.first_call, failure.error.clone()),
            None => {
                self.announce_departure(links);
                let rank = self.job_rank();
                let message = format!("rank {rank} left the group while still needed");
                (self.next_call, links.job.absence(&[rank], message))
            }
        }
    }

    /// Turns an error met in `call` into the failure of the group.
    #[inline(always)]
    pub fn settle<T>(
        &mut self,
        call: u64,
        outcome: Result<T>,
        links: &mut GroupLinks<'_>,
    ) -> Option<T> {
        outcome.map_err(|error| self.meet_error(call, error, links)).ok()
    }

    /// Of two ranks, neither is more at fault for a mismatch than the other.
    #[cold]
    fn meet_error(&mut self, call: u64, error: Error, links: &mut GroupLinks<'_>) {
        if error.kind() == ErrorKind::Mismatch && self.size > 2 {
            self.open_vote(call, self.rank, &error, links);
        } else {
            self.fail(call, error, links);
        }
    }

    /// The calls that are running, and whom each waits for.
    pub fn waits(&self) -> impl Iterator<Item = Wait> {
        self.running.iter().take(MOST_WAITS).map(|execution| Wait {
            call: Some(execution.id.number),
            what: format!("{}", execution.signature.shared()),
            peers: execution.awaited(),
            filter: None,
            options: execution.options.clone(),
        })
    }

    pub fn reject(&mut self, cause: &Error, links: &mut GroupLinks<'_>) {
        let (rank, call) = (self.job_rank(), self.next_call);
        let message = format!("rank {rank} could not make call {call}: {}", cause.message());
        self.count_call(None);
        self.fail(call, Error::new(ErrorKind::Mismatch, [rank], message), links);
    }

    /// Like [`Self::reject`], but the group fails only if a peer turns out to have made the call.
    pub fn skip(&mut self, cause: &Error, links: &mut GroupLinks<'_>) {
        if self.early.has_call(self.next_call) {
            self.reject(cause, links);
        } else {
            self.count_call(None);
        }
    }

    pub fn abort(&mut self, error: Error, links: &mut GroupLinks<'_>) {
        let oldest = self.running.front().map_or(self.next_call, |execution| execution.id.number);
        self.fail(oldest, error, links);
    }

    #[cold]
    pub fn fail(&mut self, first_call: u64, error: Error, links: &mut GroupLinks<'_>) {
        // A rank that leaves, or times out, during a mismatch vote does so because of the mismatch.
        let is_sequel = |vote: &mut Box<MismatchVote>| {
            vote.call <= first_call
                && matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Timeout)
        };
        if let Some(vote) = self.vote.take_if(is_sequel) {
            return self.fail(vote.call, vote.verdict(&self.members), links);
        }
        self.vote.take_if(|vote| vote.call >= first_call);
        if !self.has_failed(first_call) {
            if self.failure.is_none() {
                self.last_waits.0 =
                    self.waits().filter(|wait| wait.call >= Some(first_call)).collect();
            }
            links.job.failures.0 += 1;
            links.job.loss = links.job.loss.or(Loss::of(&error));
            let error = self.attribute(&error);
            self.failure = Some(Failure { first_call, error, told: Vec::new() });
            self.enforce_failure(links);
        }
    }

    /// Ends the calls that the failure covers, and passes its notice on.
    #[cold]
    pub fn enforce_failure(&mut self, links: &mut GroupLinks<'_>) {
        let Some(Failure { first_call, error, told }) = &mut self.failure else { return };
        let (group, first_call, error) = (self.group, *first_call, error.clone());
        // Peers may be waiting for this rank. The others make the notice reach the whole group.
        for rank in links.known_peers().into_iter().chain(links.ahead(self.rank)) {
            if let Err(index) = told.binary_search(&rank) {
                told.insert(index, rank);
                links.send_control(rank, Frame::Failed { group, first_call, error: error.clone() });
            }
        }

        self.discard_early(first_call, links);
        let spared = self.running.partition_point(|execution| execution.id.number < first_call);
        if self.running.range(spared..).any(|execution| execution.is_moving()) {
            links.act(Action::Retract);
        }
        for execution in self.running.drain(spared..) {
            execution.discard_staging(links);
            links.job.complete(execution.request, Err(error.clone()));
            links.job.failed_calls.0.insert(execution.id, execution);
        }
    }

    pub fn handle_closed(&mut self, links: &mut GroupLinks<'_>) {
        let lost = (0..self.viable()).find_map(|index| {
            Some((self.running[index].id.number, self.check_peers_remain(index, links).err()?))
        });
        if let Some((call, error)) = lost {
            self.fail(call, error, links);
        }
    }

    /// A rank that has left is a fault only once something is still needed from it.
    #[inline]
    pub fn check_peers_remain(&self, index: usize, links: &mut GroupLinks<'_>) -> Result<()> {
        if !self.has_closed_member {
            return Ok(());
        }
        let execution = &self.running[index];
        let is_lost = |peer: &Rank| links.is_closed(*peer);
        let needed = execution.unfinished_messages().filter(|(_, _, state)| {
            matches!(state.phase, Phase::Idle | Phase::Asked | Phase::Granted)
        });
        let gone = distinct(needed.map(|(peer, ..)| peer).filter(is_lost));
        let lost = self.members.all_in_job(links.most_at_fault(gone));
        if lost.is_empty() {
            return Ok(());
        }
        let message = format!(
            "{} died or left while still needed in call {}, {}",
            Error::name_ranks(&lost),
            execution.id.number,
            execution.signature
        );
        Err(links.job.absence(&lost, message))
    }

    pub fn poll_timeout(&self, limits: &Limits) -> Option<Duration> {
        let viable = self.running.range(..self.viable());
        let calls = viable.map(|call| call.watch.poll_timeout(limits.timeout_of(&call.options)));
        let departure = self.leaver.and_then(|leaver| leaver.grace.poll_timeout());
        calls.chain(self.vote_timeout()).chain(departure).min()
    }

    /// How many of the running calls, from the oldest, are not frozen by a mismatch vote.
    fn viable(&self) -> usize {
        self.running.partition_point(|execution| !self.will_fail(execution.id.number))
    }

    pub fn handle_tick(&mut self, now: Duration, links: &mut GroupLinks<'_>) {
        self.tick_vote(now, links);
        self.tick_departure(now, links);
        let viable = self.viable();
        // Calls share the links, so one that stands still may only be waiting its turn.
        let has_moved = |execution: &Execution| execution.watch == Watch::Moving;
        if core::mem::take(&mut self.queue_has_moved)
            || self.running.iter().any(|call| has_moved(call))
        {
            self.running.iter_mut().for_each(|execution| execution.watch.excuse(now));
        }
        let failed = self.running.range_mut(..viable).find_map(|execution| {
            Some((execution.id.number, execution.handle_tick(now, links).err()?))
        });
        if let Some((call, error)) = failed {
            self.fail(call, error, links);
        }
    }

    pub fn handle_probe(
        &mut self,
        from: Rank,
        call: u64,
        signature: Signature,
        urgent: bool,
        links: &mut GroupLinks<'_>,
    ) -> Result<()> {
        links.connect(from);
        if self.will_fail(call) {
            self.enforce_failure(links);
            return Ok(());
        }
        if call < self.next_call {
            self.compare_with_history(from, call, &signature)?;
        } else {
            let (id, kind) = (MessageId { call, slice: 0, nth: 0 }, EarlyKind::Probe { urgent });
            self.keep_for_later(Early { id, from, kind }, signature, links);
        }
        // A rank that is held up in an earlier call is not at fault for missing this one.
        if urgent && (call < self.next_call || !self.running.is_empty()) {
            links.send_control(from, Frame::Present { group: self.group, call });
            let in_the_way =
                self.running.iter_mut().take_while(|execution| execution.id.number <= call);
            in_the_way.for_each(|execution| execution.watch.hurry());
        }
        Ok(())
    }

    /// Compares with a call that has been started here, if it is still remembered.
    pub fn compare_with_history(&self, from: Rank, call: u64, theirs: &Signature) -> Result<()> {
        match self.remembered(call) {
            Some(ours) => self.compare(from, call, &ours, theirs),
            None if self.next_call - call > self.history.len() as u64 => Ok(()),
            None => {
                let (rank, from) = (self.job_rank(), self.members.in_job(from));
                let message = format!(
                    "rank {rank} had wrong arguments for call {call}, where rank {from} called {theirs}"
                );
                Err(Error::new(ErrorKind::Mismatch, [rank], message))
            }
        }
    }

    #[inline(always)]
    pub fn compare(
        &self,
        from: Rank,
        call: u64,
        ours: &Signature,
        theirs: &Signature,
    ) -> Result<()> {
        if ours.agrees_with(theirs) { Ok(()) } else { Err(self.mismatch(from, call, ours, theirs)) }
    }

    #[cold]
    fn mismatch(&self, from: Rank, call: u64, ours: &Signature, theirs: &Signature) -> Error {
        let mut calls = [(self.job_rank(), ours), (self.members.in_job(from), theirs)];
        calls.sort_by_key(|&(rank, _)| rank);
        let [(low, one), (high, other)] = calls;
        let message = format!(
            "ranks disagree on call {call}: rank {low} called {one}, rank {high} called {other}{}",
            one.hidden_difference(other)
        );
        Error::new(ErrorKind::Mismatch, [low, high], message)
    }
}

impl Execution {
    #[inline]
    fn handle_tick(&mut self, now: Duration, links: &mut GroupLinks<'_>) -> Result<()> {
        let timeout = links.limits().timeout_of(&self.options);
        let Some((next, alarm)) = self.watch.handle_tick(now, timeout, links, || self.awaited())
        else {
            return Ok(());
        };
        self.watch = next;
        let CallId { group, number: call } = self.id;
        match alarm {
            None => Ok(()),
            Some(Alarm::Probe { peers, urgent }) => {
                let probe = Frame::Probe { group, call, signature: self.signature, urgent };
                peers.into_iter().for_each(|peer| links.send_control(peer, probe.clone()));
                Ok(())
            }
            Some(Alarm::Timeout(stall)) => {
                Err(stall.error(format_args!("call {call}, {},", self.signature), timeout))
            }
        }
    }

    /// The peers of the sends and receives that have started but not finished.
    pub fn awaited(&self) -> Vec<Rank> {
        let started = self.unfinished_messages().filter(|(_, _, state)| state.blockers == 0);
        distinct(started.map(|(peer, ..)| peer))
    }

    /// Whether it will go on without another frame.
    pub fn is_moving(&self) -> bool {
        self.steps_in_progress().any(|phase| matches!(phase, Phase::Moving | Phase::Unstaging))
    }

    fn discard_staging(&self, links: &mut GroupLinks<'_>) {
        for (_, token, state) in self.unfinished_messages() {
            if let Phase::Staged(slot) = state.phase {
                links.act(Action::Discard(slot));
            }
            if matches!(state.phase, Phase::Staged(_) | Phase::Unstaging) {
                self.release_staging(token, links);
            }
        }
    }
}

/// `from` has sent `rank` what no rank of this build sends. Both are ranks of the job.
#[cold]
pub(crate) fn violation(from: Rank, rank: Rank, what: &str) -> Error {
    let message = format!(
        "rank {from} sent rank {rank} {what}; run one build on all ranks, and prove any algorithm \
         of your own"
    );
    Error::new(ErrorKind::Protocol, [from], message)
}
