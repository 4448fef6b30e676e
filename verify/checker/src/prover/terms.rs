//! Symbolic values: who contributed what, and in which order it was reduced.

use rankwise_core::{Rank, op::Side, plan::Effect};
use rustc_hash::FxHashMap;

/// A value. Two are equal exactly if their expression trees are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term(u32);

impl Term {
    pub const UNDEFINED: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Undefined,
    /// What `rank` brought as its block or element number `item`.
    Brought {
        rank: u32,
        item: u32,
    },
    Reduced(Term, Term),
    Imported(Term),
    Exported(Term),
    /// With so many added to each of its ranks and items, going round. It is never 0, and never nested.
    Turned(Term, u32),
}

pub(crate) struct Terms {
    nodes: Vec<Node>,
    known: FxHashMap<Node, Term>,
}

impl Terms {
    pub fn new() -> Self {
        Self { nodes: vec![Node::Undefined], known: FxHashMap::default() }
    }

    pub fn node(&self, term: Term) -> Node {
        self.nodes[term.0 as usize]
    }

    pub fn term(&mut self, node: Node) -> Term {
        *self.known.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            Term(self.nodes.len() as u32 - 1)
        })
    }

    /// A new contribution. Ask once for each.
    pub fn brought(&mut self, rank: Rank, item: u32) -> Term {
        self.nodes.push(Node::Brought { rank: rank as u32, item });
        Term(self.nodes.len() as u32 - 1)
    }

    /// What `effect` leaves where `incoming` lands. `own` is the other operand, if it has one.
    pub fn apply(&mut self, effect: Effect, own: Term, incoming: Term) -> Term {
        match effect {
            Effect::Copy => incoming,
            // The turn stays outermost, so that equal values are equal terms.
            Effect::Import | Effect::Export
                if let Node::Turned(inner, by) = self.node(incoming) =>
            {
                let converted = self.apply(effect, own, inner);
                self.term(Node::Turned(converted, by))
            }
            Effect::Import => self.term(Node::Imported(incoming)),
            Effect::Export => self.term(Node::Exported(incoming)),
            Effect::Fold(side) | Effect::FoldWithInput(side) => self.term(match side {
                Side::Left => Node::Reduced(incoming, own),
                Side::Right => Node::Reduced(own, incoming),
            }),
        }
    }

    /// What rank `by` of `size` has, where rank 0 of a symmetric plan has `term`.
    pub fn turned(&mut self, term: Term, by: u32, size: u32) -> Term {
        let (inner, before) =
            if let Node::Turned(inner, by) = self.node(term) { (inner, by) } else { (term, 0) };
        match (before + by) % size {
            0 => inner,
            by => self.term(Node::Turned(inner, by)),
        }
    }

    /// The same tree as [`Self::turned`], with no [`Node::Turned`] in it.
    pub fn spelled_out(
        &mut self,
        term: Term,
        by: u32,
        size: u32,
        known: &mut FxHashMap<(Term, u32), Term>,
    ) -> Term {
        if let Some(&plain) = known.get(&(term, by)) {
            return plain;
        }
        let node = self.node(term);
        let mut plain = |term, more| self.spelled_out(term, (by + more) % size, size, known);
        let node = match node {
            Node::Undefined => return term,
            Node::Turned(inner, more) => return plain(inner, more),
            Node::Brought { rank, item } => {
                Node::Brought { rank: (rank + by) % size, item: (item + by) % size }
            }
            Node::Reduced(left, right) => Node::Reduced(plain(left, 0), plain(right, 0)),
            Node::Imported(inner) => Node::Imported(plain(inner, 0)),
            Node::Exported(inner) => Node::Exported(plain(inner, 0)),
        };
        *known.entry((term, by)).or_insert(self.term(node))
    }

    /// The operands of a tree of reductions, from left to right. `enter` can skip a subtree.
    pub fn operands(
        &self,
        term: Term,
        mut enter: impl FnMut(Term) -> bool,
    ) -> impl Iterator<Item = Term> {
        let mut pending = vec![term];
        std::iter::from_fn(move || {
            loop {
                let term = pending.pop()?;
                match self.node(term) {
                    _ if !enter(term) => {}
                    Node::Reduced(left, right) => pending.extend([right, left]),
                    _ => return Some(term),
                }
            }
        })
    }
}
