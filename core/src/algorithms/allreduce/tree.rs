//! Pipelined binary tree: slices are reduced on the way up while earlier ones come back down.
//!
//! Cost: at most `4⌊lg p⌋α + 3nβ + 2nγ`, as an inner rank talks to a parent and two children.
//! Data is reduced as it lands, so no scratch is needed however large `n` is.

use crate::algorithms::{prelude::*, trees::BinaryNode};

pub static ALGORITHM: Algorithm = Algorithm::new(Collective::Allreduce, "tree", plan)
    .costing(cost)
    .keeping_rank_order()
    .pipelined()
    .with_spare_rows(|_| 0);

fn plan(plan: &mut PlanBuilder, me: Rank, group: Group) {
    BinaryNode::of(me, group.size()).allreduce(plan, plan.all());
}

fn cost(size: usize) -> Cost {
    Cost { rounds: 4 * size.ilog2() as usize, sent: 3.0, reduced: 2.0 }
}
