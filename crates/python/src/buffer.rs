//! The memory of a Python object, as a source of bytes or a place for them.
#![allow(unsafe_code)]

use pyo3::ffi;
use pyo3::prelude::*;
use treepack::{Error, ErrorKind, Result};
use treepack_codec::internal::{Input, Source};

/// Contiguous bytes in C order, which their object keeps in place while this lives.
///
/// pyo3's own type asks for the elements' format, which NumPy cannot give for bfloat16 or for dates.
pub struct Buffer(Box<ffi::Py_buffer>);

// SAFETY: the bytes may be used from any thread, and `drop` takes the GIL.
unsafe impl Send for Buffer {}
// SAFETY: as above; a shared reference only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn readable(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new(object, 0)
    }

    pub fn writable(object: &Bound<'_, PyAny>) -> PyResult<Writable> {
        Self::new(object, ffi::PyBUF_WRITABLE).map(Writable)
    }

    fn new(object: &Bound<'_, PyAny>, flags: i32) -> PyResult<Self> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: the GIL is held, and the view has a fixed address until it is released.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, flags | ffi::PyBUF_C_CONTIGUOUS) }
        {
            0 => Ok(Self(view)),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    fn start(&self) -> *mut u8 {
        if self.0.len == 0 { std::ptr::dangling_mut() } else { self.0.buf.cast() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the view was filled by `PyObject_GetBuffer`, and is not used again.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&mut *self.0) });
    }
}

/// It lends no slice: another Python thread may be writing, and the checksum must be that of the bytes that
/// are saved. Each piece is copied once, into the cache.
impl Source for Buffer {
    fn len(&self) -> usize {
        self.0.len as usize
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        if offset.checked_add(out.len()).is_none_or(|end| end > self.len()) {
            return Err(Error::new(ErrorKind::Truncated, "a read went past the end"));
        }
        // SAFETY: the range is inside the buffer, and `out` is borrowed exclusively, so it is elsewhere.
        unsafe { self.start().add(offset).copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
        Ok(())
    }
}

impl Input for Buffer {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        Source::read_at(self, offset.try_into().unwrap_or(usize::MAX), out)
    }
}

/// A buffer that is only ever reordered on its way out, which copies each element once.
pub struct Viewed(pub Buffer);

impl Source for Viewed {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn in_memory(&self) -> Option<&[u8]> {
        // SAFETY: the buffer is alive, and its bytes are only copied, never used as a length or an index. So
        // another Python thread's write can only mix the values, as it would in NumPy's own copy.
        Some(unsafe { std::slice::from_raw_parts(self.0.start(), self.len()) })
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        Source::read_at(&self.0, offset, out)
    }
}

/// An array that the package has just made, and has shown to nobody.
pub struct Writable(Buffer);

impl Writable {
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the object has agreed to writes, and nothing else uses it yet.
        unsafe { std::slice::from_raw_parts_mut(self.0.start(), self.0.len()) }
    }
}
