//! `.zarray` and `zarr.json`, as far as Orbax uses them. Anything that would change what the bytes mean is refused.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use treepack_core::shape::byte_len;
use treepack_core::text::Excerpt;
use treepack_core::{DType, Limits, Result};

use crate::files::{damaged, unsupported};
use crate::store::Blob;

const MAX_LEN: usize = 1 << 20;

pub struct Metadata {
    pub dtype: DType,
    pub item_size: usize,
    pub shape: Vec<usize>,
    /// The box that one key holds. That is one chunk, unless the array has a shard index.
    pub shard_shape: Vec<usize>,
    /// The box that is compressed alone.
    pub chunk_shape: Vec<usize>,
    pub is_compressed: bool,
    pub index: Option<Index>,
    pub fill: Fill,
    separator: String,
    /// Whether the keys start with `c`.
    has_key_prefix: bool,
}

/// The table of a shard's chunks.
#[derive(Clone, Copy)]
pub struct Index {
    pub is_at_start: bool,
    pub has_crc: bool,
}

/// What a chunk that is not stored stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    /// With no fill value, TensorStore stores every chunk.
    None,
    Zero,
    Other,
}

#[derive(Deserialize)]
struct Version2 {
    shape: Vec<usize>,
    chunks: Vec<usize>,
    dtype: String,
    compressor: Json,
    fill_value: Json,
    order: String,
    filters: Option<Vec<Json>>,
    dimension_separator: Option<String>,
}

#[derive(Deserialize)]
struct Version3 {
    shape: Vec<usize>,
    data_type: String,
    chunk_grid: Named,
    chunk_key_encoding: Named,
    fill_value: Json,
    codecs: Vec<Named>,
    storage_transformers: Option<Vec<Json>>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    #[serde(default)]
    configuration: Json,
}

impl Named {
    fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        T::deserialize(&self.configuration[name]).map_err(|cause| damaged(format_args!("`{name}`: {cause}")))
    }
}

impl Metadata {
    pub fn read(blob: &Blob, is_version_3: bool, limits: &Limits) -> Result<Self> {
        let parse = || {
            if blob.region.len > MAX_LEN {
                return Err(damaged(format_args!("the array's metadata has {} bytes", blob.region.len)));
            }
            let (text, explain) =
                (blob.read()?, |cause| damaged(format_args!("the array's metadata: {cause}")));
            let metadata = match is_version_3 {
                true => Self::of_version_3(serde_json::from_slice(&text).map_err(explain)?)?,
                false => Self::of_version_2(serde_json::from_slice(&text).map_err(explain)?)?,
            };
            metadata.validate(limits).map(|()| metadata)
        };
        blob.blame(parse())
    }

    fn of_version_2(array: Version2) -> Result<Self> {
        let is_compressed = !array.compressor.is_null();
        if is_compressed && array.compressor["id"] != "zstd" {
            let id = Excerpt(array.compressor["id"].as_str().unwrap_or_default());
            return Err(unsupported(format_args!("the array has the compressor {id}")));
        } else if array.order != "C" || array.filters.is_some_and(|filters| !filters.is_empty()) {
            return Err(unsupported("the array has filters or is in Fortran order"));
        }
        let (dtype, item_size) = parse_dtype(&array.dtype)?;
        Ok(Self {
            dtype,
            item_size,
            shape: array.shape,
            shard_shape: array.chunks.clone(),
            chunk_shape: array.chunks,
            is_compressed,
            index: None,
            fill: parse_fill(&array.fill_value),
            separator: array.dimension_separator.unwrap_or_else(|| ".".into()),
            has_key_prefix: false,
        })
    }

    fn of_version_3(array: Version3) -> Result<Self> {
        let keys = &array.chunk_key_encoding;
        if array.chunk_grid.name != "regular"
            || !matches!(&*keys.name, "default" | "v2")
            || array.storage_transformers.is_some_and(|transformers| !transformers.is_empty())
        {
            return Err(unsupported(
                "the array has an unusual grid, encoding of keys or storage transformer",
            ));
        }
        let (shard_shape, has_key_prefix) =
            (array.chunk_grid.setting::<Vec<_>>("chunk_shape")?, keys.name != "v2");
        let (chunk_shape, is_compressed, index) = match &array.codecs[..] {
            [sharding] if sharding.name == "sharding_indexed" => {
                let index = Index {
                    is_at_start: sharding.configuration["index_location"] == "start",
                    has_crc: ends_with(&sharding.setting::<Vec<_>>("index_codecs")?, "crc32c")?,
                };
                let is_compressed = ends_with(&sharding.setting::<Vec<_>>("codecs")?, "zstd")?;
                (sharding.setting("chunk_shape")?, is_compressed, Some(index))
            }
            codecs => (shard_shape.clone(), ends_with(codecs, "zstd")?, None),
        };
        let (dtype, item_size) = parse_dtype(&array.data_type)?;
        let separator = keys.setting::<Option<String>>("separator")?;
        Ok(Self {
            dtype,
            item_size,
            shape: array.shape,
            shard_shape,
            chunk_shape,
            is_compressed,
            index,
            fill: parse_fill(&array.fill_value),
            separator: separator.unwrap_or_else(|| if has_key_prefix { "/" } else { "." }.into()),
            has_key_prefix,
        })
    }

    fn validate(&self, limits: &Limits) -> Result<()> {
        let Self { shape, shard_shape, chunk_shape, .. } = self;
        limits.check_dimensions(shape.len().max(shard_shape.len()).max(chunk_shape.len()))?;
        let fits = |axis: usize| {
            let (shard, chunk) = (shard_shape[axis], chunk_shape[axis]);
            shard > 0 && chunk > 0 && shard % chunk == 0 && shape[axis].checked_add(shard).is_some()
        };
        if shard_shape.len() != shape.len() || chunk_shape.len() != shape.len() || !(0..shape.len()).all(fits)
        {
            return Err(damaged(format_args!(
                "the shape {shape:?} cannot be stored in parts of {shard_shape:?} with chunks of {chunk_shape:?}"
            )));
        } else if !matches!(&*self.separator, "." | "/") {
            return Err(damaged(format_args!("{} is not a separator", Excerpt(&self.separator))));
        }
        byte_len(shape, self.item_size).and(byte_len(shard_shape, self.item_size)).map(drop)
    }

    /// The key of the shard at this position in the grid.
    pub fn key(&self, position: &[usize]) -> String {
        let first = if self.has_key_prefix { Some("c") } else { position.is_empty().then_some("0") };
        let parts = first.map(str::to_owned).into_iter().chain(position.iter().map(usize::to_string));
        Vec::from_iter(parts).join(&self.separator)
    }
}

/// Whether little-endian bytes are followed by the codec `last`, or by none. Any other chain is an error.
fn ends_with(codecs: &[Named], last: &str) -> Result<bool> {
    let names = Vec::from_iter(codecs.iter().map(|codec| &*codec.name));
    if names != ["bytes"] && names != ["bytes", last] {
        return Err(unsupported(format_args!("the array has the codecs {}", Excerpt(&names.join(", ")))));
    } else if codecs[0].configuration["endian"] == "big" {
        return Err(unsupported("the array is big-endian"));
    }
    Ok(names.len() == 2)
}

fn parse_dtype(name: &str) -> Result<(DType, usize)> {
    let numeric = name.parse::<DType>().ok().and_then(|dtype| Some((dtype.numeric()?, dtype)));
    let (_, dtype) =
        numeric.ok_or_else(|| unsupported(format_args!("the array has the dtype {}", Excerpt(name))))?;
    let item_size = dtype.item_size().unwrap_or_default();
    Ok((dtype, item_size))
}

fn parse_fill(value: &Json) -> Fill {
    let is_zero = |value: &Json| value == false || value.as_f64().is_some_and(|number| number.to_bits() == 0);
    match value {
        Json::Null => Fill::None,
        Json::Array(parts) if parts.iter().all(is_zero) => Fill::Zero,
        _ if is_zero(value) => Fill::Zero,
        _ => Fill::Other,
    }
}
