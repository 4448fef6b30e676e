//! The pure machines. An [`Endpoint`] ties them together, and takes [`Event`]s in and gives [`Action`]s out.

mod action;
mod agreement;
mod collectives;
mod endpoint;
mod failure;
mod flow_control;
mod mailbox;
mod point_to_point;
mod resumption;

pub use self::{
    action::{Action, CallId, Landing, StagingSlot, Task, Token, Transfer},
    agreement::{Agreement, Effect},
    collectives::{FastPath, SharedPlans, StepRunner},
    endpoint::{Endpoint, Event},
    failure::{GroupRecord, Wait},
    mailbox::{Batch, MailboxState, Termination, WorkUnit, WorkerStatus},
    point_to_point::Expected,
    resumption::{Gap, LinkCursor, Pending, Resumption},
};
use self::{
    collectives::{Collectives, Execution},
    endpoint::{GroupMachines, GroupState},
    failure::Watch,
    flow_control::{GroupLinks, Links},
    point_to_point::PointToPoint,
};

/// A cache or pool: it changes no behaviour, so it does not tell one state from another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unhashed<T>(T);

impl<T> core::hash::Hash for Unhashed<T> {
    fn hash<H: core::hash::Hasher>(&self, _: &mut H) {}
}
