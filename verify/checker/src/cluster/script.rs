//! A scenario's calls on symbolic data, judged by each collective's [`Spec`].

use rankwise_core::{
    Collective, Error, ErrorKind, Rank, Result,
    plan::{Call, Layout, Offsets, Role, Space},
    types::{Element, Group},
};

use super::{
    scenario::{Fault, Scenario, ScriptedCall},
    workload::{Next, Position, Workload},
};
use crate::{
    Table,
    prover::{Flaw, Node, Refutation, Spec, Term, Terms},
};

/// How each finished call ended, by call: with its result, or in an error.
type History = Vec<(u64, Option<Vec<Term>>)>;

pub(super) struct Script<'a> {
    scenario: &'a Scenario,
    histories: Table<History>,
}

/// One call, as one rank makes it.
struct Part {
    scripted: ScriptedCall,
    number: u64,
    rank: Rank,
    group: Group,
}

impl Part {
    fn blocks(&self) -> u32 {
        if self.scripted.collective.has_block_per_rank() { self.group.size() as u32 } else { 1 }
    }

    fn role(&self) -> Role {
        Role::of(self.scripted.collective, self.scripted.form, self.rank, self.group, self.blocks())
    }

    /// How long `block` of `owner` is. In a `v` form lengths vary, and some are 0.
    fn length(&self, owner: Rank, block: u32) -> usize {
        let ScriptedCall { collective, count, .. } = self.scripted;
        match collective {
            Collective::Alltoallv => count - (2 * owner + block as usize) % (count + 1),
            _ if collective != collective.regular() => count - block as usize % (count + 1),
            _ => count,
        }
    }

    /// A number for one element that a rank brings, unlike those of other calls.
    fn item(&self, block: u32, offset: usize) -> u32 {
        self.number as u32 * 10_000 + block * 100 + offset as u32
    }

    fn spec(&self) -> Spec {
        let ScriptedCall { collective, form, algorithm, .. } = self.scripted;
        Spec { collective, form, order: algorithm.order(), group: self.group }
    }

    /// For each element of the result, the ranks and the item that it must be made of.
    fn origins(&self) -> impl Iterator<Item = (std::ops::Range<Rank>, u32)> {
        self.role().output.flat_map(move |block| {
            let (ranks, theirs) = self.spec().origin(self.rank, block);
            (0..self.length(ranks.start, theirs))
                .map(move |at| (ranks.clone(), self.item(theirs, at)))
        })
    }

    fn begin(&self, terms: &mut Terms) -> Next {
        let ScriptedCall { collective, algorithm, root, form, operation, count } = self.scripted;
        let offsets = |length: &dyn Fn(u32) -> usize| Offsets::of((0..self.blocks()).map(length));
        let layout = match collective {
            Collective::Alltoallv => Layout::Pairwise {
                input: offsets(&|block| self.length(self.rank, block)),
                output: offsets(&|block| self.length(block as Rank, self.rank as u32)),
            },
            // Only the root need know the others' counts.
            Collective::Gatherv | Collective::Scatterv if algorithm.name() == "linear" => {
                let is_known = |block| self.rank == root || block as Rank == self.rank;
                let known =
                    offsets(&|block| if is_known(block) { self.length(0, block) } else { 0 });
                Layout::Pairwise { input: known.clone(), output: known }
            }
            _ if collective != collective.regular() => {
                Layout::Uneven(offsets(&|block| self.length(0, block)))
            }
            _ => Layout::Even(count * self.blocks() as usize),
        };
        let items = self.role().input.flat_map(|block| {
            (0..self.length(self.rank, block)).map(move |offset| self.item(block, offset))
        });
        let brought = items.map(|item| terms.term(Node::Brought { rank: self.rank as u32, item }));
        let (mut input, mut output) = (brought.collect(), Vec::new());
        if self.role().source != Space::Input {
            std::mem::swap(&mut input, &mut output);
        }
        output.resize(self.origins().count(), Term::UNDEFINED);
        let (on_device, element, width) = (false, Element::F32, 4);
        let call = Call {
            collective,
            algorithm,
            root,
            form,
            on_device,
            element,
            width,
            operation,
            layout,
        };
        Next::Call { call, input, output }
    }
}

impl<'a> Script<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self { scenario, histories: Table::from_iter([History::new()]) }
    }

    fn part(&self, rank: Rank, number: u64) -> Option<Part> {
        let scripted = self.scenario.calls[rank][number as usize]?;
        let group = Group::new(self.scenario.calls.len(), scripted.root);
        Some(Part { scripted, number, rank, group })
    }

    /// Whether the ranks' calls differ, or one has wrong arguments.
    fn has_mismatch(&self) -> bool {
        let shown = |calls: &Vec<_>| format!("{calls:?}");
        self.scenario.calls.iter().any(|calls| shown(calls) != shown(&self.scenario.calls[0]))
    }

    fn is_due(&self, error: &Error) -> bool {
        match (self.scenario.fault, error.kind()) {
            (Fault::Crash(victim), ErrorKind::PeerLost)
            | (Fault::Freeze(victim), ErrorKind::Timeout) => error.ranks() == [victim],
            // A timer that fires early may name any peer that has yet to answer.
            (Fault::Timer(_), ErrorKind::Timeout) => true,
            (_, ErrorKind::Mismatch | ErrorKind::InvalidArgument) => self.has_mismatch(),
            _ => false,
        }
    }
}

impl Workload for Script<'_> {
    fn next(
        &mut self,
        terms: &mut Terms,
        rank: Rank,
        _: Position,
        started: u64,
    ) -> Result<Next, Refutation> {
        if started as usize == self.scenario.calls[rank].len() {
            return Ok(Next::Return);
        }
        let rejection = || Next::Reject(Error::invalid("its arguments are wrong"));
        Ok(self.part(rank, started).map_or_else(rejection, |part| part.begin(terms)))
    }

    fn finish(
        &mut self,
        terms: &Terms,
        rank: Rank,
        position: Position,
        call: u64,
        result: Result<Vec<Term>>,
    ) -> Result<Position, Refutation> {
        match (&result, self.part(rank, call)) {
            (Ok(output), Some(part)) => {
                for (index, (&term, (ranks, item))) in output.iter().zip(part.origins()).enumerate()
                {
                    part.spec().check(terms, term, ranks, item).map_err(|flaw| {
                        flaw.within(format_args!(
                            "element {index} of rank {rank}'s result of call {call}"
                        ))
                    })?;
                }
            }
            (Err(error), _) if !self.is_due(error) => {
                let explanation = format!("call {call} fails on rank {rank} with {error:?}");
                return Err(Refutation::new(Flaw::WrongError, explanation));
            }
            _ => {}
        }
        let mut history = self.histories[position as usize].clone();
        history.push((call, result.ok()));
        history.sort_by_key(|&(call, _)| call);
        Ok(self.histories.insert_full(history).0 as Position)
    }

    fn conclude(&mut self, positions: &[Position]) -> Result<(), Refutation> {
        let ends = || positions.iter().flat_map(|&position| &self.histories[position as usize]);
        if self.has_mismatch() && ends().all(|(_, result)| result.is_some()) {
            return Err(Refutation::new(Flaw::Unnoticed, "the calls differ, yet all succeed"));
        }
        for (call, result) in ends() {
            let is_shared = self
                .part(0, *call)
                .is_some_and(|part| part.scripted.collective == Collective::Allreduce);
            let differs = |(other, theirs): &(u64, Option<_>)| {
                other == call && theirs.is_some() && theirs != result
            };
            if is_shared && result.is_some() && ends().any(differs) {
                return Err(
                    Refutation::disagreement().within(format_args!("the result of call {call}"))
                );
            }
        }
        Ok(())
    }
}
