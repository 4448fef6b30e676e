//! The one real [`DeviceApi`], on the CUDA driver.

mod current;
pub mod foreign;
mod ipc;
mod kernels;
mod probe;
mod rank;
mod semaphores;
mod sharing;
mod streams;

use std::{
    collections::{BTreeMap, VecDeque},
    env, ptr,
    sync::{Arc, LazyLock},
};

use cudarc::driver::{CudaContext, CudaEvent, DriverError, sys};
use rankwise_core::{Error, ErrorKind, Result};

pub(crate) use self::streams::Stream;
use self::{current::Detour, kernels::Kernels, sharing::Sharing, streams::OwnStream};
use crate::{
    carrier::Path,
    device::{DeviceApi, Fallible, Work},
};

/// The variables in which launchers give a rank its number on its host.
const LOCAL_RANKS: [&str; 4] =
    ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];

/// `cudarc`'s own test tries 34 names, which takes a process longer than joining a simulated job.
static HAS_DRIVER: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: this only loads the driver's library, if there is one.
    unsafe { libloading::Library::new("libcuda.so.1") }.is_ok()
});

/// While a clone of this lives, what it stands for is not taken away.
type Hold = Arc<()>;

/// The context of this rank's GPU: its local rank, modulo the number of GPUs.
///
/// Unlike `cudarc`, which panics, this returns an error where there is no driver.
pub fn context() -> Result<Arc<CudaContext>> {
    require_driver()?;
    default_device().and_then(CudaContext::new).map_err(|error| {
        Error::new(ErrorKind::Io, [], format!("no GPU can be used: {}", text(error)))
    })
}

fn default_device() -> Result<usize, DriverError> {
    let local_rank =
        LOCAL_RANKS.iter().find_map(|name| env::var(name).ok()?.trim().parse::<usize>().ok());
    Ok(local_rank.unwrap_or(0) % CudaContext::device_count()?.max(1) as usize)
}

/// Fails unless the driver's library can be loaded. It looks once, and makes no context.
pub fn require_driver() -> Result<()> {
    let missing = "the CUDA driver is missing: libcuda.so.1 cannot be loaded";
    HAS_DRIVER.then_some(()).ok_or_else(|| Error::new(ErrorKind::Io, [], missing))
}

/// A stream of a rank's own, with its staging.
pub struct Cuda {
    context: Arc<CudaContext>,
    stream: OwnStream,
    kernels: Arc<Kernels>,
    sharing: Sharing,
    /// The addresses of this rank's probe and of its copy of a peer's, and which peers' have arrived right.
    probe: Option<u64>,
    probe_copy: Option<u64>,
    trusted: BTreeMap<u64, bool>,
    /// The bytes of each allocation, and whether it is pinned.
    allocations: BTreeMap<u64, (usize, bool)>,
    /// Each with the loans that the work before it reads.
    fences: VecDeque<(CudaEvent, Vec<Hold>)>,
    unfenced_holds: Vec<Hold>,
    spare_events: Vec<CudaEvent>,
    /// The caller's handle, which keeps the context alive.
    _owner: Arc<CudaContext>,
    /// Last, as `cudarc` makes the context current when it drops any of the others.
    farewell: Option<Detour>,
}

impl Cuda {
    /// Nothing is allocated or compiled until it is needed.
    pub fn new(owner: Arc<CudaContext>) -> Fallible<Self> {
        // SAFETY: `owner` is kept for as long as this is.
        let context = unsafe { current::borrow_context(owner.cu_ctx() as usize, owner.ordinal()) }
            .map_err(text)?;
        Ok(Self {
            kernels: Kernels::of(&context),
            sharing: Sharing::new(context.cu_ctx() as usize)?,
            stream: OwnStream::new(&context)?,
            context,
            probe: None,
            probe_copy: None,
            trusted: BTreeMap::new(),
            _owner: owner,
            allocations: BTreeMap::new(),
            fences: VecDeque::new(),
            unfenced_holds: Vec::new(),
            spare_events: Vec::new(),
            farewell: None,
        })
    }

    fn pinned_bytes(&self, address: u64) -> usize {
        self.allocations
            .get(&address)
            .filter(|(_, is_pinned)| *is_pinned)
            .expect("only pinned slots are asked for")
            .0
    }
}

impl DeviceApi for Cuda {
    fn begin(&mut self) {
        self.sharing.begin();
    }

    fn drain(&mut self) {
        // If the wait fails the context is dead, and none of its work runs any more.
        _ = self.stream.wait();
        self.fences.iter_mut().for_each(|(_, holds)| holds.clear());
        self.unfenced_holds.clear();
    }

    fn end(&mut self) {
        let _detour = Detour::to(&self.context);
        self.drain();
        self.spare_events.extend(self.fences.drain(..).map(|(event, _)| event));
        self.sharing.end();
    }

    fn allocate(&mut self, bytes: usize, is_pinned: bool) -> Fallible<u64> {
        let _detour = Detour::to(&self.context);
        let (mut address, mut pointer) = (0, ptr::null_mut());
        // SAFETY: each writes one address. Unlike the stream-ordered pool's, this memory is mappable.
        let status = unsafe {
            if is_pinned {
                sys::cuMemHostAlloc(&mut pointer, bytes, 0)
            } else {
                sys::cuMemAlloc_v2(&mut address, bytes)
            }
        };
        status.result().map_err(|error| format!("{bytes} bytes of staging: {}", text(error)))?;
        if is_pinned {
            // SAFETY: the memory has just been allocated. The device sees it at the same address.
            unsafe { pointer.write_bytes(0, bytes) };
            address = pointer as u64;
        }
        self.allocations.insert(address, (bytes, is_pinned));
        Ok(address)
    }

    fn pinned(&self, address: u64) -> &[u8] {
        // SAFETY: it is live and initialised, and work that writes it is fenced before it is read.
        unsafe { std::slice::from_raw_parts(address as *const u8, self.pinned_bytes(address)) }
    }

    fn pinned_mut(&mut self, address: u64) -> &mut [u8] {
        // SAFETY: as in `pinned`; and a slot is handed out only when no queued work uses it.
        unsafe { std::slice::from_raw_parts_mut(address as *mut u8, self.pinned_bytes(address)) }
    }

    unsafe fn enqueue(&mut self, work: Work) -> Fallible {
        let _detour = Detour::to(&self.context);
        // SAFETY: the caller answers for the ranges.
        unsafe { self.kernels.enqueue(&self.stream, work) }
    }

    fn fence(&mut self) -> Fallible {
        let _detour = Detour::to(&self.context);
        let event = self
            .spare_events
            .pop()
            .map_or_else(|| self.context.new_event(None), Ok)
            .map_err(text)?;
        event.record(&self.stream).map_err(text)?;
        self.fences.push_back((event, std::mem::take(&mut self.unfenced_holds)));
        Ok(())
    }

    fn pass_fence(&mut self, wait: bool) -> Fallible<bool> {
        let Some((event, _)) = self.fences.front() else { return Ok(false) };
        let _detour = Detour::to(&self.context);
        let has_passed =
            if wait { event.synchronize().map(|()| true) } else { event.try_is_complete() }
                .map_err(text)?;
        self.spare_events.extend(self.fences.pop_front_if(|_| has_passed).map(|(event, _)| event));
        Ok(has_passed)
    }

    fn is_mappable(&mut self, address: u64) -> bool {
        let _detour = Detour::to(&self.context);
        self.sharing.is_mappable(address)
    }

    fn lend(&mut self, address: u64, path: Path) -> Fallible<Vec<u8>> {
        let _detour = Detour::to(&self.context);
        let probe = (path != Path::Direct).then(|| self.own_probe()).transpose()?;
        self.sharing.lend(address, probe)
    }

    fn borrow(&mut self, description: &[u8], bytes: usize) -> Option<u64> {
        let _detour = Detour::to(&self.context);
        self.sharing
            .probe_of(description)
            .is_none_or(|(process, probe)| self.trusts(process, &probe))
            .then_some(())?;
        let (address, hold) = self.sharing.borrow(description, bytes)?;
        self.unfenced_holds.push(hold);
        Some(address)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.farewell = Some(Detour::to(&self.context));
        self.sharing.unmap_all();
        for (&address, &(_, is_pinned)) in &self.allocations {
            // SAFETY: it was allocated that way, no work uses it, and it is freed once.
            unsafe {
                if is_pinned {
                    sys::cuMemFreeHost(address as *mut _)
                } else {
                    sys::cuMemFree_v2(address)
                }
            };
        }
    }
}

fn text(error: DriverError) -> String {
    let words = error.error_string().map(|words| words.to_string_lossy());
    format!("{} ({:?})", words.unwrap_or_default(), error.0)
}
