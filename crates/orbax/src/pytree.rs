//! An item that is a pytree: `_METADATA` lists its leaves, and says how each is stored.

use std::collections::HashMap;

use serde::Deserialize;
use treepack_codec::format::{ReadSettings, is_selected};
use treepack_codec::{Array, Dict, Placement, Tuple, Value, from_value};
use treepack_core::dtype::Number;
use treepack_core::path::child_path;
use treepack_core::text::Excerpt;
use treepack_core::{DType, DTypeKind, Error, Result};
use treepack_store::{FolderEntry, Location};

use crate::files::{confine, damaged, read_json, required, unsupported};
use crate::nesting::{Key, nest};
use crate::ocdbt;
use crate::store::Store;
use crate::zarr::Arrays;

pub const METADATA: &str = "_METADATA";
const STRINGS: &str = "_strings.json";
const ARRAY_METADATA: &str = "array_metadatas";

#[derive(Deserialize)]
struct Metadata {
    /// A `Value` keeps the leaves' order.
    tree_metadata: Value,
    use_ocdbt: Option<bool>,
    use_zarr3: Option<bool>,
    store_array_data_equal_to_fill_value: Option<bool>,
}

#[derive(Deserialize)]
struct Leaf {
    key_metadata: Vec<Key>,
    value_metadata: Description,
}

#[derive(Deserialize)]
struct Description {
    value_type: String,
    skip_deserialize: bool,
}

enum Kind {
    Array(Placement),
    Scalar,
    String,
    /// It has nothing in any file that needs reading.
    Known(Value),
}

/// `path` is where the item will be in the whole tree, which is what a selection goes by.
pub fn read_pytree(
    folder: &Location,
    entries: &[FolderEntry],
    path: Option<&str>,
    settings: &ReadSettings,
) -> Result<Value> {
    let (file, mut budget) = (folder.join(METADATA), settings.limits.budget());
    let in_metadata = |error: Error| error.in_file(Some(file.path()));
    let mut metadata: Metadata = read_json(&file, settings.limits)?;
    let leaves = parse_leaves(std::mem::take(&mut metadata.tree_metadata), settings).map_err(in_metadata)?;
    let names = Vec::from_iter(leaves.iter().map(Leaf::name));
    let kinds = kinds_of(&leaves, &names, path, settings)?;

    let is_in_zarr = |(_, kind): &(_, &Kind)| matches!(kind, Kind::Array(_) | Kind::Scalar);
    let stored = Vec::from_iter(names.iter().zip(&kinds).filter(is_in_zarr).map(|(name, _)| &**name));
    let mut arrays = Vec::new().into_iter();
    if !stored.is_empty() {
        let is_of_database =
            |entry: &FolderEntry| entry.name == ocdbt::MANIFEST || entry.name == "ocdbt.process_0";
        let store = match metadata.use_ocdbt.unwrap_or_else(|| entries.iter().any(is_of_database)) {
            true => ocdbt::open(folder, settings, &mut budget)?,
            false => Store::of_files(folder)?,
        };
        let is_version_3 = metadata.use_zarr3 == Some(true);
        let has_all_chunks = metadata.store_array_data_equal_to_fill_value == Some(true);
        let zarr = Arrays { store: &store, settings, is_version_3, has_all_chunks };
        arrays = zarr.open(&stored, &mut budget)?.into_iter();
    }
    let has_generators = kinds.iter().any(|kind| matches!(kind, Kind::Array(Placement::Device)))
        && entries.iter().any(|entry| entry.name == ARRAY_METADATA);
    let generators = if has_generators { read_generators(folder, settings)? } else { HashMap::new() };
    let has_strings = kinds.iter().any(|kind| matches!(kind, Kind::String));
    let strings = confine(folder, has_strings.then(|| read_strings(folder, settings)).transpose())?;

    let mut values = Vec::with_capacity(leaves.len());
    for ((leaf, name), kind) in leaves.iter().zip(&names).zip(kinds) {
        let value = match kind {
            Kind::Known(value) => Ok(Ok(value)),
            Kind::String => {
                strings.as_ref().map(|strings| string(strings.as_ref(), name)).map_err(Value::clone)
            }
            Kind::Scalar | Kind::Array(_) => {
                arrays.next().unwrap_or_else(|| unreachable!()).map(|array| match kind {
                    Kind::Array(placement) => marked(array, placement, generators.get(name)),
                    _ => scalar(&array),
                })
            }
        };
        let value = value.map_or_else(|unreadable| Ok(Err(unreadable)), |value| confine(folder, value))?;
        values.push((&leaf.key_metadata[..], value.unwrap_or_else(|unreadable| unreadable)));
    }
    nest(values).map_err(in_metadata)
}

fn parse_leaves(listed: Value, settings: &ReadSettings) -> Result<Vec<Leaf>> {
    let Value::Dict(listed) = listed else { return Err(damaged("`tree_metadata` is not a dict")) };
    let parse = |(_, leaf)| {
        let leaf: Leaf = from_value(leaf).map_err(|error| damaged(error.message()).about("a leaf"))?;
        settings.limits.check_depth(leaf.key_metadata.len().saturating_sub(1)).map(|()| leaf)
    };
    listed.into_entries().map(parse).collect()
}

/// A leaf that the selection will drop is not looked for.
fn kinds_of(
    leaves: &[Leaf],
    names: &[String],
    root: Option<&str>,
    settings: &ReadSettings,
) -> Result<Vec<Kind>> {
    let selected = settings.selection().zip(root).map(|(patterns, root)| {
        let path =
            |leaf: &Leaf| leaf.key_metadata.iter().fold(root.to_owned(), |up, key| child_path(&up, &key.key));
        is_selected(&patterns, &Vec::from_iter(leaves.iter().map(path)))
    });
    let mut uses = HashMap::<_, usize>::new();
    for (leaf, name) in leaves.iter().zip(names).filter(|(leaf, _)| !leaf.value_metadata.skip_deserialize) {
        *uses.entry((name, leaf.is_string())).or_default() += 1;
    }
    let kind = |(index, (leaf, name)): (usize, (&Leaf, &String))| {
        let kind = leaf.kind().and_then(|kind| match kind {
            Kind::Known(_) => Ok(kind),
            _ if selected.as_ref().is_some_and(|selected| !selected[index]) => {
                Err(Error::mismatch("this leaf was not selected"))
            }
            _ if uses[&(name, leaf.is_string())] > 1 => Err(Error::malformed(format_args!(
                "Orbax saved several leaves under the name {}, so all but one are lost; rename their keys and save again",
                Excerpt(name)
            ))),
            _ => Ok(kind),
        });
        kind.or_else(|error| Value::unreadable(error).map(Kind::Known))
    };
    leaves.iter().zip(names).enumerate().map(kind).collect()
}

impl Leaf {
    /// What it is stored under.
    fn name(&self) -> String {
        Vec::from_iter(self.key_metadata.iter().map(|key| &*key.key)).join(".")
    }

    fn is_string(&self) -> bool {
        matches!(self.kind(), Ok(Kind::String))
    }

    fn kind(&self) -> Result<Kind> {
        let Description { value_type, skip_deserialize } = &self.value_metadata;
        // Some releases of the v1 API name the handler's class.
        let handler = value_type.strip_prefix("orbax.checkpoint.").and_then(|class| class.rsplit('.').next());
        Ok(match handler.unwrap_or(value_type) {
            "None" | "NamedTuple" => Kind::Known(Value::Null),
            "Dict" => Kind::Known(Dict::new().into()),
            "List" => Kind::Known(Value::List(Vec::new())),
            "Tuple" => Kind::Known(Tuple::new([Value::Null; 0]).into()),
            _ if *skip_deserialize => return Err(aggregated()),
            "jax.Array" | "ArrayLeafHandler" => Kind::Array(Placement::Device),
            "np.ndarray" | "NumpyLeafHandler" => Kind::Array(Placement::Host),
            "scalar" | "ScalarLeafHandler" => Kind::Scalar,
            "string" | "StringLeafHandler" => Kind::String,
            _ => {
                return Err(unsupported(format_args!(
                    "the leaf has the custom type {}",
                    Excerpt(value_type)
                )));
            }
        })
    }
}

pub fn aggregated() -> Error {
    unsupported("this is in the file `checkpoint`, the aggregated form that Orbax gave up in 2024")
        .with_advice("restore it with the release that saved it, and save it with a newer one")
}

/// The generator of each typed random key, by the array's name. Every process lists them all.
fn read_generators(folder: &Location, settings: &ReadSettings) -> Result<HashMap<String, String>> {
    let folder = folder.join(ARRAY_METADATA);
    let files = folder.list()?.into_iter().map(|entry| entry.name);
    let Some(first) = files.filter(|name| name.starts_with("process_")).min() else {
        return Ok(HashMap::new());
    };
    let listed: Value = read_json(&folder.join(first), settings.limits)?;
    let arrays = listed.get("/array_metadatas").and_then(Value::as_items).unwrap_or_default();
    let generator = |array: &Value| {
        let text = |path| Some(array.get("/array_metadata")?.get(path)?.as_str()?.to_owned());
        text("/param_name").zip(text("/ext_metadata/random_key_impl"))
    };
    Ok(arrays.iter().filter_map(generator).collect())
}

/// As plain JSON, so that no key of the user's is taken for one of treepack's tags.
fn read_strings(folder: &Location, settings: &ReadSettings) -> Result<serde_json::Value> {
    let file = folder.join(STRINGS);
    let size = required(&file, file.open(None))?.size();
    settings.limits.check_bytes(size.try_into().unwrap_or(usize::MAX))?;
    serde_json::from_slice(&file.read(size)?).map_err(|cause| damaged(cause).in_file(Some(file.path())))
}

fn string(strings: Option<&serde_json::Value>, name: &str) -> Result<Value> {
    let found = strings.and_then(|strings| strings.pointer(&format!("/{name}"))?.as_str());
    found.map(Value::from).ok_or_else(|| damaged(format_args!("{STRINGS} lacks {}", Excerpt(name))))
}

fn marked(array: Array, placement: Placement, generator: Option<&String>) -> Result<Value> {
    let array = array.with_placement(placement);
    generator.iter().try_fold(array, |array, name| array.with_hint(&format!("prng:{name}"))).map(Value::Array)
}

/// A Python number, as NumPy's `item` gives it.
fn scalar(array: &Array) -> Result<Value> {
    let Some(numeric) = array.dtype().numeric().filter(|_| array.shape().is_empty()) else {
        return Err(damaged(format_args!("a scalar is stored as {array:?}")));
    };
    Ok(match numeric.read(&array.bytes()?) {
        Number::Int(int) if array.dtype().kind() == DTypeKind::Bool => Value::Bool(int != 0),
        Number::Int(int) => int.into(),
        Number::Real(real) => real.into(),
        Number::Complex(real, imaginary) => {
            let bytes = [real, imaginary].map(f64::to_le_bytes).concat();
            Array::from_bytes(DType::COMPLEX128, &[], bytes)?.with_hint("complex")?.into()
        }
    })
}
