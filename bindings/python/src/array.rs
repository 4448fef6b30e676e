//! Finds the memory of a Python object.

use std::{ffi::CStr, mem::MaybeUninit, slice};

use pyo3::{ffi, intern, prelude::*, types::PyMemoryView};
use rankwise::{Error, Result};
use rankwise_core::{api::RawBuffer, types::StreamOrder};

use crate::{
    arguments::{argument, list},
    dtype::{Dtype, FOREIGN_ORDER, codes, is_swapped},
    fields::Fields,
    packed::{Packed, are_booleans, normalise_booleans},
    strided::Strided,
};

/// As many as NumPy and the buffer protocol allow.
const MOST_AXES: usize = 64;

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
        let stream = stream.map(|stream| (stream, StreamOrder::Earlier));
        Self { owner, extent: Extent { address, len, dtype, stream, device, is_read_only: false } }
    }
}

impl Address {
    /// Its start, bytes and type, unless it is on a GPU or null.
    pub fn on_host(&self) -> Option<(usize, usize, Dtype)> {
        let Extent { address: address @ 1.., len, dtype, stream: None, .. } = self.extent else {
            return None;
        };
        Some((address, len.checked_mul(dtype.width as usize)?, dtype))
    }
}

#[derive(Clone, Copy)]
struct Extent {
    address: usize,
    len: usize,
    dtype: Dtype,
    /// Only memory on a GPU has one.
    stream: Option<(usize, StreamOrder)>,
    device: Option<usize>,
    is_read_only: bool,
}

/// What a call does with an array on this rank.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// It is the call's output but stays as it is, like the data at a broadcast's root.
    Keep,
    Write,
    /// Only its start may be written, or nothing.
    Receive,
}

impl Access {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Receive)
    }
}

pub struct Array {
    pub buffer: RawBuffer,
    /// `None` for Python's `None`, which stands for a buffer that this rank does not use.
    pub dtype: Option<Dtype>,
    pub fields: Fields,
    pub owner: Owner,
}

/// Keeps an array's memory where it is. An output is complete once this is dropped, which any thread may do.
pub struct Owner {
    packed: Option<Box<Packed>>,
    /// The address and the length of an output of booleans that is used where it lies.
    booleans: Option<(usize, usize)>,
    /// It comes last, so that it outlives the writing back.
    _object: Py<PyAny>,
}

impl Owner {
    fn of(object: Py<PyAny>) -> Self {
        Self { packed: None, booleans: None, _object: object }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some((address, len)) = self.booleans else { return };
        // SAFETY: the object still holds them, they are writable, and their call has ended.
        let bytes = unsafe { slice::from_raw_parts_mut(address as *mut u8, len) };
        if !are_booleans(bytes) {
            normalise_booleans(bytes);
        }
    }
}

impl Array {
    pub fn of(object: &Bound<'_, PyAny>, name: &str, access: Access) -> Result<Self> {
        if object.is_none() {
            let (fields, owner) = (Fields::default(), Owner::of(object.py().None()));
            return Ok(Self { buffer: RawBuffer::EMPTY, dtype: None, fields, owner });
        }
        locate(object, access).map_err(|error| {
            Error::new(error.kind(), [], format!("cannot use the {name}: {error}"))
        })
    }

    fn new(extent: Extent, fields: Fields, owner: Owner) -> Result<Self> {
        Ok(Self { buffer: extent.buffer()?, dtype: Some(extent.dtype), fields, owner })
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

fn locate(object: &Bound<'_, PyAny>, access: Access) -> Result<Array> {
    let py = object.py();
    if let Ok(address) = object.cast_exact::<Address>() {
        let Address { owner, extent } = address.get();
        return Array::new(*extent, Fields::default(), Owner::of(owner.clone_ref(py)));
    }
    let refusal = match PyMemoryView::from(object) {
        Ok(_) if has_masked_elements(object).map_err(invalid)? => {
            let problem = "it has masked elements; pass its filled(), or its data and its mask";
            return Err(Error::invalid(problem));
        }
        Ok(view) => return on_host(view, access),
        Err(refusal) => refusal,
    };
    match object.getattr_opt(intern!(py, "__cuda_array_interface__")).map_err(invalid)? {
        Some(interface) => on_device(object, &interface, access),
        None => Err(Error::invalid(format!(
            "it is neither a buffer, like a NumPy array of numbers, nor a CUDA array ({refusal})"
        ))),
    }
}

/// The buffer of NumPy's masked array has the values under the mask, and no sign of that.
fn has_masked_elements(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = object.py();
    // SAFETY: the type is alive.
    let flags = unsafe { ffi::PyType_GetFlags(object.get_type_ptr()) };
    // A plain array's type is static, which spares it the rest.
    if flags & ffi::Py_TPFLAGS_HEAPTYPE == 0 || !object.hasattr(intern!(py, "_sharedmask"))? {
        return Ok(false);
    }
    let mask = object.getattr("mask")?.call_method0("tobytes")?;
    Ok(mask.extract::<&[u8]>()?.iter().any(|&is_masked| is_masked != 0))
}

fn on_host(view: Bound<'_, PyMemoryView>, access: Access) -> Result<Array> {
    let (mut extent, fields, home) = describe(&view)?;
    let Extent { address, len, dtype, is_read_only, .. } = extent;
    if access.writes() && is_read_only {
        return Err(Error::invalid("it is read-only"));
    }
    let mut owner = Owner::of(view.into_any().unbind());
    if len == 0 {
        return Array::new(extent, fields, owner);
    }
    if access.writes() && home.overlaps_itself() {
        return Err(Error::invalid("some of its elements share their memory; pass a copy"));
    }
    // SAFETY: it is asked only of contiguous bytes, which the owner holds.
    let is_valid = || are_booleans(unsafe { slice::from_raw_parts(address as *const u8, len) });
    let needs_copy = fields.are_swapped()
        || access.writes() && fields.own_bytes.is_some()
        // The core is free to write an output, even one that ends as it began.
        || access == Access::Keep && (is_read_only || home.overlaps_itself())
        || dtype.kind == 'b' && !(home.is_contiguous() && is_valid());
    if !needs_copy && !home.is_contiguous() {
        // SAFETY: its owner is kept until the task has ended, and the program told to keep off.
        let buffer = unsafe { RawBuffer::scattered(address, home.map, len) };
        return Ok(Array { buffer, dtype: Some(dtype), fields, owner });
    } else if !needs_copy {
        owner.booleans = (dtype.kind == 'b' && access.writes()).then_some((address, len));
    } else {
        // SAFETY: the owner holds the memory for longer, and the program is told to keep off.
        let packed = unsafe { Packed::new(home, len, dtype, fields.clone(), access) }?;
        extent.address = owner.packed.insert(Box::new(packed)).address();
    }
    Array::new(extent, fields, owner)
}

fn describe(view: &Bound<'_, PyMemoryView>) -> Result<(Extent, Fields, Strided)> {
    let mut raw = MaybeUninit::uninit();
    let wanted = ffi::PyBUF_RECORDS_RO;
    // SAFETY: the view is alive, and there is room for what this writes.
    if unsafe { ffi::PyObject_GetBuffer(view.as_ptr(), raw.as_mut_ptr(), wanted) } != 0 {
        return Err(invalid(PyErr::fetch(view.py())));
    }
    // SAFETY: success has filled it.
    let raw = unsafe { raw.assume_init_mut() };
    // SAFETY: a view that is asked for its format has one.
    let format = unsafe { CStr::from_ptr(raw.format) }.to_string_lossy();
    let (address, bytes, width) = (raw.buf as usize, raw.len as usize, raw.itemsize as usize);
    // SAFETY: it has been filled.
    let home = if unsafe { ffi::PyBuffer_IsContiguous(raw, b'C' as _) } == 1 {
        Strided::contiguous(address, bytes)
    } else {
        // SAFETY: a view that is asked for its strides has a length and a stride for each axis.
        let axis = |at| unsafe { (*raw.shape.add(at) as usize, *raw.strides.add(at)) };
        Strided::new(address, width, (0..raw.ndim as usize).map(axis))
    };
    let described = Dtype::from_format(&format, width).and_then(|dtype| {
        let descr = || view.getattr("obj")?.getattr("__array_interface__")?.get_item("descr");
        let fields = match dtype.kind {
            'V' => match Fields::of_format(&format, width, || descr().ok()) {
                None if codes(&format).any(|codes| codes.contains(FOREIGN_ORDER)) => {
                    let problem = "its byte order is not this machine's, and its layout is unknown";
                    return Err(Error::invalid(format!("{problem}; pass its bytes")));
                }
                fields => fields.unwrap_or_default(),
            },
            _ if is_swapped(&format) => Fields::of_value(dtype, true),
            _ => Fields::default(),
        };
        let (len, is_read_only) = (bytes / width, raw.readonly != 0);
        let home = home.ok_or_else(|| Error::invalid("its strides overflow"))?;
        Ok((Extent { address, len, dtype, stream: None, device: None, is_read_only }, fields, home))
    });
    // SAFETY: it is released once. The view itself goes on holding the memory.
    unsafe { ffi::PyBuffer_Release(raw) };
    described
}

/// Reads a `__cuda_array_interface__`. Nothing on a GPU is packed.
fn on_device(
    object: &Bound<'_, PyAny>,
    interface: &Bound<'_, PyAny>,
    access: Access,
) -> Result<Array> {
    let entry = |key: &str| interface.call_method1("get", (key,)).map_err(invalid);
    let shape = list(&entry("shape")?, "shape", MOST_AXES)?;
    let typestr: String = argument(&entry("typestr")?, "typestr")?;
    let dtype = Dtype::from_typestr(&typestr)?;
    let (address, is_read_only) = argument(&entry("data")?, "data")?;
    let strides: Option<Vec<isize>> = argument(&entry("strides")?, "strides")?;
    let stream = Some(match argument::<Option<usize>>(&entry("stream")?, "stream")? {
        stream if !entry("rankwise_stream_ordered")?.is_none() => {
            (stream.unwrap_or(0), StreamOrder::Both)
        }
        Some(stream) => (stream, StreamOrder::Earlier),
        None => (0, StreamOrder::Unnamed),
    });

    let len = shape.iter().fold(1, |len: usize, &axis| len.saturating_mul(axis));
    let width = dtype.width as usize;
    let is_contiguous = strides.filter(|_| len > 0).is_none_or(|strides| {
        strides.len() == shape.len()
            && Strided::new(address, width, shape.into_iter().zip(strides))
                .is_some_and(|home| home.is_contiguous())
    });
    let fields = match dtype.kind {
        'V' => Fields::of_descr(&entry("descr")?, width).unwrap_or_default(),
        _ => Fields::of_value(dtype, is_swapped(&typestr)),
    };
    let problem = if !is_contiguous {
        "it is on a GPU, and not contiguous in C order; pass a copy that is"
    } else if fields.are_swapped() {
        "it is on a GPU, and its byte order is not this machine's; convert it with astype"
    } else if !entry("mask")?.is_none() {
        "it has a mask"
    } else if is_read_only && access != Access::Read {
        "it is read-only"
    } else {
        let extent = Extent { address, len, dtype, stream, device: None, is_read_only };
        return Array::new(extent, fields, Owner::of(object.clone().unbind()));
    };
    Err(Error::invalid(problem))
}

fn invalid(error: PyErr) -> Error {
    Error::invalid(error.to_string())
}
