//! Lets many short sends to one peer share a write, which costs far more than they do.

use rankwise_core::{
    Rank,
    runtime::Command,
    types::{GroupId, MessageOp},
};

const SHORT_BYTES: usize = 16 << 10;
/// So many in a row are written one by one, as a program may well compute after the few of a halo.
const PROMPT_SENDS: u32 = 4;
const SENDS_PER_WRITE: u32 = 16;

/// The non-blocking sends that a program has just started, with nothing in between.
#[derive(Default)]
pub(super) struct Burst {
    to: Option<(GroupId, Rank)>,
    sends: u32,
}

impl Burst {
    /// Whether the frames of `command` can wait for the next one, or else for the background thread.
    #[inline(always)]
    pub fn can_wait(&mut self, command: &Command<'_>) -> bool {
        let to = match command {
            Command::Start(owned)
                if let Some((group, MessageOp::Send { peer, contents, .. })) =
                    owned.message_op() =>
            {
                (contents.bytes <= SHORT_BYTES).then_some((group, peer))
            }
            _ => None,
        };
        self.sends = if to.is_some() && to == self.to { self.sends.wrapping_add(1) } else { 1 };
        self.to = to;
        self.sends > PROMPT_SENDS && !self.sends.is_multiple_of(SENDS_PER_WRITE)
    }
}
