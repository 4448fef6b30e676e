//! The blocking API, the same on every driver.

mod draft;
mod movements;
#[cfg(feature = "std")]
mod preview;
mod reductions;

use alloc::sync::Arc;
use core::fmt;

use self::draft::Draft;
use crate::{
    Collective, Rank, Result,
    algorithms::{Algorithm, Chooser, Preferences},
    driver::Driver,
};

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

    /// Another handle on the same group, whose calls use `algorithm` for its collective.
    ///
    /// Keep it to choose for many calls, or use it at once to choose for one. A call that
    /// `algorithm` does not apply to is an error that lists those that do.
    #[must_use]
    pub fn using(&self, algorithm: &'static Algorithm) -> Self {
        self.preferring(|preferences| preferences.force(algorithm))
    }

    /// Another handle on the same group, whose reductions all follow one fixed order.
    ///
    /// Float results then depend only on the rank count and the inputs: not on the length of the
    /// call, an element's place in it, the root or the transport.
    #[must_use]
    pub fn reproducible(&self) -> Self {
        self.preferring(|preferences| preferences.reproducible = true)
    }

    fn preferring(&self, change: impl FnOnce(&mut Preferences)) -> Self {
        Self::new(self.rank, Arc::new(self.chooser.with(change)), self.driver.clone())
    }

    /// Returns once every rank has entered.
    pub fn barrier(&self) -> Result<()> {
        self.submit(Draft::in_place(Collective::Barrier, &mut [0_u8; 0]))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {})", self.rank, self.size())
    }
}
