//! Callers' streams, and our own.

use std::{any::Any, ops::Deref, sync::Arc};

use cudarc::driver::{CudaContext, CudaStream, result, sys};
use rankwise_core::{
    Error, Rank, Result,
    runtime::DeviceContext,
    types::{DeviceSpan, Queue, StreamOrder},
};

use super::{Detour, rank::RankContext, text};
use crate::device::{Fallible, failure};

/// A caller's stream.
#[derive(Debug)]
pub(crate) struct Stream {
    stream: Arc<CudaStream>,
    has_buffer: bool,
    order: StreamOrder,
    /// The buffer, if it is a copy of ours, and a stream that has waited for its making.
    copy: Option<(u64, OwnStream)>,
}

impl Stream {
    pub fn new(stream: Arc<CudaStream>, has_buffer: bool, order: StreamOrder) -> Self {
        Self { stream, has_buffer, order, copy: None }
    }

    fn copy_of(&self, span: &DeviceSpan, waits: bool) -> Fallible<(u64, Self)> {
        let (_detour, handle) = (Detour::to(self.stream.context()), self.stream.cu_stream());
        let mut owner = Self::new(self.stream.clone(), self.has_buffer, self.order);
        let follower = OwnStream::new(self.stream.context())?;
        // SAFETY: the stream is alive. Unlike other memory, the pool's is freed without a wait for the device.
        let address = unsafe { result::malloc_async(handle, span.bytes()) }.map_err(text)?;
        let (_, follower) = owner.copy.insert((address, follower));
        // SAFETY: both have that many bytes, and work on this stream may read the span.
        unsafe { sys::cuMemcpyAsync(address, span.address(), span.bytes(), handle) }
            .result()
            .map_err(text)?;
        follower.join(&self.stream).map_err(text)?;
        if waits {
            follower.wait()?;
        }
        Ok((address, owner))
    }
}

impl Queue for Stream {
    fn handles(&self) -> [usize; 2] {
        [self.stream.context().cu_ctx() as usize, self.stream.cu_stream() as usize]
    }

    fn has_buffer(&self) -> bool {
        self.has_buffer
    }

    fn order(&self) -> StreamOrder {
        self.order
    }

    fn duplicate(&self, span: &DeviceSpan, waits: bool) -> Result<DeviceSpan> {
        if span.bytes() == 0 {
            return Ok(span.clone());
        }
        let refuse =
            |problem| Error::invalid(format!("the input cannot be copied on its GPU: {problem}"));
        let (address, owner) = self.copy_of(span, waits).map_err(refuse)?;
        // SAFETY: only the span knows of the copy, and keeps it.
        Ok(unsafe { DeviceSpan::new(address, span.bytes(), Arc::new(owner)) })
    }

    fn open(&self, rank: Rank, is_remote: bool) -> Result<Box<dyn Any>> {
        let context = RankContext::new(self.stream.context().clone(), rank, is_remote);
        Ok(Box::new(
            Box::new(context.map_err(|problem| failure(rank, &problem))?) as Box<dyn DeviceContext>
        ))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Some((address, follower)) = &self.copy else { return };
        let _detour = Detour::to(self.stream.context());
        // SAFETY: its request has ended, and it is freed once. The caller's stream may be gone by now.
        unsafe { sys::cuMemFreeAsync(*address, follower.cu_stream()) };
    }
}

/// A stream that waits for no other, not even the default one.
#[derive(Debug)]
pub(super) struct OwnStream(Arc<CudaStream>);

impl OwnStream {
    pub fn new(context: &Arc<CudaContext>) -> Fallible<Self> {
        let _detour = Detour::to(context);
        let handle =
            result::stream::create(result::stream::StreamKind::NonBlocking).map_err(text)?;
        // SAFETY: it is of this context, and is destroyed only when this is dropped.
        Ok(Self(unsafe { context.wrap_borrowed_stream(handle) }))
    }

    /// Waits for its work.
    pub fn wait(&self) -> Fallible {
        let _detour = Detour::to(self.context());
        // SAFETY: it is alive.
        unsafe { result::stream::synchronize(self.cu_stream()) }.map_err(text)
    }
}

impl Deref for OwnStream {
    type Target = Arc<CudaStream>;

    fn deref(&self) -> &Arc<CudaStream> {
        &self.0
    }
}

impl Drop for OwnStream {
    fn drop(&mut self) {
        let _detour = Detour::to(self.context());
        // SAFETY: it is destroyed once.
        unsafe { sys::cuStreamDestroy_v2(self.cu_stream()) };
    }
}
