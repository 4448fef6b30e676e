//! Two groups that talk to each other.

use bytemuck::Pod;

use super::Communicator;
use crate::prelude::*;

/// One rank's handle on two groups with no rank in common: its own, and the remote one.
///
/// A peer or a root is a rank of the remote group. Errors name ranks as [`merged`](Self::merged) does.
#[derive(Debug)]
pub struct Intercommunicator {
    local: Communicator,
    /// Both groups, for what goes between them.
    bridge: Communicator,
    /// Where the local and the remote group begin in `bridge`.
    starts: [Rank; 2],
}

impl Communicator {
    /// Joins two lists of this group's ranks: `local`, which has this one, and `remote`.
    ///
    /// Only the ranks of both lists call this, each with its own list first.
    #[track_caller]
    pub fn intercommunicator(
        &self,
        local: &[usize],
        remote: &[usize],
    ) -> Result<Intercommunicator> {
        if !local.contains(&self.rank) || remote.is_empty() {
            let rank = self.rank;
            let problem =
                format!("the local list must have rank {rank}, and the remote one a rank");
            return Err(self.refuse(format!("intercommunicator: {problem}")));
        }
        let (both, starts) = match local < remote {
            true => ([local, remote].concat(), [0, local.len()]),
            false => ([remote, local].concat(), [remote.len(), 0]),
        };
        let bridge = self.subgroup(&both)?;
        let own_side: Vec<Rank> = (starts[0]..).take(local.len()).collect();
        Ok(Intercommunicator { local: bridge.subgroup(&own_side)?, bridge, starts })
    }
}

impl Intercommunicator {
    /// This rank's own group.
    pub fn local(&self) -> &Communicator {
        &self.local
    }

    /// How many ranks the remote group has.
    pub fn remote_size(&self) -> usize {
        self.bridge.size() - self.local.size()
    }

    /// A new group of both: first the one whose list begins with the lower rank. All call this together.
    #[track_caller]
    pub fn merged(&self) -> Result<Communicator> {
        self.bridge.dup()
    }

    /// Sends `data` to every rank of the remote group. Of its own group only the root calls this.
    #[track_caller]
    pub fn broadcast_to_remote(&self, data: &(impl Buffer + ?Sized)) -> Result<()> {
        self.bridge
            .exchange(self.bridge.sending(data, self.starts[1], Tag::INTER_BROADCAST), None)
            .map(drop)
    }

    /// Replaces `data` with that of `root` in the remote group. All of this group call this together.
    #[track_caller]
    pub fn broadcast_from_remote(
        &self,
        data: &mut (impl BufferMut + ?Sized),
        root: usize,
    ) -> Result<()> {
        let sender =
            self.remote(root).inspect_err(|error| _ = self.local.rejected(error.clone()))?;
        // The two groups fail together, so that nobody is left waiting in either.
        let mut leaders_root = [RootWord(root as u64)];
        self.local.broadcast(&mut leaders_root, 0).map_err(|error| self.bridge.fail(error))?;
        if leaders_root[0].0 != root as u64 {
            let pair = [0, self.local.rank].map(|member| self.local.in_job(member));
            let theirs = leaders_root[0].0;
            let message =
                format!("{} name the roots {theirs} and {root}", Error::name_ranks(&pair));
            return Err(self.fail(Error::new(ErrorKind::Mismatch, pair, message)));
        }
        if self.local.rank == 0 {
            self.fetch(data, sender).map_err(|error| self.fail(error))?;
        }
        self.local.broadcast(data, 0).map_err(|error| self.bridge.fail(error))
    }

    /// Like [`Communicator::send`], to a rank of the remote group.
    #[track_caller]
    pub fn send(&self, data: &(impl Buffer + ?Sized), peer: usize, tag: u32) -> Result<()> {
        self.bridge.send(data, self.remote(peer)?, tag)
    }

    /// Like [`Communicator::recv`], from a rank of the remote group.
    #[track_caller]
    pub fn recv(
        &self,
        data: &mut (impl BufferMut + ?Sized),
        peer: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let peer = peer.into().map(|peer| self.remote(peer)).transpose()?;
        let status = self.bridge.recv(data, peer, tag)?;
        Ok(Status { peer: status.peer - self.starts[1], ..status })
    }

    /// Like [`Communicator::recv_vec`], from a rank of the remote group.
    #[track_caller]
    pub fn recv_vec<T: Pod>(
        &self,
        peer: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let peer = peer.into().map(|peer| self.remote(peer)).transpose()?;
        let (data, status) = self.bridge.recv_vec(peer, tag)?;
        Ok((data, Status { peer: status.peer - self.starts[1], ..status }))
    }

    #[track_caller]
    fn fetch(&self, data: &mut (impl BufferMut + ?Sized), sender: Rank) -> Result<()> {
        let due = data.element_count();
        let filter = Filter { peer: Some(sender), tag: Some(Tag::INTER_BROADCAST) };
        let Status { len, .. } = self.bridge.exchange(self.bridge.receiving(data, filter), None)?;
        if len == due {
            return Ok(());
        }
        let [sender, rank] = [sender, self.bridge.rank].map(|member| self.bridge.in_job(member));
        let message =
            format!("rank {sender} broadcast {len} elements, but rank {rank} expects {due}");
        Err(Error::new(ErrorKind::Mismatch, [sender, rank], message))
    }

    /// The number in `bridge` of a rank of the remote group.
    fn remote(&self, peer: usize) -> Result<Rank> {
        match self.remote_size() {
            size if peer < size => Ok(self.starts[1] + peer),
            size => {
                Err(self.bridge.refuse(format!("{peer} is not one of the {size} remote ranks")))
            }
        }
    }

    /// Fails both groups.
    fn fail(&self, error: Error) -> Error {
        self.local.fail(error.clone());
        self.bridge.fail(error)
    }
}
