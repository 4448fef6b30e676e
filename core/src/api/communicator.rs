//! A handle on a group.

use crate::{
    plan::{Algorithm, Chooser, Hosts, Preferences},
    prelude::*,
    runtime::{Command, Driver},
};

/// A longer one is cut to this, so that a deadline can be counted in any clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 86_400);

/// One rank's handle on a group of ranks.
///
/// All ranks of the group must make the same collective calls in the same order. A call returns
/// the right answer or an error. After an error its output is unspecified, other ranks may have
/// succeeded, and every later call on the group fails too, except [`shrink`](Self::shrink),
/// [`grow`](Self::grow) and [`agree`](Self::agree).
///
/// Different threads may use different groups at once.
#[derive(derive_more::Debug)]
#[debug("Communicator(rank {rank} of {})", self.size())]
pub struct Communicator {
    pub(super) rank: Rank,
    pub(super) chooser: Arc<Chooser>,
    pub(super) options: Options,
    pub(super) membership: Arc<Membership>,
}

/// This rank's being in a group, which ends when its last handle and request have been dropped.
pub(super) struct Membership {
    pub(super) driver: Arc<dyn Driver>,
    pub(super) group: GroupId,
    pub(super) members: Members,
    pub(super) is_newcomer: bool,
}

impl Drop for Membership {
    fn drop(&mut self) {
        // The world is left when the driver is dropped. Failing this, so is the group.
        if self.group != GroupId::WORLD {
            let _ = self.driver.ask::<()>(Command::Leave(self.group));
        }
    }
}

impl Communicator {
    #[doc(hidden)]
    pub fn new(rank: Rank, chooser: Arc<Chooser>, driver: Arc<dyn Driver>) -> Self {
        let (group, members) = (GroupId::WORLD, Members::all(chooser.size()));
        let membership = Arc::new(Membership { driver, group, members, is_newcomer: false });
        Self { rank, chooser, options: Options::default(), membership }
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

    /// Another handle on the same group, whose calls, sends and receives may go without progress for
    /// `timeout`, be that longer or shorter than the job's.
    ///
    /// Groups that are made through it have that timeout too. Ranks need not choose the same.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let mut handle = self.handle();
        handle.options.timeout = Some(timeout.min(LONGEST_TIMEOUT));
        handle
    }

    /// Another handle on the same group, whose calls, sends and receives show `site` in a flight record.
    #[doc(hidden)]
    #[must_use]
    pub fn at(&self, site: Arc<str>) -> Self {
        let mut handle = self.handle();
        handle.options.site = Some(site);
        handle
    }

    /// Gives the group a name, which this rank's errors and flight records then show.
    ///
    /// It is no collective call, and the groups that are made from this one do not get the name. An empty
    /// one has reports say nothing of the group, as of the whole job.
    pub fn set_name(&self, name: &str) {
        // If the driver is broken, the next call says so.
        let _ = self.driver().ask::<()>(Command::SetName(self.group(), name));
    }

    /// `shm`, `tcp` or `shm+tcp`.
    #[doc(hidden)]
    pub fn transport(&self) -> &'static str {
        self.driver().transport()
    }

    /// For a driver that wraps this one's.
    #[doc(hidden)]
    pub fn shared_driver(&self) -> Arc<dyn Driver> {
        self.membership.driver.clone()
    }

    /// Which ranks share a host, if that is known.
    #[doc(hidden)]
    pub fn hosts(&self) -> Option<Arc<Hosts>> {
        self.chooser.site().hosts_of(&self.membership.members)
    }

    fn preferring(&self, change: impl FnOnce(&mut Preferences)) -> Self {
        Self { chooser: Arc::new(self.chooser.with(change)), ..self.handle() }
    }

    fn handle(&self) -> Self {
        let (chooser, membership) = (self.chooser.clone(), self.membership.clone());
        Self { rank: self.rank, chooser, options: self.options.clone(), membership }
    }

    /// For the library's own calls, to which a user's choice may not apply.
    pub(crate) fn with_default_algorithms(&self) -> Self {
        self.preferring(|preferences| *preferences = Preferences::default())
    }

    #[inline]
    pub(crate) fn driver(&self) -> &dyn Driver {
        &*self.membership.driver
    }

    #[inline]
    pub(crate) fn group(&self) -> GroupId {
        self.membership.group
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// The job's number for a member, by which errors name it.
    pub(crate) fn in_job(&self, member: Rank) -> Rank {
        self.membership.members.in_job(member)
    }

    /// Gives up a call whose arguments have this `problem`, here and on the peers.
    #[track_caller]
    pub(crate) fn refuse(&self, problem: String) -> Error {
        self.rejected(Error::invalid(problem))
    }

    #[cold]
    #[track_caller]
    pub(super) fn rejected(&self, error: Error) -> Error {
        self.driver().ask::<()>(Command::Reject(self.group(), error.clone())).err().unwrap_or(error)
    }

    /// Fails the group, here and on the peers.
    #[track_caller]
    pub(super) fn fail(&self, error: Error) -> Error {
        self.driver().ask::<()>(Command::Fail(self.group(), error.clone())).err().unwrap_or(error)
    }
}
