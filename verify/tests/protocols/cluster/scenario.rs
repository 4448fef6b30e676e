//! What each rank of a cluster does, and how it may end.

use std::time::Duration;

use rankwise_check::cluster::Wrapper;
use rankwise_core::{
    Collective, ErrorKind, Rank,
    op::Operation,
    plan::{Algorithm, Call, Form, Layout},
    proto::{Action, Endpoint},
    types::{Element, GroupId},
    wire::Frame,
};

use super::World;

pub const RIGHT_ERROR: &str = "every error is of the right kind and names the right ranks";
pub const IN_TIME: &str = "every error comes in time";
pub const NOTICED: &str = "every rank learns of the error";
pub const OWN_DATA: &str = "no data of a differing call is used";
pub const AGREEMENT: &str = "all living ranks shrink to the same group";

/// A rank's next deed begins when the last has ended.
#[derive(Clone)]
pub enum Deed {
    /// In the survivors' group, once there is one.
    Call(Call),
    /// In the scenario's group with that index.
    CallIn(usize, Call),
    Reject,
    Skip,
    Shrink,
    Agree,
    LeaveWorld,
    SleepUntil(Duration),
    Exit,
    Crash,
}

#[derive(Clone, Default)]
pub struct Scenario {
    /// A rank whose script has run out is idle, but answers frames.
    pub scripts: Vec<Vec<Deed>>,
    /// All are joined before the scripts begin.
    pub groups: Vec<Vec<Rank>>,
    /// The earliest fires whenever nothing else can happen.
    pub has_timers: bool,
    /// How often the clock may instead jump to any rank's next timer, at any point.
    pub early_timers: u8,
    /// It may crash at any point, and then fails a group that it is in.
    pub victim: Option<Rank>,
    pub due: Option<Due>,
    pub hard_cases: Vec<HardCase>,
    pub bug: Option<Bug>,
}

pub type HardCase = (&'static str, fn(&World) -> bool);

/// The error that the whole job must end in.
#[derive(Clone)]
pub struct Due {
    pub kind: ErrorKind,
    pub ranks: Vec<Rank>,
    pub by: Duration,
}

#[derive(Clone, Copy)]
pub enum Bug {
    Loses(fn(&Frame) -> bool),
    Alters(fn(&mut Frame)),
    /// Changes the call that the endpoint is told of.
    Misreports(fn(&mut Call)),
    JoinsOnlyOnceDecided,
    MuteAfterLeaving,
    ForgetsSkips,
}

impl Wrapper for Scenario {
    fn act(&self, _: &mut Endpoint, mut action: Action) -> Option<Action> {
        match (&mut action, self.bug) {
            (Action::Send { frame, .. }, Some(Bug::Alters(change))) => change(frame),
            (Action::Send { frame, .. }, Some(Bug::Loses(is_lost))) if is_lost(frame) => {
                return None;
            }
            _ => {}
        }
        Some(action)
    }
}

impl Scenario {
    pub fn group(index: usize) -> GroupId {
        GroupId(1 + index as u64)
    }

    pub fn with(self, bug: Bug) -> Self {
        Self { bug: Some(bug), ..self }
    }
}

/// A call on one `f32`, with rank 0 for any root.
pub fn call(collective: Collective, algorithm: &str) -> Call {
    let reduces = matches!(collective, Collective::Allreduce | Collective::Reduce);
    Call {
        collective,
        algorithm: Algorithm::named(collective, algorithm).expect("it is built in"),
        root: 0,
        form: Form::all(collective).next().expect("every collective has a form"),
        on_device: false,
        element: Element::F32,
        width: 4,
        operation: if reduces { Operation::Sum } else { Operation::None },
        layout: Layout::Even(1),
    }
}
