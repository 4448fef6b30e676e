//! Trees over the ranks of a group.

use core::cmp::Ordering;

use crate::{
    Rank,
    schedule::{Blocks, PlanBuilder, Side},
};

/// A rank's place in a binary tree whose in-order walk is rank order.
pub(super) struct BinaryNode {
    pub parent: Option<Rank>,
    pub children: [Option<Rank>; 2],
}

impl BinaryNode {
    /// The place of `me` in a tree over `size` ranks, whose leaves are the even ranks.
    pub fn of(me: Rank, size: usize) -> Self {
        // A subtree's top has a full subtree on its left, which is what makes the leaves even.
        let top =
            |start: Rank, end: Rank| (end - start).checked_ilog2().map(|lg| start + (1 << lg) - 1);
        let (mut start, mut end, mut parent) = (0, size, None);
        while let Some(node) = top(start, end) {
            match me.cmp(&node) {
                Ordering::Less => end = node,
                Ordering::Greater => start = node + 1,
                Ordering::Equal => break,
            }
            parent = Some(node);
        }
        Self { parent, children: [top(start, me), top(me + 1, end)] }
    }

    /// Reduces `blocks` towards the top of the tree, then passes the result back down.
    pub fn allreduce(&self, plan: &mut PlanBuilder, blocks: Blocks) {
        for (child, side) in self.children.into_iter().zip([Side::Left, Side::Right]) {
            if let Some(child) = child {
                plan.recv_reduce(child, blocks, side);
            }
        }
        if let Some(parent) = self.parent {
            plan.send(parent, blocks);
            plan.recv(parent, blocks);
        }
        for child in self.children.into_iter().flatten() {
            plan.send(child, blocks);
        }
    }
}
