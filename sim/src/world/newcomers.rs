//! Ranks that come back: each waits as an applicant until a group that grows has admitted it.

use rankwise_core::{
    Rank,
    runtime::{Admission, Applicant, Reply, Runtime, Welcome},
    types::{GroupId, Members},
};

use super::{Node, SimEvent, World};

pub(super) struct Waiting {
    /// The member that has taken its call.
    sponsor: Option<Rank>,
    host: Option<u64>,
    /// The packets that have come before it was admitted.
    pub held: Vec<u32>,
}

impl World<'_> {
    pub(super) fn restart(&mut self, place: Rank) {
        let rank = self.network.places.occupant(place);
        if self.applicants.contains_key(&rank) {
            return self.apply_anew(rank);
        }
        if self.nodes[rank].runtime.is_some() {
            self.tally.evidence.replaced.push(rank);
            self.crash(rank);
            self.apply_at(place);
        }
    }

    fn apply_at(&mut self, place: Rank) {
        let rank = self.network.places.add(place);
        self.network.outages.replaced.insert(rank, place);
        self.tally.evidence.places.insert(rank, place);
        let host = self.cluster.topology.homes(self.cluster.ranks).map(|homes| homes[place]);
        self.site = self.site.with_rank(rank, host);
        // Its links stay open, as if a frame were still to come.
        self.nodes.push(Node { in_flight: 1, ..Node::new(None) });
        self.notes.extend(self.notes.first().map(|_| (None, 0)));
        self.leftovers.iter_mut().for_each(|leftovers| leftovers.add_rank());
        self.applicants.insert(rank, Waiting { sponsor: None, host, held: Vec::new() });
    }

    /// The members may have given it a number, so it is dead to them, and another takes its place.
    fn apply_anew(&mut self, rank: Rank) {
        self.nodes[rank].moved_at = self.queue.now();
        self.stop_waiting(rank);
        self.tally.evidence.replaced.push(rank);
        self.apply_at(self.network.places.of(rank));
    }

    fn stop_waiting(&mut self, rank: Rank) {
        for packet in self.applicants.remove(&rank).into_iter().flat_map(|waiting| waiting.held) {
            self.queue.schedule(self.queue.now(), SimEvent::Arrive(packet));
        }
        self.count_as_landed(rank);
    }

    pub(super) fn hang_up_on_applicants(&mut self, sponsor: Rank) {
        self.applicants_of(sponsor).into_iter().for_each(|rank| self.apply_anew(rank));
    }

    fn applicants_of(&self, sponsor: Rank) -> Vec<Rank> {
        let own = self.applicants.iter().filter(|(_, waiting)| waiting.sponsor == Some(sponsor));
        own.map(|(&rank, _)| rank).collect()
    }

    /// The simulator's part of a step that the runtime of `rank` has given `reply` to.
    pub(super) fn admit(&mut self, rank: Rank, step: &Admission, reply: &mut Reply) {
        match (step, reply) {
            (Admission::Listen(_), Reply::Applicants(found)) => {
                for (&number, waiting) in &mut self.applicants {
                    if *waiting.sponsor.get_or_insert(rank) == rank {
                        let (number, host) = (Some(number), waiting.host);
                        found.waiting.push(Applicant { number, host, contact: Vec::new() });
                    }
                }
                found.remark = Some("in a simulation they come by the fault `restart`".into());
                found.is_listening = true;
            }
            (Admission::Welcome(group, members), _) => {
                let own = self.applicants_of(rank).into_iter();
                own.filter(|&rank| members.in_group(rank).is_some())
                    .for_each(|rank| self.welcome(rank, *group, members));
            }
            (Admission::Close, _) => self.hang_up_on_applicants(rank),
            _ => {}
        }
    }

    fn welcome(&mut self, rank: Rank, group: GroupId, members: &Members) {
        let welcome = Welcome { rank, group, members: members.clone(), site: self.site.clone() };
        let runtime = Runtime::of_newcomer(&welcome, self.cluster.limits_under(&self.faults));
        self.nodes[rank].runtime = Some(self.cluster.adapt(runtime));
        self.running += 1;
        self.programs.admit(welcome);
        self.queue.schedule(self.queue.now(), SimEvent::Start(rank as u32));
        self.stop_waiting(rank);
    }
}
