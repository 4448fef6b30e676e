//! Ring allreduce: every block makes one lap to be reduced and a second to be shared.
//!
//! Cost, with `f = (p-1)/p`: `2(p-1)α + 2fnβ + fnγ` at every `p`. The fewest bytes possible, and
//! only between neighbours, but the most rounds.

use crate::algorithms::prelude::*;

pub static ALGORITHM: Algorithm =
    Algorithm::new(Collective::Allreduce, "ring", plan).costing(cost).symmetric().with_spare_rows(|_| 0);

fn plan(plan: &mut PlanBuilder, me: Rank, group: Group) {
    plan.split(group.size());
    let (next, previous) = (group.ahead(me, 1), group.behind(me, 1));
    let block = |hops| Blocks::one(group.behind(me, hops));
    for hops in 1..group.size() {
        plan.send(next, block(hops));
        plan.recv_reduce(previous, block(hops + 1), Side::Left);
    }
    for hops in 1..group.size() {
        plan.send(next, block(hops - 1));
        plan.recv(previous, block(hops));
    }
}

fn cost(size: usize) -> Cost {
    Cost { rounds: 2 * (size - 1), sent: 2.0 * others_share(size), reduced: others_share(size) }
}
