//! The further names of a tied weight, which safetensors' `save_model` stores once.

use std::collections::BTreeMap;

use treepack_core::path::child_path;

use super::settings::{Leeway, ReadSettings};
use crate::tree::{Dict, Tie, Value};

/// Adds each name that the metadata maps to one of the arrays, tied to it. Returns those names.
pub fn add_tied_names(arrays: &mut Dict, metadata: &BTreeMap<String, String>) -> Vec<String> {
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
            added.push(name.clone());
        }
    }
    added
}

impl ReadSettings {
    /// Does [`add_tied_names`] and reports them, if the tree is for a live one.
    pub fn offer_tied_names(&self, arrays: &mut Dict, metadata: &BTreeMap<String, String>) {
        if let Some(report) = &self.leeway {
            let names = add_tied_names(arrays, metadata);
            report.0(Leeway::TiedNames(names.iter().map(|name| child_path("", name)).collect()));
        }
    }
}
