//! What a driver does for a group that [grows](crate::Communicator::grow).

use serde::{Deserialize, Serialize};

use super::{Reply, Runtime};
use crate::{plan::Site, prelude::*, proto::Event};

/// The steps of admitting newcomers, in their order. The driver does its part of each beside the runtime's.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Admission {
    /// Takes the calls of applicants for so long. The reply is [`Applicants`].
    Listen(Duration),
    /// Makes them ranks of the job, to which nothing is sent yet.
    Introduce(Vec<Newcomer>),
    /// All members have joined this group. The applicants that have called at this rank are told so.
    Welcome(GroupId, Members),
    /// Hangs up on those that are left. The job takes such a one for dead, and it applies again as another.
    Close,
}

/// A process that asks to join.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Applicant {
    /// Its number in the job, if its driver has picked that.
    pub number: Option<Rank>,
    /// As for [`Site::new`]; `None` if it shares its host with nobody.
    pub host: Option<u64>,
    /// How it is reached, which only drivers understand.
    pub contact: Vec<u8>,
}

/// One with its number in the job, which no rank has had before.
pub type Newcomer = (Rank, Applicant);

/// What a member has found by listening.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Applicants {
    pub waiting: Vec<Applicant>,
    pub is_listening: bool,
    /// Why it is not listening, or whom it has turned away.
    pub remark: Option<String>,
    /// The least number that no rank has, as far as this one knows.
    pub next_number: Rank,
    /// The job's.
    pub timeout: Duration,
}

/// What a newcomer is told.
#[derive(Clone, Debug)]
pub struct Welcome {
    /// Its number in the job.
    pub rank: Rank,
    pub group: GroupId,
    pub members: Members,
    pub site: Site,
}

impl Runtime {
    /// That of a newcomer, which is in the grown group and in no other.
    pub fn of_newcomer(welcome: &Welcome, limits: Limits) -> Self {
        let mut runtime = Self::new(welcome.rank, 0, limits, welcome.site.clone());
        runtime.handle(Event::Join(welcome.group, welcome.members.clone()));
        runtime.handle(Event::Grown(&welcome.members));
        runtime
    }

    /// The runtime's part of `step`.
    pub fn admit(&mut self, step: &Admission) -> Reply {
        match step {
            Admission::Listen(_) => {
                let (next_number, timeout) =
                    (self.endpoint.next_number(), self.endpoint.limits().timeout);
                return Reply::Applicants(
                    Applicants { next_number, timeout, ..Default::default() }.into(),
                );
            }
            Admission::Introduce(newcomers) => {
                for &(rank, Applicant { host, .. }) in newcomers {
                    self.handle(Event::Introduce(rank, host));
                }
            }
            Admission::Welcome(_, members) => self.handle(Event::Grown(members)),
            Admission::Close => {}
        }
        Reply::Done
    }
}
