//! Memory that another language owns.

use core::{ptr, slice};

use super::RawType;
use crate::prelude::*;

/// Elements that something else owns.
pub struct RawBuffer {
    pub(super) len: usize,
    location: Location,
}

enum Location {
    /// A base address, and the runs from there.
    Host(usize, TypeMap),
    /// A packed copy.
    Copy(Vec<u8>),
    Device(DeviceSpan),
}

impl RawBuffer {
    pub const EMPTY: Self = Self { len: 0, location: Location::Copy(Vec::new()) };

    /// `len` elements of `kind` at `address`.
    ///
    /// # Safety
    ///
    /// Until its task has ended, any thread must be free to read them, and to write them if they
    /// are its output. Nothing else may write them, or read an output.
    pub unsafe fn host(address: *mut u8, len: usize, kind: RawType) -> Result<Self> {
        match len.checked_mul(kind.width as usize).and_then(TypeMap::run) {
            None => Err(Error::invalid(format!("no buffer can hold {len} elements"))),
            Some(map) if address.is_null() && map.bytes() > 0 => {
                Err(Error::invalid(format!("a buffer of {len} elements is null")))
            }
            // SAFETY: the caller answers for it.
            Some(map) => Ok(unsafe { Self::scattered(address.expose_provenance(), map, len) }),
        }
    }

    /// `len` elements in the runs of `map`, counted from `address`.
    ///
    /// # Safety
    ///
    /// As for [`Self::host`].
    #[inline]
    pub unsafe fn scattered(address: usize, map: TypeMap, len: usize) -> Self {
        let location = if map.bytes() == 0 {
            Location::Copy(Vec::new())
        } else {
            Location::Host(address, map)
        };
        Self { len, location }
    }

    /// `len` elements on a device.
    pub fn device(span: DeviceSpan, len: usize) -> Self {
        Self { len, location: Location::Device(span) }
    }

    /// The same bytes as `times` as many elements.
    pub fn subdivided(self, times: usize) -> Self {
        Self { len: self.len * times, ..self }
    }

    /// Has it use a copy of its memory as that is now.
    pub fn detach(&mut self) -> Result<()> {
        if let Location::Host(address, map) = &self.location {
            let mut copy = Vec::new();
            copy.try_reserve_exact(map.bytes())
                .map_err(|_| Error::invalid("the input is too large to copy"))?;
            copy.resize(map.bytes(), 0);
            // SAFETY: see `host`.
            unsafe { Scattered::<&[u8]>::new(*address, map.clone()) }.pack(0, &mut copy);
            self.location = Location::Copy(copy);
        } else if let Location::Device(span) = &mut self.location {
            *span = span.queue().duplicate(span, true)?;
        }
        Ok(())
    }

    /// Whether its bytes go when it does.
    #[inline]
    pub(super) fn is_copy(&self) -> bool {
        matches!(&self.location, Location::Copy(bytes) if !bytes.is_empty())
    }

    #[inline(always)]
    pub(super) fn memory(&self) -> Memory<&[u8]> {
        match &self.location {
            // SAFETY: see `host`.
            Location::Host(address, map) => unsafe {
                match start(*address, map) {
                    Some(start) => Memory::Host(slice::from_raw_parts(start, map.bytes())),
                    None => Memory::Scattered(Scattered::new(*address, map.clone())),
                }
            },
            Location::Copy(bytes) => Memory::Host(bytes),
            Location::Device(span) => Memory::Device(span.clone()),
        }
    }

    #[inline(always)]
    pub(super) fn memory_mut(&mut self) -> Memory<&mut [u8]> {
        match &mut self.location {
            // SAFETY: see `host`. An input that shared these bytes has been copied.
            Location::Host(address, map) => unsafe {
                match start(*address, map) {
                    Some(start) => Memory::Host(slice::from_raw_parts_mut(start, map.bytes())),
                    None => Memory::Scattered(Scattered::new(*address, map.clone())),
                }
            },
            Location::Copy(bytes) => Memory::Host(bytes),
            Location::Device(span) => Memory::Device(span.clone()),
        }
    }

    /// An empty buffer has no address to tell its device by, so the other one decides, unless only this asks for an order.
    #[inline]
    pub(super) fn defer_to(&mut self, other: &Self) {
        if self.len == 0
            && other.len > 0
            && let Location::Device(span) = &other.location
            && !matches!(&self.location, Location::Device(own) if own.queue().order() > span.queue().order() && own.queue().agrees_with(span.queue()))
        {
            *self = Self::EMPTY;
        }
    }

    /// Other languages let an input overlap its output, which a call cannot work with.
    #[inline]
    pub(super) fn detach_from(&mut self, output: &Self) -> Result<()> {
        let meet = |a: Range<u64>, b: Range<u64>| a.start.max(b.start) < a.end.min(b.end);
        let on_host = |address: usize, map: &TypeMap| {
            let Range { start, end } = map.bounds();
            address.wrapping_add_signed(start) as u64..address.wrapping_add_signed(end) as u64
        };
        match (&self.location, &output.location) {
            (Location::Host(a, own), Location::Host(b, other))
                if meet(on_host(*a, own), on_host(*b, other)) =>
            {
                self.detach()
            }
            (Location::Device(a), Location::Device(b)) if a.overlaps(b) => {
                let queue = DeviceSpan::queue_of([Some(a), Some(b)]).unwrap_or(a.queue());
                // With different streams it stays as it is, and the call is refused.
                if a.queue().agrees_with(b.queue()) {
                    self.location = Location::Device(queue.duplicate(a, false)?);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// Where the bytes begin, if they are contiguous.
#[inline(always)]
fn start(address: usize, map: &TypeMap) -> Option<*mut u8> {
    map.as_run().map(|run| ptr::with_exposed_provenance_mut(address.wrapping_add_signed(run.start)))
}
