//! Runs a group's [agreements](super), one after another.
//!
//! They work in a group that has failed, and a rank still answers after it has left the group: one
//! whose leader died may have to ask what was decided.

use super::{Agreement, Effect};
use crate::{
    prelude::*,
    proto::{Endpoint, endpoint::not_a_member},
    wire::{Decision, Frame, Note, Vote},
};

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Agreements {
    members: Members,
    rank: Rank,
    /// How many agreements this rank has entered.
    entered: u64,
    /// By their numbers: the last two that it has entered, and the next.
    rounds: BTreeMap<u64, Agreement>,
    /// Who waits for the last one, and whether that wants the survivors' group.
    caller: Option<(RequestId, bool)>,
    /// How long that waits for a silent rank.
    timeout: Duration,
    /// The groups that have been joined in case they are decided on. None is left before the end, as a
    /// later ballot may come back to it, and its other members would take that for a loss.
    prepared: BTreeSet<GroupId>,
    /// Unknown groups whose frames have been dropped meanwhile.
    missed: BTreeSet<GroupId>,
}

impl Endpoint {
    /// If the vote is to shrink, this rank has joined the survivors' group when `request` completes.
    pub(crate) fn agree(&mut self, request: RequestId, vote: Vote, timeout: Option<Duration>) {
        let error =
            self.health(request.group).err().filter(|error| error.kind() == ErrorKind::Timeout);
        let fatal_error =
            self.fatal_error.as_ref().map(|error| self.attribute(request.group, error));
        let timeout = timeout.unwrap_or(self.links.limits.timeout);
        let refusal = match self.rounds_of(request.group) {
            _ if fatal_error.is_some() => fatal_error,
            None => Some(not_a_member()),
            Some(Agreements { caller: Some(_), .. }) => {
                Some(Error::invalid("another thread is in `agree` or `shrink` on this group"))
            }
            Some(state) => {
                (state.caller, state.timeout) = (Some((request, vote.shrinks)), timeout);
                state.entered += 1;
                let round = state.entered - 1;
                state.rounds.retain(|&kept, _| kept + 1 >= round);
                let suspects = error.as_ref().map_or(&[][..], |error| error.ranks());
                return self
                    .in_round(request.group, round, |agreement| agreement.enter(vote, suspects));
            }
        };
        refusal.into_iter().for_each(|error| self.links.complete(request, Err(error)));
    }

    /// What the last agreement of a group has decided.
    pub fn decision(&self, group: GroupId) -> Result<Decision> {
        let last = |state: &Agreements| state.rounds.get(&state.entered.checked_sub(1)?)?.result();
        self.agreements.get(&group).and_then(last).unwrap_or_else(|| Err(not_a_member()))
    }

    #[cold]
    pub(crate) fn handle_note(&mut self, from: Rank, group: GroupId, round: u64, note: &Note) {
        let Some(state) = self.rounds_of(group) else { return };
        // Nothing is ever said about a later one to a rank that is still a member.
        let is_known = state.rounds.contains_key(&round)
            || (state.entered..state.entered + 2).contains(&round);
        let Some(member) = state.members.in_group(from).filter(|_| is_known) else { return };
        self.in_round(group, round, |agreement| agreement.handle_note(member, note));

        // A rank that has been dropped before it even entered is fenced out at once.
        let state = &self.agreements[&group];
        let result = state.rounds[&round].result().filter(|_| round >= state.entered);
        result.and_then(Result::err).into_iter().for_each(|error| self.fail(group, error));
    }

    /// A majority may have gone on to the survivors' group before this rank has heard of that.
    #[cold]
    pub(crate) fn note_missed_frame(&mut self, group: GroupId) {
        const MOST_MISSED: usize = 64;
        for state in self.agreements.values_mut() {
            if matches!(state.caller, Some((_, true))) && state.missed.len() < MOST_MISSED {
                state.missed.insert(group);
            }
        }
    }

    pub(crate) fn tell_agreements_of_death(&mut self, peer: Rank) {
        self.in_every_round(|agreement, _| {
            agreement.members().in_group(peer).inspect(|&member| agreement.handle_death(member));
        });
    }

    /// Fails the agreements that callers wait for, as this rank could not use their outcome.
    pub(crate) fn abort_agreements(&mut self, error: &Error) {
        for (request, _) in self.agreements.values_mut().filter_map(|state| state.caller.take()) {
            self.links.complete(request, Err(error.clone()));
        }
    }

    pub(crate) fn tick_agreements(&mut self, now: Duration) {
        self.in_every_round(|agreement, timeout| agreement.handle_tick(now, timeout));
    }

    pub(crate) fn agreement_timeouts(&self) -> impl Iterator<Item = Duration> {
        self.agreements.values().flat_map(|state| {
            state.rounds.values().filter_map(|agreement| agreement.poll_timeout(state.timeout))
        })
    }

    fn rounds_of(&mut self, id: GroupId) -> Option<&mut Agreements> {
        if let Some(group) = self.groups.get(&id) {
            self.agreements.entry(id).or_insert_with(|| Agreements {
                members: group.members.clone(),
                rank: group.collectives.rank,
                timeout: self.links.limits.timeout,
                ..Agreements::default()
            });
        }
        self.agreements.get_mut(&id)
    }

    fn in_every_round(&mut self, mut event: impl FnMut(&mut Agreement, Duration)) {
        let rounds = self.agreements.iter().flat_map(|(&group, state)| {
            state.rounds.keys().map(move |&round| (group, round, state.timeout))
        });
        for (group, round, timeout) in rounds.collect::<Vec<_>>() {
            self.in_round(group, round, |agreement| event(agreement, timeout));
        }
    }

    fn in_round(&mut self, group: GroupId, round: u64, event: impl FnOnce(&mut Agreement)) {
        let Some(Agreements { members, rank, rounds, .. }) = self.agreements.get_mut(&group) else {
            return;
        };
        let agreement = rounds.entry(round).or_insert_with(|| {
            let mut agreement = Agreement::new(*rank, members.clone());
            let dead = self.links.closed().filter_map(|peer| members.in_group(peer));
            dead.for_each(|member| agreement.handle_death(member));
            agreement
        });
        event(agreement);
        let members = members.clone();
        for effect in core::iter::from_fn(|| agreement.poll_effect()).collect::<Vec<_>>() {
            match effect {
                Effect::Send(to, note) => {
                    let (to, note) = (members.in_job(to), Box::new(note));
                    self.links.connect(to);
                    self.links.send_control(to, Frame::Agreement { group, round, note });
                }
                Effect::Prepare(decision) => self.prepare_group(group, &decision),
                Effect::End(result) => self.conclude(group, result),
            }
        }
    }

    /// Joins the group of `decision` if the caller wants it.
    fn prepare_group(&mut self, parent: GroupId, decision: &Decision) {
        if let Some(state) = self.agreements.get_mut(&parent)
            && state.caller.is_some_and(|(_, wants_group)| wants_group)
        {
            state.prepared.insert(decision.name);
            let survivors = (0..state.members.size()).filter(|&rank| decision.keeps(rank));
            let members = state.members.select(survivors);
            let (rank, has_missed) = (self.links.rank, state.missed.remove(&decision.name));
            let is_late = has_missed && members.in_group(rank).is_some();
            self.join(decision.name, members);
            if is_late {
                let message = format!(
                    "rank {rank} was silent for too long, and missed the group's first calls"
                );
                self.fail(decision.name, Error::new(ErrorKind::Timeout, [rank], message));
            }
        }
    }

    /// Answers the caller, and leaves the groups that were prepared in vain.
    fn conclude(&mut self, parent: GroupId, result: Result<Decision>) {
        let name = result.as_ref().ok().map(|decision| {
            self.prepare_group(parent, decision);
            decision.name
        });
        let Some(state) = self.agreements.get_mut(&parent) else { return };
        let (caller, prepared) = (state.caller.take(), core::mem::take(&mut state.prepared));
        state.missed.clear();
        if let Some(name) = name.filter(|name| prepared.contains(name)) {
            self.links.loss = None;
            if let Some(survivors) = self.groups.get(&name).map(|group| group.members.clone()) {
                let earlier = self.groups.values_mut().filter(|group| group.id() != name);
                earlier.for_each(|group| group.note_survivors(&survivors));
            }
        }
        prepared
            .into_iter()
            .filter(|&group| Some(group) != name)
            .for_each(|group| self.leave(group));
        if let Some((request, _)) = caller {
            let result =
                result.map(|_| Status::NONE).map_err(|error| self.attribute(parent, &error));
            self.links.complete(request, result);
        }
    }
}
