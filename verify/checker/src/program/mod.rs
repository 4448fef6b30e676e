//! Checks a user's program, and takes the library as given: it branches only on what a program can observe.
//!
//! A `run` executes the ranks' commands on a model of the calls, and leaves a `trace`. The `search` makes
//! one run for each outcome, which it finds from the `races` in earlier ones. `findings` judges each.

mod findings;
mod frames;
mod function;
mod races;
mod run;
mod schedule;
mod search;
mod trace;

use std::{fmt::Debug, sync::Arc};

use rankwise_core::{
    Communicator, Rank, Result,
    plan::{Algorithm, Chooser, Preferences},
};
use rankwise_sim::shared::{HiddenPanics, first_difference};

use self::function::{Function, Judge};
pub use self::{
    run::Subject,
    schedule::Schedule,
    search::{Bounds, MOST_RANKS, Search},
};
use crate::{
    cluster::{Counterexample, Verdict},
    prover::{Flaw, Refutation},
};

/// Runs a function of yours on 1 to 64 ranks with every outcome of every race: which message a wildcard
/// or a probe gets, what a test or `wait_any` finds, and whether a send or a collective waits for its peers.
///
/// It reports a deadlock, a panic, an error, results that differ between runs, and a message whose data
/// nobody takes. The function is run many times and is unwound in mid-call, so it must depend only
/// on what its communicator tells it, and needs `panic = "unwind"`. It may make any call on host memory.
#[derive(Clone, Debug)]
#[must_use]
pub struct Explorer {
    bounds: Bounds,
    /// The budget of the search over frames, if that is to be made too.
    frame_states: Option<usize>,
    preferences: Preferences,
}

impl Explorer {
    /// An explorer of `ranks` ranks.
    pub fn new(ranks: usize) -> Self {
        Self { bounds: Bounds::of(ranks), frame_states: None, preferences: Preferences::default() }
    }

    /// Sets after how many states the verdict is [`Verdict::Incomplete`]. The default is 10 million.
    ///
    /// A small function of blocking collectives is then also run under every order of its frames.
    pub fn budget(mut self, states: usize) -> Self {
        (self.bounds.states, self.frame_states) = (states, Some(states));
        self
    }

    /// Sets after how many runs it is. By default only the states count.
    pub fn runs(mut self, runs: usize) -> Self {
        self.bounds.runs = runs;
        self
    }

    /// Lets up to `crashes` ranks crash, before or in any call. That may then succeed on some ranks and fail
    /// on others. A survivor that returns an error is a finding; results are compared only without a crash.
    pub fn crashes(mut self, crashes: usize) -> Self {
        self.bounds.crashes = crashes;
        self
    }

    /// Uses `algorithm` for its collective.
    ///
    /// A small function of blocking collectives is then also run under every order of its frames.
    pub fn algorithm(mut self, algorithm: &'static Algorithm) -> Self {
        self.preferences.force(algorithm);
        self.frame_states.get_or_insert(frames::USUAL_STATES);
        self
    }

    /// Explores `program`.
    pub fn run<T: PartialEq + Debug>(
        &self,
        program: impl Fn(&Communicator) -> Result<T>,
    ) -> Verdict {
        let verdict = self
            .search(&program, &mut comparing(), |search| search.explore(|| {}))
            .unwrap_or_else(Verdict::Refused);
        match self
            .frame_states
            .filter(|_| verdict.is_proved())
            .map(|states| frames::explore(self, states, &program))
        {
            None | Some(Verdict::Proved(_) | Verdict::Refused(_)) => verdict,
            Some(other) => other,
        }
    }

    /// The same where results may differ between runs. `check` judges those of all ranks together, and says
    /// what is wrong. A rank that has crashed has `None`.
    pub fn run_and_check<T>(
        &self,
        program: impl Fn(&Communicator) -> Result<T>,
        check: impl Fn(&[Option<T>]) -> Result<(), String>,
    ) -> Verdict {
        self.search(&program, &mut checking(check), |search| search.explore(|| {}))
            .unwrap_or_else(Verdict::Refused)
    }

    /// Follows the steps of a printed [`Counterexample`] as far as they still apply, then runs to
    /// the end. That makes a regression test which takes no time.
    ///
    /// Returns how many steps applied. Steps are matched by their wording, so assert on that number:
    /// a story that no longer fits the function, or a later release, tests little.
    pub fn replay<T: PartialEq + Debug>(
        &self,
        story: &str,
        program: impl Fn(&Communicator) -> Result<T>,
    ) -> Result<usize, Counterexample> {
        let steps = steps_of(story);
        match steps.is_empty() || steps.iter().any(|step| step.contains(frames::STORY_SIGN)) {
            true => frames::replay(self, story, &program),
            false => self.follow(story, &program, &mut comparing()),
        }
    }

    /// The same for a story from [`run_and_check`](Self::run_and_check).
    pub fn replay_and_check<T>(
        &self,
        story: &str,
        program: impl Fn(&Communicator) -> Result<T>,
        check: impl Fn(&[Option<T>]) -> Result<(), String>,
    ) -> Result<usize, Counterexample> {
        self.follow(story, &program, &mut checking(check))
    }

    fn follow<'a, T>(
        &self,
        story: &str,
        program: &'a dyn Fn(&Communicator) -> Result<T>,
        judge: &'a mut Judge<'a, T>,
    ) -> Result<usize, Counterexample> {
        let replayed =
            self.search(program, judge, |search| search.replay(&Schedule::of_story(story)));
        let (mut steps, outcome) =
            replayed.map_err(|error| Counterexample::misuse(error.to_string()))?;
        // Lines move when the code is edited.
        let gist = |line: &str| {
            line.split(" [")
                .next()
                .map(|line| line.rsplit_once(" at ").map_or(line, |parts| parts.0).to_owned())
        };
        let mut applies = |line: &&str| {
            steps
                .iter()
                .position(|step| gist(step) == gist(line))
                .map(|index| steps.remove(index))
                .is_some()
        };
        outcome.map(|()| steps_of(story).into_iter().filter(|line| applies(line)).count())
    }

    /// See [`Search::survey`]. Also returns how many runs that has taken.
    #[doc(hidden)]
    pub fn survey(
        &self,
        program: impl Fn(&Communicator) -> Result<()>,
        note: impl FnMut(&[Rank]),
    ) -> Result<(bool, usize)> {
        self.search(&program, &mut |_| Ok(()), |search| (search.survey(note), search.coverage.runs))
    }

    fn search<'a, T, R>(
        &self,
        function: &'a dyn Fn(&Communicator) -> Result<T>,
        judge: &'a mut Judge<'a, T>,
        work: impl FnOnce(&mut Search<'_>) -> R,
    ) -> Result<R> {
        let chooser = Arc::new(Chooser::new(
            self.bounds.ranks.clamp(1, MOST_RANKS),
            self.preferences.clone(),
        ));
        let (mut function, _hidden) =
            (Function { function, chooser, judge, ranks: None }, HiddenPanics::new(true));
        Search::new(&mut function, self.bounds.clone()).map(|mut search| work(&mut search))
    }
}

fn steps_of(story: &str) -> Vec<&str> {
    let numbered = story.lines().filter_map(|line| line.trim().split_once(". "));
    numbered.filter(|(number, _)| number.parse::<usize>().is_ok()).map(|(_, step)| step).collect()
}

fn checking<T>(
    check: impl Fn(&[Option<T>]) -> Result<(), String>,
) -> impl FnMut(Vec<Option<T>>) -> Result<(), (Option<Rank>, Refutation)> {
    move |results| {
        check(&results).map_err(|problem| (None, Refutation::new(Flaw::WrongResult, problem)))
    }
}

/// Has all runs without a crash give the results of the first.
fn comparing<T: PartialEq + Debug>()
-> impl FnMut(Vec<Option<T>>) -> Result<(), (Option<Rank>, Refutation)> {
    let mut first: Option<Vec<T>> = None;
    move |results| {
        let Some(results) = results.into_iter().collect::<Option<Vec<T>>>() else { return Ok(()) };
        let Some(first) = &first else {
            first = Some(results);
            return Ok(());
        };
        first_difference(results.iter().zip(first)).map_or(Ok(()), |(rank, explanation)| {
            Err((Some(rank), Refutation::new(Flaw::Nondeterministic, explanation)))
        })
    }
}
