//! The blocking API, the same on every driver.

mod draft;
mod reductions;

use alloc::sync::Arc;
use core::fmt;

use self::draft::Draft;
use crate::{Collective, Rank, Result, algorithms::Chooser, driver::Driver};

/// One rank's handle on a group of ranks.
///
/// All ranks of the group must make the same collective calls in the same order. A call returns
/// the right answer or an error. After an error its output is unspecified, other ranks may have
/// succeeded, and every later call fails too.
pub struct Communicator {
    rank: Rank,
    chooser: Arc<Chooser>,
    driver: Arc<dyn Driver>,
}

impl Communicator {
    #[doc(hidden)]
    pub fn new(rank: Rank, chooser: Arc<Chooser>, driver: Arc<dyn Driver>) -> Self {
        Self { rank, chooser, driver }
    }

    /// This rank's number, from 0 to `size() - 1`.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks the group has.
    pub fn size(&self) -> usize {
        self.chooser.size()
    }

    /// Returns once every rank has entered.
    pub fn barrier(&self) -> Result<()> {
        self.submit(Draft::of::<u8>(Collective::Barrier).in_place(&mut [0_u8; 0]))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {})", self.rank, self.size())
    }
}
