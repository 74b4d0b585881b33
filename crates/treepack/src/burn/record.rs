//! A record of burn's as a tree. Its fields are private, so the way in and out is burn's own format, in memory.

use std::collections::BTreeMap;
use std::fmt::Display;

use burn_store::burn_pack::{Reader, Scalar, Writer};
use burn_train::checkpoint::Checkpoint;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::saved::{Failure, Saved, SavedTensors};
use super::write::Tensors;
use crate::{Error, Result, Value, from_value};

#[derive(Serialize)]
pub(super) struct Record {
    tensors: Tensors,
    /// An optimizer finds a parameter's state by its id.
    param_ids: BTreeMap<String, u64>,
    scalars: BTreeMap<String, Scalar>,
    metadata: BTreeMap<String, String>,
}

impl Record {
    pub(super) fn of(record: impl Checkpoint) -> Result<Self> {
        let reader = Reader::from_bytes(record.checkpoint_into_bytes().map_err(refused)?).map_err(refused)?;
        let (scalars, metadata) = (reader.scalars().clone(), reader.metadata().clone());
        let tensors = reader.into_tensors().map_err(refused)?;
        let param_ids =
            tensors.iter().filter_map(|tensor| Some((tensor.name.clone(), tensor.param_id?))).collect();
        Ok(Self { tensors: Tensors(tensors), param_ids, scalars, metadata })
    }
}

/// The tensors of the record at `path`.
pub(super) fn tensors(tree: &Value, path: &str) -> Result<SavedTensors> {
    let path = format!("{path}/tensors");
    Saved::all_in(node(tree, &path)?, &path)
}

/// Reads the record at `path`.
pub(super) fn read<R: Checkpoint>(tree: &Value, path: &str) -> Result<R> {
    let (ids, failure) = (entries::<u64>(tree, path, "param_ids")?, Failure::default());
    let tensor = |(name, saved): (String, Saved)| {
        let id = ids
            .get(&name)
            .ok_or_else(|| Error::malformed("the tensor has no parameter's id").at(&saved.path))?;
        saved.to_tensor(&name, Some(*id), &failure)
    };
    let mut writer = Writer::new(tensors(tree, path)?.into_iter().map(tensor).collect::<Result<_>>()?);
    for (key, scalar) in entries(tree, path, "scalars")? {
        writer = writer.with_scalar(&key, scalar);
    }
    for (key, text) in entries::<String>(tree, path, "metadata")? {
        writer = writer.with_metadata(&key, &text);
    }
    let bytes = writer.into_bytes();
    failure.check()?;
    R::checkpoint_from_bytes(bytes.map_err(refused)?).map_err(refused)
}

fn entries<T: DeserializeOwned>(tree: &Value, path: &str, field: &str) -> Result<BTreeMap<String, T>> {
    let path = format!("{path}/{field}");
    from_value(node(tree, &path)?.clone()).map_err(|error| error.at(path))
}

fn node<'a>(tree: &'a Value, path: &str) -> Result<&'a Value> {
    let message = "a learner's step has this, and this step has not; give the learner a folder of its own";
    tree.get(path).ok_or_else(|| Error::mismatch(message).at(path))
}

fn refused(error: impl Display) -> Error {
    Error::invalid(format_args!("burn cannot convert the record: {error}"))
}
