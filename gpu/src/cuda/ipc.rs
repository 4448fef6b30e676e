//! CUDA IPC: exports allocations, and maps those of other processes.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use cudarc::driver::{DriverError, sys};
use serde::{Deserialize, Serialize};

use super::{Hold, semaphores::any_stream_is_held, text};

/// How many exports a rank remembers, and how many mappings a process keeps.
const REMEMBERED: usize = 256;
/// A mapping keeps a peer's freed memory in use, so one that is not used for this long is closed.
const LONGEST_IDLE: Duration = Duration::from_secs(10);

/// The most recent last. All ranks of the process share them, as the driver refuses to map an
/// allocation while any of them has one mapped that used to be in its place.
static MAPPINGS: Mutex<VecDeque<Mapping>> = Mutex::new(VecDeque::new());

/// One allocation, as another process can map it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Export {
    /// Never used again in its process, even if the addresses are.
    id: u64,
    start: u64,
    bytes: usize,
    handle: Vec<u8>,
}

/// By id, the most recent last; `None` for an allocation that cannot be exported.
#[derive(Default)]
pub(super) struct Exports(VecDeque<(u64, Option<Export>)>);

struct Mapping {
    context: usize,
    process: u64,
    export: Export,
    here: u64,
    hold: Hold,
    last_used: Instant,
}

/// The mappings, for use in one context, which must be current.
pub(super) struct Mappings {
    context: usize,
    all: MutexGuard<'static, VecDeque<Mapping>>,
}

impl Exports {
    /// The allocation that `address` is in, if it can be mapped.
    pub fn around(&mut self, address: u64) -> Option<&Export> {
        let id = attribute(address, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID)?;
        let known = self.0.iter().position(|(known, _)| *known == id);
        let entry = known
            .and_then(|index| self.0.remove(index))
            .unwrap_or_else(|| (id, Export::new(id, address)));
        self.0.drain(..(self.0.len() + 1).saturating_sub(REMEMBERED));
        self.0.push_back(entry);
        self.0.back()?.1.as_ref()
    }
}

impl Export {
    fn new(id: u64, address: u64) -> Option<Self> {
        use sys::CUpointer_attribute::*;
        attribute(address, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
            .filter(|&is_capable| is_capable != 0)?;
        let start = attribute(address, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?;
        let bytes = attribute(address, CU_POINTER_ATTRIBUTE_RANGE_SIZE)? as usize;
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: it writes one handle, and the driver checks the address.
        unsafe { sys::cuIpcGetMemHandle(&mut handle, start) }.result().ok()?;
        Some(Self { id, start, bytes, handle: bytemuck::cast_slice(&handle.reserved).to_vec() })
    }

    /// How far into the allocation `bytes` at `address` begin, if they lie within it.
    pub fn offset_of(&self, address: u64, bytes: usize) -> Option<u64> {
        let offset = address.checked_sub(self.start)?;
        (offset.checked_add(bytes as u64)? <= self.bytes as u64).then_some(offset)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.start < other.start.saturating_add(other.bytes as u64)
            && other.start < self.start.saturating_add(self.bytes as u64)
    }

    /// Maps it for as long as `work` takes.
    pub fn visit<T>(&self, work: impl FnOnce(u64) -> T) -> Result<T, DriverError> {
        let here = self.open()?;
        let outcome = work(here);
        if !any_stream_is_held() {
            // SAFETY: it was opened in this context, and is closed once.
            unsafe { sys::cuIpcCloseMemHandle(here) };
        }
        Ok(outcome)
    }

    fn open(&self) -> Result<u64, DriverError> {
        let reserved = bytemuck::try_pod_read_unaligned(&self.handle)
            .map_err(|_| DriverError(sys::CUresult::CUDA_ERROR_INVALID_HANDLE))?;
        let (mut here, flags) = (0, sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32);
        // SAFETY: it writes one address, and the driver checks the handle.
        unsafe { sys::cuIpcOpenMemHandle_v2(&mut here, sys::CUipcMemHandle { reserved }, flags) }
            .result()
            .map(|()| here)
    }
}

impl Mappings {
    pub fn of(context: usize) -> Self {
        Self { context, all: MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    /// Where an allocation of `process` is in this one.
    pub fn map(&mut self, process: u64, export: Export) -> Option<(u64, Hold)> {
        let (context, last_used) = (self.context, Instant::now());
        let known = self.all.iter().position(|known| {
            (known.context, known.process, known.export.id) == (context, process, export.id)
        });
        let (here, hold) = match known.and_then(|index| self.all.remove(index)) {
            Some(Mapping { here, hold, .. }) => (here, hold),
            None => (self.open(process, &export)?, Hold::default()),
        };
        let mapping = Mapping { context, process, export, here, hold: hold.clone(), last_used };
        self.all.push_back(mapping);
        Some((here, hold))
    }

    /// Those that lie idle, and the oldest of too many.
    pub fn close_unwanted(&mut self) {
        let (now, surplus) = (Instant::now(), self.all.len().saturating_sub(REMEMBERED));
        self.close(|index, mapping| index < surplus || now - mapping.last_used > LONGEST_IDLE);
    }

    pub fn close_all(&mut self) {
        self.close(|_, _| true);
    }

    fn open(&mut self, process: u64, export: &Export) -> Option<u64> {
        // An allocation that the new one overlaps must have been freed.
        let surplus = (self.all.len() + 1).saturating_sub(REMEMBERED);
        self.close(|index, old| {
            index < surplus || (old.process == process && old.export.overlaps(export))
        });
        // The driver maps more than it is asked to, so a freed neighbour can be in the way too.
        let opened = export.open().or_else(|_| {
            self.close(|_, old| old.process == process);
            export.open()
        });
        opened.map_err(|error| tracing::warn!("cannot map a peer's memory: {}", text(error))).ok()
    }

    /// Closes the mappings that `is_stale` picks, by age and content, unless a kernel reads them.
    fn close(&mut self, is_stale: impl Fn(usize, &Mapping) -> bool) {
        // Closing waits for all streams.
        if any_stream_is_held() {
            return;
        }
        let (context, mut ages) = (self.context, 0..);
        self.all.retain(|mapping| {
            let goes = is_stale(ages.next().unwrap_or(0), mapping)
                && mapping.context == context
                && Arc::strong_count(&mapping.hold) == 1;
            if goes {
                // SAFETY: it was opened in this context, nothing reads it, and it is closed once.
                unsafe { sys::cuIpcCloseMemHandle(mapping.here) };
            }
            !goes
        });
    }
}

pub(super) fn attribute(address: u64, which: sys::CUpointer_attribute) -> Option<u64> {
    let mut value = 0_u64;
    // SAFETY: each attribute that is asked for has at most 8 bytes.
    unsafe { sys::cuPointerGetAttribute((&raw mut value).cast(), which, address) }.result().ok()?;
    Some(value)
}
