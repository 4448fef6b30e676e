//! Makes one row of commands of those that the threads of a rank wait in.
//!
//! It is asked only while no thread runs, and goes by their numbers. So it does not matter which has come first.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use rankwise_core::{
    Result,
    runtime::{
        Attached, Detached, DetachedMailbox, DetachedReply, DetachedRequest, Reply, Workers,
    },
    types::RequestId,
};
use rankwise_net::forwarding::protocol::Attachment;
use rankwise_sim::shared::{CallSite, Yield};

use super::link::Link;

pub enum Step {
    Compute(Duration),
    /// Its requests have the names that the process knows.
    Command(Detached, Vec<Attachment>),
}

/// What a thread's command has become.
#[derive(Default)]
pub struct Caller {
    pub steps: VecDeque<Step>,
    pub site: CallSite,
    /// The first that any step has got, or else the first error.
    pub reply: Option<DetachedReply>,
    pub workers: Option<Workers>,
    /// One of the requests that it waits for has ended.
    is_ready: bool,
}

enum UnderWay {
    /// Of a thread, or of the first of the posted commands. It may start the request with that number.
    Step { thread: Option<u32>, attached: Option<Attached>, starts: Option<u64> },
    /// For the requests of several threads, each with its thread.
    Any { _attached: Attached, threads: Vec<u32>, waits: bool },
}

#[derive(Default)]
pub struct Threads {
    callers: BTreeMap<u32, Caller>,
    /// The commands that need no answer. They come first.
    posted: VecDeque<Caller>,
    under_way: Option<UnderWay>,
    /// What the simulator calls each request that the process has started.
    names: Vec<Option<RequestId>>,
    /// Polling threads take turns by this.
    turns: usize,
    /// Some thread never sleeps, so a wait must not keep its commands from being heard.
    pub only_polls: bool,
}

impl Caller {
    /// `None` unless its next step is a wait for requests.
    fn awaited(&self) -> Option<&[RequestId]> {
        match self.steps.front().filter(|_| !self.is_ready)? {
            Step::Command(Detached::Wait(request), _) => Some(std::slice::from_ref(request)),
            Step::Command(Detached::WaitAny(requests), _) => Some(requests),
            _ => None,
        }
    }

    fn polls(&self) -> bool {
        matches!(self.steps.front(), Some(Step::Command(command, _)) if command.is_poll())
    }

    /// Turns a blocking command into requests, so that the other threads can go on.
    fn split(&mut self) {
        let is_blocking =
            |step: &mut Step| matches!(step, Step::Command(Detached::Blocking(..), _));
        if let Some(Step::Command(command, attachments)) = self.steps.pop_front_if(is_blocking) {
            let wait = |(request, own): (DetachedRequest, &Attachment)| {
                Step::Command(
                    Detached::Wait(RequestId { group: request.group(), key: own.number }),
                    Vec::new(),
                )
            };
            let waits = Vec::from_iter(command.requests().zip(&attachments).map(wait));
            let starts = command.requests().map(Detached::Start).zip(attachments);
            self.steps
                .extend(starts.map(|(start, own)| Step::Command(start, vec![own])).chain(waits));
        }
    }

    fn take_reply(&mut self, command: Detached, reply: DetachedReply) {
        if let Detached::Mailbox(_, command) = command
            && let DetachedMailbox::Next { workers, .. } = *command
        {
            self.workers = Some(workers);
        }
        let is_failure = |reply: &DetachedReply| matches!(reply, DetachedReply::Failed(_));
        self.reply.take_if(|first| is_failure(&reply) && !is_failure(first));
        if !matches!(reply, DetachedReply::Request(_)) {
            self.reply.get_or_insert(reply);
        }
    }
}

impl Threads {
    /// Whether any thread waits for an answer.
    pub fn has_callers(&self) -> bool {
        !self.callers.is_empty()
    }

    /// `thread` is `None` for a command that needs no answer.
    pub fn add(&mut self, thread: Option<u32>, caller: Caller) {
        match thread {
            Some(thread) => _ = self.callers.insert(thread, caller),
            None => self.posted.push_back(caller),
        }
    }

    /// Takes the reply to the last of [`Self::next`]. Returns the thread that can now be answered, if any.
    pub fn take_reply(&mut self, reply: Result<Reply>) -> Option<(u32, Caller)> {
        // The buffers in a completion go with it, and so become results.
        let reply = DetachedReply::of(&{ reply });
        match self.under_way.take()? {
            UnderWay::Step { thread, attached, starts } => {
                if let (Some(number), &DetachedReply::Request(name)) = (starts, &reply) {
                    self.names.resize(self.names.len().max(number as usize + 1), None);
                    self.names[number as usize] = Some(name);
                }
                self.posted.pop_front_if(|posted| thread.is_none() && posted.steps.is_empty());
                let caller = self.callers.get_mut(&thread?)?;
                if let Some(attached) = attached {
                    caller.take_reply(attached.into_detached(), reply);
                }
                caller.is_ready = false;
                caller.steps.is_empty().then(|| self.callers.remove_entry(&thread?))?
            }
            UnderWay::Any { threads, .. } => {
                let first = match reply {
                    DetachedReply::Index(index) => index,
                    DetachedReply::Indices(indices) => *indices.first()?,
                    _ => return None,
                };
                self.callers.get_mut(&threads[first])?.is_ready = true;
                None
            }
        }
    }

    /// The next step of a command that needs no answer.
    pub fn next_posted(&mut self, link: &Arc<Link>) -> Option<Yield> {
        self.next_step(None, link)
    }

    /// Whether it is in a wait that can be left for another thread's command.
    pub fn can_be_interrupted(&self) -> bool {
        matches!(self.under_way, Some(UnderWay::Any { waits: true, .. }))
    }

    /// `None` if no thread is in a command. If others `may_call`, it keeps waits such that they can be left.
    pub fn next(&mut self, link: &Arc<Link>, may_call: bool) -> Option<Yield> {
        if self.callers.len() == 1 && !may_call && !self.only_polls {
            return self.next_step(self.callers.keys().next().copied(), link);
        }
        self.callers.values_mut().for_each(Caller::split);
        let numbers = |which: &dyn Fn(&Caller) -> bool| {
            Vec::from_iter(
                self.callers.iter().filter(|(_, it)| which(it)).map(|(&thread, _)| thread),
            )
        };
        let runnable = numbers(&|caller| caller.awaited().is_none() && !caller.polls());
        let (polling, waiting) = (numbers(&Caller::polls), numbers(&|it| it.awaited().is_some()));
        self.turns += usize::from(runnable.is_empty());
        let turn = self.turns.checked_rem(polling.len() + usize::from(!waiting.is_empty()));
        match runnable.first().or_else(|| polling.get(turn?)) {
            Some(&thread) => self.next_step(Some(thread), link),
            None => self.look_at_all(&waiting, polling.is_empty() && !self.only_polls),
        }
    }

    fn next_step(&mut self, thread: Option<u32>, link: &Arc<Link>) -> Option<Yield> {
        let caller =
            thread.map_or(self.posted.front_mut(), |thread| self.callers.get_mut(&thread))?;
        let (site, step) = (caller.site, caller.steps.pop_front()?);
        let (command, attachments) = match step {
            Step::Compute(time) => {
                self.under_way = Some(UnderWay::Step { thread, attached: None, starts: None });
                return Some(Yield::Compute(time));
            }
            Step::Command(command, attachments) => (self.renamed(command), attachments),
        };
        let (starts, mut attachments) =
            (attachments.first().map(|first| first.number), attachments.into_iter());
        let bind = |request| link.bind(request, attachments.next().expect("each has one"));
        // SAFETY: it is kept until the reply has come, or the rank has been killed.
        let (attached, command) = unsafe { Attached::new(command, bind) };
        self.under_way = Some(UnderWay::Step { thread, attached: Some(attached), starts });
        Some(Yield::Execute(command, site))
    }

    /// With the simulator's names for its requests.
    fn renamed(&self, mut command: Detached) -> Detached {
        use Detached::*;
        let requests = match &mut command {
            Wait(one) | Poll(one) | Test(one) | Cancel(one) | Free(one) => {
                std::slice::from_mut(one)
            }
            TestSome(all) | WaitAny(all) => all,
            _ => &mut [],
        };
        for request in requests {
            *request = self.names.get(request.key as usize).copied().flatten().unwrap_or(*request);
        }
        command
    }

    fn look_at_all(&mut self, waiting: &[u32], waits: bool) -> Option<Yield> {
        let own = |&thread: &u32| {
            self.callers[&thread]
                .awaited()
                .into_iter()
                .flatten()
                .map(move |&request| (request, thread))
        };
        let (requests, threads) = waiting.iter().flat_map(own).unzip();
        let command = self.renamed(if waits {
            Detached::WaitAny(requests)
        } else {
            Detached::TestSome(requests)
        });
        let site = self.callers[waiting.first()?].site;
        // SAFETY: as above.
        let (attached, command) =
            unsafe { Attached::new(command, |_| unreachable!("it starts none")) };
        self.under_way = Some(UnderWay::Any { _attached: attached, threads, waits });
        Some(Yield::Execute(command, site))
    }
}
