//! Searches a scenario, as a [`Model`] whose moves are those of the reduced [`System`].

use std::cell::RefCell;

use rankwise_core::Rank;

use super::{
    MOST_RANKS,
    process::{Choice, Context},
    scenario::{Scenario, Stall},
    script::Script,
    story::{Stage, Step},
    system::{Halt, Move, NOTHING, Site, State, System},
    verdict::{Counterexample, Coverage, Verdict},
    workload::Workload,
    wrapper::{Unchanged, Wrapper},
};
use crate::{
    prover::Terms,
    search::{Defect, Model, Outcome, search},
};

/// How a scenario is searched.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    /// After this many states the verdict is "incomplete".
    pub budget: usize,
    /// Whether the partial-order reduction is used.
    pub is_reduced: bool,
    /// What stands between the checker and each endpoint.
    pub wrapper: &'a dyn Wrapper,
    /// Is told, now and then, how many states have been visited.
    pub progress: &'a dyn Fn(usize),
}

impl Default for Search<'_> {
    fn default() -> Self {
        Self { budget: 5_000_000, is_reduced: true, wrapper: &Unchanged, progress: &|_| {} }
    }
}

/// One way from a state to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Edge {
    Move(Rank, Site, Move),
    /// All ranks come to rest, from the first state in the second. The run ends, unless timers fire.
    Rest(State, State),
    /// These steps lead to a flaw.
    Flawed(Vec<Step>),
}

impl<'a> Search<'a> {
    /// Explores `scenario`, which has at most [`MOST_RANKS`] ranks, under every schedule.
    pub fn run(&self, scenario: &Scenario) -> Verdict {
        self.explore(scenario, &mut Script::new(scenario))
    }

    /// Follows the steps of a printed counterexample as far as they apply, then runs to the end.
    pub fn replay(&self, scenario: &Scenario, story: &str) -> Result<usize, Counterexample> {
        self.stage(scenario, &mut Script::new(scenario)).retell(story)
    }

    pub(crate) fn stage<'s>(
        &'s self,
        scenario: &'s Scenario,
        workload: &'s mut dyn Workload,
    ) -> Stage<'s> {
        assert!(scenario.calls.len() <= MOST_RANKS, "callers keep to the rank limit");
        let (wrapper, terms, (in_flight, met)) = (self.wrapper, Terms::new(), Default::default());
        let context = Context { scenario, wrapper, workload, terms, in_flight, met };
        Stage {
            system: System::new(context, self.is_reduced, self.budget),
            longest_run: 4 * self.budget.min(25_000) + 100,
        }
    }

    pub(crate) fn explore(&self, scenario: &Scenario, workload: &mut dyn Workload) -> Verdict {
        let mut stage = self.stage(scenario, workload);
        if let Err(counterexample) = stage.retell("") {
            return Verdict::Refuted(counterexample);
        }
        let (model, mut states) = (Reduced(RefCell::new(&mut stage.system)), 0);
        let goes_on = |visited: usize| {
            let before = std::mem::replace(&mut states, visited + model.0.borrow().sites_visited());
            (before >> 12 != states >> 12).then(|| (self.progress)(states));
            states <= self.budget
        };
        let outcome = search(&model, goes_on, |edge| steps_of(&mut model.0.borrow_mut(), edge));
        let coverage =
            Coverage { states, met: stage.system.context.met.clone(), ..Coverage::default() };
        match outcome {
            Outcome::Proved { .. } => Verdict::Proved(coverage),
            Outcome::Incomplete { .. } | Outcome::Vacuous { .. } => Verdict::Incomplete(coverage),
            Outcome::Refuted { defect, steps } => {
                let cycle = if let Defect::Livelock(cycle) = defect { cycle } else { Vec::new() };
                Verdict::Refuted(stage.tell([steps, cycle].concat().concat()))
            }
        }
    }
}

/// Its state is `None` once a run has ended.
struct Reduced<'s, 'a>(RefCell<&'s mut System<'a>>);

impl Model for Reduced<'_, '_> {
    type State = Option<State>;
    type Move = Edge;

    const IS_DEPTH_FIRST: bool = true;

    fn initial(&self) -> Self::State {
        Some(self.0.borrow_mut().start())
    }

    fn moves(&self, state: &Self::State) -> Vec<Edge> {
        let (system, Some(state)) = (&mut *self.0.borrow_mut(), *state) else { return Vec::new() };
        let (mut edges, mut rests) = (Vec::new(), vec![state]);
        for (rank, &site) in state.iter().enumerate().take(system.context.size()) {
            let options = match system.options(site) {
                Ok(options) => options,
                Err(Halt::Flawed(choices)) => {
                    return vec![Edge::Flawed(
                        choices.into_iter().rev().map(|choice| (rank, choice)).collect(),
                    )];
                }
                // The search sees that for itself after any move.
                Err(Halt::OutOfBudget) => {
                    return vec![Edge::Move(rank, site, Move { target: site, sent: NOTHING })];
                }
            };
            edges.extend(options.moves.iter().map(|&step| Edge::Move(rank, site, step)));
            let resting = |mut rest: State, site| {
                rest[rank] = site;
                rest
            };
            rests = rests
                .iter()
                .flat_map(|&rest| options.rests.iter().map(move |&site| resting(rest, site)))
                .collect();
        }
        edges.extend(rests.into_iter().map(|rest| Edge::Rest(state, rest)));
        edges
    }

    // What is wrong is found again when the steps are told.
    fn next(&self, state: &Self::State, edge: &Edge) -> Result<Self::State, &'static str> {
        let system = &mut *self.0.borrow_mut();
        match *edge {
            Edge::Move(rank, _, step) => Ok(state.map(|state| system.after(state, rank, step))),
            Edge::Rest(_, rest) if alarms(system, rest).is_empty() => {
                system.judge(rest).map(|()| None).or(Err(""))
            }
            Edge::Rest(_, mut rest) => {
                for (rank, choice) in alarms(system, rest) {
                    let step = system.step(rest[rank], choice).or(Err(""))?;
                    rest = system.after(rest, rank, step);
                }
                Ok(Some(rest))
            }
            Edge::Flawed(_) => Err(""),
        }
    }

    fn is_proper_end(&self, state: &Self::State) -> bool {
        state.is_none()
    }
}

/// The timers that fire when the job has stalled in `rest`.
pub(crate) fn alarms(system: &System<'_>, rest: State) -> Vec<Step> {
    let has_timers = system.context.scenario.stall == Stall::FiresTimers;
    let waiting =
        (0..system.context.size()).filter(|&rank| has_timers && system.is_waiting(rest[rank]));
    waiting.map(|rank| (rank, Choice::Alarm)).collect()
}

fn steps_of(system: &mut System<'_>, edge: &Edge) -> Vec<Step> {
    match *edge {
        Edge::Move(rank, site, step) => {
            system.choices_to(site, step).into_iter().map(|choice| (rank, choice)).collect()
        }
        Edge::Rest(state, rest) => {
            let restless = (0..system.context.size()).filter(|&rank| state[rank] != rest[rank]);
            let edges = restless.map(|rank| {
                Edge::Move(rank, state[rank], Move { target: rest[rank], sent: NOTHING })
            });
            [edges.flat_map(|edge| steps_of(system, &edge)).collect(), alarms(system, rest)]
                .concat()
        }
        Edge::Flawed(ref steps) => steps.clone(),
    }
}
