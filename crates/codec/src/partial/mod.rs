//! Restoring part of one tree into another that differs from it, as for fine-tuning.

mod binding;
mod leaves;
mod pairing;
mod rename;
mod report;

use std::mem::discriminant;

use treepack_core::{DType, Difference, DifferenceKind, Error, Result};

pub use self::binding::{Outcome, Rules};
use self::leaves::{canonical, leaves_of};
pub use self::report::Report;
use crate::restore::{Target, Targets, Upload, Uploader, fill_targets};
use crate::tree::{Array, Summary, Value};

/// How to fill a tree or some buffers from a saved tree that need not be just like them.
///
/// The saved leaves are first renamed. The selection then applies to both sides, and within it every leaf
/// must have its like on the other side, unless that is allowed to fail. If any does not, nothing is changed
/// and [`Error::mismatches`] lists them all.
///
/// ```
/// # use treepack_codec as treepack;
/// use treepack::{Array, Value};
/// # use treepack::PartialRestore;
///
/// let saved = Value::dict([("module.w", Array::from(vec![1f32]))]);
/// let mut model = Value::dict([("w", Array::from(vec![0f32])), ("head", Array::from(vec![0f32]))]);
/// let restore = PartialRestore::new().rename("/module.", "/");
/// assert!(restore.restore_value(&saved, &mut model).is_err());
/// assert_eq!(restore.allow_missing(true).restore_value(&saved, &mut model)?.restored(), ["/w"]);
/// # Ok::<(), treepack::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PartialRestore {
    patterns: Option<Vec<String>>,
    exclusions: Vec<String>,
    renames: Vec<(String, String)>,
    allows_missing: bool,
    allows_unexpected: bool,
    allows_mismatched: bool,
    casts_floats: bool,
}

impl PartialRestore {
    /// Everything, under its own path, with nothing allowed to differ.
    pub fn new() -> Self {
        Self::default()
    }

    /// Looks only at what the [patterns](Value::select) name, by the target's paths. A second call adds more.
    pub fn select(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.patterns
            .get_or_insert_default()
            .extend(patterns.into_iter().map(|pattern| pattern.as_ref().to_owned()));
        self
    }

    /// Does not look at what these patterns name, even if it is selected. A second call adds more.
    pub fn exclude(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.exclusions.extend(patterns.into_iter().map(|pattern| pattern.as_ref().to_owned()));
        self
    }

    /// Takes the saved paths that start with `saved` to start with `target`.
    ///
    /// The prefix must end at a `/` or a `.`, so `("/module.", "/")` suits torch's flat names. The longest
    /// that fits is used. One that fits nothing is an error.
    pub fn rename(mut self, saved: &str, target: &str) -> Self {
        self.renames.push((canonical(saved), canonical(target)));
        self
    }

    /// Whether the target may have leaves that were not saved. They stay as they are.
    pub fn allow_missing(mut self, allow: bool) -> Self {
        self.allows_missing = allow;
        self
    }

    /// Whether leaves may have been saved that the target has no place for.
    pub fn allow_unexpected(mut self, allow: bool) -> Self {
        self.allows_unexpected = allow;
        self
    }

    /// Whether a leaf may differ in kind, dtype or shape, as a new head does. It stays as it is.
    pub fn allow_mismatched(mut self, allow: bool) -> Self {
        self.allows_mismatched = allow;
        self
    }

    /// Whether to convert an array of floats to the target's float dtype, rounding to the nearest.
    ///
    /// A value that is out of that dtype's range is an error, and never an infinity.
    pub fn cast_floats(mut self, cast: bool) -> Self {
        self.casts_floats = cast;
        self
    }

    /// Replaces the leaves of `target`. Its arrays keep their hints and marks.
    ///
    /// Those on a GPU are filled in place, last; if that fails, they hold a mix of old and new data. After
    /// any other failure, `target` is as it was.
    pub fn restore_value(&self, saved: &Value, target: &mut Value) -> Result<Report> {
        let fit = |path: &str, place: &&mut Value, leaf: &Value| {
            let misfit = |kind| {
                Difference::new(
                    path,
                    kind,
                    format_args!("expected {}, found {}", describe(place), describe(leaf)),
                )
            };
            let (Value::Array(wanted), Value::Array(array)) = (&**place, leaf) else {
                return match (&**place, leaf) {
                    (Value::Objects(wanted), Value::Objects(found)) if wanted.shape() != found.shape() => {
                        Err(misfit(DifferenceKind::Shape))
                    }
                    (wanted, found) if discriminant(wanted) != discriminant(found) => {
                        Err(misfit(DifferenceKind::Node))
                    }
                    _ => Ok((leaf.clone(), false)),
                };
            };
            let cast = self.cast(array, wanted.dtype());
            let (is_cast, array) = (cast.is_some(), cast.unwrap_or_else(|| array.clone()));
            if array.dtype() != wanted.dtype() {
                return Err(misfit(DifferenceKind::DType));
            } else if array.shape() != wanted.shape() || array.byte_len() != wanted.byte_len() {
                return Err(misfit(DifferenceKind::Shape));
            }
            Ok((array.with_placement(wanted.placement()).with_suitable_hint(wanted.hint()).into(), is_cast))
        };
        let mut saved = saved.clone();
        let (pairs, report) =
            self.pair(leaves_of(&mut saved, true)?, leaves_of(target, true)?, |_| true, fit)?;

        let mut uploads = Vec::new();
        let (mut on_device, on_host): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|(place, _)| place.as_array().and_then(Array::resident).is_some());
        for (place, leaf) in &mut on_device {
            if let (Value::Array(place), Value::Array(array)) = (&mut **place, &*leaf) {
                let shared = || {
                    Error::invalid(
                        "an array of the target is on a GPU and is shared with a clone, so it cannot be filled",
                    )
                };
                uploads.push(Upload {
                    array,
                    memory: place.resident_mut().ok_or_else(shared)?,
                    is_native: false,
                });
            }
        }
        let (places, leaves): (Vec<_>, Vec<_>) = on_host.into_iter().unzip();
        let mut leaves = Value::List(leaves);
        leaves.load()?;
        let mut uploader = Uploader::in_place();
        uploader.send(&mut uploads).and_then(|()| uploader.finish())?;
        places
            .into_iter()
            .zip(leaves.as_items_mut().unwrap_or_default())
            .for_each(|(place, leaf)| std::mem::swap(place, leaf));
        Ok(report)
    }

    /// Fills buffers, as [`Value::restore_into`] does. Only the saved arrays count, and not other leaves.
    pub fn restore_into(&self, saved: &Value, targets: Targets<'_>) -> Result<Report> {
        let targets =
            targets.into_buffers()?.into_iter().map(|(path, target)| (canonical(&path), target)).collect();
        let fit = |path: &str, target: &Target<'_>, leaf: &Value| {
            let cast = leaf.as_array().filter(|array| !array.dtype().is_any_order_of(target.dtype()));
            let cast = cast.and_then(|array| self.cast(array, target.dtype())).map(Value::Array);
            Ok((target.check(path, Some(cast.as_ref().unwrap_or(leaf)))?.clone(), cast.is_some()))
        };
        let mut saved = saved.clone();
        let may_hold_array = |leaf: &Value| matches!(leaf, Value::Array(_) | Value::Unreadable(_));
        let (pairs, report) = self.pair(leaves_of(&mut saved, false)?, targets, may_hold_array, fit)?;
        let (targets, arrays): (Vec<_>, Vec<Array>) = pairs.into_iter().unzip();
        fill_targets(targets.into_iter().zip(&arrays).collect()).map(|()| report)
    }

    fn cast(&self, array: &Array, dtype: &DType) -> Option<Array> {
        if self.casts_floats && array.dtype() != dtype { array.cast_floats(dtype) } else { None }
    }
}

fn describe(leaf: &Value) -> String {
    leaf.as_array().map_or_else(|| Summary(leaf).to_string(), |array| format!("{array:?}"))
}
