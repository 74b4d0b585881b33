//! The arrays of jaxns 2.4, whose data is a value or nested lists of values.

use treepack_core::dtype::Number;
use treepack_core::io::{Input, changed};
use treepack_core::shape::{Shape, byte_len};
use treepack_core::{DType, DTypeKind, Error, Limits, Result};

use super::cursor::Cursor;
use super::tree::NODE_BYTES;
use crate::tree::{Objects, Summary, Value};

const MARK_EVERY: usize = 4096;

/// Checked when it is indexed, and parsed again for each range that is read.
pub(super) struct Listed {
    dtype: DType,
    item_size: usize,
    pub len: usize,
    /// The offset of every [`MARK_EVERY`]th value.
    marks: Vec<u64>,
}

impl Listed {
    pub fn takes_strings(dtype: &DType) -> bool {
        matches!(dtype.kind(), DTypeKind::Text | DTypeKind::Bytes)
    }

    pub fn index(cursor: &mut Cursor<'_>, dtype: &DType, limits: &Limits) -> Result<(Self, Shape)> {
        let item_size = dtype.item_size().filter(|_| dtype.numeric().is_some() || Self::takes_strings(dtype));
        let item_size = item_size.ok_or_else(|| {
            Error::malformed(format_args!("an array of {dtype} needs \"__shape__\" and base64 data"))
        })?;
        let (mut marks, mut count, mut element, mut longest) = (Vec::new(), 0, Vec::new(), 0);
        let shape = measure(cursor, limits, &mut |cursor| {
            if count % MARK_EVERY == 0 {
                marks.push(cursor.offset());
            }
            count += 1;
            read_element(cursor, dtype, item_size, &mut element)
                .map(|()| longest = longest.max(element.len()))
        })?;
        limits.check_padding(count.saturating_mul(item_size - longest))?;
        Ok((Self { dtype: dtype.clone(), item_size, len: byte_len(&shape, item_size)?, marks }, shape))
    }

    pub fn read_at(&self, input: &dyn Input, offset: usize, out: &mut [u8]) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        out.fill(0);
        let (end, mark) = (offset + out.len(), offset / self.item_size / MARK_EVERY);
        let (mut cursor, mut element) = (Cursor::resuming(input, self.marks[mark]), Vec::new());
        for start in (mark * MARK_EVERY * self.item_size..end).step_by(self.item_size) {
            while matches!(cursor.peek()?, b'[' | b']' | b',') {
                cursor.advance(1);
            }
            read_element(&mut cursor, &self.dtype, self.item_size, &mut element).map_err(
                |error| match error.io_error() {
                    Some(_) => error,
                    None => changed(),
                },
            )?;
            let (from, to) = (start.max(offset), (start + element.len()).min(end));
            if from < to {
                out[from - offset..to - offset].copy_from_slice(&element[from - start..to - start]);
            }
        }
        Ok(())
    }
}

/// Reads one value into `element`, which for a string is left without its padding of zeros.
fn read_element(
    cursor: &mut Cursor<'_>,
    dtype: &DType,
    item_size: usize,
    element: &mut Vec<u8>,
) -> Result<()> {
    // The value is not kept, so it costs the load nothing.
    let (offset, spent) = (cursor.offset(), cursor.budget.spent());
    let value = cursor.scalar()?;
    cursor.budget.refund_to(spent);
    element.clear();
    let fits = match (&value, dtype.kind(), dtype.numeric()) {
        (Value::String(text), DTypeKind::Text, _) => {
            let to_bytes = if dtype.is_big_endian() { u32::to_be_bytes } else { u32::to_le_bytes };
            element.extend(text.chars().flat_map(|character| to_bytes(character.into())));
            element.len() <= item_size
        }
        (Value::String(text), DTypeKind::Bytes, _) => {
            element.extend(text.bytes());
            text.is_ascii() && element.len() <= item_size
        }
        (_, kind, Some(numeric)) => {
            element.resize(item_size, 0);
            as_number(&value, kind).and_then(|number| numeric.write(number, element)).is_some()
        }
        _ => false,
    };
    if fits {
        return Ok(());
    }
    Err(Error::malformed(format_args!("{} is out of the range of {dtype}", Summary(&value)))
        .at_offset(offset))
}

fn as_number(value: &Value, kind: DTypeKind) -> Option<Number> {
    match value {
        Value::Bool(boolean) => Some(Number::Int((*boolean).into())),
        Value::Float(float) => Some(Number::Real(*float)),
        Value::Int(int) => int.get().map(Number::Int).or_else(|| {
            int.with_text(str::parse).ok().filter(|float: &f64| float.is_finite()).map(Number::Real)
        }),
        // NumPy's `tolist` gives `None` for "not a time".
        Value::Null if matches!(kind, DTypeKind::DateTime | DTypeKind::TimeDelta) => {
            Some(Number::Int(i64::MIN.into()))
        }
        _ => None,
    }
}

/// An `object` array, whose values are themselves.
pub(super) fn read_objects(cursor: &mut Cursor<'_>, limits: &Limits) -> Result<Value> {
    let mut items = Vec::new();
    let shape = measure(cursor, limits, &mut |cursor| {
        cursor.budget.reserve(&mut items, 1)?;
        items.push(cursor.scalar()?);
        cursor.budget.spend(NODE_BYTES)
    })?;
    Objects::new(&shape, items).map(Value::Objects)
}

type Visit<'a> = &'a mut dyn FnMut(&mut Cursor<'_>) -> Result<()>;

/// Has `visit` read each value, and returns the shape of the lists around them.
fn measure(cursor: &mut Cursor<'_>, limits: &Limits, visit: Visit<'_>) -> Result<Shape> {
    let mut lists = Lists { lens: Vec::new(), rank: None, limits, visit };
    lists.read(cursor, 0)?;
    Ok(lists.lens.into_iter().flatten().collect())
}

struct Lists<'a> {
    /// For each level, the length of the first list that ended there.
    lens: Vec<Option<usize>>,
    /// Known from the first value, or the first empty list.
    rank: Option<usize>,
    limits: &'a Limits,
    visit: Visit<'a>,
}

impl Lists<'_> {
    fn read(&mut self, cursor: &mut Cursor<'_>, depth: usize) -> Result<()> {
        let (first, offset) = (cursor.peek()?, cursor.offset());
        let ragged =
            || Error::malformed("the lists are ragged: they make no rectangular shape").at_offset(offset);
        if first != b'[' {
            return if *self.rank.get_or_insert(depth) == depth {
                (self.visit)(cursor)
            } else {
                Err(ragged())
            };
        }
        if self.rank.is_some_and(|rank| depth >= rank) {
            return Err(ragged());
        }
        self.limits.check_dimensions(depth + 1)?;
        self.lens.resize(self.lens.len().max(depth + 1), None);
        let (mut len, mut position) = (0, cursor.enter());
        while cursor.next_item(&mut position)? {
            self.read(cursor, depth + 1)?;
            len += 1;
        }
        self.rank.get_or_insert(depth + 1);
        if *self.lens[depth].get_or_insert(len) == len { Ok(()) } else { Err(ragged()) }
    }
}
