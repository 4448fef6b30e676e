//! Pairwise exchange: every block goes straight to its owner, two at a time.
//!
//! Cost, with `f = (p-1)/p`: `(p-1)α + fnβ` at every `p`. The fewest bytes, so it is for large `n`.

use crate::plan::algorithms::prelude::*;

pub static ALGORITHM: Algorithm = Algorithm::new(Collective::Alltoall, "pairwise", plan)
    .costing(cost)
    .symmetric()
    .with_spare_rows(|_| 0);

/// Enough to keep a link busy. With more, grants decide the order, and all send to one rank at once.
pub const SEND_WINDOW: usize = 2;

fn plan(plan: &mut PlanBuilder, me: Rank, group: Group) {
    plan.limit_sends(SEND_WINDOW);
    for to in (1..group.size()).map(|hops| group.ahead(me, hops)) {
        plan.send(to, Blocks::one(to).input());
    }
    for from in (1..group.size()).map(|hops| group.behind(me, hops)) {
        plan.recv(from, Blocks::one(from));
    }
}

fn cost(size: usize) -> Cost {
    Cost::new(size - 1, others_share(size), 0.0)
}
