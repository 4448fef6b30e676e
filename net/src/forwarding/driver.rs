//! Sends a command to the simulator, and waits for its answer.

use std::{
    cell::Cell,
    io, mem,
    os::unix::{fs::FileTypeExt, net::UnixStream},
    process,
    sync::{
        Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use rankwise_core::{
    Error, ErrorKind, Rank, Result, Status,
    plan::Site,
    runtime::{
        BoundRequest, Caller, Command, Completion, Detached, DetachedReply, Driver, MailboxCommand,
        Owned, OwnedBuffers, Patience, Reply,
    },
    types::{GroupId, RequestId},
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
    time::{ClockId, clock_gettime},
};

use super::{
    Settings, connection,
    protocol::{
        self, Answer, Attachment, Forwarded, FromRank, Hello, Invitation, Mode, Stack, StackFrame,
        ToRank,
    },
    requests::{self, Misuse, Pending, Requests},
};
use crate::os::{CloseOnFork, introspection, system};

thread_local! {
    /// This thread's processor time when its last command returned.
    static RETURNED_AT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    pub static IS_HIDDEN: Cell<bool> = const { Cell::new(false) };
    static IS_IN_OPERATOR: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Forwarder {
    pub site: Site,
    rank: Rank,
    socket: CloseOnFork<UnixStream>,
    mode: Mode,
    is_single_threaded: bool,
    has_foreign_callers: bool,
    jobs: AtomicUsize,
    /// Held while a message is written.
    writing: Mutex<()>,
    inbox: Mutex<Inbox>,
    has_news: Condvar,
    requests: Mutex<Requests>,
}

/// One of the threads that wait reads for all.
#[derive(Default)]
struct Inbox {
    has_reader: bool,
    answers: Vec<Answer>,
}

impl Forwarder {
    pub fn join(invitation: &Invitation, settings: &Settings) -> Result<Self> {
        let &Settings { limits, is_single_threaded, has_foreign_callers, .. } = settings;
        if has_foreign_callers && invitation.forks_under.is_some() {
            // The first look at the stack is slow, so all forks share it.
            super::stack();
        }
        connection::offer_forks();
        let greet = || {
            let (socket, is_fork) = connection::take(invitation)?;
            let files = (invitation.mode == Mode::Hunt).then(introspection::open_files).flatten();
            let has_sockets = files.iter().flatten().filter(|kind| kind.is_socket()).count() > 1;
            let (pid, timeout, tagged_credit) =
                (process::id(), limits.timeout, limits.tagged_credit);
            let hello = Hello { pid, is_fork, has_sockets, timeout, tagged_credit };
            system::flush_output();
            protocol::send(&socket, &FromRank::Hello(hello))?;
            let ToRank::Welcome(hosts) = protocol::receive(&socket)? else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            Ok((CloseOnFork::open(|| Ok(socket))?, hosts))
        };
        let (socket, hosts) = greet().map_err(|error: io::Error| {
            let rank = invitation.rank;
            let message = format!(
                "rank {rank} cannot join its simulator: {error}; only one process can be that rank"
            );
            Error::new(ErrorKind::Io, [rank], message)
        })?;
        let (jobs, writing, inbox, has_news, requests) = Default::default();
        let (site, mode) = (hosts.map(Site::new).unwrap_or_default(), invitation.mode);
        let own = Self {
            site,
            rank: invitation.rank,
            socket,
            mode,
            is_single_threaded,
            has_foreign_callers,
            jobs,
            writing,
            inbox,
            has_news,
            requests,
        };
        lock(&own.requests).ranks.insert(GroupId::WORLD, own.rank);
        own.note_return();
        Ok(own)
    }

    /// How many jobs this process has joined before.
    pub fn count_job(&self) -> usize {
        self.jobs.fetch_add(1, Ordering::Relaxed)
    }

    pub fn send(&self, message: &FromRank) -> io::Result<()> {
        let _turn = lock(&self.writing);
        self.socket.is_open().then_some(()).ok_or(io::ErrorKind::NotConnected)?;
        protocol::send(&*self.socket, message)
    }

    pub fn compute(&self, time: Duration) {
        if self.check_thread().is_ok() {
            let _ = self.ask(self.computed() + time, Detached::Now, Vec::new(), Stack::new());
            self.note_return();
        }
    }

    fn check_thread(&self) -> Result<()> {
        match (IS_IN_OPERATOR.get(), self.socket.is_open()) {
            (true, _) => Err(Error::invalid("an operator cannot make calls of its own")),
            (_, false) => {
                Err(Error::invalid("a forked child cannot use its parent's communicator"))
            }
            _ => Ok(()),
        }
    }

    fn processor_time(&self) -> Duration {
        let measures = self.mode == Mode::Simulate { measures_compute: true };
        let time = measures.then(|| clock_gettime(ClockId::ThreadCPUTime).try_into().ok());
        time.flatten().unwrap_or_default()
    }

    fn computed(&self) -> Duration {
        self.processor_time().saturating_sub(RETURNED_AT.get())
    }

    fn note_return(&self) {
        RETURNED_AT.set(self.processor_time());
    }

    /// Unwinding takes as long as the rest of a command, so it is left out where no report would show it.
    fn stack_for(&self, command: &Command<'_>, caller: Caller) -> Stack {
        if matches!(command, Command::Now | Command::Free(_) | Command::Leave(_)) || IS_HIDDEN.get()
        {
            return Stack::new();
        }
        let is_shown =
            matches!(self.mode, Mode::Verify { .. }) || command.patience() != Patience::None;
        super::python_stack().unwrap_or_else(|| match self.has_foreign_callers {
            true if is_shown => super::stack(),
            true => Stack::new(),
            false => vec![StackFrame::Source { file: caller.file().into(), line: caller.line() }],
        })
    }

    /// Takes the requests out of `command`, and keeps them.
    fn attach(&self, command: &mut Command<'_>, stack: &Stack) -> Result<Vec<Attachment>> {
        // SAFETY: `execute` takes these back before it returns.
        let borrowing = |bound| unsafe { Owned::borrowing(bound) };
        let owned = match mem::replace(command, Command::Now) {
            Command::Call(bound) => vec![borrowing(BoundRequest::Call(bound))],
            Command::Exchange(first, second) => [first]
                .into_iter()
                .chain(second)
                .map(BoundRequest::Message)
                .map(borrowing)
                .collect(),
            Command::Start(owned) => vec![owned],
            other => {
                *command = other;
                return Ok(Vec::new());
            }
        };
        let watched = matches!(self.mode, Mode::Verify { .. }).then_some(stack);
        let add = |owned: Owned| {
            // SAFETY: the two are kept together.
            let (bound, buffers) = unsafe { owned.into_parts() };
            if let Err(error) = requests::check(&bound) {
                let rejection = Detached::Reject(bound.group(), error.clone());
                return self
                    .ask(Duration::ZERO, rejection, Vec::new(), stack.clone())
                    .and(Err(error));
            }
            let added = lock(&self.requests).add(bound, buffers, watched);
            Ok(added.unwrap_or_else(fail))
        };
        owned.into_iter().map(add).collect()
    }

    /// Returns once it has been sent, unless it needs an answer.
    fn ask(
        &self,
        compute: Duration,
        command: Detached,
        attachments: Vec<Attachment>,
        stack: Stack,
    ) -> Result<Answer> {
        let (thread, has_threads) =
            (system::thread_number(), !self.is_single_threaded && system::may_have_threads());
        let forwarded = Forwarded { thread, has_threads, compute, command, attachments, stack };
        let needs_answer = forwarded.needs_answer();
        system::flush_output();
        let answer =
            self.send(&FromRank::Command(forwarded.into())).and_then(|()| match needs_answer {
                true => self.await_answer(thread),
                false => Ok(Answer {
                    thread,
                    reply: DetachedReply::Done,
                    workers: None,
                    results: Vec::new(),
                }),
            });
        let mut answer = answer.map_err(|error| {
            Error::new(ErrorKind::Io, [], format!("the simulator has gone: {error}"))
        })?;
        for (number, result) in mem::take(&mut answer.results) {
            let freed = lock(&self.requests).finish(number, &result);
            drop(freed.unwrap_or_else(fail));
        }
        Ok(answer)
    }

    fn await_answer(&self, thread: u32) -> io::Result<Answer> {
        let mut inbox = lock(&self.inbox);
        loop {
            if let Some(index) = inbox.answers.iter().position(|answer| answer.thread == thread) {
                return Ok(inbox.answers.swap_remove(index));
            }
            if mem::replace(&mut inbox.has_reader, true) {
                inbox = self.has_news.wait(inbox).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            drop(inbox);
            let answer = self.read_answer();
            inbox = lock(&self.inbox);
            inbox.has_reader = false;
            if system::may_have_threads() {
                self.has_news.notify_all();
            }
            inbox.answers.push(answer?);
        }
    }

    /// Runs operators meanwhile.
    fn read_answer(&self) -> io::Result<Answer> {
        loop {
            // A thread in `read` is also woken, in vain, whenever the simulator reads.
            retry_on_intr(|| poll(&mut [PollFd::new(&*self.socket, PollFlags::IN)], None))?;
            match protocol::receive(&*self.socket)? {
                ToRank::Answer(answer) => return Ok(answer),
                ToRank::Fold { number, own, incoming, side } => {
                    IS_IN_OPERATOR.set(true);
                    let folded = lock(&self.requests).fold(number, own, &incoming, side);
                    IS_IN_OPERATOR.set(false);
                    self.send(&FromRank::Folded(folded))?;
                }
                ToRank::Go | ToRank::Welcome(_) => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    fn forward(
        &self,
        command: &mut Command<'_>,
        caller: Caller,
        compute: Duration,
    ) -> Result<Reply> {
        let Some(detached) = Detached::of(command) else { return Ok(Reply::Flag(false)) };
        let started =
            if let Detached::Start(request) = &detached { Some(request.group()) } else { None };
        let stack = self.stack_for(command, caller);
        let attachments = self.attach(command, &stack)?;
        let numbers = Vec::from_iter(attachments.iter().map(|attachment| attachment.number));
        match detached {
            Detached::Free(request) => lock(&self.requests).free(request.key),
            Detached::Join(group, ref members) => {
                lock(&self.requests)
                    .ranks
                    .extend(members.in_group(self.rank).map(|own| (group, own)));
            }
            Detached::Leave(group) => _ = lock(&self.requests).ranks.remove(&group),
            _ => {}
        }
        let answer = self.ask(compute, detached, attachments, stack);
        let (reply, changed) = answer.map_or_else(
            |error| (DetachedReply::Failed(error), None),
            |answer| (answer.reply, answer.workers),
        );
        match (command, reply) {
            _ if let Some(group) = started => {
                Ok(Reply::Request(RequestId { group, key: numbers[0] }))
            }
            (Command::Mailbox(_, MailboxCommand::Next { workers, .. }), reply) => {
                changed.into_iter().for_each(|changed| **workers = changed);
                reply.attach()
            }
            (_, DetachedReply::Pending) => Ok(Reply::Pending),
            (&mut (Command::Wait(request) | Command::Poll(request, _)), reply) => {
                let pending = lock(&self.requests).take(request.key);
                Ok(Reply::Completion(completion(pending, reply)))
            }
            (_, reply) if numbers.is_empty() => reply.attach(),
            (_, reply) => {
                let take = |&number: &u64| lock(&self.requests).take(number);
                let first = Vec::from_iter(numbers.iter().map(take)).swap_remove(0);
                let outcome = completion(first, reply).outcome;
                outcome
                    .map_or_else(|panic| Ok(Reply::Panic(panic)), |ended| ended.map(Reply::Status))
            }
        }
    }
}

fn completion(pending: Option<Pending>, reply: DetachedReply) -> Completion {
    let result = match reply {
        _ if pending.as_ref().is_some_and(|pending| pending.is_out_of_memory) => {
            Err(Error::new(ErrorKind::Io, [], "this rank has no memory for a message"))
        }
        DetachedReply::Failed(error) => Err(error),
        DetachedReply::Status(status) => Ok(status),
        _ => Ok(Status::NONE),
    };
    let (panic, buffers) = pending.map_or((None, None), |pending| (pending.panic, pending.buffers));
    Completion {
        outcome: panic.map_or(Ok(result), Err),
        buffers: buffers.map(OwnedBuffers::into_box),
    }
}

fn fail<T>((problem, stack): Misuse) -> T {
    super::fail(problem, stack)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

// SAFETY: memory is used only through `requests`, out of which a request is taken before its end is told.
unsafe impl Driver for Forwarder {
    fn execute(&self, command: &mut Command<'_>, caller: Caller) -> Result<Reply> {
        self.check_thread()?;
        let reply = self.forward(command, caller, self.computed());
        self.note_return();
        reply
    }

    fn transport(&self) -> &'static str {
        "simulator"
    }
}
