//! What a rank does in its context apart from calls: it marks callers' streams, and copies tagged messages.

use std::{sync::Arc, time::Duration};

use cudarc::driver::{CudaContext, DriverError, result, sys};
use rankwise_core::{
    Error, ErrorKind, Rank, Result,
    runtime::{Device, DeviceContext, Marker},
    types::{DeviceSpan, Queue, StreamOrder},
};

use super::{
    Cuda, Detour, Kernels, OwnStream,
    current::borrow_context,
    ipc::Mappings,
    semaphores::{Semaphore, Semaphores},
    text,
};
use crate::{
    carrier::Path,
    device::{Fallible, failure},
    plane::{CAPACITIES, DevicePlane},
};

pub(super) struct RankContext {
    rank: Rank,
    first_path: Path,
    context: Arc<CudaContext>,
    /// For tagged messages.
    stream: OwnStream,
    kernels: Arc<Kernels>,
    semaphores: Semaphores,
    /// The caller's handle, which keeps the context alive.
    owner: Arc<CudaContext>,
    /// Last, as in [`Cuda`].
    farewell: Option<Detour>,
}

/// An event on a caller's stream, and what that waits for next.
struct StreamMarker {
    rank: Rank,
    context: Arc<CudaContext>,
    event: usize,
    semaphore: Option<Semaphore>,
}

impl RankContext {
    pub fn new(owner: Arc<CudaContext>, rank: Rank, is_remote: bool) -> Fallible<Self> {
        // SAFETY: `owner` is kept for as long as this is.
        let context =
            unsafe { borrow_context(owner.cu_ctx() as usize, owner.ordinal()) }.map_err(text)?;
        Ok(Self {
            rank,
            first_path: if is_remote { Path::Link } else { Path::Direct },
            stream: OwnStream::new(&context)?,
            kernels: Kernels::of(&context),
            semaphores: Semaphores::default(),
            context,
            owner,
            farewell: None,
        })
    }

    fn try_mark(&mut self, queue: &dyn Queue, timeout: Duration) -> Fallible<StreamMarker> {
        let [context, stream] = queue.handles();
        if context != self.context.cu_ctx() as usize {
            return Err("all calls of a rank must be in one CUDA context".into());
        }
        let (_detour, stream) = (Detour::to(&self.context), stream as sys::CUstream);
        let event =
            result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(text)?;
        let mut marker = StreamMarker {
            rank: self.rank,
            context: self.context.clone(),
            event: event as usize,
            semaphore: None,
        };
        // SAFETY: both are of this context, and the request's buffers hold the stream.
        unsafe { result::event::record(event, stream) }.map_err(text)?;
        if queue.order() == StreamOrder::Both {
            // Loading one waits for all streams, and so for this call.
            self.kernels.load_all()?;
            // SAFETY: as above.
            marker.semaphore = Some(unsafe { self.semaphores.hold(stream, timeout) }?);
        }
        Ok(marker)
    }

    /// Lets `enqueue` copy as many of `bytes` as `span` has from `offset` on, and waits for that.
    fn copy(
        &self,
        (span, offset, bytes): (&DeviceSpan, usize, usize),
        enqueue: impl FnOnce(u64, usize, sys::CUstream) -> sys::CUresult,
    ) -> Result<()> {
        let bytes @ 1.. = bytes.min(span.bytes().saturating_sub(offset)) else { return Ok(()) };
        let _detour = Detour::to(&self.context);
        let queued = enqueue(span.address() + offset as u64, bytes, self.stream.cu_stream());
        queued
            .result()
            .map_err(text)
            .and(self.stream.wait())
            .map_err(|problem| failure(self.rank, &problem))
    }
}

impl DeviceContext for RankContext {
    fn new_device(&mut self) -> Result<Box<dyn Device>> {
        let device =
            Cuda::new(self.owner.clone()).map_err(|problem| failure(self.rank, &problem))?;
        Ok(Box::new(DevicePlane::new(device, self.rank, CAPACITIES, self.first_path)))
    }

    fn mark(&mut self, queue: &dyn Queue, timeout: Duration) -> Result<Box<dyn Marker>> {
        Ok(Box::new(self.try_mark(queue, timeout).map_err(|problem| failure(self.rank, &problem))?))
    }

    fn holds_a_queue(&self) -> bool {
        self.semaphores.holds_a_stream()
    }

    fn heartbeat(&mut self) -> Result<()> {
        if self.semaphores.heartbeat() {
            return Ok(());
        }
        let message = format!(
            "rank {} let its GPU stream go on before a call had ended, as it was stuck for the whole timeout; \
             see whether the program makes the driver wait for all streams meanwhile",
            self.rank
        );
        Err(Error::new(ErrorKind::Timeout, [self.rank], message))
    }

    fn read(&mut self, span: &DeviceSpan, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: both ends have `bytes`, and the copy is waited for.
        self.copy((span, offset, into.len()), |address, bytes, stream| unsafe {
            sys::cuMemcpyDtoHAsync_v2(into.as_mut_ptr().cast(), address, bytes, stream)
        })
    }

    fn write(&mut self, span: &DeviceSpan, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: the same.
        self.copy((span, offset, from.len()), |address, bytes, stream| unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, from.as_ptr().cast(), bytes, stream)
        })
    }
}

impl Drop for RankContext {
    fn drop(&mut self) {
        self.farewell = Some(Detour::to(&self.context));
    }
}

impl Marker for StreamMarker {
    fn is_reached(&mut self) -> Result<bool> {
        let _detour = Detour::to(&self.context);
        // SAFETY: the event is alive.
        match unsafe { sys::cuEventQuery(self.event as sys::CUevent) }.result() {
            Ok(()) => Ok(true),
            Err(DriverError(sys::CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            Err(error) => Err(failure(self.rank, &text(error))),
        }
    }
}

impl Drop for StreamMarker {
    fn drop(&mut self) {
        let _detour = Detour::to(&self.context);
        // No mapping is closed while a stream is held.
        self.semaphore = None;
        Mappings::of(self.context.cu_ctx() as usize).close_unwanted();
        // SAFETY: it is destroyed once. The driver allows that while it is pending.
        unsafe { sys::cuEventDestroy_v2(self.event as sys::CUevent) };
    }
}
