//! The memory of one send or receive.

use bytemuck::Pod;

use super::copying::copy;
use crate::prelude::*;

/// Where a message's bytes come from or go to.
pub enum Storage<'a> {
    /// Nowhere, for a probe.
    None,
    Source(&'a [u8]),
    Target(&'a mut [u8]),
    ScatteredSource(Scattered<&'a [u8]>),
    ScatteredTarget(Scattered<&'a mut [u8]>),
    DeviceSource(DeviceSpan),
    DeviceTarget(DeviceSpan),
    /// A target for a message of any length.
    Growing(&'a mut dyn Growing),
}

// SAFETY: a growing buffer is a `Vec` of plain data.
unsafe impl Send for Storage<'_> {}

/// A buffer that grows as its message arrives, so that a peer cannot take up memory by announcing one.
pub trait Growing {
    /// Its bytes, once it has at least `bytes` of its final `total`. `None` if there is no memory for that.
    fn grow(&mut self, bytes: usize, total: usize) -> Option<&mut [u8]>;
}

impl<T: Pod> Growing for Vec<T> {
    fn grow(&mut self, bytes: usize, total: usize) -> Option<&mut [u8]> {
        let [length, total] = [bytes, total].map(|bytes| bytes.div_ceil(size_of::<T>()));
        if length > self.capacity() {
            self.try_reserve_exact(total.min(length.max(2 * self.len())) - self.len()).ok()?;
        }
        self.resize(length.max(self.len()), T::zeroed());
        Some(bytemuck::cast_slice_mut(self))
    }
}

impl<'a> Storage<'a> {
    #[inline(always)]
    pub fn source(memory: Memory<&'a [u8]>) -> Result<Self> {
        match memory {
            Memory::Host(bytes) => Ok(Self::Source(bytes)),
            Memory::Scattered(runs) => Ok(Self::ScatteredSource(runs)),
            Memory::Device(span) => checked(span).map(Self::DeviceSource),
            Memory::Absent => Ok(Self::Source(&[])),
        }
    }

    #[inline(always)]
    pub fn target(memory: Memory<&'a mut [u8]>) -> Result<Self> {
        match memory {
            Memory::Host(bytes) => Ok(Self::Target(bytes)),
            Memory::Scattered(runs) => Ok(Self::ScatteredTarget(runs)),
            Memory::Device(span) => checked(span).map(Self::DeviceTarget),
            Memory::Absent => Ok(Self::Target(&mut [])),
        }
    }

    /// How many bytes it has, or can have.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Source(bytes) => bytes.len(),
            Self::Target(bytes) => bytes.len(),
            Self::ScatteredSource(runs) => runs.bytes(),
            Self::ScatteredTarget(runs) => runs.bytes(),
            Self::DeviceSource(span) | Self::DeviceTarget(span) => span.bytes(),
            Self::Growing(_) => usize::MAX,
        }
    }

    #[inline(always)]
    pub(super) fn device(&self) -> Option<&DeviceSpan> {
        if let Self::DeviceSource(span) | Self::DeviceTarget(span) = self {
            Some(span)
        } else {
            None
        }
    }

    /// The bytes of a fragment that is to be sent, if they are contiguous.
    #[inline]
    pub(super) fn read(&self, fragment: Fragment) -> Option<&[u8]> {
        let Self::Source(bytes) = self else { return None };
        bytes.get(fragment.offset..fragment.offset + fragment.bytes)
    }

    /// Where a fragment is to land, if all of it has a contiguous place.
    #[inline]
    pub(super) fn room(&mut self, fragment: Fragment) -> Option<&mut [u8]> {
        let end = fragment.offset + fragment.bytes;
        match self {
            Self::Target(bytes) => bytes.get_mut(fragment.offset..end),
            Self::Growing(buffer) => {
                buffer.grow(end, fragment.total)?.get_mut(fragment.offset..end)
            }
            _ => None,
        }
    }

    /// Lands `bytes` of a fragment from `start` on, as far as they fit. False if there is no memory for them.
    #[inline]
    pub(super) fn write(&mut self, fragment: Fragment, start: usize, bytes: &[u8]) -> bool {
        let (start, end) = (fragment.offset + start, fragment.offset + fragment.bytes);
        let whole = match self {
            Self::Target(whole) => &mut **whole,
            Self::Growing(buffer) => match buffer.grow(end, fragment.total) {
                Some(whole) => whole,
                None => return false,
            },
            Self::ScatteredTarget(runs) => {
                runs.unpack(start, bytes);
                return true;
            }
            _ => return false,
        };
        let room = whole.get_mut(start..).unwrap_or_default();
        let len = room.len().min(bytes.len());
        copy(&bytes[..len], &mut room[..len]);
        true
    }
}

#[cold]
fn checked(span: DeviceSpan) -> Result<DeviceSpan> {
    if !span.queue().has_buffer() {
        return Err(Error::invalid("a buffer and its stream are in different contexts"));
    }
    // A send would wait behind the receive that was made before it, on each rank.
    if span.queue().order() == StreamOrder::Both {
        return Err(Error::invalid(
            "a tagged message cannot be ordered by a stream; only collectives can",
        ));
    }
    Ok(span)
}
