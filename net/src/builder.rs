use std::{fmt, fs, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use rankwise_core::{
    Communicator, Error, MAX_RANKS, Result,
    algorithms::{Algorithm, Chooser, Preferences},
    endpoint::Limits,
    host::Host,
};

use crate::{driver::NetDriver, engine::NetEngine, flight::Recorder, mesh::Mesh, rendezvous};

/// Longer timeouts are cut to this, so that adding one to the clock cannot overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 86_400);

/// How ranks reach each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// The fastest that reaches each peer.
    #[default]
    Auto,
    /// TCP, even between GPU buffers on one host.
    Tcp,
}

impl FromStr for Transport {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "tcp" => Ok(Self::Tcp),
            _ => Err(Error::invalid(format!("no transport is named {name:?}; use auto or tcp"))),
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Tcp => "tcp",
        })
    }
}

/// The settings with which a rank joins its job.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    rank: Option<usize>,
    size: Option<usize>,
    master_addr: Option<String>,
    master_port: Option<u16>,
    transport: Transport,
    pub(crate) preferences: Preferences,
    limits: Limits,
    checksum: bool,
    flight_dir: Option<PathBuf>,
    socket_buffer_bytes: Option<usize>,
}

impl Builder {
    /// The defaults, whatever the environment says: a world of one.
    pub fn new() -> Self {
        Self::default()
    }

    /// This process's rank, like `RANK`.
    pub fn rank(self, rank: usize) -> Self {
        Self { rank: Some(rank), ..self }
    }

    /// How many ranks the job has, like `WORLD_SIZE`.
    pub fn size(self, size: usize) -> Self {
        Self { size: Some(size), ..self }
    }

    /// The name or address of rank 0's host, like `MASTER_ADDR`.
    pub fn master_addr(self, host: impl Into<String>) -> Self {
        Self { master_addr: Some(host.into()), ..self }
    }

    /// The port on which rank 0 waits for the others, like `MASTER_PORT`.
    pub fn master_port(self, port: u16) -> Self {
        Self { master_port: Some(port), ..self }
    }

    /// How ranks reach each other, like `RANKWISE_TRANSPORT`.
    pub fn transport(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    /// How long joining may take, and how long a call may go without progress, like
    /// `RANKWISE_TIMEOUT`. The default is 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// Uses `algorithm` for its collective, like an entry of `RANKWISE_ALGORITHM`.
    pub fn algorithm(mut self, algorithm: &'static Algorithm) -> Self {
        self.preferences.force(algorithm);
        self
    }

    /// Whether all reductions follow one fixed order, like `RANKWISE_REPRODUCIBLE`. See
    /// [`Communicator::reproducible`].
    pub fn reproducible(mut self, reproducible: bool) -> Self {
        self.preferences.reproducible = reproducible;
        self
    }

    /// Whether all that this rank sends over TCP carries a checksum, like `RANKWISE_CHECKSUM`.
    pub fn checksum(self, checksum: bool) -> Self {
        Self { checksum, ..self }
    }

    /// The folder to which this rank writes its last calls when something fails, like
    /// `RANKWISE_FLIGHT_DIR`. It is made if need be. `rankwise diagnose` reads it.
    pub fn flight_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { flight_dir: Some(folder.into()), ..self }
    }

    #[doc(hidden)]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    #[doc(hidden)]
    pub fn socket_buffer_bytes(self, bytes: usize) -> Self {
        Self { socket_buffer_bytes: Some(bytes), ..self }
    }

    /// Joins the job, and returns once all its ranks have.
    pub fn init(self) -> Result<Communicator> {
        let (rank, size) = self.place()?;
        if self.limits.timeout.is_zero() {
            return Err(Error::invalid("RANKWISE_TIMEOUT must be more than zero"));
        }
        let flight_dir = self.flight_dir.as_ref().map(|folder| {
            let problem = |error| format!("RANKWISE_FLIGHT_DIR: cannot make {folder:?}: {error}");
            let made = fs::create_dir_all(folder).and_then(|()| fs::canonicalize(folder));
            made.map_err(|error| Error::invalid(problem(error)))
        });
        let flight_dir = flight_dir.transpose()?;
        let roster = match (size, &self.master_addr, self.master_port) {
            (1, ..) => None,
            (_, Some(host), Some(port @ 1..)) => {
                Some(rendezvous::join(rank, size, host, port, self.limits.timeout)?)
            }
            _ => {
                return Err(Error::invalid(format!(
                    "a job of {size} ranks needs MASTER_ADDR and MASTER_PORT (1 to 65535), where \
                     rank 0 will listen; `rankwise run` sets them"
                )));
            }
        };
        let job = roster.as_ref().map_or(0, |roster| roster.job);
        let recorder = flight_dir.map(|folder| Recorder { folder, job, rank, size });
        let (mut mesh, bell) = Mesh::new(rank, roster, self.socket_buffer_bytes)?;
        mesh.seals = self.checksum;
        let host = Host::new(rank, size, self.limits).remote(self.transport == Transport::Tcp);
        let engine = NetEngine::new(host, mesh, self.limits.timeout, recorder);
        let chooser = Arc::new(Chooser::new(size, self.preferences));
        let driver = NetDriver::new(rank, self.limits.timeout, engine, bell)?;
        Ok(Communicator::new(rank, chooser, Arc::new(driver)))
    }

    fn place(&self) -> Result<(usize, usize)> {
        let problem = match (self.rank, self.size) {
            (None, None | Some(1)) => return Ok((0, 1)),
            (_, Some(size)) if !(1..=MAX_RANKS).contains(&size) => {
                format!("WORLD_SIZE is {size}, but a job has 1 to {MAX_RANKS} ranks")
            }
            (Some(rank), Some(size)) if rank < size => return Ok((rank, size)),
            (Some(rank), Some(size)) => format!("RANK is {rank}, but WORLD_SIZE is only {size}"),
            (Some(_), None) => "RANK is set, but WORLD_SIZE is not".into(),
            (None, Some(_)) => "WORLD_SIZE is set, but RANK is not".into(),
        };
        Err(Error::invalid(problem))
    }
}
