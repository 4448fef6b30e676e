//! Device memory that another framework knows only by its address and its stream's handle.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Mutex, PoisonError},
};

use cudarc::driver::{CudaContext, DriverError, result, sys};
use rankwise_core::{Error, Result, host::DeviceSpan};

use super::{Stream, require_driver, text};

/// The handle that means another stream on every thread.
const PER_THREAD_STREAM: usize = 2;

/// `bytes` at `address`, in their device's primary context, for which work is queued on `stream`.
///
/// # Safety
///
/// `stream` must be null, or a stream of that context that outlives the call. Otherwise as for
/// [`DeviceSpan::new`].
pub unsafe fn span(address: u64, bytes: usize, stream: usize) -> Result<DeviceSpan> {
    require_driver()?;
    let refuse = |error| Error::invalid(format!("this is no usable GPU memory: {}", text(error)));
    let context = context_of(address).map_err(refuse)?;
    // SAFETY: the caller answers for it.
    let mut wrapped = unsafe { context.wrap_borrowed_stream(stream as sys::CUstream) };
    if stream == PER_THREAD_STREAM {
        // The background thread may drive the call, and would get a stream of its own.
        wrapped.synchronize().map_err(refuse)?;
        wrapped = context.default_stream();
    }
    let queue = Arc::new(Stream { stream: wrapped, has_buffer: true });
    // SAFETY: the caller answers for it.
    Ok(unsafe { DeviceSpan::new(address, bytes, queue) })
}

fn context_of(address: u64) -> Result<Arc<CudaContext>, DriverError> {
    static CONTEXTS: Mutex<BTreeMap<i32, Arc<CudaContext>>> = Mutex::new(BTreeMap::new());
    result::init()?;
    let (mut ordinal, wanted) = (0, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    // SAFETY: this attribute is one `int`, and any address may be asked about.
    unsafe { sys::cuPointerGetAttribute((&raw mut ordinal).cast(), wanted, address) }.result()?;
    match CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner).entry(ordinal) {
        Entry::Occupied(known) => Ok(known.get().clone()),
        Entry::Vacant(new) => Ok(new.insert(CudaContext::new(ordinal as usize)?).clone()),
    }
}
