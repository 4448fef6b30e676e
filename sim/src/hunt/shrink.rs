//! Makes a failing run as small as it will go.

use super::{
    Attempt, Failure, Hunt, Passed,
    trial::Trial,
    verdict::{Flaw, Kind},
};
use crate::topology::Fault;

impl Hunt {
    pub(super) fn shrink(&self, trial: Trial, flaw: Flaw, attempt: Attempt<'_>) -> Failure {
        if flaw.kind == Kind::Setup {
            return (trial, flaw);
        }
        // A failure that took long to find gets more tries at each rank count.
        let tries = (trial.seed - self.seeds.start).saturating_mul(4).clamp(128, 2000);
        let failure = with_fewest_faults((trial, flaw), attempt);
        let smaller = (1..failure.0.ranks).filter(|&ranks| ranks <= 8 || ranks.is_power_of_two());
        let smallest =
            smaller.into_iter().find_map(|ranks| self.fail_at(ranks, &failure, tries, attempt));
        let mut failure = with_fewest_faults(smallest.unwrap_or(failure), attempt);
        // Each of its faults is needed, but other luck may need fewer.
        for seed in (0..tries).map(|nth| self.seeds.start.wrapping_add(nth)) {
            if failure.0.faults.len() > 1
                && let Err(other) = self.try_seed(seed, failure.0.ranks, attempt)
                && let other = with_fewest_faults(other, attempt)
                && other.1.is_like(&failure.1)
                && other.0.faults.len() < failure.0.faults.len()
            {
                failure = other;
            }
        }
        failure
    }

    /// A like failure with `ranks` ranks: from the same faults, or else from new ones.
    fn fail_at(
        &self,
        ranks: usize,
        (trial, flaw): &Failure,
        tries: u64,
        attempt: Attempt<'_>,
    ) -> Option<Failure> {
        let faults = trial.faults.iter().map(|&fault| within(fault, ranks)).collect();
        let same = Trial { ranks, faults, ..*trial };
        let seeds = (0..tries).map(|nth| trial.seed.wrapping_add(nth));
        let others = seeds.filter_map(|seed| self.try_seed(seed, ranks, attempt).err());
        let failures = attempt(&same).err().map(|flaw| (same, flaw)).into_iter().chain(others);
        // Where the function does not work at all with so few ranks, every seed fails in another way.
        failures.take(4).find(|(_, other)| other.is_like(flaw))
    }
}

/// Drops faults for as long as the run still fails without them, in whatever way.
pub(super) fn with_fewest_faults(
    (mut trial, mut flaw): Failure,
    attempt: impl Fn(&Trial) -> Result<Passed, Flaw>,
) -> Failure {
    loop {
        let lighter = (0..trial.faults.len()).find_map(|dropped| {
            let mut lighter = trial.clone();
            lighter.faults.remove(dropped);
            let other = attempt(&lighter).err()?;
            Some((lighter, other))
        });
        let Some(lighter) = lighter else { return (trial, flaw) };
        (trial, flaw) = lighter;
    }
}

/// The same fault, moved to the last rank if it strikes one beyond that.
fn within(mut fault: Fault, ranks: usize) -> Fault {
    match &mut fault {
        Fault::Crash { rank, .. }
        | Fault::Restart { rank, .. }
        | Fault::Reset { rank, .. }
        | Fault::SlowLink { rank, .. }
        | Fault::Straggler { rank, .. }
        | Fault::Freeze { rank, .. } => *rank = (ranks - 1).min(*rank),
        Fault::Partition { first, last, .. } => {
            (*first, *last) = ((ranks - 1).min(*first), (ranks - 1).min(*last));
        }
        _ => {}
    }
    fault
}
