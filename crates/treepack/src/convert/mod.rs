//! Writing a tree for another program: under other names, in another dtype, or as a Hugging Face model.

#[cfg(feature = "huggingface")]
mod folder;
#[cfg(feature = "huggingface")]
mod weights;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, mpsc};

use treepack_codec::format::add_tied_names;
use treepack_core::text::Excerpt;

use crate::{DType, Error, Format, LeftOut, LoadOptions, Result, SaveOptions, Value};

/// What the command's `convert` does. The arrays pass through in small chunks, and none is held whole.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let (state, model) = (folder.path().join("state.json"), folder.path().join("model.json"));
/// use treepack::{Array, ConvertOptions, DType, LoadOptions, Value};
///
/// treepack::save(&state, &Value::dict([("model", Value::dict([("module.w", Array::from(vec![1f32]))]))]))?;
/// let options = ConvertOptions::new().dtype(DType::BFLOAT16).rename("/module.", "/");
/// options.convert(&state, &model, &LoadOptions::new().root("/model"))?;
/// assert_eq!(format!("{:?}", treepack::open(&model)?), r#"{"w": bfloat16[1]}"#);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConvertOptions {
    save: SaveOptions,
    dtype: Option<DType>,
    renames: Vec<(String, String)>,
    is_huggingface: bool,
    max_shard_size: Option<u64>,
    source_metadata: BTreeMap<String, String>,
    on_warning: Option<WarningFn>,
}

#[derive(Clone)]
struct WarningFn(Arc<dyn Fn(&str) + Send + Sync>);

impl fmt::Debug for WarningFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WarningFn")
    }
}

impl ConvertOptions {
    /// The defaults: the tree as it is, in the format that the extension names.
    pub fn new() -> Self {
        Self::default()
    }

    /// How each file is written.
    pub fn save_options(self, save: SaveOptions) -> Self {
        Self { save, ..self }
    }

    /// Gives the arrays of floats this dtype, as [`Value::cast_floats`] does.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Changes a prefix of the paths, as [`Value::renamed`] does. A second call adds a rule.
    pub fn rename(mut self, old: &str, new: &str) -> Self {
        self.renames.push((old.to_owned(), new.to_owned()));
        self
    }

    /// Whether the output is a model's folder, whose weights are replaced all at once or not at all.
    ///
    /// Each array is named by its keys, joined by dots. Any other leaf is an error, except that a null is left out with
    /// a warning. The folder's other files stay as they are.
    #[cfg(feature = "huggingface")]
    pub fn huggingface(self, is_huggingface: bool) -> Self {
        Self { is_huggingface, ..self }
    }

    /// The most bytes of data in each file of a model's folder, 5 GB by default. A larger array gets a file of its own.
    #[cfg(feature = "huggingface")]
    pub fn max_shard_size(self, bytes: u64) -> Self {
        Self { max_shard_size: Some(bytes), ..self }
    }

    /// The metadata of the safetensors file that the tree is from. [`convert`](Self::convert) finds it itself.
    ///
    /// It is kept if the new format has a place for it, and otherwise that is a warning.
    pub fn source_metadata(self, source_metadata: BTreeMap<String, String>) -> Self {
        Self { source_metadata, ..self }
    }

    /// Tells `report` of what is left out or left behind. Without it, that goes to `tracing`.
    pub fn on_warning(self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_warning: Some(WarningFn(Arc::new(report))), ..self }
    }

    /// Opens `input` and [saves](Self::save) its tree. `output` may be the same path.
    ///
    /// Fails if the input has more than one tree, as a stream of pickles has.
    pub fn convert(
        &self,
        input: impl AsRef<Path>,
        output: impl AsRef<Path>,
        load: &LoadOptions,
    ) -> Result<()> {
        let (sender, left_out) = mpsc::channel();
        let tree = load.clone().on_left_out(move |what| sender.send(what).or(Ok(()))).open(&input)?;
        let mut options = self.clone();
        for what in left_out.try_iter() {
            match what {
                LeftOut::Metadata(metadata) => options.source_metadata = metadata,
                LeftOut::LaterItems | LeftOut::LaterBytes => {
                    let error =
                        Error::invalid(what).with_advice("to lose the rest, open the file and save that");
                    return Err(error.in_file(Some(input.as_ref())));
                }
                what => self.warn(what),
            }
        }
        options.save(output, &tree)
    }

    /// Writes a tree to a file or a model's folder. After an error, what was there before is still whole.
    pub fn save(&self, path: impl AsRef<Path>, tree: &Value) -> Result<()> {
        let path = path.as_ref();
        let write = || {
            let (tree, save) = self.prepare(tree, self.save.format.or(Format::from_extension(path)))?;
            #[cfg(feature = "huggingface")]
            if self.is_huggingface {
                let warn = |message: &dyn Display| self.warn(message);
                let shards = weights::shards(&tree, self.max_shard_size.unwrap_or(5_000_000_000), &warn)?;
                return folder::replace_weights(path, &shards, save, &warn);
            }
            save.save(path, &*tree)
        };
        write().map_err(|error| error.in_file(Some(path)))
    }

    /// Like [`save`](Self::save), to a writer. Fails for a model's folder.
    pub fn to_writer(&self, writer: impl Write, tree: &Value) -> Result<()> {
        if self.is_huggingface {
            return Err(Error::invalid("a Hugging Face model is a folder; give its path"));
        }
        let (tree, save) = self.prepare(tree, self.save.format)?;
        save.to_writer(writer, &*tree)
    }

    fn prepare<'a>(&self, tree: &'a Value, format: Option<Format>) -> Result<(Cow<'a, Value>, SaveOptions)> {
        if self.max_shard_size.is_some() && !self.is_huggingface {
            return Err(Error::invalid(
                "only the format huggingface has shards; give it, or no largest size",
            ));
        }
        let (mut tree, mut save) = (Cow::Borrowed(tree), self.save.clone());
        let mut metadata = self.source_metadata.clone();
        // The metadata ties the names only in the same kind of file, and only while they stay as they are.
        if (self.is_huggingface || format != Some(Format::Safetensors) || !self.renames.is_empty())
            && !metadata.is_empty()
            && let Some(arrays) = tree.to_mut().as_dict_mut()
        {
            add_tied_names(arrays, &metadata).iter().for_each(|name| drop(metadata.remove(name)));
        }
        if self.is_huggingface {
            // transformers refuses some of the formats that other writers name.
            metadata.remove("format");
        }
        if self.is_huggingface || format == Some(Format::Safetensors) {
            metadata.append(&mut save.metadata);
            save.metadata = metadata;
        } else if metadata.iter().any(|(key, text)| (&**key, &**text) != ("format", "pt")) {
            let keys = Vec::from_iter(metadata.keys());
            self.warn(format_args!(
                "the metadata {keys:?} is left out, since only safetensors has a place for it"
            ));
        }
        if let Some(dtype) = &self.dtype {
            tree.to_mut().cast_floats(dtype)?;
        }
        if !self.renames.is_empty() {
            tree = Cow::Owned(tree.renamed(&self.renames)?);
        }
        Ok((tree, save))
    }

    fn warn(&self, message: impl Display) {
        match &self.on_warning {
            Some(report) => report.0(&message.to_string()),
            None => tracing::warn!("{message}"),
        }
    }
}

/// The bytes in a size such as `5GB`, `1.5 GiB` or `4096`. Fails for any other text, and for less than a byte.
///
/// ```
/// assert_eq!((treepack::parse_size("5GB")?, treepack::parse_size("2KiB")?), (5_000_000_000, 2048));
/// # Ok::<(), treepack::Error>(())
/// ```
pub fn parse_size(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit.to_ascii_uppercase().as_bytes() {
        b"" | b"B" => Some(1.0),
        [prefix, rest @ ..] if matches!(rest, b"B" | b"IB") => {
            (b"KMGT".iter().zip(1..)).find_map(|(own, power)| {
                (own == prefix).then(|| f64::powi(if rest == b"B" { 1e3 } else { 1024.0 }, power))
            })
        }
        _ => None,
    };
    let bytes = number
        .trim()
        .parse()
        .ok()
        .zip(scale)
        .map(|(number, scale): (f64, f64)| (number * scale).round() as u64);
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| {
        Error::invalid(format_args!("{} is not a size, such as 5GB, 500MiB or 4096", Excerpt(text)))
    })
}
