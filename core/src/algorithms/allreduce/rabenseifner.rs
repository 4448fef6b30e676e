//! Rabenseifner's allreduce: reduce-scatter by recursive halving, then the same rounds backwards.
//!
//! Cost, with `f = (p-1)/p`: `2 lg p·α + 2fnβ + fnγ`, plus `2α + 2nβ + nγ` to pair ranks up if `p`
//! is no power of two. Its reduction tree is that of recursive doubling, so their bits agree.

use crate::algorithms::prelude::*;

pub static ALGORITHM: Algorithm = Algorithm::new(Collective::Allreduce, "rabenseifner", plan)
    .costing(cost)
    .claiming(Order::Fixed)
    .with_spare_rows(|_| 0);

fn plan(plan: &mut PlanBuilder, me: Rank, group: Group) {
    let core = CoreGroup::of(group);
    plan.split(core.seats());
    if let Some(seat) = core.reduce_pairs(plan, me) {
        core.reduce_by_halving(plan, seat);
        for Halving { partner, kept, given } in core.halvings(seat).rev() {
            plan.send(partner, kept);
            plan.recv(partner, given);
        }
    }
    core.tell_mates(plan, me, plan.all());
}

fn cost(size: usize) -> Cost {
    CoreGroup::cost(size, Cost { rounds: 2, sent: 2.0, reduced: 1.0 }, |seats| Cost {
        rounds: 2 * lg(seats),
        sent: 2.0 * others_share(seats),
        reduced: others_share(seats),
    })
}
