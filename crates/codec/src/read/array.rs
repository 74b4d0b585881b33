//! Array nodes: their dtype and shape are read and checked, and their data is only located.

use compact_str::CompactString;
use treepack_core::dtype::Literal;
use treepack_core::memory::Buffer;
use treepack_core::path::Trail;
use treepack_core::shape::{Shape, byte_len, check_length};
use treepack_core::{DType, Error, Limits, Result};

use super::container::Reference;
use super::cursor::Cursor;
use super::listed::{Listed, read_objects};
use super::lookahead::skip_value;
use super::members::{Member, Members, OpenShape, read_text, whole_number};
use super::payload::Payload;
use super::shortcut::NativeLine;
use super::stored::{Encoding, Stored};
use super::tokens::parse_hex;
use super::tree::Parser;
use crate::tree::{Array, Data, Placement, Summary, Value, hint};

/// In a load, arrays up to this size are decoded as they are met.
const EAGER_ARRAY: usize = 8 << 10;
/// Up to this total, since the caller's type may not take them. The smallest cost no more than a node.
const EAGER_TOTAL: u64 = 8 << 20;
const EAGER_ALWAYS: usize = 512;

#[derive(Default)]
struct Parts {
    dtype: Option<DType>,
    /// Why an `object` array is refused, should its data be base64.
    object_dtype: Option<Error>,
    shape: Option<OpenShape>,
    hint: Option<CompactString>,
    name: Option<CompactString>,
    file: Option<CompactString>,
    hash: Option<u128>,
    crc: Option<u32>,
    data_offset: Option<u64>,
    payload: Option<Payload>,
}

impl Parts {
    /// The data's length, if the keys so far settle it.
    #[inline]
    fn expected_len(&self) -> Option<usize> {
        let shape = self.shape.as_ref().filter(|shape| shape.open.is_none())?;
        byte_len(&shape.lens, self.dtype.as_ref()?.item_size()?).ok()
    }

    #[inline]
    fn read_dtype(&mut self, cursor: &mut Cursor<'_>, limits: &Limits) -> Result<()> {
        let (first, offset) = (cursor.peek()?, cursor.offset());
        let literal = if first == b'"' {
            let text = cursor.string()?;
            self.dtype = DType::from_plain_name(text.as_bytes());
            if self.dtype.is_some() {
                return Ok(());
            }
            Literal::Text(text.into_owned())
        } else {
            read_literal(cursor, limits, 0)?
        };
        match DType::from_literal(&literal, limits).map_err(|error| error.at_offset(offset)) {
            Err(error) if DType::is_object(&literal) => self.object_dtype = Some(error),
            dtype => self.dtype = Some(element_of(dtype?)),
        }
        Ok(())
    }

    #[inline]
    fn read_data(&mut self, cursor: &mut Cursor<'_>, limits: &Limits) -> Result<()> {
        let is_string = cursor.peek()? == b'"';
        self.data_offset = Some(cursor.offset());
        if is_string {
            self.payload = Some(Payload::locate(cursor, self.expected_len())?);
            return Ok(());
        }
        skip_value(cursor, limits)
    }
}

/// In jaxns's reader a subarray dtype gives its elements, which the shape then counts.
fn element_of(mut dtype: DType) -> DType {
    while let Some((base, _)) = dtype.subarray() {
        dtype = base.clone();
    }
    dtype
}

impl Parser<'_> {
    /// Reads the array node that opens here, if it is at hand and is spelled as we write it.
    #[inline]
    pub fn native_array(&mut self, start: u64, trail: &Trail<'_>, out: &mut Value) -> Option<()> {
        let line = NativeLine::parse(self.cursor.rest(), self.limits.dimensions())?;
        self.cursor.advance(line.line_len);
        let payload = Payload::plain(start + line.symbols_at as u64, line.symbols);
        let data = match self.decode_now(&payload, &line.dtype, Some(line.crc)) {
            Some(buffer) => Data::Memory(buffer),
            None => self.leave_in_place(Encoding::Base64(payload), Some(line.crc), start, trail),
        };
        out.fill(Array::new(line.dtype, line.shape, data).with_placement(line.placement));
        Some(())
    }

    pub(super) fn array(
        &mut self,
        members: &mut Members,
        placement: Placement,
        trail: &Trail<'_>,
    ) -> Result<Value> {
        let mut parts = Parts::default();
        members.may_be_external = self.externals.is_some();
        while let Some(member) = self.next_member(members, trail)? {
            let (cursor, limits) = (&mut self.cursor, &self.limits);
            match member {
                Member::DType => parts.read_dtype(cursor, limits)?,
                Member::Shape => parts.shape = Some(OpenShape::read(cursor, limits)?),
                Member::Hint => parts.hint = Some(read_text(cursor, "a hint in a string")?),
                Member::Data => parts.read_data(cursor, limits)?,
                Member::Crc => parts.crc = Some(read_crc(cursor)?),
                Member::Name if members.may_be_external => {
                    parts.name = Some(read_text(cursor, "a name in a string")?);
                }
                Member::File if members.may_be_external => {
                    parts.file = Some(read_text(cursor, "a file's name in a string")?);
                }
                Member::Hash if members.may_be_external => parts.hash = Some(read_hash(cursor)?),
                _ => skip_value(cursor, limits)?,
            }
        }
        if let Some(externals) = self.externals.as_mut().filter(|_| members.is_external) {
            let name = parts.name.ok_or_else(|| members.missing("__name__"))?;
            let dtype = parts.dtype.ok_or_else(|| members.missing("__dtype__"))?;
            let shape = parts.shape.filter(|shape| shape.open.is_none());
            let shape = shape.ok_or_else(|| members.missing("__shape__"))?.lens;
            let reference = Reference { name: &name, file: parts.file.as_deref().zip(parts.hash) };
            let found = externals.take(reference, &dtype, &shape)?;
            let array = found.placed(dtype, &shape, self.origin, trail)?.with_placement(placement);
            self.lazy_bytes = self.lazy_bytes.saturating_add(array.byte_len() as u64);
            return parts.hint.iter().try_fold(array, |array, hint| array.with_hint(hint)).map(Value::Array);
        }

        let (cursor, limits) = (&mut self.cursor, &self.limits);
        let data_offset = parts.data_offset.ok_or_else(|| members.missing("__data__"))?;
        let (dtype, shape, encoding) = match (parts.dtype, parts.object_dtype, parts.shape, parts.payload) {
            (None, None, ..) => return Err(members.missing("__dtype__")),
            (None, Some(_), None, None) => {
                limits.check_depth(trail.depth)?;
                return revisit(cursor, data_offset, |cursor| read_objects(cursor, limits));
            }
            (None, Some(refusal), ..) => return Err(refusal),
            (Some(dtype), _, Some(shape), Some(payload)) => {
                let shape = fit(&dtype, shape, &payload)
                    .map_err(|error| payload.explain(error, &*self.origin.input))?;
                (dtype, shape, Encoding::Base64(payload))
            }
            (Some(_), _, Some(_), None) => {
                return Err(Error::malformed("\"__data__\" is not a base64 string").at_offset(data_offset));
            }
            (Some(dtype), _, None, Some(_)) if !Listed::takes_strings(&dtype) => {
                return Err(members.missing("__shape__"));
            }
            (Some(dtype), _, None, _) => {
                let (listed, shape) =
                    revisit(cursor, data_offset, |cursor| Listed::index(cursor, &dtype, limits))?;
                (dtype, shape, Encoding::Listed(listed))
            }
        };

        let hint = parts.hint.as_deref();
        hint.map_or(Ok(()), |hint| hint::check(hint, &dtype, &shape))?;
        let decoded = match &encoding {
            Encoding::Base64(payload) => self.decode_now(payload, &dtype, parts.crc),
            Encoding::Listed(_) => None,
        };
        let data = decoded
            .map_or_else(|| self.leave_in_place(encoding, parts.crc, members.start, trail), Data::Memory);
        let array = Array::new(dtype, shape, data);
        if hint == Some(hint::FLOAT) {
            return array.to_scalar().map(Value::Float);
        }
        Ok(Value::Array(array.with_placement(placement).with_suitable_hint(hint)))
    }

    /// Decodes a small array. What fails here is left in place, to be reported if the array is wanted.
    #[inline(always)]
    fn decode_now(&mut self, payload: &Payload, dtype: &DType, crc: Option<u32>) -> Option<Buffer> {
        let len = payload.len();
        if !self.eager || (len > EAGER_ALWAYS && (len > EAGER_ARRAY || self.decoded_bytes >= EAGER_TOTAL)) {
            return None;
        }
        let mut buffer = Buffer::zeroed(len, dtype.word_size()).ok()?;
        let is_sound = payload.decode_held(&self.cursor, buffer.bytes_mut())
            && crc.is_none_or(|crc| !self.origin.checks || crc == crc32fast::hash(buffer.bytes()));
        if !is_sound || self.cursor.budget.spend(len).is_err() {
            return None;
        }
        self.decoded_bytes += len as u64;
        Some(buffer)
    }

    fn leave_in_place(
        &mut self,
        encoding: Encoding,
        crc: Option<u32>,
        start: u64,
        trail: &Trail<'_>,
    ) -> Data {
        self.lazy_bytes = self.lazy_bytes.saturating_add(encoding.len() as u64);
        let crc = crc.filter(|_| self.origin.checks);
        Data::Lazy(std::sync::Arc::new(Stored {
            origin: self.origin.clone(),
            place: trail.place(),
            start,
            crc,
            encoding,
        }))
    }
}

/// Checks the data's length against the dtype and the shape.
#[inline]
fn fit(dtype: &DType, shape: OpenShape, payload: &Payload) -> Result<Shape> {
    let len = payload.checked_len()?;
    if shape.open.is_some() && dtype.item_size().is_none() {
        return Err(Error::malformed(format_args!("the unknown dtype {dtype} needs a shape with no -1")));
    }
    let shape = shape.close(dtype.item_size().unwrap_or_default(), len)?;
    check_length(dtype, &shape, len).map(|()| shape)
}

fn revisit<T>(
    cursor: &mut Cursor<'_>,
    offset: u64,
    read: impl FnOnce(&mut Cursor<'_>) -> Result<T>,
) -> Result<T> {
    let resume = cursor.offset();
    cursor.seek(offset);
    let found = read(cursor)?;
    cursor.seek(resume);
    Ok(found)
}

#[inline]
fn read_crc(cursor: &mut Cursor<'_>) -> Result<u32> {
    cursor.expect(b'"', "a checksum in a string")?;
    let (offset, digits) = (cursor.offset(), cursor.string()?);
    let crc = parse_hex(digits.as_bytes()).filter(|_| digits.len() == 8);
    crc.ok_or_else(|| Error::malformed("the checksum is not 8 hex digits").at_offset(offset))
}

fn read_hash(cursor: &mut Cursor<'_>) -> Result<u128> {
    let (offset, digits) = (cursor.offset(), read_text(cursor, "a hash in a string")?);
    let hash = u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32);
    hash.ok_or_else(|| Error::malformed("the hash is not 32 hex digits").at_offset(offset))
}

/// Reads a dtype's description from JSON.
fn read_literal(cursor: &mut Cursor<'_>, limits: &Limits, depth: usize) -> Result<Literal> {
    cursor.budget.spend(super::tree::NODE_BYTES)?;
    match cursor.peek()? {
        // A structure is an object and a list.
        _ if depth / 2 > limits.depth() => Err(limits.too_deep()),
        b'[' => {
            let (mut items, mut position) = (Vec::new(), cursor.enter());
            while cursor.next_item(&mut position)? {
                cursor.budget.reserve(&mut items, 1)?;
                items.push(read_literal(cursor, limits, depth + 1)?);
            }
            Ok(Literal::List(items))
        }
        b'{' => {
            let (mut entries, mut position) = (Vec::new(), cursor.enter());
            while cursor.next_key(&mut position)? {
                cursor.budget.reserve(&mut entries, 1)?;
                entries.push((position.key.as_str().into(), read_literal(cursor, limits, depth + 1)?));
            }
            Ok(Literal::Dict(entries))
        }
        _ => scalar_literal(cursor.scalar()?),
    }
}

fn scalar_literal(value: Value) -> Result<Literal> {
    match value {
        Value::Null => Ok(Literal::None),
        Value::Bool(boolean) => Ok(Literal::Bool(boolean)),
        Value::String(text) => Ok(Literal::Text(text)),
        number => {
            whole_number(&number).and_then(|whole| whole.try_into().ok()).map(Literal::Int).ok_or_else(|| {
                Error::malformed(format_args!("a dtype cannot have {} as a size", Summary(&number)))
            })
        }
    }
}
