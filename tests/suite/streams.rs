//! Readers and writers that cannot seek, that dribble, and that fail.

use std::io::{self, Read, Write};
use std::rc::Rc;

use treepack::{Array, ErrorKind, Value};
use treepack_tests::{every_node, noise};

/// Passes at most `step` bytes a call, is interrupted every other call, and fails after `left` bytes.
struct Awkward<T> {
    inner: T,
    step: usize,
    left: usize,
    calls: usize,
    _not_send: Rc<()>,
}

impl<T> Awkward<T> {
    fn new(inner: T, step: usize, left: usize) -> Self {
        Self { inner, step, left, calls: 0, _not_send: Rc::new(()) }
    }

    fn allow(&mut self, len: usize) -> io::Result<usize> {
        self.calls += 1;
        if self.calls.is_multiple_of(2) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let len = len.min(self.step);
        self.left =
            self.left.checked_sub(len).ok_or(io::Error::new(io::ErrorKind::ConnectionReset, "gone"))?;
        Ok(len)
    }
}

impl<T: Read> Read for Awkward<T> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.allow(out.len()).and_then(|len| self.inner.read(&mut out[..len]))
    }
}

impl<T: Write> Write for Awkward<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.allow(bytes.len()).and_then(|len| self.inner.write(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[test]
fn a_stream_may_dribble_and_may_be_too_large_for_memory() {
    for (tree, step) in [(every_node(), 1), (Array::from(noise(30 << 20, 1)).into(), 100_001)] {
        let mut text = Vec::new();
        treepack::to_writer(Awkward::new(&mut text, step, usize::MAX), &tree).unwrap();
        assert_eq!(treepack::from_reader::<Value>(Awkward::new(&text[..], step, usize::MAX)).unwrap(), tree);
    }
}

#[test]
fn a_streams_own_error_comes_back_unchanged() {
    let bytes = serde_bytes::ByteBuf::from(noise(5 << 20, 1));
    let text = treepack::to_vec(&bytes).unwrap();
    let compressed = zstd::encode_all(&text[..], 1).unwrap();
    let errors = [
        treepack::to_writer(Awkward::new(io::sink(), 1 << 20, 3 << 20), &bytes).unwrap_err(),
        treepack::to_writer(io::BufWriter::new(Awkward::new(io::sink(), 9, 0)), &1).unwrap_err(),
        treepack::from_reader::<Value>(Awkward::new(&text[..], 1000, 3 << 20)).unwrap_err(),
        treepack::from_reader::<Value>(Awkward::new(&compressed[..], 100, 1000)).unwrap_err(),
    ];
    for error in errors {
        assert_eq!((error.kind(), error.io_error().unwrap().to_string()), (ErrorKind::Io, "gone".to_owned()));
        assert_eq!(io::Error::from(error).kind(), io::ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_missing_file_or_a_folder_is_an_io_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("missing.json");
    let error = treepack::open(&missing).unwrap_err();
    assert_eq!((error.file(), error.io_error().unwrap().kind()), (Some(&*missing), io::ErrorKind::NotFound));
    let error = treepack::open(folder.path()).unwrap_err();
    assert_eq!((error.file(), error.kind()), (Some(folder.path()), ErrorKind::Io));
}
