//! The table of formats: how each is named and recognised, and the module that reads and writes it.

#[cfg(feature = "burnpack")]
mod burnpack;
#[cfg(feature = "pickle")]
mod dcp;
#[cfg(feature = "flax")]
mod flax;
#[cfg(feature = "huggingface")]
mod huggingface;
#[cfg(feature = "pickle")]
mod jaxns;
mod json;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "orbax")]
mod orbax;
#[cfg(feature = "pickle")]
pub(crate) mod pickle;
#[cfg(feature = "safetensors")]
mod safetensors;
mod sniff;
pub(crate) mod unsupported;
#[cfg(any(feature = "npy", feature = "pickle"))]
mod zip;

use std::path::Path;
use std::sync::Arc;

use treepack_codec::format::{Document, Feed};
use treepack_core::io::{Input, Sink, Written};
use treepack_store::Location;

pub(crate) use self::sniff::{detect_encoding, file_for_folder, identify, row_starting, validate_start};
use crate::{Compression, Error, ErrorKind, LoadOptions, Result, SaveOptions, Value};

/// A file format. Saving goes by the file's extension unless one is given; loading goes by content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Tagged JSON, `.json`.
    Json,
    /// NumPy's file of one array, `.npy`. It needs the `npy` feature.
    Npy,
    /// NumPy's archive, `.npz`, which can hold any tree. It needs the `npy` feature.
    Npz,
    /// `.safetensors`, which can hold any tree. It needs the `safetensors` feature.
    Safetensors,
    /// A pickle of protocol 4, `.pkl` or `.pickle`. It needs the `pickle` feature.
    Pickle,
    /// The file of `torch.save`, `.pt`, `.pth` or `.ckpt`. It needs the `pickle` feature.
    Torch,
}

/// `Some(&$code)` if the features that it needs are on.
macro_rules! built {
    ($condition:meta, $code:expr) => {{
        #[cfg($condition)]
        let code: Option<&dyn FileFormat> = Some(&$code);
        #[cfg(not($condition))]
        let code = None;
        code
    }};
}

/// A file has the format of the first row whose signature it has. JSON has none, and takes the rest.
static TABLE: &[Row] = &[
    Row {
        writes: None,
        signature: Signature::Index(sniff::is_model_index, &sniff::MODEL_FILES),
        code: built!(feature = "huggingface", huggingface::ShardedModel),
        needs: "a Hugging Face model in shards needs treepack's `huggingface` feature",
    },
    Row {
        writes: None,
        signature: Signature::Index(|name| sniff::ORBAX_FILES.contains(&name), &sniff::ORBAX_FILES),
        code: built!(feature = "orbax", orbax::Orbax),
        needs: "an Orbax checkpoint needs treepack's `orbax` feature",
    },
    Row {
        writes: None,
        signature: Signature::Index(sniff::is_dcp_metadata, &[".metadata"]),
        code: built!(feature = "pickle", dcp::Dcp),
        needs: "a checkpoint of torch's DCP needs treepack's `pickle` feature",
    },
    Row {
        writes: Some((Format::Json, "json", &["json"])),
        signature: Signature::None,
        code: Some(&json::Json),
        needs: "",
    },
    // Before the other signatures, since it starts with a length that may look like any of them.
    Row {
        writes: Some((Format::Safetensors, "safetensors", &["safetensors"])),
        signature: Signature::Sure(|head| {
            matches!(head, [_, _, _, 0..=7, 0, 0, 0, 0, b'{' | b' ' | b'\n', ..])
        }),
        code: built!(feature = "safetensors", safetensors::Safetensors),
        needs: "a .safetensors file needs treepack's `safetensors` feature",
    },
    Row {
        writes: Some((Format::Npy, "npy", &["npy"])),
        signature: Signature::Sure(|head| {
            !head.is_empty() && head.iter().zip(b"\x93NUMPY").all(|(byte, own)| byte == own)
        }),
        code: built!(feature = "npy", npy::Npy),
        needs: "a .npy file needs treepack's `npy` feature",
    },
    Row {
        writes: Some((Format::Npz, "npz", &["npz"])),
        // The second is an archive with no members.
        signature: Signature::Sure(|head| matches!(head, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])),
        code: built!(any(feature = "npy", feature = "pickle"), zip::Zip),
        needs: "an .npz needs treepack's `npy` feature, and a torch.save file its `pickle` feature",
    },
    // Its files are read by the row above.
    Row {
        writes: Some((Format::Torch, "torch", &["pt", "pth", "ckpt"])),
        signature: Signature::None,
        code: built!(feature = "pickle", zip::Torch),
        needs: "a torch.save file needs treepack's `pickle` feature",
    },
    Row {
        writes: Some((Format::Pickle, "pickle", &["pkl", "pickle"])),
        signature: Signature::Sure(|head| matches!(head, [0x80, 2..=9, ..] | [0x80])),
        code: built!(feature = "pickle", pickle::Pickle),
        needs: "a .pkl file needs treepack's `pickle` feature",
    },
    Row {
        writes: None,
        signature: Signature::Sure(sniff::starts_as_msgpack),
        code: built!(feature = "flax", flax::Flax),
        needs: "a msgpack file of flax needs treepack's `flax` feature",
    },
    Row {
        writes: None,
        signature: Signature::Sure(|head| head.starts_with(b"NRUB")),
        code: built!(feature = "burnpack", burnpack::Burnpack),
        needs: "a .bpk file of burn needs treepack's `burnpack` feature",
    },
    Row {
        writes: None,
        signature: Signature::Json(sniff::is_jaxns_json),
        code: built!(feature = "pickle", jaxns::JaxnsJson),
        needs: "",
    },
    Row {
        writes: None,
        signature: Signature::Likely(sniff::starts_as_old_pickle, sniff::is_old_pickle),
        code: built!(feature = "pickle", pickle::OldPickle),
        needs: "a .pkl file needs treepack's `pickle` feature",
    },
];

pub(crate) struct Row {
    /// For a format that can be written: its name in Python and on the command line, and its extensions.
    writes: Option<(Format, &'static str, &'static [&'static str])>,
    signature: Signature,
    /// `None` if its feature is off.
    code: Option<&'static dyn FileFormat>,
    /// The error message when its feature is off.
    needs: &'static str,
}

/// How a file's first [`HEAD_LEN`](treepack_store::HEAD_LEN) bytes tell its format.
enum Signature {
    None,
    Sure(fn(&[u8]) -> bool),
    /// Other files may start the same way, so the second function confirms it from the rest of the file.
    Likely(fn(&[u8]) -> bool, fn(&dyn Input, &[u8], Option<&Path>) -> Result<bool>),
    /// It is JSON that the function takes for another program's. Without the feature, it is read as any JSON.
    Json(fn(&dyn Input, &[u8]) -> Result<bool>),
    /// By its name, the file describes others in its folder. A folder stands for the first that it has of the list.
    Index(fn(&str) -> bool, &'static [&'static str]),
}

/// A file to read, with no compression.
pub(crate) struct File<'a> {
    pub input: Arc<dyn Input>,
    /// The same bytes, if the caller has them.
    pub in_memory: Option<&'a [u8]>,
    pub path: Option<&'a Path>,
    /// Where it is, if it may lead to other files.
    pub location: Option<&'a Location>,
    /// Whether all its arrays are about to be read.
    pub will_load: bool,
}

impl File<'_> {
    /// The folder that an index is in.
    #[allow(dead_code, reason = "only some formats have several files")]
    pub fn folder(&self) -> Result<Location> {
        self.location
            .map(Location::parent)
            .ok_or_else(|| Error::invalid("this format needs the path of a file"))
    }
}

/// The code of one format.
pub(crate) trait FileFormat: Sync {
    /// Reads the file's structure, and leaves its arrays unread.
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document>;

    fn write(
        &self,
        _tree: &Value,
        _feed: Feed<'_>,
        _options: &SaveOptions,
        _sink: &mut dyn Sink,
    ) -> Result<Written> {
        Err(Error::new(ErrorKind::Unsupported, "this format can only be read"))
    }

    /// For a long stream that starts with `head`: how much of it to keep, or why none is worth keeping.
    fn validate_start(
        &self,
        _head: &[u8],
        _path: Option<&Path>,
        _will_load: bool,
        _options: &LoadOptions,
    ) -> Result<u64> {
        Ok(u64::MAX)
    }

    /// Whether one header says where every array is, so that a load from a bucket needs no local copy.
    fn has_one_header(&self) -> bool {
        false
    }

    /// Whether the format loses the hints that it has no type for.
    fn drops_hints(&self) -> bool {
        false
    }
}

impl Row {
    #[inline]
    pub fn code(&self) -> Result<&'static dyn FileFormat> {
        self.code.ok_or_else(|| self.missing_feature())
    }

    fn missing_feature(&self) -> Error {
        Error::new(ErrorKind::Unsupported, self.needs)
    }

    pub fn format(&self) -> Option<Format> {
        self.writes.map(|(format, ..)| format)
    }
}

impl Format {
    /// Every format that can be written, whether or not its feature is on.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().filter_map(Row::format)
    }

    /// Its name in Python and on the command line, such as `"npz"`.
    pub fn name(self) -> &'static str {
        self.row().writes.map_or("", |(_, name, _)| name)
    }

    /// Its extensions, with no dot. The usual one is first.
    pub fn extensions(self) -> &'static [&'static str] {
        self.row().writes.map_or(&[], |(.., extensions)| extensions)
    }

    /// The format that a save to `path` writes unless it is given one. It looks past a `.gz` or `.zst`.
    pub fn from_extension(path: impl AsRef<Path>) -> Option<Self> {
        let found = Compression::inner_extension(path.as_ref())?;
        Self::all()
            .find(|format| format.extensions().iter().any(|extension| found.eq_ignore_ascii_case(extension)))
    }

    pub(crate) fn of_path(path: &Path) -> Result<Self> {
        Self::from_extension(path).ok_or_else(|| {
            let problem = match Compression::inner_extension(path) {
                Some(extension) => {
                    format!("no format that can be written has the extension .{}", extension.display())
                }
                None => "the name has no extension to choose a format by".to_owned(),
            };
            let known = Vec::from_iter(Self::all().map(Self::extension)).join(", .");
            Error::new(ErrorKind::Unsupported, format_args!("{problem}; use .{known}, or give the format"))
        })
    }

    pub(crate) fn extension(self) -> &'static str {
        self.extensions()[0]
    }

    #[inline]
    pub(crate) fn row(self) -> &'static Row {
        TABLE
            .iter()
            .find(|row| row.format() == Some(self))
            .unwrap_or_else(|| unreachable!("each format has a row"))
    }
}
