#![doc = include_str!("npy.md")]

use std::io::{Read, Write};
use std::path::Path;

use treepack_npy::format::{self, Located};
#[doc(inline)]
pub use treepack_npy::{
    Appender, Block, Blocks, Dataset, DatasetWriter, Header, NpyArray, Reader, ToNpy, dtype_read_back,
};

use crate::load::{Purpose, span};
use crate::{Compression, DType, Error, ErrorKind, Format, LeftOut, LoadOptions, Result, SaveOptions, Value};

/// Opens the first array of a .npy file, in the file's memory order. Its data is read when it is asked for.
pub fn open(path: impl AsRef<Path>) -> Result<NpyArray> {
    LoadOptions::new().open_npy(path)
}

/// Reads the header of a .npy file and nothing more, even if the file is compressed or is cut off after it.
pub fn read_header(path: impl AsRef<Path>) -> Result<Header> {
    LoadOptions::new().read_npy_header(path)
}

/// Reads the arrays that follow each other in a stream, which has no compression.
pub fn reader<R: Read>(stream: R) -> Reader<R> {
    LoadOptions::new().npy_reader(stream)
}

/// Files, folders and globs as one stream of rows.
pub fn dataset(inputs: &[impl AsRef<Path>]) -> Dataset {
    LoadOptions::new().dataset(inputs)
}

/// Saves an array byte for byte as `np.save` does, and publishes the file as [`save`](crate::save) does.
///
/// Fortran order is kept. The file is a .npy whatever its name, and is compressed if that ends in `.gz` or
/// `.zst`.
pub fn save<A: ToNpy + ?Sized>(path: impl AsRef<Path>, array: &A) -> Result<()> {
    SaveOptions::new().save_npy(path, array)
}

/// Like [`save`], to a writer, which it flushes. Several calls make a stream for [`reader`].
pub fn write<A: ToNpy + ?Sized>(writer: impl Write, array: &A) -> Result<()> {
    SaveOptions::new().write_npy(writer, array)
}

/// Starts a .npy file with no rows yet. `row_shape` is its shape after the first axis.
pub fn create(path: impl AsRef<Path>, dtype: DType, row_shape: &[usize]) -> Result<Appender> {
    SaveOptions::new().create_npy(path, dtype, row_shape)
}

/// Starts from the rows of an existing .npy file. They are copied, so that the file is never half changed.
pub fn extend(path: impl AsRef<Path>) -> Result<Appender> {
    SaveOptions::new().extend_npy(path)
}

/// Writes blocks of rows to numbered files in a folder.
pub fn dataset_writer(folder: impl AsRef<Path>) -> DatasetWriter {
    SaveOptions::new().dataset_writer(folder)
}

impl LoadOptions {
    /// [`npy::open`](open) with these options.
    pub fn open_npy(&self, path: impl AsRef<Path>) -> Result<NpyArray> {
        let path = path.as_ref();
        let span = span(Purpose::Open, Some(path)).entered();
        let input = self.input(path, false)?;
        span.record("bytes", input.size());
        let array = Located::new(input, &self.settings.limits).and_then(|mut first| {
            self.leave_out(first.rest.take())?;
            first.into_npy_array(path, &self.settings)
        });
        let array = array.map_err(|error| error.in_file(Some(path)))?;
        span.record("array_bytes", array.header().byte_len());
        Ok(array)
    }

    /// [`npy::read_header`](read_header) with these options.
    pub fn read_npy_header(&self, path: impl AsRef<Path>) -> Result<Header> {
        let file = treepack_store::Location::parse(&path)?.open_stream();
        let header = file.and_then(|mut file| format::read_header(&mut file, &self.settings));
        header.map_err(|error| error.in_file(Some(path.as_ref())))
    }

    /// [`npy::reader`](reader) with these options' limits and void dtypes.
    pub fn npy_reader<R: Read>(&self, stream: R) -> Reader<R> {
        Reader::with_settings(stream, self.settings.clone())
    }

    /// [`npy::dataset`](dataset) with these options for each file. A selection picks columns.
    ///
    /// Blocks are in host memory, and no progress is reported.
    pub fn dataset(&self, inputs: &[impl AsRef<Path>]) -> Dataset {
        let mut options = self.clone().on_left_out(|left_out| match left_out {
            LeftOut::LaterItems => {
                Err(Error::mismatch("the file has several arrays, and a dataset takes one"))
            }
            _ => Ok(()),
        });
        options.settings.progress = None;
        let open = move |path: &Path, will_load: bool| {
            let span = span(Purpose::Open, Some(path)).entered();
            let input = options.input(path, will_load)?;
            Ok(options.parse(input, None, Some(path), Purpose::Open, &span)?.into_tree())
        };
        let inputs = inputs.iter().map(|input| input.as_ref().to_owned()).collect();
        Dataset::with_opener(inputs, self.settings.limits, open)
    }
}

impl SaveOptions {
    /// [`npy::save`](save) with these options.
    pub fn save_npy<A: ToNpy + ?Sized>(&self, path: impl AsRef<Path>, array: &A) -> Result<()> {
        self.publish(path.as_ref(), Format::Npy, |sink| {
            format::write_npy_in_its_order(array, &self.settings, sink)
        })
    }

    /// [`npy::write`](write()) with these options.
    pub fn write_npy<A: ToNpy + ?Sized>(&self, writer: impl Write, array: &A) -> Result<()> {
        self.stream(writer, Format::Npy, |sink| format::write_npy_in_its_order(array, &self.settings, sink))
    }

    /// [`npy::create`](create) with these options.
    pub fn create_npy(&self, path: impl AsRef<Path>, dtype: DType, row_shape: &[usize]) -> Result<Appender> {
        self.appender(path.as_ref(), |path| {
            Appender::begin(path, dtype, row_shape, &self.settings, !self.skip_sync)
        })
    }

    /// [`npy::extend`](extend) with these options.
    pub fn extend_npy(&self, path: impl AsRef<Path>) -> Result<Appender> {
        self.appender(path.as_ref(), |path| Appender::resume(path, &self.settings, !self.skip_sync))
    }

    fn appender(&self, path: &Path, start: impl FnOnce(&Path) -> Result<Appender>) -> Result<Appender> {
        let started = match self.compression_for(Some(path)) {
            _ if treepack_store::Location::parse(path)?.is_remote() => Err(Error::new(
                ErrorKind::Unsupported,
                "appending rewrites the header at the end, which a bucket cannot do; use a dataset's writer",
            )),
            Compression::None => self.check_metadata(Format::Npy).and_then(|()| start(path)),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                "appending rewrites the header at the end, so the file cannot be compressed",
            )),
        };
        started.map_err(|error| error.in_file(Some(path)))
    }

    /// [`npy::dataset_writer`](dataset_writer) with these options for each file.
    pub fn dataset_writer(&self, folder: impl AsRef<Path>) -> DatasetWriter {
        let mut options = self.clone();
        options.keeps_old_file = true;
        let save = move |path: &Path, tree: &Value| options.save(path, tree);
        DatasetWriter::with_saver(
            folder.as_ref(),
            self.format.map(Format::extension),
            self.compression_for(None),
            save,
        )
    }
}
