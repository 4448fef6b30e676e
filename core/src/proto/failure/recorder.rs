//! What a rank can say about its last calls, when something has failed.

use crate::{
    plan::Signature,
    prelude::*,
    proto::{Endpoint, GroupState},
};

/// One group, as one rank sees it.
#[derive(Clone, Debug)]
pub struct GroupRecord {
    /// What frames call it.
    pub group: GroupId,
    /// What the program calls it.
    pub name: Option<String>,
    pub members: Members,
    /// How many collective calls this rank has begun in it.
    pub calls_made: u64,
    /// The last of those with their numbers, oldest first. `None` is one with wrong arguments.
    pub last_calls: Vec<(u64, Option<Signature>)>,
    /// What this rank is waiting for or, if the group has failed, was.
    pub waits: Vec<Wait>,
    /// Some messages that it has yet to receive, each with its sender.
    pub unreceived: Vec<(Rank, Envelope)>,
    pub error: Option<Error>,
}

/// Something that has not ended.
#[derive(Clone, Debug)]
pub struct Wait {
    /// Its number, if it is a collective call.
    pub call: Option<u64>,
    /// What it is, for people.
    pub what: String,
    /// The members that it is waiting for.
    pub peers: Vec<Rank>,
    /// That of a receive or a probe.
    pub filter: Option<Filter>,
    pub options: Options,
}

/// How many waits of one kind a record has.
pub(crate) const MOST_WAITS: usize = 16;

impl Endpoint {
    /// A record of each group that this rank is in.
    pub fn flight_record(&self) -> Vec<GroupRecord> {
        let record = |group: &GroupState| {
            let calls = &group.collectives;
            let first = calls.next_call - calls.history.len() as u64;
            let requests = group.p2p.iter().flat_map(|p2p| p2p.waits(&group.members));
            let last_calls = calls.history.iter().map(|call| call.map(Signature::shared));
            let waits = calls.last_waits.0.iter().cloned().chain(calls.waits()).chain(requests);
            GroupRecord {
                group: group.id(),
                name: calls.name.0.clone(),
                members: group.members.clone(),
                calls_made: calls.next_call,
                last_calls: (first..).zip(last_calls).collect(),
                waits: waits.collect(),
                unreceived: group.p2p.iter().flat_map(|p2p| p2p.unreceived()).collect(),
                error: calls.error().cloned(),
            }
        };
        self.groups.values().map(record).collect()
    }

    #[inline]
    pub fn failures(&self) -> u64 {
        self.links.failures.0
    }
}
