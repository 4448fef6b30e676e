//! One rank: the real endpoint and its script. Work on data is done at once, and moves no bytes.

use std::time::Duration;

use rankwise_check::{
    cluster,
    cluster::{Interpreter, Pace, Program},
    search::{Shared, fingerprint},
};
use rankwise_core::{
    Error, ErrorKind, Rank, Status, proto,
    proto::{Endpoint, Task, Transfer},
    types::{GroupId, Limits, Members, Options, RequestId},
    wire::{Decision, Frame, Vote},
};

use super::scenario::{Bug, Deed, IN_TIME, OWN_DATA, RIGHT_ERROR, Scenario};
use crate::job::scenario::require;

type Checked<T = ()> = Result<T, &'static str>;

/// The packets that a rank sends in answer to an event, or the property that it breaks.
pub type Answer = Checked<Vec<Shared<Packet>>>;

/// Stands for a payload: the number of the call that it comes from, and a hash of its arguments.
type Origin = Option<(u64, u128)>;

pub type Packet = cluster::Packet<Origin>;

const AGREEMENT: RequestId = RequestId { group: GroupId::WORLD, key: u64::MAX };

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Proceed,
    Deliver(Shared<Packet>),
    NoticeClosure(Rank),
    Tick,
}

#[derive(Clone, Hash)]
pub struct Node {
    pub inner: cluster::Node<Origin>,
    pub progress: Progress,
}

/// How far its script has got.
#[derive(Clone, Default, Hash)]
pub struct Progress {
    next_deed: usize,
    pub is_waiting: bool,
    latest_call: Origin,
    pub decision: Option<Decision>,
    pub successes: usize,
    pub has_failed_to_agree: bool,
}

impl std::ops::Deref for Node {
    type Target = cluster::Node<Origin>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Node {
    /// What it does next, unless it is waiting or idle.
    pub fn deed<'a>(&self, scenario: &'a Scenario) -> Option<&'a Deed> {
        scenario.scripts[self.rank]
            .get(self.progress.next_deed)
            .filter(|_| !self.progress.is_waiting)
    }

    pub fn has_left_world(&self) -> bool {
        let health = self.endpoint.health(GroupId::WORLD);
        health.is_err_and(|error| error.kind() == ErrorKind::InvalidArgument)
    }

    pub fn take(&mut self, event: &Event, now: Duration, scenario: &Scenario) -> Answer {
        let (deed, is_mute) = (
            self.deed(scenario),
            matches!(scenario.bug, Some(Bug::MuteAfterLeaving)) && self.has_left_world(),
        );
        let program = Judge { progress: &mut self.progress, now, scenario };
        let (pace, limits) = (Pace::Instant, Limits::default());
        let mut interpreter = Interpreter {
            node: &mut self.inner,
            program,
            wrapper: scenario,
            pace,
            limits,
            sent: Vec::new(),
        };
        match event {
            Event::Proceed => {
                proceed(&mut interpreter, deed.expect("only a rank with a deed goes on"))
            }
            Event::Deliver(packet)
                if is_mute && matches!(packet.frame, Frame::Agreement { .. }) => {}
            Event::Deliver(packet) => interpreter.deliver(packet)?,
            Event::NoticeClosure(peer) => interpreter.close(*peer),
            Event::Tick => _ = interpreter.handle(proto::Event::Tick(now)),
        }
        interpreter.dispatch().map(|()| interpreter.sent)
    }
}

impl Progress {
    pub fn judge(&self, error: &Error, now: Duration, scenario: &Scenario) -> Checked {
        if let Some((victim, decision)) = scenario.victim.zip(self.decision.as_ref()) {
            let member = survivors(decision, scenario).in_group(victim);
            let is_named = member.is_some_and(|member| error.ranks() == [member]);
            return require(error.kind() == ErrorKind::PeerLost && is_named, RIGHT_ERROR);
        }
        let due = scenario.due.as_ref().ok_or(RIGHT_ERROR)?;
        require(error.kind() == due.kind, RIGHT_ERROR)?;
        // A judge that is cut short knows only some of the calls.
        if scenario.early_timers > 0 {
            return Ok(());
        }
        require(error.job_ranks() == due.ranks, RIGHT_ERROR)?;
        require(now <= due.by, IN_TIME)
    }
}

struct Judge<'a> {
    progress: &'a mut Progress,
    now: Duration,
    scenario: &'a Scenario,
}

impl Program for Judge<'_> {
    type Payload = Origin;
    type Flaw = &'static str;

    fn read(&mut self, _: Transfer, _: Option<Task<'_>>) -> Checked<Origin> {
        Ok(self.progress.latest_call)
    }

    fn write(&mut self, _: Transfer, _: Option<Task<'_>>, packet: Option<&Packet>) -> Checked {
        require(packet.is_none_or(|packet| packet.payload == self.progress.latest_call), OWN_DATA)
    }

    fn complete(
        &mut self,
        endpoint: &mut Endpoint,
        request: RequestId,
        result: rankwise_core::Result<Status>,
    ) -> Checked {
        self.progress.is_waiting = false;
        if let Err(error) = result {
            self.progress.has_failed_to_agree |= request == AGREEMENT;
            return self.progress.judge(&error, self.now, self.scenario);
        }
        if request != AGREEMENT {
            self.progress.successes += 1;
            return Ok(());
        }
        let decision = endpoint.decision(GroupId::WORLD).map_err(|_| RIGHT_ERROR)?;
        if matches!(self.scenario.bug, Some(Bug::JoinsOnlyOnceDecided)) {
            endpoint.handle(proto::Event::Join(decision.name, survivors(&decision, self.scenario)));
        }
        self.progress.decision = Some(decision);
        Ok(())
    }
}

fn proceed(interpreter: &mut Interpreter<'_, Judge<'_>>, deed: &Deed) {
    use proto::Event::{Agree, Goodbye, Leave, LeaveAll, Reject, Skip, Start};
    let (Judge { progress, scenario, .. }, rank) =
        (&mut interpreter.program, interpreter.node.rank);
    progress.next_deed += 1;
    progress.is_waiting =
        matches!(deed, Deed::Call(_) | Deed::CallIn(..) | Deed::Shrink | Deed::Agree);
    match deed {
        Deed::Call(call) | Deed::CallIn(_, call) => {
            let group = match *deed {
                Deed::CallIn(index, _) => Scenario::group(index),
                _ => progress.decision.as_ref().map_or(GroupId::WORLD, |decision| decision.name),
            };
            let (mut told, key) = (call.clone(), interpreter.node.endpoint.next_call(group).number);
            if let Some(Bug::Misreports(change)) = scenario.bug {
                change(&mut told);
            }
            // Only a mutant forgets to count a skip.
            let forgotten = u64::from(
                matches!(scenario.bug, Some(Bug::ForgetsSkips))
                    && matches!(scenario.scripts[rank][0], Deed::Skip),
            );
            progress.latest_call = Some((key + forgotten, fingerprint(call)));
            interpreter.handle(Start(RequestId { group, key }, &told, &Options::default()));
        }
        Deed::Reject => {
            _ = interpreter.handle(Reject(GroupId::WORLD, &Error::invalid("it is wrong")))
        }
        Deed::Skip if matches!(scenario.bug, Some(Bug::ForgetsSkips)) => {}
        Deed::Skip => _ = interpreter.handle(Skip(GroupId::WORLD, &Error::invalid("it is wrong"))),
        Deed::Shrink | Deed::Agree => {
            let shrinks = matches!(deed, Deed::Shrink)
                && !matches!(scenario.bug, Some(Bug::JoinsOnlyOnceDecided));
            interpreter.handle(Agree(
                AGREEMENT,
                Vote { flags: 1, shrinks, name: GroupId::proposed_by(rank, 1) },
                None,
            ));
        }
        Deed::LeaveWorld => _ = interpreter.handle(Leave(GroupId::WORLD)),
        Deed::Exit => _ = [LeaveAll, Goodbye].map(|event| interpreter.handle(event)),
        Deed::SleepUntil(_) | Deed::Crash => {}
    }
}

fn survivors(decision: &Decision, scenario: &Scenario) -> Members {
    let size = scenario.scripts.len();
    Members::all(size).select((0..size).filter(|&rank| decision.keeps(rank)))
}
