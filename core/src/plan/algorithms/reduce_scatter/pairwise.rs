//! Pairwise exchange: every block goes straight to its owner, two at a time.
//!
//! Cost, with `f = (p-1)/p`: `(p-1)α + fnβ + fnγ` at every `p`. Contributions come in falling rank order,
//! going round, so those of higher ranks are reduced apart and joined on at the end.

use crate::plan::algorithms::{alltoall::pairwise::SEND_WINDOW, prelude::*};

pub static ALGORITHM: Algorithm = Algorithm::new(Collective::ReduceScatter, "pairwise", plan)
    .costing(cost)
    .keeping_rank_order()
    .with_spare_rows(|_| 1);

fn plan(plan: &mut PlanBuilder, me: Rank, group: Group) {
    let (own, higher, last) = (Blocks::one(me), Blocks::one(me).spare(), group.size() - 1);
    plan.limit_sends(SEND_WINDOW);
    for to in (1..group.size()).map(|hops| group.ahead(me, hops)) {
        plan.send(to, Blocks::one(to));
    }
    for from in (1..group.size()).map(|hops| group.behind(me, hops)) {
        if from == last {
            plan.recv(from, higher);
        } else {
            plan.recv_reduce(from, if from < me { own } else { higher }, Side::Left);
        }
    }
    if me < last {
        plan.reduce(higher, own, Side::Right);
    }
}

fn cost(size: usize) -> Cost {
    Cost::new(size - 1, others_share(size), others_share(size))
}
