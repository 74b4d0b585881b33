//! burn's .bpk: a header, CBOR that describes the tensors, and their bytes.
//!
//! burn's own reader takes only a path or all the bytes, and would bring a part of burn with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use treepack_codec::format::{Document, Entry, Marks, byte_array};
use treepack_core::path::Segment;
use treepack_core::source::{Integrity, Source};
use treepack_core::text::Excerpt;
use treepack_store::Region;

use super::{File, FileFormat};
use crate::{Array, DType, Dict, Error, ErrorKind, LeftOut, Limits, LoadOptions, Result, Value};

/// The signature, a version of two bytes, and the length of the CBOR in four.
const HEADER_LEN: usize = 10;
const VERSION: u16 = 1;
const ALIGNMENT: usize = 256;
/// The most that one byte of the CBOR becomes in memory.
const EXPANSION: usize = 64;

const DTYPES: [(&str, DType); 14] = [
    ("F64", DType::FLOAT64),
    ("F32", DType::FLOAT32),
    ("Flex32", DType::FLOAT32),
    ("F16", DType::FLOAT16),
    ("BF16", DType::BFLOAT16),
    ("I64", DType::INT64),
    ("I32", DType::INT32),
    ("I16", DType::INT16),
    ("I8", DType::INT8),
    ("U64", DType::UINT64),
    ("U32", DType::UINT32),
    ("U16", DType::UINT16),
    ("U8", DType::UINT8),
    ("Bool", DType::BOOL),
];

#[derive(Deserialize)]
struct Description {
    tensors: BTreeMap<String, Tensor>,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    #[serde(default)]
    scalars: BTreeMap<String, Scalar>,
}

#[derive(Deserialize)]
struct Tensor {
    dtype: ciborium::Value,
    shape: Vec<usize>,
    data_offsets: (usize, usize),
    param_id: Option<u64>,
}

#[derive(Deserialize)]
enum Scalar {
    Int(i64),
    UInt(u64),
    Float(f64),
    Bool(bool),
}

pub(super) struct Burnpack;

impl FileFormat for Burnpack {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let (whole, limits) = (Region::whole(file.input)?, &options.settings.limits);
        let (described, end) = read_description(&whole, limits)?;
        let data = find_data(&whole, end, &described)?;
        let mut tree = Dict::new();
        for (name, tensor) in described.tensors {
            let node = tensor.into_node(&data, limits).or_else(Value::unreadable);
            tree.insert(&name, node.map_err(|error| error.within(Segment::Key(&name)))?);
        }
        for (name, scalar) in described.scalars {
            let value = match scalar {
                Scalar::Int(int) => Value::from(int),
                Scalar::UInt(int) => int.into(),
                Scalar::Float(float) => float.into(),
                Scalar::Bool(boolean) => boolean.into(),
            };
            if tree.insert(&name, value).is_some() {
                return Err(Error::malformed(format_args!(
                    "{} is both a tensor and a scalar",
                    Excerpt(&name)
                )));
            }
        }
        options
            .leave_out((!described.metadata.is_empty()).then_some(LeftOut::Metadata(described.metadata)))?;
        Document::of_entry(Entry::Tree(tree.into()), file.path, &options.settings)
    }

    fn has_one_header(&self) -> bool {
        true
    }
}

fn cut_off() -> Error {
    Error::new(ErrorKind::Truncated, "the .bpk file is cut off")
}

fn read(file: &Region, start: usize, len: usize) -> Result<Vec<u8>> {
    let mut bytes =
        vec![0; Some(len).filter(|&len| start.saturating_add(len) <= file.len).ok_or_else(cut_off)?];
    file.read_at(start, &mut bytes).map(|()| bytes)
}

/// Returns where it ends too.
fn read_description(file: &Region, limits: &Limits) -> Result<(Description, usize)> {
    let header = read(file, 0, HEADER_LEN)?;
    let version = u16::from_le_bytes([header[4], header[5]]);
    if version != VERSION {
        let message = format!("this .bpk file is of version {version}, and only {VERSION} is known");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let len = u32::from_le_bytes([header[6], header[7], header[8], header[9]]) as usize;
    limits.budget().spend(len.min(file.len).saturating_mul(EXPANSION))?;
    let described = ciborium::from_reader(&read(file, HEADER_LEN, len)?[..]);
    let damaged =
        |cause| Error::malformed(format_args!("the list of the .bpk file's tensors is damaged: {cause}"));
    Ok((described.map_err(damaged)?, HEADER_LEN + len))
}

/// burn 0.19 put the data right after the CBOR, and later ones pad it, under the same version. The size tells which.
fn find_data(file: &Region, start: usize, described: &Description) -> Result<Region> {
    let offsets = || described.tensors.values().map(|tensor| tensor.data_offsets);
    let (len, aligned) =
        (offsets().map(|(_, end)| end).max().unwrap_or(0), start.next_multiple_of(ALIGNMENT));
    if aligned.saturating_add(len) <= file.len {
        return Ok(file.slice(aligned..aligned + len));
    }
    if start.saturating_add(len) != file.len {
        return Err(cut_off());
    }
    // A later file may have lost just as many bytes as its padding has.
    let may_be_padded = len > 0
        && offsets().all(|(offset, _)| offset % ALIGNMENT == 0)
        && read(file, start, len.min(aligned - start))?.iter().all(|&byte| byte == 0);
    if may_be_padded { Err(cut_off()) } else { Ok(file.slice(start..file.len)) }
}

impl Tensor {
    fn into_node(self, data: &Region, limits: &Limits) -> Result<Value> {
        let (Self { dtype, shape, data_offsets: (start, end), param_id }, bad) =
            (self, || Error::malformed("the tensor's bytes do not fit its shape"));
        limits.check_dimensions(shape.len())?;
        let dtype = plain(dtype)?;
        let bytes = data.slice(Some(start..end).filter(|_| start <= end).ok_or_else(bad)?);
        let known = DTYPES.into_iter().find(|(name, _)| dtype.as_str() == Some(name)).map(|(_, dtype)| dtype);
        let mut array = match (known, dtype.get("/Bool").and_then(Value::as_str)) {
            (Some(dtype), _) => Array::from_source(dtype, &shape, Arc::new(bytes))?,
            (_, Some("Native")) => Array::from_source(DType::BOOL, &shape, Arc::new(bytes))?,
            (_, Some("U8")) => Array::from_source(DType::BOOL, &shape, Arc::new(Bools(bytes, 1)))?,
            (_, Some("U32")) if bytes.len.is_multiple_of(4) => {
                Array::from_source(DType::BOOL, &shape, Arc::new(Bools(bytes, 4)))?
            }
            (_, Some(_)) => return Err(bad()),
            // As the feature `burn` stores a quantized tensor.
            _ => {
                let (shape, bytes) = (Value::list(shape), byte_array(bytes)?.into());
                return Ok(Value::dict([("burn_dtype", dtype), ("shape", shape), ("bytes", bytes)]));
            }
        };
        array.set_marks(
            Marks::default().with_attributes(param_id.map(|id| ("param_id", id)).into_iter().collect())?,
        );
        Ok(array.into())
    }
}

/// burn's spelling of a dtype, which for a quantized one is a nested description.
fn plain(node: ciborium::Value) -> Result<Value> {
    use ciborium::Value as Cbor;
    Ok(match node {
        Cbor::Null => Value::Null,
        Cbor::Bool(boolean) => boolean.into(),
        Cbor::Integer(int) => i128::from(int).into(),
        Cbor::Text(text) => text.into(),
        Cbor::Array(items) => Value::List(items.into_iter().map(plain).collect::<Result<_>>()?),
        Cbor::Map(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Ok((plain(key)?, plain(value)?)));
            Dict::from_entries(entries.collect::<Result<Vec<_>>>()?)?.into()
        }
        _ => return Err(Error::malformed("the dtype is not one of burn's")),
    })
}

/// A GPU's bools, which are integers of this many bytes.
struct Bools(Region, usize);

impl Source for Bools {
    fn len(&self) -> usize {
        self.0.len / self.1
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let mut wide = vec![0; out.len() * self.1];
        self.0.read_at(offset * self.1, &mut wide)?;
        for (boolean, integer) in out.iter_mut().zip(wide.chunks(self.1)) {
            *boolean = integer.iter().any(|&byte| byte != 0).into();
        }
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }
}
