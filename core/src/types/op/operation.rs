//! What ranks and plans know of an operator.

use serde::{Deserialize, Serialize};

/// An operator, as far as ranks can compare it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Operation {
    /// The collective does not reduce.
    None,
    Sum,
    Prod,
    Min,
    Max,
    Avg,
    BitAnd,
    BitOr,
    BitXor,
    SumInF32,
    /// A user's operator that allows any order.
    Commutative,
    /// A user's operator that needs rank order.
    Ordered,
    // MPI's, which brings their kernels.
    LogicalAnd,
    LogicalOr,
    LogicalXor,
    MinLoc,
    MaxLoc,
}

/// Which operand of a reduction the incoming data is. Lower ranks belong on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Side {
    /// `own = incoming ⊕ own`
    Left,
    /// `own = own ⊕ incoming`
    Right,
}

impl Side {
    /// The side that keeps rank order when data from `peer` meets that of `me`.
    pub fn of(peer: crate::Rank, me: crate::Rank) -> Self {
        if peer < me { Self::Left } else { Self::Right }
    }
}

/// What happens to elements on their way into and out of a reduction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Conversion {
    #[default]
    None,
    /// Results are divided, for an average.
    Scale,
    /// Elements travel and accumulate in a wider type.
    Widen,
}

impl Conversion {
    /// The bytes, in transit and in scratch, of a caller's element of `width` bytes.
    #[inline]
    pub fn working_width(self, width: u32) -> usize {
        if self == Self::Widen { size_of::<f32>() } else { width as usize }
    }
}
