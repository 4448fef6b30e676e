//! Chooses a rank's channels, and opens them.

use std::str::FromStr;

use mio::Waker;
use rankwise_core::{Error, ErrorKind, Rank, Result, plan::Site, runtime::Runtime, types::Members};

use super::Builder;
use crate::{
    channel::{Channels, JobInfo, Listener, Locality, Shm, ShmSettings, SocketOptions, Ucx},
    os::{refusal, system},
};

const USUAL_SHM_BYTES: usize = 16 << 20;

/// How ranks reach each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory within a host. Between hosts, UCX if all ranks have it and an RDMA device, or else TCP.
    #[default]
    Auto,
    /// TCP, even between GPU buffers on one host.
    Tcp,
    /// Shared memory, or else an error. All ranks must be on one host.
    Shm,
    /// UCX, even within a host, or else an error.
    Ucx,
}

impl Transport {
    pub(super) fn shares_memory(self) -> bool {
        matches!(self, Self::Auto | Self::Shm)
    }
}

impl FromStr for Transport {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "tcp" => Ok(Self::Tcp),
            "shm" => Ok(Self::Shm),
            "ucx" => Ok(Self::Ucx),
            _ => Err(Error::invalid(format!(
                "no transport is named {name:?}; use auto, shm, tcp or ucx"
            ))),
        }
    }
}

/// Where a rank's peers are, and so which channels it needs.
pub(super) struct Survey {
    pub site: Site,
    has_neighbours: bool,
    has_remote_peers: bool,
    pub uses_ucx: bool,
}

impl Survey {
    pub fn name(&self) -> &'static str {
        match (self.has_neighbours, self.has_remote_peers, self.uses_ucx) {
            (true, false, _) => "shm",
            (true, true, false) => "shm+tcp",
            (true, true, true) => "shm+ucx",
            (false, _, false) => "tcp",
            (false, _, true) => "ucx",
        }
    }
}

impl Builder {
    /// It is opened before joining, so that it is there by the time that anyone knows of it.
    pub(super) fn open_listener(&self, rank: Rank, size: usize) -> Result<Option<Listener>> {
        match (size != 1 && self.transport.shares_memory()).then(Listener::open).transpose() {
            Err(error) if self.transport == Transport::Shm => {
                Err(refusal(rank, "use shared memory", &error))
            }
            opened => Ok(opened
                .inspect_err(|error| tracing::info!(%error, "no shared memory"))
                .ok()
                .flatten()),
        }
    }

    /// Returns whether this rank offers to use UCX.
    pub(super) fn load_ucx(&self, rank: Rank, size: usize) -> Result<bool> {
        let beyond_ucx =
            [(self.joining.encrypts, "RANKWISE_ENCRYPT"), (self.checksum, "RANKWISE_CHECKSUM")];
        let may_span_hosts = size != 1 && !self.joining.torch_is_on_one_host;
        match (self.transport, beyond_ucx.iter().find(|(is_set, _)| *is_set)) {
            (Transport::Ucx, Some((_, name))) => Err(Error::invalid(format!(
                "{name} is set, but does not cover UCX; set RANKWISE_TRANSPORT to auto or tcp"
            ))),
            (Transport::Ucx, None) => Ucx::load(rank).map(|()| true),
            (Transport::Auto, None)
                if may_span_hosts && self.joining.ports.is_none() && system::has_rdma_device() =>
            {
                Ok(Ucx::probe(rank).inspect_err(|error| tracing::info!(%error, "no RDMA")).is_ok())
            }
            _ => Ok(false),
        }
    }

    /// A world of one has no `localities`.
    pub(super) fn survey(
        &self,
        rank: Rank,
        members: &Members,
        localities: &[Locality],
    ) -> Result<Survey> {
        let peers = || {
            (0..members.size()).map(|member| members.in_job(member)).filter(|&peer| peer != rank)
        };
        let (neighbours, remote): (Vec<Rank>, Vec<Rank>) = peers().partition(|&peer| {
            localities[rank].host != 0 && localities[peer].host == localities[rank].host
        });
        if self.transport == Transport::Shm && !remote.is_empty() {
            return Err(Error::invalid(format!(
                "RANKWISE_TRANSPORT is shm, but rank {rank} cannot share memory with {}: that takes one \
                 host, network namespace and user; use auto",
                Error::name_ranks(&remote)
            )));
        }
        let without_ucx = Vec::from_iter(peers().filter(|&peer| !localities[peer].has_ucx));
        if self.transport == Transport::Ucx && !without_ucx.is_empty() {
            let message = format!(
                "RANKWISE_TRANSPORT is ucx on rank {rank}, but not on {}; set it on all ranks",
                Error::name_ranks(&without_ucx)
            );
            return Err(Error::new(ErrorKind::Mismatch, without_ucx, message));
        }
        // A rank that shares with none has a host of its own.
        let name = |(peer, locality): (u64, &Locality)| {
            if locality.host == 0 { peer } else { locality.host }
        };
        let site = (!localities.is_empty()).then(|| Site::new((0..).zip(localities).map(name)));
        Ok(Survey {
            site: site.unwrap_or_default(),
            has_neighbours: !neighbours.is_empty(),
            has_remote_peers: !remote.is_empty(),
            uses_ucx: !remote.is_empty() && localities.iter().all(|locality| locality.has_ucx),
        })
    }

    /// Also returns what ends their wait from another thread.
    pub(super) fn open_channels(
        &self,
        rank: Rank,
        job_info: Option<JobInfo>,
        listener: Option<Listener>,
        survey: &Survey,
        runtime: &mut Runtime,
    ) -> Result<(Channels, Waker)> {
        let options = SocketOptions {
            buffer_bytes: self.socket_buffer_bytes,
            has_checksums: self.checksum,
            encrypts: self.joining.encrypts,
        };
        let job = (job_info.as_ref())
            .map(|job| (job.key.clone(), job.localities.clone(), job.addresses[rank].ip()));
        let (mut channels, bell) = Channels::new(rank, job_info, options)?;
        let Some((key, localities, own_address)) = job else { return Ok((channels, bell)) };
        if let Some(listener) = listener.filter(|_| survey.has_neighbours) {
            let (key, registry) = (*key.as_bytes(), channels.tcp.registry.clone());
            let bytes = self.shm_bytes.unwrap_or(USUAL_SHM_BYTES);
            let settings = ShmSettings { bytes, is_required: self.transport == Transport::Shm };
            channels.shm = Some(Shm::new(rank, key, localities, listener, settings, registry)?);
        }
        if survey.uses_ucx {
            channels.add_ucx(Ucx::new(rank, key, own_address)?, runtime);
        }
        Ok((channels, bell))
    }
}
