//! A .npy file that grows by rows.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use treepack_codec::format::{ReadSettings, WriteSettings};
use treepack_codec::{Array, DType, Error, ErrorKind, Result};
use treepack_core::io::Sink;
use treepack_core::shape::{byte_len, check_layout};
use treepack_store::{Decoding, Encoding, FileWriter, Location, WriteMode};

use crate::descr::dtype_read_back;
use crate::header::Header;
use crate::located::{Located, validate_start};
use crate::write::{ToNpy, with_array};

/// Writes a .npy file a few rows at a time, when their number is not known or they do not fit in memory.
///
/// The file takes its name in [`finish`](Self::finish), and is then what `np.save` writes for all the rows.
/// Until then any old file stays whole, and dropping this leaves it so.
#[derive(Debug)]
#[must_use = "nothing is saved until `finish`"]
pub struct Appender {
    path: PathBuf,
    header: Header,
    /// The dtype is an old file's, which may be raw bytes that stand for another.
    may_be_erased: bool,
    /// The version of the file whose rows were copied.
    extended: Option<Version>,
    settings: WriteSettings,
    /// `None` after a failed write.
    writer: Option<FileWriter>,
}

impl Appender {
    /// Starts a file with no rows yet. With `sync`, finishing it waits for the disk.
    pub fn begin(
        path: &Path,
        dtype: DType,
        row_shape: &[usize],
        settings: &WriteSettings,
        sync: bool,
    ) -> Result<Self> {
        let header = Header::new(dtype, [&[0], row_shape].concat(), false);
        let bytes = header.to_bytes()?;
        check_layout(&header.dtype, &header.shape, 0)?;
        settings.limits.check_array(&header.dtype, &header.shape)?;
        let mut writer = FileWriter::create(path, WriteMode::Atomic { sync, overwrite: true })?;
        if !writer.can_rewrite_start() {
            let message = "appending rewrites the header at the end, so it needs a file and not a stream";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        writer.write(&bytes)?;
        let (path, settings) = (path.to_owned(), settings.clone());
        Ok(Self { path, header, may_be_erased: false, extended: None, settings, writer: Some(writer) })
    }

    /// Starts from a copy of the rows of an existing file. Fails if that has more than one array.
    pub fn resume(path: &Path, settings: &WriteSettings, sync: bool) -> Result<Self> {
        let version = version_of(path);
        let limits = &settings.limits;
        let input = Location::parse(path)?.open_decoded(
            None,
            Decoding {
                detect: Encoding::detect,
                validate: &|head| validate_start(head, limits, false),
                limits,
            },
        )?;
        let located = Located::new(input, limits)?;
        if located.rest.is_some() {
            return Err(Error::invalid(
                "the file goes on after its array, and appending would lose the rest",
            ));
        }
        let old = located
            .into_npy_array(path, &ReadSettings { limits: settings.limits, ..ReadSettings::default() })?;
        let (_, row_shape) =
            old.header().shape.split_first().ok_or_else(|| Error::mismatch("a 0-d array has no rows"))?;
        let mut appender = Self::begin(path, old.header().dtype.clone(), row_shape, settings, sync)?;
        appender.append(&old)?;
        (appender.may_be_erased, appender.extended) = (true, version);
        Ok(appender)
    }

    /// The dtype, and the shape so far.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Adds rows: an array whose dtype, and shape after the first axis, are the file's.
    ///
    /// Rows that do not fit change nothing. After any other error, the file cannot be finished.
    pub fn append<A: ToNpy + ?Sized>(&mut self, rows: &A) -> Result<()> {
        let settings = self.settings.clone();
        let sent = with_array(rows, false, &settings, |rows, feed| {
            let grown = self.grown_by(rows)?;
            let mut writer = self.writer.take().ok_or_else(failed_before)?;
            feed.send(&[rows], &mut (), &mut writer)?;
            Ok((grown, writer))
        });
        let (grown, writer) = sent.map_err(|error| error.in_file(Some(&self.path)))?;
        (self.header, self.writer, self.may_be_erased) = (grown, Some(writer), false);
        Ok(())
    }

    fn grown_by(&self, rows: &Array) -> Result<Header> {
        let Header { dtype, shape, .. } = &self.header;
        let is_erased_alike =
            || self.may_be_erased && dtype_read_back(rows.dtype()).is_ok_and(|seen| seen == *dtype);
        if rows.shape().get(1..) != Some(&shape[1..]) || (rows.dtype() != dtype && !is_erased_alike()) {
            let row_shape = &shape[1..];
            return Err(Error::mismatch(format_args!(
                "expected rows of {dtype} and shape {row_shape:?}, found {rows:?}"
            )));
        }
        let mut grown = Header { dtype: rows.dtype().clone(), ..self.header.clone() };
        grown.shape[0] = shape[0].saturating_add(rows.shape()[0]);
        byte_len(&grown.shape, dtype.item_size().unwrap_or_default()).map(|_| grown)
    }

    /// Publishes the file, as a save does. Fails if it extends a file that has been changed since.
    pub fn finish(self) -> Result<()> {
        if self.extended.is_some() && version_of(&self.path) != self.extended {
            let changed = Error::invalid(
                "the file was changed while it was being extended, and finishing would undo that",
            );
            return Err(changed.in_file(Some(&self.path)));
        }
        let publish = |mut writer: FileWriter| {
            writer.rewrite_start(&self.header.to_bytes()?).and_then(|()| writer.commit())
        };
        self.writer
            .ok_or_else(failed_before)
            .and_then(publish)
            .map_err(|error| error.in_file(Some(&self.path)))
    }
}

fn failed_before() -> Error {
    Error::invalid("an earlier append failed part of the way, so the file cannot be finished")
}

type Version = (u64, Option<SystemTime>);

fn version_of(path: &Path) -> Option<Version> {
    path.metadata().ok().map(|metadata| (metadata.len(), metadata.modified().ok()))
}
