//! Communicators.

pub mod closing;
pub mod creation;
pub mod inter;
pub mod recovery;

use std::{
    ffi::CStr,
    ops::Range,
    sync::Weak,
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
};

use rankwise_core::Communicator;

use crate::{
    attributes::{Attributed, Attributes},
    calls::buffered::SendBuffer,
    errors::handlers::Errhandler,
    groups::Group,
    handles::{Held, object},
    info::{Info, info_create},
    prelude::*,
    topologies::Topology,
};

pub struct Comm {
    /// That of an inter-communicator has both groups, one after the other.
    pub core: Communicator,
    /// Where in `core` this rank's own group is.
    local: Range<usize>,
    /// Where the ranks are that it sends to: the same, or else the remote group.
    pub peers: Range<usize>,
    pub topology: Option<Topology>,
    pub attributes: Attributes,
    pub send_buffer: SendBuffer,
    name: Mutex<CString>,
    errhandler: Mutex<Held<Errhandler>>,
    /// The job's ranks whose failure the program has acknowledged.
    acknowledged: Mutex<Vec<usize>>,
    /// Those of its persistent collectives, which are revoked with it.
    pub own_groups: Mutex<Vec<Weak<Communicator>>>,
    is_closed: AtomicBool,
    /// An error handler has been told that it has failed.
    pub has_reported: AtomicBool,
    numbers: AtomicU32,
    matches: AtomicU32,
}

impl Object for Comm {
    object!(Comm, "communicator", MPI_COMM_NULL, MPI_ERR_COMM);

    #[inline(always)]
    fn predefined(handle: c_int) -> Option<&'static Arc<Self>> {
        world::predefined(handle)
    }
}

impl Attributed for Comm {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Comm {
    /// An intra-communicator.
    fn new(core: Communicator, errhandler: Held<Errhandler>) -> Self {
        Self {
            local: 0..core.size(),
            peers: 0..core.size(),
            core,
            topology: None,
            attributes: Attributes::default(),
            send_buffer: SendBuffer::new(),
            name: Mutex::default(),
            errhandler: Mutex::new(errhandler),
            acknowledged: Mutex::default(),
            own_groups: Mutex::default(),
            is_closed: AtomicBool::new(false),
            has_reported: AtomicBool::new(false),
            numbers: AtomicU32::new(0),
            matches: AtomicU32::new(0),
        }
    }

    pub fn predefined(core: Communicator, name: &CStr) -> Result<Self> {
        Ok(Self { name: Mutex::new(name.into()), ..Self::new(core, creation::chosen(None)?) })
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.core.rank() - self.local.start
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.local.len()
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.local.start != self.peers.start
    }

    pub fn intra(&self) -> Result<&Self> {
        ensure!(!self.is_inter(), MPI_ERR_COMM, "this call takes no inter-communicator");
        Ok(self)
    }

    fn inter(&self) -> Result<&Self> {
        ensure!(self.is_inter(), MPI_ERR_COMM, "this call takes an inter-communicator");
        Ok(self)
    }

    /// The core's number for the peer that the program calls `rank`.
    #[inline(always)]
    pub fn peer(&self, rank: c_int) -> Result<usize> {
        ensure!(
            (rank as usize) < self.peers.len(),
            MPI_ERR_RANK,
            "{rank} is not one of the {} ranks",
            self.peers.len()
        );
        Ok(self.peers.start + rank as usize)
    }

    /// The other way round.
    #[inline(always)]
    pub fn peer_rank(&self, peer: usize) -> c_int {
        (peer - self.peers.start) as c_int
    }

    #[inline(always)]
    pub fn root(&self, root: c_int) -> Result<usize> {
        ensure!(
            (root as usize) < self.peers.len(),
            MPI_ERR_ROOT,
            "root {root} is not one of the {} ranks",
            self.peers.len()
        );
        Ok(root as usize)
    }

    /// The job's number for one of the core's.
    pub fn in_job(&self, member: usize) -> usize {
        self.core.identity().1.in_job(member)
    }

    fn group_of(&self, members: &Range<usize>) -> Group {
        Group::of(members.clone().map(|member| self.in_job(member)))
    }

    fn group(&self) -> Group {
        self.group_of(&self.local)
    }

    /// Counts a collective call that the core does not see as one. All ranks get the same number.
    pub fn next_number(&self) -> u32 {
        self.numbers.fetch_add(1, Ordering::Relaxed)
    }

    /// Counts a matched probe.
    pub fn next_match(&self) -> u32 {
        self.matches.fetch_add(1, Ordering::Relaxed)
    }

    pub fn errhandler(&self) -> Held<Errhandler> {
        lock(&self.errhandler).clone()
    }

    pub fn set_errhandler(&self, mut handler: Held<Errhandler>) {
        std::mem::swap(&mut *lock(&self.errhandler), &mut handler);
    }
}

pub fn comm_size(comm: Ref<Comm>, size: Out<c_int>) -> Result<()> {
    size.set(comm.size() as c_int)
}

pub fn comm_rank(comm: Ref<Comm>, rank: Out<c_int>) -> Result<()> {
    rank.set(comm.rank() as c_int)
}

pub fn comm_group(comm: Ref<Comm>, group: Out<c_int>) -> Result<()> {
    comm.group().publish(group)
}

pub fn comm_test_inter(comm: Ref<Comm>, flag: Out<c_int>) -> Result<()> {
    flag.set(comm.is_inter())
}

pub fn comm_remote_size(comm: Ref<Comm>, size: Out<c_int>) -> Result<()> {
    size.set(comm.inter()?.peers.len() as c_int)
}

pub fn comm_remote_group(comm: Ref<Comm>, group: Out<c_int>) -> Result<()> {
    comm.group_of(&comm.inter()?.peers).publish(group)
}

pub fn comm_compare(first: Ref<Comm>, second: Ref<Comm>, result: Out<c_int>) -> Result<()> {
    if first.handle == second.handle {
        return result.set(MPI_IDENT);
    }
    let peers = first.group_of(&first.peers).compare(&second.group_of(&second.peers));
    result.set(first.group().compare(&second.group()).max(peers).max(MPI_CONGRUENT))
}

pub fn comm_set_name(comm: Ref<Comm>, name: CString) -> Result<()> {
    comm.core.set_name(&name.to_string_lossy());
    *lock(&comm.name) = name;
    Ok(())
}

pub fn comm_get_name(comm: Option<Ref<Comm>>, name: Array<c_char>, len: Out<c_int>) -> Result<()> {
    let own = comm.map_or(c"MPI_COMM_NULL".into(), |comm| lock(&comm.name).clone());
    len.set(name.write_text(own.as_bytes(), MPI_MAX_OBJECT_NAME)?)
}

pub fn comm_set_info(_comm: Ref<Comm>, _hints: Option<Ref<Info>>) -> Result<()> {
    Ok(())
}

/// The hints in use, which are none.
pub fn comm_get_info(_comm: Ref<Comm>, info: Out<c_int>) -> Result<()> {
    info_create(info)
}

pub fn comm_get_parent(parent: Out<c_int>) -> Result<()> {
    parent.set(MPI_COMM_NULL)
}

pub fn comm_free(handle: Out<c_int>) -> Result<()> {
    let comm = Comm::find(handle.get())?;
    if world::predefined(comm.handle).is_none() {
        comm.attributes
            .clear(comm.handle)
            .and_then(|()| comm.send_buffer.flush())
            .and_then(|()| closing::close(&comm))
            .map_err(|error| error.on(&comm))?;
    }
    Comm::free(handle).map_err(|error| error.on(&comm))
}
