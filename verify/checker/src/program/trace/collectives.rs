//! Whose data a collective needs, and whether the ranks' calls agree.

use std::ops::Range;

use rankwise_core::{
    Collective::*,
    Error, ErrorKind, Rank,
    plan::{Call, Layout},
};

use super::{Body, Causes, Meeting, StepId, Trace};

impl Trace {
    /// The call of one part, unless that had wrong arguments, and the bytes that it brings.
    pub fn call(&self, part: StepId) -> (Option<&Call>, &[u8]) {
        let Body::Call { call, brought, .. } = &self[part].body else {
            unreachable!("it is a call")
        };
        (call.as_ref(), brought)
    }

    pub fn meeting(&self, part: StepId) -> &Meeting {
        let Body::Call { number, .. } = self[part].body else { unreachable!("it is a call") };
        &self.groups[&self[part].group].calls[number]
    }

    /// The members without which `part` cannot return.
    pub fn needed_members(&self, part: StepId) -> Range<Rank> {
        let (own, size) = (self[part].member, self.meeting(part).parts.len());
        match self.call(part).0.map(|call| (call.collective.regular(), call.root)) {
            Some((Broadcast | Scatter, root)) => root..root + 1,
            Some((Reduce | Gather, root)) if root != own => 0..0,
            Some((Scan | Exscan, _)) => 0..own + 1,
            Some(_) => 0..size,
            None => 0..0,
        }
    }

    /// Their parts, if all have come and agree with this one.
    pub(super) fn needed_parts(&self, part: StepId) -> Option<Causes> {
        let (meeting, needed) = (self.meeting(part), self.needed_members(part));
        if meeting.arrived < needed.len() {
            return None;
        }
        let is_usable = |other: &StepId| meeting.mismatch.is_none() || self.agree(part, *other);
        meeting.parts[needed].iter().map(|other| other.filter(is_usable)).collect()
    }

    pub fn agree(&self, one: StepId, other: StepId) -> bool {
        let (ours, theirs) = match (self.call(one).0, self.call(other).0) {
            (Some(ours), Some(theirs)) => (ours, theirs),
            (ours, theirs) => return ours.is_none() && theirs.is_none(),
        };
        ours.signature().agrees_with(&theirs.signature())
            && self.lengths_differ(one, other).or(self.lengths_differ(other, one)).is_none()
    }

    /// The elements that `from` sends and that `to` expects, if only those two know them and they differ.
    fn lengths_differ(&self, from: StepId, to: StepId) -> Option<[usize; 2]> {
        let (sending, receiving) = (self.call(from).0?, self.call(to).0?);
        let (Layout::Pairwise { input, .. }, Layout::Pairwise { output, .. }) =
            (&sending.layout, &receiving.layout)
        else {
            return None;
        };
        let (sender, receiver) = (self[from].member, self[to].member);
        let [sent, expected] = match sending.collective {
            Gatherv if receiver == sending.root => [sender; 2],
            Scatterv if sender == sending.root => [receiver; 2],
            Alltoallv => [receiver, sender],
            _ => return None,
        };
        Some([input.block(sent).len(), output.block(expected).len()])
            .filter(|[one, other]| one != other)
    }

    /// What `from` brings for the member `to`, in a call that reduces nothing.
    pub fn block_for(&self, from: StepId, to: Rank) -> &[u8] {
        let (Some(call), brought) = self.call(from) else { return &[] };
        let width = call.width as usize;
        match &call.layout {
            _ if !matches!(call.collective.regular(), Scatter | Alltoall) => brought,
            Layout::Even(_) => {
                let bytes = brought.len() / self.meeting(from).parts.len();
                &brought[to * bytes..][..bytes]
            }
            Layout::Uneven(offsets) | Layout::Pairwise { input: offsets, .. } => {
                let Range { start, end } = offsets.block(to);
                &brought[start * width..end * width]
            }
        }
    }

    /// As a real job does, it names the ranks outside the largest set that agrees, or all on a tie.
    pub fn mismatch_error(&self, mut pair: [StepId; 2]) -> Error {
        pair.sort();
        let parts = Vec::from_iter(self.meeting(pair[0]).parts.iter().flatten().copied());
        let support = Vec::from_iter(
            parts.iter().map(|&one| parts.iter().filter(|&&other| self.agree(one, other)).count()),
        );
        let most = support.iter().copied().max().unwrap_or(0);
        let is_tie = support.iter().filter(|&&own| own == most).count() > most;
        let odd = parts
            .iter()
            .zip(&support)
            .filter(|&(_, &own)| is_tie || own < most)
            .map(|(part, _)| part.rank);
        let [one, other] = pair.map(|part| match self.call(part).0 {
            Some(call) => format!("rank {} called {}", part.rank, call.signature().shared()),
            None => format!("rank {} had wrong arguments", part.rank),
        });
        let lengths = [pair, [pair[1], pair[0]]].into_iter().find_map(|[from, to]| {
            let [sent, expected] = self.lengths_differ(from, to)?;
            Some(format!(
                "; rank {} sends {sent} elements where rank {} expects {expected}",
                from.rank, to.rank
            ))
        });
        let Body::Call { number, .. } = self[pair[0]].body else { unreachable!("it is a call") };
        let message = format!(
            "ranks disagree on call {number}: {one}, {other}{}",
            lengths.unwrap_or_default()
        );
        Error::new(ErrorKind::Mismatch, odd, message)
    }
}
