//! The further names of a tied weight, which `save_model` stores once. The metadata maps each to the stored one.

use treepack_codec::format::{Leeway, ReadSettings, Tie};
use treepack_codec::{Dict, Value};
use treepack_core::path::child_path;

use crate::Metadata;

/// Gives each array its other names, if the settings ask for them.
pub fn add_tied_names(arrays: &mut Dict, metadata: &Metadata, settings: &ReadSettings) {
    let Some(report) = &settings.leeway else { return };
    let mut added = Vec::new();
    // A model may have an array named `pt`.
    for (name, stored) in metadata.iter().filter(|(name, _)| *name != "format") {
        if arrays.get(name).is_none()
            && let Some(Value::Array(array)) = arrays.get_mut(stored)
        {
            let mut marks = array.marks().clone();
            marks.tie.get_or_insert_with(Tie::unique);
            array.set_marks(marks);
            let copy = array.clone();
            arrays.insert(name, copy);
            added.push(child_path("", name));
        }
    }
    report.0(Leeway::TiedNames(added));
}
