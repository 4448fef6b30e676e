//! Makes inter-communicators, and merges them.

use rankwise_core::Communicator;

use super::creation::{chosen, creation_tag, group_number, meet};
use crate::{
    calls::point_to_point::check_tag, errors::handlers::Errhandler, groups::Group, handles::Held,
    info::Info, prelude::*,
};

impl Comm {
    /// An inter-communicator between the first `in_first` ranks of `core` and the rest.
    pub(super) fn between(
        core: Communicator,
        in_first: usize,
        errhandler: Held<Errhandler>,
    ) -> Self {
        let (first, second) = (0..in_first, in_first..core.size());
        let (local, peers) =
            if first.contains(&core.rank()) { (first, second) } else { (second, first) };
        Self { local, peers, ..Self::new(core, errhandler) }
    }
}

/// The job's ranks of both groups in an order that both know, and how many the first has.
fn ordered(local: &Group, remote: &Group) -> Result<(Vec<usize>, usize)> {
    if let Some(rank) = local.job_ranks().find(|&rank| remote.has(rank)) {
        fail!(MPI_ERR_GROUP, "rank {rank} of the job is in both groups");
    }
    let [first, second] =
        if local.job_ranks().lt(remote.job_ranks()) { [local, remote] } else { [remote, local] };
    Ok((first.job_ranks().chain(second.job_ranks()).collect(), first.size()))
}

pub fn intercomm_create(
    comm: Ref<Comm>,
    leader: c_int,
    bridge: c_int,
    remote_leader: c_int,
    tag: c_int,
    made: Out<c_int>,
) -> Result<()> {
    let leader = comm.intra()?.peer(leader)?;
    // The leaders swap what they have, and tell their groups.
    let swap = |own: &[u64]| -> Result<Vec<u64>> {
        let mut theirs = Vec::new();
        if comm.rank() == leader {
            let bridge = Comm::find(bridge)?;
            theirs = bridge.core.swap_raw(
                own,
                bridge.peer(remote_leader)?,
                creation_tag(check_tag(tag)?),
            )?;
        }
        Ok(comm.core.broadcast_vec(&mut theirs, leader).map(|()| theirs)?)
    };
    let (local, own_number) =
        (comm.group(), group_number([comm.core.identity().0.0, comm.next_number().into()]));
    let theirs =
        swap(&Vec::from_iter(local.job_ranks().map(|rank| rank as u64).chain([own_number])))?;
    let Some((their_number, remote)) = theirs.split_last() else {
        fail!(MPI_ERR_GROUP, "the remote group is empty")
    };
    let (both, in_first) = ordered(&local, &Group::of(remote.iter().map(|&rank| rank as usize)))?;
    let core = world::job().join_numbered(own_number ^ their_number, &both)?;
    // Nobody may use it before all have joined.
    comm.core.barrier()?;
    swap(&[])?;
    Comm::between(core, in_first, comm.errhandler()).publish(made)
}

pub fn intercomm_create_from_groups(
    local: Ref<Group>,
    leader: c_int,
    remote: Ref<Group>,
    remote_leader: c_int,
    tag: CString,
    _hints: Option<Ref<Info>>,
    errhandler: Option<Ref<Errhandler>>,
    made: Out<c_int>,
) -> Result<()> {
    if local.size() == 0 || remote.size() == 0 {
        return made.set(MPI_COMM_NULL);
    }
    local.job_rank(leader).and(remote.job_rank(remote_leader))?;
    ensure!(local.own_rank().is_some(), MPI_ERR_GROUP, "this rank is not in the local group");
    let (both, in_first) = ordered(&local, &remote)?;
    Comm::between(meet(&both, &tag)?, in_first, chosen(errhandler)?).publish(made)
}

pub fn intercomm_merge(comm: Ref<Comm>, is_high: bool, merged: Out<c_int>) -> Result<()> {
    Comm::new(comm.inter()?.core.split(0, is_high.into())?, comm.errhandler()).publish(merged)
}
