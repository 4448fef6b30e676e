//! Device memory that another framework knows only by its address and its stream's handle.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Mutex, PoisonError},
};

use cudarc::driver::{CudaContext, DriverError, result, sys};
use rankwise_core::{
    Error, Result,
    types::{DeviceSpan, StreamOrder},
};

use super::{
    Detour, HAS_DRIVER, Stream,
    current::{borrow_context, current},
    default_device,
    ipc::attribute,
    require_driver, text,
};

/// Another name of the default stream.
const LEGACY_STREAM: usize = 1;

/// `bytes` at `address`, in the primary context of `device`, for which work is queued on `stream`.
/// Without a `device` the context is that of the address or, for no bytes, the thread's or the rank's.
/// `stream` is null for [`StreamOrder::Unnamed`].
///
/// # Safety
///
/// `stream` must be null, or a stream of that context that outlives the call. A context that is not
/// a primary one must outlive the communicator. Otherwise as for
/// [`DeviceSpan::new`].
pub unsafe fn span(
    address: u64,
    bytes: usize,
    (stream, order): (usize, StreamOrder),
    device: Option<usize>,
) -> Result<DeviceSpan> {
    require_driver()?;
    let refuse = |error| Error::invalid(format!("this is no usable GPU memory: {}", text(error)));
    let context =
        device.map_or_else(|| context_of(address, bytes), primary_context).map_err(refuse)?;
    let stream = if stream == LEGACY_STREAM { 0 } else { stream };
    // SAFETY: the caller answers for it.
    let wrapped = unsafe { context.wrap_borrowed_stream(stream as sys::CUstream) };
    let queue = Arc::new(Stream::new(wrapped, true, order));
    // SAFETY: the caller answers for it.
    Ok(unsafe { DeviceSpan::new(address, bytes, queue) })
}

/// Whether `address` is in GPU memory that the host cannot touch.
#[inline(always)]
pub fn is_on_device(address: u64) -> bool {
    *HAS_DRIVER && ask_driver(address)
}

#[inline(never)]
fn ask_driver(address: u64) -> bool {
    use sys::CUpointer_attribute::{
        CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    };
    attribute(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        == Some(sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u64)
        && attribute(address, CU_POINTER_ATTRIBUTE_IS_MANAGED) != Some(1)
}

fn context_of(address: u64, bytes: usize) -> Result<Arc<CudaContext>, DriverError> {
    let device = device_of(address, bytes)?;
    // Memory from a pool has none.
    let owner =
        match bytes {
            0 => current(),
            _ => attribute(address, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT)
                .unwrap_or(0) as usize,
        };
    let (mut flags, mut is_active) = (0, 0);
    // SAFETY: it writes those two.
    unsafe {
        sys::cuDevicePrimaryCtxGetState(
            result::device::get(device as i32)?,
            &mut flags,
            &mut is_active,
        )
    }
    .result()?;
    // To ask for the primary context would create it, which takes hundreds of megabytes.
    let primary = (owner == 0 || is_active != 0).then(|| primary_context(device)).transpose()?;
    match primary.filter(|primary| owner == 0 || primary.cu_ctx() as usize == owner) {
        Some(primary) => Ok(primary),
        // SAFETY: it holds the memory, and the caller of `span` answers for its life.
        None => unsafe { borrow_context(owner, device) },
    }
}

fn device_of(address: u64, bytes: usize) -> Result<usize, DriverError> {
    result::init()?;
    let (mut ordinal, wanted) = (0, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    let outcome = match bytes {
        0 if result::ctx::get_current()?.is_none() => return default_device(),
        // SAFETY: it writes one `int`.
        0 => unsafe { sys::cuCtxGetDevice(&raw mut ordinal) },
        // SAFETY: this attribute is one `int`, and any address may be asked about.
        _ => unsafe { sys::cuPointerGetAttribute((&raw mut ordinal).cast(), wanted, address) },
    };
    outcome.result().map(|()| ordinal as usize)
}

fn primary_context(device: usize) -> Result<Arc<CudaContext>, DriverError> {
    static CONTEXTS: Mutex<BTreeMap<usize, Arc<CudaContext>>> = Mutex::new(BTreeMap::new());
    match CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner).entry(device) {
        Entry::Occupied(known) => Ok(known.get().clone()),
        Entry::Vacant(new) => {
            let _detour = Detour::begin();
            Ok(new.insert(CudaContext::new(device)?).clone())
        }
    }
}
