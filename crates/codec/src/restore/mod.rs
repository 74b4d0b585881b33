//! Filling buffers that the caller already has.

mod target;
mod upload;

use treepack_core::{Error, Result};

pub(crate) use self::target::fill_with;
pub use self::target::{Target, fill_targets};
pub(crate) use self::upload::{Upload, Uploader};
use crate::tree::Value;

/// The buffers for a `restore_into`, each with the path of its array.
///
/// A buffer of another dtype or shape than its array fails the restore, before any is touched.
///
/// ```
/// # use treepack_codec as treepack;
/// use treepack::{Array, Targets, Value};
///
/// let (tree, mut bias) = (Value::dict([("bias", Array::from(vec![1f32, 2.0]))]), vec![0f32; 2]);
/// tree.restore_into(Targets::new().with("/bias", &mut bias))?;
/// assert_eq!(bias, [1.0, 2.0]);
/// # Ok::<(), treepack::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Targets<'a> {
    buffers: Vec<(String, Target<'a>)>,
}

impl<'a> Targets<'a> {
    /// No buffers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a buffer for the array at `path`.
    #[must_use]
    pub fn with(mut self, path: impl Into<String>, target: impl Into<Target<'a>>) -> Self {
        self.push(path, target);
        self
    }

    /// Like [`with`](Self::with), for use in a loop.
    pub fn push(&mut self, path: impl Into<String>, target: impl Into<Target<'a>>) {
        self.buffers.push((path.into(), target.into()));
    }

    /// Fails if there are none, since the caller would go on as if its state had been restored.
    pub(crate) fn into_buffers(self) -> Result<Vec<(String, Target<'a>)>> {
        if self.buffers.is_empty() {
            let message =
                "there are no targets, so nothing would be restored; add a buffer for each array to restore";
            return Err(Error::mismatch(message));
        }
        Ok(self.buffers)
    }
}

impl<'a, P: Into<String>, T: Into<Target<'a>>> Extend<(P, T)> for Targets<'a> {
    fn extend<I: IntoIterator<Item = (P, T)>>(&mut self, targets: I) {
        targets.into_iter().for_each(|(path, target)| self.push(path, target));
    }
}

impl<'a, P: Into<String>, T: Into<Target<'a>>> FromIterator<(P, T)> for Targets<'a> {
    fn from_iter<I: IntoIterator<Item = (P, T)>>(targets: I) -> Self {
        let mut all = Self::new();
        all.extend(targets);
        all
    }
}

impl Value {
    /// Fills the caller's buffers from this tree's arrays. Arrays with no buffer are not read.
    ///
    /// Every path, dtype and shape is checked first. If any does not fit, no buffer is touched and
    /// [`Error::mismatches`] lists them all. After a later failure, such as a wrong checksum, the buffers
    /// hold a mix of old and new data and must not be used; call [`verify`](Self::verify) first if the
    /// old data has to survive a damaged file.
    ///
    /// Before it writes to a GPU, it waits for all the work there, on every stream.
    ///
    /// Having no buffers at all is an error too.
    pub fn restore_into(&self, targets: Targets<'_>) -> Result<()> {
        let (targets, mut arrays, mut mismatches) = (targets.into_buffers()?, Vec::new(), Vec::new());
        for (path, target) in &targets {
            match target.check(path, self.get(path)) {
                Ok(array) => arrays.push(array),
                Err(mismatch) => mismatches.push(mismatch),
            }
        }
        if !mismatches.is_empty() {
            let message = format!("{} of {} buffers do not fit the tree:", mismatches.len(), targets.len());
            return Err(Error::listing(message, mismatches));
        }
        fill_targets(targets.into_iter().map(|(_, target)| target).zip(arrays).collect())
    }
}
