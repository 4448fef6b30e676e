//! Requests in the user's terms.

use rankwise_core::types::MessageOp;
use rankwise_sim::shared::name_group;

use super::{Body, Item, Message, StepId, Trace};

impl Trace {
    /// Like "a send to rank 1 with tag 0". Ranks have the job's numbers.
    pub fn describe(&self, item: Item) -> String {
        let id = self.group_of(item);
        let group = &self.groups[&id];
        let what = match item {
            Item::Message(_, filter) => MessageOp::Probe(filter).in_job(&group.members).to_string(),
            Item::Request(request) => match &self[request].body {
                Body::Send(Message { op, .. }) | Body::Receive { op, .. } => {
                    op.in_job(&group.members).to_string()
                }
                Body::Call { number, call: Some(call), .. } => {
                    format!("call {number}, {}", call.signature().shared())
                }
                Body::Call { number, .. } => format!("call {number}, with wrong arguments"),
                Body::Vote { vote, .. } => if vote.shrinks { "shrink()" } else { "agree()" }.into(),
            },
        };
        what + &name_group(id, group.name.as_deref(), group.size())
    }

    pub fn describe_message(&self, send: StepId) -> String {
        let (_, tag, contents) = self.message(send).label();
        format!("the {contents} that rank {} has sent with tag {}", send.rank, tag.0 as u32)
    }
}
