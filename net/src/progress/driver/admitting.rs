//! The driver's part of admitting newcomers.

use std::sync::PoisonError;

use rankwise_core::{
    Result,
    runtime::{Admission, Patience, Reply},
};

use super::NetDriver;
use crate::{os::refusal, progress::engine::NetEngine};

impl NetDriver {
    #[cold]
    pub(super) fn admit(&self, step: &Admission) -> Result<Reply> {
        let mut admissions = self.admissions.lock().unwrap_or_else(PoisonError::into_inner);
        let mut reply = self
            .with_engine(|engine| {
                // The endpoint may turn to any rank that it knows of.
                if let Admission::Introduce(newcomers) = step {
                    admissions.introduce(newcomers)?;
                    engine.channels.extend(&admissions.addresses, &admissions.localities);
                }
                Ok(engine.runtime().admit(step))
            })
            .flatten()?;
        match (step, &mut reply) {
            (Admission::Listen(time), Reply::Applicants(found)) => {
                if let Some(job_info) = admissions.found_job()? {
                    let opened = self.with_engine(|engine| engine.channels.tcp.open(job_info))?;
                    opened.map_err(|error| refusal(self.rank, "watch its sockets", &error))?;
                }
                admissions.listen(*time, found)?;
                self.heed_interruption()?;
            }
            (Admission::Welcome(group, members), _) => admissions.welcome(*group, members),
            (Admission::Close, _) => admissions.close(),
            _ => {}
        }
        Ok(reply)
    }

    fn with_engine<T>(&self, work: impl FnOnce(&mut NetEngine) -> T) -> Result<T> {
        let (mut work, mut outcome) = (Some(work), None);
        self.take_turn(Patience::None, |engine| {
            outcome = work.take().map(|work| work(engine));
            true
        })?;
        Ok(outcome.expect("a turn runs its step once"))
    }
}
