//! Which elements of a buffer a call uses, for those that are not contiguous.

use core::marker::PhantomData;

use bytemuck::Pod;

use crate::prelude::*;

/// Some elements of a buffer of `T`, in an order, like MPI's derived datatypes. None is there twice.
///
/// Calls pack and unpack them a slice at a time. A peer needs only as many elements of the same type,
/// however they lie: a column can be received as a row.
#[derive(Clone, Debug)]
pub struct Datatype<T> {
    map: TypeMap,
    element: PhantomData<T>,
}

/// The elements of a buffer that a [`Datatype`] picks, as a buffer for any call.
#[derive(Debug)]
pub struct View<B> {
    buffer: B,
    map: TypeMap,
}

/// One of several views that share a slice. See [`Datatype::disjoint`].
#[derive(Debug)]
pub struct DisjointView<'a, T> {
    memory: Scattered<&'a mut [u8]>,
    element: PhantomData<T>,
}

impl<T: Pod> Datatype<T> {
    /// `count` runs of `run` elements. The first begins at `start`, and each other `stride` after the last.
    ///
    /// Column `c` of a matrix that is stored row by row is `vector(c, rows, 1, columns)`.
    pub fn vector(start: usize, count: usize, run: usize, stride: usize) -> Result<Self> {
        if run > stride && count > 1 {
            return Err(refusal(format!("runs of {run} elements overlap at a stride of {stride}")));
        }
        Self::of(|| {
            Self::span(start..start.checked_add(run)?)?.repeated(count, Self::offset(stride)?)
        })
    }

    /// These ranges of elements, in this order.
    pub fn indexed(ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let datatype = Self::of(|| TypeMap::sequence(ranges.into_iter().map(Self::span)))?;
        Self::check_disjoint([&datatype]).map(|()| datatype)
    }

    /// A range along each axis of an array of `shape`, whose last axis is the contiguous one.
    pub fn subarray(shape: &[usize], ranges: &[Range<usize>]) -> Result<Self> {
        let axes = shape.iter().zip(ranges);
        if shape.len() != ranges.len() || axes.clone().any(|(&len, range)| range.end > len) {
            return Err(refusal(format!("{ranges:?} is not within a shape of {shape:?}")));
        }
        Self::of(|| {
            let (mut map, mut stride) = (Self::span(0..1)?, Self::offset(1)?);
            for (&len, range) in axes.rev() {
                let start = stride.checked_mul(range.start.try_into().ok()?)?;
                map = map.repeated(range.len(), stride)?.shifted(start)?;
                stride = stride.checked_mul(len.try_into().ok()?)?;
            }
            Some(map)
        })
    }

    /// Its elements of `buffer`, which may be borrowed, or owned for a request. It must be host memory.
    pub fn over<B: Buffer<Element = T>>(&self, buffer: B) -> Result<View<B>> {
        let Memory::Host(bytes) = buffer.memory() else {
            return Err(refusal("the buffer must be contiguous, and in host memory".into()));
        };
        self.check_fits(bytes.len()).map(|()| View { buffer, map: self.map.clone() })
    }

    /// A view of `data` for each of `datatypes`, which must have no element in common. So one column
    /// can be sent while another is received.
    pub fn disjoint<'a, const N: usize>(
        datatypes: [&Self; N],
        data: &'a mut [T],
    ) -> Result<[DisjointView<'a, T>; N]> {
        datatypes.iter().try_for_each(|datatype| datatype.check_fits(size_of_val(data)))?;
        Self::check_disjoint(datatypes)?;
        let address = data.as_mut_ptr().expose_provenance();
        // SAFETY: the runs are within `data`, which stays borrowed, and no two views share one.
        let memory = |datatype: &Self| unsafe { Scattered::new(address, datatype.map.clone()) };
        Ok(datatypes
            .map(|datatype| DisjointView { memory: memory(datatype), element: PhantomData }))
    }

    fn of(map: impl FnOnce() -> Option<TypeMap>) -> Result<Self> {
        let map = map().ok_or_else(|| refusal("it is larger than any buffer".into()))?;
        Ok(Self { map, element: PhantomData })
    }

    fn offset(elements: usize) -> Option<isize> {
        elements.checked_mul(size_of::<T>())?.try_into().ok()
    }

    fn span(range: Range<usize>) -> Option<TypeMap> {
        TypeMap::run(Self::offset(range.len())? as usize)?.shifted(Self::offset(range.start)?)
    }

    fn check_fits(&self, bytes: usize) -> Result<()> {
        let [needed, len] = [self.map.bounds().end as usize, bytes].map(elements::<T>);
        match needed <= len {
            true => Ok(()),
            false => Err(refusal(format!("it needs {needed} elements, but the buffer has {len}"))),
        }
    }

    fn check_disjoint<const N: usize>(datatypes: [&Self; N]) -> Result<()> {
        let mut all = Vec::new();
        let mut add = |runs: Runs| all.extend(runs.offsets().map(|at| (at as usize, runs.bytes)));
        datatypes.iter().for_each(|datatype| datatype.map.visit(0..usize::MAX, &mut add));
        all.sort_unstable();
        match all.windows(2).find(|pair| pair[0].0 + pair[0].1 > pair[1].0) {
            Some(pair) => {
                Err(refusal(format!("element {} is picked twice", elements::<T>(pair[1].0))))
            }
            None => Ok(()),
        }
    }
}

impl<B> View<B> {
    /// The whole buffer.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B: Buffer> Buffer for View<B> {
    type Element = B::Element;

    fn element_count(&self) -> usize {
        elements::<B::Element>(self.map.bytes())
    }

    fn memory(&self) -> Memory<&[u8]> {
        let Memory::Host(whole) = self.buffer.memory() else {
            unreachable!("`over` has checked it")
        };
        let Range { start, end } = self.map.bounds();
        let (address, within) =
            (whole.as_ptr().expose_provenance(), &whole[start as usize..end as usize]);
        match self.map.as_run() {
            Some(_) => Memory::Host(within),
            // SAFETY: all runs are `within`, which stays borrowed.
            None => Memory::Scattered(unsafe { Scattered::new(address, self.map.clone()) }),
        }
    }
}

impl<B: BufferMut> BufferMut for View<B> {
    fn memory_mut(&mut self) -> Memory<&mut [u8]> {
        let Memory::Host(whole) = self.buffer.memory_mut() else {
            unreachable!("`over` has checked it")
        };
        let Range { start, end } = self.map.bounds();
        let within = &mut whole[start as usize..end as usize];
        if self.map.as_run().is_some() {
            return Memory::Host(within);
        }
        let address = within.as_mut_ptr().expose_provenance() - start as usize;
        // SAFETY: all runs are `within`, which stays borrowed.
        Memory::Scattered(unsafe { Scattered::new(address, self.map.clone()) })
    }
}

impl<T: Pod> Buffer for DisjointView<'_, T> {
    type Element = T;

    fn element_count(&self) -> usize {
        elements::<T>(self.memory.bytes())
    }

    fn memory(&self) -> Memory<&[u8]> {
        Memory::Scattered(self.memory.shared())
    }
}

impl<T: Pod> BufferMut for DisjointView<'_, T> {
    fn memory_mut(&mut self) -> Memory<&mut [u8]> {
        Memory::Scattered(self.memory.reborrow())
    }
}

fn elements<T>(bytes: usize) -> usize {
    bytes / size_of::<T>().max(1)
}

fn refusal(problem: String) -> Error {
    Error::invalid(format!("datatype: {problem}"))
}
