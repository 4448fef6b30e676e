//! Lets peers on this host read device memory: threads by its address, processes by mapping it.

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::{CudaContext, sys};
use serde::{Deserialize, Serialize};

use crate::{carrier::Path, device::Fallible};

/// How many exports and mappings are remembered.
const REMEMBERED: usize = 256;
/// A mapping keeps a peer's freed memory in use, so one that is not used for this long is closed.
const LONGEST_IDLE: Duration = Duration::from_secs(10);

/// While a clone of this lives, what it stands for is not taken away.
pub(super) type Hold = Arc<()>;

/// The ranks of this process that are in a call, by context and name.
static LENDERS: Mutex<BTreeMap<(usize, u64), Hold>> = Mutex::new(BTreeMap::new());

#[derive(Serialize, Deserialize)]
enum Description {
    Address { lender: u64, address: u64 },
    Export { host: u64, lender: u64, export: Option<Export>, address: u64 },
}

/// One allocation, as another process can map it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Export {
    /// Never used again, even if the addresses are.
    id: u64,
    start: u64,
    bytes: usize,
    handle: Vec<u8>,
}

struct Mapping {
    lender: u64,
    export: Export,
    here: u64,
    hold: Hold,
    last_used: Instant,
}

pub(super) struct Sharing {
    /// The context's handle, and a random name for this rank.
    key: (usize, u64),
    host: u64,
    /// By id, the most recent last; `None` for an allocation that cannot be exported.
    exports: VecDeque<(u64, Option<Export>)>,
    mappings: VecDeque<Mapping>,
}

impl Sharing {
    pub fn new(context: &CudaContext) -> Fallible<Self> {
        let name = getrandom::u64().map_err(|error| error.to_string())?;
        // Without a boot id this rank is on a host of its own.
        let boot = fs::read("/proc/sys/kernel/random/boot_id");
        let host = boot.map_or(name, |id| xxhash_rust::xxh3::xxh3_64(&id));
        Ok(Self {
            key: (context.cu_ctx() as usize, name),
            host,
            exports: VecDeque::new(),
            mappings: VecDeque::new(),
        })
    }

    pub fn begin(&self) {
        lenders().insert(self.key, Hold::default());
    }

    /// Refuses further loans, and waits for the kernels that read earlier ones.
    pub fn end(&mut self) {
        let now = Instant::now();
        self.unmap(|_, mapping| now - mapping.last_used > LONGEST_IDLE);
        let hold = lenders().remove(&self.key);
        while hold.as_ref().is_some_and(|hold| Arc::strong_count(hold) > 1) {
            thread::yield_now();
        }
    }

    /// The allocation that `address` is in, if it can be mapped.
    pub fn export(&mut self, address: u64) -> Option<&Export> {
        let id = attribute(address, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID)?;
        let known = self.exports.iter().position(|(known, _)| *known == id);
        let entry = known
            .and_then(|index| self.exports.remove(index))
            .unwrap_or_else(|| (id, export(id, address)));
        self.exports.drain(..(self.exports.len() + 1).saturating_sub(REMEMBERED));
        self.exports.push_back(entry);
        self.exports.back()?.1.as_ref()
    }

    pub fn lend(&mut self, address: u64, path: Path) -> Fallible<Vec<u8>> {
        let (host, lender) = (self.host, self.key.1);
        let description = match path {
            Path::Direct => Description::Address { lender, address },
            // Where even staging cannot be exported, the peer refuses and the link takes over.
            _ => {
                Description::Export { host, lender, export: self.export(address).cloned(), address }
            }
        };
        postcard::to_stdvec(&description).map_err(|error| error.to_string())
    }

    pub fn borrow(&mut self, description: &[u8], bytes: usize) -> Option<(u64, Hold)> {
        match postcard::from_bytes(description).ok()? {
            Description::Address { lender, address } => {
                Some((address, lenders().get(&(self.key.0, lender))?.clone()))
            }
            Description::Export { host, lender, export, address } => {
                let mapping = self.map(lender, export.filter(|_| host == self.host)?)?;
                let offset = address.checked_sub(mapping.export.start)?;
                let fits = offset.checked_add(bytes as u64)? <= mapping.export.bytes as u64;
                fits.then(|| (mapping.here + offset, mapping.hold.clone()))
            }
        }
    }

    pub fn unmap_all(&mut self) {
        self.unmap(|_, _| true);
    }

    fn map(&mut self, lender: u64, export: Export) -> Option<&Mapping> {
        let known = self
            .mappings
            .iter()
            .position(|known| (known.lender, known.export.id) == (lender, export.id));
        let mapping = match known {
            Some(index) => self.mappings.remove(index)?,
            None => {
                // An allocation that the new one overlaps must have been freed.
                let surplus = (self.mappings.len() + 1).saturating_sub(REMEMBERED);
                self.unmap(|index, old| {
                    index < surplus || (old.lender == lender && old.export.overlaps(&export))
                });
                let reserved = bytemuck::try_pod_read_unaligned(&export.handle).ok()?;
                let (mut here, flags) =
                    (0, sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32);
                // SAFETY: it writes one address, and the driver checks the handle.
                unsafe {
                    sys::cuIpcOpenMemHandle_v2(&mut here, sys::CUipcMemHandle { reserved }, flags)
                }
                .result()
                .ok()?;
                Mapping { lender, export, here, hold: Hold::default(), last_used: Instant::now() }
            }
        };
        self.mappings.push_back(Mapping { last_used: Instant::now(), ..mapping });
        self.mappings.back()
    }

    /// Closes the mappings that `is_stale` picks, by age and content, unless a kernel reads them.
    fn unmap(&mut self, is_stale: impl Fn(usize, &Mapping) -> bool) {
        let mut ages = 0..;
        self.mappings.retain(|mapping| {
            let goes = is_stale(ages.next().unwrap_or(0), mapping)
                && Arc::strong_count(&mapping.hold) == 1;
            if goes {
                // SAFETY: it was opened in this context, nothing reads it, and it is closed once.
                unsafe { sys::cuIpcCloseMemHandle(mapping.here) };
            }
            !goes
        });
    }
}

impl Export {
    fn overlaps(&self, other: &Self) -> bool {
        self.start < other.start.saturating_add(other.bytes as u64)
            && other.start < self.start.saturating_add(self.bytes as u64)
    }
}

fn lenders() -> MutexGuard<'static, BTreeMap<(usize, u64), Hold>> {
    LENDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn export(id: u64, address: u64) -> Option<Export> {
    use sys::CUpointer_attribute::*;
    attribute(address, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
        .filter(|&is_capable| is_capable != 0)?;
    let start = attribute(address, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?;
    let bytes = attribute(address, CU_POINTER_ATTRIBUTE_RANGE_SIZE)? as usize;
    let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
    // SAFETY: it writes one handle, and the driver checks the address.
    unsafe { sys::cuIpcGetMemHandle(&mut handle, start) }.result().ok()?;
    Some(Export { id, start, bytes, handle: bytemuck::cast_slice(&handle.reserved).to_vec() })
}

fn attribute(address: u64, which: sys::CUpointer_attribute) -> Option<u64> {
    let mut value = 0_u64;
    // SAFETY: each attribute that is asked for has at most 8 bytes.
    unsafe { sys::cuPointerGetAttribute((&raw mut value).cast(), which, address) }.result().ok()?;
    Some(value)
}
