//! How ranks have ended, and what that says about a run.

use rankwise::{Error, ErrorKind};
use rankwise_check::{Flaw, Refutation, program::Subject};
use rankwise_core::Rank;
use rankwise_sim::shared::{Yield, at};

use super::Processes;

/// A rank that has not succeeded.
pub struct Loss {
    pub rank: Rank,
    pub problem: String,
    /// What has killed it, or what its calls had told it before it failed.
    pub cause: Option<Error>,
}

impl Processes {
    /// In the order in which they have happened.
    pub fn losses(&self) -> &[Loss] {
        &self.losses
    }

    pub fn results(&self) -> Vec<rankwise::Result<()>> {
        let mut results = vec![Ok(()); self.size];
        for Loss { rank, problem, cause } in &self.losses {
            let own = || Error::new(ErrorKind::Aborted, [*rank], problem);
            results[*rank] = Err(cause.clone().unwrap_or_else(own));
        }
        results
    }

    /// For a rank whose process has ended by itself.
    pub(super) fn conclude_rank(&mut self, rank: Rank) -> Yield {
        let own = &mut self.ranks[rank];
        let place = |site| at(self.sites.locate(site).as_deref());
        let problem = match (own.process.end.filter(|end| !end.is_success()), &own.must_call) {
            (None, None) => return Yield::Exit,
            (None, Some(function)) => format!("rank {rank} exits without calling {function}"),
            (Some(_), _) if let Some((problem, site)) = &own.problem => {
                format!("rank {rank}{}: {problem}", place(*site))
            }
            (Some(end), _) => {
                let after = Some(place(own.calls.last_site)).filter(|place| !place.is_empty());
                let after =
                    after.map(|place| format!(" after its call{place}")).unwrap_or_default();
                let errors = String::from_utf8_lossy(&own.last_errors);
                let line = errors
                    .lines()
                    .rfind(|line| !line.trim().is_empty() && !line.starts_with("note: "));
                format!(
                    "rank {rank} {end}{after}{}",
                    line.map(|line| format!(": {line}")).unwrap_or_default()
                )
            }
        };
        let has_sockets = own.process.hello.is_some_and(|hello| hello.has_sockets);
        let earlier =
            self.losses.first().filter(|_| has_sockets).and_then(|loss| loss.cause.clone());
        self.losses.push(Loss { rank, problem, cause: own.calls.error.clone().or(earlier) });
        Yield::Fail
    }
}

impl Subject for Processes {
    fn start(&mut self) -> rankwise::Result<()> {
        self.try_or_keep(Self::start);
        self.failure.is_none().then_some(()).ok_or_else(|| Error::invalid("it cannot be run"))
    }

    fn judge_exit(&mut self, rank: Rank) -> Result<(), Refutation> {
        let loss = self.losses.iter().rfind(|loss| loss.rank == rank);
        match (&self.failure, loss) {
            (Some(_), _) => Err(Refutation::new(Flaw::Malformed, "it cannot be run")),
            (_, Some(loss)) => Err(Refutation::new(Flaw::Failure, &loss.problem)),
            _ => Ok(()),
        }
    }

    fn conclude(&mut self, _: bool) -> Result<(), (Option<Rank>, Refutation)> {
        Ok(())
    }

    /// The calls of several threads are all made as requests.
    fn pairs_blocking_with_non_blocking(&self) -> bool {
        self.has_racing_threads || !self.ranks.iter().any(|rank| rank.is_mpi)
    }

    /// Padding is seldom initialised, and times are sent.
    fn has_repeatable_data(&self) -> bool {
        false
    }
}
