//! The memory of the commonest arrays, which is found in a fraction of the time that [`Array`](crate::array::Array) takes.

use std::{ffi::CStr, mem::MaybeUninit, slice};

use pyo3::{ffi, prelude::*};

use crate::{array::Address, dtype::Dtype};

/// Writable native numbers in a row on the host. There is at least one.
pub struct Plain<'a, 'py> {
    pub dtype: Dtype,
    address: usize,
    bytes: usize,
    /// What holds the memory, unless the object does by itself.
    buffer: Option<Box<ffi::Py_buffer>>,
    _object: &'a Bound<'py, PyAny>,
}

impl<'a, 'py> Plain<'a, 'py> {
    pub fn of(object: &'a Bound<'py, PyAny>) -> Option<Self> {
        let plain = match object.cast_exact::<Address>() {
            Ok(address) => {
                let (address, bytes, dtype) = address.get().on_host()?;
                Self { dtype, address, bytes, buffer: None, _object: object }
            }
            Err(_) => Self::of_buffer(object)?,
        };
        (plain.bytes > 0 && matches!(plain.dtype.kind, 'i' | 'u' | 'f' | 'B')).then_some(plain)
    }

    fn of_buffer(object: &'a Bound<'py, PyAny>) -> Option<Self> {
        // SAFETY: the type is alive. One that is made in Python may be a masked array.
        (unsafe { ffi::PyType_GetFlags(object.get_type_ptr()) } & ffi::Py_TPFLAGS_HEAPTYPE == 0)
            .then_some(())?;
        let mut buffer = Box::new(MaybeUninit::uninit());
        let wanted = ffi::PyBUF_FORMAT | ffi::PyBUF_C_CONTIGUOUS;
        // SAFETY: the object is alive, and there is room for what this writes.
        if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), buffer.as_mut_ptr(), wanted) } != 0 {
            drop(PyErr::take(object.py()));
            return None;
        }
        // SAFETY: success has filled it, and a null format stands for bytes.
        let (buffer, format) = unsafe {
            let buffer = buffer.assume_init();
            let format = if buffer.format.is_null() { c"B" } else { CStr::from_ptr(buffer.format) };
            (buffer, format)
        };
        let kind = format.to_str().ok().and_then(Dtype::kind_of_number);
        // So ctypes describes a union. NumPy would grant a request to write to a view that it calls read-only.
        let is_plain = (format != c"B" || buffer.itemsize == 1) && buffer.readonly == 0;
        let kind = kind.filter(|_| is_plain).unwrap_or('V');
        let (dtype, address, bytes) = (
            Dtype { kind, width: buffer.itemsize as u32 },
            buffer.buf as usize,
            buffer.len as usize,
        );
        Some(Self { dtype, address, bytes, buffer: Some(buffer), _object: object })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: they are held for as long as this is, and the program is told to keep off during a call.
        unsafe { slice::from_raw_parts_mut(self.address as *mut u8, self.bytes) }
    }
}

impl Drop for Plain<'_, '_> {
    fn drop(&mut self) {
        if let Some(buffer) = &mut self.buffer {
            // SAFETY: it is released once, by a thread that is attached.
            unsafe { ffi::PyBuffer_Release(&mut **buffer) };
        }
    }
}
