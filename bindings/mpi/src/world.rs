//! Joins the job, and leaves it.

use std::{
    env,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, ThreadId},
    time::Duration,
};

use rankwise_core::Communicator;
use rankwise_net::{Builder, forwarding};

use crate::{
    calls::buffered,
    comms::{closing, creation::group_number},
    errors::handlers,
    misuse,
    prelude::*,
};

/// Many programs count on MPICH's buffering of short messages, which has no bound.
const CREDIT_BYTES: u32 = 16 << 20;

struct World {
    /// `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
    comms: [Arc<Comm>; 2],
    /// For the calls that have no communicator.
    private: Communicator,
    thread_level: c_int,
    main_thread: ThreadId,
}

static WORLD: OnceLock<World> = OnceLock::new();
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn is_running() -> bool {
    IS_RUNNING.load(Ordering::Acquire)
}

#[cold]
pub fn why_not() -> Error {
    let when = if WORLD.get().is_some() { "after MPI_Finalize" } else { "before MPI_Init" };
    Error::new(MPI_ERR_OTHER, format!("it was called {when}"))
}

#[inline(always)]
pub fn predefined(handle: c_int) -> Option<&'static Arc<Comm>> {
    WORLD.get()?.comms.get(handle.wrapping_sub(MPI_COMM_WORLD) as usize)
}

pub fn rank() -> Option<usize> {
    WORLD.get().map(|world| world.private.rank())
}

fn world() -> &'static World {
    WORLD.get().expect("the wrapper has seen that it is running")
}

/// A group of all ranks that the program cannot use.
#[inline]
pub fn job() -> &'static Communicator {
    &world().private
}

pub fn init(_argc: Address, _argv: Address) -> Result<()> {
    join(MPI_THREAD_SINGLE)
}

pub fn init_thread(
    _argc: Address,
    _argv: Address,
    required: c_int,
    provided: Out<c_int>,
) -> Result<()> {
    let level = required.clamp(MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE);
    join(level).and_then(|()| provided.set(level))
}

fn join(thread_level: c_int) -> Result<()> {
    ensure!(WORLD.get().is_none(), MPI_ERR_OTHER, "MPI has been initialized before");
    // SAFETY: it only looks a name up.
    let has_open_mpi =
        !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"ompi_mpi_comm_world".as_ptr()) }.is_null();
    ensure!(
        !has_open_mpi,
        MPI_ERR_ABI,
        "the program was built against Open MPI; build it against MPICH, or with our mpicc"
    );
    // Looked for now, as the runs of a search are forked in `init`.
    let _ = rankwise_gpu::cuda::require_driver();
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let mut builder = Builder::from_env()?
        .foreign_callers()
        .tagged_credit(CREDIT_BYTES)
        .single_threaded(thread_level < MPI_THREAD_MULTIPLE);
    if !is_set("RANKWISE_DETECT_DEADLOCKS") {
        builder = builder.detect_deadlocks(true);
    }
    let mut private = builder.init()?;
    // A simulated job has the timeout of its cluster.
    if !is_set("RANKWISE_TIMEOUT") && forwarding::mode().is_none() {
        private = private.with_timeout(Duration::MAX);
    }
    // This way round, errors count the program's calls from 0.
    let all = match misuse::is_verified() {
        // In the checker no rank is too late for a message, and a meeting would slow each run.
        true => private.join_numbered(group_number([]), &Vec::from_iter(0..private.size()))?,
        false => private.dup()?,
    };
    let rank = private.rank();
    all.set_name("");
    private.set_name("MPI_Finalize");
    let own = all.join_numbered(group_number([rank as u64]), &[rank])?;
    let comms =
        [Comm::predefined(all, c"MPI_COMM_WORLD")?, Comm::predefined(own, c"MPI_COMM_SELF")?];
    let main_thread = thread::current().id();
    WORLD.get_or_init(|| World { comms: comms.map(Arc::new), private, thread_level, main_thread });
    IS_RUNNING.store(true, Ordering::Release);
    misuse::note_init();
    Ok(())
}

/// The groups are left when the process exits, so that what is still on its way arrives.
pub fn finalize() -> Result<()> {
    for handle in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        Comm::find(handle)?.attributes.clear(handle)?;
    }
    let flushed = buffered::buffer_flush();
    // This one comes first, as it names this call in a deadlock.
    let met = closing::judge(job().barrier()).and_then(|()| closing::close_all());
    IS_RUNNING.store(false, Ordering::Release);
    flushed.and(met).map(|()| misuse::note_finalize())
}

pub fn initialized(flag: Out<c_int>) -> Result<()> {
    flag.set(WORLD.get().is_some())
}

pub fn finalized(flag: Out<c_int>) -> Result<()> {
    flag.set(WORLD.get().is_some() && !is_running())
}

pub fn abort(_comm: c_int, code: c_int) -> Result<()> {
    let message = format!("the program called MPI_Abort with error code {code}");
    handlers::say(&message);
    forwarding::explain(message);
    // Only the lowest byte is an exit status, and only a failure has a launcher end the job.
    std::process::exit(if code % 256 == 0 { 1 } else { code })
}

pub fn query_thread(provided: Out<c_int>) -> Result<()> {
    provided.set(world().thread_level)
}

pub fn is_thread_main(flag: Out<c_int>) -> Result<()> {
    flag.set(thread::current().id() == world().main_thread)
}
