//! A job to search, and what counts as right in it.

use std::time::Duration;

use rankwise_core::{
    Error, ErrorKind, Rank, Status,
    endpoint::{Endpoint, Limits},
    frame::Frame,
    letter::{Order, Page},
    members::{GroupId, Members},
};

use super::{Deed, HardCase, Line};

pub const RIGHT_BYTES: &str = "a receive gets the bytes, sender, tag and length of one letter";
pub const RIGHT_LETTER: &str = "letters are matched once each, and in order";
pub const RIGHT_SUM: &str = "an allreduce sums its own group's bytes";
pub const OWN_GROUP: &str = "a letter stays in its group";
pub const DUE_ERROR: &str = "an error has a cause, and names the right ranks";
pub const MISSED_ERROR: &str = "what cannot succeed fails";
pub const STAGING: &str = "staged bytes never exceed the purse";
pub const BUFFERS: &str = "a buffer is used within its bounds, and only until its end";
pub const NOTHING_LEFT: &str = "a clean end leaves nothing kept, and no postage or credit missing";

/// What a letter of one byte costs. Longer ones are announced, and come a byte a page.
pub const STAMP: u32 = Limits::ENVELOPE_BYTES as u32 + 1;

const TINY: Limits = Limits {
    slice_bytes: 1,
    window: 1,
    scratch_bytes: 1 << 20,
    eager_bytes: 1,
    credits: 1,
    postage: 2 * STAMP,
    announcements: 1,
    timeout: Duration::from_secs(10),
};

#[derive(Clone)]
pub struct Scenario {
    pub scripts: Vec<Vec<Line>>,
    /// Those besides the world, each with the job's numbers of its members.
    pub groups: Vec<(GroupId, &'static [Rank])>,
    pub limits: Limits,
    /// The rank that may crash at any point.
    pub victim: Option<Rank>,
    /// Whether time passes when nothing else can happen. If not, a timeout cannot hide a deadlock.
    pub has_timers: bool,
    pub hard_cases: &'static [HardCase],
    pub tampering: Tampering,
}

/// Stands between the model and the endpoints.
#[derive(Clone, Copy)]
pub struct Tampering {
    pub limits: fn(Limits) -> Limits,
    /// Changes a frame as it arrives, after that many letters of its sender.
    pub frame: fn(&mut Frame, u64),
    /// Where a page lands.
    pub offset: fn(Page) -> usize,
    /// Whether a frame from this endpoint to that rank has to wait.
    pub holds_up: fn(&Endpoint, Rank, &Frame) -> bool,
}

pub const SHIPPED: Tampering = Tampering {
    limits: |limits| limits,
    frame: |_, _| {},
    offset: |page| page.offset,
    holds_up: |_, _, _| false,
};

impl Scenario {
    pub fn new(scripts: &[&[Line]], hard_cases: &'static [HardCase]) -> Self {
        Self {
            scripts: scripts.iter().map(|script| script.to_vec()).collect(),
            groups: Vec::new(),
            limits: TINY,
            victim: None,
            has_timers: false,
            hard_cases,
            tampering: SHIPPED,
        }
    }

    pub fn with_stamps(self, stamps: u32) -> Self {
        Self { limits: Limits { postage: stamps * STAMP, ..self.limits }, ..self }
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
        require(sum == shares.sum(), RIGHT_SUM)
    }

    /// Returns the text of the letter that a receive, which has `bytes`, or a probe has found.
    pub fn judge_letter(
        &self,
        line: &Line,
        status: Status,
        bytes: Option<&[u8]>,
    ) -> Result<&'static str, &'static str> {
        let scripts = self.scripts.iter().enumerate();
        let lines = scripts.flat_map(|(rank, script)| script.iter().map(move |line| (rank, line)));
        let mut sends = lines.filter_map(|(rank, send)| match send.deed {
            Deed::Post(Order::Send { tag, .. }) => {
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
        require(line.texts.contains(&text), RIGHT_LETTER).map(|()| text)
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
