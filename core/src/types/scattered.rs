//! Host memory that is not contiguous.

use core::{marker::PhantomData, ptr};

use crate::prelude::*;

/// The runs of a [`TypeMap`] in memory, borrowed like a `B`: a shared or an exclusive slice.
#[derive(Debug)]
pub struct Scattered<B> {
    address: usize,
    map: TypeMap,
    borrow: PhantomData<B>,
}

impl<B> Scattered<B> {
    /// # Safety
    ///
    /// The runs of `map`, counted from `address`, must be usable as a `B` would be, and for as long.
    pub unsafe fn new(address: usize, map: TypeMap) -> Self {
        Self { address, map, borrow: PhantomData }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut packed = vec![0; self.bytes()];
        self.pack(0, &mut packed);
        packed
    }

    pub fn bytes(&self) -> usize {
        self.map.bytes()
    }

    /// The addresses of its runs.
    pub fn addresses(&self) -> Vec<Range<usize>> {
        let mut all = Vec::new();
        self.map.visit(0..usize::MAX, &mut |runs| {
            let starts = runs.offsets().map(|offset| self.address.wrapping_add_signed(offset));
            all.extend(starts.map(|start| start..start + runs.bytes));
        });
        all
    }

    /// The same memory, to be read only.
    pub fn shared(&self) -> Scattered<&[u8]> {
        Scattered { address: self.address, map: self.map.clone(), borrow: PhantomData }
    }

    /// Fills `into` with the bytes from packed position `start` on, as far as there are any.
    pub fn pack(&self, start: usize, into: &mut [u8]) {
        // SAFETY: the run may be read, and `transfer` stays within `into`, which is no part of it.
        self.transfer(start, into.as_mut_ptr(), into.len(), |run, packed, bytes| unsafe {
            ptr::copy_nonoverlapping(run, packed, bytes);
        });
    }

    /// Calls `copy` with each run and its place in `packed`.
    #[inline(always)]
    fn transfer(
        &self,
        start: usize,
        mut packed: *mut u8,
        len: usize,
        copy: impl Fn(*mut u8, *mut u8, usize),
    ) {
        let mut each = |runs: Runs, bytes: usize| {
            // In locals, since the compiler must take a copy to overwrite anything else.
            let (mut run, mut place) = (self.address.wrapping_add_signed(runs.offset), packed);
            for _ in 0..runs.count {
                copy(ptr::with_exposed_provenance_mut(run), place, bytes);
                (run, place) = (run.wrapping_add_signed(runs.stride), place.wrapping_add(bytes));
            }
            packed = place;
        };
        // A length that the compiler knows needs no call for each number.
        self.map.visit(start..start.saturating_add(len), &mut |runs| match runs.bytes {
            4 => each(runs, 4),
            8 => each(runs, 8),
            16 => each(runs, 16),
            bytes => each(runs, bytes),
        });
    }
}

impl<'a> Scattered<&'a mut [u8]> {
    pub fn into_shared(self) -> Scattered<&'a [u8]> {
        Scattered { address: self.address, map: self.map, borrow: PhantomData }
    }

    pub fn reborrow(&mut self) -> Scattered<&mut [u8]> {
        Scattered { address: self.address, map: self.map.clone(), borrow: PhantomData }
    }

    /// Overwrites the bytes from packed position `start` on, as far as there are any.
    pub fn unpack(&mut self, start: usize, from: &[u8]) {
        // SAFETY: the run may be written, and `transfer` stays within `from`, which is only read.
        self.transfer(start, from.as_ptr().cast_mut(), from.len(), |run, packed, bytes| unsafe {
            ptr::copy_nonoverlapping(packed, run, bytes);
        });
    }
}
