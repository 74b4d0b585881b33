//! flax's msgpack files: nested maps, with each array as an extension.

mod stream;

use std::io::Read;
use std::sync::Arc;

use rmp::{Marker, decode};
use treepack_codec::format::{Document, Entry, byte_array, joined};
use treepack_core::limits::Budget;
use treepack_core::path::Segment;
use treepack_store::Region;

use self::stream::Stream;
use super::{File, FileFormat};
use crate::{Array, Complex, DType, Dict, Error, ErrorKind, Limits, LoadOptions, Result, Value};

const ARRAY: i8 = 1;
const COMPLEX: i8 = 2;
const SCALAR: i8 = 3;
/// In a map that stands for an array too large for one extension.
const CHUNKED: &str = "__msgpack_chunked_array__";
/// About what a node takes, with its place in its parent.
const NODE_BYTES: usize = 128;

pub(super) struct Flax;

impl FileFormat for Flax {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let limits = options.settings.limits;
        let mut parser =
            Parser { stream: Stream::new(Region::whole(file.input)?), limits, budget: limits.budget() };
        let tree = parser.value(0).map_err(Error::blame_file)?;
        if parser.stream.position < parser.stream.file.len {
            let end = parser.stream.position;
            return Err(Error::malformed(format_args!(
                "this starts as msgpack, but goes on after byte {end}, where that ends"
            )));
        }
        Document::of_entry(Entry::Tree(tree), file.path, &options.settings)
    }
}

struct Parser {
    stream: Stream,
    limits: Limits,
    budget: Budget,
}

impl Parser {
    fn value(&mut self, depth: usize) -> Result<Value> {
        use Marker::*;
        self.budget.spend(NODE_BYTES)?;
        let stream = &mut self.stream;
        Ok(match Marker::from_u8(stream.peek()?[0]) {
            Null | Reserved => stream.decode(decode::read_nil).map(|()| Value::Null)?,
            True | False => stream.decode(decode::read_bool)?.into(),
            FixPos(_) | FixNeg(_) | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => {
                stream.decode(decode::read_int::<i128, _>)?.into()
            }
            F32 => f64::from(stream.decode(decode::read_f32)?).into(),
            F64 => stream.decode(decode::read_f64)?.into(),
            FixStr(_) | Str8 | Str16 | Str32 => self.text()?.into(),
            Bin8 | Bin16 | Bin32 => byte_array(self.bytes()?)?.with_hint("bytes")?.into(),
            FixArray(_) | Array16 | Array32 => self.list(depth)?,
            FixMap(_) | Map16 | Map32 => self.map(depth)?,
            FixExt1 | FixExt2 | FixExt4 | FixExt8 | FixExt16 | Ext8 | Ext16 | Ext32 => self.extension()?,
        })
    }

    fn text(&mut self) -> Result<String> {
        let len = self.stream.decode(decode::read_str_len)? as usize;
        self.stream.check_has(len)?;
        self.budget.spend(len)?;
        let mut text = vec![0; len];
        self.stream.decode(|stream| stream.read_exact(&mut text))?;
        String::from_utf8(text).map_err(|_| Error::malformed("a string is not UTF-8"))
    }

    fn bytes(&mut self) -> Result<Region> {
        let len = self.stream.decode(decode::read_bin_len)?;
        self.stream.skip(len as usize)
    }

    fn list(&mut self, depth: usize) -> Result<Value> {
        self.limits.check_depth(depth)?;
        let mut items = Vec::new();
        for index in 0..self.stream.decode(decode::read_array_len)? as usize {
            items.push(self.value(depth + 1).map_err(|error| error.within(Segment::Index(index)))?);
        }
        Ok(items.into())
    }

    fn map(&mut self, depth: usize) -> Result<Value> {
        self.limits.check_depth(depth)?;
        let mut entries = Vec::new();
        for _ in 0..self.stream.decode(decode::read_map_len)? {
            let key = self.value(depth + 1)?;
            if key.as_items().is_some() || key.as_dict().is_some() || key.check_readable().is_err() {
                return Err(Error::malformed(format_args!("{} cannot be a key", key.summary())));
            }
            self.budget.spend(key.as_array().map_or(0, Array::byte_len))?;
            let name = || key.as_str().map_or_else(|| format!("{key:?}"), str::to_owned);
            let value = self.value(depth + 1).map_err(|error| error.within(Segment::Key(&name())))?;
            entries.push((key, value));
        }
        let dict = Dict::from_entries(entries)?;
        if dict.get(CHUNKED).is_none() {
            return Ok(dict.into());
        }
        join_chunks(&dict, &self.limits).map(Value::from).or_else(Value::unreadable)
    }

    /// Its length is known, so one that cannot be read leaves the rest readable.
    fn extension(&mut self) -> Result<Value> {
        let meta = self.stream.decode(decode::read_ext_meta)?;
        self.stream.check_has(meta.size as usize)?;
        let end = self.stream.position + meta.size as usize;
        let node = match meta.typeid {
            ARRAY => self.array().map(Value::from),
            SCALAR => self.array().and_then(|array| array.with_hint("scalar")).map(Value::from),
            COMPLEX => self.complex(),
            other => {
                Err(Error::new(ErrorKind::Unsupported, format_args!("flax has no msgpack extension {other}")))
            }
        };
        let wrong_length = || Error::malformed("an array is not as long as its extension says");
        match end.checked_sub(self.stream.position) {
            Some(left) if left == 0 || node.is_err() => {
                self.stream.skip(left).and(node.or_else(Value::unreadable))
            }
            _ => node.and(Err(wrong_length())),
        }
    }

    fn fields(&mut self, count: u32) -> Result<()> {
        self.stream
            .decode(|stream| decode::read_array_len(stream).ok().filter(|&len| len == count).ok_or(()))
            .map(drop)
    }

    fn complex(&mut self) -> Result<Value> {
        self.fields(2)?;
        Ok(Complex::new(self.stream.decode(decode::read_f64)?, self.stream.decode(decode::read_f64)?).into())
    }

    fn array(&mut self) -> Result<Array> {
        self.fields(3)?;
        let rank = self.stream.decode(decode::read_array_len)? as usize;
        self.limits.check_dimensions(rank)?;
        self.budget.spend(4 * NODE_BYTES)?;
        let shape =
            (0..rank).map(|_| self.stream.decode(decode::read_int)).collect::<Result<Vec<usize>>>()?;
        let dtype: DType = self.text()?.parse()?;
        Array::from_source(dtype, &shape, Arc::new(self.bytes()?))
    }
}

/// Its shape and its flat chunks are each a dict whose keys count from 0.
fn join_chunks(chunked: &Dict, limits: &Limits) -> Result<Array> {
    let bad = || Error::malformed("a chunked array is not laid out as expected");
    let numbered = |field| {
        let dict = chunked.get(field).and_then(Value::as_dict)?;
        (0..dict.len()).map(|index| dict.get(&index.to_string())).collect::<Option<Vec<_>>>()
    };
    let shape =
        numbered("shape").and_then(|lens| lens.iter().map(|len| len.as_u64()?.try_into().ok()).collect());
    let chunks = numbered("chunks").and_then(|chunks| chunks.into_iter().map(Value::as_array).collect());
    let (shape, chunks): (Vec<usize>, Vec<&Array>) = shape.zip(chunks).ok_or_else(bad)?;
    limits.check_dimensions(shape.len())?;
    let dtype = chunks.first().ok_or_else(bad)?.dtype();
    if chunks.iter().any(|chunk| chunk.dtype() != dtype) {
        return Err(bad());
    }
    joined(dtype.clone(), &shape, chunks.iter().map(|&chunk| (chunk.clone(), 0..chunk.byte_len())).collect())
}
