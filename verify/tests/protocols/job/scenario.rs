//! A job to search, and what counts as right in it.

use std::time::Duration;

use rankwise_check::cluster::{Breach, Pace, Wrapper};
use rankwise_core::{
    Error, ErrorKind, Rank, Status,
    proto::{Action, Endpoint, Event, Landing},
    types::{Fragment, GroupId, Limits, Members, MessageOp},
    wire::Frame,
};

use super::{Deed, HardCase, Line};

pub const RIGHT_BYTES: &str = "a receive gets the bytes, sender, tag and length of one message";
pub const RIGHT_MESSAGE: &str = "messages are matched once each, and in order";
pub const RIGHT_SUM: &str = "an allreduce sums its own group's bytes";
pub const OWN_GROUP: &str = "a message stays in its group";
pub const DUE_ERROR: &str = "an error has a cause, and names the right ranks";
pub const MISSED_ERROR: &str = "what cannot succeed fails";
pub const STAGING: &str = Breach::STAGING.1;
pub const BUFFERS: &str = Breach::BUFFERS.1;
pub const NOTHING_LEFT: &str = "a clean end leaves nothing kept, and no credit or credit missing";

/// What a message of one byte costs. Longer ones are announced, and come a byte a fragment.
pub const MESSAGE_COST: u32 = Limits::ENVELOPE_BYTES as u32 + 1;

const TINY: Limits = Limits {
    slice_bytes: 1,
    window: 1,
    scratch_bytes: 1 << 20,
    eager_bytes: 1,
    credits: 1,
    tagged_credit: 2 * MESSAGE_COST,
    announcements: 1,
    timeout: Duration::from_secs(10),
    detects_deadlocks: false,
};

#[derive(Clone)]
pub struct Scenario {
    pub scripts: Vec<Vec<Line>>,
    /// Those besides the world, each with the job's numbers of its members.
    pub groups: Vec<(GroupId, &'static [Rank])>,
    pub limits: Limits,
    pub pace: Pace,
    /// The rank that may crash at any point.
    pub victim: Option<Rank>,
    /// Whether time passes when nothing else can happen. If not, a timeout cannot hide a deadlock.
    pub has_timers: bool,
    /// Whether a send or a receive may also be tried on the fast path.
    pub has_fast_path: bool,
    pub hard_cases: &'static [HardCase],
    pub tampering: Tampering,
}

/// Stands between the model and the endpoints.
#[derive(Clone, Copy)]
pub struct Tampering {
    pub limits: fn(Limits) -> Limits,
    /// Changes what the endpoint is asked for.
    pub op: fn(MessageOp) -> MessageOp,
    /// Changes a frame as it arrives, after that many messages of its sender.
    pub frame: fn(&mut Frame, u64),
    /// The same for what the fast path is shown.
    pub inline_frame: fn(&mut Frame, u64),
    /// The same for unposted receives.
    pub unposted_frame: fn(&mut Frame, u64),
    /// Where a fragment lands.
    pub offset: fn(Fragment) -> usize,
    /// Whether a frame from this endpoint to that rank has to wait.
    pub holds_up: fn(&Endpoint, Rank, &Frame) -> bool,
    /// Whether the driver ignores an action, or keeps an event from the endpoint.
    pub ignores: fn(&Action) -> bool,
    pub withholds: fn(&Event<'_>) -> bool,
}

impl Wrapper for Tampering {
    fn limits(&self, _: Rank, limits: Limits) -> Limits {
        (self.limits)(limits)
    }

    fn handle(&self, endpoint: &mut Endpoint, event: Event<'_>) -> Landing {
        if (self.withholds)(&event) { Landing::Skip } else { endpoint.handle(event) }
    }

    fn act(&self, _: &mut Endpoint, action: Action) -> Option<Action> {
        Some(action).filter(|action| !(self.ignores)(action))
    }
}

pub const SHIPPED: Tampering = Tampering {
    limits: |limits| limits,
    op: |op| op,
    frame: |_, _| {},
    inline_frame: |_, _| {},
    unposted_frame: |_, _| {},
    offset: |fragment| fragment.offset,
    holds_up: |_, _, _| false,
    ignores: |_| false,
    withholds: |_| false,
};

impl Scenario {
    pub fn new(scripts: &[&[Line]], hard_cases: &'static [HardCase]) -> Self {
        Self {
            scripts: scripts.iter().map(|script| script.to_vec()).collect(),
            groups: Vec::new(),
            limits: TINY,
            pace: Pace::Buffered,
            victim: None,
            has_timers: false,
            has_fast_path: false,
            hard_cases,
            tampering: SHIPPED,
        }
    }

    pub fn with_credit_for(self, messages: u32) -> Self {
        Self { limits: Limits { tagged_credit: messages * MESSAGE_COST, ..self.limits }, ..self }
    }

    /// Each rank may then look for a deadlock once at any point of a wait, and once when all else is still.
    pub fn detecting_deadlocks(self) -> Self {
        Self { limits: Limits { detects_deadlocks: true, ..self.limits }, ..self }
    }

    pub fn members(&self, group: GroupId) -> Members {
        let world = Members::all(self.scripts.len());
        let listed = self.groups.iter().find(|(id, _)| *id == group);
        listed.map_or(world.clone(), |(_, ranks)| world.select(ranks.iter().copied()))
    }

    /// What `rank` brings to an allreduce.
    pub fn share(&self, group: GroupId, rank: Rank) -> u8 {
        let index = self.groups.iter().position(|(id, _)| *id == group).unwrap_or(0);
        1 << (index * self.scripts.len() + rank)
    }

    pub fn judge_sum(&self, group: GroupId, sum: u8) -> Result<(), &'static str> {
        let members = self.members(group);
        let shares = (0..members.size()).map(|member| self.share(group, members.in_job(member)));
        require(sum == shares.sum::<u8>(), RIGHT_SUM)
    }

    /// Returns the text of the message that a receive, which has `bytes`, or a probe has found.
    pub fn judge_message(
        &self,
        line: &Line,
        status: Status,
        bytes: Option<&[u8]>,
    ) -> Result<&'static str, &'static str> {
        let scripts = self.scripts.iter().enumerate();
        let lines = scripts.flat_map(|(rank, script)| script.iter().map(move |line| (rank, line)));
        let mut sends = lines.filter_map(|(rank, send)| match send.deed {
            Deed::Post(MessageOp::Send { tag, .. }) => {
                let sender = self.members(send.group).in_group(rank)?;
                Some((send.group, send.texts[0], (sender, tag, send.texts[0].len())))
            }
            _ => None,
        });
        let found = (status.peer, status.tag.into(), status.len);
        let sent = sends.find(|&(_, text, label)| {
            bytes.map_or(label == found, |bytes| bytes == text.as_bytes())
        });
        let (group, text, label) = sent.ok_or(RIGHT_BYTES)?;
        require(group == line.group, OWN_GROUP)?;
        require(label == found, RIGHT_BYTES)?;
        require(line.texts.contains(&text), RIGHT_MESSAGE).map(|()| text)
    }

    pub fn judge_error(&self, line: &Line, error: &Error) -> Result<(), &'static str> {
        let victim = self.victim.and_then(|victim| self.members(line.group).in_group(victim));
        let found = (error.kind(), error.ranks());
        let is_crash = victim.is_some_and(|victim| found == (ErrorKind::PeerLost, &[victim][..]));
        require(is_crash || line.may_fail_with == Some(found), DUE_ERROR)
    }
}

pub fn require(holds: bool, property: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(property)
}
