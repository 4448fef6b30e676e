//! Any thread may drive a call, and to a framework a thread's context is its choice of GPU.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Mutex, PoisonError},
};

use cudarc::driver::{CudaContext, DriverError, result, sys};

/// Gives this thread its context back when it is dropped, unless it never had to leave it.
#[must_use]
pub(super) struct Detour(Option<usize>);

impl Detour {
    /// For what `cudarc` makes current by itself.
    pub fn begin() -> Self {
        Self(Some(current()))
    }

    /// Unlike `bind_to_thread`, this is not put off by an error that `cudarc` has kept from elsewhere.
    pub fn to(context: &CudaContext) -> Self {
        let before = current();
        if before == context.cu_ctx() as usize {
            return Self(None);
        }
        // SAFETY: the context is alive. If the driver is not, the next call to it says so.
        unsafe { sys::cuCtxSetCurrent(context.cu_ctx()) };
        Self(Some(before))
    }
}

impl Drop for Detour {
    fn drop(&mut self) {
        // SAFETY: it is null, or was current a moment ago on this thread.
        self.0.map(|before| unsafe { sys::cuCtxSetCurrent(before as sys::CUcontext) });
    }
}

/// Our own handle on somebody's context. `cudarc` keeps errors in a handle, and returns them from later calls
/// through it, so the caller's would bring us theirs.
///
/// # Safety
///
/// `context` must be a live one of `device`, whenever the result is used.
pub(super) unsafe fn borrow_context(
    context: usize,
    device: usize,
) -> Result<Arc<CudaContext>, DriverError> {
    // Never dropped, as that would destroy the context.
    static BORROWED: Mutex<BTreeMap<(usize, usize), Arc<CudaContext>>> =
        Mutex::new(BTreeMap::new());
    match BORROWED.lock().unwrap_or_else(PoisonError::into_inner).entry((context, device)) {
        Entry::Occupied(known) => Ok(known.get().clone()),
        Entry::Vacant(new) => {
            let (_detour, handle) = (Detour::begin(), result::device::get(device as i32)?);
            // SAFETY: the caller answers for it.
            let borrowed =
                unsafe { CudaContext::from_raw_context(device, handle, context as sys::CUcontext) };
            Ok(new.insert(borrowed?).clone())
        }
    }
}

pub(super) fn current() -> usize {
    result::ctx::get_current().ok().flatten().map_or(0, |context| context as usize)
}
