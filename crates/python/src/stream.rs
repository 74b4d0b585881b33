//! A Python file object as a reader or a writer. Only the calling thread uses it.

use std::io::{self, Read, Write};

use pyo3::exceptions::{PyBlockingIOError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::call::keep;

/// Each call makes a `bytes` of at most this size.
const MOST: usize = 4 << 20;

pub struct FileObject(pub Py<PyAny>);

impl FileObject {
    fn with<R>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<R>) -> io::Result<R> {
        Python::attach(|py| call(self.0.bind(py))).map_err(keep)
    }
}

impl Read for FileObject {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.with(|file| {
            let read = file.call_method1("read", (out.len().min(MOST),))?;
            let not_bytes =
                |_| PyTypeError::new_err("the file object must be binary and blocking, as with \"rb\"");
            let bytes = read.cast::<PyBytes>().map_err(not_bytes)?.as_bytes();
            let too_many = || PyValueError::new_err("the file object gave more bytes than were asked for");
            out.get_mut(..bytes.len()).ok_or_else(too_many)?.copy_from_slice(bytes);
            Ok(bytes.len())
        })
    }
}

impl Write for FileObject {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(MOST)];
        self.with(|file| {
            let py = file.py();
            match file.call_method1("write", (PyBytes::new(py, bytes),))?.extract::<Option<usize>>()? {
                Some(written) => Ok(written.min(bytes.len())),
                // From a raw file it means that nothing was written, and from any other that all was.
                None if file.is_instance(&py.import("io")?.getattr("RawIOBase")?)? => {
                    Err(PyBlockingIOError::new_err("the file object would block"))
                }
                None => Ok(bytes.len()),
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with(|file| file.getattr_opt("flush")?.map_or(Ok(()), |flush| flush.call0().map(drop)))
    }
}
