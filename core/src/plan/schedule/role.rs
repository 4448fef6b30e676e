use serde::{Deserialize, Serialize};

use crate::{op::Conversion, plan::Space, prelude::*};

/// How a call's buffers are arranged. One planner serves all forms, with a plan for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Form {
    /// Whether a rank that gets a result brings its contribution in the same buffer.
    pub in_place: bool,
    pub conversion: Conversion,
}

impl Form {
    /// Every form in which `collective` can be called.
    pub fn all(collective: Collective) -> impl Iterator<Item = Self> {
        let placements: &[bool] = match collective {
            Collective::Allreduce | Collective::Reduce => &[true, false],
            _ if collective.has_block_per_rank() => &[false],
            _ => &[true],
        };
        let conversions = [Conversion::None, Conversion::Scale, Conversion::Widen];
        let conversions = conversions.into_iter().take(if collective.reduces() { 3 } else { 1 });
        conversions.flat_map(|conversion| {
            placements.iter().map(move |&in_place| Self { in_place, conversion })
        })
    }
}

/// What one rank brings to a call and takes from it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Role {
    /// The blocks that it brings.
    pub input: Range<u32>,
    /// The blocks that it takes away.
    pub output: Range<u32>,
    /// Where the blocks that it brings are at the start.
    pub source: Space,
    /// Where the blocks that it takes away are at the end.
    pub target: Space,
}

impl Role {
    /// The role of `rank` when the data is cut into `blocks` blocks.
    pub fn of(collective: Collective, form: Form, rank: Rank, group: Group, blocks: u32) -> Self {
        let (before, after) = collective.holders();
        let output = after.blocks_of(rank, group, blocks);
        let target = if form.conversion == Conversion::Widen { Space::Output } else { Space::Work };
        let source = if form.in_place && !output.is_empty() { target } else { Space::Input };
        Self { input: before.blocks_of(rank, group, blocks), output, source, target }
    }

    /// Whether block `number` of [`Space::Work`] lies in the caller's output, not in scratch.
    #[inline]
    pub fn works_in_output(&self, number: u32) -> bool {
        self.target == Space::Work && self.output.contains(&number)
    }
}
