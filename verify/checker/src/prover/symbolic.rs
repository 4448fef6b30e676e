//! Runs all ranks' plans once, on symbolic blocks, and compares the results with the spec.

use rankwise_core::{
    Collective, Rank,
    plan::{Effect, Plan, Space, Span, Step},
};

use super::{
    Site, cells_for,
    graph::Transfer,
    refutation::{Flaw, Refutation},
    spec::Spec,
    terms::{Term, Terms},
};

struct Memory<'a> {
    spec: &'a Spec,
    /// One for each rank, or else rank 0's of a symmetric algorithm.
    plans: &'a [Plan],
    terms: Terms,
    /// By rank, space and block.
    cells: Vec<[Vec<Term>; Space::COUNT]>,
}

pub(super) fn check(spec: &Spec, plans: &[Plan], order: &[Transfer]) -> Result<(), Refutation> {
    let mut memory = Memory { spec, plans, terms: Terms::new(), cells: Vec::new() };
    for (rank, plan) in plans.iter().enumerate() {
        let mut cells = cells_for(plan, Term::UNDEFINED);
        for block in plan.role().input.clone() {
            cells[plan.role().source as usize][block as usize] = memory.terms.brought(rank, block);
        }
        memory.cells.push(cells);
    }
    order.iter().try_for_each(|transfer| memory.carry_out(transfer))?;
    if memory.is_symmetric() {
        return memory.check_symmetric_results();
    }
    (0..plans.len()).try_for_each(|rank| memory.check_results(rank))
}

impl Memory<'_> {
    fn is_symmetric(&self) -> bool {
        self.plans.len() < self.spec.group.size()
    }

    fn carry_out(&mut self, &Transfer { source, target }: &Transfer) -> Result<(), Refutation> {
        let (Step::Send { from, .. } | Step::Local { from, .. }) = source.step(self.plans) else {
            unreachable!("a transfer starts at a send or a local step")
        };
        let (Step::Recv { into, effect, .. } | Step::Local { into, effect, .. }) =
            target.step(self.plans)
        else {
            unreachable!("a transfer ends at a receive or a local step")
        };
        let blocks = self.plans[0].blocks();
        // Rank 0 gets what its sender has: its own, turned by that rank's number.
        let turn =
            target.step(self.plans).peer().filter(|_| self.is_symmetric()).unwrap_or(0) as u32;
        let same_length = |(one, other)| {
            self.length(source.rank + turn, from, one + turn)
                == self.length(target.rank, into, other)
        };
        if from.count != into.count
            || !from.numbers(blocks).zip(into.numbers(blocks)).all(same_length)
        {
            let (source, target) = (source.describe(self.plans), target.describe(self.plans));
            let explanation =
                format!("{source} and {target} name blocks that may differ in length");
            return Err(Refutation::new(Flaw::Lengths, explanation));
        }
        for (read, written) in from.numbers(blocks).zip(into.numbers(blocks)) {
            let sent = self.read(source, from.space, read)?;
            let incoming = if turn > 0 { self.terms.turned(sent, turn, blocks) } else { sent };
            let own = match effect {
                Effect::Fold(_) => self.read(target, into.space, written)?,
                Effect::FoldWithInput(_) => self.read(target, Space::Input, written)?,
                _ => Term::UNDEFINED,
            };
            self.cells[target.rank as usize][into.space as usize][written as usize] =
                self.terms.apply(effect, own, incoming);
        }
        Ok(())
    }

    /// Two blocks are equally long in every call exactly if this is the same for both.
    fn length(&self, rank: u32, span: Span, number: u32) -> (u32, u32) {
        let block = number % self.plans[0].blocks();
        match self.spec.collective {
            Collective::Alltoall => (0, 0),
            Collective::Alltoallv if span.space == Space::Input => (rank, block),
            Collective::Alltoallv => (block, rank),
            _ => (block, 0),
        }
    }

    fn read(&self, site: Site, space: Space, number: u32) -> Result<Term, Refutation> {
        let cell = self.cells[site.rank as usize][space as usize].get(number as usize);
        cell.copied().filter(|&term| term != Term::UNDEFINED).ok_or_else(|| {
            let explanation = format!(
                "{} reads block {number} before anything is there",
                site.describe(self.plans)
            );
            Refutation::new(Flaw::Undefined, explanation)
        })
    }

    /// What a collective asks of any rank is what it asks of rank 0, turned.
    fn check_symmetric_results(&mut self) -> Result<(), Refutation> {
        let (role, size) = (self.plans[0].role(), self.plans[0].blocks());
        let results = &self.cells[0][role.target as usize];
        for block in role.output.clone() {
            let result = results[block as usize];
            // Then every rank has the same tree for a block, and it is right if the first is.
            let verdict = if self.spec.collective == Collective::Allreduce && block > 0 {
                let is_alike = result == self.terms.turned(results[0], block, size);
                is_alike.then_some(()).ok_or_else(Refutation::disagreement)
            } else {
                let plain = self.terms.spelled_out(result, 0, size, &mut Default::default());
                let (ranks, item) = self.spec.origin(0, block);
                self.spec.check(&self.terms, plain, ranks, item)
            };
            verdict
                .map_err(|flaw| flaw.within(format_args!("block {block} of rank 0's result")))?;
        }
        Ok(())
    }

    fn check_results(&self, rank: Rank) -> Result<(), Refutation> {
        let role = self.plans[rank].role();
        let must_agree = rank > 0 && self.spec.collective == Collective::Allreduce;
        for block in role.output.clone() {
            let result_on = |rank: Rank| self.cells[rank][role.target as usize][block as usize];
            if must_agree && result_on(rank) == result_on(0) {
                continue;
            }
            let (ranks, item) = self.spec.origin(rank, block);
            let mut verdict = self.spec.check(&self.terms, result_on(rank), ranks, item);
            if must_agree {
                verdict = verdict.and(Err(Refutation::disagreement()));
            }
            if self.spec.collective == Collective::Barrier {
                let subject = format_args!(
                    "a barrier passes on news by `recv_reduce`, and the block of rank {rank}"
                );
                return verdict.map_err(|flaw| flaw.within(subject));
            }
            verdict.map_err(|flaw| {
                flaw.within(format_args!("block {block} of rank {rank}'s result"))
            })?;
        }
        Ok(())
    }
}
