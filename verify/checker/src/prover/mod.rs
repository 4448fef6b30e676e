//! The schedule proof: one algorithm at one rank count, for every length and every interleaving.
//!
//! If every send has its receive, no steps wait for each other even with no buffering at all, and
//! no two unordered steps conflict on a block, then all interleavings compute the same. One
//! symbolic run so decides them all.

mod graph;
mod races;
mod refutation;
mod spec;
mod symbolic;
mod terms;
mod traffic;

use std::sync::Arc;

use rankwise_core::{
    Collective, MAX_RANKS, Rank,
    plan::{Algorithm, Form, Hosts, Order, Plan, Space},
    types::Group,
};

use self::graph::HappensBefore;
pub(crate) use self::terms::{Node, Term, Terms};
pub use self::{
    refutation::{Flaw, Refutation},
    spec::Spec,
    traffic::Traffic,
};

/// The steps, or the blocks, of all ranks together that a user's proof may have: about 6 GB.
const MOST_STEPS: usize = 20_000_000;

/// The size of what was proved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Proof {
    /// The steps of all ranks, in the collective's plainest form.
    pub steps: usize,
    /// The messages among them.
    pub messages: usize,
    #[doc(hidden)]
    pub traffic: Traffic,
}

/// Proves that `algorithm` is right on `ranks` ranks, for every length and every interleaving, in
/// every form of its collective. Where that has no root, pass 0. A proof of more than 20 million
/// steps, which a ring has at 2300 ranks, is refused.
pub fn prove_algorithm(
    algorithm: &Algorithm,
    ranks: usize,
    root: usize,
) -> Result<Proof, Refutation> {
    if !(1..=MAX_RANKS).contains(&ranks) || root >= ranks {
        let explanation = format!(
            "the prover takes 1 to {MAX_RANKS} ranks and one of them as root, not {ranks} and {root}"
        );
        return Err(Refutation::new(Flaw::Malformed, explanation));
    }
    let group = Group::new(ranks, if algorithm.collective().has_root() { root } else { 0 });
    let form = Form::all(algorithm.collective()).next().unwrap_or_default();
    let typical = algorithm.plan(algorithm.collective(), form, group.ahead(root, ranks / 2), group);
    let steps = ranks * typical.map_or(0, |plan| plan.steps().len().max(plan.blocks() as usize));
    if steps > MOST_STEPS {
        return Err(Refutation::new(
            Flaw::Malformed,
            format!("the prover takes {MOST_STEPS} steps, not {steps}"),
        ));
    }
    let proof = prove(algorithm.collective(), algorithm, group)?;
    for &uneven in Collective::ALL.iter().filter(|&&other| other != algorithm.collective()) {
        if algorithm.serves(uneven) {
            prove(uneven, algorithm, group)
                .map_err(|flaw| flaw.within(format_args!("in {uneven}, unless `even_only`,")))?;
        }
    }
    Ok(proof)
}

/// Proves `algorithm` for `collective` on `group`, in every form in which that can be called.
pub fn prove(
    collective: Collective,
    algorithm: &Algorithm,
    group: Group,
) -> Result<Proof, Refutation> {
    let forms: Vec<Form> = Form::all(collective).collect();
    let prove_all = |forms: &[Form]| -> Result<Vec<Proof>, Refutation> {
        forms.iter().map(|&form| prove_form(collective, algorithm, group, form)).collect()
    };
    // Two threads and no more, as each form of a large proof takes much memory.
    let (ours, theirs) = forms.split_at(forms.len().div_ceil(2));
    std::thread::scope(|scope| {
        let helper = scope.spawn(|| prove_all(theirs));
        let proofs = prove_all(ours);
        let others = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        proofs.and_then(|proofs| others.map(|_| proofs[0]))
    })
}

/// Proves `algorithm` for `collective` on `group`, in one form.
pub fn prove_form(
    collective: Collective,
    algorithm: &Algorithm,
    group: Group,
    form: Form,
) -> Result<Proof, Refutation> {
    prove_on(None, collective, algorithm, group, form)
}

/// The same, where it is known which ranks share a host.
pub fn prove_on(
    hosts: Option<Arc<Hosts>>,
    collective: Collective,
    algorithm: &Algorithm,
    group: Group,
    form: Form,
) -> Result<Proof, Refutation> {
    let plan = |rank| algorithm.plan_on(hosts.clone(), collective, form, rank, group);
    let plans: Result<Vec<Plan>, _> = (0..group.size()).map(plan).collect();
    let plans = plans.map_err(|error| Refutation::new(Flaw::Malformed, error.to_string()))?;
    check_scratch(&plans, algorithm.scratch_rows(form, group.size()))?;
    prove_plans(&Spec { collective, form, order: algorithm.order(), group }, &plans)
}

/// Proves that `plans`, one for each rank, compute `spec`.
pub fn prove_plans(spec: &Spec, plans: &[Plan]) -> Result<Proof, Refutation> {
    if let Some(rank) = plans.iter().position(|plan| plan.blocks() != plans[0].blocks()) {
        let (blocks, theirs) = (plans[0].blocks(), plans[rank].blocks());
        let explanation =
            format!("rank 0 cuts the data into {blocks} blocks, rank {rank} into {theirs}");
        return Err(Refutation::new(Flaw::Malformed, explanation));
    }
    let graph = HappensBefore::of(plans)?;
    let order = graph.sorted()?;
    races::check(plans)?;
    symbolic::check(spec, plans, &order)?;
    let steps = plans.iter().map(|plan| plan.steps().len()).sum();
    Ok(Proof { steps, messages: steps - order.len(), traffic: Traffic::of(plans, &order) })
}

/// Proves that ranks compute `spec` if each does what rank 0 does in `plan`, with all numbers turned by its own.
///
/// It takes the time of one rank. That [`Plan`] turns its numbers so is left to the other proofs.
pub fn prove_symmetric(spec: &Spec, plan: &Plan) -> Result<(), Refutation> {
    use Collective::{Allgather, Allreduce, Alltoall, ReduceScatter};
    let is_rootless =
        matches!(spec.collective.regular(), Allgather | Allreduce | Alltoall | ReduceScatter);
    if !is_rootless || spec.order != Order::Any || plan.blocks() as usize != spec.group.size() {
        let explanation =
            "symmetry takes one block a rank, and neither a root nor an order of ranks";
        return Err(Refutation::new(Flaw::Malformed, explanation));
    }
    let (order, plans) = (HappensBefore::of_symmetric(plan)?.sorted()?, std::slice::from_ref(plan));
    races::check(plans)?;
    symbolic::check(spec, plans, &order)
}

/// Slices are sized on the strength of this bound.
fn check_scratch(plans: &[Plan], rows: usize) -> Result<(), Refutation> {
    for (rank, plan) in plans.iter().enumerate() {
        let spaces = [Space::Work, Space::Spare, Space::Exchange];
        let used: usize = spaces.iter().map(|&space| plan.scratch(space).len()).sum();
        let allowed = rows * plan.blocks() as usize;
        // Symmetric plans number their spare blocks from their own rank on.
        if used > allowed || plan.scratch(Space::Spare).end as usize > allowed + plans.len() {
            let explanation = format!(
                "rank {rank} needs more than {allowed} blocks of scratch; see `with_spare_rows`"
            );
            return Err(Refutation::new(Flaw::Overrun, explanation));
        }
    }
    Ok(())
}

/// One step of one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Site {
    rank: u32,
    step: u32,
}

impl Site {
    fn new(rank: Rank, step: u32) -> Self {
        Self { rank: rank as u32, step }
    }

    fn step(self, plans: &[Plan]) -> rankwise_core::plan::Step {
        plans[self.rank as usize].step(self.step)
    }

    fn describe(self, plans: &[Plan]) -> String {
        format!("rank {}, step {} ({})", self.rank, self.step, self.step(plans))
    }
}

/// A row of cells for each space, long enough for every block that `plan` names.
fn cells_for<T: Clone>(plan: &Plan, blank: T) -> [Vec<T>; Space::COUNT] {
    let mut cells: [Vec<T>; Space::COUNT] = Default::default();
    for space in [Space::Input, Space::Work, Space::Output, Space::Spare, Space::Exchange] {
        let is_used =
            space == Space::Work || [plan.role().source, plan.role().target].contains(&space);
        let len = if is_used { plan.blocks() } else { plan.scratch(space).end };
        cells[space as usize] = vec![blank.clone(); len as usize];
    }
    cells
}
