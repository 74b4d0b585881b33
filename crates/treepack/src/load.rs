//! Loading: from a file, from memory and from a reader; all at once, lazily or into the caller's buffers.

use std::any::Any;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tracing::field::Empty;
use treepack_codec::format::{Document, LeewayFn, ReadSettings};
use treepack_core::io::{Input, lease};
use treepack_core::progress::ProgressFn;
use treepack_core::url::without_credentials;
use treepack_store::{Decoding, HEAD_LEN, Location, Mapping};

#[cfg(feature = "checkpoint")]
use crate::checkpoint::Contents;
use crate::formats::unsupported::{LOOK_LEN, name_file, name_folder};
use crate::formats::{File, detect_encoding, file_for_folder, identify, row_starting, validate_start};
use crate::{DType, Leeway, LeftOut, Limits, Registry, Result, Targets, Value};

/// Loads a file into any serde type, or into a [`Value`]. The format is told by content.
///
/// Every array of the result is in memory and has passed its checksum. Arrays that `T` has no field for
/// are not checked. A .npy file is an array, its first if it has several, and an .npz or a safetensors file
/// is a dict of arrays unless treepack saved another tree in it. The folder of a checkpoint's step stands for its
/// tree, and so does the `tree.json` in it. A path may be a URL, with the feature `object-store`.
///
/// It fails if the file cannot be read, is damaged, goes past the [`Limits`] or does not fit `T`. [`Error::kind`](crate::Error::kind)
/// says which.
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// let file = folder.join("betas.json");
/// treepack::save(&file, &(0.9, 0.999))?;
/// assert_eq!(treepack::load::<(f64, f64)>(&file)?, (0.9, 0.999));
/// assert_eq!(treepack::load::<String>(&file).unwrap_err().kind(), treepack::ErrorKind::Mismatch);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn load<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T> {
    LoadOptions::new().load(path)
}

/// Reads a file's structure now, and each array when it is asked for.
///
/// The tree keeps the file open, and goes on reading the same version if a save replaces it. It vouches
/// only for data that it has read; [`Value::verify`] reads it all.
///
/// It fails if the file cannot be read or its structure is damaged. Damage to an array fails the read of that array.
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// use treepack::{Array, Value};
///
/// treepack::save(folder.join("a.json"), &Value::dict([("w", Array::from(vec![1f32, 2.0]))]))?;
/// let tree = treepack::open(folder.join("a.json"))?;
/// assert_eq!(tree["/w"].clone().into_array()?.to_vec::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn open(path: impl AsRef<Path>) -> Result<Value> {
    LoadOptions::new().open(path)
}

/// Fills the caller's buffers from a file, as [`Value::restore_into`] does.
///
/// If any buffer does not fit, none is touched. After damage, they hold a mix of old and new values.
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// use treepack::{Array, Targets, Value};
///
/// treepack::save(folder.join("a.json"), &Value::dict([("w", Array::from(vec![1f32, 2.0]))]))?;
/// let mut weights = vec![0f32; 2];
/// treepack::restore_into(folder.join("a.json"), Targets::new().with("/w", &mut weights))?;
/// assert_eq!(weights, [1.0, 2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn restore_into(path: impl AsRef<Path>, targets: Targets<'_>) -> Result<()> {
    LoadOptions::new().restore_into(path, targets)
}

/// Loads a document that is in memory.
///
/// It fails as [`load`] does.
///
/// ```
/// assert_eq!(treepack::from_slice::<Vec<u8>>(b"[1, 2]")?, [1, 2]);
/// # Ok::<(), treepack::Error>(())
/// ```
pub fn from_slice<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    LoadOptions::new().from_slice(bytes)
}

/// Loads a document from a reader, which is read to its end and need not seek or buffer.
///
/// Past 32 MiB the input is kept in an unnamed file in [`std::env::temp_dir`].
///
/// It fails as [`load`] does, and if that folder has no room.
///
/// ```
/// assert_eq!(treepack::from_reader::<u8>(std::io::Cursor::new("7"))?, 7);
/// # Ok::<(), treepack::Error>(())
/// ```
pub fn from_reader<T: DeserializeOwned>(reader: impl Read) -> Result<T> {
    LoadOptions::new().from_reader(reader)
}

/// How to load. The free functions use the defaults.
///
/// ```
/// use treepack::{LoadOptions, Value};
///
/// let text = br#"{"params": {"w": 1, "b": 2}, "optimizer": {"w": 3}}"#;
/// let tree: Value = LoadOptions::new().select(["/params/w"]).from_slice(text)?;
/// assert_eq!(format!("{tree:?}"), r#"{"params": {"w": 1}}"#);
/// # Ok::<(), treepack::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(crate) settings: ReadSettings,
    left_out: Option<LeftOutFn>,
    pub(crate) mapping: Option<Mapping>,
    opens_to_load: bool,
    #[cfg(feature = "checkpoint")]
    pub(crate) ranks: crate::checkpoint::RankChoice,
}

#[derive(Clone)]
struct LeftOutFn(Arc<dyn Fn(LeftOut) -> Result<()> + Send + Sync>);

impl fmt::Debug for LeftOutFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LeftOutFn")
    }
}

/// Whether the arrays are about to be taken out of the document.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Load,
    Open,
    Restore,
}

// `from_slice` and `from_reader` are named after the free functions.
#[allow(clippy::wrong_self_convention)]
impl LoadOptions {
    /// The defaults: the whole tree, checksums checked, the default [`Limits`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps only what the patterns name, as [`Value::select`] does. A second call adds patterns.
    pub fn select(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let patterns = patterns.into_iter().map(|pattern| pattern.as_ref().to_owned());
        self.settings.patterns.get_or_insert_default().extend(patterns);
        self
    }

    /// Reads the node at this [path](Value::get) as if it were the whole file. A selection then starts there.
    ///
    /// The load fails if the file has no such node.
    ///
    /// ```
    /// let text = br#"{"model": {"w": 1, "b": 2}, "step": 3}"#;
    /// let model: treepack::Value = treepack::LoadOptions::new().root("/model").from_slice(text)?;
    /// assert_eq!(format!("{model:?}"), r#"{"w": 1, "b": 2}"#);
    /// # Ok::<(), treepack::Error>(())
    /// ```
    pub fn root(mut self, path: &str) -> Self {
        // As in a shell, `/model/` is `/model`, and `/` is the whole.
        self.settings.root = path.strip_suffix('/').unwrap_or(path).to_owned();
        self
    }

    /// Refuses a file that goes past these limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Whether to check each array against its checksum. Turn it off to salvage a damaged file.
    pub fn checksums(mut self, check: bool) -> Self {
        self.settings.skip_checksums = !check;
        self
    }

    /// Gives the handlers, the renamed classes and the callbacks that the load may use.
    pub fn registry(mut self, registry: &Registry) -> Self {
        self.settings.context.registry = registry.clone();
        self
    }

    /// Takes NumPy's raw bytes of this dtype's size to be this dtype, as `<V2` is for bfloat16.
    ///
    /// `np.save` writes raw bytes for the dtypes of ml_dtypes, and nothing in its file says which. It applies
    /// to .npy files and to plain .npz files. Call it once for each size.
    pub fn void_dtype(mut self, dtype: DType) -> Self {
        self.settings.void_dtypes.push(dtype);
        self
    }

    /// Whether to give an .npz or a safetensors file as other programs see it: a dict of its arrays by name,
    /// whatever tree was saved in it.
    pub fn flat(mut self, flat: bool) -> Self {
        self.settings.is_flat = flat;
        self
    }

    /// Maps files instead of reading them, so that [`Array::as_slice`](crate::Array::as_slice) can view the
    /// arrays of an [opened](Self::open) .npy or safetensors file with no copy.
    ///
    /// A compressed file or a pipe is read as usual.
    ///
    /// # Safety
    ///
    /// No program may change or shorten a file that these options have opened while any array from it lives.
    /// A save by treepack is harmless, since it makes a new file; `np.save` to the same name is not.
    #[cfg(any(feature = "npy", feature = "safetensors"))]
    #[allow(unsafe_code)]
    pub unsafe fn mapped(mut self) -> Self {
        // SAFETY: the caller has made the same promise.
        self.mapping = Some(unsafe { Mapping::promised() });
        self
    }

    /// Where device arrays go. Without it, a `DeviceArray` goes to GPU 0 and a [`Value`] stays on the host.
    ///
    /// It has no effect on [`open`](Self::open), which reads no array, or on buffers that are restored.
    #[cfg(feature = "cuda")]
    pub fn device(mut self, device: impl Into<crate::cuda::Device>) -> Self {
        let device = device.into();
        self.settings.context.device = Some(Arc::new(device.clone()));
        self.setting(device)
    }

    /// Where candle's tensors go. Without it, they go to the CPU.
    ///
    /// It has to be candle's own handle, because tensors from two handles on one GPU do not mix.
    #[cfg(feature = "candle")]
    pub fn candle_device(self, device: &candle_core::Device) -> Self {
        self.setting(device.clone())
    }

    /// Gives a setting, such as a device, to a tensor type from another crate. It is found by its type, with
    /// [`Receiver::setting`](crate::ext::Receiver::setting), and replaces only an earlier one of that type.
    pub fn setting<T: Any + Send + Sync>(mut self, setting: T) -> Self {
        self.settings.context.insert(setting);
        self
    }

    /// Calls `report(done, total)` as the arrays' bytes are read, from any thread, one call at a time.
    ///
    /// After [`open`](Self::open), the calls go on as the tree's arrays are asked for.
    pub fn progress(mut self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.settings.progress = Some(ProgressFn(Arc::new(report)));
        self
    }

    /// Tells `report` of what a file has besides its tree. An error from it fails the load.
    pub fn on_left_out(mut self, report: impl Fn(LeftOut) -> Result<()> + Send + Sync + 'static) -> Self {
        self.left_out = Some(LeftOutFn(Arc::new(report)));
        self
    }

    /// Whether to give a [`Value::Unreadable`] for each part of a pickle or an archive that cannot be read. By
    /// default such a part fails the load, unless a selection leaves it out.
    pub fn keep_unreadable(mut self, keep: bool) -> Self {
        self.settings.keeps_unreadable = keep;
        self
    }

    /// Says that the tree is about to be matched with a live one, as by `restore_into` or a `PartialRestore`.
    ///
    /// A safetensors file then also has the names that its metadata ties to its arrays, and a .npy file of several
    /// arrays is a list of them all. `report` is told how the file may differ from the tree that was saved.
    pub fn for_live_tree(mut self, report: impl Fn(Leeway) + Send + Sync + 'static) -> Self {
        self.settings.leeway = Some(LeewayFn(Arc::new(report)));
        self
    }

    /// Whether all of an [opened](Self::open) tree is about to be read. It is then opened as for a load, which is
    /// quicker for small arrays and from a bucket.
    pub fn opens_to_load(mut self, will_load: bool) -> Self {
        self.opens_to_load = will_load;
        self
    }

    /// Like [`open`](Self::open), for bytes that can be read by position from anywhere.
    pub fn open_input(&self, input: Arc<dyn Input>) -> Result<Value> {
        let span = span(Purpose::Open, None).entered();
        let input = self.decoding(None, self.opens_to_load, |decoding| decoding.input(input))?;
        Ok(self.parse(input, None, None, Purpose::Open, &span)?.into_tree())
    }

    /// Takes a sharded step as this rank saved it, with its own value of whatever differs between the ranks.
    ///
    /// Without it, a manager in a job of as many ranks takes its own. Anyone else gets the first rank's small values,
    /// with a warning, and an error for a large array that differs. Other files ignore it.
    #[cfg(feature = "checkpoint")]
    pub fn rank(mut self, rank: usize) -> Self {
        self.ranks.named = Some(rank);
        self
    }

    /// Gives a rank the keys that only other ranks saved too, as a pipeline that is split anew needs.
    ///
    /// `report` gets the paths of the keys that not every rank saved, which a rank may do without. Each comes
    /// with whether it is this rank's own, if the job has as many ranks as saved the step.
    #[cfg(feature = "checkpoint")]
    pub fn keys_of_all_ranks(
        mut self,
        report: impl Fn(Vec<(String, Option<bool>)>) + Send + Sync + 'static,
    ) -> Self {
        self.ranks.united = Some(Arc::new(report));
        self
    }

    #[cfg(feature = "checkpoint")]
    pub(crate) fn or_on_left_out(
        &self,
        report: impl Fn(LeftOut) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        if self.left_out.is_some() { self.clone() } else { self.clone().on_left_out(report) }
    }

    #[allow(dead_code, reason = "JSON leaves nothing out")]
    pub(crate) fn leave_out(&self, what: Option<LeftOut>) -> Result<()> {
        if let Some(what) = what.as_ref().filter(|what| !matches!(what, LeftOut::Metadata(_))) {
            tracing::warn!("{what}");
        }
        self.left_out.as_ref().zip(what).map_or(Ok(()), |(report, what)| report.0(what))
    }

    fn decoding<R>(&self, path: Option<&Path>, will_load: bool, read: impl FnOnce(Decoding<'_>) -> R) -> R {
        let validate = &|head: &[u8]| validate_start(head, path, will_load, self);
        read(Decoding { detect: detect_encoding, validate, limits: &self.settings.limits })
    }

    pub(crate) fn will_load(&self, purpose: Purpose) -> bool {
        purpose == Purpose::Load || self.opens_to_load
    }

    /// [`load`](crate::load) with these options.
    pub fn load<T: DeserializeOwned>(&self, path: impl AsRef<Path>) -> Result<T> {
        self.read_file(path.as_ref(), Purpose::Load, Document::deserialize)
    }

    /// [`open`](crate::open) with these options.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Value> {
        self.read_file(path.as_ref(), Purpose::Open, |document| Ok(document.into_tree()))
    }

    /// [`restore_into`](crate::restore_into) with these options.
    pub fn restore_into(&self, path: impl AsRef<Path>, targets: Targets<'_>) -> Result<()> {
        self.read_file(path.as_ref(), Purpose::Restore, |document| document.restore_into(targets))
    }

    /// [`from_slice`](crate::from_slice) with these options.
    pub fn from_slice<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        if detect_encoding(bytes).is_some() {
            return self.from_reader(bytes);
        }
        let span = span(Purpose::Load, None).entered();
        lease(bytes, |input| self.parse(input, Some(bytes), None, Purpose::Load, &span)?.deserialize())
    }

    /// [`from_reader`](crate::from_reader) with these options.
    pub fn from_reader<T: DeserializeOwned>(&self, mut reader: impl Read) -> Result<T> {
        let span = span(Purpose::Load, None).entered();
        let input = self.decoding(None, true, |decoding| decoding.stream(&mut reader))?;
        self.parse(input, None, None, Purpose::Load, &span)?.deserialize()
    }

    /// Like [`open`](Self::open), for a reader. It is read to its end and kept, as for [`from_reader`].
    pub fn open_reader(&self, mut reader: impl Read) -> Result<Value> {
        let span = span(Purpose::Open, None).entered();
        let input = self.decoding(None, self.opens_to_load, |decoding| decoding.stream(&mut reader))?;
        Ok(self.parse(input, None, None, Purpose::Open, &span)?.into_tree())
    }

    /// The file, or the tree's file if `path` is a step that has one.
    #[cfg(any(feature = "npy", feature = "safetensors"))]
    pub(crate) fn input(&self, path: &Path, will_load: bool) -> Result<Arc<dyn Input>> {
        let location = Location::parse(path)?;
        let opened = self.file_input(&location, will_load);
        #[cfg(feature = "checkpoint")]
        if is_folder(&location, &opened) {
            return match Contents::of_folder(&location, self)? {
                Contents::Tree(input, _) => Ok(input),
                Contents::WithArrays { .. } | Contents::Sharded(..) | Contents::Version2(_) => {
                    Err(crate::Error::mismatch("this step's tree is JSON").in_file(Some(path)))
                }
            };
        }
        opened
    }

    fn file_input(&self, location: &Location, will_load: bool) -> Result<Arc<dyn Input>> {
        let path = location.path();
        let open = || {
            let input = self
                .decoding(Some(path), will_load, |decoding| location.open_decoded(self.mapping, decoding))?;
            let has_one_header = || {
                let row = input.head(&mut [0; HEAD_LEN]).map(row_starting);
                row.map(|row| row.is_some_and(|row| row.code().is_ok_and(|code| code.has_one_header())))
            };
            match will_load && input.is_remote() && !self.settings.selects() && !has_one_header()? {
                true => treepack_store::cache_locally(input),
                false => Ok(input),
            }
        };
        open().map_err(|error: crate::Error| error.in_file(Some(path)))
    }

    fn read_file<T>(
        &self,
        path: &Path,
        purpose: Purpose,
        finish: impl FnOnce(Document) -> Result<T>,
    ) -> Result<T> {
        let span = span(purpose, Some(path)).entered();
        let location = Location::parse(path)?;
        let opened = self.file_input(&location, self.will_load(purpose));
        #[cfg(feature = "checkpoint")]
        if opened.is_err()
            && let Some(step) = crate::checkpoint::find_step(path).transpose()
            && !location.is_folder()
        {
            return self.read_file(&step?, purpose, finish);
        }
        if is_folder(&location, &opened) {
            #[cfg(feature = "checkpoint")]
            let opened = match Contents::of_folder(&location, self) {
                Err(error) if crate::checkpoint::is_no_step(&error) => Err::<(), _>(error),
                step => return finish(step?.into_document(self, purpose, &span)?),
            };
            // Only now, so that a step in a bucket costs no further request.
            let entries = location.list()?;
            if let Some(name) = file_for_folder(&entries) {
                return self.read_file(location.join(name).path(), purpose, finish);
            }
            let not_a_file = || crate::Error::malformed("this is a folder").in_file(Some(path));
            return Err(name_folder(opened.err().unwrap_or_else(not_a_file), &entries));
        }
        let input = opened?;
        #[cfg(feature = "checkpoint")]
        if let Some(step) = Contents::of_tree_file(&location, &input, self) {
            return finish(step?.into_document(self, purpose, &span)?);
        }
        let will_load = self.will_load(purpose);
        finish(self.read(
            File { input, in_memory: None, path: Some(path), location: Some(&location), will_load },
            &span,
        )?)
    }

    /// As a plain file, so that an index cannot lead to a folder or to itself.
    #[cfg(feature = "huggingface")]
    pub(crate) fn open_shard(&self, file: &Location) -> Result<Value> {
        let span = span(Purpose::Open, Some(file.path())).entered();
        Ok(self
            .parse(self.file_input(file, false)?, None, Some(file.path()), Purpose::Open, &span)?
            .into_tree())
    }

    pub(crate) fn parse(
        &self,
        input: Arc<dyn Input>,
        in_memory: Option<&[u8]>,
        file: Option<&Path>,
        purpose: Purpose,
        span: &tracing::Span,
    ) -> Result<Document> {
        self.read(
            File { input, in_memory, path: file, location: None, will_load: self.will_load(purpose) },
            span,
        )
    }

    #[inline]
    fn read(&self, file: File<'_>, span: &tracing::Span) -> Result<Document> {
        let (input, path) = (file.input.clone(), file.path);
        let document = identify(&file).and_then(|row| row.code()?.read(file, self));
        let document = document.map_err(|error| {
            name_file(error, input.head(&mut [0; LOOK_LEN]).unwrap_or_default(), path).in_file(path)
        })?;
        if !span.is_disabled() {
            span.record("bytes", input.size()).record("array_bytes", document.array_bytes());
        }
        Ok(document)
    }
}

/// It asks only when the opening suggests it. Some programs make an empty object for a folder.
fn is_folder(location: &Location, opened: &Result<Arc<dyn Input>>) -> bool {
    use std::io::ErrorKind::{IsADirectory, NotFound};
    let may_be = match opened {
        Ok(input) => input.size() == 0,
        Err(_) if !location.is_remote() => true,
        Err(error) => error.io_error().is_some_and(|cause| matches!(cause.kind(), IsADirectory | NotFound)),
    };
    may_be && location.is_folder()
}

#[inline]
pub(crate) fn span(purpose: Purpose, file: Option<&Path>) -> tracing::Span {
    macro_rules! named {
        ($name:literal) => {
            tracing::info_span!(
                $name,
                file =
                    file.map(|file| tracing::field::display(without_credentials(file).display().to_string())),
                bytes = Empty,
                array_bytes = Empty
            )
        };
    }
    match purpose {
        Purpose::Load => named!("load"),
        Purpose::Open => named!("open"),
        Purpose::Restore => named!("restore_into"),
    }
}
