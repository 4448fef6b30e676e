mod environment;
mod init;
mod transport;

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rankwise_core::{
    Result,
    plan::{Algorithm, Preferences, Tuning},
    types::Limits,
};
use rankwise_settings::tuning;

pub use self::transport::Transport;
use crate::{
    bootstrap::{Joining, Store},
    channel::Key,
    forwarding::protocol::Invitation,
};

/// Longer timeouts are cut to this, so that adding one to the clock cannot overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The settings with which a rank joins its job.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) joining: Joining,
    transport: Transport,
    pub(crate) preferences: Preferences,
    pub(crate) tuning: Option<Result<Arc<Tuning>>>,
    limits: Limits,
    shm_bytes: Option<usize>,
    checksum: bool,
    flight_dir: Option<PathBuf>,
    socket_buffer_bytes: Option<usize>,
    interruption: Option<fn() -> bool>,
    is_single_threaded: bool,
    has_foreign_callers: bool,
    record_dir: Option<PathBuf>,
    record_bytes: Option<usize>,
    /// Made once this newcomer has been admitted.
    admission_file: Option<PathBuf>,
    simulator: Option<&'static Invitation>,
}

impl Builder {
    /// The defaults, whatever the environment says: a world of one.
    pub fn new() -> Self {
        Self::default()
    }

    /// This process's rank, like `RANK`.
    pub fn rank(mut self, rank: usize) -> Self {
        (self.joining.rank, self.joining.is_newcomer) = (Some(rank), false);
        self.joining.is_explicit = true;
        self
    }

    /// How many ranks the job has, like `WORLD_SIZE`.
    pub fn size(mut self, size: usize) -> Self {
        self.joining.size = Some(size);
        self
    }

    /// The name or address of rank 0's host, like `MASTER_ADDR`.
    pub fn master_addr(mut self, host: impl Into<String>) -> Self {
        self.joining.master_addr = Some(host.into());
        self
    }

    /// The port on which rank 0 waits for the others, like `MASTER_PORT`.
    pub fn master_port(mut self, port: u16) -> Self {
        self.joining.is_explicit |= self.joining.master_port.is_some_and(|other| other != port);
        self.joining.master_port = Some(port);
        self
    }

    /// Has the ranks find each other through `store`, in place of `MASTER_ADDR` and `MASTER_PORT`.
    /// Jobs that share a store at the same time each need their own [`Self::job`].
    pub fn store(mut self, store: impl Store + 'static) -> Self {
        self.joining.store = Some(Arc::new(store));
        self.joining.is_explicit = true;
        self
    }

    /// The job's name, like `RANKWISE_JOB`. A process with another is turned away.
    pub fn job(mut self, id: impl Into<String>) -> Self {
        self.joining.job = Some(id.into());
        self
    }

    /// Whether this process asks to be admitted to a running job, like `RANKWISE_JOIN`. [`Self::init`] then returns
    /// the group that its members get from [`grow`](rankwise_core::Communicator::grow). A later [`Self::rank`] undoes this.
    pub fn newcomer(mut self, is_newcomer: bool) -> Self {
        self.joining.is_newcomer = is_newcomer;
        self
    }

    /// The job's secret, like `RANKWISE_TOKEN`. A process that cannot prove that it has the same is
    /// turned away. It should be long and random.
    pub fn token(mut self, token: impl AsRef<[u8]>) -> Self {
        self.joining.token = Key::from_token(token.as_ref());
        self.joining.token_bytes = token.as_ref().len();
        self
    }

    /// Whether every TCP connection uses TLS, like `RANKWISE_ENCRYPT`. All ranks must agree, and have a
    /// [token](Self::token) of at least 32 bytes.
    pub fn encrypt(mut self, encrypt: bool) -> Self {
        self.joining.encrypts = encrypt;
        self
    }

    /// The interface on which peers reach this rank, by name or by address, like
    /// `RANKWISE_INTERFACE`. The default is the one by which it reaches rank 0.
    pub fn interface(mut self, interface: impl Into<String>) -> Self {
        self.joining.interface = Some(interface.into());
        self
    }

    /// The ports on which this rank may listen, like `RANKWISE_PORTS`. The default is any.
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.joining.ports = Some(ports);
        self
    }

    /// Whether an ancestor has joined as the rank that the environment describes.
    #[doc(hidden)]
    pub fn is_child_of_rank(&self) -> bool {
        self.joining.rank_id.is_some_and(|id| id.ancestor().is_some())
    }

    /// Whether anything has said that this process is a rank of some job.
    #[doc(hidden)]
    pub fn is_launched(&self) -> bool {
        self.joining.size.is_some() || self.joining.is_newcomer || self.joining.launcher.is_some()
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

    /// Reads a table of which algorithm to use when, like `RANKWISE_TUNING`. `rankwise tune` writes
    /// one. [`Self::init`] fails if the file has a mistake, or if another rank's rules differ.
    pub fn tuning(self, path: impl AsRef<Path>) -> Self {
        Self { tuning: Some(tuning::load(path.as_ref())), ..self }
    }

    /// Whether all reductions follow one fixed order, like `RANKWISE_REPRODUCIBLE`. See
    /// [`Communicator::reproducible`](rankwise_core::Communicator::reproducible).
    pub fn reproducible(mut self, reproducible: bool) -> Self {
        self.preferences.reproducible = reproducible;
        self
    }

    /// The most shared memory that this rank makes for sending to the others on its host, like
    /// `RANKWISE_SHM_BYTES`. The default is 16 MiB.
    pub fn shm_bytes(self, bytes: usize) -> Self {
        Self { shm_bytes: Some(bytes), ..self }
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

    /// The folder to which this rank writes its calls as it makes them, like `RANKWISE_RECORD`. It is made if
    /// need be. `rankwise replay` reads it.
    pub fn record(self, folder: impl Into<PathBuf>) -> Self {
        Self { record_dir: Some(folder.into()), ..self }
    }

    /// Says that the program is not in Rust, so that a simulator must find its calls on the stack.
    #[doc(hidden)]
    pub fn foreign_callers(self) -> Self {
        Self { has_foreign_callers: true, ..self }
    }

    /// Whether ranks that wait for each other for good fail within seconds with
    /// [`ErrorKind::Deadlock`](rankwise_core::ErrorKind::Deadlock), like `RANKWISE_DETECT_DEADLOCKS`. It takes
    /// ranks that all ask for it, and whose programs have one thread.
    pub fn detect_deadlocks(mut self, detects: bool) -> Self {
        self.limits.detects_deadlocks = detects;
        self
    }

    /// Promises that, however many threads there are, none makes a call while another waits in one.
    #[doc(hidden)]
    pub fn single_threaded(self, is_single_threaded: bool) -> Self {
        Self { is_single_threaded, ..self }
    }

    /// How many bytes of messages a rank may send to a peer ahead of the receives. All ranks must agree.
    #[doc(hidden)]
    pub fn tagged_credit(mut self, bytes: u32) -> Self {
        self.limits.tagged_credit = bytes;
        self
    }

    /// Has a waiting caller ask `is_interrupted` now and then. Once it says so, all groups are aborted.
    ///
    /// # Safety
    ///
    /// It must not unwind.
    #[doc(hidden)]
    pub unsafe fn interruption(self, is_interrupted: fn() -> bool) -> Self {
        Self { interruption: Some(is_interrupted), ..self }
    }

    #[doc(hidden)]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    #[doc(hidden)]
    pub fn socket_buffer_bytes(self, bytes: usize) -> Self {
        Self { socket_buffer_bytes: Some(bytes), ..self }
    }
}
