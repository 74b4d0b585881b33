//! The tensors in a tree, unread, under burn's names for them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use burn_core::tensor::DType as BurnType;
use burn_store::burn_pack::{Error as PackError, Tensor};
use serde::{Deserialize, Serialize};

use super::dtypes::{describe, row_of};
use crate::ext::Segment;
use crate::{Array, Error, Result, Value, from_value};

/// A tensor of a dtype that only burn has, as the bytes that burn gives for it.
#[derive(Serialize, Deserialize)]
pub(super) struct Packed<B> {
    pub(super) burn_dtype: BurnType,
    pub(super) shape: Vec<usize>,
    pub(super) bytes: B,
}

pub(super) type SavedTensors = BTreeMap<String, Saved>;

#[derive(Clone, Debug)]
pub(super) struct Saved {
    pub(super) path: String,
    /// `None` if burn has no such dtype.
    pub(super) dtype: Option<BurnType>,
    pub(super) shape: Vec<usize>,
    pub(super) array: Array,
}

impl Saved {
    /// The keys on the way to each tensor are joined with dots, so a nested tree reads like a flat one.
    pub(super) fn all_in(tree: &Value, path: &str) -> Result<SavedTensors> {
        let mut found = SavedTensors::new();
        find(tree, path, &mut Vec::new(), &mut found).map(|()| found)
    }

    fn of(node: &Value, path: &str) -> Result<Option<Self>> {
        let (dtype, shape, array) = if let Some(array) = node.as_array() {
            (row_of(array).map(|row| row.0), array.shape().to_vec(), array.clone())
        } else if let Some(dict) = node.as_dict().filter(|dict| dict.get("burn_dtype").is_some()) {
            // Deserializing the array would read it.
            let mut header = dict.clone();
            let bytes = header.insert("bytes", Value::Null).unwrap_or_default().into_array()?;
            let packed: Packed<Value> = from_value(header.into())?;
            (Some(packed.burn_dtype), packed.shape, bytes)
        } else {
            return Ok(None);
        };
        Ok(Some(Self { path: path.to_owned(), dtype, shape, array }))
    }

    pub(super) fn describe(&self) -> String {
        self.dtype.map_or_else(|| format!("{:?}", self.array), |dtype| describe(dtype, &self.shape))
    }

    /// A tensor that reads and checks the array whenever its bytes are asked for.
    pub(super) fn to_tensor(&self, name: &str, param_id: Option<u64>, failure: &Failure) -> Result<Tensor> {
        let Some((dtype, &(_, _, read))) = self.dtype.zip(row_of(&self.array)) else {
            let message =
                format!("burn has no dtype {}; leave the array out with a selection", self.array.dtype());
            return Err(Error::mismatch(message).at(&self.path));
        };
        let (array, failure) = (self.array.clone(), failure.clone());
        let read = move || read(&array).map_err(|error| failure.keep(error));
        Ok(Tensor::deferred(
            name.to_owned(),
            dtype,
            self.shape.clone(),
            param_id,
            self.array.byte_len(),
            read,
        ))
    }
}

fn find(node: &Value, path: &str, keys: &mut Vec<String>, found: &mut SavedTensors) -> Result<()> {
    if let Some(saved) = Saved::of(node, path).map_err(|error| error.at(path))? {
        let name = keys.join(".");
        let Some(other) = found.insert(name.clone(), saved) else { return Ok(()) };
        let message =
            format!("this and {} are both {name:?} to burn; leave one out with a selection", other.path);
        return Err(Error::mismatch(message).at(path));
    }
    node.children().try_for_each(|(segment, child)| {
        keys.push(match segment {
            Segment::Key(key) => key.to_owned(),
            Segment::Index(index) => index.to_string(),
        });
        find(child, &format!("{path}{segment}"), keys, found).map(|()| drop(keys.pop()))
    })
}

/// The first error of some tensors' reads. burn passes on only its text, which would lose its kind and its place.
#[derive(Clone, Default)]
pub(super) struct Failure(Arc<Mutex<Option<Error>>>);

impl Failure {
    fn keep(&self, error: Error) -> PackError {
        let text = format!("{error:#}");
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        PackError::IoError(text)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }
}
