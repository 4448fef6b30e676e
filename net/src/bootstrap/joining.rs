//! Decides from the settings, and from what a launcher says, which job to join and where.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use rankwise_core::{Error, MAX_RANKS, Rank, Result};

use super::{
    handshake::Placement,
    launchers::{Launcher, RankId, TorchStore, pmi},
    rendezvous::{Rendezvous, RootAddress},
    store::Store,
};
use crate::{
    channel::{JobInfo, Key, LEAST_TOKEN_BYTES, Locality},
    os::{Deadline, Network},
};

/// The part of a [`Builder`](crate::builder::Builder) that is about joining.
#[derive(Clone, derive_more::Debug, Default)]
pub(crate) struct Joining {
    pub rank: Option<Rank>,
    pub size: Option<usize>,
    pub master_addr: Option<String>,
    pub master_port: Option<u16>,
    pub job: Option<String>,
    pub token: Key,
    #[debug(skip)]
    pub token_bytes: usize,
    pub encrypts: bool,
    pub interface: Option<String>,
    pub ports: Option<RangeInclusive<u16>>,
    pub store: Option<Arc<dyn Store>>,
    /// An error counts only if the launcher is needed.
    pub launcher: Option<Result<Launcher>>,
    /// The port that torchrun's store has taken.
    pub torch_store_port: Option<u16>,
    /// Whether torchrun has started all its ranks on this host.
    pub torch_is_on_one_host: bool,
    /// Which rank the environment makes this process, and would make its children.
    pub rank_id: Option<RankId>,
    /// Whether this process asks to be admitted to a running job.
    pub is_newcomer: bool,
    /// Whether the program has itself named a rank, a store, or another port than the environment's.
    pub is_explicit: bool,
}

/// What joining has come to.
pub(crate) struct Joined {
    /// With the rank that this process has got.
    pub rendezvous: Rendezvous,
    /// `None` in a world of one.
    pub job_info: Option<JobInfo>,
    /// That of a newcomer.
    pub placement: Option<Placement>,
}

impl Joining {
    /// This process's rank, and the size of its job. A newcomer is rank 0 of 0.
    pub fn place(&self) -> Result<(Rank, usize)> {
        if self.is_newcomer {
            return Ok((0, 0));
        }
        let (rank, size) = match self.launcher()? {
            None => (self.rank, self.size),
            Some(Launcher { name, rank, size, .. }) => match (self.size, *size) {
                (Some(set), Some(started)) if set != started => {
                    return Err(Error::invalid(format!(
                        "WORLD_SIZE is {set}, but {name} has started {started} ranks; unset it, or set RANK too"
                    )));
                }
                (set, started) => (Some(*rank), set.or(started)),
            },
        };
        let problem = match (rank, size) {
            (None, None | Some(1)) => return Ok((0, 1)),
            (_, Some(size)) if !(1..=MAX_RANKS).contains(&size) => {
                format!("WORLD_SIZE is {size}, but a job has 1 to {MAX_RANKS} ranks")
            }
            (Some(rank), Some(size)) if rank < size => return Ok((rank, size)),
            (Some(rank), Some(size)) => format!("RANK is {rank}, but WORLD_SIZE is only {size}"),
            (Some(_), None) => "RANK is set, but WORLD_SIZE is not".into(),
            (None, Some(_)) => "WORLD_SIZE is set, but RANK is not".into(),
        };
        Err(Error::invalid(match self.launcher()? {
            Some(launcher) => format!("{problem} (going by the variables of {})", launcher.name),
            None => problem,
        }))
    }

    /// Meets the other ranks, if there are any.
    pub fn join(
        &self,
        rank: Rank,
        size: usize,
        locality: Locality,
        timeout: Duration,
    ) -> Result<Joined> {
        if let Some(ports) = self.ports.as_ref().filter(|ports| !is_port_range(ports)) {
            let (first, last) = (ports.start(), ports.end());
            return Err(Error::invalid(format!(
                "RANKWISE_PORTS: {first}-{last} is not {PORT_RANGE}"
            )));
        }
        if self.encrypts && self.token_bytes < LEAST_TOKEN_BYTES {
            let token = match self.token_bytes {
                0 => "it is not set".into(),
                bytes => format!("it has {bytes}"),
            };
            return Err(Error::invalid(format!(
                "RANKWISE_ENCRYPT needs a RANKWISE_TOKEN of at least {LEAST_TOKEN_BYTES} bytes, \
                 and {token}; give all ranks one from `openssl rand -hex 32`"
            )));
        }
        let network = Network::new(rank, self.interface.as_deref(), self.ports.clone())?;
        if let Some(id) = self.rank_id.filter(|_| size != 1) {
            if !self.is_explicit {
                id.check(Some(rank).filter(|_| !self.is_newcomer))?;
            }
            id.mark();
        }
        let launcher = self.launcher()?.cloned().unwrap_or_default();
        tracing::debug!(rank, size, launcher = launcher.name, "joining");
        let rendezvous = Rendezvous {
            rank,
            size,
            job: self.job.clone().or(launcher.job.clone()).unwrap_or_default(),
            token: self.token.clone(),
            encrypts: self.encrypts,
            network,
            locality,
            is_on_one_host: launcher.is_on_one_host || self.torch_is_on_one_host,
            deadline: Deadline::after(timeout),
        };
        let root_address = match size {
            1 => return Ok(Joined { rendezvous, job_info: None, placement: None }),
            0 => self
                .admissions_place("RANKWISE_JOIN")
                .map(|(host, port)| RootAddress::Fixed { host, port })?,
            _ => self.root_address(&launcher, &rendezvous)?,
        };
        let (job_info, placement) = rendezvous.join(root_address)?;
        let rank = placement.as_ref().map_or(rank, |placement| placement.rank);
        Ok(Joined {
            rendezvous: Rendezvous { rank, ..rendezvous },
            job_info: Some(job_info),
            placement,
        })
    }

    /// Where newcomers call, which `what` needs.
    pub fn admissions_place(&self, what: &str) -> Result<(String, u16)> {
        let problem = match (&self.master_addr, self.master_port) {
            (_, port @ Some(_)) if port == self.torch_store_port => {
                "torchrun's store has taken that port"
            }
            (Some(host), Some(port @ 1..)) => return Ok((host.clone(), port)),
            _ => "they are not set",
        };
        Err(Error::invalid(format!(
            "{what} needs MASTER_ADDR and MASTER_PORT, where newcomers call, but {problem}"
        )))
    }

    /// `RANK` is set by whatever stands closest to the process, and `WORLD_SIZE=1` opts out.
    fn launcher(&self) -> Result<Option<&Launcher>> {
        let launcher = self
            .launcher
            .as_ref()
            .filter(|_| self.rank.is_none() && self.size != Some(1) && !self.is_newcomer);
        launcher.map(|launcher| launcher.as_ref().map_err(Error::clone)).transpose()
    }

    fn root_address(&self, launcher: &Launcher, rendezvous: &Rendezvous) -> Result<RootAddress> {
        if let Some(store) = &self.store {
            return Ok(RootAddress::Store(store.clone()));
        }
        match (&self.master_addr, self.master_port, launcher) {
            (Some(host), Some(port @ 1..), _) if self.torch_store_port == Some(port) => {
                let store = TorchStore::connect(rendezvous.rank, host, port, rendezvous.deadline)?;
                Ok(RootAddress::Store(Arc::new(store)))
            }
            (Some(host), Some(port @ 1..), _) => {
                Ok(RootAddress::Fixed { host: host.clone(), port })
            }
            (_, _, &Launcher { pmi_fd: Some(fd), .. }) => pmi::root_address(fd, rendezvous),
            (host, port @ (None | Some(1..)), Launcher { step: Some(step), .. }) => {
                Ok(RootAddress::Fixed {
                    host: match host {
                        Some(host) => host.clone(),
                        None if launcher.is_on_one_host => "localhost".into(),
                        None => step.first_node()?,
                    },
                    port: port.unwrap_or_else(|| step.port(self.ports.clone())),
                })
            }
            _ => Err(Error::invalid(format!(
                "a job of {} ranks needs MASTER_ADDR and MASTER_PORT (1 to 65535), where rank 0 will listen; {}",
                rendezvous.size,
                match launcher.name {
                    "" => "`rankwise run` sets them".into(),
                    name => format!("{name} does not set them"),
                }
            ))),
        }
    }
}

pub(crate) const PORT_RANGE: &str = "a range of ports from 1 to 65535, like 50000-50100";

pub(crate) fn is_port_range(ports: &RangeInclusive<u16>) -> bool {
    !ports.is_empty() && *ports.start() > 0
}
