//! Joins a mailbox state to its rank's runtime: batches travel as messages, and waves as allreduces.

use core::any::Any;

use serde::{Deserialize, Serialize};

use super::{BoundCall, BoundMessage, BoundRequest, Owned, Reply, Runtime, Storage};
use crate::{
    op,
    op::{Custom, Operator},
    plan::Call,
    prelude::*,
    proto::{Batch, Event, MailboxState, WorkUnit, WorkerStatus},
};

/// How many receives wait for batches, so that one sender's delay does not hold up the others.
const OPEN_RECEIVES: usize = 4;
/// A busy rank enters a wave at least this often, so that idle ones can tell it from a frozen one.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// A work unit is sized to take about this long: a command then costs little, and a notice does not wait long.
const UNIT_TIME: Duration = Duration::from_millis(1);
const MOST_ITEMS: usize = 8192;

/// What the workers of a mailbox ask of the driver.
pub enum MailboxCommand<'a> {
    /// Begins the run with that number. `wave` is an allreduce of one [`Tally`].
    Open { rank: Rank, workers: usize, run: u32, wave: Call, options: Options },
    /// Hands in batches. The reply is an [`Assignment`], and pending if there is none without waiting.
    Next { workers: &'a mut Workers, waits: bool },
    /// Ends the run here in the error, and on the other ranks in one of that kind which names this rank.
    Fail(ErrorKind, Error),
    /// Ends the run, and says how it went.
    Close,
}

/// The workers that one thread serves.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Workers {
    /// The number of each within its rank, and what it could do.
    pub statuses: Vec<(usize, WorkerStatus)>,
    /// What they hand in.
    pub outgoing: Vec<(Rank, Batch)>,
    /// Whose turn it is next.
    turn: usize,
    /// How many items make a work unit: for each tag, and with `None` for producing.
    sizes: BTreeMap<Option<u32>, usize>,
    /// Which of those the last work unit has tried out, and when it began.
    trial: Option<(Option<u32>, Duration)>,
}

/// What a thread does next. `worker` is an index into its [`Workers`], and produces up to `items` times.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Assignment {
    WorkUnit { worker: usize, unit: WorkUnit, items: usize, now: Duration },
    Stop,
}

type Wave = ([Tally; 1], Custom<Tally, fn(Tally, Tally) -> Tally>);

pub(super) struct MailboxTransport {
    state: MailboxState,
    group: GroupId,
    options: Options,
    /// Of batches and of notices. Each run has its own, as a peer may be in the next already.
    tags: [Tag; 2],
    receives: [VecDeque<RequestId>; 2],
    /// Each with its batch's weight, oldest first.
    sends: VecDeque<(RequestId, usize)>,
    wave_call: Call,
    wave: Option<RequestId>,
    last_wave: Option<Duration>,
    error: Option<Error>,
}

impl Runtime {
    pub(super) fn run_mailbox(
        &mut self,
        group: GroupId,
        command: &mut MailboxCommand<'_>,
    ) -> Result<Option<Reply>> {
        let reply = match (command, self.mailboxes.remove(&group)) {
            (&mut MailboxCommand::Open { rank, workers, run, ref wave, ref options }, _) => {
                let transport = MailboxTransport {
                    state: MailboxState::new(rank, workers),
                    group,
                    options: options.clone(),
                    tags: [0, 1].map(|kind| Tag::own(run << 1 | kind)),
                    receives: Default::default(),
                    sends: VecDeque::new(),
                    wave_call: wave.clone(),
                    wave: None,
                    last_wave: None,
                    error: None,
                };
                self.mailboxes.insert(group, Box::new(transport));
                Some(Reply::Done)
            }
            (MailboxCommand::Next { workers, .. }, Some(mut transport)) => {
                let assignment = transport.assign(workers, self);
                self.mailboxes.insert(group, transport);
                assignment.map(Reply::Assignment)
            }
            (MailboxCommand::Fail(kind, error), Some(mut transport)) => {
                transport.fail(self, *kind, error);
                self.mailboxes.insert(group, transport);
                Some(Reply::Done)
            }
            (MailboxCommand::Close, Some(transport)) => {
                transport.close(self).map(|()| Some(Reply::Done))?
            }
            (_, None) => Some(Reply::Assignment(Assignment::Stop)),
        };
        Ok(reply)
    }
}

impl MailboxTransport {
    fn close(self, runtime: &mut Runtime) -> Result<()> {
        let sends = self.sends.into_iter().map(|(request, _)| request);
        for request in self.receives.into_iter().flatten().chain(sends).chain(self.wave) {
            runtime.handle(Event::Cancel(request));
            runtime.abandon(request);
        }
        self.error.map_or(Ok(()), Err)
    }

    /// Whether the workers should stop.
    fn has_ended(&self) -> bool {
        self.error.is_some() || self.state.is_over()
    }

    fn fail(&mut self, runtime: &mut Runtime, kind: ErrorKind, error: &Error) {
        let message = format!("the mailbox of rank {} failed: {}", runtime.rank, error.message());
        runtime.handle(Event::Fail(self.group, Error::new(kind, [runtime.rank], message)));
        self.error.get_or_insert(runtime.endpoint.attribute(self.group, error));
        runtime.wake();
    }

    fn assign(&mut self, workers: &mut Workers, runtime: &mut Runtime) -> Option<Assignment> {
        let kept_up = self.state.keeps_up();
        for (to, batch) in workers.outgoing.drain(..) {
            self.state.hand_in(to, batch);
            runtime.wake();
        }
        self.make_round(runtime);
        let unit = if self.has_ended() { None } else { self.next_unit(workers, runtime.now) };
        // Taking a work unit may have made room, and finding none may have made the rank idle.
        self.make_round(runtime);
        if self.has_ended() || (!kept_up && self.state.keeps_up()) {
            runtime.wake();
        }
        unit.or(self.has_ended().then_some(Assignment::Stop))
    }

    fn next_unit(&mut self, workers: &mut Workers, now: Duration) -> Option<Assignment> {
        let Workers { statuses, turn, sizes, trial, .. } = workers;
        if let Some((tag, start)) = trial.take() {
            let size = sizes.entry(tag).or_insert(1);
            *size =
                (if now < start + UNIT_TIME { 2 * *size } else { *size / 2 }).clamp(1, MOST_ITEMS);
        }
        (0..statuses.len()).find_map(|_| {
            let worker = core::mem::replace(turn, (*turn + 1) % statuses.len());
            let (index, status) = statuses[worker];
            let tag = self.state.next_tag(index);
            let items = *sizes.entry(tag).or_insert(1);
            let unit = self.state.next_unit(index, status, items)?;
            let is_full_size = match &unit {
                WorkUnit::Handle(batch) => batch.count == items,
                other => *other == WorkUnit::Produce,
            };
            *trial = is_full_size.then_some((tag, now));
            Some(Assignment::WorkUnit { worker, unit, items, now })
        })
    }

    /// Takes in what has arrived, sends what has been handed in, and keeps the waves going.
    fn make_round(&mut self, runtime: &mut Runtime) {
        if !self.has_ended()
            && let Err(error) = self.exchange(runtime).and_then(|()| self.run_waves(runtime))
        {
            // The failure of the group names the ranks at fault, and this one is not among them.
            match runtime.endpoint.health(self.group) {
                Err(failure) => {
                    runtime.handle(Event::Fail(self.group, failure));
                    self.error = Some(error);
                    runtime.wake();
                }
                Ok(()) => self.fail(runtime, error.kind(), &error),
            }
        }
    }

    fn exchange(&mut self, runtime: &mut Runtime) -> Result<()> {
        while let Some((request, weight)) =
            self.sends.pop_front_if(|(at, _)| runtime.requests.has_ended(*at))
        {
            collect::<Vec<u8>>(runtime, request)?;
            self.state.handle_sent(weight);
        }
        while let Some((peer, batch, weight)) = self.state.poll_outgoing() {
            let (group, tag) = (self.group, self.tags[usize::from(batch.worker.is_none())]);
            let request = start(runtime, batch.into_message(), |message| {
                let op = MessageOp::Send {
                    peer,
                    tag,
                    contents: bytes(message.len()),
                    is_synchronous: false,
                };
                let (options, storage) = (self.options.clone(), Storage::Source(message));
                BoundRequest::Message(BoundMessage { group, op, options, storage })
            })?;
            self.sends.push_back((request, weight));
        }
        for (kind, receives) in self.receives.iter_mut().enumerate() {
            // In order, so that the items of one sender stay in order too.
            while let Some(request) = receives.pop_front_if(|at| runtime.requests.has_ended(*at)) {
                let batch = Batch::from_message(collect(runtime, request)?, self.state.workers());
                let garbled = || Error::new(ErrorKind::Protocol, [], "a batch of items is garbled");
                self.state.handle_arrival(batch.ok_or_else(garbled)?);
            }
            let (group, is_for_notices) = (self.group, kind == 1);
            let filter = Filter { peer: None, tag: Some(self.tags[kind]) };
            while receives.len() < OPEN_RECEIVES && (is_for_notices || self.state.has_room()) {
                receives.push_back(start(runtime, Vec::<u8>::new(), |message| {
                    let op = MessageOp::Receive { filter, room: bytes(usize::MAX) };
                    let (options, storage) = (self.options.clone(), Storage::Growing(message));
                    BoundRequest::Message(BoundMessage { group, op, options, storage })
                })?);
            }
        }
        Ok(())
    }

    fn run_waves(&mut self, runtime: &mut Runtime) -> Result<()> {
        if let Some(request) = self.wave.take_if(|request| runtime.requests.has_ended(*request)) {
            self.state.handle_wave(collect::<Wave>(runtime, request)?.0[0]);
        }
        let timeout = runtime.endpoint.limits().timeout_of(&self.options);
        let (now, heartbeat) = (runtime.now, HEARTBEAT.min(timeout / 4));
        let is_overdue = now >= *self.last_wave.get_or_insert(now) + heartbeat;
        // A rank that a frozen peer holds back sleeps, and only a wave would time out for it.
        let is_overdue = is_overdue || (self.state.has_room() && !self.state.keeps_up());
        if let Some(tally) = self.state.poll_wave(is_overdue) {
            let (group, call, options) = (self.group, self.wave_call.clone(), self.options.clone());
            self.last_wave = Some(now);
            self.wave = Some(start(runtime, wave(tally), |(tally, plus)| {
                let (input, output) = (Memory::Absent, tally.memory_mut());
                let reducer = Some(Operator::<Tally>::reducer(plus));
                BoundRequest::Call(BoundCall { group, call, options, input, output, reducer })
            })?);
        }
        Ok(())
    }
}

fn wave(tally: Tally) -> Wave {
    ([tally], op::commutative(Tally::plus))
}

fn bytes(bytes: usize) -> Contents {
    Contents { element: Element::U8, width: 1, bytes }
}

fn start<K: Any + Send>(
    runtime: &mut Runtime,
    buffers: K,
    prepare: impl for<'a> FnOnce(&'a mut K) -> BoundRequest<'a>,
) -> Result<RequestId> {
    Owned::new(buffers, |buffers| Ok(prepare(buffers)))
        .map(|mut owned| runtime.start_owned(&mut owned, false))
}

/// The buffers of a request that has ended, unless it failed.
fn collect<K: Any>(runtime: &mut Runtime, request: RequestId) -> Result<K> {
    let completion = runtime.requests.collect(request).expect("it is collected once");
    completion.unpack().map(|(own, _)| own)
}
