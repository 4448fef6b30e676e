//! Follows the programs' commands, to find messages and receives that they leave behind.

use std::collections::{BTreeMap, VecDeque};

use rankwise_core::{
    Rank, Result, Status,
    runtime::{Command, Reply},
    types::{Contents, GroupId, Members, MessageOp, RequestId, Tag},
};

use super::{CallSite, Programs, Unreceived, at, name_group};

/// A group, the sender and the receiver in the job, and a tag.
type Route = (GroupId, Rank, Rank, Tag);

pub(super) struct Leftovers {
    groups: BTreeMap<GroupId, Members>,
    /// Users' messages that no program has been told of, oldest first.
    sent: BTreeMap<Route, VecDeque<(Contents, CallSite)>>,
    /// The receives that have not been waited for.
    receives: BTreeMap<(Rank, RequestId), (MessageOp, CallSite)>,
    /// What each rank's last command does to a receive.
    under_way: Vec<Option<Action>>,
}

enum Action {
    Receive(GroupId),
    Start(MessageOp, CallSite),
    Collect(RequestId),
    Cancel(RequestId),
}

impl Leftovers {
    pub fn new(ranks: usize) -> Self {
        let (groups, under_way) =
            ([(GroupId::WORLD, Members::all(ranks))].into(), (0..ranks).map(|_| None).collect());
        Self { groups, sent: BTreeMap::new(), receives: BTreeMap::new(), under_way }
    }

    pub fn add_rank(&mut self) {
        self.under_way.push(None);
    }

    pub fn note_command(&mut self, rank: Rank, command: &Command<'_>, site: CallSite) {
        self.under_way[rank] = match command {
            Command::Join(group, members) => {
                self.groups.insert(*group, members.clone());
                None
            }
            Command::Exchange(first, second) => {
                second.iter().for_each(|send| _ = self.post(rank, send.group, send.op, site));
                self.post(rank, first.group, first.op, site).then_some(Action::Receive(first.group))
            }
            Command::Start(owned) => {
                let receive =
                    owned.message_op().filter(|&(group, op)| self.post(rank, group, op, site));
                receive.map(|(group, op)| Action::Start(op.in_job(&self.groups[&group]), site))
            }
            Command::Wait(request) | Command::Poll(request, _) => Some(Action::Collect(*request)),
            Command::Cancel(request) => Some(Action::Cancel(*request)),
            _ => None,
        };
    }

    pub fn note_reply(&mut self, rank: Rank, reply: &Result<Reply>) {
        match (self.under_way[rank].take(), reply) {
            (Some(Action::Receive(group)), Ok(Reply::Status(status))) => {
                self.take(rank, group, status)
            }
            (Some(Action::Start(op, site)), Ok(Reply::Request(request))) => {
                self.receives.insert((rank, *request), (op, site));
            }
            (Some(Action::Collect(request)), Ok(Reply::Completion(completion))) => {
                if let (Some(_), Ok(Ok(status))) =
                    (self.receives.remove(&(rank, request)), &completion.outcome)
                {
                    self.take(rank, request.group, status);
                }
            }
            (Some(Action::Cancel(request)), Ok(Reply::Flag(true))) => {
                _ = self.receives.remove(&(rank, request))
            }
            _ => {}
        }
    }

    /// Describes one, if there are any.
    pub fn first(self, programs: &dyn Programs) -> Option<String> {
        let receive = self.receives.into_iter().next().map(|((rank, _), (op, site))| {
            format!("rank {rank} never waits for {op}{}", at(programs.locate(site).as_deref()))
        });
        receive.or_else(|| {
            let ((id, from, to, tag), (contents, site)) =
                self.sent.into_iter().find_map(|(route, queue)| Some((route, *queue.front()?)))?;
            let (group, site) = (name_group(id, None, &self.groups[&id]), programs.locate(site));
            Some(Unreceived { from, to, tag, contents, group, site, awaited: None }.to_string())
        })
    }

    /// Returns whether it takes a user's message.
    fn post(&mut self, rank: Rank, group: GroupId, op: MessageOp, site: CallSite) -> bool {
        let is_users = |Tag(tag)| u32::try_from(tag).is_ok();
        match op {
            MessageOp::Send { peer, tag, contents, .. } if is_users(tag) => {
                let route = (group, rank, self.groups[&group].in_job(peer), tag);
                self.sent.entry(route).or_default().push_back((contents, site));
                false
            }
            MessageOp::Receive { filter, .. } | MessageOp::MatchedProbe(filter, _) => {
                filter.tag.is_none_or(is_users)
            }
            _ => false,
        }
    }

    fn take(&mut self, rank: Rank, group: GroupId, status: &Status) {
        let route = (group, self.groups[&group].in_job(status.peer), rank, status.tag.into());
        self.sent.get_mut(&route).and_then(VecDeque::pop_front);
    }
}
