//! Elements that lie at regular distances along each axis.

use std::{ops::Range, ptr};

use rankwise_core::types::{Scattered, TypeMap};

pub struct Strided {
    pub address: usize,
    pub map: TypeMap,
    width: usize,
    /// The distance between the elements along each axis, and their number, the nearest first.
    axes: Vec<(usize, usize)>,
}

impl Strided {
    /// `axes` has a length and a stride for each, outermost first. `None` if they overflow.
    pub fn new(
        address: usize,
        width: usize,
        axes: impl DoubleEndedIterator<Item = (usize, isize)>,
    ) -> Option<Self> {
        let (mut map, mut sorted) = (TypeMap::run(width)?, Vec::new());
        for (len, stride) in axes.rev().filter(|&(len, _)| len != 1) {
            map = map.repeated(len, stride)?;
            sorted.push((stride.unsigned_abs(), len));
        }
        sorted.sort_unstable();
        Some(Self { address, map, width, axes: sorted })
    }

    pub fn contiguous(address: usize, bytes: usize) -> Option<Self> {
        Self::new(address, bytes, std::iter::empty())
    }

    pub fn is_contiguous(&self) -> bool {
        self.map.as_run().is_some()
    }

    /// Whether two elements share a byte, as in the result of `broadcast_to`.
    pub fn overlaps_itself(&self) -> bool {
        let (mut span, mut is_nested) = (self.width, true);
        for &(stride, len) in &self.axes {
            is_nested &= stride >= span;
            span = span.saturating_add(stride.saturating_mul(len.saturating_sub(1)));
        }
        // That settles it for anything but the interleaved axes that `as_strided` can make.
        if is_nested || self.map.bytes() > span {
            return !is_nested;
        }
        let mut all = Vec::new();
        self.map.visit(0..usize::MAX, &mut |runs| {
            all.extend(runs.offsets().map(|at| (at, runs.bytes)))
        });
        all.sort_unstable();
        all.windows(2).any(|pair| pair[0].0 + pair[0].1 as isize > pair[1].0)
    }

    /// # Safety
    ///
    /// The elements must be usable as a `B` would be.
    pub unsafe fn memory<B>(&self) -> Scattered<B> {
        // SAFETY: the caller answers for it.
        unsafe { Scattered::new(self.address, self.map.clone()) }
    }

    /// Overwrites `parts` of the first elements with those of `packed`.
    ///
    /// # Safety
    ///
    /// They must be writable, and nothing else may use them.
    pub unsafe fn unpack_parts(&self, packed: &[u8], width: usize, parts: &[Range<usize>]) {
        let mut elements = packed.chunks_exact(width);
        self.map.visit(0..packed.len(), &mut |runs| {
            let starts =
                runs.offsets().flat_map(|run| (run..run + runs.bytes as isize).step_by(width));
            for (start, element) in starts.zip(&mut elements) {
                for part in parts {
                    let target = (self.address.wrapping_add_signed(start) + part.start) as *mut u8;
                    // SAFETY: it is within an element, for which the caller answers.
                    unsafe {
                        ptr::copy_nonoverlapping(element[part.clone()].as_ptr(), target, part.len())
                    };
                }
            }
        });
    }
}
