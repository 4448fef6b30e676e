//! What collectives read and write.

use bytemuck::Pod;

use crate::prelude::*;

/// Where a buffer's bytes are. `B` is a shared or an exclusive slice.
#[derive(Debug)]
pub enum Memory<B> {
    /// In this process's memory.
    Host(B),
    /// The same, but not in one piece.
    Scattered(Scattered<B>),
    /// In a device's.
    Device(DeviceSpan),
    /// Nowhere: this rank has no such buffer, or only the call's timing matters.
    Absent,
}

impl<B> Memory<B> {
    /// The buffer, if it is on a device.
    pub fn device(&self) -> Option<&DeviceSpan> {
        if let Self::Device(span) = self { Some(span) } else { None }
    }
}

impl<B: AsRef<[u8]>> Memory<B> {
    /// The same memory, to be read only.
    pub fn shared(&self) -> Memory<&[u8]> {
        match self {
            Self::Host(bytes) => Memory::Host(bytes.as_ref()),
            Self::Scattered(runs) => Memory::Scattered(runs.shared()),
            Self::Device(span) => Memory::Device(span.clone()),
            Self::Absent => Memory::Absent,
        }
    }

    /// A packed copy of what it has on the host.
    pub fn pack(&self) -> Vec<u8> {
        match self {
            Self::Host(bytes) => bytes.as_ref().into(),
            Self::Scattered(runs) => runs.to_vec(),
            Self::Device(_) | Self::Absent => Vec::new(),
        }
    }
}

impl<'a> Memory<&'a mut [u8]> {
    /// Fills it from the start, as far as both go.
    pub fn unpack(&mut self, bytes: &[u8]) {
        match self {
            Self::Host(room) => {
                let len = room.len().min(bytes.len());
                room[..len].copy_from_slice(&bytes[..len]);
            }
            Self::Scattered(runs) => runs.unpack(0, bytes),
            Self::Device(_) | Self::Absent => {}
        }
    }

    /// The same memory, to be read only.
    pub fn into_shared(self) -> Memory<&'a [u8]> {
        match self {
            Self::Host(bytes) => Memory::Host(bytes),
            Self::Scattered(runs) => Memory::Scattered(runs.into_shared()),
            Self::Device(span) => Memory::Device(span),
            Self::Absent => Memory::Absent,
        }
    }
}

/// Elements that a collective can read: a slice, array, `Vec` or boxed slice of plain data, a [`View`]
/// of one, or a wrapped buffer on a GPU.
///
/// Only rankwise implements this trait.
pub trait Buffer {
    /// The type of the elements.
    type Element: Pod;

    #[doc(hidden)]
    fn element_count(&self) -> usize;

    #[doc(hidden)]
    fn memory(&self) -> Memory<&[u8]>;
}

/// Elements that a collective can also write.
///
/// Only rankwise implements this trait.
pub trait BufferMut: Buffer {
    #[doc(hidden)]
    fn memory_mut(&mut self) -> Memory<&mut [u8]>;
}

macro_rules! host_buffers {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T: Pod, $($generics)*> Buffer for $type {
            type Element = T;

            fn element_count(&self) -> usize {
                self.len()
            }

            fn memory(&self) -> Memory<&[u8]> {
                Memory::Host(bytemuck::cast_slice(&self[..]))
            }
        }

        impl<T: Pod, $($generics)*> BufferMut for $type {
            fn memory_mut(&mut self) -> Memory<&mut [u8]> {
                Memory::Host(bytemuck::cast_slice_mut(&mut self[..]))
            }
        }
    )*};
}

host_buffers! {
    [] [T];
    [] Vec<T>;
    [] Box<[T]>;
    [const N: usize] [T; N];
}

/// Makes a buffer of a type that holds or borrows one.
macro_rules! forwarded_buffer {
    ([$($generics:tt)*] $type:ty, $element:ty, |$this:ident| $inner:expr) => {
        impl<$($generics)*> Buffer for $type {
            type Element = $element;

            fn element_count(&$this) -> usize {
                $inner.element_count()
            }

            fn memory(&$this) -> Memory<&[u8]> {
                $inner.memory()
            }
        }
    };
}

// A generic parameter gets no deref coercion, so `&mut chunk` on a borrowed slice needs these.
forwarded_buffer!([B: Buffer + ?Sized] &B, B::Element, |self| **self);
forwarded_buffer!([B: Buffer + ?Sized] &mut B, B::Element, |self| **self);
forwarded_buffer!([T: Pod] Strided<T>, T, |self| self.0);
forwarded_buffer!([T: Pod] StridedMut<'_, T>, T, |self| self.0);

impl<B: BufferMut + ?Sized> BufferMut for &mut B {
    fn memory_mut(&mut self) -> Memory<&mut [u8]> {
        (**self).memory_mut()
    }
}
