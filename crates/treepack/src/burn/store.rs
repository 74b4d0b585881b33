//! A module in any file that treepack writes or reads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use burn_store::burn_pack::Tensor;
use burn_store::{ApplyResult, ModuleSnapshot, ModuleStore};

use super::fit::differences;
use super::saved::{Failure, Saved, SavedTensors};
use super::write::Tensors;
use crate::{Difference, DifferenceKind, Error, LoadOptions, Result, SaveOptions, Value};

/// burn's `ModuleStore`, for `module.save_into(&mut store)` and `module.load_from(&mut store)`.
///
/// The [module's page](super#save-and-load-a-module) has an example, and says how a load fails.
#[derive(Debug)]
#[must_use]
pub struct TreepackStore {
    source: Source,
    save: SaveOptions,
    load: LoadOptions,
    allows_missing: bool,
    allows_unexpected: bool,
    /// The trait lends tensors, so they are kept once they have been asked for.
    tensors: Option<BTreeMap<String, Tensor>>,
}

#[derive(Debug)]
enum Source {
    File(PathBuf),
    Tree(Value),
}

impl TreepackStore {
    /// A store that saves as [`save`](crate::save) does, and loads what [`open`](crate::open) opens, such as a step's
    /// folder. Nothing is read yet.
    pub fn from_file(path: impl AsRef<Path>) -> Self {
        Self::new(Source::File(path.as_ref().to_owned()))
    }

    /// A store that loads from a tree that is already open. Saving to it is an error.
    pub fn from_tree(tree: Value) -> Self {
        Self::new(Source::Tree(tree))
    }

    fn new(source: Source) -> Self {
        let (save, load) = Default::default();
        Self { source, save, load, allows_missing: false, allows_unexpected: false, tensors: None }
    }

    /// How the file is written.
    pub fn save_options(self, options: SaveOptions) -> Self {
        Self { save: options, ..self }
    }

    /// How the file is opened. [`LoadOptions::root`] finds a module inside a larger tree.
    pub fn load_options(self, options: LoadOptions) -> Self {
        Self { load: options, tensors: None, ..self }
    }

    /// Whether the module may have parameters that were not saved. They stay as they are, and are the result's `missing`.
    pub fn allow_missing(self, allow: bool) -> Self {
        Self { allows_missing: allow, ..self }
    }

    /// Whether tensors may have been saved that the module has no place for. They are the result's `unused`.
    pub fn allow_unexpected(self, allow: bool) -> Self {
        Self { allows_unexpected: allow, ..self }
    }

    fn with_saved<T>(&self, read: impl FnOnce(SavedTensors) -> Result<T>) -> Result<T> {
        let (saved, file) = match &self.source {
            Source::File(path) => (Saved::all_in(&self.load.open(path)?, ""), Some(&**path)),
            Source::Tree(tree) => (Saved::all_in(tree, ""), None),
        };
        saved.and_then(read).map_err(|error| error.in_file(file))
    }

    fn check(&self, differences: &[Difference], saved: usize) -> Result<()> {
        let is_refused = |difference: &&Difference| match difference.kind() {
            DifferenceKind::Missing => !self.allows_missing,
            DifferenceKind::Unexpected => !self.allows_unexpected,
            _ => true,
        };
        let refused = Vec::from_iter(differences.iter().filter(is_refused).cloned());
        let unexpected =
            differences.iter().filter(|found| found.kind() == DifferenceKind::Unexpected).count();
        if !refused.is_empty() {
            let message = "the saved tensors do not fit the module; build it with the same dtypes and shapes, or load \
                           a part with a selection, `allow_missing` and `allow_unexpected`:";
            return Err(Error::listing(message, refused));
        } else if unexpected == saved && !differences.is_empty() {
            // With everything allowed, a wrong root would pass for a load.
            let message =
                "no saved tensor has a name of the module's; say where it is with `LoadOptions::root`:";
            return Err(Error::listing(message, differences.to_vec()));
        }
        Ok(())
    }
}

impl ModuleStore for TreepackStore {
    type Error = Error;

    fn collect_from<M: ModuleSnapshot>(&mut self, module: &M) -> Result<()> {
        let Source::File(path) = &self.source else {
            return Err(Error::invalid("a store from a tree has no file to save to; use `from_file`"));
        };
        self.tensors = None;
        self.save.save(path, &Tensors::of(module))
    }

    fn apply_to<M: ModuleSnapshot>(&mut self, module: &mut M) -> Result<ApplyResult> {
        self.with_saved(|saved| {
            self.check(&differences(module, &saved, ""), saved.len())?;
            let (failure, mut tensors, mut unused) = (Failure::default(), Vec::new(), Vec::new());
            for (name, saved) in &saved {
                match saved.dtype {
                    Some(_) => tensors.push(saved.to_tensor(name, None, &failure)?),
                    None => unused.push(name.clone()),
                }
            }
            let mut result = module.apply(tensors, None, None, false);
            failure.check()?;
            if let Some(error) = result.errors.first() {
                return Err(Error::mismatch(format_args!("burn refused a tensor: {error}")));
            }
            result.unused.append(&mut unused);
            result.unused.sort();
            Ok(result)
        })
    }

    fn get_tensor(&mut self, name: &str) -> Result<Option<&Tensor>> {
        Ok(self.get_all_tensors()?.get(name))
    }

    fn get_all_tensors(&mut self) -> Result<&BTreeMap<String, Tensor>> {
        let entry = |(name, saved): (String, Saved)| {
            saved.to_tensor(&name, None, &Failure::default()).map(|tensor| (name, tensor))
        };
        let tensors = match self.tensors.take() {
            Some(tensors) => tensors,
            None => self.with_saved(|saved| saved.into_iter().map(entry).collect())?,
        };
        Ok(self.tensors.insert(tensors))
    }

    fn keys(&mut self) -> Result<Vec<String>> {
        self.with_saved(|saved| Ok(saved.into_keys().collect()))
    }
}
