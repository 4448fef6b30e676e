use std::net::SocketAddr;

use mio::net::TcpListener;

use super::keys::{Key, Nonce};
use crate::os::CloseOnFork;

/// What a rank knows once it has joined.
pub(crate) struct JobInfo {
    /// Made from the token and the nonce. It never travels.
    pub key: Key,
    /// Drawn by rank 0 for this job alone.
    pub nonce: Nonce,
    /// Where each rank listens for links.
    pub addresses: Vec<SocketAddr>,
    pub localities: Vec<Locality>,
    /// Where this one listens.
    pub listener: CloseOnFork<TcpListener>,
}

/// What every rank learns of every other: how it can be reached, and how it is tuned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub struct Locality {
    /// The same for ranks that can, or 0 for one that shares with none.
    pub host: u64,
    /// Names the socket to which they bring their rings.
    pub listener_id: u64,
    /// The [digest](rankwise_core::plan::Tuning::digest) of its tuning table.
    pub tuning: u64,
    /// Whether it has loaded UCX: because it was told to, or has an RDMA device.
    pub has_ucx: bool,
}
