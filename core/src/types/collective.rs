//! The collectives, and which blocks each rank brings to one and takes away.

use core::str::FromStr;

use crate::prelude::*;

/// Who holds which blocks, before or after a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holders {
    /// Every rank holds every block.
    All,
    /// Every rank but the first holds every block.
    AllButFirst,
    /// The root holds every block.
    Root,
    /// Rank `i` holds block `i`.
    Owner,
}

impl Holders {
    #[inline(always)]
    pub(crate) fn blocks_of(self, rank: Rank, group: Group, blocks: u32) -> Range<u32> {
        match self {
            Self::AllButFirst if rank == 0 => 0..0,
            Self::Root if rank != group.root() => 0..0,
            Self::Owner => rank as u32..rank as u32 + 1,
            Self::All | Self::AllButFirst | Self::Root => 0..blocks,
        }
    }
}

macro_rules! collectives {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $before:ident -> $after:ident;)*) => {
        /// An operation that all ranks of a group call together.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Collective {
            $($(#[$doc])* $variant,)*
        }

        impl Collective {
            /// Every collective.
            pub const ALL: &'static [Self] = &[$(Self::$variant,)*];

            /// The name used by the command and by `RANKWISE_ALGORITHM`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Who holds which blocks before the call, and after it.
            #[inline(always)]
            pub(crate) const fn holders(self) -> (Holders, Holders) {
                match self {
                    $(Self::$variant => (Holders::$before, Holders::$after),)*
                }
            }
        }
    };
}

// Frames and recordings hold a collective's position, so a new one goes last.
collectives! {
    /// Every rank gets the reduction of all ranks' buffers.
    Allreduce = "allreduce", All -> All;
    /// No rank returns before all have entered.
    Barrier = "barrier", All -> All;
    /// Every rank gets the root's buffer.
    Broadcast = "broadcast", Root -> All;
    /// The root gets the reduction of all ranks' buffers.
    Reduce = "reduce", All -> Root;
    /// Every rank gets all ranks' blocks.
    Allgather = "allgather", Owner -> All;
    /// [`Self::Allgather`] with a length for each rank.
    Allgatherv = "allgatherv", Owner -> All;
    /// Rank `i` gets the reduction of all ranks' block `i`.
    ReduceScatter = "reduce-scatter", All -> Owner;
    /// [`Self::ReduceScatter`] with a length for each rank.
    ReduceScatterv = "reduce-scatterv", All -> Owner;
    /// Rank `i` gets block `i` of every rank.
    Alltoall = "alltoall", All -> All;
    /// [`Self::Alltoall`] with a length for each pair of ranks.
    Alltoallv = "alltoallv", All -> All;
    /// The root gets all ranks' blocks.
    Gather = "gather", Owner -> Root;
    /// [`Self::Gather`] with a length for each rank.
    Gatherv = "gatherv", Owner -> Root;
    /// Rank `i` gets the root's block `i`.
    Scatter = "scatter", Root -> Owner;
    /// [`Self::Scatter`] with a length for each rank.
    Scatterv = "scatterv", Root -> Owner;
    /// Rank `i` gets the reduction of the buffers of ranks `0..=i`.
    Scan = "scan", All -> All;
    /// Rank `i` gets the reduction of the buffers of ranks `0..i`.
    Exscan = "exscan", All -> AllButFirst;
}

impl Collective {
    /// Whether calls name a root.
    pub fn has_root(self) -> bool {
        let (before, after) = self.holders();
        before == Holders::Root || after == Holders::Root
    }

    /// Whether calls take an operator.
    pub fn reduces(self) -> bool {
        use Collective::*;
        matches!(self, Allreduce | Reduce | ReduceScatter | ReduceScatterv | Scan | Exscan)
    }

    /// The form with equal lengths, whose algorithms a `v` form borrows.
    #[doc(hidden)]
    pub fn regular(self) -> Self {
        match self {
            Self::Allgatherv => Self::Allgather,
            Self::ReduceScatterv => Self::ReduceScatter,
            Self::Alltoallv => Self::Alltoall,
            Self::Gatherv => Self::Gather,
            Self::Scatterv => Self::Scatter,
            regular => regular,
        }
    }

    /// Whether the buffer has one block for each rank. If not, an algorithm cuts it as it likes.
    #[doc(hidden)]
    pub fn has_block_per_rank(self) -> bool {
        let (before, after) = self.holders();
        before == Holders::Owner || after == Holders::Owner || self.regular() == Self::Alltoall
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Collective {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        // PyTorch spells `all_reduce`, and MPI `Reduce_scatter`.
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes()
                .filter(|letter| !b"-_".contains(letter))
                .map(|letter| letter.to_ascii_lowercase())
        }
        Self::ALL.iter().copied().find(|known| letters(known.name()).eq(letters(name))).ok_or_else(
            || {
                let names: Vec<_> = Self::ALL.iter().map(|collective| collective.name()).collect();
                Error::invalid(format!("no collective is named {name:?}; use {}", names.join(", ")))
            },
        )
    }
}
