//! Device buffers, as collectives take them.

use std::{marker::PhantomData, sync::Arc};

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut};
use rankwise_core::types::{Buffer, BufferMut, DeviceSpan, Memory, StreamOrder};

use crate::cuda::Stream;

/// Device memory for a collective to read, and the stream on which it does so.
#[derive(Debug)]
pub struct DeviceRef<'a, T> {
    span: DeviceSpan,
    borrow: PhantomData<&'a [T]>,
}

/// Device memory for a collective to read and write, and the stream on which it does so.
#[derive(Debug)]
pub struct DeviceMut<'a, T> {
    span: DeviceSpan,
    borrow: PhantomData<&'a mut [T]>,
}

/// Device memory that a non-blocking call can own. The call comes after the work on the slice's stream.
#[derive(Debug)]
pub struct DeviceVec<T> {
    span: DeviceSpan,
    slice: CudaSlice<T>,
}

/// Device memory for a non-blocking collective that takes its place on the slice's stream: later work there
/// waits for the call, and sees its result.
///
/// If the call fails that work goes on all the same, so wait for the request before you trust what it gives.
#[derive(Debug)]
pub struct StreamOrdered<T> {
    span: DeviceSpan,
    _slice: Arc<CudaSlice<T>>,
}

impl<T: Pod> DeviceVec<T> {
    /// Takes over `slice`.
    pub fn new(mut slice: CudaSlice<T>) -> Self {
        let stream = slice.stream().clone();
        Self { span: DeviceMut::new(&mut slice, &stream).span, slice }
    }

    /// Hands it back.
    pub fn into_inner(self) -> CudaSlice<T> {
        self.slice
    }
}

impl<T: Pod> StreamOrdered<T> {
    /// Shares `slice`, which no other stream than its own should use until the call has ended.
    pub fn new(slice: &Arc<CudaSlice<T>>) -> Self {
        let (address, _) = slice.device_ptr(slice.stream());
        let queue = Arc::new(Stream::new(slice.stream().clone(), true, StreamOrder::Both));
        // SAFETY: the slice is kept, and the host never refers to its memory.
        let span = unsafe { DeviceSpan::new(address, slice.num_bytes(), queue) };
        Self { span, _slice: slice.clone() }
    }
}

impl<'a, T: Pod> DeviceRef<'a, T> {
    /// Wraps a `CudaSlice`, or a view of one.
    pub fn new(buffer: &'a impl DevicePtr<T>, stream: &Arc<CudaStream>) -> Self {
        // A call has the buffer until its work is done, so `cudarc` need not track that work.
        let (address, _) = buffer.device_ptr(stream);
        // SAFETY: the buffer is borrowed for `'a`, and a call checks its context.
        let span = unsafe { span::<T>(address, buffer.len(), buffer.stream(), stream) };
        Self { span, borrow: PhantomData }
    }

    /// Wraps `len` elements that another framework owns. `CudaContext::wrap_borrowed_stream` wraps
    /// its stream.
    ///
    /// # Safety
    ///
    /// For `'a` they must be allocated in the stream's context, aligned for `T`, and not written
    /// except by work queued on `stream`.
    pub unsafe fn from_raw(address: u64, len: usize, stream: &Arc<CudaStream>) -> Self {
        // SAFETY: the caller answers for it.
        Self { span: unsafe { span::<T>(address, len, stream, stream) }, borrow: PhantomData }
    }
}

impl<'a, T: Pod> DeviceMut<'a, T> {
    /// Wraps a `CudaSlice`, or a mutable view of one.
    pub fn new(buffer: &'a mut impl DevicePtrMut<T>, stream: &Arc<CudaStream>) -> Self {
        let (address, _) = buffer.device_ptr_mut(stream);
        // SAFETY: the buffer is borrowed exclusively for `'a`, and a call checks its context.
        let span = unsafe { span::<T>(address, buffer.len(), buffer.stream(), stream) };
        Self { span, borrow: PhantomData }
    }

    /// Like [`DeviceRef::from_raw`].
    ///
    /// # Safety
    ///
    /// As there. They must also not be read except by work queued on `stream`, and not overlap the
    /// other buffer of a call.
    pub unsafe fn from_raw(address: u64, len: usize, stream: &Arc<CudaStream>) -> Self {
        // SAFETY: the caller answers for it.
        Self { span: unsafe { span::<T>(address, len, stream, stream) }, borrow: PhantomData }
    }
}

/// `owner` is a stream of the context that the memory is in.
///
/// # Safety
///
/// As for [`DeviceSpan::new`].
unsafe fn span<T>(
    address: u64,
    len: usize,
    owner: &CudaStream,
    stream: &Arc<CudaStream>,
) -> DeviceSpan {
    let has_buffer = owner.context().cu_ctx() == stream.context().cu_ctx();
    let queue = Arc::new(Stream::new(stream.clone(), has_buffer, StreamOrder::Earlier));
    // SAFETY: the caller answers for it.
    unsafe { DeviceSpan::new(address, len * size_of::<T>(), queue) }
}

macro_rules! readable {
    ($($type:ty),*) => {$(
        impl<T: Pod> Buffer for $type {
            type Element = T;

            fn element_count(&self) -> usize {
                self.span.bytes() / size_of::<T>().max(1)
            }

            fn memory(&self) -> Memory<&[u8]> {
                Memory::Device(self.span.clone())
            }
        }
    )*};
}

macro_rules! writable {
    ($($type:ty),*) => {$(
        impl<T: Pod> BufferMut for $type {
            fn memory_mut(&mut self) -> Memory<&mut [u8]> {
                Memory::Device(self.span.clone())
            }
        }
    )*};
}

readable!(DeviceRef<'_, T>, DeviceMut<'_, T>, DeviceVec<T>, StreamOrdered<T>);
writable!(DeviceMut<'_, T>, DeviceVec<T>, StreamOrdered<T>);
