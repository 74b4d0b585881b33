//! The memory of a Python object, as a source of bytes or a place for them.
#![allow(unsafe_code)]

use std::ffi::c_void;

use pyo3::ffi;
use pyo3::prelude::*;
use treepack::{Error, ErrorKind, Result};
use treepack_core::io::Input;
use treepack_core::shared::Shared;
use treepack_core::source::{Access, Integrity, Source};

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
        Self::new(object, ffi::PyBUF_C_CONTIGUOUS)
    }

    pub fn writable(object: &Bound<'_, PyAny>) -> PyResult<Writable> {
        Self::new(object, ffi::PyBUF_C_CONTIGUOUS | ffi::PyBUF_WRITABLE).map(Writable)
    }

    fn new(object: &Bound<'_, PyAny>, flags: i32) -> PyResult<Self> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: the GIL is held, and the view has a fixed address until it is released.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, flags) } {
            0 => Ok(Self(view)),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    fn start(&self) -> *mut u8 {
        if self.0.len == 0 { std::ptr::dangling_mut() } else { self.0.buf.cast() }
    }
}

/// Where the first element of an array of any layout is. NumPy's own ways to ask take several times as long.
#[pyfunction]
pub fn address_of(array: &Bound<'_, PyAny>) -> PyResult<usize> {
    Buffer::new(array, ffi::PyBUF_STRIDES).map(|strided| strided.0.buf.addr())
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the view was filled by `PyObject_GetBuffer`, and is not used again.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&mut *self.0) });
    }
}

/// Copies from memory that another thread may be writing to, at the speed of `memcpy`.
///
/// Rust's own copy would be a data race, and so would a direct call of `memcpy`, which the compiler takes for
/// that copy. The target of a volatile pointer is machine code that it knows nothing of, and what that code does
/// here is what relaxed atomic loads of the bytes could do.
///
/// # Safety
///
/// `from` must be readable for the length of `to`, and must not overlap it.
unsafe fn copy_shared(from: *const u8, to: &mut [u8]) {
    static MEMCPY: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void = libc::memcpy;
    // SAFETY: the static is only ever read, and the caller has vouched for the ranges.
    unsafe { (&raw const MEMCPY).read_volatile()(to.as_mut_ptr().cast(), from.cast(), to.len()) };
}

/// It lends no slice: another Python thread may be writing, and the checksum must be that of the bytes that
/// are saved. Each chunk is copied once, into the cache.
impl Source for Buffer {
    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn len(&self) -> usize {
        self.0.len as usize
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        if offset.checked_add(out.len()).is_none_or(|end| end > self.len()) {
            return Err(Error::new(ErrorKind::Truncated, "a read went past the end"));
        }
        // SAFETY: the range is inside the buffer, and `out` is borrowed exclusively, so it is elsewhere.
        unsafe { copy_shared(self.start().add(offset), out) };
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

/// A buffer that is reordered on its way out, which reads each element where it is.
pub struct Viewed {
    pub buffer: Buffer,
    pub item_size: usize,
}

impl Viewed {
    /// `None` unless the buffer is aligned for `W`, and each element is a whole number of them.
    ///
    /// # Safety
    ///
    /// `W` must be an atomic integer no wider than a pointer, and must only be loaded from, with relaxed ordering.
    unsafe fn words<W>(&self) -> Option<&[W]> {
        let start = self.buffer.start().cast::<W>();
        // SAFETY: the buffer is alive and aligned. Atomics may change under a shared reference, and such loads
        // are allowed even on read-only pages.
        (start.is_aligned() && self.item_size.is_multiple_of(size_of::<W>()))
            .then(|| unsafe { std::slice::from_raw_parts(start, self.len() / size_of::<W>()) })
    }
}

impl Source for Viewed {
    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn len(&self) -> usize {
        self.buffer.len()
    }

    fn access(&self) -> Access<'_> {
        // SAFETY: these are such atomics, and the core only loads from them in that way.
        unsafe {
            (self.words().map(Shared::Usize))
                .or_else(|| self.words().map(Shared::U32))
                .or_else(|| self.words().map(Shared::U16))
                .or_else(|| self.words().map(Shared::U8))
                .map_or(Access::Random, Access::Shared)
        }
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        Source::read_at(&self.buffer, offset, out)
    }
}

/// An array that the package has just made, or that its owner has handed over to be filled.
pub struct Writable(Buffer);

impl Writable {
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the object has agreed to writes, and nothing else may use it until it is filled.
        unsafe { std::slice::from_raw_parts_mut(self.0.start(), self.0.len()) }
    }
}
