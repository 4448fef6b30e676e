//! Brings the ranks' collective calls and votes together, and gives each its result.

use rankwise_core::{
    Error, ErrorKind, Rank, Result, op::Panic, plan::Layout, runtime::BoundRequest, types::GroupId,
    wire::Decision,
};

use super::Run;
use crate::program::{
    schedule::StepId,
    trace::{Body, Meeting},
};

impl Run<'_> {
    pub(super) fn arrive(&mut self, part: StepId) {
        let (id, member) = (self.trace[part].group, self.trace[part].member);
        let is_vote = matches!(self.trace[part].body, Body::Vote { .. });
        let group = &mut self.trace.groups[&id];
        let (size, own) = (group.size(), &mut group.ranks[member]);
        let (meetings, count) = match is_vote {
            true => (&mut group.agreements, &mut own.votes_cast),
            false => (&mut group.calls, &mut own.calls_made),
        };
        let number = std::mem::replace(count, *count + 1);
        if number == meetings.len() {
            meetings.push(Meeting { parts: vec![None; size], ..Meeting::default() });
        }
        meetings[number].parts[member] = Some(part);
        meetings[number].arrived += 1;
        if !is_vote {
            self.compare(id, number, part);
        }
        self.wake_group(id);
    }

    fn compare(&mut self, group: GroupId, number: usize, part: StepId) {
        let meeting = self.trace.meeting(part);
        // Bytes match any type, and pairs have lengths of their own, so agreeing with one says little of the rest.
        let is_plain = |other: &StepId| {
            let call = self.trace.call(*other).0;
            call == self.trace.call(part).0
                && call.is_none_or(|call| !matches!(call.layout, Layout::Pairwise { .. }))
        };
        let others = meeting.parts.iter().flatten().copied().filter(|&other| other != part);
        let odd = others
            .take_while(|other| !is_plain(other))
            .find(|&other| !self.trace.agree(part, other));
        if let (Some(odd), None) = (odd, meeting.mismatch) {
            self.trace.groups[&group].calls[number].mismatch = Some([odd, part]);
            self.mismatches.push([odd, part]);
        }
    }

    pub(super) fn finish_call(
        &mut self,
        part: StepId,
        bound: &mut BoundRequest<'_>,
    ) -> Result<(), Panic> {
        let (group, member) = (self.trace[part].group, self.trace[part].member);
        let (Body::Call { number, .. }, BoundRequest::Call(own)) =
            (&self.trace[part].body, &*bound)
        else {
            unreachable!("it is a call")
        };
        let (number, meeting, needed) =
            (*number, self.trace.meeting(part), self.trace.needed_members(part));
        let parts = || meeting.parts[needed.clone()].iter().flatten();
        let mut results = None;
        let result = match own.reducer {
            None => parts()
                .map(|&other| self.trace.block_for(other, member))
                .collect::<Vec<_>>()
                .concat(),
            Some(_) if needed.is_empty() => Vec::new(),
            Some(_) if !meeting.results.is_empty() => meeting.results[member].clone(),
            Some(reducer) => {
                // No rank of a scan needs the later ones, so its own data can stand in for theirs.
                let stand_ins = std::iter::repeat_n(&part, meeting.parts.len() - needed.len());
                let inputs =
                    Vec::from_iter(parts().chain(stand_ins).map(|&other| self.trace.call(other).1));
                let all = self.reductions.evaluate(&own.call, reducer, &inputs)?;
                let own = all[member].clone();
                results = Some(all).filter(|_| needed.len() == inputs.len());
                own
            }
        };
        bound.unpack(&result);
        let meeting = &mut self.trace.groups[&group].calls[number];
        meeting.collected += 1;
        if let Some(results) = results {
            meeting.results = results;
        }
        if meeting.collected == meeting.parts.len() {
            meeting.results = Vec::new();
            for part in meeting.parts.clone().into_iter().flatten() {
                if let Body::Call { brought, .. } = &mut self.trace[part].body {
                    *brought = Vec::new();
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish_vote(&mut self, part: StepId) -> Result<()> {
        let (id, Body::Vote { round, vote: own, .. }) =
            (self.trace[part].group, &self.trace[part].body)
        else {
            unreachable!("it is a vote")
        };
        let group = &self.trace.groups[&id];
        let votes = Vec::from_iter(group.agreements[*round].parts.iter().map(|part| {
            match self.trace[(*part)?].body {
                Body::Vote { vote, is_lost, .. } => Some((vote, is_lost)),
                _ => None,
            }
        }));
        let members = |which: &dyn Fn(Rank) -> bool| {
            Vec::from_iter((0..votes.len()).filter(|&member| which(member)))
        };
        let [agreeing, shrinking] = [false, true].map(|shrinks| {
            members(&|member| votes[member].is_some_and(|vote| vote.0.shrinks == shrinks))
        });
        if !agreeing.is_empty() && !shrinking.is_empty() {
            let [agreeing, shrinking] =
                [agreeing, shrinking].map(|side| group.members.all_in_job(side));
            let message = format!(
                "{} called agree, but {} shrink",
                Error::name_ranks(&agreeing),
                Error::name_ranks(&shrinking)
            );
            let sides = [(&agreeing, &shrinking), (&shrinking, &agreeing)].into_iter();
            let odd = sides
                .filter(|(one, other)| one.len() <= other.len())
                .flat_map(|side| side.0.clone());
            return Err(group.attribute(&Error::new(ErrorKind::Mismatch, odd, message)));
        }
        let lost = members(&|member| votes[member].is_none_or(|(_, is_lost)| is_lost));
        let flags = votes.iter().flatten().fold(u64::MAX, |all, vote| all & vote.0.flags);
        let name = votes.iter().flatten().next().map_or(own.name, |first| first.0.name);
        if let Some(&first) = lost.first() {
            self.note_loss(part, group.members.in_job(first));
        }
        self.ranks[part.rank].is_failing = false;
        self.member(part.rank, id).consensus =
            Some(Decision { flags, name, lost, mismatched: Vec::new() });
        Ok(())
    }
}
