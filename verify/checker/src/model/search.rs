//! A depth-first search of all states, which so also finds cycles.

use rankwise_core::Rank;
use rustc_hash::FxHashMap;

use super::{
    Counterexample, Coverage, MOST_RANKS, Scenario, Stall, Unchanged, Verdict, Wrapper,
    node::{Context, Event},
    script::Script,
    story::{Stage, Step},
    system::{Halt, Move, NOTHING, State, System},
    workload::Workload,
};
use crate::terms::Terms;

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
#[derive(Clone, Copy)]
enum Edge {
    Move(Rank, Move),
    /// All ranks come to rest, in this state, and then their timers fire.
    Stall(State),
}

/// A state on the search's path, with the edges that have yet to be followed, and the one being.
struct Visit {
    state: State,
    untried: Vec<Edge>,
    followed: Option<Edge>,
}

enum Stop {
    /// A flaw is at the end of the path and then these steps.
    Flawed(Vec<Step>),
    OutOfBudget,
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

    pub(super) fn stage<'s>(
        &'s self,
        scenario: &Scenario,
        workload: &'s mut dyn Workload,
    ) -> Stage<'s> {
        assert!(scenario.calls.len() <= MOST_RANKS, "callers keep to the rank limit");
        let context = Context {
            size: scenario.calls.len(),
            limits: scenario.limits,
            overlap: scenario.overlap,
            fault: scenario.fault,
            wrapper: self.wrapper,
            workload,
            terms: Terms::new(),
            packets: Default::default(),
            met: Default::default(),
        };
        Stage {
            system: System::new(context, self.is_reduced, self.budget),
            stall: scenario.stall,
            longest_run: 4 * self.budget.min(25_000) + 100,
        }
    }

    pub(super) fn explore(&self, scenario: &Scenario, workload: &mut dyn Workload) -> Verdict {
        let mut stage = self.stage(scenario, workload);
        if let Err(counterexample) = stage.retell("") {
            return Verdict::Refuted(counterexample);
        }
        // Whether each state is on the path.
        let mut visited = FxHashMap::default();
        let mut path = Vec::new();
        let stop = self.walk(&mut stage, &mut visited, &mut path).err();
        let states = visited.len() + stage.system.sites_visited();
        let coverage = Coverage { states, met: stage.system.context.met.clone() };
        match stop {
            None => Verdict::Proved(coverage),
            Some(Stop::OutOfBudget) => Verdict::Incomplete(coverage),
            Some(Stop::Flawed(last_steps)) => {
                let edges = path.iter().filter_map(|visit| Some((visit.state, visit.followed?)));
                let steps =
                    edges.flat_map(|(state, edge)| steps_of(&mut stage.system, state, edge));
                let steps = steps.chain(last_steps).collect();
                Verdict::Refuted(stage.tell(steps))
            }
        }
    }

    fn walk(
        &self,
        stage: &mut Stage<'_>,
        visited: &mut FxHashMap<State, bool>,
        path: &mut Vec<Visit>,
    ) -> Result<(), Stop> {
        let mut state = stage.system.start();
        loop {
            match visited.get(&state) {
                Some(true) => return Err(Stop::Flawed(Vec::new())),
                Some(false) => {}
                None => {
                    visited.insert(state, true);
                    let states = visited.len() + stage.system.sites_visited();
                    if states > self.budget {
                        return Err(Stop::OutOfBudget);
                    }
                    if visited.len().is_multiple_of(1024) {
                        (self.progress)(states);
                    }
                    path.push(Visit { state, untried: edges_from(stage, state)?, followed: None });
                }
            }
            while let Some(done) = path.pop_if(|visit| visit.untried.is_empty()) {
                visited.insert(done.state, false);
            }
            let Some(visit) = path.last_mut() else { return Ok(()) };
            visit.followed = visit.untried.pop();
            state = match visit.followed {
                Some(Edge::Move(rank, step)) => stage.system.after(visit.state, rank, step),
                Some(Edge::Stall(rest)) => fire_timers(&mut stage.system, rest)?,
                None => visit.state,
            };
        }
    }
}

/// The edges from `state`. Each way of coming to rest from there is judged on the spot.
fn edges_from(stage: &mut Stage<'_>, state: State) -> Result<Vec<Edge>, Stop> {
    let system = &mut stage.system;
    let (mut edges, mut rests) = (Vec::new(), vec![state]);
    for rank in 0..system.context.size {
        let options = system.options(state[rank]).map_err(|halt| match halt {
            Halt::Flawed(events) => {
                Stop::Flawed(events.into_iter().rev().map(|event| (rank, event)).collect())
            }
            Halt::OutOfBudget => Stop::OutOfBudget,
        })?;
        edges.extend(options.moves.iter().map(|&step| Edge::Move(rank, step)));
        let resting = |mut rest: State, site| {
            rest[rank] = site;
            rest
        };
        rests = rests
            .iter()
            .flat_map(|&rest| options.rests.iter().map(move |&site| resting(rest, site)))
            .collect();
    }
    for rest in rests {
        let is_stalled = rest[..system.context.size].iter().any(|&site| system.is_waiting(site));
        if is_stalled && stage.stall == Stall::FiresTimers {
            edges.push(Edge::Stall(rest));
        } else if system.judge(rest).is_err() {
            return Err(Stop::Flawed(steps_to_rest(system, state, rest)));
        }
    }
    Ok(edges)
}

fn fire_timers(system: &mut System<'_>, rest: State) -> Result<State, Stop> {
    alarms(system, rest).into_iter().try_fold(rest, |state, (rank, event)| {
        let step = system.step(state[rank], event).map_err(|_| Stop::Flawed(Vec::new()))?;
        Ok(system.after(state, rank, step))
    })
}

/// The timers that fire when the job has stalled in `rest`.
pub(super) fn alarms(system: &System<'_>, rest: State) -> Vec<Step> {
    let waiting = (0..system.context.size).filter(|&rank| system.is_waiting(rest[rank]));
    waiting.map(|rank| (rank, Event::Alarm)).collect()
}

fn steps_of(system: &mut System<'_>, state: State, edge: Edge) -> Vec<Step> {
    match edge {
        Edge::Move(rank, step) => {
            system.events_to(state[rank], step).into_iter().map(|event| (rank, event)).collect()
        }
        Edge::Stall(rest) => [steps_to_rest(system, state, rest), alarms(system, rest)].concat(),
    }
}

fn steps_to_rest(system: &mut System<'_>, state: State, rest: State) -> Vec<Step> {
    let restless = (0..system.context.size).filter(|&rank| state[rank] != rest[rank]);
    let edges = restless.map(|rank| Edge::Move(rank, Move { target: rest[rank], sent: NOTHING }));
    edges.flat_map(|edge| steps_of(system, state, edge)).collect()
}
