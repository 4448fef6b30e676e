//! Visits every state of a small [`Model`], breadth first and with no reduction.
//!
//! A proof shows three things. No reachable state or move breaks a safety property. Every state in
//! which no move is owed is a proper end. And no *fair* run avoids proper ends for ever, where a run
//! is fair unless some owed move is possible from some point on without a break and is never made.
//! It follows that a proper end can be reached from every reachable state.

use std::{
    collections::VecDeque,
    fmt::{self, Debug, Display},
    hash::Hash,
};

use petgraph::{
    algo::kosaraju_scc,
    graph::{DiGraph, NodeIndex},
    visit::EdgeRef,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Table, fingerprint};

/// A system whose every choice is a move.
pub trait Model {
    /// Two are taken for the same if they have the same [`fingerprint`].
    type State: Hash;
    /// Fairness is for each move, so one must mean the same in every state: no index into a queue.
    type Move: Debug + Eq + Hash;

    /// Where every run begins.
    fn initial(&self) -> Self::State;

    /// What can happen in `state`.
    fn moves(&self, state: &Self::State) -> Vec<Self::Move>;

    /// The state after `step`, or the name of a safety property that the step itself breaks.
    fn next(&self, state: &Self::State, step: &Self::Move) -> Result<Self::State, &'static str>;

    /// Whether a run may stop here. The search still goes on from it.
    fn is_proper_end(&self, state: &Self::State) -> bool;

    /// False for a move that progress must not depend on, such as a crash or an early timer.
    fn is_owed(&self, _step: &Self::Move) -> bool {
        true
    }

    /// What must hold in every state.
    fn always(&self) -> Vec<Property<'_, Self::State>> {
        Vec::new()
    }

    /// The hard cases, each of which must hold in some state.
    fn sometimes(&self) -> Vec<Property<'_, Self::State>> {
        Vec::new()
    }

    /// A move as a line of a counterexample.
    fn describe(&self, step: &Self::Move) -> String {
        format!("{step:?}")
    }
}

/// A named statement about one state.
pub struct Property<'a, S> {
    name: &'static str,
    holds: Box<dyn Fn(&S) -> bool + 'a>,
}

impl<'a, S> Property<'a, S> {
    /// The statement `name`, which is true where `holds` says so.
    pub fn new(name: &'static str, holds: impl Fn(&S) -> bool + 'a) -> Self {
        Self { name, holds: Box::new(holds) }
    }
}

/// How a search ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[allow(missing_docs)]
pub enum Outcome {
    /// All states were visited, nothing is wrong, and every hard case was met.
    Proved { states: usize },
    /// The same, except that these hard cases never came up.
    Vacuous { states: usize, unmet: Vec<&'static str> },
    /// The budget ran out, which proves nothing.
    Incomplete { states: usize },
    /// No shorter run shows the same defect.
    Refuted { defect: Defect, steps: Vec<String> },
}

/// What is wrong at the end of a counterexample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Defect {
    /// The safety property of this name does not hold.
    Broken(&'static str),
    /// No move is owed, yet this is no proper end.
    Deadlock,
    /// A fair run can go on for ever with only these moves.
    Livelock(Vec<String>),
}

/// Searches `model`, and gives up beyond `most_states`.
pub fn exhaust<M: Model>(model: &M, most_states: usize) -> Outcome {
    let (always, mut unmet) = (model.always(), model.sometimes());
    let mut search =
        Search { model, graph: DiGraph::new(), moves: Table::default(), causes: vec![None] };
    let (initial, root) = (model.initial(), search.graph.add_node(()));
    let mut seen = FxHashMap::from_iter([(fingerprint(&initial), root)]);
    let mut queue = VecDeque::from([(root, initial)]);
    while let Some((node, state)) = queue.pop_front() {
        if let Some(broken) = always.iter().find(|property| !(property.holds)(&state)) {
            return search.refute(Defect::Broken(broken.name), node, None);
        }
        unmet.retain(|property| !(property.holds)(&state));
        let (moves, is_end) = (model.moves(&state), model.is_proper_end(&state));
        if !is_end && !moves.iter().any(|step| model.is_owed(step)) {
            return search.refute(Defect::Deadlock, node, None);
        }
        for step in moves {
            let next = model.next(&state, &step);
            let step = search.moves.insert_full(step).0 as MoveId;
            let next = match next {
                Ok(next) => next,
                Err(name) => return search.refute(Defect::Broken(name), node, Some(step)),
            };
            let target = *seen.entry(fingerprint(&next)).or_insert_with(|| {
                let target = search.graph.add_node(());
                search.causes.push(Some((node, step)));
                queue.push_back((target, next));
                target
            });
            if !is_end {
                search.graph.add_edge(node, target, step);
            }
        }
        if seen.len() > most_states {
            return Outcome::Incomplete { states: seen.len() };
        }
    }
    let (states, unmet) = (seen.len(), Vec::from_iter(unmet.iter().map(|case| case.name)));
    match search.livelock() {
        Some(refuted) => refuted,
        None if unmet.is_empty() => Outcome::Proved { states },
        None => Outcome::Vacuous { states, unmet },
    }
}

type MoveId = u32;

struct Search<'a, M: Model> {
    model: &'a M,
    /// Proper ends have no edges out, so every cycle avoids them.
    graph: DiGraph<(), MoveId>,
    moves: Table<M::Move>,
    /// How each state was first reached.
    causes: Vec<Option<(NodeIndex, MoveId)>>,
}

impl<M: Model> Search<'_, M> {
    fn livelock(&self) -> Option<Outcome> {
        let mut components = kosaraju_scc(&self.graph);
        components.iter_mut().for_each(|component| component.sort_unstable());
        components.sort_unstable_by_key(|component| component[0]);
        components.iter().find_map(|component| {
            let moves = self.fair_tour(component)?.into_iter().map(|step| self.describe(step));
            Some(self.refute(Defect::Livelock(moves.collect()), component[0], None))
        })
    }

    /// The moves of a run round all of a sorted component, if that is fair. If it is not, the move that
    /// it neglects is possible in all these states and leaves them, so no smaller cycle is fair either.
    fn fair_tour(&self, component: &[NodeIndex]) -> Option<Table<MoveId>> {
        let edges = component.iter().flat_map(|&node| self.graph.edges(node));
        let inner = edges.filter(|edge| component.binary_search(&edge.target()).is_ok());
        let made: Table<MoveId> = inner.map(|edge| *edge.weight()).collect();
        if made.is_empty() {
            return None;
        }
        let possible = |node: NodeIndex| self.graph.edges(node).map(|edge| *edge.weight());
        let mut neglected: FxHashSet<MoveId> = possible(component[0])
            .filter(|step| !made.contains(step) && self.model.is_owed(&self.moves[*step as usize]))
            .collect();
        for &node in component {
            neglected.retain(|&step| possible(node).any(|other| other == step));
        }
        neglected.is_empty().then_some(made)
    }

    fn refute(&self, defect: Defect, end: NodeIndex, last: Option<MoveId>) -> Outcome {
        let cause = |node: NodeIndex| self.causes[node.index()];
        let causes = std::iter::successors(cause(end), |&(parent, _)| cause(parent));
        let backwards = last.into_iter().chain(causes.map(|(_, step)| step));
        let mut steps: Vec<String> = backwards.map(|step| self.describe(step)).collect();
        steps.reverse();
        Outcome::Refuted { defect, steps }
    }

    fn describe(&self, step: MoveId) -> String {
        self.model.describe(&self.moves[step as usize])
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proved { states } => write!(f, "proved in {states} states"),
            Self::Vacuous { states, unmet } => {
                write!(f, "none of {states} states is a case of: {}", unmet.join("; "))
            }
            Self::Incomplete { states } => write!(f, "incomplete after {states} states"),
            Self::Refuted { defect, steps } => {
                for (step, number) in steps.iter().zip(1..) {
                    writeln!(f, "{number:3}. {step}")?;
                }
                write!(f, "{defect}")
            }
        }
    }
}

impl Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(name) => write!(f, "Broken: {name}"),
            Self::Deadlock => f.write_str("Deadlock"),
            Self::Livelock(moves) => write!(f, "Livelock: {}", moves.join("; ")),
        }
    }
}
