//! Makes communicators of the ranks of others.

use std::ffi::CStr;

use rankwise_core::{Communicator, types::Tag};
use xxhash_rust::xxh64::xxh64;

use crate::{
    calls::{movement::barrier, point_to_point::check_tag},
    errors::handlers::Errhandler,
    groups::Group,
    handles::Held,
    info::Info,
    prelude::*,
};

/// A number for [`Communicator::join_numbered`], from words that no other group is made of.
pub fn group_number<const N: usize>(words: [u64; N]) -> u64 {
    xxh64(bytemuck::cast_slice(&words), 0)
}

/// For the messages by which a communicator is made, from the program's tag.
pub fn creation_tag(tag: u32) -> Tag {
    Tag::collective(1 << 31 | tag)
}

/// Makes a group of `job_ranks`, which have no communicator in common.
pub fn meet(job_ranks: &[usize], tag: &CStr) -> Result<Communicator> {
    Ok(world::job().subgroup_tagged(job_ranks, creation_tag(xxh64(tag.to_bytes(), 0) as u32))?)
}

/// Gives the program `comm`, or else `MPI_COMM_NULL`.
pub fn hand_out(comm: Option<Comm>, handle: Out<c_int>) -> Result<()> {
    comm.map_or_else(|| handle.set(MPI_COMM_NULL), |comm| comm.publish(handle))
}

impl Comm {
    /// One of this kind on `core`, which has some of its ranks, with its groups in the same order. `None` if
    /// an inter-communicator would have only one.
    pub(super) fn derived(&self, core: Communicator) -> Option<Self> {
        if !self.is_inter() {
            return Some(Self::new(core, self.errhandler()));
        }
        let (own, members) = (self.core.identity().1, core.identity().1);
        let boundary = self.local.start.max(self.peers.start);
        let in_first = (0..core.size())
            .filter(|&rank| own.in_group(members.in_job(rank)) < Some(boundary))
            .count();
        (1..core.size())
            .contains(&in_first)
            .then(|| Self::between(core, in_first, self.errhandler()))
    }

    /// The ranks that pass the same `color`, ordered by `key`. All ranks call this together.
    pub fn split(&self, color: Option<u32>, key: c_int) -> Result<Option<Self>> {
        let is_second = self.local.start > 0;
        let core = self
            .core
            .split(color.unwrap_or(u32::MAX), (i64::from(is_second) << 32) + i64::from(key))?;
        Ok(color.and_then(|_| self.derived(core)))
    }

    fn duplicate(&self, handle: c_int, core: Communicator, twin: Out<c_int>) -> Result<()> {
        let (topology, attributes) = (self.topology.clone(), self.attributes.copy(handle)?);
        hand_out(self.derived(core).map(|comm| Self { topology, attributes, ..comm }), twin)
    }

    /// The core's numbers for the members of `group`.
    fn members(&self, group: &Group) -> Result<Vec<usize>> {
        let find = |rank| match self
            .core
            .identity()
            .1
            .in_group(rank)
            .filter(|member| self.local.contains(member))
        {
            Some(member) => Ok(member),
            None => fail!(
                MPI_ERR_GROUP,
                "the group has rank {rank} of the job, but the communicator does not"
            ),
        };
        group.job_ranks().map(find).collect()
    }
}

pub fn comm_dup(comm: Ref<Comm>, twin: Out<c_int>) -> Result<()> {
    comm.duplicate(comm.handle, comm.core.dup()?, twin)
}

pub fn comm_dup_with_info(
    comm: Ref<Comm>,
    _hints: Option<Ref<Info>>,
    twin: Out<c_int>,
) -> Result<()> {
    comm_dup(comm, twin)
}

/// Every rank can work out the new group's number, so all that is left to wait for is a barrier.
pub fn comm_idup(comm: Ref<Comm>, twin: Out<c_int>, request: Out<c_int>) -> Result<()> {
    let number = group_number([comm.core.identity().0.0, comm.next_number().into()]);
    comm.duplicate(
        comm.handle,
        comm.core.join_numbered(number, &Vec::from_iter(0..comm.core.size()))?,
        twin,
    )?;
    barrier(comm)?.start(request)
}

pub fn comm_idup_with_info(
    comm: Ref<Comm>,
    _hints: Option<Ref<Info>>,
    twin: Out<c_int>,
    request: Out<c_int>,
) -> Result<()> {
    comm_idup(comm, twin, request)
}

pub fn comm_split(comm: Ref<Comm>, color: c_int, key: c_int, part: Out<c_int>) -> Result<()> {
    // MPICH takes negative colors too, though the standard does not.
    if color < 0 && color != MPI_UNDEFINED {
        crate::misuse::note_error(MPI_ERR_ARG, || {
            format!("MPI_Comm_split: the color is negative: {color}")
        });
    }
    hand_out(
        comm.split(
            (color != MPI_UNDEFINED).then_some(color.wrapping_sub(MPI_UNDEFINED + 1) as u32),
            key,
        )?,
        part,
    )
}

pub fn comm_split_type(
    comm: Ref<Comm>,
    kind: c_int,
    key: c_int,
    info: Option<Ref<Info>>,
    part: Out<c_int>,
) -> Result<()> {
    let is_by_host = match kind {
        MPI_COMM_TYPE_SHARED => true,
        MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => {
            info.and_then(|info| info.get(c"mpi_hw_resource_type")).as_deref()
                == Some(c"mpi_shared_memory")
        }
        MPI_UNDEFINED | MPI_COMM_TYPE_HW_UNGUIDED | MPIX_COMM_TYPE_NEIGHBORHOOD => false,
        _ => fail!(MPI_ERR_ARG, "{kind} is no split type"),
    };
    let host = || comm.core.hosts().map_or(0, |hosts| hosts.host_of(comm.core.rank())) as u32;
    hand_out(comm.split(is_by_host.then(host), key)?, part)
}

pub fn comm_create(comm: Ref<Comm>, group: Ref<Group>, part: Out<c_int>) -> Result<()> {
    let (members, rank) = (comm.members(&group)?, group.own_rank());
    let color = rank.map(|_| if comm.is_inter() { 0 } else { members[0] as u32 });
    let made = comm.split(color, rank.unwrap_or(0) as c_int)?;
    let is_as_asked = made.as_ref().is_none_or(|made| made.group().compare(&group) == MPI_IDENT);
    ensure!(is_as_asked, MPI_ERR_GROUP, "the members of the group have not all passed the same");
    hand_out(made, part)
}

pub fn comm_create_group(
    comm: Ref<Comm>,
    group: Ref<Group>,
    tag: c_int,
    part: Out<c_int>,
) -> Result<()> {
    let (members, tag) = (comm.intra()?.members(&group)?, creation_tag(check_tag(tag)?));
    let core = group.own_rank().map(|_| comm.core.subgroup_tagged(&members, tag)).transpose()?;
    hand_out(core.and_then(|core| comm.derived(core)), part)
}

/// The program's choice, or else the default.
pub fn chosen(errhandler: Option<Ref<Errhandler>>) -> Result<Held<Errhandler>> {
    errhandler.map_or_else(|| Errhandler::find(MPI_ERRORS_ARE_FATAL), Ok).map(Held::new)
}

pub fn comm_create_from_group(
    group: Ref<Group>,
    tag: CString,
    _hints: Option<Ref<Info>>,
    errhandler: Option<Ref<Errhandler>>,
    comm: Out<c_int>,
) -> Result<()> {
    let errhandler = chosen(errhandler)?;
    let core =
        group.own_rank().map(|_| meet(&Vec::from_iter(group.job_ranks()), &tag)).transpose()?;
    hand_out(core.map(|core| Comm::new(core, errhandler)), comm)
}
