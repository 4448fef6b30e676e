//! Runs a scenario under many schedules, and says which.

use shuttle::{
    Config, FailurePersistence, MaxSteps, Runner,
    scheduler::{PctScheduler, RandomScheduler, Scheduler},
};

use super::bounded::Bounded;
use crate::bugs::{Bug, DEADLOCK};

/// What `shuttle` says of a hang. It is the second if a background thread goes on with short naps.
const HANGS: [&str; 2] = [DEADLOCK, "exceeded max_steps"];
const SEED: u64 = 1;
/// PCT aims at bugs that need up to this many events in a certain order.
const PCT_DEPTH: usize = 5;
/// An execution that takes more steps counts as a livelock.
const MOST_STEPS: usize = 50_000;

#[derive(Clone, Copy)]
pub enum Search {
    /// This many random schedules, and as many by PCT.
    Sample(usize),
    /// Every schedule with up to this many preemptions.
    Exhaustive(usize),
}

pub struct Claim {
    pub text: &'static str,
    pub search: Search,
    pub scenario: fn(),
}

impl Claim {
    pub fn holds(&self) {
        let (text, count) = (self.text, self.explore());
        verify::summarise(match self.search {
            Search::Sample(_) => format!("{text}: a sample of {count} schedules, random and PCT"),
            Search::Exhaustive(most) => {
                format!("{text}: all {count} schedules within preemption bound {most}")
            }
        });
    }

    pub fn catches(&self, bug: Bug) {
        bug.is_caught(&HANGS, self.text, || self.explore());
    }

    fn explore(&self) -> usize {
        match self.search {
            Search::Sample(each) => {
                self.run(RandomScheduler::new_from_seed(SEED, each))
                    + self.run(PctScheduler::new_from_seed(SEED, PCT_DEPTH, each))
            }
            Search::Exhaustive(most_preemptions) => self.run(Bounded::new(most_preemptions)),
        }
    }

    fn run(&self, scheduler: impl Scheduler + 'static) -> usize {
        let mut config = Config::new();
        config.stack_size = 1 << 20;
        config.max_steps = MaxSteps::FailAfter(MOST_STEPS);
        // The seed is enough to run a failure again.
        config.failure_persistence = FailurePersistence::None;
        // They say that orderings are not modelled, which is left to `loom`.
        config.silence_warnings = true;
        Runner::new(scheduler, config).run(self.scenario)
    }
}
