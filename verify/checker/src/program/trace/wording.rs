//! Requests in the user's terms.

use rankwise_core::types::{GroupId, MessageOp};
use rankwise_sim::shared::{name_group, name_message};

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
        what + &self.name_group(id)
    }

    pub fn name_group(&self, id: GroupId) -> String {
        let group = &self.groups[&id];
        let twins = self.groups.values().take_while(|other| !std::ptr::eq(*other, group));
        let twins = twins.filter(|other| other.name.is_none() && other.members == group.members);
        match (&group.name, twins.count()) {
            (None, twins @ 1..) => {
                format!(
                    "{} (number {} with those)",
                    name_group(id, None, &group.members),
                    twins + 1
                )
            }
            (name, _) => name_group(id, name.as_deref(), &group.members),
        }
    }

    pub fn describe_message(&self, send: StepId) -> String {
        let (_, tag, contents) = self.message(send).label();
        name_message(contents, send.rank, tag)
    }
}
