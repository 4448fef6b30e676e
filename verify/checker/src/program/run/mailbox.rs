//! Carries a mailbox's batches as messages. A run ends when all ranks are idle and none is on its way.

use rankwise_core::{
    Error, Rank, Result,
    proto::{Batch, MailboxState},
    runtime::{Assignment, MailboxCommand, Reply, Workers},
    types::{Contents, Element, Filter, GroupId, MessageOp, Tag},
};
use rankwise_sim::shared::CallSite;
use smallvec::smallvec;

use super::{Run, commands::message_body};
use crate::program::{
    schedule::StepId,
    trace::{Causes, End, Item, Mode},
};

/// A worker produces or handles up to this many items before the rank looks for another batch.
const UNIT_ITEMS: usize = 8192;

pub(super) struct MailboxRun {
    state: MailboxState,
    tag: Tag,
    /// That of `Mailbox::run`.
    site: CallSite,
    /// For the next batch.
    receive: Option<StepId>,
    is_idle: bool,
    outcome: Option<Result<()>>,
}

impl Run<'_> {
    pub(super) fn run_mailbox(
        &mut self,
        rank: Rank,
        group: GroupId,
        command: &mut MailboxCommand<'_>,
    ) -> Option<Result<Reply>> {
        let (mut mailbox, reply) = match (command, self.ranks[rank].mailboxes.remove(&group)) {
            (&mut MailboxCommand::Open { rank: member, workers, run, .. }, _) => {
                let (state, tag, site) =
                    (MailboxState::new(member, workers), Tag::own(run << 1), self.ranks[rank].site);
                (
                    MailboxRun { state, tag, site, receive: None, is_idle: false, outcome: None },
                    Some(Reply::Done),
                )
            }
            (MailboxCommand::Next { workers, .. }, Some(mut mailbox)) => {
                self.ranks[rank].site = mailbox.site;
                let assignment = self.assign(rank, group, &mut mailbox, workers);
                (mailbox, assignment.map(Reply::Assignment))
            }
            (MailboxCommand::Fail(kind, error), Some(mut mailbox)) => {
                let message = format!("the mailbox of rank {rank} failed: {}", error.message());
                self.abort(rank, group, Error::new(*kind, [rank], message));
                mailbox.outcome.get_or_insert(Err(self.trace.groups[&group].attribute(error)));
                (mailbox, Some(Reply::Done))
            }
            (MailboxCommand::Close, Some(mailbox)) => {
                return Some(mailbox.outcome.unwrap_or(Ok(())).map(|()| Reply::Done));
            }
            (_, None) => return Some(Ok(Reply::Assignment(Assignment::Stop))),
        };
        mailbox.is_idle &= reply.is_none();
        self.ranks[rank].mailboxes.insert(group, mailbox);
        reply.map(Ok)
    }

    fn assign(
        &mut self,
        rank: Rank,
        group: GroupId,
        mailbox: &mut MailboxRun,
        workers: &mut Workers,
    ) -> Option<Assignment> {
        let bytes = |bytes| Contents { element: Element::U8, width: 1, bytes };
        workers.outgoing.drain(..).for_each(|(to, batch)| mailbox.state.hand_in(to, batch));
        while let Some((peer, batch, weight)) = mailbox.state.poll_outgoing() {
            let message = batch.into_message();
            let op = MessageOp::Send {
                peer,
                tag: mailbox.tag,
                contents: bytes(message.len()),
                is_synchronous: false,
            };
            self.issue(rank, group, message_body(op, || message), false);
            mailbox.state.handle_sent(weight);
        }
        if let Some(receive) =
            mailbox.receive.take_if(|receive| self.trace[*receive].seen.is_some())
        {
            self.take_batch(receive, mailbox);
        }
        if mailbox.outcome.is_some() {
            return Some(Assignment::Stop);
        }
        let op = MessageOp::Receive {
            filter: Filter { peer: None, tag: Some(mailbox.tag) },
            room: bytes(usize::MAX),
        };
        let receive = *mailbox
            .receive
            .get_or_insert_with(|| self.issue(rank, group, message_body(op, Vec::new), false));
        if self.trace[receive].seen.is_some() {
            return None;
        }
        // Before it produces, a batch may or may not have come.
        let has_items =
            workers.statuses.iter().any(|&(index, _)| mailbox.state.next_tag(index).is_some());
        if !has_items && workers.statuses.iter().any(|(_, status)| status.can_produce) {
            self.poll(rank, smallvec![Item::Request(receive)], false)?;
        }
        let now = self.ranks[rank].now;
        let mut statuses = Vec::from_iter(workers.statuses.iter().enumerate());
        statuses.sort_by_key(|(_, (index, _))| mailbox.state.next_tag(*index).is_none());
        let assignment = statuses.into_iter().find_map(|(worker, &(index, status))| {
            let unit = mailbox.state.next_unit(index, status, UNIT_ITEMS)?;
            Some(Assignment::WorkUnit { worker, unit, items: UNIT_ITEMS, now })
        });
        mailbox.is_idle = assignment.is_none();
        assignment.or_else(|| self.wait(rank, smallvec![Item::Request(receive)], Mode::Block))
    }

    fn take_batch(&mut self, receive: StepId, mailbox: &mut MailboxRun) {
        (self.trace[receive].is_collected, self.ranks[receive.rank].has_waited) = (true, false);
        match (self.trace[receive].error.clone(), self.trace.matched(receive)) {
            (None, Some(send)) => {
                let message = std::mem::take(&mut self.trace.message_mut(send).bytes);
                let batch = Batch::from_message(message, mailbox.state.workers());
                mailbox.state.handle_arrival(batch.expect("a worker has made it"));
            }
            (error, _) => mailbox.outcome = Some(error.map_or(Ok(()), Err)),
        }
    }

    /// False if none is over.
    pub(super) fn end_mailboxes(&mut self) -> bool {
        let open = self.ranks.iter().flat_map(|state| &state.mailboxes);
        let over = open.filter_map(|(id, own)| {
            let group = &self.trace.groups[id];
            let idle_receive = |member: Rank| {
                let mailbox = self.ranks[group.members.in_job(member)].mailboxes.get(id)?;
                let receive =
                    mailbox.receive.filter(|_| mailbox.is_idle && mailbox.tag == own.tag)?;
                let has_nothing =
                    self.trace.heads(&group.ranks[member], self.trace.filter(receive)).is_empty();
                (has_nothing && self.trace.completion(receive).is_none()).then_some(receive)
            };
            (0..group.size()).map(idle_receive).collect::<Option<Causes>>()
        });
        let Some(receives) = over.min() else { return false };
        // The last step of each, and not only its receive, comes before the end.
        let causes =
            Causes::from_iter(receives.iter().map(|receive| StepId {
                index: self.trace.steps[receive.rank].len() - 1,
                ..*receive
            }));
        receives
            .into_iter()
            .for_each(|receive| self.set_end(receive, End::Withdrawn(causes.clone())));
        true
    }
}
