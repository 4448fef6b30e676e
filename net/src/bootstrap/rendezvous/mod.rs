//! How ranks find each other: each tells rank 0 where it listens, and gets back the whole list.
//!
//! They call at rank 0's *listener*. Its address is either fixed beforehand, or an [`Advertisement`] that
//! rank 0 leaves in a store.

mod admissions;
mod advertisement;
mod client;
mod encryption;
mod listener;
mod pending;
mod server;

use std::{io, net::SocketAddr, sync::Arc, time::Instant};

use rankwise_core::{Rank, Result};

use self::encryption::Encryption;
pub(crate) use self::{admissions::Admissions, advertisement::Advertisement, listener::Listener};
use super::{handshake::Placement, store::Store};
use crate::{
    channel::{Credentials, JobInfo, Key, Locality},
    os::{Deadline, Network, refusal},
};

/// That of the listeners of a running job, so that a newcomer and a job that is starting turn each other away.
const ADMISSIONS_LISTENER: u64 = 1;

/// Who meets, and until when. A newcomer has rank 0 of 0.
#[derive(Clone)]
pub(crate) struct Rendezvous {
    pub rank: Rank,
    pub size: usize,
    pub job: String,
    pub token: Key,
    pub encrypts: bool,
    pub network: Network,
    pub locality: Locality,
    /// Whether a launcher has said that no other host takes part.
    pub is_on_one_host: bool,
    pub deadline: Deadline,
}

/// How the ranks know where rank 0's listener is.
pub(crate) enum RootAddress {
    /// All have been given this.
    Fixed { host: String, port: u16 },
    /// Rank 0 advertises it there.
    Store(Arc<dyn Store>),
    /// They have been told already. Rank 0 has the listener itself.
    Known(Advertisement, Option<Listener>),
}

impl Rendezvous {
    /// Also returns where a newcomer belongs.
    pub fn join(&self, root_address: RootAddress) -> Result<(JobInfo, Option<Placement>)> {
        let _span = tracing::info_span!("join", rank = self.rank, size = self.size, job = self.job)
            .entered();
        let start = Instant::now();
        let outcome = if self.is_server() {
            server::gather(self, root_address).map(|job_info| (job_info, None))
        } else {
            client::visit(self, &root_address)
        };
        match &outcome {
            Ok((job_info, _)) => {
                tracing::info!(links_at = ?job_info.listener.local_addr().ok(), took = ?start.elapsed(), "joined");
            }
            Err(error) => tracing::warn!(%error, "could not join"),
        }
        outcome
    }

    fn is_newcomer(&self) -> bool {
        self.size == 0
    }

    fn is_server(&self) -> bool {
        self.rank == 0 && !self.is_newcomer()
    }

    fn credentials(&self, listener_id: u64) -> Credentials {
        Credentials::new(self.token.clone(), &self.job, listener_id)
    }

    fn encryption(&self, is_client: bool) -> Result<Encryption> {
        Encryption::new(self.encrypts.then_some(&self.token), is_client)
            .map_err(|error| refusal(self.rank, "start TLS", &error))
    }

    fn store_key(&self) -> String {
        format!("rankwise/{}/rank0", self.job)
    }

    fn draw<const N: usize>(&self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        getrandom::fill(&mut bytes)
            .map_err(|error| refusal(self.rank, "draw random bytes", &io::Error::other(error)))?;
        Ok(bytes)
    }
}

/// What a claimed address means to a rank whose connection to the listener ends at `via` on rank 0's
/// host.
fn localise(claimed: SocketAddr, via: SocketAddr) -> SocketAddr {
    match (claimed, via) {
        (_, SocketAddr::V6(mut via)) if claimed.ip().is_unspecified() && via.scope_id() != 0 => {
            via.set_port(claimed.port());
            via.into()
        }
        _ if claimed.ip().is_unspecified() => {
            SocketAddr::new(via.ip().to_canonical(), claimed.port())
        }
        (SocketAddr::V6(mut claimed), SocketAddr::V6(via))
            if claimed.ip().is_unicast_link_local() =>
        {
            claimed.set_scope_id(via.scope_id());
            claimed.into()
        }
        _ => claimed,
    }
}
