//! Elements that lie at regular distances, such as a column of a matrix.

use bytemuck::Pod;

use crate::prelude::*;

/// Every `stride`th run of `run` elements of a slice, as a buffer that any call can read.
///
/// It takes a packed copy of those elements when it is made. A [`Datatype`] needs none.
#[derive(Clone, Debug)]
pub struct Strided<T>(pub(super) Vec<T>);

/// The same elements where they lie, as a buffer that a call can also write.
#[derive(Debug)]
pub struct StridedMut<'a, T: Pod>(pub(super) View<&'a mut [T]>);

impl<T: Pod> Strided<T> {
    /// Runs of `run` elements, starting at 0, `stride`, 2 × `stride` and so on to the end of `data`.
    ///
    /// Column `c` of a matrix that is stored row by row is `Strided::new(&matrix[c..], 1, width)`.
    pub fn new(data: &[T], run: usize, stride: usize) -> Result<Self> {
        let mut packed = Vec::with_capacity(count_runs(data.len(), run, stride)? * run);
        data.chunks(stride).for_each(|row| packed.extend_from_slice(&row[..run]));
        Ok(Self(packed))
    }
}

impl<'a, T: Pod> StridedMut<'a, T> {
    /// See [`Strided::new`].
    pub fn new(data: &'a mut [T], run: usize, stride: usize) -> Result<Self> {
        let count = count_runs(data.len(), run, stride)?;
        Datatype::vector(0, count, run, stride.min(data.len()))?.over(data).map(Self)
    }
}

impl<T: Pod> BufferMut for StridedMut<'_, T> {
    fn memory_mut(&mut self) -> Memory<&mut [u8]> {
        self.0.memory_mut()
    }
}

fn count_runs(len: usize, run: usize, stride: usize) -> Result<usize> {
    let problem = if !(1..=stride).contains(&run) {
        format!("a run has 1 to {stride} elements, the stride, not {run}")
    } else if (1..run).contains(&(len % stride)) {
        format!("the last run has {} of its {run} elements", len % stride)
    } else {
        return Ok(len.div_ceil(stride));
    };
    Err(Error::invalid(format!("strided: {problem}")))
}
