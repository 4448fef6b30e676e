//! Packs and unpacks non-contiguous buffers, a slice or a fragment at a time.

use core::mem::{replace, transmute};

use super::BoundCall;
use crate::{
    plan::{Extent, Store},
    prelude::*,
    proto::Transfer,
};

/// Packed copies of the payloads that wait for a link, which reads them as it would any slice.
#[derive(Default)]
pub(super) struct PackedPayloads(BTreeMap<Transfer, (RequestId, Vec<u8>)>);

impl PackedPayloads {
    pub fn insert(&mut self, transfer: Transfer, request: RequestId, bytes: Vec<u8>) {
        self.0.insert(transfer, (request, bytes));
    }

    #[inline]
    pub fn get(&self, transfer: Transfer) -> Option<&[u8]> {
        self.0.get(&transfer).map(|(_, bytes)| &bytes[..])
    }

    #[inline]
    pub fn remove(&mut self, transfer: Transfer) -> Option<Vec<u8>> {
        if self.0.is_empty() { None } else { self.0.remove(&transfer).map(|(_, bytes)| bytes) }
    }

    /// Drops those of a request that has failed, which will never be sent.
    pub fn forget(&mut self, failed: RequestId) {
        self.0.retain(|_, (request, _)| *request != failed);
    }
}

/// Those buffers of a call that are not contiguous.
pub(super) struct ScatteredBuffers {
    pub input: Option<Scattered<&'static [u8]>>,
    pub output: Option<Scattered<&'static mut [u8]>>,
}

impl ScatteredBuffers {
    /// Takes them out of `bound`.
    ///
    /// # Safety
    ///
    /// The borrows must last for as long as the buffers are used.
    #[cold]
    pub unsafe fn of(bound: &mut BoundCall<'_>) -> Box<Self> {
        fn take<B>(memory: &mut Memory<B>) -> Option<Scattered<B>> {
            match replace(memory, Memory::Absent) {
                Memory::Scattered(runs) => return Some(runs),
                other => *memory = other,
            }
            None
        }
        type Both<'a> = (Option<Scattered<&'a [u8]>>, Option<Scattered<&'a mut [u8]>>);
        let both = (take(&mut bound.input), take(&mut bound.output));
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let (input, output) = unsafe { transmute::<Both, Both>(both) };
        Box::new(Self { input, output })
    }

    /// False if `extent` is in another buffer.
    pub fn pack(&self, (store, bytes): &Extent, into: &mut [u8]) -> bool {
        match (store, &self.input, &self.output) {
            (Store::Input, Some(input), _) => input.pack(bytes.start, into),
            (Store::Output, _, Some(output)) => output.pack(bytes.start, into),
            _ => return false,
        }
        true
    }

    /// False if `extent` is in another buffer.
    pub fn unpack(&mut self, (store, bytes): &Extent, from: &[u8]) -> bool {
        let output = self.output.as_mut().filter(|_| *store == Store::Output);
        output.map(|output| output.unpack(bytes.start, from)).is_some()
    }
}
