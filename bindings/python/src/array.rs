//! Finds the memory of a Python object.

use std::{ffi::CStr, mem::MaybeUninit};

use pyo3::{ffi, intern, prelude::*, types::PyMemoryView};
use rankwise::{Error, Result};
use rankwise_core::raw::RawBuffer;

use crate::dtype::Dtype;

const NOT_CONTIGUOUS: &str = "it is not contiguous in C order; pass a copy that is";

/// Memory that the package's own Python code vouches for, such as a tensor's.
#[pyclass(frozen, module = "rankwise._native")]
pub struct Address {
    owner: Py<PyAny>,
    extent: Extent,
}

#[pymethods]
impl Address {
    #[new]
    fn new(
        owner: Py<PyAny>,
        address: usize,
        len: usize,
        kind: char,
        width: u32,
        stream_and_device: Option<(usize, usize)>,
    ) -> Self {
        let (dtype, (stream, device)) = (Dtype { kind, width }, stream_and_device.unzip());
        Self { owner, extent: Extent { address, len, dtype, stream, device, is_read_only: false } }
    }
}

#[derive(Clone, Copy)]
struct Extent {
    address: usize,
    len: usize,
    dtype: Dtype,
    /// For memory on a GPU.
    stream: Option<usize>,
    device: Option<usize>,
    is_read_only: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

pub struct Array {
    pub buffer: RawBuffer,
    /// `None` for Python's `None`, which stands for a buffer that this rank does not use.
    pub dtype: Option<Dtype>,
    /// Keeps the memory where it is. Any thread may drop it.
    pub owner: Py<PyAny>,
}

impl Array {
    pub fn of(object: &Bound<'_, PyAny>, name: &str, access: Access) -> Result<Self> {
        if object.is_none() {
            return Ok(Self { buffer: RawBuffer::EMPTY, dtype: None, owner: object.py().None() });
        }
        let made = locate(object).and_then(|(extent, owner)| {
            if extent.is_read_only && access == Access::Write {
                return Err(Error::invalid("it is read-only"));
            }
            Ok(Self { buffer: extent.buffer()?, dtype: Some(extent.dtype), owner })
        });
        made.map_err(|error| {
            Error::new(error.kind(), [], format!("cannot use the {name}: {error}"))
        })
    }
}

impl Extent {
    fn buffer(self) -> Result<RawBuffer> {
        let Self { address, len, dtype, .. } = self;
        let Some(stream) = self.stream else {
            // SAFETY: its owner is kept until the task has ended, and the program told to keep off.
            return unsafe { RawBuffer::host(address as *mut u8, len, dtype.raw()) };
        };
        let bytes = len.saturating_mul(dtype.width as usize);
        // SAFETY: the same. Whoever has given the address answers for it, and for the stream.
        let span = unsafe {
            rankwise_gpu::cuda::foreign::span(address as u64, bytes, stream, self.device)
        };
        Ok(RawBuffer::device(span?, len))
    }
}

fn locate(object: &Bound<'_, PyAny>) -> Result<(Extent, Py<PyAny>)> {
    let py = object.py();
    if let Ok(address) = object.cast_exact::<Address>() {
        return Ok((address.get().extent, address.get().owner.clone_ref(py)));
    }
    let refusal = match PyMemoryView::from(object) {
        Ok(view) => return Ok((on_host(&view)?, view.into_any().unbind())),
        Err(refusal) => refusal,
    };
    match object.getattr_opt(intern!(py, "__cuda_array_interface__")).map_err(invalid)? {
        Some(interface) => Ok((on_device(&interface)?, object.clone().unbind())),
        None => Err(Error::invalid(format!(
            "it is neither a buffer, like a NumPy array, nor a CUDA array ({refusal})"
        ))),
    }
}

fn on_host(view: &Bound<'_, PyMemoryView>) -> Result<Extent> {
    let mut raw = MaybeUninit::uninit();
    let wanted = ffi::PyBUF_C_CONTIGUOUS | ffi::PyBUF_FORMAT;
    // SAFETY: the view is alive, and there is room for what this writes.
    if unsafe { ffi::PyObject_GetBuffer(view.as_ptr(), raw.as_mut_ptr(), wanted) } != 0 {
        drop(PyErr::take(view.py()));
        return Err(Error::invalid(NOT_CONTIGUOUS));
    }
    // SAFETY: success has filled it.
    let raw = unsafe { raw.assume_init_mut() };
    // SAFETY: a view that is asked for its format has one.
    let format = unsafe { CStr::from_ptr(raw.format) }.to_string_lossy();
    let extent = Dtype::from_format(&format, raw.itemsize as usize).map(|dtype| Extent {
        address: raw.buf as usize,
        len: (raw.len / raw.itemsize) as usize,
        dtype,
        stream: None,
        device: None,
        is_read_only: raw.readonly != 0,
    });
    // SAFETY: it is released once. The view itself goes on holding the memory.
    unsafe { ffi::PyBuffer_Release(raw) };
    extent
}

/// Reads a `__cuda_array_interface__`.
fn on_device(interface: &Bound<'_, PyAny>) -> Result<Extent> {
    fn entry<'py, T: FromPyObjectOwned<'py>>(dict: &Bound<'py, PyAny>, key: &str) -> Result<T> {
        argument(&dict.call_method1("get", (key,)).map_err(invalid)?, key)
    }
    let shape: Vec<usize> = entry(interface, "shape")?;
    let dtype = Dtype::from_typestr(&entry::<String>(interface, "typestr")?)?;
    let (address, is_read_only) = entry(interface, "data")?;
    let len = shape.iter().fold(1, |len: usize, &axis| len.saturating_mul(axis));

    let strides: Option<Vec<isize>> = entry(interface, "strides")?;
    let mut due = dtype.width as usize;
    for (&axis, &stride) in shape.iter().zip(strides.iter().flatten().collect::<Vec<_>>()).rev() {
        if len > 0 && axis > 1 && stride as usize != due {
            return Err(Error::invalid(NOT_CONTIGUOUS));
        }
        due = due.saturating_mul(axis);
    }
    if entry::<Option<Py<PyAny>>>(interface, "mask")?.is_some() {
        return Err(Error::invalid("it has a mask"));
    }
    let stream = entry::<Option<usize>>(interface, "stream")?.or(Some(0));
    Ok(Extent { address, len, dtype, stream, device: None, is_read_only })
}

/// Unlike a typed parameter, a wrong one gives an error that the peers can be told of.
pub fn argument<'py, T: FromPyObjectOwned<'py>>(
    value: &Bound<'py, PyAny>,
    name: &str,
) -> Result<T> {
    value.extract().map_err(|error: T::Error| {
        let shown = value.repr().map(|text| text.to_string()).unwrap_or_default();
        Error::invalid(format!("{name} cannot be {shown:.60}: {}", error.into()))
    })
}

fn invalid(error: PyErr) -> Error {
    Error::invalid(error.to_string())
}
